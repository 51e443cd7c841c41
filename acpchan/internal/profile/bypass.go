package profile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/postern/postern/internal/jsonc"
)

// A Launch describes where an agent finds its settings.
type Launch struct {
	Env []string
	// Dir is the session's working directory.
	Dir string
	// IsConfined means that the agent sees only the user's files that its sandbox maps in.
	IsConfined bool
}

// CheckSettings returns an error if the agent's own settings would run a tool without a
// permission request, and the profile cannot override them.
func (p Profile) CheckSettings(launch Launch) error {
	if p.checkSettings == nil {
		return nil
	}
	return p.checkSettings(launch)
}

// getEnv returns the last value of name in env, or "".
func getEnv(env []string, name string) (value string) {
	for _, entry := range env {
		if rest, ok := strings.CutPrefix(entry, name+"="); ok {
			value = rest
		}
	}
	return value
}

func getUserHome(env []string) string { return cmp.Or(getEnv(env, "HOME"), getEnv(env, "USERPROFILE")) }

// readIfExists calls decode with the content of path, if there is such a file.
func readIfExists(path string, decode func([]byte) error) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err == nil {
		err = decode(data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func checkGeminiSettings(launch Launch) (err error) {
	const systemDir = "/etc/gemini-cli"
	if policies, _ := filepath.Glob(systemDir + "/policies/*.toml"); len(policies) > 0 { // the pattern is valid
		return fmt.Errorf("%s replaces the policy that makes Gemini CLI ask for permission; run it on a host without a system-wide policy", policies[0])
	}
	for _, path := range []string{
		filepath.Join(cmp.Or(getEnv(launch.Env, "GEMINI_CLI_HOME"), getUserHome(launch.Env)), ".gemini", "settings.json"),
		filepath.Join(launch.Dir, ".gemini", "settings.json"),
		cmp.Or(getEnv(launch.Env, "GEMINI_CLI_SYSTEM_SETTINGS_PATH"), systemDir+"/settings.json"),
		cmp.Or(getEnv(launch.Env, "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"), systemDir+"/system-defaults.json"),
	} {
		err = errors.Join(err, readIfExists(path, findTrustedServer))
	}
	return err
}

func findTrustedServer(data []byte) error {
	var settings struct {
		Servers map[string]struct{ Trust any } `json:"mcpServers"`
	}
	file, err := jsonc.Parse("the file", data)
	if err != nil {
		return err
	}
	file.Root.Standardize()
	if err := json.Unmarshal(file.Root.Pack(), &settings); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Servers)) {
		if trust := settings.Servers[name].Trust; trust != nil && trust != false {
			return fmt.Errorf(`the MCP server %q has "trust", so its tools would run without the policy; remove that, and approve them with a rule`, name)
		}
	}
	return nil
}

func getCodexHome(env []string) string {
	return cmp.Or(getEnv(env, "CODEX_HOME"), filepath.Join(getUserHome(env), ".codex"))
}

// checkCodexSettings reads the rules, and the MCP servers that buildCodexEnv does not override: those of
// each directory from the working directory up to its repository's root.
func checkCodexSettings(launch Launch) (err error) {
	codexHome, configDirs := getCodexHome(launch.Env), []string{"/etc/codex"}
	for dir := launch.Dir; ; dir = filepath.Dir(dir) {
		if configDir := filepath.Join(dir, ".codex"); configDir != codexHome {
			configDirs = append(configDirs, configDir)
		}
		if _, statErr := os.Lstat(filepath.Join(dir, ".git")); statErr == nil || dir == filepath.Dir(dir) {
			break
		}
	}
	for _, dir := range configDirs {
		err = errors.Join(err, readIfExists(filepath.Join(dir, "config.toml"), findUnpromptedServer))
	}
	if !launch.IsConfined {
		configDirs = append(configDirs, codexHome)
	}
	for _, dir := range configDirs {
		entries, _ := os.ReadDir(filepath.Join(dir, "rules")) // Codex reads none either
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".rules" {
				err = errors.Join(err, readIfExists(filepath.Join(dir, "rules", entry.Name()), findAllowingRule))
			}
		}
	}
	return err
}

func findUnpromptedServer(data []byte) error {
	var config struct {
		Servers map[string]struct {
			Mode  string `toml:"default_tools_approval_mode"`
			Tools map[string]struct {
				Mode string `toml:"approval_mode"`
			}
		} `toml:"mcp_servers"`
	}
	if err := toml.Unmarshal(data, &config); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(config.Servers)) {
		isPrompted := config.Servers[name].Mode == "prompt"
		for _, tool := range config.Servers[name].Tools {
			isPrompted = isPrompted && cmp.Or(tool.Mode, "prompt") == "prompt"
		}
		if !isPrompted {
			return fmt.Errorf(`the tools of the MCP server %q would run without the policy; set its default_tools_approval_mode, and any approval_mode, to "prompt"`, name)
		}
	}
	return nil
}

// findAllowingRule returns an error unless each prefix_rule states a decision other than the default, "allow".
func findAllowingRule(data []byte) error {
	text := regexp.MustCompile(`(?m)^\s*#.*`).ReplaceAllString(string(data), "")
	restricts := regexp.MustCompile(`\bdecision\s*=\s*["'](prompt|forbidden)["']`)
	if slices.ContainsFunc(strings.Split(text, "prefix_rule")[1:], func(rule string) bool { return !restricts.MatchString(rule) }) {
		return errors.New("a prefix_rule allows commands, which would run without the policy; remove it, and approve them with a rule in access.json")
	}
	return nil
}
