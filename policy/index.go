package policy

import (
	"maps"
	"slices"
	"strings"
)

// field is a kind of index key.
type field uint8

const (
	byTool       field = iota // in lower case, as are paths
	byToolPrefix              // the text before a pattern's first *
	byChannel
	byThread
	byUser
	byPath
	byParent  // an ancestor directory of a strict rule's path
	byCommand // the program; then, if it has one, its first plain argument
	byArg     // an argument's name, then its text
	fieldCount
)

type key struct {
	field       field
	name, value string
}

// ruleBucket holds rule indexes in ascending order.
type ruleBucket struct {
	rules   []int
	byValue map[string][]int
}

// index stores each rule under its most selective field, so that a decision evaluates few rules
// that do not match.
type index struct {
	rules         []boundRule
	all           []int
	unindexed     []int
	buckets       [fieldCount]map[string]*ruleBucket
	prefixLengths []int
	// onOperands means that a rule indexed by path can match a Bash command. Otherwise the
	// operands of a command need not be resolved.
	onOperands bool
}

func newIndex(rules []*rule, resolve Resolver) *index {
	x := &index{rules: make([]boundRule, len(rules))}
	choices, ruleCounts := make([][][]key, len(rules)), map[key]int{}
	for i, r := range rules {
		x.rules[i], x.all = bindRule(r, resolve), append(x.all, i)
		choices[i] = x.rules[i].listKeySets()
		for _, k := range slices.Concat(choices[i]...) {
			ruleCounts[k]++
		}
	}
	for i := range rules {
		var best []key
		minSize := 0
		for _, keys := range choices[i] {
			size := 0
			for _, k := range keys {
				if k.field != byParent {
					size = max(size, ruleCounts[k])
				}
			}
			if best == nil || size < minSize {
				best, minSize = keys, size
			}
		}
		if best == nil {
			x.unindexed = append(x.unindexed, i)
		}
		for _, k := range best {
			x.addRule(k, i)
			if r := rules[i]; k.field == byPath && (r.strict || r.commands != nil) && (r.tools == nil || r.matchTool(ToolBash)) {
				x.onOperands = true
			}
		}
	}
	lengths := map[int]bool{}
	for prefix := range x.buckets[byToolPrefix] {
		lengths[len(prefix)] = true
	}
	x.prefixLengths = slices.Sorted(maps.Keys(lengths))
	return x
}

func (x *index) addRule(k key, ruleIndex int) {
	if x.buckets[k.field] == nil {
		x.buckets[k.field] = map[string]*ruleBucket{}
	}
	s := x.buckets[k.field][k.name]
	if s == nil {
		s = &ruleBucket{}
		x.buckets[k.field][k.name] = s
	}
	if k.value == "" {
		s.rules = append(s.rules, ruleIndex)
		return
	}
	if s.byValue == nil {
		s.byValue = map[string][]int{}
	}
	s.byValue[k.value] = append(s.byValue[k.value], ruleIndex)
}

// listKeySets returns the key sets under which r could be indexed. A fully known part that r
// matches has a key from every set.
func (r *boundRule) listKeySets() (choices [][]key) {
	addChoice := func(keys []key) {
		if len(keys) > 0 {
			choices = append(choices, keys)
		}
	}
	m := &r.Match
	var tools, users []key
	for _, tool := range r.tools {
		if prefix, _, wild := strings.Cut(strings.ToLower(tool), "*"); wild {
			tools = append(tools, key{field: byToolPrefix, name: prefix})
		} else {
			tools = append(tools, key{field: byTool, name: prefix})
		}
	}
	for _, user := range m.User {
		users = append(users, key{field: byUser, name: user})
	}
	addChoice(r.commandKeys())
	addChoice(r.pathKeys())
	for _, name := range slices.Sorted(maps.Keys(m.ArgEquals)) {
		if text, ok := m.ArgEquals[name].(string); ok {
			addChoice([]key{{byArg, name, text}})
		} else {
			addChoice([]key{{field: byArg, name: name}})
		}
	}
	if m.Thread != "" {
		addChoice([]key{{field: byThread, name: m.Thread}})
	}
	if m.Channel != "" {
		addChoice([]key{{field: byChannel, name: m.Channel}})
	}
	addChoice(users)
	addChoice(tools)
	return choices
}

func (r *rule) commandKeys() (keys []key) {
	for _, words := range r.commands {
		if strings.Contains(words[0], "*") {
			return nil
		}
		k := key{field: byCommand, name: normalizeProgram(words[0])}
		if i := slices.IndexFunc(words[1:], func(w string) bool { return !strings.ContainsAny(w, "*[") && !strings.HasPrefix(w, "-") }); i >= 0 {
			k.value = words[1+i]
		}
		keys = append(keys, k)
	}
	return keys
}

func (r *boundRule) pathKeys() (keys []key) {
	if r.prefix == "" || r.relative || isUnderHome(r.actual) {
		return nil
	}
	for _, prefix := range slices.Compact([]string{r.prefix, r.actual}) {
		prefix = foldName(prefix)
		keys = append(keys, key{field: byPath, name: prefix})
		for dirPath := getParentDir(prefix); r.strict && dirPath != ""; dirPath = getParentDir(dirPath) {
			keys = append(keys, key{field: byParent, name: dirPath})
		}
	}
	return keys
}

// getParentDir returns the parent of a clean path, or "" for a root.
func getParentDir(file string) string {
	i := strings.LastIndexByte(file, '/')
	if i < 0 || file == "/" {
		return ""
	}
	return file[:max(i, 1)]
}

// searchRules evaluates every rule that could match p.
func (x *index) searchRules(q *parsedAction, p *part) {
	q.matches.clearMatches(len(x.rules))
	var paths []resolvedPath
	if x.buckets[byPath] != nil && (x.onOperands || !p.isCommand() || q.Tool != ToolBash) {
		paths = q.resolvePaths(p)
	}
	if q.Partial || p.hasUnknownInput || p.hasUnknownPath {
		x.evaluateRules(q, p, x.all)
		return
	}
	x.evaluateRules(q, p, x.unindexed)
	x.searchBucket(q, p, byChannel, q.Channel)
	x.searchBucket(q, p, byThread, q.Thread)
	x.searchBucket(q, p, byUser, q.User)
	x.searchByTool(q, p, q.Tool)
	if p.alias != "" {
		x.searchByTool(q, p, p.alias)
	}
	if p.isCommand() {
		if s := x.searchBucket(q, p, byCommand, normalizeProgram(p.words[0].text)); s != nil && s.byValue != nil {
			for _, w := range p.words[1:] {
				x.evaluateRules(q, p, s.byValue[w.text])
			}
		}
	}
	if x.buckets[byArg] != nil {
		for name, value := range q.Args {
			if s := x.searchBucket(q, p, byArg, name); s != nil {
				text, _ := normalizeValue(value).(string)
				x.evaluateRules(q, p, s.byValue[text])
			}
		}
	}
	for i := range paths {
		at := &paths[i]
		if x.searchByPath(q, p, at.actual, at.recursive); at.written != at.actual {
			x.searchByPath(q, p, at.written, at.recursive)
		}
		for _, file := range [...]string{at.written, at.actual} {
			if mapped := q.mapToProject(file); mapped != file {
				x.searchByPath(q, p, mapped, at.recursive)
			}
		}
	}
}

func (x *index) searchByTool(q *parsedAction, p *part, tool string) {
	if x.buckets[byTool] == nil && x.prefixLengths == nil {
		return
	}
	tool = lowerTool(tool)
	x.searchBucket(q, p, byTool, tool)
	for _, n := range x.prefixLengths {
		if n <= len(tool) {
			x.searchBucket(q, p, byToolPrefix, tool[:n])
		}
	}
}

// lowerTool returns tool in lower case, without allocating for the most common tools.
func lowerTool(tool string) string {
	switch tool {
	case ToolBash:
		return "bash"
	case ToolRead:
		return "read"
	case ToolWrite:
		return "write"
	case "Edit":
		return "edit"
	}
	return strings.ToLower(tool)
}

func (x *index) searchByPath(q *parsedAction, p *part, file string, tree bool) {
	file = foldName(file)
	if tree {
		x.searchBucket(q, p, byParent, file)
	}
	for ; file != ""; file = getParentDir(file) {
		x.searchBucket(q, p, byPath, file)
	}
}

func (x *index) searchBucket(q *parsedAction, p *part, f field, name string) *ruleBucket {
	s := x.buckets[f][name]
	if s != nil {
		x.evaluateRules(q, p, s.rules)
	}
	return s
}

func (x *index) evaluateRules(q *parsedAction, p *part, ruleIndexes []int) {
	for _, i := range ruleIndexes {
		if i >= q.matches.first {
			return
		}
		result, _ := x.rules[i].matchPart(q, p)
		q.matches.recordResult(i, result)
	}
}

// matchSet holds the first rule that matches a part, and the strict rules that may match.
type matchSet struct {
	first           int // the number of rules if there is none
	possibleMatches []int
}

func (f *matchSet) clearMatches(rules int) { f.first, f.possibleMatches = rules, f.possibleMatches[:0] }

func (f *matchSet) recordResult(ruleIndex int, result matchResult) {
	switch result {
	case yes:
		f.first = ruleIndex
	case maybe:
		f.possibleMatches = append(f.possibleMatches, ruleIndex)
	default:
	}
}

// listPossibleMatches returns the sorted, distinct indexes of the possible matches before first.
func (f *matchSet) listPossibleMatches() []int {
	if len(f.possibleMatches) == 0 {
		return nil
	}
	slices.Sort(f.possibleMatches)
	before, _ := slices.BinarySearch(f.possibleMatches, f.first)
	return slices.Compact(f.possibleMatches[:before])
}
