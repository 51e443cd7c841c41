package acpchan_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
)

func waitForExit(s *fixture, c *toolCall) {
	s.T.Helper()
	select {
	case <-c.Gone:
	case <-s.Ctx.Done():
		s.T.Fatal("the agent's process did not exit")
	}
}

func TestHungAgentIsRestartedAndItsMessagesAreAnswered(t *testing.T) {
	var isHung, isDown atomic.Bool
	s := newFixture(t, script{Prompt: echoPrompt, Other: func(c *toolCall) (any, *acp.RequestError) {
		if c.Method == acp.AgentMethodInitialize && isHung.Swap(false) && isDown.Load() {
			isHung.Store(true)
			c.Exit()
		} else if isHung.Load() {
			<-c.Gone
		}
		return nil, nil
	}})
	s.cfg.HangTimeoutMs, s.cfg.AsksFirst = 2000, true
	s.startBridge()
	known := s.Ask(member, "one")
	s.WaitForReply(known, "heard one")

	isHung.Store(true)
	isDown.Store(true)
	s.replyWithMention(known, member, "two")
	fresh := s.Ask(member, "three")
	s.WaitForReply(fresh, "Your message is kept")
	s.WaitUntil("status names the problem", func() bool {
		status, err := s.bridge.Status(s.Ctx)
		return err == nil && strings.Contains(strings.Join(status.Problems, "\n"), "message(s) wait, since the agent is not available")
	})
	isDown.Store(false)
	s.WaitForReply(fresh, "heard three")
	s.WaitForReply(known, "heard two")
	s.WaitUntil("status has no problem", func() bool {
		status, err := s.bridge.Status(s.Ctx)
		return err == nil && len(status.Problems) == 0
	})
}

func TestSilentAgentThatIsAliveIsNotRestarted(t *testing.T) {
	pings := make(chan struct{}, 100)
	s := newFixture(t, script{
		Prompt: func(c *toolCall) string {
			for range 5 {
				<-pings
			}
			return echoPrompt(c)
		},
		Other: func(c *toolCall) (any, *acp.RequestError) {
			if !strings.HasPrefix(c.Method, "_") {
				return nil, nil
			}
			pings <- struct{}{}
			return nil, acp.NewMethodNotFound(c.Method)
		}})
	s.cfg.HangTimeoutMs = 2000
	s.startBridge().WaitForReply(s.Ask(member, "slowly"), "heard slowly")
	assert.Len(t, s.fake.Calls("initialize"), 1)
}

func TestAgentThatIgnoresACancellationEndsWithItsLastTurn(t *testing.T) {
	release, stopped, verdict := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		c.Say("working on " + c.Text() + " ")
		switch c.Text() {
		case "runaway":
			<-stopped
			verdict <- c.Permit(fakeagent.Shell("1", "true"))
			<-c.Gone
		case "long":
			<-release
		}
		return echoPrompt(c)
	}})
	s.WriteAccess(`"policy": [{"id": "all", "effect": "auto_approve", "match": {"tool": "*"}}]`)
	s.startBridge()
	runaway, long := s.Ask(member, "runaway"), s.Ask(owner, "long")
	s.WaitUntil("both run", func() bool { return len(s.fake.Calls("session/prompt")) == 2 })
	s.WaitForReply(s.Reply(runaway, member, "!stop"), "Stopped.")
	close(stopped)
	assert.Equal(t, "cancelled", <-verdict)

	s.WaitForReply(s.Ask(member, "new"), "heard new")
	prompts := s.fake.Calls("session/prompt")
	assert.NotEqual(t, prompts[0].Gone, prompts[2].Gone, "new work does not keep the process alive")
	close(release)
	s.WaitForReply(long, "heard long")
	waitForExit(s, prompts[0])
}

func TestFollowUpSteersAnAgentThatSupportsIt(t *testing.T) {
	added := make(chan string, 1)
	s := newFixture(t, script{Initialize: object{"_meta": object{"steering": object{"supported": true}}},
		Prompt: func(c *toolCall) string {
			c.Say("Starting. ")
			c.Say("Then: " + <-added)
			return ""
		},
		Other: func(c *toolCall) (any, *acp.RequestError) {
			if c.Method != "_session/steering" {
				return nil, nil
			}
			added <- c.Text()
			return object{"outcome": "injected"}, nil
		}}).startBridge()
	m := s.Ask(member, "deploy")
	s.WaitForReply(s.replyWithMention(m, member, "to staging"), "Then: to staging")
	assert.NotContains(t, s.collectReplies(m, 2), "Queued")
	assert.Len(t, s.fake.Calls("session/prompt"), 1)
}

func TestRoutedAgentsStartOnUseStopWhenIdleAndFailAlone(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt, Initialize: object{"agentCapabilities": object{"loadSession": true}}})
	s.cfg.Name = "fake"
	_, stop := s.Run(acpchan.New(s.cfg))
	m := s.Ask(member, "before the upgrade")
	s.WaitForReply(m, "heard before")
	stop()

	crashing, err := fakeagent.Start(script{Prompt: func(c *toolCall) string { c.Exit(); return "" }})
	require.NoError(t, err)
	t.Cleanup(crashing.Close)
	require.NoError(t, os.MkdirAll(filepath.Join(s.Home, "secrets"), 0o700))
	s.WriteFile("secrets/shared", "a-key-that-both-agents-have")
	s.cfg.SecretEnv, s.cfg.IdleMs, s.cfg.HangTimeoutMs, s.cfg.Instructions = map[string]string{"KEY": "shared"}, 500, 2000, "Answer in French."
	router := acpchan.NewRouter(map[string]acpchan.Config{"coder": s.cfg, "oncall": {Command: crashing.Command, Dir: t.TempDir(), SecretEnv: s.cfg.SecretEnv}})
	router.Agents["bot"] = postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return t.Reply(ctx, "the bot's answer") })
	router.Default = "oncall"
	s.Run(router)
	assert.Len(t, s.fake.Calls("initialize"), 1)
	assert.Empty(t, crashing.Calls("initialize"))

	s.WaitForReply(s.Ask(member, "crash"), "I could not finish that: the agent exited")
	s.WaitForReply(s.replyWithMention(m, member, "after it"), "heard after it")
	prompts := s.fake.Calls("session/prompt")
	assert.Equal(t, prompts[0].Session, prompts[1].Session)
	assert.Contains(t, s.getPrompt(1), "standing instructions: Answer in French.")
	waitForExit(s, prompts[1])

	s.WaitForReply(s.Reply(m, member, "!agent bot"), "agent is bot")
	s.WaitForReply(s.replyWithMention(m, member, "meanwhile"), "the bot's answer")
	s.WaitForReply(s.Reply(m, member, "!agent coder"), "agent is coder")
	s.WaitForReply(s.replyWithMention(m, member, "back"), "heard back")
	assert.Contains(t, s.getPrompt(2), "the bot's answer")
	assert.NotContains(t, strings.Join(posterntest.Bodies(s.Replies(m)), "\n"), "could not")
}

func TestInvalidAgentsSectionIsRejectedWithItsLine(t *testing.T) {
	for text, expected := range map[string]string{
		`{"agents": {"a": {"command": ["x"], "cwdd": "."}}}`:                    `"cwdd"`,
		`{"agents": {"a": {}}}`:                                                 `the agent "a" needs a "command"`,
		`{"agents": {"a": {"command": ["x"]}}, "acp": {}}`:                      `exclude each other`,
		`{"agents": {"a": {"command": ["x"]}}, "defaultAgent": "b"}`:            `there is no agent "b"`,
		`{"agents": {"a": {"command": ["x"]}}, "channelAgents": {"C0OPS": 1}}`:  `the name of an agent`,
		`{"agents": {"a": {"command": ["x"]}}, "channelAgents": {"#ops": "a"}}`: `#ops`,

		`{"agents": {"a": {"command": ["x"]}}, "budgets": [{"by": "agent", "id": "b", "period": "day", "cost": 1}]}`: `budgets[0]: there is no agent "b"`,
	} {
		_, err := acpchan.ParseAgents("settings.json", []byte(text))
		assert.ErrorContains(t, err, expected)
		assert.ErrorContains(t, err, "settings.json:1")
	}
}
