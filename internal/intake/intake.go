// Package intake receives Slack's events: it admits messages to the inbox,
// applies edits, batches alerts, and fetches the messages that were missed.
package intake

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/apphome"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/commands"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/questions"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// Slack is the part of *slackio.Client that intake uses.
type Slack interface {
	Now() time.Time
	Author(ctx context.Context, user string) gate.Message
	OpenModal(ctx context.Context, trigger string, m slackio.Modal) (string, error)
	Lookup(ctx context.Context, channel, root, ts string) (*slackio.Message, error)
	SyncClock(ctx context.Context) error
	Channel(ctx context.Context, id string) (slackio.Channel, error)
	Conversations(ctx context.Context) ([]slackio.Channel, error)
	History(ctx context.Context, channel string, q slackio.Query) (messages []*slackio.Message, complete bool, err error)
}

// Peers are the other processes that receive events. *cluster.Node implements it.
type Peers interface {
	HasPeers() bool
	WaitForPeerBarrier(ctx context.Context, partition string) bool
	TrackEvent(partition string) (done func())
}

// Config holds the dependencies of a Service. All but Home are required.
type Config struct {
	Txn       *txn.Manager
	Delivery  *delivery.Service
	Approvals *approvals.Service
	Questions *questions.Service
	Commands  *commands.Service
	History   *history.Reader
	// Home is nil if the Home tab belongs to the embedding program.
	Home  *apphome.Service
	Inbox txn.Worker
	Peers Peers
	Gap   *Gap
	Slack Slack
	Rules *config.Loader
	Log   *slog.Logger
	// GetRestore returns the latest restore, or the zero value.
	GetRestore func() state.Restore
	// Handlers holds the program's handlers by [state.Interaction.Handler]. A value that is not nil returns the form to show first.
	Handlers map[string]func(state.Interaction) slackio.Modal
}

// A Service is the only way from Slack into the pipeline.
type Service struct {
	Config
	drops       dropCounter
	queued      queuedMessages
	invitations invitations
}

// New returns a Service.
func New(cfg Config) *Service { return &Service{Config: cfg} }

// NewTurnEntry returns the journal entry that precedes a message's dispatch to the agent.
func NewTurnEntry(claim *outbox.Claim, message state.InboxMessage) txn.Entry {
	return txn.NewEntry(audit.Turn, message.Address, audit.Data{Digest: state.Digest([]byte(message.Text)), Count: claim.Attempts})
}

func (s *Service) newInboxMessage(ctx context.Context, rules *config.Rules, m *slackio.Message) state.InboxMessage {
	content := s.History.FilterContent(ctx, rules, m, false, false)
	return state.InboxMessage{Address: state.AddressOf(m), Sender: m.From(), TS: m.TS, ReceivedAt: time.Now().UnixMicro(),
		Text: m.Text, Quotes: content.Quotes, Files: content.Files, HiddenQuoteCount: content.HiddenQuoteCount, PreviewCount: m.PreviewCount}
}

// handleMessage handles a live message or, if scan is not nil, one that the
// scan found. It returns nil once whatever the message causes is durable.
func (s *Service) handleMessage(ctx context.Context, m *slackio.Message, scan *channelScan) (handled bool, err error) {
	if m.Self {
		if m.Key == "" || m.Edited || m.Deleted {
			return m.Key != "", nil
		}
		return true, s.Delivery.Dispatcher.Echo(ctx, m.Key, m.TS)
	}
	rules, restore := s.Rules.Current(), s.GetRestore()
	requestTS := m.TS
	if m.AddsMention {
		requestTS = m.EditTS
	}
	if requestTS <= restore.CutoffTS {
		return rules.IsAdmitted(m.From()), nil // it may have been answered since the backup; reportSkipped finds it if not
	}
	// A vote or a command cannot wait for a restore's confirmation, as a turn does.
	isLive := scan == nil && !m.Edited && !rules.IsSuspended(restore, m.User)
	if m.Edited || m.Deleted {
		// An edit of any other message is a request only if it adds the mention.
		if isKnown, err := s.applyEdit(ctx, rules, m); isKnown || err != nil || m.Deleted || !m.Mention || s.Slack.Now().Sub(state.ParseSlackTS(requestTS)) > state.CatchUpWindow {
			return isKnown, err
		}
	}
	if isVote, needsNotice, err := s.Approvals.HandleTypedVote(ctx, m, isLive); needsNotice {
		return true, s.reportSkippedVote(ctx, m, scan)
	} else if isVote || err != nil {
		return isVote, err
	}
	call, isCommand := s.Commands.Parse(rules, m)
	if isCommand && !isLive {
		if call.StopTargets = s.findMissedStopTargets(ctx, rules, m); call.StopTargets == nil {
			return true, s.reportSkippedCommand(ctx, rules, m, call.Name, scan)
		}
	}

	// Most drops are decided without reading the store.
	sender := m.From()
	sender.Engaged = m.Thread != ""
	switch d := rules.Admit(sender); {
	case d.Verdict == gate.Pair && scan == nil:
		s.countDrop(m, d.Reason, scan)
		return true, s.sendPairingCode(ctx, m)
	case isCommand && d.Reason == gate.ReasonNotMember && m.Mention && call.IsAdmin:
	case d.Verdict != gate.Admit:
		if s.holdInvitation(rules, m, d.Reason) {
			return s.handleMessage(ctx, m, scan)
		}
		s.countDrop(m, d.Reason, scan)
		return false, s.explainAppMessage(ctx, rules, m, d.Reason)
	}
	if isCommand {
		return s.Commands.Handle(ctx, rules, m, call)
	}
	message := s.newInboxMessage(ctx, rules, m)
	message.FromCatchUp = scan != nil
	var lacksFiles bool
	hinted := sqlstore.WithPrefetch(ctx, state.InboxQueue, rules.SessionOf(message.Address), message.Address.Turn)
	hinted = state.Threads.WithPrefetch(hinted, message.Address.Partition())
	err = s.Txn.RunAndClaim(hinted, s.Inbox, func(u *txn.UnitOfWork, owner string) (*outbox.Claim, error) {
		if handled = state.IsHandled(u.Tx, message.Address.Turn); handled {
			lacksFiles = isLive && isQueuedWithoutFiles(u, message)
			return nil, nil
		}
		thread, isKnownThread := state.Threads.Get(u.Tx, message.Address.Partition())
		var d gate.Decision
		if d, handled = s.admitMessage(u, rules, m, &thread, scan); !handled {
			return nil, nil
		}
		message.IsAlert, message.JoinsThread = d.Alert, m.Thread != "" && m.Bot == "" && !isKnownThread
		return s.enqueueTurn(u, thread.Session, message, owner), nil
	})
	if lacksFiles && err == nil {
		return s.applyEdit(ctx, rules, m)
	}
	return handled, err
}

// admitMessage evaluates the gate with all that the store knows, and records the result, in thread too.
func (s *Service) admitMessage(u *txn.UnitOfWork, rules *config.Rules, m *slackio.Message, thread *state.Thread, scan *channelScan) (d gate.Decision, isAdmitted bool) {
	address, sender := state.AddressOf(m), m.From()
	sender.Engaged = rules.IsEngaged(*thread, m)
	d = evaluateGate(u.Tx, rules, sender)
	if d.Verdict == gate.Admit && scan.wasDroppedForNoMention(m) && !sender.Engaged && !d.Alert {
		d = gate.Decision{Reason: gate.ReasonNoMention}
	}
	if d.Verdict != gate.Admit {
		if sender.Bot != "" { // a scan must not admit it after its mute or rate limit has ended
			state.Handled.Set(u.Tx, address.Turn, true, dropRetention)
		}
		u.OnCommit(func() { s.countDrop(m, d.Reason, scan) })
		return d, false
	}
	thread.RecordMessage(u.Tx, m, rules.FindSession(u.Tx, address))
	u.RecordAdmission(txn.NewEntry(audit.Admit, address, audit.Data{Reason: string(d.Reason), Digest: state.Digest([]byte(m.Text))}))
	if rules.AckReaction != "" {
		s.sendAckReaction(u, address, m.TS, rules.AckReaction)
	}
	return d, true
}

// evaluateGate returns the gate's decision, with mutes and the rate limits on bots.
func evaluateGate(tx *sqlstore.Tx, rules *config.Rules, sender gate.Message) gate.Decision {
	if sender.Bot == "" {
		return rules.Admit(sender)
	}
	sender.Muted = state.IsMuted(tx, sender)
	traffic, _ := state.BotTraffic.Get(tx, sender.Channel)
	d := rules.Throttle(&traffic, sender, tx.Now())
	if d.Verdict == gate.Admit && !d.Alert {
		state.BotTraffic.Set(tx, sender.Channel, traffic, state.CatchUpWindow)
	}
	return d
}

// enqueueTurn adds an admitted message to the inbox, and returns the claim that owner got on its partition, if any.
func (s *Service) enqueueTurn(u *txn.UnitOfWork, session string, message state.InboxMessage, owner string) *outbox.Claim {
	item := outbox.Message{Lane: session, Key: message.Address.Turn, At: state.ParseSlackTS(message.TS)}
	if message.Interaction != nil {
		item.At = s.Slack.Now()
	}
	if message.IsAlert {
		var isAppended bool
		if item.Delay, isAppended = batchAlert(u, message); isAppended {
			return nil
		}
		message.HasBatch = item.Delay > 0
	}
	item.Body = state.Encode(message)
	claim := u.Inbox().Put(owner, item)
	if claim != nil && claim.Key == item.Key {
		u.RecordClaim(NewTurnEntry(claim, message))
		return claim
	}
	if claim != nil {
		// The claim is on an earlier message. The executor quarantines one that does not decode.
		if earlier, err := state.DecodeInboxMessage(claim.Body); err == nil {
			u.RecordClaim(NewTurnEntry(claim, earlier))
		}
	}
	if message.Sender.Bot == "" {
		if sessionOwner := u.Inbox().Owner(session); sessionOwner != "" && claim == nil {
			u.Signal(sessionOwner, state.Signal{Kind: state.SignalQueued, Key: session})
		}
		u.OnCommit(func() { s.queued.addMessage(message.Address, session) })
	}
	return claim
}

// sendPairingCode answers an unknown user's DM with a code that only the operator can redeem.
func (s *Service) sendPairingCode(ctx context.Context, m *slackio.Message) error {
	address := state.AddressOf(m)
	key := "pair/" + address.Turn
	isSent, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) bool { _, ok := tx.Queue(state.OutboxQueue).Get(key); return ok })
	if isSent || err != nil || s.Rules.IsStatic() {
		return err
	}
	code, err := gate.AccessFile(s.Rules.Path()).RequestPairing(m.User, m.Channel, time.Now())
	if err != nil {
		if !errors.Is(err, gate.ErrNoPairing) {
			s.Log.Error("cannot issue a pairing code", "error", err)
		}
		return nil
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		s.Delivery.Notify(u, address, key, "I do not know you yet. Ask whoever runs me to type this in their terminal:\n`postern access pair %s`", code)
		return nil
	})
}
