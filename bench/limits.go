package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
	"github.com/postern/postern/store/sqlite"
)

func init() { suites["limits"] = benchLimits }

const limitsUser = "U0BENCH"

// limitsFixture is a bridge on a simulated Slack whose rate limits are on.
type limitsFixture struct {
	*slacksim.Server
	ctx      context.Context
	home     string
	channels []string
	endedAt  sync.Map // by the ts of a turn's message
}

// Serve streams for three seconds with two tool calls, unless the text names another behaviour.
func (f *limitsFixture) Serve(ctx context.Context, t *postern.Turn) error {
	switch t.Text {
	case "echo":
		return t.Reply(ctx, "THE END")
	case "ask":
		return t.Authorize(ctx, policy.Action{Tool: "deploy"})
	case "runaway":
		for t.Reply(ctx, "more") == nil {
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	}
	stream := t.Stream(ctx)
	for step := range 30 {
		if step%10 == 9 && step < 20 {
			if err := t.Authorize(ctx, policy.Action{Tool: "lookup", Args: map[string]any{"step": step}}); err != nil {
				return err
			}
			t.Progress(fmt.Sprint("tool call ", step/10+1))
		}
		_, _ = stream.WriteString("some words ")
		time.Sleep(100 * time.Millisecond)
	}
	_, err := stream.WriteString("THE END")
	f.endedAt.Store(t.TS, time.Now())
	return err
}

func (f *limitsFixture) startBridge() (stop func()) {
	access := &gate.Access{AllowFrom: []string{limitsUser}, Channels: map[string]gate.Channel{}}
	for _, id := range f.channels {
		access.Channels[id] = gate.Channel{AllowFrom: []string{limitsUser}}
	}
	rules := must(policy.New(policy.Rule{ID: "lookup", Effect: policy.AutoApprove, Match: policy.Match{Tool: "lookup"}}))
	bridge := must(postern.Open(f.ctx, f.home, f, postern.WithEnv(f.Env()...), postern.WithAccess(access, rules), postern.WithLogger(slog.New(slog.DiscardHandler))))
	ctx, cancel := context.WithCancel(f.ctx)
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()
	for !must(bridge.Status(ctx)).Connected {
		time.Sleep(time.Millisecond)
	}
	return func() { cancel(); panicIfError(<-done); panicIfError(bridge.Close()) }
}

// measureReply returns the seconds from now until a reply to m holds text.
func (f *limitsFixture) measureReply(m slacksim.Message, text string) float64 {
	start := time.Now()
	must(f.WaitReply(f.ctx, m, slacksim.Containing(text)))
	return time.Since(start).Seconds()
}

// startTurn starts a streamed turn, and returns a function that waits for the seconds from its end to its final text.
func (f *limitsFixture) startTurn(channel string) (wait func() float64) {
	m, delay := f.Say(channel, limitsUser, "stream"), make(chan float64, 1)
	go func() {
		f.measureReply(m, "THE END")
		endedAt, _ := f.endedAt.Load(m.TS)
		delay <- time.Since(cmp.Or(endedAt, any(time.Now())).(time.Time)).Seconds()
	}()
	return func() float64 { return <-delay }
}

func (f *limitsFixture) measureLoad(duration time.Duration) Figures {
	defer f.startBridge()()
	var waits []func() float64
	for i := range int(3 * duration.Seconds()) {
		waits = append(waits, f.startTurn(f.channels[i%len(f.channels)]))
		time.Sleep(time.Second / 3)
	}
	var delays []float64
	for _, wait := range waits {
		delays = append(delays, wait())
	}
	return Figures{"turns": float64(len(delays)), "p99, s": computeQuantile(delays, 0.99), "slowest, s": slices.Max(delays),
		"posts": float64(f.Calls("chat.postMessage")), "updates": float64(f.Calls("chat.update")), "429s": float64(f.RateLimited())}
}

func (f *limitsFixture) measureBusyChannel() Figures {
	defer f.startBridge()()
	var waits []func() float64
	for range 20 {
		waits = append(waits, f.startTurn(f.channels[0]))
	}
	time.Sleep(4 * time.Second) // their final texts are queued
	figures := Figures{"card, s": f.measureReply(f.Say(f.channels[0], limitsUser, "ask"), "Approval needed")}
	for _, wait := range waits {
		figures["last final text, s"] = max(figures["last final text, s"], wait())
	}
	return figures
}

func (f *limitsFixture) measureStop() Figures {
	defer f.startBridge()()
	m := f.Say(f.channels[0], limitsUser, "runaway")
	time.Sleep(5 * time.Second)
	countBefore := len(f.Replies(m))
	f.Reply(m, limitsUser, "!stop")
	acknowledged := f.measureReply(m, "Stopped")
	time.Sleep(5 * time.Second)
	partCount := len(slices.DeleteFunc(f.Replies(m)[countBefore:], func(r slacksim.Message) bool { return r.Body() != "more" }))
	return Figures{"acknowledged, s": acknowledged, "further parts": float64(partCount)}
}

func (f *limitsFixture) measureCatchUp(threadCount int) Figures {
	f.SetRateLimits(false)
	f.SetSkew(-3 * 24 * time.Hour)
	stop := f.startBridge()
	var roots []slacksim.Message
	for i := range threadCount {
		roots = append(roots, f.Say(f.channels[i%len(f.channels)], limitsUser, "echo"))
		f.measureReply(roots[i], "THE END")
	}
	stop()
	countReads := func() int { return f.Calls("conversations.history") + f.Calls("conversations.replies") }
	// A thread counts as changed until a catch-up has passed its last reply. This stands for the periodic one.
	db := (*sqlstore.DB)(must(sqlite.Open(f.ctx, filepath.Join(f.home, home.Database))))
	panicIfError(errors.Join(db.Update(f.ctx, func(tx *sqlstore.Tx) error {
		for _, channel := range f.channels {
			state.ChannelCursors.Set(tx, channel, state.ChannelCursor{ScannedAt: time.Now().Add(-3*24*time.Hour + 15*time.Minute)}, 0)
		}
		return nil
	}), db.Close()))
	f.SetSkew(0)
	f.SetRateLimits(true)
	start, callsBefore, readsBefore := time.Now(), f.Calls(""), countReads()
	defer f.startBridge()()
	measureLiveReply := func(root slacksim.Message) float64 {
		start, m := time.Now(), f.Reply(root, limitsUser, "echo")
		must(f.Wait(f.ctx, m.Channel, root.TS, func(r slacksim.Message) bool { return r.FromBot() && r.TS > m.TS }))
		return time.Since(start).Seconds()
	}
	time.Sleep(20 * time.Second)
	figures := Figures{"live reply during, s": measureLiveReply(roots[0])}
	for previous := 0; countReads() != previous; time.Sleep(10 * time.Second) {
		previous, figures["duration, s"] = countReads(), time.Since(start).Seconds()
	}
	figures["calls"], figures["history reads"] = float64(f.Calls("")-callsBefore), float64(countReads()-readsBefore)
	figures["live reply after, s"] = measureLiveReply(roots[1])
	return figures
}

// benchLimits runs each measurement once under each way of metering. Slack's limits dictate the
// times, so they run concurrently, each on a simulator of its own.
func benchLimits(b *Bench) error {
	measurements := []struct {
		title, target string
		channelCount  int
		measure       func(*limitsFixture) Figures
	}{
		{"3 streamed turns a second in 50 channels: from the agent's end to the final text", "p99 under 2 s", 50,
			func(f *limitsFixture) Figures { return f.measureLoad(time.Duration(b.Size(300)) * time.Second) }},
		{"20 streaming turns and a card in one channel", "card in 3 s; last final text in 24 s", 1, (*limitsFixture).measureBusyChannel},
		{"!stop during a runaway reply", "2 s; two further parts", 1, (*limitsFixture).measureStop},
		{"Catch-up after a restart: 50 channels, none changed", "100 calls; a live reply at most 1 s later", 50,
			func(f *limitsFixture) Figures { return f.measureCatchUp(b.Size(1000)) }},
	}
	results := make([][2]Figures, len(measurements))
	var running sync.WaitGroup
	for i, m := range measurements {
		for j, isFixedWindow := range []bool{false, true} {
			f := &limitsFixture{Server: must(slacksim.Start(slacksim.Config{RateLimits: true, FixedWindow: isFixedWindow})), ctx: context.Background(), home: b.Dir()}
			for n := range m.channelCount {
				f.channels = append(f.channels, f.AddChannel(slacksim.Channel{ID: fmt.Sprint("C0LOAD", n)}))
			}
			running.Go(func() {
				defer f.Close()
				results[i][j] = m.measure(f)
			})
		}
	}
	running.Wait()
	for i, m := range measurements {
		fmt.Printf("\n%s (target: %s)\n  %-24s %14s %14s\n", m.title, m.target, "", "token bucket", "fixed window")
		for _, name := range slices.Sorted(maps.Keys(results[i][0])) {
			fmt.Printf("  %-24s %14.3f %14.3f\n", name, results[i][0][name], results[i][1][name])
		}
	}
	return nil
}
