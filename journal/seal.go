package journal

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
)

// sealContext prefixes every signed message, so that no other signature by the key is valid as a
// seal.
const sealContext = "postern journal v1\n"

// sealData is a seal's data. Key is in force from this line on.
type sealData struct {
	Key string `json:"key"`
	Old string `json:"old,omitzero"`
}

// A signingKey is a checked Ed25519 signer.
type signingKey struct {
	signer crypto.Signer
	public ed25519.PublicKey
	seal   encodedEntry // of an ordinary seal by this key
}

func newSigningKey(s crypto.Signer) (*signingKey, error) {
	public, ok := s.Public().(ed25519.PublicKey)
	if !ok {
		return nil, fmt.Errorf("the key is a %T; a journal needs an Ed25519 key", s.Public())
	}
	seal, err := encodeEntry(Entry{Kind: KindSeal, Data: sealData{Key: FormatPublicKey(public)}})
	return &signingKey{s, public, seal}, err
}

func (k *signingKey) signMessage(message []byte) ([]byte, error) {
	sig, err := k.signer.Sign(rand.Reader, message, crypto.Hash(0))
	if err != nil {
		return nil, fmt.Errorf("signing: %w", err)
	}
	// An invalid seal from an external signer would make the journal impossible to open.
	if _, local := k.signer.(ed25519.PrivateKey); !local && !ed25519.Verify(k.public, message, sig) {
		return nil, errors.New("the signer's signature does not match its public key")
	}
	return sig, nil
}

// A head is the end of a chain: its last line's number and hash.
type head struct {
	seq  uint64
	hash hash
}

// appendEntry adds a line to b and moves the head to it.
func (h *head) appendEntry(b []byte, d encodedEntry, now, sigs []byte) []byte {
	from := len(b)
	h.seq++
	b = d.appendLine(b, h.seq, h.hash, now, sigs)
	h.hash = sha256.Sum256(b[from:])
	return append(b, '\n')
}

// appendSeal appends a line signed by one key or, for a key rotation, by the new and the old.
func (h *head) appendSeal(b []byte, d encodedEntry, now []byte, keys ...*signingKey) ([]byte, error) {
	message := d.appendLine(append(make([]byte, 0, 320), sealContext...), h.seq+1, h.hash, now, nil)
	sigs := make([]byte, 0, 208)
	for i, key := range keys {
		sig, err := key.signMessage(message)
		if err != nil {
			return nil, err
		}
		sigs = append(sigs, [...]string{`"sig":"`, `"sigOld":"`}[i]...)
		sigs = append(base64.StdEncoding.AppendEncode(sigs, sig), `",`...)
	}
	return h.appendEntry(b, d, now, sigs), nil
}

// verifySigners verifies a seal against the keys that it contains, and returns the current keys
// before and after it. The caller decides whether to trust them.
func (l *line) verifySigners() (before, after ed25519.PublicKey, err error) {
	var data sealData
	if !l.isSeal() || json.Unmarshal(l.data, &data) != nil {
		return nil, nil, errors.New("the seal names no key")
	}
	message := slices.Concat([]byte(sealContext), l.raw[:l.sigsFrom], l.raw[l.sigsTo:])
	after, ok := checkSignature(data.Key, message, l.sig)
	before = after
	if ok && l.sigOld != nil {
		before, ok = checkSignature(data.Old, message, l.sigOld)
	}
	if !ok {
		return nil, nil, errors.New("the seal's signature is wrong")
	}
	return before, after, nil
}

func checkSignature(key string, message, quotedSig []byte) (ed25519.PublicKey, bool) {
	public := decodeBase64(key, ed25519.PublicKeySize)
	sig := decodeBase64(unquoteString(quotedSig), ed25519.SignatureSize)
	return public, public != nil && sig != nil && ed25519.Verify(public, message, sig)
}

// decodeBase64 returns nil unless text is the canonical encoding of size bytes.
func decodeBase64(text string, size int) []byte {
	b, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(b) != size || base64.StdEncoding.EncodeToString(b) != text {
		return nil
	}
	return b
}

// verifySeal checks that key made the seal, and returns the key in force after it.
func verifySeal(key ed25519.PublicKey, raw []byte) (ed25519.PublicKey, error) {
	var l line
	if !l.parseFields(raw) {
		return nil, explainMalformed(raw)
	}
	before, after, err := l.verifySigners()
	if err == nil && !bytes.Equal(before, key) {
		return nil, fmt.Errorf("sealed by key %s, not by the trusted key %s", FormatPublicKey(before), FormatPublicKey(key))
	}
	return after, err
}

// findKeyAt follows rotation records from key, and returns the current key after line seq. It
// skips records that do not continue from key.
func findKeyAt(key ed25519.PublicKey, handovers []string, seq uint64) ed25519.PublicKey {
	var l line
	for _, raw := range handovers {
		if !l.parseFields([]byte(raw)) || l.seq > seq {
			continue
		}
		if next, err := verifySeal(key, l.raw); err == nil {
			key = next
		}
	}
	return key
}
