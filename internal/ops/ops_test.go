package ops

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/store/sqlite"
)

// newJournalService returns a home that has only a journal, whose clock reads *at.
func newJournalService(t *testing.T, at *time.Time) (*Service, func(...journal.Entry)) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	w, err := journal.Open(dir.Path(home.Journal), journal.Options{Now: func() time.Time { return *at }, SegmentSize: 1 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, w.Close()) })
	return &Service{Dir: dir}, func(entries ...journal.Entry) { require.NoError(t, w.Append(t.Context(), entries...)) }
}

func TestPagesMissNothingAndRepeatNothing(t *testing.T) {
	t.Parallel()
	now := time.Now()
	h, add := newJournalService(t, &now)
	thread := fmt.Sprint(now.Unix(), ".000100")
	var entries []journal.Entry
	for i := range 2*window + 50 {
		e := journal.Entry{Kind: audit.Admit, Channel: "C0BUSY"}
		if edge := (i + 30) % window; edge < 40 || i > 2*window { // on both sides of each window's end
			e.Channel, e.Thread = "C0OPS", thread
		}
		entries = append(entries, e)
	}
	add(entries...)
	var all []uint64
	for r, err := range journal.Read(t.Context(), h.Dir.Path(home.Journal), journal.Query{Channel: "C0OPS"}) {
		require.NoError(t, err)
		all = append(all, r.Seq)
	}
	gather := func(t *rapid.T, from uint64, read func(next uint64) (Events, error)) (seqs []uint64) {
		for page := (Events{Next: from, More: true}); page.More; {
			var err error
			page, err = read(page.Next)
			require.NoError(t, err)
			for _, e := range page.Events {
				seqs = append(seqs, e.Seq)
			}
		}
		return seqs
	}
	rapid.Check(t, func(t *rapid.T) {
		limit, i := rapid.IntRange(5, 100).Draw(t, "limit"), rapid.IntRange(0, len(all)-2).Draw(t, "known")
		if rapid.Bool().Draw(t, "forward") {
			assert.Equal(t, all[i+1:], gather(t, all[i], func(next uint64) (Events, error) {
				return h.getTimeline(t.Context(), call{args: []string{"C0OPS", thread}}, timelineQuery{next, limit})
			}))
			return
		}
		back := gather(t, 0, func(next uint64) (Events, error) {
			return h.getActivity(t.Context(), call{}, feedQuery{Before: next, After: all[i], Channel: "C0OPS", Limit: limit})
		})
		slices.Reverse(back)
		assert.Equal(t, all[i+1:], back)
	})
}

func TestStatsCountEachTurnOnceInItsHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := time.Now().Add(-30 * time.Hour)
		h, add := newJournalService(t, &at)
		turn := func(took time.Duration, outcome string) {
			add(journal.Entry{Kind: audit.Turn, ID: "t"}, journal.Entry{Kind: audit.Decision, Data: audit.Data{Outcome: "deny"}})
			at = at.Add(took)
			add(journal.Entry{Kind: audit.TurnEnd, ID: "t", Data: audit.Data{Outcome: outcome}})
		}
		turn(time.Second, "answered") // too long ago
		at = time.Now().Add(-2 * time.Hour)
		for i := range 20 {
			turn(time.Duration(i+1)*time.Second, "answered")
		}
		at = time.Now()
		turn(0, "parked")
		turn(0, "failed")

		var s Stats
		for steps := 0; !s.Complete || steps < 30; steps++ {
			var err error
			s, err = h.Stats(t.Context(), 7)
			require.NoError(t, err)
		}
		assert.Equal(t, Counts{Turns: 21, Failed: 1, Denied: 22, Timed: 21, Seconds: 210}, s.Day.Counts)
		assert.Equal(t, 20, s.Hours[21].Turns)
		assert.InEpsilon(t, 10_000, s.Hours[21].MedianMs, 0.025)
		assert.InEpsilon(t, 19_000, s.Hours[21].P95Ms, 0.025)

		time.Sleep(23 * time.Hour)
		s, err := h.Stats(t.Context(), 7)
		require.NoError(t, err)
		assert.Equal(t, 1, s.Day.Turns)
		assert.Equal(t, 21, s.Total.Turns)
	})
}

func TestLinksAndSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, err := home.Find(t.TempDir())
		require.NoError(t, err)
		keys := Keyring{dir}
		link, err := keys.Link(t.Context(), "x")
		require.NoError(t, err)
		session, err := keys.Session(t.Context(), "x")
		require.NoError(t, err)

		time.Sleep(LinkLife + time.Second)
		_, err = keys.ConsumeLink(t.Context(), link)
		require.ErrorIs(t, err, ErrUnknown)
		_, err = keys.Check(session)
		require.NoError(t, err)
		time.Sleep(SessionLife)
		_, err = keys.Check(session)
		require.ErrorIs(t, err, ErrUnknown)
	})
}

func TestStatusNamesAHostWithOtherRules(t *testing.T) {
	t.Parallel()
	here, there := posterntest.NewUnlimited(t), posterntest.NewUnlimited(t)
	db, err := sqlite.Open(t.Context(), t.TempDir()+"/shared.db")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	there.WriteAccess(`"allowFrom": ["U0STRANGER"]`)
	there.Run(postern.AgentFunc(nil), postern.WithStore(db))
	dir, err := home.Find(here.Home)
	require.NoError(t, err)
	h := New(dir, here.Open(nil, postern.WithStore(db)))
	var s Status
	here.WaitUntil("a problem shows", func() bool { s, _ = h.Status(t.Context()); return len(s.Problems) > 0 })
	assert.Contains(t, s.Problems[0], there.Home+" differs")
	assert.Equal(t, Elsewhere, s.State)
	assert.False(t, s.OK)
}

func TestAFailedDeliveryIsToldWithoutItsKey(t *testing.T) {
	t.Parallel()
	now := time.Now()
	h, add := newJournalService(t, &now)
	add(journal.Entry{Kind: audit.Delivery, Data: audit.Data{Key: "say/C0OPS:1.2/0.0", Outcome: "dead", Reason: "is_archived"}})
	page, err := h.getActivity(t.Context(), call{}, feedQuery{})
	require.NoError(t, err)
	require.Len(t, page.Events, 1)
	assert.Equal(t, "The message could not be delivered (is_archived).", page.Events[0].Text)
}
