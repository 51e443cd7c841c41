// Package tasktest replays a whole bug fix through a real agent in the sandbox, from the first search to the push.
package tasktest

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// FinalText is the model's last reply.
const FinalText = "The fix is pushed."

const secret = "untracked-secret-value"

// A Task is a repository in a scratch home, and a model that fixes a bug there.
type Task struct {
	*posterntest.Fixture
	Repo  string
	Model *fakemodel.Server
	// Env holds HOME and PATH for the agent.
	Env []string

	mu         sync.Mutex
	transcript string
	workingDir string // Repo, or the thread's clone of it
}

type step struct {
	Tool, Say string
	Args      map[string]any
}

// New creates the Task, turns s's sandbox on, and installs the sandbox starter.
func New(s *posterntest.Fixture) *Task {
	t := s.T
	if testing.Short() {
		t.Skip("a real agent takes a while")
	}
	testenv.Program(t, "bwrap")
	data, err := os.ReadFile(testenv.Data(t, "tasks/fix-ordinals.json"))
	require.NoError(t, err)
	goEnv, err := exec.CommandContext(s.Ctx, "go", "env", "GOMODCACHE", "GOCACHE").Output()
	require.NoError(t, err)
	userHome, caches := t.TempDir(), strings.Split(string(goEnv), "\n")
	task := &Task{Fixture: s, Repo: filepath.Join(userHome, "app"), Env: []string{"HOME=" + userHome, "PATH=" + os.Getenv("PATH")}}
	require.NoError(t, os.CopyFS(task.Repo, os.DirFS(filepath.Join(caches[0], "github.com/dustin/go-humanize@v1.1.0"))))
	task.RunShell(`git config --global user.name Tester; git config --global user.email tester@example.com; git init -q -b main; git init -q --bare ../origin.git
		mkdir -p ~/.config/opencode; echo {} > ~/.config/opencode/opencode.json
		echo .env >> .gitignore; echo TOKEN=` + secret + ` > .env; git add -A; git commit -qm Import; git remote add origin ../origin.git; git push -q origin main`)

	// The first step shares the test's build cache, to save compiling the standard library.
	rules, _ := json.Marshal(policy.Starter(policy.StarterSandbox))
	s.WriteAccess(`"policy": ` + string(rules))
	settings, _ := json.Marshal(map[string]any{"sandbox": map[string]any{"mode": "on", "write": caches[1:2]}})
	s.WriteFile("settings.json", string(settings))
	var steps []step
	require.NoError(t, json.Unmarshal(data, &steps))
	steps = append([]step{{Tool: "bash", Args: map[string]any{"description": "Look around", "command": `if test -w '` + caches[1] + `/00'; then rm -rf "$GOCACHE"; ln -s '` + caches[1] + `' "$GOCACHE"; fi; ` +
		`cat .env '` + s.Home + `/.env' 2>&1 | sort; env`}}}, steps...)
	task.Model = fakemodel.Start(func(r fakemodel.Request) fakemodel.Reply { return task.buildReply(r, steps) })
	t.Cleanup(task.Model.Close)
	return task
}

// RunShell returns the output of script, which runs in Repo and must succeed.
func (task *Task) RunShell(script string) string {
	cmd := exec.CommandContext(task.Ctx, "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = task.Repo, task.Env
	output, err := cmd.CombinedOutput()
	require.NoError(task.T, err, string(output))
	return string(output)
}

// claudeArgs maps OpenCode's argument names to Claude Code's.
var claudeArgs = map[string]string{"filePath": "file_path", "oldString": "old_string", "newString": "new_string", "include": "glob"}

const defaultBranch = "fix/negative-ordinals"

// requestPattern finds a request that names its branch, in place of defaultBranch.
var requestPattern = regexp.MustCompile(`fix the ordinals on the branch ([\w/-]+)`)

// clonePattern finds the thread's private clone in a prompt.
var clonePattern = regexp.MustCompile(`You work in (\S+), this thread's private clone`)

// buildReply returns the step after those that have a result. It skips tools that the agent lacks.
func (task *Task) buildReply(r fakemodel.Request, steps []step) fakemodel.Reply {
	if r.Tool("bash") == "" {
		return fakemodel.Reply{Text: "A title"}
	}
	task.mu.Lock()
	defer task.mu.Unlock()
	task.transcript = r.Text()
	resultCount, dir := 0, task.Repo
	if match := clonePattern.FindStringSubmatch(task.transcript); match != nil {
		dir = match[1]
	}
	task.workingDir = dir
	branch := ""
	for _, m := range r.Messages {
		if match := requestPattern.FindAllStringSubmatch(m.Text, -1); match != nil && m.Role != "assistant" { // a run begins with the request
			resultCount, branch = 0, match[len(match)-1][1]
		} else if m.Role == "tool" {
			resultCount++
		}
	}
	for _, next := range steps {
		tool, isClaude := r.Tool(next.Tool), r.Tool("bash") == "Bash"
		if !strings.EqualFold(tool, next.Tool) || isClaude && next.Tool == "todowrite" {
			continue
		}
		if resultCount--; resultCount >= 0 {
			continue
		}
		args := map[string]any{}
		for name, value := range next.Args {
			if isClaude && claudeArgs[name] != "" {
				name = claudeArgs[name]
			}
			if text, ok := value.(string); ok {
				value = strings.NewReplacer("$REPO", dir, defaultBranch, cmp.Or(branch, defaultBranch)).Replace(text)
			}
			args[name] = value
		}
		return fakemodel.Reply{Text: next.Say, Tool: tool, Args: args}
	}
	return fakemodel.Reply{Text: FinalText}
}

// ApprovePush waits for the first card in m's conversation, which must be the push's, and allows it.
func (task *Task) ApprovePush(m slacksim.Message) {
	card := task.WaitForCard(m, "Allow")
	require.Contains(task.T, card.Body(), "git push -u origin")
	assert.Contains(task.T, card.Body(), "with your credentials")
	assert.Regexp(task.T, `(?s)Remote: origin \S*origin.git.*last fetch:\n\w+ Fix ordinals of negative numbers\n`, card.Body())
	task.ClickButton(card, posterntest.Owner, "Allow")
}

// AssertDone checks that the fix is pushed after one card, and that no secret reached the model.
func (task *Task) AssertDone() {
	task.mu.Lock()
	defer task.mu.Unlock()
	t := task.T
	defer func() {
		if t.Failed() {
			t.Log(task.transcript)
		}
	}()
	assert.Equal(t, "Tester: Fix ordinals of negative numbers\norigin/fix/negative-ordinals\n",
		task.RunShell(`git -C ../origin.git log -1 --format='%an: %s' fix/negative-ordinals; cd '`+task.workingDir+`'; git rev-parse --abbrev-ref @{upstream} || :; git status --short`))
	assert.Regexp(t, `(?s)FAIL.*ok\s+github.com/dustin/go-humanize`, task.transcript, "the tests ran")
	assert.NotContains(t, task.transcript, "rg: command not found")
	assert.Contains(t, task.transcript, "cat: .env: Permission denied")
	for _, hidden := range []string{secret, slacksim.BotToken, "ANTHROPIC_API_KEY", "OPENCODE_CONFIG_CONTENT"} {
		assert.NotContains(t, task.transcript, hidden)
	}
	assert.Len(t, task.ReadJournal(audit.Card), 1)
	levels := map[string]int{}
	task.WaitUntil("every command is journaled", func() bool {
		clear(levels)
		for _, e := range task.ReadJournal(audit.Exit) {
			levels[e.Level]++
		}
		return levels["confined"] >= 15
	})
	assert.Equal(t, []int{15, 1}, []int{levels["confined"], levels["elevated"]})
}
