package postgres

import (
	"errors"
	"time"

	"github.com/postern/postern/internal/sqlstore"
)

const (
	// The change log keeps at least logLength commits, and each connection trims it once in
	// trimInterval commits. A connection that is further behind discards its cache.
	logLength    = 1024
	trimInterval = 128

	// unknownCommitID matches no entry, so the first read reports that anything may have changed.
	unknownCommitID = -1

	// A host that predates the change log reads the sequence postern_version in each transaction,
	// and takes no row locks. The view of that name makes its transactions fail.
	createTablesSQL = `DO $$ BEGIN
		IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'postern_changes') THEN
			CREATE TABLE IF NOT EXISTS postern_commits (writer BYTEA PRIMARY KEY, mark BIGINT NOT NULL, made TIMESTAMPTZ NOT NULL);
			CREATE TABLE postern_changes (sequence BIGINT PRIMARY KEY, mark BIGINT NOT NULL, write_set BYTEA NOT NULL);
			CREATE TABLE postern_change_head (sequence BIGINT NOT NULL, id BIGINT PRIMARY KEY);
			INSERT INTO postern_changes VALUES (0, 0, '');
			INSERT INTO postern_change_head VALUES (0, 0);
			CREATE SEQUENCE IF NOT EXISTS postern_version;
			DROP SEQUENCE postern_version;
			CREATE VIEW postern_version AS SELECT 'a newer Postern has upgraded this database; update Postern'::text::bigint AS last_value;
		END IF;
	END $$`
)

var errEmptyLog = errors.New("the table postern_changes is empty; restore the whole database from one backup")

// A logCursor identifies an entry of the change log. The commit ID detects a log that was
// rewound by a restore or a failover.
type logCursor struct{ sequence, commitID int64 }

// A logTail holds the entries after a cursor.
type logTail struct {
	now     time.Time
	changes sqlstore.Changes
	end     logCursor
}

// readChangeLog sends the queued statements, and reads the log from c.cursor on.
func (c *conn) readChangeLog() (log logTail, err error) {
	isContinuous := false
	err = c.Query(`SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, sequence, mark, CASE WHEN sequence > ?1 AND mark <> ?2 THEN write_set END
		FROM postern_changes WHERE sequence >= least(?1, (SELECT sequence FROM postern_change_head WHERE id = 0)) ORDER BY sequence`, func(r sqlstore.Row) {
		log.now, log.end = time.UnixMicro(r.Int(0)), logCursor{r.Int(1), r.Int(2)}
		if log.end == c.cursor {
			isContinuous = true
		} else if log.end.commitID != c.commitID {
			log.changes = append(log.changes, r.Bytes(3))
		}
	}, c.cursor.sequence, c.commitID)
	if err == nil && log.now.IsZero() {
		err = errEmptyLog
	}
	if !isContinuous {
		log.changes = sqlstore.Changes{nil}
	}
	if c.clock != nil {
		log.now = c.clock()
	}
	return log, err
}

// queueLogEntry appends to the change log. The lock on the head's row makes sequence numbers
// visible in order. COMMIT must follow in the same round trip, so that the server releases that
// lock without waiting for this process.
func (c *conn) queueLogEntry(commitID int64, writeSet []byte, notify bool) {
	if c.cursor.sequence >= c.trimmedAt+trimInterval || c.cursor.sequence < c.trimmedAt {
		c.trimmedAt = c.cursor.sequence
		c.queueStatement(`DELETE FROM postern_changes WHERE sequence IN (SELECT sequence FROM postern_changes WHERE sequence < ?1 FOR UPDATE SKIP LOCKED)`, c.trimmedAt-logLength)
	}
	if notify {
		c.queueStatement(`SELECT pg_notify('postern', encode(?1, 'escape'))`, c.id)
	}
	c.queueStatement(`WITH head AS (UPDATE postern_change_head SET sequence = sequence + 1 WHERE id = 0 RETURNING sequence),
		entry AS (INSERT INTO postern_changes SELECT sequence, ?2, ?3 FROM head)
		INSERT INTO postern_commits VALUES (?1, ?2, now()) ON CONFLICT (writer) DO UPDATE SET mark = excluded.mark, made = excluded.made`, c.id, commitID, writeSet)
}
