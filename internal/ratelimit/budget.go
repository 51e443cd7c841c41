package ratelimit

import (
	"maps"
	"slices"
	"time"
)

// A Priority orders the calls that wait for one budget. Lower values go first.
type Priority int

// The priorities. Draft and CatchUp are optional: they stay within Slack's
// documented limit. The others are delayed only after Slack has responded with 429.
const (
	Control  Priority = iota // cards and notices
	Final                    // complete replies
	LiveRead                 // reads for a running turn
	Draft                    // drafts and progress
	CatchUp                  // scans for missed messages
)

const (
	// agingStep is how much longer a call may wait than one of the next higher
	// priority before it goes first, so that none starves.
	agingStep = time.Minute
	// maxPollInterval bounds a wait, since the calls ahead may be withdrawn.
	maxPollInterval = 5 * time.Second
	// waiterGrace is how long a waiter keeps its position after it was due to return.
	waiterGrace = 2 * time.Second
	// reservationTTL frees the reservation of a process that died.
	reservationTTL = 2 * time.Minute
	// unpacedCost is what a call takes from the bucket before any 429. Optional calls
	// then keep the total under 80% of the rate, which with a burst of 20% fits in a
	// fixed window as well as in a token bucket.
	unpacedCost = 1.3
	// A 429 in response to one of the first stableGrantCount paced calls halves the rate,
	// at most maxSlowdown times. That many calls without one double it again.
	stableGrantCount = 10
	maxSlowdown      = 2
)

// A limit is Slack's documented rate for a method, with an estimate of its burst.
type limit struct {
	interval time.Duration
	burst    int
}

func getLimit(method string) limit {
	perMinute := 50 // tier 3
	switch method {
	case MethodPost:
		return limit{time.Second, 3}
	case "conversations.list", "pins.add", "pins.list", "pins.remove", MethodRemoveReaction, "usergroups.users.list", "auth.teams.list":
		perMinute = 20
	case "chat.postEphemeral", "conversations.members", "files.completeUploadExternal", "files.getUploadURLExternal", "files.info", "users.info", "views.open", "views.publish", "auth.test":
		perMinute = 100
	}
	return limit{time.Minute / time.Duration(perMinute), perMinute / 5}
}

// A Budget is the token bucket and the queue of one method, or of posts in one
// channel. The zero value is full. It is stored while processes share it.
type Budget struct {
	// FullAt is when the bucket holds its whole burst again.
	FullAt       time.Time `json:"fullAt"`
	BlockedUntil time.Time `json:"blockedUntil,omitzero"`
	// IsPaced is true from a 429 until the bucket is full again. Every call then needs a token.
	IsPaced bool `json:"paced,omitzero"`
	// Slowdown is how many times the rate is halved.
	Slowdown   int `json:"slowdown,omitzero"`
	GrantCount int `json:"grants,omitzero"` // since the last 429, or since Slowdown last changed
	// Waiters are in the order in which they are served.
	Waiters []Waiter `json:"waiters,omitempty"`
	// Reservations hold one token each, by caller, until their expiry.
	Reservations map[string]time.Time `json:"reservations,omitempty"`
}

// A Waiter is a call that was delayed and is expected to return.
type Waiter struct {
	ID string `json:"id"`
	// Deadline is its arrival plus agingStep for each step of its priority.
	Deadline  time.Time `json:"deadline"`
	ExpiresAt time.Time `json:"expiresAt"`
}

func (b *Budget) expireEntries(now time.Time) {
	b.Waiters = slices.DeleteFunc(b.Waiters, func(w Waiter) bool { return now.After(w.ExpiresAt) })
	maps.DeleteFunc(b.Reservations, func(_ string, expiresAt time.Time) bool { return now.After(expiresAt) })
	if now.After(b.FullAt) && len(b.Waiters) == 0 {
		b.IsPaced = false
	}
}

func (b *Budget) getInterval(l limit) time.Duration { return l.interval << b.Slowdown }

// addDebt removes tokens worth debt. Calls that are not delayed may overdraw the bucket by half of its burst.
func (b *Budget) addDebt(now time.Time, l limit, debt time.Duration) {
	current := max(b.FullAt.Sub(now), 0)
	b.FullAt = now.Add(max(current, min(current+debt, time.Duration(l.burst+l.burst/2)*b.getInterval(l))))
}

// getDelay returns the time until the bucket holds tokenCount tokens, as if it had no capacity limit.
func (b *Budget) getDelay(now time.Time, l limit, tokenCount float64) time.Duration {
	return max(b.FullAt.Sub(now), 0) - time.Duration((float64(l.burst)-tokenCount)*float64(b.getInterval(l)))
}

// countSpareTokens returns how many tokens an optional call must leave for the others.
func (b *Budget) countSpareTokens(l limit, priority Priority) float64 {
	if priority == CatchUp {
		return float64(l.burst / 2)
	}
	return float64(l.burst/4+len(b.Reservations)) + 0.5
}

func (b *Budget) grantCall(now time.Time, l limit, cost float64) {
	b.addDebt(now, l, time.Duration(cost*float64(b.getInterval(l))))
	if b.GrantCount++; b.GrantCount >= stableGrantCount && b.Slowdown > 0 {
		b.Slowdown, b.GrantCount = b.Slowdown-1, 0
	}
}

// acquireToken returns zero if call may be made now. Otherwise it queues the
// call, and returns when to ask again.
func (b *Budget) acquireToken(now time.Time, call Call) (wait time.Duration) {
	b.expireEntries(now)
	l, waiter := getLimit(call.Method), Waiter{ID: call.ID, Deadline: now.Add(time.Duration(call.Priority) * agingStep)}
	rank := slices.IndexFunc(b.Waiters, func(w Waiter) bool { return w.ID == call.ID })
	if rank >= 0 {
		waiter = b.Waiters[rank]
		b.Waiters = slices.Delete(b.Waiters, rank, rank+1)
	} else if rank = slices.IndexFunc(b.Waiters, func(w Waiter) bool { return w.Deadline.After(waiter.Deadline) }); rank < 0 {
		rank = len(b.Waiters)
	}
	cost, spareCount := unpacedCost, 0.0
	if call.isOptional() && now.Before(waiter.Deadline) {
		spareCount = b.countSpareTokens(l, call.Priority)
	} else if b.IsPaced {
		cost = 1
	}
	if wait = b.getDelay(now, l, float64(rank)+cost+spareCount); wait <= 0 || !b.IsPaced && spareCount == 0 {
		b.grantCall(now, l, cost)
		return 0
	}
	wait = min(wait, max(b.BlockedUntil.Sub(now), 0)+maxPollInterval)
	waiter.ExpiresAt = now.Add(wait + waiterGrace)
	b.Waiters = slices.Insert(b.Waiters, rank, waiter)
	return wait
}

// hasSpareToken reports whether an optional call fits now, with no other call waiting.
func (b *Budget) hasSpareToken(now time.Time, call Call) bool {
	b.expireEntries(now)
	l := getLimit(call.Method)
	return len(b.Waiters) == 0 && b.getDelay(now, l, unpacedCost+b.countSpareTokens(l, call.Priority)) <= 0
}

// reserveToken reserves a token for call, or renews its reservation. It leaves enough of the burst for drafts to be updated.
func (b *Budget) reserveToken(now time.Time, call Call) bool {
	b.expireEntries(now)
	l := getLimit(call.Method)
	if _, isHeld := b.Reservations[call.ID]; !isHeld {
		spareCount := b.countSpareTokens(l, Draft)
		if b.IsPaced || spareCount+1+unpacedCost > float64(l.burst) || b.getDelay(now, l, spareCount+1) > 0 {
			return false
		}
	}
	if b.Reservations == nil {
		b.Reservations = map[string]time.Time{}
	}
	b.Reservations[call.ID] = now.Add(reservationTTL)
	return true
}

// recordRateLimit applies a 429. The bucket then has one token when retryAfter has passed.
// Only a call that was paced shows that the paced rate is too high.
func (b *Budget) recordRateLimit(now time.Time, method string, retryAfter time.Duration, isCallerPaced bool) {
	b.expireEntries(now)
	if isCallerPaced && b.IsPaced && b.GrantCount > 0 && b.GrantCount < stableGrantCount {
		b.Slowdown = min(b.Slowdown+1, maxSlowdown)
	}
	b.GrantCount = 0
	if until := now.Add(retryAfter); until.After(b.BlockedUntil) {
		l := getLimit(method)
		b.IsPaced, b.BlockedUntil = true, until
		b.FullAt = until.Add(time.Duration(l.burst-1) * b.getInterval(l))
	}
}
