// Package database defines the archive's SQLite schema and wraps a connection to it.
package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// ApplicationID is the value of PRAGMA application_id.
const ApplicationID = 0x50417263 // "PArc"

// Schema creates the tables. A message file is stored once, in contents, however many exports contain it. Each
// of its records is in exactly one of messages (the preferred version), versions (any other) and rejected.
const Schema = `
CREATE TABLE catalog (json TEXT NOT NULL);
CREATE TABLE contents (id INTEGER PRIMARY KEY, channel INT NOT NULL, sha256 BLOB NOT NULL,
	records INT NOT NULL, rejected INT NOT NULL, displaced INT NOT NULL DEFAULT 0, UNIQUE (sha256, channel));
CREATE TABLE files (content INT, export INT, path TEXT, sha256 BLOB NOT NULL, PRIMARY KEY (content, export, path)) WITHOUT ROWID;
CREATE TABLE messages (doc INTEGER PRIMARY KEY, channel INT NOT NULL, time INT NOT NULL, ts TEXT NOT NULL,
	content INT NOT NULL, record INT NOT NULL, start INT NOT NULL, length INT NOT NULL, payload BLOB NOT NULL,
	revision INT NOT NULL, rendering INT NOT NULL, conflict INT NOT NULL,
	thread TEXT, author INT NOT NULL, signature TEXT NOT NULL, subtype TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX messages_in_time ON messages (channel, time);
CREATE INDEX messages_in_thread ON messages (channel, thread) WHERE thread IS NOT NULL;
CREATE TABLE versions (time INT, channel INT, ts TEXT, content INT, record INT, start INT NOT NULL, length INT NOT NULL,
	PRIMARY KEY (time, channel, ts, content, record)) WITHOUT ROWID;
CREATE TABLE rejected (content INT, record INT, start INT NOT NULL, length INT NOT NULL, reason TEXT NOT NULL,
	PRIMARY KEY (content, record)) WITHOUT ROWID;
CREATE TABLE orphans (time INT, channel INT, thread TEXT, PRIMARY KEY (time, channel, thread)) WITHOUT ROWID;
CREATE TABLE segments (first_doc INTEGER PRIMARY KEY, first_block INT NOT NULL,
	docs BLOB NOT NULL, terms BLOB NOT NULL, starts BLOB NOT NULL, blocks BLOB NOT NULL);
CREATE TABLE postings (block INTEGER PRIMARY KEY, entries BLOB NOT NULL);
CREATE TABLE dead (doc INTEGER PRIMARY KEY);
` + OriginalsSchema + SpellingsSchema + Version3Schema

// OriginalsSchema creates the table of compressed message files.
const OriginalsSchema = `CREATE TABLE originals (content INTEGER PRIMARY KEY, zstd BLOB NOT NULL);`

// SpellingsSchema creates the table that format version 2 added.
const SpellingsSchema = `CREATE TABLE IF NOT EXISTS spellings (term TEXT, spelling TEXT, PRIMARY KEY (term, spelling)) WITHOUT ROWID;`

// Version3Schema creates the tables that format version 3 added.
const Version3Schema = `CREATE TABLE masked (content INT, record INT, payload BLOB NOT NULL, PRIMARY KEY (content, record)) WITHOUT ROWID;
CREATE TABLE block_heads (first_doc INTEGER PRIMARY KEY, heads BLOB NOT NULL);`

// FirstMaskedVersion is the first format version whose originals hold no Slack token.
const FirstMaskedVersion = 3

// Conn is a connection for use by one goroutine. After the first error its methods do nothing, so a caller
// checks Err once after a sequence of statements.
type Conn struct {
	SQLite     *sqlite3.Conn
	statements map[string]*sqlite3.Stmt
	batches    []*batch
	Err        error
}

// Row is the current result row of a statement.
type Row = *sqlite3.Stmt

// Open opens the database at path with the URI parameters in query, and executes pragmas.
func Open(path, query, pragmas string) (*Conn, error) {
	return openConn(context.Background(), path, query, pragmas)
}

func openConn(ctx context.Context, path, query, pragmas string) (*Conn, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(abs), RawQuery: query}
	conn, err := sqlite3.OpenContext(ctx, uri.String())
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	if err := conn.Exec(pragmas); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), conn.Close())
	}
	return &Conn{SQLite: conn, statements: map[string]*sqlite3.Stmt{}}, nil
}

// Mapping the start of a file saves a system call and a copy for each page. It is only for files that are
// never truncated, because reading a truncated mapping terminates the process.
const maxMappedBytes, maxHeapBytes = 1 << 30, 256 << 20

// OpenReadOnly opens a published database without locking or writing. It returns an error for a file of
// another application or an unsupported format version.
func OpenReadOnly(path string, useMapping bool) (*Conn, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	// The mapping takes address space in SQLite's memory, beside its heap.
	var mappedBytes int64
	if useMapping {
		mappedBytes = min(info.Size(), maxMappedBytes)
	}
	// One transaction for the connection's lifetime spares each statement its own.
	d, err := openConn(sqlite3.WithMaxMemory(context.Background(), mappedBytes+maxHeapBytes), path, "mode=ro&immutable=1",
		fmt.Sprintf(`PRAGMA mmap_size = %d; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF; BEGIN`, mappedBytes))
	if err != nil {
		return nil, err
	}
	id, version := d.QueryInt(`PRAGMA application_id`), d.ReadVersion()
	switch {
	case d.Err != nil:
		err = fmt.Errorf("open %s: %w", path, d.Err)
	case id != ApplicationID:
		err = fmt.Errorf("%s is not a Postern archive; if slack-archive-mcp made it, ingest the exports again with the same --workspace, which keeps every id", path)
	case version < 1 || version > FormatVersion:
		err = NewVersionError(path, version)
	default:
		return d, nil
	}
	return nil, errors.Join(err, d.Close())
}

// NewVersionError reports that the file at path has an unsupported format version.
func NewVersionError(path string, version int) error {
	return fmt.Errorf("%s has format version %d and this program reads 1 to %d; update postern-archive", path, version, FormatVersion)
}

// Close closes the prepared statements and the connection.
func (d *Conn) Close() error {
	for _, s := range d.statements {
		_ = s.Close() // the error would duplicate d.Err
	}
	return d.SQLite.Close()
}

// Fail stores err in Err, unless Err is already set.
func (d *Conn) Fail(err error) { d.Err = cmp.Or(d.Err, err) }

// Query calls f for each result row. f may execute other statements, but not the same SQL text.
func (d *Conn) Query(sql string, f func(Row), args ...any) {
	for _, b := range d.batches {
		if b.rowCount > 0 && strings.Contains(sql, b.table) {
			d.flushBatch(b)
		}
	}
	if s := d.prepareStatement(sql); s != nil {
		d.bindArgs(s, 0, args)
		d.runStatement(s, f)
	}
}

// prepareStatement returns the cached statement for sql, or nil if Err is set.
func (d *Conn) prepareStatement(sql string) *sqlite3.Stmt {
	if d.Err != nil {
		return nil
	}
	s := d.statements[sql]
	if s == nil {
		if s, _, d.Err = d.SQLite.Prepare(sql); d.Err != nil {
			return nil
		}
		d.statements[sql] = s
	}
	return s
}

// bindArgs binds args to the parameters of s that follow the first offset.
func (d *Conn) bindArgs(s *sqlite3.Stmt, offset int, args []any) {
	for i, arg := range args {
		var err error
		switch v := arg.(type) {
		case nil:
			err = s.BindNull(offset + i + 1)
		case int:
			err = s.BindInt(offset+i+1, v)
		case int64:
			err = s.BindInt64(offset+i+1, v)
		case bool:
			err = s.BindBool(offset+i+1, v)
		case string:
			err = s.BindText(offset+i+1, v)
		case []byte:
			err = s.BindBlob(offset+i+1, v)
		default:
			err = errors.New("archive: a statement's argument has an unknown type")
		}
		if err != nil {
			d.Fail(err)
		}
	}
}

func (d *Conn) runStatement(s *sqlite3.Stmt, f func(Row)) {
	for d.Err == nil && s.Step() {
		f(s)
	}
	d.Fail(s.Reset())
}

// Exec executes a statement and discards its rows.
func (d *Conn) Exec(sql string, args ...any) { d.Query(sql, func(Row) {}, args...) }

// QueryInt returns the first column of the last row, or 0 if there is no row.
func (d *Conn) QueryInt(sql string, args ...any) (n int) {
	d.Query(sql, func(r Row) { n = r.ColumnInt(0) }, args...)
	return n
}

// RunCheck runs the pragma quick_check or integrity_check, and sets Err if it reports a problem.
func (d *Conn) RunCheck(pragma string) {
	var problems []string
	d.Query(`PRAGMA `+pragma+`(5)`, func(r Row) { problems = append(problems, r.ColumnText(0)) })
	if found := strings.Join(problems, "; "); found != "ok" {
		d.Fail(fmt.Errorf("the database is damaged: %s", found))
	}
}

// FormatVersion is the format version of the database, the manifest and current.json. It is part of each
// fingerprint.
const FormatVersion = 3

// ErrDamaged reports an inconsistency between the tables.
var ErrDamaged = errors.New("the search index does not match the messages: the file is damaged; ingest all the exports again")

// ReadVersion returns the format version of the open database.
func (d *Conn) ReadVersion() int { return d.QueryInt(`PRAGMA user_version`) }
