package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/internal/workspace"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/policy"
)

const (
	maxNamedFiles       = 5
	maxSetupOutputBytes = 1000
)

var (
	readOnlyTools = []string{policy.ToolRead, "Grep", "Glob", "LS", "TodoWrite", "ToolSearch"}
	editTools     = []string{policy.ToolWrite, "Edit", "MultiEdit", "NotebookEdit", "Delete", "Move"}
)

// turnFiles is the state of a turn's workspace.
type turnFiles struct {
	clone  *workspace.Workspace // nil if the turn works in place
	record sessionRecord
	lease  writeLease // used only in place
}

// getClone returns the broker's view of t's private clone, or nil.
func (t *turn) getClone() *broker.Clone {
	if w := t.files.clone; w != nil {
		return &broker.Clone{Root: w.Path, Project: w.Project, WorkingDir: t.dir, BorrowedDirs: w.ListBorrowedDirs()}
	}
	return nil
}

// annotateAction returns action with what Postern knows of its effects.
func (t *turn) annotateAction(action policy.Action) policy.Action {
	action = t.getClone().Annotate(action)
	action.ReadOnly = slices.Contains(readOnlyTools, action.Tool)
	if action.Sandboxed {
		action.Revertible = !action.Elevated && t.scope.WritesOnlyClone()
	} else if action.Clone != "" && !action.Partial && slices.Contains(editTools, action.Tool) {
		reaches := action.ListReach(policy.ResolveLinks)
		action.Revertible = len(reaches) > 0 && !slices.ContainsFunc(reaches, func(r policy.Reach) bool { return !secretfiles.IsWithin(r.Path, action.Clone) })
	}
	return action
}

// Effect is postern.Thread.Effect for an action in t's workspace. So are the next three.
func (t *turn) Effect(action policy.Action) policy.Effect {
	return t.Turn.Effect(t.getClone().Annotate(action))
}

func (t *turn) Report(action policy.Action, outcome string) {
	t.Turn.Report(t.getClone().Annotate(action), outcome)
}

func (t *turn) RecordUnauthorized(ctx context.Context, action policy.Action) error {
	return t.Turn.RecordUnauthorized(ctx, t.annotateAction(action))
}

func (t *turn) Authorize(ctx context.Context, action policy.Action) error {
	if action = t.annotateAction(action); t.files.clone == nil {
		return t.authorizeInPlace(ctx, action)
	}
	return t.Turn.Authorize(ctx, action)
}

// beginCloneTurn prepares the thread's clone, if it has one, for message: it rolls an interrupted run back, runs
// the setup command, and takes the snapshot to which the turn can be reverted.
func (s *session) beginCloneTurn(ctx context.Context, message *postern.Turn) error {
	w := s.clone
	if s.retryNote = ""; w == nil {
		return nil
	}
	if err := s.rollBackInterruptedTurn(ctx, message); err != nil {
		return err
	}
	var err error
	if !w.IsSetUp && len(s.agent.cfg.Setup) > 0 {
		err = w.RunSetup(ctx, func() bool { return s.runSetup(ctx, message) })
	}
	if err = cmp.Or(err, w.BeginTurn(ctx, message.ID)); err == nil {
		s.retryNote, err = s.reportEarlierRuns(ctx, message)
	}
	if err != nil {
		return explainWorkspaceError(ctx, "the workspace cannot be snapshotted", err)
	}
	return nil
}

// runSetup runs the setup command in the clone, and reports whether it succeeded. It tells the thread and the agent of a failure.
func (s *session) runSetup(ctx context.Context, message *postern.Turn) bool {
	a, output := s.agent, &terminal{limit: 16 << 10}
	t := &turn{Turn: message, agent: a, dir: s.dir, bridgeCtx: ctx, files: turnFiles{clone: s.clone}}
	t.ctx, t.abort = context.WithCancelCause(ctx)
	defer t.abort(errTurnEnded)
	scope := t.newScope(func(ctx context.Context, action policy.Action) error {
		action.Revertible = true // the command is the operator's, and is meant to run again
		return message.Authorize(ctx, t.getClone().Annotate(action))
	})
	line := strings.Join(a.cfg.Setup, " ")
	var err error
	if scope == nil {
		err = workspace.RunUnconfined(ctx, workspace.Command{Argv: a.cfg.Setup, Env: a.env, Dir: s.dir, Stdout: output, Stderr: output})
	} else if status := scope.Run(ctx, broker.Command{Argv: a.cfg.Setup, Stdout: output, Stderr: output,
		Action: policy.Action{Tool: policy.ToolBash, Args: object{"command": line}, Dir: s.dir, Sandboxed: true}}); status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	if err != nil && ctx.Err() == nil {
		text, _ := a.bridge.Firewall().Redact(strings.TrimSpace(string(output.text)))
		notice := fmt.Sprintf("The setup command `%s` failed (%s). The turn goes on, and it runs again before the next one.\n%s",
			a.summarizeText(line, 100), a.summarizeText(err.Error(), 200), strings.ToValidUTF8(text[max(0, len(text)-maxSetupOutputBytes):], ""))
		s.addWorkspaceNote(notice)
		_ = message.Notify(ctx, notice) // the agent is told as well
	}
	return err == nil
}

func (a *Agent) recordSnapshot(ctx context.Context, t *postern.Thread, turnID string, data audit.Data) error {
	address := state.Address{Channel: t.Channel, Root: t.Root, User: t.User, DM: t.DM, Agent: t.Agent, Turn: turnID}
	return admin.Of(a.bridge).Txn.Journal.Append(ctx, txn.NewEntry(audit.Snapshot, address, data))
}

// endFileChanges snapshots what t has changed, and shows that below its answer. cause is why t failed, or nil.
func (s *session) endFileChanges(t *turn, cause error) {
	a, w, ctx := s.agent, t.files.clone, context.WithoutCancel(t.bridgeCtx)
	if w == nil {
		var release func()
		w, release = t.files.lease.endTurn()
		defer release()
	}
	isInterrupted := errors.Is(cause, postern.ErrShutdown) || errors.Is(cause, lease.ErrStale) || errors.Is(cause, postern.ErrInterrupted)
	if w == nil || isInterrupted && a.isRerunnable(t.bridgeCtx) {
		return // the next turn finds this one open, and rolls it back
	}
	if s.record.WorkspaceNote != "" {
		s.record.WorkspaceNote = ""
		_ = s.saveRecord(ctx, t.Thread) // otherwise the agent is told twice
	}
	changes, err := w.EndTurn(ctx)
	if err == nil && w.GetLastTurn().Changed {
		err = a.recordSnapshot(ctx, t.Thread, t.ID, audit.Data{Name: w.Path, Outcome: "taken", Digest: w.Last.Tree, Count: len(changes)})
	}
	switch {
	case errors.Is(err, workspace.ErrDeleted):
		_ = t.Notify(ctx, "This thread's workspace was deleted during the turn. The next message restores it from its last snapshot.")
	case errors.Is(err, syscall.ENOSPC):
		_ = t.Notify(ctx, "The disk is full, so this turn has no snapshot yet. Its files are kept in "+w.Path+"; `postern workspace prune` frees space.")
	case err != nil:
		_ = t.Notify(ctx, "This turn has no snapshot yet ("+err.Error()+"). Its files are kept in "+w.Path+".")
	}
	if len(changes) == 0 {
		return
	}
	if t.shown = true; t.stream == nil {
		t.stream = t.Stream(t.bridgeCtx)
	}
	if t.stream.SetFooter(formatChanges(changes), "Show diff", "!diff "+w.ID+" "+t.ID); t.bridgeCtx.Err() != nil {
		_ = t.stream.Close() // a cancelled turn can store no more text
	}
}

// formatChanges returns one line, such as "2 files changed (+5 -1): a.go, b.go".
func formatChanges(changes []workspace.FileChange) string {
	var added, removed int
	var names []string
	for _, change := range changes {
		if added, removed = added+change.Added, removed+change.Removed; len(names) < maxNamedFiles {
			names = append(names, strings.ToValidUTF8(change.Path, "?"))
		}
	}
	line := fmt.Sprintf("%d files changed (+%d -%d): %s", len(changes), added, removed, strings.Join(names, ", "))
	if len(changes) == 1 {
		return strings.Replace(line, "files", "file", 1)
	} else if len(changes) > len(names) {
		return fmt.Sprintf("%s and %d more", line, len(changes)-len(names))
	}
	return line
}
