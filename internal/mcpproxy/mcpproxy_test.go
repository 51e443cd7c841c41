package mcpproxy_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/mcpproxy"
	"github.com/postern/postern/policy"
)

type buffer struct{ strings.Builder }

func (*buffer) Close() error { return nil }

// relayLines returns what the server and the client receive. The tool "slow" is allowed after 12 seconds.
func relayLines(t *testing.T, lines ...string) (toServer, toClient string) {
	var server, client buffer
	synctest.Test(t, func(t *testing.T) {
		proxy := &mcpproxy.Proxy{ToServer: &server, ToClient: &client, Authorize: func(ctx context.Context, a policy.Action) error {
			if a.Tool == "slow" {
				select {
				case <-time.After(12 * time.Second):
				case <-ctx.Done():
				}
			}
			return map[string]error{"drop": authflow.ErrDenied, "broken": errors.New("disk full")}[a.Tool]
		}}
		in, out := io.Pipe()
		go func() {
			_, _ = io.WriteString(out, strings.Join(lines, "\n")+"\n")
			time.Sleep(time.Minute)
			_ = out.Close()
		}()
		proxy.RelayClient(t.Context(), in)
	})
	return server.String(), client.String()
}

func TestOtherMessagesPassUnchanged(t *testing.T) {
	lines := []string{`{"id": 1, "method":"initialize",  "params": {"n": 1e400}}`, `{"id":2,"result":{}}`, `{"method":"notifications/cancelled","params":{"requestId":1}}`,
		`{"id":3,"method":"tools/call","params":{"name":"read","arguments":{"b":1,"a":2}}}`}
	toServer, toClient := relayLines(t, lines...)
	assert.Equal(t, strings.Join(lines, "\n")+"\n", toServer)
	assert.Empty(t, toClient)
}

func TestNoCallReachesTheServerUnauthorized(t *testing.T) {
	for line, expected := range map[string]string{
		`{"id":1,"method":"tools/call","params":{"name":"drop"}}`:                       `"isError":true`,
		`{"id":1,"method":"Tools\/call","params":{"name":"drop"}}`:                      `"isError":true`,
		`{"id":1,"method":"tools/call","params":{"name":"broken"}}`:                     "disk full",
		`[{"id":1,"method":"tools/call","params":{"name":"drop"}}]`:                     "batches",
		`{"method":"tools/call","params":{"name":"drop"}}`:                              "unused id",
		`{"id":1,"method":["tools/call"],"params":{"name":"drop"}}`:                     "a string",
		`{"id":1,"method":"tools/call","method":"ping","params":{"name":"drop"}}`:       "repeated key",
		`{"id":1,"method":"ping","Method":"tools/call","params":{"name":"drop"}}`:       "must be written",
		`{"id":1,"method":"tools/call","params":{"name":"read","NAME":"drop"}}`:         "must be written",
		`{"id":1,"method":"tools/call","params":{"name":"read","arguments":[]}}`:        "JSON object",
		"{\"x\":\r" + `{"id":1,"method":"tools/call","params":{"name":"drop"}}` + "\r}": "one line",
	} {
		toServer, toClient := relayLines(t, line)
		assert.Empty(t, toServer, line)
		assert.Contains(t, toClient, expected, line)
	}
}

func TestWaitingCallGetsProgressAndCanBeCancelled(t *testing.T) {
	call := `{"id":1,"method":"tools/call","params":{"name":"slow","_meta":{"progressToken":"p"}}}`
	toServer, toClient := relayLines(t, call)
	assert.Equal(t, call+"\n", toServer)
	assert.Regexp(t, `^.*"progressToken":"p","progress":-1,.*\n.*"progress":-0.5,.*\n$`, toClient)

	toServer, toClient = relayLines(t, call, `{"method":"notifications/cancelled","params":{"requestId":1}}`)
	assert.Empty(t, toServer+toClient)
}
