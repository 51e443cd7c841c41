package index

import (
	"bytes"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
)

// segment is the in-memory part of a segment: everything except the postings.
type segment struct {
	firstDoc, firstBlock int
	earliest, latest     int64

	times                  []int64 // by doc
	channels, authors, ids []uint32
	wordCounts             []uint16
	longDocs               []uint32 // the docs with more words than positions

	terms       []byte   // sorted, with a line feed before and after each
	offsets     []uint32 // of each term in terms, then the end offset
	starts      []uint32 // each term's first entry, then the total
	blocks      []uint32 // each block's first entry, then the total
	heads       []uint32 // the value of each block's first entry; nil if no term is split across blocks
	sampledKeys []uint64 // computeSortKey of every termsPerSample-th term
}

// A search among the sampled keys touches fewer cache lines than one among the terms.
const termsPerSample = 16

func decodeUint32s(data []byte) []uint32 {
	out := make([]uint32, len(data)/4)
	for i := range out {
		out[i] = littleEndian.Uint32(data[4*i:])
	}
	return out
}

// decodeSegment returns nil if the row is inconsistent.
func decodeSegment(r database.Row, c *catalog.Catalog) *segment {
	g := &segment{firstDoc: r.ColumnInt(0), firstBlock: r.ColumnInt(1), terms: r.ColumnBlob(3, nil),
		starts: decodeUint32s(r.ColumnRawBlob(4)), blocks: decodeUint32s(r.ColumnRawBlob(5))}
	docs := r.ColumnRawBlob(2)
	n := len(docs) / docSize
	times, wordCounts := make([]int64, n), make([]uint16, n)
	channels, authors, ids := make([]uint32, n), make([]uint32, n), make([]uint32, n)
	earliest, latest := int64(math.MaxInt64), int64(math.MinInt64)
	for i := range n {
		doc := (*[docSize]byte)(docs[i*docSize:])
		times[i], wordCounts[i] = int64(littleEndian.Uint64(doc[:])), littleEndian.Uint16(doc[20:])
		channels[i], authors[i], ids[i] = littleEndian.Uint32(doc[8:]), littleEndian.Uint32(doc[12:]), littleEndian.Uint32(doc[16:])
		if earliest, latest = min(earliest, times[i]), max(latest, times[i]); wordCounts[i] == lastPosition {
			g.longDocs = append(g.longDocs, uint32(i))
		}
		if int(channels[i]) >= len(c.Channels) || int(authors[i]) >= len(c.People) {
			return nil
		}
	}
	g.times, g.wordCounts, g.channels, g.authors, g.ids, g.earliest, g.latest = times, wordCounts, channels, authors, ids, earliest, latest
	g.offsets = findLineStarts(g.terms)
	if n == 0 || n > segmentDocs || len(g.starts) == 0 || len(g.offsets) != len(g.starts) || !slices.IsSorted(g.starts) ||
		len(g.blocks) == 0 || g.blocks[0] != 0 || !slices.IsSorted(g.blocks) || g.blocks[len(g.blocks)-1] != g.starts[len(g.starts)-1] {
		return nil
	}
	g.sampledKeys = make([]uint64, 0, len(g.starts)/termsPerSample+1)
	for i := 0; i < len(g.starts)-1; i += termsPerSample {
		g.sampledKeys = append(g.sampledKeys, computeSortKey(g.termAt(i)))
	}
	return g
}

// findLineStarts returns the offset after each line feed.
func findLineStarts(text []byte) []uint32 {
	offsets, count := make([]uint32, bytes.Count(text, []byte("\n"))+1), 0
	for i, b := range text { // branch-free, because the lengths of terms are unpredictable
		step := 0
		if b == '\n' {
			step = 1
		}
		offsets[count] = uint32(i + 1)
		count += step
	}
	return offsets[:count]
}

// readSegments uses all of conns in parallel. The first receives every error.
func readSegments(conns []*database.Conn, c *catalog.Catalog) []*segment {
	d := conns[0]
	var firstDocs []int
	d.Query(`SELECT first_doc FROM segments ORDER BY first_doc`, func(r database.Row) { firstDocs = append(firstDocs, r.ColumnInt(0)) })
	segments, hasHeads := make([]*segment, len(firstDocs)), d.ReadVersion() > 2
	var readers sync.WaitGroup
	for start, d := range conns {
		readers.Go(func() {
			for i := start; i < len(segments); i += len(conns) {
				var g *segment
				d.Query(`SELECT first_doc, first_block, docs, terms, starts, blocks FROM segments WHERE first_doc = ?`,
					func(r database.Row) { g = decodeSegment(r, c) }, firstDocs[i])
				if g != nil && hasHeads {
					d.Query(`SELECT heads FROM block_heads WHERE first_doc = ?`, func(r database.Row) { g.heads = decodeUint32s(r.ColumnRawBlob(0)) }, g.firstDoc)
				}
				if segments[i] = g; g == nil || len(g.heads) > 0 && len(g.heads) != len(g.blocks)-1 {
					d.Fail(database.ErrDamaged)
				}
			}
		})
	}
	readers.Wait()
	for _, other := range conns {
		d.Fail(other.Err)
	}
	rest := segments
	d.Query(`SELECT doc FROM dead ORDER BY doc`, func(r database.Row) {
		doc := r.ColumnInt(0)
		for len(rest) > 0 && doc >= rest[0].firstDoc+len(rest[0].times) {
			rest = rest[1:]
		}
		if len(rest) == 0 || doc < rest[0].firstDoc {
			d.Fail(database.ErrDamaged)
			return
		}
		rest[0].channels[doc-rest[0].firstDoc] = 0 // which no audience reads
	})
	return segments
}

func (g *segment) termAt(i int) []byte { return g.terms[g.offsets[i] : g.offsets[i+1]-1] }

// searchFrom returns the first index in [low, high) for which isPast is true, or high. It is faster than a
// binary search if that index is near low.
func searchFrom(low, high int, isPast func(int) bool) int {
	for step := termsPerSample; low+step < high; step *= 2 {
		if isPast(low + step) {
			high = low + step
			break
		}
		low += step
	}
	return low + sort.Search(high-low, func(i int) bool { return isPast(low + i) })
}

// findTerms returns the range of terms that equal text, or start with it.
func (g *segment) findTerms(text []byte, prefix bool) (from, to int) {
	n := len(g.starts) - 1
	key := computeSortKey(text)
	sample, isTied := slices.BinarySearch(g.sampledKeys, key)
	low, high := max(sample-1, 0)*termsPerSample, min(sample*termsPerSample, n)
	if isTied {
		high = n
	}
	from = searchFrom(low, high, func(i int) bool { return bytes.Compare(g.termAt(i), text) >= 0 })
	if prefix {
		return from, searchFrom(from, n, func(i int) bool { return !bytes.HasPrefix(g.termAt(i), text) })
	}
	if from < n && bytes.Equal(g.termAt(from), text) {
		return from, from + 1
	}
	return from, from
}

// readPostings calls f with the entries of the terms in [from, to), one block at a time. The slice is valid
// until f returns.
func (g *segment) readPostings(d *database.Conn, from, to int, f func(entries []byte)) {
	if from != to {
		g.readEntries(d, g.starts[from], g.starts[to], f)
	}
}

// findBlock returns the index of the block that holds an entry.
func (g *segment) findBlock(entry uint32) int {
	next, _ := slices.BinarySearch(g.blocks, entry+1)
	return next - 1
}

// readEntries is readPostings for the entries in [first, end).
func (g *segment) readEntries(d *database.Conn, first, end uint32, f func(entries []byte)) {
	block := g.findBlock(first)
	last := searchFrom(block, len(g.blocks), func(i int) bool { return g.blocks[i] >= end }) - 1
	// The LIMIT spares a visit to the row after the last.
	d.Query(`SELECT entries FROM postings WHERE block BETWEEN ?1 AND ?2 LIMIT ?2 - ?1 + 1`, func(r database.Row) {
		entries, base := r.ColumnRawBlob(0), g.blocks[block]
		if block++; block == len(g.blocks) || len(entries) != 4*int(g.blocks[block]-base) {
			d.Fail(database.ErrDamaged)
			return
		}
		f(entries[4*(max(first, base)-base) : 4*(min(end, g.blocks[block])-base)])
	}, g.firstBlock+block, g.firstBlock+last)
	if block != last+1 {
		d.Fail(database.ErrDamaged)
	}
}
