// Package slacksim simulates a Slack workspace on loopback, for tests and demos.
//
// It serves Socket Mode and the Web API to one app, and rejects what Slack documents as rejected:
// a missing scope, a channel that the bot is not in, an oversized message, an expired trigger.
// Configure any Slack client with [Server.APIURL], [BotToken] and [AppToken]. Then act as users
// with [Server.Say], [Server.Click] and [Server.Submit], observe the bot with [Server.WaitReply]
// and [Server.Subscribe], and inject faults with [Server.Inject].
//
// Every method is safe for concurrent use. Methods that return no error panic for a channel that
// was never added, which is a mistake in the test.
package slacksim

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// The workspace and the app that is installed in it.
const (
	BotToken = "xoxb-1000-2000-simulatedbottoken"    //nolint:gosec // Valid only here.
	AppToken = "xapp-1-A0SIM-3000-simulatedapptoken" //nolint:gosec // Valid only here.
	TeamID   = "T0SIM"
	AppID    = "A0SIM"
	BotID    = "B0SIM"
	BotUser  = "U0BOT"
	// Mention is how a message mentions the bot.
	Mention = "<@" + BotUser + ">"
)

// The defaults of [Config].
const (
	DefaultAddr         = "127.0.0.1:0" // a free port
	DefaultBotName      = "postern"
	DefaultAckTimeout   = 3 * time.Second
	DefaultTriggerTTL   = 3 * time.Second
	DefaultPingInterval = 10 * time.Second
)

// Config configures a Server. The zero value is Slack with every scope granted
// and rate limits off.
type Config struct {
	// Addr is the listen address. Empty means [DefaultAddr].
	Addr string
	// BotName is the bot's handle. Empty means [DefaultBotName].
	BotName string
	// Enterprise puts the workspace in an Enterprise Grid organisation.
	Enterprise string
	// Scopes are the bot token's; nil means [AllScopes].
	Scopes []string
	// AckTimeout is the time allowed to acknowledge an envelope, and TriggerTTL how long a click's
	// trigger is valid. Zero means [DefaultAckTimeout] and [DefaultTriggerTTL].
	AckTimeout, TriggerTTL time.Duration
	// Retries are the waits, after each missed ack, before an event is sent
	// again. Nil means at once, a minute and five minutes.
	Retries []time.Duration
	// PingEvery is the interval between pings on a socket. Zero means [DefaultPingInterval].
	PingEvery time.Duration
	// PageSize caps every page, even below the caller's limit, as Slack may. Zero means 999.
	PageSize int
	// ShareDelay is how long a completed upload takes to show in its channel.
	ShareDelay time.Duration
	// Skew is how far Slack's clock is ahead of this machine's.
	Skew time.Duration
	// RateLimits turns on Slack's tiers; see [Server.SetRateLimits].
	RateLimits bool
	// FixedWindow meters each tier in windows of one minute instead of with a token bucket. A call
	// beyond the limit gets a Retry-After of at least 30 seconds. Posts keep their token bucket.
	FixedWindow bool
	// AgentView gives the app the agent interface: it adds the scope assistant:write.
	AgentView bool
	// OrgWide makes the bot token that of the whole Enterprise, which must be set. Listing
	// conversations then needs a team_id.
	OrgWide bool
}

// AllScopes returns every scope that the simulator checks, except that of [Config.AgentView].
func AllScopes() []string {
	return []string{
		"app_mentions:read", "channels:history", "channels:read", "chat:write", "files:read", "files:write",
		"groups:history", "groups:read", "im:history", "im:read", "im:write", "mpim:history", "mpim:read",
		"pins:read", "pins:write", "reactions:write", "usergroups:read", "users:read",
	}
}

// A Server is one running workspace.
type Server struct {
	cfg  Config
	base string
	http *http.Server
	api  map[string]method
	done chan struct{}
	wg   sync.WaitGroup

	mu             sync.Mutex
	closed         bool
	serial         int64
	lastTS         int64
	scopes         []string
	revoked        bool
	app            App
	users          map[string]*User
	groups         map[string][]string
	channels       map[string]*conversation
	order          []*conversation
	dms            map[string]string
	files          map[string]*upload
	views          map[string]*View
	openViewByUser map[string]string          // a user's open view
	homeTabs       map[string]json.RawMessage // blocks, by user
	triggers       map[string]trigger

	sockets        []*socket
	socketCursor   int
	tickets        map[string]bool
	pending        map[string]*envelope
	abandonedCount int
	lost           int
	watchers       map[topic][]*queue[Change]

	calls            map[string]int
	injected         map[string][]injection
	hook             func(Call) Fault
	limited          bool
	buckets          map[string]time.Time
	windows          map[string]window
	sessions         map[topic]Session
	skew             atomic.Int64
	rateLimitedCount int
}

// Start runs a workspace until [Server.Close]. It returns an error if it cannot listen on
// cfg.Addr.
func Start(cfg Config) (*Server, error) {
	cfg.fillDefaults()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", cfg.Addr)
	if err != nil {
		return nil, fmt.Errorf("slacksim: %w", err)
	}
	s := &Server{
		cfg: cfg, base: "http://" + listener.Addr().String(), done: make(chan struct{}),
		scopes: slices.Clone(cfg.Scopes), limited: cfg.RateLimits,
		users:  map[string]*User{BotUser: {ID: BotUser, Name: cfg.BotName, Team: TeamID, Bot: BotID, App: AppID}},
		groups: map[string][]string{}, channels: map[string]*conversation{}, dms: map[string]string{},
		files: map[string]*upload{}, views: map[string]*View{}, openViewByUser: map[string]string{}, homeTabs: map[string]json.RawMessage{},
		triggers: map[string]trigger{}, tickets: map[string]bool{}, pending: map[string]*envelope{},
		watchers: map[topic][]*queue[Change]{}, calls: map[string]int{},
		injected: map[string][]injection{}, buckets: map[string]time.Time{},
		windows: map[string]window{}, sessions: map[topic]Session{},
	}
	s.api = s.listMethods()
	s.SetSkew(cfg.Skew)
	if cfg.AgentView {
		s.scopes = append(s.scopes, agentViewScope)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/{method}", s.serveAPI)
	mux.HandleFunc("/link/", s.serveSocket)
	mux.HandleFunc("POST /upload/{id}", s.serveUpload)
	mux.HandleFunc("GET /files-pri/{id}/{name...}", s.serveDownload)
	dated := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", s.now().UTC().Format(http.TimeFormat))
		mux.ServeHTTP(w, r)
	})
	s.http = &http.Server{Handler: dated, ReadHeaderTimeout: time.Minute}
	s.wg.Go(func() { _ = s.http.Serve(listener) })
	return s, nil
}

func (c *Config) fillDefaults() {
	if c.Addr == "" {
		c.Addr = DefaultAddr
	}
	if c.BotName == "" {
		c.BotName = DefaultBotName
	}
	if c.Scopes == nil {
		c.Scopes = AllScopes()
	}
	if c.AckTimeout <= 0 {
		c.AckTimeout = DefaultAckTimeout
	}
	if c.TriggerTTL <= 0 {
		c.TriggerTTL = DefaultTriggerTTL
	}
	if c.Retries == nil {
		c.Retries = []time.Duration{0, time.Minute, 5 * time.Minute}
	}
	if c.PingEvery <= 0 {
		c.PingEvery = DefaultPingInterval
	}
}

// APIURL is the Web API's address. It ends in "/api/".
func (s *Server) APIURL() string { return s.base + "/api/" }

// Env returns SLACK_API_URL, SLACK_BOT_TOKEN and SLACK_APP_TOKEN as
// "NAME=value", for a bot in another process.
func (s *Server) Env() []string {
	return []string{"SLACK_API_URL=" + s.APIURL(), "SLACK_BOT_TOKEN=" + BotToken, "SLACK_APP_TOKEN=" + AppToken}
}

// Close stops the server and waits for its goroutines. Messages can still be read afterwards.
func (s *Server) Close() {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		close(s.done)
		for _, e := range s.pending {
			e.timer.Stop()
		}
	}
	s.mu.Unlock()
	_ = s.http.Close()
	s.DropSockets()
	s.wg.Wait()
}

// newID returns an id that no other has. Like every unexported method that
// does not say otherwise, it needs s.mu.
func (s *Server) newID(prefix string) string {
	s.serial++
	return prefix + strconv.FormatInt(1_000_000+s.serial, 10)
}

// now returns the time by this Slack's clock.
func (s *Server) now() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) }

// SetSkew changes [Config.Skew], as correcting this machine's clock does.
func (s *Server) SetSkew(skew time.Duration) { s.skew.Store(int64(skew)) }

// newTS returns a timestamp later than every other. All have one width, so
// they sort as strings.
func (s *Server) newTS() string {
	s.lastTS = max(s.lastTS+1, s.now().UnixMicro())
	digits := strconv.FormatInt(s.lastTS, 10)
	return digits[:len(digits)-6] + "." + digits[len(digits)-6:]
}

// scheduleAfter runs f under s.mu once d has passed, unless the server has closed.
func (s *Server) scheduleAfter(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.closed {
			f()
		}
	})
}
