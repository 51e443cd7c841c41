package format

import (
	"strconv"
	"strings"
	"unicode"
)

// EscapeControls makes text from users and agents safe for a terminal: control and
// direction characters, other than line feeds and tabs, are escaped.
func EscapeControls(text string) string {
	plainLength := 0 // of the printable ASCII at the start, which is usually all of text
	for plainLength < len(text) && ' ' <= text[plainLength] && text[plainLength] <= '~' {
		plainLength++
	}
	if plainLength == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	out.WriteString(text[:plainLength])
	for _, r := range text[plainLength:] {
		if IsTerminalControl(r) {
			quoted := strconv.QuoteRuneToASCII(r)
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// IsTerminalControl reports whether a terminal would act on r instead of showing it.
func IsTerminalControl(r rune) bool {
	return r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r))
}
