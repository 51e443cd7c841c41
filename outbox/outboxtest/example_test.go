package outboxtest_test

import (
	"path/filepath"
	"testing"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/outbox/outboxtest"
	"github.com/postern/postern/store/sqlite"
)

// Call Run from a test of your own store.
func ExampleRun() {
	_ = func(t *testing.T) {
		outboxtest.Run(t, func() (outbox.Store, lease.Store, func()) {
			db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "state.db"))
			if err != nil {
				t.Fatal(err)
			}
			return db.Queue("out"), db, func() { _ = db.Close() }
		})
	}
}
