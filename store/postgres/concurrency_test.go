package postgres_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/postgres"
)

const (
	grants sqlstore.Records[bool] = "grant"
	votes  sqlstore.Records[bool] = "vote"
)

// A startHook is a CommitHook that calls itself at the point where journal entries are written.
type startHook func()

func (h startHook) Start()    { h() }
func (startHook) Wait() error { return nil }

func createSchema(t *testing.T, server *pgtest.Server) string {
	url, err := server.Fresh()
	require.NoError(t, err)
	return url
}

// openHosts returns connections that have joined as the owners "0", "1" and so on, and have seen each other.
func openHosts(t *testing.T, url string, hostCount int, open func(string) (*sqlstore.DB, error)) (hosts []*sqlstore.DB) {
	for i := range hostCount {
		db, err := open(url)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		require.NoError(t, db.Join(t.Context(), fmt.Sprint(i), time.Hour))
		hosts = append(hosts, db)
	}
	for i, db := range hosts {
		require.NoError(t, db.Beat(t.Context(), fmt.Sprint(i), time.Hour))
	}
	return hosts
}

func runUpdate(t *testing.T, db *sqlstore.DB, fn func(*sqlstore.Tx)) {
	assert.NoError(t, db.Update(t.Context(), func(tx *sqlstore.Tx) error { fn(tx); return nil }))
}

// suspendTransaction runs fn in a transaction, and returns once fn has called suspend. resume waits for the commit.
func suspendTransaction(t *testing.T, db *sqlstore.DB, fn func(tx *sqlstore.Tx, suspend func())) (resume func()) {
	suspended, resumed := make(chan struct{}), make(chan struct{})
	suspend := sync.OnceFunc(func() { close(suspended); <-resumed })
	var caller sync.WaitGroup
	caller.Go(func() { runUpdate(t, db, func(tx *sqlstore.Tx) { fn(tx, suspend) }) })
	<-suspended
	resume = sync.OnceFunc(func() { close(resumed); caller.Wait() })
	t.Cleanup(resume)
	return resume
}

func putMessage(tx *sqlstore.Tx, partition, key string) {
	tx.Queue("in").Put("", outbox.Message{Lane: partition, Key: key})
}

func TestFrozenHostBlocksOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	hosts := openHosts(t, createSchema(t, pgtest.New(t)), 2, postgres.OpenWithoutIdleTimeout)
	frozen, other, ctx := hosts[0], hosts[1], t.Context()
	runUpdate(t, other, func(tx *sqlstore.Tx) { putMessage(tx, "frozen", "1") })
	runCount := 0
	resume := suspendTransaction(t, frozen, func(tx *sqlstore.Tx, suspend func()) {
		runCount++
		assert.True(t, tx.IsAlive("1"))
		putMessage(tx, "frozen", "2")
		assert.Len(t, tx.Queue("in").ListPartition("frozen"), 2) // which sends the write to the server
		assert.NoError(t, incrementCount(tx))
		tx.BeforeCommit(startHook(suspend))
	})

	isWaiting := make(chan struct{})
	var blocked sync.WaitGroup
	reportRun := sync.OnceFunc(func() { close(isWaiting) })
	blocked.Go(func() { runUpdate(t, other, func(tx *sqlstore.Tx) { reportRun(); _ = incrementCount(tx) }) })
	<-isWaiting

	require.NoError(t, other.Beat(ctx, "1", time.Hour))
	runUpdate(t, other, func(tx *sqlstore.Tx) { putMessage(tx, "other", "3"); counts.Set(tx, "other", 1, 0) })
	claims, _, err := other.Queue("in").Claim(ctx, "1", 1)
	require.NoError(t, err)
	require.Len(t, claims, 1)
	assert.Equal(t, "other", claims[0].Lane, "the locked partition is skipped")
	_, _, err = other.Queue("in").Finish(ctx, claims[0], outbox.Outcome{State: outbox.Done})
	require.NoError(t, err)
	assert.Zero(t, readCount(t, other), "a view does not wait, and the conflicting update does")

	cancelled, cancel := context.WithCancel(ctx)
	defer cancel()
	require.ErrorIs(t, other.Update(cancelled, func(tx *sqlstore.Tx) error { cancel(); return incrementCount(tx) }), context.Canceled)

	resume()
	blocked.Wait()
	assert.Equal(t, 1, runCount, "no conflict cancels a transaction after its hook has started")
	assert.Equal(t, 2, readCount(t, other))
}

func TestConcurrentHostsKeepCountersAndGrantsExact(t *testing.T) {
	t.Parallel()
	const hostCount, callerCount, roundCount, quorum = 3, 2, 20, 2
	server := pgtest.New(t)
	for name, open := range map[string]func(*testing.T) []*sqlstore.DB{
		"scheduled": func(t *testing.T) []*sqlstore.DB {
			return openHosts(t, createSchema(t, server), hostCount, postgres.OpenWithoutIdleTimeout)
		},
		"overlapping": func(t *testing.T) []*sqlstore.DB {
			return openHosts(t, createSchema(t, server), hostCount, postgres.OpenWithoutScheduling)
		},
		"overlapping behind PgBouncer": func(t *testing.T) []*sqlstore.DB {
			return openHosts(t, server.Pooled(t), hostCount, postgres.OpenWithoutScheduling)
		},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := open(t)
			var grantEntryCount atomic.Int64
			for round := range roundCount {
				var callers sync.WaitGroup
				for caller := range hostCount * callerCount {
					callers.Go(func() {
						db, key := hosts[caller%hostCount], fmt.Sprint(round, "/")
						runUpdate(t, db, func(tx *sqlstore.Tx) {
							if _, isSpent := grants.Get(tx, key); !isSpent {
								grants.Set(tx, key, true, 0)
								tx.BeforeCommit(startHook(func() { grantEntryCount.Add(1) }))
							}
						})
						runUpdate(t, db, func(tx *sqlstore.Tx) {
							if len(votes.List(tx, key)) < quorum {
								votes.Set(tx, fmt.Sprint(key, caller), true, 0)
							}
						})
						assert.NoError(t, db.Update(t.Context(), incrementCount))
					})
				}
				callers.Wait()
			}
			assert.EqualValues(t, roundCount, grantEntryCount.Load())
			for _, db := range hosts {
				assert.Equal(t, hostCount*callerCount*roundCount, readCount(t, db))
				runUpdate(t, db, func(tx *sqlstore.Tx) { assert.Len(t, votes.List(tx, ""), quorum*roundCount) })
			}
		})
	}
}

// Each case reads, lets another host write, and then commits. Only a run that saw the write may commit.
func TestStaleReadIsRerunBeforeHooksStart(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	setVote := func(tx *sqlstore.Tx) { votes.Set(tx, "a/1", true, 0) }
	put := func(tx *sqlstore.Tx) { putMessage(tx, "a", "1") }
	for name, test := range map[string]struct {
		isWritten func(*sqlstore.Tx) bool
		write     func(*sqlstore.Tx)
	}{
		"record":        {func(tx *sqlstore.Tx) bool { _, ok := votes.Get(tx, "a/1"); return ok }, setVote},
		"record prefix": {func(tx *sqlstore.Tx) bool { return len(votes.List(tx, "a/")) > 0 }, setVote},
		"record space":  {func(tx *sqlstore.Tx) bool { return len(votes.List(tx, "a")) > 0 }, setVote},
		"item":          {func(tx *sqlstore.Tx) bool { _, ok := tx.Queue("in").Get("1"); return ok }, put},
		"head":          {func(tx *sqlstore.Tx) bool { return tx.Queue("in").FirstKey("a") != "" }, put},
		"partition":     {func(tx *sqlstore.Tx) bool { return len(tx.Queue("in").ListPartition("a")) > 0 }, put},
		"item prefix":   {func(tx *sqlstore.Tx) bool { return len(tx.Queue("in").ListByPrefix("1")) > 0 }, put},
		"queue":         {func(tx *sqlstore.Tx) bool { return len(tx.Queue("in").List(1)) > 0 }, put},
		"item count":    {func(tx *sqlstore.Tx) bool { return len(tx.Queue("in").Count()) > 0 }, put},
		"due items":     {func(tx *sqlstore.Tx) bool { return tx.Queue("in").HasDueItems() }, put},
		"owner":         {func(tx *sqlstore.Tx) bool { return !tx.IsAlive("1") }, func(tx *sqlstore.Tx) { tx.Leave("1") }},
		"more rows than locks": {func(tx *sqlstore.Tx) bool {
			for i := range 1100 {
				grants.Get(tx, fmt.Sprint(i))
			}
			_, ok := votes.Get(tx, "a/1")
			return ok
		}, setVote},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := openHosts(t, createSchema(t, server), 2, postgres.OpenWithoutScheduling)
			var hookResults []bool
			resume := suspendTransaction(t, hosts[0], func(tx *sqlstore.Tx, suspend func()) {
				isWritten := test.isWritten(tx)
				suspend()
				counts.Set(tx, "n", 1, 0)
				tx.BeforeCommit(startHook(func() { hookResults = append(hookResults, isWritten) }))
			})
			runUpdate(t, hosts[1], test.write)
			resume()
			assert.Equal(t, []bool{true}, hookResults)
		})
	}
}

func TestOwnerThatExpiresBeforeLockingIsFenced(t *testing.T) {
	t.Parallel()
	var elapsed atomic.Int64
	db := openHosts(t, createSchema(t, pgtest.New(t)), 2, func(url string) (*sqlstore.DB, error) {
		return postgres.OpenWithClock(url, func() time.Time { return time.Now().Add(time.Duration(elapsed.Load())) })
	})[0]
	held, err := db.Acquire(t.Context(), "name", "0")
	require.NoError(t, err)
	require.ErrorIs(t, db.Update(t.Context(), func(tx *sqlstore.Tx) error {
		if err := tx.CheckLease(held); err != nil {
			return err
		}
		elapsed.Store(int64(2 * time.Hour))
		return incrementCount(tx)
	}), lease.ErrStale)
}

func TestTopicsAreDeliveredSelectively(t *testing.T) {
	t.Parallel()
	hosts := openHosts(t, createSchema(t, pgtest.New(t)), 2, postgres.OpenWithoutScheduling)
	readCount(t, hosts[0])
	hosts[0].TakeTopics()
	runUpdate(t, hosts[1], func(tx *sqlstore.Tx) { putMessage(tx, "a", "1"); tx.Notify("published") })
	readCount(t, hosts[0])
	topics := hosts[0].TakeTopics()
	assert.True(t, topics.Has("published"))
	assert.True(t, topics.Has(sqlstore.DueTopic("")))
	assert.False(t, topics.Has(sqlstore.DueTopic("0")))
}

func TestCacheIsDiscardedWhenChangeLogIsDiscontinuous(t *testing.T) {
	t.Parallel()
	url := createSchema(t, pgtest.New(t))
	hosts := openHosts(t, url, 2, postgres.OpenWithoutScheduling)
	require.Zero(t, readCount(t, hosts[0]))
	require.NoError(t, pgtest.Exec(url, fmt.Sprint(`UPDATE postern_change_head SET sequence = sequence + `, postgres.LogLength)))
	for range 3 { // the third commit trims the log
		require.NoError(t, hosts[1].Update(t.Context(), incrementCount))
	}
	require.NoError(t, pgtest.Exec(url, `DO $$ BEGIN ASSERT (SELECT count(*) FROM postern_changes) = 3; END $$;
		UPDATE postern_changes SET write_set = '\x080000'`))
	assert.Equal(t, 3, readCount(t, hosts[0]), "after the log was trimmed")

	require.NoError(t, pgtest.Exec(url, `DELETE FROM postern_records; UPDATE postern_change_head SET sequence = sequence - 1;
		DELETE FROM postern_changes WHERE sequence > (SELECT sequence FROM postern_change_head)`))
	assert.Zero(t, readCount(t, hosts[0]), "after the database was rewound")
}

func TestDatabaseWithoutChangeLogIsUpgraded(t *testing.T) {
	t.Parallel()
	url := createSchema(t, pgtest.New(t))
	db := openDB(t, url)
	require.NoError(t, db.Update(t.Context(), incrementCount))
	require.NoError(t, db.Close())
	require.NoError(t, pgtest.Exec(url, `DROP TABLE postern_changes, postern_change_head; DROP VIEW postern_version; CREATE SEQUENCE postern_version`))

	db = openDB(t, url)
	require.NoError(t, db.Update(t.Context(), incrementCount))
	assert.Equal(t, 2, readCount(t, db))
	// These are the statements with which an older host starts, and begins each transaction.
	require.ErrorContains(t, pgtest.Exec(url, `CREATE SEQUENCE IF NOT EXISTS postern_version; SELECT last_value FROM postern_version`), "update Postern")
}

func TestCallThatJoinsARunningGroupSeesEarlierCommits(t *testing.T) {
	t.Parallel()
	url := createSchema(t, pgtest.New(t))
	var afterBegin atomic.Pointer[func()]
	hosts := openHosts(t, url, 2, func(url string) (*sqlstore.DB, error) {
		return postgres.OpenWithClock(url, func() time.Time {
			if hook := afterBegin.Swap(nil); hook != nil {
				(*hook)()
			}
			return time.Now()
		})
	})
	require.Zero(t, readCount(t, hosts[0])) // which caches the record
	var lateCaller sync.WaitGroup
	lateCount := 0
	afterBegin.Store(new(func() {
		runUpdate(t, hosts[1], func(tx *sqlstore.Tx) { _ = incrementCount(tx) })
		lateCaller.Go(func() { runUpdate(t, hosts[0], func(tx *sqlstore.Tx) { lateCount, _ = counts.Get(tx, "n") }) })
		time.Sleep(100 * time.Millisecond) // for the call to be submitted
	}))
	runUpdate(t, hosts[0], func(*sqlstore.Tx) {})
	lateCaller.Wait()
	assert.Equal(t, 1, lateCount)
}
