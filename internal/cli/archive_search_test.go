package cli

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/archive"
	"github.com/postern/postern/slackio/slacksim"
)

func TestArchiveSearchSeparatesOtherAuthorsText(t *testing.T) {
	t.Parallel()
	root, archiveDir := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(root, "data-1"), fstest.MapFS{
		"users.json":    {Data: []byte(`[{"id": "U1", "name": "member"}]`)},
		"channels.json": {Data: []byte(`[{"id": "C1", "name": "ops"}]`)},
		"ops/2024-01-01.json": {Data: []byte(`[{"type": "message", "ts": "1704067200.000001", "user": "U1", "text": "own text ` + slacksim.BotToken + `", "attachments": [
			{"is_share": true, "author_id": "U2", "author_name": "forwarded name", "text": "forwarded text ` + slacksim.BotToken + `"},
			{"from_url": "https://a.example", "title": "preview title"}]}]`)},
	}))
	exports, err := archive.Discover(root)
	require.NoError(t, err)
	_, err = archive.Ingest(t.Context(), archiveDir, exports, archive.IngestOptions{Workspace: "test"})
	require.NoError(t, err)
	a, err := openArchive(archiveDir)
	require.NoError(t, err)
	defer a.Close()

	found, err := newArchiveSearch(a)(t.Context(), "forwarded", []string{"C1"}, 10)
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, "own text [token removed]", found[0].Text)
	assert.Equal(t, []postern.Quote{{User: "U2", Text: "forwarded text [token removed]"}}, found[0].Quotes)
	assert.Equal(t, 1, found[0].PreviewCount)
}
