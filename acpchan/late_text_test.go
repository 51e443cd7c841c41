package acpchan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/slackio/slacksim"
)

func formatMessageChunk(c *toolCall, messageID, text string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":%q,"update":`+
		`{"sessionUpdate":"agent_message_chunk","messageId":%q,"content":{"type":"text","text":%q}}}}`+"\n", c.Session, messageID, text)
}

func formatEndTurn(c *toolCall) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"stopReason":"end_turn"}}`+"\n", c.ID)
}

func TestAChunkAfterTheResponseCompletesItsMessage(t *testing.T) {
	s, calls := newManualFixture(t, nil)
	m := s.startBridge().Ask(member, "which port?")
	c := <-calls
	c.Write(formatMessageChunk(c, "m1", "The port is 80") + formatEndTurn(c))
	time.Sleep(20 * time.Millisecond)
	c.Write(formatMessageChunk(c, "m1", "80."))
	s.WaitForReply(m, "80.")
	assert.Equal(t, "[The port is 8080.]", s.collectReplies(m, 1))
}

func TestTextOutsideATurnIsPostedRedactedAndLimited(t *testing.T) {
	s, calls := newManualFixture(t, nil)
	s.WriteFile("settings.json", `{"botRounds": 1}`)
	m := s.startBridge().Ask(member, "build it")
	c := <-calls
	c.Write(formatMessageChunk(c, "m1", "Started.") + formatEndTurn(c))
	waitForTurns(s.Fixture, 1)
	c.Write(formatMessageChunk(c, "m2", "The build failed: "+slacksim.BotToken[:9]) + formatMessageChunk(c, "m2", slacksim.BotToken[9:]))
	s.WaitForReply(m, "A secret was redacted")
	c.Write(formatMessageChunk(c, "m3", "over the limit"))
	s.WaitForReply(m, "which I did not post")
	assert.Equal(t, "cancelled", c.Permit(fakeagent.Shell("1", "ls")))
	s.WaitForReply(m, "after its turn had ended, which was refused")
	c.Update("tool_call", fakeagent.Shell("2", "make"))
	c.Update("tool_call_update", object{"toolCallId": "2", "status": "completed"})
	s.WaitForReply(m, "ran Bash after its turn")
	s.WaitUntil("the call is journaled", func() bool { return len(s.ReadJournal(audit.Tool)) == 1 })

	s.replyWithMention(m, member, "next")
	c = <-calls
	c.Write(formatMessageChunk(c, "m1", "Left over.") + formatMessageChunk(c, "m4", "Second answer.") + formatEndTurn(c))
	assert.Equal(t, "Second answer.", s.WaitForReply(m, "Second answer.").Body())
	replies := s.collectReplies(m, 2)
	assert.Contains(t, replies, "The build failed")
	assert.NotContains(t, replies, slacksim.BotToken)
	assert.NotContains(t, replies, "over the limit")
}

func TestMessagesAndThoughtsSeparateParagraphs(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		c.Write(formatMessageChunk(c, "m1", "I will read the logs.") + formatMessageChunk(c, "m2", "Result") + formatMessageChunk(c, "m2", "s"))
		c.Update("agent_thought_chunk", object{"content": object{"type": "text", "text": "hm"}})
		c.Say("None.")
		return ""
	}})
	assert.Equal(t, "[I will read the logs.\n\nResults\n\nNone.]", s.collectReplies(s.startBridge().Ask(member, "go"), 1))
}

func TestUnfinishedToolCallsAreBoundedInBytes(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		input := `{"text":"` + strings.Repeat("x", 1<<20) + `"}`
		for i := range 49 {
			c.Write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":%q,"update":`+
				`{"sessionUpdate":"tool_call","toolCallId":"%d","status":"pending","rawInput":%s}}}`+"\n", c.Session, i, input))
		}
		<-c.Cancelled
		return "cancelled"
	}})
	s.WaitForReply(s.startBridge().Ask(member, "go"), "exceed the limit of 48 MiB")
}

func TestAHarmlessToolPassesAndAnUnknownOneIsExplained(t *testing.T) {
	s := newFixture(t, script{Initialize: object{"agentInfo": object{"name": "claude-agent-acp"}}, Prompt: func(c *toolCall) string {
		c.Update("tool_call", object{"toolCallId": "1", "name": c.Blocks()[1]["text"], "kind": "other", "status": "completed", "rawInput": object{}})
		c.Say("finished")
		return ""
	}}).startBridge()
	assert.NotContains(t, s.collectReplies(s.Ask(member, "ListAgents"), 1), "without permission")
	notice := s.WaitForReply(s.Ask(member, "Teleport"), "Postern does not know this tool").Body()
	assert.Contains(t, notice, `{"tool": "Teleport"}`)
	assert.NotContains(t, notice, "permissions.allow")
}
