package delivery

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// budgetTTL is how long an unused budget stays in the store.
const budgetTTL = 10 * time.Minute

// A BudgetStore shares the scheduler's budgets through the database.
type BudgetStore struct {
	DB *sqlstore.DB
	// HasPeers reports whether another process serves the same Slack app.
	HasPeers func() bool
}

// IsShared implements ratelimit.Store.
func (s BudgetStore) IsShared() bool { return s.HasPeers() }

// UpdateBudget implements ratelimit.Store. It uses the database's clock, which all hosts share.
func (s BudgetStore) UpdateBudget(ctx context.Context, key string, update func(*ratelimit.Budget, time.Time)) error {
	return s.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		stored, _ := state.RateBudgets.Get(tx, key)
		updated, _ := state.RateBudgets.Get(tx, key)
		if update(&updated, tx.Now()); !reflect.DeepEqual(stored, updated) {
			state.RateBudgets.Set(tx, key, updated, budgetTTL+max(updated.FullAt.Sub(tx.Now()), 0))
		}
		return nil
	})
}

// getPriority returns the priority of a message. Reactions and session statuses
// have methods of their own, so they compete with no other kind of message.
func getPriority(kind state.MessageKind, key string) ratelimit.Priority {
	switch {
	case state.IsProgressKey(key):
		return ratelimit.Draft
	case kind == state.KindNotice:
		return ratelimit.Control
	}
	return ratelimit.Final
}

// prepayAttempt takes the token for a queued message before its attempt is
// journaled, so that waiting for a rate limit adds no entries.
func (s *Service) prepayAttempt(ctx context.Context, claim *outbox.Claim, kind state.MessageKind, part slackio.Part) error {
	call := ratelimit.Call{Method: part.Method(claim.Receipt), Channel: part.Channel, ID: claim.Key, Priority: getPriority(kind, claim.Key)}
	if call.Method == "" {
		return nil
	}
	if wait := s.Scheduler.Acquire(ctx, call); wait > 0 {
		return outbox.RetryAfter(errors.New(call.Method+": waiting for Slack's rate limit"), wait)
	}
	s.Scheduler.MarkPrepaid(call)
	return nil
}
