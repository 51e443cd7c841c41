package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// DefaultTTL is the default time after its last heartbeat at which an owner expires.
const DefaultTTL = 10 * time.Second

// An Owner is a process's registration in a [Store], renewed by a heartbeat. An expired Owner
// cannot be renewed: call [Join] again.
type Owner struct {
	id       string
	store    Store
	ctx      context.Context
	cancel   context.CancelCauseFunc
	deadline atomic.Pointer[time.Time]
	stopped  chan struct{}
}

// Join registers an owner and starts its heartbeat, which runs until [Owner.Leave]. A ttl of zero
// means [DefaultTTL]. It returns an error if [Store.Join] fails.
func Join(ctx context.Context, store Store, ttl time.Duration) (*Owner, error) {
	if ttl <= 0 {
		ttl = DefaultTTL
	}
	// The local deadline starts before each write and is shorter than the store's, so that this
	// process stops before another can take over.
	localTTL := ttl - ttl/10
	o := &Owner{id: rand.Text()[:16], store: store, stopped: make(chan struct{})}
	o.deadline.Store(new(time.Now().Add(localTTL)))
	if err := store.Join(ctx, o.id, ttl); err != nil {
		return nil, fmt.Errorf("join as a lease owner: %w", err)
	}
	o.ctx, o.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	go o.runHeartbeat(ttl, localTTL)
	return o, nil
}

func (o *Owner) runHeartbeat(ttl, localTTL time.Duration) {
	defer close(o.stopped)
	// A separate timer expires the owner even while a heartbeat call blocks.
	expiry := time.AfterFunc(time.Until(*o.deadline.Load()), func() { o.cancel(ErrStale) })
	defer expiry.Stop()
	tick := time.NewTicker(ttl / 5)
	defer tick.Stop()
	for {
		select {
		case <-o.ctx.Done():
			return
		case <-tick.C:
		}
		deadline := time.Now().Add(localTTL)
		switch err := o.store.Beat(o.ctx, o.id, ttl); {
		case err == nil:
			o.deadline.Store(&deadline)
			expiry.Reset(time.Until(deadline))
		case errors.Is(err, ErrStale):
			o.cancel(ErrStale)
		}
	}
}

// ID returns the owner's identifier in the store.
func (o *Owner) ID() string { return o.id }

// Context returns a context that is cancelled, with the cause [ErrStale], when the owner expires
// or leaves.
func (o *Owner) Context() context.Context { return o.ctx }

// Err returns [ErrStale] if the owner has expired or left, and otherwise nil. Call it immediately
// before a side effect that the store cannot fence: it reads the monotonic and wall clocks, so it
// is correct right after a suspend, before any timer has fired.
func (o *Owner) Err() error {
	now, deadline := time.Now(), *o.deadline.Load()
	if now.After(deadline) || now.Round(0).After(deadline.Round(0)) {
		o.cancel(ErrStale)
	}
	return context.Cause(o.ctx)
}

// Leave stops the heartbeat and frees the owner's leases.
func (o *Owner) Leave(ctx context.Context) error {
	o.cancel(ErrStale)
	<-o.stopped
	return o.store.Leave(ctx, o.id)
}
