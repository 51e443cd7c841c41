package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/archive/internal/build"
	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/generation"
)

// writer holds the lock on an archive directory, and an empty staging directory in it.
type writer struct {
	dir, staging string
	lock         io.Closer
	progress     func(Progress) // may be nil
}

func openWriter(dir string, progress func(Progress)) (*writer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := generation.Lock(dir)
	if err != nil {
		return nil, err
	}
	w := &writer{dir, filepath.Join(dir, ".staging"), lock, progress}
	if err := errors.Join(os.RemoveAll(w.staging), os.Mkdir(w.staging, 0o700)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return w, nil
}

func (w *writer) releaseDirectory() {
	_ = os.RemoveAll(w.staging) // the next writer tries again
	_ = w.lock.Close()
}

// reuseGeneration makes the generation with the given sources current, if it exists and is intact. Otherwise it
// returns nil.
func (w *writer) reuseGeneration(ctx context.Context, workspace string, sources []Export) (*Manifest, error) {
	if m, err := readManifest(w.dir, computeFingerprint(formatVersion, workspace, sources)); err == nil && m.Check(ctx, w.dir) == nil {
		return m, m.makeCurrent(w.dir)
	}
	return nil, nil
}

// errBaseUnusable wraps an error in copying the base generation.
var errBaseUnusable = errors.New("the current generation cannot be extended")

// publishGeneration builds a generation from a copy of base, which may be nil, and exports, and makes it current.
func (w *writer) publishGeneration(ctx context.Context, c *catalog.Catalog, base *Manifest, exports []*export.Reader) (*Manifest, error) {
	staged, err := os.MkdirTemp(w.staging, "generation")
	if err != nil {
		return nil, err
	}
	// Readable by all, for a container that runs as another user; its directory is private.
	file, err := os.OpenFile(filepath.Join(staged, DatabaseFile), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if base != nil {
		if err := base.copyTo(ctx, w.dir, file); err != nil {
			return nil, fmt.Errorf("%w: %w", errBaseUnusable, err)
		}
	}
	c.Generation = computeFingerprint(formatVersion, c.Workspace, listSources(base, exports))
	var group errgroup.Group
	group.Go(file.Sync) // sync the copy concurrently with the build
	err = build.Run(ctx, file.Name(), base != nil, c, exports, func(name string, done, total int) {
		if done == total {
			group.Go(file.Sync) // shortens the last sync
		}
		if w.progress != nil {
			w.progress(Progress{name, done, total})
		}
	})
	if err := errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	m := newManifest(formatVersion, c)
	m.BuiltAt = time.Now().UTC()
	group.Go(file.Sync)
	if base == nil { // a base was checked when it was built, and its digest as it was copied
		group.Go(func() error { return build.CheckFile(ctx, file.Name()) })
	}
	m.SHA256, m.Bytes, err = generation.DigestFile(ctx, file.Name())
	if err := errors.Join(err, group.Wait(), file.Close()); err != nil {
		return nil, err
	}
	return m, generation.Publish(w.dir, staged, m.Generation, m)
}

// pruneGenerations removes the generations for which isRemovable is true, except current and the newest keep-1
// others. The new generation is already published, so a failure is returned as a warning.
func (w *writer) pruneGenerations(current *Manifest, keep int, isRemovable func(*Manifest) bool) (removed, warnings []string) {
	removed = []string{}
	all, err := Generations(w.dir)
	all = slices.DeleteFunc(all, func(m *Manifest) bool { return m.Generation == current.Generation || !isRemovable(m) })
	for _, m := range all[:max(0, len(all)-(keep-1))] {
		if failure := generation.Remove(w.dir, w.staging, m.Generation); failure != nil {
			err = errors.Join(err, failure)
		} else {
			removed = append(removed, m.Generation)
		}
	}
	if err != nil {
		warnings = []string{"an old generation was not removed: " + err.Error()}
	}
	return removed, warnings
}

func checkKeep(keep int) error {
	if keep < 0 {
		return fmt.Errorf("invalid Keep %d: expected 0 or more", keep)
	}
	return nil
}

func hasPrefix(sources, prefix []Export) bool {
	return len(prefix) <= len(sources) && slices.Equal(sources[:len(prefix)], prefix)
}

// copyTo copies the generation's database, with a reflink where the file system supports it, and verifies its
// digest concurrently.
func (m *Manifest) copyTo(ctx context.Context, dir string, to *os.File) error {
	from, err := os.Open(filepath.Join(dir, m.Path(DatabaseFile)))
	if err != nil {
		return err
	}
	defer from.Close()
	var group errgroup.Group
	group.Go(func() error { return m.Check(ctx, dir) })
	_, err = io.Copy(to, from)
	return errors.Join(err, group.Wait())
}

func listSources(base *Manifest, exports []*export.Reader) (sources []Export) {
	if base != nil {
		sources = slices.Clone(base.Sources)
	}
	for _, e := range exports {
		sources = append(sources, e.Info)
	}
	return sources
}
