package main

import (
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyStagingIsRestarted(t *testing.T) {
	t.Chdir(t.TempDir())
	clientSide, serverSide := mcp.NewInMemoryTransports()
	done := make(chan error)
	go func() { done <- serveTools(t.Context(), serverSide) }()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientSide, nil)
	require.NoError(t, err)
	for environment, isDenied := range map[string]bool{"staging": false, "production": true} {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "restart", Arguments: restartInput{"api", environment}})
		require.NoError(t, err)
		assert.Equal(t, isDenied, result.IsError, environment)
	}
	require.NoError(t, session.Close())
	assert.NoError(t, <-done)
}
