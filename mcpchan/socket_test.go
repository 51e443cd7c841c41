package mcpchan

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAddressFileKeepsItsStoredFormat(t *testing.T) {
	encoded, err := json.Marshal(address{Version: 1, Socket: "/s"})
	require.NoError(t, err)
	assert.JSONEq(t, `{"version":1,"socket":"/s"}`, string(encoded))

	home := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(home, "claude"), 0o700))
	for _, text := range []string{`{`, `{}`, `{"version":2}`} {
		require.NoError(t, os.WriteFile(filepath.Join(home, "claude", "a.json"), []byte(text), 0o600))
		_, err = dialChannel(t.Context(), home, "a")
		assert.ErrorContains(t, err, "not from this version", text)
	}
}
