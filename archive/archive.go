package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/index"
	"github.com/postern/postern/archive/internal/record"
)

// DefaultSlackURL is the default of Options.SlackURL.
const DefaultSlackURL = "https://slack.com"

// Options configure [Open]. The zero value is valid.
type Options struct {
	// SlackURL is the base of each permalink, such as "https://acme.slack.com". Exports do not
	// contain it. Empty means DefaultSlackURL.
	SlackURL string
	// Logger receives generation changes and reload errors. Nil means slog.Default.
	Logger *slog.Logger
}

// Archive reads one generation at a time. It is safe for concurrent use, and writes no file.
type Archive struct {
	path string
	opts Options

	reloadMu    sync.Mutex
	watchedPath string      // current.json, or the standalone database file
	watchedInfo os.FileInfo // of watchedPath, when it was last opened

	mu      sync.RWMutex // held by each read
	current *snapshot    // nil once closed
}

// A snapshot is one open generation.
type snapshot struct {
	*catalog.Catalog
	version        int // of the format
	file           string
	storedManifest *Manifest // nil for a standalone database file
	index          *index.Index
	idle           *database.Pool
}

// Open opens an archive directory or one generation's database file. Each read uses the generation that is
// current when it starts. The error wraps [ErrNoArchive] if path contains no archive.
func Open(path string, opts Options) (*Archive, error) {
	if opts.SlackURL = strings.TrimRight(cmp.Or(opts.SlackURL, DefaultSlackURL), "/"); !strings.Contains(opts.SlackURL, "://") {
		opts.SlackURL = "https://" + opts.SlackURL
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	a := &Archive{path: path, opts: opts, watchedPath: path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		a.watchedPath = filepath.Join(path, CurrentFile)
	}
	a.watchedInfo, _ = os.Stat(a.watchedPath) // resolveDatabase reports a missing file
	file, storedManifest, err := resolveDatabase(path)
	if err == nil {
		a.current, err = openSnapshot(file, storedManifest)
	}
	if err != nil {
		return nil, err
	}
	return a, nil
}

// resolveDatabase returns the database file for path, and its manifest if path is a directory.
func resolveDatabase(path string) (string, *Manifest, error) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return path, nil, nil
	} else if errors.Is(err, os.ErrNotExist) {
		return "", nil, newNoArchiveError(path)
	}
	m, err := Current(path)
	if err != nil {
		return "", nil, err
	}
	return filepath.Join(path, m.Path(DatabaseFile)), m, nil
}

func openSnapshot(file string, storedManifest *Manifest) (*snapshot, error) {
	// All connections are made now, so that the file may be removed or replaced later.
	conns := make([]*database.Conn, 0, min(max(runtime.GOMAXPROCS(0), 2), 4))
	s := &snapshot{file: file, storedManifest: storedManifest, idle: database.NewPool(cap(conns))}
	var err error
	for err == nil && len(conns) < cap(conns) {
		var d *database.Conn
		if d, err = database.OpenReadOnly(file, storedManifest != nil); err == nil { // a standalone file might be overwritten
			conns = append(conns, d)
		}
	}
	if err == nil {
		if err = s.loadTables(conns); err != nil {
			err = fmt.Errorf("open %s: %w", file, err)
		}
	}
	for _, d := range slices.Backward(conns) {
		s.idle.Release(d)
	}
	if err != nil {
		return nil, errors.Join(err, s.closeConnections())
	}
	return s, nil
}

// loadTables reads the catalog and the index, and checks that all of conns read the same generation.
func (s *snapshot) loadTables(conns []*database.Conn) (err error) {
	if s.Catalog, s.version = catalog.Read(conns[0]), conns[0].ReadVersion(); conns[0].Err != nil {
		return conns[0].Err
	}
	if s.storedManifest != nil && s.storedManifest.Generation != s.Generation {
		return errors.New("it is not the generation that its manifest describes")
	}
	for _, d := range conns[1:] {
		if d.QueryInt(`SELECT json ->> 'generation' = ? FROM catalog`, s.Generation) != 1 {
			return cmp.Or(d.Err, errors.New("it was replaced while it was being opened"))
		}
	}
	s.BuildMaps()
	s.index, err = index.Load(conns, s.Catalog)
	return err
}

func (s *snapshot) closeConnections() error { return s.idle.Close() }

// Close waits for running reads and closes the database. Later reads return an error.
func (a *Archive) Close() error {
	if old := a.swapSnapshot(nil); old != nil {
		return old.closeConnections()
	}
	return nil
}

// swapSnapshot installs next unless the archive is closed, and returns the snapshot to close.
func (a *Archive) swapSnapshot(next *snapshot) *snapshot {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current != nil {
		a.current, next = next, a.current
	}
	return next
}

// reloadIfChanged opens a new current generation. If that fails, the previous one remains in use.
func (a *Archive) reloadIfChanged() {
	a.reloadMu.Lock()
	defer a.reloadMu.Unlock()
	info, err := os.Stat(a.watchedPath)
	if err != nil || a.watchedInfo != nil && os.SameFile(info, a.watchedInfo) && info.ModTime().Equal(a.watchedInfo.ModTime()) && info.Size() == a.watchedInfo.Size() {
		return
	}
	var next *snapshot
	file, storedManifest, err := resolveDatabase(a.path)
	if err == nil {
		next, err = openSnapshot(file, storedManifest)
	}
	if err != nil { // retried at the next read: a copied pointer may arrive before its database
		a.opts.Logger.Warn("the archive's new generation cannot be opened; the old one is still served", "error", err)
		return
	}
	a.watchedInfo = info
	a.opts.Logger.Info("serving a new generation of the archive", "generation", next.Generation)
	_ = a.swapSnapshot(next).closeConnections() // read-only
}

// ErrGeneration is returned when Page.Generation is not the current generation.
var ErrGeneration = errors.New("the archive has a new generation")

// readView is the state of one read: a generation restricted to one audience.
type readView struct {
	*snapshot
	*database.Conn
	ctx       context.Context
	readable  []bool // by channel; never 0
	audience  Audience
	slackURL  string
	originals record.Originals
}

func runRead[T any](ctx context.Context, a *Archive, audience Audience, generation string, f func(*readView) (*T, error)) (*T, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	a.reloadIfChanged()
	a.mu.RLock()
	defer a.mu.RUnlock()
	s := a.current
	if s == nil {
		return nil, errors.New("the archive is closed")
	}
	if generation != "" && generation != s.Generation {
		return nil, fmt.Errorf("%w, %s; search again, since results and offsets may have changed", ErrGeneration, s.Generation)
	}
	v := &readView{snapshot: s, ctx: ctx, audience: audience, readable: s.ListReadable(catalog.Audience(audience)), slackURL: a.opts.SlackURL}
	d, err := s.idle.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer s.idle.Release(d)
	v.Conn, v.originals.Conn = d, d
	result, err := f(v)
	if err = cmp.Or(v.Err, err); err != nil {
		return nil, err
	}
	return result, nil
}
