package demo

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/slackio/slacksim"
)

//go:embed page
var page embed.FS

// Web serves the page on loopback until ctx ends. Its address holds a secret,
// since whoever has it can approve what the agent runs.
func (s *Environment) Web(ctx context.Context, out io.Writer) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	files, err := fs.Sub(page, "page")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("GET /state", s.serveState)
	mux.HandleFunc("POST /act", s.serveAct)
	secret := "/" + strings.ToLower(rand.Text())
	inner := http.NewCrossOriginProtection().Handler(http.StripPrefix(secret, http.MaxBytesHandler(mux, 1<<20)))
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("Referrer-Policy", "no-referrer")
		inner.ServeHTTP(w, r)
	})}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintf(out, "Open http://%s%s/ and press Ctrl-C here when you are done.\n", listener.Addr(), secret)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type shownMessage struct {
	TS, Root, Name, Text string
	Buttons, Reactions   []string
	Private              bool
	Ignored              string           // why the gate dropped it
	Session              slacksim.Session // on a root
}

func (s *Environment) serveState(w http.ResponseWriter, r *http.Request) {
	user := r.FormValue("user")
	var state struct {
		Messages []shownMessage
		Modal    *slacksim.View
		Journal  []string
	}
	messages := slices.Concat(s.slack.Thread(channel, ""), s.slack.Ephemerals(channel, user))
	slices.SortFunc(messages, func(a, b slacksim.Message) int { return strings.Compare(a.TS, b.TS) })
	for _, m := range messages {
		shown := shownMessage{TS: m.TS, Root: m.Root(), Name: names[m.User], Text: formatMessage(m), Reactions: m.Reactions, Private: m.To != ""}
		if m.TS == m.Root() {
			shown.Session = s.slack.Session(m)
		}
		if !m.FromBot() {
			shown.Ignored = s.explainDrop(r.Context(), m)
		}
		for _, button := range m.Buttons() {
			shown.Buttons = append(shown.Buttons, button.Label)
		}
		state.Messages = append(state.Messages, shown)
	}
	if view, open := s.slack.View(user); open {
		state.Modal = &view
	}
	for record, err := range journal.Read(r.Context(), s.bridge.Home()+"/"+home.Journal, journal.Query{}) {
		if err == nil && !slices.Contains([]string{audit.Send, audit.Delivery}, record.Kind) && !strings.HasPrefix(record.Kind, "journal.") {
			state.Journal = append(state.Journal, audit.Describe(record.Kind, record.User, record.Data))
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(state) // the page asks again
}

// explainDrop returns why the gate drops a person's message, or "". The journal reports drops only once a minute.
func (s *Environment) explainDrop(ctx context.Context, m slacksim.Message) string {
	_, notEngaged := s.bridge.Thread(ctx, channel, m.Root())
	d := s.bridge.Access().Admit(gate.Message{Channel: channel, User: m.User, Mention: strings.Contains(m.Text, slacksim.Mention), Engaged: notEngaged == nil && m.TS != m.Root()})
	if _, _, isVote := approval.ParseAnswer(m.Text); d.Verdict == gate.Admit || isVote {
		return ""
	}
	return audit.ExplainReason(string(d.Reason))
}

func (s *Environment) serveAct(w http.ResponseWriter, r *http.Request) {
	var act struct {
		User, Root, Text, TS, Button string
		Fields                       map[string][]string
		Dismiss, Stop                bool
	}
	err := json.NewDecoder(r.Body).Decode(&act)
	m, known := s.slack.Message(channel, act.TS+act.Root)
	view, _ := s.slack.View(act.User)
	switch {
	case err != nil:
	case !slices.Contains([]string{owner, member, unknownUser}, act.User) || act.TS+act.Root != "" && !known:
		err = errors.New("no such person or message")
	case act.Button != "":
		err = s.slack.Click(r.Context(), m, act.User, act.Button)
	case act.Stop:
		err = s.slack.StopSession(m, act.User)
	case act.Dismiss:
		err = s.slack.Dismiss(r.Context(), view)
	case act.Fields != nil:
		var wrong map[string]string
		if wrong, err = s.slack.Submit(r.Context(), view, act.Fields); len(wrong) > 0 {
			err = fmt.Errorf("%v", wrong)
		}
	default:
		s.postMessage(act.User, act.Root, act.Text)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}
