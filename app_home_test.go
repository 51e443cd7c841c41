package postern_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
)

// waitForHome opens user's Home tab, and returns it once it contains text.
func (s fixture) waitForHome(user, text string) (tab slacksim.Message) {
	s.T.Helper()
	s.OpenHome(user)
	s.WaitUntil("the Home tab shows "+text, func() bool { tab = s.HomeTab(user); return strings.Contains(tab.Body(), text) })
	return tab
}

func refundByText(ctx context.Context, t *postern.Turn) error {
	if err := t.ReportUsage(ctx, postern.Usage{InputTokens: 1200}); err != nil {
		return err
	}
	if err := t.Authorize(ctx, policy.Action{Tool: "refund", Args: map[string]any{"order": t.Text}}); err != nil {
		return err
	}
	return t.Reply(ctx, "refunded "+t.Text)
}

func TestHomeTabShowsEachPersonTheirOwnWork(t *testing.T) {
	s := newFixture(t)
	private := s.AddChannel(slacksim.Channel{ID: "C0PRIVATE", Private: true})
	s.WriteAccess(fmt.Sprintf(`"postTo": ["C0OPS", %[1]q], "channels": {"C0OPS": {"allowFrom": [%[2]q, %[3]q]}, %[1]q: {"allowFrom": [%[2]q, %[3]q]}}`, private, member, owner))
	b, _ := s.Run(postern.AgentFunc(refundByText))
	for name, channel := range map[string]string{"visible-job": ops, "hidden-job": private} {
		_, err := b.Schedules().Add(s.Ctx, postern.Job{Name: name, Prompt: "report", Cron: "0 3 * * *", Zone: "UTC", Channel: channel, User: owner})
		require.NoError(t, err)
	}
	s.Say(ops, owner, "!help")
	open, secret := s.Ask(member, "order-1"), s.Say(private, member, slacksim.Mention+" <!channel> order-2")
	s.WaitForCard(open, "Allow")
	s.WaitForCard(secret, "Allow")

	tab := s.waitForHome(owner, "order-1")
	assert.Contains(t, tab.Body(), "visible-job")
	assert.NotRegexp(t, "order-2|hidden-job|1,200|"+private, string(tab.Blocks))
	require.NoError(t, s.ClickHome(s.Ctx, tab, "Allow"))
	s.WaitForReply(open, "refunded order-1")
	require.NoError(t, s.ClickHome(s.Ctx, tab, "Deny"))
	s.WaitUntil("the stale click is explained", func() bool { return strings.Contains(s.HomeTab(owner).Body(), "Nothing changed") })

	s.WaitUntil("one turn runs", func() bool {
		tab = s.waitForHome(member, "2,400 tokens, cost unknown")
		return !strings.Contains(tab.Body(), "order-1")
	})
	assert.NotContains(t, tab.Body(), "visible-job")
	assert.Equal(t, []string{"Stop", "Refresh"}, []string{tab.Buttons()[0].Label, tab.Buttons()[1].Label})
	forged := tab
	forged.To = coOwner
	require.NoError(t, s.ClickHome(s.Ctx, forged, "Stop"))
	s.WaitUntil("another's click is refused", func() bool { return strings.Contains(s.HomeTab(coOwner).Body(), "Nothing changed") })
	require.NoError(t, s.ClickHome(s.Ctx, tab, "Stop"))
	s.WaitForReply(secret, "Stopped.")

	tab = s.waitForHome(unknownUser, "You do not have access")
	assert.Empty(t, tab.Buttons())
	assert.NotContains(t, tab.Body(), "usage")
}

func TestFullHomeTabFitsSlacksLimit(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"postTo": ["C0OPS"]`)
	b, _ := s.Run(postern.AgentFunc(refundByText))
	for i := range 12 {
		_, err := b.Schedules().Add(s.Ctx, postern.Job{Name: fmt.Sprint("job", i), Prompt: "report", Cron: "0 3 * * *", Zone: "UTC", Channel: ops, User: owner})
		require.NoError(t, err)
		s.WaitForCard(s.Ask(owner, strings.Repeat("long ", 1000)), "Allow")
	}
	assert.Equal(t, 3, strings.Count(s.waitForHome(owner, "Your usage").Body(), "The first 10 of 12."))
}
