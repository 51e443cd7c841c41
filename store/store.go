// Package store keeps Postern's state in SQL. Packages sqlite and postgres open a [DB].
//
// Transactions from all goroutines are committed in groups that share one
// fsync. Several processes may use one database.
package store

import (
	"context"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

var (
	// ErrClosed is returned by every method after [DB.Close].
	ErrClosed = sqlstore.ErrClosed
	// ErrInDoubt is the one error after which a change may be stored: the
	// connection was lost during the commit, for longer than a lease lasts.
	ErrInDoubt = sqlstore.ErrInDoubt
	// ErrMoved means that [Move] has copied this database's state to another.
	ErrMoved = sqlstore.ErrMoved
	// ErrUsed means that the destination of [Move] already holds state.
	ErrUsed = sqlstore.ErrUsed
)

// DB is an open database. It implements [lease.Store], and is safe for concurrent use.
type DB sqlstore.DB

var _ lease.Store = (*DB)(nil)

func (db *DB) engine() *sqlstore.DB { return (*sqlstore.DB)(db) }

// Queue returns the durable queue with the given name. Each of its calls is one transaction.
func (db *DB) Queue(name string) outbox.Store { return db.engine().Queue(name) }

// Close completes the pending transactions and closes the connection. It may be called again.
func (db *DB) Close() error { return db.engine().Close() }

// Join implements [lease.Store].
func (db *DB) Join(ctx context.Context, owner string, ttl time.Duration) error {
	return db.engine().Join(ctx, owner, ttl)
}

// Beat implements [lease.Store].
func (db *DB) Beat(ctx context.Context, owner string, ttl time.Duration) error {
	return db.engine().Beat(ctx, owner, ttl)
}

// Leave implements [lease.Store].
func (db *DB) Leave(ctx context.Context, owner string) error { return db.engine().Leave(ctx, owner) }

// Acquire implements [lease.Store].
func (db *DB) Acquire(ctx context.Context, name, owner string) (lease.Lease, error) {
	return db.engine().Acquire(ctx, name, owner)
}

// Check implements [lease.Store].
func (db *DB) Check(ctx context.Context, l lease.Lease) error { return db.engine().Check(ctx, l) }

// Release implements [lease.Store].
func (db *DB) Release(ctx context.Context, l lease.Lease) error { return db.engine().Release(ctx, l) }

// Move copies all state to a database that is unused, or whose own state was
// moved, and returns the row count. The source keeps its rows, and rejects every
// owner with [ErrMoved] afterwards. No process may be running on either
// database. After a crash, call Move again.
func Move(ctx context.Context, from, to *DB) (rowCount int, err error) {
	return sqlstore.Move(ctx, from.engine(), to.engine())
}
