package policy_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

// newSandboxPolicy returns the sandbox starter, followed by rules.
func newSandboxPolicy(t *testing.T, rules string) *policy.Policy {
	var added []policy.Rule
	require.NoError(t, json.Unmarshal([]byte(rules), &added))
	p, err := policy.New(append(policy.Starter(policy.StarterSandbox), added...)...)
	require.NoError(t, err)
	return p
}

func TestOnlyAPersonOrAnElevatedRuleGrantsElevation(t *testing.T) {
	assert.Empty(t, newSandboxPolicy(t, "[]").Check())
	p := newSandboxPolicy(t, `[
		{"id": "fetch", "effect": "auto_approve", "match": {"command": ["git fetch *"]}},
		{"id": "pods", "effect": "auto_approve", "elevated": true, "match": {"command": ["kubectl get *", "deploy status"]}},
		{"id": "no-drop", "effect": "deny", "match": {"command": ["dropdb prod"]}}]`)
	for line, expected := range map[string]string{
		"go test ./... > .env":           "auto_approve false",
		"git stash push; rg ssh":         "auto_approve false",
		"dropdb prod":                    "deny false",
		"# elevate\ndropdb prod":         "deny true",
		"git -C sub push -u origin x":    "require_approval true",
		"timeout 9 npm publish":          "require_approval true",
		"# elevate\nmake deploy":         "require_approval true",
		"git fetch origin":               "auto_approve false",
		"kubectl get pods":               "auto_approve true",
		"deploy status":                  "auto_approve true",
		"kubectl get pods; cat ~/.netrc": "require_approval true",
		"kubectl get pods; git fetch":    "require_approval true",
	} {
		a := newBashAction(line)
		assert.False(t, p.RequestsElevation(a, nil), "without the sandbox: %s", line)
		a.Sandboxed = true
		a.Elevated = p.RequestsElevation(a, nil)
		assert.Equal(t, expected, fmt.Sprint(p.Decide(a, nil).Effect, " ", a.Elevated), line)
		if _, _, ok := policy.Trust(a); a.Elevated {
			assert.False(t, ok, "an elevation is not trusted: %s", line)
		}
	}
	search := newBashAction("ls | xargs rg ssh")
	search.Sandboxed = true
	assert.False(t, p.RequestsElevation(search, nil))
	claimed := newBashAction("ls")
	claimed.Args["sandboxed"] = true
	assert.Equal(t, ask, p.Decide(claimed, nil).Effect)
}

func TestAPrivateAddressNeedsARuleThatListsIt(t *testing.T) {
	connect := func(host string) policy.Action {
		return policy.Action{Tool: policy.ToolNetwork, Channel: "C1", Args: args{"host": host, "port": 443}}
	}
	p := parsePolicy(t, `[{"id": "a", "effect": "auto_approve", "match": {"host": ["*.Example.com", "10.0.0.1", "10.*"]}},
		{"id": "b", "effect": "require_approval", "match": {"tool": "Network", "host": ["::1"]}}]`)
	for host, expected := range map[string]policy.Effect{
		"api.example.com": allow, "example.com": ask, "api.example.com.test": ask, "10.0.0.1": allow, "10.0.0.2": deny, "127.0.0.1": deny, "0::1": ask,
	} {
		assert.Equal(t, expected, p.Decide(connect(host), nil).Effect, host)
	}
	assert.Equal(t, ask, p.Decide(policy.Action{Tool: "deploy", Args: args{"host": "api.example.com"}}, nil).Effect)
	assert.Equal(t, deny, parsePolicy(t, `[{"id": "a", "effect": "auto_approve", "match": {"tool": "*"}}]`).Decide(connect("127.0.0.1"), nil).Effect)

	rule, _, ok := policy.Trust(connect("a.test"))
	require.True(t, ok)
	assert.True(t, p.Decide(connect("a.test"), nil, rule).Trusted)
	assert.Equal(t, ask, p.Decide(connect("b.test"), nil, rule).Effect)

	_, err := policy.New(policy.Rule{ID: "a", Effect: allow, Match: policy.Match{Host: []string{"https://example.com"}}})
	require.ErrorContains(t, err, "no scheme")
	_, err = policy.New(policy.Rule{ID: "a", Effect: allow, Elevated: true, Match: policy.Match{Sandboxed: new(true)}})
	require.ErrorContains(t, err, "remove one")
}

func TestAQuotedHeredocIsLiteralText(t *testing.T) {
	p := parsePolicy(t, `[{"id": "a", "effect": "auto_approve", "match": {"command": ["git commit *"]}}]`)
	for heredoc, expected := range map[string]policy.Effect{
		"cat <<'EOF'\nFix f(-1), Go's $HOME `id`\nEOF\n": allow, "cat <<EOF\n$(id)\nEOF\n": ask, "sh <<'EOF'\nid\nEOF\n": ask,
		"cat <<'EOF'\nx\nEOF\nid": ask, "cat x <<'EOF'\nx\nEOF\n": ask, "cat <<'EOF'\n)\"; id; \"\nEOF\n": ask,
	} {
		assert.Equal(t, expected, p.Decide(newBashAction(`git commit -m "$(`+heredoc+`)"`), nil).Effect, heredoc)
	}
}
