package sqlstore_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/sqlstore"
)

// A recordingHook logs its calls, and fails Wait with err.
type recordingHook struct {
	calls []string
	err   error
}

func (h *recordingHook) Start() { h.calls = append(h.calls, "start") }

func (h *recordingHook) Wait() error {
	h.calls = append(h.calls, "wait")
	return h.err
}

// writeNote returns a transaction that sets h, writes the note key and returns err.
func (h *recordingHook) writeNote(key string, err error) func(*sqlstore.Tx) error {
	return func(tx *sqlstore.Tx) error {
		tx.BeforeCommit(h)
		notes.Set(tx, key, "written", 0)
		return err
	}
}

// updateAsGroup runs the transactions in order in one group, and returns their errors.
func updateAsGroup(t *testing.T, db *sqlstore.DB, transactions ...func(*sqlstore.Tx) error) []error {
	var callers sync.WaitGroup
	errs := make([]error, len(transactions))
	require.NoError(t, db.View(t.Context(), func(*sqlstore.Tx) error { // blocks the commit loop
		for i, fn := range transactions {
			callers.Go(func() { errs[i] = db.Update(t.Context(), fn) })
			assert.Eventually(t, func() bool { return db.CountWaitingCalls() == i+1 }, time.Minute, time.Millisecond)
		}
		return nil
	}))
	callers.Wait()
	return errs
}

func listNoteKeys(t *testing.T, db *sqlstore.DB) (keys []string) {
	runUpdate(t, db, func(tx *sqlstore.Tx) {
		keys = nil
		for _, record := range notes.List(tx, "") {
			keys = append(keys, record.Key)
		}
	})
	return keys
}

func TestBeforeCommit(t *testing.T) {
	errInjected := errors.New("injected error")
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		t.Run("FailureRollsBackOnlyItsOwnTransaction", func(t *testing.T) {
			open := fresh()
			db := open()
			before, failing, after := &recordingHook{}, &recordingHook{err: errInjected}, &recordingHook{}
			errs := updateAsGroup(t, db, before.writeNote("a", nil), failing.writeNote("b", nil), after.writeNote("c", nil))
			assert.Equal(t, []error{nil, errInjected, nil}, errs)
			assert.Equal(t, []string{"a", "c"}, listNoteKeys(t, db))
			assert.Equal(t, []string{"a", "c"}, listNoteKeys(t, open()), "as read by another connection")
			assert.Equal(t, []string{"start", "wait"}, failing.calls)
			assert.Equal(t, []string{"start", "wait", "start", "wait"}, before.calls, "the rerun starts the hook again")
			assert.Equal(t, before.calls, after.calls)
		})
		t.Run("FailedFunctionDiscardsItsHook", func(t *testing.T) {
			db, succeeding, failing := fresh()(), &recordingHook{}, &recordingHook{}
			errs := updateAsGroup(t, db, succeeding.writeNote("a", nil), failing.writeNote("b", errInjected),
				func(tx *sqlstore.Tx) error { tx.BeforeCommit(failing); return errInjected })
			assert.Equal(t, []error{nil, errInjected, errInjected}, errs)
			assert.Equal(t, []string{"a"}, listNoteKeys(t, db))
			assert.Equal(t, []string{"start", "wait"}, succeeding.calls)
			assert.Empty(t, failing.calls)
		})
		t.Run("WaitIsSkippedWithoutAWrite", func(t *testing.T) {
			hook := &recordingHook{err: errInjected}
			runUpdate(t, fresh()(), func(tx *sqlstore.Tx) { tx.BeforeCommit(hook) })
			assert.Equal(t, []string{"start"}, hook.calls)
		})
	})
}
