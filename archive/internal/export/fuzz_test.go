package export_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive/internal/export"
)

func newZIP(t require.TestingT, namesAndContents ...string) []byte {
	var out bytes.Buffer
	z := zip.NewWriter(&out)
	for i := 0; i < len(namesAndContents); i += 2 {
		if w, err := z.Create(namesAndContents[i]); err == nil {
			_, _ = w.Write([]byte(namesAndContents[i+1])) // a directory entry accepts no data
		}
	}
	require.NoError(t, z.Close())
	return out.Bytes()
}

// checkZIP reads all of an export, which may be rejected at any step.
func checkZIP(t *testing.T, data []byte, includeUnlisted bool) {
	const maxBytes = 1 << 16
	path := filepath.Join(t.TempDir(), "a.zip")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	e, err := export.Open(t.Context(), "a.zip", path, export.Limits{ArchiveBytes: 1 << 20, Entries: 100, EntryBytes: maxBytes, JSONBytes: maxBytes,
		NewError: func(flag string, _ int64) error { return errors.New(flag) }})
	if err != nil {
		return
	}
	defer e.Close()
	e.IncludesUnlisted = includeUnlisted
	layout, err := e.ReadLayout(t.Context())
	if err != nil {
		return
	}
	listed := map[string]bool{"": !includeUnlisted}
	for _, c := range layout.Conversations {
		require.NotEmpty(t, c.ID)
		listed[c.ID] = true
	}
	var reader export.FileReader
	for _, day := range layout.Days {
		assert.True(t, fs.ValidPath(day.Path) && listed[day.ConversationID], day.Path)
		deflated, _ := day.ReadDeflated()
		read, _ := reader.Read(day.File, deflated)
		content := read.Data
		assert.LessOrEqual(t, len(content), 2*maxBytes)
	}
}

func FuzzZIP(f *testing.F) {
	f.Add(newZIP(f, "channels.json", `[{"id":"C1","name":"a"}]`, "a/2024-01-01.json", `[{"ts":"1"}]`))
	f.Fuzz(func(t *testing.T, data []byte) { checkZIP(t, data, false) })
}

func FuzzLayout(f *testing.F) {
	f.Add(`[{"id":"C1","name":"a"}]`, `[{"id":"U1","team_id":"T1"}]`, "a/2024-01-01.json", false)
	f.Add("\xff\xfe[\x00]\x00", `[]`, `teams\x\b.json`, true)
	f.Fuzz(func(t *testing.T, channels, users, path string, includeUnlisted bool) {
		checkZIP(t, newZIP(t, "channels.json", channels, "users.json", users, path, "[]"), includeUnlisted)
	})
}
