package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/internal/workspace"
	"github.com/postern/postern/posterntest"
)

func TestWorkspaceListsLocatesAndPrunesAcrossAgents(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "bwrap")
	s, project := posterntest.NewUnlimited(t), secretfiles.ResolvePath(t.TempDir())
	s.EnableSandbox()
	runCommand := func(isOK bool, argv ...string) string {
		cmd := exec.CommandContext(s.Ctx, argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = project, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "POSTERN_HOME=" + s.Home, "GOCOVERDIR=" + t.TempDir()}
		output, err := cmd.CombinedOutput()
		require.Equal(t, isOK, err == nil, string(output))
		return strings.TrimSpace(string(output))
	}
	assert.Equal(t, "[]", runCommand(true, "postern", "workspace", "list", "--json"))
	runCommand(true, "git", "init", "-q")
	dir, err := home.Find(s.Home)
	require.NoError(t, err)
	var paths []string
	for _, spec := range []workspace.Spec{{Session: "C1:1700000000.000100"}, {Agent: "coder", Session: "C1:1700000000.000200@coder"}} {
		spec.Project = project
		w, err := (&workspace.Manager{Home: dir, Run: workspace.RunUnconfined}).Open(s.Ctx, spec)
		require.NoError(t, err)
		w.Close()
		paths = append(paths, w.Path)
	}
	require.NoError(t, os.WriteFile(filepath.Join(paths[1], "work.txt"), []byte("unsaved"), 0o600))

	assert.Regexp(t, `(?s)coder +active.* - +active`, runCommand(true, "postern", "workspace", "list"))
	for _, thread := range []string{"C1:1700000000.000200", "1700000000.000200", filepath.Base(paths[1]), "https://x.slack.com/archives/C1/p1700000000000200",
		"https://x.slack.com/archives/C1/p1700000009000000?thread_ts=1700000000.000200&cid=C1"} {
		assert.Equal(t, paths[1], runCommand(true, "postern", "workspace", "path", thread))
	}
	assert.Contains(t, runCommand(false, "postern", "workspace", "path", "C1"), "2 workspaces on this host match")
	assert.Contains(t, runCommand(false, "postern", "workspace", "prune", "--idle=-1h"), "negative")
	assert.Equal(t, "No workspace was removed.", runCommand(true, "postern", "workspace", "prune"))
	savedRef := "refs/postern/saved/" + filepath.Base(paths[1])
	assert.Contains(t, runCommand(true, "postern", "workspace", "prune", "--idle", "0"), savedRef)
	assert.Equal(t, "unsaved", runCommand(true, "git", "show", savedRef+":work.txt"))
	assert.Contains(t, runCommand(false, "postern", "workspace", "path", "1700000000.000200"), "is pruned")
}
