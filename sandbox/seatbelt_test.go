//go:build unix

package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSeatbeltProfilesMatchTheGoldenFiles(t *testing.T) {
	root := resolveLinks(t.TempDir(), map[string]string{})
	join := func(names ...string) (paths []string) {
		for _, name := range names {
			paths = append(paths, filepath.Join(root, name))
			require.NoError(t, os.MkdirAll(filepath.Join(root, name), 0o700))
		}
		return paths
	}
	for name, c := range map[string]struct {
		profile   Profile
		proxyPort int
	}{
		"confined": {Profile{Temp: join("home"), Read: join("home/sdk"), Write: join(`home/a "b"\c`, "home/app"), ReadOnly: join("home/app/.git/hooks"), Hide: join("home/app/.aws")}, 8080},
		"elevated": {Profile{Read: join("home"), Hide: join("home/postern"), Mounts: []Mount{{join("home/postern/cache")[0], "/cache", true}}, HostNetwork: true}, 0},
	} {
		l, err := c.profile.buildLayout()
		require.NoError(t, err)
		expected, err := os.ReadFile(filepath.Join("testdata", name+".sb"))
		require.NoError(t, err)
		actual := strings.ReplaceAll(formatSeatbelt(l.rules, c.profile.HostNetwork, c.proxyPort), root, "/Users")
		assert.Equal(t, string(expected), actual)
	}
	args, err := Profile{}.buildSeatbeltArgs([]string{"ls", "-l"}, 0)
	require.NoError(t, err)
	assert.Contains(t, args[2], `(allow file-read* (subpath "/usr"))`)
	assert.NotContains(t, args[2], "network")
	assert.Equal(t, []string{seatbeltProgram, "-p", "--", "ls", "-l"}, slices.Delete(args, 2, 3))
}
