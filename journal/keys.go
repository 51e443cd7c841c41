package journal

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// ErrNoKey is returned when a [KeyStore] does not have the required key.
var ErrNoKey = errors.New("no private key")

// A KeyStore holds a journal's Ed25519 private keys. A writer calls it only
// while it holds the journal's lock. journaltest.TestKeyStore checks an
// implementation.
type KeyStore interface {
	// Signer returns the key whose public half is public, or [ErrNoKey]. For a
	// new journal public is nil, and the store chooses or makes a key.
	Signer(public ed25519.PublicKey) (crypto.Signer, error)
	// Next returns the key that is to follow current. From then on, Signer
	// must find both, in every process and after a crash.
	Next(current ed25519.PublicKey) (crypto.Signer, error)
	// Retire reports that the rotation to current is durable, so other keys may be deleted. It may
	// be called more than once.
	Retire(current ed25519.PublicKey) error
}

// KeyFunc is a [KeyStore] for keys that are managed elsewhere, such as in a
// secret manager or a device. It returns them oldest first. To rotate, add a
// key to the end, call [Writer.RotateKey], and then drop the old one.
type KeyFunc func() ([]crypto.Signer, error)

// Signers returns a [KeyFunc] for a fixed list of keys.
func Signers(keys ...crypto.Signer) KeyFunc {
	return func() ([]crypto.Signer, error) { return keys, nil }
}

// Signer implements [KeyStore]. A new journal starts with the last key.
func (f KeyFunc) Signer(public ed25519.PublicKey) (crypto.Signer, error) {
	keys, err := f()
	if err != nil {
		return nil, err
	}
	for i := len(keys) - 1; i >= 0; i-- {
		if public == nil || public.Equal(keys[i].Public()) {
			return keys[i], nil
		}
	}
	return nil, ErrNoKey
}

// Next implements [KeyStore]. It returns the last key.
func (f KeyFunc) Next(current ed25519.PublicKey) (crypto.Signer, error) {
	key, err := f.Signer(nil)
	if err == nil && current.Equal(key.Public()) {
		return nil, fmt.Errorf("%w to rotate to: add a new one after the current one at the key source", ErrNoKey)
	}
	return key, err
}

// Retire implements [KeyStore], and does nothing.
func (KeyFunc) Retire(ed25519.PublicKey) error { return nil }

// A Cipher protects a [KeyFile] at rest. Package agekey has one.
type Cipher interface {
	Encrypt(plain []byte) ([]byte, error)
	Decrypt(encrypted []byte) ([]byte, error)
}

// A KeyFile is a [KeyStore] that makes keys, and keeps them in one file of
// PKCS #8 PEM blocks with mode 0600.
type KeyFile struct {
	Path string
	// Cipher, if not nil, encrypts the file. An existing plaintext file is encrypted when it is
	// read.
	Cipher Cipher

	disk diskHook
}

// Signer implements [KeyStore].
func (f KeyFile) Signer(public ed25519.PublicKey) (crypto.Signer, error) {
	key, err := KeyFunc(f.loadKeys).Signer(public)
	switch {
	case errors.Is(err, fs.ErrNotExist) && public == nil:
		return f.generateKey()
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, ErrNoKey):
		return nil, fmt.Errorf("%w in %s: restore that file", ErrNoKey, f.Path)
	}
	return key, err
}

// Next implements [KeyStore].
func (f KeyFile) Next(current ed25519.PublicKey) (crypto.Signer, error) {
	key, err := f.Signer(current)
	if err != nil {
		return nil, err
	}
	return f.generateKey(key)
}

// Retire implements [KeyStore].
func (f KeyFile) Retire(current ed25519.PublicKey) error {
	keys, err := f.loadKeys()
	if err != nil || len(keys) == 1 {
		return err
	}
	key, err := Signers(keys...).Signer(current)
	if err != nil {
		return err
	}
	return f.saveKeys(key)
}

func (f KeyFile) generateKey(keep ...crypto.Signer) (crypto.Signer, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return key, f.saveKeys(append(keep, key)...)
}

func (f KeyFile) loadKeys() ([]crypto.Signer, error) {
	text, err := os.ReadFile(f.Path)
	if err != nil {
		return nil, err
	}
	isPlaintext := bytes.Contains(text, []byte("PRIVATE KEY-----"))
	if !isPlaintext && f.Cipher != nil {
		if text, err = f.Cipher.Decrypt(text); err != nil {
			return nil, fmt.Errorf("decrypting %s: %w", f.Path, err)
		}
	}
	keys, err := ParsePrivateKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	if isPlaintext && f.Cipher != nil {
		err = f.saveKeys(keys...)
	}
	return keys, err
}

func (f KeyFile) saveKeys(keys ...crypto.Signer) error {
	text, err := FormatPrivateKeys(keys...)
	if err == nil && f.Cipher != nil {
		text, err = f.Cipher.Encrypt(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return f.disk.writeFile(f.Path, text)
}

// ErrKeyEncrypted is returned for an encrypted key file when no [Cipher] is set.
var ErrKeyEncrypted = errors.New("the key is encrypted")

// ParsePrivateKeys parses Ed25519 keys in PKCS #8 PEM blocks, as "openssl genpkey -algorithm
// ed25519" writes them. It returns [ErrKeyEncrypted] for encrypted text, and an error if text has
// no key or one of another type.
func ParsePrivateKeys(text []byte) ([]crypto.Signer, error) {
	var keys []crypto.Signer
	for block, rest := pem.Decode(trimLines(text)); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "ENCRYPTED") {
			return nil, ErrKeyEncrypted
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		key, ok := parsed.(ed25519.PrivateKey)
		if !ok {
			return nil, fmt.Errorf("the %.40q block is not an Ed25519 key in PKCS #8", block.Type)
		}
		keys = append(keys, key)
	}
	switch {
	case keys != nil:
		return keys, nil
	case bytes.HasPrefix(text, []byte("age-encryption.org/")):
		return nil, ErrKeyEncrypted
	}
	return nil, errors.New("no PRIVATE KEY block in PEM form")
}

// FormatPrivateKeys writes keys as [ParsePrivateKeys] reads them.
func FormatPrivateKeys(keys ...crypto.Signer) ([]byte, error) {
	var text []byte
	for _, key := range keys {
		der, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return nil, err
		}
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
	}
	return text, nil
}

// FormatPublicKey returns key in base64, the form used in seals and key files.
func FormatPublicKey(key ed25519.PublicKey) string { return base64.StdEncoding.EncodeToString(key) }

// ReadPublicKey reads a file that holds one Ed25519 public key, in base64 or PEM.
func ReadPublicKey(path string) (ed25519.PublicKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text = trimLines(text)
	if block, rest := pem.Decode(text); block != nil && len(rest) == 0 {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		if key, ok := parsed.(ed25519.PublicKey); ok {
			return key, nil
		}
	}
	if key := decodeBase64(string(bytes.TrimSpace(text)), ed25519.PublicKeySize); key != nil {
		return key, nil
	}
	return nil, fmt.Errorf("%s does not hold one Ed25519 public key: expected 32 bytes in base64, or a PUBLIC KEY block", path)
}

// trimLines undoes what saving or pasting does to a small text: it drops a
// byte order mark, spaces around lines, blank lines, comments and code fences.
func trimLines(text []byte) []byte {
	var out []byte
	for l := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		if l = bytes.Trim(l, " \t\r\n`"); len(l) > 0 && l[0] != '#' {
			out = append(append(out, l...), '\n')
		}
	}
	return out
}
