package workspace_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/internal/workspace"
)

// A fixture is a project with a remote, and a home.
type fixture struct {
	*workspace.Manager
	t    *testing.T
	ctx  context.Context
	spec workspace.Spec
}

const commitFiles = `echo a > a.txt; mkdir src; echo b > src/b.txt; echo '*.log' > .gitignore; git add -A; git commit -qm First
	git init -q --bare ../origin.git; git remote add origin ../origin.git; git push -qu origin main`

// newFixture runs script in a new, empty repository.
func newFixture(t *testing.T, script string) *fixture {
	t.Parallel()
	testenv.Program(t, "sh")
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	dir, err := home.Find(filepath.Join(root, "home"))
	require.NoError(t, err)
	f := &fixture{Manager: &workspace.Manager{Home: dir, Run: workspace.RunUnconfined}, t: t, ctx: t.Context(),
		spec: workspace.Spec{Session: "C1:1.000001", Project: filepath.Join(root, "app")}}
	f.runShell(root, "git init -q -b main app; cd app; "+script)
	return f
}

func (f *fixture) runShell(dir, script string) string {
	f.t.Helper()
	cmd := exec.CommandContext(f.ctx, "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com", "GIT_ALLOW_PROTOCOL=file"}
	output, err := cmd.CombinedOutput()
	require.NoError(f.t, err, string(output))
	return strings.TrimSpace(string(output))
}

func (f *fixture) openWorkspace() *workspace.Workspace {
	f.t.Helper()
	w, err := f.Open(f.ctx, f.spec)
	require.NoError(f.t, err)
	f.t.Cleanup(w.Close)
	return w
}

func (f *fixture) runTurn(w *workspace.Workspace, id, script string) (paths []string) {
	f.t.Helper()
	require.NoError(f.t, w.BeginTurn(f.ctx, id))
	f.runShell(w.Path, script)
	changes, err := w.EndTurn(f.ctx)
	require.NoError(f.t, err)
	for _, change := range changes {
		paths = append(paths, change.Path)
	}
	return paths
}

// describeState returns the files, the index and the refs of the repository at dir, and of its submodules.
// It omits the branches of backups.
func (f *fixture) describeState(dir string) string {
	f.t.Helper()
	const git = `git symbolic-ref -q HEAD; git for-each-ref | grep -v postern/rolled-back/ || true; git status --porcelain; git stash list; git fsck --no-dangling --no-progress`
	return f.runShell(dir, `find . -name .git -prune -o -type f ! -name '*.log' -exec cksum {} + | sort; `+git+`; git submodule foreach -q --recursive '`+git+`'`)
}

func (f *fixture) pruneAll() []workspace.Record {
	f.t.Helper()
	pruned, err := f.Prune(f.ctx, func(workspace.Record) bool { return true })
	require.NoError(f.t, err)
	return pruned
}

func acceptRevert(_, _ string) error { return nil }

func (f *fixture) runSetup(w *workspace.Workspace, script string) {
	f.t.Helper()
	require.NoError(f.t, w.RunSetup(f.ctx, func() bool { f.runShell(w.Path, script); return true }))
}
