package sqlite

import (
	"errors"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/postern/postern/internal/sqlstore"
)

type conn struct {
	db         *sqlite3.Conn
	statements map[string]*statement
	version    int64 // the last data_version seen
}

// A statement caches its bound arguments, most of which are the same in each run.
type statement struct {
	*sqlite3.Stmt
	bound []any
}

func (c *conn) Begin(mode sqlstore.Mode) (sqlstore.Snapshot, error) {
	begin := `BEGIN IMMEDIATE`
	if mode == sqlstore.ModeRead {
		begin = `BEGIN`
	}
	if err := c.Exec(begin); err != nil {
		return sqlstore.Snapshot{}, err
	}
	changes, err := c.PollChanges()
	return sqlstore.Snapshot{Now: time.Now(), Changes: changes, IsIsolated: true}, err
}

func (c *conn) Commit([]byte, bool) error { return c.Exec(`COMMIT`) }

func (c *conn) Rollback() {
	if !c.db.GetAutocommit() {
		_ = c.Exec(`ROLLBACK`) // if it fails, so does the next Begin
	}
}

func (c *conn) Exec(sql string, args ...any) error { return c.Query(sql, nil, args...) }

func (c *conn) Query(sql string, each func(sqlstore.Row), args ...any) error {
	s := c.statements[sql]
	if s == nil {
		prepared, _, err := c.db.PrepareFlags(sql, sqlite3.PREPARE_PERSISTENT)
		if err != nil {
			return addRemediation(err)
		}
		s = &statement{prepared, make([]any, len(args))}
		c.statements[sql] = s
	}
	for i, arg := range args {
		known := arg
		if _, blob := arg.([]byte); blob {
			known = uncachedArg{}
		} else if s.bound[i] == arg {
			continue
		}
		s.bound[i] = uncachedArg{}
		if err := bindArg(s.Stmt, i+1, arg); err != nil {
			return err
		}
		s.bound[i] = known
	}
	for s.Step() {
		each(row{s.Stmt})
	}
	return addRemediation(s.Reset())
}

// uncachedArg is equal to no argument.
type uncachedArg struct{}

func bindArg(s *sqlite3.Stmt, i int, arg any) error {
	switch v := arg.(type) {
	case string:
		return s.BindText(i, v)
	case int64:
		return s.BindInt64(i, v)
	case []byte:
		if len(v) == 0 {
			return s.BindZeroBlob(i, 0)
		}
		return s.BindBlob(i, v)
	default:
		return s.BindNull(i)
	}
}

func addRemediation(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sqlite3.FULL):
		return fmt.Errorf("%w; free some space on the home's disk", err)
	case errors.Is(err, sqlite3.CORRUPT), errors.Is(err, sqlite3.NOTADB):
		return fmt.Errorf("%w; restore a backup, or move the file away to start without what waited in it", err)
	case errors.Is(err, sqlite3.BUSY):
		return fmt.Errorf("%w; another process on this home is stuck in a write, so resume or end it", err)
	}
	return err
}

// PollChanges reports any write by another connection as one unknown write set.
func (c *conn) PollChanges() (sqlstore.Changes, error) {
	var version int64
	if err := c.Query(`PRAGMA data_version`, func(r sqlstore.Row) { version = r.Int(0) }); err != nil || version == c.version {
		return nil, err
	}
	c.version = version
	return sqlstore.Changes{nil}, nil
}

func (c *conn) Watch() (<-chan struct{}, time.Duration) { return nil, 50 * time.Millisecond }

func (c *conn) Close() error {
	for _, s := range c.statements {
		_ = s.Close() // it repeats the statement's last error
	}
	return c.db.Close()
}

type row struct{ s *sqlite3.Stmt }

func (r row) Int(i int) int64    { return r.s.ColumnInt64(i) }
func (r row) Text(i int) string  { return r.s.ColumnText(i) }
func (r row) Bytes(i int) []byte { return r.s.ColumnBlob(i, nil) }
