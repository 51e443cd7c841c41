package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/klauspost/compress/zstd"
)

const zstdExt = ".zst"

// A journalPath is the path of a journal's active file, from which all its other paths derive.
type journalPath string

func (p journalPath) trimExtension() string {
	return strings.TrimSuffix(string(p), filepath.Ext(string(p)))
}
func (p journalPath) getDir() string         { return filepath.Dir(string(p)) }
func (p journalPath) lockPath() string       { return p.trimExtension() + ".lock" }
func (p journalPath) publicKeyPath() string  { return p.trimExtension() + ".pub" }
func (p journalPath) privateKeyPath() string { return p.trimExtension() + ".key" }
func (p journalPath) rotationsPath() string  { return p.trimExtension() + ".handovers" }
func (p journalPath) nextPath() string       { return p.trimExtension() + ".next" }

func (p journalPath) segmentPath(first uint64) string {
	return fmt.Sprintf("%s-%012d%s", p.trimExtension(), first, filepath.Ext(string(p)))
}

// PublicKeyPath returns where the first public key of the journal at path is kept.
func PublicKeyPath(path string) string { return journalPath(path).publicKeyPath() }

// listSiblings returns the paths of the files whose names are the stem, infix and anything.
func (p journalPath) listSiblings(infix string) ([]string, error) {
	entries, err := os.ReadDir(p.getDir())
	var paths []string
	for _, e := range entries {
		if rest, ok := strings.CutPrefix(e.Name(), filepath.Base(p.trimExtension())+infix); ok {
			paths = append(paths, p.trimExtension()+infix+rest)
		}
	}
	return paths, err
}

// listSegments lists the closed segments, oldest first.
func (p journalPath) listSegments() ([]*segment, error) {
	paths, err := p.listSiblings("-")
	var list []*segment
	for _, path := range paths {
		plain := strings.TrimSuffix(path, zstdExt)
		digits := strings.TrimSuffix(plain[len(p.trimExtension()):], filepath.Ext(string(p)))
		first, _ := strconv.ParseUint(strings.TrimPrefix(digits, "-"), 10, 64)
		if first > 0 && plain == p.segmentPath(first) {
			list = append(list, &segment{path: path, first: first})
		}
	}
	// An uncompressed segment sorts before its compressed copy, and is kept.
	slices.SortStableFunc(list, func(a, b *segment) int { return cmp.Compare(a.first, b.first) })
	return slices.CompactFunc(list, func(a, b *segment) bool { return a.first == b.first }), err
}

// A segment is one file of a journal.
type segment struct {
	path  string
	first uint64 // from its name; 0 for the active file
	file  *os.File
	size  int64
}

func (s *segment) isCompressed() bool { return strings.HasSuffix(s.path, zstdExt) }

func (s *segment) openFile() error {
	if s.file != nil {
		return nil
	}
	f, err := openShared(s.path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) && s.first > 0 && !s.isCompressed() {
		s.path += zstdExt // compressed since it was listed
		return s.openFile()
	}
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", s.path)
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	s.file, s.size = f, info.Size()
	return nil
}

func (s *segment) closeFile() {
	if s.file != nil {
		_ = s.file.Close() // only read
		s.file = nil
	}
}

// newTextReader returns the lines of an open segment, given a reader of its bytes.
func (s *segment) newTextReader(stored io.Reader) (io.ReadCloser, error) {
	if !s.isCompressed() {
		return io.NopCloser(stored), nil
	}
	z, err := zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(16<<20))
	if err != nil {
		return nil, err
	}
	return z.IOReadCloser(), nil
}

// snapshotSegments returns the journal's files as they are between two commits. The
// last is the active one, which is open, and which the caller closes.
func (p journalPath) snapshotSegments(ctx context.Context) ([]*segment, error) {
	// The lock only hides a partly written commit, so failing to take it is not an error: a copy
	// of a journal has no lock file, and a suspended writer must not block readers.
	wait, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	lock := flock.New(p.lockPath(), flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryRLockContext(wait, 200*time.Microsecond)
	defer lock.Close()

	active := &segment{path: string(p)}
	if !fileExists(active.path) && fileExists(p.nextPath()) {
		active.path = p.nextPath() // a crash between the two renames of a rotation
	}
	if err := cmp.Or(ctx.Err(), active.openFile()); err != nil {
		active.closeFile()
		return nil, err
	}
	closed, err := p.listSegments()
	if err != nil {
		active.closeFile()
		return nil, err
	}
	return append(closed, active), nil
}

// Compress replaces each closed segment of the journal at path with a
// Zstandard file, and returns the new paths. Writers and readers may be running.
func Compress(ctx context.Context, path string) ([]string, error) {
	return journalPath(path).compressSegments(ctx, nil)
}

func (p journalPath) compressSegments(ctx context.Context, d diskHook) ([]string, error) {
	if _, err := os.Stat(string(p)); err != nil {
		return nil, err
	}
	lock := flock.New(p.trimExtension() + ".compress.lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	defer lock.Close()
	segments, err := p.listSegments()
	if err != nil {
		return nil, err
	}
	var done []string
	for _, s := range segments {
		if s.isCompressed() {
			continue
		}
		if err := ctx.Err(); err != nil {
			return done, err
		}
		if err := d.createAtomically(s.path+zstdExt, s.compressTo); err != nil {
			return done, err
		}
		if err := d.runOperation("remove", s.path, func() error { return os.Remove(s.path) }); err != nil {
			return done, err
		}
		done = append(done, s.path+zstdExt)
	}
	return done, nil
}

func (s *segment) compressTo(w io.Writer) error {
	if err := s.openFile(); err != nil {
		return err
	}
	defer s.closeFile()
	z, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	if err != nil {
		return err
	}
	_, err = io.Copy(z, s.file)
	return errors.Join(err, z.Close())
}
