package broker

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/policy"
)

func TestPushPreviewListsAndBindsCommitsAndRemote(t *testing.T) {
	dir := t.TempDir()
	runGit := func(args ...string) {
		output, err := exec.CommandContext(t.Context(), "git", append([]string{"-C", dir, "-c", "user.name=T", "-c", "user.email=t@example.com"}, args...)...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	buildPreview := func(line string) approvals.Preview {
		return (*Broker)(nil).previewPush(t.Context(), policy.Action{Tool: policy.ToolBash, Dir: dir, Args: map[string]any{"command": line}})
	}
	runGit("init", "-b", "main")
	runGit("remote", "add", "origin", "https://user:password@example.com/a.git")
	runGit("commit", "--allow-empty", "-m", "Pushed")
	runGit("update-ref", "refs/remotes/origin/main", "HEAD")
	runGit("commit", "--allow-empty", "-m", "New")
	first := buildPreview("git push -u origin main 2>&1 | tail")
	assert.Regexp(t, `fetch:\n\w+ New$`, first.Details)
	require.Len(t, first.Fields, 1)
	assert.Equal(t, "origin https://example.com/a.git", first.Fields[0].Value)
	assert.Equal(t, first, buildPreview("cd . && git -C . push"))
	for _, line := range []string{"git commit -m x && git push", "git -c a=b push", "git push --repo x", "git -C / push", "git push --all; git push"} {
		fields := buildPreview(line).Fields
		assert.Equal(t, "Caution", fields[len(fields)-1].Label, line)
	}
	assert.Zero(t, buildPreview("git stash push"))

	runGit("commit", "--allow-empty", "-m", "Later")
	second := buildPreview("git push")
	assert.NotEqual(t, first.StateDigest, second.StateDigest)
	runGit("remote", "set-url", "--push", "origin", "https://example.com/b.git")
	assert.NotEqual(t, second.StateDigest, buildPreview("git push").StateDigest)
}
