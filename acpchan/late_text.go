package acpchan

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern"
)

const (
	// trailingTextTimeout is how long a turn stays open after its latest text, for chunks that follow the response.
	trailingTextTimeout = 150 * time.Millisecond
	maxTrailingWait     = 2 * time.Second
	// lateTextTimeout is the pause that ends a message outside a turn.
	lateTextTimeout    = time.Second
	maxEndedMessageIDs = 16
)

// waitForTrailingText waits until the turn's latest message has had no chunk for trailingTextTimeout. Without
// message ids, nothing shows that a chunk continues the answer, and it returns at once.
func (t *turn) waitForTrailingText() {
	for deadline := time.Now().Add(maxTrailingWait); t.ctx.Err() == nil && time.Now().Before(deadline); {
		t.mu.Lock()
		elapsed := time.Since(t.lastTextAt)
		t.mu.Unlock()
		if elapsed >= trailingTextTimeout {
			return
		}
		time.Sleep(trailingTextTimeout - elapsed)
	}
}

// lateText posts the text that a session sends outside a turn, as a message of its own.
type lateText struct {
	mu sync.Mutex
	// origin is the latest turn. It is nil until one has succeeded since the session was opened, so that
	// neither replayed history nor the rest of a stopped answer is posted.
	origin             *turn
	endedIDs           []string // the last message id of recent turns
	isPaused           bool     // a turn is running
	messageID          string
	pending            []byte
	size               int           // of the open message
	changed            chan struct{} // not nil while a message is open
	hasReportedRefusal bool
}

func (l *lateText) pauseForTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isPaused = true
}

// resumeAfterTurn attributes later text to t, or discards it if t did not succeed.
func (l *lateText) resumeAfterTurn(t *turn, hasSucceeded bool) {
	t.mu.Lock()
	id := t.messageID
	t.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.origin, l.isPaused, l.hasReportedRefusal = nil, false, false; hasSucceeded && t.ctx.Err() == nil {
		l.origin = t
	}
	if id != "" {
		l.endedIDs = append(l.endedIDs[max(0, len(l.endedIDs)+1-maxEndedMessageIDs):], id)
	}
}

func (l *lateText) resetOrigin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.origin, l.endedIDs = nil, nil
}

// isFromEndedTurn reports whether u continues a message from before the running turn.
func (l *lateText) isFromEndedTurn(u *update) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return u.Type == "agent_message_chunk" && u.MessageID != "" && slices.Contains(l.endedIDs, u.MessageID)
}

// reportCall journals a tool call that ended outside a turn, and names it to the thread unless it is harmless.
func (l *lateText) reportCall(u *toolUpdate) {
	l.mu.Lock()
	t := l.origin
	l.mu.Unlock()
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.trackCall(u)
	if c == nil || c.finished || c.status != "completed" && c.status != "failed" {
		return
	}
	action := c.buildAction(t.dir)
	c.finished, c.input, c.paths, c.diffs = true, nil, nil, nil
	t.recountBytes(c)
	t.Report(action, c.status+", outside a turn")
	if c.status == "completed" && !c.isReadOnly() && !c.isInternal(action.Tool) && !t.hasReportedLateCall {
		t.hasReportedLateCall = true
		t.agent.tasks.Go(func() {
			_ = t.Notify(t.agent.commandCtx, "The agent ran "+action.Tool+" after its turn had ended, without permission.") // it is journaled either way
		})
	}
}

// applyUpdate buffers u if it is a chunk of a message, and reports it if it ends a tool call. It does not block.
func (l *lateText) applyUpdate(u *update) {
	if u.Type == "tool_call" || u.Type == "tool_call_update" {
		l.reportCall(&u.toolUpdate)
	}
	if u.Type != "agent_message_chunk" {
		return
	}
	var content block
	if err := json.Unmarshal(u.Content, &content); err != nil || content.Type != "text" {
		content.Text = "\n\n_The agent sent a file or a link outside a turn. Ask it to send that again._\n\n"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.origin == nil || l.size > postern.MaxTextBytes { // the stream reports its limit
		return
	}
	if l.changed == nil {
		l.changed = make(chan struct{}, 1)
		origin := l.origin
		origin.agent.tasks.Go(func() { l.postMessage(origin) })
	} else if u.MessageID != l.messageID {
		content.Text = "\n\n" + content.Text
	}
	if u.MessageID != "" && !slices.Contains(l.endedIDs, u.MessageID) {
		l.endedIDs = append(l.endedIDs[max(0, len(l.endedIDs)+1-maxEndedMessageIDs):], u.MessageID)
	}
	l.messageID, l.pending, l.size = u.MessageID, append(l.pending, content.Text...), l.size+len(content.Text)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// takePending returns the buffered text. If there is none and isIdle is set, it closes the message.
func (l *lateText) takePending(isIdle bool) (text []byte, changed chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if text, l.pending = l.pending, nil; isIdle && len(text) == 0 {
		l.changed, l.size = nil, 0
	}
	return text, l.changed
}

// postMessage streams the open message to origin's thread, until the agent pauses for lateTextTimeout.
func (l *lateText) postMessage(origin *turn) {
	shutdown := origin.agent.commandCtx
	select {
	case <-origin.bridgeCtx.Done(): // the end of a turn would close the stream
	case <-shutdown.Done():
	}
	ctx := context.WithoutCancel(shutdown)
	var stream *postern.Stream
	var err error
	for isIdle := false; ; {
		text, changed := l.takePending(isIdle)
		if changed == nil {
			break
		}
		if stream == nil && err == nil && len(bytes.TrimSpace(text)) > 0 {
			stream, err = origin.StreamUnprompted(ctx)
		}
		if stream != nil {
			_, _ = stream.Write(text) // Close reports a failure
		}
		select {
		case <-changed:
			isIdle = false
		case <-time.After(lateTextTimeout):
			isIdle = true
		case <-shutdown.Done():
			isIdle = true
		}
	}
	if stream != nil {
		if err = stream.Close(); err != nil {
			_ = origin.Notify(ctx, "A message that the agent sent after its turn was not posted in full: "+err.Error()) // logged below
		}
	}
	if err != nil {
		origin.agent.log.Warn("text that the agent sent outside a turn was not posted", "error", err)
	}
}

// reportRefusal tells the thread, once between two turns, that a permission request outside a turn was refused.
func (l *lateText) reportRefusal(ctx context.Context) {
	l.mu.Lock()
	origin, isDue := l.origin, !l.hasReportedRefusal && !l.isPaused
	l.hasReportedRefusal = true
	l.mu.Unlock()
	if origin != nil && isDue {
		_ = origin.Notify(ctx, "The agent asked to use a tool after its turn had ended, which was refused. Send a message to let it continue.") // it is refused either way
	}
}
