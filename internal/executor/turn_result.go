package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	postponeDelay         = time.Second
	unavailableRetryDelay = 2 * time.Second
)

// A turnResult is how a run ends.
type turnResult struct {
	outbox.Outcome
	name       string // the outcome in the journal; empty if the turn did not begin
	notice     string // a template for the thread, with %s for the reason
	isAnswered bool   // this run's replies are the turn's whole answer
}

func newDoneResult(name, reason string) *turnResult {
	return &turnResult{Outcome: outbox.Outcome{State: outbox.Done, Reason: reason}, name: name}
}

// newPendingResult returns the turn to the inbox without counting the attempt.
func newPendingResult(outcome outbox.Outcome) *turnResult {
	outcome.State, outcome.Free = outbox.Pending, true
	return &turnResult{Outcome: outcome}
}

func newPostponedResult(cause error) *turnResult {
	return newPendingResult(outbox.Outcome{Reason: cause.Error(), After: postponeDelay})
}

func newQuarantinedResult(r *Run, name, reason string) *turnResult {
	advice := "first; `!retry` runs it again."
	if address := r.message.Address; address.Root == "" && !address.DM { // a slash command has no thread
		advice = "first; mention me with `!retry` in the channel to run it again."
	}
	return &turnResult{Outcome: outbox.Outcome{State: outbox.Dead, Reason: reason}, name: name,
		notice: "I could not finish that: %s. Some of it may have been done, so check " + advice}
}

// classifyResult turns the agent's error and the context's cause into a result.
func (e *Executor) classifyResult(r *Run, err error) (result *turnResult) {
	switch cause := context.Cause(r.ctx); {
	case errors.Is(cause, ErrStopped):
		result = newDoneResult("stopped", "")
		result.notice = "Stopped.%s"
	case errors.Is(cause, ErrEdited) || errors.Is(err, ErrEdited):
		result = newDoneResult("withdrawn", "") // an edited message is pending again
	case errors.Is(err, ErrUnavailable):
		result = newPostponedResult(err)
		if result.After = unavailableRetryDelay; cause == nil {
			result.notice = "Your message is kept, and will be answered when the agent is back: %s"
		}
	case err == nil && !errors.Is(cause, ErrTimeout), cause != nil && r.isAnswerStored.Load(), cause == nil && errors.Is(err, approvals.ErrDenied):
		result = newDoneResult("answered", "")
		result.isAnswered = true
	case errors.Is(cause, background.ErrShutdown) || errors.Is(cause, lease.ErrStale):
		if reason := e.findRerunRisk(r); reason != "" {
			return newQuarantinedResult(r, "quarantined", reason)
		}
		result = newPendingResult(outbox.Outcome{})
		result.name = "parked"
	case cause == nil && errors.Is(err, ErrInterrupted) && r.claim.Attempts < maxAttempts && e.findRerunRisk(r) == "":
		result = &turnResult{Outcome: outbox.Outcome{State: outbox.Pending, Reason: err.Error(), After: postponeDelay}, name: "interrupted"}
	case errors.Is(cause, ErrTimeout):
		result = newQuarantinedResult(r, "timed out", "it ran past the limit of "+format.Duration(e.Limits.TurnTimeout))
	default:
		e.Log.Error("a turn failed", "turn", r.ID(), "error", err)
		result = newQuarantinedResult(r, "failed", err.Error())
	}
	return result
}

// identifyMessage returns a link to the message of a quarantined run, if others of its thread wait, and otherwise "".
func (e *Executor) identifyMessage(u *txn.UnitOfWork, r *Run, result *turnResult) delivery.Markup {
	if result.State != outbox.Dead || r.message.TS == "" || len(u.Inbox().ListPartition(r.claim.Lane)) == 1 {
		return ""
	}
	address := r.message.Address
	return delivery.Markup(" This is about <" + slackio.Escape(e.Slack.Permalink(address.Channel, r.message.TS, address.Root)) + "|this message>.")
}

// finishRun reports a result to the journal and the thread, and cleans up after
// the run. An ordinary turn has nothing to store.
func (e *Executor) finishRun(ctx context.Context, r *Run, result *turnResult) {
	_ = r.closeStreams(false) // after a failure, to store what was written
	result.Reason = e.Txn.Journal.Sanitize(result.Reason)
	address, announce := r.message.Address, e.shouldAnnounceEnd(r, result)
	entry := txn.NewEntry(audit.TurnEnd, address, audit.Data{Outcome: result.name, Reason: result.Reason})
	if result.notice == "" && (result.name == "" && !r.claim.CutOff || result.isAnswered && !announce && !r.isRetry && r.message.Firing == nil && !r.needsCleanup.Load()) {
		if result.name != "" {
			e.Txn.Journal.AppendAsync(entry)
		}
		return
	}
	e.runUntilStored(ctx, r.claim, func(u *txn.UnitOfWork) error {
		item, _ := u.Inbox().Get(r.ID())
		if result.IsStored = item.State != outbox.Active; result.IsStored { // an earlier commit succeeded, and its response was lost
			return nil
		}
		runCount := r.checkpoint.RunCount
		if result.name == "stopped" { // for the parts that were being sent, or written, when !stop withdrew the others
			delivery.Withdraw(u, r.ID(), "the turn was stopped")
		}
		if result.notice != "" {
			e.Delivery.Notify(u, address, fmt.Sprint("end/", address.Turn, "/", result.name, runCount), result.notice+"%s", result.Reason, e.identifyMessage(u, r, result))
		}
		if result.name == "" { // the next claim of a postponed turn is not CutOff
			return r.updateCheckpoint(u, func(c *state.TurnCheckpoint) { c.WasInterrupted = r.wasInterrupted() })
		}
		e.hideBusyReaction(u, r)
		isComplete := result.isAnswered && e.Approvals.EndAnsweredTurn(u, address)
		if result.State != outbox.Pending {
			e.Approvals.CancelForTurn(u, address.Turn, "the turn has ended")
		}
		hasDeleted := result.isAnswered && r.isRetry && e.deleteStaleReplies(u, r)
		e.postNoticeSummary(u, r)
		if announce && isComplete {
			e.Delivery.NotifyAfterReplies(u, address, fmt.Sprint("done/", address.Turn, "/", runCount), "%s Finished.", delivery.FormatMentions(address.User))
		}
		u.Record(entry)
		e.endFiring(u, r, result)
		err := r.updateCheckpoint(u, func(c *state.TurnCheckpoint) {
			c.HasSideEffects, c.AnsweredRevision = c.HasSideEffects || r.mayHaveSideEffects.Load(), 0
			c.WasInterrupted = slices.Contains([]string{"interrupted", "parked", "quarantined"}, result.name)
			if c.RunCount, c.Revision = c.RunCount+1, r.claim.Revision; hasDeleted {
				c.KeyGeneration++
			}
		})
		if err != nil || result.State == outbox.Pending {
			return err
		}
		// The outcome is stored with its notice, so that no crash comes between them.
		u.OnCommit(func() { result.IsStored = true })
		_, _, err = u.Inbox().Finish(r.claim, result.Outcome)
		return err
	})
}

// runUntilStored retries a unit that ends a turn for as long as claim is
// current. It outlasts a full disk, since a quarantine without its notice would go unnoticed.
func (e *Executor) runUntilStored(ctx context.Context, claim *outbox.Claim, fn func(*txn.UnitOfWork) error) {
	for {
		err := e.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
			u.AllowJournalFailure()
			if err := u.CheckLease(claim.Lease); err != nil {
				return err
			}
			return fn(u)
		})
		if err == nil || errors.Is(err, lease.ErrStale) || background.WaitOrPoll(ctx, nil) != nil {
			return
		}
		background.LogIfError(ctx, e.Log, "cannot store the end of a turn; trying again", err)
	}
}

// shouldAnnounceEnd reports whether a long turn ends without a recent message that would notify its user.
func (e *Executor) shouldAnnounceEnd(r *Run, result *turnResult) bool {
	lastReplyAt := r.lastReplyAt.Load()
	return result.isAnswered && r.message.Sender.Bot == "" && r.message.TS != "" && time.Since(r.startedAt) > e.Limits.LongTurn &&
		lastReplyAt != 0 && time.Since(time.UnixMicro(lastReplyAt)) > e.Limits.LongTurn/3
}

// deleteStaleReplies deletes the messages of earlier runs that this run did not replace, and reports whether there were any.
func (e *Executor) deleteStaleReplies(u *txn.UnitOfWork, r *Run) (hasDeleted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isCurrent := map[string]bool{}
	for index := range r.replyCount {
		isCurrent[r.getReplyKey(index)] = true
	}
	for _, item := range u.Outbox().ListByPrefix(state.ReplyKeyPrefix(r.ID())) {
		if !isCurrent[item.Key] {
			e.Delivery.Send(u, state.KindReply, r.message.Address, item.Key, slackio.Part{Delete: true})
			hasDeleted = true
		}
	}
	return hasDeleted
}
