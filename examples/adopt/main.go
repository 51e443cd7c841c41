// Adopt is a slack-go bot that keeps its client and its loop, and takes from
// Postern only the gate and the outbox: adopt ACCESS.json STATE.db
package main

import (
	"context"
	"log"
	"os"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/socketmode"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/store/sqlite"
)

func runBot(ctx context.Context, api *slack.Client, accessFile, stateFile string) error {
	access, err := gate.AccessFile(accessFile).Load()
	if err != nil {
		return err
	}
	wire := slackio.Wrap(api, nil)
	if _, err := wire.Identify(ctx); err != nil {
		return err
	}
	db, err := sqlite.Open(ctx, stateFile)
	if err != nil {
		return err
	}
	defer db.Close()
	owner, err := lease.Join(ctx, db, 0)
	if err != nil {
		return err
	}
	defer func() { _ = owner.Leave(context.Background()) }()

	courier, socket := outbox.NewCourier(db.Queue("replies"), wire, outbox.Options{}), socketmode.New(api)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { courier.Run(ctx, owner); return owner.Err() })
	tasks.Go(func() error { return socket.RunContext(ctx) })
	for {
		select {
		case <-ctx.Done():
			return tasks.Wait()
		case e := <-socket.Events:
			event, _ := wire.Decode(e)
			if m, ok := event.(*slackio.Message); ok && access.Admit(m.From()).Verdict == gate.Admit {
				// The key makes the answer appear once, however often the event arrives.
				pong := slackio.Part{Channel: m.Channel, Thread: m.Root(), Markdown: "pong"}
				if courier.Put(ctx, outbox.Message{Lane: m.Channel + m.Root(), Key: m.Channel + m.TS, Body: pong.Encode()}) != nil {
					continue // without an ack, Slack sends it again
				}
			}
			if e.Request != nil && e.Request.EnvelopeID != "" {
				_ = socket.AckCtx(ctx, e.Request.EnvelopeID, nil)
			}
		}
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: adopt ACCESS.json STATE.db")
	}
	api := slack.New(os.Getenv("SLACK_BOT_TOKEN"), slack.OptionAppLevelToken(os.Getenv("SLACK_APP_TOKEN")))
	log.Fatal(runBot(context.Background(), api, os.Args[1], os.Args[2]))
}
