package postern_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// reportingBot reports the Usage that each message holds as JSON.
var reportingBot = postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
	var u postern.Usage
	return errors.Join(json.Unmarshal([]byte(turn.Text), &u), turn.ReportUsage(ctx, u), turn.Reply(ctx, "answered"))
})

func withBudgets(budgets ...postern.Budget) postern.Option {
	return postern.WithSettings(postern.Settings{Budgets: budgets})
}

func (s fixture) countMessages(channel, text string) int {
	isMatch := slacksim.Containing(text)
	return len(slices.DeleteFunc(s.Thread(channel, ""), func(m slacksim.Message) bool { return !isMatch(m) }))
}

func TestUsageIsReportedByEachDimensionAndUnknownCostIsNotZero(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postToOps)
	b, _ := s.Run(reportingBot)
	m := s.Ask(member, `{"InputTokens": 1200, "OutputTokens": 30, "CacheReadTokens": 4, "ContextTokens": 1234, "ContextLimit": 9000, "Cost": 0.25, "Currency": "usd"}`)
	s.WaitForReply(m, "answered")
	s.WaitForReply(s.Ask(owner, `{"InputTokens": 7}`), "answered")
	s.WaitForReply(s.Ask(coOwner, `{}`), "answered")
	s.addAndRunJob(b, "nightly", `{"CacheWriteTokens": 100}`)
	s.WaitForReply(s.waitForMessage(ops, "`nightly`"), "answered")
	for by, expected := range map[string][]string{
		"user":     {member + ": 0.25 USD + unknown for 100 tokens", owner + ": unknown"},
		"channel":  {ops + ": 0.25 USD + unknown for 107 tokens"},
		"agent":    {"default: 0.25 USD + unknown for 107 tokens"},
		"schedule": {"nightly: unknown"},
	} {
		report, err := b.Usage(s.Ctx, postern.UsageQuery{By: by})
		require.NoError(t, err)
		var actual []string
		for _, row := range report.Rows {
			actual = append(actual, row.ID+": "+row.FormatCost())
		}
		assert.Equal(t, expected, actual, by)
	}
	report, err := b.Usage(s.Ctx, postern.UsageQuery{By: "user", ID: member})
	require.NoError(t, err)
	assert.Equal(t, postern.UsageRow{Turns: 2, Tokens: 1334, InputTokens: 1200, OutputTokens: 30, CacheReadTokens: 4, CacheWriteTokens: 100,
		Cost: map[string]float64{"USD": 0.25}, UnpricedTokens: 100}, report.Total)
	entries := s.ReadJournal(audit.UsageReport)
	require.Len(t, entries, 3, "an empty report is not stored")
	assert.Equal(t, audit.Usage{InputTokens: 1200, OutputTokens: 30, CacheReadTokens: 4, ContextTokens: 1234, ContextLimit: 9000, CostNanos: 25e7, Currency: "USD"}, *entries[0].Usage)

	s.WaitForReply(s.Reply(m, member, "!usage"), "Last turn here: 1,234 tokens, cost 0.25 USD; context 1,234 of 9,000 tokens\nYou today (UTC): 1,334 tokens")
	s.WaitForReply(s.Ask(coOwner, "!usage"), "You today (UTC): nothing reported")
	s.WaitForReply(s.Ask(owner, "!usage user"), "Only an owner, in their DM")
	s.WaitForReply(s.Ask(owner, "!usage week"), `no usage by "week"`)
	s.WaitForReply(s.Say(s.DM(owner), owner, "!usage user"), owner+": 7 tokens, cost unknown")
}

func TestBudgetWarnsOnceThenHoldsTurnsUntilAnOwnerExtendsIt(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "no-effect", "effect": "auto_approve", "match": {"tool": "extend_budget"}}]`)
	budgets := withBudgets(postern.Budget{By: "user", Period: "month", Tokens: 100}, postern.Budget{By: "user", ID: coOwner, Period: "month", Tokens: 1000})
	b, _ := s.Run(reportingBot, budgets)
	_, stopOther := s.Run(reportingBot, budgets)
	dm := s.DM(owner)
	for _, text := range []string{`{"InputTokens": 79}`, `{"InputTokens": 1}`, `{"InputTokens": 20}`} {
		s.WaitForReply(s.Ask(member, text), "answered")
	}
	s.waitForMessage(dm, "monthly budget of the user "+member+" has reached 80%: 80 tokens of 100 tokens")
	waiting := []slacksim.Message{s.Ask(member, "{}"), s.Ask(member, "{}"), s.Ask(member, "{}")}
	for _, m := range waiting {
		s.WaitForReply(m, "is used up")
	}
	for range 2 {
		s.WaitForReply(s.Ask(coOwner, `{"InputTokens": 100}`), "answered")
	}
	card := s.waitForMessage(dm, "Raise the monthly budget of the user "+member+" to 200 tokens")
	assert.Len(t, s.Replies(waiting[0]), 1, "it has only the notice")
	s.ClickButton(card, owner, "Allow")
	for _, m := range waiting {
		s.WaitForReply(m, "answered")
	}
	stopOther()
	s.waitUntilIdle(b)
	assert.Equal(t, []int{1, 1}, []int{s.countMessages(dm, "80%"), s.countMessages(dm, "Raise")})
	assert.Equal(t, []string{"nearly used", "used up", "used up", "used up", "extended"}, s.getOutcomes(audit.Budget))
	s.WaitForReply(s.Ask(member, "!usage"), "100 tokens of 200 tokens")
}

func TestBudgetCardIsShownAgainAfterARestartButNotAfterADenial(t *testing.T) {
	s := newFixture(t)
	budgets, dm := withBudgets(postern.Budget{Period: "month", Cost: 1}), s.DM(owner)
	_, stop := s.Run(reportingBot, budgets)
	s.WaitForReply(s.Ask(member, `{"InputTokens": 5}`), "answered")
	s.waitForMessage(dm, "reports no cost in USD")
	s.WaitForReply(s.Ask(member, `{"Cost": 1.5, "Currency": "USD"}`), "answered")
	m := s.Ask(coOwner, "{}")
	first := s.waitForMessage(dm, "to 2.50 USD")
	stop()
	s.Run(reportingBot, budgets)
	s.ClickButton(s.WaitForCard(first, "Deny"), owner, "Deny")
	s.waitForMessage(dm, "Denied")
	s.WaitForReply(s.Ask(member, "{}"), "total monthly budget is used up")
	s.WaitForReply(s.Ask(member, "!usage"), "1.50 USD of 1.00 USD, without the turns whose cost is unknown")
	assert.Equal(t, 2, s.countMessages(dm, "Raise"))
	assert.NotContains(t, posterntest.Bodies(s.Replies(m)), "answered")
}

func TestInvalidUsageAndBudgetsAreRejected(t *testing.T) {
	s := newFixture(t)
	for expected, budget := range map[string]postern.Budget{
		`"week"`: {Period: "week", Tokens: 1}, `"team"`: {By: "team", Period: "day", Tokens: 1}, "got 1 and 1": {Period: "day", Tokens: 1, Cost: 1},
		"got 0 and 0": {Period: "day"}, `"$"`: {Period: "day", Cost: 1, Currency: "$"}, `"#ops"`: {By: "channel", ID: "#ops", Period: "day", Tokens: 1},
		"needs a dimension": {ID: member, Period: "day", Tokens: 1}, "same usage": {Period: "month", Tokens: 2},
	} {
		_, err := postern.Open(s.Ctx, s.Home, nil, withBudgets(postern.Budget{Period: "month", Tokens: 1}, budget))
		require.ErrorContains(t, err, "budgets[1]")
		assert.ErrorContains(t, err, expected)
	}
	_, b := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		for _, u := range []postern.Usage{{InputTokens: -1}, {OutputTokens: math.MaxInt64}, {Cost: 1}, {Cost: math.NaN(), Currency: "USD"}, {Cost: 1, Currency: "<!here>"}} {
			assert.Error(t, turn.ReportUsage(ctx, u), "%+v", u)
		}
	})
	assert.Empty(t, s.ReadJournal(audit.UsageReport))
	_, err := b.Usage(s.Ctx, postern.UsageQuery{By: "team"})
	require.ErrorIs(t, err, postern.ErrInvalidUsageQuery)
}
