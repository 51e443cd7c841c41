package policy_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

func TestRuleFieldsAreValidatedAtTheirLimits(t *testing.T) {
	for expected, rules := range map[string][]policy.Rule{
		"": {{Approvers: 10}, {ExpiryMs: 86_400_000}, {Match: policy.Match{Args: map[string]policy.Condition{"x": {AtLeast: 1, AtMost: 1}}}}},
		"is a name": {
			{Match: policy.Match{Channel: "#ops"}}, {Match: policy.Match{User: []string{"@ann"}}}, {ApproveBy: []string{"@ann"}},
		},
		"unknown actor":       {{Match: policy.Match{Actor: "robot"}}},
		"unsupported type":    {{Match: policy.Match{Args: map[string]policy.Condition{"x": {Equals: t.Log}}}}},
		"argEquals":           {{Match: policy.Match{ArgEquals: args{"x": t.Log}}}},
		"plain space":         {{Match: policy.Match{Command: []string{"\u00a0ls"}}}},
		"names only 2":        {{Approvers: 3, ApproveBy: []string{"U1", "U2", "U1"}}},
		"no number is within": {{Match: policy.Match{Args: map[string]policy.Condition{"x": {AtLeast: 1, LessThan: 1}}}}},
	} {
		for _, r := range rules {
			r.ID, r.Effect, r.Match.Tool = "r", ask, "a"
			if err := r.Validate(); expected == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, expected)
			}
		}
	}
}

func TestNumberPastTheLimitsSatisfiesNoCondition(t *testing.T) {
	p := parsePolicy(t, `[{"id": "r", "effect": "auto_approve", "match": {"args": {"x": {"gt": 0}}}},
		{"id": "one", "effect": "auto_approve", "match": {"argEquals": {"x": 1}}}]`)
	for number, expected := range map[string]policy.Effect{
		"1e400": allow, "1e-400": allow, strings.Repeat("1", 400): allow, "1e401": ask, "1e-401": ask, strings.Repeat("1", 401): ask,
	} {
		assert.Equal(t, expected, p.Decide(policy.Action{Tool: "a", Args: args{"x": json.Number(number)}}, nil).Effect, number)
	}
}

func TestDecisionNamesTheFirstRuleAndKeepsEveryQuorum(t *testing.T) {
	p := parsePolicy(t, `[
		{"id": "a", "effect": "require_approval", "approveBy": ["U1"], "ttlMs": 1000, "match": {"command": "a *"}},
		{"id": "b", "effect": "require_approval", "approveBy": ["U2"], "match": {"command": "b *"}},
		{"id": "c", "effect": "require_approval", "approveBy": ["U3"], "match": {"command": "c -x"}}]`)
	for line, expected := range map[string][]string{"a": {"U1"}, "a; b; c -x": {"U1", "U2", "U3"}, "a; c $X": {"U1", "U3", ""}} {
		d := p.Decide(newBashAction(line), nil)
		var approvers []string
		for _, quorum := range d.Quorums() {
			approvers = append(approvers, strings.Join(quorum.ApproveBy, ""))
		}
		assert.Equal(t, expected, approvers, line)
		assert.Equal(t, "a", d.Rule, line)
		assert.Equal(t, time.Second, d.Expiry, line)
	}
	elevated := newBashAction("d")
	elevated.Sandboxed, elevated.Elevated = true, true
	assert.Equal(t, "it needs access outside the sandbox", p.Decide(elevated, nil).Reason)
}

// checkResults compares the result of one deny rule for the first part of each line.
func checkResults(t *testing.T, match string, resolve policy.Resolver, expected map[string][]string) {
	t.Helper()
	p := parsePolicy(t, `[{"id": "r", "effect": "deny", "match": {`+match+`}}]`)
	for result, lines := range expected {
		for _, line := range lines {
			assert.Equal(t, result, p.Explain(newBashAction(line), resolve).Parts[0].Tried[0].Result, line)
		}
	}
}

func TestDenyFindsAPathInsideAWord(t *testing.T) {
	checkResults(t, `"pathPrefix": "/etc/keys"`, nil, map[string][]string{
		"yes":   {"tool --file=/etc/keys", "/etc/keys/tool", "tool /etc/keys/$X"},
		"maybe": {"tool --dir=/etc", "tool -0z/etc/keys", "tool a,/etc/keys,b", "tool a:/etc/keys:b", "ls /etc/*.conf", "tool " + strings.Repeat("a,", 33) + "a"},
		"no":    {"tool a,/etc", "tool -a./etc/keys", "tool https://etc/keys", "tool " + strings.Repeat("a,", 32) + "a"},
	})
}

func TestDenyFollowsLinksInTheWorkingDirectoryAndBeforeDotDot(t *testing.T) {
	links := strings.NewReplacer("/srv/app/link/..", "/other", "/srv/app/keys", "/vault", "/srv/app", "/data/app")
	resolve := func(path string) (string, error) {
		if strings.Contains(path, "broken") {
			return "", assert.AnError
		}
		return links.Replace(path), nil
	}
	checkResults(t, `"pathPrefix": "/data/app/a"`, resolve, map[string][]string{"yes": {"cat link/../a"}, "maybe": {"cat broken"}, "no": {"cat link/../b"}})
	checkResults(t, `"pathPrefix": "a"`, resolve, map[string][]string{"yes": {"cat /data/app/a"}, "no": {"cat /data/app/b"}})
	checkResults(t, `"fileName": "app"`, resolve, map[string][]string{"yes": {"cat /other/app/a"}, "no": {"cat a"}})
}

func TestDenyOfASubcommandIgnoresOtherSubcommands(t *testing.T) {
	checkResults(t, `"command": "git push *"`, nil, map[string][]string{"no": {"git log $X"}, "maybe": {"git -c $X", "git A1 $X", "git '' $X"}})
	checkResults(t, `"command": "git clean -xfd"`, nil, map[string][]string{"maybe": {"git clean -d -f -x", "git clean $X"}})
}

func TestTrustCoversOneHostOrEachCommandOnce(t *testing.T) {
	for expected, a := range map[string]policy.Action{
		"connect to a.test":   {Tool: policy.ToolNetwork, Channel: "C1", Args: args{"host": "A.test", "port": 443}},
		"run exactly: ls; id": newBashAction("ls; id; ls"),
		"use Grep in .":       {Tool: "Grep", Channel: "C1", Dir: "/srv"},
		"use Grep in ./a":     {Tool: "Grep", Channel: "C1", Dir: "/srv", Args: args{"path": "a", "glob": "*.go"}},
	} {
		_, description, ok := policy.Trust(a)
		require.True(t, ok, expected)
		assert.Equal(t, expected, description)
	}
}
