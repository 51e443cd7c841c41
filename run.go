package postern

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

var errAlreadyRunning = errors.New("the bridge is already running")

// Identity is the bot and workspace that the tokens belong to.
type Identity = slackio.Identity

// lifecycle is the state that outlasts one call of Run.
type lifecycle struct {
	current        atomic.Pointer[runState] // the running or last run, or the first before it begins
	isStandby      atomic.Bool
	standbyChanged chan struct{}
	beginMu        sync.Mutex

	// A bridge without an agent runs for as long as any call needs it.
	sharedMu        sync.Mutex
	sharedUserCount int
	stopSharedRun   func()
}

func (l *lifecycle) setStandby(on bool) {
	if l.isStandby.Swap(on) != on {
		background.TrySend(l.standbyChanged)
	}
}

// A runState is one call of Run.
type runState struct {
	startedAt time.Time // zero until it begins
	identity  Identity
	ready     chan struct{} // closed once events can be handled
	done      chan struct{}
	err       error
}

func newRunState() *runState { return &runState{ready: make(chan struct{}), done: make(chan struct{})} }

// Run serves until ctx ends, and then returns nil. Running turns get
// Settings.ShutdownGraceMs to finish, the rest are interrupted, and queued
// messages are sent. Run returns an error if Slack rejects the tokens, the agent
// does not start, the home belongs to another bot or agent, or the bridge is
// already running, if part of the journal is lost, or if its SQLite file is
// deleted. Stored messages are kept in every case, and Run may be called again.
func (b *Bridge) Run(ctx context.Context) error {
	run, err := b.beginRun()
	if err != nil {
		return err
	}
	return b.runUntilDone(ctx, run, true)
}

// Ready waits until Run has reached Slack and started the agent, and returns the
// bot's identity. It returns the error that ended Run, ErrShutdown if Run has
// returned nil, or the cause of ctx.
func (b *Bridge) Ready(ctx context.Context) (Identity, error) {
	run := b.lifecycle.current.Load()
	select {
	case <-run.ready:
	case <-run.done:
	case <-ctx.Done():
		return Identity{}, context.Cause(ctx)
	}
	if background.IsClosed(run.done) {
		return Identity{}, cmp.Or(run.err, ErrShutdown)
	}
	return run.identity, nil
}

// Handle takes an event from the program's own loop, while Run is running with
// [WithSlack]. event is a socketmode.Event, a slackevents.EventsAPIEvent, a
// slack.InteractionCallback, a slack.SlashCommand, or the JSON of one.
//
// If handled is false the event belongs to the program. After an error, do not
// acknowledge the event, so that Slack sends it again. Otherwise acknowledge
// it, with ack as the payload if that is not nil.
func (b *Bridge) Handle(ctx context.Context, event any) (ack any, handled bool, err error) {
	identity, err := b.Ready(ctx)
	if err != nil {
		return nil, false, err
	}
	decoded, ok := b.slack.Decode(event)
	if !ok {
		return nil, false, nil
	}
	return b.intake.HandleEvent(ctx, identity.App, decoded)
}

func (b *Bridge) handleSocketEvent(ctx context.Context, event slackio.Event) (ack any, err error) {
	ack, handled, err := b.intake.HandleEvent(ctx, b.lifecycle.current.Load().identity.App, event)
	if click, ok := event.(*slackio.Click); ok && !handled && err == nil && !click.InHome {
		b.delivery.RespondToClick(click, "Nothing listens to this button. Answer with a message.")
	}
	return ack, err
}

func (b *Bridge) beginRun() (*runState, error) {
	if b.slackErr != nil {
		return nil, b.slackErr
	}
	b.lifecycle.beginMu.Lock()
	defer b.lifecycle.beginMu.Unlock()
	run := b.lifecycle.current.Load()
	if background.IsClosed(run.done) {
		run = newRunState()
		b.lifecycle.current.Store(run)
	}
	if !run.startedAt.IsZero() {
		return nil, errAlreadyRunning
	}
	run.startedAt = time.Now()
	return run, nil
}

// runUntilDone starts the agent, journals the start and the stop, and serves in between.
func (b *Bridge) runUntilDone(ctx context.Context, run *runState, openSocket bool) (err error) {
	ignoreCancellation := func(err error) error {
		if ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, ctx.Err())) {
			return nil
		}
		return err
	}
	defer func() {
		err = ignoreCancellation(err)
		run.err = err
		close(run.done)
	}()
	if run.identity, err = b.slack.Identify(ctx); err != nil {
		return err
	}
	if err = b.reconcileState(ctx); err != nil {
		return err
	}
	if service, ok := b.agent.(Service); ok {
		profile, err := service.Start(ctx, b)
		if err != nil {
			return err
		}
		b.setProfile(profile)
		defer func() {
			if err := service.Close(); err != nil {
				b.log.Warn("the agent did not stop cleanly", "error", err)
			}
		}()
	}
	agentName, rules := b.profile.Load().Name, b.rules.Current()
	rulesEntries := b.newRulesEntries(rules, "loaded")
	if err = b.txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if b.agent != nil {
			b.intake.OpenCursor(u.Tx)
		}
		u.Record(txn.NewEntry(audit.Start, state.Address{}, audit.Data{Name: agentName}))
		for _, entry := range rulesEntries {
			u.Record(entry)
		}
		if routed := b.profile.Load().routed; routed != nil {
			if err := b.routes.Bind(u, routed.table, routed.getPrograms()); err != nil {
				return err
			}
		}
		return cluster.BindHome(u.Tx, state.HomeBinding{Team: run.identity.Team, Bot: run.identity.User, Agent: agentName})
	}); err != nil {
		return err
	}
	if err = b.reconcileState(ctx); err != nil { // stores the first head of a new journal
		return err
	}
	if restore := b.guard.GetRestore(); restore.NeedsConfirmation() {
		b.log.Warn("only the first owner is served after a restore; check who is admitted with: postern restore status", "reason", restore.Reason)
	}
	if len(rules.AllowFrom)+len(rules.Channels) == 0 && b.agent != nil {
		b.log.Warn("nobody is allowed in yet; let someone in with: postern access allow USER_ID", "file", b.rules.Path())
	}
	defer func() {
		ctx := context.WithoutCancel(ctx)
		b.intake.FlushDrops(ctx)
		err = errors.Join(err, b.journal.Append(ctx, txn.NewEntry(audit.Stop, state.Address{}, audit.Data{})))
		background.LogIfError(ctx, b.log, "cannot store the journal's head", b.reconcileState(ctx))
		if b.options.store != nil {
			b.reporter.Report(ctx)
		}
	}()
	return ignoreCancellation(b.serveEvents(ctx, run, openSocket))
}

// acquireRun waits for Run or, on a bridge without an agent, runs the bridge
// until the last caller calls release. It opens a socket only if needsClicks.
func (b *Bridge) acquireRun(ctx context.Context, needsClicks bool) (release func(), err error) {
	l := &b.lifecycle
	l.sharedMu.Lock()
	if l.sharedUserCount == 0 && b.agent == nil {
		run, err := b.beginRun()
		if err == nil {
			runCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
			go func() { _ = b.runUntilDone(runCtx, run, needsClicks) }() // Ready returns its error
			l.stopSharedRun = func() { cancel(); <-run.done }
		} else if !errors.Is(err, errAlreadyRunning) {
			l.sharedMu.Unlock()
			return nil, err
		}
	}
	l.sharedUserCount++
	l.sharedMu.Unlock()
	release = func() {
		l.sharedMu.Lock()
		defer l.sharedMu.Unlock()
		if l.sharedUserCount--; l.sharedUserCount == 0 && l.stopSharedRun != nil {
			l.stopSharedRun()
			l.stopSharedRun = nil
		}
	}
	if _, err = b.Ready(ctx); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
