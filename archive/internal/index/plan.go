package index

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// The values of Plan.Mode.
const (
	All    = "all"
	Any    = "any"
	Phrase = "phrase"
	Exact  = "exact"
)

// The values of Plan.Sort.
const (
	Relevance = "relevance"
	Oldest    = "oldest"
	Newest    = "newest"
)

// clause is a sequence of terms that must be adjacent.
type clause struct {
	terms      [][]byte
	prefix     bool
	spelling   string   // the word with its accents, if the query has any
	variants   [][]byte // other terms with the same stem
	isOptional bool     // a stop word in a partial search: it adds to a score, but is not a match by itself
}

// Plan is a validated query. Set its fields, then call Parse.
type Plan struct {
	Mode, Sort         string
	Prefix             bool
	Stem, AllowPartial bool
	HitCount           int    // the maximum number of hits to select
	Channel, Author    uint32 // catalog indexes; 0 matches all
	After, Before      int64  // microseconds; inclusive and exclusive

	folded  []byte
	clauses []clause
}

// Parse tokenizes text. It returns an error if text is empty or, except in Exact mode, has no words or more
// than maxClauses.
func (p *Plan) Parse(text string, maxClauses int) error {
	if p.folded = Fold(nil, text, nil); len(bytes.TrimSpace(p.folded)) == 0 {
		return errors.New("the query is empty")
	}
	if p.Mode == Exact {
		return nil
	}
	if err := p.splitClauses(maxClauses); err != nil || isASCII(text) {
		return err
	}
	spellings := map[string]string{}
	addSpellings(spellings, text)
	for _, spelling := range slices.Sorted(maps.Keys(spellings)) {
		for i, c := range p.clauses {
			if string(c.terms[0]) == spellings[spelling] {
				p.clauses[i].spelling = spelling
			}
		}
	}
	return nil
}

func (p *Plan) splitClauses(maxClauses int) error {
	var last token
	for t := range tokenizeText(p.folded) {
		if t.class == symbol {
			continue
		}
		if t.class != unspaced || last.class != unspaced || last.end != t.start {
			p.clauses = append(p.clauses, clause{prefix: p.Prefix && t.class == letter})
		}
		c := &p.clauses[len(p.clauses)-1]
		c.terms, last = append(c.terms, p.folded[t.start:t.end]), t
	}
	switch {
	case len(p.clauses) == 0:
		return errors.New("the query has no word; use the exact mode for punctuation and symbols")
	case len(p.clauses) > maxClauses:
		return fmt.Errorf("the query has more than %d words", maxClauses)
	case p.Mode == Phrase:
		var whole clause
		for _, c := range p.clauses {
			whole.terms = append(whole.terms, c.terms...)
		}
		p.clauses = []clause{whole}
	}
	return nil
}

func (p *Plan) matchesFilters(g *segment, doc uint32) bool {
	return (p.Channel == 0 || g.channels[doc] == p.Channel) && (p.Author == 0 || g.authors[doc] == p.Author) &&
		g.times[doc] >= p.After && g.times[doc] < p.Before
}

// maxUnspacedWordLength is the length in characters up to which a run of unspaced script counts as one word.
const maxUnspacedWordLength = 6

// convertToPartial converts p to a search for the best partial matches, and reports whether any are possible.
func (p *Plan) convertToPartial(set languageSet) bool {
	var clauses []clause
	for _, c := range p.clauses {
		if len(c.terms) <= maxUnspacedWordLength {
			c.isOptional = len(c.terms) == 1 && set.isStopWord(c.terms[0])
			clauses = append(clauses, c)
			continue
		}
		for i := range len(c.terms) - 1 { // a longer run of unspaced script is matched by its character pairs
			clauses = append(clauses, clause{terms: c.terms[i : i+2]})
		}
	}
	p.Mode, p.Sort, p.clauses = Any, Relevance, clauses
	return len(clauses) > 1 && slices.ContainsFunc(clauses, func(c clause) bool { return !c.isOptional })
}
