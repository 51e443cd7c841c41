package policy

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Past these limits a line counts as one that cannot be parsed.
const (
	maxLine         = 128 << 10
	maxSteps        = 512
	maxWrapperDepth = 4
)

// word is an argument as the command would get it.
type word struct {
	text string // if dynamic, only the beginning that is certain
	// dynamic words are expanded at run time: variables, substitutions, globs.
	dynamic bool
	home    bool // its leading ~ is expanded
	// isListedGlob means that text is a pattern such as *.go, of which ls shows only names.
	isListedGlob bool
}

type stepKind uint8

const (
	stepCommand stepKind = iota
	stepRead             // words[0] is read through a redirection
	stepWrite            // words[0] is written through a redirection
	stepSyntax           // a loop, function, assignment or the like, which no pattern approves
	stepUnknown          // it could be anything
)

// step is one operation of a shell line.
type step struct {
	kind  stepKind
	words []word
	// altered commands run with assignments or computed input, and so are not
	// the command that a pattern approves.
	altered bool
	// wrapped steps are what another command may run. They can only restrict.
	wrapped bool
}

// script is the steps of a line.
type script struct {
	steps []step
	words []word // backs the steps of plain lines
}

// addLine adds the steps of a line. depth counts the wrappers around it.
func (s *script) addLine(line string, depth int) {
	switch {
	case len(line) > maxLine || depth > maxWrapperDepth || len(s.steps) > maxSteps:
		s.addStep(step{kind: stepUnknown}, depth)
	case isPlain(line):
		start := len(s.words)
		for text := range strings.FieldsSeq(line) {
			s.words = append(s.words, word{text: text})
		}
		if words := s.words[start:]; len(words) > 0 && !isSyntax(words[0].text) {
			s.addCommand(step{words: slices.Clip(words)}, depth)
			return
		}
		fallthrough
	default:
		s.parseLine(line, depth)
	}
}

// isPlain reports whether a shell would only split line at its spaces.
func isPlain(line string) bool {
	for i := range len(line) {
		c := line[i]
		if (c|0x20 < 'a' || c|0x20 > 'z') && (c < '+' || c > ':') && c != ' ' && c != '_' {
			return false
		}
	}
	return true
}

func isSyntax(name string) bool {
	switch name {
	case "declare", "export", "let", "local", "nameref", "readonly", "typeset", "elif":
		return true
	}
	return syntax.IsKeyword(name)
}

func (s *script) addStep(st step, depth int) {
	st.wrapped = depth > 0
	if len(s.steps) > maxSteps {
		s.steps[maxSteps] = step{kind: stepUnknown}
		return
	}
	s.steps = append(s.steps, st)
}

func (s *script) parseLine(line string, depth int) {
	// Shells and the parser disagree on control characters, and on a comment
	// that ends in a backslash.
	ambiguous := strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' }) ||
		strings.Contains(line, "#") && strings.Contains(line, "\\\n")
	before := len(s.steps)
	// A shell runs the statements before a syntax error, so they count.
	for statement, err := range syntax.NewParser().StmtsSeq(strings.NewReader(line)) {
		if err != nil {
			ambiguous = true
			continue
		}
		syntax.Walk(statement, func(node syntax.Node) bool {
			// An unmatched quote or parenthesis in a here-document makes Bash 3 end its substitution at a later parenthesis.
			if text, ok := readQuotedHeredoc(node); ok && strings.ContainsAny(text, "'\"`(") && strings.Contains(line[min(int(node.End().Offset()), len(line)):], ")") {
				ambiguous = true
			}
			if st, ok := node.(*syntax.Stmt); ok {
				s.addStatement(st, depth)
			}
			_, isLiteral := readQuotedHeredoc(node)
			return !isLiteral
		})
	}
	if ambiguous || len(s.steps) == before {
		s.addStep(step{kind: stepUnknown}, depth)
	}
}

func (s *script) addStatement(st *syntax.Stmt, depth int) {
	for _, r := range st.Redirs {
		s.addRedirect(r, depth)
	}
	switch c := st.Cmd.(type) {
	case nil, *syntax.BinaryCmd, *syntax.Subshell, *syntax.Block:
	case *syntax.CallExpr:
		if len(c.Args) == 0 {
			s.addStep(step{kind: stepSyntax}, depth)
			return
		}
		call := step{altered: len(c.Assigns) > 0}
		for _, arg := range c.Args {
			w := readWord(arg, false)
			if w.dynamic && len(call.words) > 0 && call.words[0].text == "ls" && listedGlob.MatchString(arg.Lit()) {
				w = word{text: arg.Lit(), isListedGlob: true}
			}
			call.words = append(call.words, w)
		}
		s.addCommand(call, depth)
	case *syntax.ArithmCmd, *syntax.LetClause, *syntax.TestClause, *syntax.DeclClause:
		// These evaluate text, which can run what is hidden in it.
		s.addStep(step{kind: stepUnknown}, depth)
	default:
		s.addStep(step{kind: stepSyntax}, depth)
	}
}

func (s *script) addRedirect(r *syntax.Redirect, depth int) {
	if r.N != nil && !isNumber(r.N.Value) {
		s.addStep(step{kind: stepSyntax}, depth) // {name}> assigns to a variable
	}
	target, kind := readWord(r.Word, false), stepWrite
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		if r.Hdoc != nil && slices.ContainsFunc(r.Hdoc.Parts, isComputed) {
			s.addStep(step{kind: stepSyntax}, depth)
		}
		return
	case syntax.WordHdoc:
		if target.dynamic {
			s.addStep(step{kind: stepSyntax}, depth)
		}
		return
	case syntax.DplIn, syntax.DplOut:
		if !target.dynamic && (target.text == "-" || isNumber(target.text)) {
			return
		}
	case syntax.RdrIn:
		kind = stepRead
	case syntax.RdrInOut:
		s.addStep(step{kind: stepRead, words: []word{target}}, depth)
	default:
	}
	if target.dynamic || target.text != "/dev/null" {
		s.addStep(step{kind: kind, words: []word{target}}, depth)
	}
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func isComputed(part syntax.WordPart) bool {
	_, literal := part.(*syntax.Lit)
	return !literal
}

// readWord removes quoting. If pattern is set, glob characters are literal.
func readWord(w *syntax.Word, pattern bool) word {
	var text strings.Builder
	var out word
	stop := func() word { return word{text: text.String(), dynamic: true, home: out.home} }
	for i, part := range w.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			for j := 0; j < len(part.Value); j++ {
				c, first := part.Value[j], i == 0 && j == 0
				switch {
				case c == '\\' && j+1 < len(part.Value):
					j++
					c = part.Value[j]
				case pattern:
				case c == '~' && first && (strings.HasPrefix(part.Value, "~/") || part.Value == "~" && len(w.Parts) == 1):
					out.home = true
				case c == '*', c == '?', c == '[' && w.Lit() != "[", c == '{' && w.Lit() != "{}",
					c == '~' && (first || j > 0 && strings.IndexByte("=:", part.Value[j-1]) >= 0),
					c == '=' && first && len(part.Value) > 1: // zsh expands =name
					return stop()
				}
				text.WriteByte(c)
			}
		case *syntax.SglQuoted:
			if part.Dollar {
				return stop()
			}
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			if heredoc, ok := readQuotedHeredoc(part); ok {
				text.WriteString(heredoc)
				continue
			}
			for _, inner := range part.Parts {
				literal, ok := inner.(*syntax.Lit)
				if !ok || part.Dollar {
					return stop()
				}
				writeDoubleQuoted(&text, literal.Value)
			}
		default:
			return stop()
		}
	}
	out.text = text.String()
	return out
}

var (
	// listedGlob matches a pattern for one extension in one directory. It cannot expand to an option.
	listedGlob = regexp.MustCompile(`^([\w./-]*/)?\w*\*[\w*-]*\.\w+$`)
	// plainParentheses matches a pair that every shell sees as one.
	plainParentheses = regexp.MustCompile("\\([^()'\"`\\\\#\n]*\\)")
)

// readQuotedHeredoc returns the text of node if it is "$(cat <<'EOF' ... EOF)", which expands nothing.
func readQuotedHeredoc(node syntax.Node) (string, bool) {
	quoted, ok := node.(*syntax.DblQuoted)
	if !ok || quoted.Dollar || len(quoted.Parts) != 1 {
		return "", false
	}
	substitution, ok := quoted.Parts[0].(*syntax.CmdSubst)
	if !ok || substitution.Backquotes || len(substitution.Stmts) != 1 || len(substitution.Stmts[0].Redirs) != 1 {
		return "", false
	}
	call, ok := substitution.Stmts[0].Cmd.(*syntax.CallExpr)
	r := substitution.Stmts[0].Redirs[0]
	if !ok || len(call.Assigns) > 0 || len(call.Args) != 1 || call.Args[0].Lit() != "cat" || r.Op != syntax.Hdoc || r.N != nil || r.Hdoc == nil || r.Word.Lit() != "" {
		return "", false
	}
	// Bash 3 ends the substitution at an unmatched parenthesis in the text.
	text := r.Hdoc.Lit()
	return strings.TrimRight(text, "\n"), text != "" && !strings.Contains(plainParentheses.ReplaceAllString(text, ""), ")")
}

func writeDoubleQuoted(to *strings.Builder, text string) {
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && strings.IndexByte("$`\"\\", text[i+1]) >= 0 {
			i++
		}
		to.WriteByte(text[i])
	}
}

// parsePattern splits a rule's command into words.
func parsePattern(typed string) ([]string, error) {
	words := strings.Fields(typed)
	// Elsewhere "git log:*" means any arguments. Here it would silently match none.
	if len(words) <= 2 && strings.HasSuffix(typed, ":*") {
		return nil, fmt.Errorf("command %.80q: for any arguments write %.80q; for a word that continues after the colon, %.80q",
			typed, strings.TrimSuffix(typed, ":*")+" *", typed+"*")
	}
	if len(words) > 0 && isPlain(strings.ReplaceAll(typed, "*", "")) {
		return words, nil
	}
	bad := fmt.Errorf(`command %.80q must be one plain command, such as "git log *", with no pipe, redirection, variable or assignment; list each command of a line on its own`, typed)
	words = nil
	for w, err := range syntax.NewParser().WordsSeq(strings.NewReader(typed)) {
		if err != nil {
			return nil, bad
		}
		if braceList.MatchString(w.Lit()) {
			return nil, fmt.Errorf("command %.80q: braces are not expanded; list each command on its own", typed)
		}
		read := readWord(w, true)
		if read.dynamic {
			return nil, bad
		}
		words = append(words, read.text)
	}
	if len(words) == 0 || strings.Contains(words[0], "=") {
		return nil, bad
	}
	return words, nil
}

// normalizeProgram returns a command name in the form that strict rules compare.
func normalizeProgram(name string) string {
	return strings.TrimSuffix(strings.ToLower(path.Base(name)), ".exe")
}
