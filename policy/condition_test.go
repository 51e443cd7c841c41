package policy_test

import (
	"encoding/json"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

func formatConditionRules(effect policy.Effect, conditions string) string {
	rules := fmt.Sprintf(`[{"id": "r", "effect": %q, "match": {"tool": "refund", "args": %s}}`, effect, conditions)
	if effect == deny {
		rules += `, {"id": "rest", "effect": "auto_approve", "match": {"tool": "refund"}}`
	}
	return rules + "]"
}

func TestConditionsFailClosed(t *testing.T) {
	type customer struct {
		Country string `json:"country"`
	}
	for conditions, c := range map[string]struct{ satisfying, other, undetermined []any }{
		`{"x": {"gt": 0, "lte": 1000}}`: {[]any{1000, 0.01, json.Number("1e3")}, []any{0, -1, json.Number("1000.00000000000000000001")},
			[]any{nil, "5", true, []int{5}, json.Number("1e999999999"), json.Number("0x10"), math.NaN()}},
		`{"x": {"gte": 9007199254740993, "lt": 9007199254740994}}`: {[]any{int64(9007199254740993)}, []any{int64(9007199254740992), uint64(9007199254740994)}, nil},
		`{"x": {"eq": false}}`:             {[]any{false}, []any{true}, []any{"false", 0}},
		`{"x": {"eq": 0}}`:                 {[]any{0, json.Number("0.0")}, []any{1}, []any{"0"}},
		`{"x": {"glob": "*@example.com"}}`: {[]any{"a@example.com"}, []any{"a@example.com.example.net"}, []any{1, []string{"a@example.com"}}},
		`{"x.country": {"in": ["DE", "FR"]}}`: {[]any{customer{"FR"}, args{"country": "DE"}}, []any{customer{"US"}},
			[]any{"DE", args{}, args{"country": "DE", "Country": "US"}, args{"country": "US", "COUNTRY": "DE"}}},
	} {
		approving, denying := parsePolicy(t, formatConditionRules(allow, conditions)), parsePolicy(t, formatConditionRules(deny, conditions))
		for i, values := range [][]any{c.satisfying, c.other, c.undetermined} {
			for _, value := range values {
				action := policy.Action{Tool: "refund", Args: args{"x": value}}
				assert.Equal(t, [][]policy.Effect{{allow, deny}, {ask, allow}, {ask, ask}}[i],
					[]policy.Effect{approving.Decide(action, nil).Effect, denying.Decide(action, nil).Effect}, "%s with %#v", conditions, value)
			}
		}
	}
}

func TestRestrictingConditionIgnoresCaseAndSpace(t *testing.T) {
	action := policy.Action{Tool: "refund", Args: args{"env": " PROD"}}
	for _, conditions := range []string{`{"env": {"eq": "prod"}}`, `{"env": {"glob": "pro*"}}`} {
		assert.Equal(t, deny, parsePolicy(t, formatConditionRules(deny, conditions)).Decide(action, nil).Effect)
		assert.Equal(t, ask, parsePolicy(t, formatConditionRules(allow, conditions)).Decide(action, nil).Effect)
	}
}

func TestInvalidConditionsAreRejected(t *testing.T) {
	for conditions, expected := range map[string]string{
		`{"x": {}}`: "empty", `{"x": {"lte": "10"}}`: "without quotes", `{"x": {"max": 1}}`: "max", `{"x..y": {"eq": 1}}`: "path",
		`{"x": {"gt": 5, "lte": 5}}`: "no number", `{"x": {"eq": [1]}}`: "strings, numbers", `{"x": {"eq": 1, "in": [1]}}`: "both",
		`{"x": {"glob": "a", "lt": 1}}`: "remove one", `{}`: "empty", `{"x": {"in": []}}`: "empty", `{"x": {"gt": 0, "lte": null}}`: "empty",
	} {
		_, err := policy.Parse("rules.json", []byte(formatConditionRules(allow, conditions)))
		assert.ErrorContains(t, err, expected, conditions)
	}
}

func TestCheckComparesConditions(t *testing.T) {
	for _, c := range []struct {
		first, second string
		expected      []policy.FindingKind
	}{
		{`{"lte": 100}`, `{"lt": 100}`, []policy.FindingKind{policy.Shadowed}}, {`{"in": [1, 2]}`, `{"eq": 2}`, []policy.FindingKind{policy.Shadowed}},
		{`{"lte": 100}`, `{"gte": 100}`, []policy.FindingKind{policy.Overlap}}, {`{"lte": 100}`, `{"gt": 100}`, nil}, {`{"gt": 100}`, `{"lt": 5}`, nil}, {`{"eq": 1}`, `{"eq": 2}`, nil},
	} {
		var kinds []policy.FindingKind
		for _, finding := range parsePolicy(t, `[{"id": "a", "effect": "auto_approve", "match": {"tool": "refund", "args": {"x": `+c.first+`}}},
			{"id": "b", "effect": "deny", "match": {"tool": "refund", "args": {"x": `+c.second+`}}}]`).Check() {
			kinds = append(kinds, finding.Kind)
		}
		assert.Equal(t, c.expected, kinds, "%s, then %s", c.first, c.second)
	}
}
