package archive_test

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
)

func newTwoExports(t *testing.T) (first, second archive.Source) {
	return newExport(messageJSON("1.0", "said first")).writeDirectory(t, "data-1"), newExport(messageJSON("2.0", "said second")).writeZIP(t, "2.zip")
}

func TestIncrementalIngestMatchesFullIngest(t *testing.T) {
	first, second := newTwoExports(t)
	stepwise, added := t.TempDir(), t.TempDir()
	atOnce := ingestExports(t, t.TempDir(), first, second)
	assert.Equal(t, 2, atOnce.Read)

	one := ingestExports(t, stepwise, first)
	both := ingestExports(t, stepwise, first, second)
	assert.Equal(t, []any{1, atOnce.Generation, atOnce.Counts}, []any{both.Read, both.Generation, both.Counts})
	repeated := ingestExports(t, stepwise, first)
	assert.Equal(t, []any{true, 0, one.SHA256, []string{"2.zip"}}, []any{repeated.Reused, repeated.Read, repeated.SHA256, repeated.Dropped})
	assert.NotEqual(t, both.Generation, ingestExports(t, stepwise, second, first).Generation)

	ingestExports(t, added, first)
	for _, reused := range []bool{false, true} {
		result, err := archive.Ingest(ctx, added, []archive.Source{second}, archive.IngestOptions{Add: true})
		require.NoError(t, err)
		assert.Equal(t, []any{reused, atOnce.Generation, "acme"}, []any{result.Reused, result.Generation, result.Workspace})
	}
	_, err := archive.Ingest(ctx, added, []archive.Source{second}, archive.IngestOptions{Workspace: "other"})
	assert.ErrorContains(t, err, `holds workspace "acme"`)
}

func TestReaderReloadsGenerationsAndIgnoresInvalidPointer(t *testing.T) {
	first, second := newTwoExports(t)
	dir := t.TempDir()
	one, a := ingestExports(t, dir, first), openArchive(t, dir)
	ingestExports(t, dir, first, second)
	assert.Len(t, searchTexts(t, a, "said"), 2)
	_, err := a.Search(ctx, archive.Query{Text: "said", Page: archive.Page{Generation: one.Generation}})
	assert.ErrorIs(t, err, archive.ErrGeneration)

	for _, pointer := range []string{`{"version":1,"generation":"../x"}`, `{"version":3}`, `{"generation":"x"}`, `{`} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "current.json"), []byte(pointer), 0o600))
		assert.Len(t, searchTexts(t, a, "said"), 2)
		_, err = archive.Open(dir, archive.Options{})
		assert.ErrorContains(t, err, "current.json")
	}
	_, err = archive.Use(ctx, dir, "")
	assert.ErrorContains(t, err, "2 generations start with")
	_, err = archive.Use(ctx, dir, one.Generation[:10])
	require.NoError(t, err)
	assert.Len(t, searchTexts(t, a, "said"), 1)
	require.NoError(t, a.Ready(ctx))
	require.NoError(t, a.Close())
	assert.ErrorContains(t, a.Ready(ctx), "closed")
}

func TestStandaloneFileIsReloadedAfterRename(t *testing.T) {
	first, second := newTwoExports(t)
	dir, file := t.TempDir(), filepath.Join(t.TempDir(), "archive.sqlite")
	require.NoError(t, os.Rename(filepath.Join(dir, ingestExports(t, dir, first).Path(archive.DatabaseFile)), file))
	a := openArchive(t, file)
	require.NoError(t, os.Remove(file))
	assert.Len(t, searchTexts(t, a, "said"), 1)
	require.NoError(t, os.Rename(filepath.Join(dir, ingestExports(t, dir, first, second).Path(archive.DatabaseFile)), file))
	assert.Len(t, searchTexts(t, a, "said"), 2)
}

// hangWhileIngesting is the child of the test below.
func hangWhileIngesting(dir string) {
	_, err := archive.Ingest(ctx, dir, []archive.Source{archive.Local(os.Args[1])}, archive.IngestOptions{Add: true, Progress: func(archive.Progress) {
		fmt.Println("building")
		_, _ = io.ReadAll(os.Stdin)
	}})
	panic(err)
}

func TestAKilledIngestLeavesTheCurrentGenerationAndNoLock(t *testing.T) {
	first, second := newTwoExports(t)
	dir := t.TempDir()
	before := ingestExports(t, dir, second)
	path, _ := first.Fetch(ctx, "", archive.Limits{})
	child := exec.Command(os.Args[0], path)
	child.Env = append(os.Environ(), "ARCHIVE_TEST_HANG="+dir)
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	require.True(t, bufio.NewScanner(out).Scan())
	_, err = archive.Ingest(ctx, dir, []archive.Source{second}, archive.IngestOptions{})
	assert.ErrorContains(t, err, "another process is writing")
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	after, err := archive.Verify(ctx, dir)
	require.NoError(t, err)
	assert.Equal(t, before.Generation, after.Generation)
	assert.Equal(t, 2, ingestExports(t, dir, second, first).Counts.Messages)
}

func TestACancelledIngestPublishesNothing(t *testing.T) {
	first, second := newTwoExports(t)
	dir := t.TempDir()
	cancelled, cancel := context.WithCancel(ctx)
	_, err := archive.Ingest(cancelled, dir, []archive.Source{first, second}, archive.IngestOptions{Progress: func(archive.Progress) { cancel() }})
	assert.ErrorIs(t, err, context.Canceled)
	_, err = archive.Open(dir, archive.Options{})
	assert.ErrorIs(t, err, archive.ErrNoArchive)
}

func execSQL(t *testing.T, file, sql string) {
	db, err := sqlite3.Open(file)
	require.NoError(t, err)
	require.NoError(t, db.Exec(sql))
	require.NoError(t, db.Close())
}

func TestDamagedGenerationIsNotReusedOrExtended(t *testing.T) {
	first, second := newTwoExports(t)
	dir := t.TempDir()
	damage := func(m *archive.IngestResult) {
		execSQL(t, filepath.Join(dir, m.Path(archive.DatabaseFile)), `UPDATE messages SET text = 'forged'`)
		_, err := archive.Verify(ctx, dir)
		assert.ErrorContains(t, err, "SHA-256 is not the manifest's")
	}
	damage(ingestExports(t, dir, first))
	rebuilt := ingestExports(t, dir, first)
	assert.False(t, rebuilt.Reused)
	damage(rebuilt)
	_, err := archive.Ingest(ctx, dir, []archive.Source{second}, archive.IngestOptions{Add: true})
	assert.ErrorContains(t, err, "SHA-256")
	_, err = archive.Use(ctx, dir, rebuilt.Generation)
	assert.ErrorContains(t, err, "SHA-256")
	assert.Equal(t, 2, ingestExports(t, dir, first, second).Read)
	assert.Equal(t, []string{"said first", "said second"}, searchTexts(t, openArchive(t, dir), "said"))
}

func TestVerifyDetectsDamageInStandaloneFile(t *testing.T) {
	first, second := newTwoExports(t)
	dir := t.TempDir()
	result := ingestExports(t, dir, first, second)
	whole, err := os.ReadFile(filepath.Join(dir, result.Path(archive.DatabaseFile)))
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "odd name?#%41.sqlite")
	require.NoError(t, os.WriteFile(file, whole, 0o400))
	m, err := archive.Verify(ctx, file)
	require.NoError(t, err)
	assert.Equal(t, result.SHA256, m.SHA256)
	assert.True(t, m.BuiltAt.IsZero())

	file = filepath.Join(t.TempDir(), "archive.sqlite")
	for sql, expected := range map[string]string{
		`DELETE FROM messages WHERE doc = 0`:                      "do not balance",
		`DELETE FROM originals`:                                   "do not balance",
		`UPDATE originals SET zstd = x'0102030405'`:               "corrupt input",
		`UPDATE messages SET text = 'said forged'`:                "does not match",
		`UPDATE messages SET text = 'said'`:                       "does not match",
		`UPDATE messages SET ts = '9.0'`:                          "does not match",
		`UPDATE block_heads SET heads = x'01020304'`:              "does not match",
		`DELETE FROM postings`:                                    "does not match",
		`INSERT INTO dead VALUES (0)`:                             "does not match",
		`UPDATE segments SET starts = x'00'`:                      "does not match",
		`UPDATE catalog SET json = replace(json, 'acme', 'else')`: "does not match",
		`DELETE FROM catalog`:                                     "no catalog",
		`PRAGMA user_version = 4`:                                 "format version 4",
		`PRAGMA application_id = 0`:                               "slack-archive-mcp",
	} {
		require.NoError(t, os.WriteFile(file, whole, 0o600))
		execSQL(t, file, sql)
		_, err := archive.Verify(ctx, file)
		assert.ErrorContains(t, err, expected, sql)
	}
	require.NoError(t, os.WriteFile(file, whole[:len(whole)/2], 0o600))
	_, err = archive.Verify(ctx, file)
	assert.Error(t, err)
}

// testdata/v1 was written by format 1, and is never written again: whatever
// comes later must open it, and add to it.
func TestAnArchiveOfFormat1StillOpens(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	m, err := archive.Verify(ctx, dir)
	require.NoError(t, err)
	assert.Equal(t, archive.Counts{Exports: 2, Files: 6, Observations: 10, Messages: 7, Rejected: 1, Conflicts: 2, Deleted: 1}, m.Counts)
	a := openArchive(t, dir)
	hits := searchText(t, a, archive.Query{Text: "CAFE", Channel: "books"})
	assert.Equal(t, []string{"The book club meets on Friday at the café, with @bo"}, getTexts(hits))
	assert.Len(t, searchTexts(t, a, "読書"), 1)
	assert.Empty(t, searchTexts(t, a, "salary"))
	assert.Len(t, searchText(t, a, archive.Query{Text: "salary", Audience: archive.Audience{Person: "U0000000001", Private: true}}), 1)
	found, err := a.Message(ctx, archive.Lookup{ID: hits[0].ID, Audience: archive.Audience{Private: true}}, true)
	require.NoError(t, err)
	assert.Contains(t, found.Observations[0].RawJSON, "Thursday")

	more := exportFiles{"channels.json": `[{"id":"C0000000001","name":"bookclub"}]`, "bookclub/2024-09-01.json": "[" + messageJSON("1725148800.0", "another café") + "]"}
	_, err = archive.Ingest(ctx, dir, []archive.Source{more.writeZIP(t, "more.zip")}, archive.IngestOptions{Add: true})
	require.NoError(t, err)
	assert.Len(t, searchTexts(t, a, "cafe"), 2)
}

func TestExportModifiedDuringIngestIsRejected(t *testing.T) {
	largeExport := newExport(messageJSON("1.0", "before"))
	for i := range 20_000 { // exceeds maxListedFiles
		largeExport[fmt.Sprintf("other/%d.json", i)] = ""
	}
	zipPath := filepath.Join(t.TempDir(), "a.zip")
	var stored bytes.Buffer
	z := zip.NewWriter(&stored)
	for name, content := range largeExport {
		w, err := z.CreateHeader(&zip.FileHeader{Name: name})
		require.NoError(t, err)
		_, err = io.WriteString(w, content)
		require.NoError(t, err)
	}
	require.NoError(t, z.Close())
	require.NoError(t, os.WriteFile(zipPath, stored.Bytes(), 0o600))
	directory, second := newTwoExports(t)
	directoryPath, _ := directory.Fetch(ctx, "", archive.Limits{})
	for file, source := range map[string]archive.Source{zipPath: archive.Local(zipPath), filepath.Join(directoryPath, day): directory} {
		assert.Equal(t, 2, ingestExports(t, t.TempDir(), second, source).Counts.Messages)
		_, err := archive.Ingest(ctx, t.TempDir(), []archive.Source{second, source}, archive.IngestOptions{Progress: func(archive.Progress) {
			assert.NoError(t, os.WriteFile(file, newExport().encodeZIP(t), 0o600))
		}})
		assert.ErrorContains(t, err, "changed while it was read")
	}
}

func TestStoredCatalogKeys(t *testing.T) {
	dir := t.TempDir()
	result := ingestExports(t, dir, newExport(messageJSON("1.0", "hello")).writeZIP(t, "a.zip"))
	db, err := sqlite3.Open(filepath.Join(dir, result.Path(archive.DatabaseFile)))
	require.NoError(t, err)
	defer db.Close()
	s, _, err := db.Prepare(`SELECT group_concat(key, ' ') FROM (SELECT DISTINCT key FROM catalog, json_tree(catalog.json) WHERE typeof(key) = 'text' ORDER BY key)`)
	require.NoError(t, err)
	defer s.Close()
	require.True(t, s.Step())
	assert.Equal(t, "aliases channels conflicts counts deleted exports external files first generation home homes id kind last listed members "+
		"messages missingThreadParents name names observations people rejected sha256 teams warnings workspace", s.ColumnText(0))
}
