package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// ErrUnknownThread means that no message of a thread was admitted, or that its conversation is no longer allowed.
var ErrUnknownThread = errors.New("no admitted message came from that thread; reply where a message came from")

var errOwnedByPeer = fmt.Errorf("another process has taken it over: %w", ErrUnknownThread)

// A Thread is the agent's fenced access to one conversation, during a turn or
// after it. It implements approvals.Thread and questions.Thread.
type Thread struct {
	executor *Executor
	address  state.Address
	sender   gate.Message
	session  string
	run      *Run // nil unless the thread came with a turn
	// currentSender replaces sender once a job's run has looked up its user.
	currentSender atomic.Pointer[gate.Message]

	mu            sync.Mutex
	redactedNames []string
}

// OpenThread returns a thread that belongs to no turn, for the agent that now serves session.
func (e *Executor) OpenThread(ctx context.Context, address state.Address, sender gate.Message, session string) (_ *Thread, err error) {
	if e.Routes.GetTable() != nil {
		address.Agent, err = state.View(ctx, e.Txn.DB, func(tx *sqlstore.Tx) string { return e.Routes.GetAgent(tx, session, address) })
	}
	return &Thread{executor: e, address: address, sender: sender, session: session}, err
}

// FindThread returns the thread that holds the message at ts, or ErrUnknownThread.
// While a turn runs there in this process, it is that turn's thread.
func (e *Executor) FindThread(ctx context.Context, channel, ts string) (*Thread, error) {
	if ts != "" && !state.IsSlackTS(ts) && !state.IsPlaceholderRoot(ts) {
		return nil, fmt.Errorf("invalid message ts %q: %w", ts, ErrUnknownThread)
	}
	var stored state.Thread
	var found, isKnownChannel bool
	loadThread := func(ts string) error {
		return e.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error {
			partition := state.Address{Channel: channel, Root: ts}.Partition()
			if state.IsPlaceholderRoot(ts) {
				deferred, exists := state.DeferredThreads.Get(tx, partition)
				stored, found = deferred.Thread, exists
				return nil
			}
			if stored, found = state.Threads.Get(tx, partition); found {
				return nil
			}
			if item, ok := tx.Queue(state.InboxQueue).Get(state.TurnID(channel, ts)); ok {
				stored, found = state.Threads.Get(tx, state.ParsePartition(item.Lane).Partition())
			}
			isKnownChannel = found || len(state.Threads.List(tx, channel+":")) > 0
			return nil
		})
	}
	err := loadThread(ts)
	if err == nil && !found && isKnownChannel && ts != "" {
		if m, lookupErr := e.Slack.Lookup(ctx, channel, ts, ts); lookupErr == nil {
			err = loadThread(m.Thread)
		}
	}
	if err != nil {
		return nil, err
	}
	if !found || !e.Rules.Current().IsAdmitted(stored.Sender) {
		return nil, ErrUnknownThread
	}
	for _, r := range e.ListRuns() {
		if r.thread.address.Partition() == stored.Partition() && r.ctx.Err() == nil {
			return r.thread, nil
		}
	}
	return e.OpenThread(ctx, stored.Address, stored.Sender, stored.Session)
}

// Address returns where the thread's messages go.
func (t *Thread) Address() state.Address { return t.address }

// Sender returns the sender on whose behalf the agent acts.
func (t *Thread) Sender() gate.Message { return *cmp.Or(t.currentSender.Load(), &t.sender) }

// Session returns the thread's partition key in the inbox.
func (t *Thread) Session() string { return t.session }

// GetAgentSession returns the key of the session that the thread's agent has here. No two agents share one.
func (t *Thread) GetAgentSession() string {
	return t.session + t.executor.Routes.GetScope(t.address.Agent)
}

// IsSourceMessage reports whether ts is the message of the thread's turn.
func (t *Thread) IsSourceMessage(ts string) bool { return t.run != nil && t.run.message.TS == ts }

// ActiveRun returns the thread's run until that has ended, and then nil.
func (t *Thread) ActiveRun() *Run {
	if t.run == nil || errors.Is(context.Cause(t.run.ctx), errTurnEnded) {
		return nil
	}
	return t.run
}

// ActiveTurn implements approvals.Thread.
func (t *Thread) ActiveTurn() approvals.Turn {
	if r := t.ActiveRun(); r != nil {
		return r
	}
	return nil
}

// BeginWait implements questions.Thread.
func (t *Thread) BeginWait() (endWait func()) {
	if r := t.ActiveRun(); r != nil {
		return r.BeginWait()
	}
	return func() {}
}

// CheckUsable reloads the rules, and returns why the agent may no longer act in the thread, or nil.
func (t *Thread) CheckUsable() error { return t.checkUsableUnder(t.executor.Rules.Current()) }

func (t *Thread) checkUsableUnder(rules *config.Rules) error {
	if r := t.ActiveRun(); r != nil && r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	if !rules.IsAdmitted(t.Sender()) {
		return ErrUnknownThread
	}
	return nil
}

// checkFence rejects the writes of a turn that has lost its lease or whose
// message has changed, and later writes in a thread that another process owns.
func (t *Thread) checkFence(u *txn.UnitOfWork) error {
	r := t.ActiveRun()
	if r == nil {
		if owner := u.Inbox().Owner(t.session); owner != "" && owner != t.executor.Txn.OwnerID() {
			return errOwnedByPeer
		}
		return nil
	}
	if err := u.CheckLease(r.claim.Lease); err != nil {
		return err
	}
	if item, _ := u.Inbox().Get(r.ID()); item.Revision != r.claim.Revision {
		return ErrEdited
	}
	return nil
}

// Write commits a unit of work on the agent's behalf, unless the agent may no longer act in the thread.
func (t *Thread) Write(ctx context.Context, fn func(*txn.UnitOfWork) error) error {
	if err := t.checkUsableUnder(t.executor.Rules.Cached()); err != nil {
		return err
	}
	return t.WriteEvenIfCancelled(ctx, fn)
}

// WriteEvenIfCancelled is Write for the cleanup that a cancelled turn may still do.
func (t *Thread) WriteEvenIfCancelled(ctx context.Context, fn func(*txn.UnitOfWork) error) error {
	return t.executor.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if err := t.checkFence(u); err != nil {
			return err
		}
		return fn(u)
	})
}

// NextReplyKey returns the key of the thread's next text message.
func (t *Thread) NextReplyKey() string {
	r := t.ActiveRun()
	if r == nil {
		return state.NewDetachedReplyKey()
	}
	r.lastReplyAt.Store(time.Now().UnixMicro())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replyCount++
	return r.getReplyKey(r.replyCount - 1)
}

// NextFileKey returns the key of the thread's next upload.
func (t *Thread) NextFileKey(file slackio.Upload) string {
	r := t.ActiveRun()
	if r == nil {
		return state.NewDetachedFileKey()
	}
	contentID := state.Digest([]byte(file.Name + "/" + state.Digest(file.Data)))[:20]
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fileCounts == nil {
		r.fileCounts = map[string]int{}
	}
	r.fileCounts[contentID]++
	return state.FileKey(r.ID(), contentID, r.fileCounts[contentID])
}

// AddRedactedNames records that secrets were redacted from the thread's replies.
func (t *Thread) AddRedactedNames(names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.redactedNames = slices.Compact(slices.Sorted(slices.Values(append(t.redactedNames, names...))))
}

// RedactedNames returns the sorted names that AddRedactedNames recorded.
func (t *Thread) RedactedNames() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.redactedNames)
}

// ScheduleFollowUp replaces the thread's scheduled turn by one with goal as its text.
func (t *Thread) ScheduleFollowUp(ctx context.Context, delay time.Duration, goal string) error {
	message := state.InboxMessage{Address: t.address, Sender: t.Sender(), Text: goal}
	message.Address.Turn = state.NewUniqueKey(t.address.Channel + ":follow-up")
	return t.Write(ctx, func(u *txn.UnitOfWork) error {
		conversation, isOpen := state.ResolveRoot(u.Tx, t.address)
		if !isOpen {
			conversation = t.address
		}
		stored, _ := state.Threads.Get(u.Tx, conversation.Partition())
		stored.CancelFollowUp(u.Tx)
		stored.FollowUpTurn = message.Address.Turn
		state.Threads.Set(u.Tx, conversation.Partition(), stored, state.ThreadRetention)
		u.Inbox().Put("", outbox.Message{Lane: t.session, Key: message.Address.Turn, Body: state.Encode(message), Delay: delay})
		u.OnCommit(t.executor.WakeInbox)
		return nil
	})
}

// SetValue stores value with the session. An empty value deletes it.
func (t *Thread) SetValue(ctx context.Context, key, value string) error {
	return t.WriteEvenIfCancelled(ctx, func(u *txn.UnitOfWork) error {
		if value == "" {
			state.SessionValues.Delete(u.Tx, t.GetAgentSession()+"/"+key)
		} else {
			state.SessionValues.Set(u.Tx, t.GetAgentSession()+"/"+key, value, state.ThreadRetention)
		}
		return nil
	})
}

// GetValue returns what SetValue stored, or "".
func (t *Thread) GetValue(ctx context.Context, key string) (string, error) {
	value, _, err := state.Load(ctx, t.executor.Txn.DB, state.SessionValues, t.GetAgentSession()+"/"+key)
	return value, err
}
