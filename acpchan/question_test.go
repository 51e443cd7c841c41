package acpchan_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/slackio/slacksim"
)

// openQuestion opens the question that is open after m.
func (s *fixture) openQuestion(m slacksim.Message, user string) (card slacksim.Message, view slacksim.View) {
	card = s.WaitForCard(m, "Respond privately")
	s.ClickButton(card, user, "Respond privately")
	view, err := s.WaitView(s.Ctx, user)
	require.NoError(s.T, err)
	return card, view
}

func (s *fixture) submitForm(view slacksim.View, fields map[string][]string) map[string]string {
	fieldErrors, err := s.Submit(s.Ctx, view, fields)
	require.NoError(s.T, err)
	return fieldErrors
}

func TestAFormIsAnsweredInPrivateWithTypedValues(t *testing.T) {
	answers := make(chan string, 1)
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		params := object{"mode": "form", "message": "hush-question", "requestedSchema": json.RawMessage(
			`{"type":"object","properties":{"word":{"type":"string"},"n":{"type":"integer","maximum":5}},"required":["n"]}`)}
		switch c.Text() {
		case "nested":
			params["requestedSchema"] = object{"properties": object{"x": object{"type": "object"}}}
		case "unknown tool":
			params["toolCallId"] = "7"
		case "unknown request":
			params["requestId"] = 4242
		}
		result, err := c.Request("elicitation/create", params)
		text, _ := json.Marshal(result)
		answers <- fmt.Sprint(string(text), " ", err)
		return ""
	}}).startBridge()
	m := s.Ask(member, "ask")
	_, view := s.openQuestion(m, member)
	assert.Contains(t, view.Body, "hush-question")
	assert.Equal(t, map[string]string{"n": "Give at most 5."}, s.submitForm(view, map[string][]string{"n": {"6"}}))
	assert.Empty(t, s.submitForm(view, map[string][]string{"n": {"4"}, "word": {"hush-answer"}}))
	assert.Equal(t, `{"action":"accept","content":{"n":4,"word":"hush-answer"}} <nil>`, <-answers)
	assert.NotContains(t, s.collectReplies(m, 1), "hush")
	journal, err := os.ReadFile(filepath.Join(s.Home, home.Journal))
	require.NoError(t, err)
	assert.NotContains(t, string(journal), "hush")

	s.ClickButton(s.WaitForCard(s.Ask(member, "ask"), "Decline"), member, "Decline")
	assert.Contains(t, <-answers, `"decline"`)
	m = s.Ask(member, "ask")
	s.WaitForCard(m, "Decline")
	require.NoError(t, s.Delete(m))
	assert.Contains(t, <-answers, `"cancel"`)
	s.WaitForReply(s.Ask(member, "nested"), "it was refused")
	assert.Contains(t, <-answers, "cannot be shown in Slack")
	s.Ask(member, "unknown tool")
	assert.Contains(t, <-answers, "unknown tool call")
	s.Ask(member, "unknown request")
	assert.Contains(t, <-answers, "nobody to ask")
}

var browserSignIn = object{"authMethods": []object{{"id": "web", "name": "In a browser"}}}

func TestAnOwnerSignsTheAgentInAndSetUpIsRetriedOnce(t *testing.T) {
	var signedIn atomic.Bool
	s := newFixture(t, script{Initialize: browserSignIn, Prompt: echoPrompt, Other: func(c *toolCall) (any, *acp.RequestError) {
		switch {
		case c.Method == "session/new" && !signedIn.Load():
			return nil, acp.NewAuthRequired(nil)
		case c.Method == "authenticate":
			result, _ := c.Request("elicitation/create", object{"mode": "url", "requestId": c.ID, "elicitationId": "e", "message": "Sign in", "url": "https://example.com/login"})
			signedIn.Store(result["action"] == "accept")
		}
		return nil, nil
	}}).startBridge()
	s.WaitForReply(s.Ask(member, "hi"), "an owner is offered one")
	m := s.Ask(owner, "hi")
	card, view := s.openQuestion(m, owner)
	assert.Empty(t, s.fake.Calls("authenticate"))
	s.submitForm(view, map[string][]string{"Method": {"In a browser"}})
	_, view = s.openQuestion(card, owner)
	assert.Contains(t, view.Body, "https://example.com/login")
	s.submitForm(view, nil)
	s.WaitForReply(m, "heard hi")
	assert.Len(t, s.fake.Calls("session/new"), 3)
	assert.Len(t, s.fake.Calls("initialize"), 1)
}

func TestAPromptIsNotRetriedAfterASignIn(t *testing.T) {
	s := newFixture(t, script{Initialize: browserSignIn, Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method == "session/prompt" {
			return nil, acp.NewAuthRequired(nil)
		}
		return nil, nil
	}}).startBridge()
	m := s.Ask(owner, "hi")
	_, view := s.openQuestion(m, owner)
	s.submitForm(view, map[string][]string{"Method": {"web"}})
	s.WaitForReply(m, "!retry")
	assert.Len(t, s.fake.Calls("authenticate"), 1)
	assert.Len(t, s.fake.Calls("session/prompt"), 1)
}
