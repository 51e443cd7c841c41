//go:build linux

package installtest

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
)

// A screen is a command on a real terminal, and all that it has shown.
type screen struct {
	cmd    *exec.Cmd
	keys   *os.File
	closed chan struct{}

	mu   sync.Mutex
	text []byte
	read int
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, p...)
	return len(p), nil
}

func startTerminal(ts *testscript.TestScript, _ bool, args []string) {
	s := ts.Value("screen").(*screen)
	s.cmd, s.text, s.read, s.closed = exec.Command(args[0], args[1:]...), nil, 0, make(chan struct{})
	s.cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "HOME", "POSTERN_HOME", "POSTERN_SANDBOX", "SLACK_API_URL", "GORACE", "GOCOVERDIR"} {
		s.cmd.Env = append(s.cmd.Env, name+"="+ts.Getenv(name))
	}
	keys, err := pty.Start(s.cmd)
	ts.Check(err)
	s.keys = keys
	process, closed := s.cmd.Process, s.closed
	go func() { _, _ = io.Copy(s, keys); close(closed) }() // it ends with an error when the command does
	ts.Defer(func() { _, _ = process.Kill(), keys.Close() })
}

// expectOutput waits for a pattern in what is new on the screen, and sets FOUND to its last group.
func expectOutput(ts *testscript.TestScript, _ bool, args []string) {
	s := ts.Value("screen").(*screen)
	waitUntil(ts, args[0], func() bool {
		over := false
		select {
		case <-s.closed:
			over = true
		default:
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		rest := s.text[s.read:]
		at := regexp.MustCompile(args[0]).FindSubmatchIndex(rest)
		if at != nil {
			ts.Setenv("FOUND", string(rest[at[len(at)-2]:at[len(at)-1]]))
			s.read += at[1]
		} else if over {
			ts.Fatalf("the command ended with:\n%s", rest)
		}
		return at != nil
	})
}

func typeLine(ts *testscript.TestScript, _ bool, args []string) {
	keys := args[0] + "\r"
	if args[0] == "^C" {
		keys = "\x03"
	}
	_, err := ts.Value("screen").(*screen).keys.WriteString(keys)
	ts.Check(err)
}

// waitForExit checks the exit status, and prints the screen.
func waitForExit(ts *testscript.TestScript, _ bool, args []string) {
	s := ts.Value("screen").(*screen)
	<-s.closed
	_ = s.cmd.Wait() // its status is checked
	fmt.Fprintf(ts.Stdout(), "%s", s.text)
	if got := strconv.Itoa(s.cmd.ProcessState.ExitCode()); got != args[0] {
		ts.Fatalf("exit status %s after:\n%s", got, s.text)
	}
}
