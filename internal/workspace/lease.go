package workspace

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"time"
)

// AcquireLease waits until no other caller, in any process on the home, holds the write lease of
// dir. holder describes this caller to those that wait. onWait is called with each holder that it waits for.
func (m *Manager) AcquireLease(ctx context.Context, dir, holder string, onWait func(holder string)) (release func(), err error) {
	lock, err := m.newLock(fmt.Sprintf("lease.%.8x", sha256.Sum256([]byte(dir))))
	if err != nil {
		return nil, err
	}
	// Windows cannot read a locked file.
	holderPath, reported := strings.TrimSuffix(lock.Path(), ".lock")+".holder", ""
	for {
		if isLocked, err := lock.TryLock(); err != nil {
			return nil, err
		} else if isLocked {
			_ = os.WriteFile(holderPath, []byte(holder), 0o600) // on a full disk the lease still holds
			return func() { _, _ = os.Remove(holderPath), lock.Close() }, nil
		}
		if current, _ := os.ReadFile(holderPath); len(current) > 0 && string(current) != reported {
			reported = string(current)
			onWait(reported)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(lockPollInterval):
		}
	}
}
