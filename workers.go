package postern

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/lease"
)

const (
	// drainTimeout bounds how long a shutdown waits for queued messages to be sent.
	drainTimeout    = 5 * time.Second
	firstPruneDelay = time.Minute
	pruneInterval   = time.Hour
)

// serveEvents starts the background tasks, and runs the workers until ctx ends or Slack rejects the socket.
func (b *Bridge) serveEvents(ctx context.Context, run *runState, openSocket bool) error {
	b.node.EvictDeadProcesses(ctx)
	owner, leave, err := b.lease.Join(ctx)
	if err != nil {
		return err
	}
	b.tasks.Start(ctx)
	defer b.tasks.Stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b.tasks.Go(b.runTimers)
	b.tasks.Go(b.runPruner)
	b.tasks.Go(func(ctx context.Context) { b.runGuard(ctx, fail) })
	b.tasks.Go(b.node.WatchStore)
	if b.options.store != nil {
		b.tasks.Go(b.reporter.Run)
	}
	if b.agent != nil {
		b.tasks.Go(func(context.Context) { b.runPeriodically(ctx, "cannot fire scheduled jobs", b.schedules.FireDueJobs) })
		b.tasks.Go(func(ctx context.Context) {
			b.runPeriodically(ctx, "cannot notify a user", b.delivery.SendDirectNotices)
		})
		b.intake.Gap.MarkGap()
		b.tasks.Go(func(context.Context) { b.intake.RunCatchUp(ctx) })
	}
	close(run.ready)
	var listener sync.WaitGroup
	defer listener.Wait()
	if b.options.slack != nil {
		b.intake.Gap.RequestScan()
	} else if openSocket && b.Getenv("SLACK_APP_TOKEN") != "" {
		listener.Go(func() { fail(b.node.Listen(ctx, b.handleSocketEvent)) })
	}

	for {
		b.runWorkers(ctx, owner)
		leave()
		for owner = nil; owner == nil && ctx.Err() == nil; {
			b.log.Warn("this process lost its leases, so its turns were stopped; joining again")
			if owner, leave, err = b.lease.Join(ctx); err != nil {
				b.log.Error("cannot join", "error", err)
				_ = background.WaitOrPoll(ctx, nil) // the loop checks ctx
			}
		}
		if owner == nil {
			return context.Cause(ctx)
		}
	}
}

// runWorkers runs both queues for one owner until it is lost, or ctx ends and the queues are drained.
func (b *Bridge) runWorkers(ctx context.Context, owner *lease.Owner) {
	var dispatcher sync.WaitGroup
	sendCtx, stopSending := context.WithCancel(owner.Context())
	dispatcher.Go(func() { b.delivery.Dispatcher.Run(sendCtx, owner) })
	defer dispatcher.Wait()
	defer stopSending()

	turnsDone := make(chan struct{})
	go func() {
		defer close(turnsDone)
		b.runInboxWorker(ctx, owner)
	}()
	select {
	case <-turnsDone:
	case <-ctx.Done():
		b.executor.InterruptRuns(durationOrDefault(b.settings.ShutdownGraceMs, DefaultShutdownGrace), turnsDone)
	}
	for deadline := time.Now().Add(drainTimeout); owner.Err() == nil && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if isDue, _ := state.View(sendCtx, b.db, func(tx *sqlstore.Tx) bool { return tx.Queue(state.OutboxQueue).HasDueItems() }); !isDue {
			return
		}
	}
	// A send that still hangs ends with its lease, and is reconciled at the next start.
	_ = owner.Leave(context.WithoutCancel(ctx))
}

// runInboxWorker runs turns, except in standby, until ctx ends or the owner is lost.
func (b *Bridge) runInboxWorker(ctx context.Context, owner *lease.Owner) {
	for ctx.Err() == nil && owner.Err() == nil {
		workerCtx, stopWorker := context.WithCancel(ctx)
		var worker sync.WaitGroup
		if b.agent != nil && !b.lifecycle.isStandby.Load() {
			worker.Go(func() { b.inbox.Run(workerCtx, owner) })
		} else {
			b.txn.RunOrLog(ctx, "cannot release this process's threads", func(u *txn.UnitOfWork) error { u.Inbox().ReleaseIdlePartitions(owner.ID()); return nil })
		}
		select {
		case <-b.lifecycle.standbyChanged:
		case <-ctx.Done():
		case <-owner.Context().Done():
		}
		stopWorker()
		worker.Wait()
	}
}

// runTimers does all periodic work but pruning, so that no turn needs a timer.
func (b *Bridge) runTimers(ctx context.Context) {
	ticker := time.NewTicker(executor.TickInterval)
	defer ticker.Stop()
	checkpointInterval := durationOrDefault(b.settings.CheckpointMs, DefaultCheckpointInterval)
	var checkpointTriedAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_ = b.journal.Err() // recovers a failed journal; Status reports the error
		b.node.EvictDeadProcesses(ctx)
		b.executor.EnforceTurnTimeouts()
		b.executor.ShowActivity(ctx)
		b.intake.NotifyQueued(ctx)
		background.LogIfError(ctx, b.log, "cannot expire approvals", b.approvals.ExpireApprovals(ctx))
		b.intake.FlushDropsIfDue(ctx)
		if channel := b.settings.CheckpointChannel; channel != "" && time.Since(checkpointTriedAt) > min(time.Minute, checkpointInterval) {
			checkpointTriedAt = time.Now()
			background.LogIfError(ctx, b.log, "cannot post a checkpoint", b.delivery.PublishCheckpoint(ctx, cluster.HostName(b.Home()), channel, checkpointInterval))
		}
	}
}

// runPeriodically calls task once a second until ctx ends. It logs an error with message, unless it repeats the previous one.
func (b *Bridge) runPeriodically(ctx context.Context, message string, task func(context.Context) error) {
	for loggedError := ""; ; {
		if err := task(ctx); err == nil {
			loggedError = ""
		} else if err.Error() != loggedError {
			loggedError = err.Error()
			background.LogIfError(ctx, b.log, message, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// reconcileInterval bounds how far the stored head lags the journal.
const reconcileInterval = 2 * time.Second

func (b *Bridge) reconcileState(ctx context.Context) error {
	return b.guard.Reconcile(ctx, b.txn, b.slack.Now())
}

// runGuard compares the journal with the store until ctx ends. It calls fail if the database's file is gone.
func (b *Bridge) runGuard(ctx context.Context, fail context.CancelCauseFunc) {
	var loggedError string
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconcileInterval):
		}
		switch err := b.reconcileState(ctx); {
		case errors.Is(err, continuity.ErrDatabaseReplaced):
			fail(err)
		case err == nil:
			loggedError = ""
		case err.Error() != loggedError:
			loggedError = err.Error()
			background.LogIfError(ctx, b.log, "the journal's head is not stored", err)
		}
	}
}

func (b *Bridge) runPruner(ctx context.Context) {
	for delay := firstPruneDelay; ; delay = pruneInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		background.LogIfError(ctx, b.log, "cannot prune the database", b.pruneStore(ctx, state.KeyRetention))
		_, err := b.home.PruneInbox(home.DownloadRetention)
		background.LogIfError(ctx, b.log, "cannot prune the downloads", err)
	}
}

func (b *Bridge) pruneStore(ctx context.Context, retention time.Duration) error {
	return errors.Join(b.executor.AbandonQuarantined(ctx, retention), b.db.Prune(ctx, retention))
}
