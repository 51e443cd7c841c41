package broker

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// A request is what an agent asked its shell to do.
type request struct {
	dir  string
	args []string
	// line is the command, without Claude Code's wrapper. It is empty if args name none.
	line string
	// isWrapped means that line came in that wrapper, which also names the next two.
	isWrapped         bool
	snapshot, cwdFile string
}

func parseRequest(payload []byte, isClaude bool) request {
	fields := strings.Split(string(payload), "\x00")
	r := request{dir: fields[0], args: fields[1:]}
	i := slices.IndexFunc(r.args, func(arg string) bool { return !slices.Contains([]string{"-c", "-l", "-lc"}, arg) })
	if i > 0 && i == len(r.args)-1 && strings.Contains(strings.Join(r.args[:i], ""), "c") {
		r.line = r.args[i]
	}
	if isClaude {
		r.unwrapCommand()
	}
	return r
}

// unwrapCommand parses `source SNAPSHOT && ... && eval COMMAND && pwd -P >| FILE`. Nothing of the wrapper
// is run as it was sent, so its other parts do not matter.
func (r *request) unwrapCommand() {
	file, err := syntax.NewParser().Parse(strings.NewReader(r.line), "")
	if err != nil || len(file.Stmts) == 0 {
		return
	}
	last, ok := file.Stmts[len(file.Stmts)-1].Cmd.(*syntax.BinaryCmd)
	if !ok || !slices.Equal(listWords(last.Y), []string{"pwd", "-P"}) || len(last.Y.Redirs) != 1 {
		return
	}
	statement := last.X
	if chain, ok := statement.Cmd.(*syntax.BinaryCmd); ok {
		statement = chain.Y
	}
	words := listWords(statement)
	if len(words) < 2 || words[0] != "eval" {
		return
	}
	r.line, r.cwdFile, r.isWrapped = strings.Join(words[1:], " "), unquoteWord(last.Y.Redirs[0].Word), true
	first := file.Stmts[0]
	for chain, ok := first.Cmd.(*syntax.BinaryCmd); ok; chain, ok = first.Cmd.(*syntax.BinaryCmd) {
		first = chain.X
	}
	if words := listWords(first); len(words) == 2 && words[0] == "source" {
		r.snapshot = words[1]
	}
}

func listWords(statement *syntax.Stmt) (words []string) {
	if call, ok := statement.Cmd.(*syntax.CallExpr); ok {
		for _, arg := range call.Args {
			words = append(words, unquoteWord(arg))
		}
	}
	return words
}

// unquoteWord returns word as a program would receive it, with no variables set, or "".
func unquoteWord(word *syntax.Word) string {
	fields, _ := expand.Fields(new(expand.Config), word) // a substitution is an error, and yields none
	return strings.Join(fields, " ")
}

// requoting is what older versions of Claude Code add to a command, or drop, when they quote it again.
var requoting = strings.NewReplacer("< /dev/null", "", `\`, "", `'`, "", `"`, "", " ", "", "\t", "", "\n", "")

// isFor reports whether r asks for the authorized command line. The broker runs that line and not
// r's, so a difference in quoting gains the agent nothing.
func (r request) isFor(line string) bool {
	return r.line == line || r.isWrapped && requoting.Replace(r.line) == requoting.Replace(line)
}
