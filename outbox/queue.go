// Package outbox delivers each message once and in order, across crashes, to a service that has no
// idempotency keys.
//
// A [Store] is a durable queue. Messages are deduplicated by key and ordered within a partition,
// [Message.Lane], which one lease owner processes at a time. A [Worker] runs any function over
// such a queue. A [Courier] is the Worker that dispatches it to a [Sender]: it records each
// attempt before sending, and after a lost response searches for the message before it retries.
//
// Package outboxtest tests a custom Store.
package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/lease"
)

// ErrNotFound is returned when no item has the key, or the item's state does not allow the
// operation.
var ErrNotFound = errors.New("no such message is waiting")

// A Message is the input of [Store.Put].
type Message struct {
	Lane string // partition key: messages of one partition are handled one at a time, in order
	Key  string // unique in the queue; a second message with it is ignored
	Body []byte

	// Replace sets the body of an existing key and, if it differs, has the item handled again. A
	// body that is replaced while it waits is never handled.
	Replace bool
	// Urgent lets the message overtake an uncertain one. The stores of package store also
	// let it overtake one that waits for its next attempt.
	Urgent bool
	// At is the message's sort key within its partition. Zero means the time of Put.
	At time.Time
	// Delay postpones the message. Messages that are put in the meantime go first.
	Delay time.Duration
}

// State is the processing state of an [Item].
type State string

// The states of an item. Dead and Done are final, except for Retry and Replace.
const (
	Pending   State = "pending"
	Active    State = "active"    // claimed; after a crash, interrupted
	Uncertain State = "uncertain" // may have been sent; blocks its partition
	Dead      State = "dead"      // failed permanently, with a reason; keeps its body
	Done      State = "done"      // keeps its key and receipt until it is pruned
)

// An Item is a stored message.
type Item struct {
	Lane     string    `json:"lane"`
	Key      string    `json:"key"`
	Body     []byte    `json:"-"`
	State    State     `json:"state"`
	Revision int       `json:"revision"` // 1, and one more for each Replace
	Attempts int       `json:"attempts"`
	Receipt  string    `json:"receipt,omitempty"`
	Note     string    `json:"-"`
	Reason   string    `json:"reason,omitempty"`
	Tried    time.Time `json:"tried,omitzero"` // start of the first attempt with an unknown outcome; zero if none
	Changed  time.Time `json:"changed"`
}

// A Claim is the right to handle one item, fenced by the lease on its partition.
type Claim struct {
	Item
	Lease lease.Lease
	// CutOff means that an earlier claim of the item was interrupted.
	CutOff bool
	// ClaimedOnEnqueue means that the claim came from a successful [Worker.EnqueueAndClaim].
	ClaimedOnEnqueue bool
}

// An Outcome is the result of handling a claim. If the item was replaced in the meantime, Done and
// Dead leave it pending with its new body.
type Outcome struct {
	State   State
	Receipt string // kept only if the item has none
	Reason  string
	Tried   time.Time     // replaces Item.Tried
	After   time.Duration // delay until a pending or uncertain item is due
	Behind  bool          // later messages may overtake it while it waits
	Free    bool          // do not count the attempt in Item.Attempts
	Keep    bool          // the owner keeps the partition's lease, and so its later messages
	Next    bool          // claim the partition's next item, if one is due
	// IsStored tells a [Worker] that its Handle has stored the outcome, in a transaction of its own.
	IsStored bool
	// IsDetached tells a [Worker] that the claim was passed to [Worker.Complete].
	IsDetached bool
}

// A WorkerStore is the part of a durable queue that a [Worker] uses. Each method is atomic, and a method that
// returns an error has changed nothing.
type WorkerStore interface {
	// Put stores messages. If owner is not empty and can acquire the first message's partition,
	// Put also claims the item that is due there; otherwise the claim is nil.
	Put(ctx context.Context, owner string, messages ...Message) (*Claim, error)
	// Claim claims the first due item of up to n partitions that are free or held by owner,
	// longest waiting first. wait is the time until another is due. n may be zero.
	Claim(ctx context.Context, owner string, n int) (claims []*Claim, wait time.Duration, err error)
	// Save stores note as the checkpoint of a claimed item, or returns lease.ErrStale.
	Save(ctx context.Context, c *Claim, note string) error
	// Finish applies o and ends the claim, or returns lease.ErrStale. next is nil unless o.Next is
	// set and an item is due.
	Finish(ctx context.Context, c *Claim, o Outcome) (stored Item, next *Claim, err error)
	// Confirm records that key was observed at the service, or returns ErrNotFound. If the item
	// has no receipt, it stores receipt and makes the item due.
	Confirm(ctx context.Context, key, receipt string) (Item, error)
}

// A Store is one durable queue, with the methods that an operator needs.
type Store interface {
	WorkerStore
	// List returns the first limit items that are not done, without their bodies.
	List(ctx context.Context, limit int) ([]Item, error)
	// Retry makes a dead or uncertain item pending and clears its Tried, or returns ErrNotFound.
	Retry(ctx context.Context, key string) error
	// Drop discards an item that is neither active nor done, or returns ErrNotFound.
	Drop(ctx context.Context, key string) error
}
