package sqlstore

import (
	"context"
	"time"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

// Queue returns the queue of that name, with a transaction for each call.
func (db *DB) Queue(name string) outbox.Store { return queue{db, name} }

type queue struct {
	db   *DB
	name string
}

// runUpdate returns fn's result only if it was committed.
func runUpdate[T any](ctx context.Context, q queue, fn func(TxQueue) (T, error)) (T, error) {
	var result, zero T
	err := q.db.Update(ctx, func(tx *Tx) (err error) {
		result, err = fn(tx.Queue(q.name))
		return err
	})
	if err != nil {
		return zero, err
	}
	return result, nil
}

func (q queue) Put(ctx context.Context, owner string, messages ...outbox.Message) (claim *outbox.Claim, err error) {
	put := func(tx *Tx) error { claim = tx.Queue(q.name).Put(owner, messages...); return nil }
	if err = q.db.submitCall(ctx, &call{fn: put, write: true, hint: newPrefetchHint(q.name, messages)}); err != nil {
		return nil, err
	}
	return claim, nil
}

func (q queue) Claim(ctx context.Context, owner string, n int) (claims []*outbox.Claim, wait time.Duration, err error) {
	claims, err = runUpdate(ctx, q, func(q TxQueue) (claims []*outbox.Claim, err error) {
		if !q.tx.IsAlive(owner) {
			return nil, lease.ErrStale
		}
		claims, wait = q.Claim(owner, n)
		return claims, nil
	})
	return claims, wait, err
}

func (q queue) Save(ctx context.Context, c *outbox.Claim, note string) error {
	return q.db.Update(ctx, func(tx *Tx) error { return tx.Queue(q.name).Save(c, note) })
}

func (q queue) Finish(ctx context.Context, c *outbox.Claim, o outbox.Outcome) (stored outbox.Item, next *outbox.Claim, err error) {
	finish := func(tx *Tx) (err error) { stored, next, err = tx.Queue(q.name).Finish(c, o); return err }
	call := &call{fn: finish, write: true, hint: newPrefetchHint(q.name, []outbox.Message{{Lane: c.Lane, Key: c.Key}})}
	if o.Next && o.State == outbox.Done {
		call.finishedLease = c.Lease.Name
	}
	if err = q.db.submitCall(ctx, call); err != nil {
		return outbox.Item{}, nil, err
	}
	return stored, next, nil
}

func (q queue) Confirm(ctx context.Context, key, receipt string) (stored outbox.Item, err error) {
	confirm := func(tx *Tx) (err error) { stored, err = tx.Queue(q.name).Confirm(key, receipt); return err }
	if err = q.db.submitCall(ctx, &call{fn: confirm, write: true, hint: newPrefetchHint(q.name, []outbox.Message{{Key: key}})}); err != nil {
		return outbox.Item{}, err
	}
	return stored, nil
}

func (q queue) List(ctx context.Context, limit int) (items []outbox.Item, err error) {
	err = q.db.View(ctx, func(tx *Tx) error { items = tx.Queue(q.name).List(limit); return nil })
	return items, err
}

func (q queue) Retry(ctx context.Context, key string) error {
	return q.db.Update(ctx, func(tx *Tx) error { return tx.Queue(q.name).Retry(key) })
}

func (q queue) Drop(ctx context.Context, key string) error {
	return q.db.Update(ctx, func(tx *Tx) error { return tx.Queue(q.name).Drop(key) })
}
