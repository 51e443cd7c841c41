// Package background runs the goroutines of a bridge, and lets them wake each other.
package background

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
)

// ErrShutdown is returned by waits that end because the bridge stops.
var ErrShutdown = errors.New("the bridge is shutting down")

// Tasks tracks the goroutines of one run of a bridge. The zero value is stopped,
// and can be started again after Stop.
type Tasks struct {
	group sync.WaitGroup

	mu      sync.Mutex
	ctx     context.Context // nil unless running
	cancel  context.CancelFunc
	stopped chan struct{}
}

// Start lets Go start goroutines. Their context has the values of ctx, and is
// cancelled by Stop only.
func (t *Tasks) Start(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if IsClosed(t.stopped) {
		t.stopped = nil
	}
	t.ctx, t.cancel = context.WithCancel(context.WithoutCancel(ctx))
}

// Stop cancels the goroutines and waits for them.
func (t *Tasks) Stop() {
	t.mu.Lock()
	t.cancel()
	t.ctx = nil
	close(t.getStopped())
	t.mu.Unlock()
	t.group.Wait()
}

// Go runs task in a goroutine. It does nothing unless the tasks are running.
func (t *Tasks) Go(task func(ctx context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ctx := t.ctx; ctx != nil {
		t.group.Go(func() { task(ctx) })
	}
}

// IsRunning reports whether Start was called more recently than Stop.
func (t *Tasks) IsRunning() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ctx != nil
}

// Stopped returns a channel that is closed from Stop until the next Start.
func (t *Tasks) Stopped() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.getStopped()
}

func (t *Tasks) getStopped() chan struct{} {
	if t.stopped == nil {
		t.stopped = make(chan struct{})
	}
	return t.stopped
}

// LogIfError logs the error of work that is retried or optional, unless ctx has ended.
func LogIfError(ctx context.Context, log *slog.Logger, message string, err error) {
	if err != nil && ctx.Err() == nil {
		log.Error(message, "error", err)
	}
}

// CallRecovering calls code that the library's user wrote. It logs a panic under
// the given name, and returns it as an error.
func CallRecovering(log *slog.Logger, name string, call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			log.Error(name+" panicked", "panic", value, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	return call()
}
