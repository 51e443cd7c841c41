//go:build !unix

package secretfiles

import (
	"os"
	"time"
)

func statPath(path string) (inode uint64, changedAt time.Time, err error) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, time.Time{}, err
	}
	return 0, info.ModTime(), nil
}
