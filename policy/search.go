package policy

import (
	"path"
	"slices"
	"strings"
)

// A Reach is a set of files that an action can access without naming each of them. The rules see
// only Path; a caller that can list files may check the rest.
type Reach struct {
	// Path is absolute, with its links resolved. It is empty if it is unknown.
	Path string
	// Recursive means that Path's descendants are accessed too.
	Recursive bool
	// PrintsContent means that lines of those descendants are shown, as by a search.
	PrintsContent bool
	// Globs, if not empty, restricts that to the files whose names match.
	Globs []string
	// SkipsIgnored means that the files that Git ignores are left out.
	SkipsIgnored bool
	// WholeRepository means that the repository that contains Path is shown, as by git diff.
	WholeRepository bool
}

// ListReach returns the paths of a file tool, and those of the recursive searches and Git
// commands in a shell line.
func (a Action) ListReach(resolve Resolver) (all []Reach) {
	q := parseAction(&a, resolve)
	defer q.returnToPool()
	for i := range q.parts {
		p := &q.parts[i]
		var reach Reach
		switch {
		case p.step == nil && q.Tool == "Grep":
			globs, _ := q.listSearchGlobs()
			reach = Reach{PrintsContent: true, Globs: globs, SkipsIgnored: len(globs) == 0}
		case p.step == nil:
		case p.isSearch():
			if reach = parseSearchCommand(p.words); !reach.PrintsContent {
				continue
			}
		case p.isCommand() && printsRepository(p.words):
			for _, dir := range p.dirs {
				all = append(all, Reach{Path: dir, WholeRepository: true})
			}
			continue
		default:
			continue
		}
		for _, at := range q.resolvePaths(p) {
			reach.Path, reach.Recursive = at.actual, at.recursive || p.step != nil
			if at.unknown || strings.HasPrefix(at.actual, unknownDir) {
				reach.Path = ""
			}
			all = append(all, reach)
		}
	}
	return all
}

func (p *part) isSearch() bool {
	return p.isCommand() && (p.words[0].text == "grep" || p.words[0].text == "rg")
}

// parseSearchCommand returns the Reach of grep or rg, without a Path.
func parseSearchCommand(words []word) (reach Reach) {
	isRipgrep := words[0].text == "rg"
	reach.PrintsContent, reach.SkipsIgnored = isRipgrep, isRipgrep
	hasExclusion := false
	for i, w := range words {
		if isCertainOption(words, i) {
			reach.Globs = append(reach.Globs, readGlobOption(words, i)...)
		}
		hasExclusion = hasExclusion || w.text == "--exclude" || strings.HasPrefix(w.text, "--exclude=") || strings.HasPrefix(w.text, "--exclude-f")
		if isShortFlags(w.text) && strings.ContainsAny(w.text, "rRd") || strings.HasPrefix(w.text, "--rec") || strings.HasPrefix(w.text, "--d") {
			reach.PrintsContent = true
		}
		if isShortFlags(w.text) && strings.ContainsAny(w.text, "ug") || strings.HasPrefix(w.text, "--") && (strings.Contains(w.text, "ignore") && w.text != "--ignore-case" || strings.Contains(w.text, "glob") || w.text == "--unrestricted") {
			reach.SkipsIgnored = false
		}
	}
	// After an exclusion, grep also reads the files that no glob matches. rg has too many ways to add one.
	if hasExclusion || isRipgrep {
		reach.Globs = nil
	}
	return reach
}

// isCertainOption reports whether words[i] is neither after -- nor the value of another option.
func isCertainOption(words []word, i int) bool {
	if i == 0 || slices.Contains(words[:i], word{text: "--"}) {
		return false
	}
	previous := words[i-1].text
	return !isOption(words[i-1]) || strings.Contains(previous, "=") || isShortFlags(previous) && strings.Trim(previous, "-rnilwvEFHIoc") == ""
}

// readGlobOption returns the globs that the option at words[i] includes in a search.
func readGlobOption(words []word, i int) []string {
	name, value, isJoined := strings.Cut(words[i].text, "=")
	if !slices.Contains([]string{"--include", "--glob", "--iglob", "-g"}, name) || !isJoined && i+1 == len(words) {
		return nil
	}
	if !isJoined {
		value = words[i+1].text
	}
	if globs, ok := expandBraces(value); ok {
		return globs
	}
	return []string{"*"}
}

// isExclusion reports whether words[i] names files that a search leaves out.
func isExclusion(words []word, i int) bool {
	if name, _, isJoined := strings.Cut(words[i].text, "="); isJoined && (name == "--exclude" || name == "--exclude-dir") {
		return isCertainOption(words, i)
	}
	return i > 0 && (words[i-1].text == "--exclude" || words[i-1].text == "--exclude-dir") && isCertainOption(words, i-1)
}

// printsRepository reports whether a command is Git's, and can show the content of any tracked file.
func printsRepository(words []word) bool {
	if words[0].text != "git" {
		return false
	}
	subcommand := findSubcommand(words)
	return subcommand == "diff" || subcommand == "show" || subcommand == "log" && slices.ContainsFunc(words, func(w word) bool {
		name, _, _ := strings.Cut(strings.TrimRight(w.text, "0123456789"), "=")
		return isOption(w) && !slices.Contains([]string{"-", "--", "-n", "--oneline", "--format", "--pretty", "--graph", "--decorate", "--since", "--author"}, name)
	})
}

// listSearchGlobs returns the globs of a Grep or Glob call, and whether all could be expanded.
func (q *parsedAction) listSearchGlobs() (globs []string, ok bool) {
	keys := []string{"glob", "include"}
	if q.Tool == "Glob" {
		keys = []string{"pattern"}
	}
	for _, key := range keys {
		text, _ := q.Args[key].(string)
		expanded, ok := expandBraces(text)
		if !ok {
			return nil, false
		}
		for _, list := range expanded { // Claude Code takes several globs in one argument
			globs = append(globs, strings.FieldsFunc(list, func(c rune) bool { return c == ' ' || c == ',' })...)
		}
	}
	return globs, true
}

// expandBraces returns the alternatives of a glob such as *.{pem,key}, unless there are over 64.
func expandBraces(glob string) (globs []string, ok bool) {
	const maxAlternatives = 64
	for pending := []string{glob}; len(pending) > 0; {
		next := pending[0]
		pending = pending[1:]
		end := strings.IndexByte(next, '}')
		start := strings.LastIndexByte(next[:max(end, 0)], '{')
		if start < 0 {
			globs = append(globs, next)
			continue
		}
		for alternative := range strings.SplitSeq(next[start+1:end], ",") {
			if pending = append(pending, next[:start]+alternative+next[end+1:]); len(pending)+len(globs) > maxAlternatives || len(next) > maxPath {
				return nil, false
			}
		}
	}
	return globs, true
}

// Includes reports whether r's globs may select a file with this base name.
func (r Reach) Includes(name string) bool {
	return len(r.Globs) == 0 || slices.ContainsFunc(r.Globs, func(glob string) bool {
		matched, err := path.Match(foldName(path.Base(glob)), foldName(name))
		return matched || err != nil || strings.ContainsAny(glob, "![")
	})
}
