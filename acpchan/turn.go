package acpchan

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/transport"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/policy"
)

const (
	// cancelGrace is how long the agent has to end a cancelled prompt.
	cancelGrace = 3 * time.Second
	// maxRequests bounds the requests that one turn has open.
	maxRequests = 64
)

var errTurnEnded = errors.New("the turn has ended")

// A turn is one prompt.
type turn struct {
	*postern.Turn
	agent     *Agent
	dir       string
	files     turnFiles
	scope     *broker.Scope   // nil without a broker
	bridgeCtx context.Context // the bridge's context, for writes to Slack
	ctx       context.Context // ends with the prompt, or to cancel it
	abort     context.CancelCauseFunc
	tasks     sync.WaitGroup // requests from the agent, and queued jobs

	mu                  sync.Mutex
	ended               bool
	promptCtx           context.Context // of the latest prompt
	continuation        continuation
	requests            int
	stream              *postern.Stream
	written             int
	paragraph           bool      // the next text follows a tool call, a thought or another message
	messageID           string    // of the latest text, if the agent sends ids
	lastTextAt          time.Time // when that text arrived
	hasReportedLateCall bool
	callBytes           int  // retained by calls
	shown               bool // something has been posted to the thread
	progress            progressView
	calls               map[string]*toolCall
	served              map[string]int // calls of the context tools that the agent has yet to report
	jobs                []func()
	jobsRunning         bool
	fileBytes           int
	terminals           map[string]*terminal
}

var stopReasons = map[string]string{
	"max_tokens":        "The agent stopped at its limit on length. Ask it to go on.",
	"max_turn_requests": "The agent stopped at its limit on steps in one turn. Ask it to go on.",
	"refusal":           "The agent declined to go on with that.",
	"cancelled":         "The agent cancelled this turn.",
}

// serveTurn prompts the agent with message. It calls endPreparation first.
func (s *session) serveTurn(ctx context.Context, message *postern.Turn, endPreparation func() error) error {
	line, err := s.parseAgentCommand(message)
	if err != nil {
		return message.Notify(ctx, "That command was not run: "+err.Error()+".")
	}
	if err := s.beginCloneTurn(ctx, message); err != nil {
		return err
	}
	prompt := []block{textBlock(line)} // an agent sees a command only at the very start
	if line == "" {
		prompt = s.buildPrompt(ctx, message)
	}
	if err := s.markPrompted(ctx, message.Thread); err != nil {
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
	} else if err := endPreparation(); err != nil {
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
	}
	if mode := s.getSelector(categoryMode).current; s.agent.profile.AsksFirst && mode != "" && !s.agent.profile.IsAskingMode(mode) {
		// This marks the turn, so that it is not run again by itself.
		err := message.RecordUnauthorized(ctx, policy.Action{Tool: "SessionMode", Args: object{"mode": mode}})
		if err != nil && !errors.Is(err, postern.ErrDenied) {
			return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
		}
	}
	if ctx.Err() != nil || s.process.IsBroken() {
		return postern.ErrUnavailable
	}
	t := &turn{Turn: message, agent: s.agent, dir: s.dir, bridgeCtx: ctx, calls: map[string]*toolCall{}, served: map[string]int{}, terminals: map[string]*terminal{}}
	t.ctx, t.abort = context.WithCancelCause(ctx)
	t.promptCtx = t.ctx
	defer t.abort(errTurnEnded)
	s.late.pauseForTurn()
	t.files.clone, t.files.record = s.clone, s.record
	t.scope = t.newScope(t.authorizeAction)
	s.turn.Store(t)
	reason, err := s.runPrompts(t, prompt)
	if reason == "end_turn" {
		t.waitForTrailingText()
	}
	s.late.resumeAfterTurn(t, err == nil)
	s.turn.Store(nil)
	failure := t.finishPendingWork()
	if s.endFileChanges(t, cmp.Or(failure, err)); failure != nil {
		if s.agent.profile.ReopenAfterCancel {
			s.closeSession(context.WithoutCancel(ctx))
		}
		return failure
	}
	if t.stream != nil && reason == "end_turn" && err == nil {
		_ = t.stream.CloseFinal() // the end of the turn reports its error
	}
	if t.stream != nil {
		_ = t.stream.Close() // likewise
	}
	if s.record.RedactedNames = message.RedactedNames(); s.record.RedactedNames != nil {
		err = errors.Join(err, s.saveRecord(ctx, message.Thread))
	}
	notice, known := stopReasons[reason]
	switch {
	case transport.NeedsSignIn(err):
		p := s.process
		s.closeSession(ctx)
		if err := p.signIn(&requester{ctx, message.Thread}); err != nil {
			return err
		}
		return errors.New("the agent needed a sign-in, which is now done")
	case err != nil:
		return err
	case reason == "end_turn" && message.Firing != nil:
		s.removeUnusedClone(ctx, message.Thread)
		return nil
	case reason == "end_turn" && t.shown:
		return nil
	case reason == "end_turn":
		notice = "The agent finished without saying anything."
	case !known:
		notice = fmt.Sprintf("The agent stopped, and gave %q as its reason.", s.agent.summarizeText(reason, 60))
	}
	return message.Notify(ctx, notice)
}

// sendPrompt sends the prompt and waits for its response. If ctx ends, it sends session/cancel.
func (s *session) sendPrompt(ctx context.Context, t *turn, prompt []block) (reason string, err error) {
	p, id := s.process, s.id
	requestCtx, cancelRequest := context.WithCancel(context.Background())
	defer cancelRequest()
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(cancelGrace, cancelRequest)
		_ = p.Notify(requestCtx, acp.AgentMethodSessionCancel, object{"sessionId": id}) // the prompt reports a dead agent
	})()
	stopSteering, promptedAt := s.startSteering(t), time.Now()
	answer, err := sendRequest[struct {
		Reason string          `json:"stopReason"`
		Usage  json.RawMessage `json:"usage"`
	}](requestCtx, p, acp.AgentMethodSessionPrompt, object{"sessionId": id, "prompt": prompt})
	stopSteering()
	if s.reportUsage(t.bridgeCtx, t.Thread, answer.Usage, promptedAt); requestCtx.Err() != nil {
		p.markRetired("it ignored a cancellation")
		s.agent.tools.Load().revokeCredentials(s)
		p.mu.Lock()
		p.sessions[id] = &session{agent: s.agent, selectors: map[string]*selector{}} // a placeholder, so that late updates reach no later turn
		p.mu.Unlock()
		s.process = nil
	} else if err != nil && p.IsBroken() {
		err = interruptedError{err}
	}
	return answer.Reason, err
}

// An interruptedError is postern.ErrInterrupted with the text of its cause.
type interruptedError struct{ error }

func (interruptedError) Unwrap() error { return postern.ErrInterrupted }

// finishPendingWork waits for the turn's pending work, and returns the cause if the turn was aborted.
func (t *turn) finishPendingWork() error {
	t.mu.Lock()
	t.ended = true
	for _, c := range t.calls {
		if c.status == "in_progress" {
			t.finishCall(c)
		}
	}
	t.mu.Unlock()
	settled := make(chan struct{})
	t.enqueueJob(func() { close(settled) })
	<-settled
	cause := context.Cause(t.ctx)
	t.abort(errTurnEnded)
	t.tasks.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.flushSteps(t)
	return cause
}

// beginRequest admits a request from the agent, and returns the context of its prompt. Unless that is nil, the caller must call endRequest.
func (t *turn) beginRequest() context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended || t.requests >= maxRequests {
		return nil
	}
	t.requests++
	t.tasks.Add(1)
	return t.promptCtx
}

func (t *turn) endRequest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests--
	t.tasks.Done()
}

func (t *turn) enqueueJob(job func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.enqueueLocked(job)
}

// enqueueLocked runs job in order, off the reader goroutine. The caller holds t.mu.
func (t *turn) enqueueLocked(job func()) {
	if t.jobs = append(t.jobs, job); t.jobsRunning {
		return
	}
	t.jobsRunning = true
	t.tasks.Go(func() {
		for {
			t.mu.Lock()
			chores := t.jobs
			t.jobs, t.jobsRunning = nil, len(chores) > 0
			t.mu.Unlock()
			if len(chores) == 0 {
				return
			}
			for _, job := range chores {
				job()
			}
		}
	})
}

// applyUpdate applies u, and returns false if the turn has ended.
func (t *turn) applyUpdate(u *update) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return false
	}
	var content block
	switch u.Type {
	case "agent_message_chunk":
		if u.MessageID != "" {
			t.paragraph = t.paragraph || t.messageID != "" && t.messageID != u.MessageID
			t.messageID, t.lastTextAt = u.MessageID, time.Now()
		}
		if t.ctx.Err() != nil {
			break
		} else if err := json.Unmarshal(u.Content, &content); err != nil {
			t.appendText("\n\n_The agent sent content that cannot be read._\n\n")
		} else if content.Type == "text" {
			t.appendText(content.Text)
		} else {
			t.postContent(content)
		}
	case "agent_thought_chunk":
		t.paragraph = true
		if t.agent.cfg.Thoughts && json.Unmarshal(u.Content, &content) == nil {
			t.progress.appendThought(t, content.Text)
		}
	case "tool_call", "tool_call_update":
		if c := t.trackCall(&u.toolUpdate); c != nil && (c.status == "completed" || c.status == "failed") {
			t.finishCall(c)
		}
	case "plan":
		t.progress.plan = u.Entries
		t.progress.markChanged(t)
	}
	return true
}

// appendText appends to the response. The caller holds t.mu.
func (t *turn) appendText(text string) {
	if t.stream == nil {
		if strings.TrimSpace(text) == "" {
			return
		}
		t.stream, t.shown = t.Stream(t.bridgeCtx), true
	} else if text == "" {
		return
	} else if t.paragraph {
		text = "\n\n" + text
	}
	t.paragraph, t.continuation.isSilent = false, t.continuation.isSilent && strings.TrimSpace(text) == ""
	if t.written += len(text); t.written > postern.MaxTextBytes {
		t.abort(fmt.Errorf("the agent's answer went past the limit of %d MiB", postern.MaxTextBytes>>20))
	} else if _, err := t.stream.WriteString(text); err != nil {
		t.abort(err)
	}
}

// closeStream ends the streamed message, so that text after a card or question appears below it.
func (t *turn) closeStream() {
	t.mu.Lock()
	stream := t.stream
	t.stream, t.shown = nil, true
	t.mu.Unlock()
	if stream != nil {
		_ = stream.Close() // the end of the turn reports its error
	}
}
