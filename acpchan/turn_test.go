package acpchan_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/slackio/slacksim"
)

const rules = `"policy": [{"id": "no-rm", "effect": "deny", "reason": "too risky", "match": {"command": ["rm *"]}},
	{"id": "ls", "effect": "auto_approve", "match": {"command": ["ls"]}}]`

// runCommandScript asks to run what the person wrote, with the command in an earlier update.
func runCommandScript(c *toolCall) string {
	c.Say("Let me see.")
	c.Update("tool_call", fakeagent.Shell("1", c.Text()))
	got := c.Permit(object{"toolCallId": "1", "title": "ls"})
	c.Update("tool_call_update", object{"toolCallId": "1", "status": map[bool]string{true: "completed", false: "failed"}[got == "allow_once"]})
	c.Say("got " + got)
	return ""
}

func TestPermissionRequestsGoThroughThePolicy(t *testing.T) {
	s := newFixture(t, script{Prompt: runCommandScript})
	s.WriteAccess(rules)
	s.startBridge().WaitForReply(s.Ask(member, "ls"), "Let me see.\n\ngot allow_once")
	s.WaitForReply(s.Ask(member, "rm -r x"), "got reject_once")
	for button, expected := range map[string]string{"Allow": "got allow_once", "Deny": "got reject_once"} {
		card := s.WaitForCard(s.Ask(member, "make"), button)
		s.ClickButton(card, owner, button)
		s.WaitForReply(card, expected)
	}
	waitForTurns(s.Fixture, 4)
	require.Len(t, s.ReadJournal(audit.Tool), 2)
	assert.Equal(t, "completed", s.ReadJournal(audit.Tool)[0].Outcome)
}

func TestOneRuleLetsTheInitiatorApproveAndOneApprovesAll(t *testing.T) {
	agent := script{Prompt: func(c *toolCall) string { c.Say("got " + c.Permit(object{"toolCallId": "1"})); return "" }}
	t.Run("initiator", func(t *testing.T) {
		s := newFixture(t, agent)
		s.WriteAccess(`"policy": [{"id": "own", "effect": "require_approval", "approveBy": ["requester"], "match": {"tool": "*"}}]`)
		m := s.startBridge().Ask(member, "go")
		s.ClickButton(s.WaitForCard(m, "Allow"), member, "Allow")
		s.WaitForReply(m, "got allow_once")
	})
	t.Run("all", func(t *testing.T) {
		s := newFixture(t, agent)
		s.WriteAccess(`"policy": [{"id": "all", "effect": "auto_approve", "match": {"tool": "*"}}]`)
		s.startBridge().WaitForReply(s.Ask(member, "go"), "got allow_once")
		assert.Equal(t, "all", s.ReadJournal(audit.Decision)[0].Rule)
	})
}

func TestWhatCannotBeAllowedOnceIsRejected(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		c.Say(c.Permit(fakeagent.Shell("1", "ls"), "allow_always", "reject_once") + " " + c.Permit(fakeagent.Shell("2", "rm x"), "allow_once", "reject_always"))
		return ""
	}})
	s.WriteAccess(rules)
	m := s.startBridge().Ask(member, "go")
	s.WaitForReply(m, "reject_once cancelled")
	s.WaitForReply(m, "no way to allow it just once")
}

func TestStopAndEditsCancelThePromptAndItsCard(t *testing.T) {
	got := make(chan string, 1)
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		if c.Text() != "make" {
			return echoPrompt(c)
		}
		got <- c.Permit(fakeagent.Shell("1", "make"))
		<-c.Cancelled
		return "cancelled"
	}}).startBridge()
	m := s.Ask(member, "make")
	s.WaitForCard(m, "Allow")
	s.replyWithMention(m, member, "!stop")
	assert.Equal(t, "cancelled", <-got)
	s.WaitForReply(m, "Stopped")

	m = s.Ask(member, "make")
	s.WaitForCard(m, "Allow")
	require.NoError(t, s.Edit(m, slacksim.Mention+" never mind"))
	assert.Equal(t, "cancelled", <-got)
	s.WaitForReply(m, "!retry") // nothing says that this agent asks before it acts
	s.replyWithMention(m, member, "!retry")
	s.WaitForReply(m, "heard never mind")
	assert.Contains(t, s.getPrompt(2), "was edited")
	assert.Len(t, s.fake.Calls("initialize"), 1)
}

func TestAToolThatRanUnaskedIsJournaledAndStopsTheTurnUnlessARuleAllowsItOrItReads(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		tool, status := fakeagent.Shell("1", c.Text()), "completed"
		switch c.Text() {
		case "read":
			tool = object{"toolCallId": "1", "kind": "read", "locations": []object{{"path": "/srv/notes"}}}
		case "false":
			status = "failed"
		case "rm refused":
			c.Permit(tool)
		}
		c.Update("tool_call", tool)
		c.Update("tool_call_update", object{"toolCallId": "1", "status": status})
		if c.Text() == "make" {
			<-c.Cancelled
		}
		return echoPrompt(c)
	}})
	s.WriteAccess(rules)
	s.startBridge()
	for i, text := range []string{"ls", "read", "make", "rm x", "false", "rm refused"} {
		message := s.collectReplies(s.Ask(member, text), i+1)
		assert.Equal(t, i >= 2, strings.Contains(message, "set the agent to ask") || strings.Contains(message, "it ignored a denial"), "%s: %s", text, message)
		require.Len(t, s.ReadJournal(audit.Tool), i+1)
		assert.Equal(t, "ran unasked", s.ReadJournal(audit.Tool)[i].Outcome)
	}
}

func TestThePlanAndToolCallsShareOneMessageAndThoughtsAreHidden(t *testing.T) {
	for _, thoughts := range []bool{false, true} {
		t.Run(fmt.Sprint(thoughts), func(t *testing.T) {
			progressShown, markShown := context.WithCancel(t.Context()) // a turn that ends sooner may show no progress
			s := newFixture(t, script{Prompt: func(c *toolCall) string {
				var plan []object
				for i := range 20 {
					plan = append(plan, object{"content": fmt.Sprint("step ", i), "status": map[bool]string{true: "completed", false: "pending"}[i < 5]})
					c.Update("tool_call", object{"toolCallId": fmt.Sprint(i), "kind": "think", "title": fmt.Sprint("<!channel> *", i), "status": "completed"})
				}
				c.Update("plan", object{"entries": plan})
				c.Update("agent_thought_chunk", object{"content": object{"type": "text", "text": "pondering deeply."}})
				<-progressShown.Done()
				return echoPrompt(c)
			}})
			s.cfg.Thoughts = thoughts
			m := s.startBridge().Ask(member, "go")
			s.WaitForReply(m, "7 more steps")
			markShown()
			message := s.collectReplies(m, 1)
			require.Len(t, s.Replies(m), 2)
			for _, line := range []string{"5 earlier steps", "○ step 5", "7 more steps", "15 earlier tool calls", "*19"} {
				assert.Contains(t, message, line)
			}
			assert.Equal(t, thoughts, strings.Contains(message, "pondering"))
			assert.Empty(t, append(s.Replies(m)[0].Notifies(), s.Replies(m)[1].Notifies()...))
		})
	}
}

func TestEachStopReasonIsToldInPlainWords(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string { return c.Text() }}).startBridge()
	for reason, words := range map[string]string{"end_turn": "without saying anything", "max_tokens": "limit on length", "max_turn_requests": "limit on steps",
		"refusal": "declined", "cancelled": "cancelled this turn", "novel": `gave "novel"`} {
		s.WaitForReply(s.Ask(member, reason), words)
	}
}

var pngBytes = []byte("\x89PNG\r\n\x1a\n\x00picture")

func TestFilesGoInAsFarAsTheAgentTakesThem(t *testing.T) {
	files := []slacksim.Option{slacksim.WithFile("a.png", pngBytes), slacksim.WithFile("b.txt", []byte("some notes")), slacksim.WithFile("c.pdf", []byte("%PDF-1.4 \x00")),
		slacksim.WithFile("d.mp3", []byte("ID3\x03\x00sound"))}
	kinds := func(s *fixture) (all []any) {
		for _, b := range s.fake.Calls("session/prompt")[0].Blocks()[2:] {
			all = append(all, b["type"])
		}
		return all
	}
	t.Run("all", func(t *testing.T) {
		s := newFixture(t, script{Prompt: echoPrompt, Initialize: withCapabilities(object{"promptCapabilities": object{"image": true, "audio": true, "embeddedContext": true}})}).startBridge()
		assert.NotContains(t, s.collectReplies(s.Ask(member, "see", files...), 1), "not passed on")
		assert.Equal(t, []any{"image", "resource", "resource", "audio"}, kinds(s))
		assert.Contains(t, s.getPrompt(0), base64.StdEncoding.EncodeToString(pngBytes))
	})
	t.Run("none", func(t *testing.T) {
		s := newFixture(t, script{Prompt: func(*toolCall) string { return "" }}).startBridge()
		assert.Equal(t, 3, strings.Count(s.collectReplies(s.Ask(member, "see", files...), 1), "not passed on"))
		assert.Equal(t, []any{"text", "text", "text", "text"}, kinds(s))
		assert.Contains(t, s.getPrompt(0), "some notes")
	})
}

func TestMediaComesOutAsFilesThroughTheGuard(t *testing.T) {
	sendable, private := t.TempDir(), t.TempDir()
	for _, dir := range []string{sendable, private} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "report.csv"), []byte("a,b"), 0o600))
	}
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		for _, content := range []object{
			{"type": "image", "mimeType": "image/png", "data": pngBytes},
			{"type": "resource", "resource": object{"uri": "mem:///notes.md", "text": "notes"}},
			{"type": "resource", "resource": object{"uri": "mem:///leak.txt", "text": slacksim.BotToken}},
			{"type": "resource_link", "name": "r", "uri": "file://" + sendable + "/report.csv"},
			{"type": "resource_link", "name": "r", "uri": "file://" + private + "/report.csv"},
			{"type": "resource_link", "name": "site", "uri": "https://example.com/x"},
			{"type": "hologram"}, {"type": "image", "data": "not base64!"},
		} {
			c.Update("agent_message_chunk", object{"content": content})
		}
		return ""
	}}).startBridge(postern.WithSettings(postern.Settings{SendableRoots: []string{sendable}}))
	m := s.Ask(member, "show")
	message := s.collectReplies(m, 1)
	var names []string
	for _, reply := range s.Replies(m) {
		for _, file := range reply.Files {
			names = append(names, file.Name)
		}
	}
	assert.Equal(t, []string{"image.png", "notes.md", "report.csv"}, names)
	assert.Equal(t, 2, strings.Count(message, "was not posted"))
	for _, words := range []string{"https://example.com/x", "hologram", "cannot be read"} {
		assert.Contains(t, message, words)
	}
}

func TestAgentIsToldOnceWhatWasHeldBack(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		c.Say(strings.ReplaceAll(c.Text(), "leak", slacksim.BotToken))
		return ""
	}})
	m := s.startBridge().Ask(member, "leak")
	s.WaitForReply(m, "[redacted:SLACK_BOT_TOKEN]")
	s.WaitForReply(s.Reply(m, member, "second"), "second")
	s.WaitForReply(s.Reply(m, member, "third"), "third")
	for i, c := range s.fake.Calls("session/prompt") {
		assert.Equal(t, i == 1, strings.Contains(fmt.Sprint(c.Blocks()), "SLACK_BOT_TOKEN"), i)
	}
}
