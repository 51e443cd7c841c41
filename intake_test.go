package postern_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// readStoredText returns every byte in the home, but for .env.
func (s fixture) readStoredText() (all string) {
	require.NoError(s.T, filepath.WalkDir(s.Home, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() && d.Name() != ".env" && !strings.HasSuffix(path, "-shm") {
			data, _ := os.ReadFile(path)
			all += string(data)
		}
		return err
	}))
	return all
}

func TestMessageIsHandledOnceHoweverOftenItArrives(t *testing.T) {
	s := newFixture(t)
	agent, b, stop := s.runBot()
	m := s.Ask(member, "hello")
	s.WaitForReply(m, "echo hello")
	require.NoError(t, s.Resend(m))
	s.waitUntilIdle(b)
	stop()

	again, b, _ := s.runBot()
	require.NoError(t, s.Resend(m))
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"hello"}, agent.received.getItems())
	assert.Empty(t, again.received.getItems())
	assert.Equal(t, []string{"echo hello"}, s.getReplyTexts(m))
	for _, kind := range []string{audit.Admit, audit.Turn, audit.Send, audit.Delivery, audit.TurnEnd} {
		require.Len(t, s.ReadJournal(kind), 1, kind)
		assert.Equal(t, ops+":"+m.TS, s.ReadJournal(kind)[0].ID)
	}
}

func TestDroppedTextIsNeverStoredAndAFloodIsCoalesced(t *testing.T) {
	s := newFixture(t)
	agent, b, stop := s.runBot()
	for i := range 200 {
		s.Ask(fmt.Sprint("U0X", i%100), "forbidden words")
	}
	s.waitUntilIdle(b)
	stop()
	assert.Empty(t, agent.received.getItems())
	assert.NotContains(t, s.readStoredText(), "forbidden")
	total, drops := 0, s.ReadJournal(audit.Drop)
	for _, e := range drops {
		total += e.Count
	}
	assert.GreaterOrEqual(t, total, 200)
	assert.Less(t, len(drops), 100)
}

type lockedBuffer struct{ stringLog }

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.addItem(string(bytes.Clone(p)))
	return len(p), nil
}

func TestWithoutAccessFileNobodyGetsInAndTheLogSaysHow(t *testing.T) {
	s := newFixture(t)
	require.NoError(t, os.Remove(filepath.Join(s.Home, "access.json")))
	var logs lockedBuffer
	agent, b, _ := s.runBot(postern.WithLogger(slog.New(slog.NewTextHandler(&logs, nil))))
	s.Say(s.DM(owner), owner, "hello")
	s.waitUntilIdle(b)
	assert.Empty(t, agent.received.getItems())
	assert.Contains(t, strings.Join(logs.getItems(), ""), "postern access allow "+owner)
}

func TestMentionEngagesAThreadUntilItsPersonIsRemoved(t *testing.T) {
	s := newFixture(t)
	_, _, stop := s.runBot()
	m := s.Ask(member, "one")
	s.WaitForReply(m, "echo one")
	stop()

	agent, b, _ := s.runBot()
	s.Say(ops, member, "chatter")
	s.WaitForReply(s.Reply(m, owner, "two"), "echo two")
	_, err := gate.AccessFile(filepath.Join(s.Home, "access.json")).Remove(member, "")
	require.NoError(t, err)
	s.Reply(m, owner, "three")
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"two"}, agent.received.getItems())
}

func TestBrokenEditKeepsTheLastGoodRules(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	s.WriteFile("access.json", "{\n  \"alowFrom\": []\n}")
	s.WaitForReply(s.Ask(member, "still"), "echo still")
	status, err := b.Status(s.Ctx)
	require.NoError(t, err)
	require.Len(t, status.Problems, 1)
	assert.Contains(t, status.Problems[0], "access.json:2:3")
}

func TestAccessFileThatIsGoneLocksOutOnlyIfItStaysGone(t *testing.T) {
	s := newFixture(t)
	b, path := s.Open(nil), filepath.Join(s.Home, "access.json")
	s.WriteAccess(`"policy": [{"id": "ok", "effect": "auto_approve", "match": {"tool": "x"}}]`)
	require.NoError(t, os.Rename(path, path+"~"))
	time.AfterFunc(30*time.Millisecond, func() { assert.NoError(t, os.Rename(path+"~", path)) })
	require.NoError(t, b.Authorize(s.Ctx, policy.Action{Tool: "x"}))

	require.NoError(t, os.Remove(path))
	require.ErrorIs(t, b.Authorize(s.Ctx, policy.Action{Tool: "x"}), postern.ErrDenied)
}

func TestPairingIsApprovedOnlyFromTheTerminal(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"dmPolicy": "pairing"`)
	agent, b, _ := s.runBot()
	dm := s.DM(unknownUser)
	code := regexp.MustCompile(`pair (\w+)`).FindStringSubmatch(s.WaitForReply(s.Say(dm, unknownUser, "hi"), "postern access pair").Body())[1]
	s.Say(dm, unknownUser, "postern access pair "+code)
	s.waitUntilIdle(b)
	assert.Empty(t, agent.received.getItems())
	_, err := gate.AccessFile(filepath.Join(s.Home, "access.json")).Pair(code, time.Now())
	require.NoError(t, err)
	assert.Empty(t, s.WaitForReply(s.Say(dm, unknownUser, "in"), "echo in").Thread, "a DM is answered at its top level")
}

func TestOwnersInvitationOptsInAChannelByPattern(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"channelPatterns": {"inc-*": {"requireMention": false}}`)
	_, b, _ := s.runBot()
	byOwner := s.AddChannel(slacksim.Channel{Name: "inc-1", WithoutBot: true})
	byMember := s.AddChannel(slacksim.Channel{Name: "inc-2", WithoutBot: true})
	otherName := s.AddChannel(slacksim.Channel{Name: "random", WithoutBot: true})
	s.Invite(byOwner, owner)
	s.Invite(byMember, member)
	s.Invite(otherName, owner)
	s.waitUntilIdle(b)
	assert.Contains(t, b.Access().Channels, byOwner)
	assert.Len(t, b.Access().Channels, 2)
}

func TestPerUserSessionsRunSideBySide(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(formatChannelAccess(`"perUserSessions": true`))
	agent, _, _ := s.runBot(noGrace)
	m := s.Ask(member, "hang")
	s.waitForReceived(agent, 1)
	s.WaitForReply(s.Reply(m, owner, "mine"), "echo mine")
}

func TestBotsAreLimitedMutedAndPausedForAPerson(t *testing.T) {
	s := newFixture(t)
	s.AddUser(slacksim.User{ID: "U0PEER", Bot: "B0PEER"})
	s.AddUser(slacksim.User{ID: "U0OTHER", Bot: "B0OTHER"})
	s.WriteAccess(formatChannelAccess(`"allowBotIds": ["U0PEER"], "peerBotRateLimit": {"count": 4, "windowMs": 600000}, "adminCommands": {"allowFrom": ["` + owner + `"]}`))
	settings := postern.WithSettings(postern.Settings{BotRounds: 2})
	_, _, stop := s.runBot(settings)
	m := s.Ask(owner, "!mute <@U0PEER>")
	s.WaitForReply(m, "U0PEER is muted")
	stop()

	agent, b, _ := s.runBot(settings)
	s.Ask("U0PEER", "muted", slacksim.InThread(m.TS))
	s.Ask("U0OTHER", "unlisted", slacksim.InThread(m.TS))
	s.WaitForReply(s.Reply(m, member, "!agents"), "U0PEER (muted)")
	s.WaitForReply(s.Reply(m, member, "!unmute <@U0PEER>"), "refused")
	s.WaitForReply(s.Reply(m, owner, "!unmute <@U0PEER>"), "No bot is muted")
	for i := range 6 {
		s.Ask("U0PEER", fmt.Sprint("!stop ", i), slacksim.InThread(m.TS))
	}
	s.WaitForReply(m, "pausing")
	s.WaitForReply(s.Reply(m, member, "!rate-limit"), "U0PEER: 4 of 4")
	assert.Equal(t, []string{"!stop 0", "!stop 1"}, agent.received.getItems(), "a bot's text is never a verb")
	s.WaitForReply(s.Reply(m, member, "go on"), "echo go on")
	waiting, err := admin.Of(b).ListInbox(s.Ctx)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, len(waiting)+len(agent.received.getItems()), 5, "the two that wait are kept")
}

func TestAlertBurstIsBatchedNotDropped(t *testing.T) {
	s := newFixture(t)
	s.AddUser(slacksim.User{ID: "U0ALERT", Bot: "B0ALERT", Webhook: true})
	s.WriteAccess(formatChannelAccess(`"alertSources": ["B0ALERT"]`))
	var received stringLog
	s.Run(postern.AgentFunc(func(_ context.Context, t *postern.Turn) error { received.addItem(t.Text); return nil }))
	for i := range 30 {
		s.Say(ops, "U0ALERT", fmt.Sprintf("alert %d.", i))
	}
	s.WaitUntil("all alerts are received", func() bool { return strings.Count(strings.Join(received.getItems(), ""), "alert") == 30 })
	assert.Len(t, received.getItems(), 6)
}

func TestCatchUpAnswersWhatWasMissedOnceAndRunsNoVerb(t *testing.T) {
	s := newFixture(t)
	s.Ask(member, "before the first start")
	time.Sleep(2 * time.Millisecond) // the simulator's timestamps may run ahead by microseconds
	first, b, stop := s.runBot()
	old := s.Ask(member, "old")
	s.WaitForReply(old, "echo old")
	s.Ask(unknownUser, "refused then")
	s.Say(ops, member, "chatter")
	s.waitUntilIdle(b)
	stop()
	s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })

	s.WriteAccess(`"channels": {"` + ops + `": {"requireMention": false}}`)
	missed := s.Ask(member, "missed")
	s.Reply(missed, member, "and its reply")
	s.Reply(old, member, "!help")
	s.Reply(old, member, "in the old thread")
	dm := s.Say(s.DM(owner), owner, "by DM")
	agent, b, _ := s.runBot()
	s.WaitForReply(dm, "echo by DM")
	s.WaitForReply(missed, "echo and its reply")
	s.WaitForReply(old, "echo in the old thread")
	s.DropSockets()
	s.WaitForReply(s.Ask(member, "during a reconnect"), "echo during a reconnect")
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"old"}, first.received.getItems())
	assert.ElementsMatch(t, []string{"missed", "and its reply", "in the old thread", "by DM", "during a reconnect"}, agent.received.getItems())
	assert.Equal(t, []string{"echo missed", "echo and its reply"}, s.getReplyTexts(missed))
	assert.NotContains(t, strings.Join(s.getReplyTexts(old), "\n"), "list these commands")
}

func TestFailedScanIsRepeated(t *testing.T) {
	s := newFixture(t)
	_, _, stop := s.runBot()
	stop()
	s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
	m := s.Ask(member, "missed")
	s.Inject("conversations.history", 2, slacksim.Refuse("internal_error"))
	s.runBot()
	s.WaitForReply(m, "echo missed")
}

func TestEditReconsidersAndDeletionWithdraws(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "ok", "effect": "auto_approve", "match": {"command": ["deploy"]}}]`)
	agent, b, _ := s.runBot(asksFirst)
	m := s.Ask(member, "say a\nsay b\nhang")
	s.WaitForReply(m, "b")
	require.NoError(t, s.Unfurl(m, "https://example.com", "A preview"))
	require.NoError(t, s.Edit(m, slacksim.Mention+" say c"))
	s.WaitForReply(m, "c")
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"c"}, s.getReplyTexts(m), "the new reply replaces the partial one")
	require.NoError(t, s.Edit(m, slacksim.Mention+" say too late"))

	acted := s.Ask(member, "run deploy\nhang")
	s.WaitForReply(acted, "ran deploy")
	require.NoError(t, s.Edit(acted, slacksim.Mention+" run deploy\nsay more"))
	assert.Contains(t, s.WaitForCard(acted, "Allow").Body(), "may have done this already")
	require.NoError(t, s.Delete(acted))
	s.WaitForReply(acted, "Withdrawn")
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"deploy"}, agent.ran.getItems())
	assert.Len(t, agent.received.getItems(), 4)
}

func TestEditIsNotRerunByAnAgentThatDoesNotAsk(t *testing.T) {
	s := newFixture(t)
	agent, _, _ := s.runBot()
	m := s.Ask(member, "hang")
	s.waitForReceived(agent, 1)
	require.NoError(t, s.Edit(m, slacksim.Mention+" new"))
	s.WaitForReply(m, "!retry")
	assert.Len(t, agent.received.getItems(), 1)
	s.WaitForReply(s.Reply(m, member, "!retry"), "echo new")
}

func TestReplyToADeletedMessageIsNotReleased(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	root := s.Ask(member, "root")
	s.WaitForReply(root, "echo root")
	s.Inject("chat.postMessage", 1, slacksim.RateLimit(time.Minute))
	m := s.Reply(root, member, "oops")
	s.WaitUntil("the reply waits", func() bool {
		items, _ := admin.Of(b).ListOutbox(s.Ctx)
		return len(items) == 1 && items[0].Reason != ""
	})
	require.NoError(t, s.Delete(m))
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"echo root"}, s.getReplyTexts(root))
}

func TestChangesWhileDownAreSeenBeforeTheTurn(t *testing.T) {
	s := newFixture(t)
	_, b, stop := s.runBot()
	admin.Of(b).SetStandby(true)
	s.WaitUntil("it rests", func() bool {
		m := s.Ask(member, "probe")
		s.WaitUntil("it is stored", func() bool { return s.Unacked() == 0 })
		return len(s.Replies(m)) == 0
	})
	time.Sleep(50 * time.Millisecond)
	edited, deleted := s.Ask(member, "first"), s.Ask(member, "regret")
	s.WaitUntil("both are stored", func() bool { return s.Unacked() == 0 })
	stop()
	s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
	require.NoError(t, s.Edit(edited, slacksim.Mention+" second"))
	require.NoError(t, s.Delete(deleted))
	agent, b, _ := s.runBot()
	s.WaitForReply(edited, "echo second")
	s.waitUntilIdle(b)
	assert.NotContains(t, agent.received.getItems(), "regret")
}

func TestNoRefusedTextReachesTheAgent(t *testing.T) {
	s := newFixture(t)
	s.AddUser(slacksim.User{ID: "U0OUT", Team: "T0OTHER"})
	s.AddUser(slacksim.User{ID: "U0OTHERBOT", Bot: "B0OTHER"})
	s.WriteAccess(`"channels": {"` + ops + `": {"requireMention": true, "allowFrom": ["` + member + `", "U0OUT", "U0OTHERBOT"]}}`)
	var received stringLog
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		thread, err := t.History(ctx, postern.Query{})
		top, _ := t.History(ctx, postern.Query{Channel: ops, Limit: 5})
		received.addItem(fmt.Sprint(t.Text, t.Quotes, t.Files, thread, top))
		return err
	}))
	rapid.Check(t, func(t *rapid.T) {
		var past []slacksim.Message
		for range rapid.IntRange(1, 4).Draw(t, "messages") {
			user, word := rapid.SampledFrom([]string{member, unknownUser, "U0OUT", "U0OTHERBOT"}).Draw(t, "user"), "refused"
			if user == member {
				word = "welcome"
			}
			opts := []slacksim.Option{slacksim.WithFile(word+".txt", []byte(word))}
			if len(past) > 0 {
				opts = append(opts, slacksim.InThread(past[0].TS))
				if quoted := rapid.SampledFrom(past).Draw(t, "quoted"); rapid.Bool().Draw(t, "forward") {
					opts = append(opts, slacksim.Forwarding(quoted))
				}
			}
			m := s.Say(ops, user, rapid.SampledFrom([]string{"", slacksim.Mention + " "}).Draw(t, "mention")+word, opts...)
			if past = append(past, m); rapid.Bool().Draw(t, "edit") && user != member {
				require.NoError(t, s.Edit(m, slacksim.Mention+" edited "+word))
			}
		}
	})
	s.waitUntilIdle(b)
	all := strings.Join(received.getItems(), "\n")
	assert.Contains(t, all, "welcome")
	assert.NotContains(t, all, "refused")
	assert.NotContains(t, s.readStoredText(), "refused.txt")
}

func TestMissedMessageIsAnsweredBeforeALaterOneWhileTheScanIsStuck(t *testing.T) {
	s := newFixture(t)
	_, _, stop := s.runBot()
	m := s.Ask(member, "one")
	s.WaitForReply(m, "echo one")
	stop()
	s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
	s.Reply(m, member, "two")
	s.Inject("conversations.history", -1, slacksim.RateLimit(time.Hour))
	s.runBot()
	s.WaitForReply(s.Reply(m, member, "three"), "echo three")
	assert.Equal(t, []string{"echo one", "echo two", "echo three"}, s.getReplyTexts(m))
}

func TestCatchUpGoesBySlacksClock(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		s := fixture{posterntest.NewWith(t, slacksim.Config{Skew: skew})}
		before := s.Ask(member, "before the first start")
		time.Sleep(1100 * time.Millisecond) // Slack tells its time in whole seconds
		_, b, stop := s.runBot()
		s.waitUntilIdle(b)
		stop()
		s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
		missed := s.Ask(member, "missed")
		s.runBot()
		s.WaitForReply(missed, "echo missed")
		assert.Empty(t, s.getReplyTexts(before))
	}
}

func TestAckReactionsAreBoundedUnderOverload(t *testing.T) {
	const messageCount, burstLimit = 200, 100
	s := newFixture(t)
	s.WriteAccess(`"ackReaction": "wave"`)
	var received stringLog
	b, _ := s.Run(postern.AgentFunc(func(_ context.Context, turn *postern.Turn) error { received.addItem(turn.ID); return nil }))
	startedAt := time.Now()
	for range messageCount {
		s.Ask(member, "hello")
	}
	s.WaitUntil("every message is served", func() bool { return len(received.getItems()) == messageCount })
	s.waitUntilIdle(b)
	assert.GreaterOrEqual(t, s.Calls("reactions.add"), burstLimit)
	assert.LessOrEqual(t, s.Calls("reactions.add"), burstLimit+1+int(time.Since(startedAt).Seconds()))
}

func TestMissedMentionUnderThe999thMessageIsAnswered(t *testing.T) {
	s := newFixture(t)
	s.SetSkew(-72 * time.Hour)
	root := s.Say(ops, unknownUser, "an old topic")
	for range 998 {
		s.Say(ops, unknownUser, "chatter")
	}
	s.SetSkew(0)
	_, _, stop := s.runBot()
	stop()
	s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
	s.Reply(root, member, slacksim.Mention+" missed")
	s.runBot()
	s.WaitForReply(root, "echo missed")
}

func TestEditThatAddsTheMentionToAnOldMessageRunsOnce(t *testing.T) {
	s := newFixture(t)
	s.SetSkew(-30 * 24 * time.Hour)
	mentioned, unmentioned, command := s.Ask(member, "a typo"), s.Say(ops, member, "old"), s.Say(ops, member, "!help")
	unadmitted := s.Say(ops, unknownUser, "unadmitted")
	s.SetSkew(0)
	agent, b, _ := s.runBot()
	require.NoError(t, s.Edit(mentioned, slacksim.Mention+" corrected"))
	require.NoError(t, s.Edit(unadmitted, slacksim.Mention+" unadmitted"))
	require.NoError(t, s.Edit(command, slacksim.Mention+" !help"))
	require.NoError(t, s.Edit(unmentioned, slacksim.Mention+" old"))
	s.WaitForReply(unmentioned, "echo old")
	s.WaitForReply(command, "!help was not run: it is in an edited message")
	s.waitUntilIdle(b)
	require.NoError(t, s.Edit(unmentioned, slacksim.Mention+" edited again"))
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"old"}, agent.received.getItems())
	assert.Empty(t, s.Replies(unadmitted))
}

func TestMissedVoteIsReportedOnceAndNotCounted(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "lead", "effect": "require_approval", "approveBy": ["U0LEAD"], "match": {"command": ["deploy"]}}]`)
	s.AddUser(slacksim.User{ID: "U0LEAD"})
	_, _, stop := s.runBot(asksFirst)
	m := s.Ask(member, "run deploy")
	vote := "yes " + parseCode(s.WaitForCard(m, "Allow"))
	stop()
	s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
	for _, user := range []string{unknownUser, "U0LEAD", member} { // the gate admits only member
		s.Reply(m, user, vote)
	}
	s.SetSkew(30 * time.Second)
	agent, _, _ := s.runBot(asksFirst)
	countNotices := func() int {
		return strings.Count(strings.Join(s.getReplyTexts(m), "\n"), "Your vote was not counted: it did not reach me")
	}
	s.WaitUntil("two voters are notified", func() bool { return countNotices() >= 2 })
	assert.Empty(t, agent.ran.getItems())
	s.Reply(m, "U0LEAD", vote)
	s.WaitForReply(m, "ran deploy")
	assert.Equal(t, 2, countNotices())
}
