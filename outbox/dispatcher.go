package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/postern/postern/lease"
)

const (
	maxBackoff    = 5 * time.Minute
	pauseDuration = 15 * time.Second
	// rewriteDelay is how long after an update with an unknown outcome the message is written
	// again, in case that update is applied late and overwrites a newer one.
	rewriteDelay = time.Minute
)

// The defaults of [Options].
const (
	DefaultReconcileDelay = 5 * time.Second
	DefaultTimeout        = time.Minute
)

// Options configures a [Courier]. The zero value selects the defaults.
type Options struct {
	// BeforeSend, if not nil, is called before each attempt. An error cancels the attempt: the
	// message becomes dead if the error is from [Permanent], and is otherwise retried.
	BeforeSend func(ctx context.Context, c *Claim) error
	// Finished, if not nil, is called after each outcome is stored.
	Finished func(c *Claim, stored Item)
	// Duplicate, if not nil, is called with the receipt of a late second copy, so that the caller
	// can delete it.
	Duplicate func(stored Item, receipt string)

	// ReconcileDelay is how long after a lost response a message that Find does not return is
	// considered not sent. Zero means [DefaultReconcileDelay].
	ReconcileDelay time.Duration
	// Timeout is the maximum duration of one attempt. Zero means [DefaultTimeout]. An attempt is
	// also cancelled when its lease is lost.
	Timeout time.Duration
	Limit   int          // maximum concurrent sends; zero means DefaultLimit
	Logger  *slog.Logger // nil means slog.Default()
}

// A Courier dispatches the messages of a queue to a [Sender]. It is safe for concurrent use.
type Courier struct {
	worker Worker
	sender Sender
	opts   Options
	echoes echoCache

	mu       sync.Mutex
	paused   error
	resumeAt time.Time
}

// NewCourier returns a Courier, which sends nothing until [Courier.Run] is called.
func NewCourier(store WorkerStore, sender Sender, opts Options) *Courier {
	opts.ReconcileDelay = cmp.Or(opts.ReconcileDelay, DefaultReconcileDelay)
	opts.Timeout = cmp.Or(opts.Timeout, DefaultTimeout)
	c := &Courier{sender: sender, opts: opts}
	c.worker = Worker{Store: store, Handle: c.handleClaim, Finished: c.onFinished, Limit: opts.Limit, Logger: opts.Logger}
	return c
}

// Run delivers messages until ctx is done or owner expires, and returns after the running attempts
// have ended.
func (c *Courier) Run(ctx context.Context, owner *lease.Owner) { c.worker.Run(ctx, owner) }

// Put stores messages and returns once they are durable. Any Courier on the same store may deliver
// them. After an error, none is stored.
func (c *Courier) Put(ctx context.Context, messages ...Message) error {
	for _, m := range messages {
		if m.Lane != messages[0].Lane || m.Delay > 0 {
			defer c.Wake()
			break
		}
	}
	return c.EnqueueAndClaim(func(owner string) (*Claim, error) { return c.worker.Store.Put(ctx, owner, messages...) })
}

// EnqueueAndClaim is Put for a caller that has its own transaction. See [Worker.EnqueueAndClaim].
func (c *Courier) EnqueueAndClaim(put func(owner string) (*Claim, error)) error {
	return c.worker.EnqueueAndClaim(put)
}

// Wake triggers an immediate poll of the queue.
func (c *Courier) Wake() { c.worker.Wake() }

// Paused returns the error that paused the queue, or nil.
func (c *Courier) Paused() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paused
}

func (c *Courier) handleClaim(ctx context.Context, owner *lease.Owner, claim *Claim) Outcome {
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	d := &Delivery{Key: claim.Key, Body: claim.Body, Receipt: claim.Receipt, Note: claim.Note, Tried: claim.Tried,
		Save: func(ctx context.Context, note string) error { return c.worker.Store.Save(ctx, claim, note) }}
	if wait, cause := c.getPause(); cause != nil {
		return Outcome{State: Pending, Reason: cause.Error(), Tried: d.Tried, After: max(wait, c.opts.ReconcileDelay), Free: true}
	}
	if d.Receipt == "" && !d.Tried.IsZero() {
		if o, reconciled := c.reconcileDelivery(ctx, claim, d); !reconciled {
			return o
		}
	}
	if d.Receipt != "" && claim.Revision == 1 {
		return Outcome{State: Done, Receipt: d.Receipt}
	}
	return c.sendMessage(ctx, owner, claim, d)
}

// reconcileDelivery determines whether an attempt with an unknown outcome created the message.
func (c *Courier) reconcileDelivery(ctx context.Context, claim *Claim, d *Delivery) (o Outcome, reconciled bool) {
	receipt, err := c.sender.Find(ctx, d)
	if sendErr, ok := errors.AsType[*SendError](err); ok && (sendErr.Paused || sendErr.After > 0) {
		o = c.handleSendError(claim, d, sendErr)
		o.After = max(o.After, c.opts.ReconcileDelay)
		return o, false
	}
	switch {
	case err != nil:
		return Outcome{State: Uncertain, Reason: err.Error(), Tried: d.Tried, After: c.opts.ReconcileDelay + computeBackoff(claim.Attempts)}, false
	case receipt == "" && claim.CutOff:
		// The end of the interrupted attempt was not observed, so the delay starts now.
		return Outcome{State: Pending, Reason: "interrupted while sending", Tried: d.Tried, After: c.opts.ReconcileDelay}, false
	case receipt == "":
		d.Tried = time.Time{}
	}
	d.Receipt = receipt
	return Outcome{}, true
}

func (c *Courier) sendMessage(ctx context.Context, owner *lease.Owner, claim *Claim, d *Delivery) Outcome {
	err := c.checkBeforeSend(ctx, owner, claim)
	var receipt string
	if err == nil {
		if d.Receipt == "" {
			c.echoes.beginSend(d.Key)
		}
		receipt, err = c.sender.Send(ctx, d)
		if echo := c.echoes.endSend(d.Key, receipt); echo != "" {
			if err != nil {
				// The echo may belong to an earlier body, so the store must compare revisions.
				return Outcome{State: Pending, Receipt: echo}
			}
			if echo != receipt && c.opts.Duplicate != nil {
				c.opts.Duplicate(claim.Item, echo)
			}
		}
	}
	if sendErr, ok := errors.AsType[*SendError](err); ok {
		return c.handleSendError(claim, d, sendErr)
	}
	if err != nil {
		after := computeBackoff(claim.Attempts)
		if d.Receipt == "" {
			after = max(after, c.opts.ReconcileDelay)
		}
		return Outcome{State: Pending, Receipt: d.Receipt, Reason: err.Error(), Tried: cmp.Or(d.Tried, claim.Changed), After: after}
	}
	c.setPause(nil)
	if claim.Receipt != "" && !d.Tried.IsZero() {
		return Outcome{State: Pending, Reason: "delivered; to be written once more", After: rewriteDelay, Behind: true}
	}
	return Outcome{State: Done, Receipt: cmp.Or(d.Receipt, receipt)}
}

func (c *Courier) checkBeforeSend(ctx context.Context, owner *lease.Owner, claim *Claim) error {
	var err error
	if c.opts.BeforeSend != nil {
		err = c.opts.BeforeSend(ctx, claim)
	}
	if err == nil {
		err = owner.Err()
	}
	if err == nil || errors.As(err, new(*SendError)) {
		return err
	}
	return RetryAfter(err, 0)
}

func (c *Courier) handleSendError(claim *Claim, d *Delivery, sendErr *SendError) Outcome {
	o := Outcome{State: Pending, Receipt: d.Receipt, Reason: sendErr.Error(), Tried: d.Tried}
	switch {
	case sendErr.Permanent:
		o.State = Dead
	case sendErr.Paused:
		c.setPause(sendErr.Err)
		o.After, o.Free = pauseDuration, true
	case sendErr.After > 0:
		o.After, o.Free = sendErr.After, true
	default:
		o.After = computeBackoff(claim.Attempts)
	}
	return o
}

func (c *Courier) onFinished(claim *Claim, o Outcome, stored Item) {
	if o.Receipt != "" && o.Receipt != stored.Receipt && c.opts.Duplicate != nil {
		c.opts.Duplicate(stored, o.Receipt)
	}
	if c.opts.Finished != nil {
		c.opts.Finished(claim, stored)
	}
}

func (c *Courier) getPause() (time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if wait := time.Until(c.resumeAt); c.paused != nil && wait > 0 {
		return wait, c.paused
	}
	return 0, nil
}

func (c *Courier) setPause(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paused = cause; cause != nil {
		c.resumeAt = time.Now().Add(pauseDuration)
	}
}

// computeBackoff doubles from half a second, and subtracts a random jitter of up to half.
func computeBackoff(attempt int) time.Duration {
	d := min(time.Second/4<<min(attempt, 20), maxBackoff)
	return d - rand.N(d/2)
}
