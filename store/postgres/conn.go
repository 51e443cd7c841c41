package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/sqlstore"
)

const (
	// writerLockKey is locked by each write transaction of the connection ?1, for resolveCommit.
	writerLockKey = `1886352245, hashtext(encode(?1, 'escape'))`
	// lockIDMask is XORed with the ID of a sqlstore.Lock, so that schemas do not share locks.
	lockIDMask = `hashtextextended(current_schema(), 0)`

	lockTimeoutCode   = "55P03"
	setLockTimeoutSQL = `set_config('lock_timeout', '8s', true)`

	// The server aborts the transaction of a suspended host well within a lease TTL, so that other
	// hosts keep their leases. A host suspended in the middle of a protocol message is not idle,
	// and only transaction_timeout, new in version 17, covers that.
	setTimeoutsSQL = `SELECT set_config('idle_in_transaction_session_timeout', '3s', true), ` + setLockTimeoutSQL + `,
		set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END, ` + limitTransaction + `'5s', true) END`
	limitTransaction   = `CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL THEN set_config('transaction_timeout', `
	disableTimeoutsSQL = `SELECT set_config('enable_seqscan', 'on', true), ` + limitTransaction + `'0', true) END`

	extendedResponseTimeout = 10 * time.Minute
)

// A conn tags each commit with a random ID. postern_commits holds the latest ID of each writer.
type conn struct {
	config           *pgconn.Config
	id               string
	pollInterval     time.Duration
	responseTimeout  time.Duration // after which an unresponsive server counts as disconnected
	reconnectTimeout time.Duration // how long after a disconnect transactions wait for the server
	resolveTimeout   time.Duration
	setTimeoutsSQL   string
	clock            func() time.Time // in place of the server's, for tests on a fake clock

	pg             *pgconn.PgConn
	disconnectedAt time.Time
	cache          statementCache
	types          *pgtype.Map
	encodeBuffer   []byte
	codecErr       error // the first error of encoding or decoding a value of batch
	batch          pgconn.Batch
	rowHandlers    []func(sqlstore.Row) // for each statement in batch, or nil
	queuedBytes    int
	currentTimeout time.Duration
	wrote          bool
	commitID       int64 // of this connection's last confirmed commit
	cursor         logCursor
	trimmedAt      int64 // the cursor's sequence number when this connection last trimmed the log
	scheduler      scheduler

	hints     chan struct{}
	stop      context.CancelFunc
	listening sync.WaitGroup
}

// openConnection retries for reconnectTimeout after a disconnect, so that a quick restart fails no turn.
func (c *conn) openConnection(ctx context.Context) (err error) {
	for c.currentTimeout = c.responseTimeout; c.pg == nil; time.Sleep(time.Second / 10) {
		if c.pg, err = dialServer(ctx, c.config); err == nil {
			err = c.resetStatements()
		}
		if err == nil || time.Since(c.disconnectedAt) > c.reconnectTimeout {
			break
		}
	}
	return err
}

func (c *conn) closeConnection() {
	if c.pg != nil {
		closeConn(c.pg)
		c.pg, c.disconnectedAt = nil, time.Now()
	}
}

func (c *conn) Begin(mode sqlstore.Mode) (sqlstore.Snapshot, error) {
	for start := time.Now(); ; {
		snapshot, err := c.attemptBegin(mode)
		pgErr, ok := errors.AsType[*pgconn.PgError](err)
		if !ok || pgErr.Code != lockTimeoutCode || time.Since(start) > maxSchedulingWait {
			return snapshot, err
		}
		c.Rollback()
		if err := c.bypassStalledHolder(); err != nil {
			return snapshot, err
		}
	}
}

func (c *conn) attemptBegin(mode sqlstore.Mode) (snapshot sqlstore.Snapshot, err error) {
	if err = c.openConnection(context.Background()); err != nil {
		return snapshot, err
	}
	c.prepareStatements()
	c.wrote = false
	if mode == sqlstore.ModeRead {
		snapshot.IsIsolated = true
		c.queueStatement(`BEGIN ISOLATION LEVEL REPEATABLE READ`)
		c.queuePlanSettings()
		c.queueStatement(c.setTimeoutsSQL)
	} else {
		// At a stricter level the snapshot would date from before the locks.
		c.queueStatement(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		c.queuePlanSettings()
		c.queueStatement(c.setTimeoutsSQL+`, pg_advisory_xact_lock_shared(`+writerLockKey+`)`, c.id)
		c.queueSchedulingLock()
	}
	if mode == sqlstore.ModeExclusive {
		c.queueQuery(`SELECT 1 WHERE pg_try_advisory_xact_lock(?1 # `+lockIDMask+`)`, func(sqlstore.Row) { snapshot.IsIsolated = true }, int64(sqlstore.DatabaseLockID))
	}
	log, err := c.readChangeLog()
	if err == nil {
		snapshot.Now, snapshot.Changes, c.cursor = log.now, log.changes, log.end
	}
	return snapshot, err
}

// TryLocks implements sqlstore.Locker.
func (c *conn) TryLocks(locks []sqlstore.Lock) (result sqlstore.LockResult, err error) {
	if len(locks) > 0 {
		ids, modes := make([]any, len(locks)), make([]any, len(locks))
		for i, lock := range locks {
			if ids[i], modes[i] = lock.ID, int64(0); lock.IsExclusive {
				modes[i] = int64(1)
			}
		}
		c.queueQuery(`SELECT number - 1 FROM unnest(?1, ?2) WITH ORDINALITY requested (id, is_exclusive, number) WHERE NOT CASE is_exclusive
			WHEN 1 THEN pg_try_advisory_xact_lock(id # `+lockIDMask+`) ELSE pg_try_advisory_xact_lock_shared(id # `+lockIDMask+`) END`,
			func(r sqlstore.Row) { result.FailedIndexes = append(result.FailedIndexes, int(r.Int(0))) }, ids, modes)
	}
	// A separate statement has a snapshot from after the locks were acquired.
	log, err := c.readChangeLog()
	result.Now, result.Changes = log.now, log.changes
	return result, err
}

func (c *conn) Exec(sql string, args ...any) error {
	const maxQueued = 4 << 20
	c.wrote = true
	if c.queueStatement(sql, args...); c.queuedBytes > maxQueued {
		return c.sendBatch()
	}
	return nil
}

func (c *conn) Query(sql string, each func(sqlstore.Row), args ...any) error {
	if sql == disableTimeoutsSQL {
		c.currentTimeout = extendedResponseTimeout
	}
	c.queueQuery(sql, each, args...)
	return c.sendBatch()
}

func (c *conn) Commit(writeSet []byte, notify bool) error {
	if !c.wrote {
		c.queueStatement(`COMMIT`)
		_ = c.sendBatch() // the reads are already validated, so an error changes nothing
		return nil
	}
	commitID := 2 + rand.Int64N(math.MaxInt64-2)
	c.queueLogEntry(commitID, writeSet, notify)
	c.queueStatement(`COMMIT`)
	err := c.sendBatch()
	if err == nil {
		c.commitID = commitID
	} else if errors.Is(err, sqlstore.ErrInterrupted) {
		err = c.resolveCommit(commitID, err)
	}
	return err
}

// resolveCommit determines whether a commit whose response was lost took effect. Holding the writer's
// lock proves that the transaction has ended. The transaction ID cannot be used: after a crash the
// server may reuse it.
func (c *conn) resolveCommit(commitID int64, cause error) error {
	for began := time.Now(); ; time.Sleep(time.Second / 10) {
		committed := false
		err := c.openConnection(context.Background())
		if err == nil {
			c.queueStatement(`BEGIN ISOLATION LEVEL READ COMMITTED`)
			c.queueStatement(c.setTimeoutsSQL)
			c.queueStatement(`SELECT pg_advisory_xact_lock(`+writerLockKey+`)`, c.id)
			err = c.Query(`SELECT mark FROM postern_commits WHERE writer = ?1`, func(r sqlstore.Row) { committed = r.Int(0) == commitID }, c.id)
		}
		c.Rollback()
		switch {
		case err == nil && committed:
			return nil
		case err == nil:
			return cause
		case time.Since(began) > c.resolveTimeout:
			return fmt.Errorf("%w: %v", sqlstore.ErrInDoubt, err) //nolint:errorlint // it must not be run again
		}
	}
}

func (c *conn) Rollback() {
	c.resetBatch()
	if c.pg != nil && c.pg.TxStatus() != 'I' {
		if c.queueStatement(`ROLLBACK`); c.sendBatch() != nil {
			c.closeConnection()
		}
	}
}

// PollChanges does not reconnect, so that an unavailable server does not delay a transaction twice.
func (c *conn) PollChanges() (sqlstore.Changes, error) {
	c.currentTimeout = c.responseTimeout
	log, err := c.readChangeLog()
	if err == nil {
		c.cursor = log.end
	}
	return log.changes, err
}

func (c *conn) Watch() (<-chan struct{}, time.Duration) { return c.hints, c.pollInterval }

func (c *conn) Close() error {
	c.stop()
	c.listening.Wait()
	c.closeConnection()
	return nil
}
