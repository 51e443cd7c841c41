package mcpchan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
)

func newQuestionEvent() object {
	return object{"hook_event_name": "PreToolUse", "tool_name": "AskUserQuestion", "tool_input": object{"questions": []object{
		{"question": "Which regions?", "multiSelect": true, "options": []object{{"label": "Europe", "description": "Near"}, {"label": "Asia"}}}}}}
}

func TestAQuestionNeedsAnAnswerAndOneRecipient(t *testing.T) {
	c := connectClient(newFixture(t))
	m := c.beginPrompt(c.Ask(member, "deploy"))
	waitForHook := c.startHook(newQuestionEvent())
	c.ClickButton(c.WaitForCard(m, "Respond privately"), member, "Respond privately")
	view, err := c.WaitView(c.Ctx, member)
	require.NoError(t, err)
	fieldErrors, err := c.Submit(c.Ctx, view, nil)
	require.NoError(t, err)
	assert.Len(t, fieldErrors, 1)
	_, err = c.Submit(c.Ctx, view, map[string][]string{"Which regions?": {"Europe", "Asia"}, "Other answer": {"Africa"}})
	require.NoError(t, err)
	assert.Contains(t, waitForHook(), `"answers":{"Which regions?":"Europe, Asia, Africa"}`)

	c.beginPrompt(c.Ask(owner, "another thread"))
	assert.Regexp(t, denied+".*reply tool", c.startHook(newQuestionEvent())())
}

func TestASubagentKeepsOnlyItsOwnTurnOpenAndItsCardsGoThere(t *testing.T) {
	c := connectClient(newFixture(t))
	stop := func(tasks ...object) {
		assert.Empty(t, c.startHook(object{"hook_event_name": "Stop", "background_tasks": tasks})())
	}
	subagent, server := object{"id": "a1", "type": "subagent"}, object{"id": "b1", "type": "shell"}
	first := c.beginPrompt(c.Ask(member, "research"))
	assert.Empty(t, c.startHook(object{"hook_event_name": "SubagentStart", "agent_id": "a1"})())
	stop(subagent, server)
	second := c.beginPrompt(c.Ask(owner, "another thread"))

	event := newBashEvent("make")
	event["agent_id"] = "a1"
	waitForHook := c.startHook(event)
	c.ClickButton(c.WaitForCard(first, "Allow"), owner, "Allow")
	assert.Contains(t, waitForHook(), allowed)

	c.sendReply(second, "done")
	stop(subagent, server)
	require.Len(t, waitForTurns(c.Fixture, 1), 1)
	assert.Contains(t, c.ReadJournal(audit.TurnEnd)[0].ID, second.TS)
	c.sendReply(first, "done")
	stop(server)
	waitForTurns(c.Fixture, 2)
}
