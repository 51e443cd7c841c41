package index

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

const snippetLead, snippetLength = 60, 240 // characters

// BuildSnippet returns the text around the first match, and the byte ranges of the matches in it.
func (p *Plan) BuildSnippet(text string) (string, [][2]int) {
	var origins *[]int // nil for ASCII, in which folding moves no byte
	if !isASCII(text) {
		origins = new(make([]int, 0, len(text)))
	}
	folded := Fold(make([]byte, 0, 512), text, origins)
	getOrigin := func(offset int) int {
		if offset == len(folded) {
			return len(text)
		} else if origins == nil {
			return offset
		}
		return (*origins)[offset]
	}
	found := p.findOccurrences(folded)
	start := 0
	if len(found) > 0 && len(text) > snippetLength && utf8.RuneCountInString(text) > snippetLength {
		start = getOrigin(found[0][0])
		for range snippetLead {
			_, size := utf8.DecodeLastRuneInString(text[:start])
			start -= size
		}
	}
	snippet, more := Truncate(text[start:], snippetLength)
	end, shift := start+len(snippet), -start
	if start > 0 {
		snippet, shift = "…"+snippet, shift+len("…")
	}
	if more {
		snippet += "…"
	}
	var ranges [][2]int
	for _, f := range found {
		for f[1] < len(folded) && getOrigin(f[1]) == getOrigin(f[1]-1) { // the match ends inside a multi-letter folding, such as that of "ß"
			f[1]++
		}
		from, to := getOrigin(f[0])+shift, min(getOrigin(f[1]), end)+shift
		if n := len(ranges); n > 0 && from <= ranges[n-1][1] {
			ranges[n-1][1] = max(ranges[n-1][1], to)
		} else if from < to {
			ranges = append(ranges, [2]int{from, to})
		}
	}
	return snippet, ranges
}

// findOccurrences returns the byte ranges of the matches in folded, sorted by start.
func (p *Plan) findOccurrences(folded []byte) (found [][2]int) {
	if p.Mode == Exact {
		for at := 0; len(found) < snippetLength; {
			i := bytes.Index(folded[at:], p.folded)
			if i < 0 {
				break
			}
			at += i + len(p.folded)
			found = append(found, [2]int{at - len(p.folded), at})
		}
		return found
	}
	words := make([]token, 0, 16)
	from, to := p.findCandidateRange(folded)
	for t := range tokenizeText(folded[from:to]) {
		if t.class != symbol {
			t.start, t.end = from+t.start, from+t.end
			words = append(words, t)
		}
	}
	for i := 0; i < len(words) && len(found) < snippetLength; i++ {
		for _, c := range p.clauses {
			end := i + len(c.terms)
			if !c.isOptional && end <= len(words) && slices.EqualFunc(words[i:end], c.terms, func(t token, term []byte) bool {
				return bytes.HasPrefix(folded[t.start:t.end], term) && (c.prefix || t.end-t.start == len(term)) ||
					slices.ContainsFunc(c.variants, func(variant []byte) bool { return bytes.Equal(variant, folded[t.start:t.end]) })
			}) {
				found = append(found, [2]int{words[i].start, words[end-1].end})
			}
		}
	}
	return found
}

// findCandidateRange returns a range of folded that contains every occurrence of a term of p, and splits no
// word. A substring search is much faster than tokenizing the rest.
func (p *Plan) findCandidateRange(folded []byte) (from, to int) {
	from = len(folded)
	for _, c := range p.clauses {
		for _, terms := range [][][]byte{c.terms, c.variants} {
			for _, term := range terms {
				for at := 0; ; at = to - len(term) + 1 { // after the first occurrence, only one that ends past to matters
					i := bytes.Index(folded[at:], term)
					if i < 0 {
						break
					}
					at += i
					from, to = min(from, at), max(to, at+len(term))
				}
			}
		}
	}
	if from >= to {
		return 0, 0
	}
	restOfWord, _, _ := bytes.Cut(folded[to:], []byte(" "))
	return bytes.LastIndexByte(folded[:from], ' ') + 1, to + len(restOfWord)
}

// Truncate limits text to the given number of characters, and reports whether it removed any.
func Truncate(text string, characters int) (string, bool) {
	if len(text) > characters {
		for i := range text {
			if characters--; characters < 0 {
				return text[:i], true
			}
		}
	}
	return text, false
}
