// Package fakeagent is an ACP agent for tests and benchmarks, scripted in Go.
//
// The script runs in the caller's process. The agent's command is the caller's
// own program, which must call [Main] first, and then only passes bytes.
package fakeagent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/coder/acp-go-sdk"
)

// Object is a JSON object.
type Object = map[string]any

const flag = "fakeagent="

// Main does not return if this process was started as an agent.
func Main() {
	address, ok := strings.CutPrefix(os.Args[len(os.Args)-1], flag)
	if !ok {
		return
	}
	conn, err := net.Dial("tcp", address)
	if err != nil {
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin) // either end ends the agent
		os.Exit(0)
	}()
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(3)
}

// A Script says how an agent behaves. Its functions run on many goroutines.
type Script struct {
	// Initialize and Session are added to the answers to initialize and to session/new.
	Initialize, Session Object
	// Prompt is a turn. Its result is the stop reason, or "" for "end_turn".
	Prompt func(*Call) string
	// Other, if it returns a result or an error, answers in place of the default.
	Other func(*Call) (any, *acp.RequestError)
}

// An Agent serves a script to every process that is started with Command.
type Agent struct {
	Command  []string
	script   Script
	listener net.Listener
	tasks    sync.WaitGroup

	mu    sync.Mutex
	calls []*Call
}

// A Call is a request or notification to the agent.
type Call struct {
	Method string
	// ID is that of the latest request on the connection.
	ID     json.RawMessage
	Params Object
	// Session is the session's id; in session/new, the one that it will get.
	Session string
	// Cancelled is closed by session/cancel, and Gone when the process ends.
	Cancelled, Gone <-chan struct{}
	link            *link
}

type link struct {
	net.Conn
	rpc     *acp.Connection
	mu      sync.Mutex
	lastID  json.RawMessage
	cancels map[string]func()
}

// Read notes ids, which the SDK keeps to itself.
func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	var m struct {
		ID     json.RawMessage
		Method string
	}
	if json.Unmarshal(p[:n], &m) == nil && m.Method != "" && m.ID != nil {
		l.mu.Lock()
		l.lastID = m.ID
		l.mu.Unlock()
	}
	return n, err
}

// Start serves a script until Close.
func Start(script Script) (*Agent, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	a := &Agent{Command: []string{program, flag + listener.Addr().String()}, script: script, listener: listener}
	a.tasks.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			a.tasks.Go(func() { a.serveLink(&link{Conn: conn, cancels: map[string]func(){}}) })
		}
	})
	return a, nil
}

// Close waits until every process of the agent has ended.
func (a *Agent) Close() {
	_ = a.listener.Close()
	a.tasks.Wait()
}

// Calls returns the calls of a method so far.
func (a *Agent) Calls(method string) []*Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.calls), func(c *Call) bool { return c.Method != method })
}

func (a *Agent) serveLink(l *link) {
	defer l.Close()
	l.mu.Lock()
	l.rpc = acp.NewConnection(func(_ context.Context, method string, params json.RawMessage) (any, *acp.RequestError) {
		c := &Call{Method: method, link: l}
		_ = json.Unmarshal(params, &c.Params) // a test sees what is missing
		if c.Session, _ = c.Params["sessionId"].(string); method == acp.AgentMethodSessionNew {
			c.Session = rand.Text()
		}
		cancelled := make(chan struct{})
		l.mu.Lock()
		c.ID, c.Cancelled, c.Gone = l.lastID, cancelled, l.rpc.Done()
		if method == acp.AgentMethodSessionPrompt {
			l.cancels[c.Session] = sync.OnceFunc(func() { close(cancelled) })
		} else if cancel := l.cancels[c.Session]; cancel != nil && method == acp.AgentMethodSessionCancel {
			cancel()
		}
		l.mu.Unlock()
		a.mu.Lock()
		a.calls = append(a.calls, c)
		a.mu.Unlock()
		return a.handleCall(c)
	}, l, l)
	l.rpc.SetLogger(slog.New(slog.DiscardHandler))
	l.mu.Unlock()
	<-l.rpc.Done()
}

func (a *Agent) handleCall(c *Call) (any, *acp.RequestError) {
	if a.script.Other != nil {
		if result, err := a.script.Other(c); result != nil || err != nil {
			return result, err
		}
	}
	result := Object{}
	switch c.Method {
	case acp.AgentMethodInitialize:
		result = Object{"protocolVersion": 1, "agentInfo": Object{"name": "fake", "version": "1"}}
		maps.Copy(result, a.script.Initialize)
	case acp.AgentMethodSessionNew, acp.AgentMethodSessionLoad, acp.AgentMethodSessionResume:
		result["sessionId"] = c.Session
		maps.Copy(result, a.script.Session)
	case acp.AgentMethodSessionPrompt:
		if result["stopReason"] = a.script.Prompt(c); result["stopReason"] == "" {
			result["stopReason"] = "end_turn"
		}
	}
	return result, nil
}

// Blocks returns a prompt's content.
func (c *Call) Blocks() (blocks []Object) {
	list, _ := c.Params["prompt"].([]any)
	for _, b := range list {
		blocks = append(blocks, b.(Object))
	}
	return blocks
}

// Text returns the text of a prompt's last block, which is what the person wrote.
func (c *Call) Text() string {
	blocks := c.Blocks()
	text, _ := blocks[len(blocks)-1]["text"].(string)
	return text
}

// Write writes to the agent's standard output.
func (c *Call) Write(text string) { _, _ = io.WriteString(c.link, text) }

// Exit ends the agent's process with status 3.
func (c *Call) Exit() { _ = c.link.Close() }

// Update sends a session/update.
func (c *Call) Update(kind string, members Object) {
	update := Object{"sessionUpdate": kind}
	maps.Copy(update, members)
	_ = c.link.rpc.SendNotification(context.Background(), acp.ClientMethodSessionUpdate, Object{"sessionId": c.Session, "update": update}) // the client may be gone
}

// Say sends a chunk of the answer.
func (c *Call) Say(text string) {
	c.Update("agent_message_chunk", Object{"content": Object{"type": "text", "text": text}})
}

// Request calls the client, in this session unless params has a requestId.
func (c *Call) Request(method string, params Object) (Object, error) {
	all := Object{}
	if params["requestId"] == nil {
		all["sessionId"] = c.Session
	}
	maps.Copy(all, params)
	return acp.SendRequest[Object](c.link.rpc, context.Background(), method, all)
}

// Permit asks for permission, and returns the kind of the chosen option, or "cancelled".
// Without kinds it offers all four.
func (c *Call) Permit(toolCall Object, kinds ...string) string {
	if kinds == nil {
		kinds = []string{"allow_always", "reject_always", "reject_once", "allow_once"}
	}
	var options []Object
	for _, kind := range kinds {
		options = append(options, Object{"optionId": "id-" + kind, "name": "a choice", "kind": kind})
	}
	result, err := c.Request(acp.ClientMethodSessionRequestPermission, Object{"toolCall": toolCall, "options": options})
	if err != nil {
		return err.Error()
	}
	outcome, _ := result["outcome"].(Object)
	if id, ok := outcome["optionId"].(string); ok {
		return strings.TrimPrefix(id, "id-")
	}
	return "cancelled"
}

// Shell is a tool call that runs a command.
func Shell(id, command string) Object {
	return Object{"toolCallId": id, "title": "Run " + command, "kind": "execute", "rawInput": Object{"command": command}}
}
