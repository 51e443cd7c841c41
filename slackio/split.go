package slackio

import (
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"github.com/yuin/goldmark/ast"
	tables "github.com/yuin/goldmark/extension/ast"
)

const (
	minLimit = 64
	// A chunk is cut to keptBlocks blocks once it has more than keptBlocks+spareBlocks. An
	// incomplete last line can add two more without exceeding maxBlocks.
	keptBlocks  = 45
	spareBlocks = 2
	// maxSpan is the maximum distance in bytes to a closing bracket or backtick.
	maxSpan = 500
)

// DefaultChunkLimit is the default of [SplitOptions.Limit]: the text limit of chat.update.
const DefaultChunkLimit = maxText

// SplitOptions configures [Split]. The zero value selects the defaults.
type SplitOptions struct {
	// Limit is the maximum size of a chunk in bytes after escaping, clamped to between 64 and
	// 12,000. Zero means [DefaultChunkLimit].
	Limit int
	// ByLength fills each chunk, rather than ending it with a paragraph.
	ByLength bool
	// AllowMentions leaves <!channel>, <@U…> and <url|label> unescaped.
	AllowMentions bool
}

// Split cuts Markdown into chunks that Slack takes in a post and in an update.
// A code block that spans chunks is closed and reopened, and a table's header
// repeated. A character is never cut, nor a link that fits in a chunk. Blank
// text makes no chunks.
//
// Each cut depends only on the text before it and a chunk's worth around it.
// So time is linear, and when text is appended only the last chunk changes.
func Split(markdown string, opts SplitOptions) []string {
	limit := DefaultChunkLimit
	if opts.Limit > 0 {
		limit = min(max(opts.Limit, minLimit), maxMarkdown)
	}
	rest := strings.ToValidUTF8(strings.ReplaceAll(markdown, "\r\n", "\n"), "\uFFFD")
	var chunks []string
	for carry := ""; ; {
		if carry == "" {
			rest = skipBlankLines(rest)
		}
		if strings.TrimSpace(rest) == "" {
			return chunks
		}
		w := window{text: carry + rest[:measureFittingPrefix(rest, limit-len(Escape(carry)))], from: len(carry), limit: limit}
		c := w.findCut(len(w.text)-w.from < len(rest), opts.ByLength)
		chunk := strings.TrimRight(w.text[:c.at], " \t\n")
		if c.closer != "" {
			chunk = strings.TrimSuffix(w.text[:c.at], "\n") + c.closer
		}
		if !opts.AllowMentions {
			chunk = escapeNotation(chunk)
		}
		if strings.TrimSpace(chunk) != "" {
			chunks = append(chunks, chunk)
		}
		rest, carry = rest[c.at-w.from:], c.carry
	}
}

func skipBlankLines(s string) string {
	blank := len(s) - len(strings.TrimLeft(s, " \t\n"))
	return s[strings.LastIndexByte(s[:blank], '\n')+1:]
}

// measureFittingPrefix returns how much of s takes at most limit bytes once escaped.
func measureFittingPrefix(s string, limit int) int {
	for i := range len(s) {
		switch limit--; s[i] {
		case '&':
			limit -= len("amp;")
		case '<', '>':
			limit -= len("lt;")
		}
		if limit < 0 {
			for i > 0 && !utf8.RuneStart(s[i]) {
				i--
			}
			return i
		}
	}
	return len(s)
}

// A window is the most text that the next chunk can hold. What precedes from
// is carried over: a fence's opening or a table's header.
type window struct {
	text        string
	from, limit int
	starts      []int // of the top-level blocks
	regions     []region
}

// A region is a fenced code block or a table. Its content is text[body:end].
type region struct {
	start, body, end int
	carry            string
	// indent, fence and closer are empty for a table.
	indent, fence, closer string
}

// A cut ends a chunk with closer, and begins the next with carry.
type cut struct {
	at            int
	closer, carry string
}

func (w *window) lineStart(i int) int { return strings.LastIndexByte(w.text[:i], '\n') + 1 }

func (w *window) lineEnd(i int) int {
	if n := strings.IndexByte(w.text[i:], '\n'); n >= 0 {
		return i + n + 1
	}
	return len(w.text)
}

func (w *window) findCut(full, byLength bool) cut {
	// Blocks are counted in whole lines, which later text cannot change.
	if strings.Count(w.text, "\n") > keptBlocks {
		whole := window{text: w.text[:w.lineStart(len(w.text))]}
		if whole.indexBlocks(); len(whole.starts) > keptBlocks+spareBlocks && whole.starts[keptBlocks] > w.from {
			return cut{at: whole.starts[keptBlocks]}
		}
	}
	if !full {
		return cut{at: len(w.text)}
	}
	w.indexBlocks()
	end := len(w.text)
	for _, r := range w.regions {
		end = min(end, measureFittingPrefix(w.text, w.limit-len(Escape(r.closer))))
	}
	spans := w.markSpans()
	half := w.from + (end-w.from)/2
	if r := w.regionAt(end); r != nil {
		if c, ok := w.cutAtLine(max(w.from, r.start-1), end, spans, true); ok {
			return c
		}
	} else if !byLength {
		for i := len(w.starts) - 1; i > 0 && w.starts[i] > half; i-- {
			// Keep a heading with the block that follows it.
			if w.starts[i] <= end && w.text[w.starts[i-1]] != '#' {
				return cut{at: w.starts[i]}
			}
		}
		for _, indented := range []bool{false, true} {
			if c, ok := w.cutAtLine(half, end, spans, indented); ok {
				return c
			}
		}
	}
	return w.cutInLine(end, spans)
}

// indexBlocks finds the window's blocks, fences and tables.
func (w *window) indexBlocks() {
	_ = ast.Walk(parseMarkdown(w.text), func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering || n.Kind() == ast.KindDocument {
			return ast.WalkContinue, nil
		}
		if n.Type() != ast.TypeBlock {
			return ast.WalkSkipChildren, nil
		}
		pos := n.Pos()
		if n.Kind() == tables.KindTable {
			pos = n.FirstChild().Pos()
		}
		if pos < 0 || pos >= len(w.text) {
			return ast.WalkContinue, nil
		}
		if n.Parent().Kind() == ast.KindDocument {
			w.starts = append(w.starts, w.lineStart(pos))
		}
		switch n.Kind() {
		case ast.KindFencedCodeBlock:
			w.addFence(n, w.lineStart(pos))
		case tables.KindTable:
			r := region{start: w.lineStart(pos), body: w.lineEnd(w.lineEnd(pos))}
			r.end, r.carry = max(r.body, w.lineEnd(max(pos, n.LastChild().Pos()))), w.text[r.start:r.body]
			w.addRegion(r)
		}
		return ast.WalkContinue, nil
	})
}

func (w *window) addFence(n ast.Node, start int) {
	r := region{start: start, body: w.lineEnd(start)}
	line := w.text[start:r.body]
	at := strings.IndexAny(line, "`~")
	if at < 0 {
		return
	}
	r.fence = line[at : len(line)-len(strings.TrimLeft(line[at:], line[at:at+1]))]
	if r.end = r.body; n.Lines().Len() > 0 {
		r.end = max(r.body, n.Lines().At(n.Lines().Len()-1).Stop)
	}
	// Within a list or a quote, the next chunk must stand in the same one.
	r.indent = strings.Map(func(c rune) rune {
		if c == '>' || c == '\t' {
			return c
		}
		return ' '
	}, line[:at])
	opening := strings.ReplaceAll(strings.ReplaceAll(r.indent, "\t", "    "), "    ", "-   ")
	r.closer, r.carry = "\n"+r.indent+r.fence, opening+line[at:]
	if len(Escape(r.carry+r.closer)) > w.limit/3 {
		r.carry = opening + r.fence + "\n"
	}
	w.addRegion(r)
}

// addRegion keeps a region if repeating it leaves a chunk room to make progress.
func (w *window) addRegion(r region) {
	if len(Escape(r.carry+r.closer+r.indent)) <= w.limit/2 {
		w.regions = append(w.regions, r)
	}
}

// regionAt returns the region that a cut at i would divide.
func (w *window) regionAt(i int) *region {
	for j := range w.regions {
		r := &w.regions[j]
		end := r.end
		if line := w.text[end:w.lineEnd(end)]; r.fence != "" && strings.HasPrefix(strings.TrimLeft(line, " \t>"), r.fence) {
			end += len(line)
		}
		// A region that reaches the end of the window may continue after it.
		if r.start < i && (i < end || i == end && end == len(w.text)) {
			return r
		}
	}
	return nil
}

// cutAtLine finds the last line to begin a chunk with, in (after, end].
func (w *window) cutAtLine(after, end int, spans []bool, indented bool) (cut, bool) {
	for at := w.lineStart(end); at > after; at = w.lineStart(at - 1) {
		r := w.regionAt(at)
		switch {
		case r == nil && !spans[at] && (indented || !strings.HasPrefix(w.text[at:], "    ")):
			return cut{at: at}, true
		case r == nil || at <= r.body || at >= r.end:
		// A last line that may yet close the fence would leave an empty one.
		case w.lineEnd(at) < len(w.text) || !strings.HasPrefix(r.fence, strings.TrimLeft(w.text[at:], " \t>")):
			return cut{at, r.closer, r.carry}, true
		}
	}
	return cut{}, false
}

// cutInLine cuts after a space, or else between characters, outside any span
// if it can.
func (w *window) cutInLine(end int, spans []bool) cut {
	var space, safe, last int
	r := w.regionAt(end)
	from, state := w.from, -1
	if r != nil && r.body < end {
		from = max(from, r.body)
	}
	for at := from; ; {
		var cluster string
		cluster, _, _, state = uniseg.FirstGraphemeClusterInString(w.text[at:], state)
		// The last grapheme cluster may continue after the window.
		if at += len(cluster); at > end || at >= len(w.text) {
			break
		}
		if last = at; !spans[at] && w.regionAt(at) == r {
			if safe = at; cluster == " " || cluster == "\n" {
				space = at
			}
		}
	}
	at := end
	switch {
	case space > from+(safe-from)/2:
		at = space
	case safe > 0:
		at = safe
	case last > 0:
		at = last
	}
	if r == nil || r.fence == "" || at <= r.body {
		return cut{at: at}
	}
	if w.text[at-1] == '\n' {
		return cut{at, r.closer, r.carry}
	}
	return cut{at, r.closer, r.carry + r.indent}
}

// markSpans marks the offsets at which a cut would break a link or other inline markup.
func (w *window) markSpans() []bool {
	inside := make([]bool, len(w.text)+1)
	for i, regions := w.from, w.regions; i < len(w.text); {
		if len(regions) > 0 && i >= regions[0].start {
			i, regions = max(i, w.lineEnd(regions[0].end-1)), regions[1:]
			for i < len(w.text) && w.regionAt(i) != nil && w.regionAt(i).end <= i {
				i = w.lineEnd(i) // the closing fence
			}
			continue
		}
		n := measureSpan(w.text[i:])
		if w.text[i] == '|' && (i == 0 || w.text[i-1] == '\n') && w.lineEnd(w.lineEnd(i)) == len(w.text) {
			n = len(inside) // possibly a table header whose delimiter row is incomplete in the window
		}
		for j := i + 1; j < min(i+n, len(inside)); j++ {
			inside[j] = true
		}
		i += n
	}
	return inside
}

// measureSpan returns the length of the markup at the start of s: 1 for none, and more than len(s)
// if it may continue after s.
func measureSpan(s string) int {
	switch s[0] {
	case '\\':
		return 2
	case '`':
		run := len(s) - len(strings.TrimLeft(s, "`"))
		return max(run, measureToCloser(s, run, s[:run]))
	case '*', '~':
		if len(s) > 2 && s[1] == s[0] && s[2] != ' ' {
			return max(2, measureToCloser(s, 2, s[:2]))
		}
	case '<':
		if len(s) == 1 || s[1] != ' ' {
			return measureToCloser(s, 1, ">")
		}
	case '!':
		if strings.HasPrefix(s, "![") {
			return 1 + measureSpan(s[1:])
		}
	case '[':
		n := measureToCloser(s, 1, "]")
		if n == len(s) || n > 1 && n < len(s) && s[n] == '(' {
			return n + measureDestination(s[n:])
		}
		return n
	case 'h':
		if head := s[:min(len(s), len("https://"))]; strings.HasPrefix("https://", head) || strings.HasPrefix("http://", head[:min(len(head), len("http://"))]) {
			if n := strings.IndexAny(s, " \t\n"); n > 0 {
				return n
			}
			return len(s) + 1
		}
	}
	return 1
}

// measureToCloser measures s up to the end of mark, within one paragraph.
func measureToCloser(s string, from int, mark string) int {
	near, _, ended := strings.Cut(s[from:min(len(s), from+maxSpan)], "\n\n")
	if i := strings.Index(near, mark); i >= 0 {
		return from + i + len(mark)
	}
	if !ended && len(s) < from+maxSpan {
		return len(s) + 1
	}
	return 1
}

// measureDestination measures a link's "(…)", or the part of it on this line.
func measureDestination(s string) int {
	depth := 0
	for i := range len(s) {
		switch s[i] {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth == 0 || s[i] == '\n' {
			return i + 1
		}
	}
	return len(s) + 1
}
