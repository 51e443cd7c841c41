package mcpchan_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/mcpchan"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestArchiveSearchIsScopedFilteredAndRedacted(t *testing.T) {
	c := startWithSearch(newFixture(t), func(_ context.Context, query string, channels []string, _ int) ([]mcpchan.ArchiveMessage, error) {
		if query == "fail" {
			return nil, fmt.Errorf("bad token %s", slacksim.BotToken)
		}
		return []mcpchan.ArchiveMessage{{Channel: channel, User: member, Text: fmt.Sprint(query, channels, slacksim.BotToken)},
			{Channel: channel, User: posterntest.UnknownUser, Text: "not admitted"}, {Channel: "C0OTHER", User: owner, Text: "other channel"}}, nil
	})
	c.initializeSession("2.1.100")
	c.WaitUntil("a socket is open", func() bool { return c.Sockets() > 0 })
	m := c.waitForMessage(c.Ask(member, "hello"))
	args := object{"chat_id": channel, "thread_ts": m.TS, "query": "old"}
	result := c.callTool("slack_archive_search", args)
	assert.Regexp(t, `old\[C0OPS\].*"hidden":1`, result)
	assert.NotRegexp(t, "xoxb|not admitted|other channel", result)
	assert.Contains(t, c.callExpectingError("slack_archive_search", object{"chat_id": channel, "thread_ts": m.TS, "query": "old", "conversation_id": "C0OTHER"}), "cannot be read")
	failure := c.callExpectingError("slack_archive_search", object{"chat_id": channel, "thread_ts": m.TS, "query": "fail"})
	assert.Contains(t, failure, "bad token")
	assert.NotContains(t, failure, "xoxb")
	c.waitForMessage(c.Ask(owner, "another thread"))
	assert.Contains(t, c.callExpectingError("slack_archive_search", args), "that thread and user alone")
}

func TestFollowUpArrivesAndDeliveryStatusReportsTheReply(t *testing.T) {
	c := connectClient(newFixture(t))
	m := c.waitForMessage(c.Ask(member, "hello"))
	c.sendReply(m, "working")
	c.WaitUntil("the reply is delivered", func() bool {
		return strings.Contains(c.callTool("slack_delivery_status", object{"chat_id": channel, "thread_ts": m.TS}), `"delivered"`)
	})
	assert.Contains(t, c.callTool("slack_follow_up", object{"chat_id": channel, "thread_ts": m.TS, "after_seconds": 5, "goal": "check the build"}), "scheduled")
	followUp := c.waitForLine("the follow-up", func(l line) bool { return l.Params.Meta["event"] == "follow_up" })
	assert.Equal(t, "check the build", followUp.Params.Content)
	assert.Equal(t, m.TS, followUp.Params.Meta["thread_ts"])
}

func TestFollowUpCannotRunAsAnotherThreadsUser(t *testing.T) {
	c := connectClient(newFixture(t))
	ownerMessage := c.waitForMessage(c.Ask(owner, "hello"))
	c.sendReply(ownerMessage, "done")
	waitForTurns(c.Fixture, 1)
	c.waitForMessage(c.Ask(member, "schedule something in the owner's thread"))
	assert.Contains(t, c.callExpectingError("slack_follow_up", object{"chat_id": channel, "thread_ts": ownerMessage.TS, "after_seconds": 5, "goal": "x"}), "that thread and user alone")
}

func TestPublicChannelSearchesOtherChannelsThatAreStillPublic(t *testing.T) {
	s := newFixture(t)
	s.AddChannel(slacksim.Channel{ID: "C0PUBLIC", Name: "public", WithoutBot: true})
	s.AddChannel(slacksim.Channel{ID: "C0CLOSED", Name: "closed", Private: true, WithoutBot: true})
	s.AddChannel(slacksim.Channel{ID: "C0JOINED", Name: "joined", Private: true})
	c := startWithOptions(s, mcpchan.Options{
		PublicChannels: func(_ context.Context, users []string) ([]string, error) {
			assert.ElementsMatch(t, []string{owner, posterntest.CoOwner, member, posterntest.UnknownUser}, users)
			return []string{"C0PUBLIC", "C0CLOSED", "C0JOINED"}, nil
		},
		Search: func(_ context.Context, _ string, channels []string, _ int) (found []mcpchan.ArchiveMessage, _ error) {
			for _, id := range channels {
				found = append(found, mcpchan.ArchiveMessage{Channel: id, User: member, Text: "in " + id, Partial: true},
					mcpchan.ArchiveMessage{Channel: id, User: posterntest.UnknownUser, Text: "not admitted"})
			}
			return found, nil
		},
	})
	c.initializeSession("2.1.100")
	c.WaitUntil("a socket is open", func() bool { return c.Sockets() > 0 })
	m := c.waitForMessage(c.Ask(member, "hello"))
	args := object{"chat_id": channel, "thread_ts": m.TS, "query": "old"}
	result := c.callTool("slack_archive_search", args)
	assert.Regexp(t, `in C0OPS.*in C0PUBLIC.*"partial_match":true.*"hidden":2`, result)
	assert.NotRegexp(t, "C0CLOSED|C0JOINED|not admitted", result)
	args["conversation_id"] = "C0CLOSED"
	assert.Contains(t, c.callExpectingError("slack_archive_search", args), "cannot be read")
}

func TestArchiveSearchFiltersQuotesByTheirAuthors(t *testing.T) {
	c := startWithSearch(newFixture(t), func(context.Context, string, []string, int) ([]mcpchan.ArchiveMessage, error) {
		return []mcpchan.ArchiveMessage{{Channel: channel, User: member, Text: "own text", PreviewCount: 1, Quotes: []postern.Quote{
			{User: member, Text: "admitted quote"}, {User: posterntest.UnknownUser, Text: "hidden quote"}, {Text: "hidden quote without an author"},
		}}}, nil
	})
	c.initializeSession("2.1.100")
	c.WaitUntil("a socket is open", func() bool { return c.Sockets() > 0 })
	m := c.waitForMessage(c.Ask(member, "hello"))
	result := c.callTool("slack_archive_search", object{"chat_id": channel, "thread_ts": m.TS, "query": "quote"})
	assert.Regexp(t, `own text.*admitted quote.*2 forwarded messages.*1 link preview`, result)
	assert.NotContains(t, result, "hidden quote")
}

func TestScheduledJobArrivesAndIsAnsweredInItsOwnThread(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"postTo": ["` + channel + `"], "policy": [{"id": "jobs", "effect": "auto_approve", "match": {"tool": "schedule"}}]`)
	c := connectClient(s)
	m := c.waitForMessage(c.Ask(member, "check the build later"))
	args := object{"chat_id": channel, "thread_ts": m.TS, "name": "build", "prompt": "check the build", "zone": "UTC", "at": "soon"}
	assert.Contains(t, c.callExpectingError("slack_schedule", args), `invalid time "soon"`)
	args["at"] = "2999-01-31 09:00"
	assert.Contains(t, c.callTool("slack_schedule", args), "2999-01-31T09:00:00Z")
	c.sendReply(m, "done")
	require.NoError(t, s.Open(nil).Schedules().Run(s.Ctx, "build"))
	firing := c.waitForLine("the firing", func(l line) bool { return l.Params.Meta["event"] == "schedule" })
	assert.Equal(t, "check the build", firing.Params.Content)
	c.callTool("reply", object{"chat_id": channel, "thread_ts": firing.Params.Meta["thread_ts"], "text": "it is green"})
	header, err := s.Wait(s.Ctx, channel, "", slacksim.Containing("Scheduled job `build`"))
	require.NoError(t, err)
	s.WaitForReply(header, "it is green")
}
