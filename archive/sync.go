package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/slacksync"
)

// The defaults of [SyncOptions].
const (
	DefaultSyncWindow       = 7 * 24 * time.Hour
	DefaultSyncThreadWindow = 90 * 24 * time.Hour
	DefaultSyncKeep         = 2
)

// SyncOptions configure [Sync]. Only BotToken is required.
type SyncOptions struct {
	// BotToken needs the scopes channels:read, channels:history, groups:read, groups:history and users:read.
	BotToken string
	// APIURL is the address of Slack's Web API: https, or http on loopback. Empty means https://slack.com/api/.
	APIURL string
	// HTTPClient sends the requests. Nil means http.DefaultClient. Redirects are never followed.
	HTTPClient *http.Client
	// Workspace has the meaning of IngestOptions.Workspace.
	Workspace string
	// Window is the age up to which a message's edits and deletion are detected. Zero means DefaultSyncWindow.
	Window time.Duration
	// ThreadWindow is how far before a channel's newest archived message a thread may start for its new
	// replies to be detected. Zero means DefaultSyncThreadWindow. It is raised to at least Window.
	ThreadWindow time.Duration
	// Keep is the maximum number of generations to retain, including the current one. Zero retains
	// DefaultSyncKeep of those that Sync built and the current one extends, and all others.
	Keep int
	// Progress, if not nil, is called after each API response for a channel's messages.
	Progress func(SyncProgress)
	// Logger receives rate limit waits and retries. Nil means slog.Default.
	Logger *slog.Logger
}

// SyncProgress reports that Done of the Total channels are read, and that Channel has Records new records so far.
type SyncProgress struct {
	Channel              string
	Done, Total, Records int
}

// SyncResult is the result of [Sync].
type SyncResult struct {
	Manifest
	Changed  bool     `json:"changed"`  // false if Slack had nothing new, so no generation was built
	Resumed  bool     `json:"resumed"`  // responses saved by an interrupted Sync were used
	Channels int      `json:"channels"` // the channels that the bot is a member of
	Added    int      `json:"added"`    // messages
	Edited   int      `json:"edited"`
	Deleted  int      `json:"deleted"`
	Removed  []string `json:"removed"` // fingerprints of the generations removed under Keep
	// Problems describe the channels and threads that Slack did not return, and generations not removed.
	Problems []string `json:"problems"`
}

// Sync reads from Slack what is new in the channels that the bot is a member of, and adds it to the archive
// in dir as one more source. It creates the archive if necessary, and waits when Slack's rate limits require.
//
// It returns an error for a rejected token, a missing scope, another workspace, or another process writing dir.
// After an error or a crash the current generation is unchanged, and the next call resumes from the saved responses.
func Sync(ctx context.Context, dir string, opts SyncOptions) (*SyncResult, error) {
	if opts.Window < 0 || opts.ThreadWindow < 0 {
		return nil, fmt.Errorf("invalid Window %v or ThreadWindow %v: expected 0 or more", opts.Window, opts.ThreadWindow)
	}
	client, err := slacksync.NewClient(opts.BotToken, opts.APIURL, opts.HTTPClient, cmp.Or(opts.Logger, slog.Default()))
	if err := errors.Join(err, checkKeep(opts.Keep)); err != nil {
		return nil, err
	}
	w, err := openWriter(dir, nil)
	if err != nil {
		return nil, err
	}
	defer w.releaseDirectory()
	base, err := Current(dir)
	if err != nil && !errors.Is(err, ErrNoArchive) {
		return nil, err
	}
	c, err := newCatalog(dir, opts.Workspace, cmp.Or(base, new(Manifest)))
	if err != nil {
		return nil, err
	}
	job := &slacksync.Job{
		Client: client, StateDir: filepath.Join(dir, ".sync"), OutputDir: filepath.Join(w.staging, "sync"),
		Window: cmp.Or(opts.Window, DefaultSyncWindow), ThreadWindow: cmp.Or(opts.ThreadWindow, DefaultSyncThreadWindow),
		Progress: func(channel string, done, total, records int) {
			if opts.Progress != nil {
				opts.Progress(SyncProgress{channel, done, total, records})
			}
		},
	}
	if base != nil {
		if job.Base, err = database.OpenReadOnly(filepath.Join(dir, base.Path(DatabaseFile)), false); err != nil {
			return nil, err
		}
		defer job.Base.Close()
	}
	fetched, err := job.Run(ctx)
	if err != nil {
		return nil, err
	}
	current := base
	if fetched.Changed {
		c.Workspace = cmp.Or(c.Workspace, fetched.TeamID)
		if current, err = w.publishSync(ctx, c, base, job.OutputDir, fetched.StartedAt); err != nil {
			return nil, err
		}
	}
	result := &SyncResult{Manifest: *current, Changed: fetched.Changed, Resumed: fetched.Resumed, Channels: fetched.Channels,
		Added: fetched.Added, Edited: fetched.Edited, Deleted: fetched.Deleted, Problems: append([]string{}, fetched.Problems...)}
	if err := os.RemoveAll(job.StateDir); err != nil {
		result.Problems = append(result.Problems, err.Error())
	}
	removed, warnings := w.pruneGenerations(current, cmp.Or(opts.Keep, DefaultSyncKeep), func(m *Manifest) bool {
		return opts.Keep > 0 || len(m.Sources) > 0 && isSync(m.Sources[len(m.Sources)-1]) && hasPrefix(current.Sources, m.Sources)
	})
	result.Removed, result.Problems = removed, append(result.Problems, warnings...)
	return result, nil
}

func (w *writer) publishSync(ctx context.Context, c *catalog.Catalog, base *Manifest, path string, startedAt time.Time) (*Manifest, error) {
	name := export.SyncNamePrefix + strings.ReplaceAll(startedAt.UTC().Format(time.RFC3339), ":", "")
	e, err := fetchExport(ctx, Source{name, Local(path).Fetch}, w.staging, DefaultLimits())
	if err != nil {
		return nil, err
	}
	defer e.Close()
	e.Kind = export.SyncKind
	return w.publishGeneration(ctx, c, base, []*export.Reader{e})
}
