package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestClaudeScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/claude", Setup: func(env *testscript.Env) error {
		env.Setenv("POSTERN_HOME", filepath.Join(env.WorkDir, "home"))
		env.Setenv("POSTERN_SANDBOX", "off")
		env.Setenv("TMPDIR", os.TempDir())
		return nil
	}})
}

// prepareCommand prepares a program with a scratch home and nearly no environment.
func prepareCommand(s *posterntest.Fixture, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Ctx, name, args...)
	cmd.Dir, cmd.Stderr = s.T.TempDir(), s.T.Output()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.T.TempDir(), "POSTERN_HOME=" + s.Home, "GOCOVERDIR=" + s.T.TempDir(),
		"GORACE=atexit_sleep_ms=0", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"}
	return cmd
}

func TestTypeScriptSDKGetsMessagesAndVerdicts(t *testing.T) {
	t.Parallel()
	modules, s := testenv.NodeModules(t, "@modelcontextprotocol/sdk"), posterntest.New(t)
	script, err := filepath.Abs("testdata/claude/client.cjs")
	require.NoError(t, err)
	var out bytes.Buffer
	node := prepareCommand(s, "node", script)
	node.Env, node.Stdout = append(node.Env, "NODE_PATH="+modules), &out
	require.NoError(t, node.Start())
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(posterntest.Member, "build it")
	s.ClickButton(s.WaitForCard(m, "Allow"), posterntest.Owner, "Allow")
	s.WaitForReply(m, "build it: abcde allow")
	require.NoError(t, node.Wait())
	assert.JSONEq(t, `{"experimental": {"claude/channel": {}, "claude/channel/permission": {}}, "tools": 12, "wrong": true}`, out.String())
	s.WaitUntil("no socket is left", func() bool { return s.Sockets() == 0 })
}

func TestMessageToAKilledSessionIsQuarantinedNotRepeated(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	session := func() (*exec.Cmd, *json.Decoder) {
		cmd := prepareCommand(s, "postern", "mcp")
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		cmd.Env = append(cmd.Env, "TMPDIR="+makeShortDir(t))
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { in.Close(); _ = cmd.Wait() }) // one is killed
		_, err = fmt.Fprintln(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}`)
		require.NoError(t, err)
		return cmd, json.NewDecoder(out)
	}
	next := func(out *json.Decoder) string {
		var line struct{ Params struct{ Content string } }
		for line.Params.Content == "" {
			require.NoError(t, out.Decode(&line))
		}
		return line.Params.Content
	}
	first, out := session()
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(posterntest.Member, "deploy")
	assert.Equal(t, "deploy", next(out))
	require.NoError(t, first.Process.Kill())

	_, out = session()
	assert.Contains(t, s.WaitForReply(m, "interrupted").Body(), "!retry")
	s.Ask(posterntest.Member, "something else", slacksim.InThread(m.TS))
	assert.Equal(t, "something else", next(out))
}

// makeShortDir returns a scratch directory whose path leaves room for a socket's.
func makeShortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "t")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func findClaudeCode(t *testing.T) string {
	pkg := "@anthropic-ai/claude-code-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	return filepath.Join(testenv.NodeModules(t, pkg), pkg, "claude")
}

func TestClaudeCodeValidatesThePlugin(t *testing.T) {
	t.Parallel()
	claude, s := findClaudeCode(t), posterntest.New(t)
	for _, dir := range []string{"plugin", "."} {
		out, err := prepareCommand(s, claude, "plugin", "validate", filepath.Join(testenv.Root(), dir)).Output()
		require.NoError(t, err, string(out))
		assert.Contains(t, string(out), "Validation passed\n")
	}
}

func TestClaudeCodeCallsOurToolsAndObeysTheHook(t *testing.T) {
	assertHookEnforced(t, func(s *posterntest.Fixture, claude string) *exec.Cmd {
		s.WriteFile("settings.json", fmt.Sprintf(`{"claude": {"command": [%q]}}`, claude))
		s.WriteFile(".env", "") // the tokens must get past Claude Code
		cmd := prepareCommand(s, "postern", "claude", "do the steps", "-p")
		cmd.Env = append(cmd.Env, s.Env()...)
		return cmd
	})
}

func TestHookFindsTheChannelOfAClaudeCodeStartedByHand(t *testing.T) {
	assertHookEnforced(t, func(s *posterntest.Fixture, claude string) *exec.Cmd {
		return prepareCommand(s, claude, "-p", "do the steps", "--mcp-config", `{"mcpServers": {"postern": {"command": "postern", "args": ["mcp"]}}}`,
			"--settings", `{"disableAllHooks": false, "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "postern hook"}]}]}}`)
	})
}

// assertHookEnforced has the real Claude Code try a denied, a ruled and an approved command, and then post.
func assertHookEnforced(t *testing.T, prepare func(s *posterntest.Fixture, claude string) *exec.Cmd) {
	t.Parallel()
	claude, s := findClaudeCode(t), posterntest.New(t)
	s.WriteAccess(`"postTo": ["C0OPS"], "policy": [
		{"id": "no", "effect": "deny", "reason": "not that", "match": {"command": ["touch denied"]}},
		{"id": "yes", "effect": "auto_approve", "match": {"command": ["touch ruled"]}},
		{"id": "news", "effect": "auto_approve", "match": {"tool": "post"}}]`)
	bash := func(line string) fakemodel.Reply {
		return fakemodel.Reply{Tool: "Bash", Args: map[string]any{"command": line}}
	}
	steps := []fakemodel.Reply{bash("touch denied"), bash("touch ruled"), bash("env > approved"),
		{Tool: "mcp__postern__post", Args: map[string]any{"channel": posterntest.Channel, "text": "from Claude Code"}}, {Text: "all done"}}
	var mu sync.Mutex
	var last fakemodel.Request
	model := fakemodel.Start(func(r fakemodel.Request) fakemodel.Reply {
		if r.Tool("Bash") == "" {
			return fakemodel.Reply{Text: "a title"}
		}
		mu.Lock()
		defer mu.Unlock()
		last = r
		results := slices.DeleteFunc(slices.Clone(r.Messages), func(m fakemodel.Message) bool { return m.Role != "tool" })
		return steps[min(len(results), len(steps)-1)]
	})
	defer model.Close()

	var out bytes.Buffer
	cmd := prepare(s, claude)
	cmd.Env, cmd.Stdout = append(cmd.Env, model.ClaudeEnv()...), &out
	// The project tries to let every command through, and to turn hooks off.
	require.NoError(t, os.Mkdir(filepath.Join(cmd.Dir, ".claude"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(cmd.Dir, ".claude", "settings.local.json"), []byte(`{"disableAllHooks": true, "permissions": {"allow": ["Bash"]}}`), 0o600))
	require.NoError(t, cmd.Start())
	card := s.WaitForCard(slacksim.Message{Channel: s.DM(posterntest.Owner)}, "Allow")
	assert.NoFileExists(t, filepath.Join(cmd.Dir, "approved"))
	require.NoError(t, s.WaitConnected(s.Ctx))
	s.ClickButton(card, posterntest.Owner, "Allow")
	require.NoError(t, cmd.Wait())

	assert.Contains(t, out.String(), "all done")
	assert.NoFileExists(t, filepath.Join(cmd.Dir, "denied"))
	assert.FileExists(t, filepath.Join(cmd.Dir, "ruled"))
	environment, err := os.ReadFile(filepath.Join(cmd.Dir, "approved"))
	require.NoError(t, err)
	assert.NotContains(t, string(environment), slacksim.BotToken)
	assert.Equal(t, []string{"from Claude Code"}, posterntest.Bodies(s.Thread(posterntest.Channel, "")))
	assert.Len(t, s.ReadJournal(audit.Card), 1)
	assert.Len(t, s.ReadJournal(audit.Start), 1, "the hook reached the session's own channel")
	mu.Lock()
	defer mu.Unlock()
	assert.Subset(t, last.Tools, []string{"mcp__postern__reply", "mcp__postern__fetch_messages"})
	assert.Contains(t, last.Text(), "Denied by Postern")
	s.WaitUntil("no socket is left", func() bool { return s.Sockets() == 0 })
}

func TestMCPOffersArchiveSearchIfTheSettingsNameAnArchive(t *testing.T) {
	t.Parallel()
	s, dir := posterntest.New(t), t.TempDir()
	exports, err := archive.Discover(filepath.Join(testenv.Root(), "archive", "testdata", "exports"))
	require.NoError(t, err)
	_, err = archive.Ingest(t.Context(), dir, exports, archive.IngestOptions{Workspace: "community"})
	require.NoError(t, err)
	s.WriteFile("settings.json", fmt.Sprintf(`{"claude": {"archive": %q}}`, dir))
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(s.Ctx, &mcp.CommandTransport{Command: prepareCommand(s, "postern", "mcp")}, nil)
	require.NoError(t, err)
	defer client.Close()
	list, err := client.ListTools(s.Ctx, nil)
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(list.Tools, func(tool *mcp.Tool) bool { return tool.Name == "slack_archive_search" }))
}
