package leasetest_test

import (
	"path/filepath"
	"testing"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/lease/leasetest"
	"github.com/postern/postern/store/sqlite"
)

// Call Run from a test of your own store.
func ExampleRun() {
	_ = func(t *testing.T) {
		leasetest.Run(t, func(t *testing.T) lease.Store {
			db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "state.db"))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = db.Close() })
			return db
		})
	}
}
