package postgres

import (
	"time"

	"github.com/postern/postern/internal/sqlstore"
)

const (
	// schedulingLockKey is the key of the scheduling lock with the index ?1. Versions without a
	// change log hold the lock with index 0 in every transaction.
	schedulingLockClass = `(1886352244 - ?1::int)`
	schedulingLockKey   = schedulingLockClass + `, hashtext(current_schema())`

	// stallTimeout is how long the holder of a scheduling lock may go without starting or ending a statement.
	stallTimeout = `'200ms'`
	// bypassPeriod is how long a connection uses another scheduling lock before it tries the first again.
	bypassPeriod      = time.Second
	maxSchedulingWait = 8 * time.Second
)

// A scheduler queues write transactions on an advisory lock, so that they rarely overlap. A
// conflict costs a whole group a rerun, and groups that overlap under load nearly always have one.
//
// Correctness does not depend on this lock. If its holder stalls, the other connections move to
// the lock with the next index, and are blocked only by the holder's locks on rows and ranges.
type scheduler struct {
	lockIndex int64
	resetAt   time.Time // when lockIndex returns to 0
}

// queueSchedulingLock queues a statement that acquires the lock, or fails after stallTimeout.
func (c *conn) queueSchedulingLock() {
	if time.Now().After(c.scheduler.resetAt) {
		c.scheduler.lockIndex = 0
	}
	c.queueStatement(`SELECT set_config('lock_timeout', `+stallTimeout+`, true), pg_advisory_xact_lock(`+schedulingLockKey+`), `+setLockTimeoutSQL, c.scheduler.lockIndex)
}

// bypassStalledHolder moves to the next lock if the holder of the current one has stalled. A
// holder whose activity is hidden from this user counts as stalled.
func (c *conn) bypassStalledHolder() error {
	return c.Query(`SELECT 1 FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND granted AND objsubid = 2 AND classid = `+schedulingLockClass+`::oid AND objid = hashtext(current_schema())::oid
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND (state_change > statement_timestamp() - interval `+stallTimeout+`) IS NOT TRUE`,
		func(sqlstore.Row) { c.scheduler = scheduler{c.scheduler.lockIndex + 1, time.Now().Add(bypassPeriod)} }, c.scheduler.lockIndex)
}
