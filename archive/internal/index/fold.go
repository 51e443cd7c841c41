package index

import (
	"iter"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// ignoredMarks are diacritics and invisible characters. Indic and Thai vowel signs and kana voicing marks
// distinguish words, and are not included.
var ignoredMarks = &unicode.RangeTable{R16: []unicode.Range16{
	{Lo: 0x00ad, Hi: 0x00ad, Stride: 1}, {Lo: 0x0300, Hi: 0x036f, Stride: 1}, {Lo: 0x0483, Hi: 0x0489, Stride: 1}, {Lo: 0x0591, Hi: 0x05bd, Stride: 1}, {Lo: 0x05bf, Hi: 0x05bf, Stride: 1},
	{Lo: 0x05c1, Hi: 0x05c2, Stride: 1}, {Lo: 0x05c4, Hi: 0x05c5, Stride: 1}, {Lo: 0x05c7, Hi: 0x05c7, Stride: 1}, {Lo: 0x0610, Hi: 0x061a, Stride: 1}, {Lo: 0x0640, Hi: 0x0640, Stride: 1},
	{Lo: 0x064b, Hi: 0x065f, Stride: 1}, {Lo: 0x0670, Hi: 0x0670, Stride: 1}, {Lo: 0x0730, Hi: 0x074a, Stride: 1}, {Lo: 0x093c, Hi: 0x093c, Stride: 1}, {Lo: 0x0951, Hi: 0x0954, Stride: 1},
	{Lo: 0x1ab0, Hi: 0x1aff, Stride: 1}, {Lo: 0x1dc0, Hi: 0x1dff, Stride: 1}, {Lo: 0x200c, Hi: 0x200f, Stride: 1}, {Lo: 0x2060, Hi: 0x2060, Stride: 1}, {Lo: 0x20d0, Hi: 0x20ff, Stride: 1},
	{Lo: 0xfe00, Hi: 0xfe0f, Stride: 1}, {Lo: 0xfe20, Hi: 0xfe2f, Stride: 1}, {Lo: 0xfeff, Hi: 0xfeff, Stride: 1},
}}

// foldReplacer maps typographic quotes, and accented letters that have no Unicode decomposition, to ASCII.
var foldReplacer = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ħ", "h", "ı", "i", "’", "'", "‘", "'", "“", `"`, "”", `"`)

var foldedRunes [1 << 16]atomic.Pointer[string]

func foldRune(r rune) string {
	cached := int(r) < len(foldedRunes)
	if cached {
		if s := foldedRunes[r].Load(); s != nil {
			return *s
		}
	}
	s := string(r)
	if !unicode.Is(unicode.So, r) { // "™" would join the word before it
		s = norm.NFKD.String(cases.Fold().String(norm.NFKD.String(s)))
	}
	s = foldReplacer.Replace(strings.Map(func(r rune) rune {
		if unicode.Is(ignoredMarks, r) {
			return -1
		}
		return r
	}, s))
	if cached {
		foldedRunes[r].Store(&s)
	}
	return s
}

// Fold appends text with case, accents and width normalized. If origin is not nil, Fold appends to it the
// offset in text of each output byte.
func Fold(dst []byte, text string, origin *[]int) []byte {
	if origin == nil && isASCII(text) {
		start := len(dst)
		dst = append(dst, text...)
		for i, b := range dst[start:] {
			if b-'A' < 26 {
				dst[start+i] = b + 'a' - 'A'
			}
		}
		return dst
	}
	for i, r := range text {
		switch {
		case 'A' <= r && r <= 'Z':
			dst = append(dst, byte(r)+'a'-'A')
		case r < utf8.RuneSelf:
			dst = append(dst, byte(r))
		default:
			dst = append(dst, foldRune(r)...)
		}
		for origin != nil && len(*origin) < len(dst) {
			*origin = append(*origin, i)
		}
	}
	return dst
}

type tokenClass uint8

const (
	space    tokenClass = iota
	symbol              // any other character, and a space before a space; it serves exact search, and takes the next word's position
	letter              // a run of them is a word
	unspaced            // of a script without spaces; each is a word, and a run is sought as a phrase
	mark
)

var unspacedScripts = []*unicode.RangeTable{unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar}

func classAt(text []byte, i int) (tokenClass, int) {
	switch b := text[i]; {
	case 'a' <= b && b <= 'z', '0' <= b && b <= '9':
		return letter, 1
	case b == ' ' && (i+1 == len(text) || text[i+1] != ' '):
		return space, 1
	case b < utf8.RuneSelf:
		return symbol, 1
	}
	switch r, size := utf8.DecodeRune(text[i:]); {
	case unicode.IsMark(r):
		return mark, size
	case !unicode.IsLetter(r) && !unicode.IsNumber(r):
		return symbol, size
	case r >= 0x0e00 && (r == 'ー' || unicode.In(r, unspacedScripts...)):
		return unspaced, size
	default:
		return letter, size
	}
}

// A token is folded[start:end]; position counts the words before it.
type token struct {
	start, end, position int
	class                tokenClass
}

// getTerm returns the token's index term, using buffer if necessary. A symbol's term includes one byte for each
// adjacent character, which makes it more selective.
func (t token) getTerm(folded []byte, scratch *[8]byte) []byte {
	if t.class != symbol {
		return folded[t.start:t.end]
	}
	term := append(scratch[:0], folded[t.start:t.end]...)
	if term[0] == '\n' { // it separates terms
		term[0] = '\r'
	}
	for _, at := range [2]int{t.start - 1, t.end} {
		neighbour := byte(0x80)
		if at >= 0 && at < len(folded) {
			neighbour |= folded[at]
		}
		term = append(term, neighbour)
	}
	return term
}

func tokenizeText(folded []byte) iter.Seq[token] {
	return func(yield func(token) bool) {
		position := 0
		for i := 0; i < len(folded); {
			start := i
			kind, size := classAt(folded, i)
			i += size
			if kind == space || kind == mark {
				continue
			}
			for kind != symbol && i < len(folded) {
				if b := folded[i]; kind == letter && 'a' <= b && b <= 'z' {
					i++
					continue
				}
				next, size := classAt(folded, i)
				if next != mark && (next != letter || kind != letter) {
					break
				}
				i += size
			}
			if !yield(token{start, i, position, kind}) {
				return
			}
			if kind != symbol {
				position++
			}
		}
	}
}
