package broker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/natefinch/atomic"

	"github.com/postern/postern/internal/gitconfig"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
)

// agentSettings are the files of a project from which agents start programs.
var agentSettings = []string{".claude", ".mcp.json", ".opencode", "opencode.json", "opencode.jsonc", ".gemini", ".codex"}

// A project is the broker's state for one workspace.
type project struct {
	workspace string // without symbolic links
	dir       string // in Postern's home

	mu         sync.Mutex
	record     projectRecord
	config     []gitconfig.Entry // Git's, as the user would see it
	configKey  string            // the state of the files from which config was read
	tracked    map[string]bool
	trackedKey string
}

// projectRecord is what must outlast a restart, since a command can change the evidence for it.
type projectRecord struct {
	// GitDir is the repository that the workspace had before any command ran in it, or "".
	GitDir string `json:"gitDir"`
	// Secrets maps the ID of each credential file that was seen untracked to its path.
	Secrets map[string]string `json:"secrets"`
}

func (b *Broker) openProject(workspace string) (*project, error) {
	workspace = resolvePath(workspace)
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.projects[workspace]; p != nil && home.PathExists(p.getRecordPath()) { // a prune in another process removes p.dir
		return p, nil
	}
	p := &project{workspace: workspace, dir: b.getProjectDir(workspace)}
	if err := os.MkdirAll(filepath.Join(p.dir, "cache"), 0o700); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(p.getRecordPath())
	if errors.Is(err, fs.ErrNotExist) {
		p.record.GitDir = b.findRepository(workspace).gitDir
		err = p.saveRecord()
	} else if err == nil {
		err = json.Unmarshal(data, &p.record)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; delete it", p.getRecordPath(), err)
	}
	b.projects[workspace] = p
	return p, nil
}

func (b *Broker) getProjectDir(workspace string) string {
	return b.home.Path(home.Sandbox, "projects", fmt.Sprintf("%.8x", sha256.Sum256([]byte(workspace))))
}

func (p *project) getRecordPath() string { return filepath.Join(p.dir, "project.json") }

func (p *project) saveRecord() error {
	data, _ := json.Marshal(p.record) // it holds only strings
	return atomic.WriteFile(p.getRecordPath(), strings.NewReader(string(data)))
}

// formatFileState returns a string that changes when one of the files does.
func formatFileState(paths ...string) (state string) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			state += fmt.Sprintln(path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return state
}

// listSecrets returns the untracked credential files under root. A file stays listed if a command
// adds its name to Git's index or moves its directory. The caller holds p.mu.
func (b *Broker) listSecrets(ctx context.Context, p *project, root string, repo repository) ([]string, error) {
	skip := []string{b.userHome, resolvePath(b.home.Path())}
	found, err := b.scanner.Scan(root, skip, false)
	for id := range p.record.Secrets {
		if err == nil && !slices.ContainsFunc(found.Files, func(f secretfiles.File) bool { return f.ID == id }) {
			found, err = b.scanner.Scan(root, skip, true)
			break
		}
	}
	if err != nil {
		return nil, err
	}
	candidates := slices.DeleteFunc(slices.Clone(found.Files), func(f secretfiles.File) bool { return f.InDependency || p.record.Secrets[f.ID] != "" })
	if key := fmt.Sprint(formatFileState(filepath.Join(repo.gitDir, "index")), candidates); key != p.trackedKey {
		p.tracked = secretfiles.ListKnown(ctx, b.runGit, root, candidates, "--cached", "--recurse-submodules")
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		p.trackedKey = key
	}
	secrets, knownPaths := map[string]string{}, slices.Collect(maps.Values(p.record.Secrets))
	for _, f := range found.Files {
		if p.record.Secrets[f.ID] != "" || slices.Contains(knownPaths, f.Path) || !f.InDependency && !p.tracked[f.Path] {
			if secrets[f.ID] != "" { // a hard link
				f.ID += f.Path
			}
			secrets[f.ID] = f.Path
		}
	}
	if !maps.Equal(secrets, p.record.Secrets) {
		p.record.Secrets = secrets
		err = p.saveRecord()
	}
	allowed := slices.Concat(b.settings.Read, b.settings.Write)
	if clone := b.findClone(p.workspace); clone != nil {
		allowed = append(allowed, clone.mapFromProject(allowed)...)
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(secrets)), func(path string) bool {
		return slices.ContainsFunc(allowed, func(other string) bool { return resolvePath(other) == path })
	}), err
}

// watchProtectedPaths returns a function that renames those of paths that have been created or
// redirected since. A mount can protect only a file that exists.
func watchProtectedPaths(paths []string) (quarantine func() (renamed []string)) {
	type state struct {
		exists bool
		target string
	}
	getState := func(path string) state {
		target, _ := os.Readlink(path) // empty for other files
		return state{home.PathExists(path), target}
	}
	before := map[string]state{}
	for _, path := range paths {
		before[path] = getState(path)
	}
	return func() (renamed []string) {
		for path, previous := range before {
			if now := getState(path); !now.exists || now == previous {
				continue
			}
			newPath := path + ".blocked"
			for home.PathExists(newPath) {
				newPath += "~"
			}
			if info, err := os.Stat(filepath.Dir(path)); err == nil && info.Mode()&0o700 != 0o700 {
				_ = os.Chmod(filepath.Dir(path), info.Mode()|0o700) // or the rename would fail
			}
			if os.Rename(path, newPath) == nil {
				renamed = append(renamed, newPath)
			}
		}
		return renamed
	}
}
