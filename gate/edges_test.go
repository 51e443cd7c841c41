package gate_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
)

func TestNoRulesGiveNoRights(t *testing.T) {
	var a *gate.Access
	assert.Empty(t, a.Owner())
	assert.False(t, a.IsOwner("U01") || a.IsMember("C01", "U01") || a.CanMention("C01") || a.CanPost("C01") || a.CanReply("C01", "U01", false))
	a = parseAccess(t, `{"allowFrom": ["U01"], "dmPolicy": "disabled", "channelPatterns": {"*": {}, "a*": {"audit": "full"}, "*b": {"audit": "compact"}}}`)
	assert.False(t, a.IsMember("C01", "U01"), "an unlisted channel has no members")
	assert.False(t, a.CanReply("D01", "U01", true))
	_, ok := a.OptIn("", "U01")
	assert.False(t, ok)
	for range 20 {
		c, _ := a.OptIn("ab", "U01")
		require.Equal(t, "compact", c.Audit, "of two patterns as long, always the same one")
	}
}

func TestUntrustedHistoryStopsAtAnUnnamedSharedChannel(t *testing.T) {
	a := parseAccess(t, `{"channels": {"C01": {"allowFrom": ["U01"], "untrustedHistory": true, "alertSources": ["U09"]},
		"C02": {"allowFrom": ["U01"], "untrustedHistory": true, "allowShared": true}}}`)
	assert.Equal(t, gate.Hidden, a.TrustLevel(gate.Message{Channel: "C01", User: "U02", Shared: true}))
	assert.Equal(t, gate.Hidden, a.TrustLevel(gate.Message{Channel: "C01", User: "U02", DM: true}))
	assert.Equal(t, gate.Untrusted, a.TrustLevel(gate.Message{Channel: "C02", User: "U02", Shared: true}))
	assert.True(t, a.Admit(gate.Message{Channel: "C01", User: "U09", Bot: "B09"}).Alert, "an alert source may be named by its user")
}

func TestABotsOwnWindowEndsBeforeTheChannels(t *testing.T) {
	a := parseAccess(t, `{"channels": {"C01": {"requireMention": false, "allowBotIds": ["U09"], "peerBotRateLimit": {"count": 1, "windowMs": 1000}}}}`)
	var traffic gate.Traffic
	m, now := gate.Message{Channel: "C01", User: "U09", Bot: "B09"}, time.Now()
	for _, step := range []struct {
		after    time.Duration
		expected gate.Verdict
	}{{0, gate.Admit}, {999 * time.Millisecond, gate.Drop}, {time.Second, gate.Admit}} {
		assert.Equal(t, step.expected, a.Throttle(&traffic, m, now.Add(step.after)).Verdict, step.after)
	}
}

func TestEnvironDeclaresOnlyCredentialValues(t *testing.T) {
	for variable, secret := range map[string]bool{
		"AWS_SECRET=/starts/with/a/slash": true, "A_TOKEN=plain-long-value": true,
		"A_TOKEN_NAME=plain-long-value": false, "PWD=/home/somewhere": false, "A_KEY=/etc/keys/a.pem": false, "DB=pg://postgres:postgres@db": false,
	} {
		f := gate.NewFirewall()
		require.Equal(t, []string{variable}, f.Environ([]string{variable}))
		_, redactedNames := f.Redact(variable)
		assert.Equal(t, secret, len(redactedNames) > 0, variable)
	}
}

func TestEnvironDropsHostSecretInAnyDeclarationOrder(t *testing.T) {
	const variable = "A_TOKEN=plain-long-value"
	f := gate.NewFirewall()
	require.Len(t, f.Environ([]string{variable}), 1)
	require.Len(t, f.Environ([]string{variable}), 1)
	f.Add(gate.Secret{Name: "OURS", Value: "plain-long-value"})
	assert.Empty(t, f.Environ([]string{variable}))
}

func TestRedactCoversTheSecretButNotAdjacentText(t *testing.T) {
	f := gate.NewFirewall(gate.Secret{Name: "LONG", Value: "correct-horse"}, gate.Secret{Name: "SHORT", Value: "Pin1"}, gate.Secret{Name: "ONE", Value: "^"})
	line := strings.Repeat("ab/+", 15) + "=="
	key := "-----BEGIN PRIVATE KEY-----\n" + line
	for text, expected := range map[string]string{
		"xoxb-1234-5678-abcdefgh!":                               "[redacted:slack-token]!",
		"xxoxb-1234-5678-abcdefgh":                               "x[redacted:slack-token]",
		"ASIA" + "ABCDEFGHIJKLMN77 ":                             "[redacted:aws-key] ",
		"correct-\thorse":                                        "[redacted:LONG]",
		"Pin1 pin1 ^ .":                                          "[redacted:SHORT] pin1 [redacted:ONE] .",
		key + "\n-----END PRIVATE KEY----- after":                "[redacted:private-key] after",
		key + `\n> ` + line + "\n----- after":                    "[redacted:private-key]\n----- after",
		"correct-and-horse, correct-%zzhorse":                    "",
		"correct-" + strings.Repeat(" ", 40) + "horse":           "",
		"-----BEGIN PRIVATE KEY-----\n-----END PRIVATE KEY-----": "",
	} {
		if expected == "" {
			expected = text
		}
		clean, _ := f.Redact(text)
		assert.Equal(t, expected, clean)
		assert.Equal(t, expected, redactInChunks(f, text, func() int { return 1 }))
	}
}

func TestStreamBuffersOnlyPossibleSecretsAndPartialRunes(t *testing.T) {
	s := gate.NewFirewall(gate.Secret{Name: "LONG", Value: "correct-horse"}).Stream()
	for _, step := range [][2]string{{"a cost of 5%!", "a cost of 5%!"}, {" cor", " "}, {"n.", "corn."}, {" xo!", " xo!"}, {"é"[:1], ""}, {"é"[1:], "é"}} {
		released := s.Push(step[0])
		assert.Equal(t, step[1], released)
		assert.True(t, utf8.ValidString(released))
	}
}

func TestSymlinkWithCredentialNameIsDeniedAndMaxBytesHasADefault(t *testing.T) {
	root := t.TempDir()
	files := gate.Files{Roots: []string{root}}
	plain := writeFile(t, filepath.Join(root, "a.txt"), "whole text")
	_, data, err := files.Read(plain)
	require.NoError(t, err)
	assert.Equal(t, "whole text", string(data))
	require.NoError(t, os.Symlink(plain, filepath.Join(root, ".env")))
	_, _, err = files.Read(filepath.Join(root, ".env"))
	require.ErrorIs(t, err, gate.ErrNotSendable)
}
