package console

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/usage"
)

// A metricWriter writes one metric. samples alternate between labels and a value.
type metricWriter func(kind, name, help string, samples ...any)

// writeUsageMetrics writes the usage of this month: its total and, if includeIDs is set, each dimension.
func (s *Server) writeUsageMetrics(ctx context.Context, writeMetric metricWriter, includeIDs bool) error {
	var tokens, unpricedTokens, costs []any
	for _, dimension := range usage.Dimensions {
		if dimension != usage.ByTotal && !includeIDs {
			continue
		}
		report, err := s.home.Bridge.Usage(ctx, postern.UsageQuery{By: dimension})
		if err != nil {
			return err
		}
		for _, row := range report.Rows {
			labels := fmt.Sprintf("by=%q,id=%q", dimension, row.ID)
			tokens, unpricedTokens = append(tokens, "{"+labels+"}", row.Tokens), append(unpricedTokens, "{"+labels+"}", row.UnpricedTokens)
			for _, currency := range slices.Sorted(maps.Keys(row.Cost)) {
				costs = append(costs, fmt.Sprintf("{%s,currency=%q}", labels, currency), row.Cost[currency])
			}
		}
	}
	writeMetric("counter", "usage_tokens_total", "Tokens that agents reported on all hosts. It restarts each month.", tokens...)
	writeMetric("counter", "usage_unpriced_tokens_total", "Those of them whose cost is unknown.", unpricedTokens...)
	writeMetric("counter", "usage_cost_total", "The known cost. It restarts each month.", costs...)
	return nil
}
