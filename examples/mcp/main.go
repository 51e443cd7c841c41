// Command mcp is a Claude Code channel of your own, on the home that postern uses.
//
//	go build -o slack-channel ./examples/mcp
//	claude mcp add postern "$PWD/slack-channel"
//	claude --dangerously-load-development-channels server:postern
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/postern/postern"
	"github.com/postern/postern/mcpchan"
)

func main() {
	if err := runChannel(); err != nil {
		log.Fatal(err)
	}
}

func runChannel() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	channel := mcpchan.New(mcpchan.Options{})
	bridge, err := postern.Open(ctx, "", channel)
	if err != nil {
		return err
	}
	defer bridge.Close()
	return channel.Run(ctx, bridge, os.Stdin, os.Stdout)
}
