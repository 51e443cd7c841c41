package approval

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Challenge is a request to run a chat command that must be confirmed with a nonce. The nonce is
// sent by DM, so text injected into a channel cannot supply it. It encodes its own expiry, so
// nothing is stored until it is redeemed.
type Challenge struct {
	User, Channel, Command string
}

// A nonce is the hex of an expiry in Unix seconds, a salt and a truncated HMAC.
const (
	expiryBytes = 5
	headBytes   = expiryBytes + 3
	nonceBytes  = headBytes + 10
)

// Nonce returns a new nonce under a secret key of at least 16 random bytes.
func (c Challenge) Nonce(key []byte, expires time.Time) string {
	head := binary.BigEndian.AppendUint64(nil, uint64(max(expires.Unix(), 0))<<24)
	_, _ = rand.Read(head[expiryBytes:]) // never fails
	return hex.EncodeToString(c.computeMAC(key, head))
}

func (c Challenge) computeMAC(key, head []byte) []byte {
	mac := hmac.New(sha256.New, key)
	_, _ = fmt.Fprintf(mac, "postern challenge 1\n%q\n%q\n%q\n%x\n", c.User, c.Channel, c.Command, head)
	return mac.Sum(head[:headBytes:headBytes])[:nonceBytes]
}

// Redeem verifies and consumes nonce. It returns [ErrMismatch] if nonce was not made for c and
// key, [ErrExpired], [ErrSpent], or an error if key is too short or s fails.
func (c Challenge) Redeem(ctx context.Context, s Spender, key []byte, nonce string, now time.Time) error {
	if len(key) < 16 {
		return errors.New("the key for challenges must have at least 16 bytes")
	}
	raw, err := hex.DecodeString(strings.Trim(nonce, "` \t\r\n"))
	if err != nil || len(raw) != nonceBytes || !hmac.Equal(raw, c.computeMAC(key, raw[:headBytes])) {
		return fmt.Errorf("nonce: %w", ErrMismatch)
	}
	expires := time.Unix(int64(binary.BigEndian.Uint64(raw)>>24), 0)
	if !now.Before(expires) {
		return fmt.Errorf("nonce: %w", ErrExpired)
	}
	return consumeOnce(ctx, s, "nonce", hex.EncodeToString(raw), expires)
}
