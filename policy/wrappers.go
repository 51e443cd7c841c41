package policy

import (
	"slices"
	"strings"
)

// wrapperKind is how a program runs other commands.
type wrapperKind uint8

const (
	runsNothing   wrapperKind = iota
	runsArguments             // sudo rm …
	runsLine                  // eval "rm …"
	runsScript                // sh -c "rm …", or its input
	runsOnFiles               // find … -exec rm …
	runsCode                  // python -c …, in a language that the policy cannot read
)

func getWrapperKind(name string) wrapperKind {
	switch normalizeProgram(name) {
	case "sudo", "doas", "env", "xargs", "nohup", "time", "timeout", "nice", "ionice", "command", "builtin", "exec",
		"setsid", "stdbuf", "chroot", "flock", "strace", "busybox", "unshare", "nsenter", "taskset", "caffeinate", "noglob":
		return runsArguments
	case "eval", "watch", "ssh", "su", "parallel", "trap", "script":
		return runsLine
	case "sh", "bash", "zsh", "dash", "ksh", "ash", "fish":
		return runsScript
	case "find":
		return runsOnFiles
	case "source", ".", "alias", "python", "python3", "node", "perl", "ruby", "php", "awk", "npx", "bunx", "uvx", "pwsh", "powershell", "cmd":
		return runsCode
	}
	return runsNothing
}

// addCommand adds a command, and what it may run in turn.
func (s *script) addCommand(call step, depth int) {
	s.addStep(call, depth)
	kind := getWrapperKind(call.words[0].text)
	if kind == runsNothing || kind == runsCode {
		return
	}
	if depth >= maxWrapperDepth || len(s.steps) > maxSteps {
		s.addStep(step{kind: stepUnknown}, 1)
		return
	}
	args := call.words[1:]
	switch kind {
	case runsArguments:
		if normalizeProgram(call.words[0].text) == "xargs" {
			args = append(slices.Clone(args), word{dynamic: true})
		}
		s.addWrappedCommand(args, depth+1)
	case runsLine:
		s.addWrappedCommand(args, depth+1)
		if len(args) > 1 {
			s.addWrappedLine(args, depth+1)
		}
	case runsScript:
		flag := slices.IndexFunc(args, func(w word) bool { return isShortFlags(w.text) && strings.Contains(w.text, "c") })
		if flag < 0 && (len(args) == 0 || isOption(args[0]) || args[0].dynamic || strings.HasPrefix(args[0].text, "/dev/")) {
			s.addStep(step{kind: stepUnknown}, 1)
		}
		for i := flag + 1; flag >= 0 && i < len(args); i++ {
			if !isOption(args[i]) {
				s.addWrappedLine(args[i:i+1], depth+1)
			}
		}
	default:
		for i, arg := range args {
			if isExecFlag(arg) && i+1 < len(args) {
				s.addCommand(step{words: append(slices.Clip(args[i+1:min(len(args), i+64)]), word{dynamic: true})}, depth+1)
			}
		}
	}
}

// addWrappedCommand tries each argument as the start of the command, since only
// the wrapper knows which of its options take a value.
func (s *script) addWrappedCommand(args []word, depth int) {
	const maxStarts = 32
	for i, arg := range args {
		switch {
		case i == maxStarts:
			s.addStep(step{kind: stepUnknown}, depth)
			return
		case strings.ContainsAny(arg.text, " \t\n;|&$`"):
			s.addWrappedLine(args[i:i+1], depth)
		case !isOption(arg):
			s.addCommand(step{words: args[i:]}, depth)
			if kind := getWrapperKind(arg.text); kind == runsArguments || kind == runsLine {
				return // it tries the rest itself
			}
		}
	}
}

func (s *script) addWrappedLine(words []word, depth int) {
	texts := make([]string, len(words))
	for i, w := range words {
		if texts[i] = w.text; w.dynamic {
			s.addStep(step{kind: stepUnknown}, depth)
		}
	}
	s.addLine(strings.Join(texts, " "), depth)
}

func isOption(w word) bool { return strings.HasPrefix(w.text, "-") }

func isShortFlags(text string) bool { return len(text) > 1 && text[0] == '-' && text[1] != '-' }

func isExecFlag(w word) bool {
	return w.text == "-exec" || w.text == "-execdir" || w.text == "-ok" || w.text == "-okdir"
}
