// Command acp puts an ACP agent into Slack, with the tokens and rules in Postern's home:
//
//	go run ./examples/acp opencode acp
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runAgent(ctx, os.Args[1:])
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func runAgent(ctx context.Context, command []string) error {
	bridge, err := postern.Open(ctx, "", acpchan.New(acpchan.Config{Command: command}))
	if err != nil {
		return err
	}
	defer bridge.Close()
	return bridge.Run(ctx)
}
