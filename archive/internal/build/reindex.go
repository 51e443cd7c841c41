package build

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/index"
	"github.com/postern/postern/archive/internal/record"
)

// upgradeFormat converts a database of an earlier version. It masks the tokens in the originals and, for
// version 1, renders and indexes every message again.
func (b *builder) upgradeFormat() {
	d, version := b.db, b.db.ReadVersion()
	d.Fail(d.SQLite.Exec(fmt.Sprintf(`%s %s PRAGMA user_version = %d; PRAGMA secure_delete = ON;
		ALTER TABLE originals RENAME TO unmasked; %s`, database.SpellingsSchema, database.Version3Schema, database.FormatVersion, database.OriginalsSchema)))
	d.Query(`SELECT content, zstd FROM unmasked`, func(r database.Row) {
		data, err := record.Decompress(r.ColumnRawBlob(1))
		d.Fail(err)
		p := &parsedFile{Content: export.Content{Data: data}}
		b.parseFile(p, b.catalog)
		b.storeOriginal(r.ColumnInt(0), p)
	})
	d.Exec(`DROP TABLE unmasked`) // secure_delete zeroes whole pages, including stale copies of rows
	if version > 1 {
		return
	}
	unlisted := b.catalog.Channels[0]
	unlisted.Warnings = slices.DeleteFunc(unlisted.Warnings, func(warning string) bool { // summarizeUnlisted replaces these
		return strings.Contains(warning, " rejected (") || strings.HasPrefix(warning, "more warnings")
	})
	b.rebuildSegments(0)
}

// rebuildSegments replaces the segments from the one that starts at firstDoc with as few as possible. It renders
// their messages from the originals, and renumbers them without the dead documents.
func (b *builder) rebuildSegments(firstDoc int) {
	d, c := b.db, b.catalog
	b.indexer.Flush()
	b.indexer = index.NewWriterAt(d, firstDoc)
	originals := record.Originals{Conn: d}
	type row struct {
		doc, channel, author, content, start, length int
		authorName                                   string
	}
	for next := firstDoc; d.Err == nil; {
		var rows []row
		d.Query(`SELECT doc, channel, author, content, start, length, signature FROM messages WHERE doc >= ? ORDER BY doc LIMIT 1000`, func(r database.Row) {
			rows = append(rows, row{r.ColumnInt(0), r.ColumnInt(1), r.ColumnInt(2), r.ColumnInt(3), r.ColumnInt(4), r.ColumnInt(5), r.ColumnText(6)})
		}, next)
		if rows == nil {
			return
		}
		for _, m := range rows {
			r := originals.Parse(m.content, m.start, m.length, c)
			r.AuthorName = m.authorName
			// The new number is at most m.doc, so it is unused and below next.
			doc := b.indexer.Add(&r, m.channel, m.author, record.HashID(c.Workspace, c.Channels[m.channel].ID, r.TS))
			d.Exec(`UPDATE messages SET doc = ?, text = ?, rendering = ? WHERE doc = ?`, doc, r.Text, r.HashRendering(), m.doc)
			next = m.doc + 1
		}
	}
}
