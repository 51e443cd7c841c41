package backup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/backup"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

func newHome(t *testing.T) (dir home.Dir, copyTo string) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	return dir, filepath.Join(t.TempDir(), "copy")
}

func TestACopyOfABusyJournalVerifiesAndGoesOn(t *testing.T) {
	t.Setenv(home.JournalSegmentSize, "8kB")
	dir, to := newHome(t)
	w, err := dir.OpenJournal()
	require.NoError(t, err)
	defer w.Close()
	ctx, stop := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	busy.Go(func() {
		for n := 0; ctx.Err() == nil && n < 600; n++ {
			assert.NoError(t, w.Append(t.Context(), journal.Entry{Kind: "test", Data: map[string]any{"text": strings.Repeat("x", 300)}}))
			if n%5 == 0 {
				_, err := w.RotateKey()
				assert.NoError(t, err)
				_, err = journal.Compress(t.Context(), dir.Path(home.Journal))
				assert.NoError(t, err)
			}
		}
	})
	for n := range 12 {
		result, err := backup.Make(t.Context(), dir, fmt.Sprint(to, n), false)
		require.NoError(t, err)
		restored, err := home.Find(result.Path)
		require.NoError(t, err)
		w, err := restored.OpenJournal()
		require.NoError(t, err)
		require.NoError(t, w.Append(t.Context(), journal.Entry{Kind: "test"}))
		require.NoError(t, w.Close())
	}
}

func TestAllThatIsUnfinishedWaitsForAnOperator(t *testing.T) {
	dir, to := newHome(t)
	ctx := t.Context()
	db, err := sqlite.Open(ctx, dir.Path(home.Database))
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Join(ctx, "original", time.Hour))
	put := func(lane, key string, delay time.Duration) *outbox.Claim {
		claim, err := db.Queue("out").Put(ctx, "original", outbox.Message{Lane: lane, Key: key, Body: []byte(key), Delay: delay})
		require.NoError(t, err)
		return claim
	}
	put("a", "active", 0)
	put("a", "behind", 0)
	put("b", "delayed", time.Hour)
	_, _, err = db.Queue("out").Finish(ctx, put("c", "uncertain", 0), outbox.Outcome{State: outbox.Uncertain, After: time.Hour})
	require.NoError(t, err)
	before, err := db.Queue("out").List(ctx, 10)
	require.NoError(t, err)

	result, err := backup.Make(ctx, dir, to, false)
	require.NoError(t, err)
	assert.Equal(t, 4, result.Held)
	after, err := db.Queue("out").List(ctx, 10)
	require.NoError(t, err)
	assert.Equal(t, before, after, "the original is untouched")
	restored, err := sqlite.Open(ctx, filepath.Join(to, home.Database))
	require.NoError(t, err)
	defer restored.Close()
	items, err := restored.Queue("out").List(ctx, 10)
	require.NoError(t, err)
	require.Len(t, items, 4)
	for _, item := range items {
		assert.Equal(t, outbox.Dead, item.State, item.Key)
	}
	require.NoError(t, restored.Join(ctx, "restored", time.Hour))
	require.NoError(t, restored.Queue("out").Retry(ctx, "delayed"))
	claims, _, err := restored.Queue("out").Claim(ctx, "restored", 10)
	require.NoError(t, err)
	require.Len(t, claims, 1)
	assert.Equal(t, "delayed", string(claims[0].Body))
}

func TestOnlyAWholeCopyAppears(t *testing.T) {
	dir, to := newHome(t)
	require.NoError(t, os.WriteFile(dir.Path(home.Database), []byte(strings.Repeat("no database", 100)), 0o600))
	_, err := backup.Make(t.Context(), dir, to, false)
	require.ErrorContains(t, err, "no backup was made")
	left, _ := os.ReadDir(filepath.Dir(to))
	assert.Empty(t, left)

	require.NoError(t, os.Rename(dir.Path(home.Database), dir.Path(home.Journal)))
	_, err = backup.Make(t.Context(), dir, to, false)
	require.ErrorContains(t, err, "is kept, but its journal does not verify")
	assert.FileExists(t, filepath.Join(to, home.Journal))
}

func TestNoCopyIsMadeInTheMiddleOfACommit(t *testing.T) {
	dir, to := newHome(t)
	writer := flock.New(dir.Path("journal.lock"))
	require.NoError(t, writer.Lock())
	defer writer.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := backup.Make(ctx, dir, to, false)
	assert.ErrorContains(t, err, "another process holds journal.lock")
}

func TestBackupOmitsTheOperatorsCredentials(t *testing.T) {
	dir, to := newHome(t)
	require.NoError(t, os.MkdirAll(dir.Path("console"), 0o700))
	for _, name := range []string{"credentials.json", "root.crt"} {
		require.NoError(t, os.WriteFile(dir.Path("console", name), []byte("{}"), 0o600))
	}
	_, err := backup.Make(t.Context(), dir, to, false)
	require.NoError(t, err)
	assert.FileExists(t, filepath.Join(to, "console", "root.crt"))
	assert.NoFileExists(t, filepath.Join(to, "console", "credentials.json"))
}
