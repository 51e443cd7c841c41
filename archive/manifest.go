package archive

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/generation"
)

// The file names in an archive directory. CurrentFile is at the top level; the others are in
// generations/FINGERPRINT.
const (
	CurrentFile  = generation.CurrentFile
	ManifestFile = generation.ManifestFile
	DatabaseFile = generation.DatabaseFile
)

// A Manifest describes a generation.
type Manifest struct {
	Version    int       `json:"version"`
	Generation string    `json:"generation"` // the fingerprint of the format, workspace and sources
	Workspace  string    `json:"workspace"`
	Teams      []string  `json:"teams"`
	BuiltAt    time.Time `json:"builtAt,omitzero"` // unknown for a standalone database file
	SHA256     string    `json:"sha256"`           // of the database
	Bytes      int64     `json:"bytes"`
	Sources    []Export  `json:"sources"`
	Counts     Counts    `json:"counts"`
	Warnings   []string  `json:"warnings"`
	Skipped    []string  `json:"skipped,omitempty"` // descriptions of the JSON files that were not read
}

// Pointer returns the content of the [CurrentFile] that selects this generation.
func (m *Manifest) Pointer() []byte { return generation.EncodePointer(m.Version, m.Generation) }

// Path returns the slash-separated path of one of the generation's files, relative to the archive directory.
func (m *Manifest) Path(file string) string { return generation.Path(m.Generation, file) }

func newManifest(version int, c *catalog.Catalog) *Manifest {
	m := &Manifest{Version: version, Generation: c.Generation, Workspace: c.Workspace, Teams: c.Teams,
		Sources: append([]Export{}, c.Exports...), Counts: c.SumCounts(), Warnings: append([]string{}, c.Unlisted...), Skipped: c.Skipped}
	for _, ch := range c.Channels {
		m.Warnings = append(m.Warnings, ch.ListWarnings()...)
	}
	return m
}

func computeFingerprint(version int, workspace string, exports []Export) string {
	h := sha256.New()
	fmt.Fprintf(h, "postern-archive %d\n%x\n", version, workspace)
	for _, e := range exports {
		fmt.Fprintf(h, "%s %s %x\n", e.Kind, e.SHA256, e.Name)
		if e.IncludesUnlisted {
			fmt.Fprintln(h, "unlisted")
		}
	}
	return hex.EncodeToString(h.Sum(nil))
}

func readManifest(dir, fingerprint string) (*Manifest, error) {
	m := &Manifest{Generation: fingerprint}
	path := filepath.Join(dir, m.Path(ManifestFile))
	if err := generation.ReadJSON(path, m, &m.Version); err != nil {
		return nil, err
	}
	if m.Generation != fingerprint {
		return nil, fmt.Errorf("%s describes another generation", path)
	}
	return m, nil
}

// ErrNoArchive is returned for a path that contains no archive.
var ErrNoArchive = errors.New("no archive")

// Current returns the manifest of the current generation in dir, or an error that wraps [ErrNoArchive].
func Current(dir string) (*Manifest, error) {
	fingerprint, err := generation.ReadCurrent(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, newNoArchiveError(dir)
	} else if err != nil {
		return nil, err
	}
	return readManifest(dir, fingerprint)
}

func newNoArchiveError(path string) error {
	return fmt.Errorf("%w at %s; run \"postern-archive ingest\", or check the path", ErrNoArchive, path)
}

// Generations returns the manifests in dir, oldest first, or an error that wraps [ErrNoArchive].
func Generations(dir string) ([]*Manifest, error) {
	fingerprints, err := generation.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, newNoArchiveError(dir)
	} else if err != nil {
		return nil, err
	}
	all := make([]*Manifest, len(fingerprints))
	for i, fingerprint := range fingerprints {
		if all[i], err = readManifest(dir, fingerprint); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b *Manifest) int { return a.BuiltAt.Compare(b.BuiltAt) })
	return all, nil
}

func (m *Manifest) makeCurrent(dir string) error {
	return generation.SetCurrent(dir, m.Version, m.Generation)
}

// Use verifies the digest of the generation whose fingerprint starts with prefix, and makes it current. It
// returns an error unless exactly one generation matches.
func Use(ctx context.Context, dir, prefix string) (*Manifest, error) {
	all, err := Generations(dir)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(m *Manifest) bool { return !strings.HasPrefix(m.Generation, prefix) })
	if len(all) != 1 {
		return nil, fmt.Errorf("%d generations start with %q; \"postern-archive generations\" lists them", len(all), prefix)
	}
	lock, err := generation.Lock(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := all[0].Check(ctx, dir); err != nil {
		return nil, err
	}
	return all[0], all[0].makeCurrent(dir)
}

// Check returns an error unless the generation's database in dir has the digest m.SHA256.
func (m *Manifest) Check(ctx context.Context, dir string) error {
	path := filepath.Join(dir, m.Path(DatabaseFile))
	sum, _, err := generation.DigestFile(ctx, path)
	if err == nil && sum != m.SHA256 {
		err = fmt.Errorf("%s: %w", path, errDigest)
	}
	return err
}

var errDigest = errors.New("its SHA-256 is not the manifest's: it was damaged or changed; ingest all the exports again")

const formatVersion = database.FormatVersion
