package sqlstore

import (
	"fmt"
	"time"
)

// maxKeyBytes is the longest key that every supported database can index.
const maxKeyBytes = 2000

// A Tx is a transaction. After a failure of the database its methods do nothing
// and return zero values, and Update returns that failure.
type Tx struct {
	conn            Conn
	dialect         *Dialect
	cache           *cache
	now             int64 // times are stored as microseconds since 1970
	err             error // a database error, which fails the whole group
	inputErr        error // invalid input, which fails only the running call
	wrote           bool
	access          *accessSet // nil if the transaction is isolated
	needsValidation bool
	call            *call // whose function is running
}

// Now returns the database's time at the start of the transaction.
func (tx *Tx) Now() time.Time { return time.UnixMicro(tx.now) }

// A CommitHook makes a transaction's commit depend on a write outside the database.
type CommitHook interface {
	// Start begins that write without blocking. It is called after every
	// function of the group has returned, and again if the group is run again.
	Start()
	// Wait blocks the commit of the whole group, so it must return promptly. An
	// error rolls back the hook's own transaction, and is returned by Update.
	Wait() error
}

// BeforeCommit sets the hook of the running function. The hook is discarded if
// the function fails. Its Wait is not called if the function wrote nothing.
func (tx *Tx) BeforeCommit(hook CommitHook) { tx.call.hook = hook }

// execStatement bypasses the cache. The caller must keep the cache consistent, track its rows first, and set wrote.
func (tx *Tx) execStatement(sql string, args ...any) {
	if tx.acquireLocks(); tx.err == nil {
		tx.err = tx.conn.Exec(sql, args...)
	}
}

func (tx *Tx) queryRows(sql string, each func(Row), args ...any) {
	if tx.err == nil {
		tx.needsValidation, tx.err = true, tx.conn.Query(sql, each, args...)
	}
}

func (tx *Tx) rejectCall(err error) {
	if tx.inputErr == nil {
		tx.inputErr = err
	}
}

// recordWrite marks the transaction as having written, and reports whether the row name can be
// stored.
func (tx *Tx) recordWrite(name string) bool {
	tx.wrote = true
	if len(name) > maxKeyBytes {
		tx.rejectCall(fmt.Errorf("a key of %d bytes is too long; the limit is %d", len(name), maxKeyBytes))
	}
	return tx.inputErr == nil
}

// disableTimeouts is for work whose duration grows with the database.
func (tx *Tx) disableTimeouts() {
	if tx.dialect.DisableTimeoutsSQL != "" {
		tx.queryRows(tx.dialect.DisableTimeoutsSQL, func(Row) {})
	}
}

func (tx *Tx) addToNow(d time.Duration) int64 { return tx.now + d.Microseconds() }

func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func fromMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

func boolToInt(on bool) int64 {
	if on {
		return 1
	}
	return 0
}

// prefixUpperBound returns a string that sorts after every key with prefix.
func prefixUpperBound(prefix string) string { return prefix + "\U0010FFFF" }
