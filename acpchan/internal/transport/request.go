package transport

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/coder/acp-go-sdk"
)

const codeAuthRequired = -32000

// An AgentError is an error response from the agent.
type AgentError struct {
	code int
	text string
}

func (e AgentError) Error() string { return "the agent says: " + e.text }

func (p *Process) convertError(e *acp.RequestError) AgentError {
	text := p.cfg.Summarize(e.Message, 300)
	if data := string(e.Data); data != "" && data != "null" && data != "{}" {
		text += " " + p.cfg.Summarize(data, 300)
	}
	return AgentError{e.Code, text}
}

// NeedsSignIn reports whether err is the agent's "authentication required" error.
func NeedsSignIn(err error) bool {
	e, ok := errors.AsType[AgentError](err)
	return ok && e.code == codeAuthRequired
}

// Request calls the agent. It returns when ctx ends even if the agent has stopped reading.
func Request[T any](ctx context.Context, p *Process, method string, params any) (result T, err error) {
	type response struct {
		result T
		err    error
	}
	done := make(chan response, 1)
	go func() {
		var result T
		raw, err := acp.SendRequest[json.RawMessage](p.conn, ctx, method, params)
		if err == nil && len(raw) > 0 && json.Unmarshal(raw, &result) != nil {
			err = fmt.Errorf("the agent's answer to %s is not as ACP defines it", method)
		}
		done <- response{result, err}
	}()
	select {
	case a := <-done:
		result, err = a.result, a.err
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
	requestErr, ok := errors.AsType[*acp.RequestError](err)
	switch {
	case !ok:
		return result, err
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	case p.broken.Load():
		return result, p.ExitError()
	}
	return result, p.convertError(requestErr)
}

// Notify sends a notification to the agent.
func (p *Process) Notify(ctx context.Context, method string, params any) error {
	return p.conn.SendNotification(ctx, method, params)
}
