package acpchan

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/threadtools"
	"github.com/postern/postern/policy"
)

// Limits on the tool calls that a turn tracks. A finished call retains only its id and labels.
const (
	maxCalls     = 200_000
	maxCallBytes = 48 << 20
)

// A toolCall is the merged state of all updates for one tool call ID.
type toolCall struct {
	title, name, kind, status string
	input                     json.RawMessage
	paths                     []string
	diffs                     []toolContent

	started             chan struct{} // closed by the first in_progress update
	permissionRequested bool
	allowed             *policy.Action
	withdraw            func() (wasBypassed bool) // ends the broker's expectation of an allowed command
	denied              bool
	finished            bool
	countedBytes        int // its part of turn.callBytes
}

// recountBytes updates t.callBytes after c has changed. The caller holds t.mu.
func (t *turn) recountBytes(c *toolCall) {
	size := len(c.title) + len(c.name) + len(c.kind) + len(c.status) + len(c.input)
	const overhead = 64 // of an element, so that empty ones are bounded too
	for _, path := range c.paths {
		size += overhead + len(path)
	}
	for _, diff := range c.diffs {
		size += overhead + len(diff.Path) + len(diff.NewText) + len(diff.Terminal)
	}
	t.callBytes, c.countedBytes = t.callBytes+size-c.countedBytes, size
	if t.callBytes > maxCallBytes {
		t.abort(fmt.Errorf("the agent's unfinished tool calls exceed the limit of %d MiB in a turn", maxCallBytes>>20))
	}
}

// trackCall merges u into its tool call. The caller holds t.mu.
func (t *turn) trackCall(u *toolUpdate) *toolCall {
	if t.callBytes > maxCallBytes {
		return nil
	}
	u.unwrapCodexMCP()
	c := t.calls[u.ID]
	// An id may be used again once its call is over.
	if c == nil || c.finished && (u.Status == "pending" || u.Status == "in_progress") {
		if len(t.calls) >= maxCalls {
			t.abort(fmt.Errorf("the agent went past the limit of %d tool calls in a turn", maxCalls))
			return nil
		}
		if c == nil {
			t.callBytes += len(u.ID)
		} else {
			t.callBytes -= c.countedBytes
		}
		c = &toolCall{started: make(chan struct{})}
		t.calls[u.ID], t.paragraph, t.continuation.isSilent = c, true, false
		t.progress.addCall(c)
	}
	defer t.recountBytes(c)
	if u.Status == "in_progress" && !background.IsClosed(c.started) {
		close(c.started)
	}
	c.title, c.status = cmp.Or(threadtools.TruncateBytes(u.Title, 20<<10), c.title), cmp.Or(u.Status, c.status)
	c.name, c.kind = cmp.Or(c.name, u.Name, u.Meta.Claude.Tool), cmp.Or(u.Kind, c.kind)
	if c.kind == "execute" && strings.HasPrefix(c.name, "mcp__") {
		c.kind = "other" // Codex reports an MCP tool as a command
	}
	t.progress.markChanged(t)
	if c.finished {
		return c
	}
	if len(u.Input) > 0 && string(u.Input) != "null" && (string(u.Input) != "{}" || c.input == nil) {
		c.input = u.Input
	}
	if len(u.Locations) > 0 {
		c.paths = nil
	}
	for _, location := range u.Locations {
		c.paths = append(c.paths, location.Path)
	}
	var contents []toolContent
	_ = json.Unmarshal(u.Content, &contents) // most updates have none
	if slices.ContainsFunc(contents, func(item toolContent) bool { return t.terminals[item.Terminal] != nil }) {
		c.permissionRequested = true // its terminal went through the policy
	}
	t.progress.recordFailure(t, c, u, contents)
	if diffs := slices.DeleteFunc(contents, func(item toolContent) bool { return item.Type != "diff" }); len(diffs) > 0 {
		c.diffs = diffs
	}
	return c
}

type permissionRequest struct {
	Call    toolUpdate `json:"toolCall"`
	Options []struct {
		ID   string `json:"optionId"`
		Kind string `json:"kind"`
	} `json:"options"`
}

var cancelledOutcome = object{"outcome": object{"outcome": "cancelled"}}

// selectOption selects the option of the given kind, or cancels if there is none.
func (r permissionRequest) selectOption(kind string) (object, bool) {
	for _, option := range r.Options {
		if option.Kind == kind {
			return object{"outcome": object{"outcome": "selected", "optionId": option.ID}}, true
		}
	}
	return cancelledOutcome, false
}

// waitForInput waits up to two seconds for the update with a tool's arguments, and reports whether it arrived.
func (t *turn) waitForInput(ctx context.Context, id string) bool {
	t.mu.Lock()
	c := t.calls[id]
	t.mu.Unlock()
	if c == nil {
		return false
	}
	select {
	case <-c.started:
	case <-time.After(2 * time.Second):
	case <-ctx.Done():
	}
	return background.IsClosed(c.started)
}

func (t *turn) handlePermissionRequest(ctx context.Context, req permissionRequest) (any, error) {
	if t.agent.profile.SendsInputLate && t.waitForInput(ctx, req.Call.ID) {
		req.Call.Input, req.Call.Title, req.Call.Kind = nil, "", ""
	}
	t.mu.Lock()
	req.Call.Status = "pending"
	c := t.trackCall(&req.Call)
	if c == nil {
		t.mu.Unlock()
		return cancelledOutcome, nil
	}
	c.permissionRequested, c.denied = true, true
	action := c.buildAction(t.dir)
	t.mu.Unlock()
	if t.agent.profile.WrapsCommands {
		unwrapCommand(&action)
	}
	action = t.setLevel(action)
	allow, once := req.selectOption("allow_once")
	reject, _ := req.selectOption("reject_once")
	if !once {
		t.Report(action, "refused, since it could not be allowed just once")
		return reject, t.Notify(ctx, "The agent asked for "+action.Tool+" with no way to allow it just once, so it was refused.")
	}
	if t.agent.isContextTool(action.Tool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		c.denied = false
		return allow, nil
	}
	if err := t.authorizeCall(ctx, action); errors.Is(err, context.Canceled) || ctx.Err() != nil || t.ctx.Err() != nil {
		return cancelledOutcome, nil
	} else if err != nil {
		return reject, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c.allowed, c.denied, c.withdraw = &action, false, t.scope.Expect(action)
	return allow, nil
}

// authorizeAction returns a denial as it is, and maps every other failure to ErrDenied, so that the agent does not learn its cause.
func (t *turn) authorizeAction(ctx context.Context, action policy.Action) error {
	if t.Effect(action) != policy.AutoApprove {
		t.closeStream()
	}
	err := t.Authorize(ctx, action)
	if err == nil || errors.Is(err, postern.ErrDenied) {
		return err
	}
	if ctx.Err() == nil && t.ctx.Err() == nil {
		_ = t.Notify(ctx, fmt.Sprintf("%s was refused: %s", action.Tool, err)) // the denial applies even if this fails
	}
	return postern.ErrDenied
}

// finishCall journals the outcome of c. The caller holds t.mu.
func (t *turn) finishCall(c *toolCall) {
	if c.finished {
		return
	}
	t.endExpectation(c)
	ended := *c
	c.finished, c.input, c.paths, c.diffs, c.allowed = true, nil, nil, nil, nil
	t.recountBytes(c)
	switch {
	case ended.allowed != nil:
		t.enqueueLocked(func() { t.Report(*ended.allowed, strings.Replace(ended.status, "in_progress", "unfinished", 1)) })
	case ended.permissionRequested && (!ended.denied || ended.status != "completed"):
	case !ended.permissionRequested && t.consumeServedCall(c):
	default:
		t.enqueueLocked(func() { t.handleUnauthorized(&ended) })
	}
}

// consumeServedCall reports whether c matches a context tool call that this turn served, and consumes that match.
func (t *turn) consumeServedCall(c *toolCall) bool {
	for name, n := range t.served {
		if n > 0 && (toolOfKind[c.kind] == "" || c.isReadOnly()) && strings.Contains(c.name+" "+c.title, name) {
			t.served[name]--
			return true
		}
	}
	return false
}

// handleUnauthorized journals a call that ran without permission, and aborts the turn unless the call is allowed
// or read-only.
func (t *turn) handleUnauthorized(c *toolCall) {
	action := c.buildAction(t.dir)
	// A failed command has run. Any other failed or unfinished tool may have been rejected or interrupted before it
	// could request permission.
	if c.status != "completed" && (c.status != "failed" || action.Tool != policy.ToolBash || action.Partial) {
		t.Report(action, strings.Replace(c.status, "in_progress", "unfinished", 1)+", unasked")
		return
	}
	if c.isInternal(action.Tool) || errors.As(context.Cause(t.ctx), new(unauthorizedToolError)) {
		t.Report(action, "ran unasked")
		return
	}
	switch err := t.RecordUnauthorized(t.bridgeCtx, action); {
	case errors.Is(err, postern.ErrDenied) && (c.denied || !c.isReadOnly()):
		t.abort(unauthorizedToolError{action.Tool, t.getRemediation(c, action.Tool)})
	case err != nil && !errors.Is(err, postern.ErrDenied):
		t.abort(err)
	}
}

// getRemediation returns how to keep a call that ran without permission from stopping the turn.
func (t *turn) getRemediation(c *toolCall, tool string) string {
	switch {
	case c.denied:
		return "update or replace the agent, since it ignored a denial"
	case toolOfKind[c.kind] != "" || t.agent.profile.Name == "":
		return t.agent.profile.Remediation
	case tool == toolOther:
		return "stop trusting that tool, or turn it off, in the agent's settings: the agent does not name it, and Postern cannot make the agent ask for it"
	}
	return fmt.Sprintf(`turn it off in the agent's settings or, if it is harmless, add an auto_approve rule that matches {"tool": %q}: `+
		"Postern does not know this tool, and cannot make the agent ask for it", tool)
}

type unauthorizedToolError struct{ tool, remediation string }

func (e unauthorizedToolError) Error() string {
	return fmt.Sprintf("the agent ran %s without permission, which no rule gives it, so it was stopped; to fix that, %s", e.tool, e.remediation)
}
