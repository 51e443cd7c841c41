package audit

import (
	"context"
	"iter"
	"sync"

	"github.com/postern/postern/journal"
)

// A batch is passed on when its lines reach batchBytes. With maxQueuedBatches, that bounds ReadAhead's memory.
const batchBytes, maxQueuedBatches = 64 << 10, 4

// ReadAhead is [journal.Read], except that another goroutine reads and parses the lines while the caller
// processes the earlier records.
func ReadAhead(ctx context.Context, path string, q journal.Query) iter.Seq2[journal.Record, error] {
	return func(yield func(journal.Record, error) bool) {
		var reader sync.WaitGroup
		defer reader.Wait()
		batches, stopped := make(chan []journal.Record, maxQueuedBatches), make(chan struct{})
		defer close(stopped)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var readErr error
		reader.Go(func() {
			defer close(batches)
			var batch []journal.Record
			byteCount := 0
			sendBatch := func() {
				select {
				case batches <- batch:
				case <-stopped:
				}
				batch, byteCount = make([]journal.Record, 0, cap(batch)), 0
			}
			for record, err := range journal.Read(ctx, path, q) {
				if readErr = err; err != nil {
					break
				}
				if batch, byteCount = append(batch, record), byteCount+len(record.Line); byteCount >= batchBytes {
					sendBatch()
				}
			}
			sendBatch()
		})
		for batch := range batches {
			for _, record := range batch {
				if !yield(record, nil) {
					return
				}
			}
		}
		if readErr != nil {
			yield(journal.Record{}, readErr)
		}
	}
}
