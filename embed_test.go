package postern_test

import (
	"context"
	"sync"
	"testing"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackevents"
	"github.com/slack-go/slack/socketmode"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/slackio/slacksim"
)

func TestBridgeLivesInsideABotWithItsOwnClientAndLoop(t *testing.T) {
	s := newFixture(t)
	api := slack.New(slacksim.BotToken, slack.OptionAPIURL(s.APIURL()), slack.OptionAppLevelToken(slacksim.AppToken))
	b, err := postern.Open(s.Ctx, t.TempDir(), new(scriptedBot), postern.WithSlack(api),
		postern.WithAccess(&gate.Access{AllowFrom: []string{owner}, Channels: map[string]gate.Channel{ops: {RequireMention: true}}}, nil))
	require.NoError(t, err)
	socket := socketmode.New(api)
	ctx, cancel := context.WithCancel(s.Ctx)
	var tasks sync.WaitGroup
	var unhandled stringLog
	tasks.Go(func() { assert.NoError(t, b.Run(ctx)) })
	tasks.Go(func() { _ = socket.RunContext(ctx) })
	tasks.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case e := <-socket.Events:
				ack, handled, err := b.Handle(ctx, e)
				if event, ok := e.Data.(slackevents.EventsAPIEvent); ok && !handled && err == nil {
					if m, ok := event.InnerEvent.Data.(*slackevents.MessageEvent); ok {
						unhandled.addItem(m.Text)
					}
				}
				if err == nil && e.Request != nil && e.Request.EnvelopeID != "" {
					_ = socket.AckCtx(ctx, e.Request.EnvelopeID, ack)
				}
			}
		}
	})
	require.NoError(t, s.WaitConnected(s.Ctx))
	s.Say(ops, member, "for the host program")
	m := s.Ask(member, "run ls")
	s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
	s.WaitForReply(m, "ran ls")
	cancel()
	tasks.Wait()
	require.NoError(t, b.Close())
	assert.Equal(t, []string{"for the host program"}, unhandled.getItems())
}
