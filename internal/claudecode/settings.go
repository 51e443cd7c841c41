package claudecode

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// settings are the merged values that affect channels and hooks.
type settings struct {
	variables       map[string]variable
	channelsEnabled *bool
	channelsSource  string
	hookBlocker     string // the managed setting that blocks the hook, with its file
}

type variable struct{ value, source string }

type settingsFile struct {
	Env                   map[string]any `json:"env"`
	ChannelsEnabled       *bool          `json:"channelsEnabled"`
	AllowManagedHooksOnly bool           `json:"allowManagedHooksOnly"`
	DisableAllHooks       bool           `json:"disableAllHooks"`
}

var managedDirs = map[string]string{"darwin": "/Library/Application Support/ClaudeCode", "windows": `C:\Program Files\ClaudeCode`}

// loadSettings reads env and Claude Code's settings files, in order of increasing precedence.
func loadSettings(env []string) settings {
	s := settings{variables: map[string]variable{}}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		s.variables[name] = variable{value, "the environment"}
	}
	configDir := cmp.Or(s.variables["CLAUDE_CONFIG_DIR"].value, filepath.Join(cmp.Or(s.variables["HOME"].value, s.variables["USERPROFILE"].value), ".claude"))
	managedDir := cmp.Or(managedDirs[runtime.GOOS], "/etc/claude-code")
	for _, path := range []string{filepath.Join(configDir, "settings.json"), filepath.Join(".claude", "settings.json"), filepath.Join(".claude", "settings.local.json")} {
		s.readFile(path)
	}
	dropIns, _ := filepath.Glob(filepath.Join(managedDir, "managed-settings.d", "*.json")) // the pattern is valid
	// The last is Claude Code's cache of the organization's server-managed settings.
	for _, path := range slices.Concat([]string{filepath.Join(managedDir, "managed-settings.json")}, dropIns, []string{filepath.Join(configDir, "remote-settings.json")}) {
		file := s.readFile(path)
		if file.ChannelsEnabled != nil {
			s.channelsEnabled, s.channelsSource = file.ChannelsEnabled, path
		}
		if file.AllowManagedHooksOnly {
			s.hookBlocker = "allowManagedHooksOnly in " + path
		} else if file.DisableAllHooks {
			s.hookBlocker = "disableAllHooks in " + path
		}
	}
	return s
}

// readFile merges the variables of a file into s. A missing or invalid file is empty: Claude Code reports that.
func (s *settings) readFile(path string) (file settingsFile) {
	if data, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(data, &file)
	}
	for name, value := range file.Env {
		s.variables[name] = variable{fmt.Sprint(value), path}
	}
	return file
}

// findEnabledVariable returns the first of names that is set to a true value, and where it is set.
func (s *settings) findEnabledVariable(names ...string) (name, source string) {
	for _, name := range names {
		if v := s.variables[name]; !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(v.value)) {
			return name, v.source
		}
	}
	return "", ""
}

func (s *settings) checkHooks() error {
	if s.hookBlocker != "" {
		return fmt.Errorf("%s blocks Postern's hook, so no call would meet the policy; %s", s.hookBlocker, useAdapter)
	}
	if name, source := s.findEnabledVariable("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"); name != "" {
		return fmt.Errorf("%s in %s turns hooks off, so no call would meet the policy; unset it, or %s", name, source, useAdapter)
	}
	return nil
}

func (s *settings) checkChannels() error {
	if name, source := s.findEnabledVariable("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"); name != "" {
		return fmt.Errorf("channels are off with the provider that %s in %s selects, so no Slack message would arrive; %s", name, source, useAdapter)
	}
	if name, source := s.findEnabledVariable("DO_NOT_TRACK", "DISABLE_TELEMETRY", "CLAUDE_CODE_DISABLE_FEATURE_FLAGS", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"); name != "" {
		return fmt.Errorf("channels are off with %s in %s, so no Slack message would arrive; unset it, or %s", name, source, useAdapter)
	}
	if s.channelsEnabled != nil && !*s.channelsEnabled {
		return fmt.Errorf("channels are off with channelsEnabled in %s, so no Slack message would arrive; ask an Owner to enable them, or %s", s.channelsSource, useAdapter)
	}
	return nil
}
