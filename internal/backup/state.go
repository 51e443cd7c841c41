package backup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/store/sqlite"
)

// copyState copies the database. The original keeps running, so the copy must neither finish pending work nor
// catch up on messages that the original will have answered.
func (c *copier) copyState(ctx context.Context) (err error) {
	from, to := filepath.Join(c.from, home.Database), filepath.Join(c.to, home.Database)
	if _, err := os.Stat(from); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := sqlite.Backup(from, to); err != nil {
		return err
	}
	opened, err := sqlite.Open(ctx, to)
	if err != nil {
		return err
	}
	db := (*sqlstore.DB)(opened)
	defer func() { err = errors.Join(err, db.Close()) }()
	c.Files++
	return db.Update(ctx, func(tx *sqlstore.Tx) error {
		if cursor, ok := state.ScanCursors.Get(tx, state.ScanCursorKey); ok {
			state.ScanCursors.Set(tx, state.BackupCursorKey, cursor, 0)
		}
		state.ScanCursors.Delete(tx, state.ScanCursorKey)
		if c.State = tx.CheckNotMoved() == nil; c.State {
			c.Held = state.QuarantineUnfinished(tx)
		}
		c.shared = c.shared || !c.State
		return nil
	})
}

// markAsBackup makes the copy's first run apply a restore.
func (c *copier) markAsBackup(context.Context) error {
	f, err := os.OpenFile(filepath.Join(c.to, continuity.BackupMarkFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
