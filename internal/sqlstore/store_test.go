package sqlstore_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/lease/leasetest"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/outbox/outboxtest"
	"github.com/postern/postern/store"
	"github.com/postern/postern/store/postgres"
	"github.com/postern/postern/store/sqlite"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.checks", "8"), flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

const notes sqlstore.Records[string] = "note"

// An opener connects to one database, as often as it is called.
type opener func() *sqlstore.DB

// runOnBothDatabases runs test on SQLite and on PostgreSQL. fresh creates an empty database.
func runOnBothDatabases(t *testing.T, test func(t *testing.T, fresh func() opener)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { test(t, func() opener { return newSQLiteOpener(t) }) })
	t.Run("PostgreSQL", func(t *testing.T) {
		server := pgtest.New(t)
		test(t, func() opener {
			url, err := server.Fresh()
			require.NoError(t, err)
			return newOpener(t, postgres.Open, url)
		})
	})
}

func newSQLiteOpener(t *testing.T) opener {
	return newOpener(t, sqlite.Open, filepath.Join(t.TempDir(), "db"))
}

func newOpener(t *testing.T, open func(context.Context, string) (*store.DB, error), where string) opener {
	return func() *sqlstore.DB {
		db, err := open(context.Background(), where)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		return (*sqlstore.DB)(db)
	}
}

func runUpdate(t require.TestingT, db *sqlstore.DB, fn func(*sqlstore.Tx)) {
	require.NoError(t, db.Update(context.Background(), func(tx *sqlstore.Tx) error { fn(tx); return nil }))
}

// dumpState reads all that the tests here write, without the times.
func dumpState(tx *sqlstore.Tx) string {
	var all strings.Builder
	q := tx.Queue("q")
	q.Prefetch("a1", "a2", "a3", "b1")
	for _, listed := range q.ListByPrefix("") {
		it, _ := q.Get(listed.Key)
		fmt.Fprintln(&all, it.Key, it.Lane, it.State, it.Revision, it.Attempts, it.Receipt, it.Note, it.Reason, len(it.Body), listed.State)
	}
	for _, partition := range []string{"a", "b"} {
		text, ok := notes.Get(tx, partition)
		fmt.Fprintln(&all, q.FirstKey(partition), q.Owner(partition), len(q.ListPartition(partition)), text, ok)
	}
	fmt.Fprintln(&all, q.Count(), q.HasDueItems(), notes.List(tx, ""), tx.Owners())
	return all.String()
}

// A script changes one database, and remembers its claims there.
type script struct{ claims []*outbox.Claim }

type step struct {
	Kind, N   int
	Lane, Key string
	On        bool
}

func (s *script) runStep(tx *sqlstore.Tx, p step) string {
	q, key := tx.Queue("q"), p.Lane+p.Key
	keep := func(c *outbox.Claim) string {
		if c == nil {
			return ""
		}
		s.claims = append(s.claims, c)
		return fmt.Sprint(c.Key, len(c.Body), c.CutOff)
	}
	switch p.Kind {
	case 0, 1: // a few items, or more than maxHeadItems; small bodies, or ones too large to cache
		messages := []outbox.Message{{Lane: p.Lane, Key: key, Body: make([]byte, p.N*2000), Replace: p.On}}
		for i := range p.Kind * p.N * p.N * 15 {
			messages = append(messages, outbox.Message{Lane: p.Lane, Key: fmt.Sprint(key, "/", i), At: time.Unix(int64(1+i*7%50), 0)})
		}
		return keep(q.Put([]string{"", "me"}[p.N%2], messages...))
	case 2, 3, 4:
		if len(s.claims) == 0 {
			return ""
		}
		c := s.claims[0]
		s.claims = s.claims[1:]
		saved := q.Save(c, key)
		it, next, err := q.Finish(c, outbox.Outcome{State: []outbox.State{outbox.Done, outbox.Done, outbox.Dead, outbox.Pending}[p.N], Next: true, Keep: p.On})
		return fmt.Sprint(saved, it.State, keep(next), err)
	case 5:
		it, err := q.Confirm(key, "receipt")
		return fmt.Sprint(it.State, err)
	case 6:
		return fmt.Sprint(q.Retry(key), p.On && q.Drop(key) == nil)
	case 7:
		if notes.Set(tx, p.Lane, key, 0); p.On {
			notes.Delete(tx, p.Lane)
		}
	case 8:
		q.ReleaseIdlePartitions("me")
	default:
		text, ok := notes.Get(tx, p.Lane)
		return fmt.Sprint(text, ok, q.FirstKey(p.Lane))
	}
	return ""
}

// Two connections with their caches must act as one whose cache is emptied at every step.
func TestTheCacheChangesNoResult(t *testing.T) {
	steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{rapid.IntRange(0, 10).Draw(t, "kind"), rapid.IntRange(0, 3).Draw(t, "n"),
			rapid.SampledFrom([]string{"a", "b"}).Draw(t, "lane"), rapid.SampledFrom([]string{"1", "2", "3"}).Draw(t, "key"), rapid.Bool().Draw(t, "on")}
	}), 1, 6)
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		rapid.Check(t, func(r *rapid.T) {
			open := fresh()
			plain, cached := newSQLiteOpener(t)(), []*sqlstore.DB{open(), open()}
			defer func() { _, _, _ = plain.Close(), cached[0].Close(), cached[1].Close() }()
			require.NoError(r, errors.Join(plain.Join(t.Context(), "me", time.Hour), cached[0].Join(t.Context(), "me", time.Hour)))
			if rapid.IntRange(0, 3).Draw(r, "peer count") > 0 { // with a peer, rows are locked and evicted individually
				require.NoError(r, errors.Join(plain.Join(t.Context(), "peer", time.Hour), cached[1].Join(t.Context(), "peer", time.Hour)))
			}
			var cachedScript, uncachedScript script
			for range 30 {
				db, plan, mood := cached[rapid.IntRange(0, 4).Draw(r, "connection")/4], steps.Draw(r, "steps"), rapid.IntRange(0, 7).Draw(r, "mood")
				var got, want []string
				before := cachedScript
				err := db.Update(t.Context(), func(tx *sqlstore.Tx) error {
					for _, p := range plan {
						got = append(got, cachedScript.runStep(tx, p))
					}
					if mood < 2 {
						tx.CompactCache()
					}
					if mood == 7 {
						return assert.AnError
					}
					return nil
				})
				if err != nil {
					require.ErrorIs(r, err, assert.AnError)
					cachedScript = before
					continue
				}
				for _, p := range plan {
					runUpdate(r, plain, func(tx *sqlstore.Tx) { tx.DropCache(); want = append(want, uncachedScript.runStep(tx, p)) })
				}
				if mood > 4 {
					runUpdate(r, plain, func(tx *sqlstore.Tx) { tx.DropCache(); want = append(want, dumpState(tx)) })
					runUpdate(r, db, func(tx *sqlstore.Tx) { got = append(got, dumpState(tx)) })
				}
				require.Equal(r, want, got)
			}
		})
	})
}

func TestConformanceWithOwnersKeptThroughAnotherConnection(t *testing.T) {
	leasetest.Run(t, func(t *testing.T) lease.Store { return newSQLiteOpener(t)() })
	outboxtest.Run(t, func() (outbox.Store, lease.Store, func()) {
		path := filepath.Join(t.TempDir(), "db")
		one, err := sqlite.Open(context.Background(), path)
		require.NoError(t, err)
		other, err := sqlite.Open(context.Background(), path)
		require.NoError(t, err)
		return one.Queue("out"), other, func() { _, _ = one.Close(), other.Close() }
	})
}

func TestFailedTransactionDoesNotFailItsGroup(t *testing.T) {
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		db, results := fresh()(), make(chan error)
		for i := range 60 {
			go func() {
				results <- db.Update(t.Context(), func(tx *sqlstore.Tx) error {
					notes.Set(tx, fmt.Sprint(i), "", 0)
					if i%3 == 1 {
						notes.Set(tx, strings.Repeat("k", 3000), "", 0)
					}
					return []error{nil, nil, assert.AnError}[i%3]
				})
			}()
		}
		failures := 0
		for range 60 {
			if <-results != nil {
				failures++
			}
		}
		assert.Equal(t, 40, failures)
		require.ErrorContains(t, db.View(t.Context(), func(tx *sqlstore.Tx) error { notes.Set(tx, "x", "", 0); return nil }), "use Update")
		runUpdate(t, db, func(tx *sqlstore.Tx) { assert.Len(t, notes.List(tx, ""), 20) })
		require.NoError(t, db.Close())
		require.ErrorIs(t, db.Leave(t.Context(), "me"), sqlstore.ErrClosed)
	})
}

func TestMoveRoundTripLeavesOneActiveDatabase(t *testing.T) {
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		ctx, here, there, used := t.Context(), newSQLiteOpener(t)(), fresh()(), fresh()()
		state := func(db *sqlstore.DB) (text string) {
			runUpdate(t, db, func(tx *sqlstore.Tx) { text = dumpState(tx) })
			return text
		}
		require.NoError(t, here.Join(ctx, "me", time.Hour))
		var s script
		for _, db := range []*sqlstore.DB{used, here} {
			for _, p := range []step{{1, 3, "a", "1", false}, {2, 0, "a", "1", false}, {1, 3, "b", "\x00\xff", false}, {7, 0, "a", "1", false}} {
				runUpdate(t, db, func(tx *sqlstore.Tx) { s.runStep(tx, p) })
			}
		}
		_, err := sqlstore.Move(ctx, here, there)
		require.ErrorContains(t, err, "at work on the source")
		require.NoError(t, here.Leave(ctx, "me"))
		want := state(here)
		_, err = sqlstore.Move(ctx, here, used)
		require.ErrorContains(t, err, "state of its own")
		runUpdate(t, here, func(tx *sqlstore.Tx) { assert.NoError(t, tx.CheckNotMoved()) })

		for _, way := range [][2]*sqlstore.DB{{here, there}, {there, here}} {
			from, to := way[0], way[1]
			broken := newSQLiteOpener(t)()
			require.NoError(t, broken.Close())
			_, err = sqlstore.Move(ctx, from, broken)
			require.ErrorContains(t, err, "run again")
			rows, err := sqlstore.Move(ctx, from, to)
			require.NoError(t, err)
			assert.Greater(t, rows, 270)
			assert.Equal(t, want, state(to))
			_, err = lease.Join(ctx, from, 0)
			require.ErrorIs(t, err, sqlstore.ErrMoved)
			_, err = sqlstore.Move(ctx, from, fresh()())
			require.ErrorContains(t, err, "already moved")
		}
		require.NoError(t, here.Join(ctx, "next", time.Hour))
		claims, _, err := here.Queue("q").Claim(ctx, "next", 5)
		require.NoError(t, err)
		require.Len(t, claims, 2)
		assert.True(t, slices.ContainsFunc(claims, func(c *outbox.Claim) bool { return c.CutOff }), "what was being sent is still in doubt")
	})
}

func TestReplaceWithEmptyBodyClearsTheStoredBody(t *testing.T) {
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		db := fresh()()
		for _, body := range []string{"old", ""} {
			runUpdate(t, db, func(tx *sqlstore.Tx) {
				tx.Queue("q").Put("", outbox.Message{Key: "key", Body: []byte(body), Replace: true})
				tx.DropCache()
				item, _ := tx.Queue("q").Get("key")
				assert.Equal(t, body, string(item.Body))
			})
		}
	})
}

func TestCompactionKeepsTheWholeBacklogInOrder(t *testing.T) {
	db := newSQLiteOpener(t)()
	require.NoError(t, db.Join(t.Context(), "me", time.Hour))
	var messages []outbox.Message
	var expected, claimed []string
	for i := range 40 {
		messages, expected = append(messages, outbox.Message{Lane: "a", Key: fmt.Sprint(i)}), append(expected, fmt.Sprint(i))
	}
	var claim *outbox.Claim
	runUpdate(t, db, func(tx *sqlstore.Tx) { claim = tx.Queue("q").Put("me", messages...); tx.CompactCache() })
	for claim != nil {
		claimed = append(claimed, claim.Key)
		var err error
		_, claim, err = db.Queue("q").Finish(t.Context(), claim, outbox.Outcome{State: outbox.Done, Next: true})
		require.NoError(t, err)
	}
	assert.Equal(t, expected, claimed)
}

func TestClaimSeesTheUnwrittenChangesOfItsTransaction(t *testing.T) {
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		db := fresh()()
		defer db.Close()
		require.NoError(t, db.Join(t.Context(), "me", time.Hour))
		put := func(tx *sqlstore.Tx, key string) { tx.Queue("q").Put("", outbox.Message{Lane: key, Key: key}) }
		for _, key := range strings.Fields("a b c d e") {
			runUpdate(t, db, func(tx *sqlstore.Tx) { put(tx, key) })
		}
		var claimed []string
		var waits []time.Duration
		runUpdate(t, db, func(tx *sqlstore.Tx) {
			for _, key := range strings.Fields("a b c") {
				require.NoError(t, tx.Queue("q").Drop(key))
			}
			put(tx, "f")
			tx.Queue("other").Put("", outbox.Message{Lane: "g", Key: "g"})
			for _, limit := range []int{1, 5, 1} {
				claims, wait := tx.Queue("q").Claim("me", limit)
				for _, c := range claims {
					claimed = append(claimed, c.Key)
				}
				waits = append(waits, wait)
			}
		})
		assert.Equal(t, []string{"d", "e", "f"}, claimed)
		assert.Equal(t, []time.Duration{0, math.MaxInt64, math.MaxInt64}, waits)
	})
}
