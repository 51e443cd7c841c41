package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

var errLost = errors.New("lost answer")

// A fixture is a Courier on a fake clock. It is its own Sender, and logs each call with its time
// in seconds.
type fixture struct {
	*outbox.Courier
	t          *testing.T
	queue      outbox.Store
	start      time.Time
	send, find func(n int, d *outbox.Delivery) (string, error) // n counts that kind of call, from 1
	failFinish atomic.Int32

	mu           sync.Mutex
	calls        []string
	sends, finds int
}

func (r *fixture) logCall(message string, count *int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, fmt.Sprintf("%d %s", time.Since(r.start)/time.Second, message))
	*count++
	return *count
}

func (r *fixture) Send(_ context.Context, d *outbox.Delivery) (string, error) {
	return r.send(r.logCall("send "+string(d.Body)+d.Receipt+d.Note, &r.sends), d)
}

func (r *fixture) Find(_ context.Context, d *outbox.Delivery) (string, error) {
	return r.find(r.logCall("find "+d.Key, &r.finds), d)
}

type flakyStore struct {
	outbox.Store
	failures *atomic.Int32
}

func (s flakyStore) Finish(ctx context.Context, c *outbox.Claim, o outbox.Outcome) (outbox.Item, *outbox.Claim, error) {
	if s.failures.Add(-1) >= 0 {
		return outbox.Item{}, nil, errors.New("disk full")
	}
	return s.Store.Finish(ctx, c, o)
}

func withCourier(t *testing.T, opts outbox.Options, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "state.db"))
		require.NoError(t, err)
		defer db.Close()
		owner, err := lease.Join(t.Context(), db, time.Hour)
		require.NoError(t, err)
		r := &fixture{t: t, queue: db.Queue("out"), start: time.Now(),
			send: func(int, *outbox.Delivery) (string, error) { return "#1", nil },
			find: func(int, *outbox.Delivery) (string, error) { return "", nil }}
		opts.Logger = slog.New(slog.DiscardHandler)
		opts.Duplicate = func(_ outbox.Item, receipt string) { r.logCall("delete "+receipt, new(int)) }
		r.Courier = outbox.NewCourier(flakyStore{r.queue, &r.failFinish}, r, opts)
		var running sync.WaitGroup
		running.Go(func() { r.Run(t.Context(), owner) })
		defer running.Wait()
		defer func() { assert.NoError(t, owner.Leave(t.Context())) }()
		synctest.Wait()
		test(r)
	})
}

// putMessages stores a message whose key is its body.
func (r *fixture) putMessages(lane string, bodies ...string) {
	for _, body := range bodies {
		require.NoError(r.t, r.Put(r.t.Context(), outbox.Message{Lane: lane, Key: body, Body: []byte(body)}))
		synctest.Wait()
	}
}

// advanceTime sleeps for d, and returns the calls so far.
func (r *fixture) advanceTime(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *fixture) listUnfinished() []outbox.Item {
	items, err := r.queue.List(r.t.Context(), 100)
	require.NoError(r.t, err)
	return items
}

func newFailingSend(times int, err error) func(int, *outbox.Delivery) (string, error) {
	return func(n int, _ *outbox.Delivery) (string, error) {
		if n <= times {
			return "", err
		}
		return "#1", nil
	}
}

func TestLostResponseIsResentOnlyIfAbsentAfterReconcileDelay(t *testing.T) {
	for found, expected := range map[string][]string{
		"#7": {"0 send a", "5 find a", "5 send b"},
		"":   {"0 send a", "5 find a", "5 send a", "5 send b"},
	} {
		withCourier(t, outbox.Options{}, func(r *fixture) {
			r.send, r.find = newFailingSend(1, errLost), func(int, *outbox.Delivery) (string, error) { return found, nil }
			r.putMessages("x", "a", "b")
			assert.Equal(t, expected, r.advanceTime(time.Minute))
			assert.Empty(t, r.listUnfinished())
		})
	}
}

func TestEchoReconcilesLostResponseAndDetectsDuplicate(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send = newFailingSend(1, errLost)
		r.putMessages("x", "a", "b")
		r.advanceTime(time.Second)
		for _, echo := range [][2]string{{"a", "#5"}, {"a", "#5"}, {"a", "#6"}, {"b", "#1"}, {"unknown", "#9"}} {
			require.NoError(t, r.Echo(t.Context(), echo[0], echo[1]))
			synctest.Wait()
		}
		assert.Equal(t, []string{"0 send a", "1 send b", "1 delete #6"}, r.advanceTime(time.Minute))
	})
}

func TestEchoDuringTheSendCounts(t *testing.T) {
	for answer, expected := range map[string][]string{"": {"0 send a"}, "#5": {"0 send a"}, "#6": {"0 send a", "0 delete #5"}} {
		withCourier(t, outbox.Options{}, func(r *fixture) {
			r.send = func(_ int, d *outbox.Delivery) (string, error) {
				if assert.NoError(t, r.Echo(t.Context(), d.Key, "#5")); answer == "" {
					return "", errLost
				}
				return answer, nil
			}
			r.putMessages("x", "a")
			assert.Equal(t, expected, r.advanceTime(time.Minute))
			assert.Empty(t, r.listUnfinished())
		})
	}
}

func TestUncertainItemBlocksOnlyNonUrgentItemsOfItsPartition(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send, r.find = newFailingSend(1, errLost), newFailingSend(1, errors.New("cannot read"))
		r.putMessages("x", "a", "b")
		r.advanceTime(6 * time.Second)
		assert.Equal(t, outbox.Uncertain, r.listUnfinished()[0].State)
		r.putMessages("y", "other")
		require.NoError(t, r.Put(t.Context(), outbox.Message{Lane: "x", Key: "card", Body: []byte("card"), Urgent: true}))
		assert.Equal(t, []string{"0 send a", "5 find a", "6 send other", "6 send card", "10 find a", "10 send b"}, r.advanceTime(time.Minute))
	})
}

func TestRetryAfterIsObeyedAndDoesNotCount(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send = newFailingSend(2, outbox.RetryAfter(errors.New("slow down"), 30*time.Second))
		r.putMessages("x", "a")
		assert.Zero(t, r.listUnfinished()[0].Attempts)
		assert.Equal(t, []string{"0 send a", "30 send a", "60 send a"}, r.advanceTime(2*time.Minute))
	})
}

func TestRateLimitedReadIsNoUncertainty(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send, r.find = newFailingSend(1, errLost), newFailingSend(1, outbox.RetryAfter(errors.New("slow down"), 20*time.Second))
		r.putMessages("x", "a")
		r.advanceTime(6 * time.Second)
		assert.Equal(t, outbox.Pending, r.listUnfinished()[0].State)
		assert.Equal(t, []string{"0 send a", "5 find a", "25 find a"}, r.advanceTime(time.Minute))
	})
}

func TestBackOffDoublesUpToFiveMinutes(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		last := time.Now()
		r.send = func(n int, _ *outbox.Delivery) (string, error) {
			if full := min(time.Second/8<<n, 5*time.Minute); n > 1 {
				assert.True(t, full/2-time.Millisecond <= time.Since(last) && time.Since(last) <= full, "attempt %d after %s", n, time.Since(last))
			}
			last = time.Now()
			return "", outbox.RetryAfter(errors.New("down"), 0)
		}
		r.putMessages("x", "a")
		assert.Greater(t, len(r.advanceTime(20*time.Minute)), 12)
	})
}

func TestPermanentErrorMakesDeadLetterThatCanBeRetried(t *testing.T) {
	sendErr := errors.New("is_archived")
	require.ErrorIs(t, outbox.Permanent(sendErr), sendErr)
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send = newFailingSend(1, outbox.Permanent(sendErr))
		r.putMessages("x", "a", "b")
		assert.Equal(t, []string{"0 send a", "0 send b"}, r.advanceTime(time.Minute))
		assert.Equal(t, "dead is_archived", fmt.Sprint(r.listUnfinished()[0].State, " ", r.listUnfinished()[0].Reason))
		require.NoError(t, r.queue.Retry(t.Context(), "a"))
		assert.Len(t, r.advanceTime(time.Minute), 3)
	})
}

func TestPauseBlocksEveryPartitionAndLosesNothing(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send = newFailingSend(1, outbox.PauseQueue(errors.New("token_revoked")))
		r.putMessages("x", "a")
		r.putMessages("y", "b")
		assert.Len(t, r.advanceTime(14*time.Second), 1)
		require.EqualError(t, r.Paused(), "token_revoked")
		assert.ElementsMatch(t, []string{"0 send a", "15 send a", "15 send b"}, r.advanceTime(time.Minute))
		require.NoError(t, r.Paused())
	})
}

func TestBeforeSendIsCalledForEachAttempt(t *testing.T) {
	answers := []error{errors.New("journal away"), nil, outbox.Permanent(errors.New("no longer allowed"))}
	withCourier(t, outbox.Options{BeforeSend: func(context.Context, *outbox.Claim) (err error) { err, answers = answers[0], answers[1:]; return err }}, func(r *fixture) {
		r.send = newFailingSend(1, outbox.RetryAfter(errors.New("down"), time.Second))
		r.putMessages("x", "a")
		assert.Equal(t, []string{"0 send a"}, r.advanceTime(time.Minute))
		assert.Equal(t, outbox.Dead, r.listUnfinished()[0].State)
	})
}

func TestUnconfirmedUpdateIsRewrittenWithoutBlockingThePartition(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.putMessages("x", "a")
		r.send = newFailingSend(2, errLost)
		require.NoError(t, r.Put(t.Context(), outbox.Message{Lane: "x", Key: "a", Body: []byte("final"), Replace: true}))
		r.putMessages("x", "b")
		assert.Equal(t, []string{"0 send a", "0 send final#1", "0 send final#1", "0 send b", "60 send final#1"}, r.advanceTime(5*time.Minute))
	})
}

func TestCheckpointSurvivesFailedAttempt(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.send = func(n int, d *outbox.Delivery) (string, error) {
			assert.NoError(t, d.Save(t.Context(), "+file"))
			return newFailingSend(1, outbox.RetryAfter(errLost, time.Second))(n, d)
		}
		r.putMessages("x", "a")
		assert.Equal(t, []string{"0 send a", "1 send a+file"}, r.advanceTime(time.Minute))
	})
}

func TestOutcomeIsStoredOnceTheDiskHasSpaceWithoutASecondSend(t *testing.T) {
	withCourier(t, outbox.Options{}, func(r *fixture) {
		r.failFinish.Store(30)
		r.putMessages("x", "a")
		assert.Equal(t, []string{"0 send a"}, r.advanceTime(time.Minute))
		assert.Empty(t, r.listUnfinished())
	})
}

func TestPartitionsAboveLimitAlternateAndDelayedMessageIsOvertaken(t *testing.T) {
	withCourier(t, outbox.Options{Limit: 1}, func(r *fixture) {
		r.send = func(int, *outbox.Delivery) (string, error) { time.Sleep(time.Second); return "#1", nil }
		require.NoError(t, r.Put(t.Context(), outbox.Message{Lane: "x", Key: "late", Body: []byte("late"), Delay: 30 * time.Second}))
		synctest.Wait()
		r.putMessages("x", "x1", "x2", "x3")
		r.putMessages("y", "y1")
		assert.Equal(t, []string{"0 send x1", "1 send y1", "2 send x2", "3 send x3", "30 send late"}, r.advanceTime(time.Minute))
	})
}

// failingConfirmStore fails each Confirm, so that a test sees which echoes reach the store.
type failingConfirmStore struct{ *scriptedStore }

func (failingConfirmStore) Confirm(context.Context, string, string) (outbox.Item, error) {
	return outbox.Item{}, assert.AnError
}

// withClaims lets a Courier handle claims with r as its Sender, and then calls test.
func withClaims(t *testing.T, r *fixture, claims []*outbox.Claim, opts outbox.Options, test func()) {
	synctest.Test(t, func(t *testing.T) {
		owner, err := lease.Join(t.Context(), permanentLeases{}, time.Hour)
		require.NoError(t, err)
		r.start, r.Courier = time.Now(), outbox.NewCourier(failingConfirmStore{&scriptedStore{queued: claims}}, r, opts)
		go r.Run(t.Context(), owner)
		synctest.Wait()
		test()
		require.NoError(t, owner.Leave(t.Context()))
	})
}

func TestEchoOfARecentSendNeedsNoStoreWrite(t *testing.T) {
	var claims []*outbox.Claim
	for i := range 4097 {
		claims = append(claims, newClaim(fmt.Sprint(i)))
	}
	r := &fixture{send: newFailingSend(0, nil)}
	withClaims(t, r, claims, outbox.Options{Limit: 1}, func() {
		for key, expected := range map[string]error{"4096": nil, "2048": nil, "2047": assert.AnError} {
			assert.Equal(t, expected, r.Echo(t.Context(), key, "#1"), key)
		}
	})
}

func TestInterruptedSendIsNotRepeatedBeforeTheReconcileDelay(t *testing.T) {
	for interrupted, expected := range map[bool][]string{true: {"0 find a"}, false: {"0 find a", "0 send "}} {
		claim := &outbox.Claim{Item: outbox.Item{Key: "a", Tried: time.Unix(1, 0)}, CutOff: interrupted}
		r := &fixture{find: newFailingSend(1, nil), send: func(_ int, d *outbox.Delivery) (string, error) {
			assert.Zero(t, d.Tried, "the earlier attempt is known to have sent nothing")
			return "#1", nil
		}}
		withClaims(t, r, []*outbox.Claim{claim}, outbox.Options{}, func() { assert.Equal(t, expected, r.advanceTime(0)) })
	}
}
