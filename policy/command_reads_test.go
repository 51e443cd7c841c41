package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

func ExamplePolicy_ApplyReadRules() {
	p, err := policy.Parse("access.json", []byte(`[
		{"id": "cat", "effect": "auto_approve", "match": {"command": "cat *"}},
		{"id": "payroll", "effect": "require_approval", "match": {"tool": "Read", "pathPrefix": "/srv/payroll"}},
	]`))
	if err != nil {
		panic(err)
	}
	action := policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": "cat payroll/2026.csv"}, Dir: "/srv"}
	d := p.Decide(action, nil)
	fmt.Println(d.Effect, d.Rule)
	d = p.ApplyReadRules(d, action, nil)
	fmt.Println(d.Effect, d.Rule)
	// Output:
	// auto_approve cat
	// require_approval payroll
}

func TestReadRulesApplyToCommands(t *testing.T) {
	p, err := policy.Parse("access.json", []byte(`[
		{"id": "tar", "effect": "require_approval", "approveBy": ["U0OPS"], "ttlMs": 120000, "match": {"command": "tar *"}},
		{"id": "rm", "effect": "deny", "match": {"command": "rm *"}},
		{"id": "look", "effect": "auto_approve", "match": {"command": ["cat *", "head"]}},
		{"id": "public", "effect": "auto_approve", "match": {"tool": "Read", "pathPrefix": "/srv/app"}},
		{"id": "payroll", "effect": "require_approval", "approvers": 2, "approveBy": ["S0HR"], "ttlMs": 60000, "match": {"tool": "Read", "pathPrefix": "/srv/payroll"}},
		{"id": "private", "effect": "deny", "match": {"tool": "{Read,Grep}", "pathPrefix": "/srv"}},
		{"id": "by-argument", "effect": "deny", "match": {"tool": "Read", "argEquals": {"file_path": "/a"}}},
		{"id": "write", "effect": "deny", "match": {"tool": "Write", "pathPrefix": "vendor"}},
		{"id": "any-read", "effect": "require_approval", "match": {"tool": "Read"}},
	]`))
	require.NoError(t, err)
	assert.Equal(t, []string{"by-argument", "any-read"}, p.ListUnappliedReadRules())
	decideCommand := func(line string) policy.Decision {
		action := policy.Action{Tool: "Bash", Args: map[string]any{"command": line}, Dir: "/srv/app"}
		return p.ApplyReadRules(p.Decide(action, nil), action, nil)
	}
	for line, expected := range map[string]string{
		"cat a": "auto_approve look", "cat vendor/a": "auto_approve look", "cat ../b": "deny private", "tar c a /srv/b": "deny private",
		"cat ../payroll/a": "require_approval payroll", "cat $FILE": "require_approval payroll", "rm ../payroll/a": "deny rm",
	} {
		d := decideCommand(line)
		assert.Equal(t, expected, fmt.Sprint(d.Effect, " ", d.Rule), line)
		assert.Equal(t, p.Digest(), d.Policy)
	}
	payrollQuorum := policy.Quorum{Approvers: 2, ApproveBy: []string{"S0HR"}}
	for line, expected := range map[string][]policy.Quorum{
		"cat ../payroll/a | head": {payrollQuorum},
		"od ../payroll/a":         {payrollQuorum, {Approvers: 1}},
		"tar c ../payroll/a":      {{Approvers: 1, ApproveBy: []string{"U0OPS"}}, payrollQuorum},
	} {
		d := decideCommand(line)
		assert.Equal(t, expected, d.Quorums(), line)
		assert.Equal(t, time.Minute, d.Expiry, line)
		assert.True(t, d.Matched, line)
		assert.Zero(t, d.Remember, line)
	}
}

func TestEveryReadRuleOfAStarterAppliesToCommands(t *testing.T) {
	for _, name := range []string{policy.StarterSandbox, policy.StarterEdit} {
		p, err := policy.New(policy.Starter(name)...)
		require.NoError(t, err)
		assert.Empty(t, p.ListUnappliedReadRules())
		for line, isMatched := range map[string]bool{"od .env": true, "make test": false} {
			action := policy.Action{Tool: "Bash", Args: map[string]any{"command": line}, Dir: "/srv/app"}
			assert.Equal(t, isMatched, p.ApplyReadRules(p.Decide(action, nil), action, nil).Matched, line)
		}
	}
}

func TestReadRulesLeaveOtherDecisionsUnchanged(t *testing.T) {
	const approvals = `{"id": "all", "effect": "auto_approve", "match": {"tool": "{Bash,Write}"}},
		{"id": "read", "effect": "auto_approve", "match": {"tool": "Read"}},
		{"id": "docs", "effect": "auto_approve", "match": {"tool": "Read", "pathPrefix": "/docs"}}`
	const restriction = `{"id": "private", "effect": "deny", "match": {"tool": "Read", "pathPrefix": "/private"}},
		{"id": "rm", "effect": "deny", "match": {"command": "rm *"}},`
	newCommand := func(line string) policy.Action {
		return policy.Action{Tool: "Bash", Args: map[string]any{"command": line}, Dir: "/srv"}
	}
	for name, test := range map[string]struct {
		rules  string
		action policy.Action
	}{
		"no restriction":       {approvals, newCommand("cat /private/a")},
		"an unrestricted path": {restriction + approvals, newCommand("cat /tmp/a | head")},
		"a denied command":     {restriction + approvals, newCommand("rm /private/a")},
		"another tool":         {restriction + approvals, policy.Action{Tool: "Write", Args: map[string]any{"file_path": "/private/a"}}},
	} {
		p, err := policy.Parse("access.json", []byte("["+test.rules+"]"))
		require.NoError(t, err)
		d := p.Decide(test.action, nil)
		assert.Equal(t, d, p.ApplyReadRules(d, test.action, nil), name)
		assert.Empty(t, p.ListUnappliedReadRules(), name)
	}
}

func TestEveryOperandKeepsItsRestriction(t *testing.T) {
	for _, tool := range []string{"Read", "Bash"} {
		p, err := policy.Parse("access.json", fmt.Appendf(nil, `[
			{"id": "private", "effect": "require_approval", "ttlMs": 60000, "match": {"tool": %[1]q, "pathPrefix": "private"}},
			{"id": "pem", "effect": "require_approval", "approvers": 2, "match": {"tool": %[1]q, "fileName": "*.pem"}},
			{"id": "keys", "effect": "deny", "match": {"tool": %[1]q, "pathPrefix": "/keys"}},
			{"id": "cat", "effect": "auto_approve", "match": {"command": "cat *"}},
		]`, tool))
		require.NoError(t, err)
		for operands, expected := range map[string]string{
			"private/a b":       "require_approval private 1",
			"private/a.pem":     "require_approval private 1",
			"private/a b.pem":   "require_approval private 2",
			"private/a $FILE":   "require_approval private 2",
			"private/a /keys/b": "deny keys 0",
			strings.Repeat("private/a ", 300) + "b.pem": "require_approval private 2",
		} {
			action := policy.Action{Tool: "Bash", Args: map[string]any{"command": "cat " + operands}, Dir: "/srv"}
			d := p.ApplyReadRules(p.Decide(action, nil), action, nil)
			assert.Equal(t, expected, fmt.Sprint(d.Effect, " ", d.Rule, " ", d.Approvers), "%s %.40s", tool, operands)
			if operands == "private/a b.pem" {
				parts := append(p.ExplainReadRules(action, nil), p.Explain(action, nil).Parts...)
				assert.Contains(t, parts[1].What, "(operand /srv/b.pem)")
				assert.Equal(t, "pem", parts[1].Tried[1].Rule)
			}
		}
	}
}

func ExampleMergeDecisions() {
	owners := policy.Decision{Effect: policy.RequireApproval, Matched: true, Approvers: 2}
	operators := policy.Decision{Effect: policy.RequireApproval, Matched: true, ApproveBy: []string{"S0OPS"}}
	fmt.Println(policy.MergeDecisions(operators, owners).Quorums())
	// Output: [{1 [S0OPS] false} {2 [] false}]
}
