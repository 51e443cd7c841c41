package postern_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

func TestAReadOnlyActionDoesNotQuarantineAnInterruptedTurn(t *testing.T) {
	for expected, isReadOnly := range map[string]bool{"ran again": true, "I could not finish that": false} {
		s := posterntest.NewUnlimited(t)
		s.WriteAccess(`"policy": [{"id": "all", "effect": "auto_approve", "match": {"tool": "*"}}]`)
		s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
			assert.NoError(t, turn.Authorize(ctx, policy.Action{Tool: "lookup", ReadOnly: isReadOnly}))
			if !turn.IsRetry {
				return postern.ErrInterrupted
			}
			return turn.Reply(ctx, "ran again")
		}), postern.WithProfile(postern.Profile{AsksFirst: true}))
		s.WaitForReply(s.Ask(posterntest.Member, "go"), expected)
	}
}
