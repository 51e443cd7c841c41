package acpchan

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/threadtools"
)

const signInTimeout = 10 * time.Minute

// A requester is the thread that receives the agent's questions while it opens a session or signs in.
type requester struct {
	ctx    context.Context
	thread *postern.Thread
}

type requesterKey struct{}

const markerKey = "postern/request"

// markRequest routes questions about a request to who until done is called. The SDK does not expose request IDs,
// so the request carries a marker that recordRequestID finds.
func (p *process) markRequest(params object, who *requester) (done func()) {
	mark, meta := rand.Text(), object{}
	if given, ok := params["_meta"].(object); ok {
		maps.Copy(meta, given)
	}
	meta[markerKey], params["_meta"] = mark, meta
	p.mu.Lock()
	defer p.mu.Unlock()
	p.markers[mark] = who
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.markers, mark)
		maps.DeleteFunc(p.requesters, func(_ string, other *requester) bool { return other == who })
	}
}

func (p *process) recordRequestID(message []byte) {
	var m struct {
		ID     json.RawMessage
		Params struct {
			Meta object `json:"_meta"`
		}
	}
	if !bytes.Contains(message, []byte(`"`+markerKey+`":`)) || json.Unmarshal(message, &m) != nil {
		return
	}
	mark, _ := m.Params.Meta[markerKey].(string)
	p.mu.Lock()
	defer p.mu.Unlock()
	if who := p.markers[mark]; who != nil {
		p.requesters[string(m.ID)] = who
	}
}

// describeManualSignIn describes the sign-in methods that require a terminal.
func (p *process) describeManualSignIn() string {
	command := strings.Join(p.agent.cfg.Command, " ")
	var ways []string
	for _, m := range p.AuthMethods {
		if m.Type == "terminal" {
			ways = append(ways, fmt.Sprintf("`%s` (%s)", strings.Join(append([]string{command}, m.Args...), " "), m.Name))
		} else if m.Type != "" && m.Type != "agent" {
			ways = append(ways, m.Name)
		}
	}
	if len(ways) == 0 {
		return "the owner can sign it in on its host, or give it a key with secret_env"
	}
	return "the owner can do that in a terminal on its host, with " + strings.Join(ways, " or ")
}

// signIn lets the thread's person choose a method, and runs that on this connection.
// The account then serves every thread, so only an owner may.
func (p *process) signIn(who *requester) error {
	var options []postern.Choice
	for _, m := range p.AuthMethods {
		if m.Type == "" || m.Type == "agent" {
			options = append(options, postern.Choice{Value: m.ID, Label: threadtools.TruncateBytes(m.Name, 70)})
		}
	}
	if len(options) == 0 || !p.agent.isOwner(who.thread.User) {
		if len(options) > 0 {
			return errors.New("the agent needs a sign-in; an owner is offered one on writing to it")
		}
		return errors.New("the agent needs a sign-in; " + p.describeManualSignIn())
	}
	answer, err := who.thread.Ask(who.ctx, postern.Question{Title: "Sign the agent in", Text: "The agent needs a sign-in. Choose how; or " + p.describeManualSignIn() + ".",
		Fields: []postern.Field{{ID: "method", Label: "Method", Kind: postern.FieldSelect, Options: options}},
		Check: func(values map[string][]string) map[string]string {
			if chosen := values["method"]; len(chosen) != 1 || !slices.ContainsFunc(options, func(o postern.Choice) bool { return o.Value == chosen[0] }) {
				return map[string]string{"method": "Choose one of these."}
			}
			return nil
		}})
	if err != nil || answer.Declined {
		return errors.New("the agent needs a sign-in, and none was chosen; " + p.describeManualSignIn())
	}
	ctx, cancel := context.WithTimeoutCause(who.ctx, signInTimeout, errors.New("it was not finished in ten minutes"))
	defer cancel()
	if _, err = sendRequest[object](context.WithValue(ctx, requesterKey{}, who), p, acp.AgentMethodAuthenticate, object{"methodId": answer.Values["method"][0]}); err != nil {
		return fmt.Errorf("the sign-in failed: %w", err)
	}
	return nil
}

func (a *Agent) isOwner(user string) bool { return slices.Contains(a.bridge.Access().AllowFrom, user) }
