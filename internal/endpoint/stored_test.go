package endpoint

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
)

func TestInfoKeepsItsStoredFormat(t *testing.T) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	testenv.AssertStoredFormat(t, dir.Path("console", infoFile), `{"version":1,"port":2,"url":"u","publicUrl":"p","keyDigest":"AQ==","token":"t","stopped":true}`,
		Info{Version: 1, Port: 2, URL: "u", PublicURL: "p", KeyDigest: []byte{1}, Token: "t", Stopped: true}, func() (Info, error) { return Last(dir) })
}
