package archivecmd_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/cli/archivecmd"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"postern-archive": func() { os.Exit(cliutil.Run(archivecmd.New())) }})
}

var samples = filepath.Join(testenv.Root(), "archive", "testdata")

func TestCommands(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		env.Setenv("V1", filepath.Join(samples, "v1"))
		env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		// A script has no token, and an accidental request could reach only a closed loopback port.
		env.Setenv("SLACK_API_URL", "http://127.0.0.1:0")
		return errors.Join(os.CopyFS(env.WorkDir, os.DirFS(filepath.Join(samples, "exports"))),
			os.CopyFS(filepath.Join(env.WorkDir, "v1"), os.DirFS(filepath.Join(samples, "v1"))))
	}})
}

// copyToReadOnlyDir returns one generation's file, alone in a directory that cannot be written.
func copyToReadOnlyDir(t *testing.T) string {
	m, err := archive.Current(filepath.Join(samples, "v1"))
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(samples, "v1", m.Path(archive.DatabaseFile)))
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "archive.sqlite"), data, 0o400))
	require.NoError(t, os.Chmod(dir, 0o500))
	t.Cleanup(func() {
		entries, _ := os.ReadDir(dir)
		assert.Len(t, entries, 1, "nothing is written beside it")
		require.NoError(t, os.Chmod(dir, 0o700))
	})
	return filepath.Join(dir, "archive.sqlite")
}

// startHTTPServer starts the HTTP server on loopback, and in the end expects it to stop cleanly on SIGTERM.
func startHTTPServer(t *testing.T, env ...string) (url string) {
	server := exec.Command("postern-archive", "mcp")
	server.Env = append(env, "MCP_TRANSPORT=http", "MCP_PORT=0", "ARCHIVE_SQLITE_PATH="+copyToReadOnlyDir(t), "GOCOVERDIR="+os.Getenv("GOCOVERDIR"))
	log, err := server.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		assert.NoError(t, server.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, server.Wait())
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "serving ")
	require.True(t, ok, line)
	return url
}

func runNode(t *testing.T, args ...string) string {
	var log bytes.Buffer
	cmd := exec.Command(testenv.Program(t, "node"), args...)
	cmd.Dir, cmd.Stderr = t.TempDir(), &log
	cmd.Env = []string{"HOME=" + cmd.Dir, "NODE_PATH=" + testenv.NodeModules(t, "@modelcontextprotocol/sdk")}
	out, err := cmd.Output()
	require.NoError(t, err, "%s%.2000s", out, &log)
	return string(out)
}

func TestTheTypeScriptClientUsesEveryToolOnBothTransports(t *testing.T) {
	script, err := filepath.Abs("testdata/client.cjs")
	require.NoError(t, err)
	const public = "7 tools; 6 messages in bookclub; 1 hits; 2 observations; 2 in the thread; 6 around\n"
	const private = "7 tools; 7 messages in bookclub,people; 2 hits; 2 observations; 2 in the thread; 6 around\n"

	printed, err := exec.Command("postern-archive", "mcp-config", "--sqlite-path", copyToReadOnlyDir(t), "--private").Output()
	require.NoError(t, err)
	var config struct{ MCPServers map[string]json.RawMessage }
	require.NoError(t, json.Unmarshal(printed, &config))
	assert.Equal(t, private, runNode(t, script, "stdio", string(config.MCPServers["slack-archive"])))

	tokens := filepath.Join(t.TempDir(), "tokens.json")
	require.NoError(t, os.WriteFile(tokens, []byte(`{"version":1,"tokens":[{"token":"the-token-of-ann","person":"u0000000001","private":true},
		{"token":"the-token-of-bo.","person":"U0000000002","private":true}, // not in #people
	]}`), 0o600))
	url := startHTTPServer(t, "MCP_AUTH_TOKEN=shared", "MCP_TOKENS_FILE="+tokens)
	for token, expected := range map[string]string{"shared": public, "the-token-of-ann": private, "the-token-of-bo.": public, "wrong": "refused with 401\n"} {
		assert.Equal(t, expected, runNode(t, script, url, token))
	}
}

// The other scenarios call tools, prompts and resources that only the suite's own server has.
func TestTheConformanceScenariosThatApplyPass(t *testing.T) {
	suite := filepath.Join(testenv.NodeModules(t, "@modelcontextprotocol/conformance"), "@modelcontextprotocol", "conformance", "dist", "index.js")
	if runNode(t, "-p", "parseInt(process.versions.node) >= 22") != "true\n" && os.Getenv("POSTERN_TEST_ALL") == "" {
		t.Skip("the conformance suite needs Node 22")
	}
	url := startHTTPServer(t)
	for _, scenario := range []string{"server-initialize", "ping", "tools-list", "logging-set-level", "dns-rebinding-protection"} {
		assert.Regexp(t, `Passed: [1-9]\d*/\d+, 0 failed`, runNode(t, suite, "server", "--url", url, "--scenario", scenario), scenario)
	}
}
