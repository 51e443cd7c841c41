// Package transport runs an ACP agent as a child process, and exchanges JSON-RPC
// messages with it over standard input and output. It knows nothing of sessions or Slack.
package transport

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern/acpchan/internal/procgroup"
)

// exitGrace is how long the process has to exit after SIGTERM.
const exitGrace = time.Second

// Config holds the command to run and the callbacks for its messages. All fields are required.
type Config struct {
	Command, Env []string
	Dir          string
	Logger       *slog.Logger
	// Summarize redacts the agent's output and shortens it to one line of about maxBytes.
	Summarize func(text string, maxBytes int) string
	// OnRequest serves a request from the agent, on its own goroutine.
	OnRequest acp.MethodHandler
	// OnUpdate receives the params of each session/update, in order. It must not block.
	OnUpdate func(params []byte)
	// OnOversized is called when a message of a session exceeds the size limit.
	OnOversized func(sessionID string, err error)
	// OnWrite sees each message before it is sent.
	OnWrite func(message []byte)
}

// A Process is one run of the agent's program.
type Process struct {
	cfg    Config
	conn   *acp.Connection
	stdin  *os.File
	quit   context.CancelFunc
	broken atomic.Bool   // a pipe has ended, so done will be closed soon
	done   chan struct{} // closed once the process group has exited and its pipes are closed
	err    error         // describes the exit; set before done is closed

	messageCount atomic.Int64 // read from standard output
	abortCause   atomic.Pointer[error]

	mu                sync.Mutex
	nonProtocolOutput string   // the first line of standard output that was not ACP
	stderr            []string // the last lines of standard error
}

// Start starts the program in a new process group. The caller must call Stop.
func Start(cfg Config) (*Process, error) {
	cmd := exec.Command(cfg.Command[0], cfg.Command[1:]...)
	cmd.Dir, cmd.Env = cfg.Dir, cfg.Env
	var parentEnds, childEnds [3]*os.File
	var err error
	childEnds[0], parentEnds[0], err = os.Pipe()
	for i := 1; i < 3 && err == nil; i++ {
		parentEnds[i], childEnds[i], err = os.Pipe()
	}
	var group *procgroup.Group
	if err == nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = childEnds[0], childEnds[1], childEnds[2]
		group, err = procgroup.Start(cmd)
	}
	closeAll(childEnds)
	if err != nil {
		closeAll(parentEnds)
		return nil, NewStartError(cfg.Command[0], err)
	}
	p := &Process{cfg: cfg, stdin: parentEnds[0], done: make(chan struct{})}
	runCtx, quit := context.WithCancel(context.Background())
	p.quit = quit
	calls, forward := io.Pipe()
	p.conn = acp.NewConnection(cfg.OnRequest, p, calls)
	p.conn.SetLogger(slog.New(slog.DiscardHandler)) // it would log whole messages
	var reading sync.WaitGroup
	reading.Go(func() { p.readStderr(parentEnds[2]) })
	reading.Go(func() {
		p.readMessages(parentEnds[1], forward)
		p.Terminate()
		_ = forward.Close()
	})
	go func() {
		defer close(p.done)
		status := p.superviseProcess(runCtx, cmd, group)
		// What it wrote last is still read, unless a process that left the group holds the pipes.
		closeTimer := time.AfterFunc(exitGrace, func() { closeAll(parentEnds) })
		reading.Wait()
		closeTimer.Stop()
		closeAll(parentEnds)
		p.err = fmt.Errorf("the agent exited (%s)%s", status, p.FormatLastOutput())
		if cause := p.abortCause.Load(); cause != nil {
			p.err = *cause
		}
	}()
	return p, nil
}

// NewStartError describes why program could not be started.
func NewStartError(program string, err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the agent's program %q was not found; install it, or give its full path, with each argument as a word of its own", program)
	}
	return fmt.Errorf("cannot start the agent: %w", err)
}

func closeAll(files [3]*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// superviseProcess waits for the program to exit, or terminates it when runCtx ends, and then kills its group.
func (p *Process) superviseProcess(runCtx context.Context, cmd *exec.Cmd, group *procgroup.Group) *os.ProcessState {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // ProcessState says how
		p.Terminate()
	}()
	<-runCtx.Done()
	_ = p.stdin.Close()
	wait := func(d time.Duration) {
		select {
		case <-exited:
		case <-time.After(d):
		}
	}
	wait(exitGrace / 4)
	group.Terminate()
	wait(exitGrace)
	group.Kill()
	_ = cmd.Process.Kill() // should it have left the group
	<-exited
	return cmd.ProcessState
}

// Write sends one message to the agent.
func (p *Process) Write(data []byte) (int, error) {
	p.cfg.OnWrite(data)
	n, err := p.stdin.Write(data)
	if err != nil {
		p.Terminate()
	}
	return n, err
}

// Terminate starts to shut down the process group, without waiting.
func (p *Process) Terminate() {
	p.broken.Store(true)
	p.quit()
}

// Abort is Terminate, and makes cause the error of ExitError.
func (p *Process) Abort(cause error) {
	p.abortCause.Store(&cause)
	p.Terminate()
}

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// CountMessages returns the number of lines that the process has written to standard output.
func (p *Process) CountMessages() int64 { return p.messageCount.Load() }

// Stop terminates the process group and waits for it to exit.
func (p *Process) Stop() {
	p.Terminate()
	<-p.done
}

// readStderr drains standard error, and keeps its last three lines.
func (p *Process) readStderr(r io.Reader) {
	lines := bufio.NewReaderSize(r, 64<<10)
	for continued := false; ; {
		line, more, err := lines.ReadLine()
		if err != nil {
			return
		}
		// A secret could straddle the pieces of a long line, so only the first is kept.
		if text := strings.TrimSpace(string(line)); text != "" && !continued {
			p.mu.Lock()
			p.stderr = append(p.stderr[max(0, len(p.stderr)-2):], text)
			p.mu.Unlock()
		}
		continued = more
	}
}

// FormatLastOutput returns the last output of the process as a suffix for an error message, or "".
func (p *Process) FormatLastOutput() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	lines := p.stderr
	if len(lines) == 0 && p.nonProtocolOutput != "" {
		lines = []string{p.nonProtocolOutput}
	}
	if len(lines) == 0 {
		return ""
	}
	return fmt.Sprintf(", saying %q", p.cfg.Summarize(strings.Join(lines, " | "), 400))
}

// ExitError waits for the process to exit, and describes how it did. It is never nil.
func (p *Process) ExitError() error {
	<-p.done
	return p.err
}

// IsBroken reports whether the process has exited or is being terminated.
func (p *Process) IsBroken() bool { return p.broken.Load() }

// NonProtocolOutput returns the first line of standard output that was not ACP, redacted, or "".
func (p *Process) NonProtocolOutput() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.nonProtocolOutput
}
