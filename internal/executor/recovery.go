package executor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

const (
	// maxAttempts stops a message that crashes the process each time.
	maxAttempts = 3
	// maxAbandonedPerPrune bounds the items that one call of AbandonQuarantined reads.
	maxAbandonedPerPrune = 10_000
)

// findRerunRisk returns why an interrupted run must not be repeated automatically, or "".
func (e *Executor) findRerunRisk(r *Run) (reason string) {
	switch {
	case r.mayHaveSideEffects.Load():
		return "it was interrupted after an action had been allowed"
	case !e.AsksFirst(r.message.Address.Agent):
		return "it was interrupted while the agent worked"
	}
	return ""
}

// recoverRun decides on a message that was interrupted or edited after the agent
// received it. It returns nil if the turn is to run.
func (e *Executor) recoverRun(ctx context.Context, r *Run) (result *turnResult) {
	r.unsafeActions = r.message.AuthorizedActions
	isInterrupted, isEdited := r.claim.CutOff, r.message.Dispatched && r.checkpoint.Revision != r.claim.Revision
	if isInterrupted && r.checkpoint.AnsweredRevision == r.claim.Revision {
		r.needsCleanup.Store(true)
		return newDoneResult("answered", "")
	}
	var isStopped bool
	var err error
	if r.isTakenOver || isEdited { // no process was running the turn, so a !stop cancelled nothing
		_, isStopped, err = state.Load(ctx, e.Txn.DB, state.Handled, state.StopKey(r.ID()))
	}
	var risk string
	switch {
	case err != nil:
		// Postponing the turn would lose the fact that it was interrupted.
		risk = "the database failed while it was being recovered"
	case isStopped:
		return newDoneResult("stopped", "")
	case isInterrupted && r.claim.Attempts > maxAttempts:
		risk = fmt.Sprintf("it was interrupted %d times", r.claim.Attempts-1)
	case isInterrupted:
		risk = e.findRerunRisk(r)
	case !isEdited:
		return nil
	case !e.AsksFirst(r.message.Address.Agent):
		risk = "the message was edited after the agent had begun"
	}
	outcome := "rerun"
	if r.unsafeActions = slices.Concat(r.unsafeActions, r.checkpoint.AuthorizedActions); risk != "" {
		outcome, result = "quarantined", newQuarantinedResult(r, "quarantined", risk)
	}
	// The entry of the turn, or of its end, follows this one and seals it.
	e.Txn.Journal.AppendAsync(txn.NewEntry(audit.Recover, r.message.Address, audit.Data{Outcome: outcome, Reason: risk}))
	r.claim.ClaimedOnEnqueue = false
	return result
}

// A TurnStatus describes a turn whose changes to a workspace may have to be rolled back.
type TurnStatus struct {
	// IsRerunnable means that the turn may run again, and that no run of it was allowed an action that is unsafe to repeat.
	IsRerunnable bool
	// WasInterrupted means that its last run was interrupted before it stored a result.
	WasInterrupted bool
}

// GetTurnStatus returns the status of r's turn, or of another turn in r's session. It is zero for a turn that has
// been answered, stopped or dropped.
func (r *Run) GetTurnStatus(ctx context.Context, turnID string) (TurnStatus, error) {
	if turnID == r.ID() {
		return TurnStatus{IsRerunnable: !r.HasSideEffects(), WasInterrupted: r.wasInterrupted()}, nil
	}
	return state.View(ctx, r.thread.executor.Txn.DB, func(tx *sqlstore.Tx) (status TurnStatus) {
		item, exists := tx.Queue(state.InboxQueue).Get(turnID)
		if !exists || item.State == outbox.Done {
			return status
		}
		message, messageErr := state.DecodeInboxMessage(item.Body)
		checkpoint, checkpointErr := state.DecodeTurnCheckpoint(item.Note)
		if messageErr != nil || checkpointErr != nil || checkpoint.AnsweredRevision == item.Revision {
			return status
		}
		// r holds the session's lease, so the process of another active item has died.
		wasKilled := item.State == outbox.Active && (checkpoint.Undispatched == nil || checkpoint.Undispatched.IsInterrupted)
		return TurnStatus{IsRerunnable: !checkpoint.HasSideEffects && len(message.AuthorizedActions) == 0, WasInterrupted: wasKilled || checkpoint.WasInterrupted}
	})
}

// quarantineUndecodable ends a turn whose stored state does not decode. The item keeps its bytes.
func (e *Executor) quarantineUndecodable(ctx context.Context, claim *outbox.Claim, cause error) outbox.Outcome {
	e.Log.Error("a turn is quarantined; see: postern outbox list", "turn", claim.Key, "error", cause)
	address, reason := state.ParsePartition(claim.Lane), e.Txn.Journal.Sanitize(cause.Error())
	address.Turn = claim.Key
	e.runUntilStored(ctx, claim, func(u *txn.UnitOfWork) error {
		u.Record(txn.NewEntry(audit.TurnEnd, address, audit.Data{Outcome: "quarantined", Reason: reason}))
		e.Delivery.Notify(u, address, "end/"+claim.Key+"/undecodable", "I cannot read my stored copy of that message. Some of it may have been done, so check first, and then send it again.")
		return nil
	})
	return outbox.Outcome{State: outbox.Dead, Reason: reason}
}

// AbandonQuarantined drops the quarantined turns that are older than retention,
// after which the keys of their replies are pruned.
func (e *Executor) AbandonQuarantined(ctx context.Context, retention time.Duration) error {
	return e.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		for _, item := range u.Inbox().List(maxAbandonedPerPrune) {
			if item.State == outbox.Dead && u.Now().Sub(item.Changed) > retention && u.Inbox().Drop(item.Key) == nil {
				u.Record(txn.NewEntry(audit.TurnEnd, state.Address{Turn: item.Key}, audit.Data{Outcome: "abandoned", Reason: "not retried within a week"}))
			}
		}
		return nil
	})
}
