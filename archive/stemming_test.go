package archive_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/testutil/testenv"
)

func newTextExport(texts ...string) exportFiles {
	var records []string
	for i, text := range texts {
		records = append(records, messageJSON(fmt.Sprint(i+1), text))
	}
	return newExport(records...)
}

func TestInflectedFormsMatchAfterExactForms(t *testing.T) {
	const long = "the city database is described at some length in this rather long message"
	a, _ := buildArchive(t, newTextExport(long, "cities database", "city databases cities", "citizen database", "other", "words", "here"))
	for _, text := range []string{"city database", "city"} {
		hits := searchText(t, a, archive.Query{Text: text})
		require.Len(t, hits, 3)
		assert.Equal(t, text == "city", hits[2].Text == "cities database" && hits[1].Text == long)
		assert.Equal(t, text != "city", hits[0].Text == long)
	}
	hit := searchText(t, a, archive.Query{Text: "city", Sort: archive.Oldest})[1]
	assert.Equal(t, "cities", hit.Snippet[hit.Highlights[0][0]:hit.Highlights[0][1]])
	assert.Len(t, searchText(t, a, archive.Query{Text: "cities words", Mode: archive.Any}), 4)
	for _, q := range []archive.Query{{NoStemming: true}, {Mode: archive.Phrase}, {Mode: archive.Exact}} {
		q.Text = "cities database"
		assert.Equal(t, []string{"cities database"}, getTexts(searchText(t, a, q)))
	}
}

func TestStemmingUsesTheLanguagesOfReadableChannels(t *testing.T) {
	for _, c := range []struct{ language, text, query string }{
		{"english", "we were hoping", "hope"}, {"english", "it tries", "trying"},
		{"german", "wir sind nicht in den Häusern und ich auch", "Haus"},
		{"french", "les pommes sont mangées avec nous dans une rue", "manger"},
		{"french", "les pommes sont à manger avec nous dans une rue", "mangées"},
		{"spanish", "hay una configuración pero los datos son muy malos", "configuraciones"},
		{"russian", "это новый сервер и мы уже на нём", "новая"},
		{"swedish", "jag är inte nöjd och bilarna står", "bil"},
	} {
		a, _ := buildArchive(t, newTextExport(c.text))
		assert.Len(t, searchTexts(t, a, c.query), 1, c.query)
		status, err := a.Status(ctx, archive.Audience{})
		require.NoError(t, err)
		assert.Equal(t, c.language, status.Languages[len(status.Languages)-1])
	}
	a, _ := buildArchive(t, newTextExport("Häusern").withFiles(exportFiles{
		"groups.json": `[{"id":"G1","name":"secret"}]`, "secret/2024-01-01.json": "[" + messageJSON("1", "wir sind nicht da und ich auch") + "]"}))
	assert.Empty(t, searchTexts(t, a, "Haus"), "a private channel's language must not affect a public search")
	assert.Len(t, searchText(t, a, archive.Query{Text: "Haus", Audience: archive.Audience{Private: true}}), 1)
}

func TestPartialMatchesAreFlaggedAndEmptyResultsStateCoverage(t *testing.T) {
	a, _ := buildArchive(t, newTextExport("we deploy the release on Friday", "when is the what do we", "deploy", "明天去北京开会", "lunch", "tea"))
	run := func(q archive.Query) *archive.Results {
		results, err := a.Search(ctx, q)
		require.NoError(t, err)
		return results
	}
	results := run(archive.Query{Text: "When do we deploy releases?", Sort: archive.Newest})
	assert.True(t, results.Partial)
	assert.Equal(t, []string{"we deploy the release on Friday", "deploy"}, getTexts(results.Results))
	assert.Nil(t, results.Coverage)
	assert.Equal(t, []string{"明天去北京开会"}, getTexts(run(archive.Query{Text: "我们什么时候去北京"}).Results))
	assert.False(t, run(archive.Query{Text: "deploy release"}).Partial)
	for _, q := range []archive.Query{
		{Text: "deploy lunch", NoPartial: true}, {Text: "deploy lunch", Mode: archive.Phrase}, {Text: "what is zebra"}, {Text: "deploy lunch", Channel: "books"},
		{Text: "deploy release", Page: archive.Page{Offset: 1}},
	} {
		results = run(q)
		assert.Empty(t, results.Results, q.Text)
		assert.False(t, results.Partial)
		assert.Equal(t, &archive.Coverage{Channels: 2, First: new("1970-01-01T00:00:01Z"), Last: new("1970-01-01T00:00:06Z")}, results.Coverage)
	}
}

func TestListReturnsReadableMessagesByDate(t *testing.T) {
	a, _ := buildArchive(t, newExport(messageJSON("1", "a"), messageJSON("2", "b", `"user":"U2"`), messageJSON("3", "", `"subtype":"tombstone"`), messageJSON("10", "c")).withFiles(exportFiles{
		"books/2024-01-01.json": "[" + messageJSON("4", "d") + "]",
		"groups.json":           `[{"id":"G1","name":"secret"}]`, "secret/2024-01-01.json": "[" + messageJSON("5", "e") + "]"}))
	for expected, q := range map[string]archive.ListQuery{
		"cba": {Channel: "general"}, "adc": {Author: "ann", Sort: archive.Oldest}, "db": {After: time.Unix(2, 0), Before: time.Unix(10, 0)},
		"ed": {Page: archive.Page{Offset: 1, Limit: 2}, Audience: archive.Audience{Private: true}},
	} {
		results, err := a.List(ctx, q)
		require.NoError(t, err)
		assert.Equal(t, expected, strings.Join(getTexts(results.Results), ""))
	}
	_, err := a.List(ctx, archive.ListQuery{Channel: "secret"})
	assert.ErrorIs(t, err, archive.ErrNotFound)
	_, err = a.List(ctx, archive.ListQuery{Sort: archive.Relevance})
	assert.ErrorIs(t, err, archive.ErrQuery)
}

// Recall is the mean fraction of a question's relevant messages among its first recallDepth hits.
func TestRecallBesideFTS5(t *testing.T) {
	const recallDepth = 5
	dir := t.TempDir()
	ingestExports(t, dir, archive.Local(testenv.Data(t, "exports/slack-2016.zip")))
	a := openArchive(t, dir)
	db, err := sqlite3.Open(":memory:")
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, fts5.Register(db))
	require.NoError(t, db.Exec(`CREATE VIRTUAL TABLE plain USING fts5 (text, ts UNINDEXED);
		CREATE VIRTUAL TABLE porter USING fts5 (text, ts UNINDEXED, tokenize = porter)`))
	exists := map[string]bool{}
	for offset := new(0); offset != nil; {
		page, err := a.List(ctx, archive.ListQuery{Page: archive.Page{Offset: *offset}})
		require.NoError(t, err)
		for _, m := range page.Results {
			found, err := a.Message(ctx, archive.Lookup{ID: m.ID}, false)
			require.NoError(t, err)
			values := sqlite3.Quote(found.Message.Text) + ", " + sqlite3.Quote(m.TS)
			require.NoError(t, db.Exec(`INSERT INTO plain VALUES (`+values+`); INSERT INTO porter VALUES (`+values+`)`))
			exists[m.TS] = true
		}
		offset = page.NextOffset
	}
	engines := map[string]func(question string) []string{}
	for name, q := range map[string]archive.Query{"default": {}, "no stemming": {NoStemming: true}, "no partial": {NoPartial: true}} {
		engines[name] = func(question string) (hits []string) {
			q.Text, q.Limit = question, recallDepth
			for _, m := range searchText(t, a, q) {
				hits = append(hits, m.TS)
			}
			return hits
		}
	}
	for _, table := range []string{"plain", "porter"} {
		for _, operator := range []string{"AND", "OR"} {
			engines["FTS5 "+table+" "+operator] = func(question string) (hits []string) {
				match := `"` + strings.Join(regexp.MustCompile(`[[:alnum:]]+`).FindAllString(question, -1), `" `+operator+` "`) + `"`
				s, _, err := db.Prepare(fmt.Sprintf(`SELECT ts FROM %s(%s) ORDER BY rank LIMIT %d`, table, sqlite3.Quote(match), recallDepth))
				require.NoError(t, err)
				for s.Step() {
					hits = append(hits, s.ColumnText(0))
				}
				require.NoError(t, s.Close())
				return hits
			}
		}
	}
	data, err := os.ReadFile("testdata/recall-questions.tsv")
	require.NoError(t, err)
	lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(data)), "\n"), func(line string) bool { return line[0] == '#' })
	require.GreaterOrEqual(t, len(lines), 50)
	recall := map[string]float64{}
	for _, line := range lines {
		question, answers, _ := strings.Cut(line, "\t")
		relevant := strings.Fields(answers)
		for name, engine := range engines {
			hits := engine(question)
			for _, ts := range relevant {
				require.True(t, exists[ts], ts)
				if slices.Contains(hits, ts) {
					recall[name] += 1 / float64(len(relevant)*len(lines))
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(recall)) {
		t.Logf("%-16s recall at %d over %d questions: %.3f", name, recallDepth, len(lines), recall[name])
		assert.GreaterOrEqual(t, recall["default"]+1e-9, recall[name], name)
	}
	assert.Greater(t, recall["default"], 0.85)
}
