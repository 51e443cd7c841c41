package export

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/tokenpattern"
)

// Redact replaces the Slack tokens in text.
func Redact(text string) string {
	return tokenpattern.ReplaceSlackTokens(text, "[token removed]")
}

// RedactJSON is Redact for a JSON record. If \u escapes encode part of a token, the result has its strings
// unescaped.
func RedactJSON(raw []byte) string {
	plain := jsontext.Value(raw).Clone()
	if plain.Format(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) == nil &&
		!slices.Equal(tokenpattern.FindSlackTokens(string(plain)), tokenpattern.FindSlackTokens(string(raw))) {
		raw = plain
	}
	return Redact(strings.ToValidUTF8(string(raw), "\ufffd"))
}

// Lenient accepts unpaired surrogates, which Slack writes where it truncates a preview, and duplicate names.
var Lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// MaskTokens overwrites each Slack token in data, which need not be valid JSON, with a token of zeros that has
// the same length. Offsets stay valid, and Redact gives the same result as before. It reports whether
// data had a token.
func MaskTokens(data []byte) (hadToken bool) {
	if !tokenpattern.HasSlackPrefix(data) && !bytes.Contains(data, []byte(`\u00`)) {
		return false
	}
	text, escapes := unescapeASCII(data)
	toOffset := func(index int) int {
		escapeCount, _ := slices.BinarySearch(escapes, index)
		return index + escapeCount*(unicodeEscapeLength-1)
	}
	for start, end := range tokenpattern.ScanSlackTokens(text) {
		token := data[toOffset(start):toOffset(end)]
		for i := copy(token, "xoxe-"); i < len(token); i++ {
			token[i] = '0'
		}
		hadToken = true
	}
	return hadToken
}

const unicodeEscapeLength = len(`\u0000`)

// unescapeASCII returns data with the \u escapes of ASCII characters decoded, and their indexes in the result.
func unescapeASCII(data []byte) (text string, escapes []int) {
	var out strings.Builder
	out.Grow(len(data))
	for {
		i := bytes.IndexByte(data, '\\')
		if i < 0 || i+unicodeEscapeLength > len(data) {
			out.Write(data)
			return out.String(), escapes
		}
		if data[i+1] == 'u' {
			if code, err := strconv.ParseUint(string(data[i+2:i+unicodeEscapeLength]), 16, 16); err == nil && code < utf8.RuneSelf {
				out.Write(data[:i])
				escapes = append(escapes, out.Len())
				out.WriteByte(byte(code))
				data = data[i+unicodeEscapeLength:]
				continue
			}
		}
		length := i + 1
		if data[length] == '\\' {
			length++
		}
		out.Write(data[:length])
		data = data[length:]
	}
}
