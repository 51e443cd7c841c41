// Package commands runs the chat commands that users type as "!name".
package commands

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/slackio"
)

// nonceTTL is how long the nonce of a command that needs confirmation is valid.
const nonceTTL = 2 * time.Minute

// A Command is a chat command of the agent or the program. See postern.Verb.
type Command struct {
	Name, Help string
	IsAdmin    bool
	NeedsNonce bool
	// Run is called in the process that serves the thread. It returns plain text to post, or "".
	Run func(ctx context.Context, call state.CommandCall) (string, error)
}

// Slack is the part of *slackio.Client that commands use.
type Slack interface {
	OpenDM(ctx context.Context, user string) (string, error)
}

// Config holds the dependencies of a Service. All are required.
type Config struct {
	Txn       *txn.Manager
	Delivery  *delivery.Service
	Approvals *approvals.Service
	Slack     Slack
	Rules     config.Source
	Tasks     *background.Tasks
	Log       *slog.Logger
	// NonceKey authenticates nonces.
	NonceKey []byte
	// WakeInbox makes the inbox's worker poll now.
	WakeInbox func()
}

// A Service parses, authorizes and runs chat commands.
type Service struct {
	Config
	builtins []builtin
	custom   atomic.Pointer[[]Command]
}

// New returns a Service with the built-in commands, and registers its signal handler.
func New(cfg Config) *Service {
	s := &Service{Config: cfg}
	s.builtins = s.newBuiltins()
	s.SetCustomCommands(nil)
	cfg.Txn.HandleSignal(state.SignalCommand, func(signal state.Signal) {
		s.Tasks.Go(func(ctx context.Context) { s.runCustom(ctx, *signal.Command) })
	})
	return s
}

// SetCustomCommands replaces the commands that are not built in. One with the name of a built-in command runs after that.
func (s *Service) SetCustomCommands(commands []Command) { s.custom.Store(&commands) }

// listCommands returns the built-in commands and then the custom ones.
func (s *Service) listCommands() (commands []Command) {
	for _, b := range s.builtins {
		commands = append(commands, b.Command)
	}
	return append(commands, *s.custom.Load()...)
}

func findCommand(commands []Command, name string) (Command, bool) {
	i := slices.IndexFunc(commands, func(c Command) bool { return c.Name == name })
	if i < 0 {
		return Command{}, false
	}
	return commands[i], true
}

// Parse returns the call that a person typed in m. Any other text after a "!" is an ordinary message.
func (s *Service) Parse(rules *config.Rules, m *slackio.Message) (call state.CommandCall, ok bool) {
	text, ok := strings.CutPrefix(strings.TrimSpace(m.Typed), "!")
	if !ok || m.Bot != "" {
		return call, false
	}
	name, args := text, ""
	if i := strings.IndexFunc(text, unicode.IsSpace); i >= 0 {
		name, args = text[:i], strings.TrimSpace(text[i:])
	}
	address := state.AddressOf(m)
	call = state.CommandCall{Name: strings.ToLower(name), Args: args, Address: address, Sender: m.From(),
		Session: rules.SessionOf(address), IsAdmin: rules.CanRunAdminCommands(address)}
	_, ok = findCommand(s.listCommands(), call.Name)
	return call, ok
}

// Handle checks a parsed call against its role, the policy and its nonce, and
// runs it once. handled is false if m does not address the bot.
func (s *Service) Handle(ctx context.Context, rules *config.Rules, m *slackio.Message, call state.CommandCall) (handled bool, err error) {
	command, _ := findCommand(s.listCommands(), call.Name)
	at := call.Address
	request, err := approvals.NewRequest(policy.Action{Tool: policy.ToolVerb, Args: map[string]any{"name": call.Name}, Actor: policy.ActorPerson,
		Channel: at.Channel, Thread: at.Root, User: at.User, Turn: at.Turn}, at, nil)
	if err != nil {
		return false, err
	}
	if d := rules.Policy.Decide(request.Action, nil); d.Matched {
		// After an error the counts are unknown, and a rule that restricts may apply.
		_ = s.Approvals.CountRequest(ctx, rules.Policy, &request.Action)
	}
	d := rules.Policy.Decide(request.Action, nil)
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if handled = state.IsHandled(u.Tx, at.Turn); handled {
			return nil
		}
		thread, _ := state.Threads.Get(u.Tx, at.Partition())
		sender := call.Sender
		if sender.Engaged = rules.IsEngaged(thread, m); rules.Admit(sender).Reason == gate.ReasonNoMention {
			return nil
		}
		handled, call.Session = true, rules.FindSession(u.Tx, at)
		state.Handled.Set(u.Tx, at.Turn, true, state.KeyRetention)
		if thread.Channel == "" && rules.IsAdmitted(sender) {
			thread.RecordMessage(u.Tx, m, call.Session)
		}
		switch {
		case command.IsAdmin && !call.IsAdmin:
			s.rejectCall(u, call, "it is for this channel's admins, or an owner in their DM")
		case d.Matched && d.Effect == policy.Deny:
			u.Record(request.NewDecisionEntry(d))
			s.rejectCall(u, call, fmt.Sprintf("the rule %s denies it (%s)", d.Rule, d.Reason))
		case command.NeedsNonce && call.Args == "":
			s.sendNonce(u, call)
		case command.NeedsNonce && !s.consumeNonce(ctx, u, call):
		case d.Matched && d.Effect == policy.RequireApproval:
			u.OnCommit(func() { s.Tasks.Go(func(ctx context.Context) { s.executeOnceApproved(ctx, request, call) }) })
		default:
			s.executeCall(u, call)
		}
		return nil
	})
	return handled, err
}

func (s *Service) executeOnceApproved(ctx context.Context, request *approvals.Request, call state.CommandCall) {
	if s.Approvals.Authorize(ctx, request) == nil { // the card shows a denial
		s.Txn.RunOrLog(ctx, "cannot run !"+call.Name, func(u *txn.UnitOfWork) error { s.executeCall(u, call); return nil })
	}
}

func newCommandEntry(call state.CommandCall, outcome, reason string) txn.Entry {
	return txn.NewEntry(audit.Command, call.Address, audit.Data{Name: call.Name, Outcome: outcome, Reason: reason})
}

func (s *Service) rejectCall(u *txn.UnitOfWork, call state.CommandCall, reason string) {
	u.AllowJournalFailure()
	u.Record(newCommandEntry(call, "refused", reason))
	s.Delivery.Notify(u, call.Address, state.CommandReplyKey(call.Address.Turn), "!%s is refused: %s.", call.Name, reason)
}

func newChallenge(call state.CommandCall) approval.Challenge {
	return approval.Challenge{User: call.Address.User, Channel: call.Address.Channel, Command: call.Name}
}

// consumeNonce reports whether the call's argument is a valid, unused nonce, and rejects the call otherwise.
func (s *Service) consumeNonce(ctx context.Context, u *txn.UnitOfWork, call state.CommandCall) bool {
	err := newChallenge(call).Redeem(ctx, state.TokenConsumer{Tx: u.Tx}, s.NonceKey, call.Args, u.Now())
	if err != nil {
		s.rejectCall(u, call, "that nonce is no good ("+err.Error()+")")
	}
	return err == nil
}

// sendNonce sends the caller, by DM, the nonce that confirms the call.
func (s *Service) sendNonce(u *txn.UnitOfWork, call state.CommandCall) {
	at, nonce := call.Address, newChallenge(call).Nonce(s.NonceKey, u.Now().Add(nonceTTL))
	u.Record(newCommandEntry(call, "challenged", ""))
	send := func(ctx context.Context) {
		dm, err := s.Slack.OpenDM(ctx, at.User)
		if err != nil {
			s.Delivery.NotifyNow(ctx, at, state.CommandReplyKey(at.Turn), "I cannot send you the nonce by DM: %s", err)
			return
		}
		s.Delivery.NotifyNow(ctx, state.Address{Channel: dm, User: at.User, DM: true, Turn: at.Turn}, "nonce/"+at.Turn,
			"To confirm, say this where you asked, within %s:\n!%s %s", format.Duration(nonceTTL), call.Name, nonce)
		if dm != at.Channel {
			s.Delivery.NotifyNow(ctx, at, state.CommandReplyKey(at.Turn), "!%s needs confirming. I have sent you a DM.", call.Name)
		}
	}
	u.OnCommit(func() { s.Tasks.Go(send) })
}

// executeCall runs a built-in command in u, and signals a custom one to the process that serves the thread.
func (s *Service) executeCall(u *txn.UnitOfWork, call state.CommandCall) {
	for _, b := range s.builtins {
		if b.Name != call.Name {
			continue
		}
		if b.isRestrictive {
			u.AllowJournalFailure()
		}
		u.Record(newCommandEntry(call, "ran", ""))
		if response := b.run(u, call); response != "" {
			s.Delivery.Notify(u, call.Address, state.CommandReplyKey(call.Address.Turn), "%s", response)
		}
	}
	if _, ok := findCommand(*s.custom.Load(), call.Name); ok {
		u.Signal(cmp.Or(u.Inbox().Owner(call.Session), s.Txn.OwnerID()), state.Signal{Kind: state.SignalCommand, Command: &call})
	}
}

func (s *Service) runCustom(ctx context.Context, call state.CommandCall) {
	command, ok := findCommand(*s.custom.Load(), call.Name)
	response, err := "", fmt.Errorf("the agent of this thread has no !%s", call.Name)
	if ok {
		err = s.Txn.Journal.Append(ctx, newCommandEntry(call, "passed to the agent", ""))
	}
	if err == nil {
		if command.NeedsNonce {
			call.Args = ""
		}
		err = background.CallRecovering(s.Log, "!"+call.Name, func() (err error) { response, err = command.Run(ctx, call); return err })
	}
	if err != nil {
		s.Txn.Journal.AppendAsync(newCommandEntry(call, "failed", err.Error()))
		response = fmt.Sprintf("!%s failed: %s", call.Name, err)
	}
	if response != "" {
		s.Delivery.NotifyNow(ctx, call.Address, state.CommandReplyKey(call.Address.Turn)+"/agent", "%s", response)
	}
}
