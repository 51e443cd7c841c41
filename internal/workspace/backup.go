package workspace

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const backupBranchPrefix = "postern/rolled-back/"

// A Backup is the state that a rollback reverted, as a commit on a branch of the clone and of each submodule.
// The commit has the work tree except untracked credential files, and HEAD and the unpushed commits as its ancestors.
type Backup struct {
	Branch string `json:"branch"`
	// Commits lists the commit of each repository.
	Commits []string `json:"commits"`
	// BeforeTree and AfterTree are the work tree at the start of the turn, and at the rollback.
	BeforeTree string `json:"beforeTree"`
	AfterTree  string `json:"afterTree"`
	// GitFiles is the tree of the packs and refs that add Branch to the .git directory of any snapshot.
	GitFiles string `json:"gitFiles"`
}

// findBackup returns the Backup on that branch, or nil.
func (r *Record) findBackup(branch string) *Backup {
	if i := slices.IndexFunc(r.Backups, func(b Backup) bool { return b.Branch == branch }); i >= 0 {
		return &r.Backups[i]
	}
	return nil
}

// saveBackup stores w.Last as a Backup and returns its branch, or "" if no file or ref differs from before.
// The branch's name depends only on the two snapshots, so a rollback that is repeated after a crash has the same one.
func (w *Workspace) saveBackup(ctx context.Context, before Snapshot) (branch string, err error) {
	if hasChanges, err := w.hasChanges(ctx, before, w.Last); err != nil || !hasChanges {
		return "", err
	}
	branch = fmt.Sprintf("%s%.4x", backupBranchPrefix, sha256.Sum256(fmt.Append(nil, before, w.Last)))
	if w.findBackup(branch) != nil {
		return branch, nil
	}
	g, b := w.openBackupFiles(filepath.Join(w.getStoreDir(), "backup")), Backup{Branch: branch, BeforeTree: before.Tree, AfterTree: w.Last.Tree}
	if err := os.RemoveAll(g.workTree); err != nil {
		return "", err
	}
	defer os.RemoveAll(g.workTree)
	for _, source := range w.Sources {
		if !isDir(filepath.Join(w.Path, getModuleDir(source))) {
			continue // the submodule was removed
		}
		commit, err := w.writeBackupFiles(ctx, source, branch, g.workTree)
		if err != nil {
			return "", fmt.Errorf("cannot create the branch %s: %w", branch, err)
		}
		b.Commits = append(b.Commits, commit)
	}
	if b.GitFiles, err = g.runGitSequence(ctx, []string{"read-tree", "--empty"}, []string{"add", "--all", "--force"}, []string{"write-tree"}); err != nil {
		return "", err
	}
	w.Backups = appendBounded(w.Backups, b)
	return branch, w.saveRecord()
}

// openBackupFiles returns the context in which dir is the work tree for a Backup's GitFiles. An empty dir gives only its index.
func (w *Workspace) openBackupFiles(dir string) gitContext {
	g := w.openStore()
	g.workTree, g.index = dir, filepath.Join(w.getStoreDir(), "backup-index")
	return g
}

// writeBackupFiles commits the part of w.Last that is in source, and writes that commit's pack and branch under dir,
// which has the layout of the clone's .git directory.
func (w *Workspace) writeBackupFiles(ctx context.Context, source Source, branch, dir string) (commit string, err error) {
	head, tips, err := w.listUnpushed(ctx, source)
	if err != nil {
		return "", err
	}
	for _, b := range w.Backups {
		tips = slices.DeleteFunc(tips, func(tip string) bool { return slices.Contains(b.Commits, tip) })
	}
	store, tree := w.openStoreWithObjects(source), w.Last.Tree
	if source.Path != "." {
		entry, err := store.runGit(ctx, "ls-tree", "-d", tree, "--", ":(literal)"+source.Path)
		if tree = emptyTrees[w.ObjectFormat]; err != nil {
			return "", err
		} else if fields := strings.Fields(entry); len(fields) > 2 {
			tree = fields[2]
		}
	}
	if tree, err = w.removeCredentials(ctx, source, tree); err != nil {
		return "", err
	}
	if commit, err = store.writeCommit(ctx, tree, append([]string{head}, tips...), "Keep the state before a rollback"); err != nil {
		return "", err
	}
	subdir := getModuleSubdir(source)
	if err := writeFiles(dir, subdir, map[string]string{"objects/pack/": "", "refs/heads/" + branch: commit + "\n"}); err != nil {
		return "", err
	}
	revisions := commit + "\n" + joinLines("^", strings.Fields(source.Pin), "\n")
	_, err = store.withInput(revisions).runGit(ctx, "pack-objects", "--quiet", "--revs", filepath.Join(dir, subdir, "objects", "pack", "pack"))
	return commit, err
}

// restoreBackups adds the branches of w.Backups that the clone lacks, as it does after an older snapshot is checked out.
func (w *Workspace) restoreBackups(ctx context.Context) error {
	for _, b := range w.Backups {
		// After an error the files are written too, since a damaged repository must not prevent its restoration.
		if commit, _ := w.openClone(w.Sources[0]).resolveCommit(ctx, "refs/heads/"+b.Branch); commit != "" {
			continue
		}
		g := w.openBackupFiles(w.getGitDir())
		g.Write = append(g.Write, w.Path)
		if _, err := g.runGitSequence(ctx, []string{"read-tree", b.GitFiles}, []string{"checkout-index", "--all", "--force"}); err != nil {
			return fmt.Errorf("cannot restore the branch %s: %w", b.Branch, err)
		}
	}
	return nil
}
