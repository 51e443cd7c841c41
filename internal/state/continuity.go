package state

import (
	"math"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
)

// A JournalHead is a line that a home's journal must hold. It may lag the journal.
type JournalHead struct {
	Head journal.Head `json:"Head"`
	// Revision grows with each update. The home keeps a copy, in a StoreRevision.
	Revision uint64 `json:"Revision"`
	// AcceptedLosses counts the losses that an operator has accepted. Each invalidates earlier heads.
	AcceptedLosses int `json:"AcceptedLosses,omitzero"`
}

// A StoreRevision is a file of the home. It says that the store has committed
// that revision of the JournalHead under Key. It may lag the store.
type StoreRevision struct {
	Key      string    `json:"key"`
	Revision uint64    `json:"revision"`
	Time     time.Time `json:"time"`
}

// A Restore records that the state was replaced by an older or an empty one.
type Restore struct {
	Reason string `json:"Reason"`
	// Time is when it was detected, by the store's clock. Grants from before it are void.
	Time time.Time `json:"Time"`
	// CutoffTS is that time by Slack's clock. Messages up to it may have been answered, and are not run.
	CutoffTS string `json:"Cutoff"`
	// ConfirmedBy is the operator who has confirmed the access rules since.
	ConfirmedBy string `json:"ConfirmedBy,omitempty"`
}

// NeedsConfirmation reports whether only the first owner may be served. It is false for the zero Restore.
func (r Restore) NeedsConfirmation() bool { return r.Reason != "" && r.ConfirmedBy == "" }

// QuarantineUnfinished evicts every owner, and marks the unfinished items of both
// queues as dead, for an operator to retry or drop. It returns their count.
func QuarantineUnfinished(tx *sqlstore.Tx) (itemCount int) {
	for _, id := range tx.Owners() {
		tx.Leave(id)
	}
	for _, name := range []string{InboxQueue, OutboxQueue} {
		for _, item := range tx.Queue(name).List(math.MaxInt32) {
			if item.State != outbox.Dead {
				tx.Queue(name).MarkDead(item.Key, "it was under way when this backup was made, and may have been done since")
				itemCount++
			}
		}
	}
	return itemCount
}
