// Package export reads a Slack export from a directory or a ZIP file: it validates paths and size limits,
// decodes the lists of conversations and users, and locates the message files.
package export

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

// Reader is an open export.
type Reader struct {
	Info
	io.Closer
	Files      []*File // the JSON files
	path       string
	limits     Limits
	isReleased bool
	ignored    []string // paths of the JSON files that are not in Files
}

// ReleaseListing frees Files. ReadLayout lists them again.
func (e *Reader) ReleaseListing() { e.Files, e.ignored, e.isReleased = nil, nil, true }

func (e *Reader) restoreListing(ctx context.Context) error {
	if !e.isReleased {
		return nil
	}
	reopened, err := Open(ctx, e.Name, e.path, e.limits)
	if err != nil {
		return err
	}
	previous := *e
	reopened.IncludesUnlisted = e.IncludesUnlisted
	if *e = *reopened; previous.Info != e.Info {
		err = errors.New("it changed while it was read; ingest again")
	}
	return errors.Join(err, previous.Close())
}

// File is a JSON file in an export.
type File struct {
	Path     string // slash-separated, in NFC
	Size     int64
	zipEntry *zip.File
	root     *os.Root // of a file in a directory, with its name there and its digest when listed
	name     string
	sum      [sha256.Size]byte
}

// Open lists the JSON files of the directory or ZIP file at the given path, and computes its digest. It
// returns an error for an unsafe entry or an exceeded limit.
func Open(ctx context.Context, name, path string, limits Limits) (*Reader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	e := &Reader{Info: Info{Name: norm.NFC.String(strings.ToValidUTF8(name, "\ufffd"))}, path: path, limits: limits}
	switch {
	case info.IsDir():
		err = e.listDirectory(ctx, path, limits)
	case !info.Mode().IsRegular():
		err = errors.New("it is neither a directory nor a ZIP file")
	case info.Size() > limits.ArchiveBytes:
		err = limits.NewError("zip-max-archive-bytes", limits.ArchiveBytes)
	default:
		err = e.listZIP(ctx, path, info.Size(), limits)
	}
	if err != nil && e.Closer != nil {
		_ = e.Close() // read-only
	}
	return e, err
}

func (e *Reader) addFile(m *File, limits Limits) error {
	if !strings.EqualFold(path.Ext(m.Path), ".json") {
		return nil
	} else if isIgnoredPath(m.Path) {
		e.ignored = append(e.ignored, m.Path)
		return nil
	}
	if m.Size > limits.EntryBytes || m.Size < 0 {
		return fmt.Errorf("%s: %w", m.Path, limits.NewError("zip-max-entry-bytes", limits.EntryBytes))
	}
	e.Files = append(e.Files, m)
	return nil
}

func (e *Reader) listDirectory(ctx context.Context, dir string, limits Limits) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	e.Kind, e.Closer = "folder", root
	err = fs.WalkDir(root.FS(), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		} else if isIgnoredPath(name) {
			return e.addFile(&File{Path: name}, limits)
		}
		if !d.Type().IsRegular() {
			return fmt.Errorf("%s is a link or a special file; an export holds plain files only", name)
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		return e.addFile(&File{Path: norm.NFC.String(name), Size: info.Size(), root: root, name: name}, limits)
	})
	if err != nil {
		return err
	}
	slices.SortFunc(e.Files, func(a, b *File) int { return strings.Compare(a.Path, b.Path) })
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for chunk := range slices.Chunk(e.Files, 256) {
		group.Go(func() error {
			buffer := make([]byte, 64<<10)
			for _, m := range chunk {
				f, err := root.Open(m.name)
				if err != nil {
					return err
				}
				m.sum, err = ComputeDigest(ctx, f, buffer)
				if err = errors.Join(err, f.Close()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	all := sha256.New()
	for i, m := range e.Files {
		if i > 0 && e.Files[i-1].Path == m.Path {
			return fmt.Errorf("duplicate path %q", m.Path)
		}
		fmt.Fprintf(all, "%x %s\x00", m.sum, m.Path)
	}
	e.SHA256 = hex.EncodeToString(all.Sum(nil))
	return nil
}

// ComputeDigest returns the SHA-256 of r, reading through buffer until ctx is done.
func ComputeDigest(ctx context.Context, r io.Reader, buffer []byte) (sum [sha256.Size]byte, err error) {
	h := sha256.New()
	for err == nil {
		var n int
		if n, err = r.Read(buffer); err == nil {
			err = ctx.Err()
		}
		h.Write(buffer[:n])
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	h.Sum(sum[:0])
	return sum, err
}

// limitedReaderAt returns err after remaining bytes, which bounds the memory used for a ZIP's central
// directory.
type limitedReaderAt struct {
	io.ReaderAt
	remaining int64
	err       error // nil disables the limit
}

func (r *limitedReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	if r.err != nil {
		if r.remaining -= int64(len(p)); r.remaining < 0 {
			return 0, r.err
		}
	}
	return r.ReaderAt.ReadAt(p, offset)
}

func (e *Reader) listZIP(ctx context.Context, path string, size int64, limits Limits) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	e.Kind, e.Closer = "zip", f
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return e.listEntries(f, size, limits) })
	group.Go(func() error {
		sum, err := ComputeDigest(ctx, io.NewSectionReader(f, 0, size), make([]byte, 256<<10))
		e.SHA256 = hex.EncodeToString(sum[:])
		return err
	})
	return group.Wait()
}

// listEntries sets Files from the central directory of the ZIP file f.
func (e *Reader) listEntries(f *os.File, size int64, limits Limits) error {
	tooMany := limits.NewError("zip-max-entries", limits.Entries)
	directory := &limitedReaderAt{f, min(limits.Entries, 1<<40)*400 + 1<<20, tooMany}
	z, err := zip.NewReader(directory, size)
	if errors.Is(err, zip.ErrFormat) {
		return errors.New("it is not a ZIP file, or it is truncated; download it again")
	} else if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return err
	}
	directory.err = nil
	if int64(len(z.File)) > limits.Entries {
		return tooMany
	}
	seen := map[string]bool{}
	for _, file := range z.File {
		name := file.Name
		if !utf8.ValidString(name) {
			name, _ = charmap.CodePage437.NewDecoder().String(name) // every byte has a character
		}
		name = norm.NFC.String(strings.TrimPrefix(strings.ReplaceAll(name, `\`, "/"), "./"))
		name, directory := strings.CutSuffix(name, "/")
		switch {
		case name == "":
			continue
		case !fs.ValidPath(name) || strings.ContainsRune(name, 0) || strings.HasPrefix(name[1:], ":/"):
			return fmt.Errorf("unsafe path %q", file.Name)
		case file.Flags&1 != 0:
			return fmt.Errorf("%s is encrypted; unpack the ZIP and give the directory", name)
		case file.Mode().Type()&^fs.ModeDir != 0:
			return fmt.Errorf("%s is a link or a special file; an export holds plain files only", name)
		case directory:
			continue
		case seen[name]:
			return fmt.Errorf("duplicate path %q", name)
		}
		seen[name] = true
		if err := e.addFile(&File{Path: name, Size: int64(file.UncompressedSize64), zipEntry: file}, limits); err != nil {
			return err
		}
	}
	var total int64 // FileReader.Read enforces each declared size
	for _, m := range e.Files {
		if total += m.Size; total > limits.JSONBytes {
			return limits.NewError("zip-max-json-bytes", limits.JSONBytes)
		}
	}
	return nil
}

// Info identifies an export in the catalog.
type Info struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`   // "zip", "folder" or "sync"
	SHA256 string `json:"sha256"` // of the ZIP file, or of the directory's JSON paths and digests
	// IncludesUnlisted means that its unlisted directories were ingested as private conversations.
	IncludesUnlisted bool `json:"includesUnlisted,omitzero"`
}

// Limits are the maximum sizes of an export. Every field must be set.
type Limits struct {
	ArchiveBytes, Entries, EntryBytes, JSONBytes int64
	// NewError returns the error for an exceeded limit, given the flag that raises it.
	NewError func(flag string, limit int64) error
}

// SyncKind is the Info.Kind of a source that was read from Slack's API.
const SyncKind = "sync"

// SyncNamePrefix precedes the start time, in RFC 3339 without colons, in the Info.Name of a sync.
const SyncNamePrefix = "sync-"
