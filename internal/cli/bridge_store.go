package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/store"
	"github.com/postern/postern/store/postgres"
	"github.com/postern/postern/store/sqlite"
)

// openSharedStore opens the database at POSTERN_DATABASE_URL. Without that it returns
// nil, for the home's own SQLite file, which the bridge opens.
func openSharedStore(ctx context.Context, dir home.Dir) (db *store.DB, err error) {
	if url := dir.Getenv("POSTERN_DATABASE_URL"); url != "" {
		if db, err = postgres.Open(ctx, url); err != nil {
			err = fmt.Errorf("POSTERN_DATABASE_URL: %w", err)
		}
	}
	return db, err
}

// retireLocalStore disables the home's SQLite file. With two active databases, messages queued in
// one would never be sent, and a grant could be consumed once in each.
func retireLocalStore(ctx context.Context, dir home.Dir, shared *store.DB) (err error) {
	if err := (*sqlstore.DB)(shared).View(ctx, (*sqlstore.Tx).CheckNotMoved); err != nil {
		return err
	}
	if err := dir.Make(); err != nil {
		return err
	}
	own, err := sqlite.Open(ctx, dir.Path(home.Database))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, own.Close()) }()
	if err = (*sqlstore.DB)(own).Retire(ctx); errors.Is(err, store.ErrUsed) {
		return fmt.Errorf("POSTERN_DATABASE_URL is set, but this home has state of its own, which would be left behind; "+
			"take it along with: postern store copy --to postgres, or give it up by removing %s", dir.Path(home.Database))
	}
	return err
}
