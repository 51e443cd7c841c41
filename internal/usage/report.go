package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
)

// ByDay is the dimension of a report that has the total of each day.
const ByDay = "day"

// pageSize is the number of rows that one transaction reads, so that a report delays no turn.
const pageSize = 1000

// ErrInvalidQuery is wrapped by every error about a Query.
var ErrInvalidQuery = errors.New("invalid usage query")

// A Query has the fields of postern.UsageQuery.
type Query struct {
	By, ID string
	Since  time.Time
}

// A Row is the usage of one id.
type Row struct {
	ID string
	state.UsageTotals
}

func getDayStart(t time.Time) time.Time { return t.UTC().Truncate(24 * time.Hour) }

func getMonthStart(t time.Time) time.Time { return getDayStart(t).AddDate(0, 0, 1-t.UTC().Day()) }

// Summarize returns the first day that it covers, and a row for each id with usage since then. Rows
// are sorted by tokens, most first, or by day for ByDay.
func (s *Service) Summarize(ctx context.Context, q Query) (since time.Time, rows []Row, err error) {
	dimension := cmp.Or(q.By, ByTotal)
	if q.By == ByDay {
		dimension = ByTotal
	}
	if q.ID, err = NormalizeID(dimension, q.ID); err != nil {
		return since, nil, fmt.Errorf("%w: %w", ErrInvalidQuery, err)
	}
	var now, firstMonth time.Time
	if err := s.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error {
		now, firstMonth = s.GetTime(tx), s.GetTime(tx)
		for _, record := range state.UsageRollups.ListPage(tx, ByTotal+"/", "", 1) {
			firstMonth, err = time.Parse(monthLayout, strings.TrimPrefix(record.Key, ByTotal+"/")[:len(monthLayout)])
		}
		return err
	}); err != nil {
		return since, nil, err
	}
	if since = getDayStart(q.Since); q.Since.IsZero() {
		since = getMonthStart(now)
	}
	totals := map[string]state.UsageTotals{}
	for start := slices.MaxFunc([]time.Time{since, getMonthStart(firstMonth)}, time.Time.Compare); !start.After(now); {
		period, next := start.Format(dayLayout), start.AddDate(0, 0, 1)
		if start.Day() == 1 && q.By != ByDay {
			period, next = start.Format(monthLayout), start.AddDate(0, 1, 0)
		}
		if err := s.scanPeriod(ctx, dimension, period, q.ID, func(id string, row state.UsageTotals) {
			if q.By == ByDay {
				id = period
			}
			totals[id] = AddTotals(totals[id], row)
		}); err != nil {
			return since, nil, err
		}
		start = next
	}
	for id, sum := range totals {
		rows = append(rows, Row{id, sum})
	}
	slices.SortFunc(rows, func(a, b Row) int {
		if q.By != ByDay && a.CountTokens() != b.CountTokens() {
			return cmp.Compare(b.CountTokens(), a.CountTokens())
		}
		return cmp.Compare(a.ID, b.ID)
	})
	return since, rows, nil
}

// scanPeriod visits the rows of a dimension in one period: all, or that of onlyID.
func (s *Service) scanPeriod(ctx context.Context, dimension, period, onlyID string, visit func(id string, row state.UsageTotals)) error {
	prefix := formatRollupKey(dimension, period, "")
	if onlyID != "" {
		row, exists, err := state.Load(ctx, s.Txn.DB, state.UsageRollups, prefix+onlyID)
		if exists {
			visit(onlyID, row)
		}
		return err
	}
	for after := ""; ; {
		records, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []sqlstore.Record[state.UsageTotals] {
			return state.UsageRollups.ListPage(tx, prefix, after, pageSize)
		})
		for _, record := range records {
			visit(record.Key[len(prefix):], record.Value)
		}
		if err != nil || len(records) < pageSize {
			return err
		}
		after = records[pageSize-1].Key
	}
}
