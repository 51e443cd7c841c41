// Package posterntest tests agents against a simulated Slack. [Start] runs a bridge for a scripted test, and
// [Check] runs random histories of messages, clicks, Slack faults and crashes.
package posterntest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/natefinch/atomic"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/authz"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

// The fixture's users and channel. Both owners and the member are admitted in Channel, on a mention.
const (
	Owner       = "U0OWNER"
	CoOwner     = "U0COOWNER"
	Member      = "U0MEMBER"
	UnknownUser = "U0STRANGER"
	Channel     = "C0OPS"
)

// WaitTimeout bounds all the waits of one test together.
const WaitTimeout = 90 * time.Second

// A Fixture is one Slack and one home.
type Fixture struct {
	*slacksim.Server
	T    testing.TB
	Home string
	// Ctx ends with the test, or after WaitTimeout.
	Ctx context.Context
	// Timeout bounds each wait, unless it is zero.
	Timeout time.Duration
	// Bridge is the bridge that Start runs.
	Bridge *postern.Bridge
}

// Start runs agent until the test ends, on a new [Fixture] with Slack's rate limits on. A wait fails
// the test after ten seconds, and prints the conversation. Without a rule, each action needs an owner's
// approval: add rules with [Fixture.WriteAccess], which takes effect at once.
func Start(t testing.TB, agent postern.Agent, opts ...postern.Option) *Fixture {
	t.Helper()
	s := New(t)
	s.Bridge, _ = s.Run(agent, opts...)
	s.Timeout = 10 * time.Second
	return s
}

// newWaitContext returns the context of one wait.
func (s *Fixture) newWaitContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.Ctx, cmp.Or(s.Timeout, WaitTimeout))
}

// New returns a Fixture whose access.json lists those users, and whose .env has the tokens.
func New(t testing.TB) *Fixture { return NewWith(t, slacksim.Config{RateLimits: true}) }

// NewUnlimited is New with Slack's rate limits off, for tests of one package that post many messages.
func NewUnlimited(t testing.TB) *Fixture { return NewWith(t, slacksim.Config{}) }

// NewWith is New for a Slack with that configuration.
func NewWith(t testing.TB, cfg slacksim.Config) *Fixture {
	t.Helper()
	sim, err := slacksim.Start(cfg)
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	sim.AddChannel(slacksim.Channel{ID: Channel, Name: "ops", Members: []string{Owner, CoOwner, Member, UnknownUser}})
	ctx, cancel := context.WithTimeout(t.Context(), WaitTimeout)
	t.Cleanup(cancel)
	s := &Fixture{Server: sim, T: t, Home: t.TempDir(), Ctx: ctx}
	require.NoError(t, os.Chmod(s.Home, 0o700)) //nolint:gosec // a directory
	s.WriteFile(home.Env, strings.Join(sim.Env(), "\n")+"\nPOSTERN_SANDBOX=off\n")
	s.WriteAccess("")
	return s
}

// EnableSandbox replaces settings.json with one that turns the sandbox on, which needs bubblewrap. A Fixture starts with it off.
func (s *Fixture) EnableSandbox() { s.WriteFile(home.Settings, `{"sandbox": {"mode": "on"}}`) }

// WriteFile replaces a file of the home.
func (s *Fixture) WriteFile(name, content string) {
	s.T.Helper()
	require.NoError(s.T, atomic.WriteFile(filepath.Join(s.Home, name), strings.NewReader(content)))
}

// WriteAccess writes the default access.json, overridden by the given members of a JSON object.
func (s *Fixture) WriteAccess(members string) {
	s.T.Helper()
	access := map[string]any{"allowFrom": []string{Owner, CoOwner},
		"channels": map[string]any{Channel: map[string]any{"requireMention": true, "allowFrom": []string{Owner, CoOwner, Member}}}}
	require.NoError(s.T, json.Unmarshal([]byte("{"+members+"}"), &access))
	data, err := json.MarshalIndent(access, "", "  ")
	require.NoError(s.T, err)
	s.WriteFile(home.Access, string(data))
}

// Open opens a bridge on the home, and closes it with the test.
func (s *Fixture) Open(agent postern.Agent, opts ...postern.Option) *postern.Bridge {
	s.T.Helper()
	logger := postern.WithLogger(slog.New(slog.NewTextHandler(s.T.Output(), nil)))
	b, err := postern.Open(s.Ctx, s.Home, agent, append([]postern.Option{logger}, opts...)...)
	require.NoError(s.T, err)
	s.T.Cleanup(func() { _ = b.Close() }) // a test may have closed it
	return b
}

// Run runs a bridge until stop is called or the test ends, and returns once it listens.
func (s *Fixture) Run(agent postern.Agent, opts ...postern.Option) (b *postern.Bridge, stop func()) {
	s.T.Helper()
	b = s.Open(agent, opts...)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- b.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(s.T, <-done)
	})
	s.T.Cleanup(stop)
	_, err := b.Ready(s.Ctx)
	require.NoError(s.T, err)
	s.WaitUntil("a socket is open", func() bool { status, _ := b.Status(s.Ctx); return status.Connected })
	return b, stop
}

// WaitUntil waits for a condition.
func (s *Fixture) WaitUntil(what string, condition func() bool) {
	s.T.Helper()
	ctx, cancel := s.newWaitContext()
	defer cancel()
	for !condition() {
		require.NoError(s.T, ctx.Err(), "waiting until %s", what)
		time.Sleep(5 * time.Millisecond)
	}
}

// Ask has a user mention the bot in Channel.
func (s *Fixture) Ask(user, text string, opts ...slacksim.Option) slacksim.Message {
	return s.Say(Channel, user, slacksim.Mention+" "+text, opts...)
}

// Command has a user run a slash command in Channel. Pass the result to WaitForReply or WaitForCard.
func (s *Fixture) Command(user, command, text string) slacksim.Message {
	s.T.Helper()
	position := slacksim.Message{Channel: Channel}
	if earlier := s.Thread(Channel, ""); len(earlier) > 0 {
		position.TS = earlier[len(earlier)-1].TS
	}
	rejection, err := s.RunCommand(s.Ctx, Channel, user, command, text)
	require.NoError(s.T, err)
	require.Empty(s.T, rejection)
	return position
}

// WaitForReply waits for a message of the bot, after m and in its conversation, that holds text.
func (s *Fixture) WaitForReply(m slacksim.Message, text string) slacksim.Message {
	s.T.Helper()
	return s.waitForMessage(m, text, slacksim.Containing(text))
}

// WaitForCard waits for a message with that button, after m and in its conversation.
func (s *Fixture) WaitForCard(m slacksim.Message, label string) slacksim.Message {
	s.T.Helper()
	return s.waitForMessage(m, "a button "+label, slacksim.HasButton(label))
}

func (s *Fixture) waitForMessage(m slacksim.Message, what string, match func(slacksim.Message) bool) slacksim.Message {
	s.T.Helper()
	root := m.Root()
	if slackio.IsDM(m.Channel) || m.User == "" {
		root = m.Thread
	}
	ctx, cancel := s.newWaitContext()
	defer cancel()
	found, err := s.Wait(ctx, m.Channel, root, func(r slacksim.Message) bool { return r.FromBot() && r.TS > m.TS && match(r) })
	if err != nil {
		s.T.Fatalf("no message with %q arrived: %v\n%s", what, err, formatMessages(s.Thread(m.Channel, root)))
	}
	return found
}

func formatMessages(messages []slacksim.Message) string {
	var text strings.Builder
	for _, m := range messages {
		fmt.Fprintf(&text, "  %s: %s\n", m.User, strings.ReplaceAll(m.Body(), "\n", "\n    "))
	}
	return text.String()
}

// ClickButton has a user click a button. For a card's Deny it gives no reason; see [Fixture.DenyCard].
func (s *Fixture) ClickButton(m slacksim.Message, user, label string) {
	s.T.Helper()
	require.NoError(s.T, s.Click(s.Ctx, m, user, label))
	require.NoError(s.T, s.dismissDenialDialog(user))
}

func (s *Fixture) dismissDenialDialog(user string) error {
	if view, isOpen := s.View(user); isOpen && view.Title == approvals.DenialDialogTitle {
		return s.Dismiss(s.Ctx, view)
	}
	return nil
}

// DenyCard has a user click a card's Deny, and submit reason in its dialog.
func (s *Fixture) DenyCard(card slacksim.Message, user, reason string) {
	s.T.Helper()
	require.NoError(s.T, s.Click(s.Ctx, card, user, "Deny"))
	view, _ := s.View(user)
	fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"Reason": {reason}})
	require.NoError(s.T, err)
	require.Empty(s.T, fieldErrors)
}

// Bodies returns what people read in each message.
func Bodies(messages []slacksim.Message) []string {
	bodies := make([]string, len(messages))
	for i, m := range messages {
		bodies[i] = m.Body()
	}
	return bodies
}

// An Entry is an entry of the journal, with its data read.
type Entry struct {
	Kind, ID, User string
	authz.EntryData
}

// ReadJournal returns the sealed entries of a kind, or all.
func (s *Fixture) ReadJournal(kind string) (entries []Entry) {
	s.T.Helper()
	for record, err := range journal.Read(context.Background(), filepath.Join(s.Home, home.Journal), journal.Query{}) {
		require.NoError(s.T, err)
		if kind == "" || record.Kind == kind {
			e := Entry{Kind: record.Kind, ID: record.ID, User: record.User}
			_ = json.Unmarshal(record.Data, &e.EntryData) // the journal's own entries have other data
			entries = append(entries, e)
		}
	}
	return entries
}

// NewHost returns a fixture with the same Slack and a new home, as on a second host.
func (s *Fixture) NewHost() *Fixture {
	other := &Fixture{Server: s.Server, T: s.T, Home: s.T.TempDir(), Ctx: s.Ctx}
	require.NoError(s.T, os.Chmod(other.Home, 0o700)) //nolint:gosec // a directory
	other.WriteFile(home.Env, strings.Join(s.Env(), "\n")+"\n")
	other.WriteAccess("")
	return other
}
