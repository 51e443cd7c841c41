package postern

import (
	"context"
	"time"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/usage"
)

// ErrInvalidUsageQuery is wrapped by every error about a [UsageQuery].
var ErrInvalidUsageQuery = usage.ErrInvalidQuery

// Usage is what an agent has spent since its previous report. No token counts in two of the first four fields.
type Usage struct {
	InputTokens, OutputTokens, CacheReadTokens, CacheWriteTokens int64
	// ContextTokens is the current size of the session's context, and ContextLimit its maximum. Zero means unknown.
	ContextTokens, ContextLimit int64
	// Cost is in units of Currency, such as "USD". An empty Currency means that the cost is unknown.
	Cost     float64
	Currency string
}

// ReportUsage adds u to the thread's turn, journals it, and counts it towards budgets. It may be
// called repeatedly, and after the turn was cancelled or has ended. It fails for a negative value
// and for a Cost without a Currency.
func (t *Thread) ReportUsage(ctx context.Context, u Usage) error {
	return t.bridge.usage.Record(ctx, t.handle.Address(), usage.Report(u))
}

// A Budget limits usage in a day or a month, in UTC. At 80% the first owner is notified. At the
// limit new turns wait, and an owner gets a card that extends it. Set either Tokens or Cost.
type Budget struct {
	// By is the dimension. Empty means "total".
	By string `json:"by,omitempty" oneof:"total user channel agent schedule"`
	// ID is one user, channel, agent or job. Empty gives a separate budget to each that has none
	// of its own with the same Period and unit.
	ID string `json:"id,omitempty"`
	// Period is "day" or "month".
	Period string `json:"period" oneof:"day month"`
	// Tokens limits the sum of input, output and cache tokens.
	Tokens int64 `json:"tokens,omitempty"`
	// Cost limits the known cost in Currency. An empty Currency means "USD".
	Cost     float64 `json:"cost,omitempty"`
	Currency string  `json:"currency,omitempty"`
}

// ValidateBudgets returns an error that names the first invalid element of s.Budgets. [Open] makes the same check.
func (s Settings) ValidateBudgets() error {
	_, err := s.normalizeBudgets()
	return err
}

func (s Settings) normalizeBudgets() ([]usage.Budget, error) {
	budgets := make([]usage.Budget, len(s.Budgets))
	for i, budget := range s.Budgets {
		budgets[i] = usage.Budget(budget)
	}
	return usage.NormalizeBudgets(budgets)
}

// A UsageQuery selects a [UsageReport].
type UsageQuery struct {
	// By is "user", "channel", "agent", "schedule", "day" or "total". Empty means "total".
	By string
	// ID restricts the report to one user, channel, agent or job.
	ID string
	// Since is rounded down to a day in UTC. Zero means the start of this month.
	Since time.Time
}

// A UsageReport is the usage from Since until now.
type UsageReport struct {
	Since time.Time `json:"since"`
	// Rows are sorted by tokens, most first, or by day.
	Rows []UsageRow `json:"rows"`
	// Total is the sum of Rows.
	Total UsageRow `json:"total"`
}

// A UsageRow is the usage of one user, channel, agent, job or day.
type UsageRow struct {
	ID string `json:"id"`
	// Turns counts the turns that reported usage.
	Turns int64 `json:"turns"`
	// Tokens is the sum of the next four fields.
	Tokens           int64 `json:"tokens"`
	InputTokens      int64 `json:"inputTokens"`
	OutputTokens     int64 `json:"outputTokens"`
	CacheReadTokens  int64 `json:"cacheReadTokens"`
	CacheWriteTokens int64 `json:"cacheWriteTokens"`
	// Cost holds the known cost by currency. UnpricedTokens counts the tokens whose cost is unknown.
	Cost           map[string]float64 `json:"cost"`
	UnpricedTokens int64              `json:"unpricedTokens"`
}

// FormatCost returns the cost for people, such as "1.20 USD", "unknown" or "1.20 USD + unknown for 500 tokens".
func (r UsageRow) FormatCost() string { return usage.FormatCost(r.Cost, r.UnpricedTokens) }

func newUsageRow(id string, t state.UsageTotals) UsageRow {
	return UsageRow{id, t.TurnCount, t.CountTokens(), t.InputTokens, t.OutputTokens, t.CacheReadTokens, t.CacheWriteTokens, usage.ConvertCosts(t), t.UnpricedTokens}
}

// Usage returns what the agents of all hosts have reported. It works without [Bridge.Run], and does not call Slack.
func (b *Bridge) Usage(ctx context.Context, q UsageQuery) (UsageReport, error) {
	since, rows, err := b.usage.Summarize(ctx, usage.Query(q))
	report, sum := UsageReport{Since: since, Rows: make([]UsageRow, len(rows))}, state.UsageTotals{}
	for i, row := range rows {
		report.Rows[i], sum = newUsageRow(row.ID, row.UsageTotals), usage.AddTotals(sum, row.UsageTotals)
	}
	report.Total = newUsageRow("", sum)
	return report, err
}
