package policy

import (
	"fmt"
	"slices"
	"strings"
)

// FindingKind classifies a [Finding].
type FindingKind string

// The kinds of finding.
const (
	Duplicate FindingKind = "duplicate" // an earlier rule has the same effect and match
	Shadowed  FindingKind = "shadowed"  // an earlier rule matches everything that this one does
	Broad     FindingKind = "broad"     // it approves arbitrary commands, tools or files
	// Overlap means that an earlier rule approves some of what this one
	// restricts. That may be meant, as an exception.
	Overlap FindingKind = "overlap"
)

// Finding is a probable mistake in one rule.
type Finding struct {
	Kind    FindingKind `json:"kind"`
	Rule    string      `json:"rule"`
	Line    int         `json:"line,omitempty"`
	By      string      `json:"by,omitempty"` // the earlier rule
	ByLine  int         `json:"byLine,omitempty"`
	Message string      `json:"message"`
}

// Check returns the rules that probably do not do what their author meant, by
// line. It compares rules as written, and follows no links.
func (p *Policy) Check() []Finding {
	rules, findings := p.orEmpty().rules, []Finding{}
	relations := newRelationIndex(rules)
	for i, r := range rules {
		earlier := relations.listEarlier(r, i)
		findFirst := func(isRelated func(earlier, later *rule) bool) int {
			for at := range earlier {
				if isRelated(rules[at], r) {
					return at
				}
			}
			return -1
		}
		if reason := r.explainBroadness(); reason != "" {
			findings = append(findings, Finding{Kind: Broad, Rule: r.ID, Line: r.Line, Message: fmt.Sprintf("rule %q %s", r.ID, reason)})
		}
		if at := findFirst((*rule).coversRule); at >= 0 {
			if e := rules[at]; e.Effect == r.Effect && r.coversRule(e) {
				findings = append(findings, r.newFinding(Duplicate, e, "has the same effect and match as %s; remove one"))
			} else {
				findings = append(findings, r.newFinding(Shadowed, e, "is never reached: %s matches all that it does, and comes first"))
			}
		} else if r.strict {
			if at := findFirst((*rule).overlapsRule); at >= 0 {
				findings = append(findings, r.newFinding(Overlap, rules[at], "does not hold where %s approves, which comes first"))
			}
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return a.Line - b.Line })
	return findings
}

func (r *rule) newFinding(kind FindingKind, by *rule, format string) Finding {
	other := fmt.Sprintf("%q", by.ID)
	if by.Line > 0 {
		other += fmt.Sprintf(" on line %d", by.Line)
	}
	if by.Match.Tier != r.Match.Tier {
		other += fmt.Sprintf(" (tier %s)", by.Match.Tier)
	}
	return Finding{kind, r.ID, r.Line, by.ID, by.Line, fmt.Sprintf("rule %q ", r.ID) + fmt.Sprintf(format, other)}
}

func (r *rule) explainBroadness() string {
	if r.strict || r.isConfinedOnly() {
		return ""
	}
	for i, words := range r.commands {
		kind, open := getWrapperKind(words[0]), slices.Index(words, "*")
		// A wrapper whose first wildcard follows only options can run any command.
		unnamed := open > 0 && !slices.ContainsFunc(words[1:open], func(w string) bool { return !strings.HasPrefix(w, "-") && !isNumber(w) })
		if strings.Contains(words[0], "*") || unnamed && (kind != runsNothing && kind != runsOnFiles || words[0] == "git") {
			return fmt.Sprintf("approves %q, which can run any command; name the command in full", r.Match.Command[i])
		}
	}
	switch {
	case len(r.commands) > 0:
	case r.prefix == "/" || r.prefix == "~":
		return fmt.Sprintf("approves everything under %s; name a directory", r.prefix)
	case r.onArgs:
	case len(r.tools) == 0 || slices.Contains(r.tools, "*"):
		return `approves every tool; add "tool", "command" or "pathPrefix"`
	case r.matchTool(ToolBash):
		return `approves every shell command; add "command"`
	case r.matchTool(ToolWrite) || r.matchTool("Edit"):
		return `approves writing to any file; add "pathPrefix"`
	}
	return ""
}

// coversRule reports whether r matches all that later does.
func (r *rule) coversRule(later *rule) bool {
	a, b := &r.Match, &later.Match
	wider := func(a, b string) bool { return a == "" || a == b }
	if !wider(a.Channel, b.Channel) || !wider(a.Thread, b.Thread) || !wider(a.Actor, b.Actor) || !wider(a.Dir, b.Dir) ||
		!coversName(a.Agent, b.Agent) || !coversName(a.Schedule, b.Schedule) {
		return false
	}
	if a.Sandboxed != nil && (b.Sandboxed == nil || *a.Sandboxed != *b.Sandboxed) || later.Elevated && !r.Elevated && !r.strict || !coversAll(a.Host, b.Host, matchGlob) {
		return false
	}
	if a.MinActivity != nil && (b.MinActivity == nil || a.Tool != b.Tool || a.MinActivity.Calls > b.MinActivity.Calls || a.MinActivity.WindowMs < b.MinActivity.WindowMs) {
		return false
	}
	if r.prefix != "" && !r.containsPrefix(later) || !r.strict && r.onPaths && len(r.commands) == 0 && len(later.commands) > 0 {
		return false
	}
	tools := later.tools
	if tools == nil {
		tools = []string{"*"}
	}
	for _, tool := range tools {
		if r.requiresExactName(tool) && !slices.Contains(r.tools, tool) || r.tools != nil && !r.matchTool(tool) {
			return false
		}
	}
	for name, expected := range a.ArgEquals {
		if actualValue, ok := b.ArgEquals[name]; !ok || !equalValues(expected, actualValue) {
			return false
		}
	}
	return r.coversConditions(later) && (!a.ExactArgs || b.ExactArgs && len(a.ArgEquals) == len(b.ArgEquals)) &&
		coversAll(a.User, b.User, func(a, b string) bool { return a == b }) &&
		coversAll(a.FileName, b.FileName, matchGlob) &&
		coversAll(r.commands, later.commands, coversCommand)
}

// coversAll treats an empty list as everything.
func coversAll[T any](wide, narrow []T, covers func(a, b T) bool) bool {
	for _, b := range narrow {
		if len(wide) > 0 && !slices.ContainsFunc(wide, func(a T) bool { return covers(a, b) }) {
			return false
		}
	}
	return len(wide) == 0 || len(narrow) > 0
}

func coversCommand(wide, narrow []string) bool {
	words := make([]word, 0, 8)
	for _, text := range narrow {
		words = append(words, word{text: text})
	}
	return matchWords(wide, words)
}

// containsPrefix reports whether the path prefix of other is under that of r.
func (r *rule) containsPrefix(other *rule) bool {
	return other.prefix != "" && r.relative == other.relative &&
		(isWithin(other.prefix, r.prefix) || r.prefix == "." && !isWithin(other.prefix, ".."))
}

// overlapsRule reports whether r approves some of what a later strict rule matches. An exception
// in the same tier, narrow before wide, is not reported.
func (r *rule) overlapsRule(later *rule) bool {
	if r.strict || r.Match.Tier == later.Match.Tier && later.coversRule(r) {
		return false
	}
	a, b := &r.Match, &later.Match
	intersects := func(a, b string) bool { return a == "" || b == "" || a == b }
	if !intersects(a.Channel, b.Channel) || !intersects(a.Thread, b.Thread) || !intersects(a.Actor, b.Actor) || !intersects(a.Dir, b.Dir) ||
		!coversName(a.Agent, b.Agent) && !coversName(b.Agent, a.Agent) || !coversName(a.Schedule, b.Schedule) && !coversName(b.Schedule, a.Schedule) {
		return false
	}
	if a.Sandboxed != nil && b.Sandboxed != nil && *a.Sandboxed != *b.Sandboxed || !anyIntersect(a.Host, b.Host, matchGlob) ||
		len(a.Host) > 0 && (later.onPaths || len(later.commands) > 0) || len(b.Host) > 0 && (r.onPaths || len(r.commands) > 0) {
		return false
	}
	if r.prefix != "" && later.prefix != "" && !r.containsPrefix(later) && !later.containsPrefix(r) || r.excludesConditions(later) {
		return false
	}
	for name, expected := range a.ArgEquals {
		if actualValue, ok := b.ArgEquals[name]; ok && !equalValues(expected, actualValue) {
			return false
		}
	}
	runs := len(r.commands) > 0 || !r.onPaths && (r.tools == nil || r.matchTool(ToolBash))
	freeWords := slices.ContainsFunc(a.Command, func(c string) bool { return strings.Contains(c, "*") })
	switch {
	case len(later.commands) > 0 && !runs, len(r.commands) > 0 && later.onPaths && !freeWords,
		len(r.commands) > 0 && r.tools == nil && later.tools != nil && !later.matchTool(ToolBash):
		return false
	}
	return anyIntersect(r.tools, later.tools, matchGlob) && anyIntersect(a.User, b.User, matchGlob) &&
		anyIntersect(a.FileName, b.FileName, matchGlob) && anyIntersect(r.commands, later.commands, coversCommand)
}

// anyIntersect treats an empty list as everything.
func anyIntersect[T any](as, bs []T, covers func(a, b T) bool) bool {
	return len(as) == 0 || len(bs) == 0 || slices.ContainsFunc(as, func(a T) bool {
		return slices.ContainsFunc(bs, func(b T) bool { return covers(a, b) || covers(b, a) })
	})
}
