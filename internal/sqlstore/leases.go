package sqlstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/lease"
)

// A leaseRow is a lease and, for a queue's partition, its scheduling state.
type leaseRow struct {
	lease.Lease
	queue string
	busy  bool  // an item is claimed
	due   int64 // when the next item can be claimed; 0 while busy or empty
	tail  int64 // the sort key of the last item
}

const leaseColumns = `name, queue, owner, token, busy, due, tail`

func scanLease(r Row) leaseRow {
	return leaseRow{Lease: lease.Lease{Name: r.Text(0), Owner: r.Text(2), Token: r.Int(3)},
		queue: r.Text(1), busy: r.Int(4) != 0, due: r.Int(5), tail: r.Int(6)}
}

// getLease returns a copy, which saveLease stores.
func (tx *Tx) getLease(name, queue string) *leaseRow {
	c := tx.getCachedLease(name)
	if !c.exists {
		// Tokens start from the clock, so that they still grow after a row is pruned.
		return &leaseRow{Lease: lease.Lease{Name: name, Token: tx.now}, queue: queue}
	}
	return new(c.leaseRow)
}

func (tx *Tx) getCachedLease(name string) *cachedLease {
	tx.trackAccess(newResource(kindLease, "", name), accessRead)
	if tx.cache.leases[name] == nil && len(tx.cache.evictedLeases) > 0 {
		tx.reloadLeases(name)
	} else if tx.cache.leases[name] == nil {
		tx.queryRows(`SELECT `+leaseColumns+` FROM postern_leases WHERE name = ?1`, func(r Row) { tx.cache.cacheLease(scanLease(r), true) }, name)
	}
	return tx.cache.cacheLease(leaseRow{Lease: lease.Lease{Name: name}}, false)
}

func (tx *Tx) saveLease(l *leaseRow) {
	c := tx.getCachedLease(l.Name)
	if c.exists && c.leaseRow == *l || !tx.recordWrite(l.Name) {
		return
	}
	tx.trackAccess(newResource(kindLease, "", l.Name), accessWrite)
	if tx.access != nil && l.queue != "" {
		if tx.Queue(l.queue).trackRange(accessWrite); l.due > 0 {
			tx.Notify(DueTopic(l.Owner))
		}
	}
	if !c.dirty {
		c.dirty, c.wasDue, tx.cache.dirtyLeases = true, c.due > 0, append(tx.cache.dirtyLeases, c)
	}
	c.leaseRow, c.exists = *l, true
}

// updateLeases runs sql, and applies the equivalent change to the cached leases.
func (tx *Tx) updateLeases(change func(*leaseRow), sql string, args ...any) {
	tx.trackAllRows()
	tx.flushLeases()
	tx.wrote = true
	tx.execStatement(sql, args...)
	for _, c := range tx.cache.leases {
		change(&c.leaseRow)
	}
}

// acquireLease assigns l to owner. It returns ErrHeld if another owner holds it, and ErrStale if
// owner has expired.
func (tx *Tx) acquireLease(l *leaseRow, owner string) error {
	switch {
	case !tx.IsAlive(owner):
		return lease.ErrStale
	case l.Owner == owner:
		return nil
	case tx.IsAlive(l.Owner):
		return lease.ErrHeld
	case l.Owner != "":
		// Remove the old owner, so that it stays expired if the clock steps back.
		tx.Leave(l.Owner)
		*l = *tx.getLease(l.Name, l.queue)
	}
	l.Owner = owner
	l.Token++
	return nil
}

func (tx *Tx) getCurrentLease(held lease.Lease) (*leaseRow, error) {
	l := tx.getLease(held.Name, "")
	if l.Lease != held || !tx.IsAlive(held.Owner) {
		return nil, lease.ErrStale
	}
	return l, nil
}

// CheckLease returns lease.ErrStale unless the lease is current. It fences whatever
// else the transaction writes.
func (tx *Tx) CheckLease(l lease.Lease) error {
	_, err := tx.getCurrentLease(l)
	return err
}

// getOwners returns when each owner expires.
func (tx *Tx) getOwners() map[string]int64 {
	if tx.cache.owners == nil {
		tx.cache.owners = map[string]int64{}
		tx.queryRows(`SELECT id, expires FROM postern_owners`, func(r Row) { tx.cache.owners[r.Text(0)] = r.Int(1) })
	}
	return tx.cache.owners
}

func (tx *Tx) saveOwner(owner string, ttl time.Duration) {
	if tx.recordWrite(owner) {
		tx.trackAccess(newResource(kindOwner, "", owner), accessWrite)
		tx.getOwners()[owner] = tx.addToNow(ttl)
		tx.execStatement(`INSERT INTO postern_owners VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET expires = ?2`, owner, tx.addToNow(ttl))
	}
}

// IsAlive reports whether the owner has joined and not expired.
func (tx *Tx) IsAlive(owner string) bool {
	if owner == "" {
		return false
	}
	expires := tx.getOwners()[owner]
	if expires <= tx.now {
		tx.trackAccess(newResource(kindOwner, "", owner), accessRead)
	} else if tx.access != nil {
		// A live owner's row is not locked, so that no reader blocks a heartbeat. The result becomes
		// false only at expires, or by Leave, which conflicts with every transaction.
		tx.access.validUntil = min(tx.access.validUntil, expires)
	}
	return expires > tx.now
}

// Owners returns the sorted IDs of the unexpired owners.
func (tx *Tx) Owners() []string {
	tx.trackAccess(resource{kind: kindOwnerRange}, accessRead)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(tx.getOwners())), func(id string) bool { return !tx.IsAlive(id) })
}

// Leave removes owner, releases its leases, and makes its claimed items due again.
func (tx *Tx) Leave(owner string) {
	tx.trackAllRows()
	delete(tx.getOwners(), owner)
	tx.execStatement(`DELETE FROM postern_owners WHERE id = ?1`, owner)
	tx.updateLeases(func(l *leaseRow) {
		if l.Owner == owner {
			if l.busy {
				l.due = 1
			}
			l.Owner, l.busy = "", false
		}
	}, `UPDATE postern_leases SET owner = '', busy = 0, due = CASE WHEN busy = 1 THEN 1 ELSE due END WHERE owner = ?1`, owner)
}

func (tx *Tx) removeExpiredOwners() {
	for owner, expires := range tx.getOwners() {
		if expires <= tx.now {
			tx.Leave(owner)
		}
	}
}

// Join implements lease.Store.
func (db *DB) Join(ctx context.Context, owner string, ttl time.Duration) error {
	return db.Update(ctx, func(tx *Tx) error {
		if err := tx.CheckNotMoved(); err != nil {
			return err
		}
		if _, joined := tx.getOwners()[owner]; !joined {
			tx.trackAccess(resource{kind: kindOwnerRange}, accessWrite)
			tx.saveOwner(owner, ttl)
		}
		return nil
	})
}

// Beat implements lease.Store.
func (db *DB) Beat(ctx context.Context, owner string, ttl time.Duration) error {
	return db.Update(ctx, func(tx *Tx) error {
		if !tx.IsAlive(owner) {
			return lease.ErrStale
		}
		tx.saveOwner(owner, ttl)
		return nil
	})
}

// Leave implements lease.Store.
func (db *DB) Leave(ctx context.Context, owner string) error {
	return db.Update(ctx, func(tx *Tx) error { tx.Leave(owner); return nil })
}

// Acquire implements lease.Store.
func (db *DB) Acquire(ctx context.Context, name, owner string) (held lease.Lease, err error) {
	err = db.Update(ctx, func(tx *Tx) error {
		l := tx.getLease(name, "")
		if err := tx.acquireLease(l, owner); err != nil {
			return err
		}
		tx.saveLease(l)
		held = l.Lease
		return nil
	})
	if err != nil {
		return lease.Lease{}, err
	}
	return held, nil
}

// Check implements lease.Store.
func (db *DB) Check(ctx context.Context, l lease.Lease) error {
	return db.View(ctx, func(tx *Tx) error { return tx.CheckLease(l) })
}

// Release implements lease.Store.
func (db *DB) Release(ctx context.Context, held lease.Lease) error {
	return db.Update(ctx, func(tx *Tx) error {
		l, err := tx.getCurrentLease(held)
		if err == nil {
			l.Owner = ""
			tx.saveLease(l)
		}
		return err
	})
}
