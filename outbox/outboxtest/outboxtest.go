// Package outboxtest is a conformance test for implementations of [outbox.Store]. It has example
// cases, and a state machine that runs two real Couriers through failed writes, lost responses,
// late effects, crashes and expired leases.
package outboxtest

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

// Open returns a new, empty queue, the lease store that fences it, and a
// function that closes both. It is called under testing/synctest, so the stores
// must take their time from time.Now.
type Open func() (queue outbox.Store, leases lease.Store, closeBoth func())

// Run tests the stores that open returns. The flag -rapid.checks sets how many
// histories the state machine tries.
func Run(t *testing.T, open Open) {
	for name, test := range map[string]func(fixture){
		"AKeyIsHandledOnce":               testKeyIsHandledOnce,
		"APartitionIsHandledInOrder":      testPartitionIsHandledInOrder,
		"AnInterruptedClaimIsFencedOut":   testInterruptedClaimIsFenced,
		"AKeptPartitionStaysWithItsOwner": testKeptPartitionStaysWithOwner,
		"OnlyUrgentPassesUncertain":       testOnlyUrgentPassesUncertain,
		"AReplacedItemIsHandledAgain":     testReplacedItemIsHandledAgain,
		"ADeadLetterIsRetriedOrDropped":   testDeadLetterIsRetriedOrDropped,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				queue, leases, closeBoth := open()
				defer closeBoth()
				require.NoError(t, leases.Join(t.Context(), "a", time.Minute))
				require.NoError(t, leases.Join(t.Context(), "b", time.Hour))
				test(fixture{t, queue})
			})
		})
	}
	t.Run("EachMessageAppearsOnceAndInOrder", rapid.MakeCheck(func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) { runMachine(t, open) })
	}))
}

type fixture struct {
	*testing.T
	outbox.Store
}

func (f fixture) putMessages(messages ...outbox.Message) {
	_, err := f.Put(f.Context(), "", messages...)
	require.NoError(f, err)
}

// requireClaims requires that exactly keys are due for owner, and returns the first claim.
func (f fixture) requireClaims(owner string, keys ...string) *outbox.Claim {
	f.Helper()
	claims, _, err := f.Claim(f.Context(), owner, 10)
	require.NoError(f, err)
	var got []string
	for _, c := range claims {
		got = append(got, c.Key)
	}
	require.ElementsMatch(f, keys, got)
	return append(claims, nil)[0]
}

func (f fixture) finishClaim(c *outbox.Claim, o outbox.Outcome) outbox.Item {
	stored, _, err := f.Finish(f.Context(), c, o)
	require.NoError(f, err)
	return stored
}

func newMessage(key, body string) outbox.Message {
	return outbox.Message{Lane: "lane", Key: key, Body: []byte(body)}
}

var done = outbox.Outcome{State: outbox.Done, Receipt: "receipt"}

func testKeyIsHandledOnce(f fixture) {
	c, err := f.Put(f.Context(), "a", newMessage("1", "first"), newMessage("1", "second"))
	require.NoError(f, err)
	require.NotNil(f, c)
	assert.Equal(f, "first", string(c.Body))
	f.finishClaim(c, done)
	f.putMessages(newMessage("1", "third"))
	f.requireClaims("a")
}

func testPartitionIsHandledInOrder(f fixture) {
	later, earlier := newMessage("later", ""), newMessage("earlier", "")
	later.Delay, earlier.At = time.Second, time.Now().Add(-time.Second)
	f.putMessages(later, newMessage("z", ""), newMessage("y", ""), earlier)
	for _, key := range []string{"earlier", "z", "y"} {
		c := f.requireClaims("a", key)
		f.requireClaims("b")
		f.finishClaim(c, done)
	}
	_, wait, err := f.Claim(f.Context(), "a", 1)
	require.NoError(f, err)
	assert.Equal(f, time.Second, wait)
	time.Sleep(wait)
	claims, wait, err := f.Claim(f.Context(), "a", 0)
	require.NoError(f, err)
	assert.Empty(f, claims)
	assert.Zero(f, wait)
	f.requireClaims("a", "later")
}

func testInterruptedClaimIsFenced(f fixture) {
	f.putMessages(newMessage("1", ""))
	old := f.requireClaims("a", "1")
	require.NoError(f, f.Save(f.Context(), old, "note"))
	time.Sleep(time.Minute)
	c := f.requireClaims("b", "1")
	assert.True(f, c.CutOff)
	assert.Equal(f, "note", c.Note)
	assert.Equal(f, old.Changed, c.Tried)
	assert.Greater(f, c.Lease.Token, old.Lease.Token)
	require.ErrorIs(f, f.Save(f.Context(), old, "stale"), lease.ErrStale)
	_, _, err := f.Finish(f.Context(), old, done)
	require.ErrorIs(f, err, lease.ErrStale)
}

func testKeptPartitionStaysWithOwner(f fixture) {
	f.putMessages(newMessage("1", ""), newMessage("2", ""))
	f.finishClaim(f.requireClaims("a", "1"), outbox.Outcome{State: outbox.Done, Keep: true})
	f.requireClaims("b")
	time.Sleep(time.Minute)
	assert.False(f, f.requireClaims("b", "2").CutOff)
}

func testOnlyUrgentPassesUncertain(f fixture) {
	card := newMessage("card", "")
	card.Urgent = true
	f.putMessages(newMessage("1", ""), newMessage("2", ""), card)
	f.finishClaim(f.requireClaims("a", "1"), outbox.Outcome{State: outbox.Uncertain, After: time.Hour, Tried: time.Now()})
	f.finishClaim(f.requireClaims("a", "card"), done)
	f.requireClaims("a")
	_, err := f.Confirm(f.Context(), "1", "echo")
	require.NoError(f, err)
	assert.Equal(f, "echo", f.finishClaim(f.requireClaims("a", "1"), done).Receipt)
	f.requireClaims("a", "2")
}

func testReplacedItemIsHandledAgain(f fixture) {
	replace := func(body string) {
		m := newMessage("1", body)
		m.Replace = true
		f.putMessages(m)
	}
	replace("one")
	c := f.requireClaims("a", "1")
	replace("two")
	replace("three")
	f.finishClaim(c, done)
	c = f.requireClaims("a", "1")
	assert.Equal(f, []string{"three", "receipt"}, []string{string(c.Body), c.Receipt})
	f.finishClaim(c, done)
	replace("three")
	f.requireClaims("a")
}

func testDeadLetterIsRetriedOrDropped(f fixture) {
	dead := outbox.Outcome{State: outbox.Dead, Reason: "refused"}
	f.putMessages(newMessage("1", "body"), newMessage("2", ""))
	f.finishClaim(f.requireClaims("a", "1"), dead)
	f.finishClaim(f.requireClaims("a", "2"), dead)
	items, err := f.List(f.Context(), 10)
	require.NoError(f, err)
	require.Len(f, items, 2)
	assert.Equal(f, "refused", items[0].Reason)

	require.NoError(f, f.Drop(f.Context(), "2"))
	require.ErrorIs(f, f.Retry(f.Context(), "2"), outbox.ErrNotFound)
	require.NoError(f, f.Retry(f.Context(), "1"))
	assert.Equal(f, "body", string(f.requireClaims("a", "1").Body))
	require.ErrorIs(f, f.Drop(f.Context(), "1"), outbox.ErrNotFound)
}
