// Package proxy_test runs "postern proxy" between the official TypeScript client and the Go SDK's conformance server.
package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestProxyWithOfficialClients(t *testing.T) {
	modules := testenv.NodeModules(t, "@modelcontextprotocol/conformance")
	binary, server := testenv.Build(t, "cmd/postern"), filepath.Join(t.TempDir(), "server")
	output, err := exec.Command("go", "build", "-o", server, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server").CombinedOutput()
	require.NoError(t, err, string(output))
	newNode := func(t *testing.T, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "node", args...)
		cmd.Env = []string{"HOME=" + t.TempDir()}
		return cmd
	}
	startClient := func(t *testing.T, s *posterntest.Fixture, mode string) *bufio.Scanner {
		cmd := newNode(t, "testdata/client.mjs", modules, mode, binary, "--home", s.Home, "proxy", "--name", "all", "--", server)
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
		return bufio.NewScanner(stdout)
	}

	t.Run("a call outlasts the client's timeout while its card is open", func(t *testing.T) {
		t.Parallel()
		s := posterntest.New(t)
		lines := startClient(t, s, "call")
		card := s.WaitForCard(slacksim.Message{Channel: s.DM(posterntest.Owner)}, "Allow")
		assert.Contains(t, card.Body(), "mcp__all__test_simple_text")
		for range 2 {
			require.True(t, lines.Scan())
			require.Equal(t, "progress", lines.Text())
		}
		s.ClickButton(card, posterntest.Owner, "Allow")
		for lines.Scan() && lines.Text() == "progress" {
		}
		assert.Contains(t, lines.Text(), "simple text response")
		assert.False(t, lines.Scan(), "the client exits")
	})

	for name, disconnect := range map[string]func(*exec.Cmd, io.Closer) error{
		"SIGHUP":       func(proxy *exec.Cmd, _ io.Closer) error { return proxy.Process.Signal(syscall.SIGHUP) },
		"closed pipes": func(_ *exec.Cmd, stdin io.Closer) error { return stdin.Close() },
	} {
		t.Run("an open card is withdrawn after "+name, func(t *testing.T) {
			t.Parallel()
			s := posterntest.New(t)
			proxy := exec.CommandContext(t.Context(), binary, "--home", s.Home, "proxy", "--", "cat")
			stdin, err := proxy.StdinPipe()
			require.NoError(t, err)
			stdout, err := proxy.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, proxy.Start())
			fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"restart"}}`)
			dm := slacksim.Message{Channel: s.DM(posterntest.Owner)}
			s.WaitForCard(dm, "Allow")
			require.NoError(t, stdout.Close())
			fmt.Fprintln(stdin, "invalid") // the proxy writes an error response to the closed pipe
			require.NoError(t, disconnect(proxy, stdin))
			require.NoError(t, proxy.Wait())
			s.WaitForReply(dm, "Withdrawn")
		})
	}

	t.Run("conformance", func(t *testing.T) {
		t.Parallel()
		s := posterntest.New(t)
		s.WriteAccess(`"policy": [{"id": "all", "effect": "auto_approve", "match": {"tool": "mcp__all__*"}}]`)
		lines := startClient(t, s, "relay")
		require.True(t, lines.Scan())
		for _, scenario := range strings.Fields("tools-call-error tools-call-with-progress tools-call-sampling tools-call-elicitation resources-read-binary") {
			output, err := newNode(t, filepath.Join(modules, "@modelcontextprotocol/conformance/dist/index.js"), "server", "--url", lines.Text(), "--scenario", scenario).CombinedOutput()
			assert.NoError(t, err, scenario)
			assert.Regexp(t, `Passed: [1-9]\d*/\d+, 0 failed`, string(output), scenario)
		}
		assert.Len(t, s.ReadJournal("decision"), 4)
	})
}
