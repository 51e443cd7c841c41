package cluster

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/slackio"
)

const (
	// maxSockets leaves one of the ten that Slack allows an app free, since a
	// socket is renewed by opening the next before it is closed.
	maxSockets = 9
	// staleSocketTTL is how long Slack may keep sending to the socket of a frozen process.
	staleSocketTTL = 2 * time.Minute
	// registryTopic is published when the registry changes.
	registryTopic = "sockets"
)

// HasPeers reports whether Slack may send events to another process.
func (n *Node) HasPeers() bool { return n.hasPeers.Load() }

// IsSocketLimitReached reports whether other processes hold every socket that Slack allows.
func (n *Node) IsSocketLimitReached() bool { return n.socketLimitReached.Load() }

// Listen keeps a socket open whenever the registry has room, until ctx ends or
// Slack rejects the token. A process without a socket still runs turns and sends replies.
func (n *Node) Listen(ctx context.Context, handle slackio.Handler) error {
	var registeredID string
	renew := func(resultOnError bool) bool {
		owner := n.Lease.OwnerID()
		isRegistered, err := n.registerSocket(ctx, owner, registeredID)
		n.socketLimitReached.Store(err == nil && !isRegistered)
		if err != nil {
			return resultOnError // the heartbeat logs the error
		}
		registeredID = owner
		return isRegistered
	}
	defer func() {
		// If this fails, the other processes find the owner dead.
		_ = n.Txn.DB.Update(context.WithoutCancel(ctx), func(tx *sqlstore.Tx) error { unregisterSocket(tx, registeredID, false); return nil })
	}()
	for logged := false; ctx.Err() == nil; _ = background.WaitOrPoll(ctx, nil) {
		if !renew(false) {
			if !logged && registeredID != "" {
				logged = true
				n.Log.Info("other processes hold all the sockets that Slack allows; working without one until one is free")
				n.CatchUp.RequestScan()
			}
			continue
		}
		socketCtx, closeSocket := context.WithCancel(ctx)
		var renewer sync.WaitGroup
		renewer.Go(func() {
			defer closeSocket()
			for background.WaitOrPoll(socketCtx, nil) == nil && renew(true) {
			}
		})
		err := n.Socket.Listen(socketCtx, handle)
		closeSocket()
		if renewer.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// registerSocket updates the registry and, if there is room, adds owner in place of previousOwner.
func (n *Node) registerSocket(ctx context.Context, owner, previousOwner string) (isRegistered bool, err error) {
	var updated state.SocketRegistry
	err = n.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		if !tx.IsAlive(owner) {
			return lease.ErrStale
		}
		if previousOwner != owner {
			unregisterSocket(tx, previousOwner, false)
		}
		stored, _ := state.SocketRegistries.Get(tx, "")
		updated = state.SocketRegistry{Sockets: map[string]time.Time{}, ClosedCount: stored.ClosedCount, EvictedAt: stored.EvictedAt}
		aliveCount := 0
		for id, diedAt := range stored.Sockets {
			if tx.IsAlive(id) {
				aliveCount++
			} else if diedAt.IsZero() {
				diedAt, updated.ClosedCount = tx.Now(), updated.ClosedCount+1
			} else if tx.Now().Sub(diedAt) > staleSocketTTL {
				continue
			}
			updated.Sockets[id] = diedAt
		}
		if _, isRegistered = updated.Sockets[owner]; !isRegistered && aliveCount < maxSockets {
			updated.Sockets[owner], isRegistered = time.Time{}, true
		}
		if !maps.Equal(updated.Sockets, stored.Sockets) {
			saveRegistry(tx, updated)
		}
		return nil
	})
	if err == nil {
		n.applyRegistry(updated)
	}
	return isRegistered, err
}

// unregisterSocket removes an owner whose socket is closed, or is now registered under another id.
func unregisterSocket(tx *sqlstore.Tx, owner string, wasKilled bool) {
	registry, _ := state.SocketRegistries.Get(tx, "")
	if _, isRegistered := registry.Sockets[owner]; isRegistered {
		delete(registry.Sockets, owner)
		if registry.ClosedCount++; wasKilled {
			registry.EvictedAt = tx.Now()
		}
		saveRegistry(tx, registry)
	}
}

func saveRegistry(tx *sqlstore.Tx, registry state.SocketRegistry) {
	state.SocketRegistries.Set(tx, "", registry, 0)
	tx.Notify(registryTopic)
}

// applyRegistry updates HasPeers, and reports a gap if a socket has closed since the last call.
func (n *Node) applyRegistry(registry state.SocketRegistry) {
	_, hasOwn := registry.Sockets[n.Lease.OwnerID()]
	n.hasPeers.Store(len(registry.Sockets) > 1 || len(registry.Sockets) == 1 && !hasOwn)
	// The first call is followed by a scan in any case.
	if previous := n.closedSocketCount.Swap(&registry.ClosedCount); previous != nil && *previous != registry.ClosedCount {
		n.CatchUp.ReportGap()
	}
}

// CountStaleSockets returns how many sockets of this store's dead or frozen processes Slack may still count as open.
func CountStaleSockets(tx *sqlstore.Tx) (count int) {
	registry, _ := state.SocketRegistries.Get(tx, "")
	for owner, diedAt := range registry.Sockets {
		if !tx.IsAlive(owner) && (diedAt.IsZero() || tx.Now().Sub(diedAt) < staleSocketTTL) {
			count++
		}
	}
	if tx.Now().Sub(registry.EvictedAt) < staleSocketTTL {
		count++
	}
	return count
}
