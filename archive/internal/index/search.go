package index

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/archive/internal/database"
)

// BM25's k1 and b, as in SQLite's FTS5.
const k1, lengthWeight = 1.2, 0.75

// searcher is the state of one goroutine in a search. It processes whole segments.
type searcher struct {
	*database.Conn
	*searchBuffers
	readable []bool
	best     topKHeap
}

type searchBuffers struct {
	matches []uint32 // doc<<16 | occurrences, for every clause in each of the searcher's segments
	entries []uint32
	scores  [segmentDocs]float64 // scores and counts are all zero between uses
	counts  [segmentDocs]uint16
}

var bufferPool = sync.Pool{New: func() any { return new(searchBuffers) }}

// acquireSearchers returns one searcher and, if isLarge, one more for each idle connection.
func (v *Reader) acquireSearchers(p *Plan, isLarge bool) (all []*searcher, release func()) {
	for d := v.Conn; d != nil; {
		all = append(all, &searcher{d, bufferPool.Get().(*searchBuffers), v.Readable, newTopKHeap(p)})
		if d = nil; isLarge && len(all) < len(v.segments) {
			d = v.Idle.TryAcquire()
		}
	}
	return all, func() {
		for _, s := range all {
			if s.Err == nil { // after an error, scores may be non-zero
				s.matches = s.matches[:0]
				bufferPool.Put(s.searchBuffers)
			}
			if s.Conn != v.Conn {
				v.Conn.Fail(s.Err)
				v.Idle.Release(s.Conn)
			}
		}
	}
}

// runSearchers calls work for each segment, starting with those most likely to hold the best hits. It returns
// the accumulated hits, best first.
func (v *Reader) runSearchers(ctx context.Context, p *Plan, searchers []*searcher, work func(s *searcher, segment int)) []Hit {
	var next atomic.Int64
	run := func(s *searcher) {
		for i := int(next.Add(1)) - 1; i < len(v.segments) && s.Err == nil; i = int(next.Add(1)) - 1 {
			if p.Sort != Oldest {
				i = len(v.segments) - 1 - i
			}
			work(s, i)
			s.Fail(ctx.Err())
		}
	}
	var others sync.WaitGroup
	for _, s := range searchers[1:] {
		others.Go(func() { run(s) })
	}
	run(searchers[0])
	others.Wait()
	var hits []Hit
	for _, s := range searchers {
		hits = append(hits, s.best.heap...)
	}
	slices.SortFunc(hits, func(x, y Hit) int { return y.compareRank(x) })
	return hits
}

// searchRanked scores every match. The BM25 statistics cover only readable channels, so a score discloses
// nothing about the others.
func (v *Reader) searchRanked(ctx context.Context, p *Plan) []Hit {
	var docs, words, entries int
	for channel, ok := range v.Readable {
		if ok {
			docs, words = docs+v.docCounts[channel], words+v.wordCounts[channel]
		}
	}
	if docs == 0 {
		return nil
	}
	for _, c := range p.clauses {
		for _, term := range c.terms {
			g := v.segments[0]
			from, to := g.findTerms(term, c.prefix)
			entries += int(g.starts[to]-g.starts[from]) * len(v.segments)
		}
	}
	searchers, release := v.acquireSearchers(p, entries > 20_000)
	defer release()

	// Each clause has two disjoint match lists in each segment: the word itself, then only its variants.
	n := 2 * len(p.clauses)
	type span struct {
		buffers    *searchBuffers
		start, end int
	}
	spans := make([]span, len(v.segments)*n)
	v.runSearchers(ctx, p, searchers, func(s *searcher, i int) {
		for j, c := range p.clauses {
			start := len(s.matches)
			s.matchClause(v.segments[i], c)
			middle := len(s.matches)
			s.matchVariants(v.segments[i], c.variants, s.matches[start:])
			spans[i*n+2*j], spans[i*n+2*j+1] = span{s.searchBuffers, start, middle}, span{s.searchBuffers, middle, len(s.matches)}
		}
	})
	matchCounts := make([]int, n)
	for i, span := range spans {
		matchCounts[i%n] += span.end - span.start
	}
	computeWeight := func(matchCount int) float64 {
		return max(math.Log((float64(docs-matchCount)+0.5)/(float64(matchCount)+0.5)), 1e-6) * (k1 + 1)
	}
	templates := make([]matchList, n)
	for j, c := range p.clauses {
		exact := matchList{weight: computeWeight(matchCounts[2*j]), increment: 1}
		inflected := matchList{weight: variantWeight * computeWeight(matchCounts[2*j]+matchCounts[2*j+1]), increment: 1}
		if c.isOptional {
			exact.weight, exact.increment = stopWordWeight*exact.weight, 0
		}
		if p.Mode == All || len(p.clauses) == 1 {
			inflected.increment += variantIncrement
		}
		templates[2*j], templates[2*j+1] = exact, inflected
	}
	perWord := k1 * lengthWeight * float64(docs) / float64(words)
	return v.runSearchers(ctx, p, searchers, func(s *searcher, i int) {
		g := v.segments[i]
		if s.best.canSkip(p, g) {
			return
		}
		lists := make([]matchList, 0, n)
		for j, span := range spans[i*n : (i+1)*n] {
			if span.end > span.start {
				lists = append(lists, matchList{span.buffers.matches[span.start:span.end], templates[j].weight, templates[j].increment})
			}
		}
		s.scoreSegment(p, g, lists, perWord)
	})
}

// matchList is the documents of one segment that match a clause in one way.
type matchList struct {
	matches   []uint32
	weight    float64
	increment uint16 // added to each document's count
}

const (
	variantWeight  = 0.8
	stopWordWeight = 0.1
	// variantIncrement marks, in a count, a document that ranks after all those that match without variants.
	variantIncrement = 1 << 10
)

// countOccurrences adds the occurrences of the terms in [from, to) to counts, and appends each document
// that had none.
func (s *searcher) countOccurrences(g *segment, from, to int) {
	g.readPostings(s.Conn, from, to, func(entries []byte) {
		for ; len(entries) >= 4; entries = entries[4:] {
			doc := littleEndian.Uint32(entries) >> 16
			if s.counts[doc]++; s.counts[doc] == 1 {
				s.matches = append(s.matches, doc)
			}
		}
	})
}

// collectCounts converts the documents in matches[start:] that have a count to matches, and clears the counts.
func (s *searcher) collectCounts(start int) {
	kept := s.matches[:start]
	for _, doc := range s.matches[start:] {
		if s.counts[doc] > 0 {
			kept, s.counts[doc] = append(kept, doc<<16|uint32(s.counts[doc])), 0
		}
	}
	s.matches = kept
}

// matchClause appends the readable docs in which the clause occurs.
func (s *searcher) matchClause(g *segment, c clause) {
	if len(c.terms) > 1 {
		s.matchPhrase(g, c.terms)
		return
	}
	from, to := g.findTerms(c.terms[0], c.prefix)
	start := len(s.matches)
	if to-from > 1 {
		s.countOccurrences(g, from, to)
		s.collectCounts(start)
	} else {
		last, count := uint32(math.MaxUint32), uint32(0)
		g.readPostings(s.Conn, from, to, func(entries []byte) {
			// Branch-free, because term repetition within a document is unpredictable.
			out := slices.Grow(s.matches, len(entries)/4)
			out = out[:cap(out)]
			at, previous, occurrences := len(s.matches)-1, last, count
			for ; len(entries) >= 4; entries = entries[4:] {
				doc, step := littleEndian.Uint32(entries)>>16, 0
				if doc != previous {
					step, occurrences = 1, 0
				}
				at, previous, occurrences = at+step, doc, min(occurrences+1, math.MaxUint16)
				out[at] = doc<<16 | occurrences
			}
			s.matches, last, count = out[:at+1], previous, occurrences
		})
	}
	s.keepReadable(g, start)
}

func (s *searcher) keepReadable(g *segment, start int) {
	matches, channels, readable := s.matches, g.channels, s.readable
	for _, m := range matches[start:] {
		if int(m>>16) >= len(channels) {
			s.Fail(database.ErrDamaged)
		} else if readable[channels[m>>16]] {
			matches[start] = m
			start++
		}
	}
	s.matches = matches[:start]
}

func (s *searcher) matchPhrase(g *segment, terms [][]byte) {
	parts := make([]phrasePart, len(terms))
	for i, term := range terms {
		parts[i] = g.newPhrasePart(i, term, false)
	}
	start := len(s.matches)
	for _, e := range s.matchParts(g, parts) {
		if slices.Contains(g.longDocs, e>>16) {
			continue
		}
		if n := len(s.matches); n > start && s.matches[n-1]>>16 == e>>16 {
			s.matches[n-1]++
		} else {
			s.matches = append(s.matches, e&^0xffff|1)
		}
	}
	for _, doc := range g.longDocs { // their words beyond lastPosition have no indexed position
		s.Query(`SELECT text FROM messages WHERE doc = ?`, func(r database.Row) {
			phrase := Plan{clauses: []clause{{terms: terms}}}
			if n := len(phrase.findOccurrences(Fold(nil, r.ColumnText(0), nil))); n > 0 {
				s.matches = append(s.matches, doc<<16|uint32(n))
			}
		}, g.firstDoc+int(doc))
	}
	s.keepReadable(g, start)
}

// scoreSegment adds to the heap each document that matches enough clauses and passes the filters.
func (s *searcher) scoreSegment(p *Plan, g *segment, lists []matchList, perWord float64) {
	scores, counts, words := &s.scores, &s.counts, g.wordCounts
	scoreMatch := func(weight float64, m uint32) float64 {
		tf := float64(m & 0xffff)
		return weight * tf / (tf + k1*(1-lengthWeight) + perWord*float64(words[m>>16]))
	}
	offerHit := func(doc uint32, score float64, count uint16) {
		h := s.best.newHit(g, doc, score)
		if count >= variantIncrement && p.Sort == Relevance {
			h.major = -1 / score // negative, and in the same order as score
		}
		if s.best.acceptsHit(h) && p.matchesFilters(g, doc) {
			s.best.addHit(h)
		}
	}
	if len(p.clauses) == 1 {
		for _, list := range lists {
			for i := range list.matches {
				m := list.matches[p.scanIndex(i, len(list.matches))]
				if score := scoreMatch(list.weight, m); score >= s.best.minScore {
					offerHit(m>>16, score, list.increment)
				}
			}
		}
		return
	}
	required := uint16(len(p.clauses))
	if p.Mode == Any {
		required = 1
	}
	if len(lists) < int(required) {
		return
	}
	total := 0
	for _, list := range lists {
		total += len(list.matches)
		for _, m := range list.matches {
			scores[m>>16] += scoreMatch(list.weight, m)
			counts[m>>16] += list.increment
		}
	}
	if total > len(words)/4 {
		for i := range words {
			if doc := p.scanIndex(i, len(words)); scores[doc] >= s.best.minScore && counts[doc]%variantIncrement >= required {
				offerHit(uint32(doc), scores[doc], counts[doc])
			}
		}
		clear(scores[:len(words)])
		clear(counts[:len(words)])
		return
	}
	for _, list := range lists {
		for i := range list.matches {
			doc := list.matches[p.scanIndex(i, len(list.matches))] >> 16
			if counts[doc]%variantIncrement >= required && scores[doc] >= s.best.minScore {
				offerHit(doc, scores[doc], counts[doc])
			}
			scores[doc], counts[doc] = 0, 0
		}
	}
}

// scanIndex maps i to an index below n in the order of the tie-break, so that later ties fail the heap's first
// comparison.
func (p *Plan) scanIndex(i, n int) int {
	if p.Sort == Oldest {
		return i
	}
	return n - 1 - i
}
