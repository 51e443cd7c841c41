package state

import (
	"time"

	"github.com/postern/postern/internal/sqlstore"
)

// The tables of usage. A period is a day as "2006-01-02" or a month as "2006-01", in UTC.
const (
	TurnUsages   sqlstore.Records[TurnUsage]   = "usage.turn"   // by turn
	UsageRollups sqlstore.Records[UsageTotals] = "usage"        // by dimension, period and id
	BudgetStates sqlstore.Records[BudgetState] = "usage.budget" // by budget, period and id
)

// TurnUsageRetention is how long one turn's usage is kept. The rollups do not expire.
const TurnUsageRetention = 400 * 24 * time.Hour

// UsageTotals is a sum of reports.
type UsageTotals struct {
	TurnCount        int64 `json:"turns,omitzero"`
	InputTokens      int64 `json:"in,omitzero"`
	OutputTokens     int64 `json:"out,omitzero"`
	CacheReadTokens  int64 `json:"cacheRead,omitzero"`
	CacheWriteTokens int64 `json:"cacheWrite,omitzero"`
	// CostNanos holds the known costs by currency, in billionths of a unit.
	CostNanos map[string]int64 `json:"cost,omitempty"`
	// UnpricedTokens counts the tokens that were reported without a cost.
	UnpricedTokens int64 `json:"unpriced,omitzero"`
}

// CountTokens returns the sum of the four kinds of token.
func (t UsageTotals) CountTokens() int64 {
	return t.InputTokens + t.OutputTokens + t.CacheReadTokens + t.CacheWriteTokens
}

// A TurnUsage is the sum of one turn's reports, with the latest size of its context.
type TurnUsage struct {
	Totals        UsageTotals `json:"totals"`
	ContextTokens int64       `json:"context,omitzero"`
	ContextLimit  int64       `json:"contextLimit,omitzero"`
}

// A BudgetState is what has happened to one budget of one user, channel, agent or job in one period.
type BudgetState struct {
	IsWarned bool `json:"warned,omitzero"`
	// IsUnpricedReported says that the owner knows that a budget in money omits some usage.
	IsUnpricedReported bool `json:"unpriced,omitzero"`
	// ExtendedLimit replaces the budget's limit, unless it is zero.
	ExtendedLimit int64 `json:"limit,omitzero"`
	// Requester is the process whose card asks for an extension, or "".
	Requester string `json:"requester,omitempty"`
	// NextRequestAt is the earliest time of another card.
	NextRequestAt time.Time `json:"nextRequest,omitzero"`
	// IsDenied says that only a message from after NextRequestAt causes that card.
	IsDenied bool `json:"denied,omitzero"`
}
