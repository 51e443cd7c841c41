// Package generation manages an archive directory: the writer lock, the generation directories and the pointer
// to the current one.
package generation

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
)

// The file names in an archive directory.
const (
	CurrentFile  = "current.json"
	ManifestFile = "manifest.json"
	DatabaseFile = "archive.sqlite"
)

// Path returns the slash-separated path of a generation's file, relative to the archive directory.
func Path(fingerprint, file string) string { return "generations/" + fingerprint + "/" + file }

// EncodePointer returns the content of CurrentFile.
func EncodePointer(version int, fingerprint string) []byte {
	return fmt.Appendf(nil, "{\"version\":%d,\"generation\":%q}\n", version, fingerprint)
}

// ReadCurrent returns the current fingerprint. The error wraps fs.ErrNotExist if dir has no CurrentFile.
func ReadCurrent(dir string) (string, error) {
	var p pointer
	path := filepath.Join(dir, CurrentFile)
	if err := ReadJSON(path, &p, &p.Version); err != nil {
		return "", err
	}
	if !IsFingerprint(p.Generation) {
		return "", fmt.Errorf("%s names no generation; run \"postern-archive use\"", path)
	}
	return p.Generation, nil
}

// List returns the fingerprints of the generations in dir.
func List(dir string) (fingerprints []string, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, "generations"))
	for _, e := range entries {
		if IsFingerprint(e.Name()) {
			fingerprints = append(fingerprints, e.Name())
		}
	}
	return fingerprints, err
}

type pointer struct {
	Version    int    `json:"version"`
	Generation string `json:"generation"`
}

// IsFingerprint reports whether its argument is 64 lower-case hexadecimal digits.
var IsFingerprint = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

// ReadJSON decodes the file at path, then checks *version, which must point into the decoded value.
func ReadJSON(path string, into any, version *int) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\ufeff")), into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if *version > database.FormatVersion {
		return database.NewVersionError(path, *version)
	} else if *version < 1 {
		return fmt.Errorf("%s is not Postern's; ingest the exports into a new --archive-dir", path)
	}
	return nil
}

// Lock excludes other writers until it is closed or the process exits. It fails at once if the lock is held.
func Lock(dir string) (*flock.Flock, error) {
	l := flock.New(filepath.Join(dir, ".lock"))
	if got, err := l.TryLock(); err != nil {
		return nil, err
	} else if !got {
		return nil, fmt.Errorf("another process is writing %s; try again when it ends", dir)
	}
	return l, nil
}

// SetCurrent atomically replaces CurrentFile.
func SetCurrent(dir string, version int, fingerprint string) error {
	if err := atomic.WriteFile(filepath.Join(dir, CurrentFile), bytes.NewReader(EncodePointer(version, fingerprint))); err != nil {
		return err
	}
	return syncDirectory(dir)
}

// DigestFile returns the hexadecimal SHA-256 and the size of the file at path.
func DigestFile(ctx context.Context, path string) (string, int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", 0, err
	}
	sum, err := export.ComputeDigest(ctx, f, make([]byte, 256<<10))
	return hex.EncodeToString(sum[:]), info.Size(), err
}

// Publish writes manifest to the directory staged, renames that directory into dir, and makes it current.
func Publish(dir, staged, fingerprint string, manifest any) error {
	encoded, err := json.Marshal(manifest, jsontext.WithIndent("  "), export.Lenient)
	if err != nil {
		return err
	}
	if err := atomic.WriteFile(filepath.Join(staged, ManifestFile), strings.NewReader(string(encoded)+"\n")); err != nil {
		return err
	}
	target := filepath.Join(dir, Path(fingerprint, ""))
	if err := errors.Join(syncDirectory(staged), os.MkdirAll(filepath.Dir(target), 0o700)); err != nil {
		return err
	}
	if err := os.Rename(target, staged+"-damaged"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(staged, target); err != nil {
		return err
	}
	if err := syncDirectory(filepath.Dir(target)); err != nil {
		return err
	}
	return SetCurrent(dir, database.FormatVersion, fingerprint)
}

func syncDirectory(dir string) error {
	if runtime.GOOS == "windows" { // Windows cannot sync a directory
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Remove deletes a generation. It first moves it into trashDir, so that a crash leaves no partial generation.
func Remove(dir, trashDir, fingerprint string) error {
	trash := filepath.Join(trashDir, fingerprint)
	if err := os.Rename(filepath.Join(dir, Path(fingerprint, "")), trash); err != nil {
		return err
	}
	return os.RemoveAll(trash)
}
