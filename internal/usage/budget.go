package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/policy"
)

const (
	warningPercent = 80
	maxBudgetCost  = 1e9
	cardExpiry     = 24 * time.Hour
	// deniedCardInterval and failedCardInterval are the minimum times before another card.
	deniedCardInterval = time.Hour
	failedCardInterval = 10 * time.Minute
	// maxRecheckInterval bounds how long a waiting turn goes unchecked. The interval is a tenth of its wait so far.
	maxRecheckInterval = 30 * time.Second
)

// A Budget has the fields of postern.Budget.
type Budget struct {
	By, ID, Period string
	Tokens         int64
	Cost           float64
	Currency       string
}

// NormalizeID returns typed as usage is stored under it in a dimension.
func NormalizeID(dimension, typed string) (string, error) {
	switch {
	case !slices.Contains(Dimensions, dimension):
		return "", fmt.Errorf("unknown dimension %.40q: expected one of %s", dimension, strings.Join(Dimensions, ", "))
	case typed == "":
		return "", nil
	case dimension == ByTotal:
		return "", fmt.Errorf("the id %.80q needs a dimension: user, channel, agent or schedule", typed)
	case dimension == ByChannel:
		return jsonc.ID(jsonc.Channel, typed)
	case dimension == ByUser:
		return jsonc.ID(jsonc.Source, typed) // a person or a bot
	}
	return jsonc.Name(typed)
}

// NormalizeBudgets validates budgets, and returns them with defaults applied.
func NormalizeBudgets(budgets []Budget) (normalized []Budget, err error) {
	for i, b := range budgets {
		b.By = cmp.Or(b.By, ByTotal)
		switch b.ID, err = NormalizeID(b.By, b.ID); {
		case err != nil:
		case b.Period != "day" && b.Period != "month":
			err = fmt.Errorf(`invalid period %.40q: expected "day" or "month"`, b.Period)
		case b.Tokens > 0 && b.Tokens <= maxTotal && b.Cost == 0 && b.Currency == "":
		case b.Tokens == 0 && b.Cost <= maxBudgetCost && b.Cost >= 1/nanosPerUnit:
			b.Currency, err = NormalizeCurrency(cmp.Or(b.Currency, "USD"))
		default:
			err = fmt.Errorf(`expected either a positive "tokens" or a positive "cost" with its "currency"; got %d and %v`, b.Tokens, b.Cost)
		}
		if err == nil && slices.ContainsFunc(normalized, func(other Budget) bool { return other.ID == b.ID && other.isSameKind(b) }) {
			err = errors.New("an earlier budget limits the same usage")
		}
		if err != nil {
			return nil, fmt.Errorf("budgets[%d]: %w", i, err)
		}
		normalized = append(normalized, b)
	}
	return normalized, nil
}

func (b Budget) isSameKind(other Budget) bool {
	return b.By == other.By && b.Period == other.Period && b.Currency == other.Currency
}

// getLimit returns the limit in tokens, or in billionths of the currency.
func (b Budget) getLimit() int64 { return cmp.Or(b.Tokens, convertToNanos(b.Cost)) }

func (b Budget) formatAmount(amount int64) string {
	if b.Currency == "" {
		return FormatCount(amount) + " tokens"
	}
	return FormatMoney(ConvertFromNanos(amount), b.Currency)
}

// A balance is one budget of one id in the current period. Its ID is set even if the budget's applies to all.
type balance struct {
	Budget
	state.BudgetState
	// key contains the limit, so that a changed budget starts without warnings and extensions.
	key         string
	used, limit int64
	// omitsUsage is true for a budget in money while some usage has no cost in its currency.
	omitsUsage bool
	endsAt     time.Time
}

// listBalances returns the budgets that apply to a turn at address.
func (s *Service) listBalances(tx *sqlstore.Tx, address state.Address) (balances []balance) {
	now := s.GetTime(tx).UTC()
	for _, budget := range s.Budgets {
		id, ok := s.getID(address, budget.By)
		isOverride := func(other Budget) bool { return other.ID == id && other.isSameKind(budget) }
		if !ok || budget.ID != id && (budget.ID != "" || slices.ContainsFunc(s.Budgets, isOverride)) {
			continue
		}
		b, period := balance{Budget: budget, endsAt: getDayStart(now).AddDate(0, 0, 1)}, now.Format(dayLayout)
		if budget.Period == "month" {
			b.endsAt, period = getMonthStart(now).AddDate(0, 1, 0), now.Format(monthLayout)
		}
		totals := loadRollup(tx, budget.By, period, id)
		if b.used = totals.CountTokens(); budget.Currency != "" {
			b.used, b.omitsUsage = totals.CostNanos[budget.Currency], totals.UnpricedTokens > 0
			for currency := range totals.CostNanos {
				b.omitsUsage = b.omitsUsage || currency != budget.Currency
			}
		}
		b.ID, b.key = id, fmt.Sprint(formatRollupKey(budget.By, period, id), "/", budget.getLimit(), budget.Currency)
		b.BudgetState, _ = state.BudgetStates.Get(tx, b.key)
		b.limit = cmp.Or(b.ExtendedLimit, budget.getLimit())
		balances = append(balances, b)
	}
	return balances
}

func (s *Service) saveState(tx *sqlstore.Tx, b balance) {
	state.BudgetStates.Set(tx, b.key, b.BudgetState, max(b.endsAt.Sub(s.GetTime(tx)), 0)+time.Hour)
}

// formatName returns a phrase such as "daily budget of the user U01".
func (b balance) formatName() string {
	name := map[string]string{"day": "daily", "month": "monthly"}[b.Period] + " budget"
	if b.By == ByTotal {
		return "total " + name
	}
	return name + " of the " + b.By + " " + b.ID
}

func (b balance) formatUse() string { return b.formatAmount(b.used) + " of " + b.formatAmount(b.limit) }

func (b balance) formatEnd() string { return b.endsAt.Format("2006-01-02 15:04 MST") }

func (b balance) newEntry(address state.Address, outcome string) txn.Entry {
	return txn.NewEntry(audit.Budget, address, audit.Data{Name: b.formatName(), Outcome: outcome, Reason: b.formatUse()})
}

// warnOwner notifies the first owner, once in each period, of each budget that is nearly used or that omits usage.
func (s *Service) warnOwner(u *txn.UnitOfWork, address state.Address) {
	owner := s.Rules.Cached().Owner()
	if owner == "" {
		return
	}
	for _, b := range s.listBalances(u.Tx, address) {
		if !b.IsWarned && float64(b.used)*100 >= float64(b.limit)*warningPercent {
			b.IsWarned = true
			s.saveState(u.Tx, b)
			u.Record(b.newEntry(address, "nearly used"))
			s.Delivery.NotifyUser(u, owner, "usage/warning/"+b.key, "The %s has reached %d%%: %s. At the limit, new turns wait until %s.", b.formatName(), warningPercent, b.formatUse(), b.formatEnd())
		}
		if !b.IsUnpricedReported && b.omitsUsage {
			b.IsUnpricedReported = true
			s.saveState(u.Tx, b)
			s.Delivery.NotifyUser(u, owner, "usage/unpriced/"+b.key, "The %s cannot count some turns, since the agent reports no cost in %s for them. A budget in tokens would limit them.", b.formatName(), b.Currency)
		}
	}
}

// CheckBudgets returns how to delay the turn on message if one of its budgets is used up, and otherwise nil.
// It then notifies the thread, and asks an owner for an extension. Without budgets it does not use the store.
func (s *Service) CheckBudgets(ctx context.Context, message state.InboxMessage) (delay *outbox.Outcome, err error) {
	if len(s.Budgets) == 0 {
		return nil, nil
	}
	address, receivedAt := message.Address, time.UnixMicro(message.ReceivedAt)
	isExhausted := func(b balance) bool { return b.used >= b.limit }
	if mustWait, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) bool { return slices.ContainsFunc(s.listBalances(tx, address), isExhausted) }); !mustWait || err != nil {
		return nil, err
	}
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		balances, now := s.listBalances(u.Tx, address), s.GetTime(u.Tx)
		index := slices.IndexFunc(balances, isExhausted)
		if delay = nil; index < 0 {
			return nil
		}
		b := balances[index]
		delay = &outbox.Outcome{Reason: "the " + b.formatName() + " is used up", After: min(max(now.Sub(receivedAt)/10, time.Second), maxRecheckInterval)}
		if key := "usage/wait/" + address.Turn; !state.IsHandled(u.Tx, key) {
			state.Handled.Set(u.Tx, key, true, 2*state.ThreadRetention)
			u.Record(b.newEntry(address, "used up"))
			s.Delivery.Notify(u, address, key, "The %s is used up. This turn is kept, and runs once an owner extends the budget, or at %s.", b.formatName(), b.formatEnd())
		}
		if isAsking := b.Requester != "" && u.IsAlive(b.Requester); isAsking || now.Before(b.NextRequestAt) || b.IsDenied && receivedAt.Before(b.NextRequestAt) {
			return nil
		}
		b.Requester = s.Txn.OwnerID()
		s.saveState(u.Tx, b)
		u.OnCommit(func() { s.Tasks.Go(func(ctx context.Context) { s.requestExtension(ctx, b, b.endsAt.Sub(now)) }) })
		return nil
	})
	return delay, err
}

// requestExtension shows a card for at most timeout, and stores its result. No rule can approve it.
func (s *Service) requestExtension(ctx context.Context, b balance, timeout time.Duration) {
	cardCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	newLimit := min(b.used+b.getLimit(), maxTotal)
	action := policy.Action{Tool: approvals.ToolExtendBudget, Text: fmt.Sprintf("Raise the %s to %s, until %s.\nUsed: %s.", b.formatName(), b.formatAmount(newLimit), b.formatEnd(), b.formatUse())}
	votes, err := s.Approvals.CollectVotes(cardCtx, action, "", policy.Decision{Effect: policy.RequireApproval, Matched: true, Expiry: cardExpiry, Reason: "turns wait for this budget"})
	notApproved, _ := errors.AsType[*approvals.NotApprovedError](err)
	isFailed := err != nil && cardCtx.Err() == nil && (notApproved == nil || notApproved.Outcome != state.OutcomeExpired)
	if isFailed {
		s.Log.Warn("cannot ask for an extension of the "+b.formatName(), "error", err)
	}
	for {
		storeErr := s.Txn.Run(context.WithoutCancel(ctx), func(u *txn.UnitOfWork) error {
			u.AllowJournalFailure() // the approval is journaled already
			current, now := b, s.GetTime(u.Tx)
			current.BudgetState, _ = state.BudgetStates.Get(u.Tx, b.key)
			switch current.Requester, current.IsDenied = "", false; {
			case isFailed:
				current.NextRequestAt = now.Add(failedCardInterval)
			case err != nil:
			case votes[len(votes)-1].Allow:
				current.ExtendedLimit, current.limit = newLimit, newLimit
				u.Record(current.newEntry(state.Address{User: votes[len(votes)-1].ID}, "extended"))
			default:
				current.NextRequestAt, current.IsDenied = now.Add(deniedCardInterval), true
			}
			s.saveState(u.Tx, current)
			return nil
		})
		// While this process is the stored Requester, no other asks.
		if storeErr == nil || background.WaitOrPoll(ctx, nil) != nil {
			return
		}
	}
}
