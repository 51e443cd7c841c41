package cluster_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/store/sqlite"
)

type idleSocket struct{}

func (idleSocket) Listen(ctx context.Context, _ slackio.Handler) error { <-ctx.Done(); return nil }
func (idleSocket) Health() slackio.Health                              { return slackio.Health{Connected: true} }

// startNode runs a listener on the database in directory until the test ends.
func startNode(t *testing.T, directory string) *cluster.Node {
	opened, err := sqlite.Open(t.Context(), filepath.Join(directory, "state.db"))
	require.NoError(t, err)
	db, tasks := (*sqlstore.DB)(opened), new(background.Tasks)
	recorder, err := txn.NewRecorder(func() (txn.Journal, error) { return nil, journal.ErrLost }, gate.NewFirewall())
	require.NoError(t, err)
	lease := cluster.NewProcessLease(db, directory)
	_, leave, err := lease.Join(t.Context())
	require.NoError(t, err)
	manager := txn.NewManager(db, recorder, lease.OwnerID, slog.Default())
	manager.SetOutbox(new(outbox.Worker), nil)
	node := cluster.NewNode(cluster.Config{Txn: manager, Lease: lease, Socket: idleSocket{}, CatchUp: intake.NewGap(), Tasks: tasks, WakeWorkers: func() {}, Log: slog.Default()})
	tasks.Start(t.Context())
	tasks.Go(node.WatchStore)
	tasks.Go(func(ctx context.Context) { assert.NoError(t, node.Listen(ctx, nil)) })
	t.Cleanup(func() {
		tasks.Stop()
		leave()
		assert.NoError(t, db.Close())
	})
	synctest.Wait()
	return node
}

func TestSharedBarrierWaitsForTheEventsOfEachOfItsPartitions(t *testing.T) {
	for _, busyPartition := range []string{"C1:1.1", "C1:2.2"} {
		synctest.Test(t, func(t *testing.T) {
			directory := t.TempDir()
			requester, peer := startNode(t, directory), startNode(t, directory)
			endEvent := peer.TrackEvent(busyPartition)
			assert.True(t, requester.WaitForPeerBarrier(t.Context(), "C1:3.3"), "another thread's event delays nothing")
			assert.False(t, requester.WaitForPeerBarrier(t.Context(), busyPartition), "the event outlasts the timeout")

			unblockStore, results := make(chan struct{}), make(chan bool, 2)
			go requester.Txn.DB.View(t.Context(), func(*sqlstore.Tx) error { <-unblockStore; return nil }) //nolint:errcheck // it only delays the next group
			for _, partition := range []string{"C1:1.1", "C1:2.2"} {
				synctest.Wait()
				go func() { results <- requester.WaitForPeerBarrier(t.Context(), partition) }()
			}
			synctest.Wait()
			close(unblockStore)
			time.Sleep(500 * time.Millisecond)
			assert.Empty(t, results)
			endEvent()
			assert.Equal(t, []bool{true, true}, []bool{<-results, <-results})
		})
	}
}
