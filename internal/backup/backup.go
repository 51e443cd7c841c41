// Package backup copies a home, which may be running. The copy is itself a
// home: to restore it, move it into place or name it with --home.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/journal"
)

// A Result describes a backup.
type Result struct {
	Path  string `json:"path"`
	Files int    `json:"files"`
	// Entries is the number of journal entries verified in the copy.
	Entries uint64 `json:"entries"`
	// State is false if the home has no SQLite database. Held counts the unfinished turns and messages, which the copy
	// leaves for an operator to retry or drop.
	State bool `json:"state"`
	Held  int  `json:"held"`
	// Skipped names the links that were not followed.
	Skipped []string `json:"skipped,omitempty"`
}

// Make copies the home to a new directory, atomically. If only journal verification fails, the copy is kept and
// the Result has its Path. filesOnly must be true exactly when the home's state is in PostgreSQL.
func Make(ctx context.Context, dir home.Dir, to string, filesOnly bool) (r Result, err error) {
	from, err := filepath.EvalSymlinks(dir.Path())
	if err != nil {
		return r, fmt.Errorf("there is no home to copy: %w", err)
	}
	if to, err = resolveDestination(from, to); err != nil {
		return r, err
	}
	c := &copier{from: from, shared: dir.Getenv("POSTERN_DATABASE_URL") != "", filesOnly: filesOnly}
	if c.to, err = os.MkdirTemp(filepath.Dir(to), ".partial-"+filepath.Base(to)); err != nil {
		return r, err
	}
	defer os.RemoveAll(c.to)
	// The database comes first, so that the journal holds whatever led to its state.
	for _, step := range []func(context.Context) error{c.copyState, c.checkStoreKind, c.copyJournal, c.copyOtherFiles, c.markAsBackup} {
		if err := step(ctx); err != nil {
			return r, fmt.Errorf("no backup was made: %w", err)
		}
	}
	if err := os.Rename(c.to, to); err != nil {
		return r, err
	}
	c.Path = to
	_ = dir.RecordBackup(to) // a home that is read-only runs no agent
	if c.journaled {
		report, err := journal.Verify(ctx, filepath.Join(to, home.Journal), journal.VerifyOptions{})
		if err != nil {
			return c.Result, fmt.Errorf("the copy in %s is kept, but its journal does not verify: %w; see: postern journal verify", to, err)
		}
		c.Entries = report.Entries
	}
	return c.Result, nil
}

func resolveDestination(from, to string) (string, error) {
	to, err := filepath.Abs(to)
	if err != nil {
		return "", err
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(to))
	if err != nil {
		return "", fmt.Errorf("%w; make that directory first", err)
	}
	if rel, err := filepath.Rel(from, parent); err == nil && filepath.IsLocal(rel) {
		return "", fmt.Errorf("%s is inside the home; choose a directory elsewhere", to)
	}
	if _, err := os.Lstat(to); err == nil {
		return "", fmt.Errorf("%s exists, and a backup replaces nothing; name a new directory", to)
	}
	return to, nil
}

type copier struct {
	Result
	from, to          string
	journaled         bool
	shared, filesOnly bool
}

func (c *copier) checkStoreKind(context.Context) error {
	if c.shared && !c.filesOnly {
		return errors.New("this home's state is in PostgreSQL, and would not be in the copy; save that with pg_dump, and the rest with --files-only")
	} else if c.filesOnly && !c.shared {
		return errors.New("--files-only is for a home whose state is in PostgreSQL; leave it out")
	}
	return nil
}

func isJournalFile(name string) bool {
	return strings.HasPrefix(name, "journal.") || strings.HasPrefix(name, "journal-")
}

// isExcluded reports whether a path in the home is meaningful only to this machine's processes,
// or holds the operators' credentials, of which a restore must not bring back a revoked one.
func isExcluded(name string) bool {
	return slices.Contains([]string{"run", home.Sandbox, home.Workspaces, home.Backups, "update.json", "service.xml", service.Record, service.LogFile}, name) ||
		name == filepath.Join(endpoint.Directory, endpoint.CredentialsFile) ||
		!isInInbox(name) && (filepath.Ext(name) == ".lock" || filepath.Ext(name) == ".tmp")
}

func isInInbox(name string) bool {
	return strings.HasPrefix(name, home.Inbox+string(filepath.Separator))
}

// lockTimeout bounds the wait for a writer that is suspended in a commit.
const lockTimeout = time.Minute

// copyJournal opens all the journal's files under the write lock, and copies them after releasing it.
func (c *copier) copyJournal(ctx context.Context) error {
	sources, err := c.openJournal(ctx)
	for _, s := range sources {
		if c.journaled = c.journaled || s.name == home.Journal; err == nil {
			err = errors.Join(c.copySource(s), ctx.Err())
		}
		_ = s.Close() // only read
	}
	return err
}

func (c *copier) openJournal(ctx context.Context) (sources []source, err error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for _, name := range []string{"journal.compress.lock", "journal.lock"} {
		lock := flock.New(filepath.Join(c.from, name), flock.SetFlag(os.O_RDONLY))
		defer lock.Close()
		if _, err := lock.TryRLockContext(ctx, 200*time.Microsecond); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("another process holds %s: %w; try again", name, err)
		}
	}
	entries, err := os.ReadDir(c.from)
	for _, e := range entries {
		if isJournalFile(e.Name()) && !isExcluded(e.Name()) && !e.IsDir() {
			s, err := c.openSource(e.Name())
			if err != nil {
				return sources, err
			}
			sources = append(sources, s)
		}
	}
	return sources, err
}

func (c *copier) copyOtherFiles(ctx context.Context) error {
	return filepath.WalkDir(c.from, func(path string, e fs.DirEntry, err error) error {
		name, _ := filepath.Rel(c.from, path)
		switch {
		case err != nil || name == ".":
		case isExcluded(name) && e.IsDir():
			return fs.SkipDir
		case e.IsDir():
			err = os.Mkdir(filepath.Join(c.to, name), 0o700)
		case isExcluded(name) || name == e.Name() && (isJournalFile(name) || strings.HasPrefix(name, home.Database)):
		case e.Type() == fs.ModeSymlink && !c.shouldFollowLink(name):
			c.Skipped = append(c.Skipped, name)
		case e.Type()&^fs.ModeSymlink == 0:
			var s source
			if s, err = c.openSource(name); err == nil {
				err = errors.Join(c.copySource(s), s.Close())
			}
		}
		if _, gone := os.Lstat(path); err != nil && errors.Is(gone, fs.ErrNotExist) { // removed meanwhile
			return nil
		}
		return errors.Join(err, ctx.Err())
	})
}

// shouldFollowLink is false for a link in the inbox: its target would become a file that may be sent.
func (c *copier) shouldFollowLink(link string) bool {
	info, err := os.Stat(filepath.Join(c.from, link))
	return err == nil && info.Mode().IsRegular() && !isInInbox(link)
}

// A source is an open file, and its size at that moment.
type source struct {
	*os.File
	name string
	info fs.FileInfo
}

func (c *copier) openSource(name string) (s source, err error) {
	path, err := filepath.EvalSymlinks(filepath.Join(c.from, name))
	if err != nil {
		return s, err
	}
	// On Windows only a file that is opened so can still be renamed by its writer.
	if s.File, err = os.OpenInRoot(filepath.Dir(path), filepath.Base(path)); err != nil {
		return s, fmt.Errorf("%s: %w", name, err)
	}
	if s.info, err = s.Stat(); err != nil {
		return s, errors.Join(err, s.Close())
	}
	s.name = name
	return s, nil
}

func (c *copier) copySource(s source) error {
	f, err := os.OpenFile(filepath.Join(c.to, s.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600|s.info.Mode()&0o100)
	if err != nil {
		return err
	}
	c.Files++
	_, err = io.Copy(f, io.LimitReader(s.File, s.info.Size()))
	return errors.Join(err, f.Sync(), f.Close())
}
