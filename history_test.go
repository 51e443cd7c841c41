package postern_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

func TestFilterQuoteAndEffectFollowTheRules(t *testing.T) {
	s := posterntest.NewUnlimited(t)
	s.WriteAccess(`"policy": [{"id": "look", "effect": "auto_approve", "match": {"tool": "look", "user": "U0MEMBER"}}]`)
	s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		here := postern.Channel{ID: turn.Channel}
		_, member := turn.FilterQuote(ctx, here, posterntest.Member, "text")
		_, unknown := turn.FilterQuote(ctx, here, posterntest.UnknownUser, "text")
		return turn.Reply(ctx, fmt.Sprint(member, unknown, turn.Effect(policy.Action{Tool: "look"}) == policy.AutoApprove,
			turn.Effect(policy.Action{Tool: "touch"}) == policy.AutoApprove))
	}))
	s.WaitForReply(s.Ask(posterntest.Member, "go"), "true false true false")
}
