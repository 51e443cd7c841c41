package executor

import (
	"context"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// maxPreparations bounds the consecutive deaths during BeginPreparation that do not count as an interruption,
// since the preparation may be their cause.
const maxPreparations = 5

// markUndispatched stores that r has not reached the agent. It precedes a read from Slack, which can
// wait minutes for the rate limit. If the process dies meanwhile, the next claim continues this
// one, and that death does not count as an interruption.
func (e *Executor) markUndispatched(ctx context.Context, r *Run) {
	if r.isMarkedUndispatched {
		return
	}
	r.isMarkedUndispatched = true // also if the outcome of the commit is unknown
	e.storePreparationCount(ctx, r, r.preparationCount)
}

func (e *Executor) storePreparationCount(ctx context.Context, r *Run, count int) {
	err := e.storeUndispatched(ctx, r, &state.UndispatchedClaim{IsInterrupted: r.claim.CutOff, Attempts: r.claim.Attempts, PreparationCount: count})
	background.LogIfError(ctx, e.Log, "cannot store that a turn is waiting", err)
}

// BeginPreparation is markUndispatched for an agent that has slow work to do before it acts on the message, such as
// creating a clone. That work must be safe to repeat. end must succeed before the agent acts on the message.
func (r *Run) BeginPreparation() (end func() error) {
	e := r.thread.executor
	if r.isMarkedUndispatched = false; r.preparationCount < maxPreparations {
		r.preparationCount++
		e.markUndispatched(r.ctx, r)
	}
	return func() error { return e.clearUndispatched(r.ctx, r) }
}

// SuspendPreparation precedes a read from Slack during a preparation. A death before resume is called
// was not caused by the preparation, so it restarts the count towards maxPreparations.
func (r *Run) SuspendPreparation() (resume func()) {
	if !r.isMarkedUndispatched || r.preparationCount <= 1 {
		return func() {}
	}
	r.thread.executor.storePreparationCount(r.ctx, r, 1)
	return func() { r.thread.executor.storePreparationCount(r.ctx, r, r.preparationCount) }
}

// clearUndispatched must succeed before the agent is called.
func (e *Executor) clearUndispatched(ctx context.Context, r *Run) error {
	if !r.isMarkedUndispatched && r.checkpoint.Undispatched == nil {
		return nil
	}
	return e.storeUndispatched(ctx, r, nil)
}

func (e *Executor) storeUndispatched(ctx context.Context, r *Run, claim *state.UndispatchedClaim) error {
	return e.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if err := r.updateCheckpoint(u, func(c *state.TurnCheckpoint) { c.Undispatched = claim }); err != nil {
			return err
		}
		u.Inbox().SetAttempts(r.ID(), r.claim.Attempts)
		return nil
	})
}
