// Package agekey encrypts a journal's key file with age. The file is an
// ordinary armored age file, which the age program can also decrypt. A key is
// never encrypted to anything that the same [Cipher] cannot decrypt.
package agekey

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
)

// A Cipher is a journal.Cipher.
type Cipher struct {
	identities []age.Identity
	recipients []age.Recipient
}

// Identities returns a Cipher for the text of an identity file, as age-keygen
// writes it. Any one of its identities decrypts what the Cipher encrypts.
func Identities(text string) (*Cipher, error) {
	var clean strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		clean.WriteString(strings.TrimSpace(line) + "\n")
	}
	identities, err := age.ParseIdentities(strings.NewReader(clean.String()))
	if err != nil {
		// The parser's message may quote a secret.
		return nil, errors.New("not an age identity file: expected AGE-SECRET-KEY- lines, as age-keygen writes them")
	}
	c := &Cipher{identities: identities}
	for _, identity := range identities {
		switch identity := identity.(type) {
		case *age.X25519Identity:
			c.recipients = append(c.recipients, identity.Recipient())
		case *age.HybridIdentity:
			c.recipients = append(c.recipients, identity.Recipient())
		default:
			return nil, fmt.Errorf("cannot encrypt to an age identity of type %T", identity)
		}
	}
	return c, nil
}

// Passphrase returns a Cipher for a passphrase. By design, each use takes about
// a second and 256 MiB.
func Passphrase(passphrase string) (*Cipher, error) {
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, err
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	return &Cipher{[]age.Identity{identity}, []age.Recipient{recipient}}, err
}

// Encrypt returns an armored age file.
func (c *Cipher) Encrypt(plain []byte) ([]byte, error) {
	var out bytes.Buffer
	armored := armor.NewWriter(&out)
	w, err := age.Encrypt(armored, c.recipients...)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(plain)
	err = errors.Join(err, w.Close(), armored.Close())
	return out.Bytes(), err
}

// Decrypt reads an age file, armored or not.
func (c *Cipher) Decrypt(encrypted []byte) ([]byte, error) {
	var in io.Reader = bytes.NewReader(encrypted)
	if bytes.HasPrefix(bytes.TrimSpace(encrypted), []byte(armor.Header)) {
		in = armor.NewReader(in)
	}
	r, err := age.Decrypt(in, c.identities...)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}
