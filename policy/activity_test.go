package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

func TestMinActivityIsValidatedAtItsLimits(t *testing.T) {
	for activity, isValid := range map[policy.MinActivity]bool{
		{Calls: 1, WindowMs: 1000}: true, {Calls: 100_000, WindowMs: 86_400_000}: true,
		{Calls: 0, WindowMs: 1000}: false, {Calls: 100_001, WindowMs: 1000}: false, {Calls: 1, WindowMs: 999}: false, {Calls: 1, WindowMs: 86_400_001}: false,
	} {
		_, err := policy.New(policy.Rule{ID: "r", Effect: deny, Match: policy.Match{MinActivity: &activity}})
		assert.Equal(t, isValid, err == nil, activity)
	}
}

func TestUnknownActivityNeverApprovesAndMayRestrict(t *testing.T) {
	for _, c := range []struct {
		effect      policy.Effect
		activityMet map[string]bool
		expected    string
	}{
		{allow, map[string]bool{"r": true}, "yes "}, {allow, map[string]bool{"r": false}, "no minActivity"}, {allow, nil, "no minActivity"},
		{deny, map[string]bool{"r": true}, "yes "}, {deny, map[string]bool{"r": false}, "no minActivity"}, {deny, nil, "maybe minActivity"},
	} {
		p := parsePolicy(t, `[{"id": "r", "effect": "`+string(c.effect)+`", "match": {"minActivity": {"calls": 2, "windowMs": 1000}}}]`)
		tried := p.Explain(policy.Action{Tool: "a", ActivityMet: c.activityMet}, nil).Parts[0].Tried[0]
		assert.Equal(t, c.expected, tried.Result+" "+tried.Field, c)
	}
}

func TestActivityRulesCountTheRequestsThatTheyMatch(t *testing.T) {
	const activity = `"minActivity": {"calls": 2, "windowMs": 1000}`
	p := parsePolicy(t, `[
		{"id": "plain", "effect": "deny", "match": {"tool": "a"}},
		{"id": "any", "effect": "deny", "match": {`+activity+`}},
		{"id": "a", "effect": "deny", "match": {"tool": "a*", "channel": "C1", `+activity+`}},
		{"id": "reply", "effect": "deny", "match": {"tool": "reply", `+activity+`}}]`)
	for _, c := range []struct {
		tool, channel string
		expected      map[string]bool
	}{
		{"ab", "C1", map[string]bool{"any": true, "a": true, "reply": false}},
		{"ab", "C2", map[string]bool{"any": true, "reply": false}},
		{"reply", "C1", map[string]bool{"any": false, "a": false, "reply": true}},
	} {
		actual := map[string]bool{}
		for _, r := range p.ListActivityRules(policy.Action{Tool: c.tool, Channel: c.channel}) {
			actual[r.ID] = r.CountsAction
		}
		assert.Equal(t, c.expected, actual, c)
	}
}
