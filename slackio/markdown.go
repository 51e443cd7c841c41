package slackio

import (
	"bytes"
	"sync"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

var markdownParser = sync.OnceValue(func() parser.Parser {
	return goldmark.New(goldmark.WithExtensions(extension.Table),
		goldmark.WithParserOptions(parser.WithParagraphTransformers(util.Prioritized(sparseTableGuard{}, 150)))).Parser() // tables have priority 200
})

func parseMarkdown(markdown string) ast.Node {
	return markdownParser().Parse(text.NewReader([]byte(markdown)))
}

// sparseTableGuard keeps parsing linear. The parser pads each row of a table to the width of its header, so
// short rows under a wide header cost columns × rows. A table with more cells than bytes becomes an opaque block:
// it is split at lines, and none of it counts as code.
type sparseTableGuard struct{}

func (sparseTableGuard) Transform(paragraph *ast.Paragraph, reader text.Reader, _ parser.Context) {
	const alwaysAllowedCells = 64
	lines, columnCount, cellCount, byteCount := paragraph.Lines(), 0, 0, 0
	for i := range lines.Len() {
		segment := lines.At(i)
		line := segment.Value(reader.Source())
		if len(bytes.Trim(line, "|-: \t\r\n")) == 0 { // it may be a delimiter row
			columnCount = max(columnCount, bytes.Count(line, []byte("|"))+1)
		}
		cellCount, byteCount = cellCount+columnCount, byteCount+len(line)
	}
	if cellCount > byteCount+alwaysAllowedCells {
		opaque := ast.NewCodeBlock()
		opaque.SetPos(lines.At(0).Start)
		paragraph.Parent().ReplaceChild(paragraph.Parent(), paragraph, opaque)
	}
}
