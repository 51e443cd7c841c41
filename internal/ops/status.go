package ops

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/version"
)

// The states of the connection.
const (
	Connected  = "connected"
	Connecting = "connecting"
	Stopped    = "stopped"
	Elsewhere  = "running elsewhere" // in a process that serves no API here
	NotRunning = "not running"
)

// Status is a home's health at a glance.
type Status struct {
	postern.Status
	// OK says that it is running, and has no problems.
	OK      bool      `json:"ok"`
	State   string    `json:"state"`
	Version string    `json:"version"`
	Since   time.Time `json:"since,omitzero"`
	Agent   string    `json:"agent,omitempty"`
	Bot     string    `json:"bot,omitempty"`
	// Workspace is Slack's address, and SlackLink that of a DM with the bot.
	Workspace string `json:"workspace,omitempty"`
	SlackLink string `json:"slackLink,omitempty"`
	Questions int    `json:"questions"`
	// RestartNeeded says that settings.json has changed since this process read it.
	RestartNeeded bool `json:"restartNeeded"`
	View          View `json:"view"`
}

func (h *Service) getStatus(ctx context.Context, _ call, _ none) (Status, error) {
	return h.Status(ctx)
}

// Status needs no call to Slack.
func (h *Service) Status(ctx context.Context) (s Status, err error) {
	if s.Status, err = h.Bridge.Status(ctx); err != nil {
		return s, err
	}
	s.Version, s.Questions, s.View = version.Version, len(admin.Of(h.Bridge).Questions.List()), *h.view.Load()
	_, s.Agent = admin.Of(h.Bridge).GetAgent()
	if table := admin.Of(h.Bridge).Routes.GetTable(); table != nil {
		s.Agent = strings.Join(table.ListNames(), ", ")
	}
	hosts, err := admin.Of(h.Bridge).ListHosts(ctx)
	if err != nil {
		return s, err
	}
	// On a shared database, the processes may all be other hosts'.
	here := h.Dir.Getenv("POSTERN_DATABASE_URL") == "" || slices.ContainsFunc(hosts, func(host state.Host) bool { return host.Running && host.IsLocal })
	switch {
	case h.Connection == nil && s.Processes > 0 && here && (!s.Running || endpoint.Running(h.Dir)):
		s.State = Elsewhere
	case h.Connection == nil && endpoint.Running(h.Dir):
		s.State = Connecting
	case h.Connection == nil:
		s.State, s.Problems = NotRunning, append(s.Problems, errNoAgent.Error())
	case h.Connection.Stopped():
		s.State, s.Problems = Stopped, append(s.Problems, "an operator stopped the connection; start it with: postern start")
	case s.Connected || s.SocketLimitReached:
		s.State = Connected
	default:
		s.State = Connecting
	}
	if h.Connection != nil {
		s.Since = h.began
	}
	if s.Running {
		if id, err := h.Bridge.Ready(ctx); err == nil {
			s.Bot, s.Workspace = id.Name, id.URL
			s.SlackLink = "https://slack.com/app_redirect?" + url.Values{"team": {id.Team}, "channel": {id.User}}.Encode()
		}
	}
	config, err := readConfig(h.Dir)
	if err == nil {
		_, err = setup.CheckSettings(h.Dir, []byte(config.Text))
	}
	if err != nil {
		problem, _ := h.Bridge.Firewall().Redact(err.Error())
		s.Problems = append(s.Problems, problem+"; a running process keeps the last good settings, and a new one will not start")
	}
	s.RestartNeeded = h.Connection != nil && err == nil && config.Revision != h.revision
	s.OK = len(s.Problems) == 0 && s.State != Connecting
	return s, nil
}

type descriptor struct {
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	API        int      `json:"api"`
	OpenAPI    string   `json:"openapi"`
	Caller     Caller   `json:"caller"`
	Operations []string `json:"operations"`
}

func (h *Service) getDescriptor(_ context.Context, c call, _ none) (descriptor, error) {
	d := descriptor{Name: "postern", Version: version.Version, API: 1, OpenAPI: "/api/v1/openapi.json", Caller: c.Caller}
	for _, op := range Operations() {
		if c.May(op.Scope) == nil {
			d.Operations = append(d.Operations, op.Method+" "+op.Path)
		}
	}
	return d, nil
}

// A View is a page of the console. Each new one has a new Serial.
type View struct {
	Page    string `json:"page,omitempty" oneof:"overview approvals outbox activity threads schedules usage access policy settings setup"`
	Channel string `json:"channel,omitempty" id:"channel"`
	Thread  string `json:"thread,omitempty"`
	Serial  int64  `json:"serial,omitempty"`
}

func (h *Service) currentView(context.Context, call, none) (View, error) { return *h.view.Load(), nil }

func (h *Service) showView(_ context.Context, _ call, v View) (View, error) {
	v.Page, v.Serial = cmp.Or(v.Page, "overview"), time.Now().UnixMicro()
	h.view.Store(&v)
	return v, nil
}
