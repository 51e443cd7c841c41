package txn_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

// A fault is what happens to one append.
type fault string

const (
	noFault    fault = "none"
	writeFails fault = "write fails"
	syncFails  fault = "sync fails"
	isSlow     fault = "slow"
	crashes    fault = "crash before the write"
)

// fakeJournal applies the fault that is set for an entry's key. It writes as
// late as it may: when a caller waits.
type fakeJournal struct {
	mu         sync.Mutex
	faults     map[string]fault
	entryCount map[string]int // by key
	err        error
}

type fakeAppend struct {
	journal   *fakeJournal
	keys      []string
	fault     fault
	readyAt   time.Time
	isWritten bool
}

func (j *fakeJournal) Submit(entries ...journal.Entry) txn.PendingAppend {
	j.mu.Lock()
	defer j.mu.Unlock()
	pending := &fakeAppend{journal: j}
	for _, e := range entries {
		pending.keys = append(pending.keys, e.Data.(*audit.Data).Key)
	}
	if pending.fault = j.faults[pending.keys[0]]; pending.fault == isSlow {
		pending.readyAt = time.Now().Add(3 * time.Second)
	}
	return pending
}

func (j *fakeJournal) AppendAsync(entries ...journal.Entry) {
	_ = j.Submit(entries...).Wait(context.Background())
}
func (j *fakeJournal) Checkpoint() ([]byte, error) { return nil, nil }
func (j *fakeJournal) Err() error                  { return j.err }
func (j *fakeJournal) Close() error                { return nil }

func (a *fakeAppend) WaitWritten(ctx context.Context) error {
	select {
	case <-time.After(time.Until(a.readyAt)):
	case <-ctx.Done():
		return ctx.Err()
	}
	if a.fault == writeFails || a.fault == crashes {
		return assert.AnError
	}
	a.journal.mu.Lock()
	defer a.journal.mu.Unlock()
	if !a.isWritten && a.fault != syncFails { // a failed sync truncates the file
		for _, key := range a.keys {
			a.journal.entryCount[key]++
		}
	}
	a.isWritten = true
	return nil
}

func (a *fakeAppend) Wait(ctx context.Context) error {
	if err := a.WaitWritten(ctx); err != nil || a.fault != syncFails {
		return err
	}
	return assert.AnError
}

type fakeWorker struct{ claims []*outbox.Claim }

func (w *fakeWorker) Wake() {}

func (w *fakeWorker) EnqueueAndClaim(put func(string) (*outbox.Claim, error)) error {
	claim, err := put("me")
	if claim != nil {
		claim.ClaimedOnEnqueue = err == nil
		w.claims = append(w.claims, claim)
	}
	return err
}

const effects sqlstore.Records[int] = "effect"

func newEntry(key string) txn.Entry {
	return txn.NewEntry(audit.Vote, state.Address{}, audit.Data{Key: key})
}

func newManager(t require.TestingT, db *sqlstore.DB, j *fakeJournal) (*txn.Manager, *fakeWorker) {
	recorder, err := txn.NewRecorder(func() (txn.Journal, error) { return j, nil }, gate.NewFirewall())
	require.NoError(t, err)
	manager, worker := txn.NewManager(db, recorder, func() string { return "me" }, slog.Default()), new(fakeWorker)
	manager.SetOutbox(worker, func(c *outbox.Claim) txn.Entry { return newEntry(c.Key) })
	return manager, worker
}

func openDB(t require.TestingT, path string) *sqlstore.DB {
	db, err := sqlite.Open(context.Background(), path)
	require.NoError(t, err)
	return (*sqlstore.DB)(db)
}

type unitPlan struct {
	Kind  string
	Fault fault
}

var unitPlans = rapid.Custom(func(t *rapid.T) unitPlan {
	return unitPlan{rapid.SampledFrom([]string{"vote", "admission", "permission", "denial", "failing"}).Draw(t, "kind"),
		rapid.SampledFrom([]fault{noFault, noFault, writeFails, syncFails, isSlow, crashes}).Draw(t, "fault")}
})

func (p unitPlan) buildUnit(u *txn.UnitOfWork, key string) error {
	count, _ := effects.Get(u.Tx, key)
	effects.Set(u.Tx, key, count+1, 0)
	switch p.Kind {
	case "admission":
		u.RecordAdmission(newEntry(key))
	case "permission":
		u.RecordPermission(newEntry(key))
	case "denial":
		u.AllowJournalFailure()
		fallthrough
	default:
		u.Record(newEntry(key))
	}
	if p.Kind == "failing" { // after a write, so that the rest of its group runs again
		return errors.New("the unit failed")
	}
	return nil
}

func TestEveryEffectHasOneEntryAndAFailedCallHasNone(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	path, unitCount := filepath.Join(t.TempDir(), "state.db"), 0
	rapid.Check(t, func(t *rapid.T) {
		plans := rapid.SliceOfN(unitPlans, 1, 8).Draw(t, "units")
		rapid.SyncTest(t, func(t *rapid.T) {
			db := openDB(t, path)
			defer db.Close()
			j := &fakeJournal{faults: map[string]fault{}, entryCount: map[string]int{}}
			keys, errs, callbackCounts := make([]string, len(plans)), make([]error, len(plans)), make([]int, len(plans))
			managers := make([]*txn.Manager, len(plans)) // one process for each unit, so that each can crash alone
			for i, plan := range plans {
				unitCount++
				keys[i] = strconv.Itoa(unitCount)
				j.faults[keys[i]] = plan.Fault
				managers[i], _ = newManager(t, db, j)
			}

			// The blocked transaction puts all units into one group.
			var callers sync.WaitGroup
			release := make(chan struct{})
			callers.Go(func() { _ = db.Update(context.Background(), func(*sqlstore.Tx) error { <-release; return nil }) })
			for i, plan := range plans {
				synctest.Wait()
				callers.Go(func() {
					errs[i] = managers[i].Run(context.Background(), func(u *txn.UnitOfWork) error {
						u.OnCommit(func() { callbackCounts[i]++ })
						return plan.buildUnit(u, keys[i])
					})
				})
			}
			synctest.Wait()
			close(release)
			callers.Wait()

			clear(j.faults)
			for i, plan := range plans {
				if plan.Fault != crashes {
					require.NoError(t, managers[i].Journal.Err()) // the journal recovers
				}
				effectCount, _, err := state.Load(context.Background(), db, effects, keys[i])
				require.NoError(t, err)
				entryCount, isHealthy := j.entryCount[keys[i]], plan.Fault == noFault || plan.Fault == isSlow
				if plan.Kind != "failing" && (isHealthy || plan.Kind == "denial") {
					require.NoError(t, errs[i], plan)
				}
				switch {
				case errs[i] == nil && plan.Kind == "denial" && plan.Fault == crashes:
					assert.Equal(t, 1, effectCount, "a denial works without a journal")
				case errs[i] == nil:
					assert.Equal(t, []int{1, 1, 1}, []int{effectCount, entryCount, callbackCounts[i]}, plan)
				case plan.Kind == "permission" && plan.Fault == syncFails:
					assert.Zero(t, entryCount+callbackCounts[i], "its effect is the caller's, who got an error")
				default:
					assert.Zero(t, effectCount+entryCount+callbackCounts[i], plan)
				}
			}
		})
	})
}

func TestMessageWhoseClaimIsNotJournaledIsStoredAndReportedAsStored(t *testing.T) {
	db := openDB(t, filepath.Join(t.TempDir(), "state.db"))
	defer db.Close()
	require.NoError(t, db.Join(t.Context(), "me", time.Hour))
	j := &fakeJournal{faults: map[string]fault{"second": writeFails}, entryCount: map[string]int{}}
	manager, worker := newManager(t, db, j)
	for _, key := range []string{"first", "second"} {
		require.NoError(t, manager.Run(t.Context(), func(u *txn.UnitOfWork) error { u.Enqueue(outbox.Message{Lane: key, Key: key}); return nil }))
	}
	require.Len(t, worker.claims, 2)
	assert.True(t, worker.claims[0].ClaimedOnEnqueue)
	assert.False(t, worker.claims[1].ClaimedOnEnqueue, "the dispatcher must journal it before sending")
	require.NoError(t, manager.Journal.Close())
	assert.Equal(t, map[string]int{"first": 1}, j.entryCount)
}
