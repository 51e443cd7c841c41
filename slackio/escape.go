package slackio

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/yuin/goldmark/ast"
)

const (
	// maxText is chat.update's limit on text, which counts bytes.
	maxText = 4000
	// maxMarkdown is the limit on a message's Markdown.
	maxMarkdown = 12_000
	maxBlocks   = 50
	// reservedIDPrefix begins the action IDs of Postern's own buttons.
	reservedIDPrefix = "postern"
)

var (
	escaper = newLazyReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// fallbackEscaper leaves alone the one escape that Split writes.
	fallbackEscaper = newLazyReplacer("&lt;", "&lt;", "&", "&amp;", "<", "&lt;", ">", "&gt;")
)

func newLazyReplacer(pairs ...string) func() *strings.Replacer {
	return sync.OnceValue(func() *strings.Replacer { return strings.NewReplacer(pairs...) })
}

// Escape escapes text for mrkdwn, so that it cannot mention a user or form a labelled link.
func Escape(text string) string { return escaper().Replace(text) }

// formatFallbackText returns the notification text for a Markdown block.
func formatFallbackText(markdown string) string { return fallbackEscaper().Replace(markdown) }

// truncateEscaped shortens escaped text to n bytes without splitting a character or an entity.
func truncateEscaped(text string, n int) string {
	if len(text) <= n {
		return text
	}
	n -= len("…")
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	if i := strings.LastIndexByte(text[:n], '&'); i >= 0 && i > n-len("&amp;") {
		n = i
	}
	return text[:n] + "…"
}

// isSlackNotation reports whether text, which follows a "<", would make it one of
// Slack's mentions or labelled links.
func isSlackNotation(text string) bool {
	if text != "" && strings.IndexByte("@!#", text[0]) >= 0 {
		return true
	}
	end := strings.IndexAny(text, "|<>\n")
	return end > 0 && text[end] == '|' && strings.ContainsAny(text[:end], ":./")
}

// escapeNotation escapes Slack's notation in Markdown, outside fences and code
// spans. Indented code is escaped too, since Slack may not know it as code.
func escapeNotation(markdown string) string {
	var marks []int
	for i := range len(markdown) {
		if markdown[i] == '<' && isSlackNotation(markdown[i+1:]) {
			marks = append(marks, i)
		}
	}
	if marks == nil {
		return markdown
	}
	code := make([]bool, len(markdown))
	cover := func(from, to int) {
		for i := from; i < to; i++ {
			code[i] = true
		}
	}
	_ = ast.Walk(parseMarkdown(markdown), func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if t, ok := n.(*ast.Text); ok && entering && n.Parent().Kind() == ast.KindCodeSpan && n.Parent().ChildCount() == 1 {
			cover(t.Segment.Start, t.Segment.Stop)
		}
		if entering && n.Kind() == ast.KindFencedCodeBlock && n.Lines().Len() > 0 {
			cover(n.Lines().At(0).Start, n.Lines().At(n.Lines().Len()-1).Stop)
		}
		return ast.WalkContinue, nil
	})
	var b strings.Builder
	from := 0
	for _, i := range marks {
		if !code[i] {
			b.WriteString(markdown[from:i] + "&lt;")
			from = i + 1
		}
	}
	return b.String() + markdown[from:]
}

// SafeBlocks returns blocks, a JSON array of Block Kit objects, with mentions and labelled mrkdwn
// links converted to text. It returns an error if blocks is malformed or exceeds Slack's size
// limits, has an ID that begins with "postern", or has an image or video URL that Slack would
// fetch.
func SafeBlocks(blocks json.RawMessage) (json.RawMessage, error) {
	const maxBytes = 256 << 10
	if len(blocks) > maxBytes {
		return nil, fmt.Errorf("the blocks have %d bytes and the limit is %d; send several messages", len(blocks), maxBytes)
	}
	var list []map[string]any
	decoder := json.NewDecoder(bytes.NewReader(blocks))
	decoder.UseNumber()
	if !json.Valid(blocks) || decoder.Decode(&list) != nil || len(list) == 0 {
		return nil, errors.New(`the blocks must be a JSON array of Block Kit objects, such as [{"type":"divider"}]`)
	}
	if len(list) > maxBlocks {
		return nil, fmt.Errorf("there are %d blocks and the limit is %d; send several messages", len(list), maxBlocks)
	}
	for _, b := range list {
		if _, ok := b["type"].(string); !ok {
			return nil, errors.New(`every block needs a "type"`)
		}
		if err := sanitizeValue(b, 0); err != nil {
			return nil, err
		}
	}
	return encodeJSON(list), nil
}

func sanitizeValue(v any, depth int) error {
	const maxDepth = 20
	if depth > maxDepth {
		return fmt.Errorf("the blocks are nested more than %d deep", maxDepth)
	}
	children, _ := v.([]any)
	if o, ok := v.(map[string]any); ok {
		if err := sanitizeObject(o); err != nil {
			return err
		}
		for _, child := range o {
			children = append(children, child)
		}
	}
	for _, child := range children {
		if err := sanitizeValue(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func sanitizeObject(o map[string]any) error {
	field := func(name string) string { s, _ := o[name].(string); return s }
	for _, name := range []string{"action_id", "block_id"} {
		if strings.HasPrefix(strings.ToLower(strings.TrimSpace(field(name))), reservedIDPrefix) {
			return fmt.Errorf("%s %q is not allowed: IDs that begin with %q are reserved", name, field(name), reservedIDPrefix)
		}
	}
	fetched := []string{"image_url", "thumbnail_url", "video_url", "provider_icon_url"}
	if i := slices.IndexFunc(fetched, func(name string) bool { return o[name] != nil }); i >= 0 {
		return fmt.Errorf("%s is not allowed, since Slack would fetch that URL; upload the file instead", fetched[i])
	}
	switch field("type") {
	case "mrkdwn":
		// Without verbatim, Slack makes a mention of a bare @here.
		o["text"], o["verbatim"] = strings.ReplaceAll(field("text"), "<", "&lt;"), true
	case "markdown":
		o["text"] = escapeNotation(field("text"))
	case "user", "usergroup", "broadcast":
		name := "@" + field("user_id") + field("usergroup_id") + field("range")
		clear(o)
		o["type"], o["text"] = "text", name
	}
	return nil
}
