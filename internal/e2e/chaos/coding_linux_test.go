package chaos_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/e2e/chaos"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

var firstMark = regexp.MustCompile(`mark\d+`)

// commitAndEcho appends a message's first mark to a file and commits that, in two confined commands.
func commitAndEcho(c *fakeagent.Call) string {
	mark := firstMark.FindString(c.Text())
	for _, line := range []string{"echo " + mark + " >> marks.txt", "git add -A && git commit -qm " + mark} {
		terminal, err := c.Request("terminal/create", fakeagent.Object{"command": "sh", "args": []string{"-c", line}})
		if err != nil {
			return "refusal"
		}
		if exit, err := c.Request("terminal/wait_for_exit", terminal); err != nil || exit["exitCode"] != 0.0 {
			return "refusal"
		}
	}
	c.Say(c.Text())
	return ""
}

// logQuarantines logs the reason of each quarantine, with the attempt number of each start of that turn, and its count of prompts.
func logQuarantines(s *posterntest.Fixture, agent *fakeagent.Agent, sent []slacksim.Message) {
	turnIDs, promptCounts, attempts := map[string]string{}, map[string]int{}, map[string][]int{}
	for _, m := range sent {
		turnIDs[firstMark.FindString(m.Body())] = m.Channel + ":" + m.TS
	}
	for _, call := range agent.Calls("session/prompt") {
		promptCounts[turnIDs[firstMark.FindString(call.Text())]]++
	}
	for _, e := range s.ReadJournal("") {
		if e.Kind == audit.Turn {
			attempts[e.ID] = append(attempts[e.ID], e.Count)
		} else if e.Kind == audit.TurnEnd && e.Outcome != "answered" && e.Outcome != "interrupted" {
			s.T.Logf("%s (%s) after the attempts %v; %d prompts, including those after !retry", e.Outcome, e.Reason, attempts[e.ID], promptCounts[e.ID])
		}
	}
	s.T.Logf("the agent got %d prompts", len(agent.Calls("session/prompt")))
}

func TestKilledCodingAgentLosesAndRepeatsNoCommit(t *testing.T) {
	testenv.Program(t, "bwrap")
	binary, userHome := testenv.Build(t, "cmd/postern"), t.TempDir()
	env := []string{"HOME=" + userHome, "PATH=" + os.Getenv("PATH")}
	runShell := func(dir, script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, env
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, string(output))
		return string(output)
	}
	runShell(userHome, `git config --global user.name Tester; git config --global user.email tester@example.com
		git init -q -b main app; cd app; touch marks.txt; git add -A; git commit -qm Import`)
	agent, err := fakeagent.Start(fakeagent.Script{Prompt: commitAndEcho})
	require.NoError(t, err)
	defer agent.Close()
	section, _ := json.Marshal(acpchan.Config{Command: agent.Command, Dir: filepath.Join(userHome, "app"), Terminals: true, AsksFirst: true})
	rules, _ := json.Marshal(policy.Starter(policy.StarterSandbox))

	killCount := max(*kills/2, 1)
	result := chaos.Run(t, chaos.Config{Command: []string{binary, "acp"}, Env: env, Settings: `"sandbox": {"mode": "on"}, "acp": ` + string(section) + ",", Policy: string(rules),
		Kills: killCount, Messages: 4 * killCount, Threads: *threads, Channels: max(*threads/2, 1), Uptime: 8 * time.Second, Seed: *seed,
		Verify: func(s *posterntest.Fixture, sent []slacksim.Message) {
			var expected, commits, lines []string
			for _, m := range sent {
				expected = append(expected, firstMark.FindString(m.Body()))
			}
			dirs := map[string]bool{}
			for _, call := range agent.Calls("session/new") {
				dirs[call.Params["cwd"].(string)] = true
			}
			for dir := range dirs {
				commits = append(commits, strings.Fields(runShell(dir, "git log --format=%s --grep=mark; git status --short"))...)
				lines = append(lines, strings.Fields(runShell(dir, "cat marks.txt"))...)
			}
			logQuarantines(s, agent, sent)
			assert.ElementsMatch(t, expected, commits)
			assert.ElementsMatch(t, expected, lines)
		}})
	t.Logf("%d messages: %+v", 4*killCount, result)
	assert.Equal(t, "Import\n", runShell(filepath.Join(userHome, "app"), "git log --format=%s; git status --short"))
}
