package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"
)

var (
	// ErrUnavailable is wrapped by errors that mean that no sandbox can be created on this host.
	// Their text names the remedy.
	ErrUnavailable = errors.New("the sandbox is not available")
	// ErrTooManyProcesses is wrapped by the error of [Cmd.Wait] for a program that exceeded
	// [Profile.MaxProcesses].
	ErrTooManyProcesses = errors.New("too many processes")
)

// A Cmd is a program to run in a sandbox. Set Dir, Env, the standard streams and ExtraFiles as for
// an [exec.Cmd], except that a nil Env means no variables and an empty Dir means /. A Cmd cannot
// be reused.
type Cmd struct {
	*exec.Cmd
	profile  Profile
	argv     []string
	ctx      context.Context
	cancel   context.CancelCauseFunc
	tasks    sync.WaitGroup
	cleanups []func()
}

// Command returns the Cmd that runs name with args under p. name is looked up in the PATH of Env,
// inside the sandbox. When ctx ends, the program and its descendants are killed.
func Command(ctx context.Context, p Profile, name string, args ...string) *Cmd {
	c := &Cmd{profile: p, argv: append([]string{name}, args...)}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.Cmd = exec.CommandContext(c.ctx, os.DevNull) // Start sets the program
	c.WaitDelay = time.Second
	return c
}

// Wrap returns the command line that runs argv in dir under p, for a caller that starts processes
// in its own way. It returns an error if p has a Proxy or MaxProcesses, which need a [Cmd].
func (p Profile) Wrap(dir string, argv ...string) ([]string, error) {
	switch {
	case p.Proxy != nil || p.MaxProcesses != 0:
		return nil, errors.New("sandbox: Wrap supports neither Proxy nor MaxProcesses; use Command")
	case runtime.GOOS == "linux":
		return p.buildBubblewrapArgs(dir, argv, 0)
	case runtime.GOOS == "darwin":
		return p.buildSeatbeltArgs(argv, 0)
	}
	return nil, errNoBackend
}

var errNoBackend = fmt.Errorf("%w: %s has no backend; use Linux, WSL 2 or macOS", ErrUnavailable, runtime.GOOS)

// Start starts the program. If it returns nil, the caller must call Wait. A failure to set up the
// sandbox is reported as the program's: on Stderr, and by the error of Wait.
func (c *Cmd) Start() error {
	if c.Env = append([]string{}, c.Env...); c.Dir == "" {
		c.Dir = "/"
	}
	err := c.startBackend()
	if err != nil {
		c.releaseResources()
	}
	return err
}

// Wait waits for the program to exit, and returns an error as [exec.Cmd.Wait] does.
func (c *Cmd) Wait() error {
	err := c.Cmd.Wait()
	if cause := context.Cause(c.ctx); errors.Is(cause, ErrTooManyProcesses) {
		err = errors.Join(cause, err)
	}
	c.releaseResources()
	return err
}

func (c *Cmd) releaseResources() {
	c.cancel(nil)
	for _, cleanup := range c.cleanups {
		cleanup()
	}
	c.tasks.Wait()
}

// Run starts the program and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the program and returns its standard output.
func (c *Cmd) Output() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout = &output
	err := c.Run()
	return output.Bytes(), err
}

// CombinedOutput runs the program and returns its standard output and standard error.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var output bytes.Buffer
	c.Stdout, c.Stderr = &output, &output
	err := c.Run()
	return output.Bytes(), err
}

// serveProxy serves the profile's proxy on listener until the program has exited.
func (c *Cmd) serveProxy(listener net.Listener) {
	server := &http.Server{Handler: c.profile.Proxy, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return c.ctx }}
	context.AfterFunc(c.ctx, func() { _ = server.Close() })
	c.tasks.Go(func() { _ = server.Serve(listener) }) // it returns when it is closed
}
