package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
)

// tesseraSide appends to Tessera's POSIX log, with a batch that flushes as soon
// as every writer is in it and the shortest checkpoint interval that it allows.
//
// With published, a writer waits until a signed checkpoint covers its entry,
// which is what Append promises; that interval then sets the pace. Without, it
// waits only until the entry is on disk, unsigned: less than Append promises.
func tesseraSide(b *Bench, entries [][]byte, writers, each int, published bool) Side {
	name := "Tessera, published"
	if !published {
		name = "Tessera, on disk but unsigned"
	}
	return Side{name, func() (Figures, error) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		private, _, err := note.GenerateKey(rand.Reader, "bench")
		panicIfError(err)
		opts := tessera.NewAppendOptions().
			WithCheckpointSigner(must(note.NewSigner(private))).
			WithCheckpointInterval(100*time.Millisecond).
			WithBatching(uint(writers), 10*time.Millisecond)
		log, shutdown, reader, err := tessera.NewAppender(ctx, must(posix.New(ctx, posix.Config{Path: b.Dir()})), opts)
		panicIfError(err)
		awaiter := tessera.NewPublicationAwaiter(ctx, reader.ReadCheckpoint, time.Millisecond)

		figures := timeAppends(writers, each, func(i int) (err error) {
			future := log.Add(ctx, tessera.NewEntry(entries[i%len(entries)]))
			if published {
				_, _, err = awaiter.Await(ctx, future)
			} else {
				_, err = future()
			}
			return err
		})
		panicIfError(shutdown(ctx))
		if size := must(reader.IntegratedSize(ctx)); size != uint64(writers*each) {
			return nil, fmt.Errorf("the log holds %d entries, not %d", size, writers*each)
		}
		return figures, nil
	}}
}
