package background

import (
	"context"
	"slices"
	"sync"
	"time"
)

// PollInterval bounds how long a missed notification goes unnoticed.
const PollInterval = time.Second

// Waiters wakes the goroutines that wait for a key. The zero value is ready for use.
type Waiters struct {
	mu    sync.Mutex
	byKey map[string][]chan struct{}
}

// Subscribe returns a channel that each Notify of key signals, until unsubscribe
// is called. A key may have any number of subscribers.
func (w *Waiters) Subscribe(key string) (notified <-chan struct{}, unsubscribe func()) {
	channel := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey == nil {
		w.byKey = map[string][]chan struct{}{}
	}
	w.byKey[key] = append(w.byKey[key], channel)
	return channel, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.byKey[key] = slices.DeleteFunc(w.byKey[key], func(c chan struct{}) bool { return c == channel }); len(w.byKey[key]) == 0 {
			delete(w.byKey, key)
		}
	}
}

// Notify signals every subscriber of key.
func (w *Waiters) Notify(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, channel := range w.byKey[key] {
		TrySend(channel)
	}
}

// TrySend signals a buffered channel, unless it is signalled already.
func TrySend(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// IsClosed reports whether a channel on which nothing is sent has been closed.
func IsClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// WaitOrPoll waits for notified, which may be nil, or for PollInterval. It
// returns the cause of ctx if that has ended.
func WaitOrPoll(ctx context.Context, notified <-chan struct{}) error {
	select {
	case <-notified:
	case <-time.After(PollInterval):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
