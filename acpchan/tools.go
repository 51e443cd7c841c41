package acpchan

import (
	"context"
	"maps"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/threadtools"
)

const fileToolName = "slack_context_file"

func (a *Agent) newMCPServer() *mcp.Server {
	tools := a.threadTools
	server := mcp.NewServer(&mcp.Implementation{Name: serverName, Version: "1"}, nil)
	server.AddReceivingMiddleware(tools.RedactResults)
	addTool(a, server, "slack_context_orientation", "Describe this Slack conversation: its parent message, and the channel's recent threads."+threadtools.UntrustedNote, true, tools.GetOrientation)
	addTool(a, server, "slack_context_list", "List the Slack conversations that may be read from here.", true, tools.ListConversations)
	addTool(a, server, "slack_context_read", "Read the newest messages of a thread or channel, with links."+threadtools.UntrustedNote, true, tools.ReadMessages)
	addTool(a, server, "slack_context_search", "Find literal text in the newest 500 messages of a thread or channel, and in the replies of a channel's newest threads."+threadtools.UntrustedNote, true, tools.SearchMessages)
	addTool(a, server, fileToolName, "Read a file of a Slack message."+threadtools.UntrustedNote, true, tools.ReadFile)
	if tools.Archive != nil {
		addTool(a, server, threadtools.ArchiveSearchName, threadtools.ArchiveSearchDescription, true, tools.SearchArchive)
	}
	addTool(a, server, threadtools.DeliveryStatusName, threadtools.DeliveryStatusDescription, true, tools.GetDeliveryStatus)
	addTool(a, server, threadtools.FollowUpName, threadtools.FollowUpDescription, false, tools.ScheduleFollowUp)
	addTool(a, server, threadtools.ScheduleName, threadtools.ScheduleDescription, false, tools.AddJob)
	return server
}

// addTool adds a tool that acts in the running turn of the caller's session.
func addTool[In any](a *Agent, server *mcp.Server, name, description string, readOnly bool, run func(context.Context, *postern.Thread, In) (any, error)) {
	a.contextTools.Store("mcp__"+serverName+"__"+name, true)
	tool := &mcp.Tool{Name: name, Description: description, Meta: threadtools.AlwaysLoad(), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly}}
	if schema, err := jsonschema.For[In](nil); err == nil && a.profile.SharesTools {
		properties := map[string]*jsonschema.Schema{keyArgument: {Type: "string", Description: "as given in the latest message"}}
		maps.Copy(properties, schema.Properties)
		schema.Properties, schema.Required = properties, append(schema.Required, keyArgument)
		tool.InputSchema = schema
	}
	threadtools.AddTool(server, tool, func(ctx context.Context, req *mcp.CallToolRequest, in In) (any, error) {
		t, err := a.tools.Load().findCallerTurn(req)
		if err != nil {
			return nil, err
		}
		t.mu.Lock()
		t.served[name]++
		t.mu.Unlock()
		if name == threadtools.ScheduleName { // it waits for a person
			t.closeStream()
			return run(ctx, t.Thread, in)
		}
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		return run(ctx, t.Thread, in)
	})
}

// isContextTool reports whether tool, as the policy names it, is served by Postern, which checks each call itself.
func (a *Agent) isContextTool(tool string) bool {
	_, ok := a.contextTools.Load(tool)
	return ok
}
