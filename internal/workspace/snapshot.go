package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/gitconfig"
	"github.com/postern/postern/internal/home"
)

// ErrDeleted means that a clone's directory was deleted while it was open. The next Open restores its last snapshot.
var ErrDeleted = errors.New("the workspace was deleted")

func (w *Workspace) getStoreDir() string { return w.manager.Home.Path(home.Workspaces, w.ID) }

func (w *Workspace) getIndexPath() string { return filepath.Join(w.getStoreDir(), "index") }

// initStore creates the repository of the snapshots if it is missing, and removes the locks of commands that were killed.
func (w *Workspace) initStore() error {
	dir := w.getStoreDir()
	for _, name := range []string{"index.lock", "gitdir-index.lock", "backup-index.lock"} {
		_ = os.Remove(filepath.Join(dir, name)) // usually there is none
	}
	if home.PathExists(filepath.Join(dir, "complete")) {
		return nil
	}
	config := []gitconfig.Entry{{Key: "core.looseCompression", Value: "1"}, {Key: "core.excludesFile", Value: os.DevNull}}
	if err := writeFiles(dir, ".", listRepositoryFiles(w.Sources[0], w.ObjectFormat, config)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "complete"), nil, 0o600)
}

// openStore returns the context in which the store reads the work tree.
func (w *Workspace) openStore() gitContext {
	return gitContext{run: w.manager.Run, gitDir: w.getStoreDir(), Command: Command{Read: append(w.ListBorrowedDirs(), w.Path), Write: []string{w.getStoreDir()}}}
}

// openStoreWithObjects is openStore with access to the objects of the clone of s.
func (w *Workspace) openStoreWithObjects(s Source) gitContext {
	g := w.openStore()
	g.Env = []string{"GIT_ALTERNATE_OBJECT_DIRECTORIES=" + `"` + filepath.ToSlash(filepath.Join(w.Path, getModuleDir(s), "objects")) + `"`}
	return g
}

// openClone returns the context in which Postern reads the clone of s.
func (w *Workspace) openClone(s Source) gitContext {
	g := gitContext{run: w.manager.Run, gitDir: filepath.Join(w.Path, getModuleDir(s)), Command: Command{Read: append(w.ListBorrowedDirs(), w.Path)}}
	g.workTree = g.gitDir // overrides a submodule's core.worktree, which may have been deleted
	return g
}

func (w *Workspace) openWorkTree(index string) gitContext {
	g := w.openStore()
	g.workTree, g.index = w.Path, index
	return g
}

// openGitDir returns the context in which the clone's .git directory is a work tree of the store.
func (w *Workspace) openGitDir() gitContext {
	g := w.openStore()
	g.workTree, g.index = w.getGitDir(), filepath.Join(w.getStoreDir(), "gitdir-index")
	return g
}

// copyIndex copies an index, if it exists, with its modification time, which Git compares with those of its entries.
func copyIndex(from, to string) error {
	info, err := os.Lstat(from)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return cmp.Or(os.WriteFile(to, data, 0o600), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

// seedIndex starts the store's index from that of gitDir, so that unchanged files are not stored again.
// Submodules become plain directories.
func (w *Workspace) seedIndex(ctx context.Context, gitDir string) error {
	if err := copyIndex(filepath.Join(gitDir, "index"), w.getIndexPath()); err != nil || !w.InPlace && !home.PathExists(filepath.Join(w.Path, ".gitmodules")) {
		return err
	}
	g := w.openWorkTree(w.getIndexPath())
	links, err := g.listGitlinks(ctx)
	var paths []string
	for _, link := range links {
		paths = append(paths, link.path)
	}
	if len(paths) > 0 {
		_, err = g.withInput(joinLines("", paths, "\x00")).runGit(ctx, "update-index", "--force-remove", "-z", "--stdin")
	}
	return err
}

// writeWorkTree stores the files that Git does not ignore, and returns their tree. It updates index.
// Unless baseTree is empty, it also returns the changes since that tree.
func (w *Workspace) writeWorkTree(ctx context.Context, index, baseTree string) (tree string, changes []FileChange, err error) {
	g := w.openWorkTree(index)
	paths, err := w.listDirtyPaths(ctx, g)
	if err == nil {
		paths, err = w.removeMissingPaths(ctx, g, paths)
	}
	if err != nil {
		return "", nil, err
	}
	var commands [][]string
	if len(paths) > 0 {
		commands = append(commands, []string{"update-index", "--add", "--remove", "--replace", "-z", "--stdin"})
	}
	if commands = append(commands, []string{"write-tree"}); baseTree != "" {
		commands = append(commands, []string{"diff-index", "--cached", "--numstat", "-z", baseTree, "--"})
	}
	output, err := g.withInput(joinLines("", paths, "\x00")).runGitSequence(ctx, commands...)
	tree, numstat, _ := strings.Cut(output, "\n")
	return tree, parseNumstat(numstat), err
}

// listDirtyPaths returns the files that differ from the index of g, including those in nested repositories.
func (w *Workspace) listDirtyPaths(ctx context.Context, g gitContext) (paths []string, err error) {
	const maxNesting = 8
	for range maxNesting {
		output, err := g.runGit(ctx, "ls-files", "-z", "--modified", "--others", "--exclude-standard")
		if err != nil {
			return nil, err
		}
		// Git lists a nested repository as one directory, unless the index has a path in it.
		var nested []string
		paths = slices.DeleteFunc(splitNUL(output), func(name string) bool {
			if strings.HasSuffix(name, "/") {
				nested = append(nested, name)
			}
			return strings.HasSuffix(name, "/") || slices.Contains(w.Included, name)
		})
		if nested == nil {
			break
		}
		placeholders := joinLines("100644 "+emptyTrees[w.ObjectFormat]+"\t", nested, ".postern-placeholder\x00")
		if _, err := g.withInput(placeholders).runGit(ctx, "update-index", "-z", "--index-info"); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// removeMissingPaths removes the index entries of those paths that are no longer files, and returns the others.
func (w *Workspace) removeMissingPaths(ctx context.Context, g gitContext, paths []string) (present []string, err error) {
	var removed []string
	for _, name := range paths {
		path := filepath.Join(w.Path, name)
		parent, _ := filepath.EvalSymlinks(filepath.Dir(path)) // Git follows no link to a directory
		if info, err := os.Lstat(path); err == nil && parent == filepath.Dir(path) && info.Mode().Type()&^fs.ModeSymlink == 0 {
			present = append(present, name)
		} else {
			removed = append(removed, "0 "+emptyTrees[w.ObjectFormat]+"\t"+name)
		}
	}
	if removed != nil {
		_, err = g.withInput(joinLines("", removed, "\x00")).runGit(ctx, "update-index", "-z", "--index-info")
	}
	return present, err
}

// writeGitDir stores the clone's .git directory without its locks, and returns its tree.
func (w *Workspace) writeGitDir(ctx context.Context) (string, error) {
	g, digest := w.openGitDir(), computeStatDigest(w.getGitDir())
	if digest == w.gitDirDigest {
		return w.gitDirTree, nil
	}
	tree, err := g.runGitSequence(ctx, []string{"add", "--all", "--force", "--", ".", ":(exclude)*.lock"}, []string{"write-tree"})
	if err == nil {
		w.gitDirDigest, w.gitDirTree = digest, tree
	}
	return tree, err
}

// computeStatDigest returns a string that changes when a file under dir does.
func computeStatDigest(dir string) string {
	hash := sha256.New()
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // Git reports a file that cannot be read
		if info, err := os.Lstat(path); err == nil {
			fmt.Fprintln(hash, path, info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
		return nil
	})
	return string(hash.Sum(nil))
}

// takeSnapshot stores the present state. Unless baseTree is empty, it also returns the changes since that tree.
func (w *Workspace) takeSnapshot(ctx context.Context, baseTree string) (s Snapshot, changes []FileChange, err error) {
	var group errgroup.Group
	if !w.InPlace {
		if !isDir(w.Path) || !isDir(w.getGitDir()) {
			return s, nil, ErrDeleted
		}
		group.Go(func() (err error) { s.GitDir, err = w.writeGitDir(ctx); return err })
	}
	tree, changes, err := w.writeWorkTree(ctx, w.getIndexPath(), baseTree)
	if err = cmp.Or(group.Wait(), err); err != nil {
		return Snapshot{}, nil, err
	}
	s.Tree = tree
	return s, changes, nil
}

// checkOutLast makes the clone equal to w.Last, except for the files that Git ignores and the branches of w.Backups.
func (w *Workspace) checkOutLast(ctx context.Context) error {
	for _, dir := range []string{w.Path, w.getGitDir()} {
		if !isDir(dir) {
			if err := cmp.Or(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
				return err
			}
		}
	}
	// The indexes must list the present files, so that those which w.Last lacks are removed.
	if _, _, err := w.takeSnapshot(ctx, ""); err != nil {
		return err
	}
	for tree, g := range map[*string]gitContext{&w.Last.Tree: w.openWorkTree(w.getIndexPath()), &w.Last.GitDir: w.openGitDir()} {
		g.Write, g.Env = append(g.Write, w.Path), parallelCheckoutEnv
		if _, err := g.runGit(ctx, "read-tree", "--reset", "-u", *tree); err != nil {
			return err
		}
	}
	for _, source := range w.Sources {
		if err := w.linkRepository(source); err != nil {
			return err
		}
	}
	return cmp.Or(w.restoreBackups(ctx), w.removeGitLocks())
}

// removeGitLocks removes the lock files that a killed command left in the clone.
func (w *Workspace) removeGitLocks() error {
	root, err := os.OpenRoot(w.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".git", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(name, ".lock") {
			err = root.Remove(name)
		}
		return err
	})
}
