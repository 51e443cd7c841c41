package acpchan

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern"
)

func TestSessionTotalsAreCountedOnce(t *testing.T) {
	var baseline usageBaseline
	for _, step := range []struct {
		name     string
		tokens   tokenCounts
		cost     *sessionCost
		expected postern.Usage
	}{
		{"first", tokenCounts{Input: 100, Output: 10}, &sessionCost{0.5, "USD"}, postern.Usage{InputTokens: 100, OutputTokens: 10, Cost: 0.5, Currency: "USD"}},
		{"no report", tokenCounts{}, nil, postern.Usage{}},
		{"increase", tokenCounts{Input: 250, Output: 30}, &sessionCost{0.75, "USD"}, postern.Usage{InputTokens: 150, OutputTokens: 20, Cost: 0.25, Currency: "USD"}},
		{"no price", tokenCounts{Input: 260, Output: 30}, &sessionCost{0.75, "USD"}, postern.Usage{InputTokens: 10}},
		{"restart", tokenCounts{Input: 40, Output: 35, Total: 75}, &sessionCost{0.25, "USD"}, postern.Usage{InputTokens: 40, OutputTokens: 35, Cost: 0.25, Currency: "USD"}},
		{"thoughts within the output", tokenCounts{Input: 40, Output: 45, Thought: 4, Total: 85}, nil, postern.Usage{OutputTokens: 10}},
		{"thoughts apart", tokenCounts{Input: 40, Output: 55, Thought: 8, Total: 99}, &sessionCost{1, "<!here>"}, postern.Usage{OutputTokens: 14}},
	} {
		assert.Equal(t, step.expected, baseline.advanceTotals(step.tokens, false, usageUpdate{Cost: step.cost}), step.name)
	}
}
