package slacktext

import (
	"regexp"
	"slices"
	"strings"
)

// ExtractTyped returns what the author typed outside quotes, lists and code, rendered with the zero [Options].
func ExtractTyped(m *Message) string {
	var r renderer
	var sections []string
	hasRichText := false
	for _, v := range asList(decodeJSON(m.Blocks)) {
		if asObject(v).getString("type") != "rich_text" {
			continue
		}
		hasRichText = true
		for _, element := range asList(asObject(v)["elements"]) {
			if section := asObject(element); section.getString("type") == "rich_text_section" {
				section["elements"] = slices.DeleteFunc(asList(section["elements"]), func(e any) bool { return isCode(asObject(e)) })
				sections = append(sections, r.renderBlock(element))
			}
		}
	}
	text := joinLines(sections...)
	if !hasRichText {
		text = r.renderMarkup(m.Text)
	}
	if !strings.ContainsAny(text, "`>") {
		return text
	}
	// Rich text contains literal markup if the author has turned formatting off.
	var lines []string
	for line := range strings.SplitSeq(removeDelimited(removeDelimited(text, "```"), "`"), "\n") {
		start := strings.TrimSpace(line)
		if strings.HasPrefix(start, ">>>") {
			break
		}
		if !strings.HasPrefix(start, ">") {
			lines = append(lines, line)
		}
	}
	return joinLines(lines...)
}

// removeDelimited removes the text between pairs of delimiter, and after an unpaired one.
func removeDelimited(text, delimiter string) string {
	var out strings.Builder
	for i, part := range strings.Split(text, delimiter) {
		if i%2 == 0 {
			out.WriteString(part)
		}
	}
	return out.String()
}

var codePattern = regexp.MustCompile("(?s)```.*?```|`[^`\n]+`")

// HasMention reports whether the text or blocks of m mention userID outside inline code and code blocks.
func HasMention(m *Message, userID string) bool {
	return userID != "" && (hasMarkupMention(m.Text, userID) ||
		strings.Contains(string(m.Blocks), userID) && hasBlockMention(decodeJSON(m.Blocks), userID))
}

func hasMarkupMention(text, userID string) bool {
	if strings.Contains(text, "`") {
		text = codePattern.ReplaceAllLiteralString(text, " ")
	}
	return strings.Contains(text, "<@"+userID+">") || strings.Contains(text, "<@"+userID+"|")
}

func hasBlockMention(v any, userID string) bool {
	o := asObject(v)
	switch o.getString("type") {
	case "rich_text_preformatted":
		return false
	case "user":
		return o.getString("user_id") == userID && !isCode(o)
	case "mrkdwn", "markdown":
		return hasMarkupMention(o.getString("text"), userID)
	}
	for _, member := range o {
		if hasBlockMention(member, userID) {
			return true
		}
	}
	return slices.ContainsFunc(asList(v), func(item any) bool { return hasBlockMention(item, userID) })
}
