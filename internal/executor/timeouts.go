package executor

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// TickInterval is how often EnforceTurnTimeouts must be called. No turn has a timer of its own.
const TickInterval = time.Second / 2

// stopNoticeTick is the tick after a !stop at which an agent that has not returned is reported: 0.5 to 1 s later.
const stopNoticeTick = 2

// EnforceTurnTimeouts cancels the turns that have timed out or whose sender was
// removed, and abandons those that ignore their cancellation.
func (e *Executor) EnforceTurnTimeouts() {
	rules := e.Rules.Current()
	for _, r := range e.ListRuns() {
		ticks := r.activeTicks.Load()
		if !r.IsWaiting() {
			ticks = r.activeTicks.Add(1)
		}
		switch {
		case r.ctx.Err() != nil:
			if r.cancelledTicks++; time.Duration(r.cancelledTicks-1)*TickInterval >= cancelGracePeriod {
				if owner := r.servingOwner.Swap(nil); owner != nil {
					go e.abandonRun(r, owner)
				}
			} else if r.cancelledTicks == stopNoticeTick && errors.Is(context.Cause(r.ctx), ErrStopped) && r.servingOwner.Load() != nil {
				e.acknowledgeStop(r)
			}
		case !rules.IsAdmitted(r.thread.Sender()):
			r.cancel(ErrEdited)
		case time.Duration(ticks-1)*TickInterval >= e.Limits.TurnTimeout:
			r.cancel(ErrTimeout)
		}
	}
}

// acknowledgeStop tells the thread that its turn is cancelled, although the agent has not returned.
func (e *Executor) acknowledgeStop(r *Run) {
	e.Txn.RunOrLog(r.ownerCtx, "cannot acknowledge !stop", func(u *txn.UnitOfWork) error {
		if item, _ := u.Inbox().Get(r.ID()); item.State == outbox.Active { // otherwise the turn's last notice is stored already
			e.Delivery.Notify(u, r.message.Address, "stopping/"+r.ID(),
				"Stopping: the agent is still running, but can no longer reply or get an action approved. The turn ends within %s.", format.Duration(cancelGracePeriod))
		}
		return nil
	})
}

// InterruptRuns cancels the turns that wait for a person now, and all others
// after gracePeriod, with background.ErrShutdown. It returns once done is closed.
func (e *Executor) InterruptRuns(gracePeriod time.Duration, done <-chan struct{}) {
	e.CancelRuns(background.ErrShutdown, (*Run).IsWaiting)
	for delay := gracePeriod; ; delay = time.Second / 10 {
		select {
		case <-done:
			return
		case <-time.After(delay):
			e.CancelRuns(background.ErrShutdown, func(*Run) bool { return true })
		}
	}
}
