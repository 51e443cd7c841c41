// Package team_test runs the coding task through the real binary, with two real agents in one home.
package team_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/tasktest"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestTwoAgentsPushFourBranchesAcrossAKill(t *testing.T) {
	s := posterntest.New(t)
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	s.Ctx, s.Timeout = ctx, 8*time.Minute
	task, binary := tasktest.New(s), testenv.Build(t, "cmd/postern")
	openCode := "opencode-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	modules := testenv.NodeModules(t, openCode)
	secondChannel := s.AddChannel(slacksim.Channel{ID: "C0DEV", Name: "dev"})
	channels := map[string]string{"opencode": posterntest.Channel, "claude": secondChannel}

	// Commands that can write outside their clone cannot be rolled back, so the test's build cache is not shared.
	settings := map[string]any{"sandbox": postern.SandboxSettings{Mode: "on"}}
	settings["defaultAgent"], settings["channelAgents"] = "opencode", map[string]string{secondChannel: "claude"}
	settings["agents"] = map[string]acpchan.Config{
		"opencode": {Command: []string{filepath.Join(modules, openCode, "bin", "opencode"), "acp"}, Dir: task.Repo, Env: task.Model.OpenCodeEnv()},
		"claude":   {Command: []string{filepath.Join(modules, ".bin", "claude-agent-acp")}, Dir: task.Repo, Env: task.Model.ClaudeEnv()},
	}
	data, _ := json.Marshal(settings)
	s.WriteFile("settings.json", string(data))
	require.NoError(t, gate.AccessFile(filepath.Join(s.Home, "access.json")).AddChannel(secondChannel, gate.Channel{RequireMention: true}))

	task.RunShell(fmt.Sprintf("%q --home %q sandbox run -- go test ./...", binary, s.Home)) // compiles the standard library once for all threads

	start := func() (kill func()) {
		cmd := exec.Command(binary, "acp")
		cmd.Env, cmd.Stderr = append([]string{"POSTERN_HOME=" + s.Home, "POSTERN_LOG_LEVEL=warn"}, task.Env...), t.Output()
		require.NoError(t, cmd.Start())
		kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		t.Cleanup(kill)
		return kill
	}
	kill := start()
	require.NoError(t, s.WaitConnected(ctx))
	requests := map[string]slacksim.Message{} // by branch
	for agent, channel := range channels {
		for _, branch := range []string{agent + "/one", agent + "/two"} {
			requests[branch] = s.Say(channel, posterntest.Member, slacksim.Mention+" fix the ordinals on the branch "+branch)
		}
	}
	s.WaitUntil("a thread waits for its push", func() bool { time.Sleep(200 * time.Millisecond); return len(s.ReadJournal(audit.Card)) > 0 })
	kill()
	start()

	for branch, m := range requests {
		s.WaitUntil("the turn has run again up to its push", func() bool { time.Sleep(200 * time.Millisecond); return hasAskedSinceRecovery(s, m) })
		s.WaitUntil("one card is open", func() bool { return len(listOpenCards(s, m)) == 1 })
		card := listOpenCards(s, m)[0]
		assert.Contains(t, card.Body(), branch)
		s.ClickButton(card, posterntest.Owner, "Allow")
		s.WaitForReply(m, tasktest.FinalText)
		assert.Equal(t, "Fix ordinals of negative numbers\nImport\n", task.RunShell("git -C ../origin.git log --format=%s "+branch))
		messages := strings.Join(posterntest.Bodies(s.Replies(m)), "\n-----\n")
		t.Logf("%s:\n%s", branch, messages)
		assert.NotContains(t, messages, "could not finish")
		assert.Contains(t, messages, "`"+path.Dir(branch)+"`")
	}
	assert.Equal(t, "main\n", task.RunShell("git status --short; git branch --format='%(refname:short)'"))
}

// hasAskedSinceRecovery reports whether the turn of m has asked for an approval since it was recovered.
func hasAskedSinceRecovery(s *posterntest.Fixture, m slacksim.Message) (hasAsked bool) {
	isRecovered := false
	for _, e := range s.ReadJournal("") {
		if e.ID == m.Channel+":"+m.TS {
			isRecovered = isRecovered || e.Kind == audit.Recover
			hasAsked = hasAsked || isRecovered && e.Kind == audit.Decision && e.Outcome == "require_approval"
		}
	}
	return hasAsked
}

func listOpenCards(s *posterntest.Fixture, m slacksim.Message) []slacksim.Message {
	return slices.DeleteFunc(s.Replies(m), func(reply slacksim.Message) bool { return !slacksim.HasButton("Allow")(reply) })
}
