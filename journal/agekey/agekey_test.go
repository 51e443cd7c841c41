package agekey_test

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/journal"
	"github.com/postern/postern/journal/agekey"
	"github.com/postern/postern/journal/journaltest"
)

func newCipher(t *testing.T) (*agekey.Cipher, age.Identity) {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	c, err := agekey.Identities("\ufeff# as an editor saves it\r\n " + identity.String() + " \r\n")
	require.NoError(t, err)
	return c, identity
}

func TestEncryptedKeyFilePassesKeyStoreConformance(t *testing.T) {
	journaltest.TestKeyStore(t, func(t *testing.T) journaltest.Source {
		c, _ := newCipher(t)
		file := journal.KeyFile{Path: filepath.Join(t.TempDir(), "key"), Cipher: c}
		return journaltest.Source{Open: func() journal.KeyStore { return file }}
	})
}

func TestTheKeyFileIsOrdinaryAgeThatNoOtherIdentityOpens(t *testing.T) {
	c, identity := newCipher(t)
	file := journal.KeyFile{Path: filepath.Join(t.TempDir(), "key"), Cipher: c}
	key, err := file.Signer(nil)
	require.NoError(t, err)
	stored, err := os.ReadFile(file.Path)
	require.NoError(t, err)
	r, err := age.Decrypt(armor.NewReader(bytes.NewReader(stored)), identity)
	require.NoError(t, err)
	plain, err := io.ReadAll(r)
	require.NoError(t, err)
	keys, err := journal.ParsePrivateKeys(plain)
	require.NoError(t, err)
	assert.Equal(t, key.Public(), keys[0].Public())

	file.Cipher, _ = newCipher(t)
	_, err = file.Signer(nil)
	require.Error(t, err)
	after, _ := os.ReadFile(file.Path)
	assert.Equal(t, stored, after)
}

func TestInvalidIdentityErrorOmitsTheIdentity(t *testing.T) {
	_, err := agekey.Identities("AGE-SECRET-KEY-1HIDDEN")
	require.ErrorContains(t, err, "age-keygen")
	assert.NotContains(t, err.Error(), "HIDDEN")
	_, err = agekey.Passphrase("")
	assert.Error(t, err)
}

func ExampleIdentities() {
	identity, err := age.GenerateHybridIdentity() // or the text of a file from age-keygen
	if err != nil {
		log.Fatal(err)
	}
	cipher, err := agekey.Identities(identity.String())
	if err != nil {
		log.Fatal(err)
	}
	// Give it to a journal as journal.KeyFile{Path: path, Cipher: cipher}.
	encrypted, _ := cipher.Encrypt([]byte("the key"))
	plain, _ := cipher.Decrypt(encrypted)
	fmt.Printf("%.34s\n%s\n", encrypted, plain)
	// Output:
	// -----BEGIN AGE ENCRYPTED FILE-----
	// the key
}
