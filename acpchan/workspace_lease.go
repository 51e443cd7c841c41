package acpchan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/workspace"
	"github.com/postern/postern/policy"
)

// leasePollInterval is how soon a turn that waits for a person releases its write lease.
const leasePollInterval = 100 * time.Millisecond

// A writeLease keeps two turns from changing one directory at once. The zero value is not held.
type writeLease struct {
	wasHeld atomic.Bool
	// approvedCount counts the approvals that are being consumed, for which the turn still counts as waiting.
	approvedCount atomic.Int32

	mu      sync.Mutex
	release func() // nil unless it is held
	// snapshots is the project's workspace in place, or nil if the directory is in no repository.
	snapshots *workspace.Workspace
}

// authorizeInPlace authorizes action, and holds the directory's write lease before it allows a change.
func (t *turn) authorizeInPlace(ctx context.Context, action policy.Action) error {
	// A command that has waited for a connection goes on changing files.
	if action.Tool != policy.ToolBash && action.Tool != toolOther && !slices.Contains(editTools, action.Tool) && (action.Tool != policy.ToolNetwork || !t.files.lease.wasHeld.Load()) {
		return t.Turn.Authorize(ctx, action)
	}
	if t.Turn.Effect(action) == policy.AutoApprove {
		if err := t.acquireLease(ctx); err != nil {
			return err
		}
	}
	// An approval is checked against the files under the lease, so that no other turn changes them in between.
	l, isApproved := &t.files.lease, false
	endApproval := func() {
		if isApproved {
			isApproved = false
			l.approvedCount.Add(-1)
		}
	}
	defer endApproval()
	ctx = authflow.WithWaitHooks(ctx, authflow.WaitHooks{BeforeAsk: endApproval, AfterApproval: func(ctx context.Context) error {
		isApproved = true
		l.approvedCount.Add(1)
		return t.acquireLease(ctx)
	}})
	if err := t.Turn.Authorize(ctx, action); err != nil {
		return err
	}
	return t.acquireLease(ctx)
}

func (t *turn) acquireLease(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	l, a := &t.files.lease, t.agent
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.release != nil || t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	spec, _ := a.findWorkspace(t.Thread, t.files.record)
	holder := fmt.Sprintf("%s (%s)", a.bridge.UserName(ctx, t.User), t.Link())
	l.release, err = a.sandbox.workspaces.AcquireLease(ctx, cmp.Or(spec.Project, secretfiles.ResolvePath(t.dir)), holder, func(holder string) {
		_ = t.Notify(ctx, "Waiting for the turn of "+holder+", which is changing the same directory.") // the wait does not depend on it
	})
	if err != nil || l.wasHeld.Swap(true) {
		return err
	}
	t.tasks.Go(t.releaseLeaseWhileWaiting)
	// A snapshot of a project that contains Postern's home would hold its keys.
	if spec.InPlace = true; spec.Project == "" || secretfiles.IsWithin(secretfiles.ResolvePath(a.bridge.Home()), spec.Project) {
		return nil
	}
	if l.snapshots, err = a.sandbox.workspaces.Open(ctx, spec); err == nil {
		if err = l.snapshots.BeginTurn(ctx, t.ID); err != nil {
			l.snapshots.Close()
		}
	}
	if err != nil {
		l.snapshots = nil
		_ = t.Notify(ctx, "This turn has no snapshot, so its diff cannot be shown: "+err.Error()) // the turn goes on
	}
	return nil
}

// releaseLeaseWhileWaiting releases the lease whenever t waits for a person, until t ends.
func (t *turn) releaseLeaseWhileWaiting() {
	l, thread := &t.files.lease, admin.Of(t.agent.bridge).Executor.ThreadFromContext(t.bridgeCtx)
	for thread != nil {
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(leasePollInterval):
		}
		l.mu.Lock()
		if run := thread.ActiveRun(); l.release != nil && l.approvedCount.Load() == 0 && run != nil && run.IsWaiting() {
			l.release()
			l.release = nil
		}
		l.mu.Unlock()
	}
}

// endTurn returns the workspace in place of a turn that has ended, or nil, and the function that releases it and the lease.
func (l *writeLease) endTurn() (snapshots *workspace.Workspace, release func()) {
	l.mu.Lock()
	return l.snapshots, func() {
		defer l.mu.Unlock()
		if l.snapshots != nil {
			l.snapshots.Close()
		}
		if l.release != nil {
			l.release()
		}
		l.snapshots, l.release = nil, nil
	}
}
