package mcpserver

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// drainTimeout limits the wait for responses at the end of input, because a subscription never gets one.
const drainTimeout = 5 * time.Second

// Draining wraps a stream transport, such as stdio, so that it responds to all requests already read before it
// reports the end of input. Requests can then come from a file or a pipe.
func Draining(t mcp.Transport) mcp.Transport { return draining{Transport: t} }

type draining struct {
	mcp.Transport
	writer *splicingWriter // nil if Transport does not write to one
}

func (t draining) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := t.Transport.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &drainingConn{Connection: conn, writer: t.writer, pending: map[jsonrpc.ID]chan struct{}{}}, nil
}

type drainingConn struct {
	mcp.Connection
	writer  *splicingWriter
	mu      sync.Mutex
	pending map[jsonrpc.ID]chan struct{} // each is closed when its response is written
}

func (c *drainingConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	c.mu.Lock()
	if r, ok := message.(*jsonrpc.Request); ok && r.IsCall() && c.pending[r.ID] == nil {
		c.pending[r.ID] = make(chan struct{})
	}
	var pending []chan struct{}
	if errors.Is(err, io.EOF) {
		for _, responded := range c.pending {
			pending = append(pending, responded)
		}
	}
	c.mu.Unlock()
	if pending != nil {
		ctx, cancel := context.WithTimeout(ctx, drainTimeout)
		defer cancel()
		for _, responded := range pending {
			select {
			case <-responded:
			case <-ctx.Done():
			}
		}
	}
	return message, err
}

func (c *drainingConn) Write(ctx context.Context, message jsonrpc.Message) error {
	if r, ok := message.(*jsonrpc.Response); ok && c.writer != nil && r.Error == nil && len(r.Result) > 0 {
		message = &jsonrpc.Response{ID: r.ID, Result: c.writer.addResult(r.Result)}
	}
	err := c.Connection.Write(ctx, message)
	c.mu.Lock()
	defer c.mu.Unlock()
	if r, ok := message.(*jsonrpc.Response); ok && c.pending[r.ID] != nil {
		close(c.pending[r.ID])
		delete(c.pending, r.ID)
	}
	return err
}

// NewStreamTransport returns a [Draining] transport of newline-delimited JSON, as on stdio. It copies each
// result into its response, where the SDK's transport would scan the whole result again.
func NewStreamTransport(in io.ReadCloser, out io.Writer) mcp.Transport {
	w := &splicingWriter{out: out, markerPrefix: `"` + rand.Text(), results: map[string][]byte{}}
	return draining{&mcp.IOTransport{Reader: in, Writer: w}, w}
}

// splicingWriter replaces markers with the results that they stand for. The SDK still builds the responses
// and their batches, and writes each with one call.
type splicingWriter struct {
	out          io.Writer
	markerPrefix string // random, so that no request id or error contains it
	mu           sync.Mutex
	markerCount  int
	results      map[string][]byte // by marker
}

// addResult returns a JSON string that Write replaces with result.
func (w *splicingWriter) addResult(result []byte) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.markerCount++
	marker := w.markerPrefix + strconv.Itoa(w.markerCount) + `"`
	w.results[marker] = result
	return []byte(marker)
}

func (w *splicingWriter) Write(line []byte) (int, error) {
	var parts [][]byte
	rest := line
	w.mu.Lock()
	for start := bytes.Index(rest, []byte(w.markerPrefix)); start >= 0; start = bytes.Index(rest, []byte(w.markerPrefix)) {
		end := start + 2 + bytes.IndexByte(rest[start+1:], '"')
		parts = append(parts, rest[:start], w.results[string(rest[start:end])])
		delete(w.results, string(rest[start:end]))
		rest = rest[end:]
	}
	w.mu.Unlock()
	if _, err := w.out.Write(bytes.Join(append(parts, rest), nil)); err != nil {
		return 0, err
	}
	return len(line), nil
}

// Close leaves out open, as the SDK does with standard output.
func (w *splicingWriter) Close() error { return nil }
