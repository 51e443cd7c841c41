// Package delivery renders, checks and schedules outbound messages.
package delivery

import (
	"context"
	"log/slog"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// maxConcurrentSends is how many conversations are written to at once.
const maxConcurrentSends = 256

// Slack is the part of *slackio.Client that delivery uses.
type Slack interface {
	outbox.Sender
	OpenDM(ctx context.Context, user string) (string, error)
	PostEphemeral(ctx context.Context, channel, thread, user, text string) error
}

// Config holds the dependencies and settings of a Service.
type Config struct {
	Txn       *txn.Manager
	Slack     Slack
	Scheduler *ratelimit.Scheduler
	Rules     config.Source
	Firewall  *gate.Firewall
	Tasks     *background.Tasks
	Log       *slog.Logger
	// MACKey authenticates stored messages.
	MACKey []byte
	// PostChannels are allowed in addition to postTo in access.json.
	PostChannels []string
	// RepliesPerHour delays the agent's messages beyond it. Zero means no limit.
	RepliesPerHour int
	// ReconcileDelay is [outbox.Options.ReconcileDelay].
	ReconcileDelay time.Duration
	// OnDeadLetter, if set, is called for a message that Slack will never show.
	OnDeadLetter func(ctx context.Context, key, reason string)
}

// A Service is the only way from the pipeline to Slack's conversations.
type Service struct {
	Config
	// Dispatcher drains the outbox while its Run is running.
	Dispatcher *outbox.Courier
}

// New returns a Service, and sets it as the outbox of cfg.Txn.
func New(cfg Config) *Service {
	s := &Service{Config: cfg}
	s.Dispatcher = outbox.NewCourier(cfg.Txn.DB.Queue(state.OutboxQueue), slackSender{cfg.Slack, cfg.Txn.DB}, outbox.Options{
		BeforeSend: s.checkBeforeSend, Finished: s.handleOutcome, Duplicate: s.deleteDuplicate,
		ReconcileDelay: cfg.ReconcileDelay, Limit: maxConcurrentSends, Logger: cfg.Log})
	cfg.Txn.SetOutbox(s.Dispatcher, newSendEntry)
	return s
}

// Send creates the message with that key, or changes it if it exists.
func (s *Service) Send(u *txn.UnitOfWork, kind state.MessageKind, to state.Address, key string, part slackio.Part) {
	s.enqueueMessage(u, to, s.newOutboxMessage(kind, to, key, part))
}

func (s *Service) newOutboxMessage(kind state.MessageKind, to state.Address, key string, part slackio.Part) outbox.Message {
	part.Channel, part.Thread = to.Channel, to.Root
	m := outbox.Message{Lane: to.Partition(), Key: key, Replace: true, Urgent: kind == state.KindNotice,
		Body: state.OutboxMessage{Kind: kind, Address: to, Payload: part.Encode()}.Encode(s.MACKey, key)}
	m.Lane += getSide(key, part)
	return m
}

// getSide returns the suffix of the side partition for a message, or "".
func getSide(key string, part slackio.Part) string {
	switch {
	case part.Reaction != "":
		return state.SideReactions
	case part.Session != nil:
		return state.SideSession
	case state.IsProgressKey(key):
		return state.SideProgress
	}
	return ""
}

// CanPost reports whether the agent may start a message in channel.
func (s *Service) CanPost(rules *config.Rules, channel string) bool {
	return rules.CanPost(channel, s.PostChannels...)
}

// Withdraw drops the parts of a turn's reply that Slack has not received, and reports whether there were any.
func Withdraw(u *txn.UnitOfWork, turn, reason string) (withdrawn bool) {
	for _, item := range ListTurnReplies(u.Tx, turn) {
		withdrawn = DropUnsent(u, item, state.Address{Turn: turn}, reason) || withdrawn
	}
	return withdrawn
}

// WithdrawForUser drops the unsent replies that the agent wrote in a conversation
// for user or, if user is empty, for anyone. It returns their count.
func WithdrawForUser(u *txn.UnitOfWork, conversation state.Address, user, reason string) (count int) {
	for _, listed := range u.Outbox().ListPartition(conversation.Partition()) {
		if !IsUnsent(listed) || !state.IsReplyKey(listed.Key) && !state.IsFileKey(listed.Key) {
			continue
		}
		item, _ := u.Outbox().Get(listed.Key)
		if m, err := state.DecodeOutboxMessage(item.Body); err == nil && (user == "" || m.Address.User == user) && DropUnsent(u, item, m.Address, reason) {
			count++
		}
	}
	return count
}

// IsUnsent reports whether item is queued, and no attempt to send it can have reached Slack.
func IsUnsent(item outbox.Item) bool {
	return item.State == outbox.Pending && item.Receipt == "" && item.Tried.IsZero()
}

// DropUnsent drops item, and reports true, if IsUnsent.
func DropUnsent(u *txn.UnitOfWork, item outbox.Item, address state.Address, reason string) bool {
	if !IsUnsent(item) || u.Outbox().Drop(item.Key) != nil {
		return false
	}
	u.Record(txn.NewEntry(audit.Delivery, address, audit.Data{Key: item.Key, Outcome: "dropped", Reason: reason}))
	return true
}

// ListTurnReplies returns a turn's text replies and then its uploads, without their bodies.
func ListTurnReplies(tx *sqlstore.Tx, turn string) []outbox.Item {
	queue := tx.Queue(state.OutboxQueue)
	return append(queue.ListByPrefix(state.ReplyKeyPrefix(turn)), queue.ListByPrefix(state.FileKeyPrefix(turn))...)
}
