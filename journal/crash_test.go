package journal

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A powerFailure observes every operation in a directory, and records what the disk could hold if
// power failed at that point: the names as of the last directory sync or the current ones, and of
// each file the synced bytes and a prefix of the rest.
type powerFailure struct {
	t       require.TestingT
	random  *rand.Rand
	dir     string
	files   map[string]*inode // by present name
	durable map[string]*inode
	acked   []string
	images  []image
}

type inode struct{ synced, cached []byte }

type image struct {
	step  string
	files map[string][]byte
	acked []string
}

func (p *powerFailure) interceptOperation(op, path string) error {
	p.scanDir()
	img := image{op + " " + filepath.Base(path), map[string][]byte{}, slices.Clone(p.acked)}
	names := []map[string]*inode{p.files, p.durable}[p.random.IntN(2)]
	for _, name := range slices.Sorted(maps.Keys(names)) {
		n := names[name]
		img.files[name] = n.synced
		if bytes.HasPrefix(n.cached, n.synced) && len(n.cached) > len(n.synced) {
			unsynced := len(n.cached) - len(n.synced)
			lost := []int{0, 1, unsynced, p.random.IntN(unsynced)}[p.random.IntN(4)]
			img.files[name] = n.cached[:len(n.cached)-lost]
		}
	}
	p.images = append(p.images, img)
	switch op {
	case "sync":
		n := p.files[filepath.Base(path)]
		n.synced = n.cached
	case "syncdir":
		p.durable = maps.Clone(p.files)
	}
	return nil
}

// scanDir updates files from the directory. One operation renames at most one file.
func (p *powerFailure) scanDir() {
	now := readDir(p.t, p.dir)
	var gone *inode
	for name, n := range p.files {
		if _, ok := now[name]; !ok {
			gone = n
			delete(p.files, name)
		}
	}
	for name, text := range now {
		n := p.files[name]
		if gone != nil && bytes.Equal(gone.cached, text) && (n == nil || !bytes.Equal(n.cached, text)) {
			n = gone
		} else if n == nil {
			n = new(inode)
		}
		n.cached, p.files[name] = text, n
	}
}

func readDir(t require.TestingT, dir string) map[string][]byte {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, e := range entries {
		files[e.Name()] = readFile(t, filepath.Join(dir, e.Name()))
	}
	return files
}

// requireRecovers opens the files that a crash left, and checks every guarantee.
func requireRecovers(t require.TestingT, path string, acked []string, step string) {
	w, err := Open(path, Options{})
	require.NoError(t, err, step)
	defer w.Close()
	appendEntries(t, w, "after")
	_, err = Verify(ctx, path, VerifyOptions{Checkpoints: [][]byte{checkpointOf(t, w)}})
	require.NoError(t, err, step)
	require.Subset(t, readIDs(t, path), acked, step)
	var journaled []byte
	for _, r := range readRecords(t, path, Query{Kinds: []string{KindRecovered}}) {
		journaled = append(journaled, r.Data...)
	}
	tails, _ := journalPath(path).listSiblings(tailInfix)
	for _, tail := range tails {
		if !strings.HasSuffix(tail, ".tmp") {
			require.Contains(t, string(journaled), filepath.Base(tail)+`"`, step)
		}
	}
}

// runLifecycle performs a first start, appends, segment rotation, key rotation, recovery and
// compression, until one fails.
func runLifecycle(path string, d diskHook, ack func(id string)) error {
	opts := Options{SegmentSize: 1200, disk: d}
	w, err := Open(path, opts)
	if err != nil {
		return err
	}
	defer func() { _ = w.Close() }()
	for _, id := range []string{"a", "b", "c", "d"} {
		if err := w.Append(ctx, Entry{Kind: "test", ID: id}, Entry{Kind: "more"}); err != nil {
			return err
		}
		ack(id)
		switch id {
		case "a":
			_, err = w.RotateKey()
		case "b":
			var f *os.File
			if f, err = os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0); err == nil {
				_, err = f.WriteString(`{"kind":"torn`)
				err = errors.Join(err, f.Close())
			}
		case "c":
			_, err = journalPath(path).compressSegments(ctx, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestPowerFailureAtAnyStepLosesNothingAcknowledged(t *testing.T) {
	root := t.TempDir()
	withChecks(t, 4)
	rapid.Check(t, func(rt *rapid.T) {
		dir, _ := os.MkdirTemp(root, "")
		p := &powerFailure{t: rt, random: rand.New(rand.NewPCG(rapid.Uint64().Draw(rt, "seed"), 0)), dir: dir, files: map[string]*inode{}}
		require.NoError(rt, runLifecycle(filepath.Join(dir, "journal.jsonl"), p.interceptOperation, func(id string) { p.acked = append(p.acked, id) }))
		require.NoError(rt, p.interceptOperation("end", dir))
		require.Greater(rt, len(p.images), 40)
		for i := range p.images {
			after, _ := os.MkdirTemp(root, "")
			for name, text := range p.images[i].files {
				writeFile(rt, filepath.Join(after, name), text)
			}
			requireRecovers(rt, filepath.Join(after, "journal.jsonl"), p.images[i].acked, fmt.Sprint("before step ", i, " ", p.images[i].step))
		}
	})
}

func TestAFailureAtAnyStepLosesNothingAcknowledged(t *testing.T) {
	for failAt, done := 0, false; !done; failAt++ {
		path, steps := newPath(t), 0
		var acked []string
		err := runLifecycle(path, func(string, string) error {
			if steps++; steps > failAt {
				return fs.ErrPermission
			}
			return nil
		}, func(id string) { acked = append(acked, id) })
		done = steps <= failAt
		require.Equal(t, done, err == nil, "step %d: %v", failAt, err)
		requireRecovers(t, path, acked, fmt.Sprint("step ", failAt))
	}
}

func TestUnsealedTailIsMovedAndNeverSigned(t *testing.T) {
	path := newPath(t)
	running := openWriter(t, path, Options{})
	appendEntries(t, running, "a")
	forged := func() []byte {
		h := running.chain.head
		d, _ := encodeUserEntry(Entry{Kind: "test", ID: "forged"})
		return h.appendEntry(nil, d, formatTime(running.chain.now()), nil)
	}
	for i, tail := range []func() []byte{
		forged,
		func() []byte { return forged()[:30] },
		func() []byte { return []byte("junk\n\nmore junk\n") },
		func() []byte { return make([]byte, 5000) },
		func() []byte { return bytes.Repeat([]byte("x"), 3*MaxLine) },
	} {
		text := tail()
		writeFile(t, path, readFile(t, path), text)
		assert.NotContains(t, readIDs(t, path), "forged", "readers stop at the last seal")
		if i%2 == 1 {
			openWriter(t, path, Options{})
		}
		appendEntries(t, running, "next")
		requireVerified(t, path)
		assert.NotContains(t, readIDs(t, path), "forged")
		found := readRecords(t, path, Query{Kinds: []string{KindRecovered}})
		require.Len(t, found, i+1)
		var r Recovery
		require.NoError(t, found[i].Decode(&r))
		assert.Equal(t, text, readFile(t, filepath.Join(filepath.Dir(path), r.File)))
		assert.EqualValues(t, len(text), r.Bytes)
	}
}

func TestCommitWithUnwrittenSectorIsMovedToTailFile(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a")
	acked := len(readFile(t, path))
	appendEntries(t, w, slices.Repeat([]string{"unacknowledged"}, 10)...)
	text := readFile(t, path)
	clear(text[acked : (acked/512+2)*512])
	writeFile(t, path, text)
	requireRecovers(t, path, []string{"a"}, "")
	assert.Equal(t, []string{"a", "after"}, readIDs(t, path))
}

func TestOpenNeverTruncatesSealedLines(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a")
	appendEntries(t, w, "b")
	good := readFile(t, path)
	harmed := [][]byte{nil, []byte("another file\n"), bytes.ReplaceAll(good, []byte("\n"), []byte("\r\n"))}
	for i := len(good) - len(readLines(t, path)[4]) - 1; i < len(good); i++ {
		text := bytes.Clone(good)
		text[i] ^= 1
		harmed = append(harmed, text)
	}
	for _, text := range harmed {
		writeFile(t, path, text)
		_, err := Open(path, Options{})
		require.ErrorIs(t, err, ErrDamaged, "%s", text)
		require.Equal(t, string(text), string(readFile(t, path)))
	}

	writeFile(t, path, good, bytes.Replace(readLinesOf(good)[3], []byte(`"v":1`), []byte(`"v":2`), 1))
	_, err := Open(path, Options{})
	assert.ErrorIs(t, err, ErrVersion)

	for _, instead := range []string{"", "\x00", "\x00\x00\x00"} { // of the last newline
		writeFile(t, path, good[:len(good)-1], []byte(instead))
		requireRecovers(t, path, []string{"a", "b"}, "")
	}
}

func readLinesOf(text []byte) [][]byte { return slices.Collect(bytes.Lines(text)) }

// withChecks lowers rapid's default number of runs, for a test whose each run tries many cases.
func withChecks(t *testing.T, n int) {
	if f := flag.Lookup("rapid.checks"); f.Value.String() == f.DefValue {
		require.NoError(t, f.Value.Set(fmt.Sprint(n)))
		t.Cleanup(func() { _ = f.Value.Set(f.DefValue) })
	}
}
