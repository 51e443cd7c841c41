// Command hostbot runs echo bots that share a PostgreSQL as hosts do: each has a
// home, a connection and a socket of its own.
//
//	hostbot URL HOSTS
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"sync"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/store/postgres"
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if f, err := os.Create(os.Getenv("ECHOBOT_PROFILE")); err == nil && pprof.StartCPUProfile(f) == nil {
		defer pprof.StopCPUProfile()
	}
	hosts, _ := strconv.Atoi(os.Args[2])
	var all sync.WaitGroup
	for i := range hosts {
		all.Go(func() {
			if err := serveHome(ctx, filepath.Join(os.Getenv("POSTERN_HOME"), fmt.Sprint(i))); err != nil && ctx.Err() == nil {
				log.Fatal(err)
			}
		})
	}
	all.Wait()
}

func serveHome(ctx context.Context, home string) error {
	db, err := postgres.Open(ctx, os.Args[1])
	if err != nil {
		return err
	}
	echo := postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return t.Reply(ctx, t.Text) })
	access := &gate.Access{AllowFrom: []string{"U0ONE"}, Channels: map[string]gate.Channel{"C0OPS": {}}}
	b, err := postern.Open(ctx, home, echo, postern.WithStore(db), postern.WithAccess(access, nil))
	if err != nil {
		return err
	}
	return b.Run(ctx)
}
