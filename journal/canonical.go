package journal

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// The functions in this file recognise RFC 8785 form without producing it, several times faster
// than canonicalising and comparing. Each takes the offset where a value starts and returns the
// offset after it, or -1. A fuzz test compares them with the library.

func skipValue(b []byte, i, depth int) int {
	if i >= len(b) {
		return -1
	}
	switch b[i] {
	case '"':
		return skipString(b, i)
	case '{':
		return skipObject(b, i, depth+1)
	case '[':
		return skipArray(b, i, depth+1)
	case 't':
		return skipText(b, i, "true")
	case 'f':
		return skipText(b, i, "false")
	case 'n':
		return skipText(b, i, "null")
	}
	return skipNumber(b, i)
}

func skipText(b []byte, i int, text string) int {
	if i < 0 || len(b)-i < len(text) || string(b[i:i+len(text)]) != text {
		return -1
	}
	return i + len(text)
}

func skipObject(b []byte, i, depth int) int {
	if depth > MaxDepth {
		return -1
	}
	if end := skipText(b, i, "{}"); end >= 0 {
		return end
	}
	var last []byte
	for {
		end := skipString(b, i+1)
		if end < 0 || end >= len(b) || b[end] != ':' {
			return -1
		}
		name := b[i+1 : end]
		if last != nil && !sortsBefore(last, name) {
			return -1
		}
		last = name
		if i = skipValue(b, end+1, depth); i < 0 || i >= len(b) {
			return -1
		}
		if b[i] != ',' {
			return skipText(b, i, "}")
		}
	}
}

func skipArray(b []byte, i, depth int) int {
	if depth > MaxDepth {
		return -1
	}
	if end := skipText(b, i, "[]"); end >= 0 {
		return end
	}
	for {
		if i = skipValue(b, i+1, depth); i < 0 || i >= len(b) {
			return -1
		}
		if b[i] != ',' {
			return skipText(b, i, "]")
		}
	}
}

// sortsBefore orders two quoted names by their UTF-16 code units.
func sortsBefore(a, b []byte) bool {
	for i := 1; i < len(a)-1 && i < len(b)-1; i++ {
		x, y := a[i], b[i]
		if x|y >= utf8.RuneSelf || x == '\\' || y == '\\' {
			return slices.Compare(utf16.Encode([]rune(unquoteString(a))), utf16.Encode([]rune(unquoteString(b)))) < 0
		}
		if x != y {
			return x < y
		}
	}
	return len(a) < len(b)
}

// unquoteString decodes a string that skipString has accepted; nil gives "".
func unquoteString(quoted []byte) string {
	if len(quoted) == 0 {
		return ""
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1])
	}
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return string(text)
}

func skipString(b []byte, i int) int {
	if i < 0 || i >= len(b) || b[i] != '"' {
		return -1
	}
	for i++; i < len(b); {
		// Pass over plain ASCII eight bytes at a time.
		for i+8 < len(b) {
			const ones, highs = 0x0101010101010101, 0x8080808080808080
			w := binary.LittleEndian.Uint64(b[i:])
			special := (w | (w - ones*' ') | ((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones)) & highs
			if special != 0 {
				i += bits.TrailingZeros64(special) / 8
				break
			}
			i += 8
		}
		switch c := b[i]; {
		case c == '"':
			return i + 1
		case c == '\\':
			if i = skipEscape(b, i); i < 0 {
				return -1
			}
		case c < ' ':
			return -1
		case c < utf8.RuneSelf:
			i++
		default:
			_, size := utf8.DecodeRune(b[i:])
			if size == 1 {
				return -1
			}
			i += size
		}
	}
	return -1
}

func skipEscape(b []byte, i int) int {
	if i+1 >= len(b) {
		return -1
	}
	switch b[i+1] {
	case '"', '\\', 'b', 'f', 'n', 'r', 't':
		return i + 2
	}
	if skipText(b, i, `\u00`) < 0 || i+6 > len(b) {
		return -1
	}
	high, low := b[i+4], b[i+5]
	if high != '0' && high != '1' || !isDigit(low) && (low < 'a' || low > 'f') {
		return -1
	}
	switch string(b[i+4 : i+6]) {
	case "08", "09", "0a", "0c", "0d": // these have short forms
		return -1
	}
	return i + 6
}

func isDigit(c byte) bool { return c-'0' < 10 }

// findNumberEnd returns the end of the run of number characters at i, and whether it is an
// integer.
func findNumberEnd(b []byte, i int) (end int, integer bool) {
	integer = true
	for end = i; end < len(b); end++ {
		switch c := b[end]; {
		case isDigit(c), c == '-' && end == i:
		case c == '.', c == 'e', c == 'E', c == '+', c == '-':
			integer = false
		default:
			return end, integer
		}
	}
	return end, integer
}

func skipNumber(b []byte, i int) int {
	end, integer := findNumberEnd(b, i)
	number := b[i:end]
	if integer && len(number) > 0 && len(number) <= 15 && number[0] > '0' || string(number) == "0" {
		return end
	}
	v := jsontext.Value(bytes.Clone(number))
	if v.Canonicalize() != nil || !bytes.Equal(v, number) {
		return -1
	}
	return end
}

// quoteHugeNumbers turns into strings the numbers of compact, valid JSON that
// canonical form would alter: integers past 2^53, and whatever overflows.
func quoteHugeNumbers(b []byte) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(b); i++ {
		switch c := b[i]; {
		case c == '"':
			for i++; b[i] != '"'; i++ {
				if b[i] == '\\' {
					i++
				}
			}
		case isDigit(c) || c == '-':
			end, integer := findNumberEnd(b, i)
			if isHuge(b[i:end], integer) {
				out = append(append(out, b[copied:i]...), '"')
				out = append(append(out, b[i:end]...), '"')
				copied = end
			}
			i = end - 1
		}
	}
	if out == nil {
		return b
	}
	return append(out, b[copied:]...)
}

func isHuge(number []byte, integer bool) bool {
	if !integer {
		f, _ := strconv.ParseFloat(string(number), 64)
		return math.IsInf(f, 0)
	}
	if len(number) <= 15 {
		return false
	}
	n, err := strconv.ParseInt(string(number), 10, 64)
	return err != nil || n > 1<<53 || n < -(1<<53)
}
