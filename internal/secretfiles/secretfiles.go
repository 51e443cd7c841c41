// Package secretfiles finds the credential files in a directory tree, and asks Git which of them it tracks.
package secretfiles

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/policy"
)

// maxDirectories bounds one scan.
const maxDirectories = 200_000

// ErrTooLarge is wrapped by the error of [Scanner.Scan] for a tree with too many directories.
var ErrTooLarge = fmt.Errorf("it has more than %d directories", maxDirectories)

var (
	// dependencyDirs hold other people's files, whose test keys are not the user's.
	dependencyDirs   = []string{".git", "node_modules", "site-packages", "__pycache__"}
	credentialDirs   = []string{".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker"}
	publicExtensions = []string{".example", ".sample", ".template", ".dist", ".pub"}
)

// A File is a credential file, a directory of them, or a directory that cannot be listed.
type File struct {
	Path string
	// ID is unchanged when an ancestor directory is renamed.
	ID string
	// InDependency means that it is under a directory such as node_modules.
	InDependency bool
}

// Result is what a scan found.
type Result struct {
	Files []File
	// Repositories lists every file or directory named .git.
	Repositories []string
}

// A Scanner caches directory listings between scans. The zero value is ready for concurrent use.
type Scanner struct {
	mu    sync.Mutex
	roots map[string]*listing
}

// A listing holds the entries of one directory that matter to a scan.
type listing struct {
	changedAt time.Time
	names     []string
	subdirs   map[string]*listing
}

type scan struct {
	Result
	skip           []string
	inDependencies bool
	dirCount       int
}

// Scan lists the tree at root, except the directories in skip. It follows no links, and enters
// directories such as node_modules only if inDependencies is set.
func (s *Scanner) Scan(root string, skip []string, inDependencies bool) (Result, error) {
	const maxRoots = 256
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.roots == nil || len(s.roots) > maxRoots {
		s.roots = map[string]*listing{}
	}
	if s.roots[root] == nil {
		s.roots[root] = new(listing)
	}
	current := scan{skip: skip, inDependencies: inDependencies}
	if current.visitDir(root, s.roots[root], false); current.dirCount > maxDirectories {
		return Result{}, fmt.Errorf("%s cannot be searched for credential files: %w; use a smaller directory", root, ErrTooLarge)
	}
	slices.SortFunc(current.Files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return current.Result, nil
}

func (s *scan) visitDir(dir string, l *listing, inDependency bool) {
	if s.dirCount++; s.dirCount > maxDirectories || slices.Contains(s.skip, dir) {
		return
	}
	if err := l.refreshEntries(dir); os.IsPermission(err) {
		s.addFile(dir, inDependency)
		return
	}
	for _, name := range l.names {
		if path := filepath.Join(dir, name); name == ".git" {
			s.Repositories = append(s.Repositories, path)
		} else if filepath.Ext(name) != ".pem" || mayHoldPrivateKey(path) {
			s.addFile(path, inDependency)
		}
	}
	for name, subdir := range l.subdirs {
		if isDependency := inDependency || slices.Contains(dependencyDirs, name); !isDependency || s.inDependencies {
			s.visitDir(filepath.Join(dir, name), subdir, isDependency)
		}
	}
}

func (s *scan) addFile(path string, inDependency bool) {
	if inode, _, err := statPath(path); err == nil {
		s.Files = append(s.Files, File{path, fmt.Sprint(inode, "/", filepath.Base(path)), inDependency})
	}
}

// refreshEntries reads dir if it has changed. It compares the change time, which a command cannot set.
func (l *listing) refreshEntries(dir string) error {
	_, changedAt, err := statPath(dir + "/.")
	if err == nil && changedAt.Equal(l.changedAt) {
		return nil
	}
	var entries []os.DirEntry
	if err == nil {
		entries, err = os.ReadDir(dir)
	}
	previous := l.subdirs
	*l = listing{subdirs: map[string]*listing{}}
	if err == nil && time.Since(changedAt) > 2*time.Second { // a later change could get the same timestamp
		l.changedAt = changedAt
	}
	for _, entry := range entries {
		name := entry.Name()
		isSecret := slices.Contains(credentialDirs, name) || !entry.IsDir() && policy.IsCredentialName(name) && !slices.Contains(publicExtensions, filepath.Ext(name))
		if isSecret || name == ".git" {
			l.names = append(l.names, name)
		}
		if entry.IsDir() {
			if l.subdirs[name] = previous[name]; previous[name] == nil {
				l.subdirs[name] = new(listing)
			}
		}
	}
	return err
}

// mayHoldPrivateKey reports false for a file of certificates.
func mayHoldPrivateKey(path string) bool {
	const maxBytes = 1 << 20
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxBytes {
		return true
	}
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes))
	return err != nil || bytes.Contains(data, []byte("PRIVATE KEY")) || !bytes.Contains(data, []byte("BEGIN CERTIFICATE"))
}

// A GitFunc runs git with args in dir, and returns its standard output.
type GitFunc func(ctx context.Context, dir string, args ...string) ([]byte, error)

// RunGit is the GitFunc for use without a sandbox.
func RunGit(ctx context.Context, dir string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "GIT_ALLOW_PROTOCOL="}
	return cmd.Output()
}

// ListKnown returns those of files that `git ls-files` lists with flags, in the repository that
// contains dir. If Git fails, it returns none.
func ListKnown(ctx context.Context, git GitFunc, dir string, files []File, flags ...string) map[string]bool {
	known := map[string]bool{}
	args := slices.Concat([]string{"-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z"}, flags, []string{"--"})
	for _, file := range files {
		args = append(args, file.Path)
	}
	if len(files) > 0 {
		output, _ := git(ctx, dir, args...)
		for name := range strings.SplitSeq(string(output), "\x00") {
			for ; name != "" && name != "." && name != "/"; name = filepath.Dir(name) {
				known[filepath.Join(dir, name)] = true
			}
		}
	}
	return known
}

// FindRepositoryRoot returns the nearest directory at or above dir that has a .git, or "".
func FindRepositoryRoot(dir string) string {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}

// IsWithin reports whether path is dir or is under it. Both must be clean.
func IsWithin(path, dir string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || os.IsPathSeparator(path[len(dir)]) || dir == "/")
}
