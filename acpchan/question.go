package acpchan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/form"
	"github.com/postern/postern/internal/threadtools"
)

type elicitation struct {
	Mode    string          `json:"mode"`
	Message string          `json:"message"`
	URL     string          `json:"url"`
	Schema  json.RawMessage `json:"requestedSchema"`
	Session string          `json:"sessionId"`
	Call    string          `json:"toolCallId"`
	Request json.RawMessage `json:"requestId"`
}

// handleElicitation shows the agent's question to the user who started the turn or request.
func (p *process) handleElicitation(ctx context.Context, params json.RawMessage) (any, error) {
	var e elicitation
	if err := json.Unmarshal(params, &e); err != nil {
		return nil, errors.New("the question is malformed")
	}
	p.mu.Lock()
	who := p.requesters[string(e.Request)]
	if s := p.sessions[e.Session]; s != nil && who == nil {
		who = s.requester.Load()
	}
	p.mu.Unlock()
	if t := p.findTurn(e.Session); t != nil && t.beginRequest() != nil {
		defer t.endRequest()
		t.mu.Lock()
		known := e.Call == "" || t.calls[e.Call] != nil
		t.mu.Unlock()
		if !known {
			return nil, errors.New("the question is about an unknown tool call")
		}
		t.closeStream()
		who = &requester{t.ctx, t.Thread}
	}
	if who == nil {
		return nil, errors.New("the question belongs to no running turn or request, so there is nobody to ask")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(who.ctx, cancel)()
	result, err := e.askUser(ctx, who.thread)
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil || errors.Is(err, postern.ErrUnanswered):
		return object{"action": "cancel"}, nil
	}
	// The cause may quote the question, which is private.
	_ = who.thread.Notify(ctx, "The agent asked a question that cannot be put here as it is, so it was refused.") // the agent is told either way
	return nil, err
}

func (e elicitation) askUser(ctx context.Context, t *postern.Thread) (object, error) {
	q := postern.Question{Text: e.Message}
	var f *form.Form
	switch {
	case e.Mode == "url" && e.URL != "":
		q.Link = e.URL
	case e.Mode == "form" || e.Mode == "":
		var err error
		if f, err = form.Parse(e.Schema); err != nil {
			return nil, err
		}
		q.Title, q.Text, q.Fields = f.Title, strings.TrimSpace(e.Message+"\n\n"+f.Description), f.Fields()
		q.Check = func(values map[string][]string) map[string]string {
			_, fieldErrors := f.Read(values)
			return fieldErrors
		}
	default:
		return nil, fmt.Errorf("a question in the mode %q cannot be shown", threadtools.TruncateBytes(e.Mode, 40))
	}
	answer, err := t.Ask(ctx, q)
	switch {
	case err != nil:
		return nil, err
	case answer.Declined:
		return object{"action": "decline"}, nil
	case f == nil:
		return object{"action": "accept"}, nil
	}
	content, _ := f.Read(answer.Values) // Check has passed them
	return object{"action": "accept", "content": content}, nil
}
