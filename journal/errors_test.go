package journal

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readLastError(path string, q Query) (err error) {
	for _, err = range Read(ctx, path, q) {
	}
	return err
}

// replaceWithDirectory makes every read of path fail, also for root.
func replaceWithDirectory(t *testing.T, path string) {
	require.NoError(t, os.RemoveAll(path))
	require.NoError(t, os.Mkdir(path, 0o700))
}

// createSegments writes the segments 1 and 2 (with the entry a), and the active file from line 5 (with b).
func createSegments(t *testing.T) (journalPath, *Writer) {
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	appendEntries(t, w, "a")
	appendEntries(t, w, "b")
	return journalPath(path), w
}

func TestEveryFailedDiskOperationIsReported(t *testing.T) {
	for name, operation := range map[string]func(*Writer, journalPath, diskHook) error{
		"create": func(_ *Writer, p journalPath, d diskHook) error {
			return openAndClose(filepath.Join(p.getDir(), "new.jsonl"), Options{disk: d})
		},
		"append":     func(w *Writer, _ journalPath, _ diskHook) error { return w.Append(ctx, Entry{Kind: "test"}) },
		"rotate key": func(w *Writer, _ journalPath, _ diskHook) error { _, err := w.RotateKey(); return err },
		"checkpoint": func(w *Writer, _ journalPath, _ diskHook) error { _, err := w.Checkpoint(); return err },
		"export": func(w *Writer, _ journalPath, _ diskHook) error {
			return w.Export(ctx, io.Discard, time.Time{}, time.Time{})
		},
		"compress": func(w *Writer, p journalPath, d diskHook) error {
			err := w.Append(ctx, Entry{Kind: "test"})
			_, compressErr := p.compressSegments(ctx, d)
			return cmp.Or(err, compressErr)
		},
		"restore newline": func(_ *Writer, p journalPath, d diskHook) error {
			writeFile(t, string(p), bytes.TrimSpace(readFile(t, string(p))))
			return openAndClose(string(p), Options{disk: d})
		},
		"move tail": func(_ *Writer, p journalPath, d diskHook) error {
			writeFile(t, string(p), readFile(t, string(p)), []byte("torn"))
			return openAndClose(string(p), Options{disk: d})
		},
	} {
		for failingIndex := 0; ; failingIndex++ {
			path, remaining := newPath(t), -1
			disk := func(string, string) error {
				if remaining--; remaining == -1 {
					return assert.AnError
				}
				return nil
			}
			w := openWriter(t, path, Options{SegmentSize: 1, disk: disk})
			remaining = failingIndex
			err := operation(w, journalPath(path), disk)
			if remaining >= 0 {
				require.NoError(t, err, name)
				break
			}
			require.ErrorIs(t, err, assert.AnError, "%s, operation %d", name, failingIndex)
			temporaryFiles, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "*.tmp"))
			require.Empty(t, temporaryFiles, name)
		}
	}
}

func openAndClose(path string, opts Options) error {
	w, err := Open(path, opts)
	if err != nil {
		return err
	}
	return w.Close()
}

func TestReadersReportAMissingOrUnreadableFile(t *testing.T) {
	for name, read := range map[string]func(path string) error{
		"Read": func(path string) error { return readLastError(path, Query{}) },
		"Follow": func(path string) (err error) {
			for _, err = range Follow(ctx, path, Query{Limit: 1}) {
			}
			return err
		},
		"SeqAt":    func(path string) error { _, err := SeqAt(ctx, path, time.Time{}); return err },
		"Compress": func(path string) error { _, err := Compress(ctx, path); return err },
		"Verify": func(path string) error {
			_, err := Verify(ctx, path, VerifyOptions{Key: publicOf(seededKey(1))})
			return err
		},
	} {
		path := newPath(t)
		err := read(path)
		assert.ErrorIs(t, err, fs.ErrNotExist, name)
		assert.ErrorContains(t, err, path+":", name)
		appendEntries(t, openWriter(t, path, Options{SegmentSize: 1}), "a")
		replaceWithDirectory(t, journalPath(path).segmentPath(1))
		assert.ErrorContains(t, read(path), "not a regular file", name)
	}
}

func TestOpenReportsAnUnusableFile(t *testing.T) {
	for _, name := range []string{"journal.jsonl", "journal.pub", "journal.key", "journal.key.tmp", "journal.tail-1.new"} {
		path := newPath(t)
		replaceWithDirectory(t, filepath.Join(filepath.Dir(path), name))
		assert.ErrorContains(t, openAndClose(path, Options{}), name)
	}
	file := newPath(t)
	writeFile(t, file)
	assert.ErrorContains(t, openAndClose(filepath.Join(file, "journal.jsonl"), Options{}), "mkdir")
}

func TestCheckpointAndExportNameTheFileToRestore(t *testing.T) {
	for expected, damage := range map[string]func(journalPath, *Writer){
		"the first public key": func(p journalPath, _ *Writer) { require.NoError(t, os.Remove(p.publicKeyPath())) },
		"no key rotation records": func(p journalPath, _ *Writer) {
			writeFile(t, p.publicKeyPath(), []byte(FormatPublicKey(publicOf(seededKey(1)))))
		},
		"journal.handovers": func(p journalPath, _ *Writer) { replaceWithDirectory(t, p.rotationsPath()) },
		"closed":            func(_ journalPath, w *Writer) { require.NoError(t, w.Close()) },
		"not a regular file": func(p journalPath, w *Writer) {
			rotateKey(t, w)
			require.NoError(t, os.Remove(p.rotationsPath()))
			replaceWithDirectory(t, p.segmentPath(1))
		},
	} {
		path, w := createSegments(t)
		damage(path, w)
		_, err := w.Checkpoint()
		assert.ErrorContains(t, err, expected)
		assert.ErrorContains(t, w.Export(ctx, io.Discard, time.Time{}, time.Time{}), expected)
	}
}

func TestExportFailsRatherThanOmitALine(t *testing.T) {
	path, w := createSegments(t)
	replaceWithDirectory(t, path.segmentPath(2))
	assert.ErrorContains(t, w.Export(ctx, io.Discard, time.Time{}, time.Time{}), "not a regular file")
	require.NoError(t, os.Remove(path.segmentPath(2)))
	assert.ErrorContains(t, w.Export(ctx, io.Discard, time.Time{}, time.Time{}), "line 2 is missing")
	replaceWithDirectory(t, path.segmentPath(1))
	assert.ErrorContains(t, w.Export(ctx, io.Discard, time.Time{}, time.Time{}), "not a regular file")
}

func TestRotationNeverOverwritesASegment(t *testing.T) {
	for _, extension := range []string{"", zstdExt} {
		path, w := createSegments(t)
		writeFile(t, path.segmentPath(5)+extension, []byte("kept"))
		assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test"}), ErrDamaged)
		assert.Equal(t, "kept", string(readFile(t, path.segmentPath(5)+extension)))
	}
}

func TestWriterRejectsALongerFileWithAnotherHistory(t *testing.T) {
	for name, replace := range map[string]func(from, to string){
		"overwritten": func(from, to string) { writeFile(t, to, readFile(t, from)) },
		"renamed":     func(from, to string) { require.NoError(t, os.Rename(from, to)) },
	} {
		path, otherPath, opts := newPath(t), newPath(t), Options{Keys: Signers(seededKey(1))}
		w, other := openWriter(t, path, opts), openWriter(t, otherPath, opts)
		appendEntries(t, w, "a")
		appendEntries(t, other, "b", "c")
		require.NoError(t, other.Close())
		replace(otherPath, path)
		assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test"}), ErrDamaged, name)
	}
}

func TestCompressSkipsOtherFilesAndObeysItsContext(t *testing.T) {
	path, _ := createSegments(t)
	for _, name := range []string{path.trimExtension() + "-1.jsonl", path.trimExtension() + "-copy.jsonl", path.segmentPath(0)} {
		writeFile(t, name, []byte("other"))
	}
	cancelled, cancel := context.WithCancel(ctx)
	defer cancel()
	files, err := path.compressSegments(cancelled, func(string, string) error { cancel(); return nil })
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{path.segmentPath(1) + zstdExt}, files)
	files, err = Compress(ctx, string(path))
	require.NoError(t, err)
	assert.Equal(t, []string{path.segmentPath(2) + zstdExt}, files)
	assert.Equal(t, []string{"a", "b"}, readIDs(t, string(path)))
	assert.Equal(t, []string{"a"}, readIDs(t, files[0]), "a compressed segment can be read alone")
}

func TestMalformedLineIsRejectedWithItsCause(t *testing.T) {
	path, lines, _ := createSample(t)
	entry := string(lines[1])
	const member = "malformed member"
	for text, expected := range map[string]string{
		"\n":              "an empty line",
		"\ufeff" + entry:  "byte order mark",
		"{}\n":            "not a line of a signed journal",
		`{"seq":1` + "\n": "not valid JSON",
		strings.Replace(entry, `"id":"a"`, `"id":""`, 1):               member,
		strings.Replace(entry, `"seq":2`, `"seq":0`, 1):                member,
		strings.Replace(entry, `"seq":2`, `"seq":`, 1):                 "not valid JSON",
		strings.Replace(entry, `"seq":2`, `"seq":1000000000000000`, 1): member,
		strings.Replace(entry, `"seq":2`, `"seq":100000000000000`, 1):  "where 2 belongs",
		strings.Repeat("a", MaxLine):                                   "longer than the limit",
	} {
		writeFile(t, path, lines[0], []byte(text))
		assert.ErrorContains(t, requireVerifyError(t, path, VerifyOptions{}), expected, "%.200s", text)
	}
}

func TestVerifyDistinguishesTheKindsOfDamagedEnd(t *testing.T) {
	path, lines, _ := createSample(t)
	seal := bytes.TrimSpace(lines[3])
	for _, c := range []struct {
		lines    [][]byte
		line     uint64
		expected string
	}{
		{[][]byte{lines[0], []byte("torn")}, 2, "does not end with a newline"},
		{[][]byte{lines[0], lines[1], lines[2], seal}, 4, "does not end with a newline"},
		{[][]byte{lines[0], lines[1], lines[2], seal, []byte("x")}, 4, "does not end with a newline"},
		{[][]byte{lines[0], lines[1], bytes.TrimSpace(lines[2])}, 2, "no seal follows"},
		{[][]byte{lines[0], bytes.Replace(lines[1], []byte(`"a"`), []byte(`"x"`), 1), lines[2]}, 3, "does not hold the hash"},
		{[][]byte{bytes.Replace(lines[0], []byte(`"data":{"key"`), []byte(`"data":{"key":1,"other"`), 1)}, 1, "names no key"},
	} {
		writeFile(t, path, c.lines...)
		bad := requireVerifyError(t, path, VerifyOptions{})
		assert.Equal(t, c.line, bad.Line, c.expected)
		assert.ErrorContains(t, bad, c.expected)
		assert.NotContains(t, bad.Error(), "after number 0")
	}
}

func TestVerifyRejectsARenamedOrCorruptSegment(t *testing.T) {
	path, _ := createSegments(t)
	require.NoError(t, os.Rename(path.segmentPath(2), path.segmentPath(3)))
	assert.ErrorContains(t, requireVerifyError(t, string(path), VerifyOptions{}), "not the one in the file's name")
	require.NoError(t, os.Rename(path.segmentPath(3), path.segmentPath(2)+zstdExt))
	assert.ErrorContains(t, requireVerifyError(t, string(path), VerifyOptions{}), "cannot be read")
	for _, q := range []Query{{}, {Backward: true}} {
		assert.ErrorContains(t, readLastError(string(path), q), path.segmentPath(2)+zstdExt)
	}
}

func TestReadRejectsADamagedEnd(t *testing.T) {
	path, lines, _ := createSample(t)
	for expected, text := range map[string][][]byte{
		"it holds no seal":     {lines[1]},
		"runs into other text": append(slices.Clone(lines[:3]), bytes.TrimSpace(lines[3]), []byte("x")),
		"no valid time":        {lines[0], bytes.Replace(lines[1], []byte(`"time":"2`), []byte(`"time":"x`), 1), lines[3]},
	} {
		writeFile(t, path, text...)
		assert.ErrorContains(t, readLastError(path, Query{}), expected)
	}
	writeFile(t, path, lines[0], bytes.Replace(lines[1], []byte(`"v":1`), []byte(`"v":2`), 1))
	_, err := SeqAt(ctx, path, time.Now().Add(time.Hour))
	assert.ErrorIs(t, err, ErrVersion)
	assert.NotErrorIs(t, err, ErrDamaged)
}
