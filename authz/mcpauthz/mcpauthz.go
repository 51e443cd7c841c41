// Package mcpauthz puts the tools of an MCP server behind an authorizer.
package mcpauthz

import (
	"context"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/policy"
)

// An Authorizer is an [*authz.Authorizer] or a *postern.Bridge.
type Authorizer interface {
	Authorize(ctx context.Context, action policy.Action) error
}

// Middleware returns middleware for [mcp.Server.AddReceivingMiddleware] that runs a tool only once
// authorizer allows the call. Other methods pass unchanged. The action has the tool's name and arguments, and
// its User is the user id of the request's bearer token, if any. A denial is a tool result with IsError set.
func Middleware(authorizer Authorizer) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			call, isCall := request.(*mcp.CallToolRequest)
			if !isCall || call.Params == nil {
				return next(ctx, method, request)
			}
			action, err := authflow.ParseToolCall(call.Params.Name, call.Params.Arguments)
			if call.Extra != nil && call.Extra.TokenInfo != nil {
				action.User = call.Extra.TokenInfo.UserID
			}
			if err == nil {
				err = authorizer.Authorize(ctx, action)
			}
			switch {
			case errors.Is(err, authz.ErrDenied):
				return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: authflow.DenialText}}}, nil
			case err != nil:
				return nil, fmt.Errorf("the call was not performed: %w", err)
			}
			return next(ctx, method, request)
		}
	}
}
