// Barebot repeats each message on package slackio alone. It stores and signs nothing,
// so it shows what the wire and the simulator cost a Go program.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

func runBot(ctx context.Context) error {
	client, err := slackio.New(slackio.Config{BotToken: os.Getenv("SLACK_BOT_TOKEN"), AppToken: os.Getenv("SLACK_APP_TOKEN"), APIURL: os.Getenv("SLACK_API_URL")})
	if err != nil {
		return err
	}
	if _, err = client.Identify(ctx); err != nil {
		return err
	}
	return client.Listen(ctx, func(_ context.Context, e slackio.Event) (any, error) {
		if m, ok := e.(*slackio.Message); ok && !m.Self {
			go func() {
				part := slackio.Part{Channel: m.Channel, Thread: m.Root(), Markdown: m.Text}
				if _, err := client.Send(ctx, &outbox.Delivery{Key: m.TS, Body: part.Encode()}); err != nil && ctx.Err() == nil {
					log.Print(err)
				}
			}()
		}
		return nil, nil
	})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := runBot(ctx); err != nil {
		log.Print(err)
	}
}
