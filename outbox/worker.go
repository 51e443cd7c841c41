package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/postern/postern/lease"
)

// pollInterval is the maximum time between polls when Wake is not called.
const pollInterval = time.Second

// DefaultLimit is the default of [Worker.Limit] and [Options.Limit].
const DefaultLimit = 64

// A Worker handles the items of a queue: partitions concurrently, each partition in order. Store
// and Handle are required. Set the fields before the first method call.
type Worker struct {
	Store WorkerStore
	// Handle processes one claim. ctx is cancelled when the owner expires.
	Handle func(ctx context.Context, owner *lease.Owner, c *Claim) Outcome
	// Finished, if set, is called with each outcome once it is stored.
	Finished func(c *Claim, o Outcome, stored Item)
	Limit    int          // maximum concurrent partitions; zero means DefaultLimit
	Logger   *slog.Logger // nil means slog.Default()

	once    sync.Once
	wake    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	owner   *lease.Owner // nil unless Run is taking work
	busy    int
	backlog bool // the last poll left partitions that are due
}

func (w *Worker) init() {
	w.once.Do(func() {
		w.wake = make(chan struct{}, 1)
		w.Limit = cmp.Or(w.Limit, DefaultLimit)
		w.Logger = cmp.Or(w.Logger, slog.Default())
	})
}

// Wake makes Run poll the queue immediately.
func (w *Worker) Wake() {
	w.init()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Run claims items until ctx is done or owner expires, and returns after the running handlers have
// finished. It may then be called again.
func (w *Worker) Run(ctx context.Context, owner *lease.Owner) {
	w.init()
	w.setOwner(owner)
	defer w.running.Wait()
	defer w.setOwner(nil)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-owner.Context().Done():
			return
		case <-w.wake:
		case <-timer.C:
		}
		timer.Reset(w.claimItems(owner))
	}
}

func (w *Worker) setOwner(owner *lease.Owner) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owner, w.backlog = owner, true
}

// claimItems claims items for the free slots, and returns the delay until the next poll.
func (w *Worker) claimItems(owner *lease.Owner) time.Duration {
	w.mu.Lock()
	free, hasBacklog := max(w.Limit-w.busy, 0), w.backlog
	if !hasBacklog {
		// Without a slot, EnqueueAndClaim would cause another poll, and so on while the load lasts.
		free -= free / 2
	}
	w.busy += free
	w.mu.Unlock()
	if free == 0 && hasBacklog {
		return pollInterval
	}
	claims, wait, err := w.Store.Claim(owner.Context(), owner.ID(), free)
	w.mu.Lock()
	w.busy -= free - len(claims)
	w.backlog = len(claims) == free && wait <= 0
	w.mu.Unlock()
	if err != nil {
		w.logError(owner, "cannot claim items from the queue", err)
		return pollInterval
	}
	w.running.Add(len(claims))
	for _, c := range claims {
		go w.processPartition(owner, c)
	}
	return min(wait, pollInterval)
}

// EnqueueAndClaim stores and claims work in one commit. It calls put, which stores messages as
// [Store.Put] does, with the owner's ID if a slot is free and otherwise with "", and returns the
// error of put. A claim that put returns is handled even if put also returns an error.
func (w *Worker) EnqueueAndClaim(put func(owner string) (*Claim, error)) error {
	w.init()
	w.mu.Lock()
	owner := w.owner
	if owner == nil || w.backlog || w.busy >= w.Limit {
		w.mu.Unlock()
		defer w.Wake()
		_, err := put("")
		return err
	}
	w.busy++
	w.running.Add(1)
	w.mu.Unlock()

	c, err := put(owner.ID())
	if c == nil {
		w.releaseSlot()
		w.running.Done()
		return err
	}
	c.ClaimedOnEnqueue = err == nil
	go w.processPartition(owner, c)
	return err
}

// YieldSlot stops counting one running handler against Limit, while it waits. Call [Worker.ReclaimSlot] once afterwards.
func (w *Worker) YieldSlot() { w.releaseSlot() }

// ReclaimSlot counts a handler against Limit again. It does not block: above Limit, no further partition is claimed.
func (w *Worker) ReclaimSlot() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.busy++
}

func (w *Worker) releaseSlot() {
	w.mu.Lock()
	w.busy--
	backlog := w.backlog
	w.mu.Unlock()
	if backlog {
		w.Wake()
	}
}

// processPartition handles c, which may be nil, and the claims that follow it.
func (w *Worker) processPartition(owner *lease.Owner, c *Claim) {
	for c != nil {
		o := w.Handle(owner.Context(), owner, c)
		if o.IsDetached {
			return
		}
		c = w.finishClaim(owner, c, o)
	}
	w.running.Done()
}

// Complete stores the outcome of a claim whose Handle is blocked, and continues with its partition.
// That call of Handle must return an Outcome with IsDetached, if it ever returns.
func (w *Worker) Complete(owner *lease.Owner, c *Claim, o Outcome) {
	w.processPartition(owner, w.finishClaim(owner, c, o))
}

// finishClaim stores o. It returns the partition's next claim, or releases the slot and returns nil.
func (w *Worker) finishClaim(owner *lease.Owner, c *Claim, o Outcome) *Claim {
	if o.IsStored {
		w.releaseSlot()
		w.Wake()
		return nil
	}
	w.mu.Lock()
	o.Next = w.owner == owner && !w.backlog // otherwise this partition queues behind the others
	w.mu.Unlock()
	if !o.Next {
		w.releaseSlot() // so that the slot's next claim shares this outcome's commit
	}
	stored, next, ok := w.storeOutcome(owner, c, o)
	if ok && w.Finished != nil {
		w.Finished(c, o, stored)
	}
	if next == nil && o.Next {
		w.releaseSlot()
	}
	if ok && next == nil && (!o.Next || stored.State != Done) {
		w.Wake()
	}
	return next
}

// storeOutcome retries Finish until it succeeds or the owner expires, since no other owner can
// acquire the partition before then.
func (w *Worker) storeOutcome(owner *lease.Owner, c *Claim, o Outcome) (stored Item, next *Claim, ok bool) {
	for attempt := 1; ; attempt++ {
		stored, next, err := w.Store.Finish(owner.Context(), c, o)
		if err == nil || errors.Is(err, lease.ErrStale) {
			return stored, next, err == nil
		}
		w.logError(owner, "cannot store an outcome; trying again", err)
		select {
		case <-owner.Context().Done():
			return Item{}, nil, false
		case <-time.After(min(time.Duration(attempt)*50*time.Millisecond, pollInterval)):
		}
	}
}

func (w *Worker) logError(owner *lease.Owner, message string, err error) {
	if owner.Err() == nil && !errors.Is(err, lease.ErrStale) {
		w.Logger.Error(message, "error", err)
	}
}
