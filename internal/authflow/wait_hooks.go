package authflow

import (
	"context"

	"github.com/postern/postern/policy"
)

// WaitHooks let the caller of an authorization act around its wait for people.
type WaitHooks struct {
	// BeforeAsk is called before each wait.
	BeforeAsk func()
	// AfterApproval is called before an approval is checked and consumed, and may block. Its error withdraws the approval.
	AfterApproval func(ctx context.Context) error
}

type waitHooksKey struct{}

// WithWaitHooks returns a context with which Run calls hooks. Both are required.
// The hooks that ctx already has are called first.
func WithWaitHooks(ctx context.Context, hooks WaitHooks) context.Context {
	if outer, ok := ctx.Value(waitHooksKey{}).(WaitHooks); ok {
		inner := hooks
		hooks.BeforeAsk = func() { outer.BeforeAsk(); inner.BeforeAsk() }
		hooks.AfterApproval = func(ctx context.Context) error {
			if err := outer.AfterApproval(ctx); err != nil {
				return err
			}
			return inner.AfterApproval(ctx)
		}
	}
	return context.WithValue(ctx, waitHooksKey{}, hooks)
}

// askWithHooks is steps.Ask, between the hooks of ctx.
func askWithHooks(ctx context.Context, steps Steps, d policy.Decision) error {
	hooks, ok := ctx.Value(waitHooksKey{}).(WaitHooks)
	if ok {
		hooks.BeforeAsk()
	}
	err := steps.Ask(ctx, d)
	if err == nil && ok {
		if err = hooks.AfterApproval(ctx); err != nil {
			steps.Withdraw(context.WithoutCancel(ctx), "the agent did not make the call again")
		}
	}
	return err
}
