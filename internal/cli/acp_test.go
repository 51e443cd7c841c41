//go:build unix

package cli_test

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/cli"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func prepareACPCommand(s *posterntest.Fixture, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Ctx, "postern", append([]string{"acp", "--home", s.Home}, args...)...)
	cmd.Env, cmd.Dir = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.T.TempDir()}, s.T.TempDir()
	return cmd
}

// startScriptedAgent returns an agent that echoes, and on "hang" waits to be cancelled.
func startScriptedAgent(t *testing.T) *fakeagent.Agent {
	t.Parallel()
	agent, err := fakeagent.Start(fakeagent.Script{Prompt: func(c *fakeagent.Call) string {
		if c.Say("heard " + c.Text() + ", and more"); c.Text() == "hang" {
			select {
			case <-c.Cancelled:
			case <-c.Gone:
			}
		}
		return ""
	}})
	require.NoError(t, err)
	t.Cleanup(agent.Close)
	return agent
}

func TestNoSignalLeavesAChildBehind(t *testing.T) {
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 0, syscall.SIGTERM: 0, syscall.SIGKILL: -1} {
		t.Run(signal.String(), func(t *testing.T) {
			agent, s := startScriptedAgent(t), posterntest.New(t)
			s.WriteFile(home.Settings, `{"shutdownGraceMs": 50}`)
			// A grandchild that ignores SIGTERM holds this pipe for as long as it lives.
			pipe := filepath.Join(t.TempDir(), "pipe")
			require.NoError(t, syscall.Mkfifo(pipe, 0o600))
			cmd := prepareACPCommand(s, append([]string{"--", "sh", "-c", `(trap "" TERM; exec sleep 300) >"$0" & exec "$@"`, pipe}, agent.Command...)...)
			cmd.Stderr = t.Output()
			require.NoError(t, cmd.Start())
			held, err := os.Open(pipe)
			require.NoError(t, err)
			defer held.Close()
			require.NoError(t, s.WaitConnected(s.Ctx))
			m := s.Ask(posterntest.Member, "hang")
			s.WaitForReply(m, "heard hang")
			require.NoError(t, cmd.Process.Signal(signal))
			_ = cmd.Wait() // its status is checked
			assert.Equal(t, status, cmd.ProcessState.ExitCode())
			freed := make(chan struct{})
			go func() { _, _ = io.Copy(io.Discard, held); close(freed) }()
			select {
			case <-freed:
			case <-s.Ctx.Done():
				t.Fatal("the agent's child outlived Postern")
			}
			if status == 0 {
				s.WaitForReply(m, "!retry")
			}
		})
	}
}

func TestTheSettingsNameTheAgentAndTheFlagItsDirectory(t *testing.T) {
	agent, s, dir := startScriptedAgent(t), posterntest.New(t), t.TempDir()
	words, err := json.Marshal(agent.Command)
	require.NoError(t, err)
	s.WriteFile(home.Settings, `{"acp": { // as people type it
		"command": `+string(words)+`, "cwd": "/nowhere", }}`)
	cmd := prepareACPCommand(s, "--cwd", dir)
	require.NoError(t, cmd.Start())
	require.NoError(t, s.WaitConnected(s.Ctx))
	s.WaitForReply(s.Ask(posterntest.Member, "hi"), "heard hi")
	params := agent.Calls("session/new")[0].Params
	assert.Equal(t, dir, params["cwd"])

	server := params["mcpServers"].([]any)[0].(fakeagent.Object)
	relay := exec.CommandContext(s.Ctx, server["command"].(string))
	for _, arg := range server["args"].([]any) {
		relay.Args = append(relay.Args, arg.(string))
	}
	for _, v := range server["env"].([]any) {
		relay.Env = append(relay.Env, v.(fakeagent.Object)["name"].(string)+"="+v.(fakeagent.Object)["value"].(string))
	}
	relay.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/list"}` + "\n" + `{"jsonrpc":"2.0","id":2,"method":"novel"}` + "\n")
	out, err := relay.Output()
	require.NoError(t, err)
	assert.Regexp(t, `(?s)slack_context_read.*"id":2,"error"`, string(out))

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
}

func TestBadInputGetsOneMessageWithTheRemediation(t *testing.T) {
	agent := startScriptedAgent(t)
	tokens := func(bot, app string) func(*posterntest.Fixture) {
		return func(s *posterntest.Fixture) {
			s.WriteFile(home.Env, "SLACK_API_URL="+s.APIURL()+"\nSLACK_BOT_TOKEN="+bot+"\nSLACK_APP_TOKEN="+app+"\n")
		}
	}
	file := func(name, content string) func(*posterntest.Fixture) {
		return func(s *posterntest.Fixture) { s.WriteFile(name, content) }
	}
	for name, test := range map[string]struct {
		spoil    func(*posterntest.Fixture)
		args     []string
		status   int
		expected string
	}{
		"no agent":        {nil, nil, 2, "postern acp -- opencode acp"},
		"no such agent":   {nil, []string{"no-such-agent", "--flag"}, 1, "was not found; install it"},
		"exits at once":   {nil, []string{"sh", "-c", "echo broken >&2; exit 4"}, 1, `exit status 4\), saying "broken"; run it by hand`},
		"no bot token":    {tokens("", slacksim.AppToken), agent.Command, 1, "SLACK_BOT_TOKEN"},
		"no app token":    {tokens(slacksim.BotToken, ""), agent.Command, 1, "SLACK_APP_TOKEN"},
		"swapped tokens":  {tokens(slacksim.AppToken, slacksim.BotToken), agent.Command, 1, "xoxb-"},
		"revoked token":   {(*posterntest.Fixture).Revoke, agent.Command, 1, "revoked"},
		"broken access":   {file(home.Access, "{\n  \"allowFrom\": [,\n}"), agent.Command, 1, `access.json\D+2\D+17`},
		"misspelt key":    {file(home.Settings, "{\n\n\"acp\": {\"comand\": []}}"), agent.Command, 1, `settings.json\D+3\D+9.*command`},
		"no such archive": {file(home.Settings, `{"acp": {"archive": "~/missing"}}`), agent.Command, 1, `"archive" in settings.json: no archive at /[^~]+/missing`},
	} {
		t.Run(name, func(t *testing.T) {
			s := posterntest.New(t)
			if test.spoil != nil {
				test.spoil(s)
			}
			cmd := prepareACPCommand(s, test.args...)
			out, _ := cmd.CombinedOutput() // its status is checked
			assert.Equal(t, test.status, cmd.ProcessState.ExitCode())
			assert.Regexp(t, test.expected, string(out))
			assert.Equal(t, 1, strings.Count(string(out), "postern: "), string(out))
			assert.NotContains(t, string(out), "simulated")
		})
	}
}

func TestTheArchiveIsSearchedInTheGivenChannelsAlone(t *testing.T) {
	dir := t.TempDir()
	exports, err := archive.Discover(filepath.Join(testenv.Root(), "archive", "testdata", "exports"))
	require.NoError(t, err)
	_, err = archive.Ingest(t.Context(), dir, exports, archive.IngestOptions{Workspace: "community"})
	require.NoError(t, err)
	a, err := archive.Open(dir, archive.Options{})
	require.NoError(t, err)
	defer a.Close()
	found, err := cli.NewArchiveSearch(a)(t.Context(), "book club", []string{"C0UNKNOWN", "C0000000001"}, 200)
	require.NoError(t, err)
	require.NotEmpty(t, found)
	assert.Equal(t, "C0000000001", found[0].Channel)
	found, err = cli.NewArchiveSearch(a)(t.Context(), "book club", []string{"C0UNKNOWN"}, 10)
	require.NoError(t, err)
	assert.Empty(t, found)
}
