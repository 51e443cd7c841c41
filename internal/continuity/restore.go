package continuity

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
)

// BackupMarkFile is the file that marks a home as a backup, until it first runs.
const BackupMarkFile = "backup.mark"

var errReopening = errors.New("it is being reopened after an accepted loss")

// The values of state.Restore.Reason.
const (
	reasonBackup     = "this home is a backup"
	reasonOlderStore = "the database is older than the journal"
	reasonNewStore   = "the database is new, and the journal is not"
)

// Reconcile applies a restore if it finds one, and then stores the journal's head.
// slackNow is the time by Slack's clock. If the journal is lost, Reconcile makes
// m's writer fail, and returns the error of CheckJournal.
func (g *Guard) Reconcile(ctx context.Context, m *txn.Manager, slackNow time.Time) error {
	g.reconcileMu.Lock()
	defer g.reconcileMu.Unlock()
	if err := g.CheckDatabaseFile(); err != nil {
		return err
	}
	reason, err := g.detectRestore(ctx)
	if err == nil && reason != "" {
		err = g.applyRestore(ctx, m, reason, slackNow)
	}
	if err != nil {
		return err
	}
	g.isReconciled.Store(true)
	if err = g.storeHead(ctx); errors.Is(err, journal.ErrLost) {
		m.Journal.Suspend(err)
	} else if stored, _, loadErr := state.Load(ctx, g.db, state.JournalHeads, g.key); loadErr == nil {
		if writer := g.writer.Load(); writer != nil && writer.acceptedLosses != stored.AcceptedLosses {
			m.Journal.Suspend(errReopening) // its next write would fail
		}
	}
	return err
}

// FindRestore returns the latest restore, including one that is not applied yet, or the zero value. It writes nothing.
func (g *Guard) FindRestore(ctx context.Context) (state.Restore, error) {
	reason, err := g.detectRestore(ctx)
	if reason != "" {
		return state.Restore{Reason: reason}, err
	}
	return g.GetRestore(), err
}

// GetRestore returns the latest applied restore as it was last read, or the zero value. It does not block.
func (g *Guard) GetRestore() state.Restore { return *g.restore.Load() }

// detectRestore returns the evidence of a restore that is not applied yet, or "".
func (g *Guard) detectRestore(ctx context.Context) (reason string, err error) {
	var (
		known                         = g.readRevision() // before the store, which is never behind it
		record                        state.JournalHead
		restore                       state.Restore
		binding                       state.HomeBinding
		isBound, hasCursor, isCurrent bool
	)
	err = g.db.View(ctx, func(tx *sqlstore.Tx) error {
		record, _ = state.JournalHeads.Get(tx, g.key)
		restore, _ = state.Restores.Get(tx, "")
		binding, isBound = state.HomeBindings.Get(tx, state.HomeBindingKey)
		_, hasCursor = state.ScanCursors.Get(tx, state.ScanCursorKey)
		noted, _ := state.JournalHeads.Get(tx, known.Key)
		// Another host may have applied the restore already.
		isCurrent = noted.Revision >= known.Revision || restore.Time.After(known.Time)
		g.restore.Store(new(restore)) // in the transaction, which orders concurrent readers
		return nil
	})
	_, markErr := os.Stat(g.home.Path(BackupMarkFile))
	switch {
	case err != nil:
		return "", err
	case markErr == nil, binding.Agent != "" && !hasCursor: // a backup has no cursor, even one without a mark
		return reasonBackup, nil
	case !isCurrent && !isBound:
		return reasonNewStore, nil
	case !isCurrent:
		return reasonOlderStore, nil
	case g.isReconciled.Load():
		return "", nil
	}
	return g.findUnknownWork(ctx, record.Head, restore.Time)
}

// findUnknownWork looks after head for an entry that is written only after a
// commit that the store lacks. It covers the time by which the revision file lags.
// Entries from before since are ignored.
func (g *Guard) findUnknownWork(ctx context.Context, head journal.Head, since time.Time) (reason string, err error) {
	query := journal.Query{After: head.Seq, Since: since, Kinds: []string{audit.Delivery, audit.TurnEnd}}
	if head.Seq == 0 {
		query.Backward, query.Limit = true, 1
	}
	for record, err := range journal.Read(ctx, g.home.Path(home.Journal), query) {
		var data audit.Data
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, journal.ErrDamaged) {
			break // CheckJournal reports it
		} else if err = errors.Join(err, record.Decode(&data)); err != nil {
			return "", err
		}
		reason, err := state.View(ctx, g.db, func(tx *sqlstore.Tx) string {
			if _, isBound := state.HomeBindings.Get(tx, state.HomeBindingKey); !isBound {
				return reasonNewStore
			}
			if head.Seq > 0 && tx.Now().Sub(record.Time) < state.KeyRetention/2 && !isStored(tx, record, data) {
				return reasonOlderStore
			}
			return ""
		})
		if reason != "" || err != nil {
			return reason, err
		}
	}
	return "", nil
}

// isStored reports whether the store has the commit that preceded a delivery or the end of a turn.
func isStored(tx *sqlstore.Tx, record journal.Record, data audit.Data) bool {
	switch data.Outcome {
	case "answered":
		return state.IsHandled(tx, record.ID)
	case "delivered":
		item, found := tx.Queue(state.OutboxQueue).Get(data.Key)
		return found && (item.Receipt != "" || data.Name == "")
	}
	return true
}

// applyRestore voids whatever may have been done or revoked since the state was saved. It sends nothing to Slack.
func (g *Guard) applyRestore(ctx context.Context, m *txn.Manager, reason string, slackNow time.Time) error {
	lastActiveAt := cmp.Or(g.readRevision().Time, slackNow)
	err := m.Run(ctx, func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		u.Record(txn.NewEntry(audit.Restore, state.Address{}, audit.Data{Outcome: "detected", Reason: reason, Count: state.QuarantineUnfinished(u.Tx)}))
		voidApprovals(u.Tx)
		restoreCursor(u.Tx, lastActiveAt)
		restore := state.Restore{Reason: reason, Time: u.Now(), CutoffTS: state.FormatSlackTS(slackNow)}
		state.Restores.Set(u.Tx, "", restore, 0)
		u.OnCommit(func() { g.restore.Store(&restore) })
		return nil
	})
	if err != nil {
		return err
	}
	if err := os.Remove(g.home.Path(BackupMarkFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return g.updateRecord(ctx, func(*sqlstore.Tx, *state.JournalHead) {})
}

// restoreCursor makes the next scan report the unanswered messages since the state was saved.
// A state that has no cursor gets one from state.CatchUpWindow before lastActiveAt.
func restoreCursor(tx *sqlstore.Tx, lastActiveAt time.Time) {
	if _, hasCursor := state.ScanCursors.Get(tx, state.ScanCursorKey); hasCursor {
		return
	}
	cursor, ok := state.ScanCursors.Get(tx, state.BackupCursorKey)
	if !ok {
		start := lastActiveAt.Add(-state.CatchUpWindow)
		cursor = state.ScanCursor{FirstStart: start, ScannedAt: start}
	}
	state.ScanCursors.Delete(tx, state.BackupCursorKey)
	state.ScanCursors.Set(tx, state.ScanCursorKey, cursor, 0)
}

// voidApprovals makes every request and trust unusable. The cards stay as they
// are in Slack, where they may show a decision that the store does not know.
func voidApprovals(tx *sqlstore.Tx) {
	for _, record := range append(state.OpenApprovals.List(tx, ""), state.ClosedApprovals.List(tx, "")...) {
		request := record.Value
		request.Outcome, request.Remark, request.SourceMessage = state.OutcomeCancelled, "Postern was restored from a backup", nil
		state.OpenApprovals.Delete(tx, record.Key)
		state.ClosedApprovals.Set(tx, record.Key, request, state.ClosedApprovalRetention)
	}
	for _, record := range state.Trusts.List(tx, "") {
		state.Trusts.Delete(tx, record.Key)
	}
}

// ConfirmRestore journals that the operator with userID has checked the access
// rules with rulesDigest, after which everyone whom they admit is served.
func (g *Guard) ConfirmRestore(ctx context.Context, m *txn.Manager, userID, rulesDigest string) error {
	return m.Run(ctx, func(u *txn.UnitOfWork) error {
		restore, _ := state.Restores.Get(u.Tx, "")
		if !restore.NeedsConfirmation() {
			return errors.New("no restore waits for confirmation")
		}
		restore.ConfirmedBy = userID
		state.Restores.Set(u.Tx, "", restore, 0)
		u.Record(txn.NewEntry(audit.Restore, state.Address{User: userID}, audit.Data{Outcome: "confirmed", Digest: rulesDigest}))
		u.OnCommit(func() { g.restore.Store(&restore) })
		return nil
	})
}
