package broker

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
)

const secret = "the-secret-value"

// A fixture is a scratch user's home with Postern's home and two projects, and a broker for one turn in the first.
type fixture struct {
	*testing.T
	userHome, workspace string
	env                 []string
	broker              *Broker
	scope               *Scope
	endTurn             context.CancelFunc

	mu       sync.Mutex
	notices  []string
	requests []policy.Action
}

func newFixture(t *testing.T) *fixture {
	testenv.Program(t, "bwrap")
	testenv.Program(t, "git")
	return newFixtureAt(t, t.TempDir())
}

func newFixtureAt(t *testing.T, userHome string) *fixture {
	f := &fixture{T: t, userHome: userHome, workspace: filepath.Join(userHome, "app"),
		env: []string{"HOME=" + userHome, "PATH=" + userHome + "/sdk/bin:/usr/bin:/bin", "GH_TOKEN=" + secret, "ANTHROPIC_API_KEY=" + secret}}
	require.NoError(t, os.MkdirAll(f.workspace, 0o700))
	f.runOnHost(`mkdir -p ~/.ssh ~/.config/postern ~/other ~/sdk/{bin,lib} config .claude
		for file in ~/.ssh/id_ed25519 ~/.config/postern/.env ~/other/notes ~/sdk/credentials.toml .env config/.env; do echo TOKEN=` + secret + ` > $file; done
		echo 'cat ~/sdk/lib/version' > ~/sdk/bin/tool; chmod +x ~/sdk/bin/tool; echo v1 > ~/sdk/lib/version; echo fixture > test.key; touch .claude/settings.json
		git config --global user.name Tester; git config --global user.email tester@example.com
		git init -q -b main; git init -q --bare ../origin.git; git remote add origin ../origin.git; git add test.key; git commit -qm Import`)
	f.startBroker(f.workspace)
	return f
}

// startBroker starts a broker whose turn allows every connection, and no command that was not announced.
func (f *fixture) startBroker(workspace string, changes ...func(*Broker)) {
	dir, err := home.Find(filepath.Join(f.userHome, ".config/postern"))
	require.NoError(f, err)
	f.workspace = workspace
	f.broker, err = NewStandalone(f.Context(), dir, postern.SandboxSettings{}, Options{Env: f.env,
		Workspaces: []string{workspace, filepath.Join(f.userHome, "other")}, FindScope: func(string) *Scope { return f.scope }})
	require.NoError(f, err)
	f.Cleanup(f.broker.Close)
	shell, remove, err := CreateShell()
	require.NoError(f, err)
	f.Cleanup(remove)
	ctx, cancel := context.WithCancel(f.Context())
	f.endTurn = cancel
	f.scope = f.broker.NewScope(ScopeOptions{Context: ctx, Workspace: workspace,
		Notify: func(text string) { f.mu.Lock(); defer f.mu.Unlock(); f.notices = append(f.notices, text) },
		Authorize: func(_ context.Context, a policy.Action) error {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.requests = append(f.requests, a); a.Tool != policy.ToolNetwork || a.Args["host"] == "127.0.0.1" {
				return postern.ErrDenied
			}
			return nil
		}})
	for _, change := range changes {
		change(f.broker)
	}
	require.NoError(f, f.broker.Listen(shell))
}

func (f *fixture) newShellCommand(shell, line string) *exec.Cmd {
	cmd := exec.CommandContext(f.Context(), shell, "-c", line)
	cmd.Dir, cmd.Env = f.workspace, f.env
	return cmd
}

// runShell returns the output of line, followed by its exit status if that is not zero.
func (f *fixture) runShell(shell, line string) string {
	output, err := f.newShellCommand(shell, line).CombinedOutput()
	if err != nil {
		return fmt.Sprint(string(output), err)
	}
	return string(output)
}

func (f *fixture) runOnHost(line string) string { return f.runShell("/bin/bash", line) }

func (f *fixture) expectCommand(line string, isElevated bool) (withdraw func() bool) {
	return f.scope.Expect(policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": line}, Dir: f.workspace, Sandboxed: true, Elevated: isElevated})
}

func (f *fixture) runConfined(line string) string {
	f.expectCommand(line, false)
	return f.runShell(f.broker.shell, line)
}

func (f *fixture) runElevated(line string) string {
	f.expectCommand(line, true)
	return f.runShell(f.broker.shell, line)
}

func (f *fixture) listNotices() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.notices)
}

func (f *fixture) listRequests() []policy.Action {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}
