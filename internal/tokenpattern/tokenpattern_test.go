package tokenpattern

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEveryPatternMatchesATokenAndNoPrefixOfItIsRejected(t *testing.T) {
	body := strings.Repeat("1aB", 20)
	suffixes := map[string][]string{
		"xox":         {"b-" + body, "b%2D1%2d" + body, "e.xoxp-" + body},
		"xapp":        {"-" + body},
		"xwfp":        {"-" + body, "%2D" + body},
		"-----BEGIN ": {"PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----"},
	}
	for _, pattern := range All {
		if suffixes[pattern.Prefix] == nil {
			suffixes[pattern.Prefix] = []string{body}
		}
		for _, suffix := range suffixes[pattern.Prefix] {
			token := pattern.Prefix + suffix
			assert.Equal(t, len(token), pattern.Match(token+")", true), token)
			for end := len(pattern.Prefix); end < len(token); end++ {
				assert.Equal(t, Undecided, pattern.Match(token[:end], false), token[:end])
			}
			assert.LessOrEqual(t, pattern.Match(token[:len(pattern.Prefix)+8]+")", true), NoMatch, token)
		}
	}
}

func TestSlackTokenSearchMatchesItsGrammar(t *testing.T) {
	grammar := regexp.MustCompile(`(?:xox(?:[a-z]\.xox)?(?:[a-eprs](?:-|%2[dD])|[a-z](?:-|%2[dD])\d)|(?:xapp|xwfp)(?:-|%2[dD])\d)(?:[\w-]|%2[dD])+`)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`((xox[boB]|xoxe\.xox[po]|xapp|xwfp|xox|x)(-|%2D|%2d|%2|\.)([1a_ -]|%2D){0,3}){0,20}`).Draw(t, "text")
		require.Equal(t, grammar.FindAllString(text, -1), FindSlackTokens(text))
		require.Equal(t, grammar.ReplaceAllLiteralString(text, "#"), ReplaceSlackTokens(text, "#"))
	})
}
