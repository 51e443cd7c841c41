// Package slacktext renders Slack's message JSON as text. Each visible word, link and file appears
// once, and an element of an unknown type leaves a placeholder. It links no Slack SDK.
package slacktext

import (
	"cmp"
	stdjson "encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Message holds the members of a Slack message that have content. It can be embedded in a struct
// that decodes the whole message. A member of an unexpected JSON type renders as nothing.
type Message struct {
	Text        string             `json:"text"`
	BotID       string             `json:"bot_id"`
	Blocks      stdjson.RawMessage `json:"blocks"`
	Attachments stdjson.RawMessage `json:"attachments"`
	Files       stdjson.RawMessage `json:"files"`
	// File and Comment occur in file_share and file_comment messages from before 2018.
	File    stdjson.RawMessage `json:"file"`
	Comment stdjson.RawMessage `json:"comment"`
}

// Options configure [Render]. The zero value writes Markdown, with users as @ID.
type Options struct {
	// Plain writes links as "label (url)", and omits code, quote and table markup from blocks.
	Plain bool
	// OmitFallback ignores Message.Text if the blocks have any content.
	OmitFallback bool
	// UserName and ChannelName return the name to display for a mention. label is the name in the
	// markup, or "". If they are nil or return "", a user is shown by id, and a channel by label or id.
	UserName, ChannelName func(id, label string) string
}

// Content is a rendered message. What other authors wrote is kept separate from Text.
type Content struct {
	// Text is the author's own text, blocks and attachments.
	Text string
	// Quotes are the forwarded and unfurled Slack messages.
	Quotes []Quote
	// Previews are the link previews.
	Previews []string
	// Files are the author's files, including those in blocks and attachments, without duplicates.
	Files []File
}

// Quote is a forwarded or unfurled Slack message.
type Quote struct {
	AuthorID   string // empty if Slack reported no author
	AuthorName string
	ChannelID  string // where it was posted, if Slack reported that
	Text       string
	Files      []File
}

// String returns all of c: the text, quotes, previews and files, on separate lines.
func (c Content) String() string {
	if c.Quotes == nil && c.Previews == nil && c.Files == nil {
		return c.Text
	}
	parts := []string{c.Text}
	for _, q := range c.Quotes {
		parts = append(parts, q.AuthorName, q.Text)
		for _, f := range q.Files {
			parts = append(parts, f.String())
		}
	}
	parts = append(parts, c.Previews...)
	for _, f := range c.Files {
		parts = append(parts, f.String())
	}
	return joinLines(parts...)
}

// Render renders m. It accepts any input.
func Render(m *Message, opts Options) Content {
	r := renderer{Options: opts}
	var c Content
	if m.BotID == "" && m.Text != "" && !opts.OmitFallback && hasOnlyRichText(m.Blocks) {
		c.Text = r.renderMarkup(m.Text) // Slack generates a person's text from these blocks
	} else {
		c.Text = r.renderBody(m.Text, asList(decodeJSON(m.Blocks)), m.BotID == "")
	}
	for _, v := range asList(decodeJSON(m.Attachments)) {
		r.addAttachment(&c, asObject(v))
	}
	if r.ownAttachments != nil {
		c.Text = joinLines(c.Text, joinLines(r.ownAttachments...))
	}
	r.addFiles(decodeJSON(m.Files))
	if legacy := asObject(decodeJSON(m.File)); legacy != nil {
		f := r.parseFile(legacy)
		f.isNamedInText = strings.Contains(c.Text, cmp.Or(f.Title, f.Name))
		r.addFile(f)
	}
	if comment := r.renderMarkup(asObject(decodeJSON(m.Comment)).getString("comment")); !strings.Contains(c.Text, comment) {
		c.Text = joinLines(c.Text, comment)
	}
	c.Files = r.files
	return c
}

// maxDepth limits the nesting of blocks, which keeps the rendering time linear in the input size.
const maxDepth = 16

type renderer struct {
	Options
	files          []File
	fileIDs        map[string]int // index in files
	depth          int
	ownAttachments []string
}

// An object is a decoded JSON object. A nil object has no members.
type object map[string]any

var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func decodeJSON(raw []byte) any {
	if len(raw) == 0 {
		return nil
	}
	var v any
	if json.Unmarshal(raw, &v, lenient) != nil {
		return nil
	}
	return v
}

func asObject(v any) object {
	o, _ := v.(map[string]any)
	return o
}

func asList(v any) []any {
	list, _ := v.([]any)
	return list
}

func (o object) getObject(key string) object { return asObject(o[key]) }

func (o object) getString(key string) string {
	s, _ := o[key].(string)
	return s
}

func (o object) getInt(key string) int64 {
	n, _ := o[key].(float64)
	return int64(n)
}

// joinNonEmpty joins the parts that are not empty. It modifies parts.
func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

func joinLines(parts ...string) string { return joinNonEmpty("\n", parts...) }
