package outbox

import (
	"context"
	"time"
)

// A Sender delivers messages to a service that has no idempotency keys.
type Sender interface {
	// Send creates or updates the message, and returns a receipt that identifies it at the
	// service. If d.Receipt is empty it creates the message, which must carry d.Key where Find can
	// read it. Otherwise it updates the message, which must be idempotent.
	//
	// An error from [RetryAfter], [Permanent] or [PauseQueue] guarantees that nothing was sent.
	// After any other error the outcome is unknown, and the Courier calls Find before it creates
	// the message again.
	Send(ctx context.Context, d *Delivery) (receipt string, err error)

	// Find searches for a message with d.Key created since d.Tried. It returns an empty receipt
	// only after a complete read that did not include the message, and an error if the result is
	// unknown. [RetryAfter] and [PauseQueue] have the same meaning as for Send.
	Find(ctx context.Context, d *Delivery) (receipt string, err error)
}

// A Delivery is one attempt at a message.
type Delivery struct {
	Key     string
	Body    []byte
	Receipt string    // from an earlier delivery under this key
	Note    string    // the checkpoint that an earlier attempt saved
	Tried   time.Time // start of the first attempt with an unknown outcome; zero if none

	// Save durably stores a checkpoint for later attempts. A send with several steps saves its
	// identifier before the step that has a visible effect.
	Save func(ctx context.Context, note string) error
}

// RetryAfter wraps err to report that nothing was sent, and to retry after the given delay. Zero
// means exponential backoff.
func RetryAfter(err error, after time.Duration) error {
	return &SendError{Err: err, After: after}
}

// Permanent wraps err to report that nothing was sent and that a retry would fail too. The message
// becomes a dead letter.
func Permanent(err error) error { return &SendError{Err: err, Permanent: true} }

// PauseQueue wraps err to report that nothing was sent and that no message can be, as with a
// revoked token. The Courier keeps all messages and retries periodically.
func PauseQueue(err error) error { return &SendError{Err: err, Paused: true} }

// A SendError is a failure that is known to have sent nothing. [RetryAfter], [Permanent] and
// [PauseQueue] create it.
type SendError struct {
	Err       error
	After     time.Duration
	Permanent bool
	Paused    bool
}

func (e *SendError) Error() string { return e.Err.Error() }
func (e *SendError) Unwrap() error { return e.Err }
