package broker

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

func TestAConfinedCommandHasItsToolchainAndIdentity(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	assert.Equal(t, "v1\nfixture\nTester\n", f.runConfined(`tool; cat test.key; echo x > $XDG_CACHE_HOME/x; git commit -q --allow-empty -m Next; git log -1 --format=%an`))
	assert.Equal(t, "x\nexit status 3", f.runConfined(`cat $XDG_CACHE_HOME/x; exit 3`))
	assert.Empty(t, f.listNotices())
	for range 2 {
		assert.Contains(t, f.runConfined("cat ~/.ssh/id_ed25519"), "probably because of the sandbox (the user's home is hidden)")
	}
	assert.Len(t, f.listNotices(), 1)
	f.expectCommand("yes", false)
	require.EqualError(t, f.newShellCommand(f.broker.shell, "yes").Run(), "exit status 137")
	assert.Contains(t, f.listNotices()[1], "output exceeded 64 MiB")
}

func TestAWorkspaceThatContainsTheHomesShowsNeither(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, workspace := range []string{f.userHome, filepath.Dir(f.userHome), filepath.Join(f.userHome, ".config")} {
		f.startBroker(workspace)
		output := f.runConfined("grep -rs TOKEN .; touch ~/new; echo done")
		assert.NotContains(t, output, secret, workspace)
		assert.True(t, strings.HasSuffix(output, "done\n"), output)
		assert.NoFileExists(t, filepath.Join(f.userHome, "new"))
	}
}

func TestAnElevatedGitRunsNothingThatACommandWrote(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.runOnHost("git config core.hooksPath hooks; mkdir hooks; printf '#!/bin/sh\necho hook ran' > hooks/pre-push; chmod +x hooks/pre-push")
	output := f.runElevated("git push -u origin HEAD")
	assert.Contains(t, output, "recorded the upstream of main")
	assert.NotContains(t, output, "hook ran")
	assert.Equal(t, "origin/main\nImport\n", f.runOnHost("git rev-parse --abbrev-ref @{upstream}; git -C ../origin.git log --format=%s main"))
	assert.Empty(t, f.runConfined(`git init -q nested; cd nested; git remote add origin 'a"b'; git config core.sshCommand 'touch ran'`))
	assert.Equal(t, "remote.origin.url a\"b\n", f.runElevated(`git -C nested config --get-regexp 'ssh|url'`))
}

func TestCommandsWorkInASubdirectoryAndInALinkedWorktree(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.runOnHost(`git worktree add -q ../linked; echo "gitdir: $HOME/app/.git" > ../other/.git`)
	for name, expected := range map[string]string{"app/config": "1\n", "linked": "1\n", "other": "not a git repository"} {
		f.startBroker(filepath.Join(f.userHome, name))
		assert.Contains(t, f.runConfined("touch new; git add new && git commit -qm New new && git show --format= --name-only | wc -l"), expected, name)
	}
}

func TestEachHostIsAuthorizedOncePerTurn(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	f := newFixture(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host+" ") }))
	defer server.Close()
	var proxy sandbox.Proxy
	proxy.Resolve = func(_ context.Context, host string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr(map[string]string{"a.test": "203.0.113.1", "local.test": "127.0.0.1"}[host])}, nil
	}
	proxy.Dial = func(context.Context, netip.AddrPort) (net.Conn, error) {
		return net.Dial("tcp", server.Listener.Addr().String())
	}
	f.startBroker(f.workspace, func(b *Broker) { b.proxy = proxy })
	assert.Equal(t, "a.test a.test ", f.runConfined("curl -s http://a.test; curl -sp http://a.test"))
	assert.Contains(t, f.runConfined("curl -s http://a.test http://local.test:81"), "127.0.0.1 is not a public address")
	var hosts []any
	for _, a := range f.listRequests() {
		hosts = append(hosts, a.Args["host"], a.Args["port"])
	}
	assert.Equal(t, []any{"a.test", 80, "local.test", 81, "127.0.0.1", 81}, hosts)
}

func TestClaudeCodesWrapperIsParsedAndNeverRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.startBroker(f.workspace, func(b *Broker) { b.opts.Agent.IsClaude = true })
	f.runOnHost("mkdir -p ~/.claude/shell-snapshots")
	const snapshot = ".claude/shell-snapshots/s.sh"
	assert.Contains(t, f.runShell(f.broker.shell, "echo 'greet() { echo hello; }' > ~/"+snapshot+"; touch ~/app/new"), "No such file", "a start-up script has no workspace")
	wrap := func(evalArgs string) string {
		return "source " + f.userHome + "/" + snapshot + " && echo injected || true && eval " + evalArgs + " && pwd -P >| " + f.userHome + "/cwd"
	}
	f.expectCommand("greet; cd config; [ a != b ]", false)
	assert.Equal(t, "hello\n", f.runShell(f.broker.shell, wrap(`"greet; cd config; [ a \!= b ]" \< /dev/null`)))
	assert.Equal(t, f.workspace+"/config\n", f.runOnHost("cat ~/cwd"))

	withdraw := f.expectCommand("# elevate\ngreet", true)
	assert.Contains(t, f.runShell(f.broker.shell, wrap("'# elevate\ngreet; id'")), "the command was denied")
	assert.Contains(t, f.runShell(f.broker.shell, wrap("'# elevate\ngreet'")), "greet: command not found", "an elevated command gets no snapshot")
	assert.False(t, withdraw())
	assert.True(t, f.expectCommand("never sent", false)())
}

// The delays cover the preparation of the sandbox, its start and the running command.
func TestACancelledCommandIsReportedAsKilled(t *testing.T) {
	f := newFixture(t)
	for index := range 1000 { // resolving these paths lengthens the interval between the preparation and the start
		f.broker.settings.Read = append(f.broker.settings.Read, filepath.Join(f.userHome, "missing", strconv.Itoa(index)))
	}
	action := policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": "sleep 600"}, Dir: f.workspace}
	for delay := 100 * time.Microsecond; delay < 400*time.Millisecond; delay += delay / 2 {
		var output strings.Builder
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		status := f.scope.Run(ctx, Command{Action: action, Stdout: &output, Stderr: &output})
		cancel()
		require.Equal(t, StatusKilled, status, "cancelled after %s: %s", delay, &output)
		require.NotContains(t, output.String(), "not run")
	}
}

func TestOnlyAnAgentThatDownloadsFilesReadsTheInbox(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.runOnHost("mkdir ~/.config/postern/inbox; echo " + secret + " > ~/.config/postern/inbox/F1-a.txt")
	line := "cat " + f.userHome + "/.config/postern/inbox/F1-a.txt"
	assert.Contains(t, f.runConfined(line), "No such file")
	assert.Contains(t, f.runElevated(line), "No such file")
	argv, _, err := f.broker.WrapAgent([]string{"/bin/sh", "-c", line}, f.workspace, AgentFiles{})
	require.NoError(t, err)
	output, _ := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput()
	assert.Contains(t, string(output), "No such file")

	f.startBroker(f.workspace, func(b *Broker) { b.opts.Agent.ReadsInbox = true })
	assert.Equal(t, secret+"\n", f.runConfined(line))
}
