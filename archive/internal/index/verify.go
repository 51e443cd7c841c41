package index

import (
	"bytes"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/record"
)

// Verify sets d.Err unless the checksum of all postings equals the checksum computed from the messages' text.
func (x *Index) Verify(d *database.Conn, c *catalog.Catalog) {
	for _, g := range x.segments {
		// The names of mentioned people are indexed after the text, and not stored.
		ends := make([]uint32, len(g.times))
		var fromText, fromIndex uint64
		var folded []byte
		var scratch [8]byte
		live := 0
		d.Query(`SELECT doc, channel, ts, time, author, revision, text FROM messages WHERE doc >= ? AND doc < ?`, func(r database.Row) {
			doc, channel := r.ColumnInt(0)-g.firstDoc, r.ColumnInt(1)
			if channel >= len(c.Channels) {
				d.Fail(database.ErrDamaged)
				return
			}
			id := record.HashID(c.Workspace, c.Channels[channel].ID, r.ColumnText(2))
			if r.ColumnInt64(5) == record.DeletedRevision {
				channel = 0
			} else {
				live++
			}
			if g.ids[doc] != littleEndian.Uint32(id[:]) || int(g.channels[doc]) != channel || g.times[doc] != r.ColumnInt64(3) || int(g.authors[doc]) != r.ColumnInt(4) {
				d.Fail(database.ErrDamaged)
			}
			folded = Fold(folded[:0], r.ColumnText(6), nil)
			for t := range tokenizeText(folded) {
				if t.position < lastPosition {
					fromText += hashOccurrence(t.getTerm(folded, &scratch), uint32(doc<<16|t.position))
					ends[doc] = uint32(t.position + 1)
				}
			}
			if !bytes.Contains(folded, []byte("@")) {
				ends[doc] = lastPosition
			}
		}, g.firstDoc, g.firstDoc+len(g.times))
		for term := range len(g.starts) - 1 {
			g.readPostings(d, term, term+1, func(entries []byte) {
				for ; len(entries) >= 4; entries = entries[4:] {
					if e := littleEndian.Uint32(entries); int(e>>16) >= len(ends) {
						d.Fail(database.ErrDamaged)
					} else if e&0xffff < ends[e>>16] {
						fromIndex += hashOccurrence(g.termAt(term), e)
					}
				}
			})
		}
		for block, head := range g.heads {
			g.readEntries(d, g.blocks[block], g.blocks[block]+1, func(entries []byte) {
				if littleEndian.Uint32(entries) != head {
					d.Fail(database.ErrDamaged)
				}
			})
		}
		for _, channel := range g.channels {
			if channel != 0 {
				live--
			}
		}
		if fromText != fromIndex || live != 0 {
			d.Fail(database.ErrDamaged)
		}
	}
}

func hashOccurrence(term []byte, entry uint32) uint64 {
	sum := uint64(entry) + 1
	for _, b := range term {
		sum = (sum ^ uint64(b) ^ sum>>29) * 0x9e3779b97f4a7c15
	}
	return sum
}
