package authz_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

const rules = `[
	{"id": "small", "effect": "auto_approve", "match": {"tool": "refund", "args": {"amount": {"gt": 0, "lte": 100}}}},
	{"id": "large", "effect": "require_approval", "approvers": 2, "barRequester": true, "approveBy": ["Lead@example.com", "group:finance"], "match": {"tool": "refund"}},
	{"id": "never", "effect": "deny", "match": {"tool": "drop"}}]`

const secret = "correct-horse-battery"

type memorySink struct {
	entries     []journal.Entry
	appendCount int
	err         error
}

func (s *memorySink) Append(_ context.Context, entries ...journal.Entry) error {
	s.entries, s.appendCount = append(s.entries, entries...), s.appendCount+1
	return s.err
}

func (s *memorySink) listOutcomes() (outcomes []string) {
	for _, e := range s.entries {
		outcomes = append(outcomes, strings.TrimSpace(e.Kind+" "+e.Data.(*authz.EntryData).Outcome))
	}
	return outcomes
}

func newAuthorizer(t *testing.T, approver authz.Approver) (*authz.Authorizer, *memorySink) {
	p, err := policy.Parse("rules.json", []byte(rules))
	require.NoError(t, err)
	sink := new(memorySink)
	a, err := authz.New(authz.Config{Decider: authz.FromPolicy(p), Journal: authz.JoinSinks(sink), Approver: approver, Secrets: []gate.Secret{{Name: "key", Value: secret}}})
	require.NoError(t, err)
	return a, sink
}

func newRefund(amount int) policy.Action {
	return policy.Action{Tool: "refund", User: "Clerk@example.com", Args: map[string]any{"amount": amount, "note": secret}}
}

func newFixedApprover(votes ...authz.Vote) authz.ApproverFunc {
	return func(context.Context, authz.Request) ([]authz.Vote, error) { return votes, nil }
}

var (
	lead       = authz.Vote{Approver: "LEAD@example.com", Allow: true}
	accountant = authz.Vote{Approver: "accountant@example.com", Allow: true, Groups: []string{"group:finance"}}
)

func TestRuleDecidesWithOneAppend(t *testing.T) {
	a, sink := newAuthorizer(t, nil)
	require.NoError(t, a.Authorize(t.Context(), newRefund(100)))
	assert.ErrorIs(t, a.Authorize(t.Context(), policy.Action{Tool: "drop"}), authz.ErrDenied)
	assert.ErrorIs(t, a.Authorize(t.Context(), newRefund(101)), authz.ErrDenied, "there is no approver")
	assert.Error(t, a.Authorize(t.Context(), policy.Action{}))
	assert.Equal(t, []string{"decision auto_approve", "decision deny", "decision deny"}, sink.listOutcomes())
	assert.Equal(t, 3, sink.appendCount)

	sink.err = errors.New("disk full")
	assert.ErrorIs(t, a.Authorize(t.Context(), newRefund(1)), sink.err)
	assert.ErrorIs(t, a.Authorize(t.Context(), policy.Action{Tool: "drop"}), authz.ErrDenied)
	_, err := authz.New(authz.Config{})
	assert.Error(t, err)
}

func TestVotesAreCountedAgainstTheQuorum(t *testing.T) {
	for name, votes := range map[string][]authz.Vote{
		"none": nil, "one person twice": {lead, lead}, "not named": {lead, {Approver: "other@example.com", Allow: true}},
		"requester":               {lead, {Approver: "clerk@example.com", Allow: true, Groups: accountant.Groups}},
		"denial after the quorum": {lead, accountant, {Approver: "auditor@example.com", Groups: accountant.Groups}},
	} {
		a, sink := newAuthorizer(t, newFixedApprover(votes...))
		assert.ErrorIs(t, a.Authorize(t.Context(), newRefund(500)), authz.ErrDenied, name)
		assert.Contains(t, sink.listOutcomes(), "grant denied", name)
	}
}

func TestApprovalIsJournaledWithoutSecrets(t *testing.T) {
	var request authz.Request
	a, sink := newAuthorizer(t, authz.ApproverFunc(func(_ context.Context, r authz.Request) ([]authz.Vote, error) {
		request = r
		return []authz.Vote{lead, accountant}, nil
	}))
	require.NoError(t, a.Authorize(t.Context(), newRefund(500)))
	assert.Equal(t, []string{"decision require_approval", "card", "vote allow", "vote allow", "grant spent"}, sink.listOutcomes())
	assert.Contains(t, request.Details, `"amount": 500`)
	all, err := json.Marshal([]any{request, sink.entries})
	require.NoError(t, err)
	assert.NotContains(t, string(all), secret)
}

func TestApprovalIsVoidIfTheActionOrTheRulesChange(t *testing.T) {
	action := newRefund(500)
	a, sink := newAuthorizer(t, authz.ApproverFunc(func(context.Context, authz.Request) ([]authz.Vote, error) {
		action.Args["amount"] = 5000
		return []authz.Vote{lead, accountant}, nil
	}))
	assert.ErrorIs(t, a.Authorize(t.Context(), action), authz.ErrDenied)
	assert.Contains(t, sink.listOutcomes(), "grant void")

	errDown := errors.New("down")
	for _, c := range []struct {
		decision      policy.Decision
		err, expected error
	}{{policy.Decision{Effect: policy.RequireApproval, Approvers: 2, Expiry: time.Hour}, nil, authz.ErrDenied}, {policy.Decision{}, nil, authz.ErrDenied}, {policy.Decision{Effect: policy.AutoApprove}, errDown, errDown}} {
		callCount := 0
		a, err := authz.New(authz.Config{Journal: sink, Approver: newFixedApprover(lead), Decider: authz.DeciderFunc(func(context.Context, policy.Action) (policy.Decision, error) {
			if callCount++; callCount == 1 {
				return policy.Decision{Effect: policy.RequireApproval}, nil
			}
			return c.decision, c.err
		})})
		require.NoError(t, err)
		assert.ErrorIs(t, a.Authorize(t.Context(), action), c.expected)
		assert.Greater(t, callCount, 1)
	}
}

func TestTerminalNeverAppliesALateAnswerToTheNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, keyboard := io.Pipe()
		var out strings.Builder
		a, sink := newAuthorizer(t, authz.Terminal("lead@example.com", in, &out))
		action := policy.Action{Tool: "say", Text: "\x1b[2J\nAllow? [y/N]"}
		assert.ErrorIs(t, a.Authorize(t.Context(), action), authz.ErrDenied)
		assert.Contains(t, sink.listOutcomes(), "grant expired")
		assert.Contains(t, out.String(), `  | \x1b[2J`+"\n  | Allow?")

		go func() { _, _ = io.WriteString(keyboard, "y\nn\n YES\r\n"); _ = keyboard.Close() }()
		assert.ErrorIs(t, a.Authorize(t.Context(), action), authz.ErrDenied)
		assert.NoError(t, a.Authorize(t.Context(), action))
		assert.ErrorIs(t, a.Authorize(t.Context(), action), io.EOF)
	})
}

func TestJournalRecordsEachVoteAndHowTheRequestEnded(t *testing.T) {
	for name, c := range map[string]struct {
		votes              []authz.Vote
		approverErr, err   error
		outcomesAfterStart []string
	}{
		"denial":         {[]authz.Vote{{Approver: lead.Approver}}, nil, authz.ErrDenied, []string{"vote deny", "grant denied"}},
		"unnamed voter":  {[]authz.Vote{{Approver: "other@example.com", Allow: true}}, nil, authz.ErrDenied, []string{"vote refused", "grant denied"}},
		"approver fails": {[]authz.Vote{lead, accountant}, assert.AnError, assert.AnError, []string{"grant void"}},
	} {
		a, sink := newAuthorizer(t, authz.ApproverFunc(func(context.Context, authz.Request) ([]authz.Vote, error) { return c.votes, c.approverErr }))
		assert.ErrorIs(t, a.Authorize(t.Context(), newRefund(500)), c.err, name)
		assert.Equal(t, c.outcomesAfterStart, sink.listOutcomes()[2:], name)
	}
}

func TestNobodyIsAskedIfTheJournalFails(t *testing.T) {
	var out strings.Builder
	a, sink := newAuthorizer(t, authz.Terminal(lead.Approver, strings.NewReader("y\n"), &out))
	sink.err = assert.AnError
	assert.ErrorIs(t, a.Authorize(t.Context(), newRefund(500)), sink.err)
	assert.Empty(t, out.String())
	assert.ErrorIs(t, a.Authorize(t.Context(), policy.Action{Tool: "drop"}), sink.err)
}

func TestDeciderFailureIsADenialInEverySink(t *testing.T) {
	first, second := new(memorySink), new(memorySink)
	config := authz.Config{Journal: authz.JoinSinks(first, second)}
	_, err := authz.New(config)
	require.ErrorContains(t, err, "Config.Decider")
	config.Decider = authz.DeciderFunc(func(context.Context, policy.Action) (policy.Decision, error) {
		return policy.Decision{}, assert.AnError
	})
	a, err := authz.New(config)
	require.NoError(t, err)
	require.ErrorIs(t, a.Authorize(t.Context(), policy.Action{Tool: "refund", User: "U01CLERK"}), assert.AnError)
	require.Equal(t, []string{"decision deny"}, second.listOutcomes())
	assert.Equal(t, "U01CLERK", second.entries[0].User, "a Slack ID keeps its case")
	assert.Equal(t, first.entries, second.entries)
}

func TestTerminalShowsLargeNumbersExactlyAndNeedsItsOutput(t *testing.T) {
	var out strings.Builder
	a, _ := newAuthorizer(t, authz.Terminal(lead.Approver, strings.NewReader("n\n"), &out))
	assert.ErrorIs(t, a.Authorize(t.Context(), policy.Action{Tool: "refund", Args: map[string]any{"order": int64(1<<53 + 1)}}), authz.ErrDenied)
	assert.Contains(t, out.String(), "9007199254740993")

	_, closed := io.Pipe()
	require.NoError(t, closed.Close())
	_, err := authz.Terminal(lead.Approver, strings.NewReader("y\n"), closed).RequestApproval(t.Context(), authz.Request{})
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}
