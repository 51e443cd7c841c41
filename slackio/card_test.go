package slackio_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestACardFitsAndNotifiesOnlyWhomItNames(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	for _, n := range []int{1, 1000} {
		s := strings.Repeat("<!channel>😀&\u202e", n)
		text, blocks, cut := slackio.Card{
			Title: s, Code: s, Note: s, Mentions: []string{"U100", "S1", "U1><!here"},
			Fields: slices.Repeat([]slackio.CardField{{Label: s, Value: s}}, n), Buttons: slices.Repeat([]slackio.Button{{Label: s, Action: "a"}}, n),
		}.Render()
		m := r.postPart("k", slackio.Part{Channel: "C1", Text: text, Blocks: blocks})
		assert.Equal(t, n > 1, cut)
		assert.ElementsMatch(t, []string{"U100", "S1"}, m.Notifies())
		assert.Contains(t, m.Body(), "⟨U+202E⟩")
	}
}

func TestAClickOpensAModalWhoseErrorsTravelInTheAck(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	options := []slackio.Choice{{Value: "eu", Label: "Europe"}, {Value: "us"}}
	modal := slackio.Modal{
		Title: strings.Repeat("long ", 10), Callback: "form", Private: "p", Text: []string{strings.Repeat("&", 5000)}, Link: "https://a.example",
		Fields: []slackio.Field{
			{ID: "why", Hint: "briefly"}, {ID: "n", Kind: slackio.FieldNumber, Default: []string{"3"}}, {ID: "sure", Kind: slackio.FieldBoolean, Default: []string{"true"}},
			{ID: "one", Kind: slackio.FieldSelect, Options: options}, {ID: "many", Kind: slackio.FieldMultiselect, Options: options, Default: []string{"eu", "us"}},
		},
	}
	r.startListener(func(ctx context.Context, e slackio.Event) (any, error) {
		switch e := e.(type) {
		case *slackio.Click:
			_, err := r.OpenModal(ctx, e.Trigger, modal)
			assert.NoError(t, err)
		case *slackio.Submission:
			if slices.Contains(e.Values["why"], "no") {
				return slackio.FieldErrors(map[string]string{"why": "say more"}), nil
			}
		}
		return slackio.FieldErrors(nil), nil
	})
	root := r.sim.Say("C1", "U100", "root")
	text, blocks, _ := slackio.Card{Title: "Deploy?", Buttons: []slackio.Button{{Label: "Open", Action: "open", Value: "7", Style: "primary"}}}.Render()
	card := r.postPart("k", slackio.Part{Channel: "C1", Thread: root.TS, Text: text, Blocks: blocks})
	require.NoError(t, r.sim.Click(r.ctx, card, "U100", "Open"))
	click := waitForEvent[*slackio.Click](r)
	assert.Equal(t, &slackio.Click{User: "U100", Team: slacksim.TeamID, App: slacksim.AppID, Channel: "C1", Thread: root.TS, TS: card.TS, Action: "open", Value: "7", Trigger: click.Trigger}, click)
	_, err := r.OpenModal(r.ctx, click.Trigger, modal)
	assert.ErrorContains(t, err, "trigger")

	view, err := r.sim.WaitView(r.ctx, "U100")
	require.NoError(t, err)
	problems, err := r.sim.Submit(r.ctx, view, map[string][]string{"why": {"no"}, "one": {"Europe"}})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"why": "say more"}, problems)
	assert.Equal(t, map[string][]string{"why": {"no"}, "n": {"3"}, "sure": {"true"}, "one": {"eu"}, "many": {"eu", "us"}}, waitForEvent[*slackio.Submission](r).Values)
	require.NoError(t, r.sim.Dismiss(r.ctx, view))
	closed := waitForEvent[*slackio.Submission](r)
	assert.Equal(t, []any{true, "form", "p"}, []any{closed.Closed, closed.Callback, closed.Private})
}

func TestInvalidModalReturnsReason(t *testing.T) {
	for expected, m := range map[string]slackio.Modal{
		"used twice":    {Fields: []slackio.Field{{ID: "a"}, {ID: "a"}}},
		"0 options":     {Fields: []slackio.Field{{ID: "a", Kind: slackio.FieldSelect}}},
		"not an option": {Fields: []slackio.Field{{ID: "a", Kind: slackio.FieldBoolean, Default: []string{"maybe"}}}},
		"100 blocks":    {Text: []string{strings.Repeat("a", 400_000)}},
		"http or https": {Link: "javascript:1"},
		"private data":  {Private: strings.Repeat("a", 3001)},
	} {
		assert.ErrorIs(t, m.Check(), slackio.ErrCannotShow)
		assert.ErrorContains(t, m.Check(), expected)
	}
}

func TestSafeBlocksEscapesMentionsAndRejectsReservedIDs(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	raw := []byte(`[{"type":"section","text":{"type":"mrkdwn","text":"<!here>"}},{"type":"markdown","text":"<@U1>"},
		{"type":"rich_text","elements":[{"type":"rich_text_section","elements":[{"type":"user","user_id":"U2"}]}]}]`)
	assert.Len(t, r.postPart("raw", slackio.Part{Channel: "C1", Blocks: raw}).Notifies(), 3)
	safe, err := slackio.SafeBlocks(raw)
	require.NoError(t, err)
	assert.Empty(t, r.postPart("safe", slackio.Part{Channel: "C1", Blocks: safe}).Notifies())
	for blocks, expected := range map[string]string{
		`[{"type":"actions","elements":[{"action_id":" Postern_allow"}]}]`: "reserved",
		`[{"type":"image","image_url":"https://a.example"}]`:               "would fetch",
		`{}`: "JSON array", `[null]`: `needs a "type"`,
	} {
		_, err := slackio.SafeBlocks([]byte(blocks))
		assert.ErrorContains(t, err, expected)
	}
}
