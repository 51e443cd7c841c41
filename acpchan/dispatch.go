package acpchan

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern/internal/threadtools"
)

// handleUpdate applies a session/update. It must not block, since all sessions share the reader goroutine.
func (p *process) handleUpdate(params []byte) {
	var n struct {
		Session string `json:"sessionId"`
		Update  update `json:"update"`
	}
	// This decoder fills in what it can of an update with a member of the wrong type.
	err := json.Unmarshal(params, &n)
	u := &n.Update
	p.mu.Lock()
	s := p.sessions[n.Session]
	if s == nil && u.Type == "available_commands_update" && len(p.earlyCommands) < 2*p.opening {
		p.earlyCommands[n.Session] = u.Commands
	}
	p.mu.Unlock()
	if err != nil {
		p.agent.log.Debug("an update from the agent is malformed", "type", threadtools.TruncateBytes(u.Type, 40))
	}
	if s == nil || s.applyUpdate(u) {
		return
	}
	if t := s.turn.Load(); t == nil || s.late.isFromEndedTurn(u) || !t.applyUpdate(u) {
		s.late.applyUpdate(u)
	}
}

// handleRequest serves a request from the agent.
func (p *process) handleRequest(ctx context.Context, method string, params json.RawMessage) (any, *acp.RequestError) {
	var scope struct {
		Session string `json:"sessionId"`
	}
	_ = json.Unmarshal(params, &scope) // without a session there is no turn
	t := p.findTurn(scope.Session)
	serve := p.agent.methods[method]
	isElicitation := method == acp.ClientMethodElicitationCreate
	if !isElicitation && (serve == nil || p.agent.profile.WritesOwnFiles && method == acp.ClientMethodFsWriteTextFile) {
		return nil, acp.NewMethodNotFound(method)
	}
	var promptCtx context.Context
	if t != nil && !isElicitation {
		promptCtx = t.beginRequest()
	}
	var result any
	var err error
	switch {
	case isElicitation:
		result, err = p.handleElicitation(ctx, params)
	case promptCtx != nil:
		defer t.endRequest()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(promptCtx, cancel)()
		result, err = serve(t, ctx, params)
	case method == acp.ClientMethodSessionRequestPermission:
		if result = cancelledOutcome; t == nil {
			if s := p.findSession(scope.Session); s != nil {
				s.late.reportRefusal(ctx)
			}
		}
	default:
		err = errors.New("no turn is running in that session")
	}
	if err == nil {
		return result, nil
	}
	if requestErr, ok := errors.AsType[*acp.RequestError](err); ok {
		return nil, requestErr
	}
	return nil, acp.NewRequestError(-32602, err.Error(), nil)
}

// A methodHandler serves one request method within a turn.
type methodHandler func(t *turn, ctx context.Context, params json.RawMessage) (any, error)

func newMethodHandler[T any](serve func(*turn, context.Context, T) (any, error)) methodHandler {
	return func(t *turn, ctx context.Context, params json.RawMessage) (any, error) {
		var req T
		if err := json.Unmarshal(params, &req); err != nil {
			return nil, err
		}
		return serve(t, ctx, req)
	}
}
