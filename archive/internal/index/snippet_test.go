package index

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestOccurrencesAreTheWordsThatMatchInTheWholeText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "b", "ab", "aa", " ", " ", "-", "日", "\u0901"})
	rapid.Check(t, func(t *rapid.T) {
		folded := []byte(strings.Join(rapid.SliceOfN(pieces, 0, 30).Draw(t, "text"), ""))
		c := clause{terms: [][]byte{[]byte(rapid.SampledFrom([]string{"a", "aa", "ab", "日"}).Draw(t, "term"))},
			prefix: rapid.Bool().Draw(t, "prefix"), variants: [][]byte{[]byte("b")}}
		var expected [][2]int
		for word := range tokenizeText(folded) {
			if text := folded[word.start:word.end]; bytes.Equal(text, c.terms[0]) || string(text) == "b" || c.prefix && bytes.HasPrefix(text, c.terms[0]) {
				expected = append(expected, [2]int{word.start, word.end})
			}
		}
		assert.Equal(t, expected, (&Plan{clauses: []clause{c}}).findOccurrences(folded))
	})
}
