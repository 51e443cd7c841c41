package mcpauthz_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/authz/mcpauthz"
	"github.com/postern/postern/policy"
)

type authorizerFunc func(policy.Action) error

func (f authorizerFunc) Authorize(_ context.Context, action policy.Action) error { return f(action) }

func TestToolRunsOnlyOnceAllowed(t *testing.T) {
	runCount, errDisk := 0, errors.New("disk full")
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "refund"}, func(context.Context, *mcp.CallToolRequest, any) (*mcp.CallToolResult, any, error) {
		runCount++
		return &mcp.CallToolResult{}, nil, nil
	})
	server.AddReceivingMiddleware(mcpauthz.Middleware(authorizerFunc(func(a policy.Action) error {
		return map[any]error{json.Number("9007199254740993"): authz.ErrDenied, json.Number("2"): errDisk}[a.Args["amount"]]
	})))
	clientSide, serverSide := mcp.NewInMemoryTransports()
	_, err := server.Connect(t.Context(), serverSide, nil)
	require.NoError(t, err)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientSide, nil)
	require.NoError(t, err)
	defer session.Close()
	callTool := func(arguments string) (*mcp.CallToolResult, error) {
		return session.CallTool(t.Context(), &mcp.CallToolParams{Name: "refund", Arguments: json.RawMessage(arguments)})
	}

	result, err := callTool(`{"amount": 9007199254740993}`)
	require.NoError(t, err)
	assert.True(t, result.IsError)
	_, err = callTool(`{"amount": 2}`)
	assert.ErrorContains(t, err, "disk full")
	_, err = callTool(`{"amount": 2, "amount": 1}`)
	assert.ErrorContains(t, err, "repeated key")
	assert.Zero(t, runCount)
	_, err = callTool(`{"amount": 1}`)
	require.NoError(t, err)
	assert.Equal(t, 1, runCount)
}
