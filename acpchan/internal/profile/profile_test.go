package profile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAgentsAreRecognisedHoweverTheyAreLaunched(t *testing.T) {
	for command, expected := range map[string]string{
		"opencode acp": "opencode", "npx -y opencode-ai@1.19.5 acp": "opencode", `C:\bin\OpenCode.exe acp`: "opencode",
		"env A=b node /x/@zed-industries/claude-agent-acp/dist/index.js": "claude", "pnpm dlx @google/gemini-cli --acp": "gemini",
		"bunx @zed-industries/codex-acp": "codex", "my-agent --like opencode": "", "/opt/opencode/other": "",
	} {
		assert.Equal(t, expected, Detect(strings.Fields(command)).Name, command)
	}
}
