package gate_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
)

func Example() {
	access, err := gate.Parse("access.json", []byte(`{"channels": {"C01OPS": {"allowFrom": ["U01OWNER"]}}}`))
	if err != nil {
		panic(err)
	}
	for _, user := range []string{"U01OWNER", "U02OTHER"} {
		d := access.Admit(gate.Message{Channel: "C01OPS", User: user})
		fmt.Println(d.Verdict, d.Reason)
	}
	// Output:
	// admit member
	// drop sender_not_listed
}

func parseAccess(t testing.TB, text string) *gate.Access {
	t.Helper()
	a, err := gate.Parse("access.json", []byte(text))
	require.NoError(t, err)
	return a
}

const sample = `{
	"allowFrom": ["U1"], "postTo": ["C9"], "external": {"teams": ["T2"], "users": ["U8"]},
	"channels": {
		"C1": {"requireMention": true, "allowFrom": ["U2", "UB1"], "allowBotIds": ["UB1", "UB2"], "alertSources": ["B7", "A7"],
			"adminCommands": {"allowFrom": ["U2"]}},
		"C2": {"allowShared": true, "untrustedHistory": true, "allowMentions": true}
	},
	"channelPatterns": {"inc-*": {"audit": "compact"}, "#INC-sec-*": {"audit": "full"}}
}`

type message = gate.Message

var (
	admitted = map[message]gate.Reason{
		{DM: true, User: "U1"}:                                  gate.ReasonOwner,
		{Channel: "C1", User: "U2", Mention: true}:              gate.ReasonMember,
		{Channel: "C1", User: "U2", Engaged: true}:              gate.ReasonMember,
		{Channel: "C2", User: "U5", Shared: true}:               gate.ReasonMember,
		{Channel: "C2", User: "U8", External: true}:             gate.ReasonMember,
		{Channel: "C2", User: "U5", External: true, Team: "T2"}: gate.ReasonMember,
		{Channel: "C1", User: "UB1", Bot: "B1", Mention: true}:  gate.ReasonListedBot,
		{Channel: "C1", Bot: "B7"}:                              gate.ReasonAlertSource,
		{Channel: "C1", Bot: "B1", App: "A7"}:                   gate.ReasonAlertSource,
	}
	dropped = map[message]gate.Reason{
		{Channel: "C2"}:                                          gate.ReasonNoSender,
		{Channel: "C2", User: "U1", Self: true}:                  gate.ReasonSelf,
		{DM: true, User: "U2"}:                                   gate.ReasonNotOwner,
		{DM: true, User: "U1", Bot: "B1"}:                        gate.ReasonBot,
		{DM: true, User: "U1", External: true}:                   gate.ReasonExternal,
		{Channel: "C3", User: "U1", Mention: true}:               gate.ReasonUnknownChannel,
		{Channel: "C1", User: "U1", Engaged: true}:               gate.ReasonNotMember,
		{Channel: "C1", User: "U5", App: "A7"}:                   gate.ReasonNotMember,
		{Channel: "C1", User: "U2"}:                              gate.ReasonNoMention,
		{Channel: "C1", User: "UB1", Bot: "B1", Engaged: true}:   gate.ReasonNoMention,
		{Channel: "C1", User: "UB2", Bot: "B2", Mention: true}:   gate.ReasonNotMember,
		{Channel: "C2", User: "UB1", Bot: "B1", Mention: true}:   gate.ReasonBot,
		{Channel: "C1", User: "U2", Mention: true, Shared: true}: gate.ReasonSharedChannel,
		{Channel: "C2", User: "U5", External: true, Team: "T3"}:  gate.ReasonExternal,
		{Channel: "C1", Bot: "B7", Muted: true}:                  gate.ReasonMuted,
	}
)

func TestOnlyListedSendersAreAdmitted(t *testing.T) {
	a := parseAccess(t, sample)
	for m, reason := range admitted {
		expected := gate.Decision{Verdict: gate.Admit, Reason: reason, Engage: m.Mention && m.Bot == "", Alert: reason == gate.ReasonAlertSource}
		assert.Equal(t, expected, a.Admit(m), "%+v", m)
		assert.Equal(t, gate.Drop, (*gate.Access)(nil).Admit(m).Verdict)
	}
	for m, reason := range dropped {
		assert.Equal(t, gate.Decision{Reason: reason}, a.Admit(m), "%+v", m)
		assert.Equal(t, m.Self || reason == gate.ReasonNoSender, reason.Remediation() == "", reason)
	}
	assert.Equal(t, gate.Pair, parseAccess(t, `{"dmPolicy": "pairing"}`).Admit(message{DM: true, User: "U2"}).Verdict)
	assert.Equal(t, gate.ReasonDMDisabled, parseAccess(t, `{"dmPolicy": "disabled", "allowFrom": "U1"}`).Admit(message{DM: true, User: "U1"}).Reason)
}

func TestADropAllocatesNothing(t *testing.T) {
	a := parseAccess(t, sample)
	for m := range dropped {
		assert.Zero(t, testing.AllocsPerRun(100, func() { a.Admit(m) }), "%+v", m)
	}
}

func TestHistoryHidesDeniedSendersUnlessUntrustedHistoryIsSet(t *testing.T) {
	a := parseAccess(t, sample)
	for m, expected := range map[message]gate.TrustLevel{
		{Channel: "C1", User: "U2"}: gate.Trusted, {Channel: "C1", Self: true}: gate.Trusted,
		{Channel: "C1", User: "U5"}: gate.Hidden, {Channel: "C1", User: "U2", Muted: true}: gate.Hidden,
		{Channel: "C2", Bot: "B1"}: gate.Untrusted,
	} {
		assert.Equal(t, expected, a.TrustLevel(m), "%+v", m)
	}
}

func TestEachRightComesFromItsOwnList(t *testing.T) {
	a := parseAccess(t, sample)
	assert.Equal(t, "U1", a.Owner())
	assert.NotContains(t, []bool{
		a.IsAdmin("C1", "U2"), a.IsMember("C2", "U5"), a.CanReply("C1", "", false), a.CanReply("D1", "U1", true),
		a.CanPost("C9"), a.CanPost("C8", "C8"), a.CanMention("C2"),
	}, false)
	assert.NotContains(t, []bool{
		a.IsAdmin("C1", "U1"), a.IsAdmin("C2", "U2"), a.IsMember("C2", ""), a.CanReply("C9", "U1", false), a.CanReply("D1", "U2", true),
		a.CanPost("C1"), a.CanPost("", ""), a.CanMention("C1"), (*gate.Access)(nil).CanPost("C9"),
	}, true)

	ids, err := gate.ParseChannels(" c1, C2 ,")
	require.NoError(t, err)
	assert.Equal(t, []string{"C1", "C2"}, ids)
	_, err = gate.ParseChannels("general")
	assert.ErrorContains(t, err, "is a name")
}

func TestOnlyAnOwnersInvitationOptsInAndTheLongestPatternWins(t *testing.T) {
	a := parseAccess(t, sample)
	for invitation, audit := range map[[2]string]string{{"inc-1", "U1"}: "compact", {"inc-sec-1", "U1"}: "full", {"inc-1", "U2"}: "", {"zinc-1", "U1"}: ""} {
		c, ok := a.OptIn(invitation[0], invitation[1])
		assert.Equal(t, audit, c.Audit)
		assert.Equal(t, audit != "", ok)
	}
}

func TestThrottleStopsBotLoopsButNotAlertSources(t *testing.T) {
	for _, c := range []struct {
		limits         string
		bots, expected int
	}{
		{"", 2, 20},
		{"", 5, 40},
		{`"peerBotRateLimit": {"count": 3, "windowMs": 60000}`, 2, 6},
		{`"peerBotRateLimit": {"count": 0, "windowMs": 0}, "channelCircuitBreaker": {"count": 0, "windowMs": 0}`, 2, 100},
	} {
		a := parseAccess(t, `{"channels": {"C1": {"allowBotIds": ["U0", "U1", "U2", "U3", "U4"], "alertSources": "B7", `+c.limits+`}}}`)
		var traffic gate.Traffic
		for minute := range int64(2) {
			passed, now := 0, time.Unix(60*minute, 0)
			for i := range 100 {
				d := a.Throttle(&traffic, message{Channel: "C1", Bot: "B1", User: fmt.Sprint("U", i%c.bots)}, now)
				if d.Verdict == gate.Admit {
					passed++
				} else {
					assert.Contains(t, d.Reason.Remediation(), "wait")
				}
				assert.True(t, a.Throttle(&traffic, message{Channel: "C1", Bot: "B7"}, now).Alert)
			}
			assert.Equal(t, c.expected, passed, c)
		}
	}
}

// peerFile has every key of claude-code-slack-channel's access.json.
const peerFile = `{
	"dmPolicy": "pairing", "allowFrom": ["U1"], "ackReaction": ":eyes:", "textChunkLimit": 4000, "chunkMode": "newline",
	"pending": {"ABC234": {"senderId": "U2", "chatId": "D2", "createdAt": 1, "expiresAt": 2, "replies": 1}},
	"channels": {"C1": {"requireMention": false, "allowFrom": [], "allowBotIds": ["U3"], "adminCommands": {"allowFrom": ["U1"]},
		"peerBotRateLimit": {"count": 10, "windowMs": 60000}, "channelCircuitBreaker": {"count": 40, "windowMs": 60000},
		"perUserSessions": true, "audit": "compact"}},
	"policy": [{"id": "r", "effect": "deny", "reason": "no", "priority": 100, "match": {"tool": "Bash"}}]
}`

func TestThePeersFileIsAcceptedUnchanged(t *testing.T) {
	a := parseAccess(t, peerFile)
	assert.Equal(t, "eyes", a.AckReaction)
	assert.True(t, a.Channels["C1"].PerUserSessions)
	assert.True(t, a.IsMember("C1", "U9"), "an empty allowFrom admits everyone")
}

func TestTypoThatWidensAccessIsAnError(t *testing.T) {
	for text, expected := range map[string]string{
		`{"channels": {"C1": {"alowFrom": ["U1"]}}}`:               `did you mean "allowFrom"`,
		`{"channels": {"C1": {"allowFrom": null}}}`:                "found null",
		`{"channels": {"C1": {}, "c1": {}}}`:                       "duplicate key",
		`{"channels": {"C1": {"peerBotRateLimit": {"count": 1}}}}`: "windowMs",
		`{"channelPatterns": {"[": {}}}`:                           "not a pattern",
		`{"dmPolicy": "disable"}`:                                  `did you mean "disabled"`,
		`{"version": 2, "new": 1}`:                                 "update Postern",
	} {
		_, err := gate.Parse("access.json", []byte(text))
		assert.ErrorContains(t, err, expected)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add(peerFile)
	f.Fuzz(func(t *testing.T, text string) {
		if a, err := gate.Parse("f", []byte(text)); err == nil {
			assert.Equal(t, gate.Drop, a.Admit(message{Channel: "C1", Bot: "no id", Mention: true}).Verdict)
		}
	})
}

func TestForwardedAuthorIsTrustedInADMOnlyIfAChannelAdmitsThem(t *testing.T) {
	a := parseAccess(t, sample)
	for name, c := range map[string]struct {
		author        message
		sourceChannel string
		expected      gate.TrustLevel
	}{
		"owner":                     {message{DM: true, User: "U1"}, "", gate.Trusted},
		"named by a channel":        {message{DM: true, User: "U2"}, "", gate.Trusted},
		"from an open channel":      {message{DM: true, User: "U3"}, "C2", gate.Trusted},
		"from a restricted channel": {message{DM: true, User: "U3"}, "C1", gate.Hidden},
		"from an unknown channel":   {message{DM: true, User: "U3"}, "", gate.Hidden},
		"external":                  {message{DM: true, User: "U3", External: true}, "C2", gate.Hidden},
		"not in a DM":               {message{Channel: "C1", User: "U3"}, "C2", gate.Hidden},
	} {
		assert.Equal(t, c.expected, a.ForwardTrustLevel(c.author, c.sourceChannel), name)
	}
	assert.Equal(t, gate.Hidden, (*gate.Access)(nil).ForwardTrustLevel(message{DM: true, User: "U1"}, "C1"))
}

func TestCircuitBreakerCountsOnlyItsOwnWindow(t *testing.T) {
	a := parseAccess(t, `{"channels": {"C1": {"allowBotIds": ["UB1"], "channelCircuitBreaker": {"count": 1, "windowMs": 1000}}}}`)
	var traffic gate.Traffic
	var reasons []gate.Reason
	for _, milliseconds := range []int64{0, 999, 1000} {
		reasons = append(reasons, a.Throttle(&traffic, message{Channel: "C1", User: "UB1", Bot: "B1"}, time.UnixMilli(milliseconds)).Reason)
	}
	assert.Equal(t, []gate.Reason{gate.ReasonListedBot, gate.ReasonCircuitBreaker, gate.ReasonListedBot}, reasons)
}

func TestCodeSnippetsRequireMinLines(t *testing.T) {
	assert.Equal(t, 5, parseAccess(t, `{"channels": {"C1": {"codeSnippets": {"minLines": 5}}}}`).Channels["C1"].CodeSnippets.MinLines)
	_, err := gate.Parse("access.json", []byte(`{"channels": {"C1": {"codeSnippets": {}}}}`))
	assert.ErrorContains(t, err, `needs "minLines"`)
}
