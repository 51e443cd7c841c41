package acpchan

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/threadtools"
	"github.com/postern/postern/policy"
)

// A turn takes more than one prompt if a call is denied, since ACP has no field for a reason and some agents end
// their prompt at a denial, and if its session is closed while it waits for an approval.

const (
	// maxContinuations bounds the prompts that follow denials without a reason.
	maxContinuations = 10
	maxQuotedBytes   = 2000
)

// continuation is the state of a turn between its prompts. turn.mu guards it.
type continuation struct {
	interruptPrompt context.CancelFunc // of the running prompt, or nil
	isInterrupted   bool
	waits           map[*approvalWait]bool   // that the running prompt waits for
	suspended       []*approvalWait          // when the running prompt was interrupted
	approved        map[string]*approvalWait // that the agent is told to repeat, by digest
	denials         []string                 // that the next prompt reports
	hasReason       bool                     // one of denials has a person's reason
	isSilent        bool                     // the agent has done nothing since the last denial
	deniedDigests   map[string]bool
}

// An approvalWait is one authorization, which may outlast the permission request that began it.
type approvalWait struct {
	action policy.Action
	digest string
	cancel context.CancelFunc
	// These are closed when its session closes, when people have approved it after that, when the
	// agent has asked again, and when err is set.
	suspended, approved, repeated, done chan struct{}
	err                                 error
}

// authorizeCall is authorizeAction for a permission request. It returns context.Canceled if the prompt is interrupted first.
func (t *turn) authorizeCall(ctx context.Context, action policy.Action) error {
	digest, _ := action.Digest() // Authorize reports the error
	t.mu.Lock()
	c := &t.continuation
	w := c.approved[digest]
	if delete(c.approved, digest); w != nil {
		close(w.repeated)
		t.mu.Unlock()
		<-w.done
		return w.err
	}
	w = t.startAuthorization(action, digest)
	t.mu.Unlock()
	select {
	case <-w.done:
	case <-w.suspended:
	case <-ctx.Done():
	}
	t.mu.Lock()
	if delete(c.waits, w); background.IsClosed(w.suspended) {
		t.mu.Unlock()
		return context.Canceled
	}
	t.mu.Unlock()
	w.cancel()
	<-w.done
	if errors.Is(w.err, postern.ErrDenied) && ctx.Err() == nil {
		t.recordDenial(w)
	}
	return w.err
}

// startAuthorization authorizes action in a goroutine. If it is suspended, its approval is checked and
// consumed only once the agent has asked again. The caller holds t.mu.
func (t *turn) startAuthorization(action policy.Action, digest string) *approvalWait {
	w := &approvalWait{action: action, digest: digest, suspended: make(chan struct{}), approved: make(chan struct{}), repeated: make(chan struct{}), done: make(chan struct{})}
	ctx := authflow.WithWaitHooks(t.ctx, authflow.WaitHooks{
		BeforeAsk: func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			if !background.IsClosed(w.suspended) {
				t.continuation.waits[w] = true
				t.agent.checkSessionLimit()
			}
		},
		AfterApproval: func(ctx context.Context) error {
			t.mu.Lock()
			delete(t.continuation.waits, w)
			isSuspended := background.IsClosed(w.suspended) && !background.IsClosed(w.approved)
			t.mu.Unlock()
			if !isSuspended {
				return nil
			}
			close(w.approved)
			select {
			case <-w.repeated:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		},
	})
	ctx, w.cancel = context.WithCancel(ctx)
	t.tasks.Go(func() {
		defer close(w.done)
		defer w.cancel()
		w.err = t.authorizeAction(ctx, action)
	})
	return w
}

func (t *turn) describeCall(action policy.Action) string {
	return action.Tool + " " + threadtools.TruncateBytes(threadtools.FormatJSON(action.Args), maxQuotedBytes)
}

// recordDenial keeps a denial for the next prompt. One with a reason interrupts the running prompt, so that
// the agent does nothing more before it has read that.
func (t *turn) recordDenial(w *approvalWait) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := &t.continuation
	hasReason := postern.DenialReason(w.err) != "" || errors.Is(w.err, approvals.ErrFileMention) && !c.deniedDigests[w.digest]
	// An agent that repeats a denied call is not prompted again. After an expiry the thread is offered "Ask again".
	if c.isSilent = !c.deniedDigests[w.digest] && !errors.Is(w.err, postern.ErrApprovalExpired); !c.isSilent && !hasReason {
		return
	}
	if !c.hasReason && len(c.denials) >= maxContinuations {
		c.denials = c.denials[1:]
	}
	c.deniedDigests[w.digest], c.denials = true, append(c.denials, fmt.Sprintf("%s: %s", t.describeCall(w.action), w.err))
	if c.hasReason = c.hasReason || hasReason; hasReason && c.interruptPrompt != nil {
		c.isInterrupted = true
		c.interruptPrompt()
	}
}

// suspendPrompt interrupts the prompt if all that it does is to wait for people, and reports whether it did.
func (t *turn) suspendPrompt() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := &t.continuation
	runningCount := 0
	for _, call := range t.calls {
		if !call.finished && call.allowed != nil {
			runningCount++
		}
	}
	if len(c.waits) == 0 || len(c.waits) != t.requests || runningCount+len(t.terminals) > 0 || c.isInterrupted || c.interruptPrompt == nil {
		return false
	}
	c.isInterrupted = true
	c.interruptPrompt()
	for w := range c.waits {
		close(w.suspended)
		c.suspended = append(c.suspended, w)
	}
	clear(c.waits)
	return true
}

// runPrompts sends prompt, and then those that continue it. It returns the stop reason of the last.
func (s *session) runPrompts(t *turn, prompt []block) (reason string, err error) {
	c := &t.continuation
	c.waits, c.approved, c.deniedDigests = map[*approvalWait]bool{}, map[string]*approvalWait{}, map[string]bool{}
	for silentCount := 0; ; {
		promptCtx, interrupt := context.WithCancel(t.ctx)
		t.mu.Lock()
		t.promptCtx, c.interruptPrompt = promptCtx, interrupt
		t.mu.Unlock()
		reason, err = s.sendPrompt(promptCtx, t, prompt)
		t.mu.Lock()
		isInterrupted, isSilent, suspended := c.isInterrupted, c.isSilent, c.suspended
		c.interruptPrompt, c.isInterrupted, c.suspended = nil, false, nil
		t.mu.Unlock()
		interrupt()
		if silentCount++; t.ctx.Err() != nil || !isInterrupted && (!isSilent || err != nil || reason != "end_turn" && reason != "cancelled" || silentCount > maxContinuations) {
			return reason, err
		}
		if len(suspended) > 0 || isInterrupted && s.agent.profile.ReopenAfterCancel {
			s.closeSession(t.ctx)
		}
		if len(suspended) > 0 {
			s.releaseProcess()
			t.waitForDecisions(suspended)
		}
		text := t.takeContinuationText()
		if text == "" || t.ctx.Err() != nil {
			return "end_turn", nil
		}
		if prompt, err = s.reopenForPrompt(t, text); err != nil {
			return "", interruptedError{errors.New("its session could not be opened again: " + err.Error())}
		}
	}
}

// waitForDecisions returns once people have decided each of the suspended authorizations.
func (t *turn) waitForDecisions(suspended []*approvalWait) {
	for _, w := range suspended {
		select {
		case <-w.approved:
			t.mu.Lock()
			t.continuation.approved[w.digest] = w
			t.mu.Unlock()
		case <-w.done:
			if w.err != nil {
				t.recordDenial(w)
			}
		}
	}
}

// takeContinuationText returns what the agent has yet to be told, or "".
func (t *turn) takeContinuationText() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := &t.continuation
	var text strings.Builder
	for _, w := range c.approved {
		fmt.Fprintf(&text, "This call was interrupted while it waited for approval, and is now approved. Make it again with exactly the same arguments: %s\n", t.describeCall(w.action))
	}
	for _, denial := range c.denials {
		fmt.Fprintf(&text, "This call did not run. Do not repeat it or work around it: %s\n", denial)
	}
	if c.denials, c.hasReason, c.isSilent, t.paragraph = nil, false, false, true; text.Len() == 0 {
		return ""
	}
	return text.String() + "Continue with the task, or say what is left undone."
}

// reopenForPrompt returns the prompt for text, on the turn's session or, if that cannot be restored, on a new one.
func (s *session) reopenForPrompt(t *turn, text string) ([]block, error) {
	if s.process == nil || s.process.IsBroken() {
		s.turn.Store(nil) // so that replayed history is not posted
		defer s.turn.Store(t)
		if err := s.ensureOpenIn(t.ctx, t.Thread, t.dir); err != nil {
			return nil, err
		}
	}
	var prompt []block
	if !s.record.HasPrompted {
		prompt = s.buildPrompt(t.ctx, t.Turn)
	}
	return s.agent.endPrompt(append(prompt, textBlock("[Slack] "+s.formatKeyLine()+text))), s.markPrompted(t.ctx, t.Thread)
}
