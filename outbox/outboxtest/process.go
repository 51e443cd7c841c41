package outboxtest

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

// A process is one Courier with its own fault-injecting store and sender.
type process struct {
	outbox.Store
	service *service
	courier *outbox.Courier
	stop    func()

	crashed        atomic.Bool  // nothing it does has any effect
	dropHeartbeats atomic.Bool  // its heartbeats are lost
	failWrites     atomic.Int32 // this many writes fail
}

func (p *process) checkWriteFault() error {
	if p.crashed.Load() {
		return errFault
	}
	if n := p.failWrites.Load(); n > 0 && p.failWrites.CompareAndSwap(n, n-1) {
		return errFault
	}
	return nil
}

func (p *process) Put(ctx context.Context, owner string, messages ...outbox.Message) (*outbox.Claim, error) {
	if err := p.checkWriteFault(); err != nil {
		return nil, err
	}
	return p.Store.Put(ctx, owner, messages...)
}

func (p *process) Claim(ctx context.Context, owner string, n int) ([]*outbox.Claim, time.Duration, error) {
	if err := p.checkWriteFault(); err != nil {
		return nil, 0, err
	}
	return p.Store.Claim(ctx, owner, n)
}

func (p *process) Finish(ctx context.Context, c *outbox.Claim, o outbox.Outcome) (outbox.Item, *outbox.Claim, error) {
	if err := p.checkWriteFault(); err != nil {
		return outbox.Item{}, nil, err
	}
	return p.Store.Finish(ctx, c, o)
}

func (p *process) Confirm(ctx context.Context, key, receipt string) (outbox.Item, error) {
	if err := p.checkWriteFault(); err != nil {
		return outbox.Item{}, err
	}
	return p.Store.Confirm(ctx, key, receipt)
}

func (p *process) Send(ctx context.Context, d *outbox.Delivery) (string, error) {
	if p.crashed.Load() {
		return "", errFault
	}
	return p.service.Send(ctx, d)
}

func (p *process) Find(ctx context.Context, d *outbox.Delivery) (string, error) {
	return p.service.Find(ctx, d)
}

// fakeLeaseStore drops the heartbeats of a process that has crashed or is disconnected.
type fakeLeaseStore struct {
	lease.Store
	p *process
}

func (h fakeLeaseStore) Beat(ctx context.Context, owner string, ttl time.Duration) error {
	if h.p.crashed.Load() || h.p.dropHeartbeats.Load() {
		return errFault
	}
	return h.Store.Beat(ctx, owner, ttl)
}

// Leave does nothing, so that leases always end by expiry.
func (fakeLeaseStore) Leave(context.Context, string) error { return nil }
