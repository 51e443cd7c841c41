package policy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

func TestCheckComparesAnApprovalWithALaterDenyInEveryField(t *testing.T) {
	const none, shadowed, overlap = "", policy.Shadowed, policy.Overlap
	for _, c := range []struct {
		approve, deny string
		expected      policy.FindingKind
	}{
		{`"tool": "a"`, `"tool": "a"`, shadowed},
		{`"tool": "a"`, `"channel": "C01"`, overlap},
		{`"tool": "a", "channel": "C01"`, `"tool": "a", "channel": "C01"`, shadowed},
		{`"tool": "a", "channel": "C01"`, `"tool": "a", "channel": "C02"`, none},
		{`"tool": "a", "thread_ts": "1.1"`, `"tool": "a", "thread_ts": "1.2"`, none},
		{`"tool": "a", "dir": "/a"`, `"tool": "a", "dir": "/b"`, none},
		{`"tool": "a", "actor": "session_owner"`, `"tool": "a", "actor": "claude_process"`, none},
		{`"tool": "a", "user": ["U01"]`, `"tool": "a", "user": ["U02"]`, none},
		{`"tool": "a*", "dir": "/a"`, `"tool": "ab", "dir": "/a", "user": ["U01"]`, shadowed},
		{`"tool": "a*", "dir": "/a", "user": ["U01"]`, `"tool": "ab", "dir": "/a"`, overlap},
		{`"tool": "ab", "user": ["U01"]`, `"tool": "a*", "dir": "/a"`, overlap},
		{`"tool": "a", "argEquals": {"x": 1}`, `"tool": "a", "argEquals": {"x": 2}`, none},
		{`"tool": "a", "argEquals": {"x": null}`, `"tool": "a", "argEquals": {"y": 2}`, overlap},
		{`"tool": "a", "argEquals": {"x": 1}, "dir": "/a"`, `"tool": "a", "argEquals": {"x": 1}, "user": ["U01"]`, overlap},
		{`"tool": "a", "argEquals": {"x": 1}, "exactArgs": true`, `"tool": "a", "argEquals": {"x": 1}`, none},
		{`"tool": "a", "argEquals": {"x": 1}, "exactArgs": true`, `"tool": "a", "argEquals": {"x": 1, "y": 1}, "exactArgs": true`, overlap},
		{`"pathPrefix": "/a"`, `"pathPrefix": "/b"`, none},
		{`"pathPrefix": "/a"`, `"pathPrefix": "/a/b"`, shadowed},
		{`"pathPrefix": "/a", "user": ["U01"]`, `"pathPrefix": "/a/b"`, overlap},
		{`"pathPrefix": "."`, `"pathPrefix": "/b"`, none},
		{`"pathPrefix": "."`, `"pathPrefix": "../b"`, none},
		{`"pathPrefix": "."`, `"fileName": "*.pem"`, overlap},
		{`"fileName": "*.md"`, `"fileName": "*.pem"`, none},
		{`"fileName": "*.md"`, `"pathPrefix": "/a"`, overlap},
		{`"pathPrefix": "/a"`, `"command": "rm *", "pathPrefix": "/a"`, none},
		{`"command": "rm *", "pathPrefix": "/a"`, `"command": "rm -r *", "pathPrefix": "/a"`, shadowed},
		{`"command": "ls *"`, `"command": "rm *"`, none},
		{`"command": "ls *"`, `"pathPrefix": "/a"`, overlap},
		{`"command": "ls"`, `"pathPrefix": "/a"`, none},
		{`"command": "ls"`, `"tool": "a"`, none},
		{`"command": "ls"`, `"tool": "Bash", "user": ["U01"]`, overlap},
		{`"tool": "Bash", "user": ["U01"]`, `"command": "rm *"`, overlap},
		{`"user": ["U01"]`, `"command": "rm *"`, overlap},
		{`"tool": "post"`, `"tool": "post", "channel": "C01"`, shadowed},
		{`"tool": "a", "sandboxed": true`, `"tool": "a", "sandboxed": true`, shadowed},
		{`"tool": "a", "sandboxed": true`, `"tool": "a", "sandboxed": false`, none},
		{`"tool": "a", "sandboxed": true, "dir": "/a"`, `"tool": "a", "sandboxed": true, "user": ["U01"]`, overlap},
		{`"tool": "a", "sandboxed": true`, `"tool": "a", "user": ["U01"]`, overlap},
		{`"tool": "a", "user": ["U01"]`, `"tool": "a", "user": ["U01"]`, shadowed},
		{`"tool": "a", "agent": "x"`, `"tool": "a", "agent": "y"`, none},
		{`"tool": "a", "agent": "x"`, `"tool": "a", "schedule": "y"`, overlap},
		{`"tool": "a", "schedule": "x"`, `"tool": "a", "agent": "y"`, overlap},
		{`"tool": "a", "schedule": "x"`, `"tool": "a", "schedule": "y"`, none},
		{`"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, `"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, shadowed},
		{`"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, `"tool": "a", "minActivity": {"calls": 3, "windowMs": 1000}`, shadowed},
		{`"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, `"tool": "a", "minActivity": {"calls": 1, "windowMs": 1000}`, overlap},
		{`"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, `"tool": "a", "minActivity": {"calls": 3, "windowMs": 3000}`, overlap},
		{`"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, `"tool": "a", "dir": "/a"`, overlap},
		{`"tool": "a*", "minActivity": {"calls": 2, "windowMs": 2000}`, `"tool": "a", "minActivity": {"calls": 2, "windowMs": 2000}`, overlap},
		{`"host": "*.a.test"`, `"host": "x.a.test"`, shadowed},
		{`"host": "a.test"`, `"host": "b.test"`, none},
		{`"host": "a.test"`, `"user": ["U01"]`, overlap},
		{`"user": ["U01"]`, `"host": "a.test"`, overlap},
		{`"host": "a.test"`, `"pathPrefix": "/a"`, none},
		{`"host": "a.test"`, `"command": "rm *"`, none},
		{`"pathPrefix": "/a"`, `"host": "a.test"`, none},
		{`"command": "ls"`, `"host": "a.test"`, none},
		{`"args": {"x": {"glob": "a*"}}`, `"args": {"x": {"glob": "a*"}}`, shadowed},
		{`"args": {"x": {"glob": "a*"}}`, `"args": {"x": {"glob": "*b"}}`, overlap},
		{`"args": {"x": {"glob": "a*"}}`, `"args": {"y": {"glob": "a*"}}`, overlap},
		{`"args": {"x": {"gt": 1}}`, `"args": {"x": {"gt": 2}}`, shadowed},
		{`"args": {"x": {"lt": 2}}`, `"args": {"x": {"lt": 1}}`, shadowed},
		{`"args": {"x": {"gt": 1}}`, `"args": {"x": {"lt": 2}}`, overlap},
		{`"args": {"x": {"gt": 2}}`, `"args": {"x": {"lt": 1}}`, none},
		{`"args": {"x": {"gte": 1}}`, `"args": {"x": {"lte": 1}}`, overlap},
		{`"pathPrefix": "."`, `"pathPrefix": "a"`, shadowed},
	} {
		var actualValue policy.FindingKind
		for _, f := range parsePolicy(t, fmt.Sprintf(`[{"id": "first", "effect": "auto_approve", "match": {%s}}, {"id": "second", "effect": "deny", "match": {%s}}]`, c.approve, c.deny)).Check() {
			if f.Rule == "second" {
				actualValue = f.Kind
			}
		}
		assert.Equal(t, c.expected, actualValue, "%s, then %s", c.approve, c.deny)
	}
}

func TestCheckNamesTheEarlierRulesLineAndTier(t *testing.T) {
	findings := parsePolicy(t, `[{"id": "narrow", "effect": "deny", "match": {"tool": "ab"}},
		{"id": "wide", "effect": "deny", "match": {"tool": "a*", "tier": "admin"}}]`).Check()
	require.Len(t, findings, 1)
	assert.Equal(t, `rule "narrow" is never reached: "wide" on line 2 (tier admin) matches all that it does, and comes first`, findings[0].Message)
}

func TestCheckKnowsWhichApprovalsAreBroad(t *testing.T) {
	for match, broad := range map[string]bool{
		`"command": "git *"`: true, `"command": "g* status"`: true, `"command": "timeout 5 *"`: true, `"pathPrefix": "~"`: true,
		`"tool": "Write"`: true, `"tool": "*"`: true,
		`"command": "git log *"`: false, `"command": "ls *", "pathPrefix": "/"`: false, `"tool": "Read"`: false,
	} {
		assert.Equal(t, broad, len(parsePolicy(t, `[{"id": "r", "effect": "auto_approve", "match": {`+match+`}}]`).Check()) == 1, match)
	}
}

func TestCheckQuorumsFlagsTooFewApprovers(t *testing.T) {
	for fields, expectedCount := range map[string]int{
		`"approvers": 2`: 0, `"approvers": 3`: 1,
		`"approvers": 3, "approveBy": ["S01", "U01"]`:       0,
		`"approvers": 2, "approveBy": ["U01", "requester"]`: 0,
		`"approvers": 5, "approveBy": ["S01"]`:              0,
	} {
		p := parsePolicy(t, `[{"id": "r", "effect": "require_approval", "match": {"tool": "x"}, `+fields+`}]`)
		assert.Len(t, p.CheckQuorums(2), expectedCount, fields)
		assert.Empty(t, p.CheckQuorums(0), "the owner count is unknown")
	}
}

func TestCheckOrdersFindingsByLine(t *testing.T) {
	var ids []string
	for _, f := range parsePolicy(t, `[{"id": "first", "effect": "auto_approve", "match": {"tool": "Write"}},
		{"id": "second", "effect": "auto_approve", "match": {"tool": "Bash", "tier": "admin"}}]`).Check() {
		ids = append(ids, f.Rule)
	}
	assert.Equal(t, []string{"first", "second"}, ids)

	p, err := policy.New(policy.Rule{ID: "a", Effect: deny, Match: policy.Match{Tool: "x"}}, policy.Rule{ID: "b", Effect: deny, Match: policy.Match{Tool: "x"}})
	require.NoError(t, err)
	assert.Equal(t, `rule "b" has the same effect and match as "a"; remove one`, p.Check()[0].Message)
}
