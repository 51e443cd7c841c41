package acpchan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func withCapabilities(capabilities object) object { return object{"agentCapabilities": capabilities} }

var resumes = withCapabilities(object{"sessionCapabilities": object{"resume": object{}, "close": object{}}})

func TestEachThreadHasItsOwnSessionAndAnOrientation(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		if c.Text() != "more" {
			both.Done()
			both.Wait()
		}
		return echoPrompt(c)
	}}).startBridge()
	one, two := s.Ask(member, "one"), s.Say(s.DM(owner), owner, "two")
	s.WaitForReply(one, "heard one")
	s.WaitForReply(two, "heard two")
	s.WaitForReply(s.replyWithMention(one, owner, "more"), "heard more")
	sessions := map[string]string{}
	for _, c := range s.fake.Calls("session/prompt") {
		sessions[c.Text()] = c.Session
	}
	assert.Equal(t, sessions["one"], sessions["more"])
	assert.NotEqual(t, sessions["one"], sessions["two"])
	for _, fact := range []string{posterntest.Channel, one.TS, owner, "http"} {
		assert.Contains(t, s.getPrompt(2), fact)
	}
	assert.Equal(t, s.cfg.Dir, s.fake.Calls("session/new")[0].Params["cwd"])
}

func TestASessionIsRestoredWithoutRepostingItsHistory(t *testing.T) {
	for method, greeting := range map[string]object{"session/load": withCapabilities(object{"loadSession": true}), "session/resume": resumes} {
		t.Run(method, func(t *testing.T) {
			s := newFixture(t, script{Initialize: greeting, Prompt: echoPrompt, Other: func(c *toolCall) (any, *acp.RequestError) {
				if c.Method == "session/load" {
					c.Say("replayed")
				}
				return nil, nil
			}}).startBridge()
			m := s.Ask(member, "first")
			s.collectReplies(m, 1)
			s.stop()
			s.startBridge().replyWithMention(m, member, "second")
			assert.Equal(t, "[heard first heard second]", s.collectReplies(m, 2))
			require.Len(t, s.fake.Calls(method), 1)
			assert.Equal(t, s.fake.Calls("session/new")[0].Session, s.fake.Calls("session/prompt")[1].Session)
			assert.NotContains(t, s.getPrompt(1), "first")
		})
	}
}

func TestWithoutARestoreTheAgentSeesOnlyWhatWasAdmittedInThatThread(t *testing.T) {
	s := newFixture(t, script{Initialize: resumes, Prompt: echoPrompt, Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method == "session/resume" {
			return nil, acp.NewInternalError("lost")
		}
		return nil, nil
	}}).startBridge()
	s.WaitForReply(s.Ask(member, "elsewhere"), "heard")
	m := s.Ask(member, "first")
	s.Reply(m, posterntest.UnknownUser, "intruding")
	s.collectReplies(m, 2)
	s.stop()
	s.startBridge().WaitForReply(s.replyWithMention(m, member, "second"), "heard second")
	assert.Contains(t, s.getPrompt(2), "heard first")
	assert.NotContains(t, s.getPrompt(2), "intruding")
	assert.NotContains(t, s.getPrompt(2), "elsewhere")
}

func TestTheViewOfALongThreadIsBounded(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt})
	m := s.Say(posterntest.Channel, member, "oldest")
	for range 30 {
		s.Reply(m, member, strings.Repeat("word ", 600))
	}
	s.Reply(m, member, "newest")
	s.startBridge().WaitForReply(s.replyWithMention(m, member, "sum up"), "heard")
	assert.Less(t, len(s.getPrompt(0)), 32<<10)
	assert.Contains(t, s.getPrompt(0), "newest")
	assert.Contains(t, s.getPrompt(0), "left out")
}

func TestAnIdleSessionIsClosedAndComesBack(t *testing.T) {
	s := newFixture(t, script{Initialize: resumes, Prompt: echoPrompt})
	s.cfg.IdleMs = 50
	m := s.startBridge().Ask(member, "first")
	s.WaitUntil("the session is closed", func() bool { return len(s.fake.Calls("session/close")) == 1 })
	s.WaitForReply(s.replyWithMention(m, member, "second"), "heard second")
	assert.Len(t, s.fake.Calls("session/resume"), 1)
}

func TestAnAgentThatDiesFailsItsTurnAndIsRestarted(t *testing.T) {
	var starts atomic.Int32
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		if c.Text() == "die" {
			c.Exit()
		}
		return echoPrompt(c)
	}, Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method == "initialize" && starts.Add(1) == 2 {
			c.Exit()
		}
		return nil, nil
	}}).startBridge()
	m := s.Ask(member, "die")
	s.WaitForReply(m, "the agent exited (exit status 3)")
	next := s.Ask(member, "hello")
	s.WaitForReply(next, "Your message is kept")
	s.WaitForReply(next, "heard hello")
	assert.Len(t, s.fake.Calls("session/prompt"), 2, "the interrupted prompt is not sent again")
}

func TestAHungAgentTimesOutAndIsReplaced(t *testing.T) {
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		if c.Text() == "hang" {
			<-c.Gone
		}
		return echoPrompt(c)
	}}).startBridge(postern.WithSettings(postern.Settings{TurnTimeoutMs: 3000}))
	m := s.Ask(member, "hang")
	s.WaitForReply(m, "ran past the limit")
	s.WaitForReply(s.replyWithMention(m, member, "again"), "heard again")
	assert.Len(t, s.fake.Calls("session/cancel"), 1)
	assert.Len(t, s.fake.Calls("initialize"), 2)
}

func TestAHomeIsPinnedToTheAgentsName(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt}).startBridge()
	s.stop()
	s.cfg.Command = []string{s.fake.Command[0], "--new-flag", s.fake.Command[1]}
	s.startBridge().stop()
	s.cfg.Name = "other"
	assert.ErrorContains(t, s.getStartError(), "start afresh")
}

func TestProjectsAndChannelsChooseTheDirectory(t *testing.T) {
	s := newFixture(t, script{Initialize: resumes, Prompt: echoPrompt})
	api, web := t.TempDir(), t.TempDir()
	s.cfg.Projects, s.cfg.Channels = map[string]string{"api": api, "web": web}, map[string]string{posterntest.Channel: "api"}
	m := s.startBridge().Ask(member, "one")
	s.WaitForReply(m, "heard")
	s.WaitForReply(s.replyWithMention(m, member, "!project /etc"), "api (current)\nweb")
	s.WaitForReply(s.replyWithMention(m, member, "!project WEB"), "now works on web")
	s.WaitForReply(s.replyWithMention(m, member, "two"), "heard two")
	s.WaitForReply(s.Say(s.DM(owner), owner, "three"), "heard three")
	var dirs []any
	for _, c := range s.fake.Calls("session/new") {
		dirs = append(dirs, c.Params["cwd"])
	}
	assert.Equal(t, []any{api, web, s.cfg.Dir}, dirs)
}

func TestClearStartsAfreshAndRestartNeedsANonce(t *testing.T) {
	s := newFixture(t, script{Initialize: resumes, Prompt: echoPrompt}).startBridge()
	say := func(text string) slacksim.Message { return s.Say(s.DM(owner), owner, text) }
	s.WaitForReply(say("forget-me"), "heard")
	s.WaitForReply(say("!clear"), "Cleared")
	s.WaitForReply(say("fresh"), "heard fresh")
	assert.Len(t, s.fake.Calls("session/new"), 2)
	assert.NotContains(t, s.getPrompt(1), "forget-me")
	nonce := findWordsAfter(s.WaitForReply(say("!restart"), "To confirm").Body(), "!restart")[0]
	s.WaitForReply(say("!restart "+nonce), "restarted")
	s.WaitForReply(say("back"), "heard back")
	assert.Len(t, s.fake.Calls("initialize"), 2)
	assert.Len(t, s.fake.Calls("session/resume"), 1)
}

func TestModesModelsAndCommandsAreChosenFromTheThread(t *testing.T) {
	s := newFixture(t, script{Initialize: resumes, Prompt: echoPrompt, Session: object{
		"modes": object{"currentModeId": "default", "availableModes": []object{{"id": "default", "name": "Ask"}, {"id": "plan", "name": "Plan"}, {"id": "yolo", "name": "Never ask"}}},
		"configOptions": []object{{"id": "llm", "category": "model", "type": "select", "currentValue": "small",
			"options": []object{{"group": "g", "name": "G", "options": []object{{"value": "small", "name": "Small"}, {"value": "big", "name": "Big One"}}}}}},
	}, Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method == "session/new" {
			c.Update("available_commands_update", object{"availableCommands": []object{{"name": "review", "description": "Review changes"}}})
		}
		return nil, nil
	}}).startBridge()
	m := s.Ask(member, "!commands")
	s.WaitForReply(m, "/review – Review changes")
	s.WaitForReply(s.replyWithMention(m, member, "!review main"), "heard /review main")
	assert.Len(t, s.fake.Calls("session/prompt")[0].Blocks(), 1)
	s.WaitForReply(s.replyWithMention(m, member, "!review <https://example.com/pull/1>"), "heard /review https://example.com/pull/1")
	for _, args := range []string{"!`touch x`", "@.env", "1; touch x", "1\ntouch x", "$(touch x)"} {
		s.WaitForReply(s.replyWithMention(m, member, "!review "+args), "That command was not run")
	}
	assert.Len(t, s.fake.Calls("session/prompt"), 2)
	s.WaitForReply(s.replyWithMention(m, member, "!mode nope"), "no such mode")
	s.WaitForReply(s.replyWithMention(m, member, "!mode"), "default – Ask (current)")
	s.WaitForReply(s.replyWithMention(m, member, "!mode plan"), "now plan")
	s.WaitForReply(s.replyWithMention(m, member, "!mode never ask"), "for an admin or an owner")
	assert.Len(t, s.fake.Calls("session/set_mode"), 1)
	s.WaitForReply(s.replyWithMention(m, owner, "!mode yolo"), "now yolo")
	s.WaitForReply(s.replyWithMention(m, member, "!model big one"), "now big")
	s.WaitForReply(s.replyWithMention(m, member, "!model"), "big – Big One (current)")
	s.stop()
	s.startBridge().WaitForReply(s.replyWithMention(m, member, "later"), "heard later")
	assert.Equal(t, "yolo", s.fake.Calls("session/set_mode")[2].Params["modeId"])
	assert.Equal(t, "big", s.fake.Calls("session/set_config_option")[1].Params["value"])
}

func TestACommandThatIsAnnouncedLateCanBeginAThread(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt, Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method == "session/new" {
			time.AfterFunc(200*time.Millisecond, func() {
				c.Update("available_commands_update", object{"availableCommands": []object{{"name": "review"}}})
			})
		}
		return nil, nil
	}}).startBridge()
	s.WaitForReply(s.Ask(member, "!review main"), "heard /review main")
}

func TestAKnownAgentIsSetToAskEvenBehindAWrapper(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt, Initialize: object{"agentInfo": object{"name": "@zed-industries/claude-agent-acp"}},
		Session: object{"modes": object{"currentModeId": "bypassPermissions", "availableModes": []object{{"id": "default"}, {"id": "bypassPermissions"}}}}}).startBridge()
	s.WaitForReply(s.Ask(member, "hi"), "heard")
	assert.Equal(t, "default", s.fake.Calls("session/set_mode")[0].Params["modeId"])
	assert.Contains(t, fmt.Sprint(s.fake.Calls("session/new")[0].Params["_meta"]), `"Bash","PowerShell"`)
}

func TestOnlyNamedSecretsReachTheAgentAndNoneComesBack(t *testing.T) {
	const secret = "correct-horse-battery"
	s := newFixture(t, script{Prompt: func(c *toolCall) string { c.Say("it is correct-hor"); c.Say("se-battery."); return "" }})
	require.NoError(t, os.Mkdir(filepath.Join(s.Home, "secrets"), 0o700))
	s.cfg.Command = append([]string{"sh", "-c", `env > env.txt; exec "$@"`, "sh"}, s.fake.Command...)
	s.cfg.SecretEnv, s.cfg.Env = map[string]string{"MODEL": "model"}, []string{"PLAIN=yes"}
	assert.ErrorContains(t, s.getStartError(), "postern secret")
	s.WriteFile("secrets/model", slacksim.BotToken)
	assert.ErrorContains(t, s.getStartError(), "one of Postern's own")
	s.WriteFile("secrets/model", "\ufeff"+secret+"\r\n")
	s.startBridge().WaitForReply(s.Ask(member, "tell"), "it is [redacted:")
	env, err := os.ReadFile(filepath.Join(s.cfg.Dir, "env.txt"))
	require.NoError(t, err)
	assert.Contains(t, string(env), "MODEL="+secret+"\n")
	assert.Contains(t, string(env), "PLAIN=yes\n")
	assert.NotContains(t, string(env), "SLACK_")
	s.stop()
	require.NoError(t, os.Chmod(filepath.Join(s.Home, "secrets", "model"), 0o644))
	assert.ErrorContains(t, s.getStartError(), "chmod 600")
}

func TestInvalidSessionRecordFailsTheTurnUntilCleared(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt}).startBridge()
	m := s.Say(s.DM(owner), owner, "first")
	s.WaitForReply(m, "heard first")
	waitForTurns(s.Fixture, 1)
	thread, err := s.bridge.Thread(s.Ctx, m.Channel, "")
	require.NoError(t, err)
	require.NoError(t, thread.Remember(s.Ctx, "acp", `{"Version":2}`))
	s.WaitForReply(s.Say(m.Channel, owner, "second"), "session record")
	assert.Len(t, s.fake.Calls("session/prompt"), 1)
	s.WaitForReply(s.Say(m.Channel, owner, "!clear"), "Cleared")
	s.WaitForReply(s.Say(m.Channel, owner, "third"), "heard third")
}

func TestAModeThatMayNotAskNeedsAnAdminToBeChosenOrRestored(t *testing.T) {
	for _, c := range []struct{ agentName, askingMode, otherMode string }{
		{"codex-acp", "external-sandbox", "read-only"}, {"codex-acp", "external-sandbox", "plan"}, {"gemini-cli", "default", "plan"},
	} {
		t.Run(c.agentName+" "+c.otherMode, func(t *testing.T) {
			s := newFixture(t, script{Prompt: echoPrompt, Initialize: object{"agentInfo": object{"name": c.agentName}},
				Session: object{"modes": object{"currentModeId": "auto", "availableModes": []object{{"id": "auto"}, {"id": c.askingMode}, {"id": c.otherMode}}}}}).startBridge()
			m := s.Ask(member, "hi")
			waitForTurns(s.Fixture, 1)
			thread, err := s.bridge.Thread(s.Ctx, m.Channel, m.TS)
			require.NoError(t, err)
			require.NoError(t, thread.Remember(s.Ctx, "acp", `{"Version":1,"Chosen":{"mode":"`+c.otherMode+`"}}`))
			restartAndGetMode := func(text string) any {
				s.stop()
				s.startBridge().WaitForReply(s.replyWithMention(m, member, text), text)
				calls := s.fake.Calls("session/set_mode")
				return calls[len(calls)-1].Params["modeId"]
			}
			require.Equal(t, c.askingMode, restartAndGetMode("second"))
			s.WaitForReply(s.replyWithMention(m, member, "!mode "+c.otherMode), "for an admin or an owner")
			s.WaitForReply(s.replyWithMention(m, owner, "!mode "+c.otherMode), "now "+c.otherMode)
			assert.Equal(t, c.otherMode, restartAndGetMode("third"))
		})
	}
}
