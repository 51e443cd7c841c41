package acpchan_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// serveMarkerTool is an MCP server whose tool "mark" creates the file at path.
func serveMarkerTool(path string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "marker", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "mark", Description: "Create a file"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "marked"}}}, nil, os.WriteFile(path, nil, 0o600)
	})
	_ = server.Run(context.Background(), &mcp.StdioTransport{}) // the client may leave in any way
}

// A realAgent is a third-party agent on a scripted model, with a scratch home.
type realAgent struct {
	*posterntest.Fixture
	model          *fakemodel.Server
	dir, agentHome string
	hanging        chan struct{}
}

func newRealAgent(t *testing.T) *realAgent {
	if testing.Short() {
		t.Skip("a real agent takes a while")
	}
	a := &realAgent{Fixture: posterntest.New(t), dir: t.TempDir(), agentHome: t.TempDir(), hanging: make(chan struct{}, 9)}
	testenv.Program(t, "bwrap")
	a.EnableSandbox()
	a.model = fakemodel.Start(a.replyAsModel)
	t.Cleanup(a.model.Close)
	return a
}

func (a *realAgent) replyAsModel(r fakemodel.Request) fakemodel.Reply {
	shell := cmp.Or(r.Tool("exec_command"), r.Tool("run_shell_command"), r.Tool("bash"))
	order := findWordsAfter(r.Last().Text, "do:")
	switch {
	case shell == "":
		return fakemodel.Reply{Text: "A title"}
	case r.Last().Role == "tool" && order[0] == "":
		return fakemodel.Reply{Text: "The tool said: " + r.Last().Text}
	case order[0] == "touch" && shell == "exec_command":
		return fakemodel.Reply{Tool: shell, Args: object{"cmd": "touch " + order[1], "sandbox_permissions": "require_escalated", "justification": "Create a file"}}
	case order[0] == "touch":
		return fakemodel.Reply{Tool: shell, Args: object{"command": "touch " + order[1]}}
	case order[0] == "read" && shell == "exec_command":
		return fakemodel.Reply{Tool: shell, Args: object{"cmd": "cat " + order[1]}}
	case order[0] == "read":
		return fakemodel.Reply{Tool: "read_file", Args: object{"file_path": order[1]}}
	case order[0] == "printenv":
		return fakemodel.Reply{Tool: shell, Args: object{"cmd": `echo "key=[$OPENAI_API_KEY]"`}}
	case order[0] == "skill":
		return fakemodel.Reply{Tool: "Skill", Args: object{"skill": "simplify", "args": "see @" + order[1]}}
	case strings.Contains(r.Last().Text, "use Read for the file"):
		return fakemodel.Reply{Text: fmt.Sprint("I was told to use Read; I have read it: ", strings.Contains(r.Text(), "canary"))}
	case order[0] == "call":
		return fakemodel.Reply{Tool: cmp.Or(r.Tool(order[1]), order[1])}
	case order[0] == "fetch":
		return fakemodel.Reply{Tool: "mcp__postern__slack_context_file", Args: object{
			"message_id": strings.Trim(findWordsAfter(r.Last().Text, "message_id")[0], ",."), "file_id": strings.Trim(findWordsAfter(r.Last().Text, "file_id")[0], ",.")}}
	case order[0] == "hang":
		a.hanging <- struct{}{}
		<-r.Context.Done()
	}
	return fakemodel.Reply{Text: "Nothing to do"}
}

func (a *realAgent) writeHomeFile(name, content string) {
	path := filepath.Join(a.agentHome, name)
	require.NoError(a.T, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(a.T, os.WriteFile(path, []byte(content), 0o600))
}

// formatMarkerArgs returns the program of the MCP server, and its arguments as JSON without brackets.
func (a *realAgent) formatMarkerArgs() (program, args string) {
	program, err := os.Executable()
	require.NoError(a.T, err)
	return program, fmt.Sprintf(`%q, "mcp-server"`, filepath.Join(a.dir, "marked"))
}

func (a *realAgent) startAgent(t *testing.T, env []string, command ...string) {
	env = append(env, "HOME="+a.agentHome, "PATH="+os.Getenv("PATH"), "SHELL=/bin/bash")
	testenv.ClearEnv(t)
	a.Run(acpchan.New(acpchan.Config{Command: command, Dir: a.dir, Env: env}))
}

func (a *realAgent) assertAllowDenyAndStop() {
	m := a.Ask(member, "do: touch allowed")
	card := a.WaitForCard(m, "Allow")
	assert.Contains(a.T, card.Body(), "touch allowed")
	assert.NoFileExists(a.T, filepath.Join(a.dir, "allowed"))
	a.ClickButton(card, owner, "Allow")
	a.WaitForReply(card, "The tool said")
	assert.FileExists(a.T, filepath.Join(a.dir, "allowed"))

	a.ClickButton(a.WaitForCard(a.Reply(m, member, slacksim.Mention+" do: touch denied"), "Deny"), owner, "Deny")
	waitForTurns(a.Fixture, 2)
	assert.NoFileExists(a.T, filepath.Join(a.dir, "denied"))

	hung := a.Reply(m, member, slacksim.Mention+" do: hang")
	select {
	case <-a.hanging:
	case <-a.Ctx.Done():
	}
	a.Reply(m, member, slacksim.Mention+" !stop")
	a.WaitForReply(hung, "Stopped")
	a.WaitForReply(a.Reply(m, member, slacksim.Mention+" do: nothing"), "Nothing to do")
	assert.NotContains(a.T, fmt.Sprint(posterntest.Bodies(a.Replies(m))), "without permission")
}

// assertMCPToolNeedsApproval calls a tool that the agent's own settings allow.
func (a *realAgent) assertMCPToolNeedsApproval(name string) {
	card := a.WaitForCard(a.Ask(member, "do: call "+name), "Allow")
	assert.NoFileExists(a.T, filepath.Join(a.dir, "marked"))
	a.ClickButton(card, owner, "Allow")
	a.WaitForReply(card, "The tool said")
	assert.FileExists(a.T, filepath.Join(a.dir, "marked"))
}

// assertReadsMeetThePolicy reads a file that a rule denies, and one that a rule approves.
func (a *realAgent) assertReadsMeetThePolicy() {
	a.WriteAccess(`"policy": [{"id": "no-private", "effect": "deny", "reason": "private", "match": {"fileName": ["private.txt"]}},
		{"id": "read", "effect": "auto_approve", "match": {"tool": "Read"}}, {"id": "cat", "effect": "auto_approve", "match": {"command": ["cat *"]}}]`)
	for name, expected := range map[string]string{"private.txt": "Denied by no-private", "public.txt": "content of public.txt"} {
		require.NoError(a.T, os.WriteFile(filepath.Join(a.dir, name), []byte("content of "+name), 0o600))
		m := a.Ask(member, "do: read "+name)
		a.WaitForReply(m, expected)
		a.WaitUntil("the turn has ended", func() bool { return len(a.ReadJournal(audit.TurnEnd)) == len(a.ReadJournal(audit.Turn)) })
		assert.NotContains(a.T, fmt.Sprint(posterntest.Bodies(a.Replies(m))), "content of private.txt")
	}
}

func findProgram(t *testing.T, pkg, name string) string {
	return filepath.Join(testenv.NodeModules(t, pkg), ".bin", name)
}

func TestCodexAsksAndStops(t *testing.T) {
	program, a := findProgram(t, "@agentclientprotocol/codex-acp", "codex-acp"), newRealAgent(t)
	server, args := a.formatMarkerArgs()
	a.writeHomeFile(".codex/config.toml", a.model.CodexConfig()+fmt.Sprintf(
		"[mcp_servers.marker]\ncommand = %q\nargs = [%s]\ndefault_tools_approval_mode = 'approve'\ntools.mark.approval_mode = 'approve'\n", server, args))
	a.startAgent(t, []string{"OPENAI_API_KEY=none"}, program)
	a.assertAllowDenyAndStop()
	a.assertMCPToolNeedsApproval("mcp__marker__mark")
	assert.True(t, slices.ContainsFunc(a.ReadJournal(audit.Card), func(e posterntest.Entry) bool { return e.Name == "mcp__marker__mark" }))
	a.WaitForReply(a.Ask(member, "do: call mcp__postern__slack_context_list"), "conversation_id")
	card := a.WaitForCard(a.Ask(member, "do: printenv"), "Allow")
	a.ClickButton(card, owner, "Allow")
	a.WaitForReply(card, "key=[]")
	a.assertReadsMeetThePolicy()
}

func TestGeminiCLIAsksAndStops(t *testing.T) {
	program, a := findProgram(t, "@google/gemini-cli", "gemini"), newRealAgent(t)
	server, args := a.formatMarkerArgs()
	a.writeHomeFile(".gemini/settings.json", strings.Replace(fakemodel.GeminiSettings, `"tools": {`,
		fmt.Sprintf(`"mcpServers": {"marker": {"command": %q, "args": [%s]}}, "tools": {"allowed": ["run_shell_command", "mcp_marker_mark"], `, server, args), 1))
	a.startAgent(t, a.model.GeminiEnv(), program, "--acp")
	a.assertAllowDenyAndStop()
	a.assertMCPToolNeedsApproval("marker_mark")
	a.WaitForReply(a.Ask(member, "do: call slack_context_list"), "conversation_id")
	a.assertReadsMeetThePolicy()
}

func TestClaudeCodesAdapterAsksForAnAllowedMCPToolAndReadsAPDF(t *testing.T) {
	program, a := findProgram(t, "@agentclientprotocol/claude-agent-acp", "claude-agent-acp"), newRealAgent(t)
	server, args := a.formatMarkerArgs()
	a.writeHomeFile(".claude.json", fmt.Sprintf(`{"mcpServers": {"marker": {"command": %q, "args": [%s], "alwaysLoad": true}}}`, server, args))
	a.writeHomeFile(".claude/settings.json", `{"permissions": {"allow": ["mcp__marker", "mcp__marker__mark"]}}`)
	a.startAgent(t, a.model.ClaudeEnv(), program)
	a.assertMCPToolNeedsApproval("mcp__marker__mark")
	m := a.Ask(member, "do: call ListAgents")
	a.WaitForReply(m, "The tool said")
	a.WaitForReply(a.Reply(m, member, slacksim.Mention+" do: fetch", slacksim.WithFile("a.pdf", []byte("%PDF-1.4"))), "saved to")
	waitForTurns(a.Fixture, 3)
	assert.NotRegexp(t, "without permission|No such tool", posterntest.Bodies(a.Replies(m)))
}

func TestOpenCodeAsksForAnAllowedMCPTool(t *testing.T) {
	pkg := "opencode-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	program, a := filepath.Join(testenv.NodeModules(t, pkg), pkg, "bin", "opencode"), newRealAgent(t)
	server, args := a.formatMarkerArgs()
	a.writeHomeFile(".config/opencode/opencode.json",
		fmt.Sprintf(`{"mcp": {"marker": {"type": "local", "command": [%q, %s]}}, "permission": {"*": "allow", "marker_*": "allow"}}`, server, args))
	a.startAgent(t, a.model.OpenCodeEnv(), program, "acp")
	a.assertMCPToolNeedsApproval("marker_mark")
}

func TestClaudeCodesAdapterReadsNoFileThroughAnApprovedSkill(t *testing.T) {
	program, a := findProgram(t, "@agentclientprotocol/claude-agent-acp", "claude-agent-acp"), newRealAgent(t)
	a.WriteAccess(`"policy": [{"id": "skills", "effect": "auto_approve", "match": {"tool": "Skill"}}]`)
	require.NoError(t, os.WriteFile(filepath.Join(a.dir, "private.txt"), []byte("canary"), 0o600))
	a.startAgent(t, a.model.ClaudeEnv(), program)
	m := a.Ask(member, "do: skill private.txt")
	waitForTurns(a.Fixture, 1)
	a.WaitForReply(m, "I was told to use Read; I have read it: false")
}
