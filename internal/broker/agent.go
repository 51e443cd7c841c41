package broker

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/sandbox"
)

// AgentFiles lists a known agent's own files. Paths may begin with $HOME or a variable of
// agentDirDefaults.
type AgentFiles struct {
	// Config is read-only in the agent's sandbox. Its entries are glob patterns.
	Config []string
	// State is writable there. A path that ends in a slash is created as a directory.
	State []string
	// SignIn is writable there, denied to file tools, and hidden from every command.
	SignIn []string
	// CloneDir holds its threads' private clones, and is writable there. It may be empty.
	CloneDir string
	// IsClaude means that the agent wraps each command as Claude Code does.
	IsClaude bool
	// ReadsInbox exposes the home's inbox directory, which holds the downloads of every thread, to its
	// commands and file tools. Set it only for an agent that has one context for all threads.
	ReadsInbox bool
	// ReadsWithCommands means that the agent has no read tool, and reads files with shell commands.
	ReadsWithCommands bool
}

// ClaudeFiles are the files of Claude Code and its ACP adapter.
var ClaudeFiles = AgentFiles{
	Config: []string{"$CLAUDE_CONFIG_DIR/settings.json", "$CLAUDE_CONFIG_DIR/CLAUDE.md", "$CLAUDE_CONFIG_DIR/commands", "$CLAUDE_CONFIG_DIR/agents",
		"$CLAUDE_CONFIG_DIR/skills", "$CLAUDE_CONFIG_DIR/plugins", "$CLAUDE_CONFIG_DIR/rules", "$CLAUDE_CONFIG_DIR/hooks"},
	State:    []string{"$CLAUDE_CONFIG_DIR/projects/"},
	SignIn:   []string{"$CLAUDE_CONFIG_DIR/.credentials.json", "$CLAUDE_CONFIG_DIR/.claude.json", "$CLAUDE_CONFIG_DIR/backups", "$HOME/.claude.json"},
	IsClaude: true,
}

// KnownAgents holds the files of each known ACP agent, by profile name.
var KnownAgents = map[string]AgentFiles{
	"claude": ClaudeFiles,
	"opencode": { // it writes a .gitignore beside its configuration
		Config: []string{"$XDG_CONFIG_HOME/opencode/[^.]*", "$HOME/.claude/CLAUDE.md", "$HOME/.claude/skills", "$HOME/.agents/skills"},
		State:  []string{"$XDG_DATA_HOME/opencode/", "$XDG_STATE_HOME/opencode/"},
		SignIn: []string{"$XDG_DATA_HOME/opencode/auth.json", "$XDG_DATA_HOME/opencode/mcp-auth.json"},
	},
	"gemini": {Config: []string{"$HOME/.gemini/settings.json", "$HOME/.gemini/GEMINI.md", "$HOME/.gemini/extensions"}, State: []string{"$HOME/.gemini/tmp"},
		SignIn: []string{"$HOME/.gemini/oauth_creds.json", "$HOME/.gemini/google_accounts.json", "$HOME/.gemini/.env"}},
	"codex": {Config: []string{"$CODEX_HOME/config.toml", "$CODEX_HOME/AGENTS.md"}, State: []string{"$CODEX_HOME/sessions"}, SignIn: []string{"$CODEX_HOME/auth.json"},
		ReadsWithCommands: true},
}

// NewAccess describes the agent, with env as its environment, to the checks that no rule overrides.
func (f AgentFiles) NewAccess(env []string, isConfined bool) approvals.AgentAccess {
	return approvals.AgentAccess{SignInFiles: expandAgentPaths(f.SignIn, env), Confined: isConfined, IsInboxDenied: !f.ReadsInbox, ReadsWithCommands: f.ReadsWithCommands}
}

// agentDirDefaults holds each variable's default, relative to the user's home.
var agentDirDefaults = map[string]string{"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share", "XDG_STATE_HOME": ".local/state",
	"XDG_CACHE_HOME": ".cache", "CLAUDE_CONFIG_DIR": ".claude", "CODEX_HOME": ".codex"}

func expandAgentPath(path string, env []string) string {
	return filepath.Clean(os.Expand(path, func(name string) string {
		if value := getEnv(env, name); filepath.IsAbs(value) {
			return value
		}
		return filepath.Join(findUserHome(env), agentDirDefaults[name])
	}))
}

// ResolveAgentPath returns a path of the form in AgentFiles as the agent with env has it, without symbolic links in its directory.
func ResolveAgentPath(path string, env []string) string {
	dir, name := filepath.Split(expandAgentPath(path, env))
	return filepath.Join(resolvePath(dir), name)
}

func expandAgentPaths(paths, env []string) (expanded []string) {
	for _, path := range paths {
		expanded = append(expanded, expandAgentPath(path, env))
	}
	return expanded
}

// newProfile returns what every level has: the toolchains, the settings' paths and an empty home,
// with workspaces writable. The user's home stays hidden even if a workspace contains it.
func (b *Broker) newProfile(workspaces ...string) sandbox.Profile {
	p := sandbox.Profile{
		Read:  slices.Concat(b.toolchains.Read, b.settings.Read),
		Write: slices.Clone(b.settings.Write),
		Hide:  slices.Concat(b.toolchains.Hide, b.home.ListPrivatePaths(), []string{b.home.GetWorkspaceRoot()}),
	}
	if b.opts.Agent.ReadsInbox {
		p.Read = append(p.Read, b.home.Path(home.Inbox))
	}
	if b.userHome != "/" {
		p.Temp = []string{findUserHome(b.opts.Env)}
	}
	for _, dir := range workspaces {
		if dir = resolvePath(dir); dir == "/" || dir == b.userHome {
			continue
		}
		if b.containsUserHome(dir) {
			p.Hide = append(p.Hide, b.userHome)
		}
		if isWithinAny(resolvePath(os.TempDir()), []string{dir}) { // Postern's sockets are there
			sockets, _ := filepath.Glob(filepath.Join(os.TempDir(), "postern[0-9]*")) // the pattern is valid
			p.Hide = append(p.Hide, slices.DeleteFunc(sockets, func(path string) bool { return strings.HasPrefix(b.shell, path+"/") })...)
		}
	}
	p.Write = append(p.Write, slices.DeleteFunc(slices.Clone(workspaces), func(dir string) bool { return slices.Contains([]string{"/", b.userHome}, resolvePath(dir)) })...)
	return p
}

// WrapAgent returns the command line and environment that run an agent's process in dir, in its
// sandbox. The agent gets a home of its own, in which files appears.
func (b *Broker) WrapAgent(argv []string, dir string, files AgentFiles) (command, env []string, err error) {
	ownHome, snapshots := b.home.Path(home.Sandbox, "agent"), b.home.Path(home.Sandbox, "shell-snapshots")
	if b.opts.AgentName != "" {
		scope := b.routes.GetScope(b.opts.AgentName)
		ownHome, snapshots = ownHome+scope, snapshots+scope
	}
	errs := []error{os.MkdirAll(ownHome, 0o700), os.MkdirAll(snapshots, 0o700)}
	for _, path := range files.State {
		if strings.HasSuffix(path, "/") {
			_ = os.MkdirAll(expandAgentPath(path, b.opts.Env), 0o700) // without it, the state goes to the agent's own home
		}
	}
	p := b.newProfile(b.opts.Workspaces...)
	p.HostNetwork, p.Temp = true, nil
	for name := range agentDirDefaults {
		if path := expandAgentPath("$"+name, b.opts.Env); !isWithinAny(resolvePath(path), []string{b.userHome, findUserHome(b.opts.Env)}) {
			p.Temp = append(p.Temp, path)
		}
	}
	if b.userHome != "/" {
		p.Hide = slices.DeleteFunc(p.Hide, func(path string) bool { return path == b.userHome })
		p.Mounts = []sandbox.Mount{{Source: ownHome, Target: findUserHome(b.opts.Env), Writable: true}}
	}
	if files.IsClaude {
		b.mu.Lock()
		b.snapshots.Source = snapshots
		b.mu.Unlock()
		p.Mounts = append(p.Mounts, sandbox.Mount{Source: snapshots, Target: b.snapshots.Target, Writable: true})
	}
	for _, pattern := range expandAgentPaths(files.Config, b.opts.Env) {
		matches, _ := filepath.Glob(pattern) // a bad pattern has no matches
		p.Read = append(p.Read, matches...)
	}
	b.removeStaleMountPoints(ownHome, expandAgentPaths(slices.Concat(files.Config, files.SignIn), b.opts.Env))
	p.Read = append(p.Read, b.settings.AgentRead...)
	p.Write = slices.Concat(p.Write, expandAgentPaths(slices.Concat(files.State, files.SignIn), b.opts.Env), b.settings.AgentWrite)
	if files.CloneDir != "" {
		p.Write = append(p.Write, files.CloneDir)
	}
	if b.shell != "" {
		p.Read = append(p.Read, filepath.Dir(b.shell))
	}
	for _, workspace := range b.opts.Workspaces {
		if repo := b.findRepository(resolvePath(workspace)); repo.root != "" {
			p.Read = append(p.Read, repo.root, repo.commonDir)
		}
	}
	command, err = p.Wrap(cmp.Or(dir, "/"), argv...)
	return command, b.filterEnv(func(name, _ string) bool { return name == "SSH_AUTH_SOCK" }), errors.Join(append(errs, err)...)
}

// removeStaleMountPoints removes the empty files in ownHome on which files that match patterns were
// once mounted. The agent would take one for a damaged configuration.
func (b *Broker) removeStaleMountPoints(ownHome string, patterns []string) {
	root, err := os.OpenRoot(ownHome)
	if err != nil {
		return // starting the sandbox reports that
	}
	defer root.Close()
	userHome := findUserHome(b.opts.Env)
	for _, pattern := range patterns {
		names, _ := fs.Glob(root.FS(), strings.TrimPrefix(pattern, userHome+"/"))
		for _, name := range names {
			if info, err := root.Lstat(name); err == nil && info.Size() == 0 && !home.PathExists(filepath.Join(userHome, name)) {
				_ = root.Remove(name)
			}
		}
	}
}
