package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrPoisoned is wrapped, with the cause, by every error after a failed commit. After a failed
	// fsync the content of the disk is unknown, so the writer accepts no more entries. Close it
	// and open the journal again.
	ErrPoisoned = errors.New("journal: the writer has failed and must be reopened")
	// ErrClosed reports the use of a closed writer.
	ErrClosed = errors.New("journal: the writer is closed")
	// ErrBacklog is returned when 64 MiB of entries are already queued.
	ErrBacklog = errors.New("journal: too many entries are waiting for the disk")
)

const maxBacklog = 64 << 20

// The defaults of [Options].
const (
	DefaultSegmentSize = 32 << 20
	DefaultAsyncDelay  = 50 * time.Millisecond
)

// Options configures a [Writer]. The zero value is ready to use.
type Options struct {
	// Keys holds the private key. Nil means a [KeyFile] beside the journal, with the extension
	// .key.
	Keys KeyStore
	// SegmentSize is the size in bytes at which the active file is closed and a new one started.
	// Zero means [DefaultSegmentSize].
	SegmentSize int64
	// AsyncDelay is how long an entry from [Writer.AppendAsync] waits to share a seal. Zero means
	// [DefaultAsyncDelay].
	AsyncDelay time.Duration
	// Now returns the time of entries. Nil means [time.Now].
	Now func() time.Time

	disk diskHook
}

// A Writer appends to a journal. It is safe for concurrent use.
type Writer struct {
	asyncDelay time.Duration
	wake       chan struct{}
	stopped    chan struct{}
	poison     atomic.Pointer[error]
	synced     *atomic.Pointer[head] // the chain's, which outlasts Close

	mu     sync.Mutex // guards the three below, and is never held over I/O
	queue  *batch
	timer  *time.Timer // wakes the committer for asynchronous entries
	closed bool

	chainMu     sync.Mutex // held from taking a batch until it is done, which keeps batches in order
	chain       *chain     // nil once closed
	uncontended bool       // one call waited for the last batch
}

// A batch is the entries that share a seal.
type batch struct {
	encoded []encodedEntry
	size    int
	calls   int           // that wait for it
	lost    int           // asynchronous entries dropped because of the backlog
	due     bool          // a caller is waiting, or AsyncDelay has passed
	written chan struct{} // closed once the file holds the entries, before the fsync
	done    chan struct{}
	err     error
}

// Open opens the journal at path, reading only its end. The first call creates the journal, its
// directory, its key, and a public key file with the extension .pub. Errors include [ErrDamaged],
// [ErrVersion], [ErrNoKey] and [ErrKeyEncrypted].
func Open(path string, opts Options) (*Writer, error) {
	c, err := openChain(journalPath(path), opts)
	if err != nil {
		return nil, fmt.Errorf("journal: opening %s: %w", path, err)
	}
	w := &Writer{
		asyncDelay: cmp.Or(opts.AsyncDelay, DefaultAsyncDelay),
		wake:       make(chan struct{}, 1),
		stopped:    make(chan struct{}),
		chain:      c,
		synced:     c.synced,
	}
	go w.runCommitter()
	return w, nil
}

// Append writes entries contiguously, and returns once they are sealed on disk. It returns
// [ErrInvalidEntry], [ErrBacklog] or [ErrClosed] if none was written, and [ErrPoisoned] after a
// failed commit. If ctx is done during the wait, the entries may still be written, and an
// uncontended caller waits for an fsync that has started.
func (w *Writer) Append(ctx context.Context, entries ...Entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	encoded, err := encodeUserEntries(entries)
	if err != nil {
		return err
	}
	if !w.tryLockInline() {
		return w.enqueueEntries(encoded, flushImmediate).Wait(ctx)
	}
	pending := w.enqueueEntries(encoded, flushInline)
	w.commitQueue()
	_ = w.chain.lock.Unlock() // the commit has unlocked it, unless there was nothing to commit
	w.chainMu.Unlock()
	return pending.Wait(ctx)
}

// tryLockInline takes both locks if they are free and the writer is uncontended. The caller then
// commits by itself, which saves two goroutine switches.
func (w *Writer) tryLockInline() bool {
	if !w.chainMu.TryLock() {
		return false
	}
	if w.uncontended && w.chain != nil {
		if free, _ := w.chain.lock.TryLock(); free { // on an error the committer retries the lock and reports it
			return true
		}
	}
	w.chainMu.Unlock()
	return false
}

// A PendingAppend is a handle to submitted entries. The zero value has nothing to wait for.
type PendingAppend struct {
	batch *batch
	err   error
}

// Wait returns nil once the entries are sealed on disk, or an error as [Writer.Append] does. It
// may be called repeatedly and concurrently.
func (t PendingAppend) Wait(ctx context.Context) error {
	if t.batch == nil {
		return t.err
	}
	select {
	case <-t.batch.done:
		return t.batch.err
	default:
	}
	select {
	case <-t.batch.done:
		return t.batch.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// WaitWritten returns nil once the entries are in the file, where they survive a
// crash of the process. Their fsync may still be running, and may still fail.
func (t PendingAppend) WaitWritten(ctx context.Context) error {
	if t.batch != nil {
		select {
		case <-t.batch.written:
			return nil
		case <-t.batch.done:
		case <-ctx.Done():
		}
	}
	return t.Wait(ctx)
}

// Submit is [Writer.Append] without the wait: it queues entries after those of earlier calls and
// starts their commit. With no entries, the result covers everything queued so far.
func (w *Writer) Submit(entries ...Entry) PendingAppend {
	encoded, err := encodeUserEntries(entries)
	if err != nil {
		return PendingAppend{err: err}
	}
	return w.enqueueEntries(encoded, flushImmediate)
}

func encodeUserEntries(entries []Entry) (encoded []encodedEntry, err error) {
	encoded = make([]encodedEntry, len(entries))
	for i, e := range entries {
		if encoded[i], err = encodeUserEntry(e); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

// AppendAsync queues entries without waiting. They are written with the next commit, after
// [Options.AsyncDelay], or by Close. A [KindLost] entry replaces those that are invalid or exceed
// the backlog. They are lost in a crash, or if the writer is poisoned or closed.
func (w *Writer) AppendAsync(entries ...Entry) {
	encoded := make([]encodedEntry, 0, 4)
	for _, e := range entries {
		d, err := encodeUserEntry(e)
		if err != nil {
			d = encodeDropped(1, fmt.Sprintf("an entry of kind %.80q is too large or cannot be encoded", e.Kind))
		}
		encoded = append(encoded, d)
	}
	w.enqueueEntries(encoded, flushDeferred)
}

func encodeDropped(count int, reason string) encodedEntry {
	d, _ := encodeEntry(Entry{Kind: KindLost, Data: DroppedEntries{count, reason}}) // small and plain, so it encodes
	return d
}

// A flushPriority determines when queued entries are committed, and by whom.
type flushPriority int

const (
	flushDeferred  flushPriority = iota // by the committer, after AsyncDelay
	flushImmediate                      // by the committer, immediately
	flushInline                         // by the caller
)

func (w *Writer) enqueueEntries(encoded []encodedEntry, u flushPriority) PendingAppend {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.Err(); err != nil {
		return PendingAppend{err: err}
	}
	if w.closed {
		return PendingAppend{err: ErrClosed}
	}
	if w.queue == nil {
		w.queue = &batch{written: make(chan struct{}), done: make(chan struct{})}
	}
	b := w.queue
	if b.size >= maxBacklog && len(encoded) > 0 {
		if u == flushDeferred {
			b.lost += len(encoded)
		}
		return PendingAppend{err: ErrBacklog}
	}
	b.encoded = append(b.encoded, encoded...)
	for _, d := range encoded {
		b.size += len(d.text) + chainBytes
	}
	if u != flushDeferred {
		b.calls++
	}
	if u == flushInline {
		b.due = true
	} else if u == flushImmediate || b.size >= blockSize {
		w.requestFlush(b)
	} else if !b.due && w.timer == nil {
		w.timer = time.AfterFunc(w.asyncDelay, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.requestFlush(b)
		})
	}
	return PendingAppend{batch: b}
}

// requestFlush wakes the committer for b. The caller holds mu.
func (w *Writer) requestFlush(b *batch) {
	if !b.due && !w.closed {
		b.due = true
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

func (w *Writer) runCommitter() {
	defer close(w.stopped)
	commit := func() int {
		w.chainMu.Lock()
		defer w.chainMu.Unlock()
		return w.commitQueue()
	}
	for range w.wake {
		if commit() > 1 {
			// Let the callers just released queue their next entries, so that
			// the first of them does not get an fsync to itself.
			runtime.Gosched()
		}
	}
	commit()
}

// commitQueue seals the queued batch, if it is due, and returns its entry count. The caller holds
// chainMu.
func (w *Writer) commitQueue() int {
	w.mu.Lock()
	b := w.queue
	if b == nil || !b.due && !w.closed {
		w.mu.Unlock()
		return 0
	}
	w.queue = nil
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
	w.mu.Unlock()

	encoded := b.encoded
	b.encoded = nil // a PendingAppend may retain b after the commit
	if b.lost > 0 {
		encoded = append(encoded, encodeDropped(b.lost, "the disk did not keep up"))
	}
	if b.err = w.Err(); len(encoded) > 0 {
		b.err = w.updateChainLocked(func(c *chain) error { return c.commitEntries(encoded, b.written) })
	}
	w.uncontended = b.calls == 1
	close(b.done)
	return len(encoded)
}

// updateChain runs f on the up-to-date chain under the journal's lock. Any failure
// poisons the writer.
func (w *Writer) updateChain(f func(*chain) error) error {
	w.chainMu.Lock()
	defer w.chainMu.Unlock()
	return w.updateChainLocked(f)
}

func (w *Writer) updateChainLocked(f func(*chain) error) error {
	if err := w.Err(); err != nil {
		return err
	}
	if w.chain == nil {
		return ErrClosed
	}
	if err := w.chain.withLock(f); err != nil {
		poison := fmt.Errorf("%w: %w", ErrPoisoned, err)
		w.poison.Store(&poison)
	}
	return w.Err()
}

// Err returns nil, or the [ErrPoisoned] that every call now fails with.
func (w *Writer) Err() error {
	if err := w.poison.Load(); err != nil {
		return *err
	}
	return nil
}

// Close seals what is queued and releases the files. It returns [Writer.Err],
// and may be called again.
func (w *Writer) Close() error {
	w.mu.Lock()
	if !w.closed {
		w.closed = true
		close(w.wake)
	}
	w.mu.Unlock()
	<-w.stopped

	w.chainMu.Lock()
	defer w.chainMu.Unlock()
	if w.chain != nil {
		w.chain.closeFiles()
		w.chain = nil
	}
	return w.Err()
}
