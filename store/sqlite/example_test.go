package sqlite_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/postern/postern/store/sqlite"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "sqlite")
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "state.db"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	_ = db.Join(ctx, "worker-1", time.Minute)
	held, err := db.Acquire(ctx, "nightly report", "worker-1")
	fmt.Println(held.Owner, err)
	// Output: worker-1 <nil>
}
