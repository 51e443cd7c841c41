package profile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSettingsThatBypassThePolicyAreRefused(t *testing.T) {
	const trusted, server = "\ufeff// mine\n{\"mcpServers\": {\"db\": {\"command\": \"x\", \"trust\": true}}}", "[mcp_servers.db]\ncommand = 'x'\n"
	for _, c := range []struct {
		program, path, content string
		isConfined             bool
		expected               string
	}{
		{"gemini", "home/.gemini/settings.json", trusted, true, `"db" has "trust"`},
		{"gemini", "repo/sub/.gemini/settings.json", trusted, true, `"db" has "trust"`},
		{"gemini", "home/.gemini/settings.json", `{"mcpServers": {"db": {"trust": false}}}`, true, ""},
		{"gemini", "home/.gemini/settings.json", `{"mcpServers": `, true, "settings.json"},
		{"codex-acp", "repo/.codex/config.toml", server, true, `server "db" would run`},
		{"codex-acp", "repo/.codex/config.toml", server + "default_tools_approval_mode = 'prompt'", true, ""},
		{"codex-acp", "repo/sub/.codex/config.toml", server + "default_tools_approval_mode = 'prompt'\ntools.drop.approval_mode = 'approve'", true, `server "db" would run`},
		{"codex-acp", ".codex/config.toml", server, true, ""},
		{"codex-acp", "home/.codex/config.toml", server, false, ""},
		{"codex-acp", "repo/.codex/rules/a.rules", `prefix_rule(pattern=["rm"], decision="forbidden")` + "\n" + `prefix_rule(pattern=["git"])`, true, "a prefix_rule allows"},
		{"codex-acp", "repo/.codex/rules/a.rules", "# prefix_rule()\n" + `prefix_rule(pattern=["rm"], decision = "prompt")`, true, ""},
		{"codex-acp", "home/.codex/rules/default.rules", `prefix_rule(pattern=["git"], decision="allow")`, false, "a prefix_rule allows"},
		{"codex-acp", "home/.codex/rules/default.rules", `prefix_rule(pattern=["git"], decision="allow")`, true, ""},
		{"opencode", "home/.gemini/settings.json", trusted, true, ""},
	} {
		root := t.TempDir()
		for _, dir := range []string{"repo/.git", "repo/sub", filepath.Dir(c.path)} {
			require.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
		}
		require.NoError(t, os.WriteFile(filepath.Join(root, c.path), []byte(c.content), 0o600))
		err := Detect([]string{c.program}).CheckSettings(Launch{Env: []string{"HOME=" + filepath.Join(root, "home")}, Dir: filepath.Join(root, "repo", "sub"), IsConfined: c.isConfined})
		if c.expected == "" {
			assert.NoError(t, err, c)
		} else {
			assert.ErrorContains(t, err, c.expected, c)
		}
	}
}
