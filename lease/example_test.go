package lease_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/store/sqlite"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "lease")
	defer os.RemoveAll(dir)
	db, _ := sqlite.Open(ctx, filepath.Join(dir, "state.db"))
	defer db.Close()

	first, _ := lease.Join(ctx, db, 0)
	second, _ := lease.Join(ctx, db, 0)
	held, _ := db.Acquire(ctx, "nightly job", first.ID())
	_, err := db.Acquire(ctx, "nightly job", second.ID())
	fmt.Println(err)

	_ = first.Leave(ctx)
	next, _ := db.Acquire(ctx, "nightly job", second.ID())
	fmt.Println(next.Token > held.Token, db.Check(ctx, held))
	_ = second.Leave(ctx)
	// Output:
	// the lease is held by another owner
	// true the lease was lost; stop, and leave the work to its new owner
}
