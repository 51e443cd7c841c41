package acpchan

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/usage"
)

// tokenCounts is the usage in the response to a prompt.
type tokenCounts struct {
	Input      int64 `json:"inputTokens"`
	Output     int64 `json:"outputTokens"`
	Thought    int64 `json:"thoughtTokens"`
	CacheRead  int64 `json:"cachedReadTokens"`
	CacheWrite int64 `json:"cachedWriteTokens"`
	Total      int64 `json:"totalTokens"`
}

// subtractCounts returns the increase since previous, or c itself if a count has fallen and so has restarted.
func (c tokenCounts) subtractCounts(previous tokenCounts) tokenCounts {
	d := tokenCounts{c.Input - previous.Input, c.Output - previous.Output, c.Thought - previous.Thought,
		c.CacheRead - previous.CacheRead, c.CacheWrite - previous.CacheWrite, c.Total - previous.Total}
	if min(d.Input, d.Output, d.Thought, d.CacheRead, d.CacheWrite) < 0 {
		return c
	}
	return d
}

// sessionCost is the total cost of a session.
type sessionCost struct {
	Amount   float64 `json:"amount"`
	Currency string  `json:"currency"`
}

// usageUpdate is the body of a usage_update.
type usageUpdate struct {
	Used int64        `json:"used"`
	Size int64        `json:"size"`
	Cost *sessionCost `json:"cost"`
}

// A usageBaseline holds the totals of a session that have been counted.
type usageBaseline struct {
	SessionID string      `json:"Session"`
	Tokens    tokenCounts `json:"Tokens,omitzero"`
	Cost      sessionCost `json:"Cost,omitzero"`
}

// pendingUsage merges the updates that have arrived since the last report.
type pendingUsage struct {
	mu     sync.Mutex
	latest usageUpdate
	// isShortfallReported means that the thread was told that its token counts are too low.
	isShortfallReported atomic.Bool
}

func (p *pendingUsage) applyUpdate(u usageUpdate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = usageUpdate{u.Used, u.Size, cmp.Or(u.Cost, p.latest.Cost)}
}

func (p *pendingUsage) takeLatest() (latest usageUpdate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	latest, p.latest = p.latest, usageUpdate{}
	return latest
}

// advanceTotals returns what a prompt has added to the session's totals, and updates b. A total that has fallen has restarted.
func (b *usageBaseline) advanceTotals(tokens tokenCounts, isPerPrompt bool, latest usageUpdate) postern.Usage {
	if tokens != (tokenCounts{}) && !isPerPrompt {
		tokens, b.Tokens = tokens.subtractCounts(b.Tokens), tokens
	}
	report := postern.Usage{InputTokens: tokens.Input, OutputTokens: tokens.Output, CacheReadTokens: tokens.CacheRead, CacheWriteTokens: tokens.CacheWrite,
		ContextTokens: latest.Used, ContextLimit: latest.Size}
	// Some agents count thoughts as output too, which their total shows.
	if tokens.Total != tokens.Input+tokens.Output+tokens.CacheRead+tokens.CacheWrite {
		report.OutputTokens += tokens.Thought
	}
	if total := latest.Cost; total != nil {
		increase := total.Amount
		if total.Currency == b.Cost.Currency && total.Amount >= b.Cost.Amount {
			increase -= b.Cost.Amount
		}
		// An agent that knows no price for its model reports zero.
		if currency, err := usage.NormalizeCurrency(total.Currency); err == nil && increase > 0 {
			report.Cost, report.Currency, b.Cost = increase, currency, *total
		}
	}
	return report
}

// reportUsage reports the usage of a prompt. encodedTokens is from its response, and may be empty.
func (s *session) reportUsage(ctx context.Context, thread *postern.Thread, encodedTokens json.RawMessage, promptedAt time.Time) {
	ctx = context.WithoutCancel(ctx)
	baseline := s.record.Usage
	if baseline.SessionID != s.id {
		baseline = usageBaseline{SessionID: s.id}
	}
	var tokens tokenCounts
	if json.Unmarshal(encodedTokens, &tokens) != nil {
		tokens = tokenCounts{}
	}
	if s.agent.profile.Name == "opencode" {
		tokens = s.completeOpenCodeTokens(ctx, thread, tokens, promptedAt)
	}
	previous := baseline
	report := baseline.advanceTotals(tokens, s.agent.profile.CountsTokensPerPrompt, s.usage.takeLatest())
	if baseline != previous { // before the report, so that a crash cannot count it twice
		s.record.Usage = baseline
		if err := s.saveRecord(ctx, thread); err != nil {
			s.agent.log.Warn("cannot store the session's usage totals", "error", err)
		}
	}
	if err := thread.ReportUsage(ctx, report); err != nil {
		s.agent.log.Warn("the agent's usage is not recorded", "error", err)
	}
}
