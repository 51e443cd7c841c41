package postern_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestTwoBridgesOnOneHomeAnswerEachThreadInOrder(t *testing.T) {
	s := newFixture(t)
	one, b, _ := s.runBot()
	two, _, _ := s.runBot()
	var roots []slacksim.Message
	for range 8 {
		roots = append(roots, s.Ask(member, "0"))
	}
	s.waitUntilIdle(b)
	expected := []string{"echo 0"}
	for i := 1; i < 5; i++ {
		for _, root := range roots {
			s.Reply(root, member, fmt.Sprint(i))
		}
		expected = append(expected, fmt.Sprint("echo ", i))
		s.WaitUntil("they are stored", func() bool { return s.Unacked() == 0 })
	}
	s.waitUntilIdle(b)
	for _, root := range roots {
		assert.Equal(t, expected, slices.DeleteFunc(s.getReplyTexts(root), func(text string) bool { return !strings.HasPrefix(text, "echo") }))
	}
	assert.Len(t, append(one.received.getItems(), two.received.getItems()...), 40)
}

func TestStopAndClickReachATurnInAnotherProcess(t *testing.T) {
	s := newFixture(t)
	agent, _, _ := s.runBot()
	_, other, _ := s.runBot()
	admin.Of(other).SetStandby(true)
	for i := range 4 {
		m := s.Ask(member, "run x\nhang")
		s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
		s.WaitForReply(m, "ran x")
		s.WaitForReply(s.Reply(m, member, "!stop"), "Stopped")
		assert.Len(t, s.ReadJournal(audit.Turn), i+1)
	}
	assert.NotEmpty(t, agent.ran.getItems())
}

func TestPeopleSeeWorkAndWaitsAndTheEndOfALongTurn(t *testing.T) {
	s := newFixture(t)
	release := make(chan struct{})
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if t.Text != "long" {
			return t.Reply(ctx, "echo "+t.Text)
		}
		t.Progress("step 1")
		_, err := t.Stream(ctx).WriteString("working\n")
		<-release
		t.Progress("step 2")
		return err
	}), postern.WithSettings(postern.Settings{MaxConcurrentSessions: 1, LongTurnMs: 300}))
	m := s.Ask(member, "long")
	s.WaitForReply(m, "working")
	behind, other := s.Reply(m, member, "behind"), s.Ask(owner, "other")
	s.WaitForReply(behind, "Queued")
	s.WaitForReply(other, "busy")
	assert.Contains(t, s.WaitForReply(s.Reply(m, member, "!status"), "Working").Body(), "1 message(s) waiting")
	reactions := func() []string { now, _ := s.Message(ops, m.TS); return now.Reactions }
	s.WaitUntil("work shows", func() bool { return slices.Equal(reactions(), []string{"eyes"}) })
	close(release)
	assert.Equal(t, []string{member}, s.WaitForReply(m, "Finished").Notifies())
	s.WaitForReply(m, "step 2")
	s.waitUntilIdle(b)
	assert.Empty(t, reactions())
	assert.Len(t, s.getReplyTexts(other), 2)
	assert.NotContains(t, s.getReplyTexts(m), "step 1")
}

func TestFailureIsToldAndRetried(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"it broke":   func(context.Context) error { return errors.New("it broke <!channel> " + slacksim.BotToken) },
		"panic: bug": func(context.Context) error { panic("bug") },
		"limit of 1": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
				if !t.IsRetry {
					return fail(ctx)
				}
				return t.Reply(ctx, "fine now")
			}), postern.WithSettings(postern.Settings{TurnTimeoutMs: 1000}))
			m := s.Ask(member, "go")
			notice := s.WaitForReply(m, name)
			assert.Empty(t, notice.Notifies())
			assert.NotContains(t, notice.Body()+s.readStoredText(), slacksim.BotToken)
			s.WaitUntil("it is quarantined", func() bool {
				return strings.Contains(s.WaitForReply(s.Reply(m, member, "!status"), ".").Body(), "!retry")
			})
			s.WaitForReply(s.Reply(m, member, "!retry"), "fine now")
			s.WaitForReply(s.Reply(m, member, "!retry"), "nothing to retry")
		})
	}
}

func TestMessageWaitsForAnUnavailableAgent(t *testing.T) {
	s := newFixture(t)
	var up atomic.Bool
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if !up.Load() {
			return fmt.Errorf("it exited: %w", postern.ErrUnavailable)
		}
		return t.Reply(ctx, "here I am")
	}))
	m, unwanted := s.Ask(member, "go"), s.Ask(member, "never mind")
	s.WaitForReply(m, "is kept")
	s.WaitForReply(unwanted, "is kept")
	s.WaitForReply(s.Reply(unwanted, member, "!stop"), "Stopped")
	up.Store(true)
	s.WaitForReply(m, "here I am")
	assert.Len(t, s.getReplyTexts(m), 2)
	assert.NotContains(t, s.getReplyTexts(unwanted), "here I am")
}

func TestCutOffTurnRunsAgainOnlyIfItCannotHaveActed(t *testing.T) {
	for name, c := range map[string]struct {
		text    string
		profile postern.Profile
		reruns  bool
	}{
		"unmarked and asks first": {"say partial\nhang", postern.Profile{AsksFirst: true}, true},
		"marked":                  {"run ok\nsay partial\nhang", postern.Profile{AsksFirst: true}, false},
		"does not ask first":      {"say partial\nhang", postern.Profile{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			s.WriteAccess(`"policy": [{"id": "ok", "effect": "auto_approve", "match": {"command": ["ok"]}}]`)
			_, _, stop := s.runBot(noGrace, postern.WithProfile(c.profile))
			m := s.Ask(member, c.text)
			s.WaitForReply(m, "partial")
			stop()
			b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
				return t.Reply(ctx, fmt.Sprint("whole ", t.PriorActions))
			}), postern.WithProfile(c.profile))
			s.waitUntilIdle(b)
			if c.reruns {
				assert.Equal(t, []string{"whole []"}, s.getReplyTexts(m))
				return
			}
			s.WaitForReply(m, "!retry")
			assert.NotContains(t, strings.Join(s.getReplyTexts(m), ""), "whole")
			s.Reply(m, member, "!retry")
			assert.Equal(t, name == "marked", strings.Contains(s.WaitForReply(m, "whole").Body(), "Bash ok"))
			s.waitUntilIdle(b)
			assert.NotContains(t, s.getReplyTexts(m), "partial")
		})
	}
}

func TestStoppedTurnCanNeitherSpeakNorAct(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "ok", "effect": "auto_approve", "match": {"command": ["ok"]}}]`)
	began, errs := make(chan struct{}), make(chan error, 2)
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		close(began)
		<-ctx.Done()
		errs <- t.Reply(context.Background(), "late")
		errs <- t.Authorize(context.Background(), newBashAction("ok"))
		return nil
	}))
	m := s.Ask(member, "go")
	<-began
	s.WaitForReply(s.Reply(m, member, "!STOP"), "Stopped")
	require.ErrorIs(t, <-errs, postern.ErrStopped)
	require.ErrorIs(t, <-errs, postern.ErrStopped)
}

func TestTurnsAndRepliesOverTheirBudgetWait(t *testing.T) {
	s := newFixture(t)
	agent, b, _ := s.runBot(postern.WithSettings(postern.Settings{TurnsPerHour: 1, RepliesPerHour: 1}))
	first := s.Ask(member, "say one\nsay two")
	s.WaitForReply(first, "one")
	s.WaitForReply(s.Ask(member, "later"), "used up")
	s.WaitUntil("a reply waits", func() bool {
		items, _ := admin.Of(b).ListOutbox(s.Ctx)
		return len(items) == 1 && strings.Contains(items[0].Reason, "repliesPerHour")
	})
	assert.Len(t, agent.received.getItems(), 1)
	assert.Equal(t, []string{"one"}, s.getReplyTexts(first))
}

func TestFollowUpSurvivesARestartAndYieldsToAPerson(t *testing.T) {
	s := newFixture(t)
	agent := postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if after, err := time.ParseDuration(t.Text); err == nil {
			return errors.Join(t.FollowUp(ctx, after, "look again"), t.Reply(ctx, "noted"))
		}
		return t.Reply(ctx, fmt.Sprint(t.Text, " ", t.Scheduled))
	})
	_, stop := s.Run(agent)
	kept, cancelled := s.Ask(member, "2s"), s.Ask(member, "1h")
	s.WaitForReply(kept, "noted")
	s.WaitForReply(cancelled, "noted")
	s.WaitForReply(s.Reply(cancelled, member, "thanks"), "thanks false")
	stop()
	b, _ := s.Run(agent)
	s.WaitForReply(kept, "look again true")
	s.waitUntilIdle(b)
}

func TestHomeIsPinnedToItsAgent(t *testing.T) {
	s := newFixture(t)
	_, _, stop := s.runBot(postern.WithProfile(postern.Profile{Name: "one"}))
	stop()
	require.ErrorContains(t, s.Open(new(scriptedBot), postern.WithProfile(postern.Profile{Name: "two"})).Run(s.Ctx), "start afresh")
}

func TestBadConfigurationIsRejectedWithItsRemediation(t *testing.T) {
	s := newFixture(t)
	for expected, env := range map[string]string{
		"SLACK_BOT_TOKEN":           "SLACK_BOT_TOKEN=" + slacksim.AppToken,
		"SLACK_ALLOWED_CHANNEL_IDS": "SLACK_ALLOWED_CHANNEL_IDS=#general",
		"absolute path":             "SLACK_SENDABLE_ROOTS=here",
		"WithStore":                 "POSTERN_DATABASE_URL=postgres://u:hunter22@localhost/db",
	} {
		_, err := postern.Open(s.Ctx, s.Home, new(scriptedBot), postern.WithEnv(env))
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), slacksim.AppToken)
	}
	s.Revoke()
	b := s.Open(new(scriptedBot))
	require.ErrorIs(t, b.Run(s.Ctx), slackio.ErrAuth)
	_, err := b.Ready(s.Ctx)
	require.ErrorIs(t, err, slackio.ErrAuth)

	s.WriteFile("settings.json", `{"maxConcurentSessions": 2}`)
	_, err = postern.Open(s.Ctx, s.Home, new(scriptedBot))
	require.ErrorContains(t, err, `did you mean "maxConcurrentSessions"`)
}

func TestDatabaseDoesNotGrowWithHistory(t *testing.T) {
	s := newFixture(t)
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if t.Text == "fail" {
			return errors.New("no")
		}
		return t.Reply(ctx, "fine")
	}))
	answered, failed := s.Ask(member, "hello"), s.Ask(member, "fail")
	s.WaitForReply(failed, "!retry")
	s.waitUntilIdle(b)
	kept := func() (n int) {
		require.NoError(t, postern.Store(b).View(s.Ctx, func(tx *sqlstore.Tx) error {
			n = len(tx.Queue("in").ListByPrefix("")) + len(tx.Queue("out").ListByPrefix("say/"))
			item, _ := tx.Queue("in").Get(ops + ":" + answered.TS)
			assert.Empty(t, item.Body, "the text goes at once")
			return nil
		}))
		return n
	}
	require.NoError(t, postern.Prune(s.Ctx, b, time.Hour))
	assert.Equal(t, 3, kept())
	s.WaitUntil("all is pruned", func() bool { return postern.Prune(s.Ctx, b, 0) == nil && kept() == 0 })
	s.waitForTurnEnd("abandoned")
}

func TestUndecodableTurnIsQuarantinedWithItsBytes(t *testing.T) {
	s := newFixture(t)
	agent, b, _ := s.runBot()
	m := s.Ask(member, "hello")
	s.WaitForReply(m, "echo hello")
	require.NoError(t, postern.Store(b).Update(s.Ctx, func(tx *sqlstore.Tx) error {
		tx.Queue("in").Put("", outbox.Message{Lane: ops + ":" + m.TS, Key: "damaged", Body: []byte(`{"At":`)})
		return nil
	}))
	s.WaitForReply(m, "cannot read my stored copy")
	s.WaitUntil("it is quarantined", func() bool { status, _ := b.Status(s.Ctx); return status.Inbox["dead"] == 1 })
	assert.Len(t, agent.received.getItems(), 1)
	require.NoError(t, admin.Of(b).DropItem(s.Ctx, "damaged", "ana"))
}

func TestBridgeWithoutTokensReturnsErrorsInsteadOfPanicking(t *testing.T) {
	s := newFixture(t)
	_, _, stop := s.runBot()
	m := s.Ask(member, "hello")
	s.WaitForReply(m, "echo hello")
	stop()
	s.WriteFile(home.Env, "")
	b := s.Open(nil)
	assert.Equal(t, member, b.UserName(s.Ctx, member))
	assert.Empty(t, admin.Of(b).GetChannelName(s.Ctx, ops))
	thread, err := b.Thread(s.Ctx, ops, m.TS)
	require.NoError(t, err)
	assert.Contains(t, thread.Link(), ops)
	_, err = thread.History(s.Ctx, postern.Query{})
	require.ErrorContains(t, err, "SLACK_BOT_TOKEN")
}
