package mcpserver_test

import (
	"io"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/mcpserver"
)

type outputBuffer struct{ strings.Builder }

func (*outputBuffer) Close() error { return nil }

func TestStreamTransportWritesWhatTheSDKWrites(t *testing.T) {
	a, err := archive.Open("../testdata/v1", archive.Options{})
	require.NoError(t, err)
	defer a.Close()
	const requests = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}
{"jsonrpc":"2.0","id":"a\"b","method":"tools/call","params":{"name":"search","arguments":{"query":"club"}}}
[{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"list_channels"}},{"jsonrpc":"2.0","id":3,"method":"unknown"},{"jsonrpc":"2.0","id":4,"method":"ping"}]
`
	var expected, actual outputBuffer
	for _, transport := range []mcp.Transport{
		mcpserver.Draining(&mcp.IOTransport{Reader: io.NopCloser(strings.NewReader(requests)), Writer: &expected}),
		mcpserver.NewStreamTransport(io.NopCloser(strings.NewReader(requests)), &actual),
	} {
		require.NoError(t, mcpserver.New(a, archive.Audience{}).Run(t.Context(), transport))
	}
	require.Equal(t, 3, strings.Count(expected.String(), "\n"))
	assert.ElementsMatch(t, strings.Split(expected.String(), "\n"), strings.Split(actual.String(), "\n"))
}
