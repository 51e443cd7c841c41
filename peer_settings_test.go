package postern_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestMinActivityCountsByChannelAndToolAcrossARestart(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	s.WriteAccess(`"policy": [
		{"id": "burst", "effect": "deny", "reason": "too many", "match": {"tool": "deploy", "minActivity": {"calls": 2, "windowMs": 3600000}}},
		{"id": "brief", "effect": "deny", "reason": "too fast", "match": {"tool": "ping", "minActivity": {"calls": 1, "windowMs": 1000}}},
		{"id": "flood", "effect": "deny", "reason": "too many", "match": {"tool": "reply", "minActivity": {"calls": 1000, "windowMs": 1000}}},
		{"id": "rest", "effect": "auto_approve", "match": {"tool": "{deploy,ping}"}}]`)
	agent := postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		return t.Reply(ctx, fmt.Sprint("allowed=", t.Authorize(ctx, policy.Action{Tool: t.Text}) == nil))
	})
	assertAllowed := func(m slacksim.Message, expected bool) {
		t.Helper()
		assert.Equal(t, fmt.Sprint("allowed=", expected), s.WaitForReply(m, "allowed=").Body())
	}
	_, stop := s.Run(agent)
	assertAllowed(s.Ask(posterntest.Member, "deploy"), true)
	assertAllowed(s.Ask(posterntest.Member, "ping"), true)
	assertAllowed(s.Ask(posterntest.Member, "deploy"), true)
	stop()
	s.Run(agent)
	assertAllowed(s.Ask(posterntest.Member, "deploy"), false)
	assertAllowed(s.Say(s.DM(posterntest.Owner), posterntest.Owner, "deploy"), true)
	time.Sleep(time.Second)
	assertAllowed(s.Ask(posterntest.Member, "ping"), true)
}

func TestLongCodeBlocksBecomeRedactedSnippets(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	s.WriteAccess(`"channels": {"C0OPS": {"requireMention": true, "codeSnippets": {"minLines": 2}}}`)
	const markdown = "Here:\n```python\na = 1\nb = '" + slacksim.BotToken + "'\n```\n```go\nshort()\n```\nEnd."
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if t.Text == "reply" {
			return t.Reply(ctx, markdown)
		}
		stream := t.Stream(ctx)
		for i := range len(markdown) {
			_, _ = stream.WriteString(markdown[i : i+1]) // Close reports a failure
		}
		return stream.Close()
	}))
	for _, mode := range []string{"reply", "stream"} {
		m := s.Ask(posterntest.Member, mode)
		upload, err := s.Wait(s.Ctx, m.Channel, m.TS, func(m slacksim.Message) bool { return len(m.Files) > 0 })
		require.NoError(t, err)
		assert.Equal(t, "snippet-1.py", upload.Files[0].Name)
		assert.Contains(t, string(upload.Files[0].Data), "a = 1\n")
		assert.NotContains(t, string(upload.Files[0].Data), slacksim.BotToken)
		text := s.WaitForReply(m, "End.").Body()
		assert.Regexp(t, `(?s)snippet-1\.py.*short\(\)`, text)
		assert.NotContains(t, text, "a = 1")
	}
}
