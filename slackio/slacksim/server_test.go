package slacksim_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/postern/postern/slackio/slacksim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// waitTimeout bounds a wait that is expected to end at once.
const waitTimeout = time.Minute

func startServer(t *testing.T, cfg slacksim.Config) (context.Context, *slacksim.Server) {
	t.Parallel()
	sim, err := slacksim.Start(cfg)
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	sim.AddChannel(slacksim.Channel{ID: "C1", Name: "ops"})
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return ctx, sim
}

func waitUntil(t *testing.T, done func() bool) {
	t.Helper()
	require.Eventually(t, done, waitTimeout, 2*time.Millisecond)
}

type response struct {
	Error, Warning, TS, URL string
	Messages                []struct{ Metadata json.RawMessage }
	retryAfter              string
}

// callAPI posts pairs of names and values. They replace the bot's token and the channel C1.
func callAPI(t *testing.T, sim *slacksim.Server, method string, pairs ...string) (a response) {
	t.Helper()
	form := url.Values{"token": {slacksim.BotToken}, "channel": {"C1"}}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	resp, err := http.PostForm(sim.APIURL()+method, form)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&a))
	a.retryAfter = resp.Header.Get("Retry-After")
	return a
}

func TestRejectsWhatSlackRejects(t *testing.T) {
	_, sim := startServer(t, slacksim.Config{})
	sim.AddChannel(slacksim.Channel{ID: "COUT", WithoutBot: true})
	sim.AddChannel(slacksim.Channel{ID: "CPRIVATE", WithoutBot: true, Private: true})
	sim.AddChannel(slacksim.Channel{ID: "COLD", Archived: true})
	userTS, botTS := sim.Say("C1", "U1", "hi").TS, callAPI(t, sim, "chat.postMessage", "text", "hi").TS
	const post = "chat.postMessage"
	block := func(format string, s string, n int) string { return fmt.Sprintf("["+format+"]", strings.Repeat(s, n)) }
	section := `{"type":"section","text":{"type":"mrkdwn","text":"%s"}}`
	button := `{"type":"actions","elements":[{"type":"button","action_id":"a","text":{"type":"plain_text","text":"%s"}}]}`
	for i, c := range [][]string{
		{"unknown_method", "chat.shout"},
		{"not_authed", post, "token", ""},
		{"invalid_auth", post, "token", "xoxb-other"},
		{"not_allowed_token_type", post, "token", slacksim.AppToken},
		{"not_allowed_token_type", "apps.connections.open"},
		{"not_in_channel", post, "channel", "COUT"},
		{"channel_not_found", post, "channel", "CPRIVATE"},
		{"is_archived", post, "channel", "COLD"},
		{"no_text", post},
		{"invalid_blocks_format", post, "blocks", "{"},
		{"", post, "blocks", block(section, "é", 3000)},
		{"invalid_blocks", post, "blocks", block(section, "é", 3001)},
		{"", post, "blocks", block(button, "a", 75)},
		{"invalid_blocks", post, "blocks", block(button, "a", 76)},
		{"", post, "markdown_text", strings.Repeat("# h\n", 50)},
		{"invalid_blocks", post, "markdown_text", strings.Repeat("# h\n", 51)},
		{"msg_too_long", post, "markdown_text", strings.Repeat("a", 12_001)},
		{"msg_too_long", "chat.update", "ts", botTS, "text", strings.Repeat("é", 2001)},
		{"cant_update_message", "chat.update", "ts", userTS, "text", "a"},
		{"cant_delete_message", "chat.delete", "ts", userTS},
		{"message_not_found", "chat.getPermalink", "message_ts", "1.0"},
		{"user_not_in_channel", "chat.postEphemeral", "user", "U404", "text", "a"},
		{"invalid_name", "reactions.add", "timestamp", userTS, "name", ":eyes:"},
		{"thread_not_found", "conversations.replies", "ts", "1.0"},
	} {
		assert.Equal(t, c[0], callAPI(t, sim, c[1], c[2:]...).Error, "case %d", i)
	}
	sim.Kick("C1", slacksim.BotUser)
	assert.Equal(t, "not_in_channel", callAPI(t, sim, post, "text", "hi").Error)
	sim.SetScopes()
	assert.Equal(t, "missing_scope", callAPI(t, sim, post, "text", "hi").Error)
}

func TestMetadataIsReturnedOnlyWhenAskedForAndValid(t *testing.T) {
	_, sim := startServer(t, slacksim.Config{})
	assert.NotEmpty(t, callAPI(t, sim, "chat.postMessage", "text", "a", "metadata", `{"event_type":"a.b","event_payload":{"k":"v"}}`).Warning)
	assert.Empty(t, callAPI(t, sim, "chat.postMessage", "text", "b", "metadata", `{"event_type":"a_b","event_payload":{"k":"v"}}`).Warning)
	assert.NotContains(t, string(callAPI(t, sim, "conversations.history").Messages[0].Metadata), `"k"`)
	newestFirst := callAPI(t, sim, "conversations.history", "include_all_metadata", "true").Messages
	assert.Contains(t, string(newestFirst[0].Metadata), `"k"`)
	assert.Empty(t, newestFirst[1].Metadata)
}

func TestBurstOfPostsIsRateLimited(t *testing.T) {
	_, sim := startServer(t, slacksim.Config{RateLimits: true})
	var a response
	for i := 0; i < 100 && a.Error == ""; i++ {
		a = callAPI(t, sim, "chat.postMessage", "text", "hi")
	}
	assert.Equal(t, response{Error: "ratelimited", retryAfter: "1"}, a)
	assert.Empty(t, callAPI(t, sim, "chat.postMessage", "text", "hi", "channel", sim.DM("U1")).Error)
}

func TestAHookAndASubscriberSeeALateEffect(t *testing.T) {
	ctx, sim := startServer(t, slacksim.Config{})
	changes := make(chan slacksim.Change, 1)
	defer sim.Subscribe(func(c slacksim.Change) { changes <- c })()
	sim.Hook(func(c slacksim.Call) slacksim.Fault {
		return slacksim.Fault{Error: c.Args.Get("text"), ApplyAfter: time.Millisecond}
	})
	assert.Equal(t, "internal_error", callAPI(t, sim, "chat.postMessage", "text", "internal_error").Error)
	m, err := sim.Wait(ctx, "C1", "", nil)
	require.NoError(t, err)
	assert.Equal(t, slacksim.Change{Kind: slacksim.Posted, Message: m}, <-changes)
}

type envelope struct {
	Type    string
	ID      string `json:"envelope_id"`
	Retry   int    `json:"retry_attempt"`
	Sockets int    `json:"num_connections"`
	Payload struct {
		ID    string `json:"event_id"`
		Event struct{ Type string }
	}
}

// connectSocket opens a socket that acknowledges nothing.
func connectSocket(t *testing.T, sim *slacksim.Server) (read func() envelope) {
	conn, _, err := websocket.DefaultDialer.Dial(callAPI(t, sim, "apps.connections.open", "token", slacksim.AppToken).URL, nil) //nolint:bodyclose // The dialer owns the body.
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(waitTimeout)))
	return func() (e envelope) {
		require.NoError(t, conn.ReadJSON(&e))
		return e
	}
}

func TestAMentionComesTwiceAndHelloCountsSockets(t *testing.T) {
	_, sim := startServer(t, slacksim.Config{AckTimeout: waitTimeout})
	sim.Say("C1", "U1", "to nobody")
	assert.Equal(t, 1, sim.Lost())
	read := connectSocket(t, sim)
	assert.Equal(t, envelope{Type: "hello", Sockets: 1}, read())
	m := sim.Say("C1", "U1", slacksim.Mention)
	a, b := read().Payload, read().Payload
	assert.ElementsMatch(t, []string{"message", "app_mention"}, []string{a.Event.Type, b.Event.Type})
	assert.NotEqual(t, a.ID, b.ID)
	require.NoError(t, sim.Resend(m))
	assert.NotZero(t, read().Retry)
	assert.Equal(t, 2, connectSocket(t, sim)().Sockets)
}

func TestUnackedEventIsRedeliveredAndClickIsNot(t *testing.T) {
	ctx, sim := startServer(t, slacksim.Config{AckTimeout: 10 * time.Millisecond, Retries: []time.Duration{0, 0}})
	card, _ := sim.Message("C1", callAPI(t, sim, "chat.postMessage", "blocks",
		`[{"type":"actions","elements":[{"type":"button","action_id":"a","text":{"type":"plain_text","text":"Go"}}]}]`).TS)
	read := connectSocket(t, sim)
	read()
	assert.ErrorIs(t, sim.Click(ctx, card, "U1", "Stop"), slacksim.ErrNotFound)
	assert.ErrorIs(t, sim.Click(ctx, card, "U1", "Go"), slacksim.ErrNoAck)
	assert.Equal(t, "interactive", read().Type)
	sim.Say("C1", "U1", "hi")
	for attempt := range 3 {
		e := read()
		assert.Equal(t, []any{"events_api", attempt}, []any{e.Type, e.Retry})
	}
}
