// Package postgres keeps a store in PostgreSQL, so that several hosts can share it.
//
// Each group of transactions locks the rows and ranges that it uses, and publishes its write set
// in a change log, from which other hosts update their caches. Nothing outlasts a transaction but
// LISTEN, which only saves time, so a pooler in transaction mode may stand between. The tables are
// made in the first schema of the search path.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/store"
)

// Open connects to the database at a postgres:// URL, and creates or migrates its tables. The
// store reconnects automatically. It returns an error for an invalid URL, a failed connection or a
// newer schema. No error includes the password.
func Open(ctx context.Context, url string) (*store.DB, error) {
	db, err := openDB(ctx, url, func(*conn) {})
	return (*store.DB)(db), err
}

func openDB(ctx context.Context, url string, adjust func(*conn)) (*sqlstore.DB, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	c := &conn{config: config, id: rand.Text(), pollInterval: time.Second / 4, responseTimeout: 10 * time.Second, reconnectTimeout: 5 * time.Second,
		resolveTimeout: 30 * time.Second, setTimeoutsSQL: setTimeoutsSQL, hints: make(chan struct{}, 1),
		types: newTypeMap(), encodeBuffer: make([]byte, 0, encodeBufferSize)}
	adjust(c)
	var db *sqlstore.DB
	if err = c.createTables(ctx); err == nil {
		db, err = sqlstore.New(ctx, c, sqlstore.Dialect{Text: "BYTEA", Blob: "BYTEA", Arrays: true, DisableTimeoutsSQL: disableTimeoutsSQL})
	}
	if err != nil {
		return nil, fmt.Errorf("open PostgreSQL: %w", err)
	}
	return db, nil
}

// parseURL includes no part of an invalid url in its error, since any part may be the password.
func parseURL(url string) (*pgconn.Config, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	if scheme = strings.ToLower(scheme); scheme == "postgres" || scheme == "postgresql" {
		// An unescaped delimiter in a password would put parts of it in the host or the path.
		if at := strings.LastIndex(rest, "@"); at < 0 || !strings.ContainsAny(rest[:at], "/?#@") {
			if config, err := pgconn.ParseConfig(scheme + "://" + rest); err == nil {
				return config, nil
			}
		}
	}
	return nil, errors.New("the database URL cannot be used; write postgres://USER:PASSWORD@HOST:5432/DATABASE, " +
		"with @ / ? # % in a name or password as %40 %2F %3F %23 %25, and check its options and the files that they name")
}

// createTables creates the objects that conn itself uses, before the store's schema.
func (c *conn) createTables(ctx context.Context) error {
	if err := c.openConnection(ctx); err != nil {
		return err
	}
	isCurrent := false
	err := c.Query(`SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'postern_changes'`, func(sqlstore.Row) { isCurrent = true })
	if err == nil {
		c.queueStatement(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		c.queueStatement(setTimeoutsSQL)
		if !isCurrent {
			c.queueStatement(`SELECT pg_advisory_xact_lock(`+schedulingLockKey+`)`, int64(0))
			c.queueStatement(createTablesSQL)
		}
		c.queueStatement(`DELETE FROM postern_commits WHERE made < now() - interval '30 days'`)
		c.queueQuery(`SELECT sequence FROM postern_changes ORDER BY sequence DESC LIMIT 1`, func(r sqlstore.Row) { c.cursor = logCursor{r.Int(0), unknownCommitID} })
		c.queueStatement(`COMMIT`)
		err = c.sendBatch()
	}
	if err != nil {
		c.closeConnection()
		return fmt.Errorf("%w; %s", err, getRemediation(err))
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	if c.clock == nil {
		c.listening.Go(func() { c.listenForWrites(ctx) })
	}
	return nil
}

func dialServer(ctx context.Context, config *pgconn.Config) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, max(5*time.Second, config.ConnectTimeout))
	defer cancel()
	pg, err := pgconn.ConnectConfig(ctx, config)
	if err == nil {
		return pg, nil
	}
	return nil, fmt.Errorf("%s; %s", strings.Join(strings.Fields(err.Error()), " "), getRemediation(err))
}

// getRemediation returns advice for a failure to connect or to create the tables.
func getRemediation(err error) string {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return "check that the server runs, and the host, port and sslmode in the database URL"
	case strings.HasPrefix(pgErr.Code, "28"):
		return "check the user and the password in the database URL"
	case pgErr.Code == "3D000":
		return "create the database, or correct its name in the database URL"
	case pgErr.Code == "3F000":
		return "create the schema that the search path names, and let this user use it"
	case pgErr.Code == "42501":
		return "make this user the owner of the database, or of a schema at the front of its search path"
	case pgErr.Code == "42704":
		return "remove that option from the database URL"
	case pgErr.Code == "25006":
		return "name the primary server in the database URL"
	}
	return "see the server's log"
}

// listenForWrites turns other writers' notifications into hints. Polling covers its failures.
func (c *conn) listenForWrites(ctx context.Context) {
	config := c.config.Copy()
	config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		if n.Payload != c.id {
			select {
			case c.hints <- struct{}{}:
			default:
			}
		}
	}
	for ctx.Err() == nil {
		if pg, err := dialServer(ctx, config); err == nil {
			for err = pg.Exec(ctx, `LISTEN postern`).Close(); err == nil; {
				err = pg.WaitForNotification(ctx)
			}
			closeConn(pg)
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func closeConn(pg *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = pg.Close(ctx) // the server ends the session either way
}
