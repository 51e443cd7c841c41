package index

import (
	"bytes"
	"cmp"
	"slices"
)

// segmentBuilder converts documents to segments. It does not use the database.
type segmentBuilder struct {
	firstDoc             int
	docs                 []byte
	terms                *termTable
	termIDs, occurrences []uint32 // for each occurrence
	folded               []byte
	spellings            map[string]string // see addSpellings
	finished             []encodedSegment
}

// encodedSegment is a segment in the layout of its tables.
type encodedSegment struct {
	firstDoc                     int
	docs, terms, starts, entries []byte
	blocks                       []uint32
	spellings                    map[string]string
}

func (b *segmentBuilder) addDocument(d *document) {
	if len(b.docs) == segmentDocs*docSize || len(b.occurrences) >= segmentEntries || len(b.terms.terms) >= segmentTerms {
		b.finishSegment()
	}
	if !isASCII(d.texts[0]) {
		addSpellings(b.spellings, d.texts[0])
	}
	doc, words, gap := len(b.docs)/docSize, 0, 0
	var scratch [8]byte
	for _, text := range d.texts {
		b.folded = slices.Grow(Fold(b.folded[:0], text, nil), termHeadSize)
		if count := len(b.occurrences); cap(b.occurrences)-count < len(b.folded) { // append would grow them by only a quarter
			extra := max(min(3*count, segmentEntries-count), 0) + len(b.folded)
			b.occurrences, b.termIDs = slices.Grow(b.occurrences, extra), slices.Grow(b.termIDs, extra)
		}
		for t := range tokenizeText(b.folded) {
			b.terms.enqueueTerm(t.getTerm(b.folded, &scratch))
			b.occurrences = append(b.occurrences, uint32(doc<<16|min(gap+t.position, lastPosition)))
			if t.class != symbol {
				words++
			}
		}
		b.termIDs = b.terms.appendQueuedIDs(b.termIDs)
		gap = words + 1 // no phrase runs from the text into the names
	}
	littleEndian.PutUint16(d.header[20:], uint16(min(words, lastPosition)))
	b.docs = append(b.docs, d.header[:]...)
}

// finishSegment appends the buffered documents, if any, to finished.
func (b *segmentBuilder) finishSegment() {
	if len(b.docs) == 0 {
		return
	}
	next := make([]uint32, len(b.terms.terms)) // each term's count, then where its next entry goes
	for _, term := range b.termIDs {
		next[term]++
	}
	type sortedTerm struct {
		key uint64
		id  int
	}
	sorted := make([]sortedTerm, len(next))
	for id, term := range b.terms.terms {
		sorted[id] = sortedTerm{computeSortKey(term), id}
	}
	slices.SortFunc(sorted, func(x, y sortedTerm) int {
		if x.key != y.key {
			return cmp.Compare(x.key, y.key)
		}
		return bytes.Compare(b.terms.terms[x.id], b.terms.terms[y.id])
	})
	g := encodedSegment{firstDoc: b.firstDoc, docs: b.docs, terms: []byte{'\n'}, blocks: []uint32{0}, spellings: b.spellings}
	var total uint32
	for _, term := range sorted {
		count := next[term.id]
		if entryCount := total - g.blocks[len(g.blocks)-1]; entryCount > 0 && entryCount+count > sharedBlockEntries {
			g.blocks = append(g.blocks, total)
		}
		for offset := uint32(maxBlockEntries); offset < count; offset += maxBlockEntries {
			g.blocks = append(g.blocks, total+offset)
		}
		g.terms = append(append(g.terms, b.terms.terms[term.id]...), '\n')
		g.starts = littleEndian.AppendUint32(g.starts, total)
		total, next[term.id] = total+count, total
	}
	g.blocks, g.starts, g.entries = append(g.blocks, total), littleEndian.AppendUint32(g.starts, total), make([]byte, 4*total)
	for i, term := range b.termIDs {
		littleEndian.PutUint32(g.entries[4*next[term]:], b.occurrences[i])
		next[term]++
	}
	b.finished, b.firstDoc = append(b.finished, g), b.firstDoc+len(b.docs)/docSize
	b.docs, b.termIDs, b.occurrences, b.spellings = nil, b.termIDs[:0], b.occurrences[:0], map[string]string{}
	b.terms.clearTerms()
}
