package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/acp-go-sdk"
	"golang.org/x/sync/semaphore"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/transport"
	"github.com/postern/postern/internal/workspace"
)

// A session is the agent's side of one thread.
type session struct {
	agent     *Agent
	turn      atomic.Pointer[turn]
	requester atomic.Pointer[requester] // set while the session is being opened
	late      lateText
	usage     pendingUsage
	refCount  int // guarded by agent.mu

	busy      *semaphore.Weighted // held by a turn or a command; guards this group
	process   *process
	held      *process // acquired by the holder of busy, or nil
	id, dir   string
	openedAt  time.Time
	owner     string // random ID of this opening, to detect another process's
	key       string // identifies the session to shared context tools
	record    sessionRecord
	clone     *workspace.Workspace // nil if the thread works in place
	retryNote string               // the result of reportEarlierRuns for the running turn

	mu        sync.Mutex
	thread    *postern.Thread // of its last use
	lastUsed  time.Time
	isInUse   bool // by a turn or a command
	commands  []command
	selectors map[string]*selector // by category
}

// acquireSession locks t's session and loads its record. If that is invalid, it returns errInvalidRecord, unless
// discardInvalid is set.
func (a *Agent) acquireSession(ctx context.Context, t *postern.Thread, discardInvalid bool) (*session, error) {
	a.mu.Lock()
	s := a.sessions[t.Session]
	if s == nil {
		s = &session{agent: a, busy: semaphore.NewWeighted(1)}
		a.sessions[t.Session] = s
		a.sessionCount.Add(1)
	}
	s.refCount++
	a.mu.Unlock()
	if err := s.busy.Acquire(ctx, 1); err != nil {
		s.decrementRefCount()
		return nil, context.Cause(ctx)
	}
	s.mu.Lock()
	s.thread, s.lastUsed, s.isInUse = t, time.Now(), true
	s.mu.Unlock()
	text, err := t.Recall(ctx, recordKey)
	if err == nil {
		if s.record, err = decodeRecord(text); discardInvalid {
			err = nil
		}
	}
	if err != nil {
		s.releaseResources()
		return nil, err
	}
	return s, nil
}

func (s *session) releaseResources() {
	s.releaseProcess()
	s.mu.Lock()
	s.lastUsed, s.isInUse = time.Now(), false
	s.mu.Unlock()
	s.closeWorkspace()
	s.busy.Release(1)
	s.decrementRefCount()
	s.agent.checkSessionLimit()
}

func (s *session) releaseProcess() {
	if s.held != nil {
		s.held.releaseUser()
		s.held = nil
	}
}

func (s *session) decrementRefCount() {
	s.agent.mu.Lock()
	defer s.agent.mu.Unlock()
	s.refCount--
}

func (a *Agent) resolveWorkingDir(channel string, m sessionRecord) string {
	return cmp.Or(a.cfg.Projects[m.Project], a.cfg.Channels[channel], a.cfg.Dir)
}

// ensureOpen reuses, restores or creates the agent's session. The caller stores the record.
func (s *session) ensureOpen(ctx context.Context, t *postern.Thread) error {
	dir, err := s.openWorkspace(ctx, t)
	if err != nil {
		return err
	}
	return s.ensureOpenIn(ctx, t, dir)
}

// ensureOpenIn is ensureOpen for a workspace that is open.
func (s *session) ensureOpenIn(ctx context.Context, t *postern.Thread, dir string) error {
	s.releaseProcess()
	p, err := s.agent.acquireProcess(ctx)
	if s.held = p; err != nil {
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
	}
	if s.process == p && s.dir == dir && s.owner == s.record.Owner {
		return nil
	}
	s.closeSession(ctx)
	asking := &requester{ctx, t}
	s.requester.Store(asking)
	defer s.requester.Store(nil)
	ctx = context.WithValue(ctx, requesterKey{}, asking)
	if err = s.openOnProcess(ctx, p, dir); transport.NeedsSignIn(err) {
		if err = p.signIn(asking); err == nil {
			err = s.openOnProcess(ctx, p, dir)
		}
	}
	if err == nil {
		err = s.restoreChoices(ctx)
	}
	if err == nil {
		return nil
	}
	s.closeSession(ctx)
	if errors.Is(err, errSetupTimeout) {
		p.markRetired("it opened no session")
	}
	if ctx.Err() != nil || p.IsBroken() || errors.Is(err, errSetupTimeout) {
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
	}
	return fmt.Errorf("no session could be opened: %w", err)
}

func (s *session) openOnProcess(ctx context.Context, p *process, dir string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, setupTimeout, errSetupTimeout)
	defer cancel()
	if err := s.agent.checkOwnSettings(dir); err != nil {
		return err
	}
	meta := object{}
	maps.Copy(meta, s.agent.profile.Meta)
	bot, err := s.agent.bridge.Ready(ctx)
	if err != nil {
		return err
	}
	params := object{"cwd": dir, "mcpServers": s.agent.tools.Load().registerSession(s, p, bot.Team, meta), "_meta": meta}
	if !s.agent.profile.SharesTools {
		return s.restoreOrCreate(ctx, p, dir, params)
	}
	return p.openWithSharedTools(ctx, dir, func(first bool) error {
		if !first {
			params["mcpServers"] = []object{}
		}
		return s.restoreOrCreate(ctx, p, dir, params)
	})
}

func (s *session) restoreOrCreate(ctx context.Context, p *process, dir string, params object) error {
	m := &s.record
	var restores []string
	if m.ID != "" && m.Dir == dir && m.HasPrompted {
		if p.Capabilities.Session.Resume != nil {
			restores = append(restores, acp.AgentMethodSessionResume)
		}
		if p.Capabilities.Load {
			restores = append(restores, acp.AgentMethodSessionLoad)
		}
	}
	for _, method := range restores {
		restore := maps.Clone(params)
		restore["sessionId"] = m.ID
		if s.attachProcess(p, m.ID, dir) != nil {
			break
		}
		answer, err := sendRequest[sessionResponse](ctx, p, method, restore)
		if err == nil {
			s.initState(answer)
			return nil
		}
		s.detachProcess()
		if _, refused := errors.AsType[transport.AgentError](err); !refused || transport.NeedsSignIn(err) {
			return err
		}
		s.agent.log.Warn("the agent could not restore a session", "method", method, "error", err)
	}
	defer p.expectSession()()
	answer, err := sendRequest[sessionResponse](ctx, p, acp.AgentMethodSessionNew, params)
	if err == nil {
		err = s.attachProcess(p, answer.ID, dir)
	}
	if err == nil {
		m.ID, m.Dir, m.HasPrompted = answer.ID, dir, false
		s.initState(answer)
	}
	return err
}

// expectSession buffers the commands announced for unknown sessions until done is called.
func (p *process) expectSession() (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opening++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.opening--; p.opening == 0 {
			clear(p.earlyCommands)
		}
	}
}

func (s *session) attachProcess(p *process, id, dir string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if id == "" || p.sessions[id] != nil {
		return errors.New("the agent gave the session no id of its own, so threads could not be kept apart")
	}
	p.sessions[id] = s
	s.late.resetOrigin()
	s.process, s.id, s.dir = p, id, dir
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands, s.selectors = p.earlyCommands[id], map[string]*selector{}
	delete(p.earlyCommands, id)
	return nil
}

func (s *session) detachProcess() {
	if p := s.process; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.sessions, s.id)
		s.process = nil
	}
}

// closeSession closes the agent's session, which can be restored later.
func (s *session) closeSession(ctx context.Context) {
	p := s.process
	s.detachProcess()
	s.agent.tools.Load().revokeCredentials(s)
	if p != nil && p.Capabilities.Session.Close != nil && !p.IsBroken() {
		ctx, cancel := context.WithTimeout(ctx, cancelGrace)
		defer cancel()
		_, _ = sendRequest[object](ctx, p, acp.AgentMethodSessionClose, object{"sessionId": s.id}) // it is not used again either way
	}
}
