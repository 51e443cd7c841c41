package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A syncBlocker blocks every fsync, while enabled, until release is closed.
type syncBlocker struct {
	enabled atomic.Bool
	release chan struct{}
	syncs   atomic.Int32
}

func (g *syncBlocker) interceptOperation(op, _ string) error {
	if op == "sync" && g.enabled.Load() {
		g.syncs.Add(1)
		<-g.release
	}
	return nil
}

func TestConcurrentCallersShareOneSealAndOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, path := &syncBlocker{release: make(chan struct{})}, newPath(t)
		w := openWriter(t, path, Options{disk: g.interceptOperation})
		g.enabled.Store(true)
		var returned atomic.Int32
		for i := range 20 {
			go func() { appendEntries(t, w, strconv.Itoa(i)); returned.Add(1) }()
			synctest.Wait()
		}
		assert.Zero(t, returned.Load(), "nobody returns before the sync")
		close(g.release)
		synctest.Wait()
		assert.EqualValues(t, 20, returned.Load())
		assert.EqualValues(t, 2, g.syncs.Load())
		assert.Len(t, readRecords(t, path, Query{Kinds: []string{KindSeal}, Seals: true}), 2)
	})
}

func TestSubmitKeepsCallOrderAndWaitObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, path := &syncBlocker{release: make(chan struct{})}, newPath(t)
		w := openWriter(t, path, Options{disk: g.interceptOperation})
		g.enabled.Store(true)
		first := w.Submit(Entry{Kind: "test", ID: "a"})
		w.AppendAsync(Entry{Kind: "test", ID: "b"})
		last := w.Submit(Entry{Kind: "test", ID: "c"})
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.ErrorIs(t, first.Wait(short), context.DeadlineExceeded)
		assert.ErrorIs(t, w.Append(short, Entry{Kind: "test", ID: "never"}), context.DeadlineExceeded)
		close(g.release)
		require.NoError(t, last.Wait(ctx))
		assert.NoError(t, first.Wait(short), "a sealed entry is sealed whatever the context says")
		assert.NoError(t, PendingAppend{}.Wait(ctx))
		assert.Equal(t, []string{"a", "b", "c"}, readIDs(t, path))
	})
}

func TestAsyncEntriesShareTheNextSealOrGetTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		w := openWriter(t, path, Options{})
		w.AppendAsync(Entry{Kind: "test", ID: "a"})
		appendEntries(t, w, "b")
		assert.EqualValues(t, 4, requireVerified(t, path).Last, "one seal for both")

		w.AppendAsync(Entry{Kind: "test", ID: "c"})
		time.Sleep(49 * time.Millisecond)
		synctest.Wait()
		assert.Len(t, readIDs(t, path), 2)
		time.Sleep(time.Millisecond)
		synctest.Wait()
		assert.Len(t, readIDs(t, path), 3)

		w.AppendAsync(Entry{Kind: "test", ID: "d"}, Entry{Kind: "test", Data: math.NaN()})
		require.NoError(t, w.Close())
		assert.Equal(t, []string{"a", "b", "c", "d"}, readIDs(t, path))
		assert.Len(t, readRecords(t, path, Query{Kinds: []string{KindLost}}), 1)
		assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test"}), ErrClosed)
		_, err := w.RotateKey()
		assert.ErrorIs(t, err, ErrClosed)
	})
}

func TestFullBacklogRejectsAndCountsDroppedEntries(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{AsyncDelay: time.Hour})
	w.AppendAsync(Entry{Kind: "test"})
	w.queue.size = maxBacklog
	assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test"}), ErrBacklog)
	w.AppendAsync(Entry{Kind: "test"}, Entry{Kind: "test"})
	require.NoError(t, w.Close())
	var loss DroppedEntries
	require.NoError(t, readRecords(t, path, Query{Kinds: []string{KindLost}})[0].Decode(&loss))
	assert.Equal(t, 2, loss.Count)
}

func TestAFailedCommitPoisonsUntilReopenedWithSpace(t *testing.T) {
	for _, failing := range []string{"write", "sync"} {
		var full atomic.Bool
		path := newPath(t)
		opts := Options{disk: func(op, _ string) error {
			if op == failing && full.Load() {
				return syscall.ENOSPC
			}
			return nil
		}}
		w := openWriter(t, path, opts)
		appendEntries(t, w, "a")
		full.Store(true)
		err := w.Append(ctx, Entry{Kind: "test", ID: "refused"})
		assert.ErrorIs(t, err, ErrPoisoned)
		assert.ErrorIs(t, err, syscall.ENOSPC)
		writeFile(t, path, readFile(t, path), []byte(`{"kind":"torn`))
		_, err = Open(path, opts)
		assert.ErrorIs(t, err, syscall.ENOSPC)

		full.Store(false)
		assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test"}), ErrPoisoned)
		_, err = w.Checkpoint()
		assert.ErrorIs(t, err, ErrPoisoned)
		assert.ErrorIs(t, w.Close(), ErrPoisoned)
		appendEntries(t, openWriter(t, path, opts), "b")
		requireVerified(t, path)
		assert.Equal(t, []string{"a", "b"}, readIDs(t, path))
	}
}

func TestEdgeCaseDataHasADefinedEncoding(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	for _, c := range []struct {
		data     any
		expected string
	}{
		{"a\xffb", "\"a\ufffdb\""},
		{"<\n\u2028\x01>", "\"<\\n\u2028\\u0001>\""},
		{[]int64{1 << 53, 1<<53 + 1, -(1 << 53) - 1}, `[9007199254740992,"9007199254740993","-9007199254740993"]`},
		{json.RawMessage(` { "b" : 1.0, "a\"1" : [123456789012345678901234567890, 1e999, -0, 1e21] }`), `{"a\"1":["123456789012345678901234567890","1e999",0,1e+21],"b":1}`},
		{map[string]int{"\U0001F600": 1, "\uFB33": 2, "a": 3}, "{\"a\":3,\"\U0001F600\":1,\"\uFB33\":2}"},
		{time.Second, "1000000000"},
	} {
		require.NoError(t, w.Append(ctx, Entry{Kind: "test", User: "u\xff", Data: c.data}))
		r := readRecords(t, path, Query{Backward: true, Limit: 1})[0]
		assert.Equal(t, c.expected, string(r.Data))
		assert.Equal(t, "u\ufffd", r.User)
	}
	require.NoError(t, w.Append(ctx, Entry{Kind: "test", Data: strings.Repeat("x", MaxLine-200)}))
	appendEntries(t, openWriter(t, path, Options{}), "after the longest line")
	requireVerified(t, path)
	assert.Len(t, readRecords(t, path, Query{Backward: true}), 8)
}

func TestInvalidEntryRejectsTheWholeAppend(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	for _, e := range []Entry{
		{}, {Kind: KindSeal}, {Kind: "test", Data: make(chan int)},
		{Kind: "test", Data: strings.Repeat("x", MaxLine)},
		{Kind: "test", Data: json.RawMessage(`{"a":1,"a":2}`)},
		{Kind: "test", Data: json.RawMessage(strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1))},
	} {
		assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test", ID: "companion"}, e), ErrInvalidEntry)
	}
	appendEntries(t, w, "a")
	assert.Equal(t, []string{"a"}, readIDs(t, path))
}

const (
	childEnv     = "JOURNAL_TEST_CHILD"
	childEntries = 40
)

func childWriter(path string) int {
	w, err := Open(path, Options{SegmentSize: 4 << 10})
	for i := 0; err == nil && i < childEntries; i++ {
		if err = w.Append(ctx, Entry{Kind: "test", ID: fmt.Sprint(os.Getpid(), i)}); err == nil && i == childEntries/2 {
			_, err = w.RotateKey()
		}
	}
	if err != nil || w.Close() != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func TestProcessesThatStartTogetherWriteOneChain(t *testing.T) {
	const children = 4
	path := newPath(t)
	var wg sync.WaitGroup
	var running atomic.Int32
	running.Store(children)
	for range children {
		wg.Go(func() {
			defer running.Add(-1)
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), childEnv+"="+path)
			out, err := cmd.CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
	defer wg.Wait()
	for running.Load() > 0 { // a live journal verifies at every moment
		if fileExists(path) {
			requireVerified(t, path)
		}
	}
	report := requireVerified(t, path)
	assert.EqualValues(t, children*childEntries, report.Entries)
	assert.Equal(t, children, report.KeyRotations)
	assert.Greater(t, report.Files, 5)
}

func TestTruncationOrRemovalWhileOpenPoisonsTheWriter(t *testing.T) {
	for _, harm := range []func(path string){
		func(path string) { writeFile(t, path, readLines(t, path)[:3]...) },
		func(path string) { require.NoError(t, os.Remove(path)) },
	} {
		path := newPath(t)
		w := openWriter(t, path, Options{})
		appendEntries(t, w, "a")
		appendEntries(t, w, "b")
		harm(path)
		assert.ErrorIs(t, w.Append(ctx, Entry{Kind: "test"}), ErrDamaged)
	}
}

func TestOpenReadsOnlyTheEnd(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	appendEntries(t, w, "a")
	appendEntries(t, w, "b")
	lines := readLines(t, path)
	writeFile(t, path, []byte(`{"kind":"journal.seal","sig":"this would be refused if it were read"}`+"\n"), lines[2], lines[3], lines[4])
	appendEntries(t, openWriter(t, path, Options{}), "c")
}

func TestUncontendedAppendObeysContextWhileAnotherProcessHoldsTheLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal.jsonl")
	w, err := Open(path, Options{})
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, w.Append(t.Context(), Entry{Kind: "alone"}))
	}
	other := flock.New(journalPath(path).lockPath())
	free, err := other.TryLock()
	require.NoError(t, err)
	require.True(t, free, "a lone caller gives the lock back")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, w.Append(ctx, Entry{Kind: "late"}), context.DeadlineExceeded)
	require.NoError(t, errors.Join(other.Unlock(), w.Close()))
	report, err := Verify(t.Context(), path, VerifyOptions{})
	require.NoError(t, err)
	assert.EqualValues(t, 3, report.Entries)
}

func TestWaitWrittenReturnsAfterTheWriteAndBeforeTheSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blocker, path := &syncBlocker{release: make(chan struct{})}, newPath(t)
		w := openWriter(t, path, Options{disk: blocker.interceptOperation})
		blocker.enabled.Store(true)
		release := sync.OnceFunc(func() { close(blocker.release) })
		defer release()
		timeoutCtx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		first := w.Submit(Entry{Kind: "test", ID: "first"})
		require.NoError(t, first.WaitWritten(timeoutCtx))
		assert.Contains(t, string(readFile(t, path)), `"first"`)

		second := w.Submit(Entry{Kind: "test", ID: "second"})
		assert.ErrorIs(t, second.WaitWritten(timeoutCtx), context.DeadlineExceeded, "queued behind the blocked fsync")
		assert.ErrorIs(t, first.Wait(timeoutCtx), context.DeadlineExceeded, "written but not synced")
		release()
		assert.NoError(t, second.WaitWritten(ctx))

		assert.NoError(t, w.Submit().WaitWritten(ctx), "an empty batch is never written")
		assert.NoError(t, PendingAppend{}.WaitWritten(ctx))
		assert.ErrorIs(t, w.Submit(Entry{}).WaitWritten(ctx), ErrInvalidEntry)
	})
}

func TestWaitWrittenReportsAFailedWrite(t *testing.T) {
	var isFull atomic.Bool
	w := openWriter(t, newPath(t), Options{disk: func(op, _ string) error {
		if op == "write" && isFull.Load() {
			return syscall.ENOSPC
		}
		return nil
	}})
	isFull.Store(true)
	err := w.Submit(Entry{Kind: "test"}).WaitWritten(ctx)
	assert.ErrorIs(t, err, ErrPoisoned)
	assert.ErrorIs(t, err, syscall.ENOSPC)
}
