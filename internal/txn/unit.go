// Package txn commits one unit of work to the store and the journal.
//
// The contract:
//
//   - A unit's entries reach the journal before its changes are committed. A
//     crash may leave an entry with no effect, but no effect with no entry.
//   - If [Manager.Run] returns an error, other than sqlstore.ErrInDoubt, the unit had no effect.
//   - A unit's function may run more than once. Each entry is written once.
//   - While the journal is unwritable, only units that call
//     [UnitOfWork.AllowJournalFailure] or have no entry of their own are committed.
package txn

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
)

// ErrJournal wraps the journal's error when a unit of work fails because of it.
var ErrJournal = errors.New("the journal cannot be written")

// errClaimNotJournaled tells a Worker that a claim is committed and its entry is not written.
var errClaimNotJournaled = errors.New("the claim is not journaled")

// A Worker handles the items of one queue. See [outbox.Worker].
type Worker interface {
	EnqueueAndClaim(put func(owner string) (*outbox.Claim, error)) error
	Wake()
}

// A Manager runs units of work. Call SetOutbox and HandleSignal before the first.
type Manager struct {
	DB      *sqlstore.DB
	Journal *Recorder
	// Waiters receives every state.SignalWake.
	Waiters background.Waiters

	log          *slog.Logger
	getOwnerID   func() string
	outbox       Worker
	newSendEntry func(*outbox.Claim) Entry
	handlers     map[state.SignalKind]func(state.Signal)
	responders   map[state.SignalKind]Responder
}

// NewManager returns a Manager. getOwnerID returns this process's lease owner, or "".
func NewManager(db *sqlstore.DB, journal *Recorder, getOwnerID func() string, log *slog.Logger) *Manager {
	m := &Manager{DB: db, Journal: journal, getOwnerID: getOwnerID, log: log, handlers: map[state.SignalKind]func(state.Signal){},
		responders: map[state.SignalKind]Responder{}}
	m.HandleSignal(state.SignalWake, func(s state.Signal) { m.Waiters.Notify(s.Key) })
	return m
}

// SetOutbox sets the worker that sends enqueued messages, and the function that
// describes a claimed message for the journal.
func (m *Manager) SetOutbox(worker Worker, newSendEntry func(*outbox.Claim) Entry) {
	m.outbox, m.newSendEntry = worker, newSendEntry
}

// OwnerID returns this process's lease owner, or "" if it has not joined.
func (m *Manager) OwnerID() string { return m.getOwnerID() }

// Run commits the unit that fn builds. fn runs on the store's only goroutine,
// which also carries the lease heartbeat: it must not block, and whatever must
// happen once goes through the unit's methods.
func (m *Manager) Run(ctx context.Context, fn func(*UnitOfWork) error) error {
	return m.RunAndClaim(ctx, m.outbox, func(u *UnitOfWork, owner string) (*outbox.Claim, error) {
		if err := fn(u); err != nil {
			return nil, err
		}
		return u.putMessages(owner), nil
	})
}

// RunOrLog is Run for work that is retried or optional. It logs an error with message.
func (m *Manager) RunOrLog(ctx context.Context, message string, fn func(*UnitOfWork) error) {
	background.LogIfError(ctx, m.log, message, m.Run(ctx, fn))
}

// RunAndClaim is Run for an fn that may claim an item of worker's queue for
// owner. The worker starts on that item once the unit is committed.
func (m *Manager) RunAndClaim(ctx context.Context, worker Worker, fn func(u *UnitOfWork, owner string) (*outbox.Claim, error)) error {
	c := &commit{manager: m, journal: m.Journal.getJournal()}
	err := worker.EnqueueAndClaim(func(owner string) (*outbox.Claim, error) { return c.runTransaction(ctx, owner, fn) })
	if errors.Is(err, errClaimNotJournaled) {
		return nil // the claim's handler writes the entry before it acts
	}
	return err
}

// A UnitOfWork is one transaction with its outbound messages, journal entries and signals.
type UnitOfWork struct {
	*sqlstore.Tx
	manager              *Manager
	messages             []outbox.Message
	entries              []pendingEntry
	callbacks            []func()
	allowsJournalFailure bool
}

// Inbox returns the queue of turns.
func (u *UnitOfWork) Inbox() sqlstore.TxQueue { return u.Queue(state.InboxQueue) }

// Outbox returns the queue of outbound messages. Add to it with Enqueue.
func (u *UnitOfWork) Outbox() sqlstore.TxQueue { return u.Queue(state.OutboxQueue) }

// Record adds an entry that is sealed on disk before the unit is committed.
func (u *UnitOfWork) Record(e Entry) { u.addEntry(e, sealBeforeCommit) }

// RecordAdmission adds the entry of a message that the unit only queues. It is
// written before the commit, and synced in parallel with it.
func (u *UnitOfWork) RecordAdmission(e Entry) { u.addEntry(e, writeBeforeCommit) }

// RecordPermission adds the entry of an action that the caller performs after
// Run returns nil. It is written before the commit, and synced in parallel with
// it. If that sync fails Run fails, so the unit may store only what is harmless
// without the action.
func (u *UnitOfWork) RecordPermission(e Entry) { u.addEntry(e, sealBeforeReturn) }

// RecordClaim adds the entry of a claim. If it cannot be sealed, the claim's
// ClaimedOnEnqueue is false, and its handler must write the entry.
func (u *UnitOfWork) RecordClaim(e Entry) { u.addEntry(e, sealBeforeClaim) }

func (u *UnitOfWork) addEntry(e Entry, order ordering) {
	u.entries = append(u.entries, pendingEntry{entry: e, order: order})
}

// AllowJournalFailure commits the unit even if its entries cannot be written;
// they are written once the journal recovers. It is for units that only deny,
// stop or revoke, or that record what has already happened.
func (u *UnitOfWork) AllowJournalFailure() { u.allowsJournalFailure = true }

// OnCommit calls fn once, after the unit is committed, on the caller's goroutine.
func (u *UnitOfWork) OnCommit(fn func()) { u.callbacks = append(u.callbacks, fn) }

// Enqueue adds a message to the outbox.
func (u *UnitOfWork) Enqueue(m outbox.Message) { u.messages = append(u.messages, m) }

// putMessages stores the enqueued messages, and claims the first for owner if its partition is free.
func (u *UnitOfWork) putMessages(owner string) *outbox.Claim {
	if len(u.messages) == 0 {
		return nil
	}
	claim := u.Outbox().Put(owner, u.messages...)
	if claim == nil || slices.ContainsFunc(u.messages, func(m outbox.Message) bool { return m.Lane != claim.Lane }) {
		u.OnCommit(u.manager.outbox.Wake)
	}
	u.messages = nil
	if claim != nil {
		u.RecordClaim(u.manager.newSendEntry(claim))
	}
	return claim
}
