package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

// withWorker handles a partition with the items a and b until stop, and returns what was handled,
// finished and logged.
func withWorker(t *testing.T, during func(owner *lease.Owner, stop func())) string {
	var story strings.Builder
	synctest.Test(t, func(t *testing.T) {
		db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "state.db"))
		require.NoError(t, err)
		defer db.Close()
		owner, err := lease.Join(t.Context(), db, time.Hour)
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		w := &outbox.Worker{Store: db.Queue("in"), Logger: slog.New(slog.NewTextHandler(&story, nil)),
			Finished: func(c *outbox.Claim, _ outbox.Outcome, _ outbox.Item) { story.WriteString(" finished " + c.Key) }}
		w.Handle = func(_ context.Context, _ *lease.Owner, c *outbox.Claim) outbox.Outcome {
			story.WriteString(" handled " + c.Key)
			during(owner, stop)
			synctest.Wait()
			return outbox.Outcome{State: outbox.Done}
		}
		_, err = w.Store.Put(ctx, "", outbox.Message{Lane: "x", Key: "a"}, outbox.Message{Lane: "x", Key: "b"})
		require.NoError(t, err)
		w.Run(ctx, owner)
		require.NoError(t, owner.Leave(t.Context()))
	})
	return story.String()
}

func TestStoppedWorkerFinishesItsClaimsAndClaimsNoMore(t *testing.T) {
	assert.Equal(t, " handled a finished a", withWorker(t, func(_ *lease.Owner, stop func()) { stop() }))
}

func TestLostOwnerStoresNoOutcomeAndLogsNoFailure(t *testing.T) {
	assert.Equal(t, " handled a", withWorker(t, func(owner *lease.Owner, _ func()) {
		assert.NoError(t, owner.Leave(context.Background()))
	}))
}

func TestPutStartsAllItsPartitionsAndSchedulesDelays(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		require.NoError(t, r.Put(t.Context(), outbox.Message{Lane: "x", Key: "a", Body: []byte("a")}, outbox.Message{Lane: "y", Key: "b", Body: []byte("b")}))
		assert.Len(t, r.advanceTime(0), 2)
		require.NoError(t, r.Put(t.Context(), outbox.Message{Lane: "z", Key: "c", Body: []byte("c"), Delay: time.Second / 4}))
		assert.Len(t, r.advanceTime(time.Second/4), 3)
	})
}

func TestRevokedTokenDuringAReadBackIsNoUncertainty(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send, r.find = newFailingSend(1, errLost), newFailingSend(1, outbox.PauseQueue(errors.New("token_revoked")))
		r.putMessages("x", "a")
		r.advanceTime(6 * time.Second)
		assert.Equal(t, outbox.Pending, r.listUnfinished()[0].State)
		require.Error(t, r.Paused())
		assert.Equal(t, []string{"0 send a", "5 find a", "20 find a"}, r.advanceTime(time.Minute))
	})
}

func TestTwoCopiesThatEchoDuringALostSendLeaveOne(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		var once sync.Once
		r.send = func(_ int, d *outbox.Delivery) (string, error) {
			once.Do(func() {
				for _, receipt := range []string{"#5", "#6"} {
					assert.NoError(t, r.Echo(t.Context(), d.Key, receipt))
				}
			})
			return "", errLost
		}
		r.putMessages("x", "a")
		assert.Equal(t, "[0 send a 0 delete #5]", fmt.Sprint(r.advanceTime(time.Minute)))
		assert.Empty(t, r.listUnfinished())
	})
}

// A scriptedStore gives out the claims in queued, and logs each call.
type scriptedStore struct {
	outbox.WorkerStore
	mu       sync.Mutex
	queued   []*outbox.Claim
	claimErr error
	calls    []string
}

func (s *scriptedStore) Claim(_ context.Context, _ string, n int) ([]*outbox.Claim, time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	claims := s.queued[:min(n, len(s.queued))]
	s.queued, s.calls = s.queued[len(claims):], append(s.calls, fmt.Sprint("claim ", n))
	if len(s.queued) > 0 {
		return claims, 0, s.claimErr
	}
	return claims, time.Hour, s.claimErr
}

func (s *scriptedStore) Finish(_ context.Context, c *outbox.Claim, o outbox.Outcome) (outbox.Item, *outbox.Claim, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, fmt.Sprint("finish ", c.Key, " next=", o.Next))
	return outbox.Item{State: o.State}, nil, nil
}

// takeCalls returns the calls since the last time, once the worker is idle. No time passes.
func (s *scriptedStore) takeCalls() string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := strings.Join(s.calls, ", ")
	s.calls = nil
	return calls
}

type permanentLeases struct{ lease.Store }

func (permanentLeases) Join(context.Context, string, time.Duration) error { return nil }
func (permanentLeases) Leave(context.Context, string) error               { return nil }

// startWorker runs w until the test ends. Each handler returns the next value sent to outcomes.
func startWorker(t *testing.T, w *outbox.Worker) (outcomes chan outbox.Outcome) {
	owner, err := lease.Join(t.Context(), permanentLeases{}, time.Hour)
	require.NoError(t, err)
	outcomes = make(chan outbox.Outcome)
	w.Handle = func(context.Context, *lease.Owner, *outbox.Claim) outbox.Outcome { return <-outcomes }
	go w.Run(t.Context(), owner)
	t.Cleanup(func() {
		close(outcomes)
		assert.NoError(t, owner.Leave(context.Background()))
	})
	return outcomes
}

func newClaim(key string) *outbox.Claim { return &outbox.Claim{Item: outbox.Item{Key: key}} }

func TestEnqueueClaimsOnlyIfASlotIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(scriptedStore)
		w := &outbox.Worker{Store: store, Limit: 1}
		enqueue := func(claim *outbox.Claim, putErr error) (isOffered bool) {
			assert.Equal(t, putErr, w.EnqueueAndClaim(func(owner string) (*outbox.Claim, error) {
				isOffered = owner != ""
				return claim, putErr
			}))
			return isOffered
		}
		outcomes := startWorker(t, w)
		assert.Equal(t, "claim 1", store.takeCalls())
		assert.True(t, enqueue(nil, nil), "an unused slot is released")
		for _, putErr := range []error{nil, assert.AnError} {
			claim := newClaim("a")
			assert.True(t, enqueue(claim, putErr))
			assert.Equal(t, putErr == nil, claim.ClaimedOnEnqueue)
			outcomes <- outbox.Outcome{State: outbox.Done}
			assert.Equal(t, "finish a next=true", store.takeCalls(), "a delivery needs no poll")
		}

		enqueue(newClaim("b"), nil)
		outcomes <- outbox.Outcome{State: outbox.Pending}
		assert.Contains(t, store.takeCalls(), "finish b next=true")
		enqueue(newClaim("c"), nil)
		outcomes <- outbox.Outcome{IsStored: true}
		assert.Equal(t, "claim 1", store.takeCalls(), "the handler has stored the outcome")
		enqueue(newClaim("d"), nil)
		assert.False(t, enqueue(nil, nil))
	})
}

func TestYieldedSlotAdmitsAnotherPartitionUntilItIsReclaimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &scriptedStore{queued: []*outbox.Claim{newClaim("a"), newClaim("a"), newClaim("b")}}
		w := &outbox.Worker{Store: store, Limit: 1}
		outcomes := startWorker(t, w)
		assert.Equal(t, "claim 1", store.takeCalls())
		w.YieldSlot()
		assert.Equal(t, "claim 1", store.takeCalls())
		w.ReclaimSlot()
		outcomes <- outbox.Outcome{State: outbox.Done}
		assert.Equal(t, "finish a next=false", store.takeCalls(), "the other handler has the only slot")
		outcomes <- outbox.Outcome{State: outbox.Done}
		assert.Contains(t, store.takeCalls(), "claim 1")
	})
}

func TestPollWithoutABacklogLeavesSlotsForEnqueuers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(scriptedStore)
		w := &outbox.Worker{Store: store, Limit: 5}
		outcomes := startWorker(t, w)
		assert.Equal(t, "claim 5", store.takeCalls())
		for range 6 {
			store.queued = append(store.queued, newClaim("a"))
		}
		w.Wake()
		assert.Equal(t, "claim 3, claim 2", store.takeCalls())
		outcomes <- outbox.Outcome{State: outbox.Done}
		assert.Contains(t, store.takeCalls(), "finish a next=false", "the sixth partition is waiting")
		outcomes <- outbox.Outcome{State: outbox.Done}
		assert.Equal(t, "finish a next=true", store.takeCalls(), "every slot is busy, and no partition is waiting")
	})
}

func TestCompletedClaimFreesItsSlotOnceWhileItsHandlerIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blocked := newClaim("a")
		store := &scriptedStore{queued: []*outbox.Claim{blocked, newClaim("b"), newClaim("c")}}
		w := &outbox.Worker{Store: store, Limit: 1}
		outcomes := startWorker(t, w)
		assert.Equal(t, "claim 1", store.takeCalls())
		owner, err := lease.Join(t.Context(), permanentLeases{}, time.Hour)
		require.NoError(t, err)
		w.Complete(owner, blocked, outbox.Outcome{State: outbox.Dead})
		assert.Contains(t, store.takeCalls(), "finish a")
		outcomes <- outbox.Outcome{IsDetached: true}
		assert.Empty(t, store.takeCalls())
		assert.Len(t, store.queued, 1, "b has the only slot")
		assert.NoError(t, owner.Leave(t.Context()))
	})
}

func TestFailedClaimIsLoggedAndRetriedAfterASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		store := &scriptedStore{claimErr: errors.New("disk full")}
		startWorker(t, &outbox.Worker{Store: store, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		time.Sleep(time.Second)
		assert.Equal(t, "claim 64, claim 32", store.takeCalls())
		assert.Contains(t, log.String(), "disk full")
	})
}
