package archive

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/postern/postern/archive/internal/build"
	"github.com/postern/postern/archive/internal/generation"
)

// Verify checks the current generation of a directory, or one database file: the digest against the manifest,
// SQLite's integrity, the record counts, and the index against the messages. It returns the first
// inconsistency as an error. For a file, compare the returned digest with a trusted manifest.
func Verify(ctx context.Context, path string) (*Manifest, error) {
	file, storedManifest, err := resolveDatabase(path)
	if err != nil {
		return nil, err
	}
	sum, size, err := generation.DigestFile(ctx, file)
	if err != nil {
		return nil, err
	}
	if storedManifest != nil && storedManifest.SHA256 != sum {
		return nil, fmt.Errorf("%s: %w", file, errDigest)
	}
	s, err := openSnapshot(file, storedManifest)
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.closeConnections() }() // read-only
	d := s.idle.TryAcquire()
	defer s.idle.Release(d)
	d.SQLite.SetInterrupt(ctx)
	d.RunCheck("integrity_check")
	build.CheckBalance(d, s.Catalog)
	build.Recount(d, s.Catalog)
	s.index.Verify(d, s.Catalog)
	m := newManifest(s.version, s.Catalog)
	if m.Generation != computeFingerprint(m.Version, m.Workspace, m.Sources) || storedManifest != nil && storedManifest.Counts != m.Counts {
		d.Fail(errors.New("its catalog does not match its fingerprint or manifest"))
	}
	if d.Err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Clean(file), d.Err)
	}
	if m.SHA256, m.Bytes = sum, size; storedManifest != nil {
		m.BuiltAt = storedManifest.BuiltAt
	}
	return m, nil
}
