package sandbox_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/sandbox"
)

func TestTheLongestPathDecides(t *testing.T) {
	testenv.Program(t, "bwrap")
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	for _, name := range []string{"sdk/f", "app/f", "app/hooks/f", "app/private/f", "app/private/inbox/f", "app/key", "other/f", "state/f"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(at(name)), 0o700))
		require.NoError(t, os.WriteFile(at(name), []byte("text"), 0o600))
	}
	require.NoError(t, os.Symlink("app", at("alias")))
	require.NoError(t, os.Symlink(at("other"), at("app/settings")))
	p := sandbox.Profile{
		Read: []string{at("sdk"), at("app/private/inbox"), at("missing")}, Write: []string{at("alias")}, Mounts: []sandbox.Mount{{Source: at("state"), Target: root, Writable: true}},
		ReadOnly: []string{at("app/hooks"), at("app/settings")}, Hide: []string{at("app/private"), at("app/key")},
	}
	for range 2 { // the second run finds the first one's links in the mounted directory
		cmd := sandbox.Command(t.Context(), p, "sh", "-c", `for f in sdk/f alias/f app/hooks/f alias/private/f app/private/inbox/f alias/key app/settings/f f /f; do
			printf %s= $f; cat $f >/dev/null && printf r; (: >>$f) && printf w; printf ' '; done`)
		cmd.Dir = root
		output, err := cmd.Output()
		require.NoError(t, err)
		assert.Equal(t, "sdk/f=r alias/f=rw app/hooks/f=r alias/private/f= app/private/inbox/f=r alias/key= app/settings/f= f=rw /f= ", string(output))
	}
}

func TestCommandInheritsNoVariablesAndReportsBadInput(t *testing.T) {
	testenv.Program(t, "bwrap")
	output, err := sandbox.Command(t.Context(), sandbox.Profile{}, "env").Output()
	require.NoError(t, err)
	assert.Equal(t, "PWD=/\n", string(output))
	output, err = sandbox.Command(t.Context(), sandbox.Profile{}, "no-such-program").CombinedOutput()
	require.EqualError(t, err, "exit status 127")
	assert.Contains(t, string(output), `cannot run "no-such-program"`)
	require.ErrorContains(t, sandbox.Command(t.Context(), sandbox.Profile{Read: []string{"sdk"}}, "true").Run(), `"sdk" is not absolute`)
	_, err = sandbox.Profile{MaxProcesses: 1}.Wrap("/", "true")
	require.ErrorContains(t, err, "use Command")
}

func TestTooManyProcessesEndTheCommand(t *testing.T) {
	testenv.Program(t, "bwrap")
	err := sandbox.Command(t.Context(), sandbox.Profile{MaxProcesses: 8}, "sh", "-c", "for i in $(seq 12); do sleep 60 & done; wait").Run()
	require.ErrorIs(t, err, sandbox.ErrTooManyProcesses)
}

func TestCancellationKillsDetachedDescendants(t *testing.T) {
	testenv.Program(t, "bwrap")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	cmd := sandbox.Command(ctx, sandbox.Profile{}, "sh", "-c", "setsid sh -c 'echo; sleep 600' & wait")
	cmd.Stdout = writer
	require.NoError(t, cmd.Start())
	require.NoError(t, writer.Close())
	_, err = reader.Read(make([]byte, 1))
	require.NoError(t, err)
	cancel()
	require.Error(t, cmd.Wait())
	_, err = io.ReadAll(reader) // it returns once no process holds the pipe
	require.NoError(t, err)
}

func TestTheProxyIsServedInsideTheSandbox(t *testing.T) {
	testenv.Program(t, "bwrap")
	p := sandbox.Profile{Proxy: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) })}
	output, err := sandbox.Command(t.Context(), p, "bash", "-c",
		`exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; printf 'GET http://api.test/ HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3`).CombinedOutput()
	require.NoError(t, err, string(output))
	assert.Equal(t, "api.test", string(output))
}

func TestCheckNamesTheRemedy(t *testing.T) {
	testenv.Program(t, "bwrap")
	home, bin := t.TempDir(), t.TempDir()
	require.NoError(t, sandbox.Check(t.Context(), sandbox.Profile{}, home))
	require.ErrorContains(t, sandbox.Check(t.Context(), sandbox.Profile{Read: []string{home}}, home), "not kept from reading")

	t.Setenv("PATH", bin)
	require.ErrorContains(t, sandbox.Check(t.Context(), sandbox.Profile{}, home), "install bubblewrap")
	require.NoError(t, os.WriteFile(filepath.Join(bin, "bwrap"), []byte("#!/bin/sh\necho no uid map; exit 1\n"), 0o700))
	err := sandbox.Check(t.Context(), sandbox.Profile{}, home)
	require.ErrorIs(t, err, sandbox.ErrUnavailable)
	assert.Regexp(t, "no uid map.*allow user namespaces", err.Error())
	require.ErrorContains(t, sandbox.Check(t.Context(), sandbox.Profile{Write: []string{bin}}, home), "not on PATH", "a command could have written that one")
}

func TestCommandWithinItsProcessLimitGetsItsExtraFiles(t *testing.T) {
	testenv.Program(t, "bwrap")
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer file.Close()
	// The three processes are the sandbox's init, sh and sleep.
	cmd := sandbox.Command(t.Context(), sandbox.Profile{MaxProcesses: 3}, "sh", "-c", "sleep 0.25; printf text >&3")
	cmd.ExtraFiles = []*os.File{file}
	require.NoError(t, cmd.Run())
	text, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	assert.Equal(t, "text", string(text))
}

func TestCommandLeaksNoFileDescriptor(t *testing.T) {
	testenv.Program(t, "bwrap")
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would close a leaked file
	runAndCountDescriptors := func() int {
		require.NoError(t, sandbox.Command(t.Context(), sandbox.Profile{Proxy: http.NotFoundHandler()}, "true").Run())
		cmd := sandbox.Command(t.Context(), sandbox.Profile{}, "true")
		cmd.Env = []string{"INVALID=\x00"}
		require.ErrorContains(t, cmd.Start(), "NUL")
		descriptors, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(descriptors)
	}
	assert.GreaterOrEqual(t, runAndCountDescriptors(), runAndCountDescriptors())
}

func TestCheckDoesNotBlameTheSandboxForItsArguments(t *testing.T) {
	testenv.Program(t, "bwrap")
	assert.ErrorIs(t, sandbox.Check(t.Context(), sandbox.Profile{}, filepath.Join(t.TempDir(), "missing")), os.ErrNotExist)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, context.Canceled, sandbox.Check(ctx, sandbox.Profile{}, t.TempDir()))
}
