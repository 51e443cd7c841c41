package acpchan

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/postern/postern/acpchan/internal/transport"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/workspace"
	"github.com/postern/postern/policy"
)

// shellVariables holds, by profile name, the variable from which an agent takes its shell.
var shellVariables = map[string]string{"opencode": "SHELL", "claude": "CLAUDE_CODE_SHELL"}

var errShellBypassed = errors.New("the agent ran a command without Postern's shell, so its commands no longer count as sandboxed; remove the shell setting from the agent's configuration, and restart Postern")

// agentSandbox is the confinement of an Agent's process and commands.
type agentSandbox struct {
	// broker is nil if the sandbox is off and there are no terminals, which are always confined.
	broker  *broker.Broker
	enabled bool
	// shell is the path of the shell client, or "" if the agent is not known to use one.
	shell       string
	removeShell func()
	bypassed    atomic.Bool
	workspaces  *workspace.Manager
	// cloneDir is the directory of the clones as the agent's process has it mounted, or nil.
	cloneDir atomic.Pointer[fs.FileInfo]
}

// startSandbox runs the self-test and starts the broker for the agent's profile, in place of any earlier one.
func (a *Agent) startSandbox(ctx context.Context) (err error) {
	a.closeSandbox()
	s, files := &agentSandbox{}, broker.KnownAgents[a.profile.Name]
	a.sandbox = s
	if s.enabled, err = broker.IsEnabled(*cmp.Or(a.cfg.Sandbox, new(a.bridge.Settings().Sandbox)), a.bridge.Getenv); err != nil {
		return err
	}
	if s.enabled || a.cfg.Terminals {
		workspaces := slices.Concat([]string{a.cfg.Dir}, a.cfg.Roots, slices.Collect(maps.Values(a.cfg.Projects)), slices.Collect(maps.Values(a.cfg.Channels)))
		s.broker, err = broker.New(ctx, a.bridge, broker.Options{AgentName: a.routedName, Settings: a.cfg.Sandbox, Env: a.env, Workspaces: workspaces, Programs: [][]string{a.cfg.Command, a.cfg.Relay},
			Agent: files, FindScope: a.findScope})
		if err != nil && a.cfg.Terminals {
			return errors.Join(err, errors.New(`terminals cannot be isolated here; also turn "terminals" off`))
		} else if err != nil {
			return err
		}
	}
	dir, err := home.Find(a.bridge.Home())
	if err != nil {
		return err
	}
	s.workspaces = s.broker.NewWorkspaceManager(dir)
	broker.GuardFiles(a.bridge, a.routedName, s.broker, files, a.env, s.enabled)
	if userHome, err := os.UserHomeDir(); err == nil && s.enabled && secretfiles.IsWithin(userHome, a.cfg.Dir) {
		a.log.Warn("the working directory contains the user's home, which the sandbox hides; name a project with --cwd", "dir", a.cfg.Dir)
	}
	if !s.enabled || shellVariables[a.profile.Name] == "" {
		return nil
	}
	if s.shell, s.removeShell, err = broker.CreateShell(); err != nil {
		return err
	}
	return s.broker.Listen(s.shell)
}

func (a *Agent) closeSandbox() {
	if s := a.sandbox; s != nil {
		if s.broker.Close(); s.removeShell != nil {
			s.removeShell()
		}
	}
}

// buildCommand returns the command line and environment of the agent's process.
func (a *Agent) buildCommand() (command, env []string, err error) {
	profileEnv, err := a.profile.Environ(a.env)
	if err != nil {
		return nil, nil, err
	}
	command = slices.Concat(a.cfg.Command, a.getPolicyArgs())
	if !a.sandbox.enabled {
		return command, slices.Concat(a.env, profileEnv), nil
	}
	if command[0], err = exec.LookPath(command[0]); err != nil {
		return nil, nil, transport.NewStartError(a.cfg.Command[0], err)
	}
	files := broker.KnownAgents[a.profile.Name]
	if a.policyPath != "" {
		files.Config = append(slices.Clip(files.Config), a.policyPath)
	}
	files.CloneDir = a.prepareCloneDir()
	command, env, err = a.sandbox.broker.WrapAgent(command, a.cfg.Dir, files)
	withheld := a.listWithheldVariables()
	env = slices.DeleteFunc(env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(withheld, name)
	})
	if a.sandbox.shell != "" {
		env = append(env, shellVariables[a.profile.Name]+"="+a.sandbox.shell)
	}
	return command, append(env, profileEnv...), err
}

// listWithheldVariables returns the names of the credentials in Postern's environment that the agent's confined
// process does not get. Elevated commands still do.
func (a *Agent) listWithheldVariables() (names []string) {
	for _, variable := range a.env {
		name, value, _ := strings.Cut(variable, "=")
		isConfigured := a.cfg.SecretEnv[name] != "" || slices.Contains(a.cfg.InheritEnv, name) ||
			slices.ContainsFunc(a.cfg.Env, func(own string) bool { return strings.HasPrefix(own, name+"=") })
		if a.sandbox.enabled && !isConfigured && name != "SSH_AUTH_SOCK" && broker.IsCredential(name, value) && !a.profile.IsModelKey(name, a.env) {
			names = append(names, name)
		}
	}
	return names
}

// formatSandboxHint returns the suffix of an error that the agent's hidden files may have caused.
func (a *Agent) formatSandboxHint() string {
	if !a.sandbox.enabled {
		return ""
	}
	hint := "; if it needs files that the sandbox hides, list them in sandbox.agentRead or sandbox.agentWrite in settings.json"
	if names := a.listWithheldVariables(); len(names) > 0 {
		hint += "; if it needs one of " + strings.Join(names, ", ") + ", list that in inheritEnv"
	}
	return hint
}

// confinesCommands reports whether the agent's own shell commands are known to reach the broker.
func (a *Agent) confinesCommands() bool {
	return a.sandbox.shell != "" && a.profile.AsksFirst && !a.sandbox.bypassed.Load()
}

// getWorkspace returns the directory that the commands of t's thread can write.
func (t *turn) getWorkspace() string {
	if t.files.clone != nil {
		return t.files.clone.Path
	}
	return t.dir
}

// newScope returns the scope of t's commands, or nil if there is no broker.
func (t *turn) newScope(authorize func(context.Context, policy.Action) error) *broker.Scope {
	return t.agent.sandbox.broker.NewScope(broker.ScopeOptions{
		Context: t.ctx, Workspace: t.getWorkspace(), Roots: t.agent.cfg.Roots, Clone: t.getClone(), Authorize: authorize,
		Address: state.Address{Channel: t.Channel, Root: t.Root, User: t.User, DM: t.DM, Turn: t.ID},
		Notify:  func(text string) { _ = t.Notify(t.bridgeCtx, text) }, // the agent is told as well
	})
}

// findScope returns the scope of the only running turn whose workspace contains dir, or nil.
func (a *Agent) findScope(dir string) (scope *broker.Scope) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.sessions {
		if t := s.turn.Load(); t != nil && t.scope.Contains(dir) {
			if scope != nil {
				return nil
			}
			scope = t.scope
		}
	}
	return scope
}

// setLevel marks action as sandboxed, and perhaps elevated, if the agent will send it to the broker.
func (t *turn) setLevel(action policy.Action) policy.Action {
	if !t.agent.confinesCommands() {
		return action
	}
	return t.scope.SetLevel(action)
}

// endExpectation withdraws c's authorization from the broker, and aborts the turn if the command
// completed elsewhere. The caller holds t.mu.
func (t *turn) endExpectation(c *toolCall) {
	// A background command may start after its call has completed.
	if c.withdraw != nil && c.allowed != nil && c.allowed.Args["run_in_background"] != true && c.withdraw() && c.status == "completed" {
		t.agent.sandbox.bypassed.Store(true)
		t.abort(errShellBypassed)
	}
}
