package ops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
)

const (
	// window is the number of journal lines that one request scans, so that its duration does not grow with the
	// journal.
	window = 5000
	// skew is how far Slack's clock may be ahead of ours.
	skew         = 10 * time.Minute
	maxEventText = 500
)

// An Event is a journal entry with a one-line description.
type Event struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Outcome string    `json:"outcome,omitempty"`
	Channel string    `json:"channel,omitempty"`
	Thread  string    `json:"thread,omitempty"`
	User    string    `json:"user,omitempty"`
	// Agent is set if the home has several.
	Agent string `json:"agent,omitempty"`
	// Text is the description. Like Tool and Subject, it may contain text from an agent.
	Text string `json:"text"`
	// A decision also has its parts. Subject is the only argument, or all as JSON.
	Tool    string `json:"tool,omitempty"`
	Subject string `json:"subject,omitempty"`
	Rule    string `json:"rule,omitempty"`
	// In a list of threads, Requester and TurnOutcome are those of the latest turn. TurnOutcome is empty until that ends.
	Requester   string `json:"requester,omitempty"`
	TurnOutcome string `json:"turnOutcome,omitempty"`
}

// Events is a page of them. While More is true, ask again from Next.
type Events struct {
	Events []Event `json:"events"`
	Next   uint64  `json:"next"`
	More   bool    `json:"more"`
}

// newEvent leaves out Text, which only the events that are shown need.
func newEvent(r journal.Record) (Event, audit.Data) {
	var d audit.Data
	_ = r.Decode(&d) // an entry of another program has none of it
	return Event{Seq: r.Seq, Time: r.Time, Kind: r.Kind, Outcome: d.Outcome, Channel: r.Channel, Thread: r.Thread, User: r.User, Agent: d.Agent}, d
}

func (e Event) withDescription(r journal.Record, d audit.Data) Event {
	text := audit.Describe(r.Kind, r.User, r.Data)
	if e.Kind == audit.Delivery { // a message's key tells a reader nothing
		text = strings.Replace(text, " "+d.Key, "", 1)
	}
	if e.Text = truncateText(text); e.Kind != audit.Decision {
		return e
	}
	var action struct{ Args json.RawMessage }
	var args map[string]string
	_ = json.Unmarshal(d.Action, &action) // without arguments there is no subject
	e.Tool, e.Rule, e.Subject = truncateText(d.Name), d.Rule, truncateText(string(action.Args))
	if json.Unmarshal(action.Args, &args) == nil && len(args) == 1 {
		for _, only := range args {
			e.Subject = truncateText(only)
		}
	}
	return e
}

func truncateText(text string) string {
	if len(text) > maxEventText {
		return strings.ToValidUTF8(text[:maxEventText], "") + "…"
	}
	return text
}

// isRoutine reports whether an event only confirms the previous one.
func (e Event) isRoutine() bool {
	return e.Kind == audit.Turn || e.Kind == audit.Send || e.Kind == audit.UsageReport || e.Outcome == "delivered" || e.Outcome == "spent" || e.Outcome == "loaded"
}

func (h *Service) lastSeq(ctx context.Context) (uint64, error) {
	for r, err := range journal.Read(ctx, h.Dir.Path(home.Journal), journal.Query{Backward: true, Seals: true, Limit: 1}) {
		return r.Seq, err
	}
	return 0, nil
}

// readPage reads up to limit events whose data contains text. If it exhausts q, Next is end.
func (h *Service) readPage(ctx context.Context, q journal.Query, limit int, end uint64, more bool, text string, skip func(Event) bool) (Events, error) {
	page := Events{[]Event{}, end, more}
	quoted, _ := jsontext.AppendQuote(nil, strings.ToLower(strings.TrimSpace(text))) // it replaces invalid UTF-8
	needle := quoted[1 : len(quoted)-1]
	for r, err := range journal.Read(ctx, h.Dir.Path(home.Journal), q) {
		if err != nil {
			return page, err
		}
		if len(needle) > 0 && !bytes.Contains(bytes.ToLower(r.Data), needle) {
			continue
		}
		if e, d := newEvent(r); !skip(e) {
			if page.Events = append(page.Events, e.withDescription(r, d)); len(page.Events) == limit {
				page.Next, page.More = e.Seq, true
				break
			}
		}
	}
	return page, nil
}

type feedQuery struct {
	// Before is a previous response's next, for older events. After excludes events up to that sequence number.
	Before  uint64 `json:"before,omitempty"`
	After   uint64 `json:"after,omitempty"`
	Channel string `json:"channel,omitempty" id:"channel"`
	Limit   int    `json:"limit,omitempty" range:"1 1000"`
	// User is an id or "operator:NAME". Text is searched in an entry's data, in any case.
	User string `json:"user,omitempty"`
	Text string `json:"text,omitempty"`
	// Since and Until are in RFC 3339.
	Since string `json:"since,omitempty"`
	Until string `json:"until,omitempty"`
}

func (h *Service) getActivity(ctx context.Context, _ call, in feedQuery) (Events, error) {
	return h.readFeed(ctx, in, Event.isRoutine)
}

func (h *Service) readFeed(ctx context.Context, in feedQuery, skip func(Event) bool) (Events, error) {
	last, err := h.lastSeq(ctx)
	if err != nil {
		return Events{}, err
	}
	q := journal.Query{Backward: true, Channel: in.Channel, Before: min(cmp.Or(in.Before, last+1), last+1)}
	if q.User = strings.TrimSpace(in.User); q.User != "" && !strings.Contains(q.User, ":") {
		if q.User, err = jsonc.ID(jsonc.Source, q.User); err != nil {
			return Events{}, statusError{err, http.StatusBadRequest}
		}
	}
	for bound, text := range map[*time.Time]string{&q.Since: in.Since, &q.Until: in.Until} {
		if text != "" && bound.UnmarshalText([]byte(text)) != nil {
			return Events{}, Fail(http.StatusBadRequest, "%q is not a time such as 2027-01-31T09:00:00Z", text)
		}
	}
	if in.Since != "" {
		first, err := journal.SeqAt(ctx, h.Dir.Path(home.Journal), q.Since)
		if err != nil {
			return Events{}, err
		}
		in.After = max(in.After, first)
	}
	if in.After >= q.Before-1 {
		return Events{Events: []Event{}}, nil
	}
	q.After = max(in.After, q.Before-min(q.Before, window))
	return h.readPage(ctx, q, cmp.Or(in.Limit, 50), q.After+1, q.After > in.After, in.Text, skip)
}

type timelineQuery struct {
	// After is a previous response's next, for newer events.
	After uint64 `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty" range:"1 1000"`
}

func (h *Service) getTimeline(ctx context.Context, c call, in timelineQuery) (Events, error) {
	seconds, _, _ := strings.Cut(state.GetRootTime(c.args[1]), ".")
	began, err := strconv.ParseUint(seconds, 10, 36)
	if err != nil {
		return Events{}, Fail(http.StatusBadRequest, "a thread is named by its first message's timestamp, such as 1736071200.000100")
	}
	last, err := h.lastSeq(ctx)
	if err == nil && in.After == 0 {
		in.After, err = journal.SeqAt(ctx, h.Dir.Path(home.Journal), time.Unix(int64(began), 0).Add(-skew))
	}
	if err != nil {
		return Events{}, err
	}
	end := min(min(in.After, last)+window, last)
	q := journal.Query{Channel: strings.ToUpper(c.args[0]), Thread: c.args[1], After: in.After, Before: end + 1}
	return h.readPage(ctx, q, cmp.Or(in.Limit, 200), end, end < last, "", func(Event) bool { return false })
}

// listThreads pages as the feed does. A DM outside any thread counts as one.
// A later page may name a thread again, by an older event.
func (h *Service) listThreads(ctx context.Context, _ call, in feedQuery) (Events, error) {
	listed := map[[2]string]bool{}
	page, err := h.readFeed(ctx, in, func(e Event) bool {
		thread := [2]string{e.Channel, e.Thread}
		if e.Channel == "" || e.Kind == audit.Drop || e.isRoutine() || listed[thread] {
			return true
		}
		listed[thread] = true
		return false
	})
	if err != nil || len(page.Events) == 0 {
		return page, err
	}
	return page, h.addTurnSummaries(ctx, page.Events)
}

// addTurnSummaries sets Requester and TurnOutcome from the lines around events, which are newest first.
func (h *Service) addTurnSummaries(ctx context.Context, events []Event) error {
	missing := map[[2]string]*Event{}
	for i, e := range events {
		missing[[2]string{e.Channel, e.Thread}] = &events[i]
	}
	oldest := events[len(events)-1].Seq
	q := journal.Query{Backward: true, Kinds: []string{audit.Turn}, After: oldest - min(oldest, window), Before: events[0].Seq + window}
	for r, err := range journal.Read(ctx, h.Dir.Path(home.Journal), q) {
		if err != nil || len(missing) == 0 {
			return err
		}
		if thread := [2]string{r.Channel, r.Thread}; missing[thread] != nil {
			latest, _ := newEvent(r)
			missing[thread].Requester, missing[thread].TurnOutcome = r.User, latest.Outcome
			delete(missing, thread)
		}
	}
	return nil
}
