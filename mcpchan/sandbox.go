package mcpchan

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
)

// ShellVariable is the environment variable from which Claude Code takes its shell.
const ShellVariable = "CLAUDE_CODE_SHELL"

// CreateShell creates the shell that runs Claude Code's commands in the sandbox. It is a link to this executable.
// Start Claude Code with path in [ShellVariable], pass it as [Options.Shell], and call remove when Claude Code has
// exited.
func CreateShell() (path string, remove func(), err error) { return broker.CreateShell() }

// sessionSandbox holds the scopes of a session's running commands.
type sessionSandbox struct {
	broker    *broker.Broker // nil if commands are not sandboxed
	ctx       context.Context
	workspace string

	mu     sync.Mutex
	scopes []*commandScope
}

// A commandScope is the scope of the commands that have one cause.
type commandScope struct {
	*broker.Scope
	cause  cause
	agent  string // the subagent, or ""
	cancel context.CancelFunc
}

// startSandbox starts the broker if the session has a shell. The caller closes it.
func (c *Channel) startSandbox(ctx context.Context) (err error) {
	s, env, files := &c.sandbox, c.bridge.Environ(), broker.ClaudeFiles
	files.ReadsInbox = true
	if c.opts.Shell != "" {
		if s.workspace, err = os.Getwd(); err != nil {
			return err
		}
		s.ctx = ctx
		s.broker, err = broker.New(ctx, c.bridge, broker.Options{Env: env, Workspaces: []string{s.workspace}, Programs: [][]string{c.settings.Command}, Agent: files,
			FindScope: func(string) *broker.Scope { return c.getScope(c.activity.findCause(""), "") }})
		if err == nil {
			err = s.broker.Listen(c.opts.Shell)
		}
	}
	broker.GuardFiles(c.bridge, "", s.broker, files, env, false)
	return err
}

// getScope returns the scope for a command of the subagent agent, or nil if commands are not sandboxed.
func (c *Channel) getScope(reason cause, agent string) *broker.Scope {
	s := &c.sandbox
	if s.broker == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, scope := range s.scopes {
		if scope.agent == agent && scope.cause.only == reason.only && slices.Equal(scope.cause.candidates, reason.candidates) {
			return scope.Scope
		}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	opts := broker.ScopeOptions{Context: ctx, Workspace: s.workspace, Notify: func(string) {}, // the terminal shows the command's output
		Authorize: func(ctx context.Context, a policy.Action) error {
			current := c.activity.findCause(agent)
			if current.only != nil {
				defer c.activity.holdTurn(current.only)()
			}
			return c.authorizeAction(ctx, a, current)
		}}
	if t := reason.only; t != nil {
		opts.Address = state.Address{Channel: t.Channel, Root: t.Root, User: t.User, DM: t.DM, Turn: t.ID}
		opts.Notify = func(text string) { _ = t.Notify(ctx, text) } // Claude Code is told as well
	}
	scope := &commandScope{s.broker.NewScope(opts), reason, agent, cancel}
	s.scopes = append(s.scopes, scope)
	return scope.Scope
}

// endScopes kills the commands of each scope for which hasEnded is true.
func (s *sessionSandbox) endScopes(hasEnded func(*commandScope) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scopes = slices.DeleteFunc(s.scopes, func(scope *commandScope) bool {
		if !hasEnded(scope) {
			return false
		}
		scope.cancel()
		return true
	})
}
