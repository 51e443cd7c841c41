// Package mcpproxy relays MCP over stdio between a client and a server. It holds each
// tools/call until it is authorized, and passes every other message on unchanged.
package mcpproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/rpcframe"
	"github.com/postern/postern/policy"
)

const (
	maxMessageBytes = 64 << 20
	maxPendingCalls = 256
	// progressInterval is well below the 60 s after which clients commonly give up.
	progressInterval = 5 * time.Second
	// drainTimeout is how long pending calls may still be decided after the client's input has ended.
	drainTimeout = 2 * time.Second

	codeInvalidRequest = -32600
	codeInvalidParams  = -32602
	codeInternalError  = -32603
)

// A Proxy relays one session. All exported fields are required.
type Proxy struct {
	Authorize func(context.Context, policy.Action) error
	// ToolPrefix precedes the tool's name in each action.
	ToolPrefix string
	ToClient   io.Writer
	ToServer   io.WriteCloser

	clientMutex sync.Mutex
	// serverMutex orders the writes to the server with the changes to pending.
	serverMutex sync.Mutex
	pending     map[string]context.CancelFunc // by request id
	calls       sync.WaitGroup
}

// RelayServer copies the server's messages to the client, until fromServer ends.
func (p *Proxy) RelayServer(fromServer io.Reader) {
	for frame := range rpcframe.ReadFrames(fromServer, maxMessageBytes) {
		if frame.TooLong {
			frame.Line = rpcframe.EncodeError(rpcframe.FindID(frame.Line), codeInternalError, fmt.Sprintf("the server's message is over %d MiB", maxMessageBytes>>20))
		}
		p.sendToClient(frame.Line)
	}
}

// RelayClient handles the client's messages until fromClient ends, then withdraws the pending calls and closes ToServer.
func (p *Proxy) RelayClient(ctx context.Context, fromClient io.Reader) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p.pending = map[string]context.CancelFunc{}
	for frame := range rpcframe.ReadFrames(fromClient, maxMessageBytes) {
		if err := p.handleFrame(ctx, frame); err != nil {
			p.sendToClient(rpcframe.EncodeError(rpcframe.FindID(frame.Line), codeInvalidRequest, err.Error()))
		}
	}
	defer time.AfterFunc(drainTimeout, cancel).Stop()
	p.calls.Wait()
	_ = p.ToServer.Close() // the server may have exited
}

// sendToClient ignores errors: a client that is gone also ends its input.
func (p *Proxy) sendToClient(line []byte) {
	p.clientMutex.Lock()
	defer p.clientMutex.Unlock()
	_, _ = p.ToClient.Write(append(line, '\n'))
}

// sendToServer requires serverMutex. It ignores errors: a server that is gone also ends its output.
func (p *Proxy) sendToServer(line []byte) { _, _ = p.ToServer.Write(append(line, '\n')) }

// parseObject returns the members of a JSON object. It rejects a key that differs from one of keys only in
// letter case, since a server may read that member in place of the one that was checked.
func parseObject(data []byte, keys ...string) (members map[string]json.RawMessage, err error) {
	if json.Unmarshal(data, &members) != nil {
		return nil, errors.New("expected one JSON object; batches are not supported")
	}
	for name := range members {
		if i := slices.IndexFunc(keys, func(key string) bool { return key != name && strings.EqualFold(key, name) }); i >= 0 {
			return nil, fmt.Errorf("the key %q must be written %q", name, keys[i])
		}
	}
	return members, nil
}

func (p *Proxy) handleFrame(ctx context.Context, frame rpcframe.Frame) error {
	switch {
	case frame.TooLong:
		return fmt.Errorf("the message is over %d MiB", maxMessageBytes>>20)
	case !jsontext.Value(frame.Line).IsValid(), bytes.ContainsRune(frame.Line, '\r'): // some servers end a message at a carriage return
		return errors.New("the message must be one line of JSON in UTF-8 with no repeated key")
	}
	message, err := parseObject(frame.Line, "method", "params", "id")
	if err != nil {
		return err
	}
	var method string
	if raw, ok := message["method"]; ok && json.Unmarshal(raw, &method) != nil {
		return errors.New("the method must be a string")
	}
	p.serverMutex.Lock()
	defer p.serverMutex.Unlock()
	if strings.EqualFold(strings.TrimSpace(method), "tools/call") {
		return p.startCall(ctx, frame.Line, message)
	}
	if method == "notifications/cancelled" {
		params, _ := parseObject(message["params"]) // if they are malformed, the server says so
		if cancel, isPending := p.pending[string(params["requestId"])]; isPending {
			cancel()
			return nil
		}
	}
	p.sendToServer(frame.Line)
	return nil
}

// startCall authorizes a call in the background. It requires serverMutex.
func (p *Proxy) startCall(ctx context.Context, line []byte, message map[string]json.RawMessage) error {
	id, tool := message["id"], ""
	params, err := parseObject(message["params"], "name", "arguments")
	switch {
	case err != nil:
		return err
	case id == nil || p.pending[string(id)] != nil || json.Unmarshal(params["name"], &tool) != nil || tool == "":
		return errors.New("a tools/call needs an unused id and a name")
	case len(p.pending) >= maxPendingCalls:
		return fmt.Errorf("%d calls already wait for a decision", maxPendingCalls)
	}
	action, err := authflow.ParseToolCall(p.ToolPrefix+tool, params["arguments"])
	if err != nil {
		p.sendToClient(rpcframe.EncodeError(id, codeInvalidParams, err.Error()))
		return nil
	}
	meta, _ := parseObject(params["_meta"]) // it is optional
	ctx, cancel := context.WithCancel(ctx)
	p.pending[string(id)] = cancel
	p.calls.Go(func() {
		defer cancel()
		err := p.authorizeWithProgress(ctx, action, meta["progressToken"])
		p.serverMutex.Lock()
		defer p.serverMutex.Unlock()
		switch delete(p.pending, string(id)); {
		case ctx.Err() != nil: // a cancelled request gets no response
		case err == nil:
			p.sendToServer(line)
		case errors.Is(err, authflow.ErrDenied):
			p.sendToClient(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":%q}],"isError":true}}`, id, authflow.DenialText))
		default:
			p.sendToClient(rpcframe.EncodeError(id, codeInternalError, "the call was not performed: "+err.Error()))
		}
	})
	return nil
}

// authorizeWithProgress sends progress while the action waits, if token is not nil. MCP requires a
// token's progress to increase, so the values rise towards zero, where the server's own may start.
func (p *Proxy) authorizeWithProgress(ctx context.Context, action policy.Action, token json.RawMessage) error {
	done := make(chan error, 1)
	go func() { done <- p.Authorize(ctx, action) }()
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for count := 1.0; ; count++ {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
			if token != nil {
				p.sendToClient(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":%g,"message":"Waiting for approval in Slack"}}`, token, -1/count))
			}
		}
	}
}
