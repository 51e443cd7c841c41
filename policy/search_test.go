package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

// describeReach returns the flags and globs of the first Reach of a for path, or "none".
func describeReach(a policy.Action, path string) string {
	all := a.ListReach(nil)
	index := slices.IndexFunc(all, func(r policy.Reach) bool { return r.Path == path })
	if index < 0 {
		return "none"
	}
	r := all[index]
	words := slices.Clone(r.Globs)
	for name, isSet := range map[string]bool{"recursive": r.Recursive, "prints": r.PrintsContent, "tracked": r.SkipsIgnored, "repository": r.WholeRepository} {
		if isSet {
			words = append(words, name)
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func TestReachOfAShellLine(t *testing.T) {
	for expected, lines := range map[string][]string{
		"none": {"cat a", "echo diff > out", "grep word a", "grep -n word", "git status", "git log", "git log --oneline -5 --format=%s main", "git status -p", "git"},
		"prints recursive": {
			"grep -r x", "grep -nR x", "grep --recursive x", "grep --directories=recurse x",
			"grep -r --include=*.go --exclude a x", "grep -r '--include=*.go' --exclude=a x", "grep -r '--include=*.go' --exclude-from=a x",
			"grep -r -- '--include=*.go'", "grep -r -e '--include=*.go'", "grep -r x --include",
			"rg -u x", "rg -g '*.go' x", "rg --no-ignore x", "rg --iglob=a x", "rg --unrestricted x",
		},
		"prints recursive tracked": {"rg x", "rg --ignore-case x", "rg -n --count ignore glob"},
		"*.go prints recursive":    {"grep -rn '--include=*.go' x", "grep -r --color=never --include '*.go' x", "grep -r x --include '*.go'"},
		"*.c *.h prints recursive": {"grep -r '--include=*.{c,h}' x"},
		"* prints recursive":       {"grep -r '--include=" + strings.Repeat("{a,b}", 7) + "' x"},
		"repository":               {"git diff", "git --no-pager show HEAD", "git log -p"},
	} {
		for _, line := range lines {
			assert.Equal(t, expected, describeReach(newBashAction(line), "/srv/app"), line)
		}
	}
}

func TestReachOfAFileTool(t *testing.T) {
	manyGlobs := func(count int) args { return args{"glob": "{" + strings.Repeat("a,", count-1) + "a}"} }
	for _, c := range []struct {
		action         policy.Action
		path, expected string
	}{
		{newFileAction("Read", "a"), "/srv/app/a", ""},
		{policy.Action{Tool: "Read", Args: args{"file_path": "a"}}, "", ""},
		{newFileAction("Read", "~/a"), "", ""},
		{policy.Action{Tool: "LS", Dir: "/srv"}, "/srv", "recursive"},
		{policy.Action{Tool: "Grep", Dir: "/srv"}, "/srv", "prints recursive tracked"},
		{policy.Action{Tool: "Grep", Dir: "/srv", Args: args{"glob": "*.c,*.h *.s"}}, "/srv", "*.c *.h *.s prints recursive"},
		{policy.Action{Tool: "Grep", Dir: "/srv", Args: manyGlobs(64)}, "", "none"},
		{policy.Action{Tool: "Grep", Dir: "/srv", Args: manyGlobs(65)}, "", "prints tracked"},
		{policy.Action{Tool: "Glob", Dir: "/srv", Args: args{"path": "a", "pattern": "b/*.go"}}, "/srv/a/b", "recursive"},
	} {
		assert.Equal(t, c.expected, describeReach(c.action, c.path), fmt.Sprint(c.action.Tool, c.action.Args))
	}
}

func TestReachIncludesAFileUnlessItsGlobsCertainlyExcludeIt(t *testing.T) {
	assert.True(t, policy.Reach{}.Includes("a.pem"))
	for glob, expected := range map[string]bool{"*.go": false, "**/*.PEM": true, "!*.go": true, "[b]": true, `a\`: true} {
		assert.Equal(t, expected, policy.Reach{Globs: []string{glob}}.Includes("a.pem"), glob)
	}
}
