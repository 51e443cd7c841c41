package posterntest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
)

// ErrCrashed means that the simulated process has crashed. The agent should return it.
var ErrCrashed = errors.New("posterntest: the process has crashed")

// A Process is one life of the program under [Check], from its start to its crash. A crash closes
// its database, journal and connections with no shutdown, and nothing that it does afterwards counts.
type Process struct {
	run        *run
	bridge     *postern.Bridge
	cancel     context.CancelFunc
	done       chan error
	hasCrashed atomic.Bool
}

// Perform stands in for a side effect of turn t that needs authorization. The history fails unless the
// journal shows that an action with this tool and these arguments was allowed in t, once for each call.
func (p *Process) Perform(t *postern.Turn, action policy.Action) error {
	return p.applyEffect(func(r *run) error {
		r.effects = append(r.effects, action)
		key, digest, allowedCount := formatEffect(t.ID, action), computeDigest(t, action), 0
		for _, entry := range r.ReadJournal("") {
			isAllowed := entry.Kind == audit.Decision && entry.Outcome == string(policy.AutoApprove) || entry.Kind == audit.Grant && entry.Outcome == "spent"
			if isAllowed && entry.ID == t.ID && entry.Digest == digest {
				allowedCount++
			}
		}
		if r.effectCounts[key]++; r.effectCounts[key] > allowedCount {
			return fmt.Errorf("the effect %s was performed %d time(s), and authorized %d time(s)", key, r.effectCounts[key], allowedCount)
		}
		return nil
	})
}

// PerformOnce stands in for a side effect that must not be repeated, such as an email. The history fails if two calls have the same key.
func (p *Process) PerformOnce(key string) error {
	return p.applyEffect(func(r *run) error {
		if r.effectCounts[key]++; r.effectCounts[key] > 1 {
			return fmt.Errorf("the effect %q was repeated", key)
		}
		return nil
	})
}

func formatEffect(turn string, action policy.Action) string {
	return fmt.Sprintf("%s %v of turn %s", action.Tool, action.Args, turn)
}

// computeDigest returns the digest that Thread.Authorize gives action in t.
func computeDigest(t *postern.Turn, action policy.Action) string {
	digest, _ := approvals.BindAction(action, state.Address{Channel: t.Channel, Root: t.Root, User: t.User, Turn: t.ID}).Digest() // an action without one cannot be authorized
	return digest
}

// applyEffect records the violation that check returns, and crashes if the history asks for that.
func (p *Process) applyEffect(check func(*run) error) error {
	p.run.mu.Lock()
	defer p.run.mu.Unlock()
	if p.hasCrashed.Load() {
		return ErrCrashed
	}
	p.run.violation = cmp.Or(p.run.violation, check(p.run))
	if p.run.crashesAtEffect.Swap(false) {
		p.simulateCrash()
		return ErrCrashed
	}
	return nil
}

func (p *Process) simulateCrash() {
	if !p.hasCrashed.Swap(true) {
		_ = p.bridge.Close() // whatever is in progress fails
		p.cancel()
		admin.Of(p.bridge).AbandonLease()
	}
}

// startProcess returns once the new process listens.
func (r *run) startProcess() {
	p := &Process{run: r, done: make(chan error, 1)}
	agent, opts := r.spec.NewAgent(p)
	p.bridge = r.Open(agent, append([]postern.Option{postern.WithLogger(slog.New(slog.DiscardHandler)), postern.WithShutdownGrace(0),
		postern.WithSettings(postern.Settings{SettleMs: 200})}, opts...)...)
	ctx, cancel := context.WithCancel(r.Ctx)
	p.cancel, r.process = cancel, p
	go func() { p.done <- p.bridge.Run(ctx) }()
	if _, err := p.bridge.Ready(ctx); !p.hasCrashed.Load() {
		require.NoError(r.T, err)
	}
}
