package mcpchan

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/policy"
)

// DefaultHookTimeout is just under the ten minutes that Claude Code gives a hook by default.
const DefaultHookTimeout = 9*time.Minute + 30*time.Second

// responseMargin is the part of a Hook's timeout that is reserved for storing and returning a denial.
const responseMargin = 10 * time.Second

// The events that decide a call.
const (
	preToolUse           = "PreToolUse"
	preSkillShellCommand = "PreSkillShellCommand"
)

// A Hook is one run of a Claude Code hook. For PreToolUse and PreSkillShellCommand it decides the call. It forwards
// UserPromptSubmit, SubagentStart, Stop, StopFailure and an idle Notification to the session's Channel.
type Hook struct {
	// Home returns the path of the home. It is required. If it returns an error, the call is blocked.
	Home func() (string, error)
	// Session names the Channel. Empty means the ID of Claude Code's process.
	Session string
	// Timeout is the maximum duration of Run. It must be shorter than Claude Code's hook timeout, after which the call
	// proceeds. Zero means DefaultHookTimeout.
	Timeout time.Duration
	// Alone calls decide with a bridge on the home, for a session without a
	// Channel. If it is nil, such a session's calls are blocked.
	Alone func(ctx context.Context, decide func(*postern.Bridge) error) error
}

type event struct {
	Name         string           `json:"hook_event_name"`
	Dir          string           `json:"cwd"`
	Transcript   string           `json:"transcript_path"`
	Tool         string           `json:"tool_name"`
	Input        json.RawMessage  `json:"tool_input,omitempty"`
	Call         string           `json:"tool_use_id"`
	Agent        string           `json:"agent_id"`
	Prompt       string           `json:"prompt"`
	Notification string           `json:"notification_type"`
	Tasks        []backgroundTask `json:"background_tasks,omitempty"`
	// Shell is Claude Code's ShellVariable, which the hook adds.
	Shell string `json:"postern_shell,omitempty"`
	// WaitMs is how long the call may wait for a person, which the hook adds. Zero means no limit.
	WaitMs int64 `json:"postern_wait_ms,omitempty"`
}

func (e event) isDecision() bool { return e.Name == preToolUse || e.Name == preSkillShellCommand }

// limitWait returns a context whose timeout leaves the call's card open.
func (e event) limitWait(ctx context.Context) (context.Context, context.CancelFunc) {
	if e.WaitMs <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, time.Duration(e.WaitMs)*time.Millisecond, approvals.ErrStillOpen)
}

func (e event) buildAction() (policy.Action, error) {
	args, err := parseArguments(e.Input)
	return policy.Action{Tool: e.Tool, Args: args, Dir: e.Dir}, err
}

// A verdict is a Channel's response to an event. The zero value denies.
type verdict struct {
	Allow, Stop bool
	Failure     string
	// Reason replaces the default reason of a denial.
	Reason string `json:",omitempty"`
	// UpdatedInput is the input of an allowed tool that would otherwise wait at the terminal.
	UpdatedInput json.RawMessage `json:",omitempty"`
}

func newVerdict(err error) verdict {
	switch {
	case err == nil:
		return verdict{Allow: true}
	case errors.Is(err, postern.ErrStopped):
		return verdict{Stop: true}
	case errors.Is(err, approvals.ErrStillOpen):
		return verdict{Reason: "Postern: nobody has decided yet, so the call was not run. Its card stays open, and serves the same call with exactly the same input. " +
			"Say that you are waiting for approval, and stop; do not look for another way."}
	case errors.Is(err, postern.ErrDenied):
		return verdict{Reason: formatDenial(err)}
	}
	return verdict{Failure: err.Error()}
}

// Run reads the event from in and writes the decision to out. A denial is not an error. It returns an error for
// invalid input, an unreachable Channel or a timeout; the process must then exit with status 2 immediately, since
// any other status lets the call proceed.
func (h Hook) Run(ctx context.Context, in io.Reader, out io.Writer) error {
	limit := cmp.Or(h.Timeout, DefaultHookTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no decision within %s", limit))
	defer cancel()
	var isNotification atomic.Bool // the event decides nothing, and status 2 would block a prompt or a stop
	var e event                    // read only after answer has been received
	answer := make(chan verdict, 1)
	go func() {
		var err error
		if e, err = readEvent(bufio.NewReader(in)); err != nil {
			answer <- verdict{Failure: err.Error()}
			return
		}
		isNotification.Store(!e.isDecision())
		deadline, _ := ctx.Deadline()
		e.WaitMs = max((time.Until(deadline) - min(limit/2, responseMargin)).Milliseconds(), 1)
		answer <- h.requestVerdict(ctx, e)
	}()
	var v verdict
	select {
	case v = <-answer:
	case <-ctx.Done():
		v.Failure = context.Cause(ctx).Error()
	}
	switch {
	case isNotification.Load():
		return nil
	case v.Failure != "":
		return errors.New(v.Failure)
	}
	decision := map[string]any{"hookEventName": e.Name, "permissionDecision": "deny", "permissionDecisionReason": cmp.Or(v.Reason, "Denied by Postern.")}
	output := map[string]any{"hookSpecificOutput": decision}
	if v.Allow {
		decision["permissionDecision"], decision["permissionDecisionReason"] = "allow", "Allowed by Postern."
		if e.Tool == toolExitPlanMode {
			v.UpdatedInput = e.Input
		}
		if v.UpdatedInput != nil {
			decision["updatedInput"] = v.UpdatedInput
		}
	} else if v.Stop {
		output["continue"], output["stopReason"] = false, "Stopped from Slack."
	}
	return json.NewEncoder(out).Encode(output)
}

func readEvent(in io.Reader) (e event, err error) {
	if err := json.NewDecoder(io.LimitReader(in, maxLine)).Decode(&e); err != nil {
		return e, fmt.Errorf("the input is not a hook event of at most %d MiB: %w", maxLine>>20, err)
	}
	if e.Name = cmp.Or(e.Name, preToolUse); e.isDecision() && e.Tool == "" {
		return e, errors.New("the hook event has no tool_name")
	}
	return e, nil
}

func (h Hook) requestVerdict(ctx context.Context, e event) (v verdict) {
	home, err := h.Home()
	if err != nil {
		return newVerdict(err)
	}
	conn, err := dialChannel(ctx, home, cmp.Or(h.Session, os.Getenv("CLAUDE_PID"), strconv.Itoa(os.Getppid())))
	// Only the Channel knew which threads' rules apply, so there is no fallback if it has died.
	if errors.Is(err, errNoChannel) && h.Alone != nil && e.isDecision() {
		waitCtx, cancel := e.limitWait(ctx)
		defer cancel()
		return newVerdict(h.Alone(ctx, func(b *postern.Bridge) error { return decideAlone(waitCtx, b, e) }))
	} else if err != nil {
		return newVerdict(fmt.Errorf("%w; reconnect the server with /mcp", err))
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	e.Shell = os.Getenv(ShellVariable)
	encoder := json.NewEncoder(conn)
	encoder.SetEscapeHTML(false) // a preview is compared with the input as it was written
	if err = encoder.Encode(e); err == nil {
		err = json.NewDecoder(conn).Decode(&v)
	}
	if err != nil {
		return newVerdict(fmt.Errorf("the session's channel did not answer: %w", cmp.Or(context.Cause(ctx), err)))
	}
	return v
}

func decideAlone(ctx context.Context, b *postern.Bridge, e event) error {
	settings, err := ReadSettings(b)
	if err != nil || settings.isOwnTool(e.Tool) {
		return err
	}
	a, err := e.buildAction()
	if err != nil {
		return err
	}
	broker.GuardFiles(b, "", nil, broker.ClaudeFiles, b.Environ(), false) // Environ declares the keys that Claude Code holds as secrets
	return b.Authorize(ctx, a)
}

// serveHook serves one run of a Hook. If the hook disconnects, its card is withdrawn.
func (c *Channel) serveHook(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	e, err := readEvent(conn)
	v := newVerdict(err)
	if err == nil {
		c.tasks.Go(func() {
			_, _ = io.Copy(io.Discard, conn) // only its end matters
			cancel()
		})
		v = c.handleEvent(ctx, e)
	}
	v.Failure, _ = c.bridge.Firewall().Redact(v.Failure)
	_ = json.NewEncoder(conn).Encode(v) // a hook that gets no response blocks the call
}

func (c *Channel) handleEvent(ctx context.Context, e event) verdict {
	c.reportUsage(ctx, e)
	switch {
	case e.isDecision() && e.Call == "":
		return c.decideCall(ctx, e)
	case e.isDecision():
		// A hook that is configured twice runs twice, concurrently.
		v, _, _ := c.calls.Do(e.Call+"\n"+e.Tool+"\n"+string(e.Input), func() (any, error) { return c.decideCall(ctx, e), nil })
		return v.(verdict)
	case e.Name == "UserPromptSubmit":
		c.activity.recordPrompt(e.Prompt)
	case e.Name == "SubagentStart":
		c.activity.findCause(e.Agent)
	case e.Name == "Stop":
		c.sandbox.endScopes(func(s *commandScope) bool { return s.agent == "" || len(e.Tasks) == 0 }) // a subagent can outlast the turn
		c.activity.recordBackgroundTasks(e.Tasks)
		c.activity.recordIdle(nil)
	case e.Name == "Notification" && e.Notification == "idle_prompt":
		c.activity.recordIdle(nil)
	case e.Name == "StopFailure":
		c.sandbox.endScopes(func(s *commandScope) bool { return s.agent == "" })
		c.activity.recordIdle(errFailed)
	}
	return newVerdict(nil)
}

func (c *Channel) decideCall(ctx context.Context, e event) verdict {
	reason := c.activity.findCause(e.Agent)
	if c.settings.isOwnTool(e.Tool) && !reason.stopped {
		return newVerdict(nil)
	}
	a, err := e.buildAction()
	if err != nil {
		return newVerdict(err)
	}
	if reason.only != nil {
		defer c.activity.holdTurn(reason.only)()
	}
	if e.Tool == toolAskUserQuestion && len(reason.candidates) > 0 && !reason.stopped {
		return c.askQuestions(ctx, e, a, reason)
	}
	var scope *broker.Scope
	if a.Tool == policy.ToolBash && e.Shell == c.opts.Shell {
		scope = c.getScope(reason, e.Agent)
	}
	a = scope.SetLevel(a)
	ctx, cancel := e.limitWait(ctx)
	defer cancel()
	if err = c.authorizeAction(ctx, a, reason); err == nil {
		scope.Expect(a)
		c.approvals.addApproval(e.Tool, e.Input)
		if e.Tool == toolSendMessage {
			c.activity.shareSubagents(reason.only)
		}
	}
	return newVerdict(err)
}
