package slackio_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/slack-go/slack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestHistoryFollowsShortPagesAndWaitsOutARateLimit(t *testing.T) {
	r := newFixture(t, slacksim.Config{PageSize: 2})
	var top, replies []slacksim.Message
	for i := range 7 {
		top = append(top, r.sim.Say("C1", "U100", strconv.Itoa(i)))
		replies = append(replies, r.sim.Reply(top[0], "U100", string(rune('a'+i))))
	}
	wrapped := slackio.Wrap(slack.New(slacksim.BotToken, slack.OptionAPIURL(r.sim.APIURL())), nil)
	r.sim.Inject("conversations.history", 1, slacksim.RateLimit(time.Second))
	for _, c := range []*slackio.Client{r.Client, wrapped} {
		for expected, q := range map[string]slackio.Query{
			"0123456": {}, "456": {Limit: 3}, "23": {Oldest: top[1].TS, Latest: top[4].TS},
			"0abcdefg": {Thread: top[0].TS}, "fg": {Thread: top[0].TS, Limit: 2}, "efg": {Thread: top[0].TS, Oldest: replies[3].TS},
		} {
			found, complete, err := c.History(r.ctx, "C1", q)
			require.NoError(t, err)
			got := ""
			for _, m := range found {
				got += m.Text
			}
			assert.Equal(t, expected, got)
			assert.Equal(t, q.Limit == 0, complete, expected)
		}
	}
}

func TestLookupSeesEditsAndDeletions(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	root := r.sim.Say("C1", "U100", "root")
	for _, m := range []slacksim.Message{r.sim.Reply(root, "U100", "a"), r.sim.Say("C1", "U100", "b"), root} {
		r.sim.Reply(root, "U100", "keeps the thread")
		require.NoError(t, r.sim.Edit(m, "changed"))
		got, err := r.Lookup(r.ctx, "C1", m.Thread, m.TS)
		require.NoError(t, err)
		assert.Equal(t, "changed", got.Text)
		assert.NotEmpty(t, got.EditTS)
		require.NoError(t, r.sim.Delete(m))
		_, err = r.Lookup(r.ctx, "C1", m.Thread, m.TS)
		assert.ErrorIs(t, err, slackio.ErrNotFound)
	}
}

func TestWorkspaceListsReturnAllPages(t *testing.T) {
	r := newFixture(t, slacksim.Config{PageSize: 1})
	r.sim.AddChannel(slacksim.Channel{ID: "C2", Name: "elsewhere", WithoutBot: true})
	r.sim.AddGroup("S1", "U100")
	dm, err := r.OpenDM(r.ctx, "U100")
	require.NoError(t, err)
	list, err := r.Conversations(r.ctx)
	require.NoError(t, err)
	assert.ElementsMatch(t, []slackio.Channel{{ID: "C1", Name: "ops", Member: true}, {ID: dm, User: "U100", DM: true, Private: true, Member: true}}, list)
	members, err := r.Members(r.ctx, "C1")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"U100", slacksim.BotUser}, members)
	members, err = r.GroupMembers(r.ctx, "S1")
	require.NoError(t, err)
	assert.Equal(t, []string{"U100"}, members)
	assert.Equal(t, "member", r.UserName(r.ctx, "U100"))
	assert.Equal(t, "@member (U100), @U404", r.NameMentions(r.ctx, "@U100, @U404"))
	assert.Contains(t, r.Permalink("C1", "2.5", "1.5"), "/archives/C1/p25?thread_ts=1.5&cid=C1")
}

func TestPinsEphemeralMessagesAndDeletionsReachSlack(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	m := r.postPart("k", slackio.Part{Channel: "C1", Text: "notice"})
	for expected, change := range []func() error{func() error { return r.Unpin(r.ctx, "C1", m.TS) }, func() error { return r.Pin(r.ctx, "C1", m.TS) }} {
		require.NoError(t, change())
		require.NoError(t, change())
		pins, err := r.Pins(r.ctx, "C1")
		require.NoError(t, err)
		assert.Len(t, pins, expected)
	}
	require.NoError(t, r.PostEphemeral(r.ctx, "C1", m.TS, "U100", "<!channel>"))
	require.Len(t, r.sim.Ephemerals("C1", "U100"), 1)
	assert.Empty(t, r.sim.Ephemerals("C1", "U100")[0].Notifies())
	require.NoError(t, r.Delete(r.ctx, "C1", m.TS))
	assert.Empty(t, r.sim.Thread("C1", ""))
}

func TestMinCountKeepsAWholePageAndExtendsAShortOne(t *testing.T) {
	for _, c := range []struct{ pageSize, expectedCount, expectedCalls int }{{0, 999, 1}, {500, 500, 1}, {150, 300, 2}} {
		t.Run(strconv.Itoa(c.pageSize), func(t *testing.T) {
			r := newFixture(t, slacksim.Config{PageSize: c.pageSize})
			for range 1000 {
				r.sim.Say("C1", "U100", "text")
			}
			found, complete, err := r.History(r.ctx, "C1", slackio.Query{MinCount: 200})
			require.NoError(t, err)
			assert.False(t, complete)
			assert.Len(t, found, c.expectedCount)
			assert.Equal(t, c.expectedCalls, r.sim.Calls("conversations.history"))
		})
	}
}
