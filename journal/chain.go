package journal

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
)

// A chain is one process's view of the journal's end. Its methods run under
// the journal's lock.
type chain struct {
	path        journalPath
	keys        KeyStore
	segmentSize int64
	now         func() time.Time
	disk        diskHook
	lock        *flock.Flock
	synced      *atomic.Pointer[head] // the last line that this process has made durable

	file *os.File
	info os.FileInfo
	size int64 // where the last seal ends
	head head
	key  *signingKey
	buf  []byte
}

func openChain(path journalPath, opts Options) (*chain, error) {
	c := &chain{
		path:        path,
		keys:        opts.Keys,
		segmentSize: cmp.Or(opts.SegmentSize, DefaultSegmentSize),
		now:         opts.Now,
		disk:        opts.disk,
		lock:        flock.New(path.lockPath()),
		synced:      new(atomic.Pointer[head]),
	}
	if c.keys == nil {
		c.keys = KeyFile{Path: path.privateKeyPath(), disk: c.disk}
	}
	if c.now == nil {
		c.now = time.Now
	}
	if c.segmentSize < 0 {
		return nil, errors.New("the segment size is negative")
	}
	if err := os.MkdirAll(path.getDir(), 0o700); err != nil {
		return nil, err
	}
	if err := c.withLock((*chain).reportTails); err != nil {
		c.closeFiles()
		return nil, err
	}
	return c, nil
}

func (c *chain) closeFiles() {
	if c.file != nil {
		_ = c.file.Close() // every acknowledged write was synced
		c.file = nil
	}
}

// withLock takes the file lock, reads what other processes have appended, and runs f.
func (c *chain) withLock(f func(*chain) error) (err error) {
	if err := c.lock.Lock(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.lock.Unlock()) }()
	if err := c.catchUp(); err != nil {
		return err
	}
	return f(c)
}

func (c *chain) catchUp() error {
	info, err := os.Stat(string(c.path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = c.createActiveFile()
	case err == nil && c.file != nil && os.SameFile(info, c.info):
		if info.Size() == c.size {
			return nil
		}
		if err := c.checkOwnHead(info.Size()); err != nil {
			return err
		}
		return c.findEnd(info.Size())
	}
	if err != nil {
		return err
	}
	// The process that renamed the file may have crashed before syncing the directory.
	if err := errors.Join(c.disk.syncDir(c.path.getDir()), c.openActive()); err != nil {
		return err
	}
	// Unless the file is a later segment, it replaces the one that held the head.
	if first, _, err := lineFrom(c.file, 0, c.info.Size()); err == nil && first != nil && first.seq <= c.head.seq {
		if err := c.checkOwnHead(c.info.Size()); err != nil {
			return err
		}
	}
	return c.findEnd(c.info.Size())
}

// checkOwnHead returns ErrDamaged unless the head is where it was written, in
// an active file of that size. A longer file may hold another history.
func (c *chain) checkOwnHead(size int64) error {
	isPresent := false
	err := backwardLines(c.file, min(size, c.size), func(text []byte, _ int64) bool {
		isPresent = sha256.Sum256(bytes.TrimSuffix(text, []byte("\n"))) == c.head.hash
		return false
	})
	if err == nil && !isPresent {
		err = fmt.Errorf("%w: it was cut or replaced while open: line %d is gone", ErrDamaged, c.head.seq)
	}
	return err
}

func (c *chain) openActive() (err error) {
	c.closeFiles()
	if c.file, err = openShared(string(c.path), os.O_RDWR); err == nil {
		c.info, err = c.file.Stat()
	}
	return err
}

// createActiveFile creates the missing active file: it completes a rotation or starts a journal.
func (c *chain) createActiveFile() error {
	if fileExists(c.path.nextPath()) {
		return c.disk.renameFile(c.path.nextPath(), string(c.path))
	}
	closed, err := c.path.listSegments()
	if err != nil {
		return err
	}
	if c.file != nil || len(closed) > 0 {
		return fmt.Errorf("%w: its active file is gone; restore it, or move all its files away to start a new journal", ErrDamaged)
	}
	first, err := ReadPublicKey(c.path.publicKeyPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	signer, err := c.keys.Signer(first)
	if err != nil {
		if first != nil {
			err = fmt.Errorf("%w; or move %s away to start with another key", err, c.path.publicKeyPath())
		}
		return err
	}
	if c.key, err = newSigningKey(signer); err != nil {
		return err
	}
	if first == nil {
		if err := c.disk.writeFile(c.path.publicKeyPath(), []byte(FormatPublicKey(c.key.public)+"\n")); err != nil {
			return err
		}
	}
	return c.beginSegment(string(c.path))
}

// beginSegment writes a file of one seal that continues the chain.
func (c *chain) beginSegment(path string) error {
	d, err := encodeEntry(Entry{Kind: KindSegment, Data: sealData{Key: FormatPublicKey(c.key.public)}})
	if err != nil {
		return err
	}
	h := c.head
	text, err := h.appendSeal(nil, d, formatTime(c.now()), c.key)
	if err != nil {
		return err
	}
	return c.disk.writeFile(path, text)
}

// rotateSegment closes the active file. Its successor is written completely before the rename, so
// that createActiveFile can complete the rotation after a crash.
func (c *chain) rotateSegment() error {
	first, _, err := lineFrom(c.file, 0, c.size)
	if err != nil {
		return err
	}
	if first == nil || fileExists(c.path.segmentPath(first.seq)) || fileExists(c.path.segmentPath(first.seq)+zstdExt) {
		return fmt.Errorf("%w: its first line is malformed, or belongs to a closed segment", ErrDamaged)
	}
	if err := c.disk.syncFile(c.file); err != nil { // a killed process may have written the last seal
		return err
	}
	if err := c.beginSegment(c.path.nextPath()); err != nil {
		return err
	}
	if err := c.disk.renameFile(string(c.path), c.path.segmentPath(first.seq)); err != nil {
		return err
	}
	return c.catchUp()
}

// commitEntries writes entries and their seal. See writeLines for written.
func (c *chain) commitEntries(encoded []encodedEntry, written chan<- struct{}) error {
	if c.size >= c.segmentSize {
		if err := c.rotateSegment(); err != nil {
			return err
		}
	}
	h, b, now := c.head, c.buf[:0], formatTime(c.now())
	for _, d := range encoded {
		b = h.appendEntry(b, d, now, nil)
	}
	b, err := h.appendSeal(b, c.key.seal, now, c.key)
	if err != nil {
		return err
	}
	if cap(b) <= MaxLine {
		c.buf = b
	}
	return c.writeLines(b, h, written)
}

// writeLines makes sealed lines durable, and h the head. It closes written, unless
// that is nil, between the write and the fsync.
func (c *chain) writeLines(lines []byte, h head, written chan<- struct{}) error {
	err := c.disk.writeAt(c.file, lines, c.size)
	if err == nil {
		if written != nil {
			close(written)
		}
		err = c.disk.syncFile(c.file)
	}
	if err != nil {
		// After a failed fsync the page cache may show lines that never reach the disk. Truncate
		// them, so that no writer extends them.
		_ = c.disk.truncateFile(c.file, c.size)
		return err
	}
	c.size += int64(len(lines))
	c.head = h
	c.synced.Store(&h)
	return nil
}
