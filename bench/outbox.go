package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store"
	"github.com/postern/postern/store/sqlite"
)

func init() { suites["outbox"] = outboxSuite }

const (
	queueThreads = 1000
	queueWorkers = 1000
)

// A load is messages in threads. Each thread has a producer, which enqueues so many at a time.
type load struct {
	perThread, atOnce int
	body              string
}

// runLoad enqueues the load, waits for drained, and returns the time for each message.
func (l load) runLoad(put func(thread, from, to int) error, drained func() error) (Figures, error) {
	start, errs := time.Now(), make([]error, queueThreads)
	var producers sync.WaitGroup
	for thread := range queueThreads {
		producers.Go(func() {
			for i := 0; i < l.perThread && errs[thread] == nil; i += l.atOnce {
				errs[thread] = put(thread, i, min(i+l.atOnce, l.perThread))
			}
		})
	}
	producers.Wait()
	err := errors.Join(errs...)
	if err == nil {
		err = drained()
	}
	return Figures{"a message, µs": float64(time.Since(start).Microseconds()) / float64(l.countItems())}, err
}

func (l load) countItems() int64 { return int64(l.perThread * queueThreads) }

// waitUntilSent waits until all are sent, and then until the database says that they are finished.
func (l load) waitUntilSent(sent *atomic.Int64, finished func() (bool, error)) error {
	for ; ; time.Sleep(5 * time.Millisecond) {
		if sent.Load() < l.countItems() {
			continue
		}
		if done, err := finished(); err != nil {
			return err
		} else if done && sent.Load() != l.countItems() {
			return fmt.Errorf("%d sends for %d messages", sent.Load(), l.countItems())
		} else if done {
			return nil
		}
	}
}

type countingSender struct{ sent atomic.Int64 }

func (s *countingSender) Send(context.Context, *outbox.Delivery) (string, error) {
	s.sent.Add(1)
	return "1799000000.000001", nil
}

func (*countingSender) Find(context.Context, *outbox.Delivery) (string, error) { return "", nil }

func (l load) onPostern(db *store.DB) (Figures, error) {
	defer db.Close()
	ctx, sender, queue := context.Background(), new(countingSender), db.Queue("out")
	owner := must(lease.Join(ctx, db, time.Minute))
	courier := outbox.NewCourier(queue, sender, outbox.Options{Limit: queueWorkers})
	var running sync.WaitGroup
	running.Go(func() { courier.Run(ctx, owner) })
	defer running.Wait()
	defer func() { panicIfError(owner.Leave(ctx)) }()
	return l.runLoad(func(thread, from, to int) error {
		var messages []outbox.Message
		for i := from; i < to; i++ {
			messages = append(messages, outbox.Message{Lane: fmt.Sprint("C0OPS:", thread), Key: fmt.Sprint(thread, "/", i), Body: []byte(l.body)})
		}
		return courier.Put(ctx, messages...)
	}, func() error {
		return l.waitUntilSent(&sender.sent, func() (bool, error) { left, err := queue.List(ctx, 1); return len(left) == 0, err })
	})
}

type riverMessage struct {
	Thread, N int
	Body      string
}

func (riverMessage) Kind() string { return "message" }

// onRiver follows River's advice for speed: many workers, a short cool-down, and
// InsertMany for a batch. It neither orders nor deduplicates, which Postern does.
func onRiver[Tx any](l load, driver riverdriver.Driver[Tx]) (Figures, error) {
	ctx, quiet := context.Background(), slog.New(slog.DiscardHandler)
	must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})).Migrate(ctx, rivermigrate.DirectionUp, nil))
	var sent atomic.Int64
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[riverMessage]) error { sent.Add(1); return nil }))
	client := must(river.NewClient(driver, &river.Config{Workers: workers, Logger: quiet, FetchCooldown: 2 * time.Millisecond, FetchPollInterval: 5 * time.Millisecond,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: queueWorkers}}}))
	panicIfError(client.Start(ctx))
	defer func() { panicIfError(client.Stop(ctx)) }()
	return l.runLoad(func(thread, from, to int) error {
		var jobs []river.InsertManyParams
		for i := from; i < to; i++ {
			jobs = append(jobs, river.InsertManyParams{Args: riverMessage{thread, i, l.body}})
		}
		_, err := client.InsertMany(ctx, jobs)
		return err
	}, func() error {
		return l.waitUntilSent(&sent, func() (bool, error) {
			left, err := client.JobList(ctx, river.NewJobListParams().States("available", "running").First(1))
			return err == nil && len(left.Jobs) == 0, err
		})
	})
}

// buildLoads are the two ways to enqueue: as a bridge does, and in River's best case.
func buildLoads(b *Bench) map[string]load {
	n, body := b.Size(100), fmt.Sprintf("%0200d", b.Rand().Uint64())
	return map[string]load{"one at a time": {n, 1, body}, "in batches of 100": {n, 100, body}}
}

func outboxSuite(b *Bench) (err error) {
	for name, l := range buildLoads(b) {
		err = errors.Join(err, b.Compare("Outbox on SQLite, enqueued "+name, "2x",
			Side{"Postern", func() (Figures, error) {
				return l.onPostern(must(sqlite.Open(context.Background(), filepath.Join(b.Dir(), "state.db"))))
			}},
			Side{"River", func() (Figures, error) {
				db := must(sql.Open("sqlite3", "file:"+filepath.Join(b.Dir(), "river.db")+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"))
				defer db.Close()
				db.SetMaxOpenConns(1)
				return onRiver(l, riversqlite.New(db))
			}}))
	}
	return err
}
