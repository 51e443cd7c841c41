package archive

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/index"
)

// Mode selects how a query's text must match a message. Every mode ignores case and accents.
type Mode string

// The modes. The zero Mode is All.
const (
	All    Mode = "all"    // every word
	Any    Mode = "any"    // at least one word
	Phrase Mode = "phrase" // the words, adjacent and in order
	Exact  Mode = "exact"  // a substring; it has no score, so Relevance sorts newest first
)

// A Sort is an order of results.
type Sort string

// The sort orders. The zero Sort is Relevance: by BM25 score, then newest first.
const (
	Relevance Sort = "relevance"
	Oldest    Sort = "oldest"
	Newest    Sort = "newest"
)

// The limits of a read.
const (
	MaxQueryLength = 500 // characters
	MaxQueryTerms  = 32
	DefaultLimit   = 20
	MaxLimit       = 100
	MaxOffset      = 1_000_000
	MaxContext     = 50 // messages on either side
)

// ErrQuery is returned for an invalid query or page.
var ErrQuery = errors.New("invalid request")

func newQueryError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrQuery, fmt.Sprintf(format, args...))
}

// A Page selects part of a list.
type Page struct {
	Limit, Offset int // a zero Limit is DefaultLimit
	// Generation, if set, makes the read fail with [ErrGeneration] unless that is the current one.
	Generation string
}

func (p *Page) normalizeLimits() error {
	p.Limit = cmp.Or(p.Limit, DefaultLimit)
	if p.Limit < 1 || p.Limit > MaxLimit || p.Offset < 0 || p.Offset > MaxOffset {
		return newQueryError("limit must be 1 to %d, and offset 0 to %d", MaxLimit, MaxOffset)
	}
	return nil
}

// trimPage limits items, which start at p.Offset, to p.Limit, and returns the offset of the next page or nil.
func trimPage[T any](p Page, items []T) ([]T, *int) {
	if len(items) > p.Limit {
		return items[:p.Limit], new(p.Offset + p.Limit)
	}
	return append([]T{}, items...), nil
}

// Query is a search request. Text has no operator syntax. Zero values of the other fields select the defaults
// and apply no filter.
type Query struct {
	Text    string
	Mode    Mode
	Prefix  bool      // in All and Any, each word also matches the words that start with it
	Channel string    // an id, or any name that it has had, with or without #
	Author  string    // an id or a name, with or without @
	After   time.Time // inclusive; zero is no bound
	Before  time.Time // exclusive
	Sort    Sort
	// ChannelIDs, if not nil, narrows the audience to these conversations. Unknown ids are ignored.
	ChannelIDs []string
	// NoStemming matches each word only as written. By default All and Any also match its inflected forms.
	NoStemming bool
	// NoPartial returns no results if no message has every word. By default All then returns partial matches.
	NoPartial bool
	// SeparateQuotes limits each result's Text and Snippet to what its author wrote, and sets its Quotes and
	// PreviewCount. Use it to filter results by author. It does not change which messages match.
	SeparateQuotes bool
	Page
	Audience Audience
}

// ParseTime parses a UTC date such as 2024-01-31, or an ISO timestamp with a zone. It returns the zero time
// for empty text, and an error for any other format.
func ParseTime(text string) (time.Time, error) {
	text = strings.ToUpper(strings.TrimSpace(text))
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a date; write 2024-01-31, or 2024-01-31T09:00:00+01:00 with its zone", text)
}

func (v *readView) planQuery(q *Query) (*index.Plan, error) {
	q.Mode, q.Sort = cmp.Or(q.Mode, All), cmp.Or(q.Sort, Relevance)
	switch {
	case !slices.Contains([]Mode{All, Any, Phrase, Exact}, q.Mode):
		return nil, newQueryError("unknown mode %q; choose all, any, phrase or exact", q.Mode)
	case !slices.Contains([]Sort{Relevance, Oldest, Newest}, q.Sort):
		return nil, newQueryError("unknown sort %q; choose relevance, oldest or newest", q.Sort)
	case utf8.RuneCountInString(q.Text) > MaxQueryLength:
		return nil, newQueryError("the query is longer than %d characters", MaxQueryLength)
	}
	p := &index.Plan{Mode: string(q.Mode), Sort: string(q.Sort), Prefix: q.Prefix, Stem: !q.NoStemming, AllowPartial: !q.NoPartial}
	if err := p.Parse(q.Text, MaxQueryTerms); err != nil {
		return nil, newQueryError("%v", err)
	}
	return p, v.setFilters(p, q)
}

// setFilters validates the page, time range, channel and author of q, and copies them to p.
func (v *readView) setFilters(p *index.Plan, q *Query) error {
	p.After, p.Before = math.MinInt64, math.MaxInt64
	if !q.After.IsZero() {
		p.After = q.After.Add(time.Microsecond - 1).UnixMicro()
	}
	if !q.Before.IsZero() {
		p.Before = q.Before.Add(time.Microsecond - 1).UnixMicro()
	}
	if p.After > p.Before {
		return newQueryError("after is later than before")
	}
	err := q.normalizeLimits()
	p.HitCount = q.Offset + q.Limit + 1
	if err == nil && q.Channel != "" {
		p.Channel, err = v.findChannel(q.Channel)
	}
	if err == nil && q.Author != "" {
		p.Author, err = v.findAuthor(q.Author)
	}
	return err
}

// findByName returns the index below n of the one candidate whose id or name equals text. A name that differs
// only in accents matches only if no other name does.
func findByName(kind, text string, n int, getCandidate func(int) (id string, names []string)) (uint32, error) {
	text = norm.NFC.String(text)
	folded := index.Fold(nil, text, nil)
	var scratch []byte
	var found [2][]string
	var last [2]int
	for i := 1; i < n; i++ {
		id, names := getCandidate(i)
		if id != "" && strings.EqualFold(id, text) {
			return uint32(i), nil
		}
		for rank, same := range []func(string) bool{
			func(name string) bool { return strings.EqualFold(name, text) },
			func(name string) bool {
				scratch = index.Fold(scratch[:0], name, nil)
				return bytes.Equal(scratch, folded)
			},
		} {
			if found[0] != nil && rank > 0 {
				break
			}
			if slices.ContainsFunc(names, same) {
				found[rank], last[rank] = append(found[rank], id), i
			}
		}
	}
	for rank, ids := range found {
		if len(ids) == 1 {
			return uint32(last[rank]), nil
		} else if len(ids) > 1 {
			return 0, fmt.Errorf("the %s %q is ambiguous; give one of the ids %s", kind, text, strings.Join(ids, ", "))
		}
	}
	return 0, fmt.Errorf("%s %q: %w", kind, text, ErrNotFound)
}

func (v *readView) findChannel(text string) (uint32, error) {
	return findByName("channel", strings.TrimPrefix(strings.TrimSpace(text), "#"), len(v.Channels), func(i int) (string, []string) {
		if !v.readable[i] {
			return "", nil
		}
		return v.Channels[i].ID, v.Channels[i].Aliases
	})
}

func (v *readView) findAuthor(text string) (uint32, error) {
	if p := v.PersonByID[text]; p != nil && v.isVisiblePerson(p) {
		return uint32(p.Index), nil
	}
	return findByName("author", strings.TrimPrefix(strings.TrimSpace(text), "@"), len(v.People), func(i int) (string, []string) {
		if !v.isVisiblePerson(v.People[i]) {
			return "", nil
		}
		return v.People[i].ID, v.People[i].Names
	})
}

// isVisiblePerson reports whether p is in a user list, or is an author in a readable conversation.
func (v *readView) isVisiblePerson(p *catalog.Person) bool {
	return p.Listed || slices.ContainsFunc(p.AuthoredChannels, v.isCounted)
}
