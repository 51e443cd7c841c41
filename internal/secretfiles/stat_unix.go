//go:build unix

package secretfiles

import (
	"time"

	"golang.org/x/sys/unix"
)

func statPath(path string) (inode uint64, changedAt time.Time, err error) {
	var stat unix.Stat_t
	err = unix.Lstat(path, &stat)
	return stat.Ino, time.Unix(stat.Ctim.Unix()), err
}
