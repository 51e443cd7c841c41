package slackio_test

import (
	"context"
	"flag"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default: the command line is read later
	goleak.VerifyTestMain(m)
}

// waitTimeout bounds a wait that is expected to end at once.
const waitTimeout = 30 * time.Second

// A fixture is a client on a simulated workspace with the channel C1.
type fixture struct {
	*slackio.Client
	t      *testing.T
	ctx    context.Context
	sim    *slacksim.Server
	events chan slackio.Event
}

func newFixture(t *testing.T, cfg slacksim.Config, adjust ...func(*slackio.Config)) *fixture {
	t.Helper()
	t.Parallel()
	if cfg.AckTimeout == 0 {
		cfg.AckTimeout = waitTimeout
	}
	cfg.TriggerTTL = waitTimeout
	sim, err := slacksim.Start(cfg)
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	sim.AddChannel(slacksim.Channel{ID: "C1", Name: "ops", Members: []string{sim.AddUser(slacksim.User{ID: "U100", Name: "member"})}})
	config := slackio.Config{BotToken: slacksim.BotToken, AppToken: slacksim.AppToken, APIURL: sim.APIURL(), Logger: slog.New(slog.DiscardHandler)}
	for _, f := range adjust {
		f(&config)
	}
	client, err := slackio.New(config)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	_, err = client.Identify(ctx)
	require.NoError(t, err)
	return &fixture{client, t, ctx, sim, make(chan slackio.Event, 4096)}
}

// startListener connects. Every event goes to r.events, and then to handle if that is set.
func (r *fixture) startListener(handle slackio.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	done := make(chan error)
	go func() {
		done <- r.Listen(ctx, func(ctx context.Context, e slackio.Event) (any, error) {
			r.events <- e
			if _, hello := e.(*slackio.Connected); hello || handle == nil {
				return nil, nil
			}
			return handle(ctx, e)
		})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(r.t, <-done)
	})
	r.t.Cleanup(stop)
	waitForEvent[*slackio.Connected](r)
	return stop
}

// waitForEvent skips to the next event of a type.
func waitForEvent[E slackio.Event](r *fixture) (e E) {
	r.t.Helper()
	for {
		select {
		case event := <-r.events:
			if e, ok := event.(E); ok {
				return e
			}
		case <-r.ctx.Done():
			r.t.Fatalf("no %T came", e)
		}
	}
}

// waitForMessage skips to the next event about m.
func (r *fixture) waitForMessage(m slacksim.Message) *slackio.Message {
	r.t.Helper()
	for {
		if got := waitForEvent[*slackio.Message](r); got.TS == m.TS {
			return got
		}
	}
}

func (r *fixture) waitUntil(done func() bool) {
	r.t.Helper()
	require.Eventually(r.t, done, waitTimeout, 2*time.Millisecond)
}

func (r *fixture) waitForAcks() { r.waitUntil(func() bool { return r.sim.Unacked() == 0 }) }

func newDelivery(key string, p slackio.Part) *outbox.Delivery {
	d := &outbox.Delivery{Key: key, Body: p.Encode(), Tried: time.Now()}
	d.Save = func(_ context.Context, note string) error { d.Note = note; return nil }
	return d
}

// postPart sends a part, and returns it as Slack holds it.
func (r *fixture) postPart(key string, p slackio.Part) slacksim.Message {
	r.t.Helper()
	ts, err := r.Send(r.ctx, newDelivery(key, p))
	require.NoError(r.t, err)
	m, ok := r.sim.Message(p.Channel, ts)
	require.True(r.t, ok)
	return m
}
