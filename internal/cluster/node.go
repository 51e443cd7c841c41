// Package cluster coordinates the processes that share a store: their leases,
// their sockets to Slack, the order of events across those sockets, and the
// checkpoints of their journals.
package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

// A Socket receives events from Slack. *slackio.Client implements it.
type Socket interface {
	Listen(ctx context.Context, handle slackio.Handler) error
	Health() slackio.Health
}

// A CatchUp fetches the messages that no socket delivered.
type CatchUp interface {
	// ReportGap says that messages may have been missed, and starts a scan.
	ReportGap()
	// RequestScan starts a scan.
	RequestScan()
	// HasGap reports whether the last gap is still unscanned.
	HasGap() bool
}

// Config holds the dependencies of a Node. All are required.
type Config struct {
	Txn     *txn.Manager
	Lease   *ProcessLease
	Socket  Socket
	CatchUp CatchUp
	Tasks   *background.Tasks
	// WakeWorkers makes the workers of both queues poll now.
	WakeWorkers func()
	Log         *slog.Logger
}

// A Node is this process as a member of the cluster.
type Node struct {
	Config
	hasPeers           atomic.Bool // another process has a socket
	socketLimitReached atomic.Bool
	closedSocketCount  atomic.Pointer[int] // nil before the registry is first read

	mu          sync.Mutex
	inFlight    map[string]int // events that are being stored here, by partition
	openBarrier *barrier       // whose request is not stored yet, or nil
}

// NewNode returns a Node, and registers its signal handler.
func NewNode(cfg Config) *Node {
	n := &Node{Config: cfg, inFlight: map[string]int{}}
	cfg.Txn.HandleSignal(state.SignalBarrier, func(s state.Signal) {
		n.Tasks.Go(func(ctx context.Context) { n.respondToBarrier(ctx, *s.Barrier) })
	})
	cfg.Txn.SetResponder(state.SignalBarrier, func(s state.Signal) (receiver string, response state.Signal) {
		if n.hasEventInFlight(*s.Barrier) {
			return "", response
		}
		return s.Barrier.Requester, n.newBarrierResponse(*s.Barrier)
	})
	return n
}

// WatchStore reacts to the writes of other processes until ctx ends.
func (n *Node) WatchStore(ctx context.Context) {
	var retry <-chan time.Time // nil unless the last read failed
	for {
		select {
		case <-retry:
		case <-ctx.Done():
			return
		case <-n.Txn.DB.Changed():
		}
		topics, owner := n.Txn.DB.TakeTopics(), n.Lease.OwnerID()
		if topics.Has(sqlstore.DueTopic("")) || topics.Has(sqlstore.DueTopic(owner)) {
			n.WakeWorkers()
		}
		if retry == nil && !topics.Has(txn.SignalTopic(owner)) && !topics.Has(registryTopic) {
			continue
		}
		var registry state.SocketRegistry
		err := n.Txn.ReceiveSignals(ctx, func(tx *sqlstore.Tx) { registry, _ = state.SocketRegistries.Get(tx, "") })
		if background.LogIfError(ctx, n.Log, "cannot read signals", err); err == nil {
			n.applyRegistry(registry)
			retry = nil
		} else {
			retry = time.After(time.Second)
		}
	}
}

// EvictDeadProcesses frees the leases of the home's processes that have died.
func (n *Node) EvictDeadProcesses(ctx context.Context) {
	if n.Lease.evictDead(ctx) {
		n.CatchUp.ReportGap()
		n.WakeWorkers()
	}
}

// BindHome ties the store to one bot and one agent, or returns an error if it
// is tied to others. An empty agent name matches any.
func BindHome(tx *sqlstore.Tx, current state.HomeBinding) error {
	const remediation = "so that nobody inherits another's conversations, start afresh with another --home"
	stored, isBound := state.HomeBindings.Get(tx, state.HomeBindingKey)
	switch {
	case isBound && (stored.Team != current.Team || stored.Bot != current.Bot):
		return fmt.Errorf("this home belongs to the bot %s in %s, and these tokens to %s in %s; %s", stored.Bot, stored.Team, current.Bot, current.Team, remediation)
	case stored.Agent != "" && current.Agent != "" && stored.Agent != current.Agent:
		return fmt.Errorf("this home belongs to the agent %q, not %q; %s", stored.Agent, current.Agent, remediation)
	case !isBound || stored.Agent == "" && current.Agent != "":
		state.HomeBindings.Set(tx, state.HomeBindingKey, current, 0)
	}
	return nil
}
