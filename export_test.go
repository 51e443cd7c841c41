package postern

import (
	"context"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/outbox"
)

func CloseJournal(b *Bridge) error { return b.journal.Close() }

func Prune(ctx context.Context, b *Bridge, retention time.Duration) error {
	return b.pruneStore(ctx, retention)
}

func Store(b *Bridge) *sqlstore.DB { return b.db }

// DelayFinishes keeps the outcomes of turns from being stored until release is closed.
func DelayFinishes(b *Bridge, release <-chan struct{}) {
	b.inbox.Store = delayedStore{b.inbox.Store, release}
}

type delayedStore struct {
	outbox.WorkerStore
	release <-chan struct{}
}

func (s delayedStore) Finish(ctx context.Context, c *outbox.Claim, o outbox.Outcome) (outbox.Item, *outbox.Claim, error) {
	<-s.release
	return s.WorkerStore.Finish(ctx, c, o)
}
