package postern_test

import (
	"context"
	"errors"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/slackio/slacksim"
)

func TestConfirmedVerbNeedsItsNonceFromTheSamePersonInTheSameChannel(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(formatChannelAccess(`"adminCommands": {"allowFrom": ["` + owner + `", "` + coOwner + `"]}`))
	var ran stringLog
	s.runBot(postern.WithProfile(postern.Profile{Verbs: []postern.Verb{{Name: "restart", Admin: true, Confirm: true,
		Run: func(_ context.Context, c postern.Call) (string, error) { ran.addItem(c.User); return "restarted", nil }}}}))
	s.WaitForReply(s.Ask(member, "!restart"), "admins")
	s.WaitForReply(s.Ask(owner, "!restart"), "sent you a DM")
	dm, err := s.Wait(s.Ctx, s.DM(owner), "", slacksim.Containing("To confirm"))
	require.NoError(t, err)
	confirm := regexp.MustCompile(`!restart \S+`).FindString(dm.Body())

	s.WaitForReply(s.Ask(coOwner, confirm), "no good")
	s.WaitForReply(s.Say(s.DM(owner), owner, confirm), "no good")
	s.WaitForReply(s.Ask(owner, "`"+confirm+"`"), "echo")
	m := s.Ask(owner, confirm)
	s.WaitForReply(m, "restarted")
	require.NoError(t, s.Resend(m))
	s.WaitForReply(s.Ask(owner, confirm), "used already")
	assert.Equal(t, []string{owner}, ran.getItems())
}

func TestVerbsFollowRolesAndRules(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(formatChannelAccess(`"adminCommands": {"allowFrom": ["U0ADMIN"]}`) + `, "policy": [
		{"id": "no", "effect": "deny", "match": {"tool": "verb", "argEquals": {"name": "agents"}}},
		{"id": "ask", "effect": "require_approval", "match": {"tool": "verb", "argEquals": {"name": "broken"}}}]`)
	agent, b, _ := s.runBot(postern.WithProfile(postern.Profile{Verbs: []postern.Verb{{Name: "broken", Help: "fails",
		Run: func(_ context.Context, c postern.Call) (string, error) { return "", errors.New("no " + c.Args) }}}}))
	s.WaitForReply(s.Ask(member, "!help"), "!broken – fails")
	s.WaitForReply(s.Ask(member, "!agents"), "denies it")
	s.WaitForReply(s.Ask(member, "!stop"), "Nothing is running")
	s.WaitForReply(s.Ask(owner, "!mute <@U0PEER>"), "refused")
	s.WaitForReply(s.Ask("U0ADMIN", "!mute <@U0PEER> 30m"), "another 30 minutes")
	s.WaitForReply(s.Ask("U0ADMIN", "!mute everybody"), "Say !mute @bot")
	s.WaitForReply(s.Ask(member, "!important news"), "echo !important news")
	m := s.Ask(member, "!broken luck")
	s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
	s.WaitForReply(m, "!broken failed: no luck")

	silent := []slacksim.Message{s.Ask(unknownUser, "!help"), s.Ask("U0ADMIN", "hello"), s.Reply(s.Say(ops, member, "!help"), member, "!help")}
	s.waitUntilIdle(b)
	for _, m := range silent {
		assert.Empty(t, s.getReplyTexts(m))
	}
	assert.Len(t, agent.received.getItems(), 1)
	assert.Contains(t, s.getOutcomes(audit.Command), "refused")
}

func TestRetryCountsAsSoonAsItIsOffered(t *testing.T) {
	s := newFixture(t)
	b := s.Open(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		if !turn.IsRetry {
			return assert.AnError
		}
		return turn.Reply(ctx, "second time")
	}))
	release, done := make(chan struct{}), make(chan error, 1)
	postern.DelayFinishes(b, release)
	go func() { done <- b.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(member, "go")
	s.WaitForReply(m, "!retry")
	s.Ask(member, "!retry", slacksim.InThread(m.TS))
	s.WaitUntil("the verb has run", func() bool { return len(s.ReadJournal(audit.Command)) > 0 })
	close(release)
	s.WaitForReply(m, "second time")
}

func TestPanicInACommandIsReportedInTheThread(t *testing.T) {
	s := newFixture(t)
	s.runBot(postern.WithProfile(postern.Profile{Verbs: []postern.Verb{{Name: "crash", Run: func(context.Context, postern.Call) (string, error) { panic("no map") }}}}))
	s.WaitForReply(s.Ask(member, "!crash"), "!crash failed: panic: no map")
	s.WaitForReply(s.Ask(member, "hello"), "echo hello")
}
