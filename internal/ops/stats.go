package ops

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

const (
	hours = 24
	// step is the ratio between the bins of a duration, so each is known to 2.5%.
	step = 1.05
)

// Counts are what happened in some time.
type Counts struct {
	// Turns counts those that ended, and Failed those of them that were quarantined.
	Turns  int `json:"turns"`
	Failed int `json:"failed"`
	// The policy's decisions, by effect.
	Approved int `json:"approved"`
	Asked    int `json:"asked"`
	Denied   int `json:"denied"`
	// Seconds is how long the Timed turns took in all.
	Timed   int     `json:"timed"`
	Seconds float64 `json:"seconds"`
}

// A Period is the counts of an hour or a day, with the duration of its turns.
type Period struct {
	Start time.Time `json:"start"`
	Counts
	MedianMs float64 `json:"medianMs"`
	P95Ms    float64 `json:"p95Ms"`

	bins map[int]int
}

// Stats covers the current hour and the 23 before it.
type Stats struct {
	Hours []Period `json:"hours"`
	Day   Period   `json:"day"`
	// Total is all that this process has counted. It never falls.
	Total Counts `json:"total"`
	// Complete is false while the journal is still being counted: ask again.
	Complete bool `json:"complete"`
}

// A statsAccumulator counts each journal line once, on demand.
type statsAccumulator struct {
	mu    sync.Mutex
	seq   uint64
	hours map[int64]*Period
	open  map[string]time.Time // when each running turn began
	total Counts
}

func (h *Service) getStats(ctx context.Context, _ call, _ none) (Stats, error) {
	return h.Stats(ctx, window)
}

// Stats counts at most lines further journal lines, and returns the statistics.
func (h *Service) Stats(ctx context.Context, lines uint64) (s Stats, err error) {
	t, path := &h.tally, h.Dir.Path(home.Journal)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hours == nil {
		t.hours, t.open = map[int64]*Period{}, map[string]time.Time{}
	}
	since := time.Now().Truncate(time.Hour).Add(-(hours - 1) * time.Hour)
	first, err := journal.SeqAt(ctx, path, since)
	if err != nil {
		return s, err
	}
	last, err := h.lastSeq(ctx)
	if err != nil {
		return s, err
	}
	t.seq = min(max(t.seq, first), last) // the journal is shorter after an accepted loss
	end := min(t.seq+lines, last)
	for r, err := range journal.Read(ctx, path, journal.Query{After: t.seq, Before: end + 1, Kinds: []string{audit.Turn, audit.Decision}}) {
		if err != nil {
			return s, err
		}
		t.countRecord(r)
		t.seq = r.Seq
	}
	t.seq = max(t.seq, end)
	maps.DeleteFunc(t.hours, func(_ int64, p *Period) bool { return p.Start.Before(since) })
	maps.DeleteFunc(t.open, func(_ string, began time.Time) bool { return began.Before(since) })

	s = Stats{Day: Period{Start: since, bins: map[int]int{}}, Total: t.total, Complete: end == last}
	for i := range hours {
		p := t.getPeriod(since.Add(time.Duration(i) * time.Hour))
		s.Day.addRecord(p.Counts)
		for bin, n := range p.bins {
			s.Day.bins[bin] += n
		}
		s.Hours = append(s.Hours, p.withQuantiles())
	}
	s.Day = s.Day.withQuantiles()
	return s, nil
}

func (t *statsAccumulator) getPeriod(at time.Time) *Period {
	at = at.Truncate(time.Hour)
	if t.hours[at.Unix()] == nil {
		t.hours[at.Unix()] = &Period{Start: at.UTC(), bins: map[int]int{}}
	}
	return t.hours[at.Unix()]
}

func (t *statsAccumulator) countRecord(r journal.Record) {
	if r.Kind == audit.Turn {
		t.open[r.ID] = r.Time
		return
	}
	var d struct {
		Outcome string `json:"outcome"`
	}
	_ = r.Decode(&d) // without one it counts as nothing below
	var c Counts
	p := t.getPeriod(r.Time)
	switch effect := policy.Effect(d.Outcome); {
	case r.Kind == audit.TurnEnd:
		began, timed := t.open[r.ID]
		delete(t.open, r.ID)
		if d.Outcome == "parked" || d.Outcome == "abandoned" { // it is counted at its other end
			return
		}
		if c.Turns = 1; d.Outcome == "failed" || d.Outcome == "timed out" || d.Outcome == "quarantined" {
			c.Failed = 1
		}
		if timed {
			c.Timed, c.Seconds = 1, max(0, r.Time.Sub(began).Seconds())
			p.bins[int(math.Round(math.Log(max(1, c.Seconds*1000))/math.Log(step)))]++
		}
	case effect == policy.AutoApprove:
		c.Approved = 1
	case effect == policy.RequireApproval:
		c.Asked = 1
	case effect == policy.Deny:
		c.Denied = 1
	}
	p.addRecord(c)
	t.total.addRecord(c)
}

func (c *Counts) addRecord(more Counts) {
	*c = Counts{c.Turns + more.Turns, c.Failed + more.Failed, c.Approved + more.Approved, c.Asked + more.Asked,
		c.Denied + more.Denied, c.Timed + more.Timed, c.Seconds + more.Seconds}
}

// withQuantiles returns a copy with its quantiles.
func (p Period) withQuantiles() Period {
	below := 0
	for _, bin := range slices.Sorted(maps.Keys(p.bins)) {
		ms := math.Round(math.Pow(step, float64(bin)))
		if 2*below < p.Timed {
			p.MedianMs = ms
		}
		if 100*below < 95*p.Timed {
			p.P95Ms = ms
		}
		below += p.bins[bin]
	}
	p.bins = nil
	return p
}
