package policy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

func Example() {
	p, err := policy.Parse("access.json", []byte(`{"policy": [
		{"id": "no-rm", "effect": "deny", "match": {"command": "rm *"}},
		{"id": "tests", "effect": "auto_approve", "match": {"command": ["go test *", "tail"]}}
	]}`))
	if err != nil {
		panic(err)
	}
	for _, line := range []string{"go test ./... 2>&1 | tail", "go test; rm -rf ~", "go test > log"} {
		d := p.Decide(policy.Action{Tool: "Bash", Args: map[string]any{"command": line}}, policy.ResolveLinks)
		fmt.Printf("%s: %s\n", d.Effect, d.Reason)
	}
	// Output:
	// auto_approve: a rule approves it
	// deny: a rule denies it
	// require_approval: no rule matches
}

func TestInvalidRuleErrorIncludesRemediation(t *testing.T) {
	match := func(m string) string { return `[{"id": "r", "effect": "deny", "match": {` + m + `}}]` }
	hasApprovalFields := func(more string) string {
		return `[{"id": "r", "effect": "require_approval", "match": {"tool": "x"}, ` + more + `}]`
	}
	for text, expected := range map[string]string{
		match(`"pathPrefx": "/"`):             `rules.json:1:42: unknown key "pathPrefx"; did you mean "pathPrefix"?`,
		match(`"tier": "admin"`):              `"match" is empty`,
		match(`"tool": ""`):                   "this is empty",
		match(`"command": []`):                "this is empty",
		match(`"tool": null`):                 "found null",
		match(`"tool": "Bash(ls)"`):           "arguments go under command",
		match(`"command": "a | b"`):           "one plain command",
		match(`"command": "A=b c"`):           "one plain command",
		match(`"command": "git\u00a0push"`):   "copied from a document",
		match(`"command": "rm –rf *"`):        "copied from a document",
		match(`"command": "a $B"`):            "one plain command",
		match(`"pathPrefix": "/a/*"`):         "use fileName",
		match(`"pathPrefix": "$HOME"`):        "plain path",
		match(`"fileName": "a/b"`):            "use pathPrefix",
		match(`"fileName": "*.{pem,key}"`):    "no wildcard but *",
		match(`"fileName": "*.pem, *.key"`):   "no wildcard but *",
		match(`"fileName": "id_?sa"`):         "no wildcard but *",
		match(`"pathPrefix": "/{etc,var}"`):   "plain path",
		match(`"pathPrefix": "app/[id]"`):     "",
		match(`"dir": "~/app"`):               "absolute directory",
		match(`"command": "git {push,rm} *"`): "not expanded",
		match(`"command": "jq '{a,b}'"`):      "",
		match(`"channel": "#ops"`):            "is a name",
		match(`"command": "git log:*"`):       `write "git log *"`,
		match(`"command": "npm run test:*"`):  "",

		hasApprovalFields(`"approvers": 11`):                                "from 1 to 10",
		hasApprovalFields(`"ttlMs": 86400001`):                              "from 1 to 86400000",
		hasApprovalFields(`"approvers": 2, "approveBy": "U1"`):              "names only 1",
		hasApprovalFields(`"barRequester": true, "approveBy": "requester"`): "contradicts",

		hasApprovalFields(`"priority": 1}, {"id": "r", "effect": "deny", "match": {"tool": "y"}`): "two rules have the id",

		`[{"id": "r", "effect": "deny", "ttlMs": 1}]`: "go only with",
		`[{"id": "r"}]`:                `needs an "effect"`,
		`[{}]`:                         `needs an "id"`,
		`{"polcy": []}`:                `did you mean "policy"`,
		`{"policy": [], "policy": []}`: "duplicate key",
		`{"effect": "deny"}`:           "put it in a list",
		`{"version": 2}`:               "update Postern",
	} {
		if _, err := policy.Parse("rules.json", []byte(text)); expected == "" {
			assert.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, expected, text)
		}
	}
}

func TestThePolicysDigestFollowsTheRulesNotTheLayout(t *testing.T) {
	digest := parsePolicy(t, `[{"id":"r","effect":"deny","match":{"tool":"x"}}]`).Digest()
	assert.Equal(t, digest, parsePolicy(t, "\ufeff// note\r\n"+`{"policy": [{"match": {"tool": " x "}, "effect": "Deny", "id": "r"},]}`).Digest())
	assert.NotEqual(t, digest, parsePolicy(t, `[{"id":"r","effect":"deny","match":{"tool":"y"}}]`).Digest())
}

func TestCheckReportsEachFindingKind(t *testing.T) {
	for _, c := range []struct {
		approves string
		effect   policy.Effect
		then     string
		expected string
	}{
		{`"tool": "x"`, allow, `"tool": "x"`, "duplicate:2"},
		{`"tool": "x*"`, deny, `"tool": "xy", "channel": "C1"`, "shadowed:2"},
		{`"pathPrefix": "/a"`, deny, `"pathPrefix": "/a/b"`, "shadowed:2"},
		{`"command": "git log *"`, deny, `"command": "git log -p"`, "shadowed:2"},
		{`"argEquals": {"a": 1}`, deny, `"argEquals": {"a": 1, "b": 2}`, "shadowed:2"},
		{`"tool": "x", "channel": "C1"`, deny, `"tool": "x", "user": "U1"`, "overlap:2"},
		{`"pathPrefix": "/a/b", "tier": "admin"`, deny, `"pathPrefix": "/a"`, "overlap:2"},
		{`"pathPrefix": "/a/b"`, deny, `"pathPrefix": "/a"`, ""},
		{`"pathPrefix": "/a"`, deny, `"pathPrefix": "/ab"`, ""},
		{`"argEquals": {"a": 1}`, deny, `"argEquals": {"a": 2}`, ""},
		{`"tool": "x", "channel": "C1"`, deny, `"channel": "C2"`, ""},
		{`"command": "sh -c *"`, deny, `"tool": "x"`, "broad:1"},
		{`"tool": "Bash"`, deny, `"tool": "x"`, "broad:1"},
		{`"tool": "Edit"`, deny, `"tool": "x"`, "broad:1"},
		{`"pathPrefix": "/"`, allow, `"channel": "C1"`, "broad:1broad:2"},
	} {
		actualValue := ""
		for _, f := range parsePolicy(t, fmt.Sprintf(`[{"id": "a", "effect": "auto_approve", "match": {%s}},
			{"id": "b", "effect": %q, "match": {%s}}]`, c.approves, c.effect, c.then)).Check() {
			actualValue += fmt.Sprint(f.Kind, ":", f.Line)
		}
		assert.Equal(t, c.expected, actualValue, c)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(allowAllExceptRules, "sudo rm -rf $(ls) > x")
	f.Add(`[{"id":"a","effect":"deny","match":{"command":"* 'a b' *","fileName":"*.x"}}]`, "cd x; cat <<E\n$y\nE")
	f.Fuzz(func(t *testing.T, rules, line string) {
		if p, err := policy.Parse("f", []byte(rules)); err == nil {
			p.Check()
			assert.Equal(t, p.Explain(newBashAction(line), nil).Decision, p.Decide(newBashAction(line), nil))
		}
	})
}

func FuzzALineNeverHidesTheCommandBeforeIt(f *testing.F) {
	f.Add("ls | tail")
	f.Add("'")
	p := parsePolicy(f, allowAllExceptRules)
	f.Fuzz(func(t *testing.T, rest string) {
		assert.NotEqual(t, allow, p.Decide(newBashAction("rm -rf x\n"+rest), nil).Effect)
	})
}
