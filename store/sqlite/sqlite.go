// Package sqlite keeps a store in one SQLite file, in WAL mode, synced at every
// commit. Several processes on one machine may open the same file.
package sqlite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/store"
)

// busyTimeout is how long a transaction waits for that of another process.
const busyTimeout = 5 * time.Second

// Open opens the database at path, creating it with mode 0600 if it is missing, and migrates its
// schema. It returns an error if the file is not a database or has a newer schema.
func Open(ctx context.Context, path string) (*store.DB, error) {
	c, err := openConn(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	db, err := sqlstore.New(ctx, c, sqlstore.Dialect{Text: "TEXT", Blob: "BLOB", Clustered: "WITHOUT ROWID"})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return (*store.DB)(db), nil
}

// Backup writes a consistent copy of the database at path, which may be in use,
// to a new file.
func Backup(path, to string) error {
	c, err := openConn(path)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	if err = createFile(to); err == nil {
		err = c.Exec(`VACUUM INTO ?1`, to)
	}
	return errors.Join(err, c.Close())
}

func createFile(path string) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

func openConn(path string) (*conn, error) {
	if err := createFile(path); err != nil {
		return nil, err
	}
	db, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE)
	if err != nil {
		return nil, err
	}
	// Otherwise SQLite compiles a statement again whenever its LIMIT is bound.
	_, err = db.Config(sqlite3.DBCONFIG_ENABLE_QPSG, true)
	err = errors.Join(err, db.BusyTimeout(busyTimeout))
	// When several processes switch a new file to WAL concurrently, SQLite fails some with BUSY
	// immediately, ignoring the busy timeout.
	for start := time.Now(); err == nil; time.Sleep(5 * time.Millisecond) {
		err = db.Exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY`)
		if err == nil {
			return &conn{db: db, statements: map[string]*statement{}}, nil
		}
		if errors.Is(err, sqlite3.BUSY) && time.Since(start) < busyTimeout {
			err = nil
		}
	}
	return nil, errors.Join(addRemediation(err), db.Close())
}
