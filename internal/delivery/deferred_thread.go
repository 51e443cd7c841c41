package delivery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// headerPollInterval is the retry delay of a message that overtook its thread's header.
const headerPollInterval = time.Second

func getHeaderKey(to state.Address) string { return "header/" + to.Partition() }

// enqueueMessage adds m to the outbox. In a deferred thread that is not open yet, the thread's header precedes it.
func (s *Service) enqueueMessage(u *txn.UnitOfWork, to state.Address, m outbox.Message) {
	if state.IsPlaceholderRoot(to.Root) {
		if deferred, exists := state.DeferredThreads.Get(u.Tx, to.Partition()); exists && deferred.RootTS == "" {
			topLevel := to
			topLevel.Root = ""
			header := s.newOutboxMessage(state.KindPost, topLevel, getHeaderKey(to), slackio.Part{Text: deferred.Header})
			header.Lane, header.Replace, header.Urgent = to.Partition(), false, true
			u.Enqueue(header)
		}
	}
	u.Enqueue(m)
}

// resolvePlaceholderRoot returns the ts of the header of the deferred thread at to. The first call
// after the header's delivery stores the thread under that ts, so that people can reply in it.
// The error is classified for the outbox.
func resolvePlaceholderRoot(ctx context.Context, db *sqlstore.DB, to state.Address) (rootTS string, err error) {
	var header outbox.Item
	err = db.Update(ctx, func(tx *sqlstore.Tx) error {
		deferred, exists := state.DeferredThreads.Get(tx, to.Partition())
		if rootTS = deferred.RootTS; rootTS != "" || !exists {
			return nil
		}
		header, _ = tx.Queue(state.OutboxQueue).Get(getHeaderKey(to))
		if rootTS = header.Receipt; rootTS == "" {
			return nil
		}
		thread := deferred.Thread
		thread.PlaceholderRoot, thread.Root, thread.FirstMention = to.Root, rootTS, map[string]string{thread.User: rootTS}
		thread.Save(tx)
		deferred.RootTS = rootTS
		state.DeferredThreads.Set(tx, to.Partition(), deferred, state.ThreadRetention)
		return nil
	})
	switch {
	case err != nil:
		return "", outbox.RetryAfter(err, 0)
	case rootTS != "":
		return rootTS, nil
	case header.Key == "" || StatusOf(header).State == StateFailed:
		return "", outbox.Permanent(fmt.Errorf("the thread of %s could not be opened: %s", to.Root, header.Reason))
	}
	return "", outbox.RetryAfter(errors.New("waiting for the thread's first message"), headerPollInterval)
}

// replacePlaceholderRoot returns the payload of m, addressed to its thread's ts.
func replacePlaceholderRoot(ctx context.Context, db *sqlstore.DB, m state.OutboxMessage) ([]byte, error) {
	if !state.IsPlaceholderRoot(m.Address.Root) {
		return m.Payload, nil
	}
	part, err := slackio.DecodePart(m.Payload)
	if err != nil {
		return nil, outbox.Permanent(err)
	}
	part.Thread, err = resolvePlaceholderRoot(ctx, db, m.Address)
	return part.Encode(), err
}

// IsThreadUnopened reports whether to is a deferred thread for which no message has been stored.
func (s *Service) IsThreadUnopened(ctx context.Context, to state.Address) (bool, error) {
	return state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) bool {
		_, isOpen := state.ResolveRoot(tx, to)
		header, _ := tx.Queue(state.OutboxQueue).Get(getHeaderKey(to))
		return !isOpen && header.Key == ""
	})
}
