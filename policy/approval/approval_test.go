package approval_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
)

var now = time.Unix(1e9, 0)

func Example() {
	now := time.Now()
	r := approval.NewRequest("digest", "U01", policy.Decision{Approvers: 2, BarRequester: true}, now)
	for _, id := range []string{"U01", "U02", "U02", "U03"} {
		err := r.Vote(approval.Voter{ID: id, Owner: true}, true, now)
		fmt.Println(id, r.State(now), err)
	}
	// Output:
	// U01 pending whoever asked for this may not approve it
	// U02 pending <nil>
	// U02 pending you have already allowed this; it needs someone else too
	// U03 allowed <nil>
}

func newOwner(id string) approval.Voter { return approval.Voter{ID: id, Owner: true} }

func TestOnlyThoseNamedMayVote(t *testing.T) {
	for _, c := range []struct {
		decision policy.Decision
		voter    approval.Voter
		expected error
	}{
		{policy.Decision{}, newOwner("U1"), nil},
		{policy.Decision{}, approval.Voter{ID: "key", Operator: true}, nil},
		{policy.Decision{}, approval.Voter{ID: "U1"}, approval.ErrNotAllowed},
		{policy.Decision{}, approval.Voter{ID: "U2", Owner: true, Bot: true}, approval.ErrNotAllowed},
		{policy.Decision{}, newOwner(""), approval.ErrNotAllowed},
		{policy.Decision{Effect: policy.Deny}, newOwner("U2"), approval.ErrNotAllowed},
		{policy.Decision{ApproveBy: []string{"S1"}}, newOwner("U2"), approval.ErrNotAllowed},
		{policy.Decision{ApproveBy: []string{"S1"}}, approval.Voter{ID: "U2", Groups: []string{"S1"}}, nil},
		{policy.Decision{ApproveBy: []string{policy.Requester}}, approval.Voter{ID: "U1"}, nil},
		{policy.Decision{ApproveBy: []string{policy.Requester}}, newOwner("U2"), approval.ErrNotAllowed},
	} {
		r := approval.NewRequest("d", "U1", c.decision, now)
		require.ErrorIs(t, r.Vote(c.voter, true, now), c.expected, c)
		assert.Equal(t, c.expected == nil, r.State(now) == approval.Allowed, c)
	}
}

func TestOneDenyEndsItAndALateVoteChangesNothing(t *testing.T) {
	r := approval.NewRequest("d", "U1", policy.Decision{Approvers: 2}, now)
	require.NoError(t, r.Vote(newOwner("U2"), true, now))
	require.ErrorIs(t, r.Vote(newOwner("U3"), true, now.Add(policy.DefaultExpiry)), approval.ErrExpired)
	require.NoError(t, r.Vote(newOwner("U2"), false, now))
	require.ErrorIs(t, r.Vote(newOwner("U3"), true, now), approval.ErrDecided)
	assert.Equal(t, approval.Denied, r.State(now.Add(time.Hour)))
}

func TestEveryQuorumMustBeMetByPeopleWhoStillMay(t *testing.T) {
	d := policy.Decision{BarRequester: true, Also: []policy.Quorum{{Approvers: 1, ApproveBy: []string{"U9"}}}}
	first := approval.NewRequest("d", "U1", d, now)
	assert.Equal(t, []string{"U2", "U9"}, first.EligibleApprovers([]string{"U1", "U2"}))
	require.NoError(t, first.Vote(newOwner("U2"), true, now))

	stored, err := json.Marshal(first)
	require.NoError(t, err)
	var r approval.Request
	require.NoError(t, json.Unmarshal(stored, &r))
	assert.Equal(t, []string{"U2"}, r.Voters(true))
	r.Recount(func(v approval.Voter) approval.Voter { return approval.Voter{ID: v.ID} }, now)
	require.NoError(t, r.Vote(approval.Voter{ID: "U9"}, true, now))
	assert.Equal(t, approval.Pending, r.State(now))
	require.NoError(t, r.Vote(newOwner("U3"), true, now))
	assert.Equal(t, approval.Allowed, r.State(now))
}

func TestATypedAnswerIsAWordAndACodeAndNothingElse(t *testing.T) {
	for text, expected := range map[string]string{
		"yes abcde": "abcde true", " Y  `ABCDE`.": "abcde true", "No abcde": "abcde false", "n abcde": "abcde false",
		"yes": "", "yes abcle": "", "yes abcdef": "", "yes abcde please": "", "ok abcde": "", "yes" + strings.Repeat(" ", 99) + "abcde": "",
	} {
		got := ""
		if code, allow, ok := approval.ParseAnswer(text); ok {
			got = fmt.Sprint(code, " ", allow)
		}
		assert.Equal(t, expected, got, text)
	}
	assert.Regexp(t, `^[a-km-z]{5}$`, approval.NewCode())
}

type fakeSpender map[string]bool

func (s fakeSpender) Spend(_ context.Context, id string, _ time.Time) (bool, error) {
	first := !s[id]
	s[id] = true
	return first, nil
}

func newKeyPair(seed byte) (ed25519.PublicKey, ed25519.PrivateKey) {
	private := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
	return private.Public().(ed25519.PublicKey), private
}

func TestGrantIsValidOnceForOneDigestFromATrustedKey(t *testing.T) {
	public, private := newKeyPair(1)
	_, untrustedKey := newKeyPair(2)
	keys, store, soon := approval.Keys{"ops": public}, fakeSpender{}, now.Add(time.Minute)
	redeem := func(g approval.Grant) error { return g.Redeem(t.Context(), store, keys, "d", now) }
	good, err := approval.ParseGrant(approval.Sign(private, "ops", "d", soon).String() + "\r\n")
	require.NoError(t, err)

	for _, alter := range []func(*approval.Grant){
		func(g *approval.Grant) { g.ID += "x" },
		func(g *approval.Grant) { g.Digest += "x" },
		func(g *approval.Grant) { g.Signer += "x" },
		func(g *approval.Grant) { g.Expires = g.Expires.Add(1) },
		func(g *approval.Grant) { *g = approval.Sign(untrustedKey, "ops", "d", soon) },
	} {
		g := good
		alter(&g)
		require.ErrorIs(t, redeem(g), approval.ErrUntrusted)
	}
	require.ErrorIs(t, redeem(approval.Sign(private, "ops", "other", soon)), approval.ErrMismatch)
	require.ErrorIs(t, redeem(approval.Sign(private, "ops", "d", now)), approval.ErrExpired)
	require.ErrorContains(t, redeem(approval.Sign(private, "ops", "d", now.Add(48*time.Hour))), "24 hours")
	assert.Empty(t, store)
	require.NoError(t, redeem(good))
	require.ErrorIs(t, redeem(good), approval.ErrSpent)
}

func TestKeysSurviveTheirTextFormAndErrorsNeverQuoteThem(t *testing.T) {
	public, private := newKeyPair(1)
	text, hidden := approval.FormatPublicKey(public), approval.FormatPrivateKey(private)
	keys, err := approval.ParseKeys(map[string]string{"ops": text})
	require.NoError(t, err)
	assert.Equal(t, "ops", keys.NameOf(public))
	assert.Empty(t, keys.NameOf(nil))
	read, err := approval.ParsePrivateKey(hidden)
	require.NoError(t, err)
	assert.Equal(t, private, read)

	for other, expected := range map[string]string{
		text: "are the same", hidden: "begins with postern-approver-1", text + "!": "damaged",
		"postern-approver-1.AAAA": "3 bytes", "postern-approver-2.AAAA": "update Postern",
	} {
		_, err := approval.ParseKeys(map[string]string{"a": text, "b": other})
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), other)
	}
}

func TestNonceIsValidOnceForOneUserChannelAndCommand(t *testing.T) {
	c, secret, store := approval.Challenge{User: "U1", Channel: "C1", Command: "restart"}, bytes.Repeat([]byte{1}, 16), fakeSpender{}
	nonce := c.Nonce(secret, now.Add(time.Minute))
	for _, other := range []approval.Challenge{
		{User: "U2", Channel: "C1", Command: "restart"}, {User: "U1", Channel: "C2", Command: "restart"}, {User: "U1", Channel: "C1", Command: "clear"},
	} {
		require.ErrorIs(t, other.Redeem(t.Context(), store, secret, nonce, now), approval.ErrMismatch)
	}
	require.ErrorIs(t, c.Redeem(t.Context(), store, secret, nonce, now.Add(time.Minute)), approval.ErrExpired)
	require.ErrorContains(t, c.Redeem(t.Context(), store, nil, c.Nonce(nil, now.Add(time.Minute)), now), "16 bytes")
	require.NoError(t, c.Redeem(t.Context(), store, secret, "`"+nonce+"`", now))
	require.ErrorIs(t, c.Redeem(t.Context(), store, secret, strings.ToUpper(nonce), now), approval.ErrSpent)
}

func FuzzNoOtherGrantVerifies(f *testing.F) {
	public, private := newKeyPair(1)
	f.Add(approval.Sign(private, "ops", "other", now.Add(time.Minute)).String())
	f.Add("postern-grant-1.AAAA")
	f.Fuzz(func(t *testing.T, text string) {
		g, _ := approval.ParseGrant(text)
		assert.Error(t, g.Verify(approval.Keys{"ops": public}, "d", now))
	})
}

func TestApproverMayStillDenyAndDecidedRequestIsNotRecounted(t *testing.T) {
	now := time.Now()
	r := approval.NewRequest("digest", "U01", policy.Decision{Approvers: 2}, now)
	require.NoError(t, r.Vote(newOwner("U02"), true, now))
	require.NoError(t, r.Vote(newOwner("U02"), false, now))
	assert.Equal(t, 1, r.Missing())
	r.Recount(func(v approval.Voter) approval.Voter { return approval.Voter{ID: v.ID} }, now)
	assert.Equal(t, approval.Denied, r.State(now))
}

func TestEligibleApproversAreDistinct(t *testing.T) {
	d := policy.Decision{ApproveBy: []string{policy.Requester, "U02"}, Also: []policy.Quorum{{}}}
	assert.Equal(t, []string{"U01", "U02", "U03"}, approval.NewRequest("digest", "U01", d, time.Now()).EligibleApprovers([]string{"U02", "U03"}))
	assert.Equal(t, []string{"U02"}, approval.NewRequest("digest", "", d, time.Now()).EligibleApprovers(nil))
}

func TestParseDenialKeepsTheReasonAsTyped(t *testing.T) {
	for text, expected := range map[string][2]string{
		"no abcde":                   {"abcde", ""},
		"No ABCDE, use `Staging`\n2": {"abcde", "use `Staging`\n2"},
		"`n abcde` later":            {"abcde", "later"},
		"no abcdef later":            {},
		"no abcdl later":             {},
		"yes abcde later":            {},
		"well no abcde":              {},
	} {
		code, reason, ok := approval.ParseDenial(text)
		assert.Equal(t, expected, [2]string{code, reason}, text)
		assert.Equal(t, expected[0] != "", ok, text)
	}
}
