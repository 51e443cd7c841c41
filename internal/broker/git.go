package broker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/natefinch/atomic"
	"mvdan.cc/sh/v3/syntax"

	"github.com/postern/postern/internal/gitconfig"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/sandbox"

	"github.com/postern/postern/internal/home"
)

// gitTimeout bounds Postern's own Git commands.
const gitTimeout = 30 * time.Second

// A repository is a secretfiles.Repository. The zero value means none.
type repository struct{ root, gitDir, commonDir string }

func convertRepository(r secretfiles.Repository) repository {
	return repository{r.Root, r.GitDir, r.CommonDir}
}

// findRepository returns the repository that contains workspace, unless that contains the user's home.
func (b *Broker) findRepository(workspace string) repository {
	if r := secretfiles.FindRepository(workspace); r.Root != "" && !b.containsUserHome(r.Root) {
		return convertRepository(r)
	}
	return repository{}
}

// listProtectedPaths returns the files from which the user's own Git would start programs.
func (r repository) listProtectedPaths(config []gitconfig.Entry) []string {
	paths := []string{filepath.Join(r.gitDir, "commondir"), filepath.Join(r.gitDir, "config.worktree"), filepath.Join(r.commonDir, "config"), filepath.Join(r.commonDir, "hooks")}
	if dotGit := filepath.Join(r.root, ".git"); dotGit != r.gitDir {
		paths = append(paths, dotGit, filepath.Join(r.gitDir, "gitdir"))
	}
	for _, pattern := range []string{"modules/*/config", "modules/*/hooks", "modules/*/*/config", "modules/*/*/hooks", "worktrees/*/commondir"} {
		matches, _ := filepath.Glob(filepath.Join(r.commonDir, pattern)) // a path with a bad pattern has no matches
		paths = append(paths, matches...)
	}
	for _, entry := range config {
		base := map[string]string{"core.hookspath": r.root, "include.path": r.commonDir}[entry.Key]
		if path := filepath.Join(base, entry.Value); filepath.IsAbs(entry.Value) && base != "" {
			paths = append(paths, entry.Value)
		} else if base != "" && path != r.root {
			paths = append(paths, strings.TrimSuffix(path, "/_")) // Husky's hooks run the scripts above them
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !isWithinAny(path, []string{r.root, r.commonDir}) })
}

// runGit runs one of Postern's own Git commands in dir. It can read the user's configuration, and
// can neither write nor connect.
func (b *Broker) runGit(ctx context.Context, dir string, args ...string) ([]byte, error) {
	repo := b.findRepository(resolvePath(dir))
	p := b.newProfile()
	p.Write, p.Read = nil, slices.DeleteFunc(append(p.Read, b.userHome, dir, repo.root, repo.commonDir), func(path string) bool { return path == "" })
	p.Read = append(p.Read, b.listBorrowedDirs(repo.root)...)
	return b.runGitUnder(ctx, p, dir, args...)
}

func (b *Broker) runGitUnder(ctx context.Context, p sandbox.Profile, dir string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	cmd := sandbox.Command(ctx, p, "git", args...)
	cmd.Dir, cmd.Env = dir, b.filterEnv(func(name, _ string) bool { return name != "XDG_CONFIG_HOME" && name != "GIT_CONFIG_GLOBAL" })
	cmd.Env = append(cmd.Env, "PATH="+b.buildTrustedPath())
	return cmd.Output()
}

// buildTrustedPath returns PATH without the directories in which a command could put a program.
func (b *Broker) buildTrustedPath() string {
	dirs := slices.DeleteFunc(filepath.SplitList(getEnv(b.opts.Env, "PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || isWithinAny(dir, b.newProfile(b.opts.Workspaces...).Write)
	})
	return strings.Join(append(dirs, "/usr/bin", "/bin"), ":")
}

// readConfig returns the entries that `git config --list` shows with args. If Git fails, there are none.
func (b *Broker) readConfig(ctx context.Context, dir string, args ...string) []gitconfig.Entry {
	output, _ := b.runGit(ctx, dir, slices.Concat(gitconfig.ListArgs, args)...)
	return gitconfig.Parse(string(output))
}

// identityKey matches what a confined command gets of the user's global configuration.
var identityKey = regexp.MustCompile(`^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile)|safe\.directory|filter\.lfs\.\w+)$`)

func writeConfig(path string, entries []gitconfig.Entry) error {
	return atomic.WriteFile(path, strings.NewReader(gitconfig.Format(entries)))
}

func (p *project) getIdentityPath() string { return filepath.Join(p.dir, "gitconfig") }

// refreshConfig reads Git's configuration if it has changed. The caller holds p.mu.
func (b *Broker) refreshConfig(ctx context.Context, p *project, repo repository) error {
	key := "state\n" + formatFileState(filepath.Join(repo.commonDir, "config"), filepath.Join(b.userHome, ".gitconfig"), expandAgentPath("$XDG_CONFIG_HOME/git/config", b.opts.Env))
	if key == p.configKey {
		return nil
	}
	config := b.readConfig(ctx, p.workspace)
	if err := ctx.Err(); err != nil {
		return err
	}
	p.config, p.configKey = config, key
	return writeConfig(p.getIdentityPath(), slices.DeleteFunc(gitconfig.Filter(config, identityKey), func(e gitconfig.Entry) bool { return e.Scope != "global" }))
}

// elevatedGitEnv turns off the programs that a work tree can supply.
var elevatedGitEnv = []string{"GIT_CONFIG_COUNT=3", "GIT_CONFIG_KEY_0=core.hooksPath", "GIT_CONFIG_VALUE_0=" + os.DevNull,
	"GIT_CONFIG_KEY_1=core.fsmonitor", "GIT_CONFIG_VALUE_1=false", "GIT_CONFIG_KEY_2=safe.bareRepository", "GIT_CONFIG_VALUE_2=explicit"}

// prepareElevatedGit makes the project's local remotes writable, and replaces the configuration of
// each repository that a command may have written. The caller holds p.mu.
func (b *Broker) prepareElevatedGit(ctx context.Context, p *project, repo repository, profile *sandbox.Profile) error {
	entries, isTrusted := p.config, repo.gitDir != "" && repo.gitDir == p.record.GitDir
	clone := b.findClone(p.workspace)
	if clone != nil {
		var err error
		if entries, isTrusted, err = b.buildCloneConfig(ctx, clone, p.config); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if !isTrusted || !entry.IsRemoteURL() {
			continue
		}
		path := b.expandHome(strings.TrimPrefix(entry.Value, "file://"))
		if !filepath.IsAbs(path) {
			path = filepath.Join(repo.root, path)
		}
		for _, dir := range []string{path, filepath.Join(path, ".git")} {
			if home.PathExists(filepath.Join(dir, "objects")) && !secretfiles.IsWithin(dir, p.workspace) {
				profile.Write = append(profile.Write, dir)
				profile.ReadOnly = append(profile.ReadOnly, filepath.Join(dir, "config"), filepath.Join(dir, "hooks"))
			}
		}
	}
	found, err := b.scanner.Scan(p.workspace, []string{b.userHome, resolvePath(b.home.Path())}, true)
	for i, dotGit := range found.Repositories {
		nested := convertRepository(secretfiles.OpenRepository(filepath.Dir(dotGit)))
		config, generated := resolvePath(filepath.Join(nested.commonDir, "config")), filepath.Join(p.dir, fmt.Sprint("gitconfig-", i))
		isOwn, nestedEntries := nested.commonDir == repo.commonDir, entries
		if isTrusted && isOwn && clone == nil || !isWithinAny(config, profile.Write) || !home.PathExists(config) {
			continue
		} else if !isOwn || clone == nil {
			nestedEntries = gitconfig.Filter(b.readConfig(ctx, p.workspace, "--file", config), gitconfig.InertKey)
		}
		if err := writeConfig(generated, nestedEntries); err != nil {
			return err
		}
		profile.Mounts = append(profile.Mounts, sandbox.Mount{Source: generated, Target: config})
	}
	return err
}

// findUpstreams returns the remote and the refspecs of the first `git push -u` in line.
func findUpstreams(line string) (remote string, refspecs []string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return "", nil
	}
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		var words []string
		for _, arg := range call.Args {
			words = append(words, unquoteWord(arg))
		}
		setsUpstream := slices.Contains(words, "-u") || slices.Contains(words, "--set-upstream")
		words = slices.DeleteFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") })
		if setsUpstream && len(words) > 3 && words[0] == "git" && words[1] == "push" {
			return words[2], words[3:]
		}
	}
	return "", nil
}

// recordUpstreams does for line what `git push -u` could not, since the configuration was read-only
// for it. It returns the branches that now have an upstream.
func (b *Broker) recordUpstreams(ctx context.Context, repo repository, line string) (branches []string) {
	remote, refspecs := findUpstreams(line)
	p := b.newProfile(repo.commonDir)
	p.Read = append(append(p.Read, repo.root), b.listBorrowedDirs(repo.root)...)
	for _, refspec := range refspecs {
		source, target, hasTarget := strings.Cut(strings.TrimPrefix(refspec, "+"), ":")
		output, err := b.runGitUnder(ctx, p, repo.root, "rev-parse", "--abbrev-ref", source)
		branch := strings.TrimSpace(string(output))
		if !hasTarget || target == "HEAD" {
			target = branch
		}
		if err == nil {
			_, err = b.runGitUnder(ctx, p, repo.root, slices.Concat(strings.Fields("-c core.hooksPath=/dev/null -c core.fsmonitor=false branch"),
				[]string{"--set-upstream-to=" + remote + "/" + strings.TrimPrefix(target, "refs/heads/"), "--", branch})...)
		}
		if err == nil {
			branches = append(branches, branch)
		}
	}
	return branches
}
