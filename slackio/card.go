package slackio

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Slack's limits, and a card's own, in characters.
const (
	maxSection    = 3000
	maxLabel      = 75
	maxTitle      = 400
	maxFieldValue = 500
	maxCardFields = 16
	maxButtons    = 25
	maxMentions   = 50
)

type object = map[string]any

// A Card is a message that requests or reports a decision. Its text is shown literally, never as
// markup. Empty fields are omitted.
type Card struct {
	Title string
	// Mentions are the ids of users and user groups to notify.
	Mentions []string
	Fields   []CardField
	// Code is shown as a preformatted block, and Note as a context block.
	Code, Note string
	Buttons    []Button
	// Channel is the id of a channel to link to.
	Channel string
	// IsCompact shows only Title, with the first button beside it. Mentions are then in the notification text alone.
	IsCompact bool
}

// A CardField is one line of a card.
type CardField struct {
	Label string `json:"Label"`
	Value string `json:"Value"`
}

// A Button produces a [Click] with its Action (at most 255 characters) and Value (at most 2,000).
// Style is "primary", "danger", or empty for the default.
type Button struct{ Label, Action, Value, Style string }

// Render returns the Text and Blocks of a [Part]. truncated reports that content was shortened or
// omitted to fit Slack's limits.
func (c Card) Render() (text string, blocks json.RawMessage, truncated bool) {
	show := func(s string, maxLength int, multiline bool) string {
		head, rest := splitAtLength(revealHidden(s, multiline), maxLength, false)
		if rest == "" {
			return head
		}
		truncated = true
		head, _ = splitAtLength(head, maxLength-1, false)
		return head + "…"
	}
	title := show(c.Title, maxTitle, false)
	if c.IsCompact {
		line := object{"type": "section", "text": newPlainText(truncateLabel(c.Title, maxSection))}
		if len(c.Buttons) > 0 {
			line["accessory"] = buildButtonRows(c.Buttons[:1])[0]["elements"].([]object)[0]
		}
		return strings.TrimSpace(Escape(title) + " " + formatMentions(c.Mentions)), encodeJSON([]object{line}), truncated
	}
	var body []object
	if title != "" {
		body = append(body, newRichSection(newRichText(title, "bold")))
	}
	if c.Channel != "" {
		body = append(body, newRichSection(newRichText("In: ", "bold"), object{"type": "channel", "channel_id": c.Channel}))
	}
	truncated = truncated || len(c.Fields) > maxCardFields || len(c.Buttons) > maxButtons
	for _, f := range c.Fields[:min(len(c.Fields), maxCardFields)] {
		line := []object{newRichText(show(f.Label, maxLabel, false)+": ", "bold")}
		if f.Value != "" {
			line = append(line, newRichText(show(f.Value, maxFieldValue, false), "code"))
		}
		body = append(body, newRichSection(line...))
	}
	if c.Code != "" {
		body = append(body, object{"type": "rich_text_preformatted", "elements": []object{newRichText(show(c.Code, maxSection, true), "")}})
	}
	list := []object{}
	if body != nil {
		list = append(list, object{"type": "rich_text", "elements": body})
	}
	mentioned := formatMentions(c.Mentions)
	if mentioned != "" {
		list = append(list, object{"type": "section", "text": object{"type": "mrkdwn", "text": mentioned, "verbatim": true}})
	}
	if c.Note != "" {
		note := Escape(revealHidden(c.Note, true))
		truncated = truncated || len(note) > maxSection
		list = append(list, object{"type": "context", "elements": []object{newPlainText(truncateEscaped(note, maxSection))}})
	}
	list = append(list, buildButtonRows(c.Buttons[:min(len(c.Buttons), maxButtons)])...)
	return strings.TrimSpace(Escape(title) + " " + mentioned), encodeJSON(list), truncated
}

func newPlainText(escaped string) object {
	return object{"type": "plain_text", "text": escaped, "emoji": false}
}

func newRichSection(elements ...object) object {
	return object{"type": "rich_text_section", "elements": elements}
}

// newRichText is literal: Slack reads no markup and no escapes in it.
func newRichText(text, style string) object {
	o := object{"type": "text", "text": text}
	if style != "" {
		o["style"] = object{style: true}
	}
	return o
}

// formatMentions returns mrkdwn mentions of ids, skipping values that are not user or group IDs.
func formatMentions(ids []string) string {
	var all []string
	for _, id := range ids[:min(len(ids), maxMentions)] {
		switch {
		case id == "" || len(id) > 32 || strings.ContainsFunc(id, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }):
		case id[0] == 'S':
			all = append(all, "<!subteam^"+id+">")
		case id[0] == 'U' || id[0] == 'W':
			all = append(all, "<@"+id+">")
		}
	}
	return strings.Join(all, " ")
}

// buildButtonRows starts a new row where an action repeats, as Slack requires.
func buildButtonRows(buttons []Button) []object {
	var rows, row []object
	for _, b := range buttons {
		if slices.ContainsFunc(row, func(o object) bool { return o["action_id"] == b.Action }) {
			rows, row = append(rows, object{"type": "actions", "elements": row}), nil
		}
		button := object{"type": "button", "text": newPlainText(truncateLabel(b.Label, maxLabel)), "action_id": b.Action}
		if b.Value != "" {
			button["value"] = b.Value
		}
		if b.Style != "" {
			button["style"] = b.Style
		}
		row = append(row, button)
	}
	if row != nil {
		rows = append(rows, object{"type": "actions", "elements": row})
	}
	return rows
}

// truncateLabel returns s as one escaped line of at most maxLength characters.
func truncateLabel(s string, maxLength int) string {
	s = revealHidden(s, false)
	if _, rest := splitAtLength(s, maxLength, true); rest != "" {
		s, _ = splitAtLength(s, maxLength-1, true)
		s += "…"
	}
	return Escape(s)
}

// splitAtLength splits s after at most n UTF-16 code units, Slack's strictest measure. If escaped
// is set, it counts the length after [Escape].
func splitAtLength(s string, n int, escaped bool) (head, rest string) {
	for i, r := range s {
		if n -= utf16.RuneLen(r); escaped && (r == '&' || r == '<' || r == '>') {
			n -= len(Escape(string(r))) - 1
		}
		if n < 0 {
			return s[:i], s[i:]
		}
	}
	return s, ""
}

// revealHidden replaces invisible, bidirectional and control characters with their code points.
func revealHidden(s string, multiline bool) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case multiline && (r == '\n' || r == '\t'):
			b.WriteRune(r)
		case !unicode.IsPrint(r) || r == '\u2800' || unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			fmt.Fprintf(&b, "⟨U+%04X⟩", r)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}
