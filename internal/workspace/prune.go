package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/home"
)

const (
	// DefaultIdleTimeout is how long an unused workspace keeps its directory.
	DefaultIdleTimeout = 7 * 24 * time.Hour
	// recordRetention is how long a pruned workspace without saved work can be restored. It exceeds the life of a thread's session.
	recordRetention = 90 * 24 * time.Hour
)

// Prune removes the workspaces that match and are not open, and returns the records of the clones among them.
// It first saves their work in the project. One that cannot be saved is kept, and named in the error.
func (m *Manager) Prune(ctx context.Context, matches func(Record) bool) (pruned []Record, err error) {
	records, err := m.List()
	for _, r := range records {
		if !matches(r) || ctx.Err() != nil {
			continue
		}
		w := &Workspace{manager: m, Record: r}
		if isPruned, pruneErr := w.pruneIfUnused(ctx); pruneErr != nil {
			err = errors.Join(err, fmt.Errorf("the workspace %s is kept: %w", r.Path, pruneErr))
		} else if isPruned {
			pruned = append(pruned, w.Record)
		}
	}
	return pruned, err
}

func (w *Workspace) pruneIfUnused(ctx context.Context) (isPruned bool, err error) {
	if w.lock, err = w.manager.newLock(w.ID); err != nil {
		return false, err
	} else if isLocked, err := w.lock.TryLock(); !isLocked {
		return false, err
	}
	defer w.Close()
	if current, err := w.manager.readRecord(w.ID); err != nil || !current.UsedAt.Equal(w.UsedAt) || current.State != w.State {
		return false, nil //nolint:nilerr // another process has used or pruned it since it was listed
	}
	if w.InPlace {
		return false, cmp.Or(os.Remove(w.manager.getRecordPath(w.ID)), removeAll(w.getStoreDir()))
	}
	if isPruned = w.State != StatePruned; isPruned {
		if err := w.ensureFiles(ctx); err != nil {
			return false, err
		} else if err := w.checkNestedRepositories(ctx); err != nil {
			return false, err
		} else if err := w.updateLast(ctx); err != nil {
			return false, err
		} else if err := w.saveWork(ctx); err != nil {
			return false, err
		} else if err := w.saveIgnored(ctx); err != nil {
			return false, err
		}
		if w.State = StatePruned; w.manager.OnPrune != nil {
			w.manager.OnPrune(w.Path)
		}
		if err := w.saveRecord(); err != nil {
			return false, err
		}
	}
	if err := errors.Join(removeAll(w.Path), removeAll(w.getStoreDir())); err != nil || w.SavedRef != "" || w.FindIgnoredDir() != "" || time.Since(w.UsedAt) < recordRetention {
		return isPruned, err
	}
	return isPruned, w.deleteRecord(ctx)
}

// checkNestedRepositories returns an error if a repository that was created inside the clone has commits on none of
// its remotes. No snapshot holds those commits, so removing the clone would lose them.
func (w *Workspace) checkNestedRepositories(ctx context.Context) error {
	return filepath.WalkDir(w.Path, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrPermission):
			return nil // a directory that a command made unreadable must not prevent the removal
		case err != nil || !entry.IsDir() || entry.Name() != ".git":
			return err
		case path == w.getGitDir() || !home.PathExists(filepath.Join(path, "HEAD")):
			return fs.SkipDir
		}
		g := gitContext{run: w.manager.Run, gitDir: path, Command: Command{Read: append(w.ListBorrowedDirs(), w.Path)}}
		// A dependency that was cloned at a tag has no remote branch, so a detached HEAD is compared with the tags too.
		for _, revisions := range []string{"--branches --not --remotes", "--all --not --remotes --tags"} {
			unpushed, err := g.runGit(ctx, strings.Fields("rev-list --max-count=1 "+revisions)...)
			if err != nil {
				return fmt.Errorf("the nested repository %s: %w", filepath.Dir(path), err)
			} else if unpushed != "" {
				return fmt.Errorf("the nested repository %s has unpushed commits; push them, or move or delete that directory", filepath.Dir(path))
			}
		}
		return fs.SkipDir
	})
}

// RemoveIfUnchanged deletes a clone in which no turn has changed a file or a ref, with its record, and reports
// whether there was such a clone. After that, only Close may be called.
func (w *Workspace) RemoveIfUnchanged(ctx context.Context) (isUnchanged bool, err error) {
	if w.InPlace || w.SavedRef != "" || len(w.Backups) > 0 || w.Last.Tree != w.BaseTree || slices.ContainsFunc(w.Turns, func(t Turn) bool { return t.Changed || !t.HasEnded() }) {
		return false, nil
	}
	if names, err := w.listIrreproducible(ctx); err != nil || len(names) > 0 {
		return false, err
	}
	if w.manager.OnPrune != nil {
		w.manager.OnPrune(w.Path)
	}
	if err := removeAll(w.Path); err != nil {
		return true, err
	}
	return true, cmp.Or(w.deleteRecord(ctx), removeAll(w.getStoreDir()))
}

// deleteRecord deletes w's keep refs, and then its record.
func (w *Workspace) deleteRecord(ctx context.Context) error {
	for _, source := range w.Sources {
		if !isDir(source.CommonDir) {
			continue
		} else if _, err := w.openSource(source).runGit(ctx, "update-ref", "-d", w.getKeepRef()); err != nil {
			return err
		}
	}
	return os.Remove(w.manager.getRecordPath(w.ID))
}

// listUnpushed returns the HEAD of the clone of s, and the commits at the tips of its work that neither a remote nor the project had.
func (w *Workspace) listUnpushed(ctx context.Context, s Source) (head string, tips []string, err error) {
	g := w.openClone(s)
	if head, err = g.resolveCommit(ctx, "HEAD"); err != nil {
		return "", nil, err
	}
	args := []string{"rev-list", "--ignore-missing", "--parents", "--reflog", "--all", "--not", "--remotes"}
	if !home.PathExists(filepath.Join(g.gitDir, "logs", "refs", "stash")) { // only its reflog names the older stashes
		args = slices.Delete(args, 3, 4)
	}
	output, err := g.runGit(ctx, append(args, strings.Fields(s.Pin)...)...)
	isParent := map[string]bool{}
	for line := range strings.Lines(output) {
		commits := strings.Fields(line)
		tips = append(tips, commits[0])
		for _, parent := range commits[1:] {
			isParent[parent] = true
		}
	}
	return head, slices.DeleteFunc(tips, func(commit string) bool { return isParent[commit] }), err
}

// saveWork copies the snapshots into the project, under the keep ref. If the clone has uncommitted
// or unpushed work, it also points SavedRef at a commit that has the work tree, and the unpushed commits as ancestors.
func (w *Workspace) saveWork(ctx context.Context) error {
	head, unpushed, err := w.listUnpushed(ctx, w.Sources[0])
	if err != nil {
		return err
	}
	store, project, savedRef := w.openStoreWithObjects(w.Sources[0]), w.openSource(w.Sources[0]), "refs/postern/saved/"+w.ID
	headTree, err := store.runGit(ctx, "rev-parse", cmp.Or(head, emptyTrees[w.ObjectFormat])+"^{tree}")
	if err != nil {
		return err
	}
	previous, err := project.resolveCommit(ctx, savedRef)
	if err != nil {
		return err
	}
	var saved string
	if len(unpushed) > 0 || w.Last.Tree != headTree && w.Last.Tree != w.BaseTree {
		if saved, err = store.writeCommit(ctx, w.Last.Tree, slices.Concat([]string{head}, unpushed, []string{previous}), "Save the work of the thread "+w.Session); err != nil {
			return err
		}
	}
	tree, err := store.withInput(w.formatSnapshotList()).runGit(ctx, "mktree")
	if err != nil {
		return err
	}
	kept, err := store.writeCommit(ctx, tree, []string{w.Sources[0].Pin, head, saved}, "Keep the snapshots of the workspace "+w.ID)
	if err != nil {
		return err
	}
	if err := w.copyObjects(ctx, store, project, kept+"\n"+joinLines("^", strings.Fields(w.Sources[0].Pin+" "+previous), "\n")); err != nil {
		return err
	}
	updates := fmt.Sprintln("update", w.getKeepRef(), kept)
	if saved != "" {
		updates, w.SavedRef = updates+fmt.Sprintln("update", savedRef, saved), savedRef
	}
	_, err = project.withInput(updates).runGit(ctx, "update-ref", "--stdin")
	return err
}

// formatSnapshotList returns the input of `git mktree` for a tree that holds every tree of the record.
func (w *Workspace) formatSnapshotList() string {
	trees := []string{w.BaseTree, w.Last.Tree, w.Last.GitDir}
	for _, t := range slices.Concat(w.Turns, w.RolledBack) {
		trees = append(trees, t.Before.Tree, t.Before.GitDir, t.After.Tree, t.After.GitDir)
	}
	for _, s := range w.Discarded {
		trees = append(trees, s.Tree, s.GitDir)
	}
	for _, b := range w.Backups {
		trees = append(trees, b.BeforeTree, b.AfterTree, b.GitFiles)
	}
	var entries strings.Builder
	for _, tree := range slices.Compact(slices.Sorted(slices.Values(trees))) {
		fmt.Fprintf(&entries, "040000 tree %s\t%[1]s\n", tree)
	}
	return entries.String()
}

// copyObjects copies the objects that revisions select. Git verifies their hashes on arrival.
func (w *Workspace) copyObjects(ctx context.Context, from, to gitContext, revisions string) error {
	pack, err := os.Create(filepath.Join(w.getStoreDir(), "saved.pack"))
	if err != nil {
		return err
	}
	defer pack.Close()
	from.Stdout, to.Stdin = pack, pack
	if _, err := from.withInput(revisions).runGit(ctx, "pack-objects", "--quiet", "--revs", "--stdout"); err != nil {
		return err
	} else if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = to.runGit(ctx, "index-pack", "--stdin")
	return err
}
