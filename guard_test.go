package postern_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

type guardCase struct {
	tool     string
	args     map[string]any
	expected policy.Effect
}

func assertEffects(t *testing.T, service *approvals.Service, dir string, cases []guardCase) {
	t.Helper()
	for _, c := range cases {
		d, err := service.Decide(context.Background(), &approvals.Request{Action: policy.Action{Tool: c.tool, Args: c.args, Dir: dir}})
		require.NoError(t, err)
		assert.Equal(t, c.expected, d.Effect, "%s %v: %s", c.tool, c.args, d.Reason)
	}
}

func openApprovals(s *posterntest.Fixture, rules ...policy.Rule) *approvals.Service {
	p, err := policy.New(rules...)
	require.NoError(s.T, err)
	return admin.Of(s.Open(nil, postern.WithAccess(new(gate.Access), p))).Approvals
}

func TestNoRuleLetsAFileToolIntoTheHome(t *testing.T) {
	s, userHome, backup := posterntest.New(t), t.TempDir(), t.TempDir()
	t.Setenv("HOME", userHome)
	dir, err := home.Find(s.Home)
	require.NoError(t, err)
	require.NoError(t, dir.RecordBackup(backup))
	project := filepath.Join(userHome, "app")
	require.NoError(t, os.Mkdir(project, 0o700))
	require.NoError(t, os.Symlink(s.Home, filepath.Join(project, "link")))
	service := openApprovals(s, policy.Rule{ID: "all", Effect: policy.AutoApprove, Match: policy.Match{Tool: "*"}})
	service.SetAgentAccess("", approvals.AgentAccess{SignInFiles: []string{filepath.Join(userHome, "auth.json")}})
	file := func(path string) map[string]any { return map[string]any{"file_path": path} }
	assertEffects(t, service, project, []guardCase{
		{"Read", file(dir.Path(".env")), policy.Deny},
		{"Write", file("link/access.json"), policy.Deny},
		{"mcp__files__read", file(backup + "/journal.key"), policy.Deny},
		{"Read", file("~/auth.json"), policy.Deny},
		{"Read", file("/proc/self/environ"), policy.Deny},
		{"Read", file(dir.Path("inbox", "..", ".env")), policy.Deny},
		{"Grep", map[string]any{"path": filepath.Dir(s.Home)}, policy.Deny},
		{"Glob", map[string]any{"pattern": "~/**"}, policy.Deny},
		{"Read", file(dir.Path("inbox", "F1-a.txt")), policy.AutoApprove},
		{"Grep", map[string]any{"pattern": "x"}, policy.AutoApprove},
		{"Bash", map[string]any{"command": "postern access show"}, policy.AutoApprove},
	})
	assertEffects(t, service, userHome, []guardCase{{"Bash", map[string]any{"command": "grep -r SLACK_BOT_TOKEN ."}, policy.Deny}})
	assertEffects(t, openApprovals(s, policy.Starter(policy.StarterSandbox)...), userHome, []guardCase{{"Write", file(".bashrc"), policy.RequireApproval}})
}

func TestAStarterPrintsNoUntrackedCredentialFile(t *testing.T) {
	testenv.Program(t, "git")
	project := t.TempDir()
	runShell := func(script string) {
		require.NoError(t, exec.Command("sh", "-ec", "cd \"$1\"; "+script, "sh", project).Run())
	}
	runShell("git init -q; mkdir src; echo .env.local > .gitignore; touch .env.local test.key; git add test.key")
	service := openApprovals(posterntest.New(t), policy.Starter(policy.StarterReadOnly)...)
	command := func(line string, expected policy.Effect) guardCase {
		return guardCase{"Bash", map[string]any{"command": line}, expected}
	}
	assertEffects(t, service, project, []guardCase{
		command("grep -r --exclude-dir=.git TOKEN .", policy.RequireApproval), command("grep -r --include='*.local' TOKEN", policy.RequireApproval),
		command("rg -uu TOKEN", policy.RequireApproval), {"Grep", map[string]any{"glob": "*.local"}, policy.RequireApproval},
		command("grep -r --include='*.go' TOKEN .", policy.AutoApprove), command("grep TOKEN a.go", policy.AutoApprove), command("rg TOKEN", policy.AutoApprove),
		command("git diff", policy.AutoApprove), {"Grep", map[string]any{"pattern": "TOKEN"}, policy.AutoApprove},
	})
	assertEffects(t, service, filepath.Join(project, "src"), []guardCase{
		command("git show HEAD", policy.RequireApproval), command("git log -p", policy.RequireApproval), command("git log --oneline -5", policy.AutoApprove),
	})
	runShell("touch src/secrets.json")
	assertEffects(t, service, project, []guardCase{{"Grep", map[string]any{"pattern": "TOKEN"}, policy.RequireApproval}})
}
