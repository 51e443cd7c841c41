package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

func TestAQuotedHeredocHidesNoCommand(t *testing.T) {
	p, err := policy.New(
		policy.Rule{ID: "amend", Effect: policy.Deny, Match: policy.Match{Command: []string{"git commit --amend *"}}},
		policy.Rule{ID: "commit", Effect: policy.AutoApprove, Match: policy.Match{Command: []string{"git commit *"}}})
	require.NoError(t, err)
	wrap := func(opening, body string) string {
		return `git commit -m "$(cat <<` + opening + "\n" + body + "\nEOF\n)\""
	}
	for line, expected := range map[string]policy.Effect{
		wrap("'EOF'", "fix(parser): don't run $(rm x), `rm y` or \"$HOME\"\n\nSee (12)."): policy.AutoApprove,
		wrap(`"EOF"`, "text"):                           policy.AutoApprove,
		wrap("EOF", "$(rm x)"):                          policy.RequireApproval,
		wrap("'EOF' | sh", "rm x"):                      policy.RequireApproval,
		wrap("'EOF' secret", "text"):                    policy.RequireApproval,
		wrap("'EOF'", "a\nEOF\nrm x\ncat <<'EOF'\nb"):   policy.RequireApproval,
		wrap("'EOF'", `)"; rm x; echo "`):               policy.RequireApproval,
		wrap("'EOF'", `'(' )"; rm x; echo "`):           policy.RequireApproval,
		wrap("'EOF'", "don't") + ` -m ' )" ; rm x #'`:   policy.RequireApproval,
		wrap("'EOF'", "text") + "; rm x":                policy.RequireApproval,
		"git commit \"$(cat <<'EOF'\n--amend\nEOF\n)\"": policy.Deny,
	} {
		assert.Equal(t, expected, p.Decide(policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": line}}, nil).Effect, line)
	}
}
