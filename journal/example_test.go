package journal_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/postern/postern/journal"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "journal")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "journal.jsonl")

	w, err := journal.Open(path, journal.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	// The decision is on disk before its effect; nobody waits for the outcome.
	err = w.Append(ctx, journal.Entry{Kind: "deploy", ID: "r42", User: "owner", Data: map[string]any{"version": 42}})
	if err != nil {
		log.Fatal(err)
	}
	w.AppendAsync(journal.Entry{Kind: "deploy.done", ID: "r42"})

	checkpoint, err := w.Checkpoint() // keep it on another machine
	if err != nil {
		log.Fatal(err)
	}
	report, err := journal.Verify(ctx, path, journal.VerifyOptions{Checkpoints: [][]byte{checkpoint}})
	fmt.Println(report.Entries, "entries;", err)

	for r, err := range journal.Read(ctx, path, journal.Query{ID: "r42", Backward: true}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(r.Kind + string(r.Data))
	}
	// Output:
	// 2 entries; <nil>
	// deploy.done
	// deploy{"version":42}
}
