// Package lease grants a name to one owner at a time.
//
// A process joins as an [Owner], and one heartbeat renews all its leases. Each lease has a fencing
// token that increases with every change of owner, and the [Store] rejects a stale token. A
// process that was suspended beyond its TTL therefore cannot write after it resumes.
//
// Package leasetest tests a custom Store.
package lease

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrHeld is returned by [Store.Acquire] when another unexpired owner holds the name.
	ErrHeld = errors.New("the lease is held by another owner")
	// ErrStale is returned when the owner has expired or the lease has a new owner.
	ErrStale = errors.New("the lease was lost; stop, and leave the work to its new owner")
)

// A Lease is one owner's exclusive hold on Name. Token is its fencing token. Pass the Lease with
// every write that it guards.
type Lease struct {
	Name  string
	Owner string
	Token int64
}

// A Store persists owners and leases. It measures expiry with its own clock, and each method is
// atomic.
type Store interface {
	// Join registers a new owner that expires after ttl.
	Join(ctx context.Context, owner string, ttl time.Duration) error
	// Beat extends an unexpired owner to ttl from now. Otherwise it returns ErrStale.
	Beat(ctx context.Context, owner string, ttl time.Duration) error
	// Leave removes owner and releases its leases.
	Leave(ctx context.Context, owner string) error
	// Acquire grants name to owner if it is free or its holder has expired, with a token above
	// every earlier one. The current holder gets its existing lease. It returns ErrHeld if another
	// owner holds name, and ErrStale if owner has expired.
	Acquire(ctx context.Context, name, owner string) (Lease, error)
	// Check returns ErrStale unless the lease is current.
	Check(ctx context.Context, l Lease) error
	// Release releases l, or returns ErrStale if l is not current.
	Release(ctx context.Context, l Lease) error
}
