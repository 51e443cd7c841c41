package workspace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/natefinch/atomic"

	"github.com/postern/postern/internal/home"
)

// The values of [Record.State]. After a crash in an unexported state, Open completes the step.
const (
	StateActive    = "active"
	StatePruned    = "pruned"
	stateCreating  = "creating"
	stateRestoring = "restoring"
	stateReverting = "reverting"
)

// A Record is what the home stores about a workspace.
type Record struct {
	ID string `json:"id"`
	// Instance distinguishes the workspaces that different hosts have under one ID.
	Instance string    `json:"instance"`
	Agent    string    `json:"agent"`
	Session  string    `json:"session"`
	Project  string    `json:"project"`
	Path     string    `json:"path"`
	InPlace  bool      `json:"inPlace,omitempty"`
	State    string    `json:"state"`
	UsedAt   time.Time `json:"usedAt"`
	IsSetUp  bool      `json:"setUp,omitempty"`
	// SavedRef is the project's ref to the work that a prune saved, or "".
	SavedRef string `json:"savedRef,omitempty"`

	ObjectFormat string `json:"objectFormat"`
	// Sources lists the project's repository, and then those of its submodules.
	Sources  []Source `json:"sources"`
	Included []string `json:"included,omitempty"`
	// BaseTree is the work tree before the thread's first change.
	BaseTree string   `json:"baseTree"`
	Last     Snapshot `json:"last"`
	// Turns lists the latest turns, oldest first. All but the last changed something.
	Turns []Turn `json:"turns,omitempty"`
	// Discarded lists the latest states that were rolled back or undone.
	Discarded []Snapshot `json:"discarded,omitempty"`
	// RolledBack lists the latest turns that RollBack reverted and that had changed something.
	RolledBack []Turn `json:"rolledBack,omitempty"`
	// Backups lists the latest states that RollBack or Undo reverted, and saved on a branch.
	Backups []Backup `json:"backups,omitempty"`
}

// A Source is a repository whose objects a clone borrows.
type Source struct {
	// Path is its work tree relative to the project's root, with slashes.
	Path      string `json:"path"`
	CommonDir string `json:"commonDir"`
	// Pin is the commit that has the borrowed commits as its parents.
	Pin string `json:"pin,omitempty"`
}

// A Snapshot holds the hashes of two trees. GitDir is empty for a workspace in place.
type Snapshot struct {
	Tree   string `json:"tree"`
	GitDir string `json:"gitDir,omitempty"`
}

// A Turn holds the snapshots around one turn. After is zero until the turn has ended.
type Turn struct {
	ID      string   `json:"id"`
	Before  Snapshot `json:"before"`
	After   Snapshot `json:"after,omitzero"`
	Changed bool     `json:"changed,omitempty"`
}

// GetBranch returns the branch on which a clone starts.
func (r *Record) GetBranch() string { return "postern/" + r.ID }

// BelongsTo reports whether thread is r's ID, its session, or a thread that has that session.
func (r *Record) BelongsTo(thread string) bool {
	return thread == r.ID || thread != "" && (r.Session == thread || strings.Contains(":"+strings.ReplaceAll(r.Session, "@", ":")+":", ":"+thread+":"))
}

// ListBorrowedDirs returns the object directories that Git must read in the clone.
func (r *Record) ListBorrowedDirs() (dirs []string) {
	for _, source := range r.Sources {
		dirs = append(dirs, filepath.Join(source.CommonDir, "objects"))
	}
	return dirs
}

func (m *Manager) getRecordPath(id string) string { return m.Home.Path(home.Workspaces, id+".json") }

func (m *Manager) readRecord(id string) (r Record, err error) {
	if unsafeInID.MatchString(strings.ReplaceAll(id, "-", "")) {
		return r, ErrNotFound
	}
	data, err := os.ReadFile(m.getRecordPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		return r, ErrNotFound
	} else if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && (r.ID != id || !filepath.IsAbs(r.Path) || r.State != stateCreating && len(r.Sources) == 0) {
		err = errors.New("its id, path or sources are missing")
	}
	if err != nil {
		return Record{}, fmt.Errorf("cannot read the workspace record %s: %w", m.getRecordPath(id), err)
	}
	return r, nil
}

// Find returns the record of the workspace with that ID, or ErrNotFound.
func (m *Manager) Find(id string) (Record, error) {
	r, err := m.readRecord(id)
	if r.State == stateCreating {
		return Record{}, ErrNotFound
	}
	return r, err
}

func (w *Workspace) saveRecord() error {
	data, _ := json.Marshal(w.Record) // it holds only strings and a time
	err := atomic.WriteFile(w.manager.getRecordPath(w.ID), bytes.NewReader(data))
	if err != nil && diskFullPattern.MatchString(err.Error()) { // the library keeps only the text of its cause
		return syscall.ENOSPC
	}
	return err
}

// List returns the records of every agent, most recently used first. With an error it returns those that it could read.
func (m *Manager) List() (records []Record, err error) {
	entries, err := os.ReadDir(m.Home.Path(home.Workspaces))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), ".json"); !ok {
			continue
		} else if r, findErr := m.Find(id); findErr == nil {
			records = append(records, r)
		} else if !errors.Is(findErr, ErrNotFound) {
			err = errors.Join(err, findErr)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return b.UsedAt.Compare(a.UsedAt) })
	return records, err
}
