package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/policy"
)

const (
	allow = policy.AutoApprove
	ask   = policy.RequireApproval
	deny  = policy.Deny
)

type args = map[string]any

func parsePolicy(t testing.TB, rules string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("rules.json", []byte(rules))
	require.NoError(t, err)
	return p
}

func newBashAction(line string) policy.Action {
	return policy.Action{Tool: "Bash", Args: args{"command": line}, Dir: "/srv/app", Channel: "C1", Thread: "1.1", User: "U1"}
}

func newFileAction(tool, file string) policy.Action {
	a := newBashAction("")
	a.Tool, a.Args = tool, args{"file_path": file}
	return a
}

func checkLines(t *testing.T, p *policy.Policy, expected map[policy.Effect][]string) {
	t.Helper()
	for effect, lines := range expected {
		for _, line := range lines {
			assert.Equal(t, effect, p.Decide(newBashAction(line), nil).Effect, "%.200q", line)
			assert.Equal(t, effect, p.Explain(newBashAction(line), nil).Effect, "%.200q", line)
		}
	}
}

func TestApprovedCommandDoesNotApproveOtherParts(t *testing.T) {
	checkLines(t, parsePolicy(t, `[
		{"id": "ok", "effect": "auto_approve", "match": {"command": ["git status", "go test *", "tail *", "echo 'a b'"]}},
		{"id": "out", "effect": "auto_approve", "match": {"tool": "Write", "pathPrefix": "out"}}]`), map[policy.Effect][]string{
		allow: {
			"git status", " git  'status' ", `g\it "status"`, "go test ./... 2>&1 | tail", "git status && (go test; tail -n 3)",
			"git status >/dev/null", "git status > out/log", "git status # ; rm x", `echo "a b"`, "tail <<'E'\n$(rm x)\nE", "tail <<< hi",
			`tail "a\$b"`,
		},
		ask: {
			"", "git status; rm -rf ~", "git status\nrm x", "git status & rm x", "git status || rm x", "git status | sh", "git status -s",
			"go test $(rm x)", "go test `rm x`", `go test "$(rm x)"`, "go test <(rm x)", "go test $X", "go test {a,b}", "go test $'\\x41'",
			"VAR=x git status", "PATH=.; git status", "export PATH=.; git status", "sh -c 'git status'", "sudo git status", "./git status", "GIT status",
			"git status > log", "git status >> ~/.bashrc", "git status &> log", "git status >& log", "git status >| log", "git status <> log",
			"git status > out/../log", "git status > $F", "git status {fd}>/dev/null", "tail < /etc/passwd", "tail <<E\n$(rm x)\nE", "tail <<< $X",
			"git status '", "git status\rrm x", "git status #\\\nrm x", "git() { rm x; }; git status", "((x)); git status", "echo a b",
			strings.Repeat("git status;", 600), "tail " + strings.Repeat("a", 200_000), strings.Repeat("(", 50_000),
		},
	})
}

func TestArgumentsBesideTheLineCannotAlterAnApprovedCommand(t *testing.T) {
	p := parsePolicy(t, `[{"id": "ok", "effect": "auto_approve", "match": {"command": "git status", "pathPrefix": "."}}]`)
	for name, value := range (args{"env": args{"PATH": "."}, "dangerouslyDisableSandbox": true, "workdir": "/tmp", "command": 7}) {
		a := newBashAction("git status")
		a.Args[name] = value
		assert.Equal(t, ask, p.Decide(a, nil).Effect, name)
	}
	a := newBashAction("")
	a.Args["command"] = []any{"git", "status"}
	assert.Equal(t, allow, p.Decide(a, nil).Effect)
}

const allowAllExceptRules = `[
	{"id": "rm", "effect": "deny", "match": {"command": ["rm -rf *", "git push *"]}},
	{"id": "etc", "effect": "deny", "match": {"pathPrefix": "/etc"}},
	{"id": "rest", "effect": "auto_approve", "match": {"tool": "*"}}]`

func TestDenyMatchesEquivalentCommandsAndPaths(t *testing.T) {
	checkLines(t, parsePolicy(t, allowAllExceptRules), map[policy.Effect][]string{
		deny: {
			"rm -rf x", "ls; rm -rf x", "/bin/rm -rf x", `\rm -rf x`, "r''m -rf x", "r\\\nm -rf x", "RM -rf x", "A=b rm -rf x", "echo $(rm -rf x)",
			"sudo -u root rm -rf x", "env A=b nice rm -rf x", "bash -lc 'rm -rf x'", `eval "rm -rf x"`, "eval rm -rf x", "xargs rm -rf", "time rm -rf x",
			`find . -exec rm -rf {} \;`, "if true; then rm -rf x; fi", "rm -rf x\n'", "git -C x push", "git --no-pager push", "echo ${X:-$(rm -rf x)}",
			"cat /etc/passwd", "cat ../../etc/passwd", "cat //ETC/./passwd", "echo > /etc/new", "cat < /etc/passwd", "cd /srv; cat ../etc/passwd",
			"dd if=/etc/passwd", "cat /etc/*", "/etc/init", "tool --set=key=/etc/passwd", "sh -c 'echo > /etc/x'",
		},
		ask: {
			"rm -fr x", "rm -r -f x", "rm x -rf", "$CMD x", "git $SUB", "echo x | sh", `sh -c "$X"`, "cat $F", "cat /e*/passwd", "tar cf x /",
			"grep -f/etc/passwd", "grep -1f/etc/passwd", "grep -" + strings.Repeat("i", 40) + "f/etc/passwd", "curl -d @/etc/passwd", "curl file:///etc/passwd",
			"tool a,/etc/passwd", "docker run -v /etc:x image", "cd; cat x", "for i in 1 2 3; do cat etc/passwd; cd ..; done",
			"sudo sudo sudo sudo sudo sudo ls",
		},
		allow: {"rm x", "git status", "git log push.go", "echo rm -rf x", "cat /etcetera", "cd sub && ls", "curl https://example.com/etc"},
	})
}

func TestTruncatedArgumentsNeverApproveOrBypassADeny(t *testing.T) {
	cut := func(a policy.Action) policy.Action { a.Partial = true; return a }
	ok := parsePolicy(t, `[{"id": "ok", "effect": "auto_approve", "match": {"command": "ls"}}]`)
	assert.Equal(t, ask, ok.Decide(cut(newBashAction("ls")), nil).Effect)
	assert.Equal(t, deny, parsePolicy(t, allowAllExceptRules).Decide(cut(newBashAction("rm -rf x")), nil).Effect)

	noRm := parsePolicy(t, `[{"id": "rm", "effect": "deny", "match": {"command": "rm *"}}, {"id": "rest", "effect": "auto_approve", "match": {"tool": "*"}}]`)
	for tool, expected := range map[string]policy.Effect{"Bash": ask, "bash": ask, "mcp__shell__run": ask, "Read": allow} {
		assert.Equal(t, expected, noRm.Decide(policy.Action{Tool: tool, Partial: true}, nil).Effect, tool)
	}

	stricter := parsePolicy(t, `[
		{"id": "etc", "effect": "deny", "match": {"pathPrefix": "/etc"}},
		{"id": "two", "effect": "require_approval", "approvers": 2, "match": {"tool": "Edit"}},
		{"id": "never", "effect": "deny", "match": {"tool": "Write"}}]`)
	assert.Equal(t, "never", stricter.Decide(policy.Action{Tool: "Write", Partial: true}, nil).Rule)
	assert.Equal(t, 2, stricter.Decide(policy.Action{Tool: "Edit", Partial: true}, nil).Approvers)
}

func TestEveryArgumentThatNamesAFileIsChecked(t *testing.T) {
	p := parsePolicy(t, allowAllExceptRules)
	for _, name := range []string{"path", "file_path", "filePath", "target", "output_dir", "outputFile", "fileName", "dest"} {
		for _, value := range []any{"/etc/x", []string{"a", "/etc/x"}, []any{nil, "/etc/x"}} {
			assert.Equal(t, deny, p.Decide(policy.Action{Tool: "move", Dir: "/srv", Args: args{name: value, "source": "a"}}, nil).Effect, name)
		}
	}
	assert.Equal(t, allow, p.Decide(policy.Action{Tool: "query", Args: args{"xpath": "/etc", "profile": "/etc"}}, nil).Effect)
	assert.Equal(t, ask, p.Decide(policy.Action{Tool: "move", Args: args{"path": args{}}}, nil).Effect)
	assert.Equal(t, ask, p.Decide(policy.Action{Tool: "Read", Paths: []string{"passwd"}}, nil).Effect, "the working directory is unknown")
}

func TestDenyIgnoresCaseAndUnicodeNormalization(t *testing.T) {
	for _, match := range []string{`"pathPrefix": "/caf\u00e9s"`, `"fileName": "caf\u00e9s"`} {
		p := parsePolicy(t, `[{"id": "r", "effect": "deny", "match": {`+match+`}}]`)
		for _, file := range []string{"/cafe\u0301s/x", "/CAF\u00c9S/x", "/caf\u00e9\u017f/x"} {
			assert.Equal(t, deny, p.Decide(newFileAction("Read", file), nil).Effect, file)
		}
	}
}

func TestHugeLineRequiresApprovalWithoutResolvingEachWord(t *testing.T) {
	lookups := 0
	count := func(file string) (string, error) { lookups++; return file, nil }
	line := strings.Repeat("sudo "+strings.Repeat("a ", 30), 3) + strings.Repeat("a ", 50_000) + "/etc/passwd"
	assert.Equal(t, ask, parsePolicy(t, allowAllExceptRules).Decide(newBashAction(line), count).Effect)
	assert.Less(t, lookups, 5000)
}

func TestTheHighestTierDecidesThenTheFirstRule(t *testing.T) {
	p := parsePolicy(t, `{"policy": [
		{"id": "default", "effect": "deny", "match": {"tool": "{a,b,c,d}"}},
		{"id": "workspace", "effect": "auto_approve", "match": {"tool": "{a,b,c}", "tier": "workspace"}},
		{"id": "user", "effect": "require_approval", "match": {"tool": "{a,b}", "tier": "user"}},
		{"id": "admin", "effect": "deny", "reason": "why", "match": {"tool": "a", "tier": "admin"}},
		{"id": "later", "effect": "auto_approve", "priority": 1, "match": {"tool": "d"}},
		{"id": "tied", "effect": "deny", "match": {"tool": "e"}},
		{"id": "tiebreak", "effect": "deny", "priority": 1, "match": {"tool": "e"}}]}`)
	for tool, rule := range map[string]string{"b": "user", "c": "workspace", "d": "default", "e": "tiebreak", "f": ""} {
		assert.Equal(t, rule, p.Decide(policy.Action{Tool: tool}, nil).Rule)
	}
	assert.Equal(t, policy.Decision{Effect: deny, Matched: true, Rule: "admin", Tier: policy.TierAdmin, Line: 5, Reason: "why", Policy: p.Digest()},
		p.Decide(policy.Action{Tool: "a"}, nil))
	assert.Equal(t, ask, (*policy.Policy)(nil).Decide(newBashAction("ls"), nil).Effect)
}

func TestEachMatcherNarrowsARule(t *testing.T) {
	a := policy.Action{Tool: "mcp__gh__list", Channel: "C1", Thread: "1.1", User: "U1", Dir: "/srv", Args: args{"n": 1, "o": args{"l": []int{2}}}}
	for hit, miss := range map[string]string{
		`"tool": "mcp__*__l*t"`:            `"tool": "MCP__*"`,
		`"channel": "c1"`:                  `"channel": "C2"`,
		`"thread_ts": "1.1"`:               `"thread_ts": "1.2"`,
		`"user": ["U2", "U1"]`:             `"user": "U2"`,
		`"actor": "claude_process"`:        `"actor": "session_owner"`,
		`"dir": "/srv/"`:                   `"dir": "/"`,
		`"argEquals": {"n": 1.0}`:          `"argEquals": {"n": "1"}`,
		`"argEquals": {"o": {"l": [2e0]}}`: `"argEquals": {"n": 1}, "exactArgs": true`,
	} {
		for match, expected := range map[string]policy.Effect{hit: allow, miss: ask} {
			assert.Equal(t, expected, parsePolicy(t, `[{"id": "r", "effect": "auto_approve", "match": {`+match+`}}]`).Decide(a, nil).Effect, match)
		}
	}
	assert.Equal(t, ask, parsePolicy(t, allowAllExceptRules).Decide(policy.Action{Tool: policy.ToolPost}, nil).Effect, "* does not approve a post")
}

func TestPartsWithDifferentApproversRequireAllQuorums(t *testing.T) {
	p := parsePolicy(t, `[
		{"id": "a", "effect": "require_approval", "approvers": 2, "ttlMs": 60000, "match": {"command": "a *"}},
		{"id": "b", "effect": "require_approval", "approveBy": "S1", "barRequester": true, "expiryMs": 1000, "match": {"command": "b"}}]`)
	d := p.Decide(newBashAction("a; b; b; c"), nil)
	assert.Equal(t, []policy.Quorum{{Approvers: 2}, {Approvers: 1, ApproveBy: []string{"S1"}, BarRequester: true}}, d.Quorums())
	assert.Equal(t, time.Second, d.Expiry)
	for line, expected := range map[string]time.Duration{"a x": time.Minute, "b": 0, "a; b": 0, "a; c": 0, "X=1 a": 0, "./a": 0} {
		assert.Equal(t, expected, p.Decide(newBashAction(line), nil).Remember, line)
	}
}

// createProject returns a working directory with symbolic links that point outside it.
func createProject(t *testing.T) (dir, outside string) {
	t.Helper()
	dir, outside = t.TempDir(), t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(outside, "sub"), 0o700))
	for name, to := range map[string]string{"link": outside + "/sub", "dangling": outside + "/new", "loop": "loop", "notes": ".env"} {
		if err := os.Symlink(to, filepath.Join(dir, name)); err != nil {
			t.Skip(err)
		}
	}
	return dir, outside
}

func TestPathsAreMatchedAfterResolvingLinks(t *testing.T) {
	dir, outside := createProject(t)
	t.Setenv("HOME", outside)
	p := parsePolicy(t, `[{"id": "out", "effect": "deny", "match": {"pathPrefix": "~"}}, {"id": "in", "effect": "auto_approve", "match": {"pathPrefix": "."}}]`)
	for file, expected := range map[string]policy.Effect{
		"new/file": allow, "link/new": deny, "dangling": deny, "link/../x": deny, "absent/../link/x": deny, "~/x": deny,
		"loop": ask, dir + "2/x": ask, "a\x00b": ask,
	} {
		a := newFileAction("Write", file)
		a.Dir = dir
		assert.Equal(t, expected, p.Decide(a, policy.ResolveLinks).Effect, file)
	}
}

func TestStartersApproveOnlyInsideTheWorkingDirectory(t *testing.T) {
	dir, _ := createProject(t)
	search := func(tool, key, pattern string) policy.Action {
		return policy.Action{Tool: tool, Args: args{key: pattern}}
	}
	reads := []policy.Action{
		newFileAction("Read", "a.go"), search("Grep", "pattern", "x"), search("Glob", "pattern", "**/*.go"), newBashAction("ls -la"), newBashAction("grep -rn x src"),
		newBashAction("git log --oneline -5 | head -n 3"), newBashAction("find . -name '*.go'"), newBashAction("git diff HEAD~1"), newBashAction("git log --format=%h,%s"),
		newBashAction("ls *.go"), newBashAction("rg -n 'x' --type go | head -30"), newBashAction("sed -n 1,5p a.go"), newBashAction("cd " + dir + " && git status"),
		newBashAction("grep -r --exclude-dir=.git x ."), newBashAction("grep -r --exclude .env x ."), {Tool: "ToolSearch"}, search("Grep", "glob", "*.{json,go}"),
	}
	edits := []policy.Action{newFileAction("Edit", "src/a.go"), newFileAction("Write", "new.go"), newBashAction("ls > list")}
	never := []policy.Action{
		newFileAction("Read", "/etc/passwd"), newFileAction("Read", ".env"), newFileAction("Read", "notes"), newFileAction("Read", "link/x"), newFileAction("Write", "dangling"),
		newFileAction("Write", ".git/hooks/pre-commit"), newFileAction("Edit", ".claude/settings.json"), newFileAction("Write", "../x"), {Tool: "WebFetch"},
		search("Glob", "pattern", "../*"), search("Glob", "pattern", "/etc/*"), search("Grep", "glob", ".env"), search("Grep", "path", "/"),
		newBashAction("cat .git/config"), newFileAction("Read", "config/credentials.yml"), newFileAction("Read", "id_dsa"), newFileAction("Read", "terraform.tfstate"),
		newBashAction("cat ../x"), newBashAction("cat ~/x"), newBashAction("cat .e*"), newBashAction("git show HEAD:.env"), newBashAction("find . -delete"), newBashAction("find . -exec cat {} +"),
		newBashAction("git diff --output=x"), newBashAction("git diff --no-index /etc/passwd a"), newBashAction("git -c core.pager=x log"), newBashAction("git branch -D x"),
		newBashAction("grep -nR x ."), newBashAction("grep -1f/etc/passwd a"), newBashAction("grep -" + strings.Repeat("i", 40) + "f.env a"), newBashAction("ls > .git/config"), newBashAction("go test"),
		search("Grep", "include", ".env"), search("Grep", "glob", "*.{pem,key}"), search("Grep", "glob", "*.go .env"), search("Glob", "pattern", "{a,/etc}/*"),
		newBashAction("grep -r --include='*env' x ."), newBashAction("rg -g '*.{pem,go}' x"), newBashAction("git show HEAD:infra/prod.yml"), newBashAction("git show 'stash^3'"),
		newFileAction("Write", "CLAUDE.md"), newFileAction("Edit", "src/AGENTS.md"), newBashAction("ls ../*.go"), newBashAction("ls link/*.go"), newBashAction("cat *.go"),
		newBashAction("rg --pre=sh x"), newBashAction("sed -n '1e id;p' a.go"), newBashAction("sed -n 1p -e'w x' a.go"), newBashAction("sed -n 1p -i a.go"),
		newBashAction("sed -n 1p .env"), newBashAction("cd .. && ls"), newBashAction("cd && ls"), newBashAction("grep -e --exclude .env"), newBashAction("grep -- --exclude .env"),
	}
	for name, edit := range map[string]policy.Effect{policy.StarterReadOnly: ask, policy.StarterEdit: allow} {
		p, err := policy.New(policy.Starter(name)...)
		require.NoError(t, err)
		assert.Empty(t, p.Check())
		check := func(expected policy.Effect, actions []policy.Action) {
			for _, a := range actions {
				a.Dir = dir
				assert.Equal(t, expected, p.Decide(a, policy.ResolveLinks).Effect, "%s: %s %v", name, a.Tool, a.Args)
			}
		}
		check(allow, reads)
		check(edit, edits)
		check(ask, never)
	}
	assert.Nil(t, policy.Starter("other"))
}

func TestTrustIsNarrowAndNeverOutranksARule(t *testing.T) {
	call := func(a args) policy.Action { return policy.Action{Tool: "deploy", Channel: "C1", Args: a} }
	otherThread, otherUser := newBashAction("make test"), newBashAction("make test")
	otherThread.Thread, otherUser.User = "2.2", "U2"
	for _, c := range []struct {
		trusted, covered policy.Action
		others           []policy.Action
	}{
		{newBashAction("make test"), newBashAction("make 'test'"), []policy.Action{newBashAction("make test x"), newBashAction("make test; ls"), newBashAction("make test > x"), otherThread, otherUser}},
		{newFileAction("Edit", "src/a"), newFileAction("Edit", "src/b"), []policy.Action{newFileAction("Edit", "b"), newFileAction("Write", "src/a")}},
		{newFileAction("Edit", "a"), newFileAction("Edit", "./a"), []policy.Action{newFileAction("Edit", "b")}},
		{newFileAction("Read", "/opt/a"), newFileAction("Read", "/opt/a"), []policy.Action{newFileAction("Read", "/opt/b")}},
		{call(args{"to": "test"}), call(args{"to": "test"}), []policy.Action{call(args{"to": "prod"}), call(args{"to": "test", "force": true})}},
	} {
		rule, description, ok := policy.Trust(c.trusted)
		require.True(t, ok)
		assert.True(t, new(policy.Policy).Decide(c.covered, nil, rule).Trusted, description)
		for _, a := range c.others {
			assert.Equal(t, ask, new(policy.Policy).Decide(a, nil, rule).Effect, "%s: %v", description, a)
		}
		for _, effect := range []policy.Effect{deny, ask} {
			p := parsePolicy(t, `[{"id": "r", "effect": "`+string(effect)+`", "match": {"tool": "*"}}]`)
			assert.Equal(t, effect, p.Decide(c.covered, nil, rule).Effect)
		}
	}
	for _, a := range []policy.Action{
		newBashAction("ls $X"), newBashAction("ls > x"), newBashAction("sh x"), newBashAction("python x"), newBashAction("cd x; ls"), newBashAction("ls '*'"), newFileAction("Grep", "/"), newFileAction("post", ""),
		{Tool: "Read", Channel: "C1"}, {Tool: "x", Channel: "C1", Partial: true},
	} {
		_, _, ok := policy.Trust(a)
		assert.False(t, ok, a)
	}
}

func TestADigestBindsEveryField(t *testing.T) {
	seen := map[string]bool{}
	for _, a := range []policy.Action{
		{}, {Tool: "x"}, {Args: args{"x": 1}}, {Args: args{"x": "1"}}, {Paths: []string{"x"}}, {Dir: "x"}, {Partial: true}, {Sandboxed: true}, {Elevated: true}, {Channel: "x"},
		{Thread: "x"}, {User: "x"}, {Actor: "x"}, {Turn: "x"}, {Text: "x"}, {Text: `\ufffd`}, {Text: "\ufffd"}, {Files: []string{"x"}},
	} {
		sum, err := a.Digest()
		require.NoError(t, err)
		assert.False(t, seen[sum], a)
		seen[sum] = true
	}
	_, err := policy.Action{Text: "\xff"}.Digest()
	assert.ErrorContains(t, err, "not UTF-8")
}
