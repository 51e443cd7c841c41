package approval

import (
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"
)

// Keys holds the trusted public keys by the name of their holder.
type Keys map[string]ed25519.PublicKey

// ParseKeys parses the approverKeys of access.json. It returns an error for a malformed key, or
// for one key under two names, whose holder would count as two approvers.
func ParseKeys(texts map[string]string) (Keys, error) {
	keys, holders := Keys{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		key, err := ParsePublicKey(texts[name])
		if err != nil {
			return nil, fmt.Errorf("approver key %q: %w", name, err)
		}
		if other, duplicate := holders[string(key)]; duplicate {
			return nil, fmt.Errorf("approver keys %q and %q are the same; give each person their own", other, name)
		}
		keys[name], holders[string(key)] = key, name
	}
	return keys, nil
}

// NameOf returns the name under which a key is trusted, or "".
func (k Keys) NameOf(key ed25519.PublicKey) string {
	for name, trusted := range k {
		if trusted.Equal(key) {
			return name
		}
	}
	return ""
}

// FormatPublicKey returns a key as access.json lists it.
func FormatPublicKey(key ed25519.PublicKey) string { return encodeText("approver", key) }

// FormatPrivateKey returns a key as its holder's key file stores it.
func FormatPrivateKey(key ed25519.PrivateKey) string { return encodeText("secret", key.Seed()) }

// ParsePublicKey parses the output of [FormatPublicKey]. Its errors never include text.
func ParsePublicKey(text string) (ed25519.PublicKey, error) { return decodeKey("approver", text) }

// ParsePrivateKey parses the output of [FormatPrivateKey]. Its errors never include text.
func ParsePrivateKey(text string) (ed25519.PrivateKey, error) {
	seed, err := decodeKey("secret", text)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

func decodeKey(kind, text string) ([]byte, error) {
	data, err := decodeText(kind, text)
	if err == nil && len(data) != ed25519.SeedSize {
		return nil, fmt.Errorf("the key has %d bytes, not %d; copy all of it", len(data), ed25519.SeedSize)
	}
	return data, err
}
