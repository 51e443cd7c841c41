// Package index implements the archive's positional search index: text normalization, segment writing, BM25
// ranking, phrase and substring matching, and snippets.
package index

import (
	"context"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
)

// Index is the in-memory part of a generation's segments. It is safe for concurrent use.
type Index struct {
	segments              []*segment
	docCounts, wordCounts []int // of searchable documents, by channel index
	channelLanguages      []languageSet
	hasSpellings          bool // false in format version 1
	cache                 variantCache
}

// Load reads the segments, using all of conns in parallel. It returns an error if they are inconsistent.
func Load(conns []*database.Conn, c *catalog.Catalog) (*Index, error) {
	d := conns[0]
	x := &Index{segments: readSegments(conns, c), docCounts: make([]int, len(c.Channels)), wordCounts: make([]int, len(c.Channels))}
	if d.Err != nil {
		return nil, d.Err
	}
	for _, g := range x.segments {
		for doc, channel := range g.channels {
			x.docCounts[channel]++
			x.wordCounts[channel] += int(g.wordCounts[doc])
		}
	}
	x.channelLanguages, x.hasSpellings = x.detectLanguages(d), d.ReadVersion() > 1
	return x, d.Err
}

// FindByID returns the documents whose message id starts with the same four bytes as id.
func (x *Index) FindByID(id [32]byte) (docs []int) {
	prefix := littleEndian.Uint32(id[:])
	for _, g := range x.segments {
		for doc, other := range g.ids {
			if other == prefix {
				docs = append(docs, g.firstDoc+doc)
			}
		}
	}
	return docs
}

// Reader searches an Index for one audience. It is for use by one goroutine.
type Reader struct {
	*Index
	Conn     *database.Conn // receives every error
	Idle     *database.Pool // connections that a large search may use in parallel
	Readable []bool         // by channel index
}

// Search returns up to p.HitCount hits, best first. isPartial means that no document matches every word,
// and the hits are the best that match some.
func (v *Reader) Search(ctx context.Context, p *Plan) (hits []Hit, isPartial bool) {
	if p.Mode == Exact {
		return v.searchSubstring(ctx, p), false
	}
	set := v.getLanguages()
	if p.Stem && p.Mode != Phrase {
		v.addVariants(p, set)
	}
	if hits = v.searchRanked(ctx, p); len(hits) > 0 || !p.AllowPartial || p.Mode != All || !p.convertToPartial(set) {
		return hits, false
	}
	hits = v.searchRanked(ctx, p)
	return hits, len(hits) > 0
}

// List returns up to p.HitCount documents that pass p's filters, in the order p.Sort.
func (v *Reader) List(ctx context.Context, p *Plan) []Hit {
	searchers, release := v.acquireSearchers(p, false)
	defer release()
	return v.runSearchers(ctx, p, searchers, func(s *searcher, i int) {
		g := v.segments[i]
		if s.best.canSkip(p, g) {
			return
		}
		for i := range g.times {
			if doc := uint32(p.scanIndex(i, len(g.times))); s.readable[g.channels[doc]] && p.matchesFilters(g, doc) {
				if h := s.best.newHit(g, doc, 0); s.best.acceptsHit(h) {
					s.best.addHit(h)
				}
			}
		}
	})
}
