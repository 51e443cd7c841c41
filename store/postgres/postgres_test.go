package postgres_test

import (
	"flag"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/lease/leasetest"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/outbox/outboxtest"
	"github.com/postern/postern/store/postgres"
)

// The state machine is seeded and short unless the flags say otherwise.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.checks", "8"), flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

const counts sqlstore.Records[int] = "count"

func openDB(t *testing.T, url string) *sqlstore.DB {
	db, err := postgres.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return (*sqlstore.DB)(db)
}

func incrementCount(tx *sqlstore.Tx) error {
	n, _ := counts.Get(tx, "n")
	counts.Set(tx, "n", n+1, 0)
	return nil
}

func readCount(t *testing.T, db *sqlstore.DB) (n int) {
	require.NoError(t, db.View(t.Context(), func(tx *sqlstore.Tx) error { n, _ = counts.Get(tx, "n"); return nil }))
	return n
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	fresh := func() *sqlstore.DB {
		url, err := server.Fresh()
		require.NoError(t, err)
		db, err := postgres.OpenOnFakeClock(url)
		require.NoError(t, err)
		return db
	}
	leasetest.Run(t, func(t *testing.T) lease.Store {
		db := fresh()
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		return db
	})
	outboxtest.Run(t, func() (outbox.Store, lease.Store, func()) {
		db := fresh()
		return db.Queue("out"), db, func() { _ = db.Close() }
	})
}

func TestHostsThatStartTogetherLoseNoUpdate(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"directly":         func(t *testing.T) string { return pgtest.New(t).URL() + "&default_transaction_isolation=serializable" },
		"behind PgBouncer": func(t *testing.T) string { return pgtest.New(t).Pooled(t) },
	} {
		t.Run(name, func(t *testing.T) {
			url := url(t)
			var all sync.WaitGroup
			for range 5 {
				all.Go(func() {
					db := openDB(t, url)
					for range 40 {
						assert.NoError(t, db.Update(t.Context(), incrementCount))
					}
				})
			}
			all.Wait()
			one, other := openDB(t, url), openDB(t, url)
			require.Equal(t, 200, readCount(t, one))
			<-one.Changed()
			require.NoError(t, other.Update(t.Context(), incrementCount))
			<-one.Changed()
			assert.Equal(t, 201, readCount(t, one))
		})
	}
}

func TestANotificationWakesAHostThatDoesNotPoll(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL()
	other := openDB(t, url)
	db, err := postgres.OpenWithoutRetry(url)
	require.NoError(t, err)
	defer db.Close()
	<-db.Changed()
	require.Eventually(t, func() bool {
		return assert.NoError(t, other.Update(t.Context(), incrementCount)) && len(db.Changed()) > 0
	}, time.Minute, 10*time.Millisecond)
}

func TestInterruptedCommitAppliesOnceOrFails(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	cuts := make(chan pgtest.Cut, 3)
	var crash atomic.Bool
	db, err := postgres.OpenWithoutRetry(server.Cutting(t, server.URL(), func() pgtest.Cut {
		if crash.Swap(false) {
			server.Crash()
			cuts <- pgtest.NoCut
			return pgtest.CutBefore
		}
		if len(cuts) == 0 {
			return pgtest.NoCut
		}
		return <-cuts
	}))
	require.NoError(t, err)
	defer db.Close()
	for i, cut := range []pgtest.Cut{pgtest.CutAfter, pgtest.CutBefore, pgtest.CutAfter} {
		cuts <- cut
		require.NoError(t, db.Update(t.Context(), incrementCount))
		require.Equal(t, i+1, readCount(t, db))
	}
	for range cap(cuts) {
		cuts <- pgtest.CutBefore
	}
	require.ErrorIs(t, db.Update(t.Context(), incrementCount), sqlstore.ErrInterrupted)
	require.Equal(t, 3, readCount(t, db))

	crash.Store(true)
	require.ErrorIs(t, db.Update(t.Context(), incrementCount), sqlstore.ErrInDoubt)
	<-cuts
	require.ErrorContains(t, db.Update(t.Context(), incrementCount), "check that the server runs")
	require.NoError(t, server.Resume())
	assert.Equal(t, 3, readCount(t, db))
}

func TestARestartFailsNoTransaction(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	db, err := postgres.OpenWithLongReconnectTimeout(server.URL())
	require.NoError(t, err)
	defer db.Close()
	server.Crash()
	done := make(chan error)
	go func() { done <- db.Update(t.Context(), incrementCount) }()
	require.NoError(t, server.Resume())
	require.NoError(t, <-done)
	assert.Equal(t, 1, readCount(t, db))
}

func TestUnresponsiveServerTimesOut(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	var silent atomic.Bool
	db, err := postgres.OpenWithShortResponseTimeout(server.Cutting(t, server.URL(), func() pgtest.Cut {
		if silent.Swap(false) {
			return pgtest.Swallow
		}
		return pgtest.NoCut
	}))
	require.NoError(t, err)
	defer db.Close()
	silent.Store(true)
	require.NoError(t, db.Update(t.Context(), incrementCount))
	assert.Equal(t, 1, readCount(t, db))
}

func TestLeaseTimeIsTheDatabases(t *testing.T) {
	t.Parallel()
	url, err := pgtest.New(t).Skewed(24 * time.Hour)
	require.NoError(t, err)
	db := openDB(t, url)
	require.NoError(t, db.Join(t.Context(), "a", time.Hour))
	require.NoError(t, db.View(t.Context(), func(tx *sqlstore.Tx) error {
		assert.WithinDuration(t, time.Now().Add(24*time.Hour), tx.Now(), time.Hour)
		assert.True(t, tx.IsAlive("a"))
		return nil
	}))
}

func TestSuspendedHostDoesNotBlockOthers(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL()
	frozen, other := openDB(t, url), openDB(t, url)
	inside, wake, done := make(chan struct{}), make(chan struct{}), make(chan error)
	freeze := sync.OnceFunc(func() { close(inside); <-wake })
	go func() {
		done <- frozen.Update(t.Context(), func(tx *sqlstore.Tx) error { defer freeze(); return incrementCount(tx) })
	}()
	<-inside
	assert.NoError(t, other.Update(t.Context(), incrementCount))
	close(wake)
	require.NoError(t, <-done)
	assert.Equal(t, 2, readCount(t, other))
}

func TestATransactionThatChangesNothingWritesNothing(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	var commits atomic.Int64
	db := openDB(t, server.Cutting(t, server.URL(), func() pgtest.Cut { commits.Add(1); return pgtest.NoCut }))
	require.NoError(t, db.Join(t.Context(), "a", time.Hour))
	before := commits.Load()
	require.Positive(t, before)
	_, _, err := db.Queue("out").Claim(t.Context(), "a", 10)
	require.NoError(t, err)
	assert.Equal(t, before, commits.Load())
}

func TestNewerSchemaIsRejected(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL()
	openDB(t, url)
	require.NoError(t, pgtest.Exec(url, `INSERT INTO postern_schema VALUES (99)`))
	_, err := postgres.Open(t.Context(), url)
	require.ErrorContains(t, err, "update Postern")
}

func TestInvalidURLErrorOmitsPassword(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	with := func(password string) string { return strings.Replace(server.URL(), pgtest.Password, password, 1) }
	cases := map[string]string{
		with("sesame"): "check the user and the password",
		strings.Replace(server.URL(), "/postgres?", "/other?", 1): "create the database",
		with("sesame") + "&sslmode=perhaps&connect_timeout=x":     "cannot be used",
		strings.Replace(with("sesame"), "postgres:", "mysql:", 1): "cannot be used",
		"password=sesame":                                        "cannot be used",
		server.URL() + "&search_path=absent":                     "create the schema",
		server.URL() + "&pool_max_conns=4":                       "remove that option",
		server.URL() + "&default_transaction_read_only=on":       "name the primary",
		strings.Replace(with("sesame"), "postern:", "guest:", 1): "owner of the database",
	}
	require.NoError(t, pgtest.Exec(server.URL(), `REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE USER guest PASSWORD 'sesame'`))
	for _, sign := range "@/?#%" {
		cases[with(fmt.Sprintf("12%csesame", sign))] = "cannot be used"
	}
	for url, want := range cases {
		_, err := postgres.Open(t.Context(), url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "sesame")
		assert.NotContains(t, err.Error(), pgtest.Password)
	}
	openDB(t, " POSTGRES"+strings.TrimPrefix(server.URL(), "postgres")+"\r\n")
}

func TestStatementsArePreparedOnlyOnADirectConnection(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	for url, isPrepared := range map[string]bool{server.URL(): true, server.Pooled(t): false} {
		db, countPrepared, err := postgres.OpenWithStatementCount(url)
		require.NoError(t, err)
		before := readCount(t, db)
		for range 20 {
			require.NoError(t, db.Update(t.Context(), incrementCount))
		}
		assert.Equal(t, before+20, readCount(t, db))
		require.NoError(t, db.Close())
		assert.Equal(t, isPrepared, countPrepared() > 0, url)
	}
}
