package workspace

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"
)

// maxTurns bounds Record.Turns, Record.Discarded, Record.RolledBack and Record.Backups.
const maxTurns = 50

var (
	// ErrInPlace means that a workspace is not a private clone, so nothing in it is reverted.
	ErrInPlace = errors.New("this thread works in the project's own directory, where nothing is rolled back")
	// ErrNoTurn means that a workspace has no snapshot of the turn.
	ErrNoTurn = errors.New("no snapshot of such a turn is kept")
)

func appendBounded[T any](list []T, item T) []T {
	return append(list[max(0, len(list)+1-maxTurns):], item)
}

// GetLastTurn returns the latest turn, or the zero Turn.
func (r *Record) GetLastTurn() Turn {
	if len(r.Turns) == 0 {
		return Turn{}
	}
	return r.Turns[len(r.Turns)-1]
}

// HasEnded reports whether EndTurn was called for t.
func (t Turn) HasEnded() bool { return t.After != Snapshot{} }

// filterChangedRuns returns the entries of turns that have that id and changed something.
func filterChangedRuns(turns []Turn, id string) []Turn {
	return slices.DeleteFunc(slices.Clone(turns), func(t Turn) bool { return t.ID != id || !t.Changed })
}

// WasRolledBack reports whether RollBack has reverted changes of the turn with that id.
func (r *Record) WasRolledBack(id string) bool { return len(filterChangedRuns(r.RolledBack, id)) > 0 }

// ListKeptChanges returns the files that the ended runs of the turn with that id changed, unless they were reverted.
// hasChanges is also true if those runs only moved refs.
func (w *Workspace) ListKeptChanges(ctx context.Context, id string) (changes []FileChange, hasChanges bool, err error) {
	runs, indexByPath := filterChangedRuns(w.Turns, id), map[string]int{}
	for _, run := range runs {
		files, err := w.listChanges(ctx, run.Before.Tree, run.After.Tree)
		if err != nil {
			return nil, false, err
		}
		for _, file := range files {
			if i, isListed := indexByPath[file.Path]; isListed {
				changes[i].Added, changes[i].Removed = changes[i].Added+file.Added, changes[i].Removed+file.Removed
			} else {
				indexByPath[file.Path], changes = len(changes), append(changes, file)
			}
		}
	}
	return changes, len(runs) > 0, nil
}

// RunSetup calls setup, which reports whether it has succeeded, and stores that. The ignored files that it has
// created are then reproducible, and what it did in a new clone is no part of the thread's change.
func (w *Workspace) RunSetup(ctx context.Context, setup func() bool) error {
	existing, err := w.listIrreproducible(ctx)
	if err != nil || !setup() {
		return err
	}
	if err := w.updateLast(ctx); err != nil {
		return err
	}
	names, err := w.listIrreproducible(ctx)
	slices.Sort(existing)
	created := slices.DeleteFunc(names, func(name string) bool { _, found := slices.BinarySearch(existing, name); return found })
	if err = cmp.Or(err, w.markReproducible(created)); err != nil {
		return err
	}
	if w.IsSetUp = true; !slices.ContainsFunc(w.Turns, func(t Turn) bool { return t.Changed }) {
		w.BaseTree = w.Last.Tree
	}
	return w.saveRecord()
}

// updateLast takes a snapshot, with which it ends a turn that has not ended.
func (w *Workspace) updateLast(ctx context.Context) error {
	now, _, err := w.takeSnapshot(ctx, "")
	if err != nil {
		return err
	}
	return w.setLast(ctx, now)
}

// setLast is updateLast for a snapshot that has just been taken.
func (w *Workspace) setLast(ctx context.Context, now Snapshot) (err error) {
	if w.Last, w.UsedAt = now, time.Now(); len(w.Turns) == 0 || w.GetLastTurn().HasEnded() {
		return nil
	}
	t := &w.Turns[len(w.Turns)-1]
	if t.Changed, err = w.hasChanges(ctx, t.Before, now); err == nil {
		t.After = now
	}
	return err
}

// hasChanges reports whether a file or a ref differs between two snapshots.
func (w *Workspace) hasChanges(ctx context.Context, from, to Snapshot) (bool, error) {
	if from.Tree != to.Tree || from.GitDir == to.GitDir {
		return from.Tree != to.Tree, nil
	}
	args := []string{"diff-tree", "-r", "--name-only", from.GitDir, to.GitDir, "--"}
	for _, source := range w.Sources {
		for _, name := range []string{"HEAD", "refs", "packed-refs"} {
			args = append(args, ":(literal)"+path.Join(getModuleSubdir(source), name))
		}
		args = append(args, ":(literal,exclude)"+path.Join(getModuleSubdir(source), "refs/heads", backupBranchPrefix))
	}
	movedRefs, err := w.openStore().runGit(ctx, args...)
	return movedRefs != "", err
}

// BeginTurn stores the state to which the turn with that id can be reverted.
func (w *Workspace) BeginTurn(ctx context.Context, id string) error {
	if !w.InPlace && len(w.Turns) > 0 && !w.GetLastTurn().HasEnded() {
		if err := w.removeGitLocks(); err != nil {
			return err
		}
	}
	if err := w.updateLast(ctx); err != nil {
		return err
	}
	w.Turns = appendBounded(slices.DeleteFunc(w.Turns, func(t Turn) bool { return !t.Changed }), Turn{ID: id, Before: w.Last})
	return w.saveRecord()
}

// EndTurn stores the state after the turn that BeginTurn began, and returns the files that the turn changed.
func (w *Workspace) EndTurn(ctx context.Context) ([]FileChange, error) {
	now, changes, err := w.takeSnapshot(ctx, w.GetLastTurn().Before.Tree)
	if err != nil {
		return nil, err
	} else if err := w.setLast(ctx, now); err != nil {
		return nil, err
	} else if err := w.saveRecord(); err != nil {
		return nil, err
	}
	return changes, nil
}

// RollBack reverts the clone to the start of the last turn, and returns the files that it changed.
// It first ends that turn, saves a Backup, and calls beforeRevert with the target's tree and the Backup's branch,
// which is empty if no file or ref has changed. It reverts nothing if one of those steps fails.
func (w *Workspace) RollBack(ctx context.Context, beforeRevert func(tree, backupBranch string) error) ([]FileChange, error) {
	return w.revertTurn(ctx, false, beforeRevert)
}

// Undo is RollBack for the last turn that changed something. It saves a Backup only if the clone has changed since that turn.
func (w *Workspace) Undo(ctx context.Context, beforeRevert func(tree, backupBranch string) error) ([]FileChange, error) {
	return w.revertTurn(ctx, true, beforeRevert)
}

func (w *Workspace) revertTurn(ctx context.Context, isUndo bool, beforeRevert func(tree, backupBranch string) error) ([]FileChange, error) {
	if w.InPlace {
		return nil, ErrInPlace
	} else if err := w.updateLast(ctx); err != nil {
		return nil, err
	}
	for i, t := range slices.Backward(w.Turns) {
		if isUndo && !t.Changed {
			continue
		}
		var err error
		var changes []FileChange
		target, backupBranch, needsBackup := t.Before, "", true
		if isUndo {
			needsBackup, err = w.hasChanges(ctx, t.After, w.Last)
		}
		if err == nil && needsBackup {
			backupBranch, err = w.saveBackup(ctx, t.Before)
		}
		if err == nil && backupBranch != "" {
			target.Tree, err = w.keepCredentials(ctx, target.Tree)
		}
		if err == nil {
			changes, err = w.listChanges(ctx, w.Last.Tree, target.Tree)
		}
		if err == nil {
			err = beforeRevert(target.Tree, backupBranch)
		}
		if err != nil {
			return nil, err
		}
		if w.Last == target && backupBranch == "" { // only the locks of killed commands are left to remove
			if err := w.removeGitLocks(); err != nil {
				return nil, err
			}
			w.Turns = w.Turns[:i]
			return nil, w.saveRecord()
		}
		if !isUndo && t.Changed {
			w.RolledBack = appendBounded(w.RolledBack, t)
		}
		w.Discarded, w.Last, w.Turns, w.State = appendBounded(w.Discarded, w.Last), target, w.Turns[:i], stateReverting
		if err := w.saveRecord(); err != nil {
			return nil, err
		} else if err := w.checkOutLast(ctx); err != nil {
			return nil, err
		}
		w.State = StateActive
		return changes, w.saveRecord()
	}
	return nil, ErrNoTurn
}
