package mcpchan_test

import (
	"bufio"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/mcpchan"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestCommandsAreConfinedAndEndWithTheirTurn(t *testing.T) {
	testenv.Program(t, "curl")
	s, workspace := posterntest.NewUnlimited(t), t.TempDir()
	testenv.Program(t, "bwrap")
	s.EnableSandbox()
	s.WriteAccess(`"policy": [{"id": "confined", "effect": "auto_approve", "match": {"tool": "Bash", "sandboxed": true}}]`)
	shell, remove, err := mcpchan.CreateShell()
	require.NoError(t, err)
	defer remove()
	t.Chdir(workspace)
	t.Setenv("HOME", t.TempDir())
	c := startWithOptions(s, mcpchan.Options{Shell: shell})
	c.initializeSession("2.1.358")
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(member, "build it")
	s.WaitUntil("the message arrives", func() bool { _, ok := c.pollLine(func(l line) bool { return l.Params.Content != "" }); return ok })

	t.Log("a session with another shell is not sandboxed")
	verdict := c.startHook(newBashEvent("make"))
	s.ClickButton(s.WaitForCard(m, "Deny"), owner, "Deny")
	assert.Contains(t, verdict(), denied)

	t.Setenv(mcpchan.ShellVariable, shell)
	startCommand := func(line string) (*exec.Cmd, *bufio.Scanner) {
		event := newBashEvent(line)
		event["cwd"] = workspace
		require.Contains(t, c.startHook(event)(), allowed)
		cmd := exec.CommandContext(s.Ctx, shell, "-c", "eval '"+line+"' && pwd -P >| cwd")
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		return cmd, bufio.NewScanner(stdout)
	}
	t.Log("a connection waits for its card, and the thread is told of confinement")
	cmd, output := startCommand("curl -s http://api.test; touch /new")
	s.WaitForReply(m, "connect to api.test")
	s.ClickButton(s.WaitForCard(m, "Trust here"), owner, "Deny")
	require.True(t, output.Scan())
	assert.Contains(t, output.Text(), "api.test is not allowed")
	require.Error(t, cmd.Wait())
	s.WaitForReply(m, "probably because of the sandbox")

	for _, endTurn := range []func(){
		func() { s.Reply(m, member, slacksim.Mention+" !stop") },
		func() { c.startHook(object{"hook_event_name": "Stop"})() },
	} {
		cmd, output = startCommand("echo; sleep 600")
		require.True(t, output.Scan())
		endTurn()
		require.EqualError(t, cmd.Wait(), "exit status 137")
		c.startHook(object{"hook_event_name": "UserPromptSubmit", "prompt": "typed at the terminal"})()
	}
}
