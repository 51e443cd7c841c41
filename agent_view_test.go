package postern_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func (s fixture) waitForSession(m slacksim.Message, status string) {
	s.T.Helper()
	s.WaitUntil("the session is "+status, func() bool { return s.Session(m).Status == status })
}

func TestSessionStatusFollowsTheTurnAndStopPassesTheGate(t *testing.T) {
	s := newFixtureWith(t, slacksim.Config{AgentView: true})
	s.runBot()
	m := s.Ask(member, "run deploy "+slacksim.BotToken+"\nhang")
	s.waitForSession(m, "suspended")
	assert.Equal(t, slacksim.Session{Status: "suspended", Title: "run deploy [redacted:SLACK_BOT_TOKEN] hang", Initiator: member}, s.Session(m))
	s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
	s.waitForSession(m, "processing")
	require.NoError(t, s.StopSession(m, unknownUser))
	require.NoError(t, s.StopSession(m, member))
	s.WaitForReply(m, "Stopped.")
	s.waitForSession(m, "active")
	commands := s.ReadJournal(audit.Command)
	require.Len(t, commands, 1)
	assert.Equal(t, []string{"stop", member}, []string{commands[0].Name, commands[0].User})
	assert.Zero(t, s.Calls("reactions.add"))
}

func TestNoSessionStaysProcessingAfterItsProcessIsGone(t *testing.T) {
	s := newFixtureWith(t, slacksim.Config{AgentView: true})
	_, _, stop := s.runBot(noGrace)
	m := s.Ask(member, "hang")
	s.waitForSession(m, "processing")
	s.Inject("agents.sessions.setStatus", -1, slacksim.ServerError(503))
	stop()
	s.Heal()
	s.runBot(quickSettle)
	s.waitForSession(m, "active")
}

func TestDMsAreThreadsInTheAgentInterface(t *testing.T) {
	s := newFixtureWith(t, slacksim.Config{AgentView: true})
	_, _, stop := s.runBot()
	stop()
	missed := s.Say(s.DM(owner), owner, "missed")
	_, b, _ := s.runBot()
	ignored := s.Say(s.DM(unknownUser), unknownUser, "hello")
	s.Reply(missed, owner, "second")
	_, err := s.WaitReply(s.Ctx, missed, slacksim.Containing("echo second"))
	require.NoError(t, err)
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"missed", "second", "echo missed", "echo second"}, posterntest.Bodies(slices.SortedStableFunc(slices.Values(s.Thread(missed.Channel, missed.TS)),
		func(a, b slacksim.Message) int { return -strings.Compare(a.User, b.User) })))
	assert.Empty(t, s.Replies(ignored))
}

var exampleTasks = []postern.Task{{Title: "Read main.go", Status: postern.TaskComplete}, {Title: "go test " + slacksim.BotToken, Status: postern.TaskError}}

const examplePlan = "1 of 2 steps complete\n[complete] Read main.go\n[error] go test [redacted:SLACK_BOT_TOKEN]"

func TestTasksAreAPlanOrElseMarkdown(t *testing.T) {
	for name, c := range map[string]struct {
		hasAgentView, isRejected bool
		expected                 string
	}{"agent interface": {true, false, examplePlan}, "rejected": {true, true, "working"}, "no agent interface": {false, false, "working"}} {
		t.Run(name, func(t *testing.T) {
			s := newFixtureWith(t, slacksim.Config{AgentView: c.hasAgentView})
			if c.isRejected {
				s.Inject("chat.postMessage", 1, slacksim.Refuse("invalid_blocks"))
				s.Inject("agents.sessions.setStatus", -1, slacksim.Refuse("unknown_method"))
			}
			m, b := s.runInTurn(func(_ context.Context, turn *postern.Turn) {
				turn.Progress("working", exampleTasks...)
				if c.isRejected {
					s.WaitUntil("the reaction is shown instead", func() bool { return s.Calls("reactions.add") > 0 })
				}
			})
			assert.Equal(t, []string{c.expected}, s.getReplyTexts(m))
			status, err := b.Status(s.Ctx)
			require.NoError(t, err)
			assert.Empty(t, status.Problems)
		})
	}
}

func TestOnlyAFinishedPlanIsPostedWithAReplyUnderLoad(t *testing.T) {
	s := newFixtureWith(t, slacksim.Config{AgentView: true})
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		for _, status := range []postern.TaskStatus{postern.TaskPending, postern.TaskInProgress} {
			turn.Progress("working", postern.Task{Title: "Read main.go", Status: status})
			assert.NoError(t, turn.Reply(ctx, string(status)))
		}
		turn.Progress("working", exampleTasks...)
		return turn.Reply(ctx, "the answer")
	}))
	admin.Of(b).Approvals.Delivery.Scheduler.ReportRateLimit(s.Ctx, ratelimit.Call{Method: ratelimit.MethodUpdate}, time.Hour)
	m := s.Ask(member, "go")
	s.WaitForReply(m, "the answer")
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"pending", "in_progress", examplePlan + "\nthe answer"}, s.getReplyTexts(m))
}
