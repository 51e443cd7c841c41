package ratelimit_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/ratelimit"
)

// A meter is Slack's side of a limit of 50 calls a minute.
type meter struct {
	isFixedWindow bool
	windowStart   time.Time
	windowCount   int
	bucket        *rate.Limiter
	blockedUntil  time.Time
}

// admitCall returns the Retry-After of a 429, or zero.
func (m *meter) admitCall() time.Duration {
	if !m.isFixedWindow {
		if m.bucket.Allow() {
			return 0
		}
		return 2 * time.Second
	}
	if time.Since(m.windowStart) >= time.Minute {
		m.windowStart, m.windowCount = time.Now(), 0
	}
	if m.windowCount++; m.windowCount > 50 {
		return max(time.Minute-time.Since(m.windowStart), 30*time.Second)
	}
	return 0
}

// memoryStore shares budgets between the schedulers of a test.
type memoryStore struct {
	mu      sync.Mutex
	budgets map[string][]byte
}

func (*memoryStore) IsShared() bool { return true }

func (s *memoryStore) UpdateBudget(_ context.Context, key string, update func(*ratelimit.Budget, time.Time)) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var b ratelimit.Budget
	if data := s.budgets[key]; data != nil {
		err = json.Unmarshal(data, &b)
	}
	update(&b, time.Now())
	s.budgets[key], _ = json.Marshal(b)
	return err
}

func newSchedulers(count int) (schedulers []*ratelimit.Scheduler) {
	store := &memoryStore{budgets: map[string][]byte{}}
	for range count {
		s := ratelimit.New()
		if count > 1 {
			s.SetStore(store)
		}
		schedulers = append(schedulers, s)
	}
	return schedulers
}

// Each thread makes its calls one after another, as a partition of the outbox does.
func TestNoBudgetIsExceededAndNothingStarves(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		priorities := []ratelimit.Priority{ratelimit.Draft, ratelimit.CatchUp}
		isOptionalOnly := rapid.Bool().Draw(t, "optional only")
		if !isOptionalOnly {
			priorities = append(priorities, ratelimit.Control, ratelimit.Final, ratelimit.LiveRead)
		}
		threads := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(priorities), 1, 20), 1, 12).Draw(t, "threads")
		isFixedWindow, processCount := rapid.Bool().Draw(t, "fixed window"), rapid.IntRange(1, 3).Draw(t, "processes")
		rapid.SyncTest(t, func(t *rapid.T) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
			defer cancel()
			schedulers, slack := newSchedulers(processCount), &meter{isFixedWindow: isFixedWindow, bucket: rate.NewLimiter(50.0/60, 10)}
			var mu sync.Mutex // makes a grant and its call one step
			var callers sync.WaitGroup
			rejectedCount, earlyCount := 0, 0
			tryCall := func(s *ratelimit.Scheduler, call ratelimit.Call) time.Duration {
				mu.Lock()
				defer mu.Unlock()
				if wait := s.Acquire(ctx, call); wait > 0 {
					return wait
				}
				if time.Now().Before(slack.blockedUntil) {
					earlyCount++
				}
				retryAfter := slack.admitCall()
				if retryAfter > 0 {
					rejectedCount, slack.blockedUntil = rejectedCount+1, time.Now().Add(retryAfter)
					s.ReportRateLimit(ctx, call, retryAfter)
				}
				return retryAfter
			}
			for i, calls := range threads {
				callers.Go(func() {
					for j, priority := range calls {
						call := ratelimit.Call{Method: ratelimit.MethodUpdate, ID: fmt.Sprint(i, "/", j), Priority: priority}
						for wait := time.Duration(1); wait > 0 && ctx.Err() == nil; time.Sleep(wait) {
							wait = tryCall(schedulers[i%processCount], call)
						}
					}
				})
			}
			callers.Wait()
			require.NoError(t, ctx.Err(), "a call starved")
			if isOptionalOnly {
				assert.Zero(t, rejectedCount, "optional calls cause no 429")
			}
			assert.Zero(t, earlyCount, "calls before Retry-After had passed")
		})
	})
}

func TestOnlyARejectedPacedCallLowersTheRate(t *testing.T) {
	post := ratelimit.Call{Method: ratelimit.MethodPost, Channel: "C1", Priority: ratelimit.Final}
	for name, c := range map[string]struct {
		reject           func(ctx context.Context, first, other *ratelimit.Scheduler)
		expectedInterval time.Duration
	}{
		"a process that did not know of the first 429": {func(ctx context.Context, first, other *ratelimit.Scheduler) {
			require.NoError(t, first.Wait(ctx, post))
			require.Zero(t, other.Acquire(ctx, post))
			other.ReportRateLimit(ctx, post, time.Second)
		}, time.Second},
		"a late response to a call that was made before it": {func(ctx context.Context, first, _ *ratelimit.Scheduler) {
			time.Sleep(1500 * time.Millisecond)
			first.ReportRateLimit(ctx, post, time.Second)
		}, time.Second},
		"paced calls": {func(ctx context.Context, first, _ *ratelimit.Scheduler) {
			for range 5 {
				require.NoError(t, first.Wait(ctx, post))
				first.ReportRateLimit(ctx, post, time.Second)
			}
		}, 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			schedulers := newSchedulers(2)
			schedulers[0].ReportRateLimit(t.Context(), post, time.Second)
			c.reject(t.Context(), schedulers[0], schedulers[1])
			require.NoError(t, schedulers[0].Wait(t.Context(), post))
			start := time.Now()
			require.NoError(t, schedulers[0].Wait(t.Context(), post))
			assert.Equal(t, c.expectedInterval, time.Since(start), name)
		})
	}
}

func TestDelayedCallsGoByPriorityAndThenByArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := ratelimit.New()
		newPost := func(id string, priority ratelimit.Priority) ratelimit.Call {
			return ratelimit.Call{Method: ratelimit.MethodPost, Channel: "C1", ID: id, Priority: priority}
		}
		s.ReportRateLimit(t.Context(), newPost("", ratelimit.Final), time.Second)
		assert.Zero(t, s.Acquire(t.Context(), ratelimit.Call{Method: ratelimit.MethodPost, Channel: "C2"}), "each channel has its own budget")
		start, granted := time.Now(), make(chan string, 4)
		for _, call := range []ratelimit.Call{newPost("draft", ratelimit.Draft), newPost("first", ratelimit.Final), newPost("second", ratelimit.Final), newPost("card", ratelimit.Control)} {
			go func() {
				assert.NoError(t, s.Wait(t.Context(), call))
				granted <- call.ID
			}()
			synctest.Wait()
		}
		assert.Equal(t, []string{"card", "first", "second"}, []string{<-granted, <-granted, <-granted})
		assert.Equal(t, 3*time.Second, time.Since(start))
		assert.Equal(t, "draft", <-granted)
	})
}

func TestReservedTokensSurviveAnyNumberOfDrafts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, slack := ratelimit.New(), rate.NewLimiter(50.0/60, 10)
		newUpdate := func(id int) ratelimit.Call {
			return ratelimit.Call{Method: ratelimit.MethodUpdate, ID: strconv.Itoa(id), Priority: ratelimit.Draft}
		}
		reservedCount := 0
		for s.Reserve(t.Context(), newUpdate(reservedCount)) {
			reservedCount++
		}
		assert.Equal(t, 6, reservedCount)
		for range 20 {
			require.NoError(t, s.Wait(t.Context(), newUpdate(0)))
			require.True(t, slack.Allow())
		}
		assert.True(t, slack.AllowN(time.Now(), reservedCount), "every final update fits at once")
		s.Release(t.Context(), newUpdate(0))
		assert.True(t, s.Reserve(t.Context(), newUpdate(99)))
	})
}
