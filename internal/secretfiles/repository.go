package secretfiles

import (
	"os"
	"path/filepath"
	"strings"
)

// A Repository locates the files of a Git work tree. The zero value means none.
type Repository struct{ Root, GitDir, CommonDir string }

// readPointer returns the path in a file such as .git or commondir, or "".
func readPointer(file, prefix string) string {
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() || info.Size() > 4096 {
		return ""
	}
	data, _ := os.ReadFile(file)
	path := strings.TrimSpace(strings.TrimPrefix(string(data), prefix))
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(file), path)
	}
	return ResolvePath(path)
}

// OpenRepository follows the pointers of root's .git, without checking them.
func OpenRepository(root string) Repository {
	r := Repository{Root: root, GitDir: readPointer(filepath.Join(root, ".git"), "gitdir:")}
	if r.GitDir == "" {
		r.GitDir = ResolvePath(filepath.Join(root, ".git"))
	}
	if r.CommonDir = readPointer(filepath.Join(r.GitDir, "commondir"), ""); r.CommonDir == "" {
		r.CommonDir = r.GitDir
	}
	return r
}

// FindRepository returns the repository that contains workspace. A command could have written a
// pointer, so one that leaves the work tree counts only if a worktree or submodule would have it.
func FindRepository(workspace string) Repository {
	root := FindRepositoryRoot(workspace)
	if root == "" {
		return Repository{}
	}
	r, dotGit := OpenRepository(root), filepath.Join(root, ".git")
	superproject := filepath.Join(FindRepositoryRoot(filepath.Dir(root)), ".git", "modules")
	switch {
	case r.GitDir == dotGit:
		r.CommonDir = dotGit
	case r.CommonDir == r.GitDir && IsWithin(r.GitDir, superproject):
	case readPointer(filepath.Join(r.GitDir, "gitdir"), "") != dotGit || filepath.Dir(r.GitDir) != filepath.Join(r.CommonDir, "worktrees"):
		return Repository{}
	}
	return r
}

// ResolvePath returns path without symbolic links, or unchanged if it does not exist.
func ResolvePath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
