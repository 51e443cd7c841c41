package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

func TestRulesForAProjectApplyToItsClone(t *testing.T) {
	p, err := policy.New(
		policy.Rule{ID: "deploy", Effect: policy.Deny, Reason: "frozen", Match: policy.Match{PathPrefix: "/src/app/deploy"}},
		policy.Rule{ID: "docs", Effect: policy.AutoApprove, Match: policy.Match{Tool: "Write", PathPrefix: "/src/app/docs"}},
		policy.Rule{ID: "all", Effect: policy.AutoApprove, Match: policy.Match{Tool: "Read", PathPrefix: "/src"}},
		policy.Rule{ID: "make", Effect: policy.AutoApprove, Match: policy.Match{Command: []string{"make"}, Dir: "/src/app"}})
	require.NoError(t, err)
	for _, c := range []struct{ tool, argument, value, expectedRule string }{
		{"Write", "file_path", "/clones/1/deploy/x", "deploy"},
		{"Bash", "command", "rm deploy/x", "deploy"},
		{"Write", "file_path", "docs/x", "docs"},
		{"Read", "file_path", "x", "all"},
		{"Bash", "command", "make", "make"},
		{"Write", "file_path", "/clones/12/docs/x", ""},
	} {
		action := policy.Action{Tool: c.tool, Args: map[string]any{c.argument: c.value}, Dir: "/clones/1"}
		assert.False(t, p.Decide(action, nil).Matched, c.value)
		action.Clone, action.Project = "/clones/1", "/src/app"
		assert.Equal(t, c.expectedRule, p.Decide(action, nil).Rule, c.value)
	}
}
