package sqlstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
)

// ErrMoved is returned after [Move] has copied this database's state to another.
var ErrMoved = errors.New("this database's state was moved to another; use that one, or bring the state back with: postern store copy")

// A moveRecord is stored in both databases, so that at most one of them accepts owners.
type moveRecord struct {
	ID    string `json:"ID"`
	Stage string `json:"Stage"`
}

const (
	moves Records[moveRecord] = "store.move"

	stageCopying, stageMoved, stageReceived = "leaving", "left", "arrived"
)

// CheckNotMoved returns ErrMoved if [Move] has taken this database's state elsewhere.
func (tx *Tx) CheckNotMoved() error {
	if m, ok := moves.Get(tx, ""); ok && m.Stage != stageReceived {
		return ErrMoved
	}
	return nil
}

// Move copies all state to a database that is unused, or whose own state was moved, and returns
// the row count. The source keeps its rows but accepts no owner afterwards, so no message is sent
// from both. No process may be running on either. After a crash, call Move again.
func Move(ctx context.Context, from, to *DB) (rows int, err error) {
	var (
		m       moveRecord
		resumed bool
	)
	err = from.Update(ctx, func(tx *Tx) error {
		if err := tx.checkNoOwners("source"); err != nil {
			return err
		}
		switch m, _ = moves.Get(tx, ""); m.Stage {
		case stageMoved:
			return errors.New("the source's state was already moved away, so it is out of date")
		case stageCopying:
			resumed = true
		default:
			m = moveRecord{rand.Text(), stageCopying}
			moves.Set(tx, "", m, 0)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	var destinationErr error
	err = to.Update(ctx, func(tx *Tx) (err error) {
		if there, _ := moves.Get(tx, ""); there == (moveRecord{m.ID, stageReceived}) {
			return nil
		}
		if destinationErr = tx.checkEmpty(); destinationErr != nil {
			return destinationErr
		}
		rows, err = tx.copyRows(ctx, from)
		moves.Set(tx, "", moveRecord{m.ID, stageReceived}, 0)
		return err
	})
	if err != nil && (destinationErr == nil || resumed) {
		return 0, fmt.Errorf("%w; nothing is lost, but the source serves nobody until the same copy is run again", err)
	}
	return rows, errors.Join(err, from.Update(context.WithoutCancel(ctx), func(tx *Tx) error {
		if moves.Set(tx, "", moveRecord{m.ID, stageMoved}, 0); destinationErr != nil {
			moves.Delete(tx, "")
		}
		return nil
	}))
}

// ErrUsed means that a database has state, or processes, of its own.
var ErrUsed = errors.New("the database is in use")

// Retire marks an unused database as moved, so that it accepts no owner. It returns ErrUsed if the
// database has state or owners.
func (db *DB) Retire(ctx context.Context) error {
	return db.Update(ctx, func(tx *Tx) error {
		if tx.CheckNotMoved() != nil {
			return nil
		}
		if tx.checkEmpty() != nil {
			return ErrUsed
		}
		moves.Set(tx, "", moveRecord{rand.Text(), stageMoved}, 0)
		return nil
	})
}

func (tx *Tx) checkNoOwners(side string) error {
	tx.trackAllRows()
	if n := len(tx.Owners()); n > 0 {
		return fmt.Errorf("%d process(es) are at work on the %s; stop them, and allow ten seconds for any that was killed", n, side)
	}
	tx.removeExpiredOwners()
	return nil
}

// checkEmpty returns an error if the database has state or owners. One that was only opened has
// neither.
func (tx *Tx) checkEmpty() error {
	tx.trackAllRows()
	used := false
	if m, _ := moves.Get(tx, ""); m.Stage != stageMoved {
		tx.flushWrites()
		tx.queryRows(`SELECT 1 FROM postern_items LIMIT 1`, func(Row) { used = true })
		tx.queryRows(`SELECT 1 FROM postern_records LIMIT 1 OFFSET 1`, func(Row) { used = true })
	}
	if used {
		return errors.New("the destination has state of its own, which would be lost; choose an empty database")
	}
	return tx.checkNoOwners("destination")
}

// copyRows replaces all rows with those of from, which must no longer change.
func (tx *Tx) copyRows(ctx context.Context, from *DB) (rows int, err error) {
	tx.disableTimeouts()
	tx.invalidateCache()
	tx.wrote = true
	for _, t := range []*table{leasesTable, itemsTable, recordsTable} {
		tx.execStatement(`DELETE FROM ` + t.name)
		for after := []any(nil); tx.err == nil; {
			var page [][]any
			if err := from.View(ctx, func(source *Tx) error { page = source.readPage(t, after); return nil }); err != nil {
				return 0, err
			}
			if len(page) == 0 {
				break
			}
			upsertRows(tx, t, page, func(row, _ []any) []any { return row })
			rows, after = rows+len(page), page[len(page)-1][:t.keyColumnCount]
		}
	}
	return rows, nil
}

// readPage returns the next rows of a table, in key order.
func (tx *Tx) readPage(t *table, after []any) (readPage [][]any) {
	key, where := strings.Join(strings.Split(t.columns, ", ")[:t.keyColumnCount], ", "), ""
	if after != nil {
		where = fmt.Sprintf(`WHERE (%s) > (%s)`, key, strings.Join([]string{"?1", "?2"}[:t.keyColumnCount], ", "))
	}
	tx.disableTimeouts()
	tx.queryRows(fmt.Sprintf(`SELECT %s FROM %s %s ORDER BY %s LIMIT 200`, t.columns, t.name, where, key), func(r Row) {
		row := make([]any, len(t.kinds))
		for i, kind := range t.kinds {
			switch kind {
			case 't':
				row[i] = r.Text(i)
			case 'i':
				row[i] = r.Int(i)
			default:
				if data := r.Bytes(i); len(data) > 0 {
					row[i] = data
				}
			}
		}
		readPage = append(readPage, row)
	}, after...)
	return readPage
}
