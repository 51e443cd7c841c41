package cluster

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/gofrs/flock"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/lease"
)

const lockSuffix = ".owner"

// A ProcessLease is this process's lease owner, with a file lock in the home.
// The kernel releases the lock when the process dies, so other processes on the
// machine take over at once, without waiting for the lease to expire.
type ProcessLease struct {
	db      *sqlstore.DB
	lockDir string
	owner   atomic.Pointer[lease.Owner]
}

// NewProcessLease returns a lease that has not joined. lockDir holds the lock files of all processes of the home.
func NewProcessLease(db *sqlstore.DB, lockDir string) *ProcessLease {
	return &ProcessLease{db: db, lockDir: lockDir}
}

// OwnerID returns the id of the last owner that joined, or "".
func (p *ProcessLease) OwnerID() string {
	if owner := p.owner.Load(); owner != nil {
		return owner.ID()
	}
	return ""
}

// Abandon ends the current owner at once, as its expiry would.
func (p *ProcessLease) Abandon() {
	if owner := p.owner.Load(); owner != nil {
		_ = owner.Leave(context.Background()) // if the store fails, another process evicts the owner
	}
}

// Join registers a new owner. Call leave when it is lost or no longer needed.
func (p *ProcessLease) Join(ctx context.Context) (owner *lease.Owner, leave func(), err error) {
	if err := os.MkdirAll(p.lockDir, 0o700); err != nil {
		return nil, nil, err
	}
	joined, err := lease.Join(ctx, p.db, 0)
	if err != nil {
		return nil, nil, err
	}
	lock := flock.New(filepath.Join(p.lockDir, joined.ID()+lockSuffix))
	leave = func() {
		err := joined.Leave(context.Background())
		_ = lock.Close()
		if err == nil { // otherwise the unlocked file makes the next process evict the owner
			_ = os.Remove(lock.Path())
		}
	}
	if err := lock.Lock(); err != nil {
		leave()
		return nil, nil, err
	}
	p.owner.Store(joined)
	return joined, leave, nil
}

// evictDead removes the owners whose lock file is unlocked, and reports whether there were any.
func (p *ProcessLease) evictDead(ctx context.Context) (evicted bool) {
	files, _ := os.ReadDir(p.lockDir) // without the directory, leases expire by their TTL
	for _, file := range files {
		id, ok := strings.CutSuffix(file.Name(), lockSuffix)
		if !ok || id == p.OwnerID() {
			continue
		}
		lock := flock.New(filepath.Join(p.lockDir, file.Name()), flock.SetFlag(os.O_RDWR))
		if isFree, _ := lock.TryLock(); !isFree {
			continue
		}
		err := p.db.Update(ctx, func(tx *sqlstore.Tx) error { tx.Leave(id); unregisterSocket(tx, id, true); return nil })
		_ = lock.Close()
		if err == nil {
			_ = os.Remove(lock.Path())
			evicted = true
		}
	}
	return evicted
}
