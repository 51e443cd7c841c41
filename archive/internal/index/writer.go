package index

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/record"
)

// The index is a sequence of immutable segments. Each version of a message that becomes the preferred one gets
// the next document number, and the previous number is listed in the dead table. A term's postings are sorted
// 32-bit entries, one per occurrence: the document's index in the segment, then the word's position.
const (
	segmentDocs        = 1 << 16
	segmentEntries     = 2 << 20 // with segmentTerms, this bounds the indexer's memory
	segmentTerms       = 200_000
	sharedBlockEntries = 256  // the target size of a postings row shared by rare terms
	maxBlockEntries    = 1000 // a term with more is split, so that a phrase can skip rows and none needs overflow pages
	lastPosition       = math.MaxUint16
	docSize            = 22 // time, channel, author, the id's first four bytes, words
)

var littleEndian = binary.LittleEndian

// Writer appends documents to the index. It tokenizes each batch of them on another goroutine, while the caller
// continues to use the database.
type Writer struct {
	db           *database.Conn
	nextDoc      int
	pending      []document
	pendingBytes int
	running      sync.WaitGroup
	builder      segmentBuilder // owned by the goroutine while it runs
}

// document is the indexed part of a message.
type document struct {
	texts  [2]string
	header [docSize]byte // without the number of words
}

const maxPendingDocs, maxPendingBytes = 2048, 1 << 20

// NewWriter returns a Writer that appends to the segments in d.
func NewWriter(d *database.Conn) *Writer {
	firstDoc := d.QueryInt(`SELECT first_doc + length(docs) / ? FROM segments ORDER BY first_doc DESC LIMIT 1`, docSize)
	return &Writer{db: d, nextDoc: firstDoc, builder: segmentBuilder{firstDoc: firstDoc, terms: newTermTable(), spellings: map[string]string{}}}
}

// Add indexes r and returns its document number. A deleted message is assigned to channel 0.
func (x *Writer) Add(r *record.Record, channel, author int, id [32]byte) int {
	if r.Revision == record.DeletedRevision {
		channel = 0
	}
	doc := document{texts: [2]string{r.Text, r.MentionedNames}}
	littleEndian.PutUint64(doc.header[:], uint64(r.Time))
	littleEndian.PutUint32(doc.header[8:], uint32(channel))
	littleEndian.PutUint32(doc.header[12:], uint32(author))
	copy(doc.header[16:], id[:4])
	x.pending, x.pendingBytes = append(x.pending, doc), x.pendingBytes+len(r.Text)
	if len(x.pending) == maxPendingDocs || x.pendingBytes >= maxPendingBytes {
		x.startBatch(false)
	}
	x.nextDoc++
	return x.nextDoc - 1
}

// startBatch passes the pending documents to the builder. If isLast is true, they end a segment.
func (x *Writer) startBatch(isLast bool) {
	x.storeFinished()
	batch := x.pending
	x.pending, x.pendingBytes = make([]document, 0, len(batch)), 0
	x.running.Go(func() {
		for i := range batch {
			x.builder.addDocument(&batch[i])
		}
		if isLast {
			x.builder.finishSegment()
		}
	})
}

// Flush writes the buffered documents, if any.
func (x *Writer) Flush() {
	x.startBatch(true)
	x.storeFinished()
}

// storeFinished waits for the running batch, and stores the segments that the builder has finished.
func (x *Writer) storeFinished() {
	x.running.Wait()
	for _, g := range x.builder.finished {
		firstBlock := x.db.QueryInt(`SELECT max(block) + 1 FROM postings`)
		bounds, heads := []byte{}, []byte{}
		for i, start := range g.blocks {
			if bounds = littleEndian.AppendUint32(bounds, start); i+1 < len(g.blocks) {
				entries := g.entries[4*start : 4*g.blocks[i+1]]
				heads = append(heads, entries[:min(len(entries), 4)]...)
				x.db.Insert("postings", firstBlock+i, entries)
			}
		}
		x.db.Exec(`INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)`, g.firstDoc, firstBlock, g.docs, g.terms, g.starts, bounds)
		x.db.Insert("block_heads", g.firstDoc, heads)
		for _, spelling := range slices.Sorted(maps.Keys(g.spellings)) {
			x.db.InsertIfAbsent("spellings", g.spellings[spelling], spelling)
		}
	}
	x.builder.finished = nil
}

// NewWriterAt deletes the segments from the one that starts at firstDoc, and returns a Writer for their replacement.
func NewWriterAt(d *database.Conn, firstDoc int) *Writer {
	d.Exec(`DELETE FROM postings WHERE block >= (SELECT first_block FROM segments WHERE first_doc = ?)`, firstDoc)
	d.Exec(`DELETE FROM segments WHERE first_doc >= ?`, firstDoc)
	d.Exec(`DELETE FROM block_heads WHERE first_doc >= ?`, firstDoc)
	d.Exec(`DELETE FROM dead WHERE doc >= ?`, firstDoc)
	return NewWriter(d)
}

// Each sync adds a segment, and each segment adds to the cost of a search. The last segments are merged
// when maxSmallSegments of them have fewer than smallSegmentDocs documents each.
const maxSmallSegments, smallSegmentDocs = 8, 8192

// FindSegmentsToMerge returns the first document of the segments that should be merged, if any.
func FindSegmentsToMerge(d *database.Conn) (firstDoc int, ok bool) {
	smallCount := 0
	d.Query(`SELECT first_doc, length(docs) / ? FROM segments ORDER BY first_doc`, func(r database.Row) {
		if r.ColumnInt(1) >= smallSegmentDocs {
			smallCount = 0
		} else if smallCount++; smallCount == 1 {
			firstDoc = r.ColumnInt(0)
		}
	}, docSize)
	return firstDoc, smallCount >= maxSmallSegments
}
