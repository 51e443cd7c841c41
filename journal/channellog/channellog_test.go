package channellog_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/journal"
	"github.com/postern/postern/journal/channellog"
)

var first, second = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32)), ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, 32))

func getPublicKey(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// A log writes the canonical form by hand, so it shares no code with the verifier.
type log struct {
	lines []string
	head  string
}

// appendEvent writes version 2 with a key, and version 1 without.
func (l log) appendEvent(key ed25519.PrivateKey, kind, input string) log {
	v, seq, signature := 1+len(key)/ed25519.PrivateKeySize, len(l.lines)+1, ""
	canonical := fmt.Sprintf(`{"input":%s,"kind":%q,"prevHash":%q,"seq":%d,"v":%d}`, input, kind, l.head, seq, v)
	if key != nil {
		signature = fmt.Sprintf(`,"signature":%q`, base64.StdEncoding.EncodeToString(ed25519.Sign(key, []byte(canonical))))
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(l.head+canonical)))
	line := fmt.Sprintf(`{"v":%d,"seq":%d,"kind":%q,"input":%s,"prevHash":%q,"hash":%q%s}`+"\n", v, seq, kind, input, l.head, hash, signature)
	return log{append(slices.Clip(l.lines), line), hash}
}

func (l log) String() string { return strings.Join(l.lines, "") }

func formatRotation(from, to ed25519.PrivateKey) string {
	return fmt.Sprintf(`{"new_public_key":%q,"old_public_key":%q}`, journal.FormatPublicKey(getPublicKey(to)), journal.FormatPublicKey(getPublicKey(from)))
}

var (
	unsigned = log{head: strings.Repeat("ab", 32)}.appendEvent(nil, "system.boot", `{"hash":"é"}`).appendEvent(nil, "cut", `"\ud83d"`)
	signed   = unsigned.appendEvent(first, "a", "1").appendEvent(first, "system.key_rotation", formatRotation(first, second)).appendEvent(second, "b", "2")
)

func TestALogVerifiesAcrossAnUpgradeAndARotation(t *testing.T) {
	for _, text := range []string{signed.String(), "\ufeff" + strings.ReplaceAll(signed.String(), "\n", "\r\n")} {
		assert.True(t, channellog.Is([]byte(text)))
		report, err := channellog.Verify(t.Context(), "audit.log", strings.NewReader(text), getPublicKey(first))
		require.NoError(t, err)
		assert.Equal(t, channellog.Report{Lines: 5, Signed: 3, Rotations: 1, CurrentKey: getPublicKey(second)}, report)
	}
	_, err := channellog.Verify(t.Context(), "audit.log", strings.NewReader(signed.String()), nil)
	assert.ErrorIs(t, err, channellog.ErrNeedsKey)
}

func TestEachFaultIsNamedWithItsLine(t *testing.T) {
	for expected, text := range map[string]string{
		"line 1: the file is empty":   "",
		"line 1: a key was given":     unsigned.String(),
		"line 1: not a JSON object":   strings.Replace(signed.String(), `{"v":1`, `{"v":1,"v":1`, 1),
		"line 1: has version 3":       strings.Replace(signed.String(), `"v":1`, `"v":3`, 1),
		"line 1: cannot be read":      strings.Repeat("x", journal.MaxLine+1),
		"line 2: has the number 3":    signed.lines[0] + signed.lines[2],
		"line 3: changed":             strings.Replace(signed.String(), `"input":1`, `"input":7`, 1),
		"line 3: does not hold":       log{unsigned.lines, "00"}.appendEvent(first, "a", "1").String(),
		"line 3: a key rotation":      unsigned.appendEvent(first, "system.key_rotation", formatRotation(second, second)).String(),
		"line 3: version 2 without":   strings.Replace(signed.String(), `"signature":`+strings.Split(signed.lines[2], `"signature":`)[1], `"signature":null}`+"\n", 1),
		"line 6: version 1 after":     signed.appendEvent(nil, "c", "3").String(),
		"line 6: not signed by the t": signed.appendEvent(first, "c", "3").String(),
	} {
		_, err := channellog.Verify(t.Context(), "audit.log", strings.NewReader(text), getPublicKey(first))
		assert.ErrorContains(t, err, "audit.log: "+expected)
	}
}

func ExampleVerify() {
	_, err := channellog.Verify(context.Background(), "audit.log", strings.NewReader(`{"v":1,"seq":1,"prevHash":"ab","hash":"cd"}`), nil)
	if bad, ok := errors.AsType[*journal.VerifyError](err); ok {
		fmt.Println(bad.Line, bad.Err)
	}
	// Output: 1 changed: its hash is wrong
}
