// Package admin is the part of a bridge that only Postern's own CLI, console and front ends use.
package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/questions"
	"github.com/postern/postern/internal/routing"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

// maxListedItems bounds ListInbox and ListOutbox.
const maxListedItems = 10_000

var errNoOperator = errors.New("an operator's decision needs a name")

// A Handle gives access to a bridge's Service. postern.Bridge embeds one, which adds nothing to its public API.
type Handle struct{ service *Service }

// NewHandle returns the Handle of service.
func NewHandle(service *Service) Handle { return Handle{service} }

func (h Handle) getService() *Service { return h.service }

// Of returns the Service of a *postern.Bridge.
func Of(bridge interface{ getService() *Service }) *Service { return bridge.getService() }

// A Service operates one home. Methods that take an operator's name journal it;
// the caller has checked that operator's credential.
type Service struct {
	Txn       *txn.Manager
	Rules     config.Source
	Approvals *approvals.Service
	Questions *questions.Service
	Slack     interface {
		Channel(ctx context.Context, id string) (slackio.Channel, error)
	}
	// Executor finds the run of a turn's context.
	Executor *executor.Executor
	HomeDir  string
	Guard    *continuity.Guard
	// Reconcile calls Guard.Reconcile.
	Reconcile func(ctx context.Context) error
	// WakeWorkers makes the workers of both queues poll now.
	WakeWorkers func()
	// SetStandby, while on, keeps this process from taking turns, and releases its
	// threads once their running turns have ended. Messages wait in the inbox.
	SetStandby func(on bool)
	// AbandonLease stops all work of this process at once, with no shutdown.
	AbandonLease func()
	Routes       *routing.Service
	// GetAgent returns the postern.Agent that was given to Open, and the name in its profile.
	GetAgent func() (agent any, name string)
}

// GetPolicy returns the policy in force.
func (s *Service) GetPolicy() *policy.Policy { return s.Rules.Current().Policy }

// GetChannelName returns a channel's name, which its members chose, or "" if Slack gives none within two seconds.
func (s *Service) GetChannelName(ctx context.Context, id string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	channel, _ := s.Slack.Channel(ctx, id) // the name is optional
	return channel.Name
}

// An Approval is an open approval request.
type Approval struct {
	Code    string `json:"code"`
	Digest  string `json:"digest"`
	Turn    string `json:"turn"`
	Channel string `json:"channel"`
	Root    string `json:"thread"`
	Tool    string `json:"tool"`
	// ActionDetails and Fields are what the card shows.
	ActionDetails string      `json:"substance"`
	Fields        []CardField `json:"facts"`
	AllowedBy     []string    `json:"allowedBy"`
	Missing       int         `json:"missing"`
	Expires       time.Time   `json:"expires"`
}

// A CardField is one line of a card.
type CardField struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

// ListApprovals returns the open requests of every process on the home.
func (s *Service) ListApprovals(ctx context.Context) ([]Approval, error) {
	return state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []Approval {
		open := []Approval{}
		for _, record := range state.OpenApprovals.List(tx, "") {
			r := record.Value
			fields := make([]CardField, len(r.Fields))
			for i, field := range r.Fields {
				fields[i] = CardField(field)
			}
			if r.Trust != nil && r.Trust.Rules == nil {
				fields = append(fields, CardField(approvals.FormatTrustField(r.Trust)))
			}
			open = append(open, Approval{r.Code, r.Digest, r.Address.Turn, r.Address.Channel, r.Address.Root, r.Tool, r.ActionDetails, fields, r.Voters(true), r.Missing(), r.Expires})
		}
		return open
	})
}

// Vote votes on a request as the named operator, who counts wherever an owner would.
func (s *Service) Vote(ctx context.Context, code, operator string, allow bool) error {
	if operator == "" {
		return errNoOperator
	}
	if err := s.applyPendingRestore(ctx); err != nil {
		return err
	}
	return s.Approvals.VoteAsOperator(ctx, code, operator, allow)
}

// AnswerQuestion answers a private question of this process as the named operator.
func (s *Service) AnswerQuestion(id, operator string, answer questions.Answer) error {
	return s.Questions.AnswerAs(id, approvals.NewOperatorVoter(operator).ID, answer)
}

// ListOutbox returns the messages that are not delivered yet.
func (s *Service) ListOutbox(ctx context.Context) ([]outbox.Item, error) {
	return s.Txn.DB.Queue(state.OutboxQueue).List(ctx, maxListedItems)
}

// ListInbox returns the turns that are not done. A dead one is quarantined.
func (s *Service) ListInbox(ctx context.Context) ([]outbox.Item, error) {
	return s.Txn.DB.Queue(state.InboxQueue).List(ctx, maxListedItems)
}

// RetryItem sends a dead or uncertain message again, or runs a quarantined turn.
// An uncertain message that was delivered then appears twice.
func (s *Service) RetryItem(ctx context.Context, key, operator string) error {
	return s.resolveItem(ctx, key, operator, "retried", retryItem)
}

// DropItem discards a message or a turn that is not being handled.
func (s *Service) DropItem(ctx context.Context, key, operator string) error {
	return s.resolveItem(ctx, key, operator, "dropped", func(_ *txn.UnitOfWork, queue sqlstore.TxQueue, key, _ string) error { return queue.Drop(key) })
}

func (s *Service) resolveItem(ctx context.Context, key, operator, outcome string, resolve func(u *txn.UnitOfWork, queue sqlstore.TxQueue, key, turn string) error) error {
	if operator == "" {
		return errNoOperator
	}
	if err := s.applyPendingRestore(ctx); err != nil {
		return err
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		// An item that does not decode can be dropped too. Its entry then has no address.
		queue, kind := u.Outbox(), audit.Delivery
		item, isOutbound := queue.Get(key)
		outbound, _ := state.DecodeOutboxMessage(item.Body)
		address := outbound.Address
		if !isOutbound {
			queue, kind = u.Inbox(), audit.Recover
			item, _ = queue.Get(key)
			inbound, _ := state.DecodeInboxMessage(item.Body)
			address = inbound.Address
		}
		if err := resolve(u, queue, key, address.Turn); err != nil {
			return fmt.Errorf("%q cannot be %s: %w; see: postern outbox list", key, outcome, err)
		}
		u.Record(txn.NewEntry(kind, address.WithUser(approvals.NewOperatorVoter(operator).ID), audit.Data{Key: key, Outcome: outcome}))
		u.OnCommit(s.WakeWorkers)
		return nil
	})
}

// RecordConfigChange journals a change of configuration. Call it before making the change.
func (s *Service) RecordConfigChange(ctx context.Context, operator, name, outcome string) error {
	return s.Txn.Journal.Append(ctx, newConfigEntry(operator, audit.Data{Name: name, Outcome: outcome}))
}

func newConfigEntry(operator string, data audit.Data) txn.Entry {
	return txn.NewEntry(audit.Config, state.Address{User: approvals.NewOperatorVoter(operator).ID}, data)
}
