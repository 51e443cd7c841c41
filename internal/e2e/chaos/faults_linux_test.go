package chaos_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// A process is the test binary as a bot.
type process struct {
	*os.Process
	ended chan struct{}
	mu    sync.Mutex
	log   string
}

func startBot(s *posterntest.Fixture) *process {
	cmd := exec.Command(os.Args[0], "bot")
	cmd.Env = []string{"POSTERN_HOME=" + s.Home}
	stderr, err := cmd.StderrPipe()
	require.NoError(s.T, err)
	require.NoError(s.T, cmd.Start())
	p := &process{Process: cmd.Process, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			p.mu.Lock()
			p.log += lines.Text() + "\n"
			p.mu.Unlock()
		}
		_ = cmd.Wait()
	}()
	s.T.Cleanup(func() { _ = p.Kill(); <-p.ended })
	return p
}

func (p *process) hasLogged(text string) func() bool {
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return strings.Contains(p.log, text)
	}
}

func TestFrozenProcessLosesItsThreadAndDoesNoHarmWhenItWakes(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	frozen := startBot(s)
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(posterntest.Member, "linger")
	s.WaitForReply(m, fmt.Sprint("pid ", frozen.Pid))
	s.WaitUntil("the reply is recorded", func() bool { return len(s.ReadJournal(audit.Delivery)) > 0 })
	startBot(s)
	s.WaitUntil("both listen", func() bool { return s.Sockets() == 2 })

	require.NoError(t, frozen.Signal(syscall.SIGSTOP))
	stopped := time.Now()
	// Frozen inside a transaction, it holds SQLite's lock, and the other can only wait.
	wake := time.AfterFunc(20*time.Second, func() { _ = frozen.Signal(syscall.SIGCONT) })
	defer wake.Stop()
	s.WaitForReply(m, "linger")
	t.Log("served again after", time.Since(stopped))
	require.NoError(t, frozen.Signal(syscall.SIGCONT))
	s.WaitUntil("it has tried to write", frozen.hasLogged("woke: the lease was lost"))
	s.WaitForReply(s.Reply(m, posterntest.Member, "next"), "next")
	assert.Equal(t, []string{"linger", "next"}, posterntest.Bodies(s.Replies(m)))
}

func TestMessageThatCrashesTheProcessIsQuarantined(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	p := startBot(s)
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(posterntest.Member, "crash")
	for range 3 {
		<-p.ended
		p = startBot(s)
	}
	s.WaitForReply(m, "interrupted 3 times")
	s.WaitForReply(s.Reply(m, posterntest.Member, "still here"), "still here")
}

func TestFullDiskAcknowledgesNothingAndRecovers(t *testing.T) {
	t.Parallel()
	s := posterntest.NewWith(t, slacksim.Config{})
	p := startBot(s)
	require.NoError(t, s.WaitConnected(s.Ctx))
	root := s.Ask(posterntest.Member, "before")
	s.WaitForReply(root, "before")
	s.WaitUntil("all is acknowledged", func() bool { return s.Unacked() == 0 })
	allow := func(size uint64) {
		require.NoError(t, unix.Prlimit(p.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}

	allow(0)
	s.Reply(root, posterntest.Member, "during")
	s.WaitUntil("it says so", p.hasLogged("not acknowledged"))
	assert.Positive(t, s.Unacked())
	assert.Len(t, s.Replies(root), 1)

	allow(unix.RLIM_INFINITY)
	s.WaitForReply(s.Reply(root, posterntest.Member, "after"), "after")
	assert.Equal(t, []string{"before", "during", "after"}, posterntest.Bodies(s.Replies(root)))
}
