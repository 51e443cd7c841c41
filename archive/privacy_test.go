package archive_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/internal/record"
	"github.com/postern/postern/slackio/slacksim"
)

// readOriginals returns the compressed files of a generation, and their concatenated text.
func readOriginals(t *testing.T, dir string, m *archive.Manifest) (compressed [][]byte, text string) {
	db, err := sqlite3.Open(filepath.Join(dir, m.Path(archive.DatabaseFile)))
	require.NoError(t, err)
	defer db.Close()
	s, _, err := db.Prepare(`SELECT zstd FROM originals`)
	require.NoError(t, err)
	defer s.Close()
	for s.Step() {
		data, err := record.Decompress(s.ColumnRawBlob(0))
		require.NoError(t, err)
		compressed, text = append(compressed, s.ColumnBlob(0, nil)), text+string(data)
	}
	return compressed, text
}

func TestDatabaseStoresNoToken(t *testing.T) {
	link := `https:\/\/files.slack.com\/f?t=xox` + `e-1234-deadbeef99`
	records := []string{
		`{"ts":"1.0","text":"\u003c\\u0078 é","files":[{"url_private":"` + link + `","thumb_64":"` + link + `"}]}`,
		`{"ts":"2.0","text":"\u0026 \u0078oxe\u002d1234-deadbeef9\u0039 end"}`, `{"ts":"3.0","text":"plain"}`,
	}
	dir := t.TempDir()
	result := ingestExports(t, dir, newExport(records...).withFiles(exportFiles{"general/2024-01-02.json": `[{"url":"` + link}).writeZIP(t, "a.zip"))
	_, stored := readOriginals(t, dir, &result.Manifest)
	assert.NotContains(t, stored, "deadbeef")
	a := openArchive(t, dir)
	for i, raw := range records {
		found := getVersions(t, a, fmt.Sprint(i+1, ".0"))
		digest := fmt.Sprintf("%x", sha256.Sum256([]byte(raw)))
		assert.Equal(t, []string{digest, digest, found.Message.Text},
			[]string{found.Message.Citation.PayloadSHA256, found.Observations[0].PayloadSHA256, found.Observations[0].Text})
	}
	assert.Equal(t, `{"ts":"2.0","text":"\u0026 [token removed] end"}`, getVersions(t, a, "2.0").Observations[0].RawJSON)
}

func TestUpgradeRemovesStoredTokens(t *testing.T) {
	dir := copyTestArchive(t, "v1-file-token")
	old, err := archive.Current(dir)
	require.NoError(t, err)
	unmasked, stored := readOriginals(t, dir, old)
	require.Contains(t, stored, "deadbeef")
	a := openArchive(t, dir)
	expected := getVersions(t, a, "1.0").Observations

	upgraded, err := archive.Upgrade(ctx, dir)
	require.NoError(t, err)
	_, stored = readOriginals(t, dir, &upgraded.Manifest)
	assert.NotContains(t, stored, "deadbeef")
	file, err := os.ReadFile(filepath.Join(dir, upgraded.Path(archive.DatabaseFile)))
	require.NoError(t, err)
	assert.False(t, strings.Contains(string(file), string(unmasked[0])), "a free page holds the unmasked file")
	assert.Equal(t, expected, getVersions(t, a, "1.0").Observations)
}

func TestOnlyTheOperatorReadsEditedAndDeletedText(t *testing.T) {
	secret := messageJSON("1.0", "secret")
	for later, expectedText := range map[string]string{
		messageJSON("1.0", "new", `"edited":{"ts":"5.0"}`):                                "new",
		`{"subtype":"message_changed","ts":"5.0","text":"new","original":` + secret + `}`: "new",
		`{"subtype":"message_deleted","ts":"5.0","previous_message":` + secret + `}`:      "",
		messageJSON("1.0", "secret", `"subtype":"tombstone"`):                             "",
	} {
		a, _ := buildArchive(t, newExport(secret), newExport(later))
		assert.Equal(t, secret, getVersions(t, a, "1.0").Observations[0].RawJSON)
		for _, audience := range []archive.Audience{{}, {Person: "U1", Private: true}, {Channel: "C1", Private: true}} {
			found, err := a.Message(ctx, archive.Lookup{ID: "archive://acme/C1/1.0", Audience: audience}, true)
			require.NoError(t, err)
			assert.NotContains(t, fmt.Sprint(found), "secret")
			assert.Equal(t, []any{true, expectedText}, []any{found.Observations[0].Redacted, found.Observations[1].Text})
		}
	}
}

func TestChannelMissingFromACompleteExportIsPrivate(t *testing.T) {
	first := newExport().withDays("books")
	partial := newExport().withFiles(exportFiles{"channels.json": `[{"id":"C3","name":"other"}]`})
	complete := newExport().withFiles(exportFiles{"channels.json": `[{"id":"C1","name":"general","is_general":true}]`})
	a, _ := buildArchive(t, first, partial)
	assert.Len(t, searchTexts(t, a, "books"), 1)
	a, result := buildArchive(t, first, complete)
	assert.Empty(t, searchTexts(t, a, "books"))
	assert.Len(t, searchText(t, a, archive.Query{Text: "books", Audience: archive.Audience{Private: true}}), 1)
	assert.Contains(t, fmt.Sprint(result.Warnings), "#books is treated as private")
	a, result = buildArchive(t, first, complete, newExport())
	assert.Len(t, searchTexts(t, a, "books"), 1)
	assert.NotContains(t, fmt.Sprint(result.Warnings), "private")
}

func TestSyncUpdatesChannelsThatTheBotIsNotIn(t *testing.T) {
	f := newSyncFixture(t)
	f.sim.AddChannel(slacksim.Channel{ID: "C2", Name: "books", Private: true, WithoutBot: true})
	f.sim.AddChannel(slacksim.Channel{ID: "C3", Name: "open", WithoutBot: true, Members: []string{"U1"}})
	f.sim.AddUser(slacksim.User{ID: "U7", Team: "T9"})
	f.sim.AddUser(slacksim.User{ID: "U1"})
	exported := exportFiles{
		"channels.json": `[{"id":"C2","name":"books"},{"id":"C3","name":"open","members":["U7"]}]`,
		"users.json":    `[{"id":"U7","team_id":"T0SIM"}]`,
	}.withDays("books", "open")
	ingested := []archive.Source{exported.writeZIP(t, "a.zip")}
	ingestExports(t, f.dir, ingested...)
	require.Equal(t, "in open in books", f.listTexts(archive.Audience{Person: "U7"}))
	assertRestricted := func() {
		assert.Equal(t, "in open", f.listTexts(archive.Audience{}))
		assert.Empty(t, f.listTexts(archive.Audience{Person: "U7"}))
	}
	result := f.assertSync("0 0 0")
	assert.Contains(t, fmt.Sprint(result.Warnings), "#books is treated as private")
	assert.Equal(t, 1, result.Channels)
	assertRestricted()
	assert.False(t, f.assertSync("0 0 0").Changed)

	ingestExports(t, f.dir, append(ingested, exported.writeZIP(t, "outdated.zip"))...)
	assertRestricted()
}
