package journal

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckHeadDetectsALostLine(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1})
	assert.Zero(t, w.Head())
	assert.NoError(t, CheckHead(ctx, newPath(t), Head{}))
	appendEntries(t, w, "a")
	old := w.Head()
	appendEntries(t, w, "b")
	require.NoError(t, w.Close())
	last := w.Head()
	assert.Equal(t, requireVerified(t, path).Last, last.Seq)
	assert.NoError(t, CheckHead(ctx, path, old))
	assert.NoError(t, CheckHead(ctx, path, last))

	damaged, headless := newPath(t), newPath(t)
	writeFile(t, damaged, []byte("junk\n"))
	writeFile(t, headless, readLines(t, path)[1:]...)
	for _, c := range []struct {
		path     string
		head     Head
		expected string
	}{
		{newPath(t), last, "is absent"},
		{damaged, last, "is damaged"},
		{headless, old, "differs"},
		{path, Head{last.Seq, old.SHA256}, "differs"},
		{path, Head{old.Seq + 1, strings.Repeat("0", 64)}, "differs"},
		{path, Head{last.Seq + 1, last.SHA256}, "ends before"},
	} {
		err := CheckHead(ctx, c.path, c.head)
		assert.ErrorIs(t, err, ErrLost)
		assert.ErrorContains(t, err, c.expected)
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, CheckHead(cancelled, path, last), context.Canceled)

	require.NoError(t, os.Remove(journalPath(path).segmentPath(2)))
	assert.NoError(t, CheckHead(ctx, path, old), "its segment was moved away")
}
