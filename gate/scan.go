package gate

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/tokenpattern"
)

const (
	// maxGap is the longest run of white space allowed inside a match. It covers wrapped and
	// indented lines, and bounds the buffer of a stream.
	maxGap = 32
	// minEncodedLength is the minimum length of a secret whose encodings are also matched. Shorter
	// ones would cause false positives.
	minEncodedLength = 8
)

// Results of a match that are not a length.
const (
	noMatch   = tokenpattern.NoMatch
	undecided = tokenpattern.Undecided
)

// secretEncoding is one encoding of a declared secret, or the prefix of a token pattern.
type secretEncoding struct {
	name, placeholder string
	secret            *Secret // nil for a token pattern
	pattern           *tokenpattern.Pattern
	text              string // in lower case without white space, unless exact
	exact             bool
}

// scanner finds secret encodings. A bitmap of their first two bytes excludes nearly every offset.
type scanner struct {
	secrets []Secret
	pairs   [1 << 16 / 64]uint64
	byFirst [256][]*secretEncoding // by the first byte in lower case
}

func formatPlaceholder(name string) string { return "[redacted:" + name + "]" }

func newScanner(secrets []Secret) *scanner {
	s := &scanner{secrets: secrets}
	var encodings []*secretEncoding
	for i := range secrets {
		secret := &secrets[i]
		if len(normalizeText(secret.Value)) < minEncodedLength {
			encodings = append(encodings, &secretEncoding{name: secret.Name, secret: secret, text: strings.TrimSpace(secret.Value), exact: true})
			continue
		}
		for _, text := range listEncodings(secret.Value) {
			encodings = append(encodings, &secretEncoding{name: secret.Name, secret: secret, text: text})
		}
	}
	for i := range tokenpattern.All {
		pattern := &tokenpattern.All[i]
		encodings = append(encodings, &secretEncoding{name: pattern.Name, pattern: pattern, text: pattern.Prefix, exact: true})
	}
	for _, f := range encodings {
		s.addEncoding(f)
	}
	for _, f := range encodings {
		// A placeholder must not itself contain a secret.
		if f.placeholder = formatPlaceholder(f.name); s.findNext(f.placeholder, 0, false, true, nil).encoding != nil {
			f.placeholder = "[…]"
		}
	}
	return s
}

// listEncodings returns the encodings of value that matchLoosely does not undo.
func listEncodings(value string) []string {
	escaped := string(quoteString(value))
	all := []string{value, strings.ReplaceAll(value, " ", "+"), escaped[1 : len(escaped)-1], hex.EncodeToString([]byte(value))}
	// Inside a longer base64 text a value starts at one of three offsets, and
	// the characters at its edges depend on its neighbours.
	for offset := range 3 {
		padded := append(make([]byte, offset), value...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			all = append(all, encoding.EncodeToString(padded)[(offset*8+5)/6:len(padded)*8/6])
		}
	}
	for i := range all {
		all[i] = normalizeText(all[i])
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func normalizeText(text string) string {
	normalized := make([]byte, 0, len(text))
	for i := range len(text) {
		if !isGap(text[i]) {
			normalized = append(normalized, toLower(text[i]))
		}
	}
	return string(normalized)
}

func (s *scanner) addEncoding(f *secretEncoding) {
	first := toLower(f.text[0])
	s.byFirst[first] = append(s.byFirst[first], f)
	mark := func(a, b byte) { s.pairs[int(a)<<2|int(b>>6)] |= 1 << (b & 63) }
	for i := range 256 {
		b := byte(i)
		switch {
		case f.exact:
			if len(f.text) == 1 || b == f.text[1] {
				mark(f.text[0], b)
			}
		case toLower(b) == f.text[1] || isGap(b) || b == '%':
			mark(first, b)
			mark(toUpper(first), b)
		}
		if parseHexDigit(b) >= 0 && !f.exact {
			mark('%', b)
		}
	}
}

// scanResult is where a scan stopped: at a match, at an undecided suffix, or at the end of the
// text.
type scanResult struct {
	start, end int
	encoding   *secretEncoding
}

// findNext returns the leftmost longest match in text[from:]. inWord means that a letter or digit
// precedes from. Unless final is set, it stops at a suffix that could become a match. A nil filter
// accepts every encoding.
func (s *scanner) findNext(text string, from int, inWord, final bool, filter func(*secretEncoding) bool) scanResult {
	for i := from; i < len(text); i++ {
		if i+1 < len(text) && s.pairs[int(text[i])<<2|int(text[i+1]>>6)]&(1<<(text[i+1]&63)) == 0 {
			continue
		}
		rest, best := text[i:], scanResult{start: i, end: i}
		candidates := [2][]*secretEncoding{s.byFirst[toLower(rest[0])]}
		if rest[0] == '%' {
			c, n := unescapeByte(rest)
			if n == undecided && !final && len(s.secrets) > 0 {
				return best
			}
			if n > 0 {
				candidates[1] = s.byFirst[toLower(c)]
			}
		}
		for _, encodings := range candidates {
			for _, f := range encodings {
				if filter != nil && !filter(f) {
					continue
				}
				n := f.matchPrefix(rest, i == from && inWord || i > from && isAlnum(text[i-1]), final)
				if n == undecided && !final {
					return scanResult{start: i, end: i}
				}
				if i+n > best.end {
					best.end, best.encoding = i+n, f
				}
			}
		}
		if best.encoding != nil {
			return best
		}
	}
	return scanResult{start: len(text), end: len(text)}
}

// redactText returns text[:used] redacted, and whether that ends in a letter or digit. If final is
// set, used is len(text).
func (s *scanner) redactText(text string, inWord, final bool, redactedNames *[]string) (clean string, used int, endsInWord bool) {
	var out strings.Builder
	for {
		found := s.findNext(text, used, inWord, final, nil)
		if found.encoding == nil {
			end := found.start
			if !final {
				end = used + countCompleteBytes(text[used:end])
			}
			if end > used {
				inWord = isAlnum(text[end-1])
			}
			if used == 0 {
				return text[:end], end, inWord
			}
			out.WriteString(text[used:end])
			return out.String(), end, inWord
		}
		out.WriteString(text[used:found.start])
		out.WriteString(found.encoding.placeholder)
		if !slices.Contains(*redactedNames, found.encoding.name) {
			*redactedNames = append(*redactedNames, found.encoding.name)
		}
		used, inWord = found.end, false
	}
}

// countCompleteBytes returns the length of text without an incomplete trailing rune.
func countCompleteBytes(text string) int {
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return i
			}
			break
		}
	}
	return len(text)
}

// matchPrefix returns the length of the encoding at the start of text, noMatch or undecided.
func (f *secretEncoding) matchPrefix(text string, inWord, final bool) int {
	if !f.exact {
		n := matchLoosely(text, f.text, false)
		if n == noMatch || n == undecided && final {
			n = matchLoosely(text, f.text, true)
		}
		return n
	}
	switch {
	case f.pattern != nil && f.pattern.WordStart && inWord:
		return noMatch
	case len(text) < len(f.text) && strings.HasPrefix(f.text, text):
		return undecided
	case !strings.HasPrefix(text, f.text):
		return noMatch
	case f.pattern != nil:
		return f.pattern.Match(text, final)
	}
	return len(f.text)
}

// matchLoosely compares without regard to case or white space and, if decode
// is set, through %XX escapes.
func matchLoosely(text, expected string, decode bool) int {
	at, gap := 0, 0
	for matched := 0; matched < len(expected); {
		if at == len(text) {
			return undecided
		}
		c, width := text[at], 1
		if c == '%' && decode {
			if decoded, n := unescapeByte(text[at:]); n == undecided {
				return undecided
			} else if n > 0 {
				c, width = decoded, n
			}
		}
		at += width
		switch {
		case toLower(c) == expected[matched]:
			matched, gap = matched+1, 0
		case isGap(c) && gap < maxGap && matched > 0:
			gap++
		default:
			return noMatch
		}
	}
	return at
}

// unescapeByte reads the %XX at the start of text.
func unescapeByte(text string) (c byte, n int) {
	for i := 1; i < 3; i++ {
		if i == len(text) {
			return 0, undecided
		}
		digit := parseHexDigit(text[i])
		if digit < 0 {
			return 0, noMatch
		}
		c = c<<4 | byte(digit&0xf)
	}
	return c, 3
}

func parseHexDigit(c byte) int { return strings.IndexByte("0123456789abcdef", toLower(c)) }

// isGap counts NUL as white space, which finds a secret in UTF-16 too.
func isGap(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' || c == 0 }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isAlnum(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

func toLower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func toUpper(c byte) byte {
	if 'a' <= c && c <= 'z' {
		return c - 'a' + 'A'
	}
	return c
}
