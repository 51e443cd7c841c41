// Package module_test uses Postern as another module does.
package module_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
)

const module = "github.com/postern/postern"

// publishSnapshot commits the work tree to a new repository, and returns the environment in which Go fetches module from it.
func publishSnapshot(t *testing.T) (env []string) {
	testenv.Program(t, "git")
	repository := t.TempDir()
	git := []string{"--git-dir", repository, "--work-tree", testenv.Root(), "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", testenv.Root()}
	for _, args := range [][]string{{"init", "--bare", "--initial-branch=main", repository},
		slices.Concat(git, []string{"add", "--", ".", ":!.ci"}), slices.Concat(git, []string{"commit", "--no-gpg-sign", "--message=snapshot"})} {
		output, err := exec.CommandContext(t.Context(), "git", args...).CombinedOutput()
		require.NoError(t, err, "git %v: %s", args, output)
	}
	return append(os.Environ(), "GOPRIVATE="+module, "GOWORK=off", "GOFLAGS=-mod=mod", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
}

func TestExamplesBuildOutsideTheCheckout(t *testing.T) {
	env, project := publishSnapshot(t), t.TempDir()
	runCommand := func(name string, args ...string) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Env = project, env
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s %v: %s", name, args, output)
	}
	for _, name := range []string{"oncall", "refund", "guarded"} {
		require.NoError(t, os.CopyFS(filepath.Join(project, name), os.DirFS(filepath.Join(testenv.Root(), "examples", name))))
	}
	sums, err := os.ReadFile(filepath.Join(testenv.Root(), "go.sum"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(project, "go.sum"), sums, 0o600))
	runCommand("go", "mod", "init", "example.com/project")
	runCommand("go", "get", module+"@main")
	runCommand("go", "build", "./...")
}
