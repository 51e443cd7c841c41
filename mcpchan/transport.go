package mcpchan

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/internal/rpcframe"
)

const (
	methodMessage = "notifications/claude/channel"
	methodRequest = "notifications/claude/channel/permission_request"
	methodVerdict = "notifications/claude/channel/permission"
)

// maxLine holds the longest text that a reply may have, even with every byte escaped.
const maxLine = 16 << 20

// drainTimeout is how long calls in progress may continue after the input has ended.
const drainTimeout = time.Second

// A stdioTransport is MCP over newline-delimited JSON. The SDK's transport ends the session at an invalid line,
// and supports only the standard notifications.
type stdioTransport struct {
	in           io.Reader
	onRequest    func(params []byte)
	messages     chan jsonrpc.Message
	closed       chan struct{}
	close        sync.Once
	pendingCalls sync.Map // the IDs of calls that have no response yet

	mu  sync.Mutex
	out io.Writer
}

func newStdioTransport(in io.Reader, out io.Writer, onRequest func(params []byte)) *stdioTransport {
	return &stdioTransport{in: in, out: out, onRequest: onRequest,
		messages: make(chan jsonrpc.Message), closed: make(chan struct{})}
}

func (w *stdioTransport) Connect(context.Context) (mcp.Connection, error) {
	go w.receiveMessages() // ends with the input: a read of it cannot be interrupted
	return w, nil
}

func (w *stdioTransport) SessionID() string { return "" }

func (w *stdioTransport) Close() error {
	w.close.Do(func() { close(w.closed) })
	return nil
}

func (w *stdioTransport) receiveMessages() {
	defer w.Close()
	for frame := range rpcframe.ReadFrames(w.in, maxLine) {
		if m := w.decodeLine(frame.Line, frame.TooLong); m != nil {
			select {
			case w.messages <- m:
			case <-w.closed:
				return
			}
		}
	}
	for end := time.Now().Add(drainTimeout); w.hasPendingCalls() && time.Now().Before(end); {
		time.Sleep(2 * time.Millisecond)
	}
}

func (w *stdioTransport) hasPendingCalls() bool {
	for range w.pendingCalls.Range {
		return true
	}
	return false
}

// decodeLine returns the message in line, or sends an error response and returns nil.
func (w *stdioTransport) decodeLine(line []byte, long bool) jsonrpc.Message {
	code, problem := jsonrpc.CodeInvalidRequest, "invalid JSON-RPC 2.0 message: expected one object per line"
	if long {
		problem = fmt.Sprintf("the message is over %d MiB; send less, or send it as a file", maxLine>>20)
	} else if !json.Valid(line) {
		code = jsonrpc.CodeParseError
	} else if m, err := jsonrpc.DecodeMessage(line); err == nil {
		if r, ok := m.(*jsonrpc.Request); ok && r.IsCall() {
			w.pendingCalls.Store(r.ID, true)
		}
		return m
	}
	// A broken output shows at the next write of the session.
	_ = w.writeLine(rpcframe.EncodeError(rpcframe.FindID(line), code, problem))
	return nil
}

func (w *stdioTransport) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-w.closed:
			return nil, io.EOF
		case m := <-w.messages:
			r, ok := m.(*jsonrpc.Request)
			if !ok || r.Method != methodRequest || r.IsCall() {
				return m, nil
			}
			w.onRequest(r.Params)
		}
	}
}

func (w *stdioTransport) Write(_ context.Context, m jsonrpc.Message) error {
	if r, ok := m.(*jsonrpc.Response); ok {
		defer w.pendingCalls.Delete(r.ID)
	}
	line, err := jsonrpc.EncodeMessage(m)
	if err != nil {
		return err
	}
	return w.writeLine(line)
}

func (w *stdioTransport) sendNotification(method string, params any) error {
	return w.sendJSON(map[string]any{"jsonrpc": "2.0", "method": method, "params": params})
}

func (w *stdioTransport) sendJSON(v any) error {
	line, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return w.writeLine(line)
}

func (w *stdioTransport) writeLine(line []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.out.Write(append(line, '\n'))
	return err
}
