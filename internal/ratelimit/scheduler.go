// Package ratelimit schedules every call to Slack's Web API.
//
// Each method has a [Budget], and so do the posts of each channel. Calls that
// must be made are not delayed until Slack responds with 429, and are paced in
// order of [Priority] from then on. Optional calls always stay within the
// documented limit, and leave tokens for the others, so that they cause no 429.
//
// A delayed call is told how long to wait and keeps its position, so a message
// can wait in the outbox, where it can still be replaced or withdrawn. A thread
// has one message at a time in the queue, which gives threads equal shares.
package ratelimit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// The methods whose budgets other packages use.
const (
	MethodPost           = "chat.postMessage"
	MethodUpdate         = "chat.update"
	MethodAddReaction    = "reactions.add"
	MethodRemoveReaction = "reactions.remove"
)

const (
	// prepaidTTL is how long a token that was taken in advance stays valid.
	prepaidTTL = 5 * time.Second
	// maxIdleEntries is the size beyond which full budgets and expired tokens are discarded.
	maxIdleEntries = 4096
)

// A Call is one request to Slack.
type Call struct {
	Method string
	// Channel matters only for MethodPost.
	Channel string
	// ID identifies the caller across its attempts.
	ID       string
	Priority Priority
}

func (c Call) isOptional() bool { return c.Priority == Draft || c.Priority == CatchUp }

func (c Call) getBudgetKey() string {
	if c.Method == MethodPost {
		return c.Method + "/" + c.Channel
	}
	return c.Method
}

// A Store shares budgets between processes.
type Store interface {
	// IsShared reports whether another process uses the same token.
	IsShared() bool
	// UpdateBudget applies update to a stored budget atomically. update may run more than once.
	UpdateBudget(ctx context.Context, key string, update func(b *Budget, now time.Time)) error
}

// A Scheduler holds the budgets of one bot token. It is safe for concurrent use.
type Scheduler struct {
	store Store

	mu      sync.Mutex
	budgets map[string]*Budget      // while shared, the use that is not in the store yet
	prepaid map[[2]string]time.Time // expiries, by budget key and caller
}

// New returns a Scheduler with full budgets in memory.
func New() *Scheduler {
	return &Scheduler{budgets: map[string]*Budget{}, prepaid: map[[2]string]time.Time{}}
}

// SetStore shares the budgets through store. Call it before any other method.
func (s *Scheduler) SetStore(store Store) { s.store = store }

// getLocalBudget needs mu.
func (s *Scheduler) getLocalBudget(key string, now time.Time) *Budget {
	b := s.budgets[key]
	if b == nil {
		if len(s.budgets) >= maxIdleEntries {
			maps.DeleteFunc(s.budgets, func(_ string, b *Budget) bool { return now.Sub(b.FullAt) > reservationTTL })
		}
		b = new(Budget)
		s.budgets[key] = b
	}
	return b
}

// updateBudget applies update to the call's budget. While budgets are shared it
// uses the store, except that a call for which skipsStore is true saves that
// commit until this process has seen a 429. If the store fails it uses memory.
func (s *Scheduler) updateBudget(ctx context.Context, call Call, skipsStore bool, update func(*Budget, time.Time)) {
	key, now := call.getBudgetKey(), time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	local := s.getLocalBudget(key, now)
	if s.store != nil && s.store.IsShared() && (!skipsStore || local.IsPaced) {
		debt, isPaced := max(local.FullAt.Sub(now), 0), false
		local.FullAt = now
		s.mu.Unlock()
		err := s.store.UpdateBudget(context.WithoutCancel(ctx), key, func(b *Budget, now time.Time) {
			if debt > 0 {
				b.addDebt(now, getLimit(call.Method), debt)
			}
			update(b, now)
			isPaced = b.IsPaced
		})
		s.mu.Lock()
		if err == nil {
			local.IsPaced = isPaced
			return
		}
		local.FullAt = now.Add(debt)
	}
	update(local, now)
}

// Acquire returns zero if call may be made now. Otherwise it returns how long to
// wait before asking again with the same ID.
func (s *Scheduler) Acquire(ctx context.Context, call Call) (wait time.Duration) {
	if s.takePrepaid(call) {
		return 0
	}
	s.updateBudget(ctx, call, call.Method == MethodPost && !call.isOptional(), func(b *Budget, now time.Time) { wait = b.acquireToken(now, call) })
	return wait
}

// Wait blocks until call may be made, or returns the error of ctx.
func (s *Scheduler) Wait(ctx context.Context, call Call) error {
	for ctx.Err() == nil {
		wait := s.Acquire(ctx, call)
		if wait == 0 {
			return nil
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			s.Release(ctx, call)
		}
	}
	return ctx.Err()
}

// TryAcquireSpare takes a token for an optional call if one is spare now. It never queues the call.
func (s *Scheduler) TryAcquireSpare(ctx context.Context, call Call) (ok bool) {
	s.updateBudget(ctx, call, false, func(b *Budget, now time.Time) {
		if ok = b.hasSpareToken(now, call); ok {
			b.grantCall(now, getLimit(call.Method), unpacedCost)
		}
	})
	return ok
}

// HasSpare reports whether TryAcquireSpare would succeed.
func (s *Scheduler) HasSpare(ctx context.Context, call Call) (ok bool) {
	s.updateBudget(ctx, call, false, func(b *Budget, now time.Time) { ok = b.hasSpareToken(now, call) })
	return ok
}

// Reserve keeps optional calls from using one token until Release, and reports
// whether one was available. Calling it again renews the reservation.
func (s *Scheduler) Reserve(ctx context.Context, call Call) (ok bool) {
	s.updateBudget(ctx, call, false, func(b *Budget, now time.Time) { ok = b.reserveToken(now, call) })
	return ok
}

// Release gives up the reservation and the queue position of call.ID.
func (s *Scheduler) Release(ctx context.Context, call Call) {
	s.updateBudget(ctx, call, false, func(b *Budget, _ time.Time) {
		delete(b.Reservations, call.ID)
		b.Waiters = slices.DeleteFunc(b.Waiters, func(w Waiter) bool { return w.ID == call.ID })
	})
}

// ReportRateLimit records that Slack responded to call with 429.
func (s *Scheduler) ReportRateLimit(ctx context.Context, call Call, retryAfter time.Duration) {
	s.mu.Lock()
	isPaced := s.getLocalBudget(call.getBudgetKey(), time.Now()).IsPaced
	s.mu.Unlock()
	s.updateBudget(ctx, call, false, func(b *Budget, now time.Time) { b.recordRateLimit(now, call.Method, retryAfter, isPaced) })
}

// MarkPrepaid lets the next Acquire of call, in this process, use a token that the caller has already taken.
func (s *Scheduler) MarkPrepaid(call Call) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.prepaid) >= maxIdleEntries {
		maps.DeleteFunc(s.prepaid, func(_ [2]string, expiresAt time.Time) bool { return now.After(expiresAt) })
	}
	s.prepaid[[2]string{call.getBudgetKey(), call.ID}] = now.Add(prepaidTTL)
}

func (s *Scheduler) takePrepaid(call Call) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.prepaid) == 0 {
		return false
	}
	key := [2]string{call.getBudgetKey(), call.ID}
	expiresAt := s.prepaid[key]
	delete(s.prepaid, key)
	return time.Now().Before(expiresAt)
}

type priorityKey struct{}

// WithPriority sets the priority of the calls that are made with the returned context.
func WithPriority(ctx context.Context, priority Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, priority)
}

// GetPriority returns the priority from WithPriority, or LiveRead.
func GetPriority(ctx context.Context) Priority {
	if priority, ok := ctx.Value(priorityKey{}).(Priority); ok {
		return priority
	}
	return LiveRead
}

// A Handle gives access to a client's Scheduler. slackio.Client embeds one, which adds nothing to its public API.
type Handle struct{ scheduler *Scheduler }

// NewHandle returns a Handle with a new Scheduler.
func NewHandle() Handle { return Handle{New()} }

func (h Handle) getScheduler() *Scheduler { return h.scheduler }

// Of returns the Scheduler of a *slackio.Client.
func Of(client interface{ getScheduler() *Scheduler }) *Scheduler { return client.getScheduler() }
