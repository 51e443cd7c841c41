package store_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

// A queue ignores a second message with the same key.
func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "store")
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "state.db"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	queue, release := db.Queue("out"), outbox.Message{Lane: "ops", Key: "web/1", Body: []byte("Released.")}
	if _, err := queue.Put(ctx, "", release, release); err != nil {
		log.Panic(err)
	}
	pending, err := queue.List(ctx, 10)
	fmt.Println(len(pending), pending[0].Key, pending[0].State, err)
	// Output: 1 web/1 pending <nil>
}
