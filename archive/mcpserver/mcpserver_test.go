package mcpserver_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/mcpserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openArchive(t *testing.T) *archive.Archive {
	a, err := archive.Open("../testdata/v1", archive.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	return a
}

const (
	club      = "archive://community/C0000000001/1704103200.000100"
	salary    = "archive://community/G0000000001/1704103400.000100"
	searchAll = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search","arguments":{"query":"club"}}}`
)

func TestToolResultsAndArgumentValidation(t *testing.T) {
	serverTransport, clientTransport := mcp.NewInMemoryTransports()
	server, err := mcpserver.New(openArchive(t), archive.Audience{}).Connect(t.Context(), serverTransport, nil)
	require.NoError(t, err)
	defer server.Close()
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientTransport, nil)
	require.NoError(t, err)
	defer client.Close()
	list, err := client.ListTools(t.Context(), nil)
	require.NoError(t, err)
	require.Len(t, list.Tools, 7)
	schemas := map[string]*jsonschema.Resolved{}
	for _, tool := range list.Tools {
		var schema jsonschema.Schema
		encoded, _ := json.Marshal(tool.OutputSchema)
		require.NoError(t, json.Unmarshal(encoded, &schema))
		schemas[tool.Name], err = schema.Resolve(nil)
		require.NoError(t, err)
		assert.True(t, tool.Annotations.ReadOnlyHint && tool.OutputSchema != nil, tool.Name)
	}
	for _, c := range []struct {
		tool, args, expected string
		fails                bool
	}{
		{"archive_status", `{}`, `"messages":6`, false},
		{"list_channels", `{"limit":1}`, `"aliases":["books","bookclub"]`, false},
		{"search", `{"query":"boo","prefix":true,"mode":"any","channel":"#books","author":"ann","after":"2024-01-01","before":"2024-01-02","sort":"oldest"}`, "Friday", false},
		{"search", `{"query":"salary"}`, `"results":[]`, false},
		{"get_message", `{"id":"` + club + `","versions":true,"limit":1}`, `"nextOffset":1`, false},
		{"get_thread", `{"id":"` + club + `"}`, "example.com/a_b", false},
		{"get_context", `{"id":"` + club + `"}`, "Chapter three", false},
		{"get_context", `{"id":"` + club + `","after":0}`, `"hasMoreAfter":true`, false},
		{"search", `{"query":"meeting"}`, "Friday", false},
		{"search", `{"query":"meeting","stemming":false}`, `"coverage":{"channels":1,"first":"2024-01-01T`, false},
		{"search", `{"query":"When does the book club meet?"}`, `"partial":true`, false},
		{"search", `{"query":"When does the book club meet?","partial":false}`, `"results":[]`, false},
		{"search", `{"query":"friday","compact":true}`, `"results":[{"uri":"` + club + `","channel":"bookclub","author":"ann","time":"2024-01-01T10:00Z","text":"The book`, false},
		{"list_messages", `{"channel":"books","sort":"oldest","limit":1}`, "Friday", false},
		{"list_messages", `{"author":"ann","before":"2024-01-02","compact":true}`, "Friday", false},
		{"get_thread", `{"id":"` + club + `","compact":true}`, `"inThread":true`, false},
		{"get_context", `{"id":"` + club + `","compact":true}`, `"deleted":true`, false},
		{"archive_status", `{}`, `"schemaVersion":1,"importerVersion":1`, false},
		{"archive_status", `{}`, `"ordinal":1,"files":3`, false},
		{"archive_status", `{}`, `"bytes":122880`, false},
		{"list_messages", `{"channel":"people"}`, "not in the archive", true},
		{"list_messages", `{"after":"soon"}`, "is not a date", true},
		{"get_message", `{"id":"` + salary + `"}`, "not in the archive", true},
		{"get_context", `{"id":"` + club + `","generation":"old"}`, "new generation", true},
		{"search", `{"query":"a","limit":101}`, "limit", true},
		{"search", `{"query":"a","after":"yesterday"}`, "is not a date", true},
		{"search", `{"query":"a","audience":{"private":true}}`, "audience", true},
	} {
		result, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: c.tool, Arguments: json.RawMessage(c.args)})
		require.NoError(t, err)
		text := result.Content[0].(*mcp.TextContent).Text
		assert.Contains(t, text, c.expected)
		if assert.Equal(t, c.fails, result.IsError, text); !c.fails {
			structured, _ := json.Marshal(result.StructuredContent)
			assert.JSONEq(t, text, string(structured))
			assert.Contains(t, text, archive.Untrusted)
			assert.NoError(t, schemas[c.tool].Validate(result.StructuredContent), c.args)
		}
	}
}

func sendRequest(h http.Handler, method, url, body string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, url, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json, text/event-stream")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestHTTPAdmitsOnlyListedTokensHostsAndOrigins(t *testing.T) {
	a := openArchive(t)
	h := mcpserver.Handler(a, mcpserver.HTTPOptions{AllowedHosts: []string{"archive.test:3000"}, AllowedOrigins: []string{"https://app.test"},
		Tokens: map[string]archive.Audience{"shared": {}, "": {}, "ann": {Person: "U0000000001", Private: true}, "bo": {Person: "U0000000002", Private: true}}})
	const at, token = "http://archive.test:3000", "Authorization: Bearer shared"
	for name, c := range map[string]struct {
		got      *httptest.ResponseRecorder
		expected int
	}{
		"token":          {sendRequest(h, "POST", at+"/mcp", searchAll, token), 200},
		"no token":       {sendRequest(h, "POST", at+"/mcp", searchAll), 401},
		"empty token":    {sendRequest(h, "POST", at+"/mcp", searchAll, "Authorization: Bearer "), 401},
		"wrong token":    {sendRequest(h, "POST", at+"/mcp", searchAll, token+"x"), 401},
		"GET":            {sendRequest(h, "GET", at+"/mcp", "", token), 405},
		"DELETE":         {sendRequest(h, "DELETE", at+"/mcp", "", token), 405},
		"64 KiB":         {sendRequest(h, "POST", at+"/mcp", searchAll+strings.Repeat(" ", 64<<10-len(searchAll)), token), 200},
		"one byte more":  {sendRequest(h, "POST", at+"/mcp", searchAll+strings.Repeat(" ", 64<<10-len(searchAll)+1), token), 413},
		"other host":     {sendRequest(h, "POST", "http://archive.test/mcp", searchAll, token, "X-Forwarded-Host: archive.test:3000"), 403},
		"listed origin":  {sendRequest(h, "POST", at+"/mcp", searchAll, token, "Origin: https://app.test"), 200},
		"preflight":      {sendRequest(h, "OPTIONS", at+"/mcp", "", "Origin: https://app.test"), 204},
		"other origin":   {sendRequest(h, "POST", at+"/mcp", searchAll, token, "Origin: null"), 403},
		"health":         {sendRequest(h, "GET", at+"/healthz", ""), 200},
		"ready":          {sendRequest(h, "GET", at+"/readyz", ""), 200},
		"probe's host":   {sendRequest(h, "GET", "http://other.test/readyz", ""), 403},
		"other port":     {sendRequest(mcpserver.Handler(a, mcpserver.HTTPOptions{}), "POST", "http://localhost:3000/mcp", searchAll, "Origin: http://localhost:8080"), 403},
		"default origin": {sendRequest(mcpserver.Handler(a, mcpserver.HTTPOptions{}), "POST", at+"/mcp", searchAll, "Origin: "+at), 403},
	} {
		assert.Equal(t, c.expected, c.got.Code, name)
		assert.Empty(t, c.got.Header().Get("Mcp-Session-Id"))
	}
	for token, private := range map[string]bool{"shared": false, "ann": true, "bo": false} {
		body := sendRequest(h, "POST", at+"/mcp", searchAll, "Authorization: bearer "+token).Body.String()
		assert.Contains(t, body, "Friday")
		assert.Equal(t, private, strings.Contains(body, "salary"), token)
	}
	require.NoError(t, a.Close())
	assert.Equal(t, 503, sendRequest(h, "GET", at+"/readyz", "").Code)
}

// A notifyingListener listener is on loopback, whatever address it claims.
type notifyingListener struct {
	net.Listener
	claims net.Addr
	closed chan struct{}
}

func (l notifyingListener) Addr() net.Addr { return l.claims }

func (l notifyingListener) Close() error {
	defer close(l.closed)
	return l.Listener.Close()
}

func startListener(t *testing.T) notifyingListener {
	l, err := mcpserver.Listen("127.0.0.1:0", mcpserver.HTTPOptions{})
	require.NoError(t, err)
	return notifyingListener{l, l.Addr(), make(chan struct{})}
}

func TestNonLoopbackRequiresTokenOrOptIn(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		opts     mcpserver.HTTPOptions
		expected error
	}{{expected: mcpserver.ErrExposed}, {opts: mcpserver.HTTPOptions{AllowUnauthenticated: true}}, {opts: mcpserver.HTTPOptions{Tokens: map[string]archive.Audience{"t": {}}}}} {
		l := startListener(t)
		l.claims = &net.TCPAddr{IP: net.IPv4zero}
		assert.ErrorIs(t, mcpserver.Serve(ended, l, openArchive(t), c.opts), c.expected)
	}
}

func TestShutdownCompletesRunningRequest(t *testing.T) {
	l, a, served := startListener(t), openArchive(t), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	go func() { served <- mcpserver.Serve(ctx, l, a, mcpserver.HTTPOptions{}) }()
	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	replies := bufio.NewReader(conn)
	reply := func() string {
		response, err := http.ReadResponse(replies, nil)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.Status + string(body)
	}
	const head = "POST /mcp HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\nContent-Length: %d\r\n%s"
	fmt.Fprintf(conn, head, "rebound.test", len(searchAll), "\r\n"+searchAll)
	assert.Contains(t, reply(), "403", "on loopback, another name for the host is rejected")
	fmt.Fprintf(conn, head, "localhost", len(searchAll), "Expect: 100-continue\r\n\r\n")
	require.Contains(t, reply(), "100")
	stop()
	<-l.closed
	fmt.Fprint(conn, searchAll)
	assert.Contains(t, reply(), "Friday")
	assert.NoError(t, <-served)
}
