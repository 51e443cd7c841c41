package mcpchan

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern"
)

// busyTimeoutFactor multiplies the inactivity timeout while the hook reports that Claude Code is busy: one command
// may run for ten minutes.
const busyTimeoutFactor = 3

// Turn failures. Their text is posted to the thread.
var (
	errUnseen       = errors.New("Claude Code showed no sign of having seen it (is its channel turned on?)") //nolint:staticcheck // A name.
	errInactive     = errors.New("Claude Code went quiet without an answer")                                 //nolint:staticcheck // A name.
	errSessionEnded = errors.New("the Claude Code session ended")
	errFailed       = errors.New("the model failed; see Claude Code's terminal")
	errCleared      = errors.New("the conversation was cleared or restarted")
	errNoReply      = errors.New("Claude Code finished without a reply") //nolint:staticcheck // A name.
)

// A turn is a message that was written to the session.
type turn struct {
	*postern.Turn
	wake chan struct{}

	// The remaining fields are guarded by sessionActivity.mu.
	lastActivity time.Time // time of the latest session activity
	progress     progress
	skipped      bool // Claude Code became idle once without starting it
	holds        int  // hook calls that wait in its thread
	hasSubagents bool // one was running when Claude Code last stopped
	decided      bool
	outcome      error
	closed       bool // its Serve has returned
	cancelled    bool // because the bridge cancelled it
	resumed      bool // the session called a tool after the answer that ended it
}

type progress int

const (
	written progress = iota
	seen
	touched // with a reaction or an edit
	answered
)

// sessionActivity tracks what the session is doing. Claude Code acknowledges nothing, so the state is inferred
// from tool calls and hook events.
type sessionActivity struct {
	inactivityTimeout time.Duration

	mu sync.Mutex
	// turns are those that the session may be working on. A closed turn stays until the session is idle, so that its
	// calls are not attributed to another.
	turns        []*turn
	reportsIdle  bool                 // the hook reports when the session becomes idle
	busy         bool                 // the session has not been idle since the last prompt
	local        bool                 // a prompt came from elsewhere than Slack since then
	pendingCalls int                  // calls that Postern has yet to answer
	agents       map[string]*subagent // by agent_id
}

// updateActivity runs fn under the lock, and wakes the open turns.
func (w *sessionActivity) updateActivity(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.turns = slices.DeleteFunc(w.turns, func(t *turn) bool { return t.closed && w.remainingTime(t) <= 0 })
	fn()
	for _, t := range w.turns {
		t.notifyChange()
	}
}

// remainingTime returns the time until t's inactivity timeout.
func (w *sessionActivity) remainingTime(t *turn) time.Duration {
	limit := w.inactivityTimeout
	if w.pendingCalls > 0 && !t.cancelled {
		return limit
	}
	if w.busy {
		limit *= busyTimeoutFactor
	}
	return limit - time.Since(t.lastActivity)
}

// recordActivity resets the inactivity timeouts. Work at the terminal does not count for a turn that the session
// skipped.
func (w *sessionActivity) recordActivity() {
	open := slices.ContainsFunc(w.turns, func(t *turn) bool { return !t.closed })
	for _, t := range w.turns {
		passedBy := t.skipped && w.local && t.progress == written
		if !t.cancelled && !passedBy && (!t.closed || !open) {
			t.lastActivity = time.Now()
		}
	}
}

func (w *sessionActivity) beginTurn(source *postern.Turn) *turn {
	t := &turn{Turn: source, wake: make(chan struct{}, 1), lastActivity: time.Now()}
	w.updateActivity(func() {
		w.turns = append(slices.DeleteFunc(w.turns, func(old *turn) bool {
			over := old.closed || old.decided && old.holds == 0
			return over && (old.Session == t.Session && old.User == t.User || old.decided && !old.resumed)
		}), t)
	})
	return t
}

func (w *sessionActivity) endTurn(t *turn, halted bool) {
	w.updateActivity(func() { t.closed, t.cancelled, t.lastActivity = true, halted, time.Now() })
}

// pollTurn returns how long t must still wait, or 0 and its outcome.
func (w *sessionActivity) pollTurn(t *turn) (time.Duration, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch remaining := w.remainingTime(t); {
	case t.decided && t.holds == 0:
		return 0, t.outcome
	case remaining > 0:
		return remaining, nil
	case t.progress == written:
		return 0, errUnseen
	case t.progress == seen:
		return 0, errInactive
	}
	return 0, nil
}

func (t *turn) setOutcome(outcome error) {
	if !t.decided {
		t.decided, t.outcome = true, outcome
		t.notifyChange()
	}
}

// beginCall records a pending call to Postern. Inactivity timeouts are suspended until done is called.
func (w *sessionActivity) beginCall() (done func()) {
	w.updateActivity(func() { w.pendingCalls++ })
	return func() { w.updateActivity(func() { w.pendingCalls--; w.recordActivity() }) }
}

// recordProgress records what the session did in thread. Without the hook, a reply is the only sign that a turn
// has ended.
func (w *sessionActivity) recordProgress(thread *postern.Thread, p progress) {
	w.updateActivity(func() {
		for _, t := range w.turns {
			if t.Channel == thread.Channel && t.Root == thread.Root {
				if t.progress = max(t.progress, p); p == answered && !w.reportsIdle {
					t.setOutcome(nil)
				}
			}
		}
	})
}

// isCancelled reports whether the session's work in a thread was stopped.
func (w *sessionActivity) isCancelled(thread *postern.Thread) (isCancelled bool) {
	w.updateActivity(func() {
		for _, t := range w.turns { // the newest counts
			if t.Channel == thread.Channel && t.Root == thread.Root {
				isCancelled = t.cancelled
			}
		}
	})
	return isCancelled
}

// recordPrompt records that Claude Code has started on prompt.
func (w *sessionActivity) recordPrompt(prompt string) {
	w.updateActivity(func() {
		fromSlack := false
		w.turns = slices.DeleteFunc(w.turns, func(t *turn) bool {
			named := strings.Contains(prompt, `message_id="`+messageID(t.Turn)+`"`)
			if named {
				fromSlack, t.progress = true, max(t.progress, seen)
			}
			return t.cancelled && !named
		})
		w.reportsIdle, w.busy, w.local = true, true, w.local || !fromSlack && !w.isTaskNotification(prompt)
		w.recordActivity()
	})
}

// recordIdle records that Claude Code has finished, or has failed if failure is not nil. An unseen message may be
// next in its queue, and stays open.
func (w *sessionActivity) recordIdle(failure error) {
	w.updateActivity(func() {
		w.reportsIdle = true
		w.recordActivity()
		for _, t := range w.turns {
			switch {
			case t.progress == written:
				t.skipped = true
			case t.hasSubagents && failure == nil:
			case t.progress == seen && failure == nil:
				t.setOutcome(errNoReply)
			default:
				t.setOutcome(failure)
			}
		}
		w.resetIdleState()
	})
}

// failAllTurns ends every turn.
func (w *sessionActivity) failAllTurns(reason error) {
	w.updateActivity(func() {
		for _, t := range w.turns {
			t.setOutcome(reason)
		}
		w.resetIdleState()
	})
}

func (w *sessionActivity) resetIdleState() {
	w.turns = slices.DeleteFunc(w.turns, func(t *turn) bool { return t.closed || t.decided })
	w.busy, w.local = slices.ContainsFunc(w.turns, func(t *turn) bool { return t.hasSubagents }), false
}

// notifyChange wakes the turn's Serve.
func (t *turn) notifyChange() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// A cause identifies the turns that may have caused a tool call.
type cause struct {
	only       *turn             // set if nothing else can be the cause
	candidates []*postern.Thread // else, the threads that may be
	stopped    bool              // all of those were stopped
}

func (t *turn) isOpen() bool { return !t.closed && !t.decided }

// findOnlyTurn returns the turn that is the only possible cause of the main agent's work, or nil.
func (w *sessionActivity) findOnlyTurn() *turn {
	if len(w.turns) == 1 && !w.local && w.turns[0].isOpen() {
		return w.turns[0]
	}
	return nil
}

// findCause returns the cause of a call by the subagent agent, or by the main agent if that is "".
func (w *sessionActivity) findCause(agent string) (c cause) {
	w.updateActivity(func() {
		w.busy = w.reportsIdle
		c.stopped = len(w.turns) > 0 && !w.local
		for _, t := range w.turns {
			c.candidates, c.stopped = append(c.candidates, t.Thread), c.stopped && t.cancelled
			t.resumed = t.decided
		}
		if c.only = w.findOnlyTurn(); agent == "" {
			return
		}
		origin := w.findSubagent(agent)
		if c.only = origin.only; c.only != nil && c.only.isOpen() {
			return
		}
		// A subagent can outlive the turn that started it.
		c.only = nil
		for _, t := range origin.candidates {
			c.candidates = append(c.candidates, t.Thread)
		}
	})
	return c
}

// holdTurn keeps t open until release is called, since ending it would withdraw its card.
func (w *sessionActivity) holdTurn(t *turn) (release func()) {
	w.updateActivity(func() { t.holds++ })
	return func() { w.updateActivity(func() { t.holds--; t.notifyChange() }) }
}

// listRoots returns the threads of channel that the session may be working on.
func (w *sessionActivity) listRoots(channel string) (roots []string) {
	w.updateActivity(func() {
		for _, t := range w.turns {
			if t.Channel == channel && !slices.Contains(roots, t.Root) {
				roots = append(roots, t.Root)
			}
		}
	})
	return roots
}

// isOnlyThread reports whether the session has tracked turns, and all of them belong to thread and its user.
func (w *sessionActivity) isOnlyThread(thread *postern.Thread) (only bool) {
	w.updateActivity(func() {
		only = len(w.turns) > 0 && !slices.ContainsFunc(w.turns, func(t *turn) bool {
			return t.Channel != thread.Channel || t.Root != thread.Root || t.User != thread.User
		})
	})
	return only
}
