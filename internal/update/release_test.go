package update

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
)

func TestPlainHTTPIsForLoopbackAlone(t *testing.T) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	for address, allowed := range map[string]bool{"https://releases.example/": true, "http://127.0.0.1:1": true, "http://[::1]": true,
		"http://releases.example": false, "http://127.0.0.1.example": false, "releases.example": false} {
		t.Setenv(URLVariable, address)
		_, err := getServerURL(dir)
		assert.Equal(t, allowed, err == nil, address)
	}
}

func TestABuildFromSourceIsNotReplaced(t *testing.T) {
	assert.ErrorContains(t, Release{Current: "(devel)", Latest: "v1.0.0"}.checkInstallable(), "no release")
}
