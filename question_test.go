package postern_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/questions"
	"github.com/postern/postern/slackio"
)

func newAskingAgent(answers chan string) postern.Agent {
	return postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		a, err := t.Ask(ctx, postern.Question{Text: "Which private region?", Fields: []postern.Field{{ID: "region", Label: "Region", Kind: slackio.FieldText}},
			Check: func(values map[string][]string) map[string]string {
				if !strings.HasPrefix(strings.Join(values["region"], ""), "eu-") {
					return map[string]string{"region": "a private hint"}
				}
				return nil
			}})
		answers <- fmt.Sprint(a.Values["region"], a.Declined, err)
		return nil
	})
}

func TestPrivateQuestionIsForOnePersonAndLeavesNoTraceAcrossProcesses(t *testing.T) {
	s := newFixture(t)
	answers := make(chan string, 1)
	s.Run(newAskingAgent(answers))
	s.Run(newAskingAgent(answers))
	for range 4 { // Slack spreads the interactions over both sockets
		m := s.Ask(member, "go")
		card := s.WaitForCard(m, "Respond privately")
		s.ClickButton(card, owner, "Respond privately")
		s.waitForEphemeral(owner, "Only the person")
		s.ClickButton(card, member, "Respond privately")
		view, err := s.WaitView(s.Ctx, member)
		require.NoError(t, err)
		assert.Contains(t, view.Body, "Which private region?")
		fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"Region": {"private-mars"}})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"region": "a private hint"}, fieldErrors)
		fieldErrors, err = s.Submit(s.Ctx, view, map[string][]string{"Region": {"eu-private"}})
		require.NoError(t, err)
		assert.Empty(t, fieldErrors)
		assert.Equal(t, "[eu-private] false <nil>", <-answers)
		assert.NotContains(t, s.WaitForReply(m, "answered").Body(), "region")
	}
	for _, text := range []string{"private region", "private-mars", "eu-private", "private hint"} {
		assert.NotContains(t, s.readStoredText(), text)
	}
}

func TestQuestionIsDeclinedVoidedOrAnsweredByAnOperator(t *testing.T) {
	s := newFixture(t)
	answers := make(chan string, 1)
	b, _ := s.Run(newAskingAgent(answers))
	s.ClickButton(s.WaitForCard(s.Ask(member, "go"), "Decline"), member, "Decline")
	assert.Equal(t, "[] true <nil>", <-answers)

	s.WaitForCard(s.Ask(member, "go"), "Decline")
	id := admin.Of(b).Questions.List()[0].ID
	require.Error(t, admin.Of(b).AnswerQuestion(id, "ana", questions.Answer{}))
	require.NoError(t, admin.Of(b).AnswerQuestion(id, "ana", questions.Answer{Values: map[string][]string{"region": {"eu-1"}}}))
	assert.Equal(t, "[eu-1] false <nil>", <-answers)
	assert.Equal(t, "operator:ana", s.ReadJournal(audit.Question)[3].User)

	card := s.WaitForCard(s.Ask(member, "go"), "Decline")
	s.WriteAccess(`"ackReaction": "wave"`)
	assert.Contains(t, <-answers, "not answered")
	s.ClickButton(card, member, "Respond privately")
	s.waitForEphemeral(member, "no longer open")
}

func TestPanicInCheckRejectsTheAnswer(t *testing.T) {
	s := newFixture(t)
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		_, err := turn.Ask(ctx, postern.Question{Fields: []postern.Field{{ID: "region", Label: "Region", Kind: postern.FieldText}},
			Check: func(map[string][]string) map[string]string { panic("no map") }})
		return err
	}))
	s.ClickButton(s.WaitForCard(s.Ask(member, "go"), "Respond privately"), member, "Respond privately")
	view, err := s.WaitView(s.Ctx, member)
	require.NoError(t, err)
	fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"Region": {"eu-1"}})
	require.NoError(t, err)
	assert.Contains(t, fieldErrors["region"], "could not be checked")
	assert.Len(t, admin.Of(b).Questions.List(), 1)
}

func TestPairingRequestLeavesQuestionsOpen(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"dmPolicy": "pairing"`)
	answers := make(chan string, 1)
	s.Run(newAskingAgent(answers))
	card := s.WaitForCard(s.Ask(member, "go"), "Decline")
	s.WaitForReply(s.Say(s.DM(unknownUser), unknownUser, "hello"), "postern access pair")
	s.ClickButton(card, member, "Decline")
	assert.Equal(t, "[] true <nil>", <-answers)
}
