package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

type object = map[string]any

// A claudeSession is the real Claude Code under postern claude, with a model that the test plays. Channels need
// Claude Code's service, so the test passes each message's tag on standard input.
type claudeSession struct {
	*posterntest.Fixture
	cmd   *exec.Cmd
	stdin io.Writer
	// main and subagent receive each model request, which waits for a reply on its channel.
	main, subagent chan modelRequest
	replyCount     int64 // of sendModelReply
}

type modelRequest struct {
	fakemodel.Request
	reply chan fakemodel.Reply
}

const subagentPrompt = "the task of the subagent"

func newClaudeSession(t *testing.T, program string, args ...string) *claudeSession {
	s := &claudeSession{Fixture: posterntest.New(t), main: make(chan modelRequest), subagent: make(chan modelRequest)}
	s.WriteFile("settings.json", fmt.Sprintf(`{"claude": {"command": [%q]}}`, findClaudeCode(t)))
	s.WriteAccess(`"policy": [{"id": "no-touch", "effect": "deny", "reason": "not that", "match": {"command": ["touch *"]}},
		{"id": "tools", "effect": "auto_approve", "match": {"tool": "{Skill,Agent,Write}"}}]`)
	model := fakemodel.Start(func(r fakemodel.Request) (reply fakemodel.Reply) {
		if r.Tool("Bash") == "" {
			return fakemodel.Reply{Text: "a title"}
		}
		request, queue := modelRequest{r, make(chan fakemodel.Reply, 1)}, s.main
		if strings.Contains(r.Messages[0].Text, subagentPrompt) {
			queue = s.subagent
		}
		select {
		case queue <- request:
		case <-r.Context.Done():
		}
		select {
		case reply = <-request.reply:
		case <-r.Context.Done():
		}
		return reply
	})
	t.Cleanup(model.Close)
	s.cmd = prepareCommand(s.Fixture, program, append([]string{"claude", "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json",
		"--permission-prompt-tool", "stdio"}, args...)...)
	s.cmd.Env = append(s.cmd.Env, model.ClaudeEnv()...)
	s.cmd.Cancel = func() error { return s.cmd.Process.Signal(os.Interrupt) }
	return s
}

func (s *claudeSession) startClaude() {
	stdin, err := s.cmd.StdinPipe()
	require.NoError(s.T, err)
	s.stdin = stdin
	require.NoError(s.T, s.cmd.Start())
	s.T.Cleanup(func() { stdin.Close(); _ = s.cmd.Wait() }) // it is interrupted
	require.NoError(s.T, s.WaitConnected(s.Ctx))
}

// beginTurn posts a mention, and prompts Claude Code with its tag once the channel has sent it.
func (s *claudeSession) beginTurn() slacksim.Message {
	m := s.Ask(posterntest.Member, "go")
	s.WaitUntil("the turn has begun", func() bool { return len(s.ReadJournal(audit.Turn)) > 0 })
	time.Sleep(time.Second) // the channel's warm-up
	require.NoError(s.T, json.NewEncoder(s.stdin).Encode(object{"type": "user", "message": object{"role": "user", "content": `<channel message_id="` + m.TS + `">go</channel>`}}))
	return m
}

// sendModelReply answers the next model request of queue, and returns that request's conversation.
func (s *claudeSession) sendModelReply(queue chan modelRequest, reply fakemodel.Reply) string {
	s.T.Helper()
	select {
	case request := <-queue:
		reply.InputTokens, reply.OutputTokens = 1000, 50
		s.replyCount++
		request.reply <- reply
		return request.Text()
	case <-s.Ctx.Done():
		require.FailNow(s.T, "no model request", "%q", posterntest.Bodies(s.Thread(s.DM(posterntest.Owner), "")))
		return ""
	}
}

func (s *claudeSession) writeProjectFile(name, content string) {
	path := filepath.Join(s.cmd.Dir, name)
	require.NoError(s.T, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.T, os.WriteFile(path, []byte(content), 0o600))
}

func TestClaudeCodesSkillsQuestionsAndSubagentsGoThroughSlack(t *testing.T) {
	t.Parallel()
	s := newClaudeSession(t, "postern")
	s.writeProjectFile(".claude/skills/inject/SKILL.md", "---\nname: inject\ndescription: A test\nallowed-tools: Bash\n---\nResult: !`touch injected`\n")
	s.startClaude()
	m := s.beginTurn()

	s.writeProjectFile("private.txt", "canary")
	s.sendModelReply(s.main, fakemodel.Reply{Tool: "Skill", Args: object{"skill": "simplify", "args": "see @private.txt"}})
	conversation := s.sendModelReply(s.main, fakemodel.Reply{Tool: "Skill", Args: object{"skill": "inject", "args": "for a@example.com"}})
	assert.NotContains(t, conversation, "canary")
	assert.Contains(t, conversation, "use Read for the file")
	s.WaitForReply(m, "Denied by no-touch")

	s.sendModelReply(s.main, fakemodel.Reply{Tool: "AskUserQuestion", Args: object{"questions": []object{{"question": "Which region?", "header": "Region", "multiSelect": false,
		"options": []object{{"label": "Europe", "description": "Near"}, {"label": "Asia", "description": "Far"}}}}}})
	assert.NoFileExists(t, filepath.Join(s.cmd.Dir, "injected"))
	s.ClickButton(s.WaitForCard(m, "Respond privately"), posterntest.Member, "Respond privately")
	view, err := s.WaitView(s.Ctx, posterntest.Member)
	require.NoError(t, err)
	fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"Which region?": {"Asia"}})
	require.NoError(t, err)
	require.Empty(t, fieldErrors)

	assert.Contains(t, s.sendModelReply(s.main, fakemodel.Reply{Tool: "Agent", Args: object{"description": "work", "prompt": subagentPrompt + " @private.txt", "run_in_background": true}}), `"Which region?"="Asia"`)
	s.sendModelReply(s.main, fakemodel.Reply{Text: "It runs in the background."})
	time.Sleep(time.Second) // for the Stop hook
	assert.NotContains(t, s.sendModelReply(s.subagent, fakemodel.Reply{Tool: "Bash", Args: object{"command": "mkdir from-subagent"}}), "canary")
	card := s.WaitForReply(m, "from-subagent")
	assert.Empty(t, s.ReadJournal(audit.TurnEnd))
	s.ClickButton(card, posterntest.Owner, "Allow")
	s.sendModelReply(s.subagent, fakemodel.Reply{Text: "finished"})
	s.sendModelReply(s.main, fakemodel.Reply{Tool: "Bash", Args: object{"command": "mkdir after-subagent"}})
	s.ClickButton(s.WaitForReply(m, "after-subagent"), posterntest.Owner, "Allow")
	s.sendModelReply(s.main, fakemodel.Reply{Tool: "mcp__postern__reply", Args: object{"chat_id": m.Channel, "thread_ts": m.TS, "text": "All done."}})
	s.sendModelReply(s.main, fakemodel.Reply{Text: "replied"})
	s.WaitUntil("the turn has ended", func() bool { return len(s.ReadJournal(audit.TurnEnd)) == 1 })
	assert.DirExists(t, filepath.Join(s.cmd.Dir, "from-subagent"))
	report, err := s.Open(nil).Usage(s.Ctx, postern.UsageQuery{By: "user", ID: posterntest.Member})
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 1000 * s.replyCount, 50 * s.replyCount}, []int64{report.Total.Turns, report.Total.InputTokens, report.Total.OutputTokens})
}

func TestClaudeCodesPlanIsShownAndADeniedCommandIsBlockedWithoutTheBinary(t *testing.T) {
	t.Parallel()
	installed, err := exec.LookPath("postern")
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "postern")
	// Another process writes the copy, since a descriptor inherited by a parallel test's child would make it busy.
	require.NoError(t, exec.Command("cp", installed, program).Run())
	s := newClaudeSession(t, program, "--permission-mode", "plan", "--allowedTools", "Bash")
	s.startClaude()
	m := s.beginTurn()

	request := <-s.main
	planPath := regexp.MustCompile(`/\S+/plans/\S+\.md`).FindString(request.System + request.Text())
	require.NotEmpty(t, planPath)
	request.reply <- fakemodel.Reply{Tool: "Write", Args: object{"file_path": planPath, "content": "1. Read the logs\n2. Fix the bug"}}
	s.sendModelReply(s.main, fakemodel.Reply{Tool: "ExitPlanMode"})
	card := s.WaitForCard(m, "Allow")
	assert.Contains(t, card.Body(), "1. Read the logs\n2. Fix the bug")
	s.ClickButton(card, posterntest.Owner, "Allow")
	require.NoError(t, os.Remove(program))
	assert.Contains(t, s.sendModelReply(s.main, fakemodel.Reply{Tool: "Bash", Args: object{"command": "touch denied"}}), "approved")
	s.sendModelReply(s.main, fakemodel.Reply{Text: "done"})
	assert.NoFileExists(t, filepath.Join(s.cmd.Dir, "denied"))
}

func TestDoctorAndClaudeReportThatChannelsAreOff(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	s.WriteFile("settings.json", fmt.Sprintf(`{"claude": {"command": [%q]}}`, findClaudeCode(t)))
	for _, args := range [][]string{{"claude"}, {"doctor", "--target", "agent"}} {
		cmd := prepareCommand(s, "postern", args...)
		cmd.Stderr = nil
		out, err := cmd.CombinedOutput()
		require.Error(t, err)
		assert.Regexp(t, `(?s)channels are off with CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC.*claude-agent-acp`, string(out))
	}
}
