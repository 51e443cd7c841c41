package slackio_test

import (
	"encoding/json"
	"testing"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackevents"
	"github.com/slack-go/slack/socketmode"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestInboundTextIsCompleteAndReadable(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	r.sim.AddUser(slacksim.User{ID: "UALERT", Bot: "BALERT", App: "AALERT", Webhook: true})
	earlier := r.sim.Say("C1", "U200", "approve it")
	r.startListener(nil)
	for _, c := range []struct {
		user, text, expected, typed string
		with                        []slacksim.Option
	}{
		{"U100", slacksim.Mention + ": a < b && c", "a < b && c", "a < b && c", nil},
		{"U100", "<@U200> <#C1|ops> <!here> <https://a.example|docs> <http://b.example|b.example>", "@U200 #ops @here [docs](https://a.example) b.example", "@U200 #ops @here [docs](https://a.example) b.example", nil},
		{"U100", "> yes\nno `yes`", "> yes\nno `yes`", "no", nil},
		{"UALERT", "", "Disk\nfull on db1", "", []slacksim.Option{slacksim.WithBlocks(
			`[{"type":"header","text":{"type":"plain_text","text":"Disk"}},{"type":"section","fields":[{"type":"mrkdwn","text":"full on db1"}]}]`)}},
		{"UALERT", "", "[CPU](https://a.example)\nhost: db1", "", []slacksim.Option{slacksim.WithAttachments(
			`[{"title":"CPU","title_link":"https://a.example","fields":[{"title":"host","value":"db1"}]}]`)}},
		{"U100", "see", "see\n| a |\n| --- |\n| 1 |", "see", []slacksim.Option{slacksim.WithBlocks(
			`[{"type":"table","rows":[[{"type":"raw_text","text":"a"}],[{"type":"raw_text","text":"1"}]]}]`)}},
		{"U100", "", "do :x:\n> quoted\n```\nls\n```\n1. item", "do :x:", []slacksim.Option{slacksim.WithBlocks(`[{"type":"rich_text","elements":[
			{"type":"rich_text_section","elements":[{"type":"text","text":"do "},{"type":"emoji","name":"x"}]},
			{"type":"rich_text_quote","elements":[{"type":"text","text":"quoted"}]},
			{"type":"rich_text_preformatted","elements":[{"type":"text","text":"ls"}]},
			{"type":"rich_text_list","style":"ordered","elements":[{"type":"rich_text_section","elements":[{"type":"text","text":"item"}]}]}]}]`)}},
	} {
		got := r.waitForMessage(r.sim.Say("C1", c.user, c.text, c.with...))
		assert.Equal(t, c.expected, got.Text)
		assert.Equal(t, c.typed, got.Typed)
	}
	assert.Equal(t, "also", r.waitForMessage(r.sim.Reply(earlier, "U100", "also", slacksim.Broadcast())).Text)
	got := r.waitForMessage(r.sim.Say("C1", "U100", "look", slacksim.Forwarding(earlier)))
	assert.Equal(t, "look", got.Text)
	assert.Equal(t, []slackio.Quote{{User: "U200", Channel: "C1", Text: "approve it"}}, got.Quotes)
}

func TestBothCopiesOfAMentionAreOneMessage(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	r.startListener(nil)
	m := r.sim.Say("C1", "U100", slacksim.Mention+" hi")
	expected := &slackio.Message{Channel: "C1", TS: m.TS, User: "U100", Team: slacksim.TeamID, Mention: true, Text: "hi", Typed: "hi"}
	assert.Equal(t, expected, r.waitForMessage(m))
	assert.Equal(t, expected, r.waitForMessage(m))
	assert.True(t, r.waitForMessage(r.sim.Say(r.sim.DM("U100"), "U100", "hi")).DM)

	r.sim.AddChannel(slacksim.Channel{ID: "C2", Name: "new", WithoutBot: true})
	r.sim.Invite("C2", "U100")
	assert.Equal(t, &slackio.Joined{Channel: "C2", Inviter: "U100"}, waitForEvent[*slackio.Joined](r))
}

func TestALinkPreviewIsNoEdit(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	m := r.sim.Say("C1", "U100", "<https://a.example>")
	r.startListener(nil)
	require.NoError(t, r.sim.Unfurl(m, "https://a.example", "A page"))
	require.NoError(t, r.sim.Edit(m, "other"))
	require.NoError(t, r.sim.Delete(m))
	edit := r.waitForMessage(m)
	assert.Equal(t, []any{true, "other"}, []any{edit.Edited, edit.Text})
	assert.True(t, r.waitForMessage(m).Deleted)
}

func TestExternalUsersAreDetectedInEventsAndHistory(t *testing.T) {
	r := newFixture(t, slacksim.Config{Enterprise: "E1"})
	r.sim.AddChannel(slacksim.Channel{ID: "C2", Name: "shared", Shared: true})
	r.sim.AddUser(slacksim.User{ID: "W1", Team: "T2", Enterprise: "E1"})
	r.sim.AddUser(slacksim.User{ID: "U9", Team: "T9"})
	r.startListener(nil)
	for user, external := range map[string]bool{"U100": false, "W1": false, "U9": true} {
		m := r.sim.Say("C2", user, "hi")
		read, err := r.Lookup(r.ctx, "C2", "", m.TS)
		require.NoError(t, err)
		for _, got := range []*slackio.Message{r.waitForMessage(m), read} {
			assert.Equal(t, []bool{external, true}, []bool{got.External, got.Shared}, user)
		}
	}
}

const callback = `{"type":"event_callback","event":{"type":"message","channel":"C1","user":"U1","ts":"1.5","text":"hi"}}`

func TestDecodeAcceptsSlackGoTypes(t *testing.T) {
	c := slackio.Wrap(slack.New(""), nil)
	parsed, err := slackevents.ParseEvent([]byte(callback), slackevents.OptionNoVerifyToken())
	require.NoError(t, err)
	request := &socketmode.Request{Type: "events_api", Payload: json.RawMessage(callback)}
	for _, v := range []any{callback, parsed, &parsed, socketmode.Event{Request: request}, socketmode.Event{Data: parsed}} {
		got, ok := c.Decode(v)
		require.True(t, ok, "%T", v)
		assert.Equal(t, &slackio.Message{Channel: "C1", User: "U1", TS: "1.5", Text: "hi", Typed: "hi"}, got)
	}
	for _, v := range []any{nil, 1, "{", (*socketmode.Event)(nil)} {
		_, ok := c.Decode(v)
		assert.False(t, ok)
	}
}

func FuzzADecodedMessageHasAnIdentity(f *testing.F) {
	f.Add(callback)
	f.Add(`{"event":{"type":"message","subtype":"message_changed","channel":"C1","message":{"ts":"1","blocks":[{"text":7}]},"previous_message":{}}}`)
	c := slackio.Wrap(slack.New(""), nil)
	f.Fuzz(func(t *testing.T, frame string) {
		if m, ok := slackio.DecodeOffline(c, []byte(frame)).(*slackio.Message); ok {
			assert.NotEmpty(t, m.Channel)
			assert.NotEmpty(t, m.TS)
		}
	})
}
