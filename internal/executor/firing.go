package executor

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/schedule"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// beginFiring returns nil if r is not the run of a job, or if that run may begin.
func (e *Executor) beginFiring(ctx context.Context, r *Run) *turnResult {
	if r.message.Firing == nil {
		return nil
	}
	message, err := e.Schedules.BeginRun(ctx, r.claim, r.message)
	if _, isRejected := errors.AsType[schedule.RejectedError](err); isRejected {
		return newDoneResult("refused", err.Error())
	} else if errors.Is(err, schedule.ErrWithdrawn) {
		return newDoneResult("withdrawn", err.Error())
	} else if err != nil {
		return newPostponedResult(err)
	}
	r.message.Firing = message.Firing
	r.thread.currentSender.Store(&message.Sender)
	return nil
}

// endFiring reports the result of a job's run, unless the turn will run again.
func (e *Executor) endFiring(u *txn.UnitOfWork, r *Run, result *turnResult) {
	switch {
	case r.message.Firing == nil || result.State == outbox.Pending:
	case result.name == "answered":
		e.Schedules.EndRun(u, r.message, schedule.Succeeded, "")
	case result.State == outbox.Dead || result.name == "refused":
		e.Schedules.EndRun(u, r.message, schedule.Failed, result.Reason)
	default:
		e.Schedules.EndRun(u, r.message, schedule.Cancelled, "")
	}
}

// IsFiring reports whether the thread's running turn is the run of a job.
func (t *Thread) IsFiring() bool {
	return t.ActiveRun() != nil && t.address.Schedule != "" && t.run.message.Firing != nil
}

// ResolveAddress is [state.ResolveRoot] for a, which is usually the thread's address.
func (t *Thread) ResolveAddress(ctx context.Context, a state.Address) (resolved state.Address, exists bool, err error) {
	if !state.IsPlaceholderRoot(a.Root) {
		return a, true, nil
	}
	err = t.executor.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error { resolved, exists = state.ResolveRoot(tx, a); return nil })
	return resolved, exists, err
}
