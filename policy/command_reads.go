package policy

import "slices"

// ApplyReadRules returns the decision on action for an agent that has no read tool, and reads files with shell
// commands. d is the decision without that knowledge, as from [Policy.Decide].
//
// The rules that deny or require approval for [ToolRead] on paths are applied to the operands of the command, with
// the approvals of ToolRead on paths as their exceptions. The result is never less strict than d. If both require
// approval, it has the quorums of both. An earlier approval never covers a command that such a rule restricts.
func (p *Policy) ApplyReadRules(d Decision, action Action, resolve Resolver) Decision {
	if d.Effect == Deny || action.Tool != ToolBash {
		return d
	}
	derived := p.orEmpty().getReadRules().derived
	if derived == nil {
		return d
	}
	read := derived.Decide(action, resolve)
	read.Remember = 0
	return MergeDecisions(d, read)
}

// ExplainReadRules returns the parts of action that [Policy.ApplyReadRules] restricts, each with the rules on
// [ToolRead] that were evaluated for it.
func (p *Policy) ExplainReadRules(action Action, resolve Resolver) (parts []Part) {
	derived := p.orEmpty().getReadRules().derived
	if derived == nil || action.Tool != ToolBash {
		return nil
	}
	for _, part := range derived.Explain(action, resolve).Parts {
		if len(part.Tried) == len(derived.rules) {
			part.Tried = part.Tried[:len(part.Tried)-1] // the last derived rule is not in the policy
		}
		if slices.ContainsFunc(part.Tried, func(e RuleEvaluation) bool { return e.Effect != AutoApprove && e.Result != "no" }) {
			part.What = ToolRead + " of the paths in: " + part.What
			parts = append(parts, part)
		}
	}
	return parts
}

// ListUnappliedReadRules returns the IDs of the rules that restrict [ToolRead], and that [Policy.ApplyReadRules]
// cannot apply to a command: those without a path, or with a condition on arguments.
func (p *Policy) ListUnappliedReadRules() []string {
	return slices.Clone(p.orEmpty().getReadRules().unappliedIDs)
}

// readRules are a policy's rules on ToolRead, converted to rules on ToolBash.
type readRules struct {
	derived      *Policy // nil if none restricts; it approves whatever they do not restrict
	unappliedIDs []string
}

func (p *Policy) getReadRules() *readRules {
	p.readRulesOnce.Do(func() { p.readRules = p.deriveReadRules() })
	return &p.readRules
}

func (p *Policy) deriveReadRules() (result readRules) {
	derived := &Policy{digest: p.digest}
	addRule := func(source Rule) {
		source.Match.Tool = ToolBash
		r, err := compileRule(source)
		if err != nil {
			panic(err) // a valid rule on paths is valid for ToolBash
		}
		if derived.rules = append(derived.rules, r); r.strict {
			result.derived = derived
		}
	}
	for _, r := range p.rules {
		switch {
		case !r.matchTool(ToolRead) || r.matchTool(ToolBash):
		case r.onPaths && len(r.commands)+len(r.conditions)+len(r.Match.ArgEquals) == 0 && !r.Match.ExactArgs:
			converted := r.Rule
			if !r.strict {
				converted.Match.Command = []string{"*"}
			}
			addRule(converted)
		case r.strict:
			result.unappliedIDs = append(result.unappliedIDs, r.ID)
		}
	}
	// Without this rule, each other part of a command line would add an owner's quorum.
	addRule(Rule{ID: "unrestricted", Effect: AutoApprove, Elevated: true})
	return result
}
