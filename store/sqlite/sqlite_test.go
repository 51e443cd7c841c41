package sqlite_test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/lease/leasetest"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/outbox/outboxtest"
	"github.com/postern/postern/store/sqlite"
)

// The state machine is seeded and short unless the flags say otherwise.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.checks", "25"), flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

func openDB(t *testing.T, path string) *sqlstore.DB {
	db, err := sqlite.Open(context.Background(), path)
	require.NoError(t, err)
	return (*sqlstore.DB)(db)
}

func TestLeases(t *testing.T) {
	leasetest.Run(t, func(t *testing.T) lease.Store {
		db := openDB(t, filepath.Join(t.TempDir(), "state.db"))
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		return db
	})
}

func TestQueue(t *testing.T) {
	outboxtest.Run(t, func() (outbox.Store, lease.Store, func()) {
		dir := t.TempDir()
		db := openDB(t, filepath.Join(dir, "state.db"))
		return db.Queue("out"), db, func() { _, _ = db.Close(), os.RemoveAll(dir) }
	})
}

func TestProcessesThatStartTogetherShareOneFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	count := sqlstore.Records[int]("count")
	var all sync.WaitGroup
	for range 6 {
		all.Go(func() {
			db := openDB(t, path)
			defer db.Close()
			assert.NoError(t, db.Update(t.Context(), func(tx *sqlstore.Tx) error {
				n, _ := count.Get(tx, "n")
				count.Set(tx, "n", n+1, 0)
				return nil
			}))
		})
	}
	all.Wait()

	require.NoError(t, sqlite.Backup(path, path+".copy"))
	db := openDB(t, path+".copy")
	defer db.Close()
	require.NoError(t, db.View(t.Context(), func(tx *sqlstore.Tx) error {
		assert.Equal(t, []sqlstore.Record[int]{{Key: "n", Value: 6}}, count.List(tx, ""))
		return nil
	}))
}

func TestNonDatabaseFileIsRejectedAndKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, []byte("these are somebody's notes, and not a database"), 0o600))
	_, err := sqlite.Open(t.Context(), path)
	require.ErrorContains(t, err, "state.db")
	require.ErrorContains(t, err, "restore a backup")
	data, _ := os.ReadFile(path)
	assert.Contains(t, string(data), "notes")
}
