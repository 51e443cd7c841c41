package policy

import (
	"cmp"
	"slices"
	"time"
)

// DefaultExpiry is how long a request for approval stays open unless its rule
// says otherwise.
const DefaultExpiry = 24 * time.Hour

// Decision is the result of evaluating a policy for an action.
type Decision struct {
	Effect Effect `json:"effect"`
	// Matched means that a rule matched or may match. If it is false, Effect is RequireApproval,
	// and only then may "Trust here" be offered.
	Matched bool   `json:"matched"`
	Rule    string `json:"rule,omitempty"`
	Tier    Tier   `json:"tier,omitempty"`
	Line    int    `json:"line,omitempty"`
	// Reason is shown to users. Report only the effect to the agent.
	Reason string `json:"reason"`
	// Policy is the digest of the policy that decided.
	Policy string `json:"policy"`
	// Trusted means that a temporary rule approved the action.
	Trusted bool `json:"trusted,omitempty"`

	// The rest is set for RequireApproval.

	Approvers    int      `json:"approvers,omitempty"`
	ApproveBy    []string `json:"approveBy,omitempty"` // empty means the owners
	BarRequester bool     `json:"barRequester,omitempty"`
	// Also lists further quorums that must all be met, when parts of the action require different
	// approvers.
	Also   []Quorum      `json:"also,omitempty"`
	Expiry time.Duration `json:"expiry,omitempty"`
	// Remember is how long an approval also covers later actions in the thread
	// whose decisions name the same Rule and have a Remember themselves.
	Remember time.Duration `json:"remember,omitempty"`
}

// Quorum is a number of different people who must allow.
type Quorum struct {
	Approvers    int      `json:"approvers"`
	ApproveBy    []string `json:"approveBy,omitempty"` // empty means the owners
	BarRequester bool     `json:"barRequester,omitempty"`
}

// Quorums returns every quorum that the decision asks for.
func (d Decision) Quorums() []Quorum {
	return append([]Quorum{{max(d.Approvers, 1), d.ApproveBy, d.BarRequester}}, d.Also...)
}

// MergeDecisions returns the decision on an action to which both first and second apply. It has the stricter
// effect. If both require approval, it has every quorum of both, the shorter Expiry and no Remember, and it names
// the rule of first unless only second is Matched.
func MergeDecisions(first, second Decision) Decision {
	switch {
	case first.Effect == Deny || second.Effect == AutoApprove:
		return first
	case second.Effect == Deny || first.Effect == AutoApprove:
		return second
	case !first.Matched:
		first, second = second, first
	}
	first.Approvers, first.Expiry = max(first.Approvers, 1), cmp.Or(first.Expiry, DefaultExpiry)
	first.Also, first.Remember = slices.Clone(first.Also), 0
	for _, quorum := range second.Quorums() {
		first.addQuorum(&Rule{Effect: RequireApproval, Approvers: quorum.Approvers, ApproveBy: quorum.ApproveBy,
			BarRequester: quorum.BarRequester, ExpiryMs: second.Expiry.Milliseconds()})
	}
	return first
}

// Decide evaluates the policy for a. A nil resolve follows no symbolic links. The temporary rules,
// from [Trust], approve only parts that no rule of the policy matches or may match.
func (p *Policy) Decide(a Action, resolve Resolver, temporary ...Rule) Decision {
	p = p.orEmpty()
	q := parseAction(&a, resolve)
	defer q.returnToPool()
	x := p.getIndex(resolve)
	return x.decideAction(q, p.digest, temporary, x.searchRules)
}

func (x *index) decideAction(q *parsedAction, digest string, temporary []Rule, search func(*parsedAction, *part)) Decision {
	d := Decision{Policy: digest}
	var approved, approvalRule *rule
	trusted, unmatched, single := false, false, true
	for i := range q.parts {
		p := &q.parts[i]
		search(q, p)
		var first *rule
		if q.matches.first < len(x.rules) {
			first = x.rules[q.matches.first].rule
		}
		if first != nil && first.Effect == Deny {
			d = Decision{Policy: digest}
			d.setRule(first, Deny, "a rule denies it")
			return d
		}
		possibleMatches := q.matches.listPossibleMatches()
		if first != nil && first.strict {
			if approvalRule == nil {
				d.setRule(first, RequireApproval, "a rule asks for approval")
			}
			single = single && (approvalRule == nil || approvalRule == first) && x.rules[q.matches.first].allowsReuse(q, p)
			approvalRule = cmp.Or(approvalRule, first)
			d.addQuorum(&first.Rule)
		}
		for _, at := range possibleMatches {
			r := x.rules[at].rule
			if !d.Matched {
				d.setRule(r, RequireApproval, "")
				d.Reason = "rule " + r.ID + " may apply, and the arguments do not determine whether it does"
			}
			d.addQuorum(&r.Rule)
			single = false
		}
		if first != nil && first.strict && first.onPaths {
			for _, r := range x.listOperandRules(q, p, search) {
				if r.isCertain && r.Effect == Deny {
					d = Decision{Policy: digest}
					d.setRule(r.rule, Deny, "a rule denies it")
					return d
				}
				d.addQuorum(&r.Rule)
				single = false
			}
		}
		switch {
		case first != nil:
			approved = cmp.Or(approved, first)
		case p.isWrapped():
		default:
			if r := findTrustRule(q, p, temporary); r != nil && len(possibleMatches) == 0 {
				approved, trusted = r, true
			} else {
				unmatched, single = true, false
			}
		}
	}
	if unmatched {
		d.addQuorum(&Rule{})
	}
	switch {
	case d.Matched && single:
		d.Remember = time.Duration(approvalRule.TTLMs) * time.Millisecond
	case d.Matched:
	case unmatched && q.isPrivateHost:
		d = Decision{Effect: Deny, Policy: digest, Reason: `the address is not public, and no rule lists it under "host"`}
	case unmatched && q.Elevated:
		d.Effect, d.Reason = RequireApproval, "it needs access outside the sandbox"
	case unmatched:
		d.Effect, d.Reason = RequireApproval, "no rule matches"
	default:
		d.setRule(approved, AutoApprove, "a rule approves it")
		d.Trusted = trusted
	}
	return d
}

// An operandRule is a restricting rule on paths that matches, or may match, one operand of a command.
type operandRule struct {
	*rule
	isCertain bool
}

// listOperandRules evaluates each path of p separately, because the rule that matched p may have matched only one of
// them. It returns the restricting rules on paths that follow that rule, and overwrites q.matches.
func (x *index) listOperandRules(q *parsedAction, p *part, search func(*parsedAction, *part)) (rules []operandRule) {
	const maxSeparatePaths = 256
	paths := q.resolvePaths(p)
	if len(paths) < 2 {
		return nil
	}
	operand := *p
	operand.firstUntriedRule = q.matches.first + 1
	if len(paths) > maxSeparatePaths { // every rule on paths may match an unknown path
		paths = []resolvedPath{{written: unknownDir, actual: unknownDir, unknown: true, speculative: true}}
	}
	for i := range paths {
		operand.paths, operand.hasUnknownPath = paths[i:i+1], paths[i].unknown
		search(q, &operand)
		rules = append(rules, x.listUntriedRestrictions(q, &operand)...)
	}
	return rules
}

// listUntriedRestrictions returns the restricting rules on paths in q.matches, from operand.firstUntriedRule on.
func (x *index) listUntriedRestrictions(q *parsedAction, operand *part) (rules []operandRule) {
	for _, i := range slices.Concat(q.matches.listPossibleMatches(), []int{q.matches.first}) {
		if i >= operand.firstUntriedRule && i < len(x.rules) && x.rules[i].strict && x.rules[i].onPaths {
			rules = append(rules, operandRule{x.rules[i].rule, i == q.matches.first})
		}
	}
	return rules
}

// allowsReuse reports whether an earlier approval under r may cover p. Nobody reviews p in that
// case, so r must match as an auto_approve rule would.
func (r *boundRule) allowsReuse(q *parsedAction, p *part) bool {
	if r.TTLMs == 0 {
		return false
	}
	approving := *r.rule
	approving.strict = false
	result, _ := (&boundRule{rule: &approving, actual: r.actual}).matchPart(q, p)
	return result == yes
}

func (d *Decision) setRule(r *rule, effect Effect, reason string) {
	d.Effect, d.Matched, d.Rule, d.Tier, d.Line, d.Reason = effect, true, r.ID, r.Match.Tier, r.Line, cmp.Or(r.Reason, reason)
}

// addQuorum adds the quorum of r. The default is one owner.
func (d *Decision) addQuorum(r *Rule) {
	expiry := cmp.Or(time.Duration(cmp.Or(r.ExpiryMs, r.TTLMs))*time.Millisecond, DefaultExpiry)
	n := max(r.Approvers, 1)
	if d.Approvers == 0 {
		d.Approvers, d.ApproveBy, d.BarRequester, d.Expiry = n, r.ApproveBy, r.BarRequester, expiry
		return
	}
	if r.Effect == RequireApproval {
		d.Expiry = min(d.Expiry, expiry)
	}
	if slices.Equal(d.ApproveBy, r.ApproveBy) {
		d.Approvers, d.BarRequester = max(d.Approvers, n), d.BarRequester || r.BarRequester
		return
	}
	for i := range d.Also {
		if also := &d.Also[i]; slices.Equal(also.ApproveBy, r.ApproveBy) {
			also.Approvers, also.BarRequester = max(also.Approvers, n), also.BarRequester || r.BarRequester
			return
		}
	}
	d.Also = append(d.Also, Quorum{n, r.ApproveBy, r.BarRequester})
}
