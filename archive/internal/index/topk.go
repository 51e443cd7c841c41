package index

import (
	"cmp"
)

// Hit is a matching document. Hits are ordered by major, then minor; greater is better.
type Hit struct {
	major, Score float64
	minor        int64
	Doc          int
}

func (h Hit) compareRank(o Hit) int {
	if h.major != o.major {
		return cmp.Compare(h.major, o.major)
	}
	if h.minor != o.minor {
		return cmp.Compare(h.minor, o.minor)
	}
	return h.Doc - o.Doc
}

// topKHeap is a min-heap of the best size hits.
type topKHeap struct {
	heap     []Hit
	size     int
	sort     string
	minScore float64 // a hit with a lower score cannot enter the heap
}

func newTopKHeap(p *Plan) topKHeap {
	t := topKHeap{size: p.HitCount, sort: p.Sort}
	if p.Mode == Exact && t.sort == Relevance {
		t.sort = Newest
	}
	return t
}

func (t *topKHeap) newHit(g *segment, doc uint32, score float64) Hit {
	h := Hit{Score: score, minor: g.times[doc], Doc: g.firstDoc + int(doc)}
	switch t.sort {
	case Relevance:
		h.major = score
	case Oldest:
		h.minor = -h.minor
	}
	return h
}

func (t *topKHeap) acceptsHit(h Hit) bool {
	return len(t.heap) < t.size || h.compareRank(t.heap[0]) > 0
}

// canSkip reports whether the time range of g excludes all its documents.
func (t *topKHeap) canSkip(p *Plan, g *segment) bool {
	return g.latest < p.After || g.earliest >= p.Before ||
		len(t.heap) == t.size && (t.sort == Newest && g.latest < t.heap[0].minor || t.sort == Oldest && -g.earliest < t.heap[0].minor)
}

// addHit inserts h, for which accepts must be true.
func (t *topKHeap) addHit(h Hit) {
	i := 0
	if len(t.heap) < t.size {
		i, t.heap = len(t.heap), append(t.heap, h)
		for ; i > 0 && h.compareRank(t.heap[(i-1)/2]) < 0; i = (i - 1) / 2 {
			t.heap[i] = t.heap[(i-1)/2]
		}
	} else {
		for child := 1; child < t.size; child = 2*i + 1 {
			if child+1 < t.size && t.heap[child+1].compareRank(t.heap[child]) < 0 {
				child++
			}
			if h.compareRank(t.heap[child]) < 0 {
				break
			}
			t.heap[i], i = t.heap[child], child
		}
	}
	if t.heap[i] = h; len(t.heap) == t.size {
		t.minScore = t.heap[0].major
	}
}
