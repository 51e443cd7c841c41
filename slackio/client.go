// Package slackio is the Slack transport: it receives events over Socket Mode and sends messages
// through the Web API.
//
// [Client.Listen] acknowledges an event only after its handler has returned nil. A [Client] is an
// [outbox.Sender] of [Part]s: each post carries its key in message metadata, so that a lost
// response can be reconciled by reading the channel, and this package never retries a send.
// [Split], [Escape], [SafeBlocks], [Card] and [Modal] keep untrusted text within Slack's limits
// and prevent it from acting as markup. Tokens are sent only to the API host and Slack's file
// host.
package slackio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	"github.com/slack-go/slack"

	"github.com/postern/postern/internal/ratelimit"
)

// Config configures a [Client]. BotToken is required, as is AppToken unless SendOnly is set. A nil
// Logger means [slog.Default].
type Config struct {
	BotToken, AppToken string
	// APIURL is the base URL of the Web API. Empty means https://slack.com/api/. Plain HTTP is
	// accepted only for a loopback host.
	APIURL string
	// SendOnly makes AppToken optional, for a program that never listens.
	SendOnly bool
	// Silence is how long a socket may receive nothing, not even a pong, before it is replaced.
	// Zero means [DefaultSilence].
	Silence time.Duration
	// HTTPClient must not retry requests, since a retry would duplicate a post. Nil means a client
	// with its own connection pool and timeouts.
	HTTPClient *http.Client
	Logger     *slog.Logger
}

// DefaultSilence is the default of [Config.Silence].
const DefaultSilence = 30 * time.Second

// A Client is one app in one workspace. It is safe for concurrent use.
type Client struct {
	schedulerHandle
	api         *slack.Client
	transport   *transport // nil when the slack-go client is the caller's
	dialer      websocket.Dialer
	log         *slog.Logger
	idleTimeout time.Duration

	identity                        atomic.Pointer[Identity]
	skew                            atomic.Int64 // Slack's clock minus the local clock
	sessionsRejected, tasksRejected atomic.Bool
	sockets                         socketSet
	users                           cache[userProfile]
	shared                          cache[bool]
}

// New returns a Client, or an error if a token or cfg.APIURL is missing or malformed. It makes no
// API call.
func New(cfg Config) (*Client, error) {
	bot, app := strings.TrimSpace(cfg.BotToken), strings.TrimSpace(cfg.AppToken)
	if err := checkTokens(bot, app, cfg.SendOnly); err != nil {
		return nil, err
	}
	wire, err := newTransport(cfg.APIURL, cfg.HTTPClient)
	if err != nil {
		return nil, err
	}
	c := Wrap(slack.New(bot, slack.OptionAppLevelToken(app), slack.OptionAPIURL(wire.api.String()), slack.OptionHTTPClient(wire)), cfg.Logger)
	c.transport, c.idleTimeout = wire, cmp.Or(cfg.Silence, c.idleTimeout)
	if t, ok := wire.next.(*http.Transport); ok {
		c.dialer.Proxy, c.dialer.NetDialContext = t.Proxy, t.DialContext
		if t.TLSClientConfig != nil {
			c.dialer.TLSClientConfig = t.TLSClientConfig.Clone()
			c.dialer.TLSClientConfig.NextProtos = nil // a WebSocket cannot run on HTTP/2
		}
	}
	return c, nil
}

// Wrap returns a Client that uses api, which must have retries disabled. Pass that client's events
// to [Client.Decode]. A nil log means [slog.Default].
func Wrap(api *slack.Client, log *slog.Logger) *Client {
	c := &Client{
		api: api, log: cmp.Or(log, slog.Default()), idleTimeout: DefaultSilence,
		dialer:          websocket.Dialer{Proxy: http.ProxyFromEnvironment, ReadBufferSize: 32 << 10},
		schedulerHandle: ratelimit.NewHandle(),
		users:           cache[userProfile]{ttl: time.Hour}, shared: cache[bool]{ttl: 30 * time.Second},
	}
	c.identity.Store(&Identity{})
	return c
}

func checkTokens(bot, app string, sendOnly bool) error {
	const (
		botRemediation = `copy the Bot User OAuth Token from "OAuth & Permissions" at https://api.slack.com/apps`
		appRemediation = `make an App-Level Token with the scope connections:write under "Basic Information" at https://api.slack.com/apps`
	)
	if strings.HasPrefix(bot, "xapp-") && strings.HasPrefix(app, "xoxb-") {
		return errors.New("SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped: the bot token begins with xoxb- and the app token with xapp-")
	}
	if strings.HasPrefix(bot, "xoxe.") {
		return errors.New("SLACK_BOT_TOKEN is a rotating token, which expires after 12 hours and cannot be refreshed here; " +
			"use an app without token rotation, whose token begins with xoxb-")
	}
	err := checkToken("SLACK_BOT_TOKEN", bot, "xoxb-", botRemediation)
	if sendOnly && app == "" {
		return err
	}
	return errors.Join(err, checkToken("SLACK_APP_TOKEN", app, "xapp-", appRemediation))
}

// checkToken validates the format of token. The error never includes token, since it is logged.
func checkToken(name, token, prefix, remediation string) error {
	rest, ok := strings.CutPrefix(token, prefix)
	switch {
	case token == "":
		return fmt.Errorf("%s is not set; %s", name, remediation)
	case !ok:
		return fmt.Errorf("%s must begin with %s, so this is another kind of token; %s", name, prefix, remediation)
	case strings.Trim(rest, ".") == "" || strings.ContainsFunc(rest, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"'<>`, r) }):
		return fmt.Errorf("%s is truncated, or contains a space, a quote or another stray character; %s", name, remediation)
	}
	return nil
}

// Close releases idle connections. The client can still be used.
func (c *Client) Close() {
	if c.transport != nil {
		(&http.Client{Transport: c.transport.next}).CloseIdleConnections()
	}
}

// An Identity describes the bot user and workspace of the bot token.
type Identity struct {
	// App is empty if the token lacks users:read.
	Team, Enterprise, User, Bot, App string
	// Name is the bot's handle, and URL the workspace's address.
	Name, URL string
	// Scopes is nil if the response has no X-OAuth-Scopes header.
	Scopes []string
}

// Now returns the current time, adjusted by the clock skew that [Client.SyncClock] last measured.
func (c *Client) Now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// SyncClock measures the difference between Slack's clock and the local one. [Client.Identify] does too.
func (c *Client) SyncClock(ctx context.Context) error {
	_, err := c.testAuth(ctx)
	return err
}

func (c *Client) testAuth(ctx context.Context) (*slack.AuthTestResponse, error) {
	auth, err := callForResult(ctx, c, "auth.test", c.api.AuthTestContext)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(auth.Header.Get("Date")); err == nil {
		// The Date header has a resolution of one second, so a small difference is ignored.
		if skew := time.Until(date); skew.Abs() > 2*time.Second {
			c.skew.Store(int64(skew))
		} else {
			c.skew.Store(0)
		}
	}
	return auth, nil
}

// Identify verifies the bot token and returns its identity. Call it first: until then the client
// cannot recognize its own messages or external users. The error matches [ErrAuth] if Slack
// rejects the token.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	auth, err := c.testAuth(ctx)
	if err != nil {
		return Identity{}, err
	}
	if auth.UserID == "" {
		return Identity{}, errors.New("auth.test returned no user_id; check that SLACK_API_URL is a Slack API")
	}
	id := Identity{Team: auth.TeamID, Enterprise: auth.EnterpriseID, User: auth.UserID, Bot: auth.BotID, Name: auth.User, URL: auth.URL}
	if scopes := auth.Header.Get("X-OAuth-Scopes"); scopes != "" {
		id.Scopes = strings.Fields(strings.ReplaceAll(scopes, ",", " "))
	}
	lookup, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if bot, err := c.api.GetBotInfoContext(lookup, slack.GetBotInfoParameters{Bot: id.Bot}); err == nil {
		id.App = bot.AppID
	}
	c.identity.Store(&id)
	return id, nil
}
