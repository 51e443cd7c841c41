package testenv

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// AssertStoredFormat pins a JSON file format. expected must have every field set and encode to golden.
// With golden at path, load must return expected; with damaged content or another version, an error.
func AssertStoredFormat[T any](t testing.TB, path, golden string, expected T, load func() (T, error)) {
	t.Helper()
	for field, value := range reflect.Indirect(reflect.ValueOf(expected)).Fields() {
		assert.False(t, value.IsZero(), "set %s in the golden value", field.Name)
	}
	encoded, err := json.Marshal(expected)
	require.NoError(t, err)
	assert.JSONEq(t, golden, string(encoded))

	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(golden), 0o600))
	actual, err := load()
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
	for _, invalid := range []string{"", "{", "null", "{}", `{"version":2}`} {
		require.NoError(t, os.WriteFile(path, []byte(invalid), 0o600))
		_, err := load()
		assert.Error(t, err, "content %q", invalid)
	}
}
