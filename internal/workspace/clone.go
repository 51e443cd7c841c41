package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/gitconfig"
	"github.com/postern/postern/internal/secretfiles"

	"github.com/postern/postern/internal/home"
)

// emptyTrees holds the hash of the empty tree, which every repository has, by object format.
var emptyTrees = map[string]string{"sha1": "4b825dc642cb6eb9a060e54bf8d69288fbee4904", "sha256": "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"}

// A sourceState is what a clone takes from a repository.
type sourceState struct {
	Source
	gitDir, objectFormat string
	head                 string // empty if there is no commit
	packedRefs           string
	commits              []string // those that the refs name
	config               []gitconfig.Entry
}

// readSource reads the repository at root, which is the project or one of its submodules.
func (w *Workspace) readSource(ctx context.Context, root string) (s sourceState, err error) {
	repo := secretfiles.FindRepository(root)
	relative, _ := filepath.Rel(w.Project, root) // both are absolute
	if repo.Root != root {
		return s, fmt.Errorf("%s is not the root of a Git work tree", root)
	}
	s = sourceState{Source: Source{Path: filepath.ToSlash(relative), CommonDir: repo.CommonDir}, gitDir: repo.GitDir, objectFormat: "sha1"}
	g := gitContext{run: w.manager.Run, gitDir: repo.GitDir, Command: Command{Read: []string{root, repo.CommonDir}, ReadsUserConfig: true}}
	var config, refs string
	var group errgroup.Group
	group.Go(func() (err error) { config, err = g.runGit(ctx, gitconfig.ListArgs...); return err })
	group.Go(func() (err error) { s.head, err = g.resolveCommit(ctx, "HEAD"); return err })
	group.Go(func() (err error) {
		refs, err = g.runGit(ctx, "for-each-ref", "--format=%(if)%(symref)%(then)%(else)%(objectname) %(refname) %(objecttype) %(*objecttype) %(*objectname)%(end)", "refs/heads", "refs/remotes", "refs/tags")
		return err
	})
	if err := group.Wait(); err != nil {
		return s, err
	}
	var packedRefs strings.Builder
	for line := range strings.Lines(refs) {
		switch fields := strings.Fields(line); {
		case len(fields) == 3 && fields[2] == "commit":
			s.commits = append(s.commits, fields[0])
			fmt.Fprintln(&packedRefs, fields[0], fields[1])
		case len(fields) == 5 && fields[3] == "commit":
			s.commits = append(s.commits, fields[4])
			fmt.Fprintln(&packedRefs, fields[0], fields[1])
		}
	}
	s.packedRefs, s.config = packedRefs.String(), gitconfig.Parse(config)
	if slices.Contains(s.config, gitconfig.Entry{Scope: "local", Key: "extensions.objectformat", Value: "sha256"}) {
		s.objectFormat = "sha256"
	}
	return s, nil
}

// openSource returns the context in which Postern writes its own refs to a project's repository.
func (w *Workspace) openSource(s Source) gitContext {
	return gitContext{run: w.manager.Run, gitDir: s.CommonDir, Command: Command{Write: []string{s.CommonDir},
		Env: []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.fsync", "GIT_CONFIG_VALUE_0=committed,reference"}}}
}

func (w *Workspace) getKeepRef() string { return "refs/postern/keep/" + w.ID }

// pinCommits keeps commits from being pruned in s, and returns the commit that refers to them.
func (w *Workspace) pinCommits(ctx context.Context, s sourceState, commits []string) (pin string, err error) {
	g := w.openSource(s.Source)
	// Another home's workspace with this ID may depend on the ref.
	previous, err := g.resolveCommit(ctx, w.getKeepRef())
	if err != nil {
		return "", err
	}
	if pin, err = g.writeCommit(ctx, emptyTrees[s.objectFormat], append(commits, previous), "Keep the commits that the workspace "+w.ID+" borrows"); err == nil {
		_, err = g.runGit(ctx, "update-ref", w.getKeepRef(), pin)
	}
	return pin, err
}

// getModuleDir returns the Git directory of the clone of s, relative to the workspace.
func getModuleDir(s Source) string {
	if s.Path == "." {
		return ".git"
	}
	return path.Join(".git", "modules", s.Path)
}

// getModuleSubdir is getModuleDir relative to the clone's .git directory.
func getModuleSubdir(s Source) string {
	return path.Join(".", strings.TrimPrefix(getModuleDir(s), ".git"))
}

// listRepositoryFiles returns the files of an empty repository that borrows the objects of s.
func listRepositoryFiles(s Source, objectFormat string, config []gitconfig.Entry) map[string]string {
	format := []gitconfig.Entry{{Key: "core.repositoryformatversion", Value: "0"}, {Key: "core.bare", Value: "false"}}
	if objectFormat != "sha1" {
		format = append(format, gitconfig.Entry{Key: "extensions.objectformat", Value: objectFormat})
		format[0].Value = "1"
	}
	files := map[string]string{"HEAD": "ref: refs/heads/main\n", "config": gitconfig.Format(append(format, config...)), "refs/heads/": "", "hooks/": "",
		"objects/info/alternates": filepath.ToSlash(filepath.Join(s.CommonDir, "objects")) + "\n"}
	if root, err := os.OpenRoot(s.CommonDir); err == nil { // otherwise Git reports the missing objects
		defer root.Close()
		for _, name := range []string{"shallow", "info/exclude"} {
			if data, err := root.ReadFile(name); err == nil {
				files[name] = string(data)
			}
		}
	}
	return files
}

// writeFiles writes files under subdir of dir, and follows no link out of dir. A name that ends in a slash is a directory.
func writeFiles(dir, subdir string, files map[string]string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range files {
		parent, base := path.Split(name)
		if err = root.MkdirAll(path.Join(subdir, parent), 0o777); err == nil && base != "" {
			err = root.WriteFile(path.Join(subdir, name), []byte(content), 0o666)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// linkRepository creates what no snapshot holds: the empty directories of the clone of s, and a submodule's .git file.
func (w *Workspace) linkRepository(s Source) error {
	moduleDir := getModuleDir(s)
	files := map[string]string{moduleDir + "/refs/heads/": "", moduleDir + "/hooks/": ""}
	if dotGit := path.Join(s.Path, ".git"); !home.PathExists(filepath.Join(w.Path, dotGit)) && s.Path != "." {
		files[dotGit] = "gitdir: " + strings.Repeat("../", strings.Count(dotGit, "/")) + moduleDir + "\n"
	}
	return writeFiles(w.Path, ".", files)
}

// cloneRepository checks commit of s out, and then the submodules that the project has initialized. s is the last of w.Sources.
func (w *Workspace) cloneRepository(ctx context.Context, s sourceState, commit string) error {
	workTree, projectDir := filepath.Join(w.Path, s.Path), filepath.Join(w.Project, s.Path)
	config := gitconfig.Filter(gitconfig.ListPortable(s.config, projectDir), gitconfig.InertKey)
	if s.Path != "." {
		config = append(config, gitconfig.Entry{Key: "core.worktree", Value: workTree})
	}
	files := listRepositoryFiles(s.Source, s.objectFormat, config)
	files["packed-refs"], files["HEAD"] = s.packedRefs, "ref: refs/heads/"+w.GetBranch()+"\n"
	if commit != "" {
		files["refs/heads/"+w.GetBranch()] = commit + "\n"
	}
	if err := cmp.Or(writeFiles(w.Path, getModuleDir(s.Source), files), w.linkRepository(s.Source)); err != nil || commit == "" {
		return err
	}
	g := gitContext{run: w.manager.Run, gitDir: filepath.Join(w.Path, getModuleDir(s.Source)), workTree: workTree,
		Command: Command{Read: w.ListBorrowedDirs(), Write: []string{w.Path}, Env: parallelCheckoutEnv}}
	var group errgroup.Group
	group.Go(func() (err error) {
		w.Sources[len(w.Sources)-1].Pin, err = w.pinCommits(ctx, s, append([]string{commit}, s.commits...))
		return err
	})
	_, err := g.runGit(ctx, "read-tree", "--reset", "-u", commit)
	if err = cmp.Or(err, group.Wait()); err != nil || !home.PathExists(filepath.Join(workTree, ".gitmodules")) {
		return err
	}
	submodules, err := g.listGitlinks(ctx)
	for _, submodule := range submodules {
		dir := filepath.Join(projectDir, submodule.path)
		if resolved, _ := filepath.EvalSymlinks(dir); resolved != dir || !home.PathExists(filepath.Join(dir, ".git")) {
			continue
		}
		nested, err := w.readSource(ctx, dir)
		if err == nil {
			w.Sources = append(w.Sources, nested.Source)
			err = w.cloneRepository(ctx, nested, submodule.commit)
		}
		if err != nil {
			return fmt.Errorf("the submodule %s: %w; run `git submodule update` in the project", submodule.path, err)
		}
	}
	return err
}

var parallelCheckoutEnv = []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=checkout.workers", "GIT_CONFIG_VALUE_0=0"}

// A gitlink is a submodule's entry in an index.
type gitlink struct{ path, commit string }

func (g gitContext) listGitlinks(ctx context.Context) (links []gitlink, err error) {
	output, err := g.runGit(ctx, "ls-files", "--stage", "-z")
	for _, entry := range splitNUL(output) {
		if rest, ok := strings.CutPrefix(entry, "160000 "); ok {
			commit, rest, _ := strings.Cut(rest, " ")
			_, name, _ := strings.Cut(rest, "\t")
			links = append(links, gitlink{name, commit})
		}
	}
	return links, err
}

// ValidateInclude returns an error unless pattern is a valid entry of [Spec.Include].
func ValidateInclude(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || !filepath.IsLocal(pattern) || path.Clean(pattern) == "." {
		return fmt.Errorf("invalid include pattern %q: expected a path inside the project, relative to its root", pattern)
	}
	return nil
}

// copyIncluded copies the project's files that match patterns and that the clone lacks. No snapshot holds them, and Git ignores them.
func (w *Workspace) copyIncluded(patterns []string) error {
	if len(patterns) == 0 {
		return nil
	}
	project, err := os.OpenRoot(w.Project)
	if err != nil {
		return err
	}
	defer project.Close()
	clone, err := os.OpenRoot(w.Path)
	if err != nil {
		return err
	}
	defer clone.Close()
	excludes, _ := clone.ReadFile(".git/info/exclude") // it is optional
	quote := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `)
	var copied []string
	copyEntry := func(name string, entry fs.DirEntry, err error) error {
		if _, statErr := clone.Lstat(name); err != nil || statErr == nil || entry.IsDir() || slices.Contains(strings.Split(name, "/"), ".git") {
			return err
		}
		if !slices.Contains(w.Included, name) {
			w.Included, excludes = append(w.Included, name), append(excludes, "\n/"+quote.Replace(name)+"\n"...)
		}
		copied = append(copied, name)
		return copyFile(project, clone, name)
	}
	for _, pattern := range patterns {
		matches, _ := fs.Glob(project.FS(), path.Clean(filepath.ToSlash(pattern))) // the pattern is valid
		for _, match := range matches {
			if err := fs.WalkDir(project.FS(), match, copyEntry); err != nil {
				return fmt.Errorf("cannot include %s: %w", match, err)
			}
		}
	}
	return cmp.Or(writeFiles(w.Path, ".git", map[string]string{"info/exclude": string(excludes)}), w.markReproducible(copied))
}

// copyFile copies a regular file with its mode, or a symbolic link as a link.
func copyFile(from, to *os.Root, name string) error {
	info, err := from.Lstat(name)
	if err = cmp.Or(err, to.MkdirAll(path.Dir(name), 0o777)); err != nil {
		return err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := from.Readlink(name)
		return cmp.Or(err, to.Symlink(target, name))
	} else if !info.Mode().IsRegular() {
		return errors.New(name + " is not a regular file")
	}
	data, err := from.ReadFile(name)
	if err != nil {
		return err
	}
	return to.WriteFile(name, data, info.Mode().Perm())
}
