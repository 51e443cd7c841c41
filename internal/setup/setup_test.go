package setup

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/slackio/slacksim"
)

func savedForms(t *testing.T, text string) []string {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", " \r\n"), wide}
}

func TestATokenIsReadAsPeopleSaveIt(t *testing.T) {
	for _, line := range []string{"xoxb-1-a\n", ` "xoxb-1-a"`, "export SLACK_BOT_TOKEN='xoxb-1-a'\n\n"} {
		for _, text := range savedForms(t, line) {
			token, err := ReadToken(strings.NewReader(text))
			require.NoError(t, err)
			assert.Equal(t, "xoxb-1-a", token)
		}
	}
	for _, text := range []string{"\n", strings.Repeat("x", 1<<20)} {
		_, err := ReadToken(strings.NewReader(text))
		assert.ErrorContains(t, err, "one token")
	}
}

func TestAdoptedVariablesKeepTheirValues(t *testing.T) {
	for _, text := range savedForms(t, "# old\nslack_bot_token=xoxb-1\nA=\"a $B #c\"\nEMPTY=\n") {
		from := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(from, home.Env), []byte(text), 0o600))
		dir, err := home.Find(t.TempDir())
		require.NoError(t, err)
		require.NoError(t, Adopt(dir, from))
		dir, err = home.Find(dir.Path())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{BotToken: "xoxb-1", "A": "a $B #c"}, dir.Vars())
	}
}

func TestTheFeaturesCoverEveryScopeThatIsUsed(t *testing.T) {
	var names []string
	for _, f := range Features() {
		names = append(names, f.Name)
	}
	scopes, _, err := Needs(names...)
	require.NoError(t, err)
	assert.ElementsMatch(t, append(slacksim.AllScopes(), "assistant:write"), append(scopes, "app_mentions:read"))
}

func TestAddingAFeatureKeepsTheRestOfAManifest(t *testing.T) {
	extended, err := extendManifest(json.RawMessage(`{"features": {"slash_commands": [1]}, "oauth_config": {"scopes": {"bot": ["commands"], "user": ["email"]}}}`), []string{"files"})
	require.NoError(t, err)
	for _, expected := range []string{`"slash_commands":[1]`, `"commands","files:read"`, `"user":["email"]`} {
		assert.Contains(t, string(extended), expected)
	}
}

func TestAgentViewIsAddedToAnExistingApp(t *testing.T) {
	existing, err := Manifest("Helper")
	require.NoError(t, err)
	assert.NotContains(t, string(existing), "agent_view")
	extended, err := extendManifest(existing, []string{"agent-view"})
	require.NoError(t, err)
	for _, expected := range []string{`"agent_view":{"agent_description":"An AI agent behind`, "assistant:write", "agent_session_stopped", "channels:history"} {
		assert.Contains(t, string(extended), expected)
	}
}
