package journal

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRotationErasesTheOldKeyAndKeepsTheFirstPublicOne(t *testing.T) {
	path := newPath(t)
	w := openWriter(t, path, Options{})
	first := readFile(t, PublicKeyPath(path))
	next := rotateKey(t, w)
	keys, err := ParsePrivateKeys(readFile(t, journalPath(path).privateKeyPath()))
	require.NoError(t, err)
	require.Len(t, keys, 1)
	assert.True(t, next.Equal(keys[0].Public()))
	assert.Equal(t, first, readFile(t, PublicKeyPath(path)))
	assert.Equal(t, next, requireVerified(t, path).CurrentKey)
}

func TestAMissingOrWrongKeyIsNeverReplaced(t *testing.T) {
	path := newPath(t)
	require.NoError(t, openWriter(t, path, Options{}).Close())
	require.NoError(t, os.Remove(journalPath(path).privateKeyPath()))
	for _, keys := range []KeyStore{nil, Signers(seededKey(1))} {
		_, err := Open(path, Options{Keys: keys})
		assert.ErrorIs(t, err, ErrNoKey)
	}
	require.NoError(t, os.Remove(path))
	_, err := Open(path, Options{})
	assert.ErrorIs(t, err, ErrNoKey)
	assert.NoFileExists(t, journalPath(path).privateKeyPath())
}

func TestRejectedRotationLeavesTheWriterUsable(t *testing.T) {
	keys := []crypto.Signer{seededKey(1)}
	w := openWriter(t, newPath(t), Options{Keys: KeyFunc(func() ([]crypto.Signer, error) { return keys, nil })})
	_, err := w.RotateKey()
	assert.ErrorIs(t, err, ErrNoKey)
	keys = append(keys, seededKey(2))
	rotateKey(t, w)
	keys = append(keys, seededKey(1))
	_, err = w.RotateKey()
	assert.ErrorContains(t, err, "used already")
	appendEntries(t, w, "a")
}

// A fakeSigner signs with one key and may claim another.
type fakeSigner struct{ claims, signs ed25519.PrivateKey }

func (d *fakeSigner) Public() crypto.PublicKey { return d.claims.Public() }
func (d *fakeSigner) Sign(r io.Reader, message []byte, opts crypto.SignerOpts) ([]byte, error) {
	return d.signs.Sign(r, message, opts)
}

func TestAnySignerWorksAndItsBadSignatureIsNotWritten(t *testing.T) {
	path, d := newPath(t), &fakeSigner{seededKey(1), seededKey(1)}
	w := openWriter(t, path, Options{Keys: Signers(d)})
	appendEntries(t, w, "a")
	d.signs = seededKey(2)
	assert.ErrorContains(t, w.Append(ctx, Entry{Kind: "test"}), "does not match")
	requireVerified(t, path)

	other, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	_, err = Open(newPath(t), Options{Keys: Signers(other)})
	assert.ErrorContains(t, err, "Ed25519")
}

func TestKeyFilesTolerateEditorFormatting(t *testing.T) {
	key, path := seededKey(1), newPath(t)
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	private, err := FormatPrivateKeys(key)
	require.NoError(t, err)
	saved := func(text string) []byte {
		return []byte("\ufeff# a key\r\n\r\n  " + strings.ReplaceAll(text, "\n", " \r\n  "))
	}
	for _, text := range []string{FormatPublicKey(publicOf(key)), string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))} {
		writeFile(t, path, saved(text))
		got, err := ReadPublicKey(path)
		require.NoError(t, err)
		assert.Equal(t, publicOf(key), got)
	}
	keys, err := ParsePrivateKeys(saved(string(private)))
	require.NoError(t, err)
	assert.Equal(t, []crypto.Signer{key}, keys)

	writeFile(t, path, private)
	_, err = ReadPublicKey(path)
	assert.ErrorContains(t, err, "does not hold one Ed25519 public key")
	_, err = ParsePrivateKeys([]byte("age-encryption.org/v1\n"))
	assert.ErrorIs(t, err, ErrKeyEncrypted)
}

// hexCipher stands for encryption, and fails with err.
type hexCipher struct{ err error }

func (c hexCipher) Encrypt(plain []byte) ([]byte, error) { return hex.AppendEncode(nil, plain), c.err }
func (c hexCipher) Decrypt(encrypted []byte) ([]byte, error) {
	plain, err := hex.AppendDecode(nil, encrypted)
	return plain, errors.Join(c.err, err)
}

func TestCipherEncryptsAnExistingKeyFileAndItsFailureLosesNoKey(t *testing.T) {
	path := newPath(t)
	key, err := KeyFile{Path: path}.Signer(nil)
	require.NoError(t, err)
	public, plain := key.Public().(ed25519.PublicKey), readFile(t, path)
	working, failing := KeyFile{Path: path, Cipher: hexCipher{}}, KeyFile{Path: path, Cipher: hexCipher{assert.AnError}}
	for _, expectedContent := range [][]byte{plain, hex.AppendEncode(nil, plain)} {
		_, err = failing.Next(public)
		assert.ErrorIs(t, err, assert.AnError)
		assert.ErrorIs(t, failing.Retire(public), assert.AnError)
		assert.Equal(t, expectedContent, readFile(t, path))
		loaded, err := working.Signer(public)
		require.NoError(t, err)
		assert.Equal(t, key, loaded)
	}
	_, err = KeyFile{Path: path}.Signer(public)
	assert.ErrorContains(t, err, path+": no PRIVATE KEY block")

	_, err = working.Next(public)
	require.NoError(t, err)
	unknown := publicOf(seededKey(1))
	assert.ErrorIs(t, working.Retire(unknown), ErrNoKey)
	_, err = working.Signer(unknown)
	assert.ErrorContains(t, err, "restore that file")
	loaded, err := working.Signer(public)
	require.NoError(t, err)
	assert.Equal(t, key, loaded, "the current key stays until it is retired")
}

func TestKeysOfOtherTypesAreRejected(t *testing.T) {
	for blockType, expected := range map[string]string{"ENCRYPTED PRIVATE KEY": "is encrypted", "RSA PRIVATE KEY": "not an Ed25519 key"} {
		_, err := ParsePrivateKeys(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: []byte{0}}))
		assert.ErrorContains(t, err, expected)
	}
	_, err := FormatPrivateKeys(&fakeSigner{})
	assert.Error(t, err)

	other, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	keys := []crypto.Signer{seededKey(1), other}
	w := openWriter(t, newPath(t), Options{Keys: KeyFunc(func() ([]crypto.Signer, error) { return keys[:1], nil })})
	keys = keys[1:]
	_, err = w.RotateKey()
	assert.ErrorContains(t, err, "Ed25519")
}

func TestNewKeyWithABadSignatureWritesNothing(t *testing.T) {
	bad, path := &fakeSigner{seededKey(2), seededKey(3)}, newPath(t)
	assert.ErrorContains(t, openAndClose(path, Options{Keys: Signers(bad)}), "does not match")
	assert.NoFileExists(t, path)
	assert.ErrorContains(t, openAndClose(path, Options{Keys: Signers(seededKey(1))}), "away to start with another key")
	assert.NotContains(t, openAndClose(newPath(t), Options{Keys: Signers()}).Error(), "another key")

	path = newPath(t)
	require.NoError(t, openAndClose(path, Options{Keys: Signers(seededKey(1))}))
	_, err := openWriter(t, path, Options{Keys: Signers(seededKey(1), bad)}).RotateKey()
	assert.ErrorContains(t, err, "does not match")
	assert.EqualValues(t, 1, requireVerified(t, path).Last)
}

func TestOpenCompletesAnInterruptedKeyRotationOnce(t *testing.T) {
	path := journalPath(newPath(t))
	rotateKey(t, openWriter(t, string(path), Options{}))
	records := readFile(t, path.rotationsPath())
	replaceWithDirectory(t, path.rotationsPath())
	assert.ErrorContains(t, openAndClose(string(path), Options{}), path.rotationsPath())
	require.NoError(t, os.Remove(path.rotationsPath()))
	for range 2 {
		require.NoError(t, openAndClose(string(path), Options{}))
		assert.Equal(t, records, readFile(t, path.rotationsPath()))
	}
}
