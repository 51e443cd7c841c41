package home

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

// DownloadRetention is how long a file stays in the inbox directory.
const DownloadRetention = 30 * 24 * time.Hour

// PruneInbox removes the downloads that were written more than retention ago, and returns their count.
func (d Dir) PruneInbox(retention time.Duration) (removedCount int, err error) {
	entries, err := os.ReadDir(d.Path(Inbox))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr != nil || !info.Mode().IsRegular() || time.Since(info.ModTime()) <= retention {
			continue
		}
		if removeErr := os.Remove(d.Path(Inbox, entry.Name())); removeErr == nil {
			removedCount++
		} else if !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return removedCount, err
}
