package acpchan_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

type (
	object   = fakeagent.Object
	toolCall = fakeagent.Call
	script   = fakeagent.Script
)

const (
	owner  = posterntest.Owner
	member = posterntest.Member
)

func TestMain(m *testing.M) {
	fakeagent.Main()
	if os.Args[len(os.Args)-1] == "relay" {
		if err := acpchan.Relay(context.Background(), os.Stdin, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return
	}
	if os.Args[len(os.Args)-1] == "mcp-server" {
		serveMarkerTool(os.Args[len(os.Args)-2])
		return
	}
	goleak.VerifyTestMain(m)
}

// A fixture is a Slack with a scripted agent in it.
type fixture struct {
	*posterntest.Fixture
	fake   *fakeagent.Agent
	cfg    acpchan.Config
	agent  *acpchan.Agent
	bridge *postern.Bridge
	stop   func()
}

// newFixture leaves the configuration and the home to be changed before start.
func newFixture(t *testing.T, s script) *fixture {
	t.Parallel()
	fake, err := fakeagent.Start(s)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	return &fixture{Fixture: posterntest.NewUnlimited(t), fake: fake, cfg: acpchan.Config{Command: fake.Command, Dir: t.TempDir()}}
}

func (s *fixture) startBridge(opts ...postern.Option) *fixture {
	s.agent = acpchan.New(s.cfg)
	s.bridge, s.stop = s.Run(s.agent, opts...)
	return s
}

// getStartError returns the error that ends Run.
func (s *fixture) getStartError() error {
	b := s.Open(acpchan.New(s.cfg))
	defer b.Close()
	err := b.Run(s.Ctx)
	require.Error(s.T, err)
	return err
}

func echoPrompt(c *toolCall) string {
	c.Say("heard " + c.Text())
	return ""
}

func (s *fixture) replyWithMention(m slacksim.Message, user, text string, opts ...slacksim.Option) slacksim.Message {
	return s.Reply(m, user, slacksim.Mention+" "+text, opts...)
}

// getPrompt returns all of the nth prompt.
func (s *fixture) getPrompt(n int) string {
	return fmt.Sprint(s.fake.Calls("session/prompt")[n].Blocks())
}

// collectReplies returns all that the bot has posted in a thread, once the turns so far have ended.
func (s *fixture) collectReplies(m slacksim.Message, turns int) string {
	waitForTurns(s.Fixture, turns)
	return fmt.Sprint(posterntest.Bodies(s.Replies(m)))
}

func waitForTurns(s *posterntest.Fixture, n int) {
	s.T.Helper()
	b := s.Open(nil)
	defer b.Close()
	s.WaitUntil(fmt.Sprint(n, " turns have ended, and their replies are out"), func() bool {
		if len(s.ReadJournal(audit.TurnEnd)) < n {
			return false
		}
		// An entry precedes its commit, and taking the write lock waits for that commit.
		require.NoError(s.T, admin.Of(b).Txn.DB.Update(s.Ctx, func(*sqlstore.Tx) error { return nil }))
		waiting, err := admin.Of(b).ListOutbox(s.Ctx)
		return err == nil && len(waiting) == 0
	})
}

func getBody(s *posterntest.Fixture, m slacksim.Message) string {
	m, _ = s.Message(m.Channel, m.TS)
	return m.Body()
}

func newLongContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	return ctx
}
