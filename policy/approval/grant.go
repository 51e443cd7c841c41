package approval

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Errors for a rejected grant or nonce, in addition to [ErrExpired].
var (
	ErrUntrusted = errors.New("the grant is not signed by a key in approverKeys")
	ErrMismatch  = errors.New("it was given for something else")
	ErrSpent     = errors.New("it has been used already")
)

// MaxGrantTTL bounds how far ahead a grant may expire.
const MaxGrantTTL = 24 * time.Hour

// Spender records which grants and nonces have been used.
type Spender interface {
	// Spend marks id as used, and returns true only for the first call with that id across all
	// processes. The record may be deleted after expires.
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}

// Grant is a signed approval of the action with this digest.
type Grant struct {
	ID        string    `json:"id"`
	Digest    string    `json:"digest"`
	Signer    string    `json:"signer"`
	Expires   time.Time `json:"expires"`
	Signature []byte    `json:"signature"`
}

// Sign returns a grant for digest whose ID is random text and the present time. signer must be
// the name of key in the verifier's [Keys].
func Sign(key ed25519.PrivateKey, signer, digest string, expires time.Time) Grant {
	g := Grant{ID: fmt.Sprint(rand.Text(), "@", time.Now().UnixMicro()), Digest: digest, Signer: signer, Expires: expires.UTC().Truncate(time.Millisecond)}
	g.Signature = ed25519.Sign(key, g.formatSignedMessage())
	return g
}

// IssuedAt returns when g was signed, by the signer's clock. If its ID holds no
// time, it returns the earliest time at which [Grant.Verify] accepts g.
func (g Grant) IssuedAt() time.Time {
	_, suffix, _ := strings.Cut(g.ID, "@")
	if micros, err := strconv.ParseInt(suffix, 10, 64); err == nil {
		return time.UnixMicro(micros)
	}
	return g.Expires.Add(-MaxGrantTTL - time.Minute)
}

func (g Grant) formatSignedMessage() []byte {
	return fmt.Appendf(nil, "postern grant 1\n%q\n%q\n%q\n%s\n", g.ID, g.Digest, g.Signer, g.Expires.UTC().Format(time.RFC3339Nano))
}

// Verify checks g without consuming it. It returns [ErrUntrusted], [ErrMismatch] for another
// digest, [ErrExpired], or an error if g expires more than [MaxGrantTTL] after now.
func (g Grant) Verify(trusted Keys, digest string, now time.Time) error {
	key := trusted[g.Signer]
	switch {
	case len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, g.formatSignedMessage(), g.Signature):
		return ErrUntrusted
	case digest == "" || g.Digest != digest:
		return fmt.Errorf("grant: %w", ErrMismatch)
	case !now.Before(g.Expires):
		return fmt.Errorf("grant: %w", ErrExpired)
	case g.Expires.Sub(now) > MaxGrantTTL+time.Minute: // the minute allows for another host's clock
		return errors.New("the grant lasts longer than 24 hours; sign one that expires sooner")
	}
	return nil
}

// Redeem verifies and consumes g. It returns the errors of [Grant.Verify] and s, or [ErrSpent]. A
// rejected grant is not consumed.
func (g Grant) Redeem(ctx context.Context, s Spender, trusted Keys, digest string, now time.Time) error {
	if err := g.Verify(trusted, digest, now); err != nil {
		return err
	}
	return consumeOnce(ctx, s, "grant", g.ID, g.Expires)
}

func consumeOnce(ctx context.Context, s Spender, kind, id string, expires time.Time) error {
	first, err := s.Spend(ctx, kind+":"+id, expires)
	if err == nil && !first {
		err = ErrSpent
	}
	if err != nil {
		return fmt.Errorf("%s: %w", kind, err)
	}
	return nil
}

// String returns the grant as one word, for a command line.
func (g Grant) String() string {
	text, _ := json.Marshal(g) // fails only for a year past 9999, which then does not parse
	return encodeText("grant", text)
}

// ParseGrant parses the output of [Grant.String], or returns an error. It does not verify the
// signature.
func ParseGrant(text string) (g Grant, err error) {
	data, err := decodeText("grant", text)
	if err != nil {
		return Grant{}, err
	}
	if err := json.Unmarshal(data, &g); err != nil {
		return Grant{}, errors.New("the grant is damaged; copy all of it")
	}
	return g, nil
}

// The text forms are postern-KIND-1. and then base64url.

func encodeText(kind string, data []byte) string {
	return "postern-" + kind + "-1." + base64.RawURLEncoding.EncodeToString(data)
}

// decodeText never includes text in an error, since it may be a misplaced private key.
func decodeText(kind, text string) ([]byte, error) {
	family := "postern-" + kind + "-"
	head, body, _ := strings.Cut(strings.TrimSpace(text), ".")
	switch {
	case len(text) > 4096 || !strings.HasPrefix(head, family):
		return nil, fmt.Errorf("expected text that begins with %s1", family)
	case head != family+"1":
		return nil, fmt.Errorf("this is a newer format than %s1; update Postern", family)
	}
	data, err := base64.RawURLEncoding.Strict().DecodeString(body)
	if err != nil {
		return nil, fmt.Errorf("the text after %s1 is damaged; copy all of it", family)
	}
	return data, nil
}
