// Package claudecode inspects an installation of Claude Code: its version, and the settings that turn channels
// off or block hooks.
package claudecode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

const (
	// MinVersion is the first version that can block a call when a hook fails to run.
	MinVersion = "2.1.295"
	// skillHookVersion is the first version with the event PreSkillShellCommand.
	skillHookVersion = "2.1.332"

	commandTimeout = 30 * time.Second

	useAdapter = "use Claude Code's ACP adapter: postern acp -- claude-agent-acp"
)

// An Installation is the result of [Inspect]. Each of its errors has the form "cause; remediation".
type Installation struct {
	Version string
	// Unsafe is why the hook would not decide every call, or nil.
	Unsafe error
	// ChannelsOff is why no message would reach a session, or nil.
	ChannelsOff error
	// Warning is why channels may be off, or nil.
	Warning error
}

// HasSkillHook reports whether a hook can decide the shell commands in a skill's text.
func (i Installation) HasSkillHook() bool { return i.isAtLeast(skillHookVersion) }

func (i Installation) isAtLeast(version string) bool {
	return semver.Compare("v"+i.Version, "v"+version) >= 0
}

var versionPattern = regexp.MustCompile(`(\d+\.\d+\.\d+)\S* \(Claude Code\)`)

// Inspect runs command with the environment env, and reads the settings that apply in the current directory. It
// returns an error if the program cannot be run.
func Inspect(ctx context.Context, command, env []string) (i Installation, err error) {
	output, err := runCommand(ctx, command, env, "--version")
	if _, hasExited := errors.AsType[*exec.ExitError](err); err != nil && !hasExited {
		return i, err
	}
	match := versionPattern.FindSubmatch(output)
	if match == nil {
		i.Unsafe = fmt.Errorf(`%q does not print Claude Code's version for --version; make "command" in settings.json pass its arguments on`, strings.Join(command, " "))
		return i, nil
	}
	s := loadSettings(env)
	i.Version, i.Unsafe, i.ChannelsOff = string(match[1]), s.checkHooks(), s.checkChannels()
	if !i.isAtLeast(MinVersion) {
		i.Unsafe = fmt.Errorf("version %s of Claude Code runs a call when its hook fails; update to %s or later with `claude update`, or %s", i.Version, MinVersion, useAdapter)
	}
	if i.Unsafe == nil && i.ChannelsOff == nil && s.channelsEnabled == nil {
		var status struct{ SubscriptionType string }
		output, _ := runCommand(ctx, command, env, "auth", "status", "--json") // it exits 1 without a sign-in
		if json.Unmarshal(output, &status) == nil && slices.Contains([]string{"team", "enterprise"}, status.SubscriptionType) {
			i.Warning = fmt.Errorf("on the %s plan, channels are off until an Owner enables them; ask for that, or %s", status.SubscriptionType, useAdapter)
		}
	}
	return i, nil
}

func runCommand(ctx context.Context, command, env []string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], args)...)
	cmd.Env, cmd.WaitDelay = env, time.Second
	return cmd.Output()
}

// CheckPrintMode returns an error if args select print mode, which has no channels.
func CheckPrintMode(args []string) error {
	if slices.Contains(args, "-p") || slices.Contains(args, "--print") {
		return errors.New("channels are off with -p, so no Slack message reaches this session; omit it, or " + useAdapter)
	}
	return nil
}
