package executor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	// steeredReaction marks a message that has joined the running turn.
	steeredReaction = "incoming_envelope"
	// maxSteeredMessages bounds a turn's checkpoint. Further messages are queued.
	maxSteeredMessages = 20
)

// A SteerFunc passes text to a running turn. After an error the message stays in the queue.
type SteerFunc = func(ctx context.Context, text string) error

// steering passes the requester's later messages to a run.
type steering struct {
	steer atomic.Pointer[SteerFunc]
	mu    sync.Mutex // held while a message is being passed
	count int        // of messages that were offered to the turn
}

// StartSteering passes the messages that wait behind the run, and later ones, to steer.
func (r *Run) StartSteering(steer SteerFunc) {
	r.steering.steer.Store(&steer)
	r.wakeSteering()
}

// StopSteering returns once no message is being passed, and none will be.
func (r *Run) StopSteering() {
	r.steering.steer.Store(nil)
	r.steering.mu.Lock()
	r.steering.mu.Unlock() //nolint:staticcheck // the lock is taken only to wait
}

func (r *Run) wakeSteering() {
	if r.steering.steer.Load() == nil {
		return
	}
	go func() {
		r.steering.mu.Lock()
		defer r.steering.mu.Unlock()
		for steer := r.steering.steer.Load(); steer != nil && r.ctx.Err() == nil && r.thread.executor.steerNextMessage(r, *steer); {
			steer = r.steering.steer.Load()
		}
	}()
}

// findSteerable returns the next message of the run's session, if it is plain text from the run's requester for the same agent.
func (e *Executor) findSteerable(tx *sqlstore.Tx, r *Run) (item outbox.Item, message state.InboxMessage, ok bool) {
	inbox := tx.Queue(state.InboxQueue)
	items := inbox.ListPartition(r.claim.Lane)
	i := slices.IndexFunc(items, func(item outbox.Item) bool { return item.State == outbox.Pending })
	if i < 0 || e.Routes.GetAgent(tx, r.claim.Lane, r.message.Address) != r.message.Address.Agent {
		return item, message, false
	}
	item, _ = inbox.Get(items[i].Key)
	message, err := state.DecodeInboxMessage(item.Body)
	isPlain := message.Text != "" && len(message.Files)+len(message.Quotes)+message.HiddenQuoteCount+message.PreviewCount == 0
	isNew := item.Note == "" && !message.Dispatched && !message.IsDeleted && message.TS > r.message.TS
	return item, message, err == nil && isPlain && isNew && message.Sender.Bot == "" && message.Sender.User == r.message.Sender.User && e.Rules.Cached().IsAdmitted(message.Sender)
}

// steerNextMessage reports whether it has passed a message to steer. The message is stored in the run's checkpoint before
// and leaves the queue after that, so that an interruption neither loses nor repeats it.
func (e *Executor) steerNextMessage(r *Run, steer SteerFunc) (isSteered bool) {
	var item outbox.Item
	var message state.InboxMessage
	isFound, err := state.View(r.ctx, e.Txn.DB, func(tx *sqlstore.Tx) (ok bool) { item, message, ok = e.findSteerable(tx, r); return ok })
	if !isFound || err != nil {
		return false
	}
	// This admits what was missed before the message, which the unit below then finds.
	if _, err := e.Ordering.HasEarlierMessage(r.ctx, &outbox.Claim{Item: item}, message, func() {}); err != nil {
		return false
	}
	message.Address.Agent = r.message.Address.Agent
	steered := state.SteeredMessage{Turn: item.Key, Text: message.Text}
	err = r.thread.Write(r.ctx, func(u *txn.UnitOfWork) error {
		next, _, ok := e.findSteerable(u.Tx, r)
		if isFound = ok && next.Key == item.Key && next.Revision == item.Revision && r.steering.count < maxSteeredMessages; !isFound {
			return nil
		}
		u.Record(txn.NewEntry(audit.Turn, message.Address, audit.Data{Digest: state.Digest([]byte(message.Text)), Key: r.ID(), Count: 1}))
		return r.updateCheckpoint(u, func(c *state.TurnCheckpoint) { c.Steered = append(c.Steered, steered) })
	})
	if !isFound || err != nil {
		return false
	}
	r.steering.count++
	isSteered = background.CallRecovering(e.Log, "steering", func() error { return steer(r.ctx, message.Text) }) == nil
	e.runUntilStored(r.ownerCtx, r.claim, func(u *txn.UnitOfWork) error {
		if current, _ := u.Inbox().Get(item.Key); isSteered && current.Revision == item.Revision {
			e.dropSteered(u, r, message.Address)
			e.Delivery.Send(u, state.KindNotice, message.Address, "steered/"+item.Key, slackio.Part{Reaction: steeredReaction, Target: message.TS})
			return nil
		}
		return r.updateCheckpoint(u, func(c *state.TurnCheckpoint) {
			c.Steered = slices.DeleteFunc(c.Steered, func(m state.SteeredMessage) bool { return m == steered })
		})
	})
	return isSteered
}

// dropSteered ends the turn of a message that has joined r.
func (e *Executor) dropSteered(u *txn.UnitOfWork, r *Run, steered state.Address) {
	if u.Inbox().Drop(steered.Turn) == nil {
		u.Record(txn.NewEntry(audit.TurnEnd, steered, audit.Data{Outcome: "joined the running turn", Key: r.ID()}))
	}
}

// restoreSteered appends the messages that joined earlier runs to r's text. An interruption may have left the last one in the queue.
func (e *Executor) restoreSteered(ctx context.Context, r *Run) {
	if len(r.checkpoint.Steered) == 0 {
		return
	}
	r.steering.count = len(r.checkpoint.Steered)
	address := r.message.Address
	for _, steered := range r.checkpoint.Steered {
		r.message.Text, address.Turn = r.message.Text+"\n\n"+steered.Text, steered.Turn
	}
	e.runUntilStored(ctx, r.claim, func(u *txn.UnitOfWork) error { e.dropSteered(u, r, address); return nil })
}
