package chaos_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/e2e/chaos"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/internal/testutil/testenv"
)

var (
	kills   = flag.Int("kills", 15, "how often the process is killed; it gets ten messages for each")
	threads = flag.Int("threads", 16, "the number of threads, two in each channel")
	seed    = flag.Uint64("seed", 1, "seed of the messages, kills and faults")
)

// With an argument, the test binary is a bot that streams its echo and asks before every effect.
func TestMain(m *testing.M) {
	if fakeagent.Main(); len(os.Args) != 2 || os.Args[1] != "bot" {
		os.Exit(m.Run())
	}
	b, err := postern.Open(context.Background(), "", postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		switch {
		case t.Text == "crash":
			os.Exit(3)
		case t.Text == "linger" && !t.IsRetry:
			_ = t.Reply(ctx, fmt.Sprint("pid ", os.Getpid()))
			<-ctx.Done()
			log.Print("woke: ", t.Reply(context.Background(), "stale words"))
			return nil
		}
		stream := t.Stream(ctx)
		_, _ = stream.WriteString(t.Text[:len(t.Text)/2])
		time.Sleep(2 * time.Millisecond)
		_, err := stream.WriteString(t.Text[len(t.Text)/2:])
		return err
	}), postern.WithProfile(postern.Profile{AsksFirst: true}))
	if err == nil {
		err = b.Run(context.Background())
	}
	log.Fatal(err)
}

func runChaos(t *testing.T, command ...string) {
	t.Parallel()
	t.Logf("%+v", chaos.Run(t, chaos.Config{Command: command, Kills: *kills, Messages: 10 * *kills, Threads: *threads, Channels: max(*threads/2, 1), Uptime: 600 * time.Millisecond, Seed: *seed}))
}

func TestKilledBinaryLosesAndDoublesNothing(t *testing.T) {
	binary := testenv.Build(t, "cmd/postern")
	runChaos(t, binary, "acp", "--", binary, "demo-agent")
}

func TestKilledStreamingBotLosesAndDoublesNothing(t *testing.T) { runChaos(t, os.Args[0], "bot") }
