package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/profile"
	"github.com/postern/postern/acpchan/internal/transport"
	"github.com/postern/postern/internal/format"
)

const (
	// methodPing is an extension method. Any response, such as "method not found", shows that the agent is alive.
	methodPing = "_postern/ping"
	// hangChecks is the number of silent intervals that make up Config.HangTimeoutMs.
	hangChecks = 4
)

// acquireProcess returns the agent's process, which the caller must release. If there is none
// that takes new work, it launches one once the back-off has elapsed.
func (a *Agent) acquireProcess(ctx context.Context) (*process, error) {
	if err := a.processLock.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer a.processLock.Release(1)
	if a.commandCtx.Err() != nil {
		return nil, postern.ErrShutdown
	}
	if p := a.process; p != nil {
		if p.tryAcquire() {
			return p, nil
		}
		if time.Since(p.startedAt) > time.Minute {
			a.failures = 0
		}
		if a.process = nil; p.IsBroken() {
			a.backOff(p.ExitError())
		}
	}
	if time.Now().Before(a.retryAt) {
		return nil, a.failure
	}
	p, err := a.launchProcess(a.commandCtx)
	if err == nil && a.routedName != "" && a.profile.Name == "" {
		if reported := profile.Detect([]string{p.Info.Name}).Name; reported != "" {
			p.Stop()
			err = fmt.Errorf(`its command runs %s, which would not ask for permission; add "name": %[1]q to its settings`, reported)
		}
	}
	if err != nil {
		a.backOff(err)
		return nil, err
	}
	a.process, p.userCount = p, 1
	a.tasks.Go(p.superviseUntilExit)
	return p, nil
}

// backOff records a failure. The first retry is immediate; later delays double from a second to a minute.
func (a *Agent) backOff(failure error) {
	wait := min(time.Second<<min(a.failures, 7)/2, time.Minute).Truncate(time.Second)
	a.failure, a.failures, a.retryAt = failure, a.failures+1, time.Now().Add(wait)
	a.log.Warn("the agent is down; it restarts on the next message", "error", failure, "wait", wait)
}

// tryAcquire counts one more user, unless p takes no new work.
func (p *process) tryAcquire() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isRetired || p.IsBroken() {
		return false
	}
	p.userCount++
	return true
}

func (p *process) releaseUser() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.userCount, p.releasedAt = p.userCount-1, time.Now(); p.userCount == 0 && p.isRetired {
		p.Terminate()
	}
}

// markRetired sends new work to another process, and terminates p once its last user has released it. The caller is a user.
func (p *process) markRetired(reason string) {
	p.agent.log.Warn("the agent is replaced, and ended once no turn needs it", "reason", reason)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isRetired = true
}

// stopIfIdle terminates p if it has had no user for timeout.
func (p *process) stopIfIdle(timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.userCount == 0 && time.Since(p.releasedAt) > timeout {
		p.isRetired = true
		p.Terminate()
	}
}

// superviseUntilExit terminates p when it hangs, when the Agent closes, and, under a router, when it is idle. It returns once p has exited.
//
// A process hangs if it owes a response, writes nothing and ignores a ping. Intervals are counted, not timed, so that a
// pause of this process does not look like one of the agent.
func (p *process) superviseUntilExit() {
	a := p.agent
	ctx, cancel := context.WithCancel(a.commandCtx)
	defer cancel()
	defer p.Stop()
	// An unknown agent may ignore unknown methods. Its silence counts only if it has answered a ping.
	var answersPings atomic.Bool
	sendPing := func() {
		a.tasks.Go(func() {
			_, err := transport.Request[object](ctx, p.Process, methodPing, object{})
			if _, isResponse := errors.AsType[transport.AgentError](err); isResponse || err == nil {
				answersPings.Store(true)
			}
		})
	}
	if answersPings.Store(a.profile.Name != ""); a.profile.Name == "" {
		sendPing()
	}
	hangTimeout, idleTimeout := durationOrDefault(a.cfg.HangTimeoutMs, DefaultHangTimeout), durationOrDefault(a.cfg.IdleMs, DefaultIdleTimeout)
	ticker := time.NewTicker(hangTimeout / hangChecks)
	defer ticker.Stop()
	for silentCount, lastReadCount := 0, int64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-p.Done():
			return
		case <-ticker.C:
		}
		if a.routedName != "" {
			p.stopIfIdle(idleTimeout)
		}
		if readCount := p.CountMessages(); readCount != lastReadCount || p.openRequests.Load() == 0 || !answersPings.Load() {
			silentCount, lastReadCount = 0, readCount
		} else if silentCount++; silentCount == 1 {
			sendPing()
		} else if silentCount >= hangChecks {
			p.Abort(fmt.Errorf("the agent did not respond for %s, and was ended", format.Duration(hangTimeout)))
			return
		}
	}
}

func (a *Agent) restartProcess(ctx context.Context, _ postern.Call) (string, error) {
	if err := a.processLock.Acquire(ctx, 1); err != nil {
		return "", context.Cause(ctx)
	}
	if a.process != nil {
		a.process.Stop()
	}
	a.process, a.failures, a.retryAt = nil, 0, time.Time{}
	a.processLock.Release(1)
	p, err := a.acquireProcess(ctx)
	if err != nil {
		return "", err
	}
	defer p.releaseUser()
	return cmp.Or(p.Info.Name, "The agent") + " has been restarted.", nil
}
