package policy

import (
	"path"
	"slices"
	"strings"
	"sync"
)

// part is one operation of an action: a step of a shell line, an access to one file, or the tool
// call itself.
type part struct {
	*step        // nil unless it comes from a shell line
	alias string // the tool that a redirection counts as
	paths []resolvedPath
	// located means that paths is set. The operands of a command are resolved only when a rule
	// needs them.
	located         bool
	dirs            []string // the directories in which a step may run
	hasUnknownInput bool     // it has words or paths that are not known
	// hasUnknownPath is set together with paths, so it is valid only after resolvePaths.
	hasUnknownPath bool
	// firstUntriedRule is nonzero in a copy of a part with only one of its paths. It is the index
	// after that of the rule that matched the whole part.
	firstUntriedRule int
}

func (p *part) isCommand() bool { return p.step != nil && p.kind == stepCommand }

func (p *part) isWrapped() bool { return p.step != nil && p.wrapped }

// parsedAction is an action split into parts. Its buffers are pooled.
type parsedAction struct {
	Action
	resolve Resolver
	dir     string // Dir, or unknownDir
	realDir string // dir with its links followed; empty until needed
	script  script
	parts   []part
	paths   []resolvedPath
	dirs    []string
	matches matchSet
	host    string // of a ToolNetwork action
	// isPrivateHost means that host is an address that is not public.
	isPrivateHost bool
}

var parsedActionPool = sync.Pool{New: func() any { return new(parsedAction) }}

func parseAction(a *Action, resolve Resolver) *parsedAction {
	q := parsedActionPool.Get().(*parsedAction)
	q.Action, q.resolve, q.dir, q.realDir = *a, resolve, unknownDir, ""
	q.script.steps, q.script.words, q.parts, q.paths = q.script.steps[:0], q.script.words[:0], q.parts[:0], q.paths[:0]
	if isAbs(a.Dir) {
		q.dir = path.Clean(toSlash(a.Dir))
	}
	if q.Actor == "" {
		q.Actor = ActorAgent
	}
	q.host, q.isPrivateHost = parseHost(a)
	q.splitIntoParts()
	return q
}

func (q *parsedAction) returnToPool() {
	q.Action, q.resolve = Action{}, nil
	parsedActionPool.Put(q)
}

func (q *parsedAction) splitIntoParts() {
	searches := q.Tool == "Grep" || q.Tool == "Glob" || q.Tool == "LS"
	access := resolvedPath{recursive: q.Tool != ToolRead && q.Tool != ToolWrite && q.Tool != "Edit"}
	for name, value := range q.Args {
		if name == "command" {
			q.readCommand(value)
		} else if isPathArgument(name) {
			q.addFiles(value, access)
		}
	}
	for _, file := range q.Paths {
		q.addFile(file, access)
	}
	if searches {
		if len(q.parts) == 0 {
			q.addFile(".", access)
		}
		q.addSearchPattern()
	}
	// Sort, so that map iteration order does not determine the reported rule.
	if len(q.parts) > 1 {
		slices.SortStableFunc(q.parts, func(a, b part) int { return strings.Compare(a.paths[0].actual, b.paths[0].actual) })
	}
	if strings.EqualFold(q.Tool, ToolBash) && (q.Partial || len(q.script.steps) == 0) {
		q.script.addStep(step{kind: stepUnknown}, 0)
	}
	if len(q.script.steps) > 0 {
		q.addSteps()
	}
	if len(q.parts) == 0 {
		q.parts = append(q.parts, part{located: true})
	}
}

// isPathArgument reports whether the argument name holds paths, judging by its last word, as in
// "file_path" and "outputDir".
func isPathArgument(name string) bool {
	start := len(name)
	for start > 0 && name[start-1] >= 'a' && name[start-1] <= 'z' {
		start--
	}
	switch name[start:] {
	case "path", "paths", "filepath", "file", "files", "filename", "directory", "dir", "folder",
		"source", "src", "destination", "dest", "dst", "target":
		return true
	}
	switch name[max(start-1, 0):] {
	case "Path", "Paths", "File", "Files", "Directory", "Dir", "Folder":
		return true
	}
	return name == "fileName" || name == "file_name"
}

// isFileTool reports whether a tool is known to work on files and run nothing.
func isFileTool(tool string) bool {
	return slices.Contains([]string{ToolRead, ToolWrite, "Edit", "MultiEdit", "NotebookEdit", "Grep", "Glob", "LS"}, tool)
}

func (q *parsedAction) readCommand(value any) {
	if line, ok := value.(string); ok {
		q.script.addLine(line, 0)
		return
	}
	var argv []string
	if convertByJSON(value, &argv) != nil || len(argv) == 0 {
		q.script.addStep(step{kind: stepUnknown}, 0)
		return
	}
	var call step
	for _, text := range argv {
		call.words = append(call.words, word{text: text})
	}
	q.script.addCommand(call, 0)
}

func (q *parsedAction) addFiles(value any, template resolvedPath) {
	switch value := value.(type) {
	case nil:
	case string:
		q.addFile(value, template)
	case []string:
		for _, file := range value {
			q.addFile(file, template)
		}
	case []any:
		for _, file := range value {
			q.addFiles(file, template)
		}
	default:
		q.addFile(unknownDir, resolvedPath{unknown: true})
	}
}

func (q *parsedAction) addFile(file string, template resolvedPath) {
	template.unknown = template.unknown || q.dir == unknownDir && !isAbs(file) && !isUnderHome(file)
	start := len(q.paths)
	q.paths = appendResolved(q.paths, file, q.dir, template, q.resolve)
	for i := start; i < len(q.paths); i++ {
		q.parts = append(q.parts, part{paths: q.paths[i : i+1 : i+1], located: true, hasUnknownInput: q.paths[i].unknown})
	}
}

// addSearchPattern adds the paths that the glob pattern of a search can match.
func (q *parsedAction) addSearchPattern() {
	patterns, ok := q.listSearchGlobs()
	if !ok {
		q.addFile(unknownDir, resolvedPath{unknown: true})
	}
	for _, pattern := range patterns {
		q.addGlob(pattern)
	}
}

func (q *parsedAction) addGlob(pattern string) {
	escapes := strings.Contains(pattern, "..")
	if base, _ := q.Args["path"].(string); base != "" && !isAbs(pattern) && !isUnderHome(pattern) {
		pattern = base + "/" + pattern
	}
	q.addFile(pattern, resolvedPath{recursive: true, unknown: escapes, isPattern: q.Tool == "Grep"})
	if wild := strings.IndexAny(pattern, "*?[{"); wild >= 0 {
		dirPath, _ := path.Split(pattern[:wild])
		q.addFile(dirPath, resolvedPath{recursive: true})
	}
}

func (q *parsedAction) addSteps() {
	q.dirs = append(q.dirs[:0], q.dir)
	for _, key := range [...]string{"workdir", "cwd"} {
		if dir, ok := q.Args[key].(string); ok && dir != "" {
			q.dirs[0] = appendResolved(nil, dir, q.dir, resolvedPath{}, q.resolve)[0].actual
		}
	}
	// The working directory is unknown from the start if a loop or function can run a cd before
	// steps that precede it in the text.
	dirUnknown := slices.ContainsFunc(q.script.steps, func(s step) bool { return s.kind == stepSyntax }) &&
		slices.ContainsFunc(q.script.steps, func(s step) bool { return s.changesDir() })
	altered := q.Args["env"] != nil || q.Args["dangerouslyDisableSandbox"] == true
	// Wrappers repeat their words, so the bound on a line does not bound this.
	operands := 0
	for i := range q.script.steps {
		st := &q.script.steps[i]
		st.altered = st.altered || altered
		p := part{step: st, dirs: q.dirs, hasUnknownInput: dirUnknown || st.kind == stepUnknown}
		for _, w := range st.words {
			p.hasUnknownInput = p.hasUnknownInput || w.dynamic
			operands += len(w.text) + 8
		}
		if operands > maxOperands {
			p.located, p.hasUnknownPath = true, true
		}
		switch st.kind {
		case stepRead:
			p.alias = ToolRead
		case stepWrite:
			p.alias = ToolWrite
		case stepCommand:
			if st.changesDir() {
				dirUnknown = !q.changeDir(st.words[1:]) || dirUnknown
			}
		default:
		}
		q.parts = append(q.parts, p)
	}
}

func (s *step) changesDir() bool {
	return s.kind == stepCommand && (s.words[0].text == "cd" || s.words[0].text == "pushd" || s.words[0].text == "popd")
}

// changeDir adds the target of a cd, and reports whether it is known. Earlier directories remain
// candidates, since cd may fail or run in a subshell.
func (q *parsedAction) changeDir(args []word) bool {
	const maxDirs = 8
	if len(args) != 1 || args[0].dynamic || isOption(args[0]) || len(q.dirs) >= maxDirs {
		return false
	}
	known := true
	for _, dir := range q.dirs {
		for _, to := range appendResolved(nil, args[0].toPath(), dir, resolvedPath{}, q.resolve) {
			q.dirs, known = append(q.dirs, to.actual), known && !to.unknown
		}
	}
	return known
}

func (w word) toPath() string {
	if !w.home && strings.HasPrefix(w.text, "~") {
		return "./" + w.text
	}
	return w.text
}

// resolvePaths returns the paths that p may access. Any operand may be a path.
func (q *parsedAction) resolvePaths(p *part) []resolvedPath {
	if p.located {
		return p.paths
	}
	start := len(q.paths)
	add := func(file string, template resolvedPath) {
		for _, dir := range p.dirs {
			q.paths = appendResolved(q.paths, file, dir, template, q.resolve)
			if isAbs(file) {
				break
			}
		}
	}
	for i, w := range p.words {
		switch {
		case w.dynamic:
			if dirPath, _ := path.Split(w.toPath()); dirPath != "" {
				add(dirPath, resolvedPath{})
			}
		case i == 0 && p.isCommand():
			if strings.Contains(w.text, "/") {
				add(w.toPath(), resolvedPath{})
			}
		case p.isSearch() && isExclusion(p.words, i):
		default:
			if w.isListedGlob {
				add(path.Dir(w.toPath()), resolvedPath{recursive: true})
			}
			if p.isSearch() {
				for _, glob := range readGlobOption(p.words, i) {
					add(glob, resolvedPath{isPattern: true})
				}
			}
			add(w.toPath(), resolvedPath{recursive: p.isCommand()})
			if p.isCommand() {
				findEmbeddedPaths(w.text, add)
			}
		}
	}
	if p.isCommand() {
		// A command accesses its working directory even when it has no file operand.
		for _, dir := range p.dirs {
			q.paths = appendResolved(q.paths, dir, dir, resolvedPath{speculative: true}, q.resolve)
		}
	}
	p.paths, p.located = slices.Clip(q.paths[start:]), true
	for i := range p.paths {
		p.hasUnknownPath = p.hasUnknownPath || p.paths[i].unknown
	}
	return p.paths
}

// findEmbeddedPaths finds the paths in words such as --file=/x, -f/x, @/x, a,/x and file:///x.
func findEmbeddedPaths(text string, add func(string, resolvedPath)) {
	const maxStarts = 32
	starts, flags := 0, isShortFlags(text)
	for i := 1; i < len(text); i++ {
		c := text[i-1]
		flags = flags && (i == 1 || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z')
		url := c == ':' && strings.HasPrefix(text[i:], "//") && !strings.HasSuffix(text[:i], "file:")
		if (!flags || i == 1) && (strings.IndexByte("=@:,", c) < 0 || url) {
			continue
		}
		if starts++; starts > maxStarts {
			add(unknownDir, resolvedPath{unknown: true})
			return
		}
		add(text[i:], resolvedPath{recursive: c == '=', speculative: c != '='})
		if end := strings.IndexAny(text[i:], ":,"); end > 0 && !flags {
			add(text[i:i+end], resolvedPath{speculative: true})
		}
	}
	if end := strings.IndexAny(text, ":,"); end > 0 {
		add(text[:end], resolvedPath{speculative: true})
	}
}

// resolveWorkingDir returns the working directory with its symbolic links resolved.
func (q *parsedAction) resolveWorkingDir() string {
	if q.realDir == "" {
		q.realDir = q.dir
		if q.resolve != nil && q.dir != unknownDir {
			q.realDir = resolvedPath{actual: q.dir}.resolveLinks(q.dir, q.resolve).actual
		}
	}
	return q.realDir
}
