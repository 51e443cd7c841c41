package mcpchan_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/mcpchan"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	owner   = posterntest.Owner
	member  = posterntest.Member
	channel = posterntest.Channel
	rules   = `"policy": [
		{"id": "no-rm", "effect": "deny", "reason": "keep the files", "match": {"command": ["rm *"]}},
		{"id": "status", "effect": "auto_approve", "match": {"command": ["git status *"]}}]`
)

type object = map[string]any

func newFixture(t *testing.T) *posterntest.Fixture {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.WriteAccess(rules)
	return s
}

// A line is one message from the server.
type line struct {
	ID     any
	Method string
	Params struct {
		Content, Behavior string
		Meta              map[string]string
		Request           string `json:"request_id"`
	}
	Result json.RawMessage
	Error  struct {
		Code    int
		Message string
	}
}

// A client plays Claude Code, on the wire and as its hook.
type client struct {
	*posterntest.Fixture
	bridge     *postern.Bridge
	name       string
	in         io.WriteCloser
	disconnect func()

	mu    sync.Mutex
	lines []line
}

func (c *client) Write(p []byte) (int, error) {
	var l line
	assert.NoError(c.T, json.Unmarshal(p, &l), "nothing but protocol is written")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lines = append(c.lines, l)
	return len(p), nil
}

func startClient(s *posterntest.Fixture) *client { return startWithOptions(s, mcpchan.Options{}) }

func startWithSearch(s *posterntest.Fixture, search mcpchan.SearchFunc) *client {
	return startWithOptions(s, mcpchan.Options{Search: search})
}

func startWithOptions(s *posterntest.Fixture, opts mcpchan.Options) *client {
	in, feed := io.Pipe()
	c := &client{Fixture: s, name: rand.Text(), in: feed}
	opts.Session = c.name
	server := mcpchan.New(opts)
	c.bridge = s.Open(server)
	done := make(chan error, 1)
	go func() { done <- server.Run(context.Background(), c.bridge, in, c) }()
	c.disconnect = sync.OnceFunc(func() {
		feed.Close()
		require.NoError(s.T, <-done)
	})
	s.T.Cleanup(c.disconnect)
	return c
}

func (c *client) initializeSession(version string) json.RawMessage {
	result := c.sendRequest("initialize", object{"protocolVersion": "2025-11-25", "capabilities": object{}, "clientInfo": object{"name": "claude-code", "version": version}}).Result
	c.sendMessage(object{"method": "notifications/initialized"})
	return result
}

// connectClient plays a version whose previews are exact, as far as they go.
func connectClient(s *posterntest.Fixture) *client { return connectAs(s, "2.1.100") }

func connectAs(s *posterntest.Fixture, version string) *client {
	c := startClient(s)
	c.initializeSession(version)
	s.WaitUntil("a socket is open", func() bool { status, _ := c.bridge.Status(s.Ctx); return status.Connected })
	return c
}

func (c *client) sendRaw(text string) {
	_, err := io.WriteString(c.in, text+"\n")
	assert.NoError(c.T, err)
}

func (c *client) sendMessage(message object) {
	message["jsonrpc"] = "2.0"
	text, _ := json.Marshal(message)
	c.sendRaw(string(text))
}

// pollLine takes the first line that matches.
func (c *client) pollLine(match func(line) bool) (found line, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.lines, match); i >= 0 {
		found, ok = c.lines[i], true
		c.lines = slices.Delete(c.lines, i, i+1)
	}
	return found, ok
}

func (c *client) waitForLine(what string, match func(line) bool) (found line) {
	c.T.Helper()
	c.WaitUntil(what, func() (ok bool) { found, ok = c.pollLine(match); return ok })
	return found
}

func (c *client) beginRequest(method string, params object) func() line {
	id := rand.Text()
	c.sendMessage(object{"id": id, "method": method, "params": params})
	return func() line { return c.waitForLine(method+" is answered", func(l line) bool { return l.ID == id }) }
}

func (c *client) sendRequest(method string, params object) line {
	return c.beginRequest(method, params)()
}

func parseToolResult(l line) (text string, failed bool) {
	var result struct {
		Content []struct{ Text string }
		IsError bool
	}
	if json.Unmarshal(l.Result, &result) != nil {
		return "protocol error: " + l.Error.Message, false
	}
	return result.Content[0].Text, result.IsError
}

func (c *client) callAsync(tool string, args object) func() line {
	return c.beginRequest("tools/call", object{"name": tool, "arguments": args})
}

func (c *client) callTool(tool string, args object) string {
	c.T.Helper()
	text, failed := parseToolResult(c.callAsync(tool, args)())
	require.False(c.T, failed, text)
	return text
}

func (c *client) callExpectingError(tool string, args object) string {
	c.T.Helper()
	text, failed := parseToolResult(c.callAsync(tool, args)())
	require.True(c.T, failed, "%s: %s", tool, text)
	return text
}

func matchMessage(m slacksim.Message) func(line) bool {
	return func(l line) bool {
		return l.Method == "notifications/claude/channel" && l.Params.Meta["message_id"] == m.TS
	}
}

// waitForMessage waits until the session is told of m, and returns m.
func (c *client) waitForMessage(m slacksim.Message) slacksim.Message {
	c.T.Helper()
	c.waitForLine("the session gets "+m.Text, matchMessage(m))
	return m
}

func (c *client) sendReply(m slacksim.Message, text string) string {
	c.T.Helper()
	return c.callTool("reply", object{"chat_id": m.Channel, "thread_ts": m.Root(), "text": text})
}

// requestPermission relays a request, and returns a wait for its answer.
func (c *client) requestPermission(tool, preview string) func() string {
	id := rand.Text()
	c.sendMessage(object{"method": "notifications/claude/channel/permission_request",
		"params": object{"request_id": id, "tool_name": tool, "description": "", "input_preview": preview}})
	return func() string {
		return c.waitForLine("a verdict", func(l line) bool {
			return l.Method == "notifications/claude/channel/permission" && l.Params.Request == id
		}).Params.Behavior
	}
}

func (c *client) newHook() mcpchan.Hook {
	return mcpchan.Hook{Session: c.name, Home: func() (string, error) { return c.Home, nil }}
}

func runHook(ctx context.Context, h mcpchan.Hook, event object) string {
	var in bytes.Buffer
	encoder := json.NewEncoder(&in)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(event)
	var out strings.Builder
	if err := h.Run(ctx, &in, &out); err != nil {
		return "blocked: " + err.Error()
	}
	return out.String()
}

// startHook starts the hook on an event, and returns a wait for what it prints.
func (c *client) startHook(event object) func() string {
	printed := make(chan string, 1)
	go func() { printed <- runHook(c.Ctx, c.newHook(), event) }()
	return func() string { return <-printed }
}

const (
	allowed = `"permissionDecision":"allow"`
	denied  = `"permissionDecision":"deny"`
)

func newBashEvent(command string) object {
	return object{"hook_event_name": "PreToolUse", "cwd": "/srv/app", "tool_name": "Bash", "tool_use_id": rand.Text(), "tool_input": object{"command": command}}
}

func (c *client) sendEvent(name string) {
	assert.Empty(c.T, c.startHook(object{"hook_event_name": name})())
}

func (c *client) submitPrompt(text string) {
	assert.Empty(c.T, c.startHook(object{"hook_event_name": "UserPromptSubmit", "prompt": text})())
}

// beginPrompt has the session begin on m, as the hook reports it.
func (c *client) beginPrompt(m slacksim.Message) slacksim.Message {
	c.waitForMessage(m)
	c.submitPrompt(fmt.Sprintf(`<channel source="postern" chat_id=%q message_id=%q>…</channel>`, m.Channel, m.TS))
	return m
}

func newOwnerDM(s *posterntest.Fixture) slacksim.Message {
	return slacksim.Message{Channel: s.DM(owner)}
}

// waitForTurns waits until n turns have ended, and returns how.
func waitForTurns(s *posterntest.Fixture, n int) (outcomes []string) {
	s.T.Helper()
	s.WaitUntil("the turns end", func() bool { return len(s.ReadJournal(audit.TurnEnd)) >= n })
	for _, e := range s.ReadJournal(audit.TurnEnd) {
		outcomes = append(outcomes, e.Outcome)
	}
	return outcomes
}
