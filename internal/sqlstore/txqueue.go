package sqlstore

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"time"

	"github.com/postern/postern/outbox"
)

// A TxQueue is a queue inside a transaction, for changes that must be atomic
// with others. Its methods are those of [outbox.Store].
type TxQueue struct {
	tx   *Tx
	name string
}

// Queue returns the queue of that name.
func (tx *Tx) Queue(name string) TxQueue { return TxQueue{tx, name} }

// Put is [outbox.Store.Put].
func (q TxQueue) Put(owner string, messages ...outbox.Message) (claim *outbox.Claim) {
	q.tx.prefetchRows(newPrefetchHint(q.name, messages))
	for len(messages) > 0 {
		n := 1
		for n < len(messages) && messages[n].Lane == messages[0].Lane {
			n++
		}
		claim = cmp.Or(claim, q.putInPartition(owner, messages[:n]))
		owner, messages = "", messages[n:]
	}
	return claim
}

func (q TxQueue) putInPartition(owner string, messages []outbox.Message) (claim *outbox.Claim) {
	l := q.getPartitionLease(messages[0].Lane)
	changed := false
	for _, m := range messages {
		sum := sha256.Sum256(m.Body)
		digest := sum[:16]
		if old := q.getItem(m.Key); old != nil {
			// A message that was dropped before it was sent comes back with any body.
			if m.Replace && (!bytes.Equal(old.digest, digest) || old.State == outbox.Done && old.Reason == dropped) {
				q.replaceBody(old, m.Body, digest)
				if old.Lane != m.Lane {
					q.schedulePartition(q.getPartitionLease(old.Lane), "")
				}
				changed = true
			}
			continue
		}
		it := &itemRow{Item: outbox.Item{Lane: m.Lane, Key: m.Key, State: outbox.Pending, Revision: 1},
			urgent: m.Urgent, digest: digest}
		switch {
		case m.Delay > 0:
			it.due = q.tx.addToNow(m.Delay)
			it.sortKey = it.due
		case !m.At.IsZero():
			it.sortKey = m.At.UnixMicro()
		default:
			l.tail = max(l.tail+1, q.tx.now)
			it.sortKey = l.tail
		}
		// In the usual case, an idle partition, the item is claimed as it is written.
		if !changed && !l.busy && l.due == 0 && it.due == 0 && owner != "" && q.tx.acquireLease(l, owner) == nil {
			claim = q.claimItem(l, it)
			claim.Body = m.Body
		}
		q.updateItem(it)
		q.setBody(it.Key, m.Body)
		changed = true
	}
	if !changed {
		return nil
	}
	return cmp.Or(claim, q.schedulePartition(l, owner))
}

func (q TxQueue) replaceBody(it *itemRow, body, digest []byte) {
	switch {
	case it.State == outbox.Done || it.State == outbox.Dead:
		it.State, it.Attempts, it.Reason, it.due = outbox.Pending, 0, "", 0
	case it.State == outbox.Pending && it.sortKey == it.due && it.due > q.tx.now:
		it.due, it.sortKey = 0, min(it.sortKey, q.tx.now) // it had been reordered after later items
	}
	if it.State != outbox.Active { // for an active item, Changed is the start of its attempt
		it.Changed = q.tx.Now()
	}
	it.Revision, it.digest = it.Revision+1, digest
	q.saveItem(it)
	q.setBody(it.Key, body)
}

// Save is [outbox.Store.Save].
func (q TxQueue) Save(c *outbox.Claim, note string) error {
	err := q.tx.CheckLease(c.Lease)
	if it := q.getItem(c.Key); err == nil && it != nil {
		it.Note = note
		q.saveItem(it)
	}
	return err
}

// SetAttempts replaces an item's count of attempts.
func (q TxQueue) SetAttempts(key string, attempts int) {
	if it := q.getItem(key); it != nil {
		it.Attempts = attempts
		q.saveItem(it)
	}
}

// Finish is [outbox.Store.Finish].
func (q TxQueue) Finish(c *outbox.Claim, o outbox.Outcome) (outbox.Item, *outbox.Claim, error) {
	l, err := q.tx.getCurrentLease(c.Lease)
	if err != nil {
		return outbox.Item{}, nil, err
	}
	it := q.getItem(c.Key)
	if it == nil || it.State != outbox.Active {
		return outbox.Item{}, nil, outbox.ErrNotFound
	}
	confirmed := it.Receipt != c.Receipt
	it.State, it.Reason, it.Tried, it.due = o.State, o.Reason, o.Tried, q.tx.addToNow(o.After)
	it.Receipt = cmp.Or(it.Receipt, o.Receipt)
	if o.Free {
		it.Attempts--
	}
	final := o.State == outbox.Done || o.State == outbox.Dead
	switch {
	case it.Revision != c.Revision && (final || o.Behind):
		it.State, it.Attempts, it.Reason, it.due = outbox.Pending, 0, "", 0
	case confirmed && (!final || it.Revision > 1 && it.Receipt != o.Receipt):
		// An echo arrived during the attempt: the outcome is now known, or another copy is the
		// canonical one.
		it.State, it.due = outbox.Pending, 0
	case o.Behind:
		it.sortKey = it.due
	}
	q.updateItem(it)

	l.busy = false
	owner := ""
	if o.Next {
		owner = l.Owner
	}
	if !o.Keep {
		l.Owner = ""
	}
	return it.Item, q.schedulePartition(l, owner), nil
}

// Confirm is [outbox.Store.Confirm].
func (q TxQueue) Confirm(key, receipt string) (outbox.Item, error) {
	it := q.getItem(key)
	if it == nil {
		return outbox.Item{}, outbox.ErrNotFound
	}
	if it.Receipt == "" {
		it.Receipt = receipt
		if it.State != outbox.Active && it.State != outbox.Done {
			it.State, it.due = outbox.Pending, 0
		}
		q.rescheduleItem(it)
	}
	return it.Item, nil
}

// Retry is [outbox.Store.Retry].
func (q TxQueue) Retry(key string) error {
	it := q.getItem(key)
	if it == nil || it.State != outbox.Dead && it.State != outbox.Uncertain {
		return outbox.ErrNotFound
	}
	it.State, it.Attempts, it.Tried, it.Reason, it.due = outbox.Pending, 0, time.Time{}, "", 0
	q.rescheduleItem(it)
	return nil
}

const dropped = "dropped"

// Drop is [outbox.Store.Drop].
func (q TxQueue) Drop(key string) error {
	it := q.getItem(key)
	if it == nil || it.State == outbox.Active || it.State == outbox.Done {
		return outbox.ErrNotFound
	}
	it.State, it.Reason = outbox.Done, dropped
	q.rescheduleItem(it)
	return nil
}

// MarkDead makes an unfinished item dead, and revokes the claim on it, if any.
func (q TxQueue) MarkDead(key, reason string) {
	it := q.getItem(key)
	if it == nil || it.State == outbox.Done {
		return
	}
	l := q.getPartitionLease(it.Lane)
	if it.State == outbox.Active {
		l.busy, l.Owner = false, ""
	}
	it.State, it.Reason, it.due = outbox.Dead, reason, 0
	q.updateItem(it)
	q.schedulePartition(l, "")
}

func (q TxQueue) rescheduleItem(it *itemRow) {
	q.updateItem(it)
	q.schedulePartition(q.getPartitionLease(it.Lane), "")
}
