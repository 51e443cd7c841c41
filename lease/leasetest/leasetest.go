// Package leasetest is a conformance test for implementations of [lease.Store].
package leasetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/lease"
)

const ttl = 10 * time.Second

// Run tests the stores that open returns: a new, empty one each time, closed
// by t.Cleanup. The tests run under testing/synctest, so the store must take
// its time from time.Now.
func Run(t *testing.T, open func(t *testing.T) lease.Store) {
	for name, test := range map[string]func(*testing.T, lease.Store){
		"ANameHasOneOwner":          testNameHasOneOwner,
		"AnExpiredOwnerIsFencedOut": testExpiredOwnerIsFenced,
		"AHeartbeatKeepsEveryLease": testHeartbeatRenewsEveryLease,
		"LeasesAreLinearizable":     testLeasesAreLinearizable,
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, open(t)) }) })
	}
}

func joinOwners(t *testing.T, s lease.Store, owners ...string) {
	for _, owner := range owners {
		require.NoError(t, s.Join(t.Context(), owner, ttl))
	}
}

func acquireLease(t *testing.T, s lease.Store, owner string) lease.Lease {
	l, err := s.Acquire(t.Context(), "name", owner)
	require.NoError(t, err)
	return l
}

func testNameHasOneOwner(t *testing.T, s lease.Store) {
	joinOwners(t, s, "a", "b")
	first := acquireLease(t, s, "a")
	assert.Equal(t, first, acquireLease(t, s, "a"))
	_, err := s.Acquire(t.Context(), "name", "b")
	require.ErrorIs(t, err, lease.ErrHeld)
	_, err = s.Acquire(t.Context(), "other", "never joined")
	require.ErrorIs(t, err, lease.ErrStale)

	require.NoError(t, s.Release(t.Context(), first))
	second := acquireLease(t, s, "a")
	assert.Greater(t, second.Token, first.Token)
	require.ErrorIs(t, s.Check(t.Context(), first), lease.ErrStale)

	require.NoError(t, s.Leave(t.Context(), "a"))
	assert.Greater(t, acquireLease(t, s, "b").Token, second.Token)
}

func testExpiredOwnerIsFenced(t *testing.T, s lease.Store) {
	joinOwners(t, s, "a")
	old := acquireLease(t, s, "a")
	time.Sleep(ttl)
	require.ErrorIs(t, s.Check(t.Context(), old), lease.ErrStale)
	require.ErrorIs(t, s.Beat(t.Context(), "a", ttl), lease.ErrStale)

	joinOwners(t, s, "b")
	current := acquireLease(t, s, "b")
	assert.Greater(t, current.Token, old.Token)
	require.ErrorIs(t, s.Release(t.Context(), old), lease.ErrStale)
	require.NoError(t, s.Check(t.Context(), current))
}

func testHeartbeatRenewsEveryLease(t *testing.T, s lease.Store) {
	owner, err := lease.Join(t.Context(), s, ttl)
	require.NoError(t, err)
	l := acquireLease(t, s, owner.ID())
	time.Sleep(5 * ttl)
	require.NoError(t, s.Check(t.Context(), l))
	require.NoError(t, owner.Err())
	require.NoError(t, owner.Leave(t.Context()))
	require.ErrorIs(t, s.Check(t.Context(), l), lease.ErrStale)
}

type request struct {
	op    string
	lease lease.Lease // only its owner, for acquire
}

type response struct {
	lease lease.Lease
	err   error
}

// model is the sequential specification of a lease. Its state is the last lease granted.
var model = porcupine.Model{
	Init: func() any { return lease.Lease{Name: "name"} },
	Step: func(state, input, output any) (bool, any) {
		held, in, out := state.(lease.Lease), input.(request), output.(response)
		switch {
		case in.op == "acquire" && held.Owner == "":
			return out.err == nil && out.lease.Token > held.Token, out.lease
		case in.op == "acquire" && held.Owner == in.lease.Owner:
			return out.err == nil && out.lease == held, held
		case in.op == "acquire":
			return errors.Is(out.err, lease.ErrHeld), held
		case in.lease != held:
			return errors.Is(out.err, lease.ErrStale), held
		case in.op == "release":
			held.Owner = ""
		}
		return out.err == nil, held
	},
}

func testLeasesAreLinearizable(t *testing.T, s lease.Store) {
	var (
		clock   atomic.Int64
		mu      sync.Mutex
		history []porcupine.Operation
		clients sync.WaitGroup
	)
	for client := range 4 {
		owner := fmt.Sprint("owner", client)
		joinOwners(t, s, owner)
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			last := lease.Lease{Name: "name", Owner: owner}
			for range 60 {
				in := request{op: []string{"acquire", "check", "release"}[random.IntN(3)], lease: last}
				var out response
				called := clock.Add(1)
				switch in.op {
				case "acquire":
					if out.lease, out.err = s.Acquire(t.Context(), "name", owner); out.err == nil {
						last = out.lease
					}
				case "check":
					out.err = s.Check(t.Context(), last)
				case "release":
					out.err = s.Release(t.Context(), last)
				}
				returned := clock.Add(1)
				mu.Lock()
				history = append(history, porcupine.Operation{ClientId: client, Input: in, Call: called, Output: out, Return: returned})
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	assert.True(t, porcupine.CheckOperations(model, history), "no order of the calls explains their results")
}
