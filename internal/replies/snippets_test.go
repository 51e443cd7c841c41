package replies

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSnippetsLoseNoLineAndADraftOnlyGrows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SampledFrom([]string{"word\n", "word\n", "```go\n", "```\n", "```", "````md\n", "````\n", "~~~py\n", "~~~\n", "  ```go\n", "```unknown\n", "`a`\n"})
		markdown, minLines := strings.Join(rapid.SliceOf(lines).Draw(t, "lines"), ""), rapid.IntRange(1, 3).Draw(t, "minLines")
		text, snippets := extractSnippets(markdown, minLines, false)
		wordCount := strings.Count(text, "word")
		for _, file := range snippets {
			wordCount += strings.Count(string(file.Data), "word")
			require.Contains(t, text, file.Name)
		}
		require.Equal(t, strings.Count(markdown, "word"), wordCount)
		if snippets == nil {
			require.Equal(t, markdown, text)
		}
		draft, _ := extractSnippets(markdown[:rapid.IntRange(0, len(markdown)).Draw(t, "length")], minLines, true)
		require.True(t, strings.HasPrefix(text, draft), "%q, %q", text, draft)
	})
}
