// Package executor runs turns: it prepares a claimed message, calls the agent,
// classifies the result, and recovers turns that were interrupted.
package executor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/routing"
	"github.com/postern/postern/internal/schedule"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/internal/usage"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// Why a turn's context ends. See the root package.
var (
	ErrStopped = errors.New("the turn was stopped")
	ErrEdited  = errors.New("the message was edited or deleted, or its sender was removed")
	ErrTimeout = errors.New("the turn took too long")

	errTurnEnded = errors.New("the turn has ended")
)

// ErrUnavailable, wrapped in the agent's error, says that the message never reached the agent.
var ErrUnavailable = errors.New("the agent is not available")

// ErrInterrupted, wrapped in the agent's error, says that the agent crashed or hung during the turn.
var ErrInterrupted = errors.New("the agent was interrupted")

const (
	// cancelGracePeriod is how long an agent may run after its turn is cancelled.
	// The thread then moves on, and rejects the agent's further writes.
	cancelGracePeriod = 5 * time.Second
	// refreshTimeout bounds the read of a message that may have been edited during downtime.
	refreshTimeout = 2 * time.Second
)

// Slack is the part of *slackio.Client that the executor uses.
type Slack interface {
	Lookup(ctx context.Context, channel, thread, ts string) (*slackio.Message, error)
	Permalink(channel, ts, thread string) string
	HasAgentView() bool
	CanShowSessions() bool
}

// Ordering keeps a thread's turns in the order of their messages. *intake.Service implements it.
type Ordering interface {
	HasEarlierMessage(ctx context.Context, claim *outbox.Claim, message state.InboxMessage, beforeRead func()) (bool, error)
}

// Limits are the settings of an Executor, with defaults applied. See postern.Settings.
type Limits struct {
	TurnTimeout, LongTurn time.Duration
	TurnsPerHour          int // zero means no limit
	BotRounds             int
	BotCooldown           time.Duration // zero means that bots wait for a person
}

// Config holds the dependencies of an Executor. All are required.
type Config struct {
	Txn       *txn.Manager
	Delivery  *delivery.Service
	Approvals *approvals.Service
	Schedules *schedule.Service
	Usage     *usage.Service
	Ordering  Ordering
	Routes    *routing.Service
	Slack     Slack
	Rules     config.Source
	Log       *slog.Logger
	Limits    Limits
	// Slots is the worker that calls HandleClaim.
	Slots *outbox.Worker
	// Serve calls the agent, with run.Context().
	Serve func(run *Run) error
	// AsksFirst reports whether the agent authorizes every side effect beforehand.
	AsksFirst func(agent string) bool
	// ListeningSince returns when this process began to receive events.
	ListeningSince func() time.Time
	// GetRestore returns the latest restore, or the zero value.
	GetRestore func() state.Restore
	// WakeInbox makes the inbox's worker poll now.
	WakeInbox func()
}

// An Executor handles the claims of the inbox's worker.
type Executor struct {
	Config
	mu   sync.Mutex
	runs map[string]*Run // by session
}

// New returns an Executor, and registers its signal handlers.
func New(cfg Config) *Executor {
	e := &Executor{Config: cfg, runs: map[string]*Run{}}
	for kind, cause := range map[state.SignalKind]error{state.SignalStop: ErrStopped, state.SignalEdit: ErrEdited} {
		cfg.Txn.HandleSignal(kind, func(s state.Signal) { e.CancelRuns(cause, func(r *Run) bool { return r.ID() == s.Key }) })
	}
	cfg.Txn.HandleSignal(state.SignalQueued, func(s state.Signal) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if r := e.runs[s.Key]; r != nil {
			r.wakeSteering()
		}
	})
	return e
}

// HandleClaim takes one item of the inbox through the agent. It is an outbox.Worker's Handle.
// The agent runs on the worker's goroutine, so a turn needs one stack.
func (e *Executor) HandleClaim(ctx context.Context, owner *lease.Owner, claim *outbox.Claim) outbox.Outcome {
	r, result := e.startRun(ctx, claim)
	if result == nil {
		r.servingOwner.Store(owner)
		err := e.invokeAgent(r)
		if r.servingOwner.Swap(nil) == nil {
			return outbox.Outcome{IsDetached: true}
		}
		result = e.classifyResult(r, err)
	}
	if r != nil {
		e.endRun(r, result)
	}
	return result.Outcome
}

// startRun returns a nil result if the agent is to be called, and a nil Run if the claim does not decode.
func (e *Executor) startRun(ctx context.Context, claim *outbox.Claim) (*Run, *turnResult) {
	r, err := e.newRun(ctx, claim)
	if err != nil {
		return nil, &turnResult{Outcome: e.quarantineUndecodable(ctx, claim, err)}
	}
	routeErr := e.routeRun(ctx, r)
	e.mu.Lock()
	e.runs[claim.Lane] = r
	e.mu.Unlock()
	return r, e.prepareRun(ctx, r, routeErr)
}

func (e *Executor) endRun(r *Run, result *turnResult) {
	r.cancel(errTurnEnded)
	r.StopSteering()
	e.Approvals.RecordUnknownOutcomes(r.message.Address.Turn)
	result.Keep = true
	e.finishRun(r.ownerCtx, r, result)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.runs[r.claim.Lane] == r {
		delete(e.runs, r.claim.Lane)
	}
}

// routeRun sets the run's agent, if the home has several. A handler's turn has none.
func (e *Executor) routeRun(ctx context.Context, r *Run) (err error) {
	if address := &r.message.Address; r.message.Interaction == nil {
		address.Agent, r.isSwitched, err = e.Routes.RouteTurn(ctx, r.claim.Lane, *address)
		r.thread.address = *address
	}
	return err
}

// prepareRun returns nil if the turn is to run now, and otherwise its result.
func (e *Executor) prepareRun(ctx context.Context, r *Run, routeErr error) *turnResult {
	refreshErr := e.refreshMessage(ctx, r)
	switch {
	case r.message.IsDeleted && r.message.Text == "" && refreshErr == nil:
		return newDoneResult("deleted", "")
	case !e.Rules.Current().IsAdmitted(r.message.Sender):
		return newDoneResult("refused", "the sender is no longer allowed")
	}
	e.restoreSteered(ctx, r)
	if result := e.recoverRun(ctx, r); result != nil {
		return result
	}
	if errors.Is(routeErr, routing.ErrNotAllowed) {
		return e.classifyResult(r, routeErr)
	} else if err := cmp.Or(refreshErr, routeErr); err != nil {
		return newPostponedResult(err)
	}
	if e.Rules.Cached().IsSuspended(e.GetRestore(), r.message.Sender.User) {
		result := newPendingResult(outbox.Outcome{Reason: "Postern was restored", After: unavailableRetryDelay})
		result.notice = "%s. Your message is kept until the owner has confirmed who is admitted."
		return result
	}
	if hasEarlier, err := e.Ordering.HasEarlierMessage(r.ctx, r.claim, r.message, func() { e.markUndispatched(ctx, r) }); err != nil && errors.Is(context.Cause(r.ctx), ErrStopped) {
		return e.classifyResult(r, ErrStopped)
	} else if err != nil {
		return newPostponedResult(err)
	} else if hasEarlier {
		return newPendingResult(outbox.Outcome{})
	}
	if result := e.beginFiring(ctx, r); result != nil {
		return result
	}
	if delay, err := e.Usage.CheckBudgets(ctx, r.message); err != nil {
		return newPostponedResult(err)
	} else if delay != nil {
		return newPendingResult(*delay)
	}
	if !r.isRetry {
		if delay, err := e.applyRateLimits(ctx, r.message); err != nil {
			return newPostponedResult(err)
		} else if delay != nil {
			return newPendingResult(*delay)
		}
	}
	if !r.claim.ClaimedOnEnqueue {
		if err := e.Txn.Journal.Append(ctx, intake.NewTurnEntry(r.claim, r.message)); err != nil {
			return newPostponedResult(err)
		}
	}
	if err := e.clearUndispatched(ctx, r); err != nil {
		return newPostponedResult(err)
	}
	if r.ctx.Err() != nil {
		return e.classifyResult(r, errors.Join(ErrUnavailable, context.Cause(r.ctx)))
	}
	return nil
}

// refreshMessage appends the alerts that were batched for a message, or applies
// an edit that may have happened while no process was listening.
func (e *Executor) refreshMessage(ctx context.Context, r *Run) error {
	message := &r.message
	if message.HasBatch {
		alerts, err := state.View(ctx, e.Txn.DB, func(tx *sqlstore.Tx) []sqlstore.Record[string] {
			return state.BatchedAlerts.List(tx, message.Address.Turn+"/")
		})
		for _, alert := range alerts {
			message.Text += "\n\n" + alert.Value
		}
		return err
	}
	if message.TS == "" || message.IsDeleted || message.ReceivedAt > e.ListeningSince().UnixMicro() {
		return nil
	}
	e.markUndispatched(ctx, r)
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	root := message.Address.Root
	if root == message.TS {
		root = ""
	}
	// After any other error the stored message is used.
	if m, err := e.Slack.Lookup(ctx, message.Address.Channel, root, message.TS); errors.Is(err, slackio.ErrNotFound) || err == nil && m.Deleted {
		message.IsDeleted, message.Text = true, ""
	} else if err == nil && m.EditTS != "" {
		message.Text, message.Files = m.Text, m.Files
	}
	return nil
}

// invokeAgent calls the agent, and returns a panic as an error.
func (e *Executor) invokeAgent(r *Run) error {
	return background.CallRecovering(e.Log, "the agent", func() error {
		err := e.Serve(r)
		return cmp.Or(err, r.closeStreams(err == nil))
	})
}

// abandonRun ends a cancelled run whose agent has not returned.
func (e *Executor) abandonRun(r *Run, owner *lease.Owner) {
	e.Log.Warn("the agent ignores that its turn was cancelled", "turn", r.ID())
	result := e.classifyResult(r, context.Cause(r.ctx))
	if errors.Is(context.Cause(r.ctx), ErrStopped) {
		result.notice += " The agent ignored the cancellation, so work that it had begun may continue."
	}
	e.endRun(r, result)
	e.Slots.Complete(owner, r.claim, result.Outcome)
}

// ListRuns returns the turns that are running in this process.
func (e *Executor) ListRuns() []*Run {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.AppendSeq(make([]*Run, 0, len(e.runs)), maps.Values(e.runs))
}

// CancelRuns cancels, with cause, the running turns that match.
func (e *Executor) CancelRuns(cause error, match func(*Run) bool) {
	for _, r := range e.ListRuns() {
		if match(r) {
			r.cancel(cause)
		}
	}
}
