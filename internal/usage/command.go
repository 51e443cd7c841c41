package usage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// maxListedRows bounds the response to "!usage DIMENSION".
const maxListedRows = 10

// FormatCount returns a non-negative count with thousands separators.
func FormatCount(count int64) string {
	if count < 1000 {
		return strconv.FormatInt(count, 10)
	}
	return fmt.Sprintf("%s,%03d", FormatCount(count/1000), count%1000)
}

// FormatMoney rounds amount to cents, or to two significant digits if it is below ten cents.
func FormatMoney(amount float64, currency string) string {
	decimals := 2
	for scaled := amount; scaled > 0 && scaled < 0.1; scaled *= 10 {
		decimals++
	}
	return strconv.FormatFloat(amount, 'f', decimals, 64) + " " + currency
}

// ConvertCosts returns the amounts of totals by currency. It is never nil.
func ConvertCosts(totals state.UsageTotals) map[string]float64 {
	costs := map[string]float64{}
	for currency, nanos := range totals.CostNanos {
		costs[currency] = ConvertFromNanos(nanos)
	}
	return costs
}

// FormatCost returns the known amounts, and says what is unknown.
func FormatCost(costs map[string]float64, unpricedTokens int64) string {
	var terms []string
	for _, currency := range slices.Sorted(maps.Keys(costs)) {
		terms = append(terms, FormatMoney(costs[currency], currency))
	}
	if len(terms) > 0 && unpricedTokens > 0 {
		terms = append(terms, "unknown for "+FormatCount(unpricedTokens)+" tokens")
	}
	return cmp.Or(strings.Join(terms, " + "), "unknown")
}

func formatTotals(totals state.UsageTotals) string {
	if totals.TurnCount == 0 && totals.CountTokens() == 0 && len(totals.CostNanos) == 0 {
		return "nothing reported"
	}
	return FormatCount(totals.CountTokens()) + " tokens, cost " + FormatCost(ConvertCosts(totals), totals.UnpricedTokens)
}

// HandleCommand runs "!usage", and returns its response. agent serves the call's thread.
// Only an owner, in their DM, may list the usage of others.
func (s *Service) HandleCommand(u *txn.UnitOfWork, call state.CommandCall, agent string) string {
	address, dimension := call.Address, strings.ToLower(call.Args)
	address.Agent = agent
	switch {
	case dimension == "":
		return s.describeConversation(u.Tx, address)
	case !slices.Contains(Dimensions, dimension):
		return fmt.Sprintf("There is no usage by %.40q. Say !usage, alone or with one of: %s.", call.Args, strings.Join(Dimensions, ", "))
	case !address.DM || !call.IsAdmin:
		return "Only an owner, in their DM, may list usage by " + dimension + ". !usage alone shows yours."
	}
	prefix := formatRollupKey(dimension, s.GetTime(u.Tx).UTC().Format(monthLayout), "")
	records := state.UsageRollups.List(u.Tx, prefix)
	slices.SortStableFunc(records, func(a, b sqlstore.Record[state.UsageTotals]) int {
		return cmp.Compare(b.Value.CountTokens(), a.Value.CountTokens())
	})
	lines := []string{fmt.Sprintf("This month (UTC), by %s: %d of %d", dimension, min(len(records), maxListedRows), len(records))}
	for _, record := range records[:min(len(records), maxListedRows)] {
		lines = append(lines, cmp.Or(record.Key[len(prefix):], ByTotal)+": "+formatTotals(record.Value))
	}
	return strings.Join(lines, "\n")
}

// describeConversation returns the usage and the budgets of the address's user and channel, and the usage of the thread's last turn.
func (s *Service) describeConversation(tx *sqlstore.Tx, address state.Address) string {
	var lines []string
	thread, _ := state.Threads.Get(tx, address.Partition())
	for _, turn := range []string{thread.Turn, thread.PreviousTurn} {
		if last, exists := state.TurnUsages.Get(tx, turn); exists && lines == nil {
			lines = []string{"Last turn here: " + formatTotals(last.Totals)}
			if last.ContextTokens > 0 && last.ContextLimit > 0 {
				lines[0] += fmt.Sprintf("; context %s of %s tokens", FormatCount(last.ContextTokens), FormatCount(last.ContextLimit))
			}
		}
	}
	if lines = append(lines, s.DescribeUser(tx, address.User)); !address.DM {
		lines = append(lines, s.describePeriods(tx, "This channel", ByChannel, address.Channel))
	}
	for _, b := range s.listBalances(tx, address) {
		line := "The " + b.formatName() + ": " + b.formatUse()
		if b.omitsUsage {
			line += ", without the turns whose cost is unknown"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// DescribeUser returns one line with the usage of user today and this month.
func (s *Service) DescribeUser(tx *sqlstore.Tx, user string) string {
	return s.describePeriods(tx, "You", ByUser, user)
}

func (s *Service) describePeriods(tx *sqlstore.Tx, label, dimension, id string) string {
	now := s.GetTime(tx).UTC()
	return fmt.Sprintf("%s today (UTC): %s. This month: %s.", label,
		formatTotals(loadRollup(tx, dimension, now.Format(dayLayout), id)), formatTotals(loadRollup(tx, dimension, now.Format(monthLayout), id)))
}
