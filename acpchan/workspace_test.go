package acpchan_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// A projectFixture is a Git project, and an agent that takes each line of a message as a step:
// "TOOL PATH" asks for a file tool, "hang" waits for a cancellation, and any other line is a command.
// After the prefix "quiet " it writes no reply.
type projectFixture struct {
	*fixture
	project string
	hanging chan struct{}
}

const projectRules = `{"id": "confined", "effect": "auto_approve", "match": {"tool": "Bash", "sandboxed": true}},
	{"id": "files", "effect": "auto_approve", "match": {"tool": "{Read,Write,Grep}"}}`

func newProjectFixture(t *testing.T) *projectFixture {
	testenv.Program(t, "bwrap")
	p := &projectFixture{hanging: make(chan struct{}, 8)}
	p.fixture = newFixture(t, script{Prompt: p.runSteps})
	p.project = filepath.Join(p.cfg.Dir, "app")
	p.cfg.Terminals, p.cfg.AsksFirst, p.cfg.Env = true, true, []string{"HOME=" + t.TempDir()}
	p.runShell(p.cfg.Dir, `git init -q --bare origin.git; git init -q -b main app; cd app; git config user.name T; git config user.email t@example.com
		mkdir src; echo a > a.txt; echo b > src/b.txt; git add -A; git commit -qm First; git remote add origin ../origin.git; git push -q origin main`)
	p.cfg.Dir = p.project
	p.EnableSandbox()
	p.WriteAccess(`"policy": [` + projectRules + `]`)
	return p
}

func (p *projectFixture) runSteps(c *toolCall) string {
	var results []string
	text, isQuiet := strings.CutPrefix(c.Text(), "quiet ")
	for i, line := range strings.Split(text, "\n") {
		tool, path, _ := strings.Cut(line, " ")
		if kind := map[string]string{"Read": "read", "Write": "edit", "Grep": "search"}[tool]; kind != "" {
			results = append(results, c.Permit(object{"toolCallId": fmt.Sprint(i), "kind": kind, "rawInput": object{"file_path": path, "content": "x"}}))
		} else if line == "hang" {
			p.hanging <- struct{}{}
			select {
			case <-c.Cancelled:
			case <-c.Gone:
			}
			return "cancelled"
		} else if terminal, err := c.Request("terminal/create", object{"command": line}); err != nil {
			return "cancelled"
		} else {
			_, _ = c.Request("terminal/wait_for_exit", terminal) // the output shows a failure
			output, _ := c.Request("terminal/output", terminal)
			results = append(results, strings.Fields(fmt.Sprint(output["output"]))...)
		}
	}
	if !isQuiet {
		c.Say("done: " + strings.Join(results, " ") + ".")
	}
	return ""
}

func (p *projectFixture) runShell(dir, script string) string {
	p.T.Helper()
	cmd := exec.CommandContext(p.Ctx, "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	output, err := cmd.CombinedOutput()
	require.NoError(p.T, err, string(output))
	return strings.TrimSpace(string(output))
}

// getWorkingDir returns the directory of the nth session that the agent created.
func (p *projectFixture) getWorkingDir(n int) string {
	return p.fake.Calls("session/new")[n].Params["cwd"].(string)
}

// waitForHang waits until the agent has reached a step "hang".
func (p *projectFixture) waitForHang() {
	p.T.Helper()
	p.WaitUntil("the agent hangs", func() bool { return len(p.hanging) > 0 })
	<-p.hanging
}

// askAndWait starts a thread, and waits for a reply that contains expected.
func (p *projectFixture) askAndWait(text, expected string) slacksim.Message {
	p.T.Helper()
	m := p.Ask(member, text)
	p.WaitForReply(m, expected)
	return m
}

func (p *projectFixture) replyAndWait(m slacksim.Message, text, expected string) slacksim.Message {
	p.T.Helper()
	p.replyWithMention(m, member, text)
	return p.WaitForReply(m, expected)
}

func TestThreadsDoNotReachEachOthersClones(t *testing.T) {
	p := newProjectFixture(t)
	p.cfg.Dir = filepath.Join(p.project, "src")
	p.WriteAccess(fmt.Sprintf(`"policy": [{"id": "frozen", "effect": "deny", "reason": "frozen", "match": {"tool": "Write", "pathPrefix": %q}}, %s]`, p.project+"/src/frozen", projectRules))
	p.startBridge()
	p.askAndWait("cp b.txt ../a.txt; git commit -qam One; touch unfinished", "2 files changed (+1 -1): a.txt, src/unfinished")
	other := p.getWorkingDir(0)
	m := p.askAndWait("ls; git log --format=%s; test -e "+other+" || test -e "+p.project+"/a.txt || echo hidden", "done: b.txt First hidden.")
	own := p.getWorkingDir(1)
	assert.Equal(t, "src", filepath.Base(own))
	assert.Equal(t, "First", p.runShell(p.project, "git status --short; git log --branches --format=%s"))

	p.replyAndWait(m, strings.Join([]string{"Write " + own + "/new", "Read " + other + "/b.txt", "Write " + other + "/x", "Grep " + filepath.Dir(p.Home),
		"Write " + p.project + "/a.txt", "Write " + own + "/frozen/x"}, "\n"), "done: allow_once"+strings.Repeat(" reject_once", 5))
	assert.Regexp(t, `(?s)another thread's workspace.*the project's own checkout.*Denied by frozen`, p.collectReplies(m, 3))
}

func TestATurnCanBeReviewedUndoneAndContinued(t *testing.T) {
	p := newProjectFixture(t)
	p.startBridge()
	m := p.askAndWait("cp src/b.txt a.txt; git commit -qam One", "1 file changed (+1 -1): a.txt")
	answer, dir := p.WaitForCard(m, "Show diff"), p.getWorkingDir(0)
	assert.Contains(t, answer.Body(), "done:")
	snapshot := p.ReadJournal(audit.Snapshot)[0]
	assert.Equal(t, p.runShell(dir, "git rev-parse HEAD^{tree}"), snapshot.Digest)
	p.replyAndWait(m, "seq 1000 | tee long.txt | wc -l", "1 file changed (+1000 -0): long.txt")

	p.ClickButton(answer, posterntest.UnknownUser, "Show diff")
	p.WaitUntil("the click is refused", func() bool { return len(p.Ephemerals(m.Channel, posterntest.UnknownUser)) > 0 })
	p.ClickButton(answer, owner, "Show diff")
	assert.NotContains(t, p.WaitForReply(m, "-a\n+b\n").Body(), "long.txt")
	p.replyAndWait(p.askAndWait("true", "done"), "!diff "+filepath.Base(dir)+" "+snapshot.ID, "no such workspace")
	p.replyWithMention(m, member, "!diff")
	file, err := p.WaitReply(p.Ctx, m, func(m slacksim.Message) bool { return len(m.Files) > 0 })
	require.NoError(t, err)
	assert.Regexp(t, `(?s)\+b\n.*\+1000\n`, string(file.Files[0].Data))

	p.replyAndWait(m, "!session", "cd "+dir)
	p.replyAndWait(m, "!undo 2", "it takes no argument")
	p.runShell(dir, "echo mine > manual.txt")
	branch := regexp.MustCompile(`postern/rolled-back/\w+`).FindString(p.replyAndWait(m, "!undo", "2 files changed (+0 -1001)").Body())
	p.replyWithMention(m, member, "!undo")
	p.WaitUntil("the commit is undone", func() bool { return strings.Count(p.collectReplies(m, 3), "are back to before") == 2 })
	p.replyAndWait(m, "!undo", "no turn to undo")
	assert.Equal(t, "mine\n"+branch, p.runShell(dir, "git show "+branch+":manual.txt; git branch --format='%(refname:short)' --list 'postern/rolled-back/*'"))
	p.replyAndWait(m, "git log --format=%s; git status --short; cat a.txt", "done: First a.")
	assert.Contains(t, p.getPrompt(3), "has undone")
}

func TestAStoppedTurnShowsItsChanges(t *testing.T) {
	p := newProjectFixture(t)
	m := p.startBridge().Ask(member, "touch new.txt\nhang")
	p.waitForHang()
	p.replyAndWait(m, "!diff", "new file mode")
	p.replyAndWait(m, "!stop", "Stopped.")
	p.WaitForCard(m, "Show diff")
}

func TestAnInterruptedTurnIsRolledBackAndRejoinsItsCard(t *testing.T) {
	p := newProjectFixture(t)
	p.WriteAccess(`"policy": [{"id": "push", "effect": "require_approval", "approvers": 2, "match": {"command": ["git push *"]}}, ` + projectRules + `]`)
	m := p.startBridge().Ask(member, "Read a.txt\necho more | tee -a a.txt; GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' git commit -qam One\ngit push -q origin HEAD:topic")
	p.ClickButton(p.WaitForCard(m, "Allow"), owner, "Allow")
	p.WaitUntil("the vote is stored", func() bool { return len(p.ReadJournal(audit.Vote)) == 1 })
	admin.Of(p.bridge).AbandonLease()

	p.WaitUntil("the push is decided again", func() bool {
		return strings.Count(fmt.Sprint(p.ReadJournal(audit.Decision)), "require_approval") == 2
	})
	p.ClickButton(p.WaitForCard(m, "Allow"), posterntest.CoOwner, "Allow")
	p.WaitForReply(m, "1 file changed (+1 -0)")
	assert.Equal(t, "One\nFirst\na\nmore", p.runShell(p.project+"/../origin.git", "git log --format=%s topic; git show topic:a.txt"))
	assert.Len(t, p.ReadJournal(audit.Card), 1)
	assert.Equal(t, "rolled back", p.ReadJournal(audit.Snapshot)[0].Outcome)
	assert.Contains(t, p.getPrompt(1), "were rolled back")
}

func TestOnlyRevertibleTurnsRunAgainByThemselves(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	for name, c := range map[string]struct {
		workspace, step string
		hasRoot         bool
		isRerun         bool
	}{
		"a read in place":         {workspace: "shared", step: "Read a.txt", isRerun: true},
		"a write in the clone":    {step: "Write a.txt", isRerun: true},
		"a change in place":       {workspace: "shared", step: "touch new.txt"},
		"a write elsewhere":       {step: "Write /elsewhere/a.txt"},
		"a command beside a root": {step: "touch new.txt", hasRoot: true},
		"a connection":            {step: "curl -s --noproxy '' " + server.URL},
		"an elevated command":     {step: "git fetch -q origin"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProjectFixture(t)
			if p.cfg.Workspace = c.workspace; c.hasRoot {
				p.cfg.Roots = []string{t.TempDir()}
			}
			p.WriteAccess(`"policy": [{"id": "local", "effect": "auto_approve", "match": {"tool": "Network", "host": ["127.0.0.1"]}},
				{"id": "fetch", "effect": "auto_approve", "elevated": true, "match": {"command": ["git fetch *"]}}, ` + projectRules + `]`)
			m := p.startBridge().Ask(member, c.step+"\nhang")
			p.waitForHang()
			if admin.Of(p.bridge).AbandonLease(); !c.isRerun {
				p.WaitForReply(m, "I could not finish that")
				assert.NotContains(t, fmt.Sprint(p.ReadJournal(audit.Snapshot)), "rolled back")
				return
			}
			p.waitForHang()
			p.replyAndWait(m, "!stop", "Stopped.")
		})
	}
}

func TestTurnsInPlaceShareOneWriteLease(t *testing.T) {
	p := newProjectFixture(t)
	p.cfg.Workspace = "shared"
	first := p.startBridge().Ask(member, "touch first.txt\nhang")
	p.waitForHang()
	p.askAndWait("Read a.txt", "done: allow_once")
	second := p.Ask(owner, "touch second.txt\ngit fetch -q origin")
	assert.Contains(t, p.WaitForReply(second, "Waiting for the turn of").Body(), "u0member")
	assert.NoFileExists(t, filepath.Join(p.project, "second.txt"))
	p.replyWithMention(first, member, "!stop")

	card := p.WaitForCard(second, "Allow")
	third := p.askAndWait("touch third.txt", "1 file changed (+0 -0): third.txt")
	p.ClickButton(card, owner, "Allow")
	p.WaitForReply(second, "done")
	p.replyAndWait(third, "!diff", "new file mode")
	p.replyAndWait(third, "!undo", "nothing is rolled back")
	p.replyAndWait(third, "!session", "which other threads share")
	assert.FileExists(t, filepath.Join(p.project, "third.txt"))
}

func TestAnOwnersDMAndEarlierThreadsWorkInPlace(t *testing.T) {
	p := newProjectFixture(t)
	p.cfg.Workspace = "shared"
	p.startBridge()
	earlier := p.askAndWait("true", "done")
	p.stop()
	p.cfg.Workspace = ""
	p.startBridge()
	p.replyAndWait(earlier, "pwd", "done: "+p.project+".")
	p.WaitForReply(p.Say(p.DM(owner), owner, "pwd"), "done: "+p.project+".")
	p.askAndWait("pwd", "-workspaces/acp/")
}

func TestSetupRunsOnceAndAFailureIsReported(t *testing.T) {
	p := newProjectFixture(t)
	p.runShell(p.project, "echo included > local.yml")
	p.cfg.Include = []string{"local.yml"}
	p.cfg.Setup = []string{"sh", "-c", `test -e ` + p.Home + `/.env || { ls ready.txt && cat local.yml >> setup.out; }`}
	p.startBridge()
	m := p.askAndWait("touch ready.txt", "done")
	assert.Regexp(t, `(?s)exit status 2.*cannot access 'ready.txt'`, p.WaitForReply(m, "The setup command").Body())
	assert.Contains(t, p.getPrompt(0), "The setup command")
	p.replyAndWait(m, "cat setup.out", "done: included.")
	p.replyAndWait(m, "wc -l setup.out", "done: 1 setup.out.")
	assert.NotContains(t, p.getPrompt(2), "The setup command")
}

func TestAThreadGetsItsWorkspaceBack(t *testing.T) {
	p := newProjectFixture(t)
	p.startBridge()
	m := p.askAndWait("git commit -q --allow-empty -m One; touch new.txt", "1 file changed")
	waitForTurns(p.Fixture, 1)
	require.NoError(t, os.RemoveAll(p.Home+"-workspaces"))
	p.replyAndWait(m, "echo recovered; git log -1 --format=%s; ls new.txt", "done: recovered One new.txt.")
	p.WaitForReply(m, "had been deleted")
	assert.Len(t, p.fake.Calls("initialize"), 2, "the agent's sandbox had the deleted directory mounted")

	p.stop()
	p.cfg.WorkspaceIdleMs = 20
	p.startBridge()
	p.WaitUntil("the workspace is pruned", func() bool { _, err := os.Stat(p.getWorkingDir(0)); return err != nil })
	assert.Contains(t, p.runShell(p.project, "git ls-tree --name-only $(git for-each-ref --format='%(refname)' refs/postern/saved)"), "new.txt")
	p.replyAndWait(m, "!session", "Its next message restores it")
	p.replyAndWait(m, "echo restored; git log -1 --format=%s; ls new.txt", "done: restored One new.txt.")
	p.WaitForReply(m, "removed while it was idle. It is restored")

	p.stop()
	require.NoError(t, os.RemoveAll(p.Home+"-workspaces"))
	require.NoError(t, os.RemoveAll(filepath.Join(p.Home, "workspaces")))
	p.startBridge()
	p.replyAndWait(m, "echo moved; git log -1 --format=%s", "done: moved First.")
	p.WaitForReply(m, "is not on this host")
}

func TestAnElevatedCommandIgnoresTheClonesConfiguration(t *testing.T) {
	p := newProjectFixture(t)
	p.startBridge()
	m := p.askAndWait("git commit -q --allow-empty -m One", "done")
	p.runShell(p.getWorkingDir(0), `git config remote.origin.url /nonexistent; git config remote.origin.receivepack 'touch ran; git-receive-pack'`)
	p.replyWithMention(m, member, "git push -q origin HEAD:topic")
	p.ClickButton(p.WaitForCard(m, "Allow"), owner, "Allow")
	waitForTurns(p.Fixture, 2)
	assert.Equal(t, "One", p.runShell(p.project+"/../origin.git", "git log -1 --format=%s topic"))
	assert.NoFileExists(t, filepath.Join(p.getWorkingDir(0), "ran"))
}

func TestAnApprovalInPlaceIsConsumedUnderTheLease(t *testing.T) {
	p := newProjectFixture(t)
	p.cfg.Workspace = "shared"
	p.WriteAccess(`"policy": [{"id": "ask", "effect": "require_approval", "match": {"tool": "Write"}}, ` + projectRules + `]`)
	writer := p.startBridge().Ask(member, "Write "+p.project+"/a.txt")
	card := p.WaitForCard(writer, "Allow")
	holder := p.Ask(member, "true\nhang")
	p.waitForHang()
	p.ClickButton(card, owner, "Allow")
	p.WaitForReply(writer, "Waiting for the turn of")
	assert.NotContains(t, fmt.Sprint(p.ReadJournal(audit.Grant)), "spent")
	p.replyWithMention(holder, member, "!stop")
	p.WaitForReply(writer, "done: allow_once")
}

func TestCommandsRunAfterAPruneByAnotherProcess(t *testing.T) {
	p := newProjectFixture(t)
	p.startBridge()
	m := p.askAndWait("touch new.txt", "1 file changed")
	waitForTurns(p.Fixture, 1)
	require.NoError(t, os.RemoveAll(filepath.Join(p.Home, "sandbox", "projects"))) // as `postern workspace prune` does for the clone
	require.NoError(t, os.RemoveAll(p.getWorkingDir(0)))
	p.replyAndWait(m, "ls", "done: a.txt new.txt src.")
}

func TestAJobRunKeepsItsCloneOnlyIfItPostedOrChangedSomething(t *testing.T) {
	p := newProjectFixture(t)
	p.WriteAccess(`"postTo": ["` + posterntest.Channel + `"], "policy": [` + projectRules + `]`)
	p.startBridge()
	for i, prompt := range []string{"quiet true", "quiet git commit -qm Empty --allow-empty", "quiet touch new.txt", "true"} {
		name := fmt.Sprint("job", i)
		_, err := p.bridge.Schedules().Add(p.Ctx, postern.Job{Name: name, Prompt: prompt, Cron: "0 9 29 2 *", Zone: "UTC", Channel: posterntest.Channel, User: member})
		require.NoError(t, err)
		require.NoError(t, p.bridge.Schedules().Run(p.Ctx, name))
		waitForTurns(p.Fixture, i+1)
		_, err = os.Stat(p.getWorkingDir(i))
		assert.Equal(t, i == 0, os.IsNotExist(err), prompt)
		assert.Len(t, strings.Fields(p.runShell(p.project, "git for-each-ref --format='%(refname)' refs/postern")), i, prompt)
	}
	footer, err := p.Wait(p.Ctx, posterntest.Channel, "", slacksim.HasButton("Show diff"))
	require.NoError(t, err)
	p.ClickButton(footer, member, "Show diff")
	p.WaitForReply(footer, "new file mode")
}
