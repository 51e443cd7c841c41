package postern_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/authz"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestBridgeIsAnApproverForAProgramWithoutTurns(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	writer, err := journal.Open(filepath.Join(t.TempDir(), "journal.jsonl"), journal.Options{})
	require.NoError(t, err)
	defer writer.Close()
	authorizer, err := authz.New(authz.Config{Decider: authz.FromPolicy(nil), Journal: writer, Approver: s.Open(nil), Secrets: []gate.Secret{{Name: "pin", Value: "hunter2-hunter2"}}})
	require.NoError(t, err)
	position := slacksim.Message{Channel: s.DM(posterntest.Owner)}
	for label, expected := range map[string]error{"Allow": nil, "Deny": postern.ErrDenied} {
		done := make(chan error, 1)
		go func() {
			done <- authorizer.Authorize(s.Ctx, policy.Action{Tool: "refund", User: "clerk@example.com", Args: map[string]any{"pin": "hunter2-hunter2"}})
		}()
		position = s.WaitForCard(position, "Allow")
		assert.NotContains(t, position.Body(), "hunter2")
		s.WaitUntil("a socket is open", func() bool { return s.Sockets() > 0 })
		s.ClickButton(position, posterntest.Owner, label)
		assert.ErrorIs(t, <-done, expected)
	}
}

func TestDeciderDecidesOnlyWhatNoRuleMatches(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.WriteAccess(`"policy": [{"id": "no", "effect": "deny", "match": {"tool": "drop"}}]`)
	errDown := errors.New("down")
	b := s.Open(nil, postern.WithDecider(authz.DeciderFunc(func(_ context.Context, a policy.Action) (policy.Decision, error) {
		return policy.Decision{Effect: map[string]policy.Effect{"read": policy.AutoApprove, "drop": policy.AutoApprove, "fail": policy.AutoApprove}[a.Tool]}, map[string]error{"fail": errDown}[a.Tool]
	})))
	for tool, expected := range map[string]error{"read": nil, "drop": postern.ErrDenied, "unknown": postern.ErrDenied, "fail": errDown} {
		assert.ErrorIs(t, b.Authorize(s.Ctx, policy.Action{Tool: tool}), expected, tool)
	}
}

func TestEffectWithoutTheTurnsContextStillMarksTheTurn(t *testing.T) {
	for name, effect := range map[string]func(*postern.Bridge) error{
		"post": func(b *postern.Bridge) error {
			_, err := b.Post(context.Background(), postern.Post{Channel: posterntest.Channel, Text: "announced"})
			return err
		},
		"authorize": func(b *postern.Bridge) error { return b.Authorize(context.Background(), policy.Action{Tool: "deploy"}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := posterntest.NewUnlimited(t)
			s.WriteAccess(`"postTo": ["C0OPS"], "policy": [{"id": "ok", "effect": "auto_approve", "match": {"tool": "{post,deploy}"}}]`)
			bridges, done := make(chan *postern.Bridge, 1), make(chan error, 1)
			agent := postern.AgentFunc(func(ctx context.Context, _ *postern.Turn) error {
				done <- effect(<-bridges)
				<-ctx.Done()
				return context.Cause(ctx)
			})
			b, stop := s.Run(agent, postern.WithProfile(postern.Profile{AsksFirst: true}), postern.WithShutdownGrace(0), postern.WithTurnTimeout(time.Hour), postern.WithTrustDuration(time.Hour))
			bridges <- b
			s.Ask(posterntest.Member, "go")
			require.NoError(t, <-done)
			stop()
			status, err := b.Status(s.Ctx)
			require.NoError(t, err)
			assert.Equal(t, 1, status.Inbox[outbox.Dead], "the turn is quarantined, not run again")
		})
	}
}
