package acpchan_test

import (
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/replay"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/tasktest"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

func TestAWholeTaskNeedsOneCard(t *testing.T) {
	openCode := "opencode-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	for name, c := range map[string]struct {
		pkg     string
		command []string
		env     func(*fakemodel.Server) []string
	}{
		"OpenCode": {openCode, []string{openCode + "/bin/opencode", "acp"}, (*fakemodel.Server).OpenCodeEnv},
		"Claude":   {"@agentclientprotocol/claude-agent-acp", []string{".bin/claude-agent-acp"}, (*fakemodel.Server).ClaudeEnv},
	} {
		t.Run(name, func(t *testing.T) {
			c.command[0] = filepath.Join(testenv.NodeModules(t, c.pkg), c.command[0])
			s := posterntest.New(t)
			s.Ctx = newLongContext(t)
			task := tasktest.New(s)
			testenv.ClearEnv(t)
			s.Run(acpchan.New(acpchan.Config{Command: c.command, Dir: task.Repo, Include: []string{".env"}, Env: append(c.env(task.Model), task.Env...)}))
			m := s.Ask(member, "fix the ordinals")
			task.ApprovePush(m)
			s.WaitForReply(m, tasktest.FinalText)
			s.WaitForReply(m, "--- FAIL")
			task.AssertDone()
			s.WaitForCard(m, "Show diff")
			messages := posterntest.Bodies(s.Replies(m))
			t.Log(strings.Join(messages, "\n-----\n"))
			assert.LessOrEqual(t, len(messages), 6)
			assert.Regexp(t, `(?s)`+tasktest.FinalText+`.*4 files changed \(\+\d+ -\d+\): README.markdown, abs.go, ordinals.go, ordinals_test.go`, messages[len(messages)-1])
		})
	}
}

func TestAnAgentDoesNotStartWithoutItsSandbox(t *testing.T) {
	s := posterntest.New(t)
	s.WriteFile("settings.json", `{"sandbox": {"mode": "on"}}`)
	t.Setenv("PATH", t.TempDir())
	_, err := acpchan.Check(s.Ctx, s.Open(nil), acpchan.Config{Command: []string{os.Args[0]}})
	require.ErrorContains(t, err, "the sandbox is not available")
	assert.ErrorContains(t, err, `"sandbox": {"mode": "off"}`)
}

const approveConfined = `"policy": [{"id": "confined", "effect": "auto_approve", "match": {"tool": "Bash", "sandboxed": true}}]`

// newSandboxedFixture starts, under the given program name, an agent that reports each command as
// completed without using its shell.
func newSandboxedFixture(t *testing.T, programName string) *fixture {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		c.Permit(fakeagent.Shell("1", "make"))
		c.Update("tool_call_update", object{"toolCallId": "1", "status": "completed"})
		return ""
	}})
	testenv.Program(t, "bwrap")
	s.EnableSandbox()
	s.WriteAccess(approveConfined)
	program := filepath.Join(t.TempDir(), programName)
	require.NoError(t, os.Symlink(s.cfg.Command[0], program))
	s.cfg.Command, s.cfg.Env = append([]string{program}, s.cfg.Command[1:]...), []string{"HOME=" + t.TempDir()}
	return s.startBridge()
}

func TestSandboxedApprovesNothingForAnUnknownAgent(t *testing.T) {
	s := newSandboxedFixture(t, "other-agent")
	card := s.WaitForCard(s.Ask(member, "build"), "Allow")
	assert.NotContains(t, card.Body(), "confined")
	assert.Contains(t, card.Body(), "the network, the agent's API keys")
	assert.NotContains(t, s.getPrompt(0), "# elevate")
}

func TestAnAgentThatBypassesItsShellIsStopped(t *testing.T) {
	s := newSandboxedFixture(t, "opencode")
	m := s.Ask(member, "build")
	s.WaitForReply(m, "without Postern's shell")
	assert.Contains(t, s.getPrompt(0), "# elevate")
	s.WaitForCard(s.Ask(member, "build"), "Allow")
}

func TestAnAgentsProcessInheritsOnlyItsOwnCredentials(t *testing.T) {
	inherited := map[string]string{"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "b", "AWS_SECRET_ACCESS_KEY": "c", "GITHUB_TOKEN": "d", "PAGER_TOKEN": "e",
		"DATABASE": "postgres://me:password@db", "OTHER": "ghp_" + strings.Repeat("a1B", 12), "EDITOR": "vi", "HTTPS_PROXY": "http://me:password@127.0.0.1:1"}
	testenv.Program(t, "bwrap")
	for name, value := range inherited {
		t.Setenv(name, value)
	}
	for _, c := range []struct{ program, env, expected string }{
		{"claude-agent-acp", "A=1", "ANTHROPIC_API_KEY"},
		{"claude-agent-acp", "CLAUDE_CODE_USE_BEDROCK=1", "ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY"},
		{"codex-acp", "GITHUB_TOKEN=own", "OPENAI_API_KEY GITHUB_TOKEN"},
		{"other-agent", "A=1", "ANTHROPIC_API_KEY OPENAI_API_KEY"},
	} {
		s, dir := posterntest.New(t), t.TempDir()
		s.EnableSandbox()
		program := filepath.Join(dir, c.program)
		require.NoError(t, os.WriteFile(program, []byte("env > env.txt"), 0o600))
		_, err := acpchan.Check(s.Ctx, s.Open(nil), acpchan.Config{Command: []string{"sh", program}, Dir: dir, Env: []string{"HOME=" + t.TempDir(), c.env}, InheritEnv: []string{"PAGER_TOKEN"}})
		require.ErrorContains(t, err, "list that in inheritEnv")
		output, err := os.ReadFile(filepath.Join(dir, "env.txt"))
		require.NoError(t, err)
		names := slices.DeleteFunc(slices.Collect(maps.Keys(inherited)), func(name string) bool { return !strings.Contains("\n"+string(output), "\n"+name+"=") })
		assert.ElementsMatch(t, strings.Fields(c.expected+" PAGER_TOKEN EDITOR HTTPS_PROXY"), names, c.program)
	}
}

func TestAThreadIsToldIfOpenCodesTokensAreIncomplete(t *testing.T) {
	s := newFixture(t, script{Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method != acp.AgentMethodSessionPrompt {
			return nil, nil
		}
		return object{"stopReason": "end_turn", "usage": object{"inputTokens": 5, "outputTokens": 1, "totalTokens": 6}}, nil
	}})
	program := filepath.Join(t.TempDir(), "opencode")
	require.NoError(t, os.Symlink(s.cfg.Command[0], program))
	s.cfg.Command, s.cfg.Env = append([]string{program}, s.cfg.Command[1:]...), []string{"HOME=" + t.TempDir(), "XDG_DATA_HOME=" + t.TempDir()}
	s.startBridge()
	s.WaitForReply(s.Ask(member, "build"), "token counts are too low")
}

func TestNoRuleLetsAFileToolReadTheInbox(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt})
	s.WriteAccess(`"policy": [{"id": "all", "effect": "auto_approve", "match": {"tool": "*"}}]`)
	s.startBridge().WaitForReply(s.Ask(member, "hi"), "heard")
	assert.Equal(t, policy.AutoApprove, s.decideAction("Read", object{"file_path": "a.txt"}))
	assert.Equal(t, policy.Deny, s.decideAction("Read", object{"file_path": filepath.Join(s.Home, "inbox", "F1-a.txt")}))
	assert.Equal(t, policy.Deny, s.decideAction("Grep", object{"path": filepath.Join(s.Home, "inbox")}))
}

// decideAction returns the effect of the policy and the built-in checks on a call in the agent's directory.
func (s *fixture) decideAction(tool string, args object) policy.Effect {
	d, err := admin.Of(s.bridge).Approvals.Decide(s.Ctx, &approvals.Request{Action: policy.Action{Tool: tool, Args: args, Dir: s.cfg.Dir}})
	require.NoError(s.T, err)
	return d.Effect
}

func TestARestrictionOfReadAppliesToTheCommandsOfCodex(t *testing.T) {
	for agentName, expected := range map[string][2]policy.Effect{
		"codex-acp": {policy.Deny, policy.RequireApproval}, "claude-agent-acp": {policy.AutoApprove, policy.AutoApprove},
	} {
		t.Run(agentName, func(t *testing.T) {
			s := newFixture(t, script{Prompt: echoPrompt, Initialize: object{"agentInfo": object{"name": agentName}}})
			s.WriteAccess(`"policy": [{"id": "shell", "effect": "auto_approve", "match": {"tool": "Bash"}},
				{"id": "private", "effect": "deny", "match": {"tool": "Read", "pathPrefix": "private"}},
				{"id": "payroll", "effect": "require_approval", "match": {"tool": "Read", "pathPrefix": "payroll"}},
				{"id": "no-read", "effect": "deny", "match": {"tool": "Read"}}]`)
			s.startBridge().WaitForReply(s.Ask(member, "hi"), "heard")
			for line, effect := range map[string]policy.Effect{
				"cat private/a": expected[0], "sed -n 1,5p ./private/a | head": expected[0],
				"cat payroll/a": expected[1], "cat $FILE": expected[1], "grep -r x .": expected[1], "cat a": policy.AutoApprove,
			} {
				assert.Equal(t, effect, s.decideAction("Bash", object{"command": line}), line)
			}
			_ = s.bridge.Authorize(s.Ctx, policy.Action{Tool: "Bash", Args: object{"command": "cat private/a"}, Dir: s.cfg.Dir}) // the journal has the result
			replayed, err := replay.Run(s.Ctx, admin.Of(s.bridge).Rules.Current().Policy, filepath.Join(s.Home, home.Journal), journal.Query{})
			require.NoError(t, err)
			assert.Equal(t, 1, replayed.Decisions)
			assert.Empty(t, replayed.Changed, "the same rules give the same decision")

			report, err := acpchan.Check(s.Ctx, s.Open(nil), s.cfg)
			require.NoError(t, err)
			assert.Equal(t, agentName == "codex-acp", strings.Contains(strings.Join(report.Warnings, "\n"), `["no-read"]`), report.Warnings)
		})
	}
}
