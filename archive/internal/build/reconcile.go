package build

import (
	"bytes"
	"crypto/sha256"
	"math"
	"slices"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/record"
)

// storedMessage holds the columns of a messages row that reconciliation needs.
type storedMessage struct {
	doc, content, record, start, length int
	payload                             [sha256.Size]byte
	revision, rendering                 int64
	conflict                            bool
}

// reconcileRecords compares each record with the preferred version of its message. The higher revision is
// preferred; of equal revisions, the later record.
func (b *builder) reconcileRecords(ch *catalog.Conversation, content int, records []record.Record, isRepeat bool) {
	if len(records) == 0 {
		return
	}
	d := b.db
	earliest, latest := int64(math.MaxInt64), int64(-1)
	for i := range records {
		if r := &records[i]; r.RejectReason == "" {
			earliest, latest = min(earliest, r.Time), max(latest, r.Time)
		}
	}
	// One range query replaces a lookup per record, unless the range has many other messages.
	var stored map[string]storedMessage
	isComplete, channelLatest := true, b.getLatestTime(ch)
	if b.latestTimes[ch.Index] = max(channelLatest, latest); earliest <= channelLatest {
		stored, isComplete = b.readStored(ch, earliest, latest, 2*len(records)+16)
	}
	displaced, seen := map[int]bool{}, make(map[string]bool, len(records))
	for i := range records {
		r := &records[i]
		if r.RejectReason != "" {
			continue
		}
		old := stored[r.TS]
		if !isComplete || seen[r.TS] {
			current, _ := b.readStored(ch, r.Time, r.Time, math.MaxInt32)
			old = current[r.TS]
		}
		seen[r.TS] = true
		if r.ThreadTS != "" && !seen[r.ThreadTS] { // finishBuild deletes the rows whose parent exists or that have no reply
			threadTime, _ := record.ParseTS(r.ThreadTS)
			d.InsertIfAbsent("orphans", threadTime, ch.Index, r.ThreadTS)
		}
		if old.content == 0 {
			ch.Counts.Messages++
			b.insertMessage(ch, content, i, r, false)
			continue
		}
		if !old.conflict && !bytes.Equal(old.payload[:], r.Digest[:]) {
			old.conflict = true
			ch.Counts.Conflicts++
		}
		if r.Revision < old.revision {
			d.InsertIfAbsent("versions", r.Time, ch.Index, r.TS, content, i, r.Start, r.Length)
			d.Exec(`UPDATE messages SET conflict = ? WHERE doc = ?`, old.conflict, old.doc)
			continue
		}
		d.InsertIfAbsent("versions", r.Time, ch.Index, r.TS, old.content, old.record, old.start, old.length)
		if isRepeat {
			d.Exec(`DELETE FROM versions WHERE (time, channel, ts, content, record) = (?, ?, ?, ?, ?)`, r.Time, ch.Index, r.TS, content, i)
		}
		displaced[old.content] = true
		if old.rendering == r.HashRendering() {
			d.Exec(`UPDATE messages SET content = ?, record = ?, start = ?, length = ?, payload = ?, revision = ?, conflict = ? WHERE doc = ?`,
				content, i, r.Start, r.Length, r.Digest[:], r.Revision, old.conflict, old.doc)
			continue
		}
		if old.revision == record.DeletedRevision {
			ch.Counts.Deleted--
		}
		d.Exec(`DELETE FROM messages WHERE doc = ?`, old.doc)
		d.Insert("dead", old.doc)
		b.insertMessage(ch, content, i, r, old.conflict)
	}
	for other := range displaced {
		d.Exec(`UPDATE contents SET displaced = ? WHERE id = ?`, other != content, other)
	}
}

func (b *builder) insertMessage(ch *catalog.Conversation, content, index int, r *record.Record, conflict bool) {
	c := b.catalog
	author := c.PersonByID[r.AuthorID]
	if author == nil {
		author = &catalog.Person{ID: r.AuthorID, Names: export.Distinct(r.AuthorName), Index: len(c.People)}
		c.People, c.PersonByID[r.AuthorID] = append(c.People, author), author
	}
	if !author.Listed && !slices.Contains(author.AuthoredChannels, ch.Index) {
		author.AuthoredChannels = append(author.AuthoredChannels, ch.Index)
	}
	if r.Revision == record.DeletedRevision {
		ch.Counts.Deleted++
	}
	doc := b.indexer.Add(r, ch.Index, author.Index, record.HashID(c.Workspace, ch.ID, r.TS))
	var thread any
	if r.ThreadTS != "" {
		thread = r.ThreadTS
	}
	b.db.Insert("messages", doc, ch.Index, r.Time, r.TS, content, index, r.Start, r.Length, r.Digest[:], r.Revision, r.HashRendering(), conflict,
		thread, author.Index, r.AuthorName, r.Subtype, r.Text)
}

// getLatestTime returns the time of a channel's newest message, or -1 if it has none.
func (b *builder) getLatestTime(ch *catalog.Conversation) int64 {
	if latest, exists := b.latestTimes[ch.Index]; exists {
		return latest
	} else if latest, ok := record.ParseTS(ch.Last); ok {
		return latest
	}
	return -1
}

// readStored returns, by ts, up to limit of a channel's messages in an inclusive time range, and whether those are all.
func (b *builder) readStored(ch *catalog.Conversation, earliest, latest int64, limit int) (stored map[string]storedMessage, isComplete bool) {
	stored = map[string]storedMessage{}
	b.db.Query(`SELECT doc, content, record, start, length, payload, revision, rendering, conflict, ts FROM messages
		WHERE channel = ? AND time BETWEEN ? AND ? LIMIT ? + 0`, func(s database.Row) { // a bare parameter would recompile the statement
		stored[s.ColumnText(9)] = storedMessage{s.ColumnInt(0), s.ColumnInt(1), s.ColumnInt(2), s.ColumnInt(3), s.ColumnInt(4),
			[sha256.Size]byte(s.ColumnRawBlob(5)), s.ColumnInt64(6), s.ColumnInt64(7), s.ColumnBool(8)}
	}, ch.Index, earliest, latest, limit)
	return stored, len(stored) < limit
}
