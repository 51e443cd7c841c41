package home_test

import (
	"bytes"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/journal/journaltest"
)

// appendOne journals an entry in the home at root, with env as its .env.
func appendOne(t *testing.T, root, env string) error {
	require.NoError(t, os.WriteFile(filepath.Join(root, home.Env), []byte(env), 0o600))
	dir, err := home.Find(root)
	require.NoError(t, err)
	w, err := dir.OpenJournal()
	if err != nil {
		return err
	}
	require.NoError(t, w.Append(t.Context(), journal.Entry{Kind: "test"}))
	return w.Close()
}

func TestPlaintextJournalKeyIsEncryptedOnceConfigured(t *testing.T) {
	root := t.TempDir()
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(root, "id.txt"), []byte(identity.String()), 0o600))
	t.Setenv("HOME", root)
	for _, env := range []string{"", home.JournalAgeIdentity + "=id.txt", home.JournalAgeIdentity + "=~/id.txt"} {
		require.NoError(t, appendOne(t, root, env))
		key, err := os.ReadFile(filepath.Join(root, home.JournalKey))
		require.NoError(t, err)
		assert.Equal(t, env == "", bytes.Contains(key, []byte("PRIVATE KEY")))
	}
	assert.ErrorContains(t, appendOne(t, root, ""), "set "+home.JournalAgeIdentity)
	assert.Error(t, appendOne(t, root, home.JournalPassphrase+"=other"))
	assert.EqualValues(t, 3, journaltest.Verify(t, filepath.Join(root, home.Journal)).Entries)
}

func TestAKeyFromACommandIsNotStored(t *testing.T) {
	root := t.TempDir()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	text, err := journal.FormatPrivateKeys(private)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(root, "vault.pem"), text, 0o600))
	require.NoError(t, appendOne(t, root, home.JournalKeyCommand+`="cat vault.pem"`))
	assert.Equal(t, public, journaltest.Verify(t, filepath.Join(root, home.Journal)).Key)
	assert.NoFileExists(t, filepath.Join(root, home.JournalKey))
}

func TestABadJournalSettingIsNamedAndMakesNoJournal(t *testing.T) {
	for env, expected := range map[string]string{
		home.JournalSegmentSize + "=big":                                "expected a size",
		home.JournalKeyCommand + "=a\n" + home.JournalPassphrase + "=b": "keep one",
		home.JournalKeyCommand + "=false":                               "COMMAND failed",
		home.JournalKeyCommand + `="echo HIDDEN"`:                       "the output of",
		home.JournalAgeIdentity + "=AGE-SECRET-KEY-1HIDDEN":             "not the identity itself",
		home.JournalAgeIdentity + "=absent.txt":                         "absent.txt",
	} {
		root := t.TempDir()
		err := appendOne(t, root, env)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "HIDDEN")
		assert.NoFileExists(t, filepath.Join(root, home.Journal))
	}
}
