package archive_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
)

func copyTestArchive(t *testing.T, name string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return dir
}

func TestUpgradeEqualsAFreshIngest(t *testing.T) {
	dir, freshDir := copyTestArchive(t, "v1"), t.TempDir()
	old, err := archive.Current(dir)
	require.NoError(t, err)
	upgraded, err := archive.Upgrade(ctx, dir)
	require.NoError(t, err)
	_, err = archive.Verify(ctx, dir)
	require.NoError(t, err)
	require.NoError(t, old.Check(ctx, dir), "the version 1 generation is unchanged")

	sources, err := archive.Discover("testdata/exports")
	require.NoError(t, err)
	fresh, err := archive.Ingest(ctx, freshDir, sources, archive.IngestOptions{Workspace: "community"})
	require.NoError(t, err)
	assert.Equal(t, []any{3, fresh.Generation, fresh.Counts, fresh.Warnings}, []any{upgraded.Version, upgraded.Generation, upgraded.Counts, upgraded.Warnings})
	readAll := func(dir string) (all []any) {
		a, audience := openArchive(t, dir), archive.Audience{Private: true}
		list, err := a.List(ctx, archive.ListQuery{Audience: audience})
		require.NoError(t, err)
		for _, m := range list.Results {
			found, err := a.Message(ctx, archive.Lookup{ID: m.ID, Audience: audience}, true)
			require.NoError(t, err)
			all = append(all, found, searchText(t, a, archive.Query{Text: m.Text, Mode: archive.Any, Audience: audience}))
		}
		return all
	}
	assert.Equal(t, readAll(freshDir), readAll(dir))

	repeated, err := archive.Upgrade(ctx, dir)
	require.NoError(t, err)
	assert.True(t, repeated.Reused)
	_, err = archive.Use(ctx, dir, old.Generation)
	require.NoError(t, err)
	assert.Len(t, searchTexts(t, openArchive(t, dir), "meeting"), 1)
	_, err = archive.Upgrade(ctx, filepath.Join(dir, "missing"))
	assert.ErrorIs(t, err, archive.ErrNoArchive)
}

// testdata/v1-repeated-text was written by format 1, from a bot's message that it rendered twice, a
// French message and an unlisted directory.
func TestVersion1GainsCorrectedTextWithoutItsExport(t *testing.T) {
	dir := copyTestArchive(t, "v1-repeated-text")
	a := openArchive(t, dir)
	const expected = "Build failed\n> disk full\n```df -h```"
	assert.Equal(t, []string{expected}, searchTexts(t, a, "failing disks"))
	const acrossRepetition = "h build failed"
	assert.Len(t, searchText(t, a, archive.Query{Text: acrossRepetition, Mode: archive.Phrase}), 1)

	result, err := archive.Upgrade(ctx, dir)
	require.NoError(t, err)
	assert.Equal(t, []string{expected}, searchTexts(t, a, "failing disks"))
	assert.Empty(t, searchText(t, a, archive.Query{Text: acrossRepetition, Mode: archive.Phrase}))
	assert.Len(t, searchTexts(t, a, "manger"), 1)
	assert.Equal(t, []string{"other/ is in no conversation list: rejected records 1, files 1; --include-unlisted ingests it as private"}, result.Warnings)
}

func TestSmallSegmentsAreMergedAndKeepBoundsGenerations(t *testing.T) {
	dir := t.TempDir()
	var expected []string
	for i := range 10 {
		expected = append(expected, fmt.Sprint("said ", i))
		f := newExport(messageJSON(fmt.Sprint(i+1), expected[i]), messageJSON("99", fmt.Sprint("edit <@U1> ", i)))
		result, err := archive.Ingest(ctx, dir, []archive.Source{f.writeZIP(t, fmt.Sprint(i))}, archive.IngestOptions{Add: true, Keep: 3})
		require.NoError(t, err)
		assert.Equal(t, i >= 3, len(result.Removed) == 1)
	}
	m, err := archive.Verify(ctx, dir)
	require.NoError(t, err)
	all, err := archive.Generations(dir)
	require.NoError(t, err)
	assert.Len(t, all, 3)
	a := openArchive(t, dir)
	assert.Equal(t, expected, searchTexts(t, a, "said"))
	assert.Equal(t, []string{"edit @annie 9"}, searchTexts(t, a, "odegard"))
	db, err := sqlite3.Open(filepath.Join(dir, m.Path(archive.DatabaseFile)))
	require.NoError(t, err)
	defer db.Close()
	s, _, err := db.Prepare(`SELECT count(*) FROM segments`)
	require.NoError(t, err)
	defer s.Close()
	require.True(t, s.Step())
	assert.Equal(t, 3, s.ColumnInt(0))
}
