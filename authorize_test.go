package postern_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestActionOfUncertainOriginMeetsEveryThreadsRestrictions(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.WriteAccess(`"policy": [
		{"id": "not-here", "effect": "deny", "reason": "no", "match": {"channel": "C0OPS", "tool": "deploy"}},
		{"id": "elsewhere", "effect": "auto_approve", "match": {"tool": "deploy"}}]`)
	threads := make(chan state.Address, 2)
	b, _ := s.Run(postern.AgentFunc(func(_ context.Context, turn *postern.Turn) error {
		threads <- state.Address{Channel: turn.Channel, Root: turn.Root, User: turn.User}
		return nil
	}))
	s.Say(s.DM(posterntest.Owner), posterntest.Owner, "one")
	candidates, deploy := []state.Address{<-threads}, policy.Action{Tool: "deploy"}
	require.NoError(t, admin.Of(b).Approvals.AuthorizeForThreads(s.Ctx, deploy, candidates))
	s.Ask(posterntest.Member, "two")
	assert.ErrorIs(t, admin.Of(b).Approvals.AuthorizeForThreads(s.Ctx, deploy, append(candidates, <-threads)), postern.ErrDenied)

	assert.ErrorIs(t, admin.Of(b).Approvals.RecordDenial(s.Ctx, deploy, "its own reason"), postern.ErrDenied)
	decisions := s.ReadJournal(audit.Decision)
	require.Len(t, decisions, 3)
	assert.Equal(t, "not-here", decisions[1].Rule)
	assert.Equal(t, "its own reason", decisions[2].Reason)
}

func TestActionOfUncertainOriginNeedsEveryThreadsQuorum(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [
		{"id": "a", "effect": "require_approval", "approveBy": ["` + owner + `"], "match": {"channel": "C0A", "tool": "deploy"}},
		{"id": "b", "effect": "require_approval", "approveBy": ["` + coOwner + `"], "match": {"channel": "C0B", "tool": "deploy"}}]`)
	_, b, _ := s.runBot()
	result := make(chan error, 1)
	go func() {
		result <- admin.Of(b).Approvals.AuthorizeForThreads(s.Ctx, policy.Action{Tool: "deploy"}, []state.Address{{Channel: "C0A"}, {Channel: "C0B"}})
	}()
	ctx, cancel := context.WithTimeout(s.Ctx, 30*time.Second)
	defer cancel()
	for _, approver := range []string{owner, coOwner} {
		card, err := s.Wait(ctx, s.DM(approver), "", slacksim.HasButton("Allow"))
		require.NoError(t, err)
		require.Empty(t, result)
		s.ClickButton(card, approver, "Allow")
	}
	require.NoError(t, <-result)
}
