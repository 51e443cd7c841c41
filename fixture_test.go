package postern_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

const (
	owner       = posterntest.Owner
	coOwner     = posterntest.CoOwner
	member      = posterntest.Member
	unknownUser = posterntest.UnknownUser
	ops         = posterntest.Channel
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fixture struct{ *posterntest.Fixture }

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{posterntest.NewUnlimited(t)}
}

var (
	asksFirst   = postern.WithProfile(postern.Profile{AsksFirst: true})
	quickSettle = postern.WithSettings(postern.Settings{SettleMs: 200})
	noGrace     = postern.WithSettings(postern.Settings{ShutdownGraceMs: 1})
)

// A stringLog is a list that goroutines share.
type stringLog struct {
	mu    sync.Mutex
	items []string
}

func (l *stringLog) addItem(item string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *stringLog) getItems() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func newBashAction(command string) policy.Action {
	return policy.Action{Tool: "Bash", Args: map[string]any{"command": command}}
}

// A scriptedBot echoes, and takes each line of "run X", "hang" and "say X" as an order.
type scriptedBot struct{ received, ran stringLog }

func (b *scriptedBot) Serve(ctx context.Context, t *postern.Turn) error {
	b.received.addItem(t.Text)
	for line := range strings.SplitSeq(t.Text, "\n") {
		var err error
		switch order, rest, _ := strings.Cut(line, " "); order {
		case "run":
			if err = t.Authorize(ctx, newBashAction(rest)); err == nil {
				b.ran.addItem(rest)
				err = t.Reply(ctx, "ran "+rest)
			} else if ctx.Err() == nil {
				_ = t.Reply(ctx, "agent got: "+err.Error())
			}
		case "hang":
			<-ctx.Done()
			err = context.Cause(ctx)
		case "say":
			err = t.Reply(ctx, rest)
		default:
			err = t.Reply(ctx, "echo "+line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s fixture) runBot(opts ...postern.Option) (*scriptedBot, *postern.Bridge, func()) {
	agent := new(scriptedBot)
	b, stop := s.Run(agent, opts...)
	return agent, b, stop
}

// runInTurn runs fn as the turn of one message, and waits for it to return.
func (s fixture) runInTurn(fn func(ctx context.Context, t *postern.Turn), opts ...postern.Option) (slacksim.Message, *postern.Bridge) {
	done := make(chan struct{}, 8)
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		defer func() { done <- struct{}{} }()
		fn(ctx, t)
		return nil
	}), opts...)
	m := s.Ask(member, "go")
	select {
	case <-done:
	case <-s.Ctx.Done():
		s.T.Fatal("the turn did not end")
	}
	s.waitUntilIdle(b)
	return m, b
}

// waitUntilIdle waits until every event is handled, and nothing waits in either queue.
func (s fixture) waitUntilIdle(b *postern.Bridge) {
	s.T.Helper()
	s.WaitUntil("all is quiet", func() bool {
		unacked := s.Unacked()
		status, err := b.Status(s.Ctx)
		require.NoError(s.T, err)
		return unacked+status.Inbox["pending"]+status.Inbox["active"]+status.Outbox["pending"]+status.Outbox["active"] == 0
	})
}

func (s fixture) getReplyTexts(m slacksim.Message) []string { return posterntest.Bodies(s.Replies(m)) }

func (s fixture) getOutcomes(kind string) (all []string) {
	for _, e := range s.ReadJournal(kind) {
		all = append(all, e.Outcome)
	}
	return all
}

func (s fixture) waitForTurnEnd(outcome string) {
	s.T.Helper()
	s.WaitUntil("a turn is "+outcome, func() bool { return slices.Contains(s.getOutcomes(audit.TurnEnd), outcome) })
}

func (s fixture) waitForEphemeral(user, text string) {
	s.T.Helper()
	s.WaitUntil(user+" is told: "+text, func() bool { return slices.ContainsFunc(s.Ephemerals(ops, user), slacksim.Containing(text)) })
}

func (s fixture) waitForReceived(agent *scriptedBot, n int) {
	s.T.Helper()
	s.WaitUntil("the agent has the message", func() bool { return len(agent.received.getItems()) >= n })
}

// formatChannelAccess gives the fixture's channel further settings.
func formatChannelAccess(settings string) string {
	return `"channels": {"` + ops + `": {"requireMention": true, "allowFrom": ["` + owner + `", "` + coOwner + `", "` + member + `", "U0PEER"], ` + settings + `}}`
}
