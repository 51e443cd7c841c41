// Package continuity detects that a home's journal or store has gone back in time.
//
// Each vouches for the other, and each record is written after what it describes
// is durable, so a crash looks like neither:
//
//   - The store holds a line of the journal. A journal without it is lost.
//   - The home holds a revision of that record. A store without it is restored.
package continuity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
)

// The files that hold a state.StoreRevision, for the home's own database and for a shared one.
const (
	ownRevisionFile    = "store.revision"
	sharedRevisionFile = "store.shared-revision"
)

// ErrDatabaseReplaced means that the open SQLite file is no longer the home's.
var ErrDatabaseReplaced = errors.New(home.Database + " was deleted or replaced while it was open; start Postern again, which treats that as a restore")

// A Guard compares one home with its store. It is safe for concurrent use.
type Guard struct {
	db           *sqlstore.DB
	home         home.Dir
	key          string // in state.JournalHeads; empty for the home's own database
	revisionFile string
	databaseFile fs.FileInfo // nil for a shared database

	writer       atomic.Pointer[openedWriter]
	restore      atomic.Pointer[state.Restore] // as last read
	isReconciled atomic.Bool                   // Reconcile has succeeded
	reconcileMu  sync.Mutex
}

// An openedWriter is this process's writer. Its head is void once another loss is accepted.
type openedWriter struct {
	*journal.Writer
	acceptedLosses int
	checkedHead    journal.Head // that the journal held when the writer was opened
}

// NewGuard returns the Guard of dir. isShared is false if db is the home's own SQLite file.
func NewGuard(db *sqlstore.DB, dir home.Dir, isShared bool) (g *Guard, err error) {
	g = &Guard{db: db, home: dir, revisionFile: ownRevisionFile}
	g.restore.Store(new(state.Restore))
	if isShared {
		g.key, g.revisionFile = cluster.HostName(dir.Path()), sharedRevisionFile
	} else {
		g.databaseFile, err = os.Stat(dir.Path(home.Database))
	}
	return g, err
}

// OpenJournal opens the journal, unless CheckJournal fails. It is a txn.Recorder's open function.
func (g *Guard) OpenJournal() (txn.Journal, error) {
	stored, head, err := g.findHead(context.Background())
	if err != nil {
		return nil, err
	}
	writer, err := g.home.OpenJournal()
	if err != nil {
		return nil, err
	}
	g.writer.Store(&openedWriter{writer, stored.AcceptedLosses, head})
	return txn.FileJournal{Writer: writer}, nil
}

// CountAcceptedLosses returns how many losses had been accepted when this process last opened the journal.
func (g *Guard) CountAcceptedLosses() int64 {
	if writer := g.writer.Load(); writer != nil {
		return int64(writer.acceptedLosses)
	}
	return 0
}

// CheckJournal returns an error that wraps journal.ErrLost if the journal lacks
// the stored head, or a line that this process has synced. It writes nothing.
func (g *Guard) CheckJournal(ctx context.Context) error {
	_, _, err := g.findHead(ctx)
	return err
}

// findHead returns the stored record, and the head that should be stored: one
// that the journal lacks, with an error, or else the latest that is known.
func (g *Guard) findHead(ctx context.Context) (stored state.JournalHead, head journal.Head, err error) {
	writer := g.writer.Load()
	if stored, _, err = state.Load(ctx, g.db, state.JournalHeads, g.key); err != nil {
		return stored, head, err
	}
	head = stored.Head
	err = journal.CheckHead(ctx, g.home.Path(home.Journal), head)
	if writer != nil && writer.acceptedLosses == stored.AcceptedLosses {
		if own := cmp.Or(writer.Head(), writer.checkedHead); own != head {
			ownErr := journal.CheckHead(ctx, g.home.Path(home.Journal), own)
			if isLost := errors.Is(ownErr, journal.ErrLost); err == nil && isLost || own.Seq > head.Seq && (err == nil || isLost) {
				head, err = own, ownErr
			}
		}
	}
	if errors.Is(err, journal.ErrLost) {
		err = fmt.Errorf("%w; restore the file, or accept the loss with: postern journal accept-loss --reason TEXT", err)
	}
	return stored, head, err
}

// CheckDatabaseFile returns ErrDatabaseReplaced or nil.
func (g *Guard) CheckDatabaseFile() error {
	if g.databaseFile == nil {
		return nil
	}
	if current, err := os.Stat(g.home.Path(home.Database)); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(current, g.databaseFile) {
		return ErrDatabaseReplaced
	}
	return nil
}

// storeHead updates the stored head if it has changed, and returns the error of CheckJournal.
func (g *Guard) storeHead(ctx context.Context) error {
	previous, head, checkErr := g.findHead(ctx)
	if head == previous.Head || checkErr != nil && !errors.Is(checkErr, journal.ErrLost) {
		return checkErr
	}
	return errors.Join(checkErr, g.updateRecord(ctx, func(_ *sqlstore.Tx, record *state.JournalHead) {
		if record.Head == previous.Head { // otherwise another process was faster
			record.Head = head
		}
	}))
}

// updateRecord commits the next revision of the home's record, and then notes that revision in the home.
func (g *Guard) updateRecord(ctx context.Context, update func(*sqlstore.Tx, *state.JournalHead)) error {
	if g.key != "" {
		_ = os.Remove(g.home.Path(ownRevisionFile)) // it is left from before "store copy", if it exists
	}
	known, next := g.readRevision(), state.StoreRevision{Key: g.key}
	err := g.db.Update(ctx, func(tx *sqlstore.Tx) error {
		record, isStored := state.JournalHeads.Get(tx, g.key)
		if !isStored && g.key != "" {
			state.JournalHeads.Delete(tx, "") // the state may later be copied to another home
		}
		update(tx, &record)
		record.Revision = max(record.Revision, known.Revision) + 1
		state.JournalHeads.Set(tx, g.key, record, 0)
		next.Revision, next.Time = record.Revision, tx.Now()
		return nil
	})
	if err != nil {
		return err
	}
	path := g.home.Path(g.revisionFile)
	temporaryPath := fmt.Sprintf("%s.%d.tmp", path, next.Revision)
	if err = os.WriteFile(temporaryPath, state.Encode(next), 0o600); err == nil {
		err = os.Rename(temporaryPath, path)
	}
	_ = os.Remove(temporaryPath) // it remains only after a failure
	return err
}

// readRevision returns the zero value for a file that is absent, or that a power failure has left incomplete.
func (g *Guard) readRevision() (revision state.StoreRevision) {
	if data, err := os.ReadFile(g.home.Path(g.revisionFile)); err != nil || json.Unmarshal(data, &revision) != nil {
		return state.StoreRevision{}
	}
	return revision
}
