// Package broker runs an agent's commands in the sandbox, at the level that was authorized.
//
// The agent's shell is a client of the [Broker]'s socket. A request that equals an authorized
// action consumes it, and the broker runs that action's own text in its [Scope]'s workspace.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/routing"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// Instructions tell an agent how its commands run.
const Instructions = "Your shell commands run in a sandbox: only the working directory is kept, the user's home and credentials are hidden, " +
	"a new host waits for approval, and background processes end with their command. git push, gh, ssh and the like ask for the user's credentials by themselves; run each alone. " +
	"For any other command that needs those credentials or the host's network, make its first line `" + policy.ElevationComment + "`, and a person is asked."

// ModeVariable sets the mode where settings.json does not.
const ModeVariable = "POSTERN_SANDBOX"

// IsEnabled reports whether the sandbox is on. It returns an error for an unknown mode.
func IsEnabled(settings postern.SandboxSettings, getenv func(string) string) (bool, error) {
	mode := settings.Mode
	if mode == "" {
		mode = getenv(ModeVariable)
	}
	if mode != "" && mode != "on" && mode != "off" {
		return false, fmt.Errorf(`invalid sandbox mode %q; set "sandbox": {"mode": ...} or %s to on or off`, mode, ModeVariable)
	}
	return mode != "off", nil
}

// Options describe the agent whose commands a Broker runs.
type Options struct {
	// AgentName is the agent's name in a router, or "".
	AgentName string
	// Settings, if not nil, replace those of the bridge.
	Settings *postern.SandboxSettings
	// Env is the agent's environment. Commands get it without the secrets that their level excludes.
	Env []string
	// Workspaces lists every directory that a Scope may have as its workspace.
	Workspaces []string
	// Programs lists the agent's command line and others whose files must be readable.
	Programs [][]string
	// Agent holds the agent's own files.
	Agent AgentFiles
	// FindScope returns the Scope in which to authorize a command that no action announced, or nil.
	FindScope func(dir string) *Scope
}

// A Broker starts the sandboxes of one agent.
type Broker struct {
	opts      Options
	settings  postern.SandboxSettings
	home      home.Dir
	userHome  string
	approvals *approvals.Service
	routes    *routing.Service // nil without a bridge
	// isSecret reports whether a value contains a declared secret.
	isSecret   func(string) bool
	toolchains sandbox.Profile
	scanner    secretfiles.Scanner
	// proxy is the template of each command's proxy.
	proxy sandbox.Proxy

	shell     string        // the client's path, once Listen has been called
	snapshots sandbox.Mount // where Claude Code's shell snapshots are, and where it expects them
	// unmatchedCount counts the commands that equalled no authorized action.
	unmatchedCount atomic.Int64
	ctx            context.Context
	cancel         context.CancelFunc
	tasks          sync.WaitGroup

	mu       sync.Mutex
	expected []*expectation
	projects map[string]*project
	clones   sync.Map // *Clone by its root
}

// New returns a Broker for b's home, after a self-test. The caller must call Close.
func New(ctx context.Context, b *postern.Bridge, opts Options) (*Broker, error) {
	dir, err := home.Find(b.Home())
	if err != nil {
		return nil, err
	}
	broker, err := NewStandalone(ctx, dir, *cmp.Or(opts.Settings, new(b.Settings().Sandbox)), opts)
	if err != nil {
		return nil, err
	}
	broker.approvals, broker.routes = admin.Of(b).Approvals, admin.Of(b).Routes
	broker.isSecret = func(value string) bool { _, names := b.Firewall().Redact(value); return len(names) > 0 }
	return broker, nil
}

// NewStandalone is New without a bridge: nothing is journaled, and no command is elevated.
func NewStandalone(ctx context.Context, dir home.Dir, settings postern.SandboxSettings, opts Options) (*Broker, error) {
	b := &Broker{opts: opts, home: dir, userHome: resolvePath(findUserHome(opts.Env)), projects: map[string]*project{}, isSecret: func(string) bool { return false }}
	var errs []error
	expand := func(key string, paths []string) (expanded []string) {
		for _, path := range paths {
			if path = b.expandHome(path); !filepath.IsAbs(path) {
				errs = append(errs, fmt.Errorf(`%q in sandbox.%s is not an absolute path; write it in full, or begin it with ~/`, path, key))
			}
			expanded = append(expanded, path)
		}
		return expanded
	}
	b.settings = postern.SandboxSettings{Read: expand("read", settings.Read), Write: expand("write", settings.Write), Sockets: expand("sockets", settings.Sockets),
		AgentRead: expand("agentRead", settings.AgentRead), AgentWrite: expand("agentWrite", settings.AgentWrite)}
	if err := errors.Join(append(errs, dir.Make())...); err != nil {
		return nil, err
	}
	b.toolchains = b.findToolchains()
	b.snapshots.Target = filepath.Join(expandAgentPath("$CLAUDE_CONFIG_DIR", opts.Env), "shell-snapshots")
	b.snapshots.Source = b.snapshots.Target
	if err := sandbox.Check(ctx, b.newProfile(opts.Workspaces...), dir.Path()); errors.Is(err, sandbox.ErrUnavailable) {
		return nil, fmt.Errorf(`%w; or, to go without it, set "sandbox": {"mode": "off"} in %s`, err, dir.Path(home.Settings))
	} else if err != nil {
		return nil, err
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b, nil
}

// Check runs the self-test for a home, and reports whether its sandbox is on.
func Check(ctx context.Context, dir home.Dir, settings postern.SandboxSettings) (enabled bool, err error) {
	if enabled, err = IsEnabled(settings, dir.Getenv); !enabled {
		return false, err
	}
	b, err := NewStandalone(ctx, dir, settings, Options{Env: []string{"PATH=" + os.Getenv("PATH")}})
	b.Close()
	return true, err
}

// Close kills the running commands and waits for them. It does nothing on a nil Broker.
func (b *Broker) Close() {
	if b != nil {
		b.cancel()
		b.tasks.Wait()
	}
}

// GuardFiles tells the built-in deny about the agent. b is nil if the sandbox is off.
func GuardFiles(bridge *postern.Bridge, agentName string, b *Broker, agent AgentFiles, env []string, isConfined bool) {
	access := agent.NewAccess(env, isConfined)
	access.PreviewPush = b.previewPush
	if b != nil {
		access.Git = b.runGit
	}
	admin.Of(bridge).Approvals.SetAgentAccess(agentName, access)
}

// getEnv returns the last value of name in env, or "".
func getEnv(env []string, name string) string {
	for _, variable := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

func findUserHome(env []string) string {
	if dir := getEnv(env, "HOME"); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	if dir, err := os.UserHomeDir(); err == nil {
		return dir
	}
	return "/nonexistent"
}

func (b *Broker) expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(b.userHome, path[1:])
	}
	return path
}

var resolvePath = secretfiles.ResolvePath

func isWithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return secretfiles.IsWithin(path, dir) })
}
