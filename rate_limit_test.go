package postern_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func newFixtureWith(t *testing.T, cfg slacksim.Config) fixture {
	t.Parallel()
	return fixture{posterntest.NewWith(t, cfg)}
}

func TestCardOvertakesDelayedRepliesWhichStayInOrder(t *testing.T) {
	s := newFixtureWith(t, slacksim.Config{RateLimits: true})
	_, b, _ := s.runBot()
	m := s.Ask(member, "say 1\nsay 2\nsay 3\nsay 4\nsay 5\nsay 6\nsay 7\nsay 8\nrun deploy")
	s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
	s.WaitForReply(m, "ran deploy")
	s.waitUntilIdle(b)
	texts := s.getReplyTexts(m)
	cardIndex := slices.IndexFunc(texts, func(text string) bool { return strings.Contains(text, "Allowed by") })
	assert.Less(t, cardIndex, 8)
	assert.Equal(t, []string{"1", "2", "3", "4", "5", "6", "7", "8", "ran deploy"}, slices.Delete(texts, cardIndex, cardIndex+1))
}

func TestStreamsBeyondTheBudgetArePostedOnceComplete(t *testing.T) {
	const turnCount = 12
	s := newFixtureWith(t, slacksim.Config{RateLimits: true, FixedWindow: true})
	var channels []string
	for i := range turnCount {
		channels = append(channels, `"`+s.AddChannel(slacksim.Channel{ID: fmt.Sprint("C0LOAD", i)})+`": {"allowFrom": ["`+member+`"]}`)
	}
	s.WriteAccess(`"channels": {` + strings.Join(channels, ",") + `}`)
	var started sync.WaitGroup
	started.Add(turnCount)
	release := make(chan struct{})
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		stream := turn.Stream(ctx)
		_, _ = stream.WriteString("first words, ")
		started.Done()
		<-release
		_, err := stream.WriteString("last words")
		return err
	}))
	var requests []slacksim.Message
	for i := range turnCount {
		requests = append(requests, s.Say(fmt.Sprint("C0LOAD", i), member, "go"))
	}
	started.Wait()
	s.WaitUntil("the drafts are shown", func() bool { return s.Calls("chat.postMessage") >= 6 })
	close(release)
	for _, m := range requests {
		s.WaitForReply(m, "first words, last words")
	}
	s.waitUntilIdle(b)
	assert.Equal(t, []int{turnCount, 6, 0}, []int{s.Calls("chat.postMessage"), s.Calls("chat.update"), s.RateLimited()})
}

func TestDenialsOfOneTurnAreCoalescedAfterItsAnswer(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "no-rm", "effect": "deny", "match": {"command": ["rm *"]}, "reason": "keep files"}]`)
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		for i := range 300 {
			assert.ErrorIs(t, turn.Authorize(ctx, newBashAction(fmt.Sprint("rm ", i))), postern.ErrDenied)
		}
		assert.NoError(t, turn.Reply(ctx, "the answer"))
	})
	texts := s.getReplyTexts(m)
	require.LessOrEqual(t, len(texts), 7)
	assert.Equal(t, "the answer", texts[len(texts)-2])
	assert.Contains(t, texts[len(texts)-1], fmt.Sprint(300-(len(texts)-2), " more notice(s) in this turn:\nDenied by no-rm"))
	assert.Len(t, s.ReadJournal(audit.Decision), 300)
}

func TestStopWithdrawsTheUnsentParts(t *testing.T) {
	for name, lastLine := range map[string]string{"while the turn runs": "hang", "after it has ended": "say last"} {
		t.Run(name, func(t *testing.T) {
			s := newFixtureWith(t, slacksim.Config{RateLimits: true})
			_, b, _ := s.runBot()
			m := s.Ask(member, strings.Repeat("say more\n", 60)+lastLine)
			s.WaitUntil("the parts are queued", func() bool {
				status, _ := b.Status(s.Ctx)
				return status.Outbox["pending"] > 30 && (lastLine == "hang" || status.Inbox["active"] == 0)
			})
			s.Reply(m, member, "!stop")
			s.WaitUntil("the command has run", func() bool { return len(s.ReadJournal(audit.Command)) > 0 })
			countBefore := len(s.Replies(m))
			s.WaitForReply(m, "Stopped")
			s.waitUntilIdle(b)
			assert.LessOrEqual(t, len(s.Replies(m)), countBefore+3)
		})
	}
}

func TestReplyOfManyPartsBecomesAMessageAndAFile(t *testing.T) {
	s := newFixture(t)
	text := strings.Repeat("A line of a long report.\n", 4000) + slacksim.BotToken
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		assert.NoError(t, turn.Reply(ctx, text))
		stream := turn.Stream(ctx)
		_, _ = stream.WriteString(text)
		assert.NoError(t, stream.Close())
	})
	var files []string
	for _, reply := range s.Replies(m) {
		for _, file := range reply.Files {
			files = append(files, string(file.Data))
		}
	}
	expected := strings.Replace(text, slacksim.BotToken, "[redacted:SLACK_BOT_TOKEN]", 1)
	assert.True(t, slices.Equal([]string{expected, expected}, files), "each file holds the whole redacted text")
	assert.LessOrEqual(t, len(s.Replies(m)), 8)
}

func TestReactionThatIsRemovedWhileQueuedIsNeverSent(t *testing.T) {
	s := newFixture(t)
	s.Inject("reactions.add", 1, slacksim.RateLimit(time.Minute))
	s.runInTurn(func(context.Context, *postern.Turn) {
		s.WaitUntil("the reaction is delayed", func() bool { return s.Calls("reactions.add") == 1 })
		time.Sleep(200 * time.Millisecond) // until its outcome is stored
	})
	assert.Equal(t, 1, s.Calls("reactions.add"))
}

func TestTransientUpdateErrorsDoNotCutAReplyShort(t *testing.T) {
	s := newFixture(t)
	s.Inject("chat.update", 1, slacksim.Refuse("update_failed"))
	s.Inject("chat.update", 1, slacksim.Refuse("external_channel_migrating"))
	m, _ := s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		stream := turn.Stream(ctx)
		_, _ = stream.WriteString("first words, ")
		s.WaitUntil("the draft is shown", func() bool { return s.Calls("chat.postMessage") == 1 })
		_, _ = stream.WriteString("last words")
	})
	assert.Equal(t, []string{"first words, last words"}, s.getReplyTexts(m))
}

func TestOrgWideTokenCatchesUpAndRotatingTokenIsRejected(t *testing.T) {
	s := newFixtureWith(t, slacksim.Config{Enterprise: "E0ORG", OrgWide: true})
	_, _, stop := s.runBot()
	stop()
	missed := s.Ask(member, "missed")
	s.runBot()
	s.WaitForReply(missed, "echo missed")
	_, err := postern.Open(s.Ctx, s.Home, new(scriptedBot), postern.WithEnv("SLACK_BOT_TOKEN=xoxe.xoxb-1-rotating"))
	require.ErrorContains(t, err, "expires after 12 hours")
}
