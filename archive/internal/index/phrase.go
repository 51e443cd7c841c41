package index

import (
	"cmp"
	"slices"
)

// phrasePart is a set of terms, one of which must occur at offset from the start of a phrase.
type phrasePart struct {
	offset  uint32
	ranges  [][2]int
	entries int
}

func (g *segment) newPhrasePart(offset int, text []byte, prefix bool) phrasePart {
	from, to := g.findTerms(text, prefix)
	return phrasePart{uint32(offset), [][2]int{{from, to}}, int(g.starts[to] - g.starts[from])}
}

// matchParts returns the sorted start entries at which every part occurs at its offset.
func (s *searcher) matchParts(g *segment, parts []phrasePart) []uint32 {
	slices.SortFunc(parts, func(x, y phrasePart) int { return cmp.Compare(x.entries, y.entries) })
	starts := s.entries[:0]
	for _, r := range parts[0].ranges {
		g.readPostings(s.Conn, r[0], r[1], func(entries []byte) {
			for ; len(entries) >= 4; entries = entries[4:] {
				if e := littleEndian.Uint32(entries); e&0xffff >= parts[0].offset {
					starts = append(starts, e-parts[0].offset)
				}
			}
		})
	}
	s.entries = starts
	if !slices.IsSorted(starts) {
		slices.Sort(starts)
	}
	for _, p := range parts[1:] {
		if len(starts) == 0 {
			break
		}
		if r := p.ranges; len(r) == 1 && r[0][1]-r[0][0] == 1 {
			starts = s.intersectTerm(g, starts, r[0][0], p.offset)
		} else {
			starts = s.intersectAny(g, starts, p)
		}
	}
	return starts
}

// intersectTerm keeps the starts that have an entry of term at the offset. It reads only the blocks that may
// hold one.
func (s *searcher) intersectTerm(g *segment, starts []uint32, term int, offset uint32) []uint32 {
	kept, rest := starts[:0], starts
	intersect := func(entries []byte) { kept, rest = intersectPositions(kept, rest, entries, offset) }
	first, end := g.starts[term], g.starts[term+1]
	block, last := g.findBlock(first), g.findBlock(end-1)
	if len(g.heads) == 0 || len(starts) > 2*(last-block) { // most blocks are needed
		g.readEntries(s.Conn, first, end, intersect)
		return kept
	}
	for ; block <= last && len(rest) > 0; block++ {
		if block == last || rest[0]+offset < g.heads[block+1] {
			g.readEntries(s.Conn, max(first, g.blocks[block]), min(end, g.blocks[block+1]), intersect)
			for block < last && len(rest) > 0 && rest[0]+offset < g.heads[block+1] {
				rest = rest[1:]
			}
		}
	}
	return kept
}

// intersectPositions appends to kept the starts that have one of the sorted entries at the offset. It also
// returns the starts that need a later entry.
func intersectPositions(kept, starts []uint32, entries []byte, offset uint32) (_, rest []uint32) {
	at := 0
	for i, start := range starts {
		expected := start + offset
		for at+64 < len(entries) && littleEndian.Uint32(entries[at+64:]) < expected {
			at += 64
		}
		for at < len(entries) && littleEndian.Uint32(entries[at:]) < expected {
			at += 4
		}
		if at == len(entries) {
			return kept, starts[i:]
		}
		if littleEndian.Uint32(entries[at:]) == expected && expected>>16 == start>>16 {
			kept = append(kept, start)
		}
	}
	return kept, nil
}

// intersectAny is intersect for a part with several terms, whose entries are not sorted as a whole.
func (s *searcher) intersectAny(g *segment, starts []uint32, p phrasePart) []uint32 {
	for _, start := range starts {
		s.counts[start>>16] = 1
	}
	var found []uint32
	for _, r := range p.ranges {
		g.readPostings(s.Conn, r[0], r[1], func(entries []byte) {
			for ; len(entries) >= 4; entries = entries[4:] {
				if e := littleEndian.Uint32(entries); s.counts[e>>16] != 0 && e&0xffff >= p.offset {
					if _, ok := slices.BinarySearch(starts, e-p.offset); ok {
						found = append(found, e-p.offset)
					}
				}
			}
		})
	}
	for _, start := range starts {
		s.counts[start>>16] = 0
	}
	slices.Sort(found)
	return found
}
