package executor

import (
	"context"
	"strings"

	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	busyReaction = "eyes"
	// busyAfterTicks is when a running turn shows busyReaction.
	busyAfterTicks = 2
	maxTitleRunes  = 80
)

// ShowActivity shows which turns are running: as a session status where the app
// has the agent interface, and otherwise as a reaction. Call it every TickInterval.
func (e *Executor) ShowActivity(ctx context.Context) {
	var busy []*Run
	sessions, canShowSessions := map[string]*Run{}, e.Slack.CanShowSessions()
	for _, r := range e.ListRuns() {
		switch address := r.thread.address; {
		case r.ctx.Err() != nil:
		case canShowSessions && state.IsSlackTS(address.Root):
			// With perUserSessions a thread has several turns. One that is working decides.
			if other := sessions[address.Partition()]; other == nil || other.IsWaiting() {
				sessions[address.Partition()] = r
			}
		case !r.hasBusyReaction && r.activeTicks.Load() >= busyAfterTicks && r.message.TS != "" && e.Rules.Cached().AckReaction == "":
			if r.hasBusyReaction = e.admitBusyReaction(ctx, r); r.hasBusyReaction {
				busy = append(busy, r)
			}
		}
	}
	if len(busy) == 0 && !e.Slack.HasAgentView() {
		return
	}
	e.Txn.RunOrLog(ctx, "cannot show that turns are running", func(u *txn.UnitOfWork) error {
		for _, r := range busy {
			// Set before the check, so that a turn which ends now removes the reaction.
			if r.needsCleanup.Store(true); r.ctx.Err() == nil {
				e.Delivery.Send(u, state.KindNotice, r.thread.address, state.BusyKey(r.ID()), slackio.Part{Reaction: busyReaction, Target: r.message.TS})
			}
		}
		e.updateSessions(u, sessions)
		return nil
	})
}

// admitBusyReaction reports whether the reaction's removal fits the budget, which is smaller than that for adding it.
func (e *Executor) admitBusyReaction(ctx context.Context, r *Run) bool {
	return e.Delivery.Scheduler.TryAcquireSpare(ctx, ratelimit.Call{Method: ratelimit.MethodRemoveReaction, ID: r.ID(), Priority: ratelimit.Draft})
}

// hideBusyReaction removes the reaction. One that is still queued is never sent.
func (e *Executor) hideBusyReaction(u *txn.UnitOfWork, r *Run) {
	key := state.BusyKey(r.ID())
	item, exists := u.Outbox().Get(key)
	if !exists || delivery.IsUnsent(item) && u.Outbox().Drop(key) == nil {
		return
	}
	e.Delivery.Scheduler.MarkPrepaid(ratelimit.Call{Method: ratelimit.MethodRemoveReaction, ID: key})
	e.Delivery.Send(u, state.KindNotice, r.thread.address, key, slackio.Part{Reaction: busyReaction, Target: r.message.TS, Remove: true})
}

// updateSessions sets the status of the threads of running, by partition. It
// resets every stored status whose turn no living process runs, so a crash leaves none behind.
func (e *Executor) updateSessions(u *txn.UnitOfWork, running map[string]*Run) {
	for _, record := range state.SessionStatuses.List(u.Tx, "") {
		shown := record.Value
		item, _ := u.Inbox().Get(shown.Address.Turn)
		if isRunning := item.State == outbox.Active && u.Inbox().Owner(item.Lane) != ""; isRunning {
			if r := running[record.Key]; r != nil && r.ID() != shown.Address.Turn && shown.Status == slackio.SessionProcessing && u.Inbox().Owner(item.Lane) != e.Txn.OwnerID() {
				delete(running, record.Key) // another process shows its own turn in this thread
			}
		} else if running[record.Key] == nil {
			state.SessionStatuses.Delete(u.Tx, record.Key)
			e.sendSession(u, shown.Address, slackio.Session{Status: slackio.SessionActive})
		}
	}
	for partition, r := range running {
		current := state.SessionStatus{Address: r.thread.address, Status: slackio.SessionProcessing}
		if r.IsWaiting() {
			current.Status = slackio.SessionSuspended
		}
		if shown, _ := state.SessionStatuses.Get(u.Tx, partition); shown != current {
			state.SessionStatuses.Set(u.Tx, partition, current, 0)
			title := format.TruncateRunes(strings.Join(strings.Fields(r.title), " "), maxTitleRunes)
			e.sendSession(u, current.Address, slackio.Session{Status: current.Status, Title: title, Initiator: r.thread.sender.User})
		}
	}
}

func (e *Executor) sendSession(u *txn.UnitOfWork, to state.Address, session slackio.Session) {
	e.Delivery.Send(u, state.KindNotice, to, state.SessionKey(to), slackio.Part{Session: &session})
}
