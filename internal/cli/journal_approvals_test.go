package cli_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestJournalAnswersAnAuditor(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.AddUser(slacksim.User{ID: posterntest.Member, Name: "requester"})
	s.AddUser(slacksim.User{ID: posterntest.Owner, Name: "approver"})
	s.WriteAccess(`"policy": [{"id": "reads", "effect": "auto_approve", "match": {"tool": "=read"}, "reason": "` + strings.Repeat("é", 140_000) + `"}]`)
	b, stop := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		action := policy.Action{Tool: turn.Text, Args: map[string]any{"version": "1.2"}}
		if err := turn.Authorize(ctx, action); err == nil && turn.Text == "deploy" {
			turn.Report(action, "completed")
		}
		return turn.Reply(ctx, "done")
	}))
	s.WaitForReply(s.Ask(posterntest.Member, "=read"), "done")
	s.WriteAccess("")
	m := s.Ask(posterntest.Member, "deploy")
	s.ClickButton(s.WaitForCard(m, "Allow"), posterntest.Owner, "Allow")
	s.WaitForReply(m, "done")
	stop()
	require.NoError(t, b.Close())
	runCommand := func(exitStatus int, args string) string {
		t.Helper()
		cmd := exec.CommandContext(s.Ctx, "postern", append([]string{"--home", s.Home}, strings.Fields(args)...)...)
		output, _ := cmd.CombinedOutput()
		require.Equal(t, exitStatus, cmd.ProcessState.ExitCode(), "%s: %.2000s", args, output)
		return string(output)
	}

	outcomes := s.ReadJournal(audit.Tool)
	require.Len(t, outcomes, 2)
	assert.Equal(t, []string{"unknown", "completed"}, []string{outcomes[0].Outcome, outcomes[1].Outcome})
	assert.Regexp(t, `^\S+ \S+  #\d+  U0MEMBER \(requester\)  deploy \{"version":"1.2"\}  \| no rule \| allowed by U0OWNER \(approver\) \| completed\n$`, runCommand(0, "journal approvals --approver u0owner"))
	assert.Contains(t, runCommand(0, "journal approvals --json --no-names --tool DEPLOY"), `"requester":{"id":"U0MEMBER"}`)
	rows, err := csv.NewReader(strings.NewReader(runCommand(0, "journal approvals --csv"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 3)
	assert.Equal(t, []string{"'=read", "reads", "unknown"}, []string{rows[1][5], rows[1][7], rows[1][12]})

	rules, err := config.ParseRules("then.json", []byte(runCommand(0, "journal rules --at "+rows[1][0])))
	require.NoError(t, err)
	assert.Equal(t, rows[1][8], rules.Policy.Digest())
	assert.NotContains(t, runCommand(0, "journal rules --at "+rows[2][0]), "reads")

	assert.Equal(t, 3, strings.Count(runCommand(0, "journal show --approver U0OWNER"), "\n"), "the vote, the approval and its use")
	assert.Contains(t, runCommand(0, "journal show --tool =read -n 1"), "The outcome of =read is unknown.")
	assert.NotContains(t, runCommand(0, fmt.Sprint("journal show --json --kind decision --after ", rows[1][0])), "=read")
	assert.Contains(t, runCommand(2, "journal show --after 99999"), "ends before line 99999")

	require.NoError(t, os.Remove(filepath.Join(s.Home, home.Journal)))
	for _, command := range []string{"status", "doctor --target home", "journal verify"} {
		assert.Contains(t, runCommand(1, command), "accept-loss")
	}
	runCommand(0, "journal accept-loss --reason rotated")
	assert.Regexp(t, `GAP: .* accepted the loss of entries up to line \d+ \(rotated\)`, runCommand(0, "journal verify"))
}
