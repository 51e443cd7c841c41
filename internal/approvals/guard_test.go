package approvals_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/policy"
)

var searchRule = policy.Rule{ID: "search", Effect: policy.AutoApprove, Match: policy.Match{Tool: "{Bash,Grep}"}}

var searchActions = []policy.Action{
	{Tool: "Bash", Args: map[string]any{"command": "grep -r x ."}},
	{Tool: "Grep", Args: map[string]any{"pattern": "x"}},
}

type decideFunc func(agent string, action policy.Action, rules ...policy.Rule) policy.Decision

// newDecideFunc decides in a project that contains .env and a.key. The agent "codex" reads with commands.
func newDecideFunc(t *testing.T) decideFunc {
	project := t.TempDir()
	for _, name := range []string{".env", "a.key"} {
		require.NoError(t, os.WriteFile(filepath.Join(project, name), nil, 0o600))
	}
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	service := approvals.New(approvals.Config{Home: dir})
	service.SetAgentAccess("codex", approvals.AgentAccess{ReadsWithCommands: true})
	return func(agent string, action policy.Action, rules ...policy.Rule) policy.Decision {
		p, err := policy.New(rules...)
		require.NoError(t, err)
		action.Dir = project
		return service.ApplyAgentChecks(t.Context(), p, agent, action, p.Decide(action, policy.ResolveLinks))
	}
}

func TestASearchNeedsEveryQuorum(t *testing.T) {
	decideAction := newDecideFunc(t)
	envRule := policy.Rule{ID: "env", Effect: policy.RequireApproval, ApproveBy: []string{"U0OPS"}, Match: policy.Match{Tool: "Read", FileName: []string{".env"}}}
	keyRule := policy.Rule{ID: "key", Effect: policy.RequireApproval, Approvers: 2, Match: policy.Match{Tool: "Read", FileName: []string{"*.key"}}}
	denyRule := policy.Rule{ID: "deny", Effect: policy.Deny, Match: keyRule.Match}
	approvalRule := policy.Rule{ID: "approval", Effect: policy.RequireApproval, ApproveBy: []string{"U0LEAD"}, TTLMs: 60000, Match: searchRule.Match}
	expected := []policy.Quorum{{Approvers: 1, ApproveBy: envRule.ApproveBy}, {Approvers: 2}}
	for _, agent := range []string{"", "codex"} {
		for _, action := range searchActions {
			assert.Equal(t, expected, decideAction(agent, action, envRule, keyRule, searchRule).Quorums())
			assert.Equal(t, expected, decideAction(agent, action, envRule, keyRule).Quorums())
			assert.Equal(t, policy.Deny, decideAction(agent, action, envRule, denyRule, searchRule).Effect)
			assert.Equal(t, policy.Deny, decideAction(agent, action, denyRule, approvalRule).Effect)
			d := decideAction(agent, action, envRule, keyRule, approvalRule)
			assert.Equal(t, append([]policy.Quorum{{Approvers: 1, ApproveBy: approvalRule.ApproveBy}}, expected...), d.Quorums())
			assert.Zero(t, d.Remember)
			assert.Contains(t, d.Reason, "it can show the content of")
		}
	}
}

func TestAppendingARestrictionKeepsEveryQuorum(t *testing.T) {
	decideAction := newDecideFunc(t)
	rapid.Check(t, func(t *rapid.T) {
		agent, action := rapid.SampledFrom([]string{"", "codex"}).Draw(t, "agent"), rapid.SampledFrom(searchActions).Draw(t, "action")
		rules := []policy.Rule{searchRule}
		before := decideAction(agent, action, rules...)
		for i := range 3 {
			rule := policy.Rule{ID: fmt.Sprint(i), Effect: policy.Deny, Match: rapid.SampledFrom([]policy.Match{
				{FileName: []string{".env"}}, {FileName: []string{"*.key"}}, {PathPrefix: "private"}, {PathPrefix: "."},
			}).Draw(t, "match")}
			rule.Match.Tool = "Read"
			if rule.Approvers = rapid.IntRange(0, 3).Draw(t, "approvers"); rule.Approvers > 0 {
				rule.Effect, rule.ApproveBy = policy.RequireApproval, rapid.SampledFrom([][]string{nil, {"S0OPS"}}).Draw(t, "approveBy")
			}
			rules = append(rules, rule)
			after := decideAction(agent, action, rules...)
			if before.Effect != policy.AutoApprove && after.Effect != policy.Deny {
				require.Equal(t, before.Effect, after.Effect)
				for _, expected := range before.Quorums() {
					require.True(t, slices.ContainsFunc(after.Quorums(), func(actual policy.Quorum) bool {
						return slices.Equal(actual.ApproveBy, expected.ApproveBy) && actual.Approvers >= expected.Approvers
					}), "%v is missing from %v", expected, after.Quorums())
				}
			}
			before = after
		}
	})
}
