package archive_test

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern/archive"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv("ARCHIVE_TEST_HANG"); dir != "" {
		hangWhileIngesting(dir)
	}
	goleak.VerifyTestMain(m)
}

var ctx = context.Background()

// exportFiles are an export: its paths and their contents.
type exportFiles map[string]string

const (
	channels = `[{"id":"C1","name":"general","members":["U1","U2"]},{"id":"C2","name":"books","members":["U1"]}]`
	users    = `[{"id":"U1","team_id":"T1","name":"ann","real_name":"Ann Ødegård","profile":{"display_name":"annie"}},{"id":"U2","team_id":"T1","name":"bo"}]`
	day      = "general/2024-01-01.json"
)

// newExport returns the usual lists, with records as one day in #general.
func newExport(records ...string) exportFiles {
	return exportFiles{"channels.json": channels, "users.json": users, day: "[" + strings.Join(records, ",\n") + "]"}
}

func messageJSON(ts, text string, more ...string) string {
	quoted, _ := json.Marshal(text)
	return `{` + strings.Join(append([]string{`"type":"message","user":"U1","ts":"` + ts + `","text":` + string(quoted)}, more...), ",") + `}`
}

func (f exportFiles) withFiles(more exportFiles) exportFiles {
	out := maps.Clone(f)
	maps.Copy(out, more)
	return out
}

func (f exportFiles) mapFiles(change func(name, content string) (string, string)) exportFiles {
	out := exportFiles{}
	for name, content := range f {
		name, content = change(name, content)
		out[name] = content
	}
	return out
}

func (f exportFiles) writeDirectory(t testing.TB, name string) archive.Source {
	dir := filepath.Join(t.TempDir(), name)
	for name, content := range f {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return archive.Local(dir)
}

func (f exportFiles) encodeZIP(t require.TestingT, more ...func(*zip.Writer)) []byte {
	var out bytes.Buffer
	z := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		w, err := z.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, NonUTF8: true})
		require.NoError(t, err)
		_, err = w.Write([]byte(f[name]))
		require.NoError(t, err)
	}
	for _, add := range more {
		add(z)
	}
	require.NoError(t, z.Close())
	return out.Bytes()
}

func newBytesSource(name string, data []byte) archive.Source {
	return archive.Source{Name: name, Fetch: func(_ context.Context, scratch string, _ archive.Limits) (string, error) {
		path := filepath.Join(scratch, "export.zip")
		return path, os.WriteFile(path, data, 0o600)
	}}
}

func (f exportFiles) writeZIP(t require.TestingT, name string) archive.Source {
	return newBytesSource(name, f.encodeZIP(t))
}

func ingestExports(t require.TestingT, dir string, sources ...archive.Source) *archive.IngestResult {
	result, err := archive.Ingest(ctx, dir, sources, archive.IngestOptions{Workspace: "acme"})
	require.NoError(t, err)
	return result
}

func openArchive(t testing.TB, path string) *archive.Archive {
	a, err := archive.Open(path, archive.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	return a
}

// buildArchive ingests, verifies and opens exports, which it names a.zip, b.zip and so on.
func buildArchive(t testing.TB, exports ...exportFiles) (*archive.Archive, *archive.IngestResult) {
	var sources []archive.Source
	for i, f := range exports {
		sources = append(sources, f.writeZIP(t, string(rune('a'+i))+".zip"))
	}
	dir := t.TempDir()
	result := ingestExports(t, dir, sources...)
	_, err := archive.Verify(ctx, dir)
	require.NoError(t, err)
	return openArchive(t, dir), result
}

func searchText(t require.TestingT, a *archive.Archive, q archive.Query) []archive.Message {
	found, err := a.Search(ctx, q)
	require.NoError(t, err)
	return found.Results
}

func getTexts(messages []archive.Message) []string {
	out := []string{}
	for _, m := range messages {
		out = append(out, m.Text)
	}
	return out
}

func searchTexts(t require.TestingT, a *archive.Archive, text string) []string {
	return getTexts(searchText(t, a, archive.Query{Text: text, Sort: archive.Oldest}))
}

func getVersions(t require.TestingT, a *archive.Archive, ts string) *archive.LookupResult {
	found, err := a.Message(ctx, archive.Lookup{ID: "archive://acme/C1/" + ts, Page: archive.Page{Limit: 100}, Audience: archive.Audience{Private: true}}, true)
	require.NoError(t, err)
	return found
}
