package admin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// A RunningTurn is a turn that some process of the home is handling.
type RunningTurn struct {
	ID        string `json:"id"`
	Channel   string `json:"channel"`
	Thread    string `json:"thread,omitempty"`
	Requester string `json:"requester"`
	// Agent is set if the home has several.
	Agent string    `json:"agent,omitempty"`
	Since time.Time `json:"since"`
	// Tool is the one whose card is open or, in this process, the last allowed one without an outcome.
	Tool           string `json:"tool,omitempty"`
	AwaitsApproval bool   `json:"awaitsApproval"`
}

// ListRunningTurns returns the running turns of every process.
func (s *Service) ListRunningTurns(ctx context.Context) ([]RunningTurn, error) {
	return state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []RunningTurn {
		turns, inbox, cardTools := []RunningTurn{}, tx.Queue(state.InboxQueue), map[string]string{}
		for _, record := range state.OpenApprovals.List(tx, "") {
			cardTools[record.Value.Address.Turn] = record.Value.Tool
		}
		for _, listed := range inbox.List(maxListedItems) {
			if listed.State == outbox.Active {
				item, _ := inbox.Get(listed.Key)
				message, _ := state.DecodeInboxMessage(item.Body) // the executor quarantines one that does not decode
				to, cardTool := message.Address, cardTools[item.Key]
				turns = append(turns, RunningTurn{item.Key, to.Channel, to.Root, to.User, s.Routes.GetAgent(tx, item.Lane, to), item.Changed, cmp.Or(cardTool, s.Approvals.GetRunningTool(item.Key)), cardTool != ""})
			}
		}
		return turns
	})
}

// StopTurn stops one running turn in any process, and withdraws its unsent replies.
func (s *Service) StopTurn(ctx context.Context, id, operator string) error {
	if operator == "" {
		return errNoOperator
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		item, _ := u.Inbox().Get(id)
		if item.State != outbox.Active {
			return errors.New("that turn is not running; it may have just ended")
		}
		u.AllowJournalFailure()
		message, _ := state.DecodeInboxMessage(item.Body) // the entry then has no address
		entry := newConfigEntry(operator, audit.Data{Name: "the turn", Outcome: "stopped"})
		entry.Address = message.Address.WithUser(entry.Address.User)
		u.Record(entry)
		delivery.Withdraw(u, id, "the turn was stopped")
		u.RequestStop(item)
		return nil
	})
}
