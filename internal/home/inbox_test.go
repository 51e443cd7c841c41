package home_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
)

func TestPruneInboxRemovesOnlyOldDownloads(t *testing.T) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	_, err = dir.PruneInbox(time.Hour)
	require.NoError(t, err, "there is no inbox yet")
	require.NoError(t, os.Mkdir(dir.Path(home.Inbox), 0o700))
	for name, age := range map[string]time.Duration{"old": 2 * time.Hour, "new": time.Minute} {
		require.NoError(t, os.WriteFile(dir.Path(home.Inbox, name), nil, 0o600))
		require.NoError(t, os.Chtimes(dir.Path(home.Inbox, name), time.Time{}, time.Now().Add(-age)))
	}
	removedCount, err := dir.PruneInbox(time.Hour)
	require.NoError(t, err)
	assert.Equal(t, 1, removedCount)
	assert.FileExists(t, dir.Path(home.Inbox, "new"))
}
