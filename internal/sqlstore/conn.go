package sqlstore

import (
	"errors"
	"time"
)

var (
	// ErrInterrupted is wrapped by an error of a Conn after which the transaction can be retried.
	ErrInterrupted = errors.New("the connection to the database was lost")
	// ErrInDoubt is the only error of Update after which the change may be stored: the connection
	// was lost during the commit, for longer than a lease TTL. The caller's situation is that of a
	// process that crashed at that point.
	ErrInDoubt = errors.New("the database went away during a commit, so the change may or may not be stored")
)

// A Conn is one connection to a database, used by one goroutine. Statements
// number their arguments ?1, ?2; these are strings, []byte, int64 or nil, and
// in a dialect with arrays also []any of one of those.
type Conn interface {
	// Begin starts a transaction.
	Begin(mode Mode) (Snapshot, error)
	// Exec may defer the statement until the next Query or Commit.
	Exec(sql string, args ...any) error
	Query(sql string, each func(Row), args ...any) error
	// Commit returns an error, other than ErrInDoubt, only if nothing was committed. If the
	// transaction wrote, other connections get writeSet in their Changes, and a hint if notify is true.
	Commit(writeSet []byte, notify bool) error
	Rollback()
	// PollChanges consumes the Changes, outside a transaction.
	PollChanges() (Changes, error)
	// Watch returns when to call PollChanges: on each hint, and at an interval.
	Watch() (hints <-chan struct{}, every time.Duration)
	Close() error
}

// A Mode is a kind of transaction.
type Mode int

const (
	// ModeRead reads one snapshot, and is always isolated.
	ModeRead Mode = iota
	// ModeExclusive writes, and excludes other writers if it can.
	ModeExclusive
	// ModeShared writes, and need not exclude other writers.
	ModeShared
)

// Changes holds the write sets of other connections' commits since Changes were last consumed. An
// empty write set means that any row may have changed.
type Changes [][]byte

// A Snapshot describes the start of a transaction.
type Snapshot struct {
	Now     time.Time // by the database's clock
	Changes Changes   // consumed
	// IsIsolated means that the transaction sees no later commit. Only a Locker may leave it false.
	IsIsolated bool
}

// DatabaseLockID is the lock that an isolated write transaction of a Locker holds exclusively.
const DatabaseLockID = 0

// A Lock is held until the end of the transaction.
type Lock struct {
	ID          int64
	IsExclusive bool
}

// A LockResult describes the database after a request for locks.
type LockResult struct {
	FailedIndexes []int // of the locks that another transaction holds
	Now           time.Time
	Changes       Changes // since Begin, and not consumed
}

// A Locker is a Conn whose write transactions may be concurrent with those of other connections.
type Locker interface {
	// TryLocks acquires the locks that are available, without waiting, and then reads the changes.
	TryLocks(locks []Lock) (LockResult, error)
}

// A Row is the current row of a query. NULL reads as zero.
type Row interface {
	Int(column int) int64
	Text(column int) string
	Bytes(column int) []byte
}

// A Dialect holds what differs between databases.
type Dialect struct {
	Text      string // a type that holds any string and sorts by bytes
	Blob      string
	Clustered string // ends the definition of a table that is best kept in key order
	// Arrays means that the database has unnest, so that one statement can process many rows.
	Arrays bool
	// DisableTimeoutsSQL is a query that lifts the time limits of the current transaction.
	DisableTimeoutsSQL string
}
