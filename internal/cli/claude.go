package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/claudecode"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/mcpchan"
)

func newClaudeCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{Use: "claude [ARGS...]", Short: "Start Claude Code with the Slack channel and the hook, for this session only",
		Long:               "Starts Claude Code with the Slack channel and the hook, and changes none of its files.\nEvery argument but a leading --home or --help is Claude Code's.",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			args, err := extractHomeFlag(cmd, args)
			if err != nil {
				return err
			}
			if slices.Equal(args, []string{"--help"}) || slices.Equal(args, []string{"-h"}) {
				return cmd.Help()
			}
			if err := requireHookEnabled(args); err != nil {
				return err
			}
			return launchClaude(cmd, env, args)
		}}
}

func extractHomeFlag(cmd *cobra.Command, args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, nil
	}
	name, dir, joined := strings.Cut(args[0], "=")
	if name != "--home" {
		return args, nil
	}
	if args = args[1:]; !joined && len(args) > 0 {
		dir, args = args[0], args[1:]
	}
	if dir == "" {
		return nil, cliutil.Usage("--home needs a directory")
	}
	return args, cmd.Root().PersistentFlags().Set("home", dir)
}

// requireHookEnabled rejects arguments that would start Claude Code without the hook.
func requireHookEnabled(args []string) error {
	for _, arg := range args {
		switch name, _, _ := strings.Cut(arg, "="); name {
		case "--settings":
			return cliutil.Usage("--settings would replace the hook; put those settings in .claude/settings.local.json")
		case "--bare", "--safe-mode":
			return cliutil.Usage("%s turns hooks off, so no call would meet the policy; leave it out", name)
		}
	}
	return nil
}

func launchClaude(cmd *cobra.Command, env *globalFlags, args []string) error {
	// Report an invalid home here; Claude Code would say only that a server failed.
	b, err := openBridge(cmd, env, mcpchan.New(mcpchan.Options{}))
	if err != nil {
		return err
	}
	settings, err := mcpchan.ReadSettings(b.Bridge)
	environ, dir := b.Environ(), b.Home()
	if err = errors.Join(err, b.Close()); err != nil {
		return err
	}
	settings.Command[0] = home.Expand(settings.Command[0])
	installation, err := inspectClaude(cmd, settings.Command, environ, args)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	shell, removeShell, err := prepareShell(cmd.Context(), env)
	if err != nil {
		return err
	}
	defer removeShell()
	socket, stop, err := serveEnvOverSocket()
	if err != nil {
		return err
	}
	defer stop()

	entries := buildClaudeArgs(installation, self, settings.Server, socket, shell, "--home", dir, "--session", rand.Text())
	claude := exec.CommandContext(cmd.Context(), settings.Command[0], slices.Concat(settings.Command[1:], entries, args)...)
	claude.Env, claude.Stdin, claude.Stdout, claude.Stderr = environ, cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	if shell != "" {
		claude.Env = append(claude.Env, mcpchan.ShellVariable+"="+shell)
	}
	claude.Cancel, claude.WaitDelay = func() error { return claude.Process.Signal(syscall.SIGTERM) }, 15*time.Second
	if err := claude.Start(); err != nil {
		return wrapClaudeStartError(err)
	}
	err = claude.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return cliutil.Exit(max(exit.ExitCode(), 1))
	}
	return err
}

func wrapClaudeStartError(err error) error {
	return fmt.Errorf(`cannot start Claude Code: %w; install it, or set "claude": {"command": [...]} in settings.json, with each argument as a word of its own`, err)
}

// inspectClaude returns an error if the session would be unsafe or would receive no messages. In print mode, which
// never has channels, the latter is a warning.
func inspectClaude(cmd *cobra.Command, command, environ, args []string) (claudecode.Installation, error) {
	installation, err := claudecode.Inspect(cmd.Context(), command, environ)
	if err != nil {
		return installation, wrapClaudeStartError(err)
	}
	printMode := claudecode.CheckPrintMode(args)
	if installation.Unsafe != nil || printMode == nil && installation.ChannelsOff != nil {
		return installation, cmp.Or(installation.Unsafe, installation.ChannelsOff)
	}
	if warning := cmp.Or(printMode, installation.Warning); warning != nil {
		writeText(cmd.ErrOrStderr(), "postern: warning: %v\n", warning)
	}
	return installation, nil
}

// prepareShell runs the sandbox's self-test, and creates Claude Code's shell. path is "" if the sandbox is off.
func prepareShell(ctx context.Context, env *globalFlags) (path string, remove func(), err error) {
	dir, err := env.findHome()
	if err != nil {
		return "", nil, err
	}
	if enabled, err := setup.CheckSandbox(ctx, dir); err != nil || !enabled {
		return "", func() {}, err
	}
	return mcpchan.CreateShell()
}

// hookTimeout exceeds the longest approval TTL.
const hookTimeout = 24*time.Hour + time.Minute

// buildClaudeArgs returns the arguments that give one session the channel and the hook.
// Neither goes through a shell, so paths need no quoting.
func buildClaudeArgs(installation claudecode.Installation, self, server, launcher, shell string, link ...string) []string {
	type object = map[string]any
	hook := func(matcher string, wait time.Duration, onFailure string) []object {
		args := slices.Concat([]string{"hook", "--timeout", wait.String()}, link)
		return []object{{"matcher": matcher, "hooks": []object{{"type": "command", "command": self, "args": args, "timeout": wait.Seconds() + 30, "onFailure": onFailure}}}}
	}
	decisionHook, notificationHook := hook("", hookTimeout, "block"), hook("", 5*time.Second, "continue")
	hooks := object{"PreToolUse": decisionHook, "UserPromptSubmit": notificationHook, "SubagentStart": notificationHook,
		"Stop": notificationHook, "StopFailure": notificationHook, "Notification": hook("idle_prompt", 5*time.Second, "continue")}
	sessionSettings := object{"disableAllHooks": false, "hooks": hooks}
	if installation.HasSkillHook() {
		hooks["PreSkillShellCommand"] = decisionHook
	} else {
		sessionSettings["disableSkillShellExecution"] = true
	}
	serverArgs := []string{"mcp", "--launcher", launcher}
	if shell != "" { // these settings override a project's
		serverArgs, sessionSettings["env"] = append(serverArgs, "--shell", shell), object{mcpchan.ShellVariable: shell}
	}
	servers, _ := json.Marshal(object{"mcpServers": object{server: object{"command": self, "args": slices.Concat(serverArgs, link)}}})
	settings, _ := json.Marshal(sessionSettings)
	// The first two take lists, and the last ends them before the user's prompt.
	return []string{"--dangerously-load-development-channels", "server:" + server, "--mcp-config", string(servers), "--settings", string(settings)}
}
