package archive_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/archive"
)

// buildCorpus ingests n messages, whose ts are 0 to n-1, in several generations, so
// that the index has several segments and dead docs.
func buildCorpus(t *testing.T, n int, text func(*rand.Rand) string) (*archive.Archive, []string) {
	r, all, dir := rand.New(rand.NewPCG(1, 2)), make([]string, n), t.TempDir()
	var sources []archive.Source
	for e := range 3 {
		var records []string
		for i := range n {
			if i%3 == e || r.IntN(10) == 0 {
				all[i] = text(r)
				records = append(records, messageJSON(fmt.Sprint(i), all[i], fmt.Sprintf(`"user":"U%d"`, 1+i%2)))
			}
		}
		sources = append(sources, newExport(records...).writeZIP(t, fmt.Sprint(e)))
		require.Equal(t, 1, ingestExports(t, dir, sources...).Read)
	}
	_, err := archive.Verify(ctx, dir)
	require.NoError(t, err)
	return openArchive(t, dir), all
}

func randomWord(r *rand.Rand) string { return fmt.Sprintf("w%o", r.IntN(1<<r.IntN(9))) }

func TestRankingIsThatOfFTS5(t *testing.T) {
	a, all := buildCorpus(t, 900, func(r *rand.Rand) string {
		words := make([]string, 1+r.IntN(12))
		for i := range words {
			words[i] = randomWord(r) + []string{" ", " ", ", ", "-"}[r.IntN(4)]
		}
		return strings.Join(words, "")
	})
	db, err := sqlite3.Open(":memory:")
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, fts5.Register(db))
	require.NoError(t, db.Exec(`CREATE VIRTUAL TABLE f USING fts5 (text); BEGIN`))
	for i, text := range all {
		require.NoError(t, db.Exec(fmt.Sprintf(`INSERT INTO f (rowid, text) VALUES (%d, '%s')`, i, text)))
	}
	require.NoError(t, db.Exec(`COMMIT`))
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		q := archive.Query{Mode: []archive.Mode{archive.All, archive.Any, archive.Phrase}[r.IntN(3)], Page: archive.Page{Limit: 1 + r.IntN(30), Offset: r.IntN(3) * r.IntN(20)},
			Sort: []archive.Sort{archive.Relevance, archive.Relevance, archive.Oldest, archive.Newest}[r.IntN(4)], Prefix: r.IntN(3) == 0, NoPartial: true}
		var terms []string
		for range 1 + r.IntN(3) {
			w := randomWord(r)
			if q.Text += " " + w; q.Prefix && q.Mode != archive.Phrase {
				w += "*"
			}
			terms = append(terms, w)
		}
		filter := ""
		if r.IntN(3) == 0 {
			q.Author, q.After, q.Before, filter = "bo", time.Unix(201, 0), time.Unix(701, 0), "AND rowid % 2 = 1 AND rowid >= 201 AND rowid < 701"
		}
		s, _, err := db.Prepare(fmt.Sprintf(`SELECT rowid, -bm25(f) AS score FROM f WHERE f MATCH '%s' %s ORDER BY %s LIMIT %d OFFSET %d`,
			strings.Join(terms, map[archive.Mode]string{archive.All: " AND ", archive.Any: " OR ", archive.Phrase: " + "}[q.Mode]), filter,
			map[archive.Sort]string{archive.Relevance: "score DESC", archive.Oldest: "rowid", archive.Newest: "rowid DESC"}[q.Sort], q.Limit+1, q.Offset))
		require.NoError(t, err)
		defer s.Close()
		found, err := a.Search(ctx, q)
		require.NoError(t, err)
		for _, m := range found.Results {
			require.True(t, s.Step())
			require.InEpsilon(t, s.ColumnFloat(1), m.Score, 1e-9)
			if q.Sort != archive.Relevance {
				require.Equal(t, s.ColumnText(0), m.TS)
			}
		}
		require.Equal(t, s.Step(), found.NextOffset != nil)
	})
}

func TestExactModeMatchesLinearScan(t *testing.T) {
	pieces := []string{" ", " ", "  ", "\n", ".", "/", "_", "(", "東", "京", "กิ", "น", "कि", "🎉", "\t", "。", "ab", "a", "b"}
	a, all := buildCorpus(t, 900, func(r *rand.Rand) string {
		text := "x"
		for range r.IntN(16) {
			text += []string{pieces[r.IntN(len(pieces))], randomWord(r) + " "}[r.IntN(2)]
		}
		return text
	})
	rapid.Check(t, func(t *rapid.T) {
		for range 3 {
			text := []rune(rapid.SampledFrom(all).Draw(t, "text"))
			from := rapid.IntRange(0, len(text)-1).Draw(t, "from")
			query := string(text[from:min(len(text), from+rapid.IntRange(1, 12).Draw(t, "length"))])
			if strings.TrimSpace(query) == "" {
				continue
			}
			expected := slices.DeleteFunc(slices.Clone(all), func(text string) bool { return !strings.Contains(text, query) })
			q := archive.Query{Text: strings.ToUpper(query), Mode: archive.Exact, Sort: archive.Oldest}
			if rapid.Bool().Draw(t, "newest") {
				slices.Reverse(expected)
				q.Sort = archive.Relevance
			}
			require.Equal(t, expected[:min(20, len(expected))], getTexts(searchText(t, a, q)))
		}
	})
}

func TestConcurrentPagingReturnsEveryMessage(t *testing.T) {
	a, all := buildCorpus(t, 300, func(r *rand.Rand) string { return strings.Repeat("same ", 1+r.IntN(2)*200) })
	var readers sync.WaitGroup
	for _, mode := range []archive.Mode{archive.All, archive.Any, archive.Phrase, archive.Exact} {
		readers.Go(func() {
			seen := map[string]int{}
			for next := new(0); next != nil; {
				found, err := a.Search(ctx, archive.Query{Text: "same", Mode: mode, Page: archive.Page{Limit: 100, Offset: *next}})
				if !assert.NoError(t, err) {
					return
				}
				for _, m := range found.Results {
					seen[m.ID]++
				}
				next = found.NextOffset
			}
			assert.Len(t, seen, len(all))
		})
	}
	readers.Wait()
}

func TestSearchIgnoresCaseAndAccentsAndNeedsNoSpaces(t *testing.T) {
	cases := [][3]string{ // text, query, highlighted
		{"Un CAFÉ crème", "cafe", "CAFÉ"}, {"re\u0301sume\u0301 sent", "RÉSUMÉ", "re\u0301sume\u0301"}, {"Die Straße", "STRASSE", "Straße"},
		{"ΟΔΌΣ", "οδος", "ΟΔΌΣ"}, {"Ёлка", "елка", "Ёлка"}, {"İstanbul", "istanbul", "İstanbul"}, {"Łódź", "lodz", "Łódź"},
		{"Việt Nam đường", "duong", "đường"}, {"שָׁלוֹם", "שלום", "שָׁלוֹם"}, {"مَرْحَبًا", "مرحبا", "مَرْحَبًا"}, {"ＡＰＩ key", "api", "ＡＰＩ"},
		{"明天去北京开会", "北京", "北京"}, {"京北は違う", "違", "違"}, {"新しいサーバーをdeployした", "ｻｰﾊﾞｰ", "サーバー"}, {"本番にdeploy2した", "deploy2", "deploy2"},
		{"ฉันชอบกินข้าวผัด", "ข้าว", "ข้าว"}, {"किताब पढ़ो", "किताब", "किताब"}, {"Postern™ ships", "postern", "Postern"},
	}
	var records []string
	for i, c := range cases {
		records = append(records, messageJSON(fmt.Sprint(i), c[0]))
	}
	a, _ := buildArchive(t, newExport(records...))
	for _, c := range cases {
		for _, mode := range []archive.Mode{archive.All, archive.Phrase, archive.Exact} {
			hits := searchText(t, a, archive.Query{Text: c[1], Mode: mode})
			if assert.Equal(t, []string{c[0]}, getTexts(hits), mode) {
				assert.Equal(t, c[2], hits[0].Snippet[hits[0].Highlights[0][0]:hits[0].Highlights[0][1]])
			}
		}
	}
	assert.Empty(t, searchTexts(t, a, "サーハー"), "voicing is spelling")
}

func TestQueryHasNoOperatorsAndIsValidated(t *testing.T) {
	a, _ := buildArchive(t, newExport(messageJSON("1", "cats NOT dogs"), messageJSON("2", "cats")))
	for _, text := range []string{`cats NOT dogs`, `"cats" -dogs`, `cats:dogs*`, `(dogs) ^cats'; --`} {
		assert.Equal(t, []string{"cats NOT dogs"}, searchTexts(t, a, text))
	}
	for expected, q := range map[string]archive.Query{
		"empty": {Text: " "}, "no word": {Text: "?!"}, "500 characters": {Text: strings.Repeat("é", 501)}, "32 words": {Text: strings.Repeat("a ", 33)},
		"unknown mode": {Text: "a", Mode: "near"}, "unknown sort": {Text: "a", Sort: "best"}, "limit must": {Text: "a", Page: archive.Page{Limit: 101}},
		"later than": {Text: "a", After: time.Unix(2, 0), Before: time.Unix(1, 0)}, `author "cy": not in`: {Text: "a", Author: "cy"},
		"new generation": {Text: "a", Page: archive.Page{Generation: "old"}},
	} {
		_, err := a.Search(ctx, q)
		assert.ErrorContains(t, err, expected)
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, err := a.Search(cancelled, archive.Query{Text: "cats"})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestDatesAreUTCOrCarryTheirZone(t *testing.T) {
	for _, text := range []string{"2024-01-31", " 2024-01-31t00:00:00z", "2024-01-31T01:00+01:00", "2024-01-30 19:00:00.000-05:00"} {
		got, err := archive.ParseTime(text)
		require.NoError(t, err)
		assert.EqualValues(t, 1706659200, got.Unix(), text)
	}
	for _, text := range []string{"01/02/2024", "2024-02-30", "2024-01-31T00:00:00"} {
		_, err := archive.ParseTime(text)
		assert.ErrorContains(t, err, "is not a date")
	}
}

func TestLongTextIsTruncatedAndFullyIndexed(t *testing.T) {
	a, _ := buildArchive(t, newExport(messageJSON("1", strings.Repeat("é ", 70_000)+"the needle, here "+strings.Repeat("z", 300))))
	for _, mode := range []archive.Mode{archive.All, archive.Phrase, archive.Exact} {
		hits := searchText(t, a, archive.Query{Text: "needle, here", Mode: mode})
		require.Len(t, hits, 1, mode)
		assert.Equal(t, []any{2000, 140_317, true}, []any{len([]rune(hits[0].Text)), hits[0].TextLength, hits[0].TextTruncated})
		assert.Regexp(t, `^….*the needle, here z+…$`, hits[0].Snippet)
	}
	found := getVersions(t, a, "1")
	assert.Len(t, []rune(found.Message.Text), 20_000)
	assert.True(t, found.Observations[0].TextTruncated && found.Observations[0].RawJSONTruncated)
}

func TestAFullSegmentStartsAnother(t *testing.T) {
	t.Parallel()
	records := make([]string, 1<<16+5)
	for i := range records {
		records[i] = fmt.Sprintf(`{"ts":"%d","text":"a"}`, i)
	}
	dir := t.TempDir()
	ingestExports(t, dir, newExport(records...).writeDirectory(t, "data"))
	hits := searchText(t, openArchive(t, dir), archive.Query{Text: "a", Sort: archive.Newest, Page: archive.Page{Limit: 7}})
	for i, m := range hits {
		assert.Equal(t, fmt.Sprint(len(records)-1-i), m.TS)
	}
	assert.Len(t, hits, 7)
}

func TestPhraseOfARareAndACommonWordSpansBlocks(t *testing.T) {
	var records, expected []string
	for i := range 900 {
		text := strings.Repeat("common ", 7) + fmt.Sprint("n", i)
		if i%143 == 142 { // a block has 1,000 entries, so message 142 is in two
			text = fmt.Sprint("n", i, strings.Repeat(" common", 7), " rare")
			expected = append(expected, text)
		} else if i%400 == 0 {
			text = "rare " + text
		}
		records = append(records, messageJSON(fmt.Sprint(i+1), text))
	}
	a, _ := buildArchive(t, newExport(records...))
	assert.Equal(t, expected, getTexts(searchText(t, a, archive.Query{Text: "common rare", Mode: archive.Phrase, Sort: archive.Oldest})))
	assert.Len(t, searchText(t, a, archive.Query{Text: "rare common", Mode: archive.Phrase}), 3)
	hits := searchText(t, a, archive.Query{Text: "common", Sort: archive.Oldest, Page: archive.Page{Offset: 140, Limit: 6}})
	assert.Equal(t, expected[0], hits[2].Text)
	assert.NotEqual(t, hits[2].ID, hits[3].ID)
	assert.Less(t, hits[2].Score/hits[3].Score, 1.0)
	assert.InEpsilon(t, hits[3].Score, hits[2].Score, 0.02, "its occurrences in both blocks count")
}
