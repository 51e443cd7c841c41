package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
)

const (
	// reopenInterval is the minimum time between attempts to recover the journal.
	reopenInterval = time.Second / 4
	// maxDeferredEntries bounds the entries that are kept in memory while the journal is unwritable.
	maxDeferredEntries = 10_000
)

// An Entry is a journal entry that has not passed the firewall yet.
type Entry struct {
	Kind    string
	Address state.Address
	Data    audit.Data
}

// NewEntry returns an Entry. kind is a constant of package audit.
func NewEntry(kind string, address state.Address, data audit.Data) Entry {
	return Entry{kind, address, data}
}

// A PendingAppend is a write to a Journal that has been queued. See [journal.PendingAppend].
type PendingAppend interface {
	WaitWritten(ctx context.Context) error
	Wait(ctx context.Context) error
}

// A Journal is the part of [journal.Writer] that a Recorder uses. The entries of
// a failed append are not in the journal.
type Journal interface {
	Submit(entries ...journal.Entry) PendingAppend
	AppendAsync(entries ...journal.Entry)
	Checkpoint() ([]byte, error)
	Err() error
	Close() error
}

// FileJournal adapts a [journal.Writer] to Journal.
type FileJournal struct{ *journal.Writer }

// Submit implements Journal.
func (j FileJournal) Submit(entries ...journal.Entry) PendingAppend {
	return j.Writer.Submit(entries...)
}

// A suspendedJournal is a Journal, and its PendingAppend, that fails every write.
type suspendedJournal struct{ cause error }

func (j suspendedJournal) Submit(...journal.Entry) PendingAppend { return j }
func (j suspendedJournal) AppendAsync(...journal.Entry)          {}
func (j suspendedJournal) Checkpoint() ([]byte, error)           { return nil, j.cause }
func (j suspendedJournal) Err() error                            { return j.cause }
func (j suspendedJournal) Close() error                          { return nil }
func (j suspendedJournal) WaitWritten(context.Context) error     { return j.cause }
func (j suspendedJournal) Wait(context.Context) error            { return j.cause }

// A Recorder writes the journal through the firewall. It reopens the journal
// after a failure, so that work resumes once a full disk has space.
type Recorder struct {
	open     func() (Journal, error)
	firewall *gate.Firewall

	mu            sync.Mutex
	journal       Journal
	lastRecovery  time.Time
	closed        bool
	deferred      []journal.Entry // of changes that were stored while the journal failed
	overflowCount int             // entries beyond maxDeferredEntries
}

// NewRecorder calls open now, and again after each failure of the journal. If
// open returns journal.ErrLost, the Recorder begins suspended.
func NewRecorder(open func() (Journal, error), firewall *gate.Firewall) (*Recorder, error) {
	j, err := open()
	if errors.Is(err, journal.ErrLost) {
		j = suspendedJournal{err}
	} else if err != nil {
		return nil, err
	}
	return &Recorder{open: open, firewall: firewall, journal: j}, nil
}

// Suspend closes the journal. Every write fails with cause until open succeeds.
func (r *Recorder) Suspend(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.journal.Close() // cause is the failure to report
	r.journal = suspendedJournal{cause}
}

// getJournal returns the journal, after an attempt to recover it if it has
// failed. That may run scrypt or a key command, so it is never called in a transaction.
func (r *Recorder) getJournal() Journal {
	r.mu.Lock()
	defer r.mu.Unlock()
	if (r.journal.Err() != nil || len(r.deferred) > 0) && !r.closed && time.Since(r.lastRecovery) > reopenInterval {
		r.recoverJournal()
		r.lastRecovery = time.Now()
	}
	return r.journal
}

// recoverJournal reopens a failed journal and writes the deferred entries. The caller holds mu.
func (r *Recorder) recoverJournal() {
	if r.journal.Err() != nil {
		reopened, err := r.open()
		if errors.Is(err, journal.ErrLost) {
			_ = r.journal.Close() // it returns the first failure
			r.journal = suspendedJournal{err}
		}
		if err != nil {
			return // Err keeps reporting the failure
		}
		_ = r.journal.Close() // it returns that failure too
		r.journal = reopened
	}
	entries := r.deferred
	if r.overflowCount > 0 {
		entries = append(entries, journal.Entry{Kind: journal.KindLost,
			Data: journal.DroppedEntries{Count: r.overflowCount, Reason: "the journal could not be written"}})
	}
	if len(entries) > 0 && r.journal.Submit(entries...).Wait(context.Background()) == nil {
		r.deferred, r.overflowCount = nil, 0
	}
}

// deferEntries keeps entries in memory until the journal can be written.
func (r *Recorder) deferEntries(entries ...Entry) {
	redacted := r.redactEntries(entries)
	r.mu.Lock()
	defer r.mu.Unlock()
	count := min(len(redacted), maxDeferredEntries-len(r.deferred))
	r.deferred = append(r.deferred, redacted[:count]...)
	r.overflowCount += len(redacted) - count
}

func (r *Recorder) redactEntries(entries []Entry) []journal.Entry {
	redacted := make([]journal.Entry, len(entries))
	for i, e := range entries {
		data := e.Data
		data.Name, data.Reason = r.Sanitize(data.Name), r.Sanitize(data.Reason)
		data.Agent, data.Schedule = cmp.Or(data.Agent, e.Address.Agent), cmp.Or(data.Schedule, e.Address.Schedule)
		if data.Action != nil {
			data.Action, _ = r.firewall.RedactJSON(data.Action)
		}
		redacted[i] = journal.Entry{Kind: e.Kind, ID: e.Address.Turn, Channel: e.Address.Channel, Thread: e.Address.Root, User: e.Address.User, Data: &data}
	}
	return redacted
}

// Sanitize redacts secrets in text and truncates it, as the journal does with names and reasons.
func (r *Recorder) Sanitize(text string) string {
	text, _ = r.firewall.Redact(text)
	return format.TruncateRunes(text, audit.MaxTextRunes)
}

// Append returns once the entries are sealed on disk.
func (r *Recorder) Append(ctx context.Context, entries ...Entry) error {
	return r.getJournal().Submit(r.redactEntries(entries)...).Wait(ctx)
}

// AppendAsync records outcomes, on which no effect depends, without waiting for the disk.
func (r *Recorder) AppendAsync(entries ...Entry) {
	if j := r.getJournal(); j.Err() != nil {
		r.deferEntries(entries...)
	} else {
		j.AppendAsync(r.redactEntries(entries)...)
	}
}

// Checkpoint returns a signed checkpoint of the journal's head.
func (r *Recorder) Checkpoint() ([]byte, error) { return r.getJournal().Checkpoint() }

// Err tries to recover a failed journal, and returns why it cannot be written, or nil.
func (r *Recorder) Err() error { return r.getJournal().Err() }

// Close writes the deferred entries if it can, and closes the journal. It may be called again.
func (r *Recorder) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed && len(r.deferred) > 0 {
		if r.recoverJournal(); len(r.deferred) > 0 {
			err = fmt.Errorf("%w: %d entries of denials and outcomes are lost", ErrJournal, len(r.deferred)+r.overflowCount)
		}
	}
	r.closed = true
	return errors.Join(err, r.journal.Close())
}
