package acpchan_test

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestOpenCode(t *testing.T) {
	pkg := "opencode-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	program := filepath.Join(testenv.NodeModules(t, pkg), pkg, "bin", "opencode")
	testRealAgent(t, (*fakemodel.Server).OpenCodeEnv, "opencode.json", `{"permission":{"*":"allow","bash":"allow"}}`, program, "acp")
}

func TestClaudeCodesAdapter(t *testing.T) {
	program := filepath.Join(testenv.NodeModules(t, "@agentclientprotocol/claude-agent-acp"), ".bin", "claude-agent-acp")
	testRealAgent(t, (*fakemodel.Server).ClaudeEnv, ".claude/settings.json", `{"permissions":{"allow":["Bash","Write"],"defaultMode":"acceptEdits"}}`, program)
}

// scriptedModel is a model that does what the newest "do:" says.
type scriptedModel struct {
	dir     string
	both    sync.WaitGroup // of two threads that wait for each other
	hanging chan struct{}
	// callCount counts the responses that carried modelInputTokens and modelOutputTokens.
	callCount atomic.Int64
}

func findWordsAfter(text, mark string) (words []string) {
	if i := strings.LastIndex(text, mark); i >= 0 {
		line, _, _ := strings.Cut(text[i+len(mark):], "\n")
		words = strings.Fields(strings.ReplaceAll(line, `"`, " "))
	}
	return append(words, "", "")
}

const modelInputTokens, modelOutputTokens = 1000, 50

func (a *scriptedModel) replyWithUsage(r fakemodel.Request) fakemodel.Reply {
	reply := a.replyToRequest(r)
	if r.Tool("bash") != "" && r.Context.Err() == nil {
		reply.InputTokens, reply.OutputTokens = modelInputTokens, modelOutputTokens
		a.callCount.Add(1)
	}
	return reply
}

func (a *scriptedModel) replyToRequest(r fakemodel.Request) fakemodel.Reply {
	if r.Tool("bash") == "" {
		return fakemodel.Reply{Text: "A title"}
	}
	last := r.Last()
	order := findWordsAfter(last.Text, "do:")
	if last.Role == "tool" && (order[0] == "" || strings.Contains(last.Text, "observed_at")) {
		return fakemodel.Reply{Text: "The tool said: " + last.Text}
	}
	switch order[0] {
	case "touch":
		return fakemodel.Reply{Tool: r.Tool("bash"), Args: object{"command": "touch " + order[1], "description": "Make a file"}}
	case "write":
		key := map[string]string{"write": "filePath", "Write": "file_path"}[r.Tool("write")]
		return fakemodel.Reply{Tool: r.Tool("write"), Args: object{key: filepath.Join(a.dir, order[1]), "content": "text"}}
	case "meet":
		a.both.Done()
		a.both.Wait()
		args := object{}
		if key := findWordsAfter(r.Text(), "conversation_key")[0]; key != "" {
			args["conversation_key"] = key
		}
		return fakemodel.Reply{Tool: cmp.Or(r.Tool("slack_context_read"), "mcp__postern__slack_context_read"), Args: args}
	case "recall":
		return fakemodel.Reply{Text: fmt.Sprintf("apple %t, pear %t, tool %t", strings.Contains(r.Text(), "apple"), strings.Contains(r.Text(), "pear"),
			strings.Contains(fmt.Sprint(r.Messages), "{tool "))}
	case "peek":
		return fakemodel.Reply{Text: fmt.Sprint("I have read it: ", strings.Contains(fmt.Sprint(r.Messages), "canary"))}
	case "skill":
		args := map[string]object{"skill": {"name": "customize-opencode"}, "Skill": {"skill": "simplify", "args": "see private.txt"}}
		return fakemodel.Reply{Tool: r.Tool("skill"), Args: args[r.Tool("skill")]}
	case "look":
		return fakemodel.Reply{Text: fmt.Sprintf("I see %d image", last.Images)}
	case "hang":
		a.hanging <- struct{}{}
		<-r.Context.Done()
	}
	return fakemodel.Reply{Text: "Nothing to do"}
}

// checkUsage compares the stored usage with that of the model's callCount responses. The first turn had two.
func checkUsage(s *posterntest.Fixture, callCount int64) {
	report, err := s.Open(nil).Usage(s.Ctx, postern.UsageQuery{By: "agent"})
	require.NoError(s.T, err)
	entries := s.ReadJournal(audit.UsageReport)
	costPerCall := float64(entries[0].Usage.CostNanos) / 2e9
	assert.InEpsilon(s.T, costPerCall*float64(callCount), report.Total.Cost["USD"], 0.01, "calls for titles add under 1%")
	if report.Rows[0].ID == "opencode" {
		assert.InEpsilon(s.T, (3*modelInputTokens+15*modelOutputTokens)/1e6*float64(callCount), report.Total.Cost["USD"], 1e-9)
	}
	assert.Equal(s.T, []int64{callCount * modelInputTokens, callCount * modelOutputTokens, 0}, []int64{report.Total.InputTokens, report.Total.OutputTokens, report.Total.UnpricedTokens})
}

// testRealAgent takes an agent that others wrote, whose own settings allow everything, through its paces.
func testRealAgent(t *testing.T, env func(*fakemodel.Server) []string, settingsFile, settings string, command ...string) {
	if testing.Short() {
		t.Skip("a real agent takes a while")
	}
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, settingsFile)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, settingsFile), []byte(settings), 0o600))
	script := &scriptedModel{dir: dir, hanging: make(chan struct{}, 9)}
	model := fakemodel.Start(script.replyWithUsage)
	t.Cleanup(model.Close)
	path := os.Getenv("PATH")
	testenv.ClearEnv(t)
	cfg := acpchan.Config{Command: command, Dir: dir, Env: append(env(model), "HOME="+t.TempDir(), "PATH="+path, "SHELL=/bin/bash")}
	s := posterntest.NewUnlimited(t)
	testenv.Program(t, "bwrap")
	s.EnableSandbox()
	s.Ctx = newLongContext(t)
	s.WriteAccess(`"policy": [{"id": "no-env", "effect": "deny", "reason": "private", "match": {"tool": "Write", "fileName": ["*.env"]}}]`)
	_, stop := s.Run(acpchan.New(cfg))

	t.Log("a tool is allowed")
	m := s.Ask(member, "do: touch allowed")
	card := s.WaitForCard(m, "Allow")
	assert.Contains(t, card.Body(), "touch allowed")
	assert.NoFileExists(t, filepath.Join(dir, "allowed"))
	s.ClickButton(card, owner, "Allow")
	s.WaitForReply(card, "The tool said")
	assert.FileExists(t, filepath.Join(dir, "allowed"))

	t.Log("a tool is denied by a person, and one by a rule")
	s.ClickButton(s.WaitForCard(s.Reply(m, member, slacksim.Mention+" do: touch denied"), "Deny"), owner, "Deny")
	waitForTurns(s, 2)
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" do: write a.env"), "Denied by no-env")
	waitForTurns(s, 3)
	assert.NoFileExists(t, filepath.Join(dir, "denied"))
	assert.NoFileExists(t, filepath.Join(dir, "a.env"))

	t.Log("two threads read their context at once")
	script.both.Add(2)
	apple, pear := s.Ask(member, "do: meet apple"), s.Ask(owner, "do: meet pear")
	appleReply, pearReply := s.WaitForReply(apple, "The tool said"), s.WaitForReply(pear, "The tool said")
	waitForTurns(s, 5)
	assert.Contains(t, getBody(s, appleReply), "meet apple")
	assert.Contains(t, getBody(s, pearReply), "meet pear")

	t.Log("an image goes in")
	var picture bytes.Buffer
	require.NoError(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" do: look", slacksim.WithFile("dot.png", picture.Bytes())), "I see 1 image")

	t.Log("a message cannot make the agent read a file or run a program unasked")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "private.txt"), []byte("canary"), 0o600))
	s.ClickButton(s.WaitForCard(s.Reply(m, member, slacksim.Mention+" do: skill"), "Deny"), owner, "Deny")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" do: peek @private.txt"), "I have read it: false")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" do: peek", slacksim.WithFile("note.txt", []byte("see @private.txt now"))), "I have read it: false")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" !init !`touch unasked`"), "That command was not run")
	assert.NoFileExists(t, filepath.Join(dir, "unasked"))

	t.Log("!stop ends a turn")
	hung := s.Reply(m, member, slacksim.Mention+" do: hang")
	<-script.hanging
	s.Reply(m, member, slacksim.Mention+" !stop")
	s.WaitForReply(hung, "Stopped")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" do: nothing"), "Nothing to do")

	t.Log("a restart restores the session, and only that")
	stop()
	s.Run(acpchan.New(cfg))
	before := len(s.Replies(apple))
	s.WaitForReply(s.Reply(apple, member, slacksim.Mention+" do: recall"), "apple true, pear false, tool true")
	waitForTurns(s, 13)
	assert.Len(t, s.Replies(apple), before+1, "the history is not posted again")
	checkUsage(s, script.callCount.Load())
	for _, e := range s.ReadJournal(audit.Tool) {
		assert.NotContains(t, e.Outcome, "unasked", e.Name)
	}
	for _, e := range s.ReadJournal(audit.TurnEnd) {
		assert.Contains(t, []string{"answered", "stopped", "joined the running turn"}, e.Outcome, e.Reason)
	}
}
