package policy

import "strings"

// Explanation is a decision with the rule evaluations that produced it.
type Explanation struct {
	Decision
	Parts []Part `json:"parts"`
}

// Part is one operation of an action, with the rules evaluated for it.
type Part struct {
	What string `json:"what"`
	// Tried lists the rules in order, up to the first that matches.
	Tried []RuleEvaluation `json:"tried"`
}

// RuleEvaluation is the result of trying one rule on one part.
type RuleEvaluation struct {
	Rule   string `json:"rule"`
	Line   int    `json:"line,omitempty"`
	Effect Effect `json:"effect"`
	Result string `json:"result"`          // "yes", "no" or "maybe"
	Field  string `json:"field,omitempty"` // the field that prevented "yes"
}

// Explain returns the decision of [Policy.Decide] with the result of each rule. It evaluates the
// rules in order without the index, and so is slower.
func (p *Policy) Explain(a Action, resolve Resolver, temporary ...Rule) Explanation {
	p = p.orEmpty()
	q := parseAction(&a, resolve)
	defer q.returnToPool()
	x := p.getIndex(resolve)
	var e Explanation
	e.Decision = x.decideAction(q, p.digest, temporary, func(q *parsedAction, part *part) {
		q.matches.clearMatches(len(x.rules))
		explained := Part{What: part.formatPart(q.Tool), Tried: []RuleEvaluation{}}
		for i := 0; i < q.matches.first; i++ {
			r := &x.rules[i]
			result, field := r.matchPart(q, part)
			q.matches.recordResult(i, result)
			explained.Tried = append(explained.Tried, RuleEvaluation{r.ID, r.Line, r.Effect, [...]string{"no", "maybe", "yes"}[result], field})
		}
		if part.firstUntriedRule > 0 {
			if len(x.listUntriedRestrictions(q, part)) == 0 {
				return
			}
			explained.What += " (operand " + strings.TrimPrefix(part.paths[0].actual, unknownDir+"/") + ")"
		}
		// Omit the candidate commands of a wrapper that match no rule.
		if !part.isWrapped() || q.matches.first < len(x.rules) || len(q.matches.possibleMatches) > 0 {
			e.Parts = append(e.Parts, explained)
		}
	})
	return e
}

func (p *part) formatPart(tool string) string {
	if p.step == nil {
		if len(p.paths) > 0 {
			return tool + " " + strings.TrimPrefix(p.paths[0].actual, unknownDir+"/")
		}
		return tool
	}
	words := make([]string, len(p.words))
	for i, w := range p.words {
		if words[i] = w.text; w.dynamic {
			words[i] += "…"
		}
	}
	text := strings.Join(words, " ")
	switch {
	case p.kind == stepRead:
		return "read " + text
	case p.kind == stepWrite:
		return "write " + text
	case p.kind == stepSyntax:
		return "an assignment, a loop or other shell syntax"
	case p.kind == stepUnknown:
		return "something that cannot be read from the arguments"
	case p.wrapped:
		return "may run " + text
	case p.altered:
		return "run, with variables set, " + text
	}
	return "run " + text
}
