// Package approvals decides whether an action may be performed: by the policy,
// by a thread's trust, or by people who vote on a card.
package approvals

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/slackio"
)

// Slack is the part of *slackio.Client that approvals use.
type Slack interface {
	UserName(ctx context.Context, user string) string
	Channel(ctx context.Context, id string) (slackio.Channel, error)
	GroupMembers(ctx context.Context, group string) ([]string, error)
	OpenDM(ctx context.Context, user string) (string, error)
	OpenModal(ctx context.Context, trigger string, m slackio.Modal) (string, error)
}

// A Thread is the conversation that causes an action.
type Thread interface {
	Address() state.Address
	Sender() gate.Message
	// Write commits a unit of work, unless the agent may no longer act in the thread.
	Write(ctx context.Context, fn func(*txn.UnitOfWork) error) error
	// AdmitNotice reports whether a notice may be posted now. Otherwise text is posted in a summary later.
	AdmitNotice(key, text string) bool
	// ActiveTurn returns the running turn, or nil.
	ActiveTurn() Turn
}

// A Turn is the run of a turn that causes an action.
type Turn interface {
	// Context ends when the turn must stop.
	Context() context.Context
	StartedAt() time.Time
	IsRetry() bool
	// BeginWait stops the turn's timeout until endWait is called.
	BeginWait() (endWait func())
	// MayRepeat reports whether an earlier run may have performed the action with that fingerprint.
	MayRepeat(fingerprint string) bool
	// MarkSideEffect stores that action is allowed. The zero action is one that is safe to repeat.
	MarkSideEffect(u *txn.UnitOfWork, action state.AuthorizedAction) error
	// SourceMessage returns the message with which the turn can be started again.
	SourceMessage() state.InboxMessage
}

// Config holds the dependencies and settings of a Service. All are required.
type Config struct {
	Home     home.Dir
	Txn      *txn.Manager
	Delivery *delivery.Service
	Slack    Slack
	Rules    config.Source
	Firewall *gate.Firewall
	Tasks    *background.Tasks
	Log      *slog.Logger
	// IsOffline says that Slack cannot be called, so user groups count as empty.
	IsOffline bool
	// TrustDuration is how long "Trust here" lasts.
	TrustDuration time.Duration
	// AcquireRun keeps the bridge sending messages and receiving clicks
	// until release is called. Without needsClicks it need not open a socket.
	AcquireRun func(ctx context.Context, needsClicks bool) (release func(), err error)
	// BeforeDecision is called with the rules that are about to decide.
	BeforeDecision func(*config.Rules)
	// DecideUnmatched, which may be nil, decides an action that no rule matches.
	DecideUnmatched func(context.Context, policy.Action) (policy.Decision, error)
	// WakeInbox makes the inbox's worker poll now.
	WakeInbox func()
}

// A Service authorizes actions. It is safe for concurrent use.
type Service struct {
	Config
	unreported  unreportedActions
	agentAccess sync.Map // of AgentAccess, by the agent's name
	scanner     secretfiles.Scanner
}

// New returns a Service.
func New(cfg Config) *Service { return &Service{Config: cfg} }

// A Request is an action on its way to a decision.
type Request struct {
	Action policy.Action
	Digest string
	// Address is where the card and notices go. Without a channel the card goes by DM.
	Address state.Address

	thread     Thread // nil if no thread caused the action
	isByDM     bool
	receiptKey string          // kept across the runs of a unit of work
	copies     []state.Address // further DMs that show the card
	// readsWithCommands means that Decide applied the rules on Read to the action.
	readsWithCommands bool
	// candidates are the action bound to each possible origin, if its origin is unknown.
	candidates []policy.Action
}

// NewRequest returns a request for action as it is. thread may be nil.
func NewRequest(action policy.Action, address state.Address, thread Thread) (*Request, error) {
	digest, err := authflow.ComputeDigest(action)
	return &Request{Action: action, Digest: digest, Address: address, thread: thread}, err
}

func newThreadRequest(action policy.Action, thread Thread) (*Request, error) {
	return NewRequest(BindAction(action, thread.Address()), thread.Address(), thread)
}

func newDetachedRequest(action policy.Action) (*Request, error) {
	return NewRequest(action, state.Address{Turn: state.NewUniqueKey("action")}, nil)
}

// BindAction overwrites whatever origin the action claims.
func BindAction(action policy.Action, to state.Address) policy.Action {
	action.ActivityMet = nil
	action.Channel, action.Thread, action.User, action.Turn, action.Actor = to.Channel, to.Root, to.User, to.Turn, ""
	action.Agent, action.Schedule = to.Agent, to.Schedule
	return action
}

func (r *Request) getActiveTurn() Turn {
	if r.thread == nil {
		return nil
	}
	return r.thread.ActiveTurn()
}

// NewDecisionEntry returns the journal entry of a decision on the request.
func (r *Request) NewDecisionEntry(d policy.Decision) txn.Entry {
	data := authflow.NewDecisionData(r.Action, r.Digest, d)
	data.ReadsWithCommands = r.readsWithCommands
	return txn.NewEntry(audit.Decision, r.Address, data)
}

// runUnit commits fn on behalf of the request's thread, if it has one.
func (s *Service) runUnit(ctx context.Context, r *Request, fn func(*txn.UnitOfWork) error) error {
	if r.thread == nil {
		return s.Txn.Run(ctx, fn)
	}
	return r.thread.Write(ctx, fn)
}

// NewOperatorVoter returns the voter who holds the credential or approver key with that name. No Slack id has its form.
func NewOperatorVoter(name string) approval.Voter {
	return approval.Voter{ID: "operator:" + name, Operator: true}
}
