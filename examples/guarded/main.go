// Command guarded is an MCP server on stdio whose tools pass a policy. It restarts
// services in staging, denies all else, and records each decision in guarded.jsonl.
package main

import (
	"context"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/authz/mcpauthz"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

type restartInput struct {
	Service     string `json:"service"`
	Environment string `json:"environment"`
}

func restartService(_ context.Context, _ *mcp.CallToolRequest, in restartInput) (*mcp.CallToolResult, any, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "Restarted " + in.Service}}}, nil, nil
}

func main() {
	if err := serveTools(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}

func serveTools(ctx context.Context, transport mcp.Transport) error {
	rules, err := policy.New(policy.Rule{ID: "staging", Effect: policy.AutoApprove,
		Match: policy.Match{Tool: "restart", Args: map[string]policy.Condition{"environment": {Equals: "staging"}}}})
	if err != nil {
		return err
	}
	writer, err := journal.Open("guarded.jsonl", journal.Options{})
	if err != nil {
		return err
	}
	defer writer.Close()
	// With a *postern.Bridge as the Approver, the other calls become cards in Slack.
	authorizer, err := authz.New(authz.Config{Decider: authz.FromPolicy(rules), Journal: writer})
	if err != nil {
		return err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "guarded", Version: "1"}, nil)
	server.AddReceivingMiddleware(mcpauthz.Middleware(authorizer))
	mcp.AddTool(server, &mcp.Tool{Name: "restart", Description: "Restart a service"}, restartService)
	return server.Run(ctx, transport)
}
