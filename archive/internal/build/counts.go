package build

import (
	"fmt"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/record"
)

func checkCount(d *database.Conn, kind string, expected int, sql string, args ...any) {
	if got := d.QueryInt(sql, args...); got != expected {
		d.Fail(fmt.Errorf("the counts do not balance: %d %s where %d are expected", got, kind, expected))
	}
}

// CheckBalance sets d.Err unless the row counts match the catalog. It is fast enough for every build.
func CheckBalance(d *database.Conn, c *catalog.Catalog) {
	total := c.SumCounts()
	checkCount(d, "messages", total.Messages, `SELECT count(*) FROM messages`)
	checkCount(d, "files", total.Files, `SELECT count(*) FROM files`)
	checkCount(d, "records read", total.Observations+total.Rejected, `SELECT sum(records) FROM files JOIN contents ON id = content`)
	checkCount(d, "records stored", d.QueryInt(`SELECT sum(records) FROM contents`),
		`SELECT ? + (SELECT count(*) FROM versions) + (SELECT count(*) FROM rejected)`, total.Messages)
}

// Recount sets d.Err if any other count differs from the catalog, or an original does not decompress.
func Recount(d *database.Conn, c *catalog.Catalog) {
	total := c.SumCounts()
	checkCount(d, "rejected records", total.Rejected, `SELECT count(*) FROM rejected JOIN files USING (content)`)
	checkCount(d, "deleted messages", total.Deleted, `SELECT count(*) FROM messages WHERE revision = ?`, int64(record.DeletedRevision))
	checkCount(d, "conflicts", total.Conflicts, `SELECT sum(conflict) FROM messages`)
	checkCount(d, "missing thread parents", total.MissingThreadParents, `SELECT count(*) FROM orphans`)
	checkCount(d, "versions of no message", 0, `SELECT count(*) FROM versions v WHERE NOT EXISTS
		(SELECT 1 FROM messages WHERE (channel, time, ts) = (v.channel, v.time, v.ts))`)
	checkCount(d, "messages from no file", 0, `SELECT count(*) FROM messages m WHERE NOT EXISTS (SELECT 1 FROM files WHERE content = m.content)`)
	checkCount(d, "original files", d.QueryInt(`SELECT count(*) FROM contents`), `SELECT count(*) FROM contents JOIN originals ON content = id`)
	d.Query(`SELECT zstd FROM originals`, func(r database.Row) {
		_, err := record.Decompress(r.ColumnRawBlob(0))
		d.Fail(err)
	})
}
