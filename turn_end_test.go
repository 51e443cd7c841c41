package postern_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestTurnWithItsWholeAnswerStoredIsNotQuarantinedByACrash(t *testing.T) {
	for name, answer := range map[string]postern.AgentFunc{
		"message": func(ctx context.Context, t *postern.Turn) error {
			_, err := t.Send(ctx, postern.Message{Text: "whole answer", Final: true})
			return err
		},
		"stream": func(ctx context.Context, t *postern.Turn) error {
			stream := t.Stream(ctx)
			_, err := stream.WriteString("whole answer")
			return errors.Join(err, stream.CloseFinal())
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			b, stop := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
				assert.NoError(t, answer(ctx, turn))
				<-ctx.Done()
				return ctx.Err()
			}))
			m := s.Ask(member, "work")
			s.WaitForReply(m, "whole answer")
			admin.Of(b).AbandonLease()
			stop()

			s.Run(newCountingAgent("second"))
			s.WaitForReply(s.Reply(m, member, slacksim.Mention+" next"), "next: second 1")
			assert.Len(t, s.Replies(m), 2, posterntest.Bodies(s.Replies(m)))
		})
	}
}

func TestInterruptedAgentRunsAgainAtMostThreeTimes(t *testing.T) {
	s := newFixture(t)
	var runCount atomic.Int32
	s.Run(postern.AgentFunc(func(context.Context, *postern.Turn) error {
		runCount.Add(1)
		return fmt.Errorf("%w: it exited", postern.ErrInterrupted)
	}), asksFirst)
	s.WaitForReply(s.Ask(member, "work"), "I could not finish that: the agent was interrupted: it exited")
	assert.EqualValues(t, 3, runCount.Load())
}

func TestInterruptionsDuringASuspendedPreparationAreNotCounted(t *testing.T) {
	const interruptionCount = 7
	s := newFixture(t)
	var bridge atomic.Pointer[postern.Bridge]
	var runCount atomic.Int32
	agent := postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		run := admin.Of(bridge.Load()).Executor.ThreadFromContext(ctx).ActiveRun()
		endPreparation := run.BeginPreparation()
		resume := run.SuspendPreparation()
		if runCount.Add(1) <= interruptionCount {
			admin.Of(bridge.Load()).AbandonLease()
			<-ctx.Done()
			return ctx.Err()
		}
		resume()
		return errors.Join(endPreparation(), turn.Reply(ctx, "answered"))
	})
	b, _ := s.Run(agent)
	bridge.Store(b)
	assert.Equal(t, "answered", s.WaitForReply(s.Ask(member, "work"), "").Body())
}

func TestAnInterruptionIsRememberedUntilARunEnds(t *testing.T) {
	s := newFixture(t)
	var bridge atomic.Pointer[postern.Bridge]
	var runCount atomic.Int32
	var firstTurnID atomic.Pointer[string]
	var statuses stringLog
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		firstTurnID.CompareAndSwap(nil, &turn.ID)
		internals := admin.Of(bridge.Load())
		status, err := internals.Executor.ThreadFromContext(ctx).ActiveRun().GetTurnStatus(ctx, *firstTurnID.Load())
		assert.NoError(t, err)
		statuses.addItem(fmt.Sprint(status.IsRerunnable, " ", status.WasInterrupted))
		switch runCount.Add(1) {
		case 1:
			<-ctx.Done()
			return ctx.Err()
		case 2:
			return postern.ErrUnavailable
		case 3:
			return errors.New("it failed")
		}
		return turn.Reply(ctx, "answer to "+turn.Text)
	}), asksFirst)
	bridge.Store(b)
	m := s.Ask(member, "work")
	s.WaitUntil("the turn runs", func() bool { return runCount.Load() == 1 })
	admin.Of(b).AbandonLease()
	s.WaitForReply(m, "it failed")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" second"), "answer to second")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" !retry"), "answer to work")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" third"), "answer to third")
	assert.Equal(t, []string{"true false", "true true", "true true", "true false", "true false", "false false"}, statuses.getItems())
}

func TestRequestersMessagesSteerTheRunningTurn(t *testing.T) {
	s := newFixture(t)
	var offered stringLog
	agent := postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		if turn.IsRetry || turn.Text != "work" {
			return turn.Reply(ctx, "turn: "+strings.Join(strings.Fields(turn.Text), " "))
		}
		defer turn.Steer(func(_ context.Context, text string) error {
			if offered.addItem(text); text == "refused" {
				return errors.New("too late")
			}
			return nil
		})()
		<-ctx.Done()
		return ctx.Err()
	})
	_, stop := s.Run(agent, asksFirst, noGrace)
	m := s.Ask(member, "work")
	for _, text := range []string{"faster", "quietly", "refused"} {
		s.Reply(m, member, slacksim.Mention+" "+text)
	}
	s.WaitUntil("all are offered", func() bool { return len(offered.getItems()) >= 3 })
	s.WaitForReply(m, "Queued")
	stop()
	require.Equal(t, []string{"faster", "quietly", "refused"}, offered.getItems()[:3])

	s.Run(agent, asksFirst)
	s.WaitForReply(m, "turn: refused")
	assert.Equal(t, []string{"turn: work faster quietly", "turn: refused"}, posterntest.Bodies(s.Replies(m))[1:])
	assert.Equal(t, "joined the running turn", s.ReadJournal(audit.TurnEnd)[0].Outcome)

	m = s.Ask(member, "work")
	s.WaitForReply(s.Reply(m, owner, slacksim.Mention+" from another"), "Queued")
	assert.NotContains(t, offered.getItems(), "from another")
}

func TestCrashWhileATurnWaitsForSlackIsNoInterruption(t *testing.T) {
	s := newFixture(t)
	turns := make(chan *postern.Turn, 1)
	agent := postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		if turn.Text == "hello" {
			return turn.Reply(ctx, "hello")
		}
		turns <- turn
		<-ctx.Done()
		return ctx.Err()
	})
	_, stop := s.Run(agent)
	root := s.Ask(member, "hello")
	s.WaitForReply(root, "hello")
	stop()

	// The scan cannot end, so each turn first reads its thread, and that read does not return.
	var threadReadCount atomic.Int32
	s.Hook(func(c slacksim.Call) slacksim.Fault {
		if c.Method == "conversations.replies" {
			threadReadCount.Add(1)
		} else if c.Method != "conversations.history" {
			return slacksim.Fault{}
		}
		return slacksim.Fault{Delay: time.Minute}
	})
	for i := range int32(5) {
		b, stop := s.Run(agent)
		if i == 0 {
			s.Reply(root, member, "work")
		}
		s.WaitUntil("the turn reads from Slack", func() bool { return threadReadCount.Load() > i })
		admin.Of(b).AbandonLease()
		stop()
		threadReadCount.Store(i + 1)
	}
	s.Heal()
	b, stop := s.Run(agent)
	select {
	case turn := <-turns:
		assert.False(t, turn.IsRetry)
	case <-s.Ctx.Done():
		require.FailNow(t, "the turn did not run", posterntest.Bodies(s.Replies(root)))
	}

	admin.Of(b).AbandonLease()
	stop()
	s.Run(agent)
	s.WaitForReply(root, "it was interrupted while the agent worked")
	assert.Empty(t, turns)
}

func TestStopThatWasSentDuringDowntimeEndsTheEarlierTurn(t *testing.T) {
	for _, downtime := range []time.Duration{0, 48 * time.Hour} {
		t.Run(downtime.String(), func(t *testing.T) {
			s := newFixture(t)
			isRunning := make(chan bool, 2)
			agent := postern.AgentFunc(func(ctx context.Context, _ *postern.Turn) error {
				isRunning <- true
				<-ctx.Done()
				return ctx.Err()
			})
			_, stop := s.Run(agent, asksFirst, postern.WithShutdownGrace(0))
			m := s.Ask(member, "work")
			<-isRunning
			stop()
			s.Reply(m, member, "!stop")
			s.SetSkew(downtime)
			s.Run(agent, asksFirst, postern.WithShutdownGrace(0))
			s.WaitForReply(m, "Stopped")
			assert.Len(t, s.Replies(m), 1, posterntest.Bodies(s.Replies(m)))
		})
	}
}

func TestMissedStopNeverEndsAMessageThatOnlyWaited(t *testing.T) {
	for name, c := range map[string]struct {
		options  []postern.Option
		expected []string
	}{
		"its turn is quarantined": {nil, []string{"I could not finish that", "|this message>", "!stop was not run"}},
		"its turn may run again":  {[]postern.Option{asksFirst}, []string{"Stopped"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := posterntest.NewUnlimited(t)
			isRunning := make(chan bool, 2)
			agent := postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
				if turn.Text != "work" {
					return turn.Reply(ctx, "answer to "+turn.Text)
				}
				isRunning <- true
				<-ctx.Done()
				return ctx.Err()
			})
			options := append(c.options, postern.WithShutdownGrace(0))
			b, stop := s.Run(agent, options...)
			m := s.Ask(posterntest.Owner, "work")
			<-isRunning
			s.Reply(m, posterntest.Owner, slacksim.Mention+" first")
			s.Reply(m, posterntest.Owner, slacksim.Mention+" second")
			s.WaitUntil("both are queued", func() bool { items, _ := admin.Of(b).ListInbox(s.Ctx); return len(items) == 3 })
			stop()
			s.Reply(m, posterntest.Owner, slacksim.Mention+" !stop")
			s.SetSkew(time.Minute) // so that the event of !stop cannot still arrive
			s.Run(agent, options...)
			for _, text := range append(c.expected, "answer to first", "answer to second") {
				s.WaitForReply(m, text)
			}
		})
	}
}

func TestMissedStopEndsAMessageThatWasMissedBeforeIt(t *testing.T) {
	s := newFixture(t)
	_, stop := s.Run(newCountingAgent("first"))
	m := s.Ask(member, "hello")
	s.WaitForReply(m, "hello")
	stop()
	s.Reply(m, member, "work")
	s.Reply(m, member, "!stop")
	s.Run(postern.AgentFunc(func(ctx context.Context, _ *postern.Turn) error { <-ctx.Done(); return ctx.Err() }))
	s.WaitForReply(m, "Stopped")
}

func TestCommandThatWasSentJustBeforeAStartIsReportedAsNotRun(t *testing.T) {
	s := newFixture(t)
	_, stop := s.Run(newCountingAgent("first"))
	m := s.Ask(member, "hello")
	s.WaitForReply(m, "hello")
	stop()
	s.Reply(m, member, "!stop")
	s.Run(newCountingAgent("second"))
	s.WaitForReply(m, "!stop was not run")
}

func TestStopIsAcknowledgedWhileTheAgentIgnoresItsCancellation(t *testing.T) {
	s := newFixture(t)
	began, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	s.Run(postern.AgentFunc(func(context.Context, *postern.Turn) error {
		close(began)
		<-release
		return nil
	}))
	m := s.Ask(member, "work")
	<-began
	s.Reply(m, member, "!stop")
	s.WaitForReply(m, "Stopped. The agent ignored the cancellation")
	replies := s.getReplyTexts(m)
	require.Len(t, replies, 2)
	assert.Contains(t, replies[0], "Stopping: the agent is still running")
}
