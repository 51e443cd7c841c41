package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/journal/journaltest"
)

func TestNothingRidesOnAnApprovalAndEachDecisionIsJournaled(t *testing.T) {
	rules, record := filepath.Join(t.TempDir(), "policy.json"), filepath.Join(t.TempDir(), "journal.jsonl")
	require.NoError(t, os.WriteFile(rules, []byte(`[
		{"id": "no-rm", "effect": "deny", "match": {"command": ["rm *"]}},
		{"id": "status", "effect": "auto_approve", "match": {"command": ["git status"]}}]`), 0o600))
	var out strings.Builder
	require.NoError(t, decideActions(t.Context(), rules, record, strings.NewReader("git status\ngit status; rm x\ngit push\n"), &out))
	require.Equal(t, "auto_approve\ndeny\nrequire_approval\n", out.String())
	require.EqualValues(t, 3, journaltest.Verify(t, record).Entries)
}
