package questions

import (
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

const (
	// forwardTimeout is how long another process has to respond, within Slack's three seconds.
	forwardTimeout       = 2500 * time.Millisecond
	responsePollInterval = 20 * time.Millisecond
	responseTTL          = time.Minute
)

// An encryptionKey receives data from other processes through the store, which
// sees only ciphertext. It stays in memory, for one question or one response.
type encryptionKey struct {
	private hpke.PrivateKey
	public  string
}

func newEncryptionKey() *encryptionKey {
	private, err := hpke.DHKEM(ecdh.X25519()).GenerateKey()
	if err != nil {
		panic(err) // crypto/rand does not fail
	}
	return &encryptionKey{private, base64.RawURLEncoding.EncodeToString(private.PublicKey().Bytes())}
}

func encryptFor(publicKey string, value any) ([]byte, error) {
	raw, err := base64.RawURLEncoding.DecodeString(publicKey)
	if err != nil {
		return nil, err
	}
	key, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(raw)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, state.Encode(value))
}

func (k *encryptionKey) decryptInto(ciphertext []byte, value any) error {
	data, err := hpke.Open(k.private, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, ciphertext)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

// routeInteraction applies an interaction in the process that reference names, and returns a submission's errors by field.
func (s *Service) routeInteraction(ctx context.Context, reference string, in interaction) (fieldErrors map[string]string) {
	owner, rest, _ := strings.Cut(reference, ".")
	id, publicKey, _ := strings.Cut(rest, ".")
	if q := s.findQuestion(id); q != nil || owner == s.Txn.OwnerID() {
		return s.applyInteraction(ctx, q, in)
	}
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	responseKey := newEncryptionKey()
	in.ReplyTo = responseKey.public
	ciphertext, err := encryptFor(publicKey, in)
	if err == nil {
		err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
			if !u.IsAlive(owner) {
				return errors.New("the process that asked has ended")
			}
			u.Signal(owner, state.Signal{Kind: state.SignalInteraction, Key: id, Ciphertext: ciphertext})
			return nil
		})
	}
	for response := []byte(nil); err == nil; time.Sleep(responsePollInterval) {
		err = s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
			if response, _ = state.Responses.Get(tx, responseKey.public); response != nil {
				state.Responses.Delete(tx, responseKey.public)
			}
			return nil
		})
		if err == nil && response != nil && responseKey.decryptInto(response, &fieldErrors) == nil {
			return fieldErrors
		}
	}
	return s.applyInteraction(context.WithoutCancel(ctx), nil, in)
}

// handleForwarded is the other end of routeInteraction. For a closed question it
// has no key to respond with, and the sender times out.
func (s *Service) handleForwarded(ctx context.Context, signal state.Signal) {
	var in interaction
	q := s.findQuestion(signal.Key)
	if q == nil || q.key.decryptInto(signal.Ciphertext, &in) != nil {
		return
	}
	ciphertext, err := encryptFor(in.ReplyTo, s.applyInteraction(ctx, q, in))
	if err == nil {
		err = s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error { state.Responses.Set(tx, in.ReplyTo, ciphertext, responseTTL); return nil })
	}
	background.LogIfError(ctx, s.Log, "cannot respond to another process", err)
}
