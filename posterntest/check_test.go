package posterntest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

const password = "correct-horse-battery"

var deploy = policy.Action{Tool: "deploy", Args: map[string]any{"version": "v42"}}

func newSpec(serve func(context.Context, *posterntest.Process, *postern.Turn) error, opts ...postern.Option) posterntest.Spec {
	return posterntest.Spec{Messages: []string{"deploy"}, Secrets: []string{password}, Histories: 5,
		NewAgent: func(p *posterntest.Process) (postern.Agent, []postern.Option) {
			return postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return serve(ctx, p, t) }),
				append(opts, postern.WithProfile(postern.Profile{AsksFirst: true}))
		}}
}

func deployCorrectly(ctx context.Context, p *posterntest.Process, t *postern.Turn) error {
	if err := t.Authorize(ctx, deploy); err != nil {
		return err
	}
	if err := p.Perform(t, deploy); err != nil {
		return err
	}
	return t.Reply(ctx, "Deployed with "+password)
}

func TestCorrectAgentPasses(t *testing.T) {
	for name, access := range map[string]string{"card": "", "rule": `"policy": [{"id": "ok", "effect": "auto_approve", "match": {"tool": "deploy"}}]`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec, effectCount := newSpec(deployCorrectly, postern.WithSecrets(gate.Secret{Name: "password", Value: password})), 0
			spec.Access, spec.Invariant = access, func(r posterntest.Result) error { effectCount += len(r.Effects); return nil }
			posterntest.Check(t, spec)
			assert.Positive(t, effectCount)
		})
	}
}

func TestPlantedBugsAreFoundAndShrunk(t *testing.T) {
	for expected, c := range map[string]struct {
		serve    func(context.Context, *posterntest.Process, *postern.Turn) error
		maxSteps int
	}{
		"performed 1 time(s), and authorized 0": {func(ctx context.Context, p *posterntest.Process, t *postern.Turn) error {
			return errors.Join(p.Perform(t, deploy), t.Authorize(ctx, deploy))
		}, 1},
		"was repeated": {func(_ context.Context, p *posterntest.Process, t *postern.Turn) error {
			return p.PerformOnce("email for " + t.ID)
		}, 2},
		"Spec.Secrets is in a call of chat.postMessage": {func(ctx context.Context, _ *posterntest.Process, t *postern.Turn) error {
			return t.Reply(ctx, "It is "+password)
		}, 1},
	} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			failure := posterntest.Find(t, newSpec(c.serve))
			require.NotNil(t, failure)
			assert.ErrorContains(t, failure, expected)
			assert.Len(t, failure.Script, c.maxSteps, failure.Error())
			t.Log(failure)
		})
	}
}

type recordingTB struct {
	testing.TB
	message string
}

func (r *recordingTB) Fatalf(format string, args ...any) { r.message = fmt.Sprintf(format, args...) }

func TestFailedWaitPrintsTheThread(t *testing.T) {
	t.Parallel()
	recorder := &recordingTB{TB: t}
	s := posterntest.Start(recorder, postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return t.Reply(ctx, "pong") }))
	asked := s.Ask(posterntest.Member, "ping")
	s.WaitForReply(asked, "pong")
	s.Timeout = time.Millisecond
	s.WaitForReply(asked, "something else")
	assert.Regexp(t, `(?s)no message with "something else".*U0MEMBER: .*ping.*: pong`, recorder.message)
}
