package mcpchan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
)

func TestTranscriptsTokensAreCountedOnceAndSharedByOpenTurns(t *testing.T) {
	c := connectClient(newFixture(t))
	formatEntry := func(id string, age time.Duration, output int, stopReason string) string {
		return fmt.Sprintf(`{"type":"assistant","timestamp":%q,"message":{"id":%q,"stop_reason":%q,"usage":{"input_tokens":100,"output_tokens":%d,"cache_read_input_tokens":20}}}`+"\n",
			time.Now().Add(-age).Format(time.RFC3339Nano), id, stopReason, output)
	}
	path := filepath.Join(t.TempDir(), "session.jsonl")
	require.NoError(t, os.MkdirAll(filepath.Join(filepath.Dir(path), "session", "subagents"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "session", "subagents", "agent-1.jsonl"), []byte(formatEntry("sub", 0, 4, "end_turn")), 0o600))
	transcript := formatEntry("resumed", time.Hour, 9, "end_turn") + "damaged\n" + formatEntry("a", 0, 1, "") + formatEntry("a", 0, 10, "end_turn") + `{"type":"assis`
	require.NoError(t, os.WriteFile(path, []byte(transcript), 0o600))
	c.beginPrompt(c.Ask(member, "one"))
	c.beginPrompt(c.Ask(owner, "two"))
	for _, name := range []string{"SubagentStart", "StopFailure"} {
		assert.Empty(t, c.startHook(object{"hook_event_name": name, "transcript_path": path})())
	}
	report, err := c.Open(nil).Usage(c.Ctx, postern.UsageQuery{By: "user"})
	require.NoError(t, err)
	require.Len(t, report.Rows, 2)
	for _, row := range report.Rows {
		assert.Equal(t, []int64{100, 7, 20}, []int64{row.InputTokens, row.OutputTokens, row.CacheReadTokens})
	}
}
