package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Tests named TestWrap* inspect a command line and never run it. Mutation testing relies on that.

// createTree creates files in a new directory, and returns its path. PATH then holds only an empty
// bin/bwrap in it. "a>b" is a symbolic link, in which $ is the directory.
func createTree(t *testing.T, names ...string) string {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, name := range append(names, "bin/bwrap") {
		name, target, isLink := strings.Cut(name, ">")
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if isLink {
			require.NoError(t, os.Symlink(strings.ReplaceAll(target, "$", root), path))
		} else {
			require.NoError(t, os.WriteFile(path, nil, 0o700))
		}
	}
	t.Setenv("PATH", filepath.Join(root, "bin"))
	return root
}

func TestWrapMountsExactlyWhatTheProfileGrants(t *testing.T) {
	root := createTree(t, "a/f", "a/b/f", "a/b/c/f", "a/b/d/f", "ab/f", "relative>a", "absolute>$/relative", "a/link>../ab", "loop>loop")
	join := func(names ...string) (paths []string) {
		for _, name := range names {
			paths = append(paths, filepath.Join(root, name))
		}
		return paths
	}
	for name, c := range map[string]struct {
		profile  Profile
		expected string
	}{
		"missing paths":          {Profile{Read: join("missing", "loop/f")}, "--symlink loop /loop"},
		"temporary directory":    {Profile{Temp: join("missing")}, "--tmpfs /missing"},
		"common name prefix":     {Profile{Write: join("a"), Read: join("ab")}, "--bind /a /a --ro-bind /ab /ab"},
		"read inside write":      {Profile{Write: join("a"), Read: join("a/b")}, "--bind /a /a"},
		"write inside read":      {Profile{Read: join("a"), Write: join("a/b")}, "--ro-bind /a /a --bind /a/b /a/b"},
		"equal paths":            {Profile{Read: join("a"), Write: join("a")}, "--bind /a /a"},
		"exceptions to nothing":  {Profile{ReadOnly: join("a", "relative"), Hide: join("ab", "absolute")}, ""},
		"hidden file":            {Profile{Write: join("a"), Hide: join("a/b/f")}, "--bind /a /a --ro-bind /dev/null /a/b/f"},
		"hidden inside read":     {Profile{Read: join("a"), Hide: join("a/b/c")}, "--ro-bind /a /a --tmpfs /a/b/c --remount-ro /a/b/c"},
		"hidden inside write":    {Profile{Write: join("a"), Hide: join("a/b/c")}, "--bind /a /a --bind /a/b /a/b --tmpfs /a/b/c --remount-ro /a/b/c"},
		"hidden inside readonly": {Profile{Write: join("a"), ReadOnly: join("a/b"), Hide: join("a/b/f")}, "--bind /a /a --ro-bind /a/b /a/b --ro-bind /dev/null /a/b/f"},
		"pinned ancestors":       {Profile{Write: join("a"), ReadOnly: join("a/b/c/f")}, "--bind /a /a --bind /a/b /a/b --bind /a/b/c /a/b/c --ro-bind /a/b/c/f /a/b/c/f"},
		"pinned before siblings": {Profile{Write: join("a"), Temp: join("a/b/c"), ReadOnly: join("a/b/d")}, "--bind /a /a --bind /a/b /a/b --tmpfs /a/b/c --ro-bind /a/b/d /a/b/d"},
		"chain of links":         {Profile{Read: join("absolute/b")}, "--ro-bind /a/b /a/b --symlink /relative /absolute --symlink a /relative"},
		"visible link":           {Profile{Read: join("a", "a/link")}, "--ro-bind /a /a --ro-bind /ab /ab"},
		"mounts":                 {Profile{Mounts: []Mount{{root + "/a", root + "/x", false}, {root + "/ab", root + "/y", true}}}, "--ro-bind /a /x --bind /ab /y"},
	} {
		args, err := c.profile.Wrap("/", "true")
		require.NoError(t, err, name)
		var options []string
		for option := range strings.SplitSeq(strings.Join(args[1:], " "), " --") {
			if strings.Contains(option, root) {
				options = append(options, "--"+strings.ReplaceAll(option, root, ""))
			}
		}
		assert.Equal(t, c.expected, strings.Join(options, " "), name)
	}
}

func TestWrapIsolatesByDefault(t *testing.T) {
	root := createTree(t)
	wrap := func(p Profile) string {
		args, err := p.Wrap("/srv", "ls", "-l")
		require.NoError(t, err)
		return strings.Join(args, " ")
	}
	isolated := wrap(Profile{})
	assert.Regexp(t, "^"+root+"/bin/bwrap --unshare-all .* --tmpfs /tmp .* --remount-ro / .*--chdir /srv -- .* ls -l$", isolated)
	assert.Contains(t, isolated, " --ro-bind /usr /usr ")
	assert.Contains(t, isolated, " 0 false 0 ls", "no control socket, proxy or process limit")
	assert.NotContains(t, isolated, "--bind")
	assert.NotContains(t, isolated, "--share-net")
	assert.Contains(t, wrap(Profile{HostNetwork: true}), "--share-net")
	assert.NotContains(t, wrap(Profile{Read: []string{"/"}}), "--remount-ro / ")
}

func TestWrapRejectsInvalidProfiles(t *testing.T) {
	root := createTree(t)
	for expected, p := range map[string]Profile{
		`"sdk" is not absolute`:       {Hide: []string{"sdk"}},
		`"state/srv" is not absolute`: {Mounts: []Mount{{Source: "state", Target: "/srv"}}},
		"use Command":                 {Proxy: new(Proxy)},
		"bwrap is not on PATH":        {Write: []string{root}},
		"install bubblewrap":          {Write: []string{"/"}},
	} {
		_, err := p.Wrap("/", "true")
		assert.ErrorContains(t, err, expected)
	}
	t.Setenv("PATH", root)
	_, err := Profile{}.Wrap("/", "true")
	assert.ErrorIs(t, err, ErrUnavailable)
}

func TestWrapRemovesAStaleLinkOnlyFromAWritableMount(t *testing.T) {
	for _, writable := range []bool{false, true} {
		root := createTree(t, "sdk/f", "home/link>../sdk", "state/link", "state/other")
		_, err := Profile{Read: []string{root + "/home/link"}, Mounts: []Mount{{root + "/state", root + "/home", writable}}}.Wrap("/", "true")
		require.NoError(t, err)
		_, err = os.Lstat(root + "/state/link")
		assert.Equal(t, writable, os.IsNotExist(err))
		assert.FileExists(t, root+"/state/other")
	}
}

func TestWrapHidesFromRootWhatOtherUsersCannotRead(t *testing.T) {
	root := createTree(t, "closed/f", "open/empty", "open/key", "open/public", "open/token")
	for name, mode := range map[string]os.FileMode{"open/key": 0o600, "open/public": 0o644, "open/token": 0o640, "closed/f": 0o600} {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte("text"), 0))
		require.NoError(t, os.Chmod(filepath.Join(root, name), mode))
	}
	for _, dir := range []string{"", "open", "bin"} {
		require.NoError(t, os.Chmod(filepath.Join(root, dir), 0o755))
	}
	assert.Equal(t, []string{root + "/closed", root + "/open/key", root + "/open/token"}, listPrivateFiles(root))
	assert.Empty(t, listPrivateFiles(root+"/missing"))
}
