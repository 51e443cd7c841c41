package postern

import (
	"context"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/policy"
)

// Authorize returns nil if the action may be performed once: a rule or a person
// has allowed it, and the journal records that. It waits for people for as long
// as their card is open. The error wraps [ErrDenied] for a denial, and its text may be given to a
// model; see [DenialReason] and [ErrApprovalExpired]. After any error, do not act.
//
// The action's Channel, Thread, User, Turn and Actor are overwritten with the thread's.
func (t *Thread) Authorize(ctx context.Context, a policy.Action) error {
	if err := t.handle.CheckUsable(); err != nil {
		return err
	}
	return t.bridge.approvals.AuthorizeInThread(ctx, t.handle, a)
}

// Authorize is [Thread.Authorize] for an action that no known thread caused.
// Its card goes by DM to the owner, or to the approvers that its rule names.
// An allowed action counts as a side effect of running turns, as a [Bridge.Post] does.
func (b *Bridge) Authorize(ctx context.Context, a policy.Action) error {
	if err := b.approvals.AuthorizeForThreads(ctx, a, nil); err != nil {
		return err
	}
	return b.markTurns(ctx, a)
}

// markTurns stores a as a side effect of the turn that ctx derives from or, if there is none, of every running turn.
func (b *Bridge) markTurns(ctx context.Context, a policy.Action) error {
	cause := b.executor.ThreadFromContext(ctx)
	for _, run := range b.executor.ListRuns() {
		if cause != nil && run.Thread() != cause {
			continue
		}
		if err := b.approvals.MarkSideEffect(ctx, run, a); err != nil && (cause != nil || run.Context().Err() == nil) {
			return err
		}
	}
	return nil
}

// Report journals the outcome of an authorized action, such as "completed" or "failed". It does not block.
func (t *Thread) Report(a policy.Action, outcome string) {
	t.bridge.approvals.RecordOutcome(t.handle, a, outcome)
}

// RecordUnauthorized journals an action that the agent performed without calling
// Authorize, and marks the turn as having a side effect. The error wraps
// [ErrDenied] if no rule would have approved the action.
func (t *Thread) RecordUnauthorized(ctx context.Context, a policy.Action) error {
	return t.bridge.approvals.RecordUnauthorized(ctx, t.handle, a)
}

// Effect returns the policy's effect for an action, without the thread's trust.
// It allows and records nothing: only [Thread.Authorize] lets an agent act.
func (t *Thread) Effect(a policy.Action) policy.Effect {
	return t.bridge.approvals.GetEffect(t.handle, a)
}

// RequestApproval implements [authz.Approver]. It shows the request as a card by DM, to the owner or to
// the Slack users that its decision names, and waits until the card closes. The bridge's own rules are not evaluated.
func (b *Bridge) RequestApproval(ctx context.Context, r authz.Request) ([]authz.Vote, error) {
	counted, err := b.approvals.CollectVotes(ctx, r.Action, r.Digest, r.Decision)
	votes := make([]authz.Vote, len(counted))
	for i, vote := range counted {
		votes[i] = authz.Vote{Approver: vote.ID, Allow: vote.Allow, Groups: vote.Groups}
	}
	return votes, err
}
