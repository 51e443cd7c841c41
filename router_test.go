package postern_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
)

// newCountingAgent answers with the number of turns that it has had in the thread.
func newCountingAgent(label string) postern.AgentFunc {
	return func(ctx context.Context, t *postern.Turn) error {
		marks, err := t.Recall(ctx, "marks")
		if err != nil {
			return err
		}
		return errors.Join(t.Remember(ctx, "marks", marks+"x"), t.Reply(ctx, fmt.Sprintf("%s: %s %d switched=%t%s", t.Text, label, len(marks)+1, t.IsSwitched, t.Instructions)))
	}
}

func newTestRouter() *postern.Router {
	return &postern.Router{Default: "Coder", Agents: map[string]postern.Agent{"Coder": newCountingAgent("coder"), "oncall": newCountingAgent("oncall"), "writer": newCountingAgent("writer")}}
}

func TestThreadKeepsItsAgentAndAgentsShareNothing(t *testing.T) {
	s := newFixture(t)
	_, stop := s.Run(newTestRouter())
	m := s.Ask(member, "one")
	say := func(text, expected string) slacksim.Message {
		return s.WaitForReply(s.Reply(m, member, slacksim.Mention+" "+text), expected)
	}
	assert.Regexp(t, "^`?coder`?\\s+one: coder 1 switched=false", s.WaitForReply(m, "one:").Body())
	say("!agent", "coder (current)\noncall\nwriter")
	say("!agent nobody", `There is no agent "nobody" here`)
	say("!agent Writer", "This thread's agent is writer. It sees the messages here, but not the session or the files of coder")
	say("two", "two: writer 1 switched=true")
	stop()

	_, stop = s.Run(newTestRouter())
	say("three", "three: writer 2 switched=false")
	s.WaitForReply(s.Ask(member, "other"), "other: coder 1")
	say("!agent coder", "agent is coder")
	say("four", "four: coder 2 switched=true")
	stop()

	s.WriteFile("settings.json", `{"channelAgents": {"c0ops": "OnCall"}, "channelInstructions": {"C0OPS": " be brief"}}`)
	b, _ := s.Run(newTestRouter())
	say("five", "five: oncall 1 switched=true be brief")
	s.WaitForReply(m, "The agent coder is no longer offered here, so oncall takes over")
	say("!agent writer", "There is no agent")
	assert.Equal(t, "coder", s.ReadJournal(audit.TurnEnd)[0].Agent)
	thread, err := b.Thread(s.Ctx, ops, m.TS)
	require.NoError(t, err)
	assert.Equal(t, "oncall", thread.Agent)
}

func TestRulesCardsAndCommandsFollowTheAgent(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "oncall-refunds", "effect": "auto_approve", "match": {"tool": "refund", "agent": "oncall"}}]`)
	refund := postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if err := t.Authorize(ctx, policy.Action{Tool: "refund", Agent: "oncall"}); err != nil {
			return err
		}
		return t.Reply(ctx, "refunded")
	})
	page := postern.Verb{Name: "page", Run: func(_ context.Context, c postern.Call) (string, error) { return "paged by " + c.Agent, nil }}
	s.Run(&postern.Router{Agents: map[string]postern.Agent{"coder": refund, "oncall": refund}, Default: "coder", Profiles: map[string]postern.Profile{"oncall": {Verbs: []postern.Verb{page}}}})

	m := s.Ask(member, "refund")
	assert.Regexp(t, `Agent\W+coder`, s.WaitForCard(m, "Allow").Body(), "the name that the action claims is ignored")
	s.WaitForReply(s.Reply(m, member, "!page"), "The agent coder has no !page")
	m = s.Ask(member, "!agent oncall")
	s.WaitForReply(m, "agent is oncall")
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" refund"), "refunded")
	s.WaitForReply(s.Reply(m, member, "!page"), "paged by oncall")
}

func TestAgentOfAHomeKeepsItsThreadsUnderARouter(t *testing.T) {
	s := newFixture(t)
	_, stop := s.Run(newCountingAgent("alone"), postern.WithProfile(postern.Profile{Name: "program"}))
	m := s.Ask(member, "one")
	s.WaitForReply(m, "one: alone 1")
	stop()

	router := newTestRouter()
	assert.ErrorContains(t, s.Open(router).Run(s.Ctx), `holds the conversations of the agent "program"`)
	router.Profiles = map[string]postern.Profile{"writer": {Name: "program"}}
	_, stop = s.Run(router)
	s.WaitForReply(s.Reply(m, member, slacksim.Mention+" two"), "two: writer 2 switched=false")
	s.WaitForReply(s.Ask(member, "new"), "new: coder 1")
	stop()

	router.Profiles["writer"] = postern.Profile{Name: "another"}
	assert.ErrorContains(t, s.Open(router).Run(s.Ctx), `the agent "writer" holds the conversations of "program", not "another"`)
}

func TestInvalidRoutesNameTheValue(t *testing.T) {
	agent := newCountingAgent("")
	for expected, change := range map[string]func(*postern.Router){
		`defaultAgent: there is no agent "codr"; the agents are: coder, oncall, writer`: func(r *postern.Router) { r.Default = "codr" },
		"defaultAgent is missing":                        func(r *postern.Router) { r.Default = "" },
		"there are none":                                 func(r *postern.Router) { r.Agents = nil },
		`"coder" is used twice`:                          func(r *postern.Router) { r.Agents["coder"] = agent },
		`"on call" is not a name`:                        func(r *postern.Router) { r.Agents["on call"] = agent },
		`channelAgents of C0OPS: there is no agent "pm"`: func(r *postern.Router) { r.Channels = map[string]postern.AgentNames{ops: {"coder", "pm"}} },
		"C0OPS needs one entry":                          func(r *postern.Router) { r.Channels = map[string]postern.AgentNames{ops: {}} },
		"#ops":                                           func(r *postern.Router) { r.Channels = map[string]postern.AgentNames{"#ops": {"coder"}} },
	} {
		router := newTestRouter()
		change(router)
		assert.ErrorContains(t, router.Validate(postern.Settings{}), expected)
	}
}

func TestJobRunsWithItsAgentWhichKeepsTheThread(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"postTo": ["C0OPS"]`)
	b, _ := s.Run(newTestRouter())
	job := postern.Job{Name: "nightly", Prompt: "report", Cron: "0 3 * * *", Zone: "UTC", Channel: ops, User: member, Agent: "nobody"}
	_, err := b.Schedules().Add(s.Ctx, job)
	require.ErrorContains(t, err, `there is no agent "nobody"`)
	job.Agent = "OnCall"
	_, err = b.Schedules().Add(s.Ctx, job)
	require.NoError(t, err)
	require.NoError(t, b.Schedules().Run(s.Ctx, job.Name))
	var root slacksim.Message
	s.WaitUntil("the job posts", func() bool {
		for _, root = range s.Thread(ops, "") {
			if strings.Contains(root.Body(), "report: oncall 1") {
				return true
			}
		}
		return false
	})
	root.TS = cmp.Or(root.Thread, root.TS)
	s.WaitForReply(s.Reply(root, member, slacksim.Mention+" more"), "more: oncall 2")
}
