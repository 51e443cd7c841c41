package postern_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

const postToOps = `"postTo": ["` + ops + `"]`

func newYearlyJob(name, prompt string) postern.Job {
	return postern.Job{Name: name, Prompt: prompt, Cron: "0 9 29 2 *", Zone: "Europe/Berlin", Channel: ops, User: member}
}

func (s fixture) addAndRunJob(b *postern.Bridge, name, prompt string) {
	_, err := b.Schedules().Add(s.Ctx, newYearlyJob(name, prompt))
	require.NoError(s.T, err)
	require.NoError(s.T, b.Schedules().Run(s.Ctx, name))
}

func (s fixture) waitForMessage(channel, text string) slacksim.Message {
	s.T.Helper()
	m, err := s.Wait(s.Ctx, channel, "", slacksim.Containing(text))
	require.NoError(s.T, err, text)
	return m
}

func TestJobFiresOnceAmongProcessesAndItsThreadContinuesTheSession(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	var firings stringLog
	agent := postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		if turn.Firing == nil {
			value, err := turn.Recall(ctx, "found")
			return errors.Join(err, turn.Reply(ctx, "recalled "+value))
		}
		page, err := turn.History(ctx, postern.Query{})
		firings.addItem(fmt.Sprint(turn.Firing.Job, " ", turn.User, " ", turn.Scheduled, " ", len(page.Messages)))
		return errors.Join(err, turn.Remember(ctx, "found", "3 failures"), turn.Reply(ctx, "report: "+turn.Text))
	})
	b, _ := s.Run(agent)
	s.Run(agent)
	s.Run(agent)
	s.Inject("chat.postMessage", 1, slacksim.LostAnswer())
	_, err := b.Schedules().Add(s.Ctx, postern.Job{Name: "once", Prompt: "triage", At: time.Now().Add(2 * time.Second), Channel: ops, User: member})
	require.NoError(t, err)
	header := s.waitForMessage(ops, "Scheduled job `once`")
	s.WaitForReply(header, "report: triage")
	s.Reply(header, member, "and then?")
	s.WaitForReply(header, "recalled 3 failures")
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"once " + member + " false 0"}, firings.getItems())
	assert.Equal(t, []string{header.Body(), "report: triage", "and then?", "recalled 3 failures"}, posterntest.Bodies(s.Thread(ops, "")))
	_, err = b.Schedules().Get(s.Ctx, "once")
	require.ErrorIs(t, err, postern.ErrUnknownJob)
	assert.Equal(t, []string{"added", "fired", "removed"}, s.getOutcomes(audit.Schedule))
}

func TestJobWithNothingToReportPostsNothing(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		stream := turn.Stream(ctx)
		_, err := stream.WriteString("Checking.\n\n**" + postern.NothingToReport + "**\n")
		return errors.Join(err, turn.Reply(ctx, postern.NothingToReport))
	}))
	s.addAndRunJob(b, "quiet", "check")
	s.waitForTurnEnd("answered")
	s.waitUntilIdle(b)
	assert.Zero(t, s.Calls("chat.postMessage"))
	s.WaitForReply(s.Ask(member, "a person always gets the reply"), "Checking.")
}

func TestJobCardOpensItsThreadAndStopEndsTheRun(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps + `, "policy": [{"id": "nightly", "effect": "auto_approve", "match": {"tool": "Bash", "schedule": "trusted"}}]`)
	agent, b, _ := s.runBot()
	s.addAndRunJob(b, "trusted", "run ls")
	s.WaitForReply(s.waitForMessage(ops, "`trusted`"), "ran ls")
	s.addAndRunJob(b, "other", "run pwd\nhang")
	header := s.waitForMessage(ops, "`other`")
	s.ClickButton(s.WaitForCard(header, "Allow"), owner, "Allow")
	s.WaitForReply(header, "ran pwd")
	require.ErrorContains(t, b.Schedules().Run(s.Ctx, "other"), "unfinished run")
	s.Reply(header, member, "!stop")
	s.WaitForReply(header, "Stopped.")
	assert.Equal(t, []string{"ls", "pwd"}, agent.ran.getItems())
}

func TestJobIsJudgedByCurrentRightsAndPausedAfterThreeFailures(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	operator := s.Open(nil)
	s.addAndRunJob(operator, "nightly", "fail")
	s.WriteAccess(`"postTo": []`)
	var prompts stringLog
	b, _ := s.Run(postern.AgentFunc(func(_ context.Context, turn *postern.Turn) error {
		prompts.addItem(turn.Text)
		return errors.New("disk full")
	}))
	s.waitForTurnEnd("refused")
	assert.Empty(t, prompts.getItems())
	s.WriteAccess(postToOps)
	for range 2 {
		s.waitUntilIdle(b)
		require.NoError(t, b.Schedules().Run(s.Ctx, "nightly"))
	}
	assert.Contains(t, s.waitForMessage(s.DM(member), "paused after 3 failures").Body(), "disk full")
	job, err := b.Schedules().Get(s.Ctx, "nightly")
	require.NoError(t, err)
	assert.Equal(t, []any{3, []time.Time{}}, []any{job.FailureCount, job.NextRuns})
	require.NoError(t, b.Schedules().Resume(s.Ctx, "nightly"))
	job, err = b.Schedules().Get(s.Ctx, "nightly")
	require.NoError(t, err)
	assert.Equal(t, []int{0, 3}, []int{job.FailureCount, len(job.NextRuns)})
}

func TestQueuedRunOfARemovedJobIsWithdrawn(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	operator := s.Open(nil)
	s.addAndRunJob(operator, "nightly", "say hello")
	require.NoError(t, operator.Schedules().Remove(s.Ctx, "nightly"))
	agent, _, _ := s.runBot()
	s.waitForTurnEnd("withdrawn")
	assert.Empty(t, agent.received.getItems())
}

func TestAgentAddsAJobThroughACard(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		job := newYearlyJob(turn.Text, "list the new failures")
		job.User, job.Channel = owner, ""
		added, err := turn.AddJob(ctx, job)
		return turn.Reply(ctx, fmt.Sprint("result: ", added.User, " ", err))
	}))
	denied := s.Ask(member, "denied")
	s.ClickButton(s.WaitForCard(denied, "Deny"), owner, "Deny")
	s.WaitForReply(denied, "was denied")
	m := s.Ask(member, "leap")
	card := s.WaitForCard(m, "Allow")
	assert.Contains(t, card.Body(), "list the new failures")
	assert.Equal(t, 3, strings.Count(card.Body(), "-02-29 09:00 CET"))
	s.ClickButton(card, owner, "Allow")
	s.WaitForReply(m, "result: "+member)
	jobs, err := b.Schedules().List(s.Ctx, postern.JobQuery{Scope: member})
	require.NoError(t, err)
	require.Len(t, jobs, 1)
	assert.Equal(t, newYearlyJob("leap", "list the new failures"), jobs[0].Job)
}

func TestSchedulesCommand(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"postTo": ["` + ops + `", "C0PRIVATE"], "channels": {"` + ops + `": {"allowFrom": ["` + member + `", "` + coOwner + `"]}, "C0PRIVATE": {"allowFrom": ["` + member + `"]}}`)
	_, b, _ := s.runBot()
	s.WaitForReply(s.Ask(member, "!schedules"), "No job is scheduled here.")
	for index := range 21 {
		job := newYearlyJob(fmt.Sprintf("job%02d", index), "p")
		if index == 0 {
			job.Channel = "C0PRIVATE"
		}
		_, err := b.Schedules().Add(s.Ctx, job)
		require.NoError(t, err)
	}
	assert.NotContains(t, s.WaitForReply(s.Ask(member, "!schedules"), "For more: !schedules after job").Body(), "job00")
	for _, step := range [][3]string{
		{member, "pause job00", "no job named"}, {coOwner, "pause job20", "Only " + member}, {member, "run job20", "Usage:"}, {member, "pause", "Usage:"},
		{member, "pause job20", "is paused"}, {member, "after job19", "paused by " + member}, {member, "resume job20", "is active"}, {member, "remove job20", "is removed"},
	} {
		s.WaitForReply(s.Ask(step[0], "!schedules "+step[1]), step[2])
	}
	jobs, err := b.Schedules().List(s.Ctx, postern.JobQuery{After: "job17"})
	require.NoError(t, err)
	assert.Len(t, jobs, 2)
}

func TestInvalidJobIsRejectedWithItsValue(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"postTo": ["` + ops + `", "C0UNLISTED"]`)
	schedules := s.Open(nil).Schedules()
	_, err := schedules.Add(s.Ctx, newYearlyJob("taken", "p"))
	require.NoError(t, err)
	for expected, change := range map[string]func(*postern.Job){
		`"taken" exists`:                   func(j *postern.Job) { j.Name = "taken" },
		`name "a/b"`:                       func(j *postern.Job) { j.Name = "a/b" },
		`zone "Mars/Olympus"`:              func(j *postern.Job) { j.Zone = "Mars/Olympus" },
		`zone "Local"`:                     func(j *postern.Job) { j.Zone = "Local" },
		`zone ""`:                          func(j *postern.Job) { j.Zone = "" },
		`"0 0 30 2 *" never fires`:         func(j *postern.Job) { j.Cron = "0 0 30 2 *" },
		`", * * * *" never fires`:          func(j *postern.Job) { j.Cron = ", * * * *" },
		`"*/5 * * * * *": it has a field`:  func(j *postern.Job) { j.Cron = "*/5 * * * * *" },
		`"@every 30s"`:                     func(j *postern.Job) { j.Cron = "@every 30s" },
		`"TZ=UTC"`:                         func(j *postern.Job) { j.Cron = "TZ=UTC" },
		`"61 * * * *"`:                     func(j *postern.Job) { j.Cron = "61 * * * *" },
		`"C0NOWHERE" is not in "postTo"`:   func(j *postern.Job) { j.Channel = "C0NOWHERE" },
		`in the channel "C0UNLISTED"`:      func(j *postern.Job) { j.Channel = "C0UNLISTED" },
		`"#ops"`:                           func(j *postern.Job) { j.Channel = "#ops" },
		`"U0STRANGER" is not admitted`:     func(j *postern.Job) { j.User = posterntest.UnknownUser },
		"prompt of 20000 bytes":            func(j *postern.Job) { j.Prompt = strings.Repeat("x", 20000) },
		"either a cron expression":         func(j *postern.Job) { j.At = time.Now() },
		"1970-01-01T00:00:01Z is not betw": func(j *postern.Job) { j.Cron, j.At = "", time.Unix(1, 0).UTC() },
	} {
		job := newYearlyJob("new", "p")
		change(&job)
		_, err := schedules.Add(s.Ctx, job)
		require.ErrorIs(t, err, postern.ErrInvalidJob, expected)
		assert.ErrorContains(t, err, expected)
	}
}

func TestJobRunsWithItsAgent(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	job := newYearlyJob("nightly", `{"InputTokens": 1}`)
	job.Agent = "Second"
	_, err := s.Open(nil).Schedules().Add(s.Ctx, job)
	require.ErrorContains(t, err, `no agent "second"`)
	_, err = s.Open(nil, postern.WithSettings(postern.Settings{Agents: []byte(`{"first": {"command": ["x"]}}`)})).Schedules().Add(s.Ctx, job)
	require.ErrorContains(t, err, `no agent "second"; the agents are: first`)
	b, _ := s.Run(&postern.Router{Default: "first", Agents: map[string]postern.Agent{"first": new(scriptedBot), "second": reportingBot}})
	_, err = b.Schedules().Add(s.Ctx, job)
	require.NoError(t, err)
	require.NoError(t, b.Schedules().Run(s.Ctx, job.Name))
	header := s.waitForMessage(ops, "`nightly`")
	s.WaitForReply(header, "answered")
	s.WaitForReply(s.Reply(header, member, `{"InputTokens": 2}`), "answered")
	report, err := b.Usage(s.Ctx, postern.UsageQuery{By: "agent", ID: "second"})
	require.NoError(t, err)
	assert.EqualValues(t, 3, report.Total.Tokens)
}

func TestHostsOnPostgreSQLShareJobsAndBudgets(t *testing.T) {
	s := newFixture(t)
	url, budgets := pgtest.New(t).Pooled(t), withBudgets(postern.Budget{By: "channel", Period: "month", Tokens: 10})
	var b *postern.Bridge
	for _, host := range []*posterntest.Fixture{s.Fixture, s.NewHost(), s.NewHost()} {
		host.WriteAccess(postToOps)
		b, _ = host.Run(reportingBot, s.withDatabase(url), budgets)
	}
	_, err := b.Schedules().Add(s.Ctx, postern.Job{Name: "once", Prompt: `{"InputTokens": 10}`, At: time.Now().Add(2 * time.Second), Channel: ops, User: member})
	require.NoError(t, err)
	s.WaitForReply(s.waitForMessage(ops, "`once`"), "answered")
	s.WaitForReply(s.Ask(member, "{}"), "is used up")
	report, err := b.Usage(s.Ctx, postern.UsageQuery{By: "schedule"})
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 10}, []int64{report.Total.Turns, report.Total.Tokens})
}

func TestNewJobDoesNotInheritTheRulesOfARemovedOne(t *testing.T) {
	s := newFixture(t)
	writeRule := func(id string) {
		s.WriteAccess(postToOps + `, "policy": [{"id": "` + id + `", "effect": "auto_approve", "match": {"schedule": "triage", "tool": "deploy"}}]`)
	}
	writeRule("old")
	jobs := s.Open(nil).Schedules()
	for range 2 {
		_, err := jobs.Add(s.Ctx, newYearlyJob("triage", "list the builds"))
		require.NoError(t, err, "the same job keeps its rules")
		require.NoError(t, jobs.Remove(s.Ctx, "triage"))
	}
	_, err := jobs.Add(s.Ctx, newYearlyJob("triage", "deploy everything"))
	require.ErrorContains(t, err, `the rule "old" was written for a removed job named "triage"`)
	writeRule("reviewed")
	_, err = jobs.Add(s.Ctx, newYearlyJob("triage", "deploy everything"))
	require.NoError(t, err)
}
