// Package workspace gives each thread a private clone of a Git project, and keeps snapshots of it.
//
// A clone borrows the project's objects, which a ref in the project keeps from being pruned.
// Snapshots are Git trees in a store in Postern's home, where no command can reach them. A snapshot
// has one tree for the work tree and one for the .git directory, so it restores branches, commits and the index too.
package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
)

const lockPollInterval = 20 * time.Millisecond

// ErrNotFound means that this host has no such workspace.
var ErrNotFound = errors.New("this host has no such workspace")

// A Manager opens the workspaces of one home. Several, in any processes, may share that home.
type Manager struct {
	Home home.Dir
	// Run runs every Git command.
	Run Runner
	// OnPrune, if not nil, is called with the path of each clone that is removed.
	OnPrune func(path string)
}

// A Spec identifies a workspace, and says how to create it.
type Spec struct {
	// Agent is the agent's name, or "". Session is the thread's session.
	Agent, Session string
	// Project is the root of a Git work tree, without symbolic links.
	Project string
	// InPlace means that the thread works in Project itself, which is snapshotted and never changed.
	InPlace bool
	// Include lists glob patterns, relative to Project, of untracked files to copy into a new clone.
	Include []string
}

var unsafeInID = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// ID returns the name of the workspace's directory, branch and refs.
func (s Spec) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t", s.Agent, s.Session, s.Project, s.InPlace))
	return fmt.Sprintf("%.60s%.4x", unsafeInID.ReplaceAllString(s.Session+"-", "-"), sum)
}

// GetAgentDir returns the directory that holds the named agent's clones.
func GetAgentDir(dir home.Dir, agent string) string {
	return filepath.Join(secretfiles.ResolvePath(dir.GetWorkspaceRoot()), unsafeInID.ReplaceAllString(cmp.Or(agent, "acp"), "-"))
}

// An Origin says where the files of an opened workspace came from.
type Origin int

// The values of [Workspace.Origin].
const (
	OriginExisting  Origin = iota
	OriginCreated          // from the project's HEAD
	OriginRestored         // from the project's refs, after it was pruned
	OriginRecovered        // from its last snapshot, after it was deleted
)

// A Workspace is an open workspace, which no other process opens or prunes. It is not safe for concurrent use.
type Workspace struct {
	Record
	Origin Origin
	// OrphanPath is where Open moved an earlier directory that had no record, or "".
	OrphanPath string

	manager *Manager
	lock    *flock.Flock
	// gitDirTree is the snapshot of the .git directory while its computeStatDigest is gitDirDigest.
	gitDirDigest, gitDirTree string
}

// Open locks the workspace, and creates or restores its files if they are missing. The caller must call Close.
func (m *Manager) Open(ctx context.Context, spec Spec) (_ *Workspace, err error) {
	w := &Workspace{manager: m, Record: Record{ID: spec.ID()}}
	if w.lock, err = m.newLock(w.ID); err != nil {
		return nil, err
	} else if _, err = w.lock.TryLockContext(ctx, lockPollInterval); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	record, err := m.readRecord(w.ID)
	switch {
	case errors.Is(err, ErrNotFound), err == nil && record.State == stateCreating:
		w.Record = Record{ID: w.ID, Instance: cmp.Or(record.Instance, rand.Text()), Agent: spec.Agent, Session: spec.Session, Project: spec.Project, InPlace: spec.InPlace}
		w.Origin, err = OriginCreated, w.createClone(ctx, record.State != "")
	case err == nil:
		w.Record = record
		err = w.ensureFiles(ctx)
	}
	if err != nil {
		return nil, err
	}
	if w.Origin != OriginExisting && !w.InPlace { // after an error the stored state has the next Open start again
		if err := w.copyIncluded(spec.Include); err != nil {
			return nil, err
		}
	}
	w.State, w.UsedAt = StateActive, time.Now()
	return w, w.saveRecord()
}

// Close unlocks w.
func (w *Workspace) Close() { _ = w.lock.Close() } // closing the file releases the lock in any case

func (m *Manager) newLock(name string) (*flock.Flock, error) {
	dir := m.Home.Path(home.Workspaces, "locks")
	return flock.New(filepath.Join(dir, name+".lock")), os.MkdirAll(dir, 0o700)
}

// createClone makes the clone and the store. ownsPath means that whatever is at the clone's path holds no work.
func (w *Workspace) createClone(ctx context.Context, ownsPath bool) (err error) {
	if w.Path, w.State = w.Project, stateCreating; !w.InPlace {
		if w.Path, err = w.manager.makeClonePath(w.Agent, w.ID, w.Project); err != nil {
			return err
		}
		if !ownsPath && home.PathExists(w.Path) {
			w.OrphanPath = w.Path + ".orphan-" + time.Now().UTC().Format("20060102T150405")
			err = os.Rename(w.Path, w.OrphanPath)
		}
		if err = cmp.Or(err, w.saveRecord()); err != nil {
			return err
		}
		if err = removeAll(w.Path); err != nil {
			return err
		}
	}
	if err = removeAll(w.getStoreDir()); err != nil {
		return err
	}
	source, err := w.readSource(ctx, w.Project)
	if err != nil {
		return err
	}
	w.Sources, w.ObjectFormat = []Source{source.Source}, source.objectFormat
	indexDir := source.gitDir
	if !w.InPlace {
		if indexDir, err = w.getGitDir(), w.cloneRepository(ctx, source, source.head); err != nil {
			return errors.Join(err, removeAll(w.Path)) // which frees a full disk
		}
	}
	if err = cmp.Or(w.initStore(), w.seedIndex(ctx, indexDir)); err != nil {
		return err
	}
	if w.InPlace || len(w.Sources) > 1 {
		w.Last, _, err = w.takeSnapshot(ctx, "")
	} else if w.Last.GitDir, err = w.writeGitDir(ctx); err == nil { // the index already has every file
		w.Last.Tree, err = w.openWorkTree(w.getIndexPath()).runGit(ctx, "write-tree")
	}
	w.BaseTree = w.Last.Tree
	return err
}

func (m *Manager) makeClonePath(agent, id, project string) (string, error) {
	err := os.MkdirAll(GetAgentDir(m.Home, agent), 0o700)
	dir := GetAgentDir(m.Home, agent) // now without symbolic links
	if secretfiles.IsWithin(dir, project) || secretfiles.IsWithin(dir, secretfiles.ResolvePath(m.Home.Path())) {
		err = fmt.Errorf("%s is inside the project or Postern's home", dir)
	}
	if err != nil {
		return "", fmt.Errorf("%w; set %s in the home's .env to another directory", err, home.WorkspaceRootVariable)
	}
	return filepath.Join(dir, id), nil
}

// ensureFiles restores a clone that was pruned or deleted, and completes a checkout that was interrupted.
func (w *Workspace) ensureFiles(ctx context.Context) error {
	if err := w.initStore(); err != nil || w.InPlace {
		return err
	}
	switch {
	case w.State == StatePruned:
		w.Origin = OriginRestored
		if err := removeAll(w.Path); err != nil {
			return err
		}
	case w.State == stateRestoring || !isDir(w.Path):
		w.Origin = OriginRecovered
	case !isDir(w.getGitDir()):
		tree, _, err := w.writeWorkTree(ctx, w.getIndexPath(), "")
		if err != nil {
			return err
		}
		w.Origin, w.Last.Tree = OriginRecovered, tree
	case w.State != stateReverting:
		return nil
	}
	if w.Origin != OriginExisting {
		w.State, w.IsSetUp = stateRestoring, false
	}
	if err := w.saveRecord(); err != nil {
		return err
	}
	if err := w.checkOutLast(ctx); err != nil || w.Origin == OriginExisting {
		return err
	}
	return w.restoreIgnored()
}

func (w *Workspace) getGitDir() string { return filepath.Join(w.Path, ".git") }

// isDir reports false for a symbolic link.
func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// removeAll is os.RemoveAll for a tree that may have read-only directories.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	if root, err := os.OpenRoot(path); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error { // RemoveAll reports what remains
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		_ = root.Close()
	}
	return os.RemoveAll(path)
}

// MakeDir creates the directory subdir of a clone, which the project need not track.
func (w *Workspace) MakeDir(subdir string) error {
	return writeFiles(w.Path, subdir, map[string]string{"./": ""})
}
