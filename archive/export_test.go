package archive_test

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/testutil/testenv"
)

func TestExportVariantsProduceSameArchive(t *testing.T) {
	clean := exportFiles{"channels.json": `[{"id":"C1","name":"café"}]`, "users.json": users, "café/2024-01-01.json": "[\n" + messageJSON("1.0", "héllo <@U2>") + "\n]"}
	names := func(change func(string) string) exportFiles {
		return clean.mapFiles(func(name, content string) (string, string) { return change(name), content })
	}
	contents := func(change func(string) string) exportFiles {
		return clean.mapFiles(func(name, content string) (string, string) { return name, change(content) })
	}
	code := func(f func(string) (string, error)) func(string) string {
		return func(text string) string { text, _ = f(text); return text }
	}
	summary := func(t *testing.T, source archive.Source) []any {
		dir := t.TempDir()
		result := ingestExports(t, dir, source)
		m := getVersions(t, openArchive(t, dir), "1.0").Message
		return []any{result.Counts, result.Warnings, m.ID, m.Channel, m.Author, m.Text, m.Citation.PayloadSHA256}
	}
	expected := summary(t, clean.writeDirectory(t, "data"))
	for name, f := range map[string]exportFiles{
		"clean": clean,
		"Mac": names(func(n string) string { return "My Export/" + norm.NFD.String(n) }).withFiles(exportFiles{"My Export/.DS_Store": "x",
			"__MACOSX/My Export/._channels.json": "x", "__MACOSX/channels.json": "x", "My Export/café/._2024-01-01.json": "x"}),
		"unpacked by Windows": names(code(charmap.CodePage437.NewDecoder().String)),
		"upper case":          names(strings.ToUpper),
		"BOM and CRLF":        contents(func(c string) string { return "\ufeff" + strings.ReplaceAll(c, "\n", "\r\n") }),
		"stray spaces":        contents(strings.NewReplacer(`"café"`, `"café "`, `"C1"`, `" C1"`).Replace),
		"UTF-16":              contents(code(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String)),
		"other files": clean.withFiles(exportFiles{"canvases.json": `[{"id":"F1"}]`, "integration_logs.json": `{`, "café/canvas_in_the_conversation.json": `{}`,
			"__uploads/F1/channels.json": "x", "café/attachments/channels.json": "x", "café/attachments/2024-01-01.json": "x", "notes.txt": "x"}),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, expected, summary(t, f.writeDirectory(t, "data")))
			assert.Equal(t, expected, summary(t, f.writeZIP(t, "a.zip")))
		})
	}
	for _, change := range []func(string) string{
		func(n string) string { return `Export\` + strings.ReplaceAll(n, "/", `\`) },
		func(n string) string { return "./" + n },
		code(charmap.CodePage437.NewEncoder().String),
	} {
		assert.Equal(t, expected, summary(t, names(change).writeZIP(t, "a.zip")))
	}
	t.Run("ZIP64", func(t *testing.T) {
		dir, _ := clean.writeDirectory(t, "data").Fetch(ctx, "", archive.Limits{})
		zip64 := exec.Command(testenv.Program(t, "zip"), "-qr0", "-fz", "../a.zip", ".")
		zip64.Dir = dir
		require.NoError(t, zip64.Run())
		assert.Equal(t, expected, summary(t, archive.Local(filepath.Join(dir, "../a.zip"))))
	})
}

func TestInvalidExportsAreRejectedWithoutChanges(t *testing.T) {
	good, dir := newExport(messageJSON("1.0", "hello")), t.TempDir()
	before := ingestExports(t, dir, good.writeZIP(t, "good.zip"))
	entry := func(change func(*zip.FileHeader)) []byte {
		return good.encodeZIP(t, func(z *zip.Writer) {
			body := []byte("[     ]")
			h := &zip.FileHeader{Name: "general/2024-01-02.json", CRC32: crc32.ChecksumIEEE(body), CompressedSize64: 7, UncompressedSize64: 7}
			change(h)
			w, err := z.CreateRaw(h)
			require.NoError(t, err)
			_, err = w.Write(body)
			require.NoError(t, err)
		})
	}
	named := func(name string) []byte { return entry(func(h *zip.FileHeader) { h.Name = name }) }
	whole := good.encodeZIP(t)
	for _, c := range []struct {
		expected string
		zip      []byte
		limits   archive.Limits
	}{
		{expected: "is encrypted", zip: entry(func(h *zip.FileHeader) { h.Flags |= 1 })},
		{expected: "is a link", zip: entry(func(h *zip.FileHeader) { h.SetMode(fs.ModeSymlink) })},
		{expected: "CRC mismatch", zip: entry(func(h *zip.FileHeader) { h.CRC32 = 0 })},
		{expected: "not the size that the ZIP declares", zip: entry(func(h *zip.FileHeader) { h.UncompressedSize64 = 2 })},
		{expected: "method 9", zip: entry(func(h *zip.FileHeader) { h.Method = 9 })},
		{expected: "download it again", zip: entry(func(h *zip.FileHeader) { h.Method = zip.Deflate; h.Name = "groups.json" })},
		{expected: "unsafe path", zip: named("../x.json")}, {expected: "unsafe path", zip: named("/x.json")},
		{expected: "unsafe path", zip: named(`C:\x.json`)}, {expected: "unsafe path", zip: named(`a\..\..\x.txt`)},
		{expected: "duplicate path", zip: named(`general\2024-01-01.json`)},
		{expected: "several export roots (., old)", zip: named("old/channels.json")},
		{expected: "no channels.json", zip: exportFiles{"a.txt": ""}.encodeZIP(t)},
		{expected: "channels.json is not a list", zip: good.withFiles(exportFiles{"channels.json": "{}"}).encodeZIP(t)},
		{expected: "has no id", zip: good.withFiles(exportFiles{"channels.json": "[{}]"}).encodeZIP(t)},
		{expected: "truncated", zip: whole[:len(whole)/2]},
		{expected: "another workspace (T2, not T1)", zip: good.withFiles(exportFiles{"users.json": `[{"id":"U1","team_id":"T2"}]`}).encodeZIP(t)},
		{expected: "--zip-max-archive-bytes", zip: whole, limits: archive.Limits{ArchiveBytes: int64(len(whole)) - 1}},
		{expected: "--zip-max-entries", zip: whole, limits: archive.Limits{Entries: 2}},
		{expected: "--zip-max-entry-bytes", zip: whole, limits: archive.Limits{EntryBytes: 100}},
		{expected: "--zip-max-json-bytes", zip: whole, limits: archive.Limits{JSONBytes: 200}},
	} {
		for _, add := range []bool{false, true} {
			_, err := archive.Ingest(ctx, dir, []archive.Source{newBytesSource("bad.zip", c.zip)}, archive.IngestOptions{Limits: c.limits, Add: add})
			assert.ErrorContains(t, err, c.expected)
			assert.ErrorContains(t, err, "bad.zip: ")
		}
	}
	linked := good.writeDirectory(t, "data")
	path, _ := linked.Fetch(ctx, "", archive.Limits{})
	require.NoError(t, os.Symlink("channels.json", filepath.Join(path, "groups.json")))
	_, err := archive.Ingest(ctx, dir, []archive.Source{linked}, archive.IngestOptions{})
	assert.ErrorContains(t, err, "groups.json is a link")

	all, err := archive.Generations(dir)
	require.NoError(t, err)
	assert.Len(t, all, 1)
	current, err := archive.Verify(ctx, dir)
	require.NoError(t, err)
	assert.Equal(t, before.SHA256, current.SHA256)
	assert.NoDirExists(t, filepath.Join(dir, ".staging"))
}

func TestDisjointExportWithoutTeamIDsIsRejected(t *testing.T) {
	one := exportFiles{"channels.json": `[{"id":"C1"}]`, "users.json": `[{"id":"U1"}]`}.writeZIP(t, "one")
	other, dir := exportFiles{"channels.json": `[{"id":"C2"}]`, "users.json": `[{"id":"U2"}]`}.writeZIP(t, "other"), t.TempDir()
	_, err := archive.Ingest(ctx, dir, []archive.Source{one, other}, archive.IngestOptions{})
	assert.ErrorContains(t, err, "other: it is from another workspace")
}

func TestDiscoveryIsInNaturalOrder(t *testing.T) {
	root, _ := exportFiles{"data-10/x": "", "data-9/x": "", "data-9b.ZIP": "", "data-file": "", "other/x": "", "._a.zip": "", "2024-06-01.zip": ""}.writeDirectory(t, "root").Fetch(ctx, "", archive.Limits{})
	sources, err := archive.Discover(root)
	require.NoError(t, err)
	var names []string
	for _, s := range sources {
		names = append(names, s.Name)
	}
	assert.Equal(t, []string{"2024-06-01.zip", "data-9", "data-9b.ZIP", "data-10"}, names)
	_, err = archive.Discover(t.TempDir())
	assert.ErrorContains(t, err, "no data-* directory")
}

func TestDefaultExportNamesSortByEndDate(t *testing.T) {
	expected := []string{"Acme Slack export Mar 3 2019 - Sep 9 2023.zip", "Acme Slack export Jan 1 2020 - Feb 10 2024.zip", "Acme Slack export Apr 1 2024 - Dec 2 2024.zip"}
	assert.Equal(t, expected, archive.ExportNames([]string{expected[2], expected[0], expected[1]}))
}

func TestRealExportsAgreeWithAnIndependentCount(t *testing.T) {
	for name, expectedCount := range map[string]int{"slack-2016.zip": 158, "slackdump-2025.zip": 16} {
		path := testenv.Data(t, "exports/"+name)
		z, err := zip.OpenReader(path)
		require.NoError(t, err)
		defer z.Close()
		dir := t.TempDir()
		result, a := ingestExports(t, dir, archive.Local(path)), openArchive(t, dir)
		_, err = archive.Verify(ctx, dir)
		require.NoError(t, err)
		days, err := fs.Glob(z, "*/2*.json")
		require.NoError(t, err)
		var count, tombstones int
		for _, day := range days {
			data, err := fs.ReadFile(z, day)
			require.NoError(t, err)
			var records []struct{ TS, Subtype, Text string }
			require.NoError(t, json.Unmarshal(data, &records))
			tombstones += bytes.Count(data, []byte(`"tombstone"`))
			for i, r := range records {
				count++
				text, _, _ := strings.Cut(strings.NewReplacer("&", "<").Replace(r.Text), "<")
				if text = text[:min(len(text), 100)]; strings.TrimSpace(text) == "" || r.Subtype == "tombstone" {
					continue
				}
				var cited []any
				for _, m := range searchText(t, a, archive.Query{Text: strings.ToValidUTF8(text, ""), Mode: archive.Exact, Page: archive.Page{Limit: 100}}) {
					cited = append(cited, []any{m.TS, m.Citation.File, m.Citation.Index})
				}
				assert.Contains(t, cited, []any{r.TS, day, i})
			}
		}
		assert.Equal(t, expectedCount, count)
		assert.Equal(t, archive.Counts{Exports: 1, Files: len(days), Observations: count, Messages: count, Deleted: tombstones}, result.Counts)
	}
	_, err := archive.Ingest(ctx, t.TempDir(), []archive.Source{archive.Local(testenv.Data(t, "exports/slack-2016.zip")),
		archive.Local(testenv.Data(t, "exports/slackdump-2025.zip"))}, archive.IngestOptions{})
	assert.ErrorContains(t, err, "another workspace")
}

func TestBotTextRepeatedAsRichTextAppearsOnce(t *testing.T) {
	const text = "Build failed\n&gt; disk full\n```df -h```"
	a, _ := buildArchive(t, newExport(messageJSON("1", text, `"bot_id":"B1","blocks":[{"type":"rich_text","elements":[
		{"type":"rich_text_section","elements":[{"type":"text","text":"Build failed\n"}]},
		{"type":"rich_text_quote","elements":[{"type":"text","text":"disk full"}]},
		{"type":"rich_text_preformatted","elements":[{"type":"text","text":"df -h"}]}]}]`)))
	assert.Equal(t, []string{"Build failed\n> disk full\n```df -h```"}, searchTexts(t, a, "disk"))
}

func TestUnlistedDirectoriesAreNamedOnceAndCanBeIngestedAsPrivate(t *testing.T) {
	f := newExport(messageJSON("1", "said publicly"))
	var expected []string
	for i := range 25 {
		for day := range 7 {
			f[fmt.Sprintf("dir%02d/2024-01-0%d.json", i, day+1)] = "[" + messageJSON(fmt.Sprint(day), "said privately") + "]"
		}
		expected = append(expected, fmt.Sprintf("dir%02d/ is in no conversation list: rejected records 7, files 7; --include-unlisted ingests it as private", i))
	}
	dir, sources := t.TempDir(), []archive.Source{f.writeZIP(t, "a.zip")}
	assert.Equal(t, expected, ingestExports(t, dir, sources...).Warnings)
	a := openArchive(t, dir)
	status, err := a.Status(ctx, archive.Audience{})
	require.NoError(t, err)
	assert.Equal(t, []any{0, 1}, []any{len(status.Warnings), status.Sources[0].Files})

	result, err := archive.Ingest(ctx, dir, sources, archive.IngestOptions{IncludeUnlisted: true})
	require.NoError(t, err)
	assert.Empty(t, result.Warnings)
	assert.Equal(t, 1+25*7, result.Counts.Messages)
	assert.Equal(t, []string{"said publicly"}, searchTexts(t, a, "said"))
	assert.Empty(t, searchText(t, a, archive.Query{Text: "privately", Audience: archive.Audience{Person: "U1", Private: true}}))
	hits := searchText(t, a, archive.Query{Text: "said", Channel: "dir03", Audience: archive.Audience{Private: true}})
	require.Len(t, hits, 7)
	_, err = a.Thread(ctx, archive.Lookup{ID: hits[0].Citation.URI, Audience: archive.Audience{Private: true}})
	assert.NoError(t, err)
	_, err = archive.Verify(ctx, dir)
	assert.NoError(t, err)
}

func TestEveryJSONFileIsReadOrNamed(t *testing.T) {
	f := newExport().withFiles(exportFiles{
		"general/messages.json": "[" + messageJSON("1", "undated") + "]", "general/x.json": `{"messages":[]}`, "general/canvas_in_the_conversation.json": "{}",
		"canvases.json": "[]", "general/attachments/upload.json": "{}", "__uploads/F1/data.json": "{}", "general/deeper/a.json": "[]", "other/b.json": "[]", ".hidden.json": "[]",
	})
	for _, source := range []archive.Source{f.writeZIP(t, "a"), f.writeDirectory(t, "a")} {
		dir := t.TempDir()
		result := ingestExports(t, dir, source)
		assert.Equal(t, []string{"undated"}, searchTexts(t, openArchive(t, dir), "undated"))
		assert.Equal(t, []string{"a: general/x.json: 1 rejected (the whole file: it is not a JSON array)"}, result.Warnings)
		assert.Equal(t, []string{"a: .hidden.json, canvases.json", "a: F1/data.json in __uploads/", "a: canvas_in_the_conversation.json in general/",
			"a: upload.json in general/attachments/", "a: a.json in general/deeper/", "a: b.json in other/"}, result.Skipped)
	}
}

func TestZIPEntriesAreStoredInAnyEncoding(t *testing.T) {
	content := "[" + messageJSON("1.0", "hello") + "]"
	var stream bytes.Buffer
	w, err := flate.NewWriter(&stream, flate.BestSpeed)
	require.NoError(t, err)
	_, err = w.Write([]byte(content))
	require.NoError(t, errors.Join(err, w.Flush()))
	unterminated := bytes.Clone(stream.Bytes())
	require.NoError(t, w.Close())
	for name, raw := range map[string][]byte{"exact": stream.Bytes(), "unterminated": unterminated, "padded": slices.Concat(stream.Bytes(), make([]byte, 2000))} {
		dir := t.TempDir()
		ingestExports(t, dir, newBytesSource("a.zip", exportFiles{"channels.json": channels}.encodeZIP(t, func(z *zip.Writer) {
			entry, err := z.CreateRaw(&zip.FileHeader{Name: day, Method: zip.Deflate, CRC32: crc32.ChecksumIEEE([]byte(content)),
				CompressedSize64: uint64(len(raw)), UncompressedSize64: uint64(len(content))})
			require.NoError(t, err)
			_, err = entry.Write(raw)
			require.NoError(t, err)
		})))
		assert.Equal(t, "hello", getVersions(t, openArchive(t, dir), "1.0").Observations[0].Text, name)
	}
}
