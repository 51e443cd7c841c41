package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const maxExcerptRunes = 200

// An ItemDescription says whose and what an undelivered message or a quarantined turn is.
type ItemDescription struct {
	// Content is "request", "reply", "post", "file", "reaction", "card" or "notice".
	Content string `json:"content,omitempty"`
	User    string `json:"user,omitempty"`
	// Excerpt is the redacted beginning of a person's or the agent's text.
	Excerpt string `json:"excerpt,omitempty"`
	// EarlierAttempts counts the attempts before the last retry, which the item's own count omits.
	EarlierAttempts int `json:"earlierAttempts,omitzero"`
}

// DescribeItems returns a description for each key of either queue.
func (s *Service) DescribeItems(ctx context.Context, keys []string) ([]ItemDescription, error) {
	descriptions, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) (all []ItemDescription) {
		for _, key := range keys {
			all = append(all, describeItem(tx, key))
		}
		return all
	})
	for i, d := range descriptions {
		descriptions[i].Excerpt = format.TruncateRunes(s.Txn.Journal.Sanitize(d.Excerpt), maxExcerptRunes)
	}
	return descriptions, err
}

// describeItem leaves out what does not decode.
func describeItem(tx *sqlstore.Tx, key string) (d ItemDescription) {
	d.EarlierAttempts, _ = state.EarlierAttempts.Get(tx, key)
	if item, isTurn := tx.Queue(state.InboxQueue).Get(key); isTurn {
		message, _ := state.DecodeInboxMessage(item.Body)
		checkpoint, _ := state.DecodeTurnCheckpoint(item.Note) // it also counts the runs before a !retry
		return ItemDescription{"request", message.Address.User, message.Text, max(d.EarlierAttempts, checkpoint.RunCount-item.Attempts)}
	}
	item, _ := tx.Queue(state.OutboxQueue).Get(key)
	message, _ := state.DecodeOutboxMessage(item.Body)
	part, _ := slackio.DecodePart(message.Payload)
	d.Content, d.User = string(message.Kind), message.Address.User
	switch _, isCard := state.ParseApprovalKey(key); {
	case isCard:
		d.Content = "card"
	case part.File != nil:
		d.Content, d.Excerpt = "file", part.File.Name
	case part.Reaction != "":
		d.Content = "reaction"
	case message.Kind != state.KindNotice: // a notice may hold a nonce
		d.Excerpt = cmp.Or(part.Markdown, part.Text)
	}
	return d
}

// retryItem makes an item pending, and withdraws the turn's notice of a failed reply if that is no longer true.
func retryItem(u *txn.UnitOfWork, queue sqlstore.TxQueue, key, turn string) error {
	item, _ := queue.Get(key)
	if err := queue.Retry(key); err != nil {
		return err
	}
	earlier, _ := state.EarlierAttempts.Get(u.Tx, key)
	state.EarlierAttempts.Set(u.Tx, key, earlier+item.Attempts, state.KeyRetention)
	notice, _ := u.Outbox().Get(state.FailureNoticeKey(turn))
	if notice.Receipt == "" && !slices.ContainsFunc(delivery.ListTurnReplies(u.Tx, turn), func(reply outbox.Item) bool { return reply.State == outbox.Dead }) && u.Outbox().Drop(notice.Key) == nil {
		u.Record(txn.NewEntry(audit.Delivery, state.Address{Turn: turn}, audit.Data{Key: notice.Key, Outcome: "dropped", Reason: "no reply is failing any more"}))
	}
	return nil
}
