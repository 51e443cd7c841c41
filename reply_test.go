package postern_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio/slacksim"
)

func TestReplyLandsOnceAndInOrderWhateverSlackDoes(t *testing.T) {
	for name, fault := range map[string]slacksim.Fault{
		"lost answer":          slacksim.LostAnswer(),
		"lost answer and echo": slacksim.LostAnswer().NoEcho(),
		"hang-up":              {Hangup: true},
		"late effect":          slacksim.LateEffect(time.Second),
		"server error":         slacksim.ServerError(503),
		"rate limit":           slacksim.RateLimit(time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			_, b, _ := s.runBot(quickSettle)
			s.Inject("chat.postMessage", 1, fault)
			m := s.Ask(member, "say one\nsay two")
			s.WaitForReply(m, "two")
			if fault.ApplyAfter > 0 {
				s.WaitUntil("the late copy is deleted", func() bool { return s.Calls("chat.delete") == 1 || s.Calls("chat.postMessage") == 2 })
			}
			s.waitUntilIdle(b)
			assert.Equal(t, []string{"one", "two"}, s.getReplyTexts(m))
		})
	}
}

func TestUncertainReplyHoldsLaterRepliesButNotNotices(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot(quickSettle)
	s.Inject("chat.postMessage", 1, slacksim.Fault{Hangup: true})
	s.Inject("conversations.replies", -1, slacksim.Refuse("missing_scope"))
	m := s.Ask(member, "say one\nsay two")
	s.WaitUntil("it is uncertain", func() bool { status, _ := b.Status(s.Ctx); return status.Outbox[outbox.Uncertain] == 1 })
	s.WaitForReply(s.Reply(m, member, "!help"), "!status")
	assert.Len(t, s.getReplyTexts(m), 1)
	items, err := admin.Of(b).ListOutbox(s.Ctx)
	require.NoError(t, err)
	s.WaitUntil("it is retried", func() bool { return admin.Of(b).RetryItem(s.Ctx, items[0].Key, "ana") == nil })
	s.WaitForReply(m, "two")
	assert.Equal(t, []string{"one", "two"}, s.getReplyTexts(m)[1:])
	require.ErrorIs(t, admin.Of(b).DropItem(s.Ctx, items[0].Key, "ana"), outbox.ErrNotFound)
}

func TestRefusedReplyIsADeadLetterAndARevokedTokenIsNot(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	s.Inject("chat.postMessage", 1, slacksim.Refuse("restricted_action"))
	s.WaitForReply(s.Ask(member, "x"), "could not be sent")
	s.Inject("chat.postMessage", -1, slacksim.Refuse("token_revoked"))
	s.Ask(member, "y")
	var status postern.Status
	s.WaitUntil("it is paused", func() bool { status, _ = b.Status(s.Ctx); return len(status.Problems) == 2 })
	assert.Equal(t, 1, status.Outbox[outbox.Dead])
	assert.Contains(t, status.Problems[0], "paused")
}

func TestDestinationIsCheckedAgainAtRelease(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	s.Hook(func(c slacksim.Call) slacksim.Fault {
		if c.Method != "chat.postMessage" {
			return slacksim.Fault{}
		}
		s.WriteAccess(`"channels": {}`)
		return slacksim.RateLimit(time.Second)
	})
	m := s.Ask(member, "x")
	s.WaitUntil("it is dead", func() bool { status, _ := b.Status(s.Ctx); return status.Outbox[outbox.Dead] == 1 })
	assert.Equal(t, 1, s.Calls("chat.postMessage"))
	_, err := b.Thread(s.Ctx, ops, m.TS)
	require.ErrorIs(t, err, postern.ErrUnknownThread)
}

func TestSecretsLeaveByNoWay(t *testing.T) {
	s := newFixture(t)
	const secret = "correct-horse-battery-staple"
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		sent, err := turn.Send(ctx, postern.Message{Text: "text " + secret})
		assert.NoError(t, err)
		assert.Equal(t, []string{"DB"}, sent.Redacted)
		_, err = turn.Send(ctx, postern.Message{Blocks: json.RawMessage(`[{"type":"section","text":{"type":"mrkdwn","text":"<!here> ` + secret + `"}}]`)})
		assert.NoError(t, err)
		stream := turn.Stream(ctx)
		for _, c := range "stream " + slacksim.BotToken {
			_, _ = fmt.Fprintf(stream, "%c", c)
			time.Sleep(time.Millisecond)
		}
		assert.NoError(t, stream.Close())
		turn.Progress(secret)
		assert.NoError(t, turn.Notify(ctx, secret))
		assert.ErrorIs(t, turn.Upload(ctx, "a.txt", []byte(secret)), gate.ErrSecret)
		assert.ErrorIs(t, turn.Upload(ctx, secret, []byte("x")), gate.ErrSecret)
		assert.Error(t, turn.React(ctx, turn.TS, secret))
		_, err = turn.Send(ctx, postern.Message{Text: "with a file", Paths: []string{filepath.Join(s.Home, ".env")}})
		assert.ErrorIs(t, err, gate.ErrNotSendable)
		assert.Equal(t, []string{"DB", "SLACK_BOT_TOKEN"}, turn.RedactedNames())
	}, postern.WithSecrets(gate.Secret{Name: "DB", Value: secret}))
	all := fmt.Sprintf("%s", s.getReplyTexts(m)) + s.readStoredText()
	assert.Contains(t, s.getReplyTexts(m), "stream [redacted:SLACK_BOT_TOKEN]")
	assert.Contains(t, all, "A secret was redacted")
	for _, leak := range []string{secret, slacksim.BotToken[:20], "with a file"} {
		assert.NotContains(t, all, leak)
	}
	for _, reply := range s.Replies(m) {
		assert.Empty(t, reply.Notifies())
		assert.False(t, reply.Unfurls)
	}
	assert.NotEmpty(t, s.ReadJournal(audit.Redaction))
}

func TestLongStreamEndsAsAPlainReplyWould(t *testing.T) {
	s := newFixture(t)
	text := "# Title\n\n```go\n" + strings.Repeat("\tline of code\n", 600) + "```\n\n" + strings.Repeat("wörd ", 1200)
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		stream := turn.Stream(ctx)
		for i := 0; i < len(text); i += 7 {
			_, _ = stream.WriteString(text[i:min(i+7, len(text))])
		}
		assert.NoError(t, stream.Close())
		_, err := stream.WriteString("more")
		assert.Error(t, err)
		assert.NoError(t, turn.Reply(ctx, text))
		assert.ErrorIs(t, turn.Reply(ctx, strings.Repeat("x", postern.MaxTextBytes+1)), postern.ErrTooLarge)
		assert.Error(t, turn.Reply(ctx, " "))
	})
	posted := s.getReplyTexts(m)
	require.Greater(t, len(posted), 6)
	assert.Equal(t, posted[len(posted)/2:], posted[:len(posted)/2])
}

func TestFilesOfOneNameAndSizeAreNotConfused(t *testing.T) {
	s := newFixture(t)
	root := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(root, "a.txt"), []byte("two"), 0o600))
	s.Inject("files.completeUploadExternal", 1, slacksim.LostAnswer())
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		assert.NoError(t, turn.Upload(ctx, "a.txt", []byte("one")))
		_, err := turn.Send(ctx, postern.Message{Paths: []string{filepath.Join(root, "a.txt")}})
		assert.NoError(t, err)
		assert.ErrorIs(t, turn.Upload(ctx, "big", make([]byte, postern.MaxFileBytes+1)), postern.ErrTooLarge)
	}, postern.WithSettings(postern.Settings{SettleMs: 200, SendableRoots: []string{root}}))
	var contents []string
	for _, reply := range s.Replies(m) {
		contents = append(contents, string(reply.Files[0].Data))
	}
	assert.Equal(t, []string{"one", "two"}, contents)
}

func TestThreadOutlivesItsTurnAndOnlyDeliveredOnesExist(t *testing.T) {
	s := newFixture(t)
	var kept *postern.Thread
	m, b := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		kept = turn.Thread
		turn.Channel = "C0ELSEWHERE"
		assert.NoError(t, turn.Remember(ctx, "k", "v"))
	})
	sent, err := kept.Send(s.Ctx, postern.Message{Text: "later"})
	require.NoError(t, err)
	d, err := kept.Delivery(s.Ctx, sent.Keys[0], time.Minute)
	require.NoError(t, err)
	assert.Equal(t, postern.Delivery{Key: sent.Keys[0], State: "delivered", TS: s.WaitForReply(m, "later").TS}, d)

	found, err := b.Thread(s.Ctx, ops, d.TS)
	require.NoError(t, err)
	value, err := found.Recall(s.Ctx, "k")
	require.NoError(t, err)
	assert.Equal(t, "v", value)
	require.NoError(t, found.Edit(s.Ctx, d.TS, "revised"))
	require.NoError(t, found.React(s.Ctx, m.TS, ":tada:"))
	require.Error(t, found.Edit(s.Ctx, m.TS, "not mine"))
	require.Error(t, found.Edit(s.Ctx, s.WaitForReply(s.Reply(m, member, "!help"), "!stop").TS, "not a notice either"))
	s.WaitForReply(m, "revised")

	foreign := s.Say(ops, unknownUser, "hi")
	require.Error(t, found.React(s.Ctx, foreign.TS, "tada"))
	for _, ts := range []string{foreign.TS, "", "1:2"} {
		_, err = b.Thread(s.Ctx, ops, ts)
		require.ErrorIs(t, err, postern.ErrUnknownThread)
	}
	threads, err := b.Threads(s.Ctx)
	require.NoError(t, err)
	require.Len(t, threads, 1)
	assert.Equal(t, m.TS, threads[0].Root)
}

func TestRuleCanDenyAReplyEvenAStreamedOne(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "quiet", "effect": "deny", "match": {"tool": "reply"}, "reason": "freeze"}]`)
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		assert.ErrorIs(t, turn.Reply(ctx, "words"), postern.ErrDenied)
		turn.Progress("words")
		stream := turn.Stream(ctx)
		_, _ = stream.WriteString("more words\n")
		assert.ErrorIs(t, stream.Close(), postern.ErrDenied)
	})
	require.NotEmpty(t, s.getReplyTexts(m))
	assert.Contains(t, s.getReplyTexts(m)[0], "freeze")
	assert.NotContains(t, strings.Join(s.getReplyTexts(m), ""), "words")
}

func TestHistoryIsScopedAndMarksTheUntrusted(t *testing.T) {
	s := newFixture(t)
	without := s.AddChannel(slacksim.Channel{ID: "C0PRIVATE", Members: []string{member}})
	s.WriteAccess(`"channels": {"C0PRIVATE": {}, "` + ops + `": {"requireMention": true, "allowFrom": ["` + member + `"], "untrustedHistory": true}}`)
	s.Say(ops, unknownUser, "outside words")
	threads := make(chan *postern.Turn, 2)
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { threads <- t; return t.Reply(ctx, "ok") }))

	m := s.Ask(member, "see", slacksim.WithFile("a.txt", []byte("bytes")))
	s.WaitForReply(m, "ok")
	s.WaitForReply(s.Reply(m, member, "!help"), "!stop")
	inChannel := <-threads
	data, err := inChannel.Download(s.Ctx, inChannel.Files[0])
	require.NoError(t, err)
	assert.Equal(t, "bytes", string(data))
	page, err := inChannel.History(s.Ctx, postern.Query{})
	require.NoError(t, err)
	require.Len(t, page.Messages, 3, "Postern's own notice is left out")
	assert.True(t, page.Complete && page.Messages[1].Self)
	posted, err := inChannel.Message(s.Ctx, m.TS)
	require.NoError(t, err)
	assert.Equal(t, inChannel.Link(), posted.Link)
	deliveries, err := inChannel.Deliveries(s.Ctx)
	require.NoError(t, err)
	assert.Len(t, deliveries, 1)
	_, err = inChannel.History(s.Ctx, postern.Query{Channel: without})
	require.ErrorIs(t, err, postern.ErrOutOfScope)

	s.Say(s.DM(owner), owner, "hi")
	inDM := <-threads
	page, err = inDM.History(s.Ctx, postern.Query{Channel: ops})
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false}, []bool{page.Messages[0].Untrusted, page.Messages[1].Untrusted})
	channels, err := inDM.Channels(s.Ctx)
	require.NoError(t, err)
	assert.Len(t, channels, 2)
	s.Kick(ops, owner)
	for _, id := range []string{ops, without} {
		_, err = inDM.History(s.Ctx, postern.Query{Channel: id})
		require.ErrorIs(t, err, postern.ErrOutOfScope)
	}
}

func TestPinReplacesTheLastPin(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "pins", "effect": "auto_approve", "match": {"tool": "pin"}}]`)
	s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		assert.NoError(t, turn.Pin(ctx, "first"))
		assert.NoError(t, turn.Pin(ctx, `{"second": "<b>"}`))
		pins, err := turn.Pins(ctx)
		if assert.NoError(t, err) && assert.Len(t, pins, 1) {
			assert.JSONEq(t, `{"second": "<b>"}`, pins[0].Text)
		}
	})
}

func TestCheckpointIsPostedOnce(t *testing.T) {
	s := newFixture(t)
	s.runBot(postern.WithSettings(postern.Settings{CheckpointChannel: ops}))
	m, err := s.Wait(s.Ctx, ops, "", slacksim.Containing("checkpoint"))
	require.NoError(t, err)
	assert.Contains(t, m.Body(), "— ")
}
