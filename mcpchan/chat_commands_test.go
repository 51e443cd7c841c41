package mcpchan_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
)

func TestClearAndRestartTypeFixedLinesIntoTmux(t *testing.T) {
	tmux := testenv.Program(t, "tmux")
	dir, err := os.MkdirTemp("", "tmux") // a short path
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	for name, value := range map[string]string{"TMUX_TMPDIR": dir, "TMUX": "", "TMUX_PANE": "", "SLACK_TMUX_SESSION": ""} {
		t.Setenv(name, value)
	}
	typed := filepath.Join(dir, "typed")
	require.NoError(t, exec.Command(tmux, "-f", os.DevNull, "new-session", "-d", "-s", "claude", "tee", typed).Run())
	defer func() { assert.NoError(t, exec.Command(tmux, "kill-session", "-t", "=claude").Run()) }()
	s := posterntest.NewUnlimited(t)
	c, home := connectClient(s), s.DM(owner)
	holds := func(expected string) {
		s.WaitUntil("tmux has "+expected, func() bool { got, _ := os.ReadFile(typed); return string(got) == expected })
	}

	s.WaitForReply(s.Ask(member, "!clear"), "refused")
	s.WaitForReply(s.Say(home, owner, "!clear"), "does not run in tmux")
	t.Setenv("SLACK_TMUX_SESSION", "clau")
	s.WaitForReply(s.Say(home, owner, "!clear"), "!clear failed: tmux")

	t.Setenv("SLACK_TMUX_SESSION", "claude")
	open := c.waitForMessage(s.Ask(member, "work"))
	s.Say(home, owner, "!clear ; and more")
	holds("/clear\n")
	s.WaitForReply(open, "was cleared")

	confirm := regexp.MustCompile(`!restart \S+`).FindString(s.WaitForReply(s.Say(home, owner, "!restart"), "To confirm").Body())
	s.WaitForReply(s.Say(home, owner, confirm), "Sent /exit")
	s.WaitForReply(s.Say(home, owner, confirm), "refused")
	holds("/clear\n/exit\n")
}
