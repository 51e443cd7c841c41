package journal

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEveryQueryGivesWhatAPlainScanGives(t *testing.T) {
	path, start, tick := newPath(t), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), 0
	w := openWriter(t, path, Options{SegmentSize: 12 << 10, Now: func() time.Time { return start.Add(time.Duration(tick) * time.Second) }})
	kinds, names := []string{"turn", "turn.end", "turnip"}, []string{"", "a", "ab", `"é`, "a+b"}
	for i := range 90 {
		tick++
		require.NoError(t, w.Append(ctx, Entry{kinds[i%3], names[i%5], names[i/2%4], names[i/3%4], names[i/5%4], strings.Repeat("x", i*i%7*i*i%5000)}))
		if i == 40 {
			_, err := Compress(ctx, path)
			require.NoError(t, err)
		}
	}
	all := readRecords(t, path, Query{Seals: true})
	require.EqualValues(t, requireVerified(t, path).Last, len(all))

	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom(append([]string{"", "", "", "", ""}, names...))
		seq := rapid.Uint64Range(0, uint64(len(all)+2))
		at := rapid.OneOf(rapid.Just(time.Time{}), rapid.Map(rapid.IntRange(0, 95), func(s int) time.Time { return start.Add(time.Duration(s) * time.Second) }))
		q := Query{
			After: seq.Draw(t, "after"), Before: seq.Draw(t, "before"), Since: at.Draw(t, "since"), Until: at.Draw(t, "until"),
			Kinds: rapid.SliceOfN(rapid.SampledFrom(kinds), 0, 2).Draw(t, "kinds"),
			ID:    name.Draw(t, "id"), Channel: name.Draw(t, "channel"), Thread: name.Draw(t, "thread"), User: name.Draw(t, "user"),
			Seals: rapid.Bool().Draw(t, "seals"), Backward: rapid.Bool().Draw(t, "backward"), Limit: rapid.IntRange(0, 30).Draw(t, "limit"),
		}
		for _, q := range []Query{q, {After: q.After, Seals: true, Backward: q.Backward}, {Before: q.Before, ID: q.ID, Backward: q.Backward, Limit: q.Limit}} {
			differs := func(expected, got string) bool { return expected != "" && expected != got }
			expected := slices.DeleteFunc(slices.Clone(all), func(r Record) bool {
				return r.Seq <= q.After || q.Before > 0 && r.Seq >= q.Before || r.Time.Before(q.Since) || !q.Until.IsZero() && !r.Time.Before(q.Until) ||
					differs(q.ID, r.ID) && !strings.HasPrefix(r.ID, q.ID+"+") || differs(q.Channel, r.Channel) || differs(q.Thread, r.Thread) || differs(q.User, r.User) ||
					!q.Seals && strings.HasPrefix(r.Kind, "journal.") ||
					len(q.Kinds) > 0 && !slices.Contains(q.Kinds, r.Kind) && !slices.Contains(q.Kinds, strings.TrimSuffix(r.Kind, ".end"))
			})
			if q.Backward {
				slices.Reverse(expected)
			}
			if q.Limit > 0 {
				expected = expected[:min(q.Limit, len(expected))]
			}
			require.Equal(t, append([]Record(nil), expected...), readRecords(t, path, q))
		}

		after, err := SeqAt(ctx, path, q.Since)
		require.NoError(t, err)
		require.True(t, after == 0 || all[after-1].Time.Before(q.Since))
		if q.Since.After(start.Add(45*time.Second)) && int(after) < len(all) {
			require.False(t, all[after].Time.Before(q.Since), "exact in plain segments")
		}
	})
}

func TestALargeCompressedSegmentReadsBackwards(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	var entries []Entry
	for i := range 20 {
		entries = append(entries, Entry{Kind: "test", ID: fmt.Sprint(i), Data: strings.Repeat("x", MaxLine/2)})
	}
	require.NoError(t, w.Append(ctx, entries...))
	appendEntries(t, w, "20")
	_, err := Compress(ctx, path)
	require.NoError(t, err)
	got := readRecords(t, path, Query{Backward: true})
	require.Len(t, got, 21)
	for i, r := range got {
		assert.Equal(t, fmt.Sprint(20-i), r.ID)
	}
}

func TestFollowSeesEachNewRecordOnceAcrossRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		w := openWriter(t, path, Options{SegmentSize: 1000})
		appendEntries(t, w, "0")
		following, stop := context.WithCancel(ctx)
		seen := make(chan string, 100)
		go func() {
			defer close(seen)
			for r, err := range Follow(following, path, Query{}) {
				assert.NoError(t, err)
				seen <- r.ID
			}
		}()
		assert.Equal(t, "0", <-seen)
		for i := range 6 {
			synctest.Wait()
			appendEntries(t, w, fmt.Sprint("a", i))
			appendEntries(t, w, fmt.Sprint("b", i))
			assert.Equal(t, fmt.Sprint("a", i), <-seen)
			assert.Equal(t, fmt.Sprint("b", i), <-seen)
		}
		stop()
		assert.Empty(t, <-seen)
		n := 0
		for range Follow(ctx, path, Query{Limit: 2}) {
			n++
		}
		assert.Equal(t, 2, n)
	})
}

func TestReadReportsDamageRatherThanSkipIt(t *testing.T) {
	path, lines, _ := createSample(t)
	lines[4] = []byte("junk\n")
	for _, text := range [][][]byte{lines, lines[4:5]} {
		writeFile(t, path, text...)
		for _, q := range []Query{{}, {Backward: true}, {After: 4}} {
			var last error
			for _, last = range Read(ctx, path, q) {
			}
			assert.ErrorIs(t, last, ErrDamaged)
		}
	}
}

func TestEachQueryFieldNarrowsTheResult(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	require.NoError(t, w.Append(ctx,
		Entry{"turn", "job", "c", "t", "u", nil}, Entry{"turn.end", "job+2", "c", "t", "v", "u"}, Entry{"turnip", "jobs", "c", "s", "u", "t"}, Entry{"other", "", "d", "t", "u", "job turn c"}))
	for _, c := range []struct {
		query    Query
		expected []uint64
	}{
		{Query{ID: "job"}, []uint64{2, 3}},
		{Query{Kinds: []string{"turn"}}, []uint64{2, 3}},
		{Query{Channel: "c"}, []uint64{2, 3, 4}},
		{Query{Thread: "t"}, []uint64{2, 3, 5}},
		{Query{User: "u"}, []uint64{2, 4, 5}},
		{Query{After: 2, Before: 5}, []uint64{3, 4}},
		{Query{After: 2, Before: 5, Backward: true}, []uint64{4, 3}},
	} {
		var actual []uint64
		for _, r := range readRecords(t, path, c.query) {
			actual = append(actual, r.Seq)
		}
		assert.Equal(t, c.expected, actual, "%+v", c.query)
	}
	assert.NoError(t, readRecords(t, path, Query{})[0].Decode(new(int)), "a record without data")
}

func TestQueryBySeqReadsNothingOutsideItsRange(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	appendEntries(t, w, "a")
	appendEntries(t, w, slices.Repeat([]string{"b"}, 100)...) // lines 6 to 105
	appendEntries(t, w, "c")
	p := journalPath(path)
	replaceWithDirectory(t, p.segmentPath(2))
	assert.Len(t, readRecords(t, path, Query{Before: 2, Seals: true}), 1)
	assert.Len(t, readRecords(t, path, Query{After: 4}), 101)

	require.NoError(t, os.Remove(p.segmentPath(2)))
	lines := readLines(t, p.segmentPath(5))
	lines[1], lines[100] = []byte("junk\n"), []byte("junk\n")
	writeFile(t, p.segmentPath(5), lines...)
	for _, backward := range []bool{false, true} {
		assert.Len(t, readRecords(t, path, Query{After: 60, Before: 71, Backward: backward}), 10)
	}
	assert.Len(t, readRecords(t, path, Query{After: 106}), 1)
}

func TestSeqAtSkipsExactlyTheEarlierLines(t *testing.T) {
	path, now := newPath(t), time.Unix(0, 0)
	w := openWriter(t, path, Options{SegmentSize: 1, Now: func() time.Time { return now }})
	for _, id := range []string{"a", "b"} {
		now = now.Add(10 * time.Second)
		appendEntries(t, w, id)
	}
	check := func(expectedBySecond map[int64]uint64) {
		for second, expected := range expectedBySecond {
			seq, err := SeqAt(ctx, path, time.Unix(second, 0))
			require.NoError(t, err)
			assert.Equal(t, expected, seq, second)
		}
	}
	check(map[int64]uint64{0: 0, 10: 1, 11: 4, 20: 4, 21: 7})
	_, err := Compress(ctx, path)
	require.NoError(t, err)
	check(map[int64]uint64{0: 0, 10: 1, 11: 2, 21: 7})
}

func TestReadContinuesWhileSegmentsAreCompressed(t *testing.T) {
	path, _ := createSegments(t)
	var seqs []uint64
	for r, err := range Read(ctx, string(path), Query{Seals: true}) {
		require.NoError(t, err)
		_, err = Compress(ctx, string(path))
		require.NoError(t, err)
		seqs = append(seqs, r.Seq)
	}
	assert.Equal(t, []uint64{1, 2, 3, 4, 5, 6, 7}, seqs)

	require.NoError(t, os.Rename(string(path), path.nextPath()))
	assert.Equal(t, []string{"a", "b"}, readIDs(t, string(path)), "between the two renames of a rotation")
}

func TestRecordKeepsItsOwnStringsAfterOneThatEqualsTheirEscapedForm(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal.jsonl")
	w, err := Open(path, Options{})
	require.NoError(t, err)
	expected := []string{`a\n`, "a\n", "a\n", "", "b"}
	for _, id := range expected {
		require.NoError(t, w.Append(t.Context(), Entry{Kind: "k", ID: id}))
	}
	require.NoError(t, w.Close())
	var ids []string
	for r, err := range Read(t.Context(), path, Query{}) {
		require.NoError(t, err)
		ids = append(ids, r.ID)
	}
	assert.Equal(t, expected, ids)
}
