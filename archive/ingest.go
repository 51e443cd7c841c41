package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/export"
)

// IngestOptions configure [Ingest]. The zero value is valid.
type IngestOptions struct {
	// Workspace is part of every id and citation. Empty means the archive's existing
	// workspace or, in a new directory, Slack's team id.
	Workspace string
	// Add appends the sources to those of the current generation, whose files need not
	// exist. If false, the sources are the archive's complete list of exports.
	Add bool
	// IncludeUnlisted ingests each directory that no conversation list names as a private conversation
	// without members. If false, its records are quarantined.
	IncludeUnlisted bool
	// Keep is the maximum number of generations to retain, including the new one. Zero retains all.
	Keep int
	// Limits are the maximum sizes of each export.
	Limits Limits
	// Progress, if not nil, is called after each message file is stored.
	Progress func(Progress)
}

// Progress reports that Done of the Total message files of the source named Export are stored.
type Progress struct {
	Export      string
	Done, Total int
}

// IngestResult is the result of [Ingest].
type IngestResult struct {
	Manifest
	Reused  bool     `json:"reused"`            // the generation existed
	Read    int      `json:"read"`              // the number of exports parsed
	Dropped []string `json:"dropped"`           // sources of the previous generation that this one lacks
	Removed []string `json:"removed,omitempty"` // fingerprints of the generations removed under Keep
}

// Ingest builds a generation from sources, oldest first, and makes it current in dir. If sources extend those
// of the current generation, only the additional ones are parsed, and what [Sync] added is kept. It returns an error for an invalid export, a
// [LimitError] for an oversized one, and an error if another process is writing dir. After an error or a crash
// the current generation is unchanged.
func Ingest(ctx context.Context, dir string, sources []Source, opts IngestOptions) (*IngestResult, error) {
	if len(sources) == 0 {
		return nil, errors.New("no export to ingest")
	} else if err := checkKeep(opts.Keep); err != nil {
		return nil, err
	}
	w, err := openWriter(dir, opts.Progress)
	if err != nil {
		return nil, err
	}
	defer w.releaseDirectory()
	current, err := Current(dir)
	if errors.Is(err, ErrNoArchive) || errors.Is(err, fs.ErrNotExist) && !opts.Add {
		current = new(Manifest)
	} else if err != nil {
		return nil, err
	}
	c, err := newCatalog(dir, opts.Workspace, current)
	if err != nil {
		return nil, err
	}
	var exports []*export.Reader
	listedCount := 0
	for _, source := range sources {
		e, err := fetchExport(ctx, source, w.staging, opts.Limits.withDefaults())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Name, err)
		}
		defer func() { _ = e.Close() }() // read-only
		if listedCount += len(e.Files); listedCount > maxListedFiles && len(sources) > 1 {
			e.ReleaseListing()
		}
		e.IncludesUnlisted, exports = opts.IncludeUnlisted, append(exports, e)
	}
	if c.Workspace == "" {
		l, err := exports[0].ReadLayout(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", exports[0].Name, err)
		}
		c.Workspace = append(l.Teams, "default")[0]
	}
	base, additional := selectBase(current, exports, opts.Add)
	result, err := w.ingestExports(ctx, c, base, additional)
	if errors.Is(err, errBaseUnusable) && !opts.Add {
		result, err = w.ingestExports(ctx, c, nil, exports)
	}
	if err != nil {
		return nil, err
	}
	for _, previous := range current.Sources {
		if !slices.ContainsFunc(result.Sources, func(e Export) bool { return e.Name == previous.Name || e.SHA256 == previous.SHA256 }) {
			result.Dropped = append(result.Dropped, previous.Name)
		}
	}
	if opts.Keep > 0 {
		// The generation that has the dropped sources may be their only copy.
		removed, warnings := w.pruneGenerations(&result.Manifest, opts.Keep, func(m *Manifest) bool { return len(result.Dropped) == 0 || m.Generation != current.Generation })
		result.Removed, result.Warnings = removed, append(result.Warnings, warnings...)
	}
	return result, nil
}

// Upgrade converts the current generation in dir to the latest format version, as a new generation. It works
// from the stored originals, so it needs no export. If the generation already
// has that version, the result has Reused set. The error wraps [ErrNoArchive] if dir contains no archive.
func Upgrade(ctx context.Context, dir string) (*IngestResult, error) {
	if _, err := Current(dir); err != nil { // before openWriter creates dir
		return nil, err
	}
	w, err := openWriter(dir, nil)
	if err != nil {
		return nil, err
	}
	defer w.releaseDirectory()
	current, err := Current(dir)
	if err != nil {
		return nil, err
	}
	return w.ingestExports(ctx, &catalog.Catalog{Workspace: current.Workspace}, current, nil)
}

// newCatalog returns a catalog with the requested workspace, or an error if current has another.
func newCatalog(dir, workspace string, current *Manifest) (*catalog.Catalog, error) {
	c := &catalog.Catalog{Workspace: cmp.Or(strings.TrimSpace(workspace), current.Workspace), Teams: current.Teams}
	if current.Workspace != "" && c.Workspace != current.Workspace {
		return nil, fmt.Errorf("%s holds workspace %q, not %q; give another --archive-dir", dir, current.Workspace, c.Workspace)
	}
	return c, nil
}

// selectBase returns the generation to extend, or nil, and the exports to apply to it.
func selectBase(current *Manifest, exports []*export.Reader, isAdding bool) (base *Manifest, additional []*export.Reader) {
	if len(current.Sources) > 0 {
		base = current
	}
	var named []Export
	for _, e := range exports {
		if !slices.Contains(current.Sources, e.Info) && !slices.Contains(named, e.Info) {
			additional = append(additional, e)
		}
		named = append(named, e.Info)
	}
	if isAdding {
		return base, additional
	}
	// Version 1 skipped some files, so a full build is preferred when the exports are available.
	if ingested := slices.DeleteFunc(slices.Clone(current.Sources), isSync); current.Version > 1 && hasPrefix(named, ingested) {
		return base, exports[len(ingested):]
	}
	return nil, exports
}

// ingestExports makes the generation of base, which may be nil, and exports current, and builds it if necessary.
func (w *writer) ingestExports(ctx context.Context, c *catalog.Catalog, base *Manifest, exports []*export.Reader) (*IngestResult, error) {
	if m, err := w.reuseGeneration(ctx, c.Workspace, listSources(base, exports)); err != nil {
		return nil, err
	} else if m != nil {
		return &IngestResult{Manifest: *m, Reused: true, Dropped: []string{}}, nil
	}
	m, err := w.publishGeneration(ctx, c, base, exports)
	if err != nil {
		return nil, err
	}
	return &IngestResult{Manifest: *m, Read: len(exports), Dropped: []string{}}, nil
}

func fetchExport(ctx context.Context, source Source, staging string, limits Limits) (*export.Reader, error) {
	tempDir, err := os.MkdirTemp(staging, "")
	if err != nil {
		return nil, err
	}
	path, err := source.Fetch(ctx, tempDir, limits)
	if err != nil {
		return nil, err
	}
	return export.Open(ctx, source.Name, path, export.Limits{ArchiveBytes: limits.ArchiveBytes, Entries: limits.Entries, EntryBytes: limits.EntryBytes,
		JSONBytes: limits.JSONBytes, NewError: func(flag string, limit int64) error { return &LimitError{flag, limit} }})
}

// maxListedFiles limits the file entries kept in memory for exports that are not yet being read.
const maxListedFiles = 20_000
