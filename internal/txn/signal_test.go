package txn_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// An idleWorker offers its owner for claims, and counts its wake-ups.
type idleWorker struct {
	owner     string
	wakeCount int
}

func (w *idleWorker) Wake() { w.wakeCount++ }

func (w *idleWorker) EnqueueAndClaim(put func(string) (*outbox.Claim, error)) error {
	_, err := put(w.owner)
	return err
}

// A process is a Manager that collects its log and the keys of its stop signals.
type process struct {
	*txn.Manager
	worker      idleWorker
	opener      *journalOpener
	log         strings.Builder
	stoppedKeys []string
}

func startProcesses(t *testing.T, owners ...string) (processes []*process) {
	db := openDB(t, filepath.Join(t.TempDir(), "state.db"))
	t.Cleanup(func() { _ = db.Close() })
	for _, owner := range owners {
		require.NoError(t, db.Join(t.Context(), owner, time.Hour))
		recorder, opener := newRecorder(t)
		p := &process{worker: idleWorker{owner: owner}, opener: opener}
		p.Manager = txn.NewManager(db, recorder, func() string { return owner }, slog.New(slog.NewTextHandler(&p.log, nil)))
		p.SetOutbox(&p.worker, func(c *outbox.Claim) txn.Entry { return newEntry(c.Key) })
		p.HandleSignal(state.SignalStop, func(s state.Signal) { p.stoppedKeys = append(p.stoppedKeys, s.Key) })
		processes = append(processes, p)
	}
	return processes
}

func (p *process) runUnit(t *testing.T, build func(*txn.UnitOfWork)) {
	require.NoError(t, p.Run(t.Context(), func(u *txn.UnitOfWork) error { build(u); return nil }))
}

func TestStopReachesTheOwnerOfTheTurnOnce(t *testing.T) {
	processes := startProcesses(t, "first", "second")
	first, second := processes[0], processes[1]
	for owner, key := range map[string]string{"first": "local", "second": "remote", "": "unclaimed"} {
		first.runUnit(t, func(u *txn.UnitOfWork) { u.Inbox().Put(owner, outbox.Message{Lane: key, Key: key}) })
		first.runUnit(t, func(u *txn.UnitOfWork) { u.RequestStop(outbox.Item{Lane: key, Key: key}) })
		isStopped, _, err := state.Load(t.Context(), first.DB, state.Handled, state.StopKey(key))
		require.NoError(t, err)
		assert.True(t, isStopped, key)
	}
	assert.Equal(t, []string{"local"}, first.stoppedKeys)
	first.runUnit(t, func(u *txn.UnitOfWork) { u.Signal("second", state.Signal{Kind: "of a later version"}) })
	for range 2 {
		hasRead := false
		require.NoError(t, second.ReceiveSignals(t.Context(), func(*sqlstore.Tx) { hasRead = true }))
		assert.True(t, hasRead)
		assert.Equal(t, []string{"remote"}, second.stoppedKeys)
	}
	require.NoError(t, second.DB.Close())
	assert.Error(t, second.ReceiveSignals(t.Context(), func(*sqlstore.Tx) {}))
}

func TestWorkerIsWokenForEachMessageThatIsNotClaimed(t *testing.T) {
	p := startProcesses(t, "me")[0]
	for _, c := range []struct {
		lanes     []string
		wakeCount int
	}{{nil, 0}, {[]string{"a", "a"}, 0}, {[]string{"a"}, 1}, {[]string{"b", "c"}, 1}} {
		p.worker.wakeCount = 0
		p.runUnit(t, func(u *txn.UnitOfWork) {
			for _, lane := range c.lanes {
				u.Enqueue(outbox.Message{Lane: lane, Key: state.NewUniqueKey(lane)})
			}
		})
		assert.Equal(t, c.wakeCount, p.worker.wakeCount, c.lanes)
	}
	p.worker.wakeCount = 0
	require.NoError(t, p.RunAndClaim(t.Context(), &p.worker, func(u *txn.UnitOfWork, _ string) (*outbox.Claim, error) {
		u.Enqueue(outbox.Message{Lane: "d", Key: "d"})
		return nil, nil
	}))
	assert.Equal(t, 1, p.worker.wakeCount)
}

func TestUnitWithoutWritesFailsWithItsJournal(t *testing.T) {
	p := startProcesses(t, "me")[0]
	p.opener.opened[0].err, p.opener.err = assert.AnError, assert.AnError
	p.RunOrLog(t.Context(), "cannot record", func(u *txn.UnitOfWork) error {
		u.Record(newEntry("a"))
		u.OnCommit(func() { t.Error("the callback of a failed unit ran") })
		return nil
	})
	assert.Contains(t, p.log.String(), txn.ErrJournal.Error())
}
