// Package usage stores what agents report of their tokens and cost, and enforces budgets on it.
//
// Each report is added to its turn, and to one row for the day and one for the
// month in each dimension, so that no check and no report reads turns.
package usage

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// The dimensions of usage. ByTotal has one row, with the empty id.
const (
	ByTotal    = "total"
	ByUser     = "user"
	ByChannel  = "channel"
	ByAgent    = "agent"
	BySchedule = "schedule"
)

// Dimensions lists them all.
var Dimensions = []string{ByTotal, ByUser, ByChannel, ByAgent, BySchedule}

const (
	nanosPerUnit = 1e9
	// maxReportTokens and maxReportCost bound one report, so that each value is exact in JSON.
	maxReportTokens = 1e12
	maxReportCost   = 1e6
	// maxTotal is where a sum saturates, so that adding four does not overflow.
	maxTotal = math.MaxInt64 / 4

	dayLayout   = time.DateOnly
	monthLayout = "2006-01"
)

// A Service records usage and enforces budgets. All fields but Budgets are required.
type Service struct {
	Txn       *txn.Manager
	Delivery  *delivery.Service
	Approvals *approvals.Service
	Rules     config.Source
	Tasks     *background.Tasks
	Log       *slog.Logger
	// Budgets come from NormalizeBudgets.
	Budgets []Budget
	// GetProfileName returns the name of a home's only agent, or "".
	GetProfileName func() string
	// GetTime returns the time that all hosts share: (*sqlstore.Tx).Now.
	GetTime func(*sqlstore.Tx) time.Time
}

// A Report has the fields of postern.Usage.
type Report struct {
	InputTokens, OutputTokens, CacheReadTokens, CacheWriteTokens int64
	ContextTokens, ContextLimit                                  int64
	Cost                                                         float64
	Currency                                                     string
}

var currencyPattern = regexp.MustCompile(`^[A-Z][A-Z0-9_-]*$`)

// NormalizeCurrency returns typed in upper case, or an error if it is no code or name of a unit.
func NormalizeCurrency(typed string) (string, error) {
	if currency := strings.ToUpper(typed); len(currency) <= 16 && currencyPattern.MatchString(currency) {
		return currency, nil
	}
	return "", fmt.Errorf(`invalid currency %.40q: expected a code such as "USD"`, typed)
}

func convertToNanos(amount float64) int64 { return int64(math.Round(amount * nanosPerUnit)) }

// ConvertFromNanos returns the amount in units of its currency.
func ConvertFromNanos(nanos int64) float64 { return float64(nanos) / nanosPerUnit }

// newEntryData validates r, and returns it as the journal keeps it.
func newEntryData(r Report) (data audit.Usage, err error) {
	for _, count := range []int64{r.InputTokens, r.OutputTokens, r.CacheReadTokens, r.CacheWriteTokens, r.ContextTokens, r.ContextLimit} {
		if count < 0 || count > maxReportTokens {
			return data, fmt.Errorf("invalid token count %d: expected 0 to %d", count, int64(maxReportTokens))
		}
	}
	if !(r.Cost >= 0 && r.Cost <= maxReportCost) {
		return data, fmt.Errorf("invalid cost %v: expected 0 to %d", r.Cost, int64(maxReportCost))
	}
	data = audit.Usage{InputTokens: r.InputTokens, OutputTokens: r.OutputTokens, CacheReadTokens: r.CacheReadTokens, CacheWriteTokens: r.CacheWriteTokens,
		ContextTokens: r.ContextTokens, ContextLimit: r.ContextLimit, CostNanos: convertToNanos(r.Cost)}
	if r.Currency != "" || r.Cost != 0 {
		data.Currency, err = NormalizeCurrency(r.Currency)
	}
	return data, err
}

func convertToTotals(data audit.Usage) state.UsageTotals {
	totals := state.UsageTotals{InputTokens: data.InputTokens, OutputTokens: data.OutputTokens, CacheReadTokens: data.CacheReadTokens, CacheWriteTokens: data.CacheWriteTokens}
	if data.Currency == "" {
		totals.UnpricedTokens = totals.CountTokens()
	} else {
		totals.CostNanos = map[string]int64{data.Currency: data.CostNanos}
	}
	return totals
}

// AddTotals returns the sum of a and b. It modifies neither.
func AddTotals(a, b state.UsageTotals) state.UsageTotals {
	add := func(x, y int64) int64 { return min(x+y, maxTotal) }
	sum := state.UsageTotals{TurnCount: add(a.TurnCount, b.TurnCount), InputTokens: add(a.InputTokens, b.InputTokens), OutputTokens: add(a.OutputTokens, b.OutputTokens),
		CacheReadTokens: add(a.CacheReadTokens, b.CacheReadTokens), CacheWriteTokens: add(a.CacheWriteTokens, b.CacheWriteTokens),
		UnpricedTokens: add(a.UnpricedTokens, b.UnpricedTokens), CostNanos: map[string]int64{}}
	maps.Copy(sum.CostNanos, a.CostNanos)
	for currency, nanos := range b.CostNanos {
		sum.CostNanos[currency] = add(sum.CostNanos[currency], nanos)
	}
	return sum
}

// getID returns the id under which a turn at address counts in a dimension. ok is false if it counts under none.
func (s *Service) getID(address state.Address, dimension string) (id string, ok bool) {
	switch dimension {
	case ByUser:
		id = address.User
	case ByChannel:
		id = address.Channel
	case ByAgent:
		id = cmp.Or(address.Agent, strings.ToLower(s.GetProfileName()), "default")
	case BySchedule:
		id = address.Schedule
	}
	return id, id != "" || dimension == ByTotal
}

func formatRollupKey(dimension, period, id string) string { return dimension + "/" + period + "/" + id }

func loadRollup(tx *sqlstore.Tx, dimension, period, id string) state.UsageTotals {
	totals, _ := state.UsageRollups.Get(tx, formatRollupKey(dimension, period, id))
	return totals
}

// Record adds a report to the turn at address. It records what has been spent, so it works after
// the turn has ended and while the journal cannot be written. The zero Report stores nothing.
func (s *Service) Record(ctx context.Context, address state.Address, r Report) error {
	data, err := newEntryData(r)
	if err != nil || r == (Report{}) {
		return err
	}
	return s.Txn.Run(context.WithoutCancel(ctx), func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		u.Record(txn.NewEntry(audit.UsageReport, address, audit.Data{Usage: &data}))
		now, increment := s.GetTime(u.Tx).UTC(), convertToTotals(data)
		turn, isCounted := state.TurnUsages.Get(u.Tx, address.Turn)
		if !isCounted {
			increment.TurnCount = 1
		}
		state.TurnUsages.Set(u.Tx, address.Turn, state.TurnUsage{Totals: AddTotals(turn.Totals, increment),
			ContextTokens: cmp.Or(r.ContextTokens, turn.ContextTokens), ContextLimit: cmp.Or(r.ContextLimit, turn.ContextLimit)}, state.TurnUsageRetention)
		for _, dimension := range Dimensions {
			if id, ok := s.getID(address, dimension); ok {
				for _, period := range []string{now.Format(dayLayout), now.Format(monthLayout)} {
					state.UsageRollups.Set(u.Tx, formatRollupKey(dimension, period, id), AddTotals(loadRollup(u.Tx, dimension, period, id), increment), 0)
				}
			}
		}
		s.warnOwner(u, address)
		return nil
	})
}
