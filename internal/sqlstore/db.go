// Package sqlstore keeps Postern's state in SQL: leases, queues and small records.
// Packages store/sqlite and store/postgres open it, and package store is its public API.
//
// Transactions from all goroutines are committed in groups, so that they share
// one sync. Each is atomic and durable when Update returns, and several
// processes may use one database.
package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"
)

// ErrClosed is returned after Close.
var ErrClosed = errors.New("the store is closed")

const (
	maxGroup = 1024
	// maxTries bounds the attempts of a group after ErrInterrupted.
	maxTries = 3
	// groupCommitDelay is how long a call that blocks no other work waits to share an fsync.
	groupCommitDelay = 2 * time.Millisecond
	// A call that had a conflict is retried after one to two times conflictRetryDelay, until conflictTimeout.
	conflictRetryDelay = 10 * time.Millisecond
	conflictTimeout    = 8 * time.Second
)

// DB is an open store. It is a lease.Store.
type DB struct {
	conn    Conn
	dialect Dialect
	cache   *cache // nil after invalidation
	wake    chan struct{}
	changed chan struct{}
	stopped chan struct{}
	// hasPeers means that the database had several owners when they were last read. Without peers,
	// one lock on the database is cheaper than a lock on each resource.
	hasPeers   bool
	deferred   []*call // after a conflict
	retryTimer <-chan time.Time

	mu      sync.Mutex
	waiting []*call
	closed  bool
	topics  Topics
}

type call struct {
	ctx           context.Context
	fn            func(*Tx) error
	write         bool
	hint          *prefetchHint // what fn is known to read, if anything
	finishedLease string        // lease name of the partition whose item it finishes, or ""
	hook          CommitHook
	wrote         bool
	err           error
	ended         bool
	done          chan struct{}

	resources  []resource        // that the latest run used
	conflicts  map[resource]bool // of all runs
	deferredAt time.Time         // of the first conflict
}

func (c *call) setResult(err error) {
	c.err, c.ended = err, true
	close(c.done)
}

// New creates or migrates the schema, and takes ownership of conn, which it closes on error.
func New(ctx context.Context, conn Conn, dialect Dialect) (*DB, error) {
	db := &DB{conn: conn, dialect: dialect, wake: make(chan struct{}, 1), changed: make(chan struct{}, 1), stopped: make(chan struct{})}
	go db.runCommitLoop()
	if err := db.Update(ctx, (*Tx).migrateSchema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Update runs fn in a transaction, and returns once it is durable. If it returns
// an error other than [ErrInDoubt], nothing was changed. fn may run more than
// once, and every other transaction waits for it: it must be quick, and must not
// call db.
func (db *DB) Update(ctx context.Context, fn func(*Tx) error) error {
	hint, _ := ctx.Value(prefetchHintKey{}).(*prefetchHint)
	return db.submitCall(ctx, &call{fn: fn, write: true, hint: hint})
}

// View is Update for a function that only reads.
func (db *DB) View(ctx context.Context, fn func(*Tx) error) error {
	return db.submitCall(ctx, &call{fn: fn})
}

// Close finishes the waiting transactions and closes the connection.
func (db *DB) Close() error {
	db.mu.Lock()
	again := db.closed
	db.closed = true
	db.mu.Unlock()
	trySend(db.wake)
	<-db.stopped
	if again {
		return nil
	}
	return db.conn.Close()
}

func (db *DB) submitCall(ctx context.Context, c *call) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.ctx, c.done = ctx, make(chan struct{})
	db.mu.Lock()
	if db.closed {
		db.mu.Unlock()
		return ErrClosed
	}
	db.waiting = append(db.waiting, c)
	db.mu.Unlock()
	trySend(db.wake)
	// Returning on cancellation would leave the outcome of the commit unknown.
	<-c.done
	return c.err
}

func (db *DB) runCommitLoop() {
	defer close(db.stopped)
	hints, every := db.conn.Watch()
	watch := time.NewTicker(every)
	defer watch.Stop()
	var groupTimer <-chan time.Time
	for {
		waited, needsPoll := false, false
		select {
		case <-db.wake:
		case <-groupTimer:
			waited = true
		case <-db.retryTimer:
			db.requeueDeferredCalls()
		case <-hints:
			needsPoll = true
		case <-watch.C:
			needsPoll = true
		}
		runtime.Gosched() // let callers that are about to enqueue join this group and share its fsync
		db.mu.Lock()
		group, closed := db.waiting, db.closed
		if len(group) > 0 && !closed && !waited && !slices.ContainsFunc(group, db.isUrgent) {
			db.mu.Unlock()
			if needsPoll {
				db.pollChanges()
			}
			if groupTimer == nil {
				groupTimer = time.After(groupCommitDelay)
			}
			continue
		}
		db.waiting, groupTimer = nil, nil
		db.mu.Unlock()
		if needsPoll && len(group) == 0 { // otherwise Begin reads the changes
			db.pollChanges()
		}
		for len(group) > 0 {
			n := min(len(group), maxGroup)
			db.commitGroup(group[:n])
			group = group[n:]
		}
		if closed && len(db.deferred) == 0 {
			return
		}
	}
}

// isUrgent reports whether other work may be waiting for c.
func (db *DB) isUrgent(c *call) bool {
	if db.cache == nil {
		return true
	}
	l := db.cache.leases[c.finishedLease]
	return c.finishedLease == "" || l == nil || !l.head.complete || len(l.head.items) > 1
}

func (db *DB) pollChanges() {
	if changes, err := db.conn.PollChanges(); err == nil {
		db.applyChanges(changes)
	}
}

// deferConflictingCalls schedules a retry of the calls that conflict affects, and returns the others.
func (db *DB) deferConflictingCalls(group []*call, skip map[*call]bool, conflict *conflictError) (remaining []*call) {
	var affected []*call
	for _, c := range group {
		switch {
		case c.ended:
		case skip[c]:
			c.setResult(c.err)
		case conflict.affectsCall(c):
			affected = append(affected, c)
		default:
			remaining = append(remaining, c)
		}
	}
	if len(affected) == 0 { // the group exceeded maxLockCount, and could not lock the database
		remaining, affected = remaining[:len(remaining)/2], remaining[len(remaining)/2:]
	}
	for _, c := range affected {
		if c.conflicts == nil {
			c.conflicts, c.deferredAt = map[resource]bool{}, time.Now()
		}
		if maps.Copy(c.conflicts, conflict.resources); c.ctx.Err() != nil || time.Since(c.deferredAt) > conflictTimeout {
			c.setResult(cmp.Or(context.Cause(c.ctx), error(conflict)))
		} else if db.deferred = append(db.deferred, c); db.retryTimer == nil {
			db.retryTimer = time.After(conflictRetryDelay + rand.N(conflictRetryDelay))
		}
	}
	return remaining
}

func (db *DB) requeueDeferredCalls() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.waiting, db.deferred, db.retryTimer = append(db.deferred, db.waiting...), nil, nil
}

func (db *DB) commitGroup(group []*call) {
	// Views go first. They then see only what is committed, and need not wait for the sync.
	slices.SortStableFunc(group, func(a, b *call) int { return int(boolToInt(a.write) - boolToInt(b.write)) })
	if viewCount := slices.IndexFunc(group, func(c *call) bool { return c.write }); viewCount > 0 && db.hasPeers {
		db.commitGroup(group[:viewCount]) // in a snapshot they need no locks
		group = group[viewCount:]
	}
	rolledBack := map[*call]bool{}
	for tries, isFirstRun := 1, true; len(group) > 0; isFirstRun = false {
		var failed []*call
		tx, err := db.beginTransaction(group)
		if err == nil {
			if isFirstRun && group[len(group)-1].write {
				group = db.addWaitingWrites(tx, group)
			}
			failed, err = db.runGroup(tx, group, rolledBack)
		}
		if len(failed) > 0 || err != nil {
			db.conn.Rollback()
			db.cache = nil
		}
		if conflict, ok := errors.AsType[*conflictError](err); ok {
			group = db.deferConflictingCalls(group, rolledBack, conflict)
			continue
		}
		if len(failed) > 0 {
			// These calls wrote before they failed, so the group is rerun without them.
			for _, c := range failed {
				rolledBack[c] = true
			}
			continue
		}
		if errors.Is(err, ErrInterrupted) && tries < maxTries {
			tries++
			continue
		}
		for _, c := range group {
			if !c.ended {
				c.setResult(cmp.Or(err, c.err))
			}
		}
		return
	}
}

func (db *DB) beginTransaction(group []*call) (*Tx, error) {
	mode := ModeExclusive
	if !slices.ContainsFunc(group, func(c *call) bool { return c.write }) {
		mode = ModeRead
	} else if db.hasPeers {
		mode = ModeShared
	}
	snapshot, err := db.conn.Begin(mode)
	if err != nil {
		return nil, err
	}
	db.applyChanges(snapshot.Changes)
	db.cache = db.cache.compactIfGrown()
	tx := &Tx{conn: db.conn, dialect: &db.dialect, cache: db.cache, now: snapshot.Now.UnixMicro()}
	if !snapshot.IsIsolated {
		tx.access = newAccessSet()
	}
	return tx, nil
}

// addWaitingWrites extends group with the calls that were submitted while tx waited to begin. They
// would otherwise wait for a transaction of every other process a second time.
func (db *DB) addWaitingWrites(tx *Tx, group []*call) []*call {
	db.mu.Lock()
	defer db.mu.Unlock()
	group = slices.Clip(group)
	db.waiting = slices.DeleteFunc(db.waiting, func(c *call) bool {
		if !c.write || len(group) >= maxGroup {
			return false
		}
		group, tx.needsValidation = append(group, c), true // c may know of a commit that is newer than the cache
		return true
	})
	return group
}

func (db *DB) runGroup(tx *Tx, group []*call, skip map[*call]bool) (failed []*call, err error) {
	tx.prefetchGroup(group)
	for _, c := range group {
		if skip[c] || c.ended {
			continue
		}
		tx.wrote, tx.inputErr, tx.call, c.hook, c.resources = false, nil, c, nil, c.resources[:0]
		if c.err = c.fn(tx); tx.inputErr != nil {
			c.err = tx.inputErr
		}
		if tx.wrote && !c.write {
			c.err = errors.New("a View may not write; use Update")
		}
		c.wrote = tx.wrote
		needsRollback := c.err != nil && c.wrote
		if needsRollback {
			tx.validateReads() // a stale read may have caused the error
		}
		if tx.err != nil {
			return nil, tx.err
		}
		if needsRollback {
			return []*call{c}, nil
		}
		if !c.write && tx.access == nil {
			c.setResult(c.err)
		}
	}
	if _, canShare := db.conn.(Locker); canShare && tx.cache.owners != nil {
		db.hasPeers = len(tx.cache.owners) > 1
	}
	if tx.access != nil && tx.access.hasWrites {
		tx.acquireLocks()
	} else {
		tx.validateReads()
	}
	if tx.err != nil {
		return nil, tx.err
	}
	for _, c := range group {
		if c.hook != nil && c.err == nil {
			c.hook.Start()
		}
	}
	if tx.flushWrites(); tx.err != nil {
		return nil, tx.err
	}
	for _, c := range group {
		if c.hook != nil && c.err == nil && c.wrote {
			if c.err = c.hook.Wait(); c.err != nil {
				failed = append(failed, c)
			}
		}
	}
	if len(failed) > 0 {
		return failed, nil
	}
	return nil, db.conn.Commit(tx.access.encodeWriteSet())
}

func trySend(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
