package executor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

// A Run is one attempt at a turn. It implements approvals.Turn.
type Run struct {
	claim      *outbox.Claim
	message    state.InboxMessage
	thread     *Thread
	ctx        context.Context
	cancel     context.CancelCauseFunc
	startedAt  time.Time
	isRetry    bool
	isSwitched bool
	// isTakenOver means that the previous claim's process died, even if that was before it called the agent.
	isTakenOver, isMarkedUndispatched bool
	ownerCtx                          context.Context // ends with the process's lease
	steering                          steering
	preparationCount                  int // see state.UndispatchedClaim
	// checkpoint is as earlier runs left it. This run's changes are in the store.
	checkpoint state.TurnCheckpoint
	// unsafeActions were allowed earlier, and need approval to be repeated.
	unsafeActions []state.AuthorizedAction

	title           string // the start of the message, redacted
	hasBusyReaction bool   // only ShowActivity uses it
	notices         noticeCoalescer

	// servingOwner is set while the agent is called. Whoever clears it ends the run.
	servingOwner   atomic.Pointer[lease.Owner]
	cancelledTicks int // only EnforceTurnTimeouts uses it

	mayHaveSideEffects atomic.Bool
	isAnswerStored     atomic.Bool
	waitCount          atomic.Int32 // open waits for a person
	activeTicks        atomic.Int64 // outside those waits
	lastReplyAt        atomic.Int64 // in Unix microseconds
	needsCleanup       atomic.Bool  // it has shown a reaction or a card

	mu         sync.Mutex
	authorized state.TurnCheckpoint // checkpoint with the actions that this run has committed
	replyCount int
	fileCounts map[string]int // by content id
	streams    []io.Closer
}

type runContextKey struct{}

func (e *Executor) newRun(ctx context.Context, claim *outbox.Claim) (*Run, error) {
	message, messageErr := state.DecodeInboxMessage(claim.Body)
	checkpoint, checkpointErr := state.DecodeTurnCheckpoint(claim.Note)
	if err := errors.Join(messageErr, checkpointErr); err != nil {
		return nil, err
	}
	claim.Body = nil // message replaces it
	isTakenOver, preparationCount := claim.CutOff, 0
	if earlier := checkpoint.Undispatched; isTakenOver && earlier != nil {
		claim.CutOff, claim.Attempts, preparationCount = earlier.IsInterrupted, earlier.Attempts, earlier.PreparationCount
	}
	r := &Run{claim: claim, isTakenOver: isTakenOver, message: message, checkpoint: checkpoint, authorized: checkpoint, startedAt: time.Now(), ownerCtx: ctx,
		preparationCount: preparationCount, isRetry: claim.CutOff || claim.Attempts > 1 || preparationCount > 0 || message.Dispatched || checkpoint.RunCount > 0}
	if e.Slack.HasAgentView() {
		r.title = e.Txn.Journal.Sanitize(message.Text)
	}
	r.mayHaveSideEffects.Store(checkpoint.HasSideEffects)
	r.ctx, r.cancel = context.WithCancelCause(context.WithValue(ctx, runContextKey{}, r))
	r.thread = &Thread{executor: e, address: message.Address, sender: message.Sender, session: claim.Lane, run: r}
	return r, nil
}

// ThreadFromContext returns the thread of this executor's turn that ctx derives from, or nil.
func (e *Executor) ThreadFromContext(ctx context.Context) *Thread {
	if r, ok := ctx.Value(runContextKey{}).(*Run); ok && r.thread.executor == e {
		return r.thread
	}
	return nil
}

// ID returns the turn's key in the inbox.
func (r *Run) ID() string { return r.claim.Key }

// Message returns the message that the turn answers.
func (r *Run) Message() state.InboxMessage { return r.message }

// Thread returns the turn's thread.
func (r *Run) Thread() *Thread { return r.thread }

// Context ends when the turn must stop, or has ended.
func (r *Run) Context() context.Context { return r.ctx }

// StartedAt returns when this run began.
func (r *Run) StartedAt() time.Time { return r.startedAt }

// IsRetry reports whether the agent may have received the message before.
func (r *Run) IsRetry() bool { return r.isRetry }

// wasInterrupted reports whether the last run that reached the agent was interrupted before it stored a result.
func (r *Run) wasInterrupted() bool { return r.claim.CutOff || r.checkpoint.WasInterrupted }

// HasSideEffects reports whether any run on the message was allowed an action that is unsafe to repeat.
func (r *Run) HasSideEffects() bool {
	return r.mayHaveSideEffects.Load() || len(r.message.AuthorizedActions) > 0
}

// HasReplied reports whether this run has started a text reply.
func (r *Run) HasReplied() bool { return r.lastReplyAt.Load() != 0 }

// IsWaiting reports whether the turn waits for a person.
func (r *Run) IsWaiting() bool { return r.waitCount.Load() > 0 }

// BeginWait stops the turn's timeout, and frees its concurrency slot, until endWait is called.
func (r *Run) BeginWait() (endWait func()) {
	r.needsCleanup.Store(true)
	if r.waitCount.Add(1) == 1 {
		r.thread.executor.Slots.YieldSlot()
	}
	return func() {
		if r.waitCount.Add(-1) == 0 {
			r.thread.executor.Slots.ReclaimSlot()
		}
	}
}

// ListPriorActions returns the summaries of what earlier runs were allowed to do.
func (r *Run) ListPriorActions() (summaries []string) {
	for _, action := range slices.Concat(r.message.AuthorizedActions, r.checkpoint.AuthorizedActions) {
		summaries = append(summaries, action.Summary)
	}
	return summaries
}

// MayRepeat implements approvals.Turn.
func (r *Run) MayRepeat(fingerprint string) bool {
	return len(r.unsafeActions) >= state.MaxAuthorizedActions ||
		slices.ContainsFunc(r.unsafeActions, func(a state.AuthorizedAction) bool { return a.Fingerprint == fingerprint })
}

// MarkSideEffect implements approvals.Turn. It writes only if the checkpoint
// changes, so that most decisions sync the journal alone.
func (r *Run) MarkSideEffect(u *txn.UnitOfWork, action state.AuthorizedAction) error {
	if action.IsSafeToRerun {
		return nil
	}
	r.mayHaveSideEffects.Store(true) // before the commit, so that a concurrent shutdown quarantines the turn
	r.mu.Lock()
	known := r.authorized
	r.mu.Unlock()
	if !known.AddAction(action) {
		return nil
	}
	u.OnCommit(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.authorized.AddAction(action)
	})
	return r.updateCheckpoint(u, func(c *state.TurnCheckpoint) { c.AddAction(action) })
}

// updateCheckpoint changes the stored checkpoint, which concurrent units of the run also change.
func (r *Run) updateCheckpoint(u *txn.UnitOfWork, update func(*state.TurnCheckpoint)) error {
	item, _ := u.Inbox().Get(r.ID())
	checkpoint, err := state.DecodeTurnCheckpoint(item.Note)
	if err != nil {
		return err
	}
	update(&checkpoint)
	return u.Inbox().Save(r.claim, string(state.Encode(checkpoint)))
}

// SourceMessage implements approvals.Turn.
func (r *Run) SourceMessage() state.InboxMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	message := r.message
	message.AuthorizedActions = slices.Concat(message.AuthorizedActions, r.authorized.AuthorizedActions)
	message.Dispatched, message.HasBatch = false, false
	return message
}

// IsSwitched reports whether another agent served the session's previous turn.
func (r *Run) IsSwitched() bool { return r.isSwitched }

// MarkAnswered stores, with the reply that u sends, that the run's answer is whole. The turn is then
// neither run again nor quarantined after an interruption. It does nothing for a nil Run.
func (r *Run) MarkAnswered(u *txn.UnitOfWork) error {
	if r == nil {
		return nil
	}
	u.OnCommit(func() { r.isAnswerStored.Store(true) })
	return r.updateCheckpoint(u, func(c *state.TurnCheckpoint) { c.AnsweredRevision = r.claim.Revision })
}

// A finalCloser is a reply that can complete the run's answer.
type finalCloser interface{ CloseFinal() error }

// CloseAtEnd closes stream when the agent returns. Its error then fails the turn.
func (r *Run) CloseAtEnd(stream io.Closer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams = append(r.streams, stream)
}

func (r *Run) closeStreams(isAnswered bool) (firstErr error) {
	r.mu.Lock()
	streams := r.streams
	r.streams = nil
	r.mu.Unlock()
	lastReply := -1
	for i, stream := range streams {
		if _, isReply := stream.(finalCloser); isReply {
			lastReply = i
		}
	}
	for i, stream := range streams {
		if i == lastReply && isAnswered && firstErr == nil {
			firstErr = stream.(finalCloser).CloseFinal()
		}
		firstErr = cmp.Or(firstErr, stream.Close())
	}
	return firstErr
}

func (r *Run) getReplyKey(index int) string {
	return state.ReplyKey(r.ID(), r.checkpoint.KeyGeneration, index)
}
