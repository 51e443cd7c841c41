package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// createSample writes: segment seal, a, b, seal, c, seal, key rotation, d, e, seal.
func createSample(t testing.TB) (path string, lines [][]byte, checkpoint []byte) {
	path = newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a", "b")
	appendEntries(t, w, "c")
	rotateKey(t, w)
	appendEntries(t, w, "d", "e")
	return path, readLines(t, path), checkpointOf(t, w)
}

func TestAnyChangedByteFailsAtItsLine(t *testing.T) {
	path, lines, _ := createSample(t)
	withChecks(t, 600)
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
		changed := slices.Clone(lines)
		changed[n] = bytes.Clone(lines[n])
		i := int(rapid.Uint32().Draw(t, "byte") * 2654435761 % uint32(len(lines[n])))
		switch b := rapid.ByteRange(1, 255).Draw(t, "value"); rapid.IntRange(0, 2).Draw(t, "how") {
		case 0:
			changed[n][i] ^= b
		case 1:
			changed[n] = slices.Delete(changed[n], i, i+1)
		default:
			if changed[n] = slices.Insert(changed[n], i, b); b == '\n' && i == len(lines[n])-1 {
				n++ // an empty line after an intact one
			}
		}
		writeFile(t, path, changed...)
		bad := requireVerifyError(t, path, VerifyOptions{blockSize: rapid.IntRange(50, 5000).Draw(t, "block")})
		require.EqualValues(t, n+1, bad.Line, "%v", bad)
	})
}

func TestAFirstLineThatFollowsSomethingFails(t *testing.T) {
	path, lines, _ := createSample(t)
	lines[0] = bytes.Replace(lines[0], []byte(`"prev":"0`), []byte(`"prev":"1`), 1)
	writeFile(t, path, lines...)
	require.EqualValues(t, 1, requireVerifyError(t, path, VerifyOptions{}).Line)
}

func TestAnyRemovedRepeatedOrMovedLineFails(t *testing.T) {
	path, lines, checkpoint := createSample(t)
	rapid.Check(t, func(t *rapid.T) {
		i, j := rapid.IntRange(0, len(lines)-1).Draw(t, "i"), rapid.IntRange(0, len(lines)-1).Draw(t, "j")
		changed := slices.Clone(lines)
		switch how := rapid.IntRange(0, 3).Draw(t, "how"); {
		case how == 0:
			changed = slices.Delete(changed, i, i+1)
		case how == 1 || i == j:
			changed = slices.Insert(changed, j, lines[i])
		case how == 2:
			changed[i], changed[j] = changed[j], changed[i]
		default:
			changed = changed[:i]
		}
		writeFile(t, path, changed...)
		_ = requireVerifyError(t, path, VerifyOptions{Checkpoints: [][]byte{checkpoint}, blockSize: rapid.IntRange(50, 5000).Draw(t, "block")})
	})
}

// rebuildChain gives lines from the nth on the right hashes, and seals by key if that is set.
func rebuildChain(t *testing.T, lines [][]byte, n int, key *signingKey) [][]byte {
	h := head{uint64(n), sha256.Sum256(bytes.TrimSpace(lines[n-1]))}
	out := slices.Clone(lines[:n])
	for _, text := range lines[n:] {
		var l line
		require.True(t, l.parseWhole(text))
		d, err := encodeEntry(Entry{Kind: unquoteString(l.kind), ID: unquoteString(l.id), Data: jsontext.Value(l.data)})
		require.NoError(t, err)
		if l.isSeal() && key != nil {
			text, err = h.appendSeal(nil, key.seal, []byte(unquoteString(l.time)), key)
			require.NoError(t, err)
		} else {
			text = h.appendEntry(nil, d, []byte(unquoteString(l.time)), l.raw[l.sigsFrom:l.sigsTo])
		}
		out = append(out, text)
	}
	return out
}

func TestVerifyNamesTheFirstBadLineAndWhy(t *testing.T) {
	path, lines, _ := createSample(t)
	edit := func(n int, old, new string) [][]byte {
		changed := slices.Clone(lines)
		require.Contains(t, string(lines[n-1]), old)
		changed[n-1] = bytes.Replace(lines[n-1], []byte(old), []byte(new), 1)
		return changed
	}
	untrustedKey, err := newSigningKey(seededKey(9))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		lines [][]byte
		line  uint64
		cause string
	}{
		"changed":              {edit(2, `"n":1`, `"n":2`), 2, "changed"},
		"removed":              {slices.Delete(slices.Clone(lines), 2, 3), 3, "removed"},
		"first removed":        {lines[1:], 1, "removed"},
		"repeated":             {slices.Insert(slices.Clone(lines), 2, lines[1]), 3, "repeats"},
		"added":                {slices.Insert(slices.Clone(lines), 1, edit(2, `"a"`, `"x"`)[1]), 2, "added"},
		"unsealed":             {lines[:9], 8, "unsealed"},
		"torn":                 {append(lines[:9:9], lines[9][:40]), 8, "unsealed"},
		"rehashed":             {rebuildChain(t, edit(5, `"n":1`, `"n":2`), 5, nil), 6, "signature is wrong; no valid seal covers the lines after number 4"},
		"rebuilt":              {rebuildChain(t, lines, 1, untrustedKey), 4, "not by the trusted key"},
		"continued by another": {rebuildChain(t, lines, 7, untrustedKey), 10, "not by the trusted key"},
		"downgraded":           {edit(2, `"v":1`, `"v":0`), 2, "downgrade"},
		"newer":                {edit(2, `"v":1`, `"v":2`), 2, "newer"},
		"seal unsigned":        {edit(10, `"sig":`, `"thread":`), 10, "member"},
		"hand-over by one key": {edit(7, `"sigOld":`, `"thread":`), 7, "member"},
		"duplicate key":        {edit(2, `{"n":1}`, `{"n":0,"n":1}`), 2, "duplicate"},
		"spaced twin":          {edit(10, `"v":1`, `"v": 1`), 10, "canonical"},
		"number twin":          {edit(2, `"n":1`, `"n":1.0`), 2, "canonical"},
		"escape twin":          {edit(2, `"a"`, `"\u0061"`), 2, "canonical"},
		"invalid UTF-8":        {edit(2, `"a"`, "\"\xff\""), 2, "UTF-8"},
		"CRLF":                 {edit(1, "\n", "\r\n"), 1, "CR"},
		"too long":             {edit(2, `"a"`, `"`+strings.Repeat("a", 2*MaxLine)+`"`), 2, "limit"},
		"empty":                {nil, 1, "empty"},
	} {
		writeFile(t, path, c.lines...)
		bad := requireVerifyError(t, path, VerifyOptions{})
		assert.Equal(t, c.line, bad.Line, "%s: %v", name, bad)
		assert.ErrorContains(t, bad, c.cause, name)
	}
}

func TestSignatureHasOneEncoding(t *testing.T) {
	path, lines, _ := createSample(t)
	lines[9][bytes.Index(lines[9], []byte(`==","time"`))-1]++ // bits that base64 ignores
	writeFile(t, path, lines...)
	assert.EqualValues(t, 10, requireVerifyError(t, path, VerifyOptions{}).Line)
}

func TestCheckpointDetectsTruncationAndReplacement(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a")
	early := checkpointOf(t, w)
	w.AppendAsync(Entry{Kind: "test", ID: "b"})
	late := checkpointOf(t, w)
	pasted := []byte("\ufeff```\r\n  " + strings.NewReplacer("\n\n", "\r\n", "\n", " \r\n").Replace(string(late)) + "```")
	requireVerified(t, path, late, early, pasted)

	writeFile(t, path, readLines(t, path)[:3]...)
	requireVerified(t, path, early)
	bad := requireVerifyError(t, path, VerifyOptions{Checkpoints: [][]byte{early, late}})
	assert.EqualValues(t, 4, bad.Line)
	assert.ErrorContains(t, bad, "cut off")

	appendEntries(t, openWriter(t, path, Options{}), "other")
	assert.ErrorContains(t, requireVerifyError(t, path, VerifyOptions{Checkpoints: [][]byte{late}}), "replaced")

	_, _, foreign := createSample(t)
	for _, note := range [][]byte{nil, foreign, bytes.Replace(late, []byte("\n5\n"), []byte("\n3\n"), 1), bytes.Replace(late, []byte("\n5\n"), []byte("\nx\n"), 1)} {
		_, err := Verify(ctx, path, VerifyOptions{Checkpoints: [][]byte{note}})
		assert.ErrorIs(t, err, ErrCheckpoint)
	}
}

func TestTheRestVerifiesFromACheckpointOnceSegmentsAreMoved(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	tooOld := checkpointOf(t, w)
	appendEntries(t, w, "a")
	rotateKey(t, w)
	appendEntries(t, w, "b")
	atTheCut := checkpointOf(t, w)
	appendEntries(t, w, "c")
	rotateKey(t, w)
	appendEntries(t, w, "d")
	later := checkpointOf(t, w)
	files, err := Compress(ctx, path)
	require.NoError(t, err)
	require.Len(t, files, 4)
	var done, total int64
	whole, err := Verify(ctx, path, VerifyOptions{Progress: func(d, t int64) { done, total = d, t }})
	require.NoError(t, err)
	assert.Equal(t, 5, whole.Files)
	assert.True(t, done == total && total > 0)

	packed := readFile(t, files[1])
	writeFile(t, files[1], packed[:len(packed)/2])
	assert.Equal(t, files[1], requireVerifyError(t, path, VerifyOptions{}).File)
	require.NoError(t, os.Remove(files[1]))
	assert.Equal(t, files[2], requireVerifyError(t, path, VerifyOptions{Checkpoints: [][]byte{later}}).File, "a gap is never excused")

	require.NoError(t, os.Remove(files[0]))
	require.NoError(t, os.Remove(files[2]))
	assert.ErrorContains(t, requireVerifyError(t, path, VerifyOptions{}), "checkpoint")
	assert.ErrorContains(t, requireVerifyError(t, path, VerifyOptions{Checkpoints: [][]byte{tooOld}}), "missing")
	for _, note := range [][]byte{atTheCut, later, checkpointOf(t, w)} {
		report := requireVerified(t, path, note)
		assert.EqualValues(t, 9, report.First)
		assert.Equal(t, whole.Last, report.Last)
	}
}

func TestExportVerifiesAloneAndFailsWhenTruncated(t *testing.T) {
	path, day := newPath(t), 0
	on := func(day int) time.Time { return time.Date(2027, 1, day, 0, 0, 0, 0, time.UTC) }
	w := openWriter(t, path, Options{SegmentSize: 1500, Now: func() time.Time { return on(day) }})
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		day++
		appendEntries(t, w, id, id)
		rotateKey(t, w)
	}
	require.NoError(t, os.Remove(journalPath(path).rotationsPath()), "the copies are found again in the journal")
	opts := VerifyOptions{Key: requireVerified(t, path).Key}
	file := filepath.Join(t.TempDir(), "range.jsonl")
	var out bytes.Buffer
	require.NoError(t, w.Export(ctx, &out, time.Time{}, time.Time{}))
	writeFile(t, file, out.Bytes())
	report, err := Verify(ctx, file, opts)
	require.NoError(t, err)
	assert.EqualValues(t, 10, report.Entries)

	out.Reset()
	require.NoError(t, w.Export(ctx, &out, on(2), on(4)))
	writeFile(t, file, out.Bytes())
	report, err = Verify(ctx, file, opts)
	require.NoError(t, err)
	assert.True(t, report.Export)
	assert.Equal(t, []string{"b", "b", "c", "c"}, readIDs(t, file))
	_ = requireVerifyError(t, file, VerifyOptions{Key: publicOf(seededKey(9))})
	lines := readLines(t, file)
	for i := range lines {
		writeFile(t, file, lines[:i]...)
		_ = requireVerifyError(t, file, opts)
		writeFile(t, file, slices.Delete(slices.Clone(lines), i, i+1)...)
		_ = requireVerifyError(t, file, opts)
		writeFile(t, file, slices.Insert(slices.Clone(lines), i, lines[0])...)
		_ = requireVerifyError(t, file, opts)
	}
	writeFile(t, file, out.Bytes(), readRecords(t, path, Query{After: report.Last, Seals: true})[0].Line, []byte("\n"))
	assert.ErrorContains(t, requireVerifyError(t, file, opts), "past the end")
	assert.ErrorIs(t, w.Export(ctx, &out, on(20), on(21)), ErrEmptyRange)
}

func TestExportCannotReplaceTheJournal(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a")
	var out bytes.Buffer
	require.NoError(t, w.Export(ctx, &out, time.Time{}, time.Time{}))
	writeFile(t, path, out.Bytes())
	assert.ErrorContains(t, requireVerifyError(t, path, VerifyOptions{}), "export")
}

func TestVerifyStopsWithItsContextAndNeedsAKey(t *testing.T) {
	path, _, _ := createSample(t)
	short, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := Verify(short, path, VerifyOptions{blockSize: 50, Progress: func(int64, int64) { cancel() }})
	assert.ErrorIs(t, err, context.Canceled)
	_, err = Verify(ctx, path, VerifyOptions{Key: []byte("short")})
	assert.ErrorContains(t, err, "Ed25519")
	require.NoError(t, os.Remove(PublicKeyPath(path)))
	_, err = Verify(ctx, path, VerifyOptions{})
	assert.ErrorContains(t, err, "no key to trust")
}

func FuzzVerifyAcceptsOnlyWhatWasSealed(f *testing.F) {
	good := readFile(f, "testdata/vectors.jsonl")
	f.Add(good)
	f.Add(good[:len(good)/2])
	path := newPath(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		writeFile(t, path, text)
		if _, err := Verify(ctx, path, VerifyOptions{Key: publicOf(seededKey(1)), blockSize: 700}); err == nil {
			require.True(t, bytes.HasPrefix(good, text))
		}
		for _, q := range []Query{{After: 2}, {Before: 5, Backward: true}} {
			for range Read(ctx, path, q) { // must end, and not panic
			}
		}
	})
}

func FuzzCanonicalFormAgreesWithTheLibrary(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-2,0.5,1e+21,true,false,null,{},[]],"b":"long enough \u001f\n\"\\ é 😀"}`, `{"😀":1,"דּ":2}`, `{"b":1,"a":2}`, `{"a":1,"a":1}`,
		`{"a":1,"a b":2}`, `{"\n":1,"A":2}`, `"\u000a"`, `"\u001F"`, `"\/"`, `"\ud83d\ude00"`, "\"\xed\xa0\x80\"", "\"\x7f\"", "\"\t\"",
		`-0`, `01`, `1.0`, `1e3`, `9007199254740993`, `[1,]`, `[1`, `{"a"}`, `{"a":`, ` 1`, `-`, `"\`, `tru`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		v := jsontext.Value(bytes.Clone(text))
		expected := v.Canonicalize() == nil && bytes.Equal(v, text)
		if len(text) < 2*MaxDepth {
			require.Equal(t, expected, skipValue(text, 0, 0) == len(text), "%q", text)
		}
	})
}
