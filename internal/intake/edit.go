package intake

import (
	"context"
	"slices"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// applyEdit applies an edit or a deletion to a message that is not answered yet.
// isKnown reports whether the pipeline has handled the message.
func (s *Service) applyEdit(ctx context.Context, rules *config.Rules, m *slackio.Message) (isKnown bool, err error) {
	if _, isListed := rules.Channel(m.Channel); !isListed && !m.DM {
		return false, nil
	}
	edited := s.newInboxMessage(ctx, rules, m)
	turn := edited.Address.Turn
	versionKey := turn + "@" + m.EditTS
	if m.Deleted {
		versionKey = turn + "@deleted"
	}
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) (err error) {
		inbox := u.Inbox()
		item, isQueued := inbox.Get(turn)
		if isKnown = state.IsHandled(u.Tx, turn); !isQueued {
			if m.Deleted && !isKnown { // in case the message itself arrives later
				state.Handled.Set(u.Tx, turn, true, state.CatchUpWindow)
			}
			return nil
		}
		var previous state.InboxMessage
		if item.Body != nil { // a done item has none
			if previous, err = state.DecodeInboxMessage(item.Body); err != nil {
				return err
			}
		}
		isUnchanged := !m.Deleted && item.Body != nil && previous.Text == edited.Text && slices.Equal(previous.Files, edited.Files)
		if _, isApplied := state.Handled.Get(u.Tx, versionKey); isApplied || previous.IsDeleted || isUnchanged {
			return nil
		}
		// An edit stops the running turn. The next run has a journal entry of its own.
		u.AllowJournalFailure()
		state.Handled.Set(u.Tx, versionKey, true, state.KeyRetention)
		if withdrawn := delivery.Withdraw(u, turn, "its source changed"); item.State == outbox.Done && !withdrawn {
			return nil
		}
		next, outcome := edited, "edited"
		if item.Body != nil {
			next.Address, next.IsAlert, next.HasBatch, next.AuthorizedActions = previous.Address, previous.IsAlert, previous.HasBatch, previous.AuthorizedActions
		}
		next.JoinsThread = previous.JoinsThread
		next.Dispatched = previous.Dispatched || item.State != outbox.Pending || item.Note != ""
		if m.Deleted || !rules.IsAdmitted(next.Sender) {
			next, outcome = state.InboxMessage{Address: next.Address, TS: next.TS, IsDeleted: true, HasBatch: next.HasBatch, Sender: previous.Sender}, "deleted"
		}
		inbox.Put("", outbox.Message{Lane: item.Lane, Key: turn, Body: state.Encode(next), Replace: true})
		u.Record(txn.NewEntry(audit.Admit, next.Address, audit.Data{Reason: outcome, Digest: state.Digest([]byte(next.Text))}))
		u.Signal(inbox.Owner(item.Lane), state.Signal{Kind: state.SignalEdit, Key: turn})
		u.OnCommit(s.Inbox.Wake)
		return nil
	})
	return isKnown, err
}

// isQueuedWithoutFiles reports whether the inbox has message from its app_mention event, which lacked the files.
func isQueuedWithoutFiles(u *txn.UnitOfWork, message state.InboxMessage) bool {
	if len(message.Files) == 0 {
		return false
	}
	item, _ := u.Inbox().Get(message.Address.Turn)
	stored, err := state.DecodeInboxMessage(item.Body)
	return err == nil && stored.Text == message.Text && len(stored.Files) < len(message.Files)
}
