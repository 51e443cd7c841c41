package policy

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
)

// matchResult is a three-valued boolean: min is logical and, max is logical or.
type matchResult uint8

const (
	no    matchResult = iota
	maybe             // only for a strict rule
	yes
)

func toMatchResult(condition bool) matchResult {
	if condition {
		return yes
	}
	return no
}

// boundRule is a rule whose path prefix has its symbolic links resolved.
type boundRule struct {
	*rule
	actual string
}

func bindRule(r *rule, resolve Resolver) boundRule {
	b := boundRule{rule: r, actual: r.prefix}
	if resolve != nil && r.prefix != "" && !r.relative {
		b.actual = resolvedPath{actual: r.prefix}.resolveLinks(r.prefix, resolve).actual
	}
	return b
}

// matchPart evaluates r for p. If result is not yes, miss names the field responsible.
func (r *boundRule) matchPart(q *parsedAction, p *part) (result matchResult, miss string) {
	if miss = r.matchScope(q, p); miss != "" {
		return no, miss
	}
	activity := r.matchActivity(q)
	if activity == no {
		return no, "minActivity"
	}
	if result, miss = r.matchContent(q, p); activity < result {
		return activity, "minActivity"
	}
	return result, miss
}

// matchContent is match for the fields that examine the arguments.
func (r *boundRule) matchContent(q *parsedAction, p *part) (result matchResult, miss string) {
	if !r.onArgs {
		return yes, ""
	}
	if len(r.commands) > 0 && len(r.tools) == 0 && len(q.script.steps) == 0 && (!q.Partial || isFileTool(q.Tool)) {
		return no, "command" // the tool runs no command
	}
	if q.Partial && !r.strict {
		return no, "arguments, which are truncated"
	}
	result = yes
	narrow := func(field string, a matchResult) {
		if a == no && q.Partial {
			a = maybe
		}
		if a < result {
			result, miss = a, field
		}
	}
	if len(r.commands) > 0 {
		narrow("command", r.matchCommand(q, p))
	}
	if result != no && (len(r.Match.ArgEquals) > 0 || r.Match.ExactArgs) {
		narrow("argEquals", toMatchResult(r.matchArgs(q.Args)))
	}
	if result != no && len(r.conditions) > 0 {
		narrow("args", r.matchConditions(q.Args))
	}
	if result != no && r.onPaths {
		narrow("path", r.matchPaths(q, p))
	}
	return result, miss
}

// matchScope returns the field that excludes p regardless of its arguments, or "".
func (r *rule) matchScope(q *parsedAction, p *part) string {
	m := &r.Match
	switch {
	case m.Channel != "" && m.Channel != q.Channel:
		return "channel"
	case m.Thread != "" && m.Thread != q.Thread:
		return "thread_ts"
	case len(m.User) > 0 && !slices.Contains(m.User, q.User):
		return "user"
	case m.Actor != "" && m.Actor != q.Actor:
		return "actor"
	case !coversName(m.Agent, q.Agent):
		return "agent"
	case !coversName(m.Schedule, q.Schedule):
		return "schedule"
	case m.Dir != "" && !slices.Contains([]string{q.dir, q.mapToProject(q.dir)}, path.Clean(toSlash(m.Dir))):
		return "dir"
	case m.Sandboxed != nil && *m.Sandboxed != (q.Sandboxed && !q.Elevated):
		return "sandboxed"
	case q.Elevated && !r.strict && !r.Elevated:
		return "elevated"
	case (len(m.Host) > 0 || q.isPrivateHost) && !r.matchHost(q):
		return "host"
	case p.isWrapped() && (!r.strict || !r.onArgs && (p.alias == "" || len(r.tools) == 0 || r.matchTool(q.Tool))):
		return "wrapped command" // such a rule was already evaluated for the wrapper
	case r.requiresExactName(q.Tool):
		if !slices.ContainsFunc(r.tools, func(name string) bool { return r.equalNames(name, q.Tool) }) {
			return "tool"
		}
	case len(r.tools) > 0 && !r.matchTool(q.Tool) && (p.alias == "" || !r.matchTool(p.alias)):
		return "tool"
	}
	return ""
}

// coversName reports whether the Agent or Schedule of a Match matches name.
func coversName(pattern, name string) bool {
	return pattern == "" || pattern == name || pattern == "*" && name != ""
}

func (r *rule) requiresExactName(tool string) bool {
	return tool == ToolReply || tool == ToolVerb || tool == ToolPost && !r.strict
}

func (r *rule) equalNames(a, b string) bool { return a == b || r.strict && strings.EqualFold(a, b) }

func (r *rule) matchTool(tool string) bool {
	for _, pattern := range r.tools {
		if r.equalNames(pattern, tool) || strings.IndexByte(pattern, '*') >= 0 && r.matchGlob(pattern, tool) {
			return true
		}
	}
	return false
}

// matchGlob ignores case for a strict rule.
func (r *rule) matchGlob(pattern, text string) bool {
	if r.strict {
		pattern, text = foldName(pattern), foldName(text)
	}
	return matchGlob(pattern, text)
}

// matchGlob matches text against a pattern in which * is any characters.
func matchGlob(pattern, text string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	if !wild {
		return head == text
	}
	text, ok := strings.CutPrefix(text, head)
	for ok {
		if head, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(text, head)
		}
		_, text, ok = strings.Cut(text, head)
	}
	return false
}

func (r *rule) matchCommand(q *parsedAction, p *part) matchResult {
	switch {
	case p.step != nil && p.kind == stepUnknown && r.strict:
		return maybe
	case !p.isCommand():
		return no
	case !r.strict && (p.hasUnknownInput || p.altered || len(r.tools) == 0 && q.Tool != ToolBash):
		return no
	}
	result := no
	for _, pattern := range r.commands {
		if r.strict {
			result = max(result, matchStrictCommand(pattern, p.words))
		} else if matchWords(pattern, p.words) {
			return yes
		}
	}
	return result
}

// matchWords matches in time proportional to the product of the lengths.
func matchWords(pattern []string, words []word) bool {
	star, resume := -1, 0
	i := 0
	for j := 0; j < len(words); {
		switch {
		case i < len(pattern) && pattern[i] == "*":
			star, resume = i, j
			i++
		case i < len(pattern) && matchWord(pattern[i], words[j]):
			i, j = i+1, j+1
		case star >= 0:
			resume++
			i, j = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[i:], func(w string) bool { return w != "*" })
}

func matchWord(pattern string, w word) bool {
	return (!w.dynamic || strings.HasSuffix(pattern, "*")) && matchArgument(pattern, w.text)
}

// numberWildcard stands for one or more digits in a word of a command pattern.
const numberWildcard = "[0-9]+"

func matchArgument(pattern, text string) bool {
	for strings.Contains(pattern, numberWildcard) && !strings.Contains(pattern, "*") {
		var head string
		head, pattern, _ = strings.Cut(pattern, numberWildcard)
		rest, ok := strings.CutPrefix(text, head)
		if text = strings.TrimLeft(rest, "0123456789"); !ok || text == rest {
			return false
		}
	}
	return matchGlob(pattern, text)
}

// matchStrictCommand matches the pattern of a strict rule. The same program under another path or
// with leading options is a match; the same words in another order are a possible match.
func matchStrictCommand(pattern []string, words []word) matchResult {
	if pattern[0] == "*" {
		if matchWords(pattern, words) {
			return yes
		}
	} else if words[0].dynamic {
		return maybe
	} else if !matchGlob(normalizeProgram(pattern[0]), normalizeProgram(words[0].text)) {
		return no
	}
	pattern, args := pattern[1:], words[1:]
	const maxOptions = 16
	for i := 0; i <= min(len(args), maxOptions); i++ {
		if matchWords(pattern, args[i:]) {
			return yes
		}
		if i == len(args) || !isOption(args[i]) && (i == 0 || !isOption(args[i-1])) {
			break
		}
	}
	for i, expected := range pattern {
		// A dynamic word after a different subcommand cannot become this subcommand.
		isOtherSubcommand := i == 0 && isSubcommand(expected) && len(args) > 0 && !args[0].dynamic && isSubcommand(args[0].text)
		if expected != "*" && !mayContainArg(args, expected, !isOtherSubcommand) {
			return no
		}
	}
	return maybe
}

func isSubcommand(text string) bool {
	return text != "" && text[0] != '-' && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz-") == ""
}

// mayContainArg reports whether args may contain expected: -rf also matches -fr and -r -f.
func mayContainArg(args []word, expected string, computed bool) bool {
	letters := ""
	for _, w := range args {
		if w.dynamic && computed || matchArgument(expected, w.text) || strings.HasPrefix(expected, "--") && strings.HasPrefix(w.text, expected+"=") {
			return true
		}
		if isShortFlags(w.text) && len(letters) < 256 {
			letters += w.text
		}
	}
	// Longer ones are words, as in find -delete.
	return isShortFlags(expected) && len(expected) <= len("-xfd") && strings.Trim(expected, letters) == ""
}

func (r *rule) matchArgs(args map[string]any) bool {
	if r.Match.ExactArgs && len(args) != len(r.Match.ArgEquals) {
		return false
	}
	for name, expected := range r.Match.ArgEquals {
		if actualValue, ok := args[name]; !ok || !equalValues(expected, normalizeValue(actualValue)) {
			return false
		}
	}
	return true
}

// normalizeValue returns an argument as JSON would carry it.
func normalizeValue(value any) any {
	switch value.(type) {
	case nil, string, bool, json.Number:
		return value
	}
	var decoded any
	if err := convertByJSON(value, &decoded); err != nil {
		return err
	}
	return decoded
}

func equalValues(expected, actualValue any) bool {
	switch want := expected.(type) {
	case json.Number:
		actualValue, ok := actualValue.(json.Number)
		return ok && (want == actualValue || isSameNumber(want, actualValue))
	case []any:
		actualValue, ok := actualValue.([]any)
		return ok && slices.EqualFunc(want, actualValue, equalValues)
	case map[string]any:
		actualValue, ok := actualValue.(map[string]any)
		return ok && maps.EqualFunc(want, actualValue, equalValues)
	}
	return expected == actualValue
}

func isSameNumber(a, b json.Number) bool {
	x, y := parseNumber(a), parseNumber(b)
	return x != nil && y != nil && x.Cmp(y) == 0
}

func (r *boundRule) matchPaths(q *parsedAction, p *part) matchResult {
	paths := q.resolvePaths(p)
	written, actual := r.prefix, r.actual
	if r.relative {
		written, actual = path.Join(q.dir, r.prefix), path.Join(q.resolveWorkingDir(), r.prefix)
	}
	if !r.strict {
		// A path alone does not determine what a command does with it.
		if len(paths) == 0 || p.hasUnknownInput || p.hasUnknownPath || p.isCommand() && len(r.commands) == 0 || r.relative && q.dir == unknownDir {
			return no
		}
		for i := range paths {
			if at := paths[i].actual; r.prefix != "" && !isWithin(at, actual) && (r.relative || !isWithin(q.mapToProject(at), actual)) || strings.HasPrefix(at, unknownDir) || !r.matchName(path.Base(at)) {
				return no
			}
		}
		return yes
	}
	result := no
	if p.hasUnknownInput || p.hasUnknownPath || len(paths) > 0 && (r.relative && q.dir == unknownDir || isUnderHome(actual)) {
		result = maybe
	}
	if r.relative && q.resolve != nil && q.dir != unknownDir && len(paths) > 0 {
		actual = resolvedPath{actual: actual}.resolveLinks(actual, q.resolve).actual
	}
	for i := range paths {
		at := &paths[i]
		found := max(r.matchStrictPath(q, at, at.written, written), r.matchStrictPath(q, at, at.actual, actual), r.matchStrictPath(q, at, at.actual, written))
		for _, file := range [...]string{at.written, at.actual} {
			if mapped := q.mapToProject(file); mapped != file && r.prefix != "" && !r.relative {
				found = max(found, r.matchStrictPath(q, at, mapped, written), r.matchStrictPath(q, at, mapped, actual))
			}
		}
		if at.speculative {
			found = min(found, maybe)
		}
		result = max(result, found)
	}
	return result
}

// matchStrictPath matches one form of a path against one form of a strict rule's prefix.
func (r *rule) matchStrictPath(q *parsedAction, at *resolvedPath, file, prefix string) matchResult {
	if r.prefix != "" && !isWithinFolded(file, prefix) {
		return min(maybe, toMatchResult(at.recursive && isWithinFolded(prefix, file)))
	}
	if len(r.Match.FileName) == 0 {
		return yes
	}
	// Ignore the path components above the working directory.
	for _, dir := range [...]string{q.dir, q.resolveWorkingDir()} {
		if isWithin(file, dir) {
			file = file[len(dir):]
			break
		}
	}
	for name := range strings.SplitSeq(file, "/") {
		if name != "" && r.matchName(name) {
			return yes
		}
	}
	return min(maybe, toMatchResult(at.isPattern && r.mayMatchPattern(path.Base(file))))
}

// mayMatchPattern reports whether a search's glob, such as "*env", selects a hidden name or an
// extension in r.Match.FileName.
func (r *rule) mayMatchPattern(glob string) bool {
	return strings.Trim(glob, "*.") != "" && slices.ContainsFunc(r.Match.FileName, func(pattern string) bool {
		name := foldName(strings.ReplaceAll(pattern, "*", ""))
		matched, _ := path.Match(foldName(glob), name)
		return matched && name[0] == '.'
	})
}

func (r *rule) matchName(name string) bool {
	return len(r.Match.FileName) == 0 || slices.ContainsFunc(r.Match.FileName, func(pattern string) bool { return r.matchGlob(pattern, name) })
}
