package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

// A fakeJournal stores nothing. While isFailing, it aborts each unit between its writes and its commit.
type fakeJournal struct {
	txn.Journal
	isFailing atomic.Bool
}

func (j *fakeJournal) Submit(...journal.Entry) txn.PendingAppend { return j }
func (j *fakeJournal) Err() error                                { return nil }
func (j *fakeJournal) Wait(ctx context.Context) error            { return j.WaitWritten(ctx) }
func (j *fakeJournal) WaitWritten(context.Context) error {
	if j.isFailing.Load() {
		return errors.New("killed")
	}
	return nil
}

type fakeSlack struct{}

func (fakeSlack) LookupSender(_ context.Context, channel, user string) (gate.Message, error) {
	return gate.Message{Channel: channel, User: user}, nil
}

// A host is one process with its own connection to the shared database.
type host struct {
	*Service
	journal fakeJournal
	owner   string
	claims  []*outbox.Claim
}

func startHost(t require.TestingT, path, owner string, now *time.Time) *host {
	ctx, h, firewall := context.Background(), &host{owner: owner}, gate.NewFirewall()
	db, err := sqlite.Open(ctx, path)
	require.NoError(t, err)
	require.NoError(t, db.Join(ctx, owner, time.Hour))
	recorder, err := txn.NewRecorder(func() (txn.Journal, error) { return &h.journal, nil }, firewall)
	require.NoError(t, err)
	rules, err := config.NewRules(&gate.Access{PostTo: []string{"C1"}, Channels: map[string]gate.Channel{"C1": {AllowFrom: []string{"U1"}}}}, nil)
	require.NoError(t, err)
	manager, loader := txn.NewManager((*sqlstore.DB)(db), recorder, func() string { return owner }, slog.Default()), config.NewStaticLoader("", rules)
	h.Service = &Service{Txn: manager, Delivery: delivery.New(delivery.Config{Txn: manager, Rules: loader, Firewall: firewall}), Slack: fakeSlack{}, Rules: loader,
		GetTime: func(*sqlstore.Tx) time.Time { return *now }, WakeInbox: func() {}}
	return h
}

// listExpectedDueTimes is the reference: it follows the wall clock minute by minute, and shares no code with findNext.
func listExpectedDueTimes(zone *time.Location, minutes, hours []int, from, until time.Time) (dueTimes []time.Time) {
	getWall := func(t time.Time) time.Time {
		t = t.In(zone)
		return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
	}
	isMatch := func(wall time.Time) bool {
		return slices.Contains(minutes, wall.Minute()) && (hours == nil || slices.Contains(hours, wall.Hour()))
	}
	start := from.Add(-3 * time.Hour).Truncate(time.Minute)
	for t, latestWall := start, getWall(start); !t.After(until); t = t.Add(time.Minute) {
		isDue := hours == nil && isMatch(getWall(t))
		for hours != nil && latestWall.Before(getWall(t)) {
			latestWall = latestWall.Add(time.Minute)
			isDue = isDue || isMatch(latestWall)
		}
		if isDue && t.After(from) {
			dueTimes = append(dueTimes, t)
		}
	}
	return dueTimes
}

func formatCronField(values []int) string {
	if values == nil {
		return "*"
	}
	field := fmt.Sprint(values[0])
	for _, value := range values[1:] {
		field += fmt.Sprint(",", value)
	}
	return field
}

// A jobModel holds what one job must do, and what it did.
type jobModel struct {
	dueTimes         []time.Time
	expected, actual []int64 // the due times that must run, and that ran, in Unix seconds
	isUnfinished     bool
}

func TestNoRunIsMissedOrDoubled(t *testing.T) {
	const horizon = 96 * time.Hour
	ctx, directory := t.Context(), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		caseDirectory, err := os.MkdirTemp(directory, "")
		require.NoError(t, err)
		path := filepath.Join(caseDirectory, "db")
		zone, err := loadZone(rapid.SampledFrom([]string{"Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana", "Antarctica/Troll"}).Draw(t, "zone"))
		require.NoError(t, err)
		_, transition := time.Date(rapid.IntRange(2024, 2045).Draw(t, "year"), rapid.SampledFrom([]time.Month{2, 7}).Draw(t, "month"), 1, 0, 0, 0, 0, zone).ZoneBounds()
		start := transition.UTC().Add(-time.Duration(rapid.IntRange(1, 4*3600).Draw(t, "seconds before the transition")) * time.Second)
		now, latestNow, hosts, startCount := start, start, make([]*host, 3), 0
		restartHost := func(index int) {
			if h := hosts[index]; h != nil {
				require.NoError(t, h.Txn.DB.Leave(ctx, h.owner)) // as when its lease expires
				require.NoError(t, h.Txn.DB.Close())
			}
			startCount++
			hosts[index] = startHost(t, path, fmt.Sprint("host", startCount), &now)
		}
		for index := range hosts {
			restartHost(index)
			defer func() { _ = hosts[index].Txn.DB.Close() }()
		}
		models := map[string]*jobModel{}
		for _, name := range []string{"hourly", "first", "second"} {
			minutes, hours := rapid.SliceOfN(rapid.SampledFrom([]int{0, 15, 30, 59}), 1, 2).Draw(t, "minutes"), []int(nil)
			if name != "hourly" {
				hours = rapid.SliceOfN(rapid.SampledFrom([]int{2, 1, 0, 3, 23}), 1, 3).Draw(t, "hours")
			}
			_, err := hosts[0].Add(ctx, state.Job{Name: name, Prompt: "p", Cron: formatCronField(minutes) + " " + formatCronField(hours) + " * * *", Zone: zone.String(), Channel: "C1", User: "U1"}, "test")
			require.NoError(t, err)
			models[name] = &jobModel{dueTimes: listExpectedDueTimes(zone, minutes, hours, start, start.Add(horizon))}
		}

		fireOnAllHosts := func() {
			var group sync.WaitGroup
			errs := make([]error, len(hosts))
			for index, h := range hosts {
				group.Go(func() { errs[index] = h.FireDueJobs(ctx) })
			}
			group.Wait()
			require.NoError(t, errors.Join(errs...))
			for _, m := range models {
				if count, _ := slices.BinarySearchFunc(m.dueTimes, now.Add(1), time.Time.Compare); count > 0 && !m.isUnfinished {
					m.expected, m.dueTimes, m.isUnfinished = append(m.expected, m.dueTimes[count-1].Unix()), m.dueTimes[count:], true
				}
			}
		}
		beginRuns := func(h *host) {
			claims, _, err := h.Txn.DB.Queue(state.InboxQueue).Claim(ctx, h.owner, 100)
			require.NoError(t, err)
			for _, claim := range claims {
				message, err := state.DecodeInboxMessage(claim.Body)
				require.NoError(t, err)
				message, err = h.BeginRun(ctx, claim, message)
				require.NoError(t, err, "an overlap is an error here")
				require.Equal(t, now.Sub(message.Firing.DueAt) > time.Minute, message.Firing.IsLate)
			}
			h.claims = append(h.claims, claims...)
		}
		endRuns := func(h *host) {
			for _, claim := range h.claims {
				message, _ := state.DecodeInboxMessage(claim.Body)
				require.NoError(t, h.Txn.Run(ctx, func(u *txn.UnitOfWork) error { h.EndRun(u, message, Succeeded, ""); return nil }))
				_, _, err := h.Txn.DB.Queue(state.InboxQueue).Finish(ctx, claim, outbox.Outcome{State: outbox.Done})
				require.NoError(t, err)
				m := models[message.Address.Schedule]
				m.actual, m.isUnfinished = append(m.actual, message.Firing.DueAt.Unix()), false
			}
			h.claims = nil
		}
		for range 30 {
			index := rapid.IntRange(0, len(hosts)-1).Draw(t, "host")
			switch h := hosts[index]; rapid.SampledFrom([]string{"tick", "tick", "tick", "run", "begin", "downtime", "clock back", "kill", "kill before commit"}).Draw(t, "step") {
			case "tick":
				now = now.Add(time.Duration(rapid.IntRange(10, 45).Draw(t, "minutes")) * time.Minute)
				fireOnAllHosts()
				if rapid.Bool().Draw(t, "finish") {
					beginRuns(h)
					endRuns(h)
				}
			case "run":
				beginRuns(h)
				endRuns(h)
			case "begin":
				beginRuns(h)
			case "downtime":
				now = now.Add(time.Duration(rapid.IntRange(60, 180).Draw(t, "minutes")) * time.Minute)
			case "clock back":
				now = latestNow.Add(-time.Duration(rapid.IntRange(1, 7200).Draw(t, "seconds")) * time.Second)
				fireOnAllHosts()
			case "kill before commit":
				h.journal.isFailing.Store(true)
				_ = h.FireDueJobs(ctx) // it fails if a job is due
				restartHost(index)
			case "kill":
				restartHost(index)
			}
			if now.After(latestNow) {
				latestNow = now
			}
		}
		for range 2 {
			fireOnAllHosts()
			for _, h := range hosts {
				beginRuns(h)
				endRuns(h)
			}
		}
		for name, m := range models {
			require.Equal(t, m.expected, m.actual, name)
		}
	})
}

func TestClockCorrectionAndRestore(t *testing.T) {
	ctx, now := t.Context(), time.Date(2030, 1, 1, 8, 0, 0, 0, time.UTC)
	h := startHost(t, filepath.Join(t.TempDir(), "db"), "host", &now)
	defer h.Txn.DB.Close()
	_, err := h.Add(ctx, state.Job{Name: "daily", Prompt: "p", Cron: "0 9 * * *", Zone: "UTC", Channel: "C1", User: "U1"}, "test")
	require.NoError(t, err)
	countRunsAt := func(year, day int) int {
		now = time.Date(year, 1, day, 9, 0, 0, 0, time.UTC)
		require.NoError(t, h.FireDueJobs(ctx))
		items, err := h.Txn.DB.Queue(state.InboxQueue).List(ctx, 10)
		require.NoError(t, err)
		for _, item := range items {
			require.NoError(t, h.Txn.DB.Queue(state.InboxQueue).Drop(ctx, item.Key))
		}
		return len(items)
	}
	require.Equal(t, []int{1, 1, 1}, []int{countRunsAt(2030, 1), countRunsAt(2030, 2), countRunsAt(2040, 1)})
	require.Equal(t, []int{0, 0, 1}, []int{countRunsAt(2030, 1), countRunsAt(2030, 2), countRunsAt(2030, 3)}, "the clock is corrected")
	require.NoError(t, h.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		state.Restores.Set(tx, "", state.Restore{Time: now.Add(25 * time.Hour)}, 0)
		return nil
	}))
	require.Equal(t, []int{0, 1}, []int{countRunsAt(2030, 4), countRunsAt(2030, 5)}, "a run from before a restore may have happened")
	notices, err := state.View(ctx, h.Txn.DB, func(tx *sqlstore.Tx) []sqlstore.Record[state.DirectNotice] { return state.DirectNotices.List(tx, "") })
	require.NoError(t, err)
	require.Len(t, notices, 1)
	require.Contains(t, notices[0].Value.Text, "was skipped")
}

func TestRunAfterDowntimeSaysThatItIsLate(t *testing.T) {
	ctx, now := t.Context(), time.Date(2030, 1, 1, 8, 0, 0, 0, time.UTC)
	h := startHost(t, filepath.Join(t.TempDir(), "db"), "host", &now)
	defer h.Txn.DB.Close()
	_, err := h.Add(ctx, state.Job{Name: "daily", Prompt: "p", Cron: "0 9 * * *", Zone: "UTC", Channel: "C1", User: "U1"}, "test")
	require.NoError(t, err)
	now = time.Date(2030, 3, 5, 12, 0, 0, 0, time.UTC)
	require.NoError(t, h.FireDueJobs(ctx))
	claims, _, err := h.Txn.DB.Queue(state.InboxQueue).Claim(ctx, h.owner, 100)
	require.NoError(t, err)
	require.Len(t, claims, 1)
	message, _ := state.DecodeInboxMessage(claims[0].Body)
	_, err = h.BeginRun(ctx, claims[0], message)
	require.NoError(t, err)
	thread, _, err := state.Load(ctx, h.Txn.DB, state.DeferredThreads, message.Address.Partition())
	require.NoError(t, err)
	require.Equal(t, "Scheduled job `daily` for <@U1>, due Tue 2030-03-05 09:00 UTC. This run is 3 hours late.", thread.Header)
}
