package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// barrierTimeout is how long the other processes have to respond to a barrier.
const barrierTimeout = time.Second

// A barrier is one request to every listener. Turns share it until its transaction runs.
type barrier struct {
	partitions  []string
	done        chan struct{}
	isConfirmed bool
}

// WaitForPeerBarrier reports whether every process with a socket confirms that
// it has stored all the events that it received for partition. Two messages of
// one thread may go to two sockets, and the later one be stored first. A barrier
// uses none of the few history reads that Slack allows.
func (n *Node) WaitForPeerBarrier(ctx context.Context, partition string) bool {
	n.mu.Lock()
	if n.openBarrier == nil {
		b := &barrier{done: make(chan struct{})}
		n.openBarrier = b
		go func() {
			defer close(b.done)
			b.isConfirmed = n.runBarrier(context.WithoutCancel(ctx), b)
		}()
	}
	b := n.openBarrier
	b.partitions = append(b.partitions, partition)
	n.mu.Unlock()
	select {
	case <-b.done:
		return b.isConfirmed
	case <-ctx.Done():
		return false
	}
}

// closeBarrier makes later turns use another barrier, and returns the partitions of b.
func (n *Node) closeBarrier(b *barrier) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.openBarrier == b {
		n.openBarrier = nil
	}
	return b.partitions
}

func (n *Node) runBarrier(ctx context.Context, b *barrier) (isConfirmed bool) {
	defer n.closeBarrier(b) // if the transaction never runs
	ctx, cancel := context.WithTimeout(ctx, barrierTimeout)
	defer cancel()
	rejectKey := state.NewUniqueKey("roll")
	rejected, unsubscribe := n.Txn.Waiters.Subscribe(rejectKey)
	defer unsubscribe()
	confirmations := map[string]<-chan struct{}{}
	var unsubscribeFuncs []func()
	defer func() {
		for _, unsubscribe := range unsubscribeFuncs {
			unsubscribe()
		}
	}()
	var registry state.SocketRegistry
	hasDeadPeer := false
	err := n.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		registry, _ = state.SocketRegistries.Get(u.Tx, "")
		u.OnCommit(func() { n.applyRegistry(registry) })
		partitions := strings.Join(n.closeBarrier(b), " ")
		for owner := range registry.Sockets {
			if hasDeadPeer = !u.IsAlive(owner); hasDeadPeer {
				break
			}
			confirmed, unsubscribe := n.Txn.Waiters.Subscribe(rejectKey + owner)
			confirmations[owner], unsubscribeFuncs = confirmed, append(unsubscribeFuncs, unsubscribe)
			u.Signal(owner, state.Signal{Kind: state.SignalBarrier,
				Barrier: &state.BarrierRequest{Requester: n.Lease.OwnerID(), Partitions: partitions, ConfirmKey: rejectKey + owner, RejectKey: rejectKey}})
		}
		return nil
	})
	if hasDeadPeer || err != nil {
		return false
	}
	for owner := range registry.Sockets {
		select {
		case <-confirmations[owner]:
		case <-rejected:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (n *Node) respondToBarrier(ctx context.Context, request state.BarrierRequest) {
	ctx, cancel := context.WithTimeout(ctx, barrierTimeout)
	defer cancel()
	for n.hasEventInFlight(request) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if ctx.Err() != nil {
		return
	}
	response := n.newBarrierResponse(request)
	if request.Requester == n.Lease.OwnerID() {
		n.Txn.Waiters.Notify(response.Key)
		return
	}
	// The requester treats a missing response as a rejection.
	_ = n.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		u.Signal(request.Requester, response)
		return nil
	})
}

// newBarrierResponse requires that no event of the request's partitions is in flight.
func (n *Node) newBarrierResponse(request state.BarrierRequest) state.Signal {
	if n.CatchUp.HasGap() || !n.Socket.Health().Connected {
		return state.Signal{Kind: state.SignalWake, Key: request.RejectKey}
	}
	return state.Signal{Kind: state.SignalWake, Key: request.ConfirmKey}
}

// TrackEvent delays this process's response to barriers for partition until done is called.
func (n *Node) TrackEvent(partition string) (done func()) {
	n.addInFlight(partition, 1)
	return func() { n.addInFlight(partition, -1) }
}

func (n *Node) addInFlight(partition string, delta int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inFlight[partition] += delta; n.inFlight[partition] == 0 {
		delete(n.inFlight, partition)
	}
}

func (n *Node) hasEventInFlight(request state.BarrierRequest) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(strings.Fields(request.Partitions), func(partition string) bool { return n.inFlight[partition] > 0 })
}
