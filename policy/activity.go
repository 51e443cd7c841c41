package policy

import (
	"errors"
	"slices"
)

// MinActivity is met once the action's channel has had Calls earlier requests in the last WindowMs
// milliseconds, whatever their outcome. If the rule has a Tool, only the requests that match it count.
type MinActivity struct {
	Calls    int   `json:"calls" range:"1 100000"`
	WindowMs int64 `json:"windowMs" range:"1000 86400000"`
}

func (m *MinActivity) validateFields() error {
	if m != nil && (m.Calls < 1 || m.Calls > 100_000 || m.WindowMs < 1000 || m.WindowMs > 86_400_000) {
		return errors.New(`minActivity needs "calls" from 1 to 100000 and "windowMs" from 1000 to 86400000`)
	}
	return nil
}

// An ActivityRule is a rule with a [MinActivity], for the caller that counts requests.
type ActivityRule struct {
	MinActivity
	// ID is the key in [Action.ActivityMet]. Tool is the rule's pattern, or "".
	ID, Tool string
	// CountsAction reports whether the action counts as a request for this rule.
	CountsAction bool
}

// ListActivityRules returns the rules whose counts the caller must read, and update for a, to set
// a.ActivityMet. The policy stores no counts.
func (p *Policy) ListActivityRules(a Action) (rules []ActivityRule) {
	for _, r := range p.orEmpty().activityRules {
		if r.Match.Channel == "" || r.Match.Channel == a.Channel {
			counts := (len(r.tools) == 0 || r.matchTool(a.Tool)) && (!r.requiresExactName(a.Tool) || slices.ContainsFunc(r.tools, func(name string) bool { return r.equalNames(name, a.Tool) }))
			rules = append(rules, ActivityRule{*r.Match.MinActivity, r.ID, r.Match.Tool, counts})
		}
	}
	return rules
}

func (r *rule) matchActivity(q *parsedAction) matchResult {
	if r.Match.MinActivity == nil {
		return yes
	}
	isMet, isKnown := q.ActivityMet[r.ID]
	if !isKnown && r.strict {
		return maybe
	}
	return toMatchResult(isMet)
}
