package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/profile"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/threadtools"
)

// Config specifies the agent to run. It is also the "acp" section of settings.json. Only Command is required.
type Config struct {
	// Command is the agent's program and its arguments.
	Command []string `json:"command,omitempty"`
	// Name is the agent name that the home is bound to. Empty means the name detected from Command or reported by the
	// agent.
	Name string `json:"name,omitempty"`
	// Dir is the working directory. Empty means the current directory.
	Dir string `json:"cwd,omitempty"`
	// Env holds additional environment variables, as "NAME=value". Names must not start with SLACK_ or POSTERN_.
	Env []string `json:"env,omitempty"`
	// SecretEnv maps an environment variable to a file name in the home's secrets directory.
	SecretEnv map[string]string `json:"secret_env,omitempty"`
	// InheritEnv names the credentials in Postern's environment that the agent's confined process gets, besides the
	// keys of its model provider.
	InheritEnv []string `json:"inheritEnv,omitempty" jsonc:"filled"`
	// Projects maps the names that !project accepts to directories. Nil means no projects.
	Projects map[string]string `json:"projects,omitempty"`
	// Channels maps a channel ID to a working directory or a project name. Other channels use Dir.
	Channels map[string]string `json:"channels,omitempty" id:"channel"`
	// Workspace is "thread" or "shared". With "thread", the default, each thread in a Git project works in a private
	// clone, except an owner's DM. With "shared", every thread works in the directory itself.
	Workspace string `json:"workspace,omitempty" oneof:"thread shared"`
	// Include lists glob patterns, relative to the project's root, of untracked files to copy into each clone.
	Include []string `json:"include,omitempty" jsonc:"filled"`
	// Setup is a program and its arguments, which runs confined in each clone before its first turn.
	Setup []string `json:"setup,omitempty"`
	// WorkspaceIdleMs is how long an unused clone is kept, in milliseconds. Zero means seven days.
	WorkspaceIdleMs int64 `json:"workspaceIdleMs,omitempty" range:"10 31536000000"`
	// IdleMs is how long an unused session stays open, in milliseconds. Zero means DefaultIdleTimeout.
	IdleMs int64 `json:"idleMs,omitempty" range:"10 604800000"`
	// MaxOpenSessions is how many sessions stay open while they are idle or wait for an approval. Beyond it the
	// oldest is closed, and restored when it is needed. Zero means DefaultMaxOpenSessions.
	MaxOpenSessions int `json:"maxOpenSessions,omitempty" range:"1 100000"`
	// HangTimeoutMs is how long the agent may owe a response, write nothing and ignore a ping before it is
	// restarted, in milliseconds. Zero means DefaultHangTimeout.
	HangTimeoutMs int64 `json:"hangTimeoutMs,omitempty" range:"100 86400000"`
	// Instructions are standing instructions, which precede every prompt.
	Instructions string `json:"instructions,omitempty"`
	// Sandbox, if not nil, replaces the bridge's Settings.Sandbox for this agent.
	Sandbox *postern.SandboxSettings `json:"sandbox,omitempty"`
	// AsksFirst declares that an agent without a built-in profile requests permission before every side effect. If
	// true, its interrupted and edited turns are retried automatically.
	AsksFirst bool `json:"asksFirst,omitempty"`
	// Thoughts, if true, shows the agent's reasoning in the progress message.
	Thoughts bool `json:"thoughts,omitempty"`
	// Files and Terminals, if true, enable ACP's file and terminal callbacks, restricted to the working directory and
	// Roots.
	Files     bool     `json:"files,omitempty"`
	Terminals bool     `json:"terminals,omitempty"`
	Roots     []string `json:"roots,omitempty" jsonc:"filled"`
	// TerminalTimeoutMs is the maximum duration of a terminal command in milliseconds. Zero means
	// DefaultTerminalTimeout.
	TerminalTimeoutMs int64 `json:"terminalTimeoutMs,omitempty" range:"10 86400000"`
	// NoTools, if true, disables the context tools.
	NoTools bool `json:"noTools,omitempty"`
	// Archive is the path of the archive that the postern command opens to set Search. This package does not read it.
	Archive string `json:"archive,omitempty"`

	// Search implements slack_archive_search. Nil omits that tool.
	Search SearchFunc `json:"-"`
	// PublicChannels returns the archived public channels that all the users may read, so that a public channel can
	// search them. Nil limits a search to the conversations that the thread may read.
	PublicChannels func(ctx context.Context, users []string) ([]string, error) `json:"-"`
	// Relay is a command that calls [Relay]. If it is nil, only an agent that supports MCP over HTTP gets the context
	// tools.
	Relay []string `json:"-"`
}

// Defaults of [Config].
const (
	DefaultIdleTimeout     = 30 * time.Minute // for IdleMs
	DefaultMaxOpenSessions = 16               // for MaxOpenSessions, if the agent can restore a session
	DefaultHangTimeout     = 40 * time.Second // for HangTimeoutMs
	DefaultTerminalTimeout = 10 * time.Minute // for TerminalTimeoutMs
)

// A SearchFunc returns at most limit archived messages that match query, from the given channel IDs only.
// Its error is returned to the agent.
type SearchFunc = threadtools.SearchFunc

// An ArchiveMessage is one result of a [SearchFunc].
type ArchiveMessage = threadtools.ArchiveMessage

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	plainName    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
)

// Validate returns an error for an invalid variable, secret, project or channel entry. It does not access the file
// system.
func (c Config) Validate() error {
	variables := slices.AppendSeq(slices.Clone(c.InheritEnv), maps.Keys(c.SecretEnv))
	for i, v := range c.Env {
		name, _, ok := strings.Cut(v, "=")
		if variables = append(variables, name); !ok {
			return fmt.Errorf(`item %d of env must read "NAME=value"`, i+1)
		}
	}
	for _, name := range variables {
		if upper := strings.ToUpper(name); !variableName.MatchString(name) {
			return fmt.Errorf("%q cannot be the name of a variable", name)
		} else if strings.HasPrefix(upper, "SLACK_") || strings.HasPrefix(upper, "POSTERN_") {
			return fmt.Errorf("the variable %s is Postern's own, and is never given to an agent", name)
		}
	}
	for variable, name := range c.SecretEnv {
		if !plainName.MatchString(name) {
			return fmt.Errorf("secret_env must give %s the name of a secret, as stored by: postern secret", variable)
		}
	}
	if err := c.validateWorkspace(); err != nil {
		return err
	}
	seen := map[string]bool{}
	for name, path := range c.Projects {
		if strings.TrimSpace(path) == "" {
			return fmt.Errorf("the project %q needs a directory", name)
		}
		if !plainName.MatchString(name) || seen[strings.ToLower(name)] {
			return fmt.Errorf("the project %q needs a name of its own, in one word", name)
		}
		seen[strings.ToLower(name)] = true
	}
	for channel, path := range c.Channels {
		if strings.TrimSpace(path) == "" {
			return fmt.Errorf("the channel %s needs a project or a directory", channel)
		}
	}
	return nil
}

// resolvePaths validates c and returns a copy in which every directory is absolute and exists.
func (c Config) resolvePaths() (Config, error) {
	if len(c.Command) == 0 || c.Command[0] == "" {
		return c, errors.New("no agent is given; name one, as in: postern acp -- opencode acp")
	}
	errs := []error{c.Validate()}
	directory := func(what, path string) string {
		path, err := makeAbsolute(path)
		if err == nil {
			var info os.FileInfo
			if info, err = os.Stat(path); err == nil && !info.IsDir() {
				err = fmt.Errorf("%s is not a directory", path)
			}
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s cannot be used: %w", what, err))
		}
		return path
	}
	c.Command, c.Roots, c.Projects, c.Channels = slices.Clone(c.Command), slices.Clone(c.Roots), maps.Clone(c.Projects), maps.Clone(c.Channels)
	if filepath.Base(c.Command[0]) != c.Command[0] { // it is relative to here, not to Dir
		program, err := makeAbsolute(c.Command[0])
		c.Command[0], errs = program, append(errs, err)
	}
	c.Dir = directory("the working directory", c.Dir)
	for i, root := range c.Roots {
		c.Roots[i] = directory("a root", root)
	}
	for name, path := range c.Projects {
		c.Projects[name] = directory("the project "+name, path)
	}
	for channel, path := range c.Channels {
		if c.Channels[channel] = c.Projects[c.findProject(path)]; c.Channels[channel] == "" {
			c.Channels[channel] = directory("the directory of "+channel, path)
		}
	}
	return c, errors.Join(errs...)
}

// DetectAgent returns the known agent that Command runs or, for a wrapper, that Name names: "opencode", "claude",
// "gemini" or "codex". It returns "" for any other, and does not launch the program.
func (c Config) DetectAgent() string {
	if len(c.Command) == 0 {
		return ""
	}
	return cmp.Or(profile.Detect(c.Command).Name, profile.FindWrapped(c.Name).Name)
}

// findProject returns the project name that matches typed, ignoring case, or "".
func (c Config) findProject(typed string) string {
	for name := range c.Projects {
		if strings.EqualFold(name, strings.TrimSpace(typed)) {
			return name
		}
	}
	return ""
}

func makeAbsolute(path string) (string, error) { return filepath.Abs(home.Expand(path)) }

// buildEnvironment returns the agent's environment, and registers its secrets with the firewall.
func (a *Agent) buildEnvironment() ([]string, error) {
	firewall := a.bridge.Firewall()
	env := firewall.Environ(a.cfg.Env)
	if len(env) < len(a.cfg.Env) {
		return nil, errors.New("a variable in env holds one of Postern's own secrets, which an agent is never given; remove it")
	}
	var secrets []gate.Secret
	for variable, name := range a.cfg.SecretEnv {
		value, err := a.cfg.readSecretFor(variable, a.bridge.Home())
		if err != nil {
			return nil, err
		}
		env, secrets = append(env, variable+"="+value), append(secrets, gate.Secret{Name: name, Value: value, AgentOwned: true})
		if len(firewall.Environ([]string{variable + "=" + value})) == 0 {
			return nil, fmt.Errorf("the secret %s holds one of Postern's own, which an agent is never given; remove it from secret_env", name)
		}
	}
	env = append(a.bridge.Environ(), env...)
	firewall.Add(secrets...)
	return env, nil
}

// CheckFiles returns the errors of [Agent.Start] for a directory or a secret
// that cannot be used, without launching the program. Command may be empty.
func (c Config) CheckFiles(homeDir string) error {
	c.Command = []string{"unused"}
	_, err := c.resolvePaths()
	if err != nil {
		return err
	}
	for variable := range c.SecretEnv {
		_, secretErr := c.readSecretFor(variable, homeDir)
		err = errors.Join(err, secretErr)
	}
	return err
}

func (c Config) readSecretFor(variable, homeDir string) (string, error) {
	value, err := readSecret(filepath.Join(homeDir, "secrets", c.SecretEnv[variable]))
	if err != nil {
		return "", fmt.Errorf("the secret for %s: %w; store it with: postern secret", variable, err)
	}
	return value, nil
}

func readSecret(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil { // the path is left out, since the value may have been typed in place of the name
		return "", fmt.Errorf("secret_env takes the name of a secret, not its value, and none of that name can be read (%w)", errors.Unwrap(err))
	}
	if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
		return "", fmt.Errorf("others can read %s (fix with chmod 600)", path)
	}
	data, err := os.ReadFile(path)
	value := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if err == nil && value == "" {
		err = errors.New("it is empty")
	}
	return value, err
}
