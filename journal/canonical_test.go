package journal

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCanonicalScanAgreesWithTheLibraryOnEveryPrefix(t *testing.T) {
	for _, text := range []string{
		`{"a":[true,false,null],"b":{}}`, `{"a",1}`, `{"b":1,"a":2}`, `{"a":1,"a":1}`, `{"a":1,"a ":2}`, `{"a ":1,"a":2}`, `{"\n":1,"A":2}`, `{"A":1,"\n":2}`,
		`"\u001f"`, `"\u001F"`, `"\u001g"`, `"\u101f"`, `"\u000a"`, `"\u0020"`, `"\/"`, `[0,-0]`, `[1E2]`, `[1-1]`, `[-1,1e+21,0.5]`, `[01]`, `[9007199254740993]`,
		`"\u001a"`, `[0.50]`, `[1.5,1e-7]`, `[10e1]`, `{"é":1,"é":2}`,
	} {
		for n := 1; n <= len(text); n++ {
			part := []byte(text)[:n:n]
			canonical := jsontext.Value(bytes.Clone(part))
			assert.Equal(t, canonical.Canonicalize() == nil && bytes.Equal(canonical, part), skipValue(part, 0, 0) == n, "%s", part)
		}
	}
	for depth, ok := range map[int]bool{MaxDepth: true, MaxDepth + 1: false} {
		nested := []byte(strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth))
		assert.Equal(t, ok, skipValue(nested, 0, 0) == len(nested), depth)
		nested = []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))
		assert.Equal(t, ok, skipValue(nested, 0, 0) == len(nested), depth)
	}
}

func TestTheKeysOwnerCannotSkipANumber(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a")
	require.NoError(t, w.updateChain(func(c *chain) error { c.head.seq++; return nil }))
	appendEntries(t, w, "b")
	assert.ErrorContains(t, requireVerifyError(t, path, VerifyOptions{}), "has the number 5 where 4 belongs")
}

func TestMissingActiveFileIsAnError(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	appendEntries(t, w, "a")
	require.NoError(t, w.Close())
	require.NoError(t, os.Remove(path))
	_, err := Open(path, Options{})
	require.ErrorIs(t, err, ErrDamaged)
	_, err = Open(newPath(t), Options{SegmentSize: -1})
	require.ErrorContains(t, err, "negative")
}

func TestAMalformedCheckpointIsAnErrorNotAPass(t *testing.T) {
	path, _, checkpoint := createSample(t)
	lines := strings.SplitAfter(string(checkpoint), "\n")
	for _, note := range []string{
		strings.Join(lines[:3], ""), lines[0] + "\n" + lines[len(lines)-2], "other" + string(checkpoint),
		strings.Replace(string(checkpoint), lines[1], "0\n", 1), strings.Replace(string(checkpoint), lines[2], "AAAA\n", 1),
	} {
		_, err := Verify(ctx, path, VerifyOptions{Checkpoints: [][]byte{[]byte(note)}})
		require.Error(t, err, note)
	}
}
