package approvals

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
)

// An authorization implements [authflow.Steps] for one request.
type authorization struct {
	*Service
	request *Request
	// closed is the last card, once it has closed.
	closed   state.ApprovalRequest
	releases []func() // of what Ask acquired
}

func (a *authorization) releaseResources() {
	for _, release := range slices.Backward(a.releases) {
		release()
	}
}

func (a *authorization) Decide(ctx context.Context) (policy.Decision, error) {
	return a.Service.Decide(ctx, a.request)
}

func (a *authorization) Deny(ctx context.Context, d policy.Decision) error {
	return a.denyRequest(ctx, a.request, d)
}

func (a *authorization) Allow(ctx context.Context, d policy.Decision) error {
	entry := a.request.NewDecisionEntry(d)
	return a.CommitAllowed(ctx, a.request, func(u *txn.UnitOfWork) error {
		if a.postAuditNotice(u, a.request, "allowed by "+cmp.Or(d.Rule, "a rule")) {
			u.Record(entry)
		} else {
			u.RecordPermission(entry)
		}
		return nil
	})
}

// Ask shows a card, and waits until it closes.
func (a *authorization) Ask(ctx context.Context, d policy.Decision) error {
	r := a.request
	if reason := a.checkApprovable(r, d); reason != "" {
		_ = a.denyRequest(ctx, r, OverrideWithDeny(d, reason)) // always ErrDenied
		return &NotApprovedError{Outcome: "not shown", Remark: reason}
	}
	release, err := a.AcquireRun(ctx, true)
	if err != nil {
		return err
	}
	a.releases = append(a.releases, release)
	if r.Address.Channel == "" || r.isByDM {
		dms, err := a.openApproverDMs(ctx, r, d)
		if err != nil {
			return err
		}
		r.Address, r.copies, r.isByDM = dms[0], dms[1:], true
	}
	turn := r.getActiveTurn()
	if turn != nil {
		a.releases = append(a.releases, turn.BeginWait())
	}
	code, err := a.openApproval(ctx, r, d, a.buildPreview(ctx, r.Action))
	if err == nil {
		a.closed, err = a.waitUntilClosed(ctx, code)
	}
	if err != nil {
		if errors.Is(context.Cause(ctx), ErrStillOpen) && code != "" {
			a.detachApproval(ctx, r, code)
			return ErrStillOpen
		}
		if turn == nil || !willResume(turn) {
			a.cancelApprovalNow(ctx, code, "it is no longer asked for")
		}
		return err
	}
	if a.closed.Outcome != state.OutcomeAllowed {
		return &NotApprovedError{Outcome: a.closed.Outcome, Remark: a.closed.Remark, Reason: a.closed.Reason, IsReasonOmitted: a.closed.IsReasonOmitted}
	}
	return nil
}

func (a *authorization) Withdraw(ctx context.Context, reason string) {
	a.cancelApprovalNow(ctx, a.closed.Code, reason)
}

func (a *authorization) Consume(ctx context.Context) error {
	r, code, action := a.request, a.closed.Code, authflow.EncodeAction(a.request.Action)
	// A cancelled ctx leaves the preview incomplete, and fails the commit.
	if a.closed.StateDigest != "" && a.buildPreview(ctx, r.Action).StateDigest != a.closed.StateDigest && ctx.Err() == nil {
		a.Withdraw(ctx, stateChangedRemark)
		return authflow.ErrStale
	}
	err := a.CommitAllowed(ctx, r, func(u *txn.UnitOfWork) error {
		request, _ := state.ClosedApprovals.Get(u.Tx, code)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if request.Consumed || request.Outcome != state.OutcomeAllowed || request.Digest != r.Digest {
			return ErrDenied
		}
		request.Consumed = true
		state.ClosedApprovals.Set(u.Tx, code, request, state.ClosedApprovalRetention)
		u.Record(txn.NewEntry(audit.Grant, request.Address, audit.Data{Name: request.Tool, Key: code, Digest: request.Digest, Outcome: "spent", By: request.Voters(true), Action: action}))
		a.postAuditNotice(u, r, "allowed by "+strings.Join(request.Voters(true), ", "))
		return nil
	})
	if err != nil && r.getActiveTurn() == nil {
		a.Withdraw(ctx, "it could not be used")
	}
	return err
}

// CollectVotes shows a card by DM for decision d, which another policy made on the action
// with that digest, and returns the votes that closed it. If it closed undecided, the error wraps ErrDenied.
func (s *Service) CollectVotes(ctx context.Context, action policy.Action, digest string, d policy.Decision) ([]approval.Vote, error) {
	r, err := newDetachedRequest(action)
	if err != nil {
		return nil, err
	}
	r.Digest = cmp.Or(digest, r.Digest)
	a := &authorization{Service: s, request: r}
	defer a.releaseResources()
	for err = authflow.ErrStale; errors.Is(err, authflow.ErrStale); {
		if err = a.Ask(ctx, d); err == nil {
			err = a.Consume(ctx)
		}
	}
	if err != nil && a.closed.Outcome != state.OutcomeDenied {
		return nil, err
	}
	return a.closed.Votes, nil
}
