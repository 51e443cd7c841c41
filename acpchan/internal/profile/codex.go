package profile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
)

// buildCodexEnv offers the mode external-sandbox, and returns a CODEX_CONFIG that makes Codex ask for each tool of the MCP servers in the user's
// config.toml. Codex has no setting for all servers. It extends the CODEX_CONFIG in env, if any.
func buildCodexEnv(env []string) ([]string, error) {
	var config struct {
		Servers map[string]struct{ Tools map[string]any } `toml:"mcp_servers"`
	}
	if err := readIfExists(filepath.Join(getCodexHome(env), "config.toml"), func(data []byte) error { return toml.Unmarshal(data, &config) }); err != nil {
		return nil, fmt.Errorf("cannot read the MCP servers in %w", err)
	}
	var overrides map[string]any
	if err := json.Unmarshal([]byte(cmp.Or(getEnv(env, "CODEX_CONFIG"), "{}")), &overrides); err != nil || overrides == nil {
		return nil, errors.New("CODEX_CONFIG is not a JSON object")
	}
	ensureObject(overrides, "shell_environment_policy")["ignore_default_excludes"] = false // so commands get no API key
	ensureObject(overrides, "features")["view_image"] = false                              // it reads a file without a request
	for name, server := range config.Servers {
		override := ensureObject(ensureObject(overrides, "mcp_servers"), name)
		override["default_tools_approval_mode"] = "prompt"
		for tool := range server.Tools {
			ensureObject(ensureObject(override, "tools"), tool)["approval_mode"] = "prompt"
		}
	}
	encoded, _ := json.Marshal(overrides) // it came from JSON
	return []string{"CODEX_ACP_EXTERNAL_SANDBOX=true", "CODEX_CONFIG=" + string(encoded)}, nil
}

// ensureObject returns the object under key, which it creates if there is none.
func ensureObject(parent map[string]any, key string) map[string]any {
	child, ok := parent[key].(map[string]any)
	if !ok {
		child = map[string]any{}
		parent[key] = child
	}
	return child
}
