//go:build unix

package gate_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
)

func TestOnlyPlainFilesUnderARootAreSent(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	root := top + "/work"
	g := gate.Files{Roots: []string{root, root + "/home/inbox"}, Deny: []string{root + "/home"}, MaxBytes: 4}
	sendable := []string{"a.txt", "sub/b.txt", "home/inbox/c.txt"}
	denied := []string{
		"../outside", "../work2/x", "home/access.json", "home/sub/x", ".env", ".ENV.local", "sub/x.pem", "x.key", ".netrc", ".npmrc", ".pypirc",
		"id_ed25519", "credentials.json", ".git-credentials", ".git/config", ".ssh/x", ".aws/x", ".gnupg/x", ".config/gh/x", ".config/gcloud/x",
	}
	for _, name := range append(sendable, denied...) {
		writeFile(t, root+"/"+name, "text")
	}
	writeFile(t, root+"/large", "large")
	require.NoError(t, syscall.Mkfifo(root+"/pipe", 0o600))
	for name, to := range map[string]string{"good": "a.txt", "out": "../outside", "up": "..", "keys": ".env", "door": "home", "null": os.DevNull} {
		require.NoError(t, os.Symlink(to, root+"/"+name))
	}

	for _, name := range append(sendable, "good") {
		base, data, err := g.Read(root + "/" + name)
		require.NoError(t, err)
		assert.Equal(t, filepath.Base(name)+": text", base+": "+string(data))
	}
	for _, name := range append(denied, "large", "pipe", "sub", "", "out", "up/outside", "keys", "door/access.json", "null", "home/inbox/../access.json", "../absent") {
		_, _, err := g.Read(root + "/" + name)
		require.ErrorIs(t, err, gate.ErrNotSendable, name)
	}
	_, _, err = g.Read(root + "/pipe")
	require.ErrorContains(t, err, "not a regular file")
	_, _, err = gate.Files{Roots: []string{root + "/home/inbox", root}, Deny: g.Deny}.Read(root + "/home/inbox/c.txt")
	require.NoError(t, err, "the innermost root decides, in any order")
	_, _, err = g.Read("a.txt")
	require.ErrorContains(t, err, "absolute")
	_, _, err = g.Read(root + "/absent")
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, _, err = gate.Files{}.Read(root + "/a.txt")
	require.ErrorIs(t, err, gate.ErrNotSendable)
}
