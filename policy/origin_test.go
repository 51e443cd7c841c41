package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

func TestRulesMatchTheAgentAndTheSchedule(t *testing.T) {
	p := parsePolicy(t, `[
		{"id": "no-jobs", "effect": "deny", "match": {"tool": "refund", "schedule": "*"}},
		{"id": "oncall", "effect": "auto_approve", "match": {"tool": "refund", "agent": " OnCall"}},
		{"id": "nightly", "effect": "auto_approve", "match": {"tool": "report", "schedule": "nightly"}},
		{"id": "coder", "effect": "deny", "match": {"tool": "refund", "agent": "coder"}},
		{"id": "late", "effect": "auto_approve", "match": {"tool": "refund", "schedule": "nightly"}}]`)
	for _, c := range [][4]string{
		{"refund", "oncall", "", "oncall"}, {"refund", "coder", "", "coder"}, {"refund", "", "", ""}, {"refund", "oncall", "nightly", "no-jobs"},
		{"report", "", "nightly", "nightly"}, {"report", "", "weekly", ""}, {"report", "", "", ""},
	} {
		assert.Equal(t, c[3], p.Decide(policy.Action{Tool: c[0], Agent: c[1], Schedule: c[2]}, nil).Rule, c)
	}
	if findings := p.Check(); assert.Len(t, findings, 1) {
		assert.Equal(t, []any{policy.Shadowed, "late", "no-jobs"}, []any{findings[0].Kind, findings[0].Rule, findings[0].By})
	}
	assert.ErrorContains(t, (&policy.Rule{ID: "r", Effect: policy.Deny, Match: policy.Match{Agent: "on call"}}).Validate(), `"on call" is not a name`)
}
