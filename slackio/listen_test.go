package slackio_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestEventIsAckedAfterItsHandlerWithoutBlockingOtherThreads(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	release := make(chan struct{})
	r.startListener(func(_ context.Context, e slackio.Event) (any, error) {
		if e.(*slackio.Message).Text == "slow" {
			<-release
		}
		return nil, nil
	})
	r.waitForMessage(r.sim.Say("C1", "U100", "slow"))
	r.waitForMessage(r.sim.Say("C1", "U100", "quick"))
	r.waitUntil(func() bool { return r.sim.Unacked() <= 1 })
	assert.Equal(t, 1, r.sim.Unacked())
	close(release)
	r.waitForAcks()
}

func TestEventIsRedeliveredAfterHandlerErrorOrPanic(t *testing.T) {
	r := newFixture(t, slacksim.Config{Retries: []time.Duration{time.Hour, time.Hour, time.Hour}})
	var calls atomic.Int32
	r.startListener(func(context.Context, slackio.Event) (any, error) {
		switch calls.Add(1) {
		case 1:
			return nil, errors.New("the disk is full")
		case 2:
			panic("a bug")
		}
		return nil, nil
	})
	m := r.sim.Say("C1", "U100", "keep me")
	for range 2 {
		r.waitForMessage(m)
		assert.NotZero(t, r.sim.Unacked())
		r.sim.Redeliver()
	}
	assert.Equal(t, "keep me", r.waitForMessage(m).Text)
	r.waitForAcks()
}

func TestAThreadsEventsKeepTheirOrder(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	root := r.sim.Say("C1", "U100", "root")
	r.startListener(nil)
	for i := range 200 {
		r.sim.Reply(root, "U100", strconv.Itoa(i))
	}
	for i := range 200 {
		require.Equal(t, strconv.Itoa(i), waitForEvent[*slackio.Message](r).Text)
	}
	r.waitForAcks()
}

func TestARefreshLosesNothing(t *testing.T) {
	r := newFixture(t, slacksim.Config{AckTimeout: time.Second, Retries: []time.Duration{0, 0, 0, 0}})
	r.startListener(nil)
	missing := map[string]bool{}
	for i := range 100 {
		if i == 20 {
			r.sim.Disconnect("refresh_requested")
		}
		missing[r.sim.Say("C1", "U100", "hello").TS] = true
	}
	for len(missing) > 0 {
		delete(missing, waitForEvent[*slackio.Message](r).TS)
	}
	r.waitUntil(func() bool { return r.sim.Calls("apps.connections.open") == 2 && r.sim.Sockets() == 1 })
	assert.Zero(t, r.sim.Lost())
	assert.True(t, r.Health().Connected)
}

func TestIdleSocketIsReplacedAndHistoryHasMissedMessages(t *testing.T) {
	r := newFixture(t, slacksim.Config{}, func(c *slackio.Config) { c.Silence = time.Second })
	r.startListener(nil)
	r.sim.Silence()
	m := r.sim.Say("C1", "U100", "anyone there?")
	waitForEvent[*slackio.Connected](r)
	found, _, err := r.History(r.ctx, "C1", slackio.Query{})
	require.NoError(t, err)
	require.Len(t, found, 1)
	assert.Equal(t, m.TS, found[0].TS)
}

func TestHealthReportsDisconnectedWithoutSocket(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	stop := r.startListener(nil)
	assert.True(t, r.Health().Connected)
	r.sim.Inject("apps.connections.open", -1, slacksim.ServerError(503))
	r.sim.DropSockets()
	r.waitUntil(func() bool { return !r.Health().Connected && r.sim.Calls("apps.connections.open") > 1 })
	r.sim.Heal()
	waitForEvent[*slackio.Connected](r)
	assert.True(t, r.Health().Connected)
	stop()
	r.waitUntil(func() bool { return r.sim.Sockets() == 0 })
	assert.False(t, r.Health().Connected)
}

func TestRevokedTokenStopsListenWithRemediation(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	r.sim.Revoke()
	err := r.Listen(r.ctx, nil)
	require.ErrorIs(t, err, slackio.ErrAuth)
	assert.ErrorContains(t, err, "SLACK_APP_TOKEN")
	_, err = r.Identify(r.ctx)
	require.ErrorIs(t, err, slackio.ErrAuth)
	assert.ErrorContains(t, err, "SLACK_BOT_TOKEN")
}

func TestConfigErrorsOmitTokens(t *testing.T) {
	const bot, app = "xoxb-hidden", "xapp-hidden"
	for expected, cfg := range map[string]slackio.Config{
		"swapped":                    {BotToken: app, AppToken: bot},
		"SLACK_BOT_TOKEN is not set": {AppToken: app},
		"SLACK_APP_TOKEN is not set": {BotToken: bot},
		"must begin with xoxb-":      {BotToken: "xoxp-hidden", AppToken: app},
		"stray character":            {BotToken: bot + `"`, AppToken: app},
		"unencrypted":                {BotToken: bot, AppToken: app, APIURL: "http://slack.example/api/"},
		"not an address":             {BotToken: bot, AppToken: app, APIURL: "slack.example"},
	} {
		_, err := slackio.New(cfg)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "hidden")
	}
	_, err := slackio.New(slackio.Config{BotToken: " " + bot + "\r\n", SendOnly: true})
	assert.NoError(t, err)
}
