package archive

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/archive/internal/index"
)

// Results are one page of a search or a message list.
type Results struct {
	Generation string `json:"generation"`
	// Partial means that no message has every word of the query. Results are then those that have some
	// of its words other than stop words, by relevance whatever the query's Sort.
	Partial    bool      `json:"partial,omitzero"`
	Results    []Message `json:"results"`
	NextOffset *int      `json:"nextOffset"` // nil on the last page
	// Coverage is set only if Results is empty. It describes the messages that the audience may read.
	Coverage *Coverage `json:"coverage,omitempty"`
}

// Search returns the preferred versions of the matching messages that q.Audience may read. The error wraps
// [ErrQuery] for an invalid query, [ErrNotFound] for an unknown channel or author, and [ErrGeneration] if
// q.Generation is not current.
func (a *Archive) Search(ctx context.Context, q Query) (*Results, error) {
	return runRead(ctx, a, q.Audience, q.Generation, func(v *readView) (*Results, error) {
		if q.ChannelIDs != nil {
			selected := make([]bool, len(v.readable))
			for _, id := range q.ChannelIDs {
				if ch := v.ChannelByID[id]; ch != nil {
					selected[ch.Index] = v.readable[ch.Index]
				}
			}
			v.readable = selected
		}
		p, err := v.planQuery(&q)
		if err != nil {
			return nil, err
		}
		hits, isPartial := v.newIndexReader().Search(ctx, p)
		out := v.readHits(q.Page, hits)
		out.Partial = isPartial
		for i := range out.Results {
			m := &out.Results[i]
			if q.SeparateQuotes {
				v.separateQuotes(m, hits[q.Offset+i].Doc)
			}
			m.Snippet, m.Highlights = p.BuildSnippet(m.Text)
			m.truncateText(searchTextLimit)
		}
		return out, nil
	})
}

func (v *readView) newIndexReader() *index.Reader {
	return &index.Reader{Index: v.index, Conn: v.Conn, Idle: v.idle, Readable: v.readable}
}

// readHits reads the messages of the hits on page.
func (v *readView) readHits(page Page, hits []index.Hit) *Results {
	out := &Results{Generation: v.Generation}
	hits, out.NextOffset = trimPage(page, hits[min(page.Offset, len(hits)):])
	out.Results = make([]Message, len(hits))
	for i, h := range hits {
		out.Results[i] = v.readMessage(h.Doc)
		out.Results[i].Score = h.Score
	}
	if len(hits) == 0 {
		out.Coverage = new(v.computeCoverage())
	}
	return out
}

// ListQuery selects messages without a search word. Its fields have the meanings of those of [Query],
// except that Sort must be Oldest or Newest, and zero means Newest. The zero value lists every public message.
type ListQuery struct {
	Channel, Author string
	After, Before   time.Time
	Sort            Sort
	Page
	Audience Audience
}

// List returns messages by date, including thread replies and excluding deleted messages. Its errors are
// those of [Archive.Search].
func (a *Archive) List(ctx context.Context, l ListQuery) (*Results, error) {
	if l.Sort = cmp.Or(l.Sort, Newest); l.Sort != Newest && l.Sort != Oldest {
		return nil, newQueryError("unknown sort %q; choose oldest or newest", l.Sort)
	}
	return runRead(ctx, a, l.Audience, l.Generation, func(v *readView) (*Results, error) {
		p, q := &index.Plan{Sort: string(l.Sort)}, Query{Channel: l.Channel, Author: l.Author, After: l.After, Before: l.Before, Page: l.Page}
		if err := v.setFilters(p, &q); err != nil {
			return nil, err
		}
		out := v.readHits(q.Page, v.newIndexReader().List(ctx, p))
		for i := range out.Results {
			out.Results[i].truncateText(listTextLimit)
		}
		return out, nil
	})
}
