package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// The values of Status.State.
const (
	StateDelivered = "delivered"
	StatePending   = "pending"
	StateUncertain = "uncertain"
	StateFailed    = "failed"
)

// A Status is the progress of one outbound message.
type Status struct {
	Key, State, TS, Reason string
}

// StatusOf returns the status of an item of the outbox.
func StatusOf(item outbox.Item) Status {
	status := Status{Key: item.Key, State: StatePending, TS: item.Receipt, Reason: item.Reason}
	switch {
	case item.State == outbox.Dead, item.State == outbox.Done && item.Receipt == "" && item.Reason != "":
		status.State = StateFailed
	case item.State == outbox.Done:
		status.State = StateDelivered
	case item.State == outbox.Uncertain:
		status.State = StateUncertain
	}
	return status
}

// GetStatus returns the status of the message with that key, which must belong to the conversation.
func (s *Service) GetStatus(ctx context.Context, conversation state.Address, key string) (Status, error) {
	item, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) outbox.Item { item, _ := tx.Queue(state.OutboxQueue).Get(key); return item })
	if err == nil && item.Lane != conversation.Partition() {
		err = fmt.Errorf("no message of this thread has the key %q", key)
	}
	return StatusOf(item), err
}

// WaitForStatus is GetStatus once the message is delivered or has failed, or ctx has ended.
func (s *Service) WaitForStatus(ctx context.Context, conversation state.Address, key string) (Status, error) {
	notified, unsubscribe := s.Txn.Waiters.Subscribe(key)
	defer unsubscribe()
	for {
		status, err := s.GetStatus(context.WithoutCancel(ctx), conversation, key)
		if err != nil || status.State == StateDelivered || status.State == StateFailed || ctx.Err() != nil {
			return status, err
		}
		_ = background.WaitOrPoll(ctx, notified) // the loop checks ctx
	}
}

// ListLatestStatuses reports on the replies of the conversation's latest turn
// or, if that has none yet, of the turn before.
func (s *Service) ListLatestStatuses(ctx context.Context, conversation state.Address) ([]Status, error) {
	return state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) (statuses []Status) {
		thread, _ := state.Threads.Get(tx, conversation.Partition())
		items := ListTurnReplies(tx, cmp.Or(thread.Turn, conversation.Turn))
		if len(items) == 0 {
			items = ListTurnReplies(tx, thread.PreviousTurn)
		}
		for _, item := range items {
			statuses = append(statuses, StatusOf(item))
		}
		return statuses
	})
}

// WaitOrWithdraw waits for every part of a post, and returns the ts of the first.
// If a part fails or ctx ends it drops the unsent parts, so that a reported
// failure does not become a post later.
func (s *Service) WaitOrWithdraw(ctx context.Context, to state.Address, keys []string) (ts string, err error) {
	for i, key := range keys {
		status, err := s.WaitForStatus(ctx, to, key)
		if err == nil && status.State == StateDelivered {
			ts = cmp.Or(ts, status.TS)
			continue
		}
		prospect := "it may still land; see: postern outbox list"
		err = errors.Join(err, s.Txn.Run(context.WithoutCancel(ctx), func(u *txn.UnitOfWork) error {
			u.AllowJournalFailure()
			for _, remaining := range keys[i:] {
				item, _ := u.Outbox().Get(remaining)
				if isDropped := DropUnsent(u, item, to, "its sender gave up"); remaining == key && (isDropped || item.State == outbox.Dead) {
					prospect = "it will not be sent"
				}
			}
			return nil
		}))
		return ts, errors.Join(fmt.Errorf("part %d of %d of the post is not delivered (%s): %s", i+1, len(keys), cmp.Or(status.Reason, status.State), prospect), context.Cause(ctx), err)
	}
	return ts, nil
}
