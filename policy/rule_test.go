package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

func TestRulesBuiltInCodeGetTheChecksOfAFile(t *testing.T) {
	tool := policy.Match{Tool: "a"}
	for name, r := range map[string]policy.Rule{
		"approvers on a deny":    {Effect: deny, Match: tool, Approvers: 2},
		"approveBy on a deny":    {Effect: deny, Match: tool, ApproveBy: []string{"U01"}},
		"barRequester on a deny": {Effect: deny, Match: tool, BarRequester: true},
		"expiry on a deny":       {Effect: deny, Match: tool, ExpiryMs: 1},
		"fewer than none":        {Effect: ask, Match: tool, Approvers: -1},
		"eleven approvers":       {Effect: ask, Match: tool, Approvers: 11},
		"too few to approve":     {Effect: ask, Match: tool, Approvers: 2, ApproveBy: []string{"U01"}},
		"a negative expiry":      {Effect: ask, Match: tool, ExpiryMs: -1},
		"an expiry of days":      {Effect: ask, Match: tool, ExpiryMs: 1 << 30},
		"a channel's name":       {Effect: deny, Match: policy.Match{Channel: "#ops"}},
		"an unknown tier":        {Effect: deny, Match: policy.Match{Tool: "a", Tier: "top"}},
		"an empty file name":     {Effect: deny, Match: policy.Match{FileName: []string{""}}},
		"an empty command":       {Effect: deny, Match: policy.Match{Command: []string{" "}}},
		"an empty alternative":   {Effect: deny, Match: policy.Match{Tool: "{a,}"}},
	} {
		r.ID = "r"
		require.Error(t, r.Validate(), name)
	}
	for _, by := range [][]string{{"S01"}, {"U01", "U02"}, {policy.Requester, "U01"}} {
		require.NoError(t, (&policy.Rule{ID: "r", Effect: ask, Match: tool, Approvers: 2, ApproveBy: by}).Validate())
	}
}

func TestAMisnamedListOfRulesIsAnErrorNotAnEmptyPolicy(t *testing.T) {
	for _, key := range []string{"policies", "rules", "polcy"} {
		_, err := policy.Parse("access.json", []byte(`{"`+key+`": []}`))
		require.ErrorContains(t, err, "policy", key)
	}
	_, err := policy.Parse("access.json", []byte(`{"dmPolicy": "allowlist", "allowFrom": []}`))
	require.NoError(t, err)
}

func TestArgumentsAreComparedAsJSON(t *testing.T) {
	p, err := policy.New(policy.Rule{ID: "r", Effect: allow, Match: policy.Match{ArgEquals: args{"n": 1, "list": []int{}, "object": args{"k": []string{"v"}}, "none": nil}}},
		policy.Rule{ID: "bare", Effect: allow, Match: policy.Match{Tool: "bare", ExactArgs: true}})
	require.NoError(t, err)
	effect := func(name string, value any) policy.Effect {
		a := args{"n": 1.0, "list": []any{}, "object": args{"k": []any{"v"}}, "none": nil}
		if a[name] = value; value == nil {
			delete(a, name)
		}
		return p.Decide(policy.Action{Tool: "a", Args: a}, nil).Effect
	}
	assert.Equal(t, allow, effect("other", 1))
	for name, values := range map[string][]any{"n": {"1", 2}, "list": {"", []int{1}}, "object": {"", args{"k": []string{"w"}}}, "none": {nil, 0}} {
		for _, value := range values {
			assert.Equal(t, ask, effect(name, value), "%s = %v", name, value)
		}
	}
	assert.Equal(t, allow, p.Decide(policy.Action{Tool: "bare"}, nil).Effect)
	assert.Equal(t, ask, p.Decide(policy.Action{Tool: "bare", Args: args{"x": 1}}, nil).Effect)
}

func TestEveryPartsRuleCanBarTheRequester(t *testing.T) {
	p := parsePolicy(t, `[{"id": "a", "effect": "require_approval", "match": {"command": "a"}},
		{"id": "b", "effect": "require_approval", "barRequester": true, "match": {"command": "b"}},
		{"id": "c", "effect": "require_approval", "approveBy": ["S01"], "match": {"command": "c"}},
		{"id": "d", "effect": "require_approval", "approveBy": ["S01"], "barRequester": true, "match": {"command": "d"}}]`)
	for _, line := range []string{"a; b; c; d", "b; a; d; c"} {
		assert.Equal(t, []policy.Quorum{{Approvers: 1, BarRequester: true}, {Approvers: 1, ApproveBy: []string{"S01"}, BarRequester: true}},
			p.Decide(newBashAction(line), nil).Quorums(), line)
	}
	assert.Len(t, p.Decide(newBashAction("c; unmatched"), nil).Quorums(), 2, "what no rule matches needs an owner as well")
}

func TestAnApprovalIsRememberedOnlyUnderOneRule(t *testing.T) {
	p := parsePolicy(t, `[{"id": "a", "effect": "require_approval", "ttlMs": 1000, "match": {"command": "a *"}},
		{"id": "b", "effect": "require_approval", "ttlMs": 1000, "match": {"command": "b"}}]`)
	for line, remembered := range map[string]bool{"a": true, "a 1; a 2": true, "a; b": false, "b; a; b": false, "c; a": false} {
		assert.Equal(t, remembered, p.Decide(newBashAction(line), nil).Remember > 0, line)
	}
}

func TestWildcardToolDoesNotDenyOrApproveBuiltInActions(t *testing.T) {
	for effect, tools := range map[policy.Effect]map[string]bool{
		deny:  {policy.ToolReply: false, policy.ToolVerb: false, policy.ToolPost: true},
		allow: {policy.ToolPost: false, "other": true},
	} {
		p := parsePolicy(t, `[{"id": "r", "effect": "`+string(effect)+`", "match": {"tool": "*"}}]`)
		for tool, matched := range tools {
			assert.Equal(t, matched, p.Decide(policy.Action{Tool: tool}, nil).Matched, "%s %s", effect, tool)
		}
	}
	p := parsePolicy(t, `[{"id": "r", "effect": "auto_approve", "match": {"tool": "Read"}}]`)
	assert.Equal(t, ask, p.Explain(policy.Action{Tool: "read"}, nil).Effect, "only a rule that restricts ignores case")
}

func TestTrustIsOfferedOnlyWhereANarrowRuleExists(t *testing.T) {
	with := func(a policy.Action, change func(*policy.Action)) policy.Action { change(&a); return a }
	for name, a := range map[string]policy.Action{
		"no channel":             with(newBashAction("ls"), func(a *policy.Action) { a.Channel = "" }),
		"no tool":                newFileAction("", "a"),
		"a pattern as the tool":  newFileAction("mcp__*", "a"),
		"a name no rule can say": newFileAction("two words", "a"),
		"another tool's command": with(newBashAction("ls"), func(a *policy.Action) { a.Tool = "run" }),
		"paths beside the call":  with(newFileAction("move", "a"), func(a *policy.Action) { a.Paths = []string{"/etc"} }),
		"two files":              with(newFileAction("Edit", "a/1"), func(a *policy.Action) { a.Paths = []string{"b/2"} }),
		"an unknown place":       newFileAction("Read", "~/a"),
		"variables":              newBashAction("A=1 ls"),
		"the home":               newBashAction("ls ~"),
		"a find that runs":       newBashAction(`find . -exec ls \;`),
	} {
		_, _, ok := policy.Trust(a)
		assert.False(t, ok, name)
	}
	for expected, a := range map[string]policy.Action{
		"run exactly: find .":         newBashAction("find ."),
		"use Edit in ./.git/hooks/go": newFileAction("Edit", ".git/hooks/go"),
		"use Grep in ./a/b":           newFileAction("Grep", "a/b"),
	} {
		_, description, _ := policy.Trust(a)
		assert.Equal(t, expected, description)
	}
}

func TestTrustAppliesOnlyInItsDirectoryAndWhereNoRuleMayMatch(t *testing.T) {
	trust, _, ok := policy.Trust(newBashAction("rm -fr build"))
	require.True(t, ok)
	open := parsePolicy(t, `[{"id": "cd", "effect": "auto_approve", "match": {"command": "cd *"}}]`)
	assert.Equal(t, allow, open.Decide(newBashAction("rm -fr build"), nil, trust).Effect)
	assert.Equal(t, ask, open.Decide(newBashAction("cd /; rm -fr build"), nil, trust).Effect)
	elsewhere := newBashAction("rm -fr build")
	elsewhere.Args["workdir"] = "/"
	assert.Equal(t, ask, open.Decide(elsewhere, nil, trust).Effect)

	wary := parsePolicy(t, `[{"id": "rm", "effect": "deny", "match": {"command": "rm -rf *"}}]`)
	assert.Equal(t, ask, wary.Decide(newBashAction("rm -fr build"), nil, trust).Effect)
	trust.Effect = deny
	assert.Equal(t, ask, open.Decide(newBashAction("rm -fr build"), nil, trust).Effect, "a temporary rule that restricts approves nothing")
}

// A file's rules are read without the spaces at their ends, which would make this one about "a".
func TestNoTrustIsOfferedForANameThatEndsInASpace(t *testing.T) {
	_, _, ok := policy.Trust(newFileAction("Edit", "a"))
	require.True(t, ok)
	_, _, ok = policy.Trust(newFileAction("Edit", "a "))
	assert.False(t, ok)
}
