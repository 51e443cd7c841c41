package index

import (
	"bytes"
	"context"
	"iter"
	"math"
	"slices"
	"unicode"

	"github.com/postern/postern/archive/internal/database"
)

// searchSubstring selects candidates from the positions of the query's words and symbols, then checks their
// text until the heap is full.
func (v *Reader) searchSubstring(ctx context.Context, p *Plan) []Hit {
	// Marks at the start belong to a character before the query.
	text := bytes.TrimLeftFunc(p.folded, unicode.IsMark)
	all := slices.Collect(tokenizeText(text))
	searchers, release := v.acquireSearchers(p, true)
	defer release()
	return v.runSearchers(ctx, p, searchers, func(s *searcher, i int) {
		g := v.segments[i]
		if s.best.canSkip(p, g) {
			return
		}
		var folded []byte
		checkCandidate := func(doc uint32) {
			if h := s.best.newHit(g, doc, 0); s.readable[g.channels[doc]] && p.matchesFilters(g, doc) && s.best.acceptsHit(h) {
				s.Query(`SELECT text FROM messages WHERE doc = ?`, func(r database.Row) {
					if folded = Fold(folded[:0], r.ColumnText(0), nil); bytes.Contains(folded, p.folded) {
						s.best.addHit(h)
					}
				}, h.Doc)
			}
		}
		candidates := s.listCandidates(g, g.buildSubstringParts(text, all))
		for i := range candidates {
			checkCandidate(candidates[p.scanIndex(i, len(candidates))])
		}
	})
}

// buildSubstringParts returns the parts that a substring requires. Its first word may be a suffix of a term
// and its last a prefix, so each expands to many terms.
func (g *segment) buildSubstringParts(text []byte, all []token) (parts []phrasePart) {
	rarest := math.MaxInt
	var scratch [8]byte
	for _, t := range all {
		if term, last := t.getTerm(text, &scratch), t.end == len(text); t.start > 0 || t.class == unspaced {
			if last && t.class == symbol {
				term = term[:len(term)-1] // what follows it is not known
			}
			p := g.newPhrasePart(t.position, term, last)
			parts, rarest = append(parts, p), min(rarest, p.entries)
		}
	}
	// With few candidates, reading their text is cheaper than searching the terms.
	if len(all) == 0 || all[0].start > 0 || all[0].class == unspaced || rarest <= 32 {
		return parts
	}
	t, terms := all[0], g.findContaining(text[:all[0].end], all[0].end < len(text))
	if t.class == symbol {
		terms = g.findSymbols(t.getTerm(text, &scratch), t.end < len(text))
	}
	var first phrasePart
	for term := range terms {
		if n := len(first.ranges); n > 0 && first.ranges[n-1][1] == term {
			first.ranges[n-1][1]++
		} else {
			first.ranges = append(first.ranges, [2]int{term, term + 1})
		}
		if first.entries += int(g.starts[term+1] - g.starts[term]); len(first.ranges) > 64 && first.entries > len(g.times)/2 {
			return parts // for so many entries, scanning the text is faster
		}
	}
	return append(parts, first)
}

// findContaining yields the terms that contain text or, if atEnd, end with it.
func (g *segment) findContaining(text []byte, atEnd bool) iter.Seq[int] {
	if atEnd {
		text = append(slices.Clip(text), '\n')
	}
	return func(yield func(int) bool) {
		for at, term := 1, 0; ; at = int(g.offsets[term+1]) {
			i := bytes.Index(g.terms[at:], text)
			if i < 0 {
				return
			}
			after, _ := slices.BinarySearch(g.offsets[term:], uint32(at+i+1))
			if term += after - 1; !yield(term) {
				return
			}
		}
	}
}

// findSymbols yields the terms for the same symbol with any preceding byte and, unless followerKnown, any
// following byte.
func (g *segment) findSymbols(like []byte, followerKnown bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		for term, to := g.findTerms(like[:len(like)-2], true); term < to; term++ {
			if (!followerKnown || bytes.HasSuffix(g.termAt(term), like[len(like)-1:])) && !yield(term) {
				return
			}
		}
	}
}

// listCandidates returns the sorted documents that match all parts, plus those with words beyond lastPosition.
func (s *searcher) listCandidates(g *segment, parts []phrasePart) []uint32 {
	docs := s.matches[:0]
	if len(parts) == 0 {
		for doc := range g.times {
			docs = append(docs, uint32(doc))
		}
	} else {
		for _, e := range s.matchParts(g, parts) {
			if int(e>>16) >= len(g.times) {
				s.Fail(database.ErrDamaged)
				return nil
			}
			docs = append(docs, e>>16)
		}
		docs = append(docs, g.longDocs...)
		slices.Sort(docs)
	}
	s.matches = docs
	return slices.Compact(docs)
}
