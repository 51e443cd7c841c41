package broker

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/gitconfig"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/workspace"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// A Clone is a thread's private clone. Its paths have no symbolic links.
type Clone struct {
	// Root corresponds to Project. WorkingDir is the agent's directory, at or below Root.
	Root, Project, WorkingDir string
	// BorrowedDirs hold the objects that it shares with Project.
	BorrowedDirs []string
}

// Annotate returns action with the paths by which rules for c's project apply. A nil Clone changes nothing.
func (c *Clone) Annotate(action policy.Action) policy.Action {
	if c != nil {
		action.Clone, action.Project = c.Root, c.Project
	}
	return action
}

// mapFromProject returns the paths in c that correspond to those of paths that are in its project.
func (c *Clone) mapFromProject(paths []string) (mapped []string) {
	for _, path := range paths {
		if path = resolvePath(path); secretfiles.IsWithin(path, c.Project) {
			mapped = append(mapped, filepath.Join(c.Root, path[len(c.Project):]))
		}
	}
	return mapped
}

// listAgentSettings returns the agents' settings in c's working directory and its parents below the root.
func (c *Clone) listAgentSettings() (paths []string) {
	for dir := c.WorkingDir; len(dir) > len(c.Root); dir = filepath.Dir(dir) {
		for _, name := range agentSettings {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func (s *Scope) getWorkingDir(p *project) string {
	if s.Clone != nil {
		return s.Clone.WorkingDir
	}
	return p.workspace
}

// WritesOnlyClone reports whether a confined command in s can change nothing but a private clone and its project's cache.
func (s *Scope) WritesOnlyClone() bool {
	return s != nil && s.Clone != nil && len(s.Roots)+len(s.broker.settings.Write) == 0
}

// findClone returns the clone at root that a Scope has had, or nil.
func (b *Broker) findClone(root string) *Clone {
	value, _ := b.clones.Load(root)
	clone, _ := value.(*Clone)
	return clone
}

func (b *Broker) listBorrowedDirs(root string) []string {
	if clone := b.findClone(root); clone != nil {
		return clone.BorrowedDirs
	}
	return nil
}

// cloneKey matches what an elevated command gets of a clone's own configuration.
var cloneKey = regexp.MustCompile(`^(core\.repositoryformatversion|extensions\.objectformat|branch\..+\.(remote|merge))$`)

// buildCloneConfig returns the configuration for an elevated command in clone: the project's, with
// the upstreams in own. isTrusted is false if a command may have created the project's repository.
func (b *Broker) buildCloneConfig(ctx context.Context, clone *Clone, own []gitconfig.Entry) (entries []gitconfig.Entry, isTrusted bool, err error) {
	p, err := b.openProject(clone.Project)
	if err != nil {
		return nil, false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	repo := b.findRepository(p.workspace)
	err = b.refreshConfig(ctx, p, repo)
	entries = slices.DeleteFunc(gitconfig.ListPortable(p.config, p.workspace), func(e gitconfig.Entry) bool { return strings.HasPrefix(e.Key, "branch.") })
	if isTrusted = repo.gitDir != "" && repo.gitDir == p.record.GitDir; !isTrusted {
		entries = gitconfig.Filter(entries, gitconfig.InertKey)
	}
	return append(entries, gitconfig.Filter(own, cloneKey)...), isTrusted, err
}

// NewWorkspaceManager returns the manager of dir's workspaces. Its Git commands run in the sandbox, unless b is nil.
func (b *Broker) NewWorkspaceManager(dir home.Dir) *workspace.Manager {
	if b == nil {
		return &workspace.Manager{Home: dir, Run: workspace.RunUnconfined}
	}
	path := "PATH=" + b.buildTrustedPath()
	return &workspace.Manager{Home: dir, OnPrune: b.forgetClone, Run: func(ctx context.Context, c workspace.Command) error {
		p, env := b.newProfile(), []string{path, "HOME=" + findUserHome(b.opts.Env)}
		if p.Write, p.Read = c.Write, append(p.Read, c.Read...); c.ReadsUserConfig {
			p.Read, env = append(p.Read, b.userHome), append(env, "XDG_CONFIG_HOME="+expandAgentPath("$XDG_CONFIG_HOME", b.opts.Env))
		}
		argv := c.BuildShellArgv()
		cmd := sandbox.Command(ctx, p, argv[0], argv[1:]...)
		cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Dir, append(env, c.Env...), c.Stdin, c.Stdout, c.Stderr
		return cmd.Run()
	}}
}

// forgetClone drops what b keeps for the clone at root.
func (b *Broker) forgetClone(root string) {
	b.clones.Delete(root)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.projects, root)
	_ = os.RemoveAll(b.getProjectDir(root)) // what remains is used again if the clone is restored
}
