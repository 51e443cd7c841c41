package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

func TestWrappersHideNothingFromADeny(t *testing.T) {
	checkLines(t, parsePolicy(t, `[
		{"id": "rm", "effect": "deny", "match": {"command": "rm -rf *"}},
		{"id": "rest", "effect": "auto_approve", "match": {"tool": "*"}}]`), map[policy.Effect][]string{
		deny: {
			`find . -execdir rm -rf {} +`, `find . -ok rm -rf {} \;`, `find . -okdir rm -rf {} \;`, "eval 'rm' '-rf x'", "ssh host 'ls;' rm -rf x",
			"bash -x -c 'rm -rf x'", "sudo watch rm -rf x",
		},
		ask: {
			"xargs rm", "bash -s", "bash $SCRIPT", "bash /dev/stdin", "eval $X", "sudo " + strings.Repeat("-n ", 40) + "ls", "rm $FLAGS x",
			"[[ -v $X ]]", "ls\x01",
		},
		allow: {
			"bash -c ls", "bash build.sh", "bash cleanup.sh 'rm -rf x'", "find . -exec", "rm -r x", "rm --refuse x", "rm far", "ls\t-l", "ls \\\n-l",
			"python -c 'rm -rf x'", "echo -exec rm -rf x",
		},
	})
}

func TestStrictPatternMatchesEquivalentOptions(t *testing.T) {
	checkLines(t, parsePolicy(t, `[
		{"id": "no", "effect": "deny", "match": {"command": ["git push --force", "find -delete", "* --no-verify", "tar -x"]}},
		{"id": "rest", "effect": "auto_approve", "match": {"tool": "*"}}]`), map[policy.Effect][]string{
		deny:  {"git push --force", "git -C x push --force", "git commit --no-verify", "find -delete"},
		ask:   {"git push --force=yes", "git push origin --force", "git push $OPTIONS", "git ./$X --force", "git $X", "git -C $X", "tar $X", "tar -vx"},
		allow: {"git push", "git push=--force", "find -d -e -l -t", "tar x", "tar -v --x"},
	})
}

func TestAComputedWordIsNotTheWordThatARuleApproves(t *testing.T) {
	checkLines(t, parsePolicy(t, `[{"id": "ok", "effect": "auto_approve", "match": {"command": ["ls *", "[ -f x ]", "echo 'a\\b' '$' {} =", "time"]}}]`), map[policy.Effect][]string{
		allow: {"ls ~", "ls ~/x", "ls a~b", "ls x 2>&-", "[ -f x ]", `echo "a\b" "\$" {} =`, "ls <<E\nE", "ls a_b"},
		ask:   {"ls a?", "ls [ab]", "ls ~root", `ls ~"x"`, "ls a=~", "ls =sh", `ls $"x"`, "ls 2>&1$X", "ls >/dev/null$X", "time"},
	})
}

func TestPathApprovalRequiresEveryPathKnownAndUnderThePrefix(t *testing.T) {
	p := parsePolicy(t, `[{"id": "ok", "effect": "auto_approve", "match": {"command": ["cat *", "cd *", "pushd *", "popd"], "pathPrefix": "."}},
		{"id": "search", "effect": "auto_approve", "match": {"tool": "{Glob,Grep,LS}", "pathPrefix": "."}},
		{"id": "notes", "effect": "auto_approve", "match": {"tool": "Read", "fileName": "*.md"}}]`)
	checkLines(t, p, map[policy.Effect][]string{
		allow: {"cat a", "cd sub; cat a", "cat -n a", "cat '~/a'", "cat http://x/y"},
		ask: {
			"cd -; cat a", "popd; cat a", "pushd sub; cat ../a", "cd a; cd b; cd c; cd d; cd e; cat a", "cat ~/a", "cat " + strings.Repeat("a/", 3000),
			"cat " + strings.Repeat("a,", 40), "cat -f../a", "cat -F/a", "cat -9/a",
		},
	})
	call := func(tool string, a args) policy.Action { return policy.Action{Tool: tool, Args: a, Dir: "/srv/app"} }
	for pattern, expected := range map[string]policy.Effect{
		"**/*.go": allow, "{a,b}/*": allow, "*/../../*": ask, "{/etc,a}/*": ask, "{a,/etc}/*": ask, "/etc/*": ask, "~/*": ask,
	} {
		assert.Equal(t, expected, p.Decide(call("Glob", args{"pattern": pattern, "path": "sub"}), nil).Effect, pattern)
	}
	assert.Equal(t, allow, p.Decide(call("LS", nil), nil).Effect)
	assert.Equal(t, allow, p.Decide(call("Read", args{"file_name": "a.md"}), nil).Effect)
	for name, a := range map[string]policy.Action{
		"another name":         call("Read", args{"file_path": "a.txt"}),
		"no file at all":       call("Read", nil),
		"a NUL in the name":    call("Read", args{"file_path": "a\x00.md"}),
		"no working directory": {Tool: "LS"},
		"an empty command":     call("Bash", args{"command": []any{}}),
	} {
		assert.Equal(t, ask, p.Decide(a, nil).Effect, name)
	}
}

func TestExplainNamesEachPartOfALine(t *testing.T) {
	p := parsePolicy(t, `[{"id": "rm", "effect": "require_approval", "match": {"command": "rm *"}}]`)
	what := func(a policy.Action) (parts []string) {
		for _, part := range p.Explain(a, nil).Parts {
			parts = append(parts, part.What)
		}
		return parts
	}
	assert.Equal(t, []string{"read in", "write out", "run cat a…", "run, with variables set, ls", "run sudo -u root rm x", "may run rm x",
		"an assignment, a loop or other shell syntax", "something that cannot be read from the arguments"},
		what(newBashAction("cat a$X <in >out; A=1 ls; sudo -u root rm x; B=2; ((1))")))
	assert.Equal(t, []string{"run nice …", "may run …"}, what(newBashAction("nice $X")))
	assert.Equal(t, []string{"Read /srv/app/a"}, what(newFileAction("Read", "a")))
	assert.Equal(t, []string{"deploy"}, what(policy.Action{Tool: "deploy"}))
}
