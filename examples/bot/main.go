// Bot deploys when asked, if a rule or a person allows it. It reads its tokens
// and access.json from the home: POSTERN_HOME, or postern in your configuration directory.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
)

func answerMessage(ctx context.Context, t *postern.Turn) error {
	version, ok := strings.CutPrefix(t.Text, "deploy ")
	if !ok {
		return t.Reply(ctx, "Say `deploy VERSION`.")
	}
	if err := t.Authorize(ctx, policy.Action{Tool: "deploy", Args: map[string]any{"version": version}}); err != nil {
		return err // refused by a rule or a person; the thread has been told
	}
	return t.Reply(ctx, "Deployed **"+version+"**.")
}

func runBot() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// AsksFirst lets a turn that a crash interrupted run again, unless it was allowed to deploy.
	bridge, err := postern.Open(ctx, "", postern.AgentFunc(answerMessage), postern.WithProfile(postern.Profile{AsksFirst: true}))
	if err != nil {
		return err
	}
	return errors.Join(bridge.Run(ctx), bridge.Close())
}

func main() {
	if err := runBot(); err != nil {
		log.Fatal(err)
	}
}
