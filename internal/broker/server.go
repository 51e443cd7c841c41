package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/broker/shellclient"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// startupTimeout bounds a script that an agent runs for itself.
const startupTimeout = time.Minute

// CreateShell creates a link to this executable that acts as the shell client, in a new temporary
// directory. It returns the link's path, and a function that removes the directory.
func CreateShell() (path string, remove func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "postern") // for this user alone
	if err != nil {
		return "", nil, err
	}
	path, remove = dir+shellclient.Suffix, func() { os.RemoveAll(dir) }
	if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.Symlink(self, path)); err != nil {
		remove()
		return "", nil, err
	}
	return path, remove, nil
}

// Listen serves the client at shell, a path from [CreateShell], until Close.
func (b *Broker) Listen(shell string) error {
	if !strings.HasSuffix(shell, shellclient.Suffix) {
		return fmt.Errorf("the shell %q does not end in %s; pass a path from CreateShell", shell, shellclient.Suffix)
	}
	socket := filepath.Join(filepath.Dir(shell), shellclient.SocketName)
	os.Remove(socket) // an earlier process of the same session may have left it
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return fmt.Errorf("cannot listen for the agent's commands: %w; set TMPDIR to a directory with a short path", err)
	}
	b.shell = shell
	listener.SetUnlinkOnClose(false)
	context.AfterFunc(b.ctx, func() { listener.Close() })
	b.tasks.Go(func() {
		for b.ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				b.tasks.Go(func() { b.serveClient(conn) })
			} else if b.ctx.Err() == nil {
				time.Sleep(time.Second / 10)
			}
		}
	})
	return nil
}

// An expectation is an authorized command that the agent has yet to send.
type expectation struct {
	scope  *Scope
	action policy.Action
}

// Expect lets one request run the authorized action, until s ends or withdraw is called. withdraw
// reports whether the agent has sent no command at all since. An action that is not Sandboxed is ignored.
func (s *Scope) Expect(action policy.Action) (withdraw func() (wasBypassed bool)) {
	if s == nil || !action.Sandboxed {
		return func() bool { return false }
	}
	b, e := s.broker, &expectation{s, action}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = append(slices.DeleteFunc(b.expected, func(other *expectation) bool { return other.scope.Context.Err() != nil }), e)
	unmatchedCount := b.unmatchedCount.Load()
	return func() bool {
		return b.takeExpectation(func(other *expectation) bool { return other == e }) != nil && b.unmatchedCount.Load() == unmatchedCount
	}
}

// takeExpectation removes and returns the oldest expectation that matches, or nil.
func (b *Broker) takeExpectation(matches func(*expectation) bool) *expectation {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, e := range b.expected {
		if e.scope.Context.Err() == nil && matches(e) {
			b.expected = slices.Delete(b.expected, i, i+1)
			return e
		}
	}
	return nil
}

// matchesRequest reports whether r is e's command. An elevated one must also have the directory that was
// approved; an agent that keeps a shell's directory may send a confined one from elsewhere.
func (e *expectation) matchesRequest(r request) bool {
	line, _ := e.action.Args["command"].(string)
	return r.isFor(line) && (r.dir == resolvePath(e.action.Dir) || !e.action.Elevated && e.scope.Contains(r.dir))
}

type frameWriter struct {
	conn net.Conn
	kind byte
}

func (w frameWriter) Write(p []byte) (int, error) {
	return len(p), shellclient.WriteFrame(w.conn, w.kind, p)
}

// serveClient serves one run of the shell client. If the client exits, its command is killed.
func (b *Broker) serveClient(conn net.Conn) {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	kind, payload, err := shellclient.ReadFrame(conn)
	if err != nil {
		return
	}
	b.tasks.Go(func() {
		_, _ = io.Copy(io.Discard, conn) // only its end matters
		cancel()
	})
	c := Command{Stdout: frameWriter{conn, shellclient.FrameStdout}, Stderr: frameWriter{conn, shellclient.FrameStderr}}
	if kind == shellclient.FrameMergedRequest {
		c.Stderr = c.Stdout
	}
	status := b.serveRequest(ctx, parseRequest(payload, b.opts.Agent.IsClaude), c, conn)
	_ = shellclient.WriteFrame(conn, shellclient.FrameExit, []byte{byte(status)}) //nolint:gosec // an exit status
}

func (b *Broker) serveRequest(ctx context.Context, r request, c Command, conn net.Conn) (status int) {
	c.Dir = r.dir
	e := b.takeExpectation(func(e *expectation) bool { return e.matchesRequest(r) })
	if e == nil {
		var scope *Scope
		if r.line != "" && r.isWrapped == b.opts.Agent.IsClaude {
			b.unmatchedCount.Add(1)
			scope = b.opts.FindScope(r.dir)
		}
		if scope == nil && !r.isWrapped {
			return b.runStartupScript(ctx, r, c)
		} else if scope == nil {
			fmt.Fprintln(c.Stderr, "postern: the command was not run: no single turn is running in its directory")
			return StatusNotRun
		}
		e = &expectation{scope, scope.SetLevel(policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": r.line}, Dir: r.dir})}
		if scope.Authorize(ctx, e.action) != nil {
			fmt.Fprintln(c.Stderr, "postern: the command was denied")
			return StatusNotRun
		}
	}
	// A client that has stopped reading must not hold up the end of the turn.
	defer context.AfterFunc(e.scope.Context, func() { _ = conn.SetWriteDeadline(time.Now().Add(time.Second)) })()
	if c.Action = e.action; !r.isWrapped {
		return e.scope.Run(ctx, c)
	}
	return e.scope.runWrapped(ctx, r, c, conn)
}

// runWrapped does what Claude Code's wrapper would: it loads the snapshot, and reports the final
// directory. An elevated command gets no snapshot, since the agent wrote that.
func (s *Scope) runWrapped(ctx context.Context, r request, c Command, conn net.Conn) (status int) {
	reader, writer, err := os.Pipe()
	if err != nil {
		fmt.Fprintln(c.Stderr, "postern: the command was not run:", err)
		return StatusNotRun
	}
	defer reader.Close()
	if c.Action.Elevated || filepath.Dir(r.snapshot) != s.broker.getSnapshotMount(false).Target {
		r.snapshot = os.DevNull
	}
	line, _ := c.Action.Args["command"].(string)
	const script = `source "$1" 3>&- 2>/dev/null; shopt -u extglob failglob; __command=$2; set --; eval "$__command" 3>&- && pwd -P >&3`
	c.Argv, c.extraFiles, c.usesSnapshot = []string{findShell(), "-c", script, "bash", r.snapshot, line}, []*os.File{writer}, r.snapshot != os.DevNull
	status = s.Run(ctx, c)
	writer.Close()
	_ = reader.SetReadDeadline(time.Now().Add(time.Second))
	if dir, _ := io.ReadAll(io.LimitReader(reader, 4096)); len(dir) > 0 {
		_ = shellclient.WriteFrame(conn, shellclient.FrameFile, append([]byte(r.cwdFile+"\x00"), dir...)) // the exit frame detects a lost client
	}
	return status
}

func (b *Broker) getSnapshotMount(isWritable bool) sandbox.Mount {
	b.mu.Lock()
	defer b.mu.Unlock()
	return sandbox.Mount{Source: b.snapshots.Source, Target: b.snapshots.Target, Writable: isWritable}
}

// runStartupScript runs a request that belongs to no turn. It has no workspace and no network.
func (b *Broker) runStartupScript(ctx context.Context, r request, c Command) int {
	ctx, cancel := context.WithTimeout(ctx, startupTimeout)
	defer cancel()
	p, startedAt := b.newProfile(), time.Now()
	if p.Write, p.MaxProcesses = nil, maxProcesses; b.opts.Agent.IsClaude {
		p.Mounts = []sandbox.Mount{b.getSnapshotMount(true)}
	}
	// A login shell would take PATH from /etc/profile, since the user's own profile is hidden.
	cmd := sandbox.Command(ctx, p, findShell(), slices.DeleteFunc(r.args, func(arg string) bool { return arg == "-l" })...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/tmp", b.buildCommandEnv("/tmp", false), c.Stdout, c.Stderr
	status := getExitStatus(ctx, cmd, cmd.Run(), c.Stderr)
	if b.approvals != nil {
		action := policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": cmp.Or(r.line, strings.Join(r.args, " "))}}
		b.approvals.RecordExit(state.Address{}, action, levelStartup, status, time.Since(startedAt))
	}
	return status
}
