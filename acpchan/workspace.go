package acpchan

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/workspace"
)

// The values of Config.Workspace.
const (
	workspaceThread = "thread"
	workspaceShared = "shared"
)

func (c Config) validateWorkspace() error {
	if c.Workspace != "" && c.Workspace != workspaceThread && c.Workspace != workspaceShared {
		return fmt.Errorf("invalid workspace %q: expected %q or %q", c.Workspace, workspaceThread, workspaceShared)
	}
	if len(c.Setup) > 0 && strings.TrimSpace(c.Setup[0]) == "" {
		return errors.New(`setup must begin with a program, as in ["npm", "ci"]`)
	}
	var err error
	for _, pattern := range c.Include {
		err = errors.Join(err, workspace.ValidateInclude(pattern))
	}
	return err
}

// getWorkspaceOwner returns the agent name under which a's workspaces are kept. It is empty for
// the agent that serves the home alone, or once did.
func (a *Agent) getWorkspaceOwner() string {
	return strings.TrimPrefix(admin.Of(a.bridge).Routes.GetScope(a.routedName), "@")
}

// prepareCloneDir returns the directory of a's clones for the sandbox of a new process, or "" if there is none.
func (a *Agent) prepareCloneDir() string {
	if a.cfg.Workspace != workspaceShared {
		_ = os.MkdirAll(workspace.GetAgentDir(a.sandbox.workspaces.Home, a.getWorkspaceOwner()), 0o700) // a thread that needs it reports the error
	}
	dir := workspace.GetAgentDir(a.sandbox.workspaces.Home, a.getWorkspaceOwner())
	info, err := os.Stat(dir)
	if a.sandbox.cloneDir.Store(&info); err != nil {
		return ""
	}
	return dir
}

// findWorkspace returns the workspace of a thread with that record, and the working directory
// relative to its root. If that directory is in no repository, spec.Project is empty.
func (a *Agent) findWorkspace(t *postern.Thread, record sessionRecord) (spec workspace.Spec, subdir string) {
	dir := a.resolveWorkingDir(t.Channel, record)
	resolved := secretfiles.ResolvePath(dir)
	spec = workspace.Spec{Agent: a.getWorkspaceOwner(), Session: t.Session, Project: secretfiles.FindRepository(resolved).Root, Include: a.cfg.Include}
	if userHome, err := os.UserHomeDir(); spec.Project == "" || err == nil && secretfiles.IsWithin(secretfiles.ResolvePath(userHome), spec.Project) {
		return workspace.Spec{InPlace: true}, ""
	}
	subdir, _ = filepath.Rel(spec.Project, resolved) // both are absolute
	// A thread keeps the directory in which its session began.
	spec.InPlace = record.Workspace != spec.ID() && (a.cfg.Workspace == workspaceShared || t.DM && a.isOwner(t.User) || record.ID != "" && record.Dir == dir)
	return spec, subdir
}

// openWorkspace opens the thread's private clone, if it has one, until s is released. It returns the agent's working directory.
func (s *session) openWorkspace(ctx context.Context, t *postern.Thread) (dir string, err error) {
	a := s.agent
	s.closeWorkspace()
	spec, subdir := a.findWorkspace(t, s.record)
	if spec.InPlace {
		return a.resolveWorkingDir(t.Channel, s.record), nil
	}
	if s.clone, err = a.sandbox.workspaces.Open(ctx, spec); err == nil {
		err = s.clone.MakeDir(subdir)
	}
	if err != nil {
		return "", explainWorkspaceError(ctx, "the thread's workspace cannot be prepared", err)
	}
	if s.clone.Origin != workspace.OriginExisting {
		s.closeSession(ctx) // the agent may still have the deleted directory open
	}
	if mounted := a.sandbox.cloneDir.Load(); mounted != nil {
		if info, err := os.Stat(filepath.Dir(s.clone.Path)); err == nil && !os.SameFile(info, *mounted) && a.sandbox.cloneDir.CompareAndSwap(mounted, nil) {
			_, _ = a.restartProcess(ctx, postern.Call{}) // opening the session reports a failure
		}
	}
	notice := s.describeOrigin()
	if notice != "" || s.record.Workspace != s.clone.ID {
		s.record.Workspace, s.record.WorkspaceInstance, s.record.WorkspaceNote = s.clone.ID, s.clone.Instance, notice
		if notice != "" {
			err = t.Notify(ctx, notice)
		}
		if err = errors.Join(err, s.saveRecord(ctx, t)); err != nil {
			return "", fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
		}
	}
	return filepath.Join(s.clone.Path, subdir), nil
}

func (s *session) closeWorkspace() {
	if s.clone != nil {
		s.clone.Close()
		s.clone = nil
	}
}

// removeUnusedClone removes the clone of a job's run that has posted and changed nothing, since no reply can continue it.
func (s *session) removeUnusedClone(ctx context.Context, t *postern.Thread) {
	if s.clone == nil {
		return
	}
	var isRemoved bool
	isUnopened, err := admin.Of(s.agent.bridge).Executor.Delivery.IsThreadUnopened(ctx, state.Address{Channel: t.Channel, Root: t.Root})
	if isUnopened {
		s.closeSession(ctx)
		isRemoved, err = s.clone.RemoveIfUnchanged(ctx)
	}
	if isRemoved {
		s.record.Workspace = ""
		err = errors.Join(err, s.saveRecord(ctx, t))
	}
	if err != nil {
		s.agent.log.Warn("cannot remove the workspace of a job's run", "path", s.clone.Path, "error", err)
	}
}

// explainWorkspaceError returns the error of a turn whose prompt was not sent. On a full disk the message is kept.
func explainWorkspaceError(ctx context.Context, what string, err error) error {
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, context.Cause(ctx))
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w: %s, since the disk is full; no work is lost, and `postern workspace prune` frees space", postern.ErrUnavailable, what)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// describeOrigin returns what the thread must be told about its clone, which has just been opened, or "".
func (s *session) describeOrigin() string {
	w := s.clone
	isReplaced := s.record.Workspace == w.ID && s.record.WorkspaceInstance != w.Instance
	switch {
	case w.OrphanPath != "":
		return "This host has no record of this thread's workspace, so it starts again from the project's HEAD. The earlier files are in " + w.OrphanPath + "."
	case isReplaced && w.Origin == workspace.OriginCreated:
		return "This thread's workspace is not on this host, so it starts again from the project's HEAD. Work that was not pushed stays on the host where it was done."
	case isReplaced:
		return "This thread has worked on another host since it last used this workspace. Work that was not pushed from there is not here."
	case w.Origin == workspace.OriginRecovered:
		return "This thread's workspace had been deleted. It is restored from its last snapshot, with its commits, but without the files that Git ignores."
	case w.Origin == workspace.OriginRestored:
		return "This thread's workspace had been removed while it was idle. It is restored with its commits and changes."
	}
	return ""
}

// describeWorkspace returns the lines of a prompt about the thread's files.
func (s *session) describeWorkspace() (lines string) {
	if w := s.clone; w != nil && !s.record.HasPrompted {
		lines = fmt.Sprintf("You work in %s, this thread's private clone of %s, which began on the branch %s. Use paths in the clone only.\n", w.Path, w.Project, w.GetBranch())
	}
	for _, note := range []string{s.record.WorkspaceNote, s.retryNote} {
		if note != "" {
			lines += note + "\n"
		}
	}
	return lines
}

// pruneIdleWorkspaces removes a's idle workspaces until a is closed.
func (a *Agent) pruneIdleWorkspaces() {
	timeout := durationOrDefault(a.cfg.WorkspaceIdleMs, workspace.DefaultIdleTimeout)
	for delay := min(timeout/4, time.Minute); ; delay = min(timeout/4, time.Hour) {
		select {
		case <-a.commandCtx.Done():
			return
		case <-time.After(delay):
		}
		owner := a.getWorkspaceOwner()
		pruned, err := a.sandbox.workspaces.Prune(a.commandCtx, func(r workspace.Record) bool { return r.Agent == owner && time.Since(r.UsedAt) > timeout })
		for _, r := range pruned {
			a.log.Info("removed an idle workspace", "path", r.Path, "saved", r.SavedRef)
		}
		if err != nil && a.commandCtx.Err() == nil {
			a.log.Warn("cannot remove an idle workspace", "error", err)
		}
	}
}
