package archivecmd_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/slackio/slacksim"
)

func scanUntil(t *testing.T, lines *bufio.Scanner, text string) {
	for lines.Scan() {
		if strings.Contains(lines.Text(), text) {
			return
		}
	}
	require.Fail(t, "the output ended", "expected %q", text)
}

func TestSyncObeysRateLimitsResumesAfterKillAndRepeats(t *testing.T) {
	t.Parallel()
	sim, err := slacksim.Start(slacksim.Config{RateLimits: true})
	require.NoError(t, err)
	defer sim.Close()
	const threadCount = 12 // more than the burst that the limit on conversations.replies allows
	sim.AddChannel(slacksim.Channel{ID: "C1", Name: "general"})
	var replies []slacksim.Message
	for i := range threadCount {
		replies = append(replies, sim.Reply(sim.Say("C1", "U1", fmt.Sprint("question ", i)), "U2", fmt.Sprint("answer ", i)))
	}
	dir := t.TempDir()
	newCommand := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "postern-archive", args...)
		cmd.Env = append(sim.Env(), "ARCHIVE_DIR="+dir, "GOCOVERDIR="+os.Getenv("GOCOVERDIR"), "GORACE=atexit_sleep_ms=0")
		return cmd
	}
	start := func(args ...string) (*exec.Cmd, *bufio.Scanner) {
		cmd := newCommand(args...)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		cmd.Stderr = cmd.Stdout
		require.NoError(t, cmd.Start())
		return cmd, bufio.NewScanner(out)
	}

	// The last thread is limited for a minute, so that the kill finds the process waiting on any machine.
	sim.Hook(func(call slacksim.Call) slacksim.Fault {
		if call.Args.Get("ts") == replies[threadCount-1].Thread {
			return slacksim.RateLimit(time.Minute)
		}
		return slacksim.Fault{}
	})
	killed, lines := start("sync")
	scanUntil(t, lines, "delay=1m0s")
	require.NoError(t, killed.Process.Kill())
	require.Error(t, killed.Wait())
	assert.LessOrEqual(t, sim.Calls("conversations.replies"), threadCount+2, "it does not poll while it is limited")
	sim.Hook(nil)

	callCount := sim.Calls("conversations.replies")
	out, err := newCommand("sync").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `(?s)#general: new records 24; 1 of 1 channels.*added 24, edited 0.*resumed`, string(out))
	assert.LessOrEqual(t, sim.Calls("conversations.replies")-callCount, 2)
	assert.Equal(t, 1, sim.Calls("conversations.history"))

	sim.SetRateLimits(false)
	repeating, lines := start("sync", "--interval", "1s", "--keep", "1")
	scanUntil(t, lines, "nothing new")
	sim.Inject("users.list", 1, slacksim.Refuse("access_denied"))
	require.NoError(t, sim.Edit(replies[0], "corrected answer"))
	scanUntil(t, lines, "sync failed")
	scanUntil(t, lines, "removed generation")
	require.NoError(t, repeating.Process.Signal(syscall.SIGTERM))
	require.NoError(t, repeating.Wait())
	out, err = newCommand("search", "correct").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "«corrected» answer")
}
