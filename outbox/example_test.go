package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/sqlite"
)

// lossyService accepts each message, and then loses the response.
type lossyService map[string]bool

func (b lossyService) Send(_ context.Context, d *outbox.Delivery) (string, error) {
	b[d.Key] = true
	fmt.Println("posted", string(d.Body))
	return "", errors.New("connection reset")
}

func (b lossyService) Find(_ context.Context, d *outbox.Delivery) (receipt string, err error) {
	if b[d.Key] {
		receipt = "id of " + d.Key
	}
	return receipt, nil
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir)
	db, _ := sqlite.Open(ctx, filepath.Join(dir, "state.db"))
	defer db.Close()
	owner, _ := lease.Join(ctx, db, 0)
	defer func() { _ = owner.Leave(context.Background()) }()

	courier := outbox.NewCourier(db.Queue("out"), lossyService{}, outbox.Options{ReconcileDelay: time.Millisecond,
		Finished: func(_ *outbox.Claim, stored outbox.Item) {
			if stored.State == outbox.Done {
				fmt.Println("delivered:", stored.Receipt)
				stop()
			}
		}})
	hello := outbox.Message{Lane: "thread 1", Key: "greeting", Body: []byte("hello")}
	_ = courier.Put(ctx, hello, hello)
	courier.Run(ctx, owner)
	// Output:
	// posted hello
	// delivered: id of greeting
}

// A timeout ends a claim whose handler cannot be interrupted, so that the partition's next message is handled.
func ExampleWorker_Complete() {
	ctx, stop := context.WithCancel(context.Background())
	dir, _ := os.MkdirTemp("", "outbox")
	defer os.RemoveAll(dir)
	db, _ := sqlite.Open(ctx, filepath.Join(dir, "state.db"))
	defer db.Close()
	owner, _ := lease.Join(ctx, db, 0)
	defer func() { _ = owner.Leave(context.Background()) }()

	worker := &outbox.Worker{Store: db.Queue("jobs")}
	worker.Handle = func(_ context.Context, owner *lease.Owner, c *outbox.Claim) outbox.Outcome {
		if c.Key == "blocked" {
			timer := time.AfterFunc(time.Millisecond, func() {
				worker.Complete(owner, c, outbox.Outcome{State: outbox.Dead, Reason: "timed out"})
			})
			<-ctx.Done() // stands for a call that outlasts the timeout
			if !timer.Stop() {
				return outbox.Outcome{IsDetached: true}
			}
		}
		return outbox.Outcome{State: outbox.Done, Reason: "completed"}
	}
	worker.Finished = func(c *outbox.Claim, o outbox.Outcome, _ outbox.Item) {
		fmt.Println(c.Key+":", o.Reason)
		if c.Key == "next" {
			stop()
		}
	}
	_, _ = worker.Store.Put(ctx, "", outbox.Message{Lane: "thread 1", Key: "blocked"}, outbox.Message{Lane: "thread 1", Key: "next"})
	worker.Run(ctx, owner)
	// Output:
	// blocked: timed out
	// next: completed
}
