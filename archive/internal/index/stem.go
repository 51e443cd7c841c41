package index

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/archive/internal/database"
)

// The index stores words unstemmed. A search expands each query word to the indexed terms that have
// the same stem, so phrases and substrings stay literal and ingest does not run a stemmer.
const (
	minStemmedLength  = 3 // characters
	maxStemmedBytes   = 80
	maxCachedVariants = 10_000
)

func isASCII(text string) bool {
	var union uint64
	for ; len(text) >= 8; text = text[8:] {
		union |= littleEndian.Uint64([]byte(text[:8]))
	}
	for i := range len(text) {
		union |= uint64(text[i])
	}
	return union&0x8080808080808080 == 0
}

// addSpellings maps, in spellings, each accented word of text in lower case to its term. Stemmers need
// the accents, which terms lack.
func addSpellings(spellings map[string]string, text string) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsMark(r) }) {
		if len(word) > maxStemmedBytes || isASCII(word) {
			continue
		}
		spelling := norm.NFC.String(strings.ToLower(word))
		if _, exists := spellings[spelling]; exists {
			continue
		}
		var buffer [maxStemmedBytes]byte
		term := Fold(buffer[:0], spelling, nil)
		if first, _ := utf8.DecodeRuneInString(spelling); string(term) != spelling && unicode.In(first, unicode.Latin, unicode.Cyrillic) {
			spellings[strings.Clone(spelling)] = string(term)
		}
	}
}

type variantKey struct {
	languages      languageSet
	term, spelling string
}

type variantCache struct {
	mu       sync.Mutex
	variants map[variantKey][][]byte
}

// addVariants sets the variants of each one-word clause of p that is not a stop word.
func (v *Reader) addVariants(p *Plan, set languageSet) {
	for i := range p.clauses {
		c := &p.clauses[i]
		term := c.terms[0]
		if len(c.terms) > 1 || len(term) > maxStemmedBytes || utf8.RuneCount(term) < minStemmedLength || bytes.ContainsAny(term, "0123456789") || set.isStopWord(term) {
			continue
		}
		key, cache := variantKey{set, string(term), c.spelling}, &v.cache
		cache.mu.Lock()
		variants, exists := cache.variants[key]
		cache.mu.Unlock()
		if !exists {
			variants = v.findVariants(key)
			cache.mu.Lock()
			if cache.variants == nil || len(cache.variants) >= maxCachedVariants {
				cache.variants = map[variantKey][][]byte{}
			}
			if v.Conn.Err == nil {
				cache.variants[key] = variants
			}
			cache.mu.Unlock()
		}
		c.variants = variants
	}
}

// findVariants returns the other terms that share a stem with the key's term in one of its languages.
func (v *Reader) findVariants(key variantKey) (variants [][]byte) {
	hasSpellings := v.hasSpellings && key.languages != 0
	forms := []string{key.term}
	if key.spelling != "" {
		forms = append(forms, key.spelling)
	} else if hasSpellings {
		v.Conn.Query(`SELECT spelling FROM spellings WHERE term = ?`, func(r database.Row) { forms = append(forms, r.ColumnText(0)) }, key.term)
	}
	found := map[string]bool{key.term: true}
	for _, l := range key.languages.listEnabled() {
		for _, form := range forms {
			stem := l.stemWord(form)
			if utf8.RuneCountInString(stem) < 2 {
				continue
			}
			check := func(term, spelling string) {
				if !found[term] && l.stemWord(spelling) == stem {
					found[term], variants = true, append(variants, []byte(term))
				}
			}
			// A stemmer may replace the last letter, as in "citi" for "city" and "hope" for "hoping".
			prefix := stem
			if _, size := utf8.DecodeLastRuneInString(stem); utf8.RuneCountInString(stem) >= minStemmedLength {
				prefix = stem[:len(stem)-size]
			}
			checked := map[string]bool{}
			for _, g := range v.segments {
				for i, end := g.findTerms([]byte(prefix), true); i < end; i++ {
					if term := g.termAt(i); len(term) <= maxStemmedBytes && !checked[string(term)] {
						text := string(term)
						checked[text] = true
						check(text, text)
					}
				}
			}
			if hasSpellings {
				v.Conn.Query(`SELECT term, spelling FROM spellings WHERE term >= ? AND term < ?`, func(r database.Row) {
					check(r.ColumnText(0), r.ColumnText(1))
				}, prefix, prefix+string(unicode.MaxRune))
			}
		}
	}
	slices.SortFunc(variants, bytes.Compare)
	return variants
}

// matchVariants appends the readable documents that contain a variant and are not among exact.
func (s *searcher) matchVariants(g *segment, variants [][]byte, exact []uint32) {
	start := len(s.matches)
	for _, variant := range variants {
		from, to := g.findTerms(variant, false)
		s.countOccurrences(g, from, to)
	}
	if len(s.matches) == start {
		return
	}
	for _, m := range exact {
		s.counts[m>>16] = 0
	}
	s.collectCounts(start)
	s.keepReadable(g, start)
}
