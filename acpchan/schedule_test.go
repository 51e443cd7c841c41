package acpchan_test

import (
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/posterntest"
)

func TestAgentCreatesAJobWhoseEmptyRunsPostNothing(t *testing.T) {
	prompts, toolDone := make(chan struct{}, 1), make(chan struct{})
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		if c.Text() == "schedule it" {
			prompts <- struct{}{}
			select {
			case <-toolDone:
			case <-c.Gone:
			}
			return ""
		}
		c.Say("Let me check.")
		c.Update("plan", object{"entries": []object{{"content": "check", "status": "completed"}}})
		c.Update("agent_thought_chunk", object{"content": object{"type": "text", "text": "nothing failed"}})
		c.Say(postern.NothingToReport)
		return ""
	}})
	s.cfg.Relay = []string{s.fake.Command[0], "relay"}
	s.WriteAccess(`"postTo": ["` + posterntest.Channel + `"]`)
	m := s.startBridge().Ask(member, "schedule it")
	<-prompts
	tools := s.connectTools()
	go func() {
		defer close(toolDone)
		result, err := tools.CallTool(s.Ctx, &mcp.CallToolParams{Name: "slack_schedule", Arguments: object{"name": "builds", "prompt": "check the builds", "cron": "0 9 29 2 *", "zone": "UTC"}})
		assert.True(t, err == nil && !result.IsError, "%v %v", result, err)
	}()
	s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
	s.WaitForReply(m, "schedule builds · Allowed by")
	waitForTurns(s.Fixture, 1)
	postCount := s.Calls("chat.postMessage")
	require.NoError(t, s.bridge.Schedules().Run(s.Ctx, "builds"))
	waitForTurns(s.Fixture, 2)
	assert.Contains(t, s.getPrompt(1), "This is the scheduled job builds")
	assert.Equal(t, postCount, s.Calls("chat.postMessage"))
}
