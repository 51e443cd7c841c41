package tokenpattern

import (
	"bytes"
	"iter"
	"strings"
)

const (
	// minSlackTokenLength is the minimum number of characters after the type and its hyphen.
	minSlackTokenLength = 16
	// slackTokenTypes holds the letters that follow "xox" in the token types that Slack issues.
	slackTokenTypes = "abcdeprs"
)

// matchSlackToken matches a type such as "xoxb", "xoxe.xoxp" or "xapp", a hyphen and a body that
// starts with a digit. Any hyphen may be URL-encoded. With fragments set, the body may be short,
// and that of a type in slackTokenTypes may start with any character.
func matchSlackToken(text string, offset int, final, fragments bool) int {
	needsDigit := true
	if strings.HasPrefix(text, "xox") {
		if offset < len(text) && strings.HasPrefix(text[offset+1:], ".xox") {
			offset += len("e.xox")
		} else if offset < len(text) && strings.HasPrefix(".xox", text[offset+1:]) {
			return Undecided
		}
		if offset == len(text) {
			return Undecided
		}
		if !isLower(text[len("xox")]) || !isLower(text[offset]) {
			return NoMatch
		}
		needsDigit = !fragments || strings.IndexByte(slackTokenTypes, text[offset]) < 0
		offset++
	}
	width := matchHyphen(text[offset:])
	if width <= 0 {
		return width
	}
	offset += width
	if needsDigit && offset < len(text) && !isDigit(text[offset]) {
		return NoMatch
	}
	length := 0
	for ; ; offset, length = offset+width, length+1 {
		if offset < len(text) && (isAlnum(text[offset]) || text[offset] == '_') {
			width = 1
		} else if width = matchHyphen(text[offset:]); width <= 0 {
			break
		}
	}
	switch {
	case width == Undecided && !final:
		return Undecided
	case length >= minSlackTokenLength, fragments && (length > 1 || length == 1 && !needsDigit):
		return offset
	}
	return NoMatch
}

// matchHyphen returns the length of the "-" or "%2D" at the start of text, NoMatch or Undecided.
func matchHyphen(text string) int {
	switch {
	case strings.HasPrefix(text, "-"):
		return 1
	case strings.HasPrefix(text, "%2D"), strings.HasPrefix(text, "%2d"):
		return 3
	case strings.HasPrefix("%2", text):
		return Undecided
	}
	return NoMatch
}

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }

// HasSlackPrefix reports whether data contains the prefix of a Slack token. If not, [ScanSlackTokens] finds nothing.
func HasSlackPrefix(data []byte) bool {
	for i := 0; All[i].Name == slackToken; i++ {
		if bytes.Contains(data, []byte(All[i].Prefix)) {
			return true
		}
	}
	return false
}

// ScanSlackTokens yields the start and end offset of each Slack token or token fragment in text.
func ScanSlackTokens(text string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start := 0; ; {
			skipped := strings.IndexByte(text[start:], 'x') // the first byte of every Slack prefix
			if skipped < 0 {
				return
			}
			start += skipped
			length := NoMatch
			for i := 0; All[i].Name == slackToken && length <= 0; i++ {
				if prefix := All[i].Prefix; start+1 < len(text) && text[start+1] == prefix[1] && strings.HasPrefix(text[start:], prefix) {
					length = matchSlackToken(text[start:], len(prefix), true, true)
				}
			}
			if length > 0 && !yield(start, start+length) {
				return
			}
			start += max(length, 1)
		}
	}
}

// FindSlackTokens returns the Slack tokens in text. Unlike [Pattern.Match] it includes truncated
// tokens, and placeholders such as "xoxb-your-token".
func FindSlackTokens(text string) (tokens []string) {
	for start, end := range ScanSlackTokens(text) {
		tokens = append(tokens, text[start:end])
	}
	return tokens
}

// ReplaceSlackTokens returns text with each match of [FindSlackTokens] replaced by replacement.
func ReplaceSlackTokens(text, replacement string) string {
	var out strings.Builder
	copied := 0
	for start, end := range ScanSlackTokens(text) {
		out.WriteString(text[copied:start])
		out.WriteString(replacement)
		copied = end
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}
