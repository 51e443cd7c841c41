package postern_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func echoInteraction(ctx context.Context, t *postern.Turn) error {
	i := t.Interaction
	return t.Reply(ctx, fmt.Sprint("handled ", i.Value, " ", i.Selected, " ", i.Fields["why"], " ", len(t.Quotes), " ", t.Scheduled))
}

func offerControls(ctx context.Context, t *postern.Turn) error {
	_, err := t.Send(ctx, postern.Message{Text: "Choose", Blocks: json.RawMessage(`[{"type": "actions", "elements": [
		{"type": "button", "action_id": "ack", "value": "42", "text": {"type": "plain_text", "text": "Acknowledge"}},
		{"type": "static_select", "action_id": "level", "options": [{"value": "p1", "text": {"type": "plain_text", "text": "High"}}]}]}]`)})
	return err
}

func startHandlers(t *testing.T, extra ...postern.Handler) *posterntest.Fixture {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	form := func(postern.Interaction) slackio.Modal {
		return slackio.Modal{Title: "Why?", Fields: []slackio.Field{{ID: "why"}}}
	}
	s.Bridge, _ = s.Run(postern.AgentFunc(offerControls), postern.WithHandlers(extra...), postern.WithHandlers(
		postern.Handler{Action: "ack", Serve: echoInteraction}, postern.Handler{Action: "level", Serve: echoInteraction},
		postern.Handler{Command: "/page", Serve: echoInteraction}, postern.Handler{Shortcut: "file", Form: form, Serve: echoInteraction}))
	return s
}

func TestButtonsAndSelectsAreGatedAndJournaled(t *testing.T) {
	s := startHandlers(t)
	asked := s.Ask(posterntest.Member, "go")
	controls := s.WaitForCard(asked, "Acknowledge")
	s.ClickButton(controls, posterntest.UnknownUser, "Acknowledge")
	s.WaitUntil("the user is told", func() bool { return len(s.Ephemerals(posterntest.Channel, posterntest.UnknownUser)) == 1 })
	s.ClickButton(controls, posterntest.Member, "Acknowledge")
	require.NoError(t, s.Select(s.Ctx, controls, posterntest.Owner, "level", "High"))
	s.WaitForReply(asked, "handled p1")
	assert.Equal(t, []string{"handled 42 [] [] 0 false", "handled p1 [p1] [] 0 false"}, posterntest.Bodies(s.Replies(asked))[1:])
	s.WaitUntil("all is journaled", func() bool { return len(s.ReadJournal("drop")) == 1 && len(s.ReadJournal("admit")) == 3 })
	assert.Equal(t, "action:ack", s.ReadJournal("admit")[1].Name)
	assert.Equal(t, posterntest.UnknownUser, s.ReadJournal("drop")[0].User)
}

func TestSlashCommandRepliesAndAuthorizes(t *testing.T) {
	s := startHandlers(t, postern.Handler{Command: "/deploy", Serve: func(ctx context.Context, t *postern.Turn) error {
		if err := t.Authorize(ctx, policy.Action{Tool: "deploy"}); err != nil {
			return err
		}
		return t.Reply(ctx, "deployed "+t.Interaction.Value)
	}})
	position := s.Command(posterntest.Member, "/deploy", "v42")
	s.ClickButton(s.WaitForCard(position, "Allow"), posterntest.Owner, "Allow")
	s.WaitForReply(position, "deployed v42")

	s.AddUser(slacksim.User{ID: "U0GUEST", Team: "T0OTHER"})
	s.WriteAccess(`"channels": {"C0OPS": {}}`)
	unlisted := s.AddChannel(slacksim.Channel{ID: "C0OTHER"})
	for channel, user := range map[string]string{unlisted: posterntest.Owner, posterntest.Channel: "U0GUEST", s.DM(posterntest.CoOwner): posterntest.Owner} {
		rejection, err := s.RunCommand(s.Ctx, channel, user, "/page", "")
		require.NoError(t, err)
		assert.Contains(t, rejection, "Nothing changed", "%s in %s", user, channel)
	}
}

func TestShortcutShowsItsFormAndQuotesOnlyAdmittedAuthors(t *testing.T) {
	s := startHandlers(t)
	for author, quoteCount := range map[string]string{posterntest.Owner: "1", posterntest.UnknownUser: "0"} {
		target := s.Say(posterntest.Channel, author, "the disk is full")
		require.NoError(t, s.RunShortcut(s.Ctx, target, posterntest.Member, "file"))
		view, err := s.WaitView(s.Ctx, posterntest.Member)
		require.NoError(t, err)
		fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"why": {"urgent"}})
		require.NoError(t, err)
		assert.Empty(t, fieldErrors)
		s.WaitForReply(target, "[urgent] "+quoteCount)
	}

	require.NoError(t, s.RunShortcut(s.Ctx, s.Say(posterntest.Channel, posterntest.Owner, "again"), posterntest.Member, "file"))
	view, err := s.WaitView(s.Ctx, posterntest.Member)
	require.NoError(t, err)
	s.WriteAccess(`"channels": {}`)
	fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"why": {"urgent"}})
	require.NoError(t, err)
	assert.Contains(t, fieldErrors["why"], "not allowed")
}

func TestRecordedSlashCommandIsHandledOnce(t *testing.T) {
	data, err := os.ReadFile(testenv.Data(t, "events/slash-commands.json"))
	require.NoError(t, err)
	var payloads map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(data, &payloads))
	s := startHandlers(t, postern.Handler{Command: "/test-feedback", Serve: echoInteraction})
	payload := strings.NewReplacer("C00FAKECHAN3", posterntest.Channel, "U00FAKEUSER2", posterntest.Member, "A00FAKEAPP03", slacksim.AppID).Replace(string(payloads["slashCommandWithArgs"]))
	for range 2 {
		ack, handled, err := s.Bridge.Handle(s.Ctx, payload)
		require.NoError(t, err)
		assert.Equal(t, []any{nil, true}, []any{ack, handled})
	}
	s.WaitForReply(s.Command(posterntest.Member, "/page", "last"), "handled last")
	assert.Equal(t, []string{"handled some arguments here [] [] 0 false", "handled last [] [] 0 false"}, posterntest.Bodies(s.Thread(posterntest.Channel, "")))
}

func TestInvalidHandlersAreRejected(t *testing.T) {
	valid := postern.Handler{Command: "/page", Serve: echoInteraction}
	for expected, handler := range map[string]postern.Handler{
		"exactly one": {Action: "a", Command: "/a", Serve: echoInteraction}, "Serve is nil": {Action: "a"}, "reserved": {Action: "postern_allow", Serve: echoInteraction},
		"a slash and": {Command: "Page", Serve: echoInteraction}, "twice": valid, "24 characters": {Shortcut: strings.Repeat("a", 25), Serve: echoInteraction},
	} {
		_, err := postern.ExtendManifest([]byte("{}"), valid, handler)
		assert.ErrorContains(t, err, expected)
	}
}

func TestExtendManifestIsIdempotent(t *testing.T) {
	manifest := []byte("\ufeff" + `{"oauth_config": {"scopes": {"bot": ["chat:write"]}}}`)
	for range 2 {
		var err error
		manifest, err = postern.ExtendManifest(manifest, postern.Handler{Action: "a", Serve: echoInteraction},
			postern.Handler{Command: "/page", Description: "Page someone", Serve: echoInteraction}, postern.Handler{Shortcut: "file", Serve: echoInteraction})
		require.NoError(t, err)
		assert.JSONEq(t, `{"oauth_config": {"scopes": {"bot": ["chat:write", "commands"]}}, "features": {
			"slash_commands": [{"command": "/page", "description": "Page someone", "should_escape": false}],
			"shortcuts": [{"type": "message", "callback_id": "file", "name": "file", "description": "file"}]}}`, string(manifest))
	}
}

func TestRetryAtTheTopLevelRunsOnlyTheCallersLatestSlashCommand(t *testing.T) {
	var runs stringLog
	s := startHandlers(t, postern.Handler{Command: "/fail", Serve: func(ctx context.Context, t *postern.Turn) error {
		if runs.addItem(t.Interaction.Value); len(runs.getItems()) > 3 {
			return t.Reply(ctx, "succeeded")
		}
		return errors.New("disk full in " + t.Interaction.Value)
	}})
	s.WaitForReply(s.Command(posterntest.Member, "/fail", "first"), "disk full in first")
	position := s.Command(posterntest.Member, "/fail", "second")
	assert.Contains(t, s.WaitForReply(position, "disk full in second").Body(), "mention me with `!retry` in the channel")
	s.WaitForReply(s.Command(posterntest.Owner, "/fail", "third"), "disk full in third")
	s.Ask(posterntest.Member, "!retry")
	s.WaitForReply(position, "succeeded")
	assert.Equal(t, []string{"first", "second", "third", "second"}, runs.getItems())
}

func TestStopAtTheTopLevelEndsASlashCommand(t *testing.T) {
	s := startHandlers(t, postern.Handler{Command: "/wait", Serve: func(ctx context.Context, t *postern.Turn) error {
		err := t.Reply(ctx, "started")
		<-ctx.Done()
		return errors.Join(err, ctx.Err())
	}})
	position, thread := s.Command(posterntest.Member, "/wait", ""), s.Ask(posterntest.Member, "go")
	s.WaitForReply(position, "started")
	s.WaitForCard(thread, "Acknowledge")
	s.Reply(thread, posterntest.Member, "!stop")
	s.WaitForReply(s.Ask(posterntest.Member, "!status"), "Working")
	s.Ask(posterntest.Member, "!stop")
	s.WaitForReply(position, "Stopped")
}
