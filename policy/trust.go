package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Trust returns the narrow rule for "Trust here", and a description of it for the card. The rule
// applies to the action's thread, requester and working directory. It covers identical commands,
// the same tool on one file or one subdirectory, or otherwise an identical call.
//
// For [ToolNetwork] it covers the host in the thread.
//
// ok is false if no narrow rule exists: for an elevated command, truncated arguments, a line that has expansions,
// redirections or wrappers, and any action that posts to Slack. The caller stores the rule,
// expires it, and passes it to [Policy.Decide].
func Trust(a Action) (r Rule, description string, ok bool) {
	postsToSlack := slices.Contains([]string{ToolPost, ToolReply, ToolUpload, ToolVerb, ToolSchedule}, a.Tool)
	if a.Partial || a.Elevated || a.Channel == "" || a.Tool == "" || postsToSlack || strings.ContainsAny(a.Tool, "*{") {
		return Rule{}, "", false
	}
	q := parseAction(&a, nil)
	defer q.returnToPool()
	m := Match{Tool: a.Tool, Channel: a.Channel, Thread: a.Thread, Agent: a.Agent, Dir: a.Dir}
	if a.User != "" {
		m.User = []string{a.User}
	}
	switch {
	case a.Tool == ToolBash:
		if m.Command = q.listExactCommands(); m.Command == nil {
			return Rule{}, "", false
		}
		description = "run exactly: " + strings.Join(m.Command, "; ")
	case q.host != "":
		m = Match{Tool: a.Tool, Channel: a.Channel, Thread: a.Thread, Agent: a.Agent, Host: []string{q.host}}
		description = "connect to " + q.host
	case len(q.script.steps) > 0:
		return Rule{}, "", false
	case isFileTool(a.Tool):
		if m.PathPrefix = q.findNarrowPrefix(); m.PathPrefix == "" {
			return Rule{}, "", false
		}
		description = fmt.Sprintf("use %s in %s", a.Tool, m.PathPrefix)
	case len(a.Paths) > 0:
		return Rule{}, "", false
	default:
		m.ArgEquals, m.ExactArgs = a.Args, true
		description = "call " + a.Tool + " with exactly these arguments"
	}
	sum, err := computeDigest("postern trust 1", m)
	if err != nil {
		return Rule{}, "", false
	}
	r = Rule{ID: "trust-" + sum[:8], Effect: AutoApprove, Match: m, Reason: "trusted in this thread"}
	if r.Validate() != nil {
		return Rule{}, "", false
	}
	return r, description, true
}

// listExactCommands returns a pattern for each command of a line that is nothing
// but plain commands, or nil.
func (q *parsedAction) listExactCommands() (patterns []string) {
	for i := range q.parts {
		p := &q.parts[i]
		if !p.isCommand() || p.hasUnknownInput || p.altered || p.wrapped {
			return nil
		}
		// After a cd the same words mean something else.
		if kind := getWrapperKind(p.words[0].text); kind != runsNothing && kind != runsOnFiles || len(q.dirs) > 1 {
			return nil
		}
		var words []string
		for _, w := range p.words {
			quoted, err := syntax.Quote(w.text, syntax.LangBash)
			if err != nil || strings.Contains(w.text, "*") || w.home {
				return nil
			}
			words = append(words, quoted)
		}
		if pattern := strings.Join(words, " "); !slices.Contains(patterns, pattern) {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

// findNarrowPrefix returns the subdirectory of the working directory that contains the action's
// only file, or else that file, or "".
func (q *parsedAction) findNarrowPrefix() string {
	var at *resolvedPath
	for i := range q.parts {
		p := &q.parts[i]
		if len(p.paths) != 1 || p.hasUnknownInput {
			return ""
		}
		if at == nil {
			at = &p.paths[0]
		} else if !isWithin(p.paths[0].written, at.written) {
			return ""
		}
	}
	inside, ok := strings.CutPrefix(at.written, q.dir+"/")
	switch {
	case at.written == q.dir && at.recursive:
		return "."
	case !ok && at.recursive:
		return ""
	case !ok:
		return at.written
	case !at.recursive && path.Dir(inside) != "." && !strings.Contains("/"+inside, "/."):
		inside = path.Dir(inside)
	}
	return "./" + inside
}

// findTrustRule returns the temporary rule that approves a part, or nil. The links
// in such a rule's path are not followed: the agent could have made them.
func findTrustRule(q *parsedAction, p *part, temporary []Rule) *rule {
	for _, source := range temporary {
		r, err := compileRule(source)
		if err != nil || r.strict || p.step != nil && (len(p.dirs) > 1 || p.dirs[0] != q.dir) {
			continue
		}
		b := bindRule(r, nil)
		if result, _ := b.matchPart(q, p); result == yes {
			return r
		}
	}
	return nil
}
