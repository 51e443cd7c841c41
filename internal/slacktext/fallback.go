package slacktext

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
)

// hasOnlyRichText reports, without decoding blocks, whether every "type" in it is a known rich text type.
func hasOnlyRichText(blocks []byte) bool {
	for {
		_, rest, found := bytes.Cut(blocks, []byte(`ype"`)) // a rarer first byte than the quote
		if !found {
			return true
		}
		_, rest, _ = bytes.Cut(rest, []byte(`"`))
		var name []byte
		name, blocks, _ = bytes.Cut(rest, []byte(`"`))
		switch string(name) {
		case "rich_text", "rich_text_section", "rich_text_list", "rich_text_quote", "rich_text_preformatted",
			"text", "link", "user", "usergroup", "channel", "broadcast", "emoji", "date", "color", "team":
		default:
			return false
		}
	}
}

// renderBody combines blocks with the text member, which usually repeats some or all of them.
func (r *renderer) renderBody(markup string, blocks []any, isPerson bool) string {
	text := r.renderMarkup(markup)
	var all, richText, others []string
	for _, v := range blocks {
		rendered := r.renderBlock(v)
		if all = append(all, rendered); asObject(v).getString("type") == "rich_text" {
			richText = append(richText, rendered)
		} else {
			others = append(others, rendered)
		}
	}
	shown := joinLines(all...)
	switch {
	case shown == "":
		return text
	case text == "" || r.OmitFallback:
		return shown
	}
	// The text member has the styles of rich text, so it is preferred if it is complete.
	if words := splitWords(joinLines(richText...)); len(words) > 0 && (isPerson || others == nil) && isSubsequence(words, splitWords(text)) {
		return joinLines(text, joinLines(others...))
	}
	return joinLines(removeRepeatedLines(text, shown), shown)
}

// removeRepeatedLines returns the lines of text that have a word which is not in other.
func removeRepeatedLines(text, other string) string {
	known := map[string]bool{}
	for _, word := range splitWords(other) {
		known[word] = true
	}
	lines, hasNewWord := strings.Split(text, "\n"), false
	lines = slices.DeleteFunc(lines, func(line string) bool {
		words := splitWords(line)
		isNew := slices.ContainsFunc(words, func(word string) bool { return !known[word] })
		hasNewWord = hasNewWord || isNew
		return len(words) > 0 && !isNew
	})
	if !hasNewWord && (len(splitWords(text)) > 0 || strings.Contains(other, text)) {
		return ""
	}
	return strings.Join(lines, "\n")
}

var styleRemover = strings.NewReplacer("*", "", "_", "", "~", "", "`", "")

// splitWords removes style markup, then splits text at whitespace, ASCII punctuation and list bullets.
func splitWords(text string) []string {
	return strings.FieldsFunc(styleRemover.Replace(text), func(r rune) bool {
		return unicode.IsSpace(r) || r <= unicode.MaxASCII && !unicode.IsLetter(r) && !unicode.IsDigit(r) || strings.ContainsRune("•◦▪\ufe0e", r)
	})
}

func isSubsequence(words, in []string) bool {
	for _, word := range in {
		if len(words) > 0 && words[0] == word {
			words = words[1:]
		}
	}
	return len(words) == 0
}
