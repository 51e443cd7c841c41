package slacksim

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
)

const (
	maxMessageBlocks = 50
	maxModalBlocks   = 100
	maxMarkdown      = 12_000
)

// A node is any Block Kit object: a block, an element, an option or a text.
type node struct {
	Type           string   `json:"type"`
	BlockID        string   `json:"block_id"`
	ActionID       string   `json:"action_id"`
	Text           label    `json:"text"`
	Label          label    `json:"label"`
	Hint           label    `json:"hint"`
	Value          string   `json:"value"`
	URL            string   `json:"url"`
	Style          any      `json:"style"`
	Optional       bool     `json:"optional"`
	UserID         string   `json:"user_id"`
	GroupID        string   `json:"usergroup_id"`
	Range          string   `json:"range"`
	InitialValue   string   `json:"initial_value"`
	InitialOption  *node    `json:"initial_option"`
	InitialOptions []node   `json:"initial_options"`
	Options        []node   `json:"options"`
	Fields         []node   `json:"fields"`
	Elements       []node   `json:"elements"`
	Rows           [][]node `json:"rows"`
	Element        *node    `json:"element"`
	Accessory      *node    `json:"accessory"`
	Title          label    `json:"title"`
	Tasks          []node   `json:"tasks"`
	TaskID         string   `json:"task_id"`
	Status         string   `json:"status"`
}

// A label is a text field, which is a string in some nodes and a text object
// in others.
type label struct{ Type, Text string }

func (l *label) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &l.Text)
	}
	type plain label
	return json.Unmarshal(data, (*plain)(l))
}

// walkNodes visits each node before its children.
func walkNodes(nodes []node, visit func(node)) {
	for _, n := range nodes {
		visit(n)
		walkNodes(n.Fields, visit)
		walkNodes(n.Elements, visit)
		for _, row := range n.Rows {
			walkNodes(row, visit)
		}
		for _, child := range []*node{n.Element, n.Accessory} {
			if child != nil {
				walkNodes([]node{*child}, visit)
			}
		}
	}
}

func parseBlocks(raw json.RawMessage) (blocks []node) {
	_ = json.Unmarshal(raw, &blocks)
	return blocks
}

func (r *request) checkRange(what string, n, minimum, maximum int) {
	if n < minimum || n > maximum {
		r.details = append(r.details, fmt.Sprintf("[ERROR] %s: must be %d to %d, is %d", what, minimum, maximum, n))
	}
}

func (r *request) checkLength(what, value string, minimum, maximum int) {
	r.checkRange("length of "+what, utf8.RuneCountInString(value), minimum, maximum)
}

func (r *request) checkBlocks(blocks []node, maximum int) string {
	count, markdown, ids := 0, 0, map[string]int{}
	for _, b := range blocks {
		count++
		switch b.Type {
		case "markdown":
			markdown += utf8.RuneCountInString(b.Text.Text)
			count += countExpandedBlocks(b.Text.Text) - 1
		case "plan":
			r.checkPlan(b)
		case "section", "actions", "context", "divider", "header", "image", "input", "rich_text", "table", "file", "video":
		default:
			r.details = append(r.details, "[ERROR] unsupported type: "+b.Type)
		}
		if b.BlockID != "" {
			ids[b.BlockID]++
			r.checkRange("uses of block_id "+b.BlockID, ids[b.BlockID], 1, 1)
		}
	}
	if markdown > maxMarkdown {
		return "msg_too_long"
	}
	r.checkRange("number of blocks", count, 0, maximum)
	walkNodes(blocks, r.checkNode)
	if r.details != nil {
		return "invalid_blocks"
	}
	return ""
}

func (r *request) checkNode(n node) {
	r.checkLength("block_id", n.BlockID, 0, 255)
	r.checkLength("action_id", n.ActionID, 0, 255)
	switch n.Type {
	case "markdown":
		r.checkLength("markdown", n.Text.Text, 1, maxMarkdown)
	case "section":
		r.checkLength("section text", n.Text.Text, 1-min(1, len(n.Fields)), 3000)
		r.checkRange("number of fields", len(n.Fields), 0, 10)
		for _, f := range n.Fields {
			r.checkLength("field", f.Text.Text, 1, 2000)
		}
	case "header":
		r.checkLength("header", n.Text.Text, 1, 150)
	case "plain_text", "mrkdwn":
		r.checkLength("text", n.Text.Text, 1, 3000)
	case "context":
		r.checkRange("number of context elements", len(n.Elements), 1, 10)
	case "actions":
		r.checkRange("number of actions", len(n.Elements), 1, 25)
		ids := map[string]int{}
		for _, e := range n.Elements {
			if e.ActionID != "" {
				ids[e.ActionID]++
				r.checkRange("uses of action_id "+e.ActionID, ids[e.ActionID], 1, 1)
			}
		}
	case "button":
		r.checkLength("button text", n.Text.Text, 1, 75)
		r.checkLength("button value", n.Value, 0, 2000)
		r.checkLength("button url", n.URL, 0, 3000)
		if n.Style != nil && n.Style != "primary" && n.Style != "danger" {
			r.details = append(r.details, "[ERROR] a button's style must be primary or danger")
		}
	case "input":
		r.checkLength("label", n.Label.Text, 1, 2000)
		r.checkLength("hint", n.Hint.Text, 0, 2000)
	case "static_select", "multi_static_select":
		r.checkRange("number of options", len(n.Options), 1, 100)
	case "radio_buttons", "checkboxes":
		r.checkRange("number of options", len(n.Options), 1, 10)
	}
	for _, o := range n.Options {
		r.checkLength("option text", o.Text.Text, 1, 75)
		r.checkLength("option value", o.Value, 1, 150)
	}
}

var markdownParser = sync.OnceValue(func() parser.Parser {
	return goldmark.New(goldmark.WithExtensions(extension.Table)).Parser()
})

// countExpandedBlocks counts the blocks that Slack makes of Markdown: one for each
// heading, list, table, quote, rule, code block and run of paragraphs.
func countExpandedBlocks(markdown string) int {
	if !strings.Contains(markdown, "\n") {
		return 1
	}
	count := 0
	for n := markdownParser().Parse(text.NewReader([]byte(markdown))).FirstChild(); n != nil; n = n.NextSibling() {
		if before := n.PreviousSibling(); n.Kind() != ast.KindParagraph || before == nil || before.Kind() != ast.KindParagraph {
			count++
		}
	}
	return max(1, count)
}

// stripCode returns markdown with its code spans and blocks blanked.
func stripCode(markdown string) string {
	source := []byte(markdown)
	out := slices.Clone(source)
	_ = ast.Walk(markdownParser().Parse(text.NewReader(source)), func(n ast.Node, _ bool) (ast.WalkStatus, error) {
		if t, ok := n.(*ast.Text); ok && n.Parent().Kind() == ast.KindCodeSpan {
			clear(out[t.Segment.Start:t.Segment.Stop])
		}
		if n.Kind() == ast.KindFencedCodeBlock || n.Kind() == ast.KindCodeBlock {
			for _, line := range n.Lines().Sliced(0, n.Lines().Len()) {
				clear(out[line.Start:line.Stop])
			}
		}
		return ast.WalkContinue, nil
	})
	return string(out)
}

var unescaper = sync.OnceValue(func() *strings.Replacer { return strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&") })

// Body returns the visible text: that of the blocks, at least one line each, or the text field if
// there are no blocks. Markdown is unchanged. Buttons are omitted; see [Message.Buttons].
func (m Message) Body() string {
	if m.Blocks == nil {
		return unescaper().Replace(m.Text)
	}
	return renderBody(parseBlocks(m.Blocks))
}

func renderBody(blocks []node) string {
	var b strings.Builder
	walkNodes(blocks, func(n node) {
		switch n.Type {
		case "button":
		case "plan":
			b.WriteString("\n" + formatPlan(n))
		case "text":
			b.WriteString(n.Text.Text)
		case "user":
			b.WriteString("<@" + n.UserID + ">")
		case "usergroup":
			b.WriteString("<!subteam^" + n.GroupID + ">")
		case "rich_text_section", "rich_text_preformatted", "rich_text_quote":
			b.WriteString("\n")
		case "markdown":
			b.WriteString("\n" + n.Text.Text)
		default:
			if shown := n.Text.Text + n.Label.Text; shown != "" {
				b.WriteString("\n" + unescaper().Replace(shown))
			}
		}
	})
	return strings.TrimPrefix(b.String(), "\n")
}

var mentionPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`<(?:@|!subteam\^|!)(\w+)(?:\|[^>]*)?>`)
})

// Notifies returns the sorted mentions of m: user IDs, group IDs, "channel", "here" and
// "everyone".
func (m Message) Notifies() []string {
	var mentions []string
	scan := func(text string) {
		for _, found := range mentionPattern().FindAllStringSubmatch(text, -1) {
			mentions = append(mentions, found[1])
		}
	}
	scan(m.Text)
	walkNodes(parseBlocks(m.Blocks), func(n node) {
		switch {
		case n.Type == "markdown":
			scan(stripCode(n.Text.Text))
		case n.Type == "mrkdwn" || n.Text.Type == "mrkdwn":
			scan(n.Text.Text)
		case n.Type == "user" || n.Type == "usergroup" || n.Type == "broadcast":
			mentions = append(mentions, n.UserID+n.GroupID+n.Range)
		}
	})
	slices.Sort(mentions)
	return slices.Compact(mentions)
}

// A Button is one button of a message.
type Button struct{ Label, Action, Value, Style, Block string }

// Buttons returns m's buttons, in order.
func (m Message) Buttons() []Button {
	var buttons []Button
	for _, block := range parseBlocks(m.Blocks) {
		walkNodes([]node{block}, func(n node) {
			if style, _ := n.Style.(string); n.Type == "button" {
				buttons = append(buttons, Button{unescaper().Replace(n.Text.Text), n.ActionID, n.Value, style, block.BlockID})
			}
		})
	}
	return buttons
}

func (m Message) findButton(label string) (Button, bool) {
	for _, b := range m.Buttons() {
		if b.Label == label {
			return b, true
		}
	}
	return Button{}, false
}
