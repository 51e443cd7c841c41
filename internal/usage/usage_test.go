package usage

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/store/sqlite"
)

func newService(t *testing.T, now *time.Time) *Service {
	directory, firewall := t.TempDir(), gate.NewFirewall()
	db, err := sqlite.Open(t.Context(), filepath.Join(directory, "db"))
	require.NoError(t, err)
	recorder, err := txn.NewRecorder(func() (txn.Journal, error) {
		writer, err := journal.Open(filepath.Join(directory, "journal"), journal.Options{})
		return txn.FileJournal{Writer: writer}, err
	}, firewall)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = recorder.Close(), db.Close() })
	rules, err := config.NewRules(nil, nil)
	require.NoError(t, err)
	manager := txn.NewManager((*sqlstore.DB)(db), recorder, func() string { return "" }, slog.Default())
	delivery.New(delivery.Config{Txn: manager})
	return &Service{Txn: manager, Rules: config.NewStaticLoader("", rules), GetProfileName: func() string { return "" }, GetTime: func(*sqlstore.Tx) time.Time { return *now }}
}

func TestReportsAndBudgetsFollowDaysAndMonths(t *testing.T) {
	now := time.Date(2029, 12, 30, 23, 59, 0, 0, time.UTC)
	s, address := newService(t, &now), state.Address{User: "U1", Channel: "C1"}
	for index := range 4 { // 1, 10, 100 and 1000 tokens, on December 30 to January 2
		address.Turn, now = fmt.Sprint("turn", index), time.Date(2029, 12, 30+index, 23, 59, 0, 0, time.UTC)
		for _, report := range []Report{{InputTokens: []int64{1, 10, 100, 1000}[index]}, {ContextTokens: 5}} {
			require.NoError(t, s.Record(t.Context(), address, report))
		}
	}
	for since, expected := range map[time.Time][2]int64{
		{}: {1100, 2}, time.Unix(1, 0): {1111, 4}, now.AddDate(0, 0, -2): {1110, 3}, now: {1000, 1},
	} {
		_, rows, err := s.Summarize(t.Context(), Query{By: ByUser, Since: since})
		require.NoError(t, err)
		require.Len(t, rows, 1)
		assert.Equal(t, expected, [2]int64{rows[0].CountTokens(), rows[0].TurnCount}, since)
	}
	_, days, err := s.Summarize(t.Context(), Query{By: ByDay})
	require.NoError(t, err)
	require.Len(t, days, 2)
	assert.Equal(t, []any{"2030-01-01", int64(100)}, []any{days[0].ID, days[0].CountTokens()})

	s.Budgets = []Budget{{By: ByChannel, Period: "day", Tokens: 1}, {By: ByAgent, ID: "default", Period: "month", Tokens: 1}, {By: BySchedule, Period: "day", Tokens: 1}}
	for _, expected := range [][]int64{{1000, 1100}, {0, 1100}} {
		balances, err := state.View(t.Context(), s.Txn.DB, func(tx *sqlstore.Tx) []balance { return s.listBalances(tx, address) })
		require.NoError(t, err)
		require.Len(t, balances, 2)
		assert.Equal(t, expected, []int64{balances[0].used, balances[1].used})
		now = now.Add(time.Minute)
	}
}

func TestReportReadsEveryPage(t *testing.T) {
	now := time.Now()
	s := newService(t, &now)
	require.NoError(t, s.Txn.DB.Update(t.Context(), func(tx *sqlstore.Tx) error {
		for index := range 2*pageSize + 1 {
			state.UsageRollups.Set(tx, formatRollupKey(BySchedule, now.UTC().Format(monthLayout), fmt.Sprint(index)), state.UsageTotals{TurnCount: 1}, 0)
		}
		return nil
	}))
	_, rows, err := s.Summarize(t.Context(), Query{By: BySchedule})
	require.NoError(t, err)
	assert.Len(t, rows, 2*pageSize+1)
}

func TestSmallCostIsNotShownAsZero(t *testing.T) {
	assert.Equal(t, "0.00 EUR + 0.000042 USD", FormatCost(map[string]float64{"USD": 0.000042, "EUR": 0}, 0))
}
