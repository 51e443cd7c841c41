package gate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func newAccessFile(t *testing.T, text string) gate.AccessFile {
	t.Helper()
	return gate.AccessFile(writeFile(t, filepath.Join(t.TempDir(), "access.json"), text))
}

func loadAccess(t *testing.T, f gate.AccessFile) *gate.Access {
	t.Helper()
	a, err := f.Load()
	require.NoError(t, err)
	return a
}

func TestConcurrentEditsAreAllSaved(t *testing.T) {
	f := gate.AccessFile(filepath.Join(t.TempDir(), "access.json"))
	var edits sync.WaitGroup
	for i := range 8 {
		edits.Go(func() { assert.NoError(t, f.Allow(fmt.Sprint("u", i), "")) })
	}
	edits.Wait()
	assert.Len(t, loadAccess(t, f).AllowFrom, 8)
}

func TestRemovingTheLastMemberClosesTheChannel(t *testing.T) {
	f := newAccessFile(t, `{"allowFrom": ["U1"], "channels": {"C1": {"allowFrom": " u1"}, "C2": {"allowFrom": ["U1", "U2"]}},
		"channelPatterns": {"x*": {"allowFrom": ["U1"]}}}`)
	closed, err := f.Remove("U1", "c2")
	require.NoError(t, err)
	assert.Empty(t, closed)
	assert.True(t, loadAccess(t, f).IsOwner("U1"))

	closed, err = f.Remove("U1", "")
	require.NoError(t, err)
	assert.Equal(t, []string{"C1", "x*"}, closed)
	a := loadAccess(t, f)
	assert.Equal(t, map[string]gate.Channel{"C2": {AllowFrom: []string{"U2"}}}, a.Channels)
	assert.Empty(t, a.Owner())
	_, err = f.Remove("U1", "")
	assert.ErrorIs(t, err, gate.ErrNotListed)
}

func TestChannelEditsKeepCommentsAndRejectInvalidContent(t *testing.T) {
	f := newAccessFile(t, "// ask first\n"+`{"postTo": ["C2"]}`)
	require.NoError(t, f.Allow("U1", "C1"))
	require.NoError(t, f.AddChannel("C1", gate.Channel{}))
	require.NoError(t, f.AddChannel("C2", gate.Channel{}))
	require.NoError(t, f.UpdateChannel("C3", func(c *gate.Channel) error { *c = gate.Channel{Audit: "full"}; return nil }))
	require.NoError(t, f.RemoveChannel("C2"))
	require.ErrorIs(t, f.RemoveChannel("C2"), gate.ErrNotListed)
	require.ErrorContains(t, f.UpdateChannel("C3", func(c *gate.Channel) error { *c = gate.Channel{Audit: "loud"}; return nil }), "not saved")
	require.ErrorContains(t, f.Allow("@ann", ""), "is a name")
	require.ErrorContains(t, f.Allow("U1", "#ops"), "is a name")

	a := loadAccess(t, f)
	assert.Equal(t, map[string]gate.Channel{"C1": {RequireMention: true, AllowFrom: []string{"U1"}}, "C3": {Audit: "full"}}, a.Channels)
	assert.Empty(t, a.PostTo)
	text, err := os.ReadFile(string(f))
	require.NoError(t, err)
	assert.Contains(t, string(text), "// ask first")
}

func TestPairingCodesAreLimitedExpireAndAreSingleUse(t *testing.T) {
	now := time.Unix(1e9, 0)
	_, err := newAccessFile(t, "{}").RequestPairing("U1", "D1", now)
	require.ErrorIs(t, err, gate.ErrNoPairing)

	f := newAccessFile(t, `{"dmPolicy": "pairing"}`)
	request := func(user string) string {
		code, _ := f.RequestPairing(user, "D1", now)
		return code
	}
	first, second := request("U1"), request("U2")
	assert.Regexp(t, `^[A-Z2-7]{6}$`, first)
	assert.Equal(t, first, request("U1"))
	assert.Empty(t, request("U1"), "a third reply")
	assert.NotEmpty(t, request("U3"))
	assert.Empty(t, request("U4"), "a fourth code")

	_, err = f.Pair(strings.ToLower(first), now)
	require.NoError(t, err)
	_, err = f.Pair(first, now)
	require.ErrorIs(t, err, gate.ErrUnknownCode)
	_, err = f.Pair(second, now.Add(time.Hour))
	require.ErrorIs(t, err, gate.ErrUnknownCode)
	assert.Equal(t, []string{"U1"}, loadAccess(t, f).AllowFrom)
}

func TestFailedEditLeavesTheFileUnchanged(t *testing.T) {
	const text = `{"allowFrom": ["U1"], "channels": {"C1": {}}}`
	f := newAccessFile(t, text)
	remove := func(user, channel string) error { _, err := f.Remove(user, channel); return err }
	assert.ErrorContains(t, remove("@ann", ""), "is a name")
	assert.ErrorContains(t, remove("U1", "#ops"), "is a name")
	assert.ErrorContains(t, f.RemoveChannel("#ops"), "is a name")
	assert.ErrorIs(t, f.UpdateChannel("C2", func(*gate.Channel) error { return assert.AnError }), assert.AnError)
	require.NoError(t, f.Allow("U1", ""), "an owner is not listed twice")
	actual, err := os.ReadFile(string(f))
	require.NoError(t, err)
	assert.Equal(t, text, string(actual))

	assert.ErrorContains(t, newAccessFile(t, "{").Allow("U1", ""), "access.json")
	_, err = gate.AccessFile(t.TempDir()).Load()
	assert.ErrorAs(t, err, new(*os.PathError))
}

func TestEditThroughASymbolicLinkChangesItsTarget(t *testing.T) {
	target, link := newAccessFile(t, `{"channels": {"C1": {}, "C2": {}}}`), gate.AccessFile(filepath.Join(t.TempDir(), "access.json"))
	if err := os.Symlink(string(target), string(link)); err != nil {
		t.Skip(err)
	}
	require.NoError(t, link.Allow("U1", "C1"))
	require.NoError(t, link.RemoveChannel("C2"))
	require.NoError(t, link.AddChannel("C3", gate.Channel{Audit: "full"}))
	assert.Equal(t, map[string]gate.Channel{"C1": {AllowFrom: []string{"U1"}}, "C3": {Audit: "full"}}, loadAccess(t, target).Channels)
}

func TestRemovalAndExpiryInvalidateAPairingCode(t *testing.T) {
	f, now := newAccessFile(t, `{"dmPolicy": "pairing"}`), time.Unix(1e9, 0)
	removedCode, err := f.RequestPairing("U1", "D1", now)
	require.NoError(t, err)
	expiredCode, err := f.RequestPairing("U2", "D2", now)
	require.NoError(t, err)
	_, err = f.Remove("U1", "")
	require.NoError(t, err)
	assert.NotContains(t, loadAccess(t, f).Pending, removedCode)
	assert.Contains(t, loadAccess(t, f).Pending, expiredCode)
	newCode, err := f.RequestPairing("U2", "D2", now.Add(time.Hour))
	require.NoError(t, err)
	assert.NotEqual(t, expiredCode, newCode)
}
