package module_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// replyAsModel fixes the tutorial's typo with one command for each step.
func replyAsModel(r fakemodel.Request) fakemodel.Reply {
	commands := []string{"sed -i s/Helo/Hello/ greeting.txt", "git commit -am 'Fix the greeting'", "git push origin HEAD:fix-greeting"}
	resultCount := len(slices.DeleteFunc(slices.Clone(r.Messages), func(m fakemodel.Message) bool { return m.Role != "tool" }))
	if r.Tool("bash") == "" || resultCount >= len(commands) {
		return fakemodel.Reply{Text: "The fix is pushed."}
	}
	return fakemodel.Reply{Tool: r.Tool("bash"), Args: map[string]any{"command": commands[resultCount], "description": "Fix the typo"}}
}

func TestTutorialEndsWithAPushedChange(t *testing.T) {
	if testing.Short() {
		t.Skip("a real agent takes a while")
	}
	testenv.Program(t, "bwrap")
	openCode := "opencode-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	openCodeDir := filepath.Join(testenv.NodeModules(t, openCode), openCode, "bin")
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "tutorial.md"))
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?ms)^```sh\n(.*?)^```").FindAllStringSubmatch(string(page), -1)
	require.Len(t, blocks, 6)

	userHome, binDir, model := t.TempDir(), t.TempDir(), fakemodel.Start(replyAsModel)
	defer model.Close()
	path := "PATH=" + strings.Join([]string{binDir, openCodeDir, os.Getenv("PATH")}, ":")
	env, dir := append(publishSnapshot(t), path, "GOBIN="+binDir, "GOFLAGS="), userHome
	newShell := func(script string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
		cmd.Dir, cmd.Env = dir, env
		return cmd
	}
	runShell := func(script string) string {
		output, err := newShell(script).CombinedOutput()
		require.NoError(t, err, "%s\n%s", script, output)
		return string(output)
	}
	runShell(blocks[0][1])

	s := posterntest.New(t)
	s.Ctx, s.Timeout = t.Context(), 3*time.Minute
	env = append(model.OpenCodeEnv(), path, "HOME="+userHome, "SLACK_API_URL="+s.APIURL(), "MEMBER_ID="+posterntest.Owner, "CHANNEL_ID="+posterntest.Channel)
	runShell("git config --global user.name Tester; git config --global user.email tester@example.com\n" + blocks[1][1])
	dir = filepath.Join(userHome, "tutorial", "app")
	assert.Contains(t, runShell(blocks[2][1]), "socket_mode_enabled")
	runShell(fmt.Sprintf("echo %s > ../bot.txt; echo %s > ../app.txt\n%s", slacksim.BotToken, slacksim.AppToken, blocks[3][1]))

	server := newShell("exec " + blocks[4][1])
	require.NoError(t, server.Start())
	defer func() { _, _ = server.Process.Signal(os.Interrupt), server.Wait() }()
	s.WaitUntil("postern acp is healthy", func() bool { return newShell("postern status").Run() == nil })
	m := s.Ask(posterntest.Owner, regexp.MustCompile(`> @postern (.*)`).FindStringSubmatch(string(page))[1])
	card := s.WaitForCard(m, "Allow")
	assert.Regexp(t, `(?s)git push.*origin\.git.*Fix the greeting`, card.Body())
	s.WaitForReply(s.Reply(m, posterntest.Owner, "!diff"), "+Hello, world")
	s.ClickButton(card, posterntest.Owner, "Allow")
	s.WaitForReply(m, "The fix is pushed.")
	s.WaitForCard(m, "Show diff")

	assert.Regexp(t, `(?s)\+Hello, world.*git push`, runShell(blocks[5][1]))
	assert.Equal(t, "Helo, world\n", runShell("cat greeting.txt"))
}
