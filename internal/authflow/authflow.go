// Package authflow is the sequence of one authorization, which the bridge and package authz share.
package authflow

import (
	"context"
	"errors"
	"slices"

	"github.com/postern/postern/policy"
)

// ErrDenied is wrapped by the error of every denial. It names no rule.
var ErrDenied = errors.New("the action was denied")

// ErrStale is returned by [Steps.Consume] after it has withdrawn an approval whose files or commits changed.
var ErrStale = errors.New("the approved state has changed")

// Steps store and journal the stages of one action's authorization.
type Steps interface {
	// Decide evaluates the rules that are now in force, and journals nothing.
	Decide(ctx context.Context) (policy.Decision, error)
	// Deny journals a denial, and returns an error that wraps ErrDenied.
	Deny(ctx context.Context, d policy.Decision) error
	// Allow journals that a rule approves the action.
	Allow(ctx context.Context, d policy.Decision) error
	// Ask returns nil once the quorums of d have approved.
	Ask(ctx context.Context, d policy.Decision) error
	// Withdraw journals that the last approval will not be used.
	Withdraw(ctx context.Context, reason string)
	// Consume journals the one use of the last approval.
	Consume(ctx context.Context) error
}

// Run returns nil if the action may be performed once. An approval counts only if the
// rules in force when it is given ask for the same quorums.
func Run(ctx context.Context, steps Steps) error {
	d, err := steps.Decide(ctx)
	if err == nil && d.Effect == policy.AutoApprove {
		return steps.Allow(ctx, d)
	}
	for err == nil && d.Effect == policy.RequireApproval {
		if err := askWithHooks(ctx, steps, d); err != nil {
			return err
		}
		approved := d.Quorums()
		switch d, err = steps.Decide(ctx); {
		case err != nil:
			steps.Withdraw(ctx, "it could not be decided again")
		case d.Effect == policy.AutoApprove, d.Effect == policy.RequireApproval && AreQuorumsEqual(d.Quorums(), approved):
			if err := steps.Consume(ctx); !errors.Is(err, ErrStale) {
				return err
			}
			if d.Effect == policy.AutoApprove {
				return steps.Allow(ctx, d)
			}
		case d.Effect == policy.RequireApproval:
			steps.Withdraw(ctx, "the policy has changed")
		default:
			steps.Withdraw(ctx, "the policy now denies it")
		}
	}
	if err != nil {
		return err
	}
	d.Effect = policy.Deny // also for an unknown effect
	return steps.Deny(ctx, d)
}

// AreQuorumsEqual reports whether a and b ask for the same approvers.
func AreQuorumsEqual(a, b []policy.Quorum) bool {
	return slices.EqualFunc(a, b, func(a, b policy.Quorum) bool {
		return max(a.Approvers, 1) == max(b.Approvers, 1) && a.BarRequester == b.BarRequester && slices.Equal(a.ApproveBy, b.ApproveBy)
	})
}
