package cli_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/tasktest"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestAWholeTaskNeedsOneCardUnderTheHook(t *testing.T) {
	t.Parallel()
	claude, s := findClaudeCode(t), posterntest.New(t)
	task := tasktest.New(s)
	data, err := os.ReadFile(filepath.Join(s.Home, "settings.json"))
	require.NoError(t, err)
	settings := map[string]any{"claude": map[string]any{"command": []string{claude}}}
	require.NoError(t, json.Unmarshal(data, &settings))
	data, _ = json.Marshal(settings)
	s.WriteFile("settings.json", string(data))

	var out bytes.Buffer
	cmd := prepareCommand(s, "postern", "claude", "fix the ordinals", "-p")
	cmd.Dir, cmd.Stdout, cmd.Env = task.Repo, &out, append(append(cmd.Env, task.Env...), task.Model.ClaudeEnv()...)
	require.NoError(t, cmd.Start())
	require.NoError(t, s.WaitConnected(s.Ctx))
	task.ApprovePush(slacksim.Message{Channel: s.DM(posterntest.Owner)})
	require.NoError(t, cmd.Wait())
	assert.Contains(t, out.String(), tasktest.FinalText)
	task.AssertDone()
}
