package acpchan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
)

const allButLocked = `"policy": [{"id": "locked", "effect": "deny", "reason": "locked", "match": {"fileName": ["locked"]}},
	{"id": "all", "effect": "auto_approve", "match": {"tool": "*"}}]`

// newManualFixture returns a fixture whose turns last while the test acts as the agent.
func newManualFixture(t *testing.T, greeting object) (s *fixture, calls <-chan *toolCall) {
	prompts := make(chan *toolCall, 1)
	return newFixture(t, script{Initialize: greeting, Prompt: func(c *toolCall) string {
		prompts <- c
		if c.Text() != "brief" {
			select {
			case <-c.Cancelled:
			case <-c.Gone:
			}
		}
		return ""
	}}), prompts
}

func TestFileCallbacksStayInTheWorkspaceAndObeyThePolicy(t *testing.T) {
	s, calls := newManualFixture(t, nil)
	dir, outside := s.cfg.Dir, t.TempDir()
	s.cfg.Files, s.cfg.Roots = true, []string{s.Home}
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "link")))
	s.WriteAccess(allButLocked)
	m := s.startBridge().Ask(member, "go")
	c := <-calls
	c.Update("tool_call", object{"toolCallId": "1", "kind": "edit", "locations": []object{{"path": dir + "/new/a.txt"}}})
	_, err := c.Request("fs/write_text_file", object{"path": dir + "/new/a.txt", "content": "1\n2\n3\n"})
	require.NoError(t, err)
	c.Update("tool_call_update", object{"toolCallId": "1", "status": "completed"})
	read, err := c.Request("fs/read_text_file", object{"path": dir + "/new/a.txt", "line": 2, "limit": 1})
	require.NoError(t, err)
	assert.Equal(t, "2\n", read["content"])
	for path, expected := range map[string]string{outside + "/x": "outside the workspace", dir + "/../x": "outside the workspace", dir + "/link/x": "escapes", "x": "absolute",
		s.Home + "/access.json": "Postern's home", dir + "/locked": "denied"} {
		_, err = c.Request("fs/write_text_file", object{"path": path, "content": "x"})
		assert.ErrorContains(t, err, expected, path)
	}
	for path, expected := range map[string]string{dir + "/missing": "-32002", dir + "/new": "regular file", s.Home + "/.env": "Postern's home"} {
		_, err = c.Request("fs/read_text_file", object{"path": path})
		assert.ErrorContains(t, err, expected, path)
	}
	assert.NoFileExists(t, outside+"/x")
	assert.NoFileExists(t, dir+"/locked")
	s.replyWithMention(m, member, "!stop")
	s.collectReplies(m, 1)
	assert.NotContains(t, fmt.Sprint(s.ReadJournal(audit.Tool)), "unasked")
}

func TestTerminalsAreIsolatedAndBounded(t *testing.T) {
	testenv.Program(t, "bwrap")
	s, calls := newManualFixture(t, nil)
	outside := filepath.Join(t.TempDir(), "private")
	require.NoError(t, os.WriteFile(outside, nil, 0o600))
	s.cfg.Terminals, s.cfg.TerminalTimeoutMs, s.cfg.Roots = true, 3000, []string{s.Home}
	s.WriteAccess(`"policy": [{"id": "no", "effect": "deny", "reason": "no", "match": {"tool": "Bash", "argEquals": {"command": "touch locked"}}},
		{"id": "all", "effect": "auto_approve", "match": {"tool": "*"}}]`)
	m := s.startBridge().Ask(member, "go")
	c := <-calls
	run := func(params object, then string) object {
		id, err := c.Request("terminal/create", params)
		require.NoError(t, err)
		_, err = c.Request(then, id)
		require.NoError(t, err)
		output, err := c.Request("terminal/output", id)
		require.NoError(t, err)
		_, err = c.Request("terminal/release", id)
		require.NoError(t, err)
		_, err = c.Request("terminal/output", id)
		require.ErrorContains(t, err, "no such terminal")
		return output
	}
	const wait = "terminal/wait_for_exit"
	assert.Equal(t, object{"output": "a b;", "truncated": false, "exitStatus": object{"exitCode": 4.0}},
		run(object{"command": `touch made; printf %s "$X"; exit 4`, "env": []object{{"name": "X", "value": "a b;"}}}, wait))
	assert.FileExists(t, filepath.Join(s.cfg.Dir, "made"))
	for _, path := range []string{outside, filepath.Join(s.Home, ".env")} {
		assert.Contains(t, run(object{"command": "ls", "args": []string{path}}, wait)["output"], "No such file")
	}
	assert.NotContains(t, run(object{"command": "cat /proc/net/route"}, wait)["output"], "00000000", "it has no route")
	output := run(object{"command": "seq 100000", "outputByteLimit": 7}, wait)
	assert.Equal(t, []any{"100000\n", true}, []any{output["output"], output["truncated"]})
	assert.Contains(t, run(object{"command": "sleep 600"}, wait)["output"], "time limit")
	assert.Equal(t, object{"signal": "SIGKILL"}, run(object{"command": "sleep 600"}, "terminal/kill")["exitStatus"])
	for expected, params := range map[string]object{"denied": {"command": "touch locked"}, "outside": {"command": "ls", "cwd": "/"}, "empty": {"command": " "},
		"cannot be set": {"command": "ls", "env": []object{{"name": "a b", "value": "c"}}}} {
		_, err := c.Request("terminal/create", params)
		assert.ErrorContains(t, err, expected)
	}
	s.replyWithMention(m, member, "!stop")
}

func TestTerminalsAreRejectedWithoutIsolation(t *testing.T) {
	t.Setenv("PATH", "")
	s := posterntest.NewUnlimited(t)
	_, err := acpchan.Check(s.Ctx, s.Open(nil), acpchan.Config{Command: []string{"any"}, Terminals: true})
	assert.ErrorContains(t, err, "install bubblewrap")
}
