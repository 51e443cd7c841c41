package journal

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listOpenFiles(t *testing.T, dir string) (paths []string) {
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, descriptor := range descriptors {
		if path, _ := os.Readlink(descriptor); strings.HasPrefix(path, dir) {
			paths = append(paths, path)
		}
	}
	return paths
}

func TestNoCallLeaksAFileDescriptor(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would close a leaked file
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	appendEntries(t, w, "a")
	appendEntries(t, w, "b")
	require.NoError(t, w.Close())
	_, err := Open(path, Options{Keys: Signers(seededKey(1))})
	require.ErrorIs(t, err, ErrNoKey)
	readRecords(t, path, Query{})
	_, err = SeqAt(ctx, path, time.Time{})
	require.NoError(t, err)
	requireVerified(t, path)
	writeFile(t, journalPath(path).segmentPath(1), []byte("junk\n"))
	_ = requireVerifyError(t, path, VerifyOptions{blockSize: 10})
	_, err = Compress(ctx, path)
	require.NoError(t, err)
	assert.Empty(t, listOpenFiles(t, filepath.Dir(path)))
}
