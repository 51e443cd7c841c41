package acpchan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// requestOrEcho asks to run a message's text as a command, and ends its prompt silently unless that is allowed.
func requestOrEcho(c *toolCall) string {
	command := c.Text()
	if _, quoted, isRepeat := strings.Cut(command, `same arguments: Bash {"command":"`); isRepeat {
		command, _, _ = strings.Cut(quoted, `"`)
	} else if strings.HasPrefix(command, "[Slack]") {
		return echoPrompt(c)
	}
	if c.Permit(fakeagent.Shell(c.Session+fmt.Sprint(len(c.Text())), command)) == "allow_once" {
		c.Say("ran " + command)
	}
	return ""
}

func denyWithReason(s *posterntest.Fixture, m slacksim.Message, reason string) {
	s.Reply(m, owner, "no "+s.ReadJournal(audit.Card)[len(s.ReadJournal(audit.Card))-1].Key+" "+reason)
}

func TestAgentContinuesAfterADenialAndGetsItsReason(t *testing.T) {
	s := newFixture(t, script{Prompt: requestOrEcho})
	s.WriteAccess(`"policy": [{"id": "no-rm", "effect": "deny", "reason": "only people read this", "match": {"command": ["rm *"]}}]`)
	s.startBridge()
	reply := s.WaitForReply(s.Ask(member, "rm x"), "This call did not run")
	assert.NotContains(t, reply.Body(), "only people read this")

	m := s.Ask(member, "deploy prod")
	s.WaitForCard(m, "Deny")
	denyWithReason(s.Fixture, m, "use staging")
	assert.Contains(t, s.WaitForReply(m, "heard").Body(), "use staging")
}

func TestOldestWaitingSessionIsClosedAndResumedOnItsDecision(t *testing.T) {
	s := newFixture(t, script{Prompt: requestOrEcho, Initialize: object{"agentCapabilities": object{"sessionCapabilities": object{"resume": object{}, "close": object{}}}}})
	s.cfg.MaxOpenSessions = 1
	s.startBridge()
	var messages, cards []slacksim.Message
	for i := range 3 {
		messages = append(messages, s.Ask(member, fmt.Sprint("deploy ", i)))
		cards = append(cards, s.WaitForCard(messages[i], "Allow"))
	}
	s.WaitUntil("two sessions are closed", func() bool { return len(s.fake.Calls("session/close")) == 2 })
	newest := s.fake.Calls("session/prompt")[2].Session
	assert.NotContains(t, []string{s.fake.Calls("session/close")[0].Session, s.fake.Calls("session/close")[1].Session}, newest)

	s.ClickButton(cards[0], owner, "Allow")
	s.WaitForReply(messages[0], "ran deploy 0")
	require.Equal(t, s.fake.Calls("session/prompt")[0].Session, s.fake.Calls("session/resume")[0].Session)
	s.ClickButton(cards[1], owner, "Deny")
	s.WaitForReply(messages[1], "This call did not run")
	s.ClickButton(cards[2], owner, "Allow")
	s.WaitForReply(messages[2], "ran deploy 2")
	assert.Len(t, s.ReadJournal(audit.Card), 3)
	assert.Len(t, slices.DeleteFunc(s.ReadJournal(audit.Grant), func(e posterntest.Entry) bool { return e.Outcome != "spent" }), 2)
}
