package acpchan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/background"
)

// maxUnrestorableSessions replaces DefaultMaxOpenSessions for an agent that cannot restore a session, since closing one loses its context.
const maxUnrestorableSessions = 1000

func (a *Agent) getSessionLimit() int {
	if a.canRestore.Load() {
		return cmp.Or(a.cfg.MaxOpenSessions, DefaultMaxOpenSessions)
	}
	return cmp.Or(a.cfg.MaxOpenSessions, maxUnrestorableSessions)
}

// checkSessionLimit makes closeUnusedSessions run soon, if there may be too many sessions. It does not block.
func (a *Agent) checkSessionLimit() {
	if int(a.sessionCount.Load()) > a.getSessionLimit() {
		background.TrySend(a.sessionsChanged)
	}
}

// superviseSessions calls closeUnusedSessions at intervals and after checkSessionLimit, until the Agent closes.
func (a *Agent) superviseSessions() {
	const minInterval = 100 * time.Millisecond
	idleTimeout := durationOrDefault(a.cfg.IdleMs, DefaultIdleTimeout)
	ticker := time.NewTicker(idleTimeout / 4)
	defer ticker.Stop()
	for {
		select {
		case <-a.commandCtx.Done():
			return
		case <-ticker.C:
		case <-a.sessionsChanged:
			time.Sleep(minInterval)
		}
		a.closeUnusedSessions(idleTimeout)
	}
}

// closeUnusedSessions closes the sessions that have been idle for idleTimeout. Of those that are idle or wait for an
// approval it keeps the newest getSessionLimit, and closes idle ones first.
func (a *Agent) closeUnusedSessions(idleTimeout time.Duration) {
	type unusedSession struct {
		*session
		key      string
		lastUsed time.Time
	}
	var idle, waiting []unusedSession
	a.mu.Lock()
	all := maps.Clone(a.sessions)
	a.mu.Unlock()
	for key, s := range all {
		s.mu.Lock()
		unused, isInUse := unusedSession{s, key, s.lastUsed}, s.isInUse
		s.mu.Unlock()
		if t := s.turn.Load(); !isInUse {
			idle = append(idle, unused)
		} else if t != nil && t.isWaitingForApproval() && a.canRestore.Load() {
			waiting = append(waiting, unused)
		}
	}
	for _, sessions := range [][]unusedSession{idle, waiting} {
		slices.SortFunc(sessions, func(a, b unusedSession) int { return a.lastUsed.Compare(b.lastUsed) })
	}
	excessCount := len(idle) + len(waiting) - a.getSessionLimit()
	for _, s := range idle {
		if excessCount <= 0 && time.Since(s.lastUsed) <= idleTimeout || !s.busy.TryAcquire(1) {
			continue
		}
		s.closeSession(a.commandCtx)
		a.mu.Lock()
		if excessCount--; s.refCount == 0 {
			delete(a.sessions, s.key)
			a.sessionCount.Add(-1)
		}
		a.mu.Unlock()
		s.busy.Release(1)
	}
	for _, s := range waiting {
		if t := s.turn.Load(); excessCount > 0 && t != nil && t.suspendPrompt() {
			excessCount--
		}
	}
}

func (t *turn) isWaitingForApproval() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.continuation.waits) > 0
}
