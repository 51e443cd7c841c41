// Echobot repeats each message, through the whole pipeline with its defaults.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"

	"github.com/postern/postern"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if f, err := os.Create(os.Getenv("ECHOBOT_PROFILE")); err == nil && pprof.StartCPUProfile(f) == nil {
		defer pprof.StopCPUProfile()
	}
	bridge, err := postern.Open(ctx, "", postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		err := t.Reply(ctx, t.Text)
		if t.Text == "hold" {
			<-ctx.Done()
		}
		return err
	}))
	if err == nil {
		err = bridge.Run(ctx)
	}
	if err != nil {
		log.Print(err)
	}
}
