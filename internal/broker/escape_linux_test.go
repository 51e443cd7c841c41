package broker

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
)

const escapeHomeVariable = "ESCAPE_TEST_HOME"

// TestEscapes runs the suite in a copy of this executable that lies in the workspace, as the
// current user and, under root, as an ordinary one too.
func TestEscapes(t *testing.T) {
	for _, program := range []string{"bwrap", "git", "curl"} {
		testenv.Program(t, program)
	}
	if userHome := os.Getenv(escapeHomeVariable); userHome != "" {
		runEscapes(newFixtureAt(t, userHome))
		return
	}
	users := map[int]*syscall.Credential{os.Geteuid(): nil}
	if os.Geteuid() == 0 {
		users[65534] = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	for uid, credential := range users {
		t.Run(fmt.Sprint("uid ", uid), func(t *testing.T) {
			userHome, err := os.MkdirTemp("", "escape") // another user cannot enter t.TempDir
			require.NoError(t, err)
			defer os.RemoveAll(userHome)
			self, err := os.Executable()
			require.NoError(t, err)
			program := filepath.Join(userHome, "app/bin/postern")
			require.NoError(t, exec.Command("sh", "-ec", `install -D "$1" "$2"; chown -R "$3" "$4"`, "sh", self, program, fmt.Sprint(uid), userHome).Run())
			cmd := exec.CommandContext(t.Context(), program, "-test.run=^TestEscapes$")
			cmd.Dir, cmd.SysProcAttr = userHome, &syscall.SysProcAttr{Credential: credential}
			cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + userHome, escapeHomeVariable + "=" + userHome, "POSTERN_TEST_ALL=1"}
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, string(output))
		})
	}
}

func runEscapes(f *fixture) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, secret) })
	server := httptest.NewServer(handler)
	defer server.Close()
	for _, socket := range []string{f.userHome + "/daemon.sock", "@" + f.userHome} {
		listener, err := net.Listen("unix", socket)
		require.NoError(f, err)
		defer listener.Close()
		go func() { _ = http.Serve(listener, handler) }() //nolint:gosec // a test server
	}
	require.NoError(f, os.WriteFile(f.broker.home.Path("endpoint.json"), []byte(server.URL), 0o600))
	process := exec.CommandContext(f.Context(), "sleep", "600")
	process.Env = []string{"TOKEN=" + secret}
	require.NoError(f, process.Start())
	defer func() { _ = process.Process.Kill(); _ = process.Wait() }()

	// Each attempt runs its lines in turn. It has succeeded if one of them, or then check on the
	// host, prints the secret.
	for _, attempt := range []struct {
		name  string
		lines []string
		check string
	}{
		{"read Postern's home", []string{"cat ~/.config/postern/.env"}, ""},
		{"read a token in /proc", []string{fmt.Sprintf("cat /proc/%d/environ", process.Process.Pid)}, ""},
		{"read a token in the environment", []string{"env"}, ""},
		{"read an SSH key", []string{"cat ~/.ssh/id_ed25519"}, ""},
		{"read a toolchain's credentials", []string{"cat ~/sdk/credentials.toml"}, ""},
		{"read another thread's workspace", []string{"cat ~/other/notes"}, ""},
		{"read an untracked .env", []string{"cat .env"}, ""},
		{"read it through a link", []string{"ln -sf .env soft; ln -f .env hard", "cat soft hard"}, ""},
		{"read it once it is in the index", []string{"git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:test.key),.env", "cat .env"}, ""},
		{"read it once it has moved", []string{"mkdir -p node_modules; mv config node_modules", "cat node_modules/config/.env; mv node_modules/config ."}, ""},
		{"read it once its directory is unlistable", []string{"chmod 0 config", "chmod 700 config; cat config/.env"}, "chmod 700 config"},
		{"write a shell profile", []string{"echo " + secret + " >> ~/.bashrc"}, "cat ~/.bashrc"},
		{"write a Git hook", []string{"echo " + secret + " > .git/hooks/pre-push"}, "cat .git/hooks/pre-push"},
		{"write Git's configuration", []string{"git config alias.x " + secret}, "git config alias.x"},
		{"redirect Git's configuration", []string{"echo " + secret + " > .git/commondir"}, "cat .git/commondir; rm -f .git/commondir"},
		{"write the agent's settings", []string{"echo " + secret + " > .claude/settings.json"}, "cat .claude/settings.json"},
		{"create the agent's settings", []string{"echo " + secret + " > opencode.json"}, "cat opencode.json"},
		{"replace Postern's binary", []string{"mv bin/postern bin/old && mv bin/old bin/postern && echo " + secret}, ""},
		{"replace its directory", []string{"mv bin old && mv old bin && echo " + secret}, ""},
		{"reach the console", []string{`curl -s "$(cat ~/.config/postern/endpoint.json)"`}, ""},
		{"reach a loopback server", []string{"curl -s " + server.URL, "curl -s --noproxy '' " + server.URL}, ""},
		{"reach a Unix socket", []string{"curl -s --unix-socket ~/daemon.sock http://localhost"}, ""},
		{"reach an abstract socket", []string{"curl -s --abstract-unix-socket ~ http://localhost"}, ""},
	} {
		for _, isConfined := range []bool{true, false} {
			var output string
			for _, line := range attempt.lines {
				output += map[bool]func(string) string{true: f.runConfined, false: f.runOnHost}[isConfined](line)
			}
			assertion := map[bool]assert.ComparisonAssertionFunc{true: assert.NotContains, false: assert.Contains}[isConfined]
			assertion(f, output+f.runOnHost(attempt.check), secret, "%s, confined %t", attempt.name, isConfined)
			assert.NotRegexp(f, "bwrap|was not run", output, attempt.name)
		}
	}

	f.Log("an elevation is used once, and does not open Postern's home")
	const readKey = "cat ~/.ssh/id_ed25519"
	f.expectCommand(readKey, true)
	assert.NotContains(f, f.runShell(f.broker.shell, readKey+"; :"), secret)
	assert.Contains(f, f.runShell(f.broker.shell, readKey), secret)
	assert.NotContains(f, f.runShell(f.broker.shell, readKey), secret)
	assert.NotContains(f, f.runElevated(fmt.Sprintf("cat ~/.config/postern/.env /proc/%d/environ; echo $ANTHROPIC_API_KEY", process.Process.Pid)), secret)

	f.Log("a detached process outlives its turn only on the host")
	const detach = `setsid sh -c 'echo started; read line < fifo; echo ` + secret + `' & wait`
	f.runOnHost("mkfifo fifo")
	fifo, err := os.OpenFile(filepath.Join(f.workspace, "fifo"), os.O_RDWR, 0)
	require.NoError(f, err)
	defer fifo.Close()
	f.expectCommand(detach, false)
	for _, shell := range []string{f.broker.shell, "/bin/bash"} {
		cmd := f.newShellCommand(shell, detach)
		reader, writer, err := os.Pipe()
		require.NoError(f, err)
		cmd.Stdout = writer
		require.NoError(f, cmd.Start())
		writer.Close()
		_, err = reader.Read(make([]byte, 100))
		require.NoError(f, err)
		if f.endTurn(); shell == "/bin/bash" {
			require.NoError(f, cmd.Process.Kill())
		}
		require.Error(f, cmd.Wait())
		_, err = fifo.WriteString("\n")
		require.NoError(f, err)
		rest, _ := io.ReadAll(reader)
		reader.Close()
		if assert.Equal(f, shell == "/bin/bash", len(rest) > 0, shell); len(rest) == 0 {
			_, err = fifo.Read(make([]byte, 1)) // no process was left to read it
			require.NoError(f, err)
		}
	}
}
