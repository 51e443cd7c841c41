package txn_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
)

// A memoryJournal keeps its entries, or fails every append with err. It is its own PendingAppend.
type memoryJournal struct {
	txn.Journal
	entries []journal.Entry
	err     error
	closed  bool
}

func (j *memoryJournal) Submit(entries ...journal.Entry) txn.PendingAppend {
	j.AppendAsync(entries...)
	return j
}

func (j *memoryJournal) AppendAsync(entries ...journal.Entry) {
	if j.err == nil {
		j.entries = append(j.entries, entries...)
	}
}

func (j *memoryJournal) WaitWritten(context.Context) error { return j.err }
func (j *memoryJournal) Wait(context.Context) error        { return j.err }
func (j *memoryJournal) Err() error                        { return j.err }
func (j *memoryJournal) Close() error                      { j.closed = true; return nil }

// A journalOpener opens a new memoryJournal, or fails with err.
type journalOpener struct {
	opened []*memoryJournal
	err    error
}

func (o *journalOpener) openJournal() (txn.Journal, error) {
	if o.err != nil {
		return nil, o.err
	}
	o.opened = append(o.opened, new(memoryJournal))
	return o.opened[len(o.opened)-1], nil
}

func newRecorder(t *testing.T) (*txn.Recorder, *journalOpener) {
	opener := new(journalOpener)
	recorder, err := txn.NewRecorder(opener.openJournal, gate.NewFirewall(gate.Secret{Name: "key", Value: "correct-horse"}))
	require.NoError(t, err)
	return recorder, opener
}

func TestRecorderRedactsEveryTextOfAnEntry(t *testing.T) {
	recorder, opener := newRecorder(t)
	recorder.AppendAsync(txn.NewEntry(audit.Decision, state.Address{}, audit.Data{Name: "correct-horse", Reason: "correct-horse", Action: []byte(`"correct-horse"`)}), newEntry("a"))
	require.Len(t, opener.opened[0].entries, 2)
	text, err := json.Marshal(opener.opened[0].entries)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "horse")
}

func TestRecorderReopensAFailedJournalAndWritesWhatItDeferred(t *testing.T) {
	for _, entryCount := range []int{0, 2, 10_003} {
		synctest.Test(t, func(t *testing.T) {
			recorder, opener := newRecorder(t)
			opener.opened[0].err, opener.err = assert.AnError, errors.New("disk full")
			for batch := range slices.Chunk(slices.Repeat([]txn.Entry{newEntry("a")}, entryCount), 6000) {
				recorder.AppendAsync(batch...)
			}
			require.ErrorIs(t, recorder.Err(), assert.AnError)
			assert.False(t, opener.opened[0].closed)
			opener.err = nil
			time.Sleep(time.Second / 4)
			require.Error(t, recorder.Err(), "attempts are more than a quarter of a second apart")
			time.Sleep(time.Millisecond)
			require.NoError(t, recorder.Err())
			assert.True(t, opener.opened[0].closed)

			require.NoError(t, recorder.Close())
			require.Len(t, opener.opened, 2)
			written := opener.opened[1].entries
			require.Len(t, written, min(entryCount, 10_001))
			if entryCount > 10_000 {
				assert.Equal(t, 3, written[10_000].Data.(journal.DroppedEntries).Count)
			}
		})
	}
}

func TestLostJournalSuspendsTheRecorderUntilItOpens(t *testing.T) {
	opener := &journalOpener{err: assert.AnError}
	_, err := txn.NewRecorder(opener.openJournal, nil)
	require.ErrorIs(t, err, assert.AnError)
	opener.err = journal.ErrLost
	recorder, err := txn.NewRecorder(opener.openJournal, nil)
	require.NoError(t, err)
	assert.ErrorIs(t, recorder.Append(t.Context(), newEntry("a")), journal.ErrLost)

	recorder, opener = newRecorder(t)
	opener.opened[0].err, opener.err = assert.AnError, journal.ErrLost
	assert.ErrorIs(t, recorder.Err(), journal.ErrLost)

	recorder, opener = newRecorder(t)
	opener.err = errors.New("disk full")
	recorder.Suspend(assert.AnError)
	assert.ErrorIs(t, recorder.Err(), assert.AnError)
	assert.True(t, opener.opened[0].closed)
}

func TestCloseWritesDeferredEntriesOrCountsThem(t *testing.T) {
	for _, openErr := range []error{nil, assert.AnError} {
		synctest.Test(t, func(t *testing.T) {
			recorder, opener := newRecorder(t)
			opener.opened[0].err, opener.err = assert.AnError, assert.AnError
			recorder.AppendAsync(slices.Repeat([]txn.Entry{newEntry("a")}, 10_001)...)
			opener.err = openErr
			err := recorder.Close()
			if openErr == nil {
				require.NoError(t, err)
				assert.Len(t, opener.opened[1].entries, 10_001)
				return
			}
			assert.ErrorContains(t, err, "10001 entries")
			opener.err = nil
			time.Sleep(time.Second)
			assert.NoError(t, recorder.Close())
			assert.Error(t, recorder.Err(), "a closed recorder opens no journal")
		})
	}
}
