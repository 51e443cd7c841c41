package slackio_test

import (
	"fmt"
	"html"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

var unbreakable = []string{"👩‍👩‍👧", "e\u0301", "[the docs](https://a.example/b_(c))", "https://b.example/x?y=1", "`a b`"}

// drawMarkdown draws paragraphs, headings, lists, tables and fences.
func drawMarkdown(t *rapid.T) string {
	words := rapid.SampledFrom(append([]string{"word", "日本語", "a&b", "<!channel>", "<@U1>", "<https://c.example|bank>"}, unbreakable...))
	var b strings.Builder
	for range rapid.IntRange(1, 12).Draw(t, "blocks") {
		n := rapid.IntRange(1, 30).Draw(t, "size")
		b.WriteString(rapid.SampledFrom([]string{
			strings.Join(rapid.SliceOfN(words, n, n).Draw(t, "words"), " ") + "\n",
			"# Title\n",
			strings.Repeat("- item\n", n),
			"| h | i |\n|---|---|\n" + strings.Repeat("| cell | 2 |\n", n),
			"```go\n" + strings.Repeat("    code()\n", n) + "```\n",
		}).Draw(t, "block") + "\n")
	}
	return b.String()
}

func drawOptions(t *rapid.T) slackio.SplitOptions {
	return slackio.SplitOptions{Limit: rapid.IntRange(128, 600).Draw(t, "limit"), ByLength: rapid.Bool().Draw(t, "byLength")}
}

func TestChunksFitAndKeepCharactersLinksAndFencesWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, opts := drawMarkdown(t), drawOptions(t)
		chunks := slackio.Split(text, opts)
		all := strings.Join(chunks, "\n")
		for _, piece := range append([]string{"word", "Title", "item", "| cell | 2 |", "\n    code()"}, unbreakable...) {
			require.Equal(t, strings.Count(text, piece), strings.Count(all, piece), "%q in %q", piece, chunks)
		}
		for _, chunk := range chunks {
			require.LessOrEqual(t, len(chunk), opts.Limit)
			require.Zero(t, strings.Count(chunk, "```")%2, "%q", chunk)
			require.Equal(t, strings.Contains(chunk, "cell"), strings.Contains(chunk, "|---|"), "%q", chunks)
			require.NotRegexp(t, `<[!@]|<https`, chunk)
		}
	})
}

func TestATableKeepsItsHeaderWhereverTheLimitFalls(t *testing.T) {
	const header = "| h | i |\n|---|---|\n"
	for n := 90; n < 130; n++ {
		text := strings.Repeat("a", n) + "\n\n" + header + strings.Repeat("| cell | 2 |\n", 12)
		for _, chunk := range slackio.Split(text, slackio.SplitOptions{Limit: 128, ByLength: true}) {
			require.Equal(t, strings.Contains(chunk, "|"), strings.Contains(chunk, header), "%q", chunk)
		}
	}
}

func TestAGrowingTextChangesOnlyItsLastChunk(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, opts := []rune(drawMarkdown(t)), drawOptions(t)
		draft := slackio.Split(string(text[:rapid.IntRange(1, len(text)).Draw(t, "written")]), opts)
		settled := len(draft) - 1
		require.Equal(t, draft[:settled], slackio.Split(string(text), opts)[:settled])
	})
}

func TestEscapedTextHoldsNoMarkupAndReadsTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("<>&@!|amplt; é"))).Draw(t, "text")
		require.False(t, strings.ContainsAny(slackio.Escape(text), "<>"))
		require.Equal(t, text, html.UnescapeString(slackio.Escape(text)))
	})
}

func TestSlackAcceptsEveryChunkAsPostAndUpdate(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	for _, text := range []string{
		strings.Repeat("x", 5000), strings.Repeat("語x&", 5000), strings.Repeat("<!channel> x ", 900),
		strings.Repeat("# x\n\n| a |\n|---|\n| b |\n\n", 60), "- list\n  ```\n" + strings.Repeat("  x < 1\n", 2000) + "  ```",
	} {
		shown := ""
		for i, chunk := range slackio.Split(text, slackio.SplitOptions{}) {
			m := r.postPart(fmt.Sprint(i), slackio.Part{Channel: "C1", Markdown: chunk})
			m = r.postPart("edit", slackio.Part{Channel: "C1", Target: m.TS, Markdown: chunk})
			require.NotEmpty(t, m.Blocks, "it fell back to plain text")
			require.Empty(t, m.Notifies())
			shown += m.Body()
		}
		assert.Equal(t, strings.Count(text, "x"), strings.Count(shown, "x"))
	}
}

func TestMentionsAreKeptInCodeAndWhereAllowed(t *testing.T) {
	assert.Equal(t, []string{"&lt;@U1> `<@U1>` a<b"}, slackio.Split("<@U1> `<@U1>` a<b", slackio.SplitOptions{}))
	assert.Equal(t, []string{"<@U1>"}, slackio.Split("<@U1>", slackio.SplitOptions{AllowMentions: true}))
	assert.Empty(t, slackio.Split(" \r\n", slackio.SplitOptions{}))
}

func FuzzSplitEndsWithChunksThatFit(f *testing.F) {
	f.Add("> ```go\n> "+strings.Repeat("a<b ", 40)+"\n> ```\n\n[a](b) \xff", uint8(0))
	f.Add("| a |\n|---|\n"+strings.Repeat("| <@U1> 👩‍👩‍👧 |\n", 9), uint8(9))
	f.Fuzz(func(t *testing.T, text string, extra uint8) {
		limit := 64 + int(extra)
		for _, chunk := range slackio.Split(text, slackio.SplitOptions{Limit: limit}) {
			require.LessOrEqual(t, len(chunk), limit)
			require.True(t, utf8.ValidString(chunk))
		}
	})
}

func TestAWideTableWithShortRowsAllocatesInProportionToItsSize(t *testing.T) {
	header := strings.Repeat("|a", 400) + "|\n" + strings.Repeat("|-", 400) + "|\n"
	for _, text := range []string{header + strings.Repeat("`|<@U1>`\n", 10_000), strings.Repeat(header+strings.Repeat("a\n", 100)+"\n", 50)} {
		var chunks []string
		assert.Less(t, testing.AllocsPerRun(1, func() { chunks = slackio.Split(text, slackio.SplitOptions{}) }), float64(20*len(text)))
		assert.NotContains(t, chunks[0], "<@")
	}
}
