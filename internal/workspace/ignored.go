package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// No snapshot holds the files that Git ignores. Those that include or setup created, and that are unchanged, are
// reproducible. The others are kept beside a pruned clone, and restored with it.

const ignoredDirSuffix = ".ignored"

// FindIgnoredDir returns the directory that holds a pruned clone's ignored files, or "" if there is none.
func (r *Record) FindIgnoredDir() string {
	if r.InPlace || !isDir(r.Path+ignoredDirSuffix) {
		return ""
	}
	return r.Path + ignoredDirSuffix
}

// getDigestsPath returns the file that holds the computeStatDigest of each reproducible file.
func (w *Workspace) getDigestsPath() string { return filepath.Join(w.getStoreDir(), "reproducible") }

// markReproducible stores the present state of the files with those names, which are relative to the clone.
func (w *Workspace) markReproducible(names []string) error {
	digests, _ := os.ReadFile(w.getDigestsPath()) // a file without a digest is kept
	for _, name := range names {
		digests = append(digests, computeStatDigest(filepath.Join(w.Path, name))...)
	}
	return os.WriteFile(w.getDigestsPath(), digests, 0o600)
}

// listIrreproducible returns the files and nested repositories that are neither in the last snapshot nor reproducible.
func (w *Workspace) listIrreproducible(ctx context.Context) ([]string, error) {
	digests, _ := os.ReadFile(w.getDigestsPath()) // a file without a digest is kept
	isReproducible := map[string]bool{}
	for digest := range slices.Chunk(digests, sha256.Size) {
		isReproducible[string(digest)] = true
	}
	output, err := w.openWorkTree(w.getIndexPath()).runGit(ctx, "ls-files", "-z", "--others")
	return slices.DeleteFunc(splitNUL(output), func(name string) bool { return isReproducible[computeStatDigest(filepath.Join(w.Path, name))] }), err
}

// saveIgnored links the irreproducible files into the directory of FindIgnoredDir. It does not change the clone.
func (w *Workspace) saveIgnored(ctx context.Context) error {
	names, err := w.listIrreproducible(ctx)
	if err = cmp.Or(err, removeAll(w.Path+ignoredDirSuffix)); err == nil {
		err = linkFiles(w.Path, w.Path+ignoredDirSuffix, names)
	}
	if err != nil {
		return fmt.Errorf("cannot save the files that Git ignores: %w", err)
	}
	return nil
}

// restoreIgnored moves the files of saveIgnored back into the clone.
func (w *Workspace) restoreIgnored() error {
	dir := w.FindIgnoredDir()
	if dir == "" {
		return nil
	}
	if err := linkFiles(dir, w.Path, []string{"."}); err != nil {
		return fmt.Errorf("cannot restore the files in %s: %w", dir, err)
	}
	return removeAll(dir)
}

// linkFiles hard-links the named files and trees of sourceDir into its sibling targetDir. It replaces no file.
func linkFiles(sourceDir, targetDir string, names []string) error {
	root, err := os.OpenRoot(filepath.Dir(sourceDir))
	if err != nil {
		return err
	}
	defer root.Close()
	source, target := filepath.Base(sourceDir), filepath.Base(targetDir)
	var linkEntry func(name string) error
	linkEntry = func(name string) error { // fs.WalkDir rejects a name that is not UTF-8
		from, to := path.Join(source, name), path.Join(target, name)
		info, err := root.Lstat(from)
		if err != nil {
			return err
		}
		if !info.IsDir() {
			if err = cmp.Or(root.MkdirAll(path.Dir(to), 0o777), root.Link(from, to)); errors.Is(err, fs.ErrExist) {
				return nil
			}
			return err
		}
		entries, err := os.ReadDir(filepath.Join(sourceDir, name))
		err = cmp.Or(err, root.MkdirAll(to, 0o777))
		for _, entry := range entries {
			err = cmp.Or(err, linkEntry(path.Join(name, entry.Name())))
		}
		return err
	}
	for _, name := range names {
		if err := linkEntry(strings.TrimSuffix(name, "/")); err != nil {
			return err
		}
	}
	return nil
}
