package lease_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/lease"
)

// fakeLeaseStore implements only the methods that the heartbeat uses.
type fakeLeaseStore struct {
	lease.Store
	join  error
	beat  func(context.Context) error
	beats atomic.Int32
	left  atomic.Bool
}

func (h *fakeLeaseStore) Join(context.Context, string, time.Duration) error { return h.join }
func (h *fakeLeaseStore) Leave(context.Context, string) error               { h.left.Store(true); return nil }
func (h *fakeLeaseStore) Beat(ctx context.Context, _ string, _ time.Duration) error {
	h.beats.Add(1)
	return h.beat(ctx)
}

func TestOwnerExpiresLocallyBeforeTheStoreExpiresIt(t *testing.T) {
	for name, c := range map[string]struct {
		beat  func(context.Context) error
		after time.Duration
	}{
		"the store fails":   {func(context.Context) error { return errors.New("away") }, 9 * time.Second},
		"the store hangs":   {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, 9 * time.Second},
		"the store refuses": {func(context.Context) error { return lease.ErrStale }, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				owner, err := lease.Join(t.Context(), &fakeLeaseStore{beat: c.beat}, 0)
				require.NoError(t, err)
				<-owner.Context().Done()
				require.Equal(t, c.after, time.Since(start))
				require.ErrorIs(t, owner.Err(), lease.ErrStale)
				require.NoError(t, owner.Leave(t.Context()))
			})
		})
	}
}

func TestHeartbeatKeepsAnOwnerThroughAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := new(fakeLeaseStore)
		h.beat = func(context.Context) error {
			if h.beats.Load()%4 != 0 {
				return errors.New("away")
			}
			return nil
		}
		owner, err := lease.Join(t.Context(), h, 0)
		require.NoError(t, err)
		time.Sleep(time.Hour + time.Second)
		require.NoError(t, owner.Err())
		require.EqualValues(t, 1800, h.beats.Load())
		require.NoError(t, owner.Leave(t.Context()))
		require.True(t, h.left.Load())
		require.ErrorIs(t, owner.Err(), lease.ErrStale)
	})
}

func TestJoinReportsTheStoresError(t *testing.T) {
	away := errors.New("away")
	_, err := lease.Join(t.Context(), &fakeLeaseStore{join: away}, time.Second)
	require.ErrorIs(t, err, away)
}

func TestOwnerIsStaleImmediatelyAfterSuspend(t *testing.T) {
	owner, err := lease.Join(t.Context(), new(fakeLeaseStore), time.Hour)
	require.NoError(t, err)
	owner.Freeze()
	require.ErrorIs(t, owner.Err(), lease.ErrStale)
	require.Error(t, owner.Context().Err())
	require.NoError(t, owner.Leave(t.Context()))
}

func TestOwnerExpiresByItsOwnTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		owner, err := lease.Join(t.Context(), &fakeLeaseStore{beat: func(context.Context) error { return errors.New("unreachable") }}, 100*time.Second)
		require.NoError(t, err)
		<-owner.Context().Done()
		require.Equal(t, 90*time.Second, time.Since(start))
	})
}
