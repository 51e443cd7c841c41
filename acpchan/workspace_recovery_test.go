package acpchan_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

const commitAndHang = "echo more >> a.txt; git commit -qam One\nhang"

// interruptAtHang makes the bridge lose its lease when the agent reaches a step "hang", count times.
func (p *projectFixture) interruptAtHang(count int) {
	p.T.Helper()
	for range count {
		p.waitForHang()
		admin.Of(p.bridge).AbandonLease()
	}
}

// retryUntilHang sends !retry, and returns the prompt once the agent has reached a step "hang".
func (p *projectFixture) retryUntilHang(m slacksim.Message) (prompt string) {
	p.T.Helper()
	p.replyWithMention(m, member, "!retry")
	p.waitForHang()
	return p.getPrompt(len(p.fake.Calls("session/prompt")) - 1)
}

func TestAQuarantinedTurnIsRolledBackBeforeAnotherTurn(t *testing.T) {
	p := newProjectFixture(t)
	m := p.startBridge().Ask(member, commitAndHang)
	p.interruptAtHang(3)
	p.WaitForReply(m, "interrupted 3 times")
	p.runShell(p.getWorkingDir(0), "echo mine > operator.txt; git add operator.txt; git commit -qm Operator")
	p.replyAndWait(m, "git commit -q --allow-empty -m Two; git log --format=%s; cat a.txt", "done: Two First a.")
	assert.Contains(t, p.getPrompt(3), "an interrupted turn were rolled back")
	assert.NotContains(t, p.getPrompt(3), "do that work again")
	command := p.waitForRollbackNotice(m, 3) // the first two are those of the automatic reruns
	p.replyAndWait(m, command, "+more\n")

	assert.Contains(t, p.retryUntilHang(m), "do that work again")
	assert.Equal(t, "One\nTwo\nFirst\na\nmore", p.runShell(p.getWorkingDir(0), "git log --format=%s; cat a.txt"))
	p.replyAndWait(m, "!stop", "Stopped.")
	p.replyWithMention(m, member, command)
	p.WaitUntil("the command shows the same diff again", func() bool {
		return strings.Count(fmt.Sprint(posterntest.Bodies(p.Replies(m))), "+mine\n") == 2
	})
	assert.Equal(t, "Operator", p.runShell(p.getWorkingDir(0), "git log -1 --format=%s "+strings.Fields(command)[2]+"^"))
}

func TestARetryReportsItsRollback(t *testing.T) {
	p := newProjectFixture(t)
	m := p.startBridge().Ask(member, "hang")
	p.interruptAtHang(3)
	p.WaitForReply(m, "interrupted 3 times")
	p.runShell(p.getWorkingDir(0), "echo mine > operator.txt")
	p.retryUntilHang(m)
	command := p.waitForRollbackNotice(m, 1)
	assert.Equal(t, "mine", p.runShell(p.getWorkingDir(0), "git status --short; git show "+strings.Fields(command)[2]+":operator.txt"))
	p.replyAndWait(m, "!stop", "Stopped.")
}

var rollbackNoticePattern = regexp.MustCompile(`including any manual edits.*?(!diff [\w-]+ [\w/-]+)`)

// waitForRollbackNotice returns the !diff command of the nth rollback notice in m's thread, counted from 1.
func (p *projectFixture) waitForRollbackNotice(m slacksim.Message, n int) (command string) {
	p.T.Helper()
	var matches [][]string
	p.WaitUntil("the rollback is reported", func() bool {
		matches = rollbackNoticePattern.FindAllStringSubmatch(fmt.Sprint(posterntest.Bodies(p.Replies(m))), n)
		return len(matches) == n
	})
	return matches[n-1][1]
}

func TestARetryReportsChangesThatWereNotRolledBack(t *testing.T) {
	p := newProjectFixture(t)
	m := p.startBridge().Ask(member, "Write /elsewhere/a.txt\n"+commitAndHang)
	p.interruptAtHang(1)
	p.WaitForReply(m, "I could not finish that")
	p.replyAndWait(m, "git log --format=%s", "done: One First.")
	assert.Contains(t, p.retryUntilHang(m), `still in the clone: "1 file changed (+1 -0): a.txt"`)
	p.WaitForReply(m, "still in the workspace (1 file changed (+1 -0): a.txt)")
	p.replyAndWait(m, "!stop", "Stopped.")
}

func TestAnInterruptionBeforeThePromptIsNotCounted(t *testing.T) {
	for name, c := range map[string]struct {
		interruptionCount int32
		expected          string
	}{"a few": {4, "done: First."}, "one at every start": {100, "interrupted 3 times"}} {
		t.Run(name, func(t *testing.T) {
			p := newProjectFixture(t)
			var sessionCount atomic.Int32
			isOpening := make(chan struct{}, 1)
			fake, err := fakeagent.Start(script{Prompt: p.runSteps, Other: func(call *toolCall) (any, *acp.RequestError) {
				if call.Method == "session/new" && sessionCount.Add(1) <= c.interruptionCount {
					isOpening <- struct{}{}
					<-call.Gone
				}
				return nil, nil
			}})
			require.NoError(t, err)
			t.Cleanup(fake.Close)
			p.cfg.Command = fake.Command
			m := p.startBridge().Ask(member, "git log --format=%s")
			p.WaitUntil("the turn has ended", func() bool {
				if len(isOpening) > 0 {
					<-isOpening
					admin.Of(p.bridge).AbandonLease()
					p.stop()
					p.startBridge()
				}
				return strings.Contains(fmt.Sprint(posterntest.Bodies(p.Replies(m))), c.expected)
			})
		})
	}
}
