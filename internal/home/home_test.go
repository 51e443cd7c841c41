package home_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
)

func withEnv(t *testing.T, text string) (home.Dir, error) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, home.Env), []byte(text), 0o600))
	return home.Find(dir)
}

func TestEditorFormattingDoesNotChangeEnv(t *testing.T) {
	for text, expected := range map[string]string{
		"A=b": "b", "\ufeffA=b\r\n": "b", "\xff\xfeA\x00=\x00b\x00": "b", "# $X\n\n export a = \"b \" # $Y\n": "b",
		"A='b$C'": "b$C", `A="b\$C"`: "b$C", "A=b$": "b$",
	} {
		d, err := withEnv(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, map[string]string{"A": expected}, d.Vars(), text)
	}
}

func TestAmbiguousEnvIsRejectedWithoutQuotingIt(t *testing.T) {
	for text, expected := range map[string]string{
		"A=b\nB=\"hidden":              ".env:2: cannot be read",
		"A=b\nhidden\n":                ".env:2: cannot be read",
		"A=hidden\na=b":                "set twice",
		"ROOTS=$HOME/":                 "ROOTS refers to a variable",
		`A="hidden${B}"`:               "single quotes",
		strings.Repeat("#hidden", 2e5): "over 1 MiB",
	} {
		_, err := withEnv(t, text)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "hidden")
	}
}

func TestTheRealEnvironmentComesFirst(t *testing.T) {
	d, err := withEnv(t, "POSTERN_A=file\nPOSTERN_B=file")
	require.NoError(t, err)
	t.Setenv("POSTERN_A", "real")
	assert.Equal(t, "real file", d.Getenv("POSTERN_A")+" "+d.Getenv("POSTERN_B"))

	t.Setenv("POSTERN_HOME", d.Path("new"))
	found, err := home.Find("")
	require.NoError(t, err)
	assert.NoDirExists(t, found.Path())
	require.NoError(t, found.Make())
	assert.DirExists(t, d.Path("new"))
}
