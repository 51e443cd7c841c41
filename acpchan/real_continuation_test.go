package acpchan_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/fakemodel"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// testRealContinuation takes a real agent through a denial, a reason, a closed session and a follow-up.
func testRealContinuation(t *testing.T, getEnv func(*fakemodel.Server) []string, canSteer bool, command ...string) {
	a := newRealAgent(t)
	a.Ctx = newLongContext(t)
	isWorking, mayContinue := make(chan struct{}), make(chan struct{})
	model := fakemodel.Start(func(r fakemodel.Request) fakemodel.Reply {
		last := r.Last().Text
		switch _, repeated, isRepeat := strings.Cut(last, "same arguments: Bash "); {
		case r.Tool("bash") == "":
		case isRepeat:
			var args object
			assert.NoError(t, json.NewDecoder(strings.NewReader(repeated)).Decode(&args))
			return fakemodel.Reply{Tool: r.Tool("bash"), Args: args}
		case strings.Contains(last, "use staging"):
			return fakemodel.Reply{Text: "Using staging"}
		case strings.Contains(last, "This call did not run"):
			return fakemodel.Reply{Text: "The tool said no"}
		case strings.Contains(last, "and the changelog"):
			return fakemodel.Reply{Text: "Adding the changelog"}
		case strings.Contains(last, "do: work"):
			close(isWorking)
			select {
			case <-mayContinue:
			case <-r.Context.Done():
			}
		}
		return a.replyAsModel(r)
	})
	t.Cleanup(model.Close)
	env := append(getEnv(model), "HOME="+a.agentHome, "PATH="+os.Getenv("PATH"), "SHELL=/bin/bash")
	testenv.ClearEnv(t)
	a.Run(acpchan.New(acpchan.Config{Command: command, Dir: a.dir, Env: env, MaxOpenSessions: 1}))

	first := a.Ask(member, "do: touch first")
	firstCard := a.WaitForCard(first, "Allow")
	second := a.Ask(member, "do: touch second")
	a.WaitForCard(second, "Allow")
	denyWithReason(a.Fixture, second, "use staging")
	a.WaitForReply(second, "Using staging")
	a.ClickButton(firstCard, owner, "Allow")
	a.WaitForReply(firstCard, "The tool said")
	assert.FileExists(t, filepath.Join(a.dir, "first"))
	assert.NoFileExists(t, filepath.Join(a.dir, "second"))

	card := a.WaitForCard(a.Reply(first, member, slacksim.Mention+" do: touch third"), "Deny")
	a.ClickButton(card, owner, "Deny")
	a.WaitForReply(card, "The tool said")
	assert.Len(t, a.ReadJournal(audit.Card), 3)

	a.Reply(first, member, slacksim.Mention+" do: work")
	<-isWorking
	followUp := a.Reply(first, member, slacksim.Mention+" and the changelog")
	if canSteer {
		a.WaitUntil("the message has joined the turn", func() bool {
			return slices.ContainsFunc(a.ReadJournal(audit.TurnEnd), func(e posterntest.Entry) bool { return e.Outcome == "joined the running turn" })
		})
	} else {
		a.WaitForReply(followUp, "Queued")
	}
	close(mayContinue)
	a.WaitForReply(followUp, "Adding the changelog")
	t.Log(strings.Join(posterntest.Bodies(slices.Concat(a.Replies(first), a.Replies(second))), "\n--\n"))
}

func TestOpenCodeContinues(t *testing.T) {
	pkg := "opencode-" + runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	testRealContinuation(t, (*fakemodel.Server).OpenCodeEnv, false, filepath.Join(testenv.NodeModules(t, pkg), pkg, "bin", "opencode"), "acp")
}

func TestClaudeCodesAdapterContinues(t *testing.T) {
	testRealContinuation(t, (*fakemodel.Server).ClaudeEnv, true, findProgram(t, "@agentclientprotocol/claude-agent-acp", "claude-agent-acp"))
}
