package intake_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/commands"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/store/sqlite"
)

// fakeSlack has only history. Its clock is the local one plus skew, of which Now learns by SyncClock.
type fakeSlack struct {
	intake.Slack
	mu               sync.Mutex
	skew, syncedSkew time.Duration
	channels         []string
	messages         []*slackio.Message
	failingChannel   string
	readDelay        time.Duration // as for a rate limit
	reads            []string      // a channel, or a channel and a root
}

func (f *fakeSlack) runLocked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeSlack) Now() (now time.Time) {
	f.runLocked(func() { now = time.Now().Add(f.syncedSkew) })
	return now
}

func (f *fakeSlack) SyncClock(context.Context) error {
	f.runLocked(func() { f.syncedSkew = f.skew })
	return nil
}

func (f *fakeSlack) Conversations(context.Context) (channels []slackio.Channel, _ error) {
	for _, id := range f.channels {
		channels = append(channels, slackio.Channel{ID: id})
	}
	return channels, nil
}

func (f *fakeSlack) History(ctx context.Context, channel string, q slackio.Query) (page []*slackio.Message, complete bool, _ error) {
	if time.Sleep(f.readDelay); ctx.Err() != nil {
		return nil, false, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reads = append(f.reads, strings.TrimSpace(channel+" "+q.Thread)); channel == f.failingChannel {
		return nil, false, errors.New("missing_scope")
	}
	for _, m := range f.messages {
		if m.Channel == channel && m.Thread == q.Thread && m.TS > q.Oldest && (q.Latest == "" || m.TS < q.Latest) {
			page = append(page, new(*m))
		}
	}
	if q.MinCount > 0 {
		q.Limit = 999
	}
	skipped := max(len(page)-cmp.Or(q.Limit, len(page)), 0)
	return page[skipped:], skipped == 0, nil
}

// addMessage posts a mention, as a reply if root is not nil.
func (f *fakeSlack) addMessage(channel string, root *slackio.Message) *slackio.Message {
	time.Sleep(time.Millisecond)
	m := &slackio.Message{Channel: channel, User: "U1", Mention: true, Text: "hello"}
	f.runLocked(func() {
		if m.TS = state.FormatSlackTS(time.Now().Add(f.skew)); root != nil {
			m.Thread, root.LatestReply = root.TS, m.TS
		}
		f.messages = append(f.messages, m)
	})
	return m
}

func (f *fakeSlack) takeReads() (reads []string) {
	synctest.Wait()
	f.runLocked(func() { reads, f.reads = f.reads, nil })
	return reads
}

type fixture struct {
	*intake.Service
	t     *testing.T
	slack *fakeSlack
}

func newFixture(t *testing.T, channelCount int) fixture {
	slack, access := new(fakeSlack), &gate.Access{Channels: map[string]gate.Channel{}}
	for i := range channelCount {
		slack.channels = append(slack.channels, fmt.Sprint("C", i))
		access.Channels[slack.channels[i]] = gate.Channel{AllowFrom: []string{"U1"}}
	}
	dir := t.TempDir()
	db, err := sqlite.Open(t.Context(), filepath.Join(dir, "state.db"))
	require.NoError(t, err)
	recorder, err := txn.NewRecorder(func() (txn.Journal, error) {
		writer, err := journal.Open(filepath.Join(dir, "journal.jsonl"), journal.Options{})
		return txn.FileJournal{Writer: writer}, err
	}, gate.NewFirewall())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(recorder.Close(), db.Close())) })
	rules, err := config.NewRules(access, nil)
	require.NoError(t, err)
	log, loader := slog.New(slog.DiscardHandler), config.NewStaticLoader("", rules)
	manager := txn.NewManager((*sqlstore.DB)(db), recorder, func() string { return "" }, log)
	f := fixture{intake.New(intake.Config{Txn: manager, Delivery: delivery.New(delivery.Config{Txn: manager}), Commands: commands.New(commands.Config{Txn: manager}),
		History: &history.Reader{Firewall: gate.NewFirewall()}, Inbox: &outbox.Worker{}, Gap: intake.NewGap(), GetRestore: func() state.Restore { return state.Restore{} }, Slack: slack, Rules: loader, Log: log}), t, slack}
	require.NoError(t, manager.DB.Update(t.Context(), func(tx *sqlstore.Tx) error { f.OpenCursor(tx); return nil }))
	return f
}

// startCatchUp scans as a process does at its start.
func (f fixture) startCatchUp() {
	done := make(chan struct{})
	go func() { defer close(done); f.RunCatchUp(f.t.Context()) }()
	f.t.Cleanup(func() { <-done })
	f.Gap.ReportGap()
}

// addOldThread stores a thread that was active a moment ago, and whose root is age old.
func (f fixture) addOldThread(channel string, age time.Duration) *slackio.Message {
	root := &slackio.Message{Channel: channel, User: "U1", TS: state.FormatSlackTS(time.Now().Add(-age))}
	f.slack.messages = append(f.slack.messages, root)
	time.Sleep(time.Microsecond)
	require.NoError(f.t, f.Txn.DB.Update(f.t.Context(), func(tx *sqlstore.Tx) error { new(state.Thread).RecordMessage(tx, root, ""); return nil }))
	return root
}

func (f fixture) isAdmitted(m *slackio.Message) bool {
	synctest.Wait()
	isHandled, err := state.View(f.t.Context(), f.Txn.DB, func(tx *sqlstore.Tx) bool { return state.IsHandled(tx, state.TurnID(m.Channel, m.TS)) })
	require.NoError(f.t, err)
	return isHandled
}

func (f fixture) listProblems() string {
	synctest.Wait()
	problems, err := state.View(f.t.Context(), f.Txn.DB, intake.ListProblems)
	require.NoError(f.t, err)
	return strings.Join(problems, "\n")
}

func TestScanReadsEveryTopLevelFirstAndOnlyTheThreadsThatChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3)
		var root *slackio.Message
		for _, channel := range []string{"C1", "C0", "C2"} {
			for days := 6; days > 1; days-- {
				root = f.addOldThread(channel, time.Duration(days)*24*time.Hour)
			}
		}
		missed := f.slack.addMessage("C2", root)
		f.startCatchUp()
		assert.Equal(t, []string{"C2", "C0", "C1", "C2 " + root.TS}, f.slack.takeReads())
		assert.True(t, f.isAdmitted(missed))
		assert.Empty(t, f.listProblems(), "the gap explains the message")
	})
}

func TestOldThreadOfABusyChannelIsReadDirectlyAndOnlyAfterAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		root := f.addOldThread("C0", 6*24*time.Hour)
		for minutes := 5 * 24 * 60; minutes > 25*60; minutes-- {
			f.slack.messages = append(f.slack.messages, &slackio.Message{Channel: "C0", User: "U2", TS: state.FormatSlackTS(time.Now().Add(-time.Duration(minutes) * time.Minute))})
		}
		f.startCatchUp()
		assert.Equal(t, []string{"C0", "C0 " + root.TS}, f.slack.takeReads())
		time.Sleep(16 * time.Minute)
		assert.Equal(t, []string{"C0"}, f.slack.takeReads())
	})
}

func TestUnreadableChannelIsRetriedAloneAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3)
		f.slack.failingChannel = "C1"
		missed := f.slack.addMessage("C1", nil)
		time.Sleep(time.Hour)
		f.startCatchUp()
		require.Len(t, f.slack.takeReads(), 3)
		time.Sleep(20 * time.Second)
		assert.Equal(t, []string{"C1", "C1", "C1", "C1"}, f.slack.takeReads())
		assert.Equal(t, "missed messages in C1 cannot be read: missing_scope", f.listProblems())
		f.slack.runLocked(func() { f.slack.failingChannel = "" })
		time.Sleep(time.Minute)
		assert.True(t, f.isAdmitted(missed))
		assert.Empty(t, f.listProblems())
	})
}

func TestCorrectedClockLosesNoMessageAndMissingEventsAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		f.startCatchUp()
		time.Sleep(2*time.Hour + time.Minute)
		f.slack.runLocked(func() { f.slack.skew = -time.Hour }) // the local clock is set forward
		time.Sleep(2 * time.Hour)
		missed := f.slack.addMessage("C0", nil)
		time.Sleep(16 * time.Minute)
		assert.True(t, f.isAdmitted(missed))
		assert.Contains(t, f.listProblems(), "1 message(s) that no event delivered")
	})
}

type noPeers struct{ intake.Peers }

func (noPeers) HasPeers() bool { return false }

func TestTurnWaitsOutARateLimitForItsMissedMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		f.Peers, f.slack.readDelay = noPeers{}, 3*time.Minute
		root := f.addOldThread("C0", time.Hour)
		missed, live := f.slack.addMessage("C0", root), f.slack.addMessage("C0", root)
		f.Gap.MarkGap()
		address := state.AddressOf(live)
		claim := new(outbox.Claim)
		claim.Lane, claim.Key = f.Rules.Current().SessionOf(address), address.Turn
		hasEarlier, err := f.HasEarlierMessage(t.Context(), claim, state.InboxMessage{Address: address, TS: live.TS}, func() {})
		require.NoError(t, err)
		assert.True(t, hasEarlier)
		assert.True(t, f.isAdmitted(missed))
	})
}

// listNotices returns the partition of each queued notice.
func (f fixture) listNotices() (partitions []string) {
	synctest.Wait()
	items, err := state.View(f.t.Context(), f.Txn.DB, func(tx *sqlstore.Tx) []outbox.Item { return tx.Queue(state.OutboxQueue).List(1000) })
	require.NoError(f.t, err)
	for _, item := range items {
		partitions = append(partitions, item.Lane)
	}
	return partitions
}

func TestMessagesOlderThanTheWindowAreReportedOnceAndNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 50)
		tracked := f.addOldThread("C0", 48*time.Hour)
		f.slack.addMessage("C0", tracked)
		f.slack.addMessage("C0", tracked)
		skipped := f.slack.addMessage("C0", nil)
		f.slack.addMessage("C0", nil).User = "U2"
		f.slack.skew = 20 * 24 * time.Hour
		recent := f.slack.addMessage("C0", skipped)
		f.startCatchUp()
		assert.Len(t, f.slack.takeReads(), 50+3, "an unchanged channel takes one call")
		f.Gap.ReportGap()
		assert.ElementsMatch(t, []string{"C0:" + tracked.TS, "C0:" + skipped.TS}, f.listNotices())
		turns, err := state.View(t.Context(), f.Txn.DB, func(tx *sqlstore.Tx) []outbox.Item { return tx.Queue(state.InboxQueue).List(10) })
		require.NoError(t, err)
		require.Len(t, turns, 1)
		assert.Equal(t, state.TurnID("C0", recent.TS), turns[0].Key)
	})
}

func TestReportAfterALongOutageIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		for range 5000 {
			f.slack.addMessage("C0", nil)
		}
		f.slack.skew = 365 * 24 * time.Hour
		f.startCatchUp()
		assert.Len(t, f.slack.takeReads(), 4)
		assert.Len(t, f.listNotices(), 101)
		assert.Contains(t, f.listNotices(), "C0:", "the channel is notified of the rest")
	})
}

func TestMentionInAnOldUntrackedThreadIsFoundAfterAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		root := &slackio.Message{Channel: "C0", User: "U2", TS: state.FormatSlackTS(time.Now().Add(-72 * time.Hour))}
		f.slack.messages = append(f.slack.messages, root)
		missed := f.slack.addMessage("C0", root)
		f.startCatchUp()
		assert.True(t, f.isAdmitted(missed))
	})
}

func TestMissedCommandIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		command := f.slack.addMessage("C0", nil)
		command.Typed = "!stop"
		time.Sleep(30 * time.Second)
		f.startCatchUp()
		require.Len(t, f.listNotices(), 1)
		f.Gap.ReportGap()
		assert.Equal(t, []string{"C0:" + command.TS}, f.listNotices())
	})
}
