package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/slackio/slacksim"
)

func init() {
	fakeagent.Main()
	suites["acp"] = benchACP
}

// acpFixture is a bridge between the simulated Slack and a scripted agent in a process of its own.
type acpFixture struct {
	*slacksim.Server
	ctx context.Context
}

const acpChannel, acpUser = "C0BENCH", "U0BENCH"

func (s acpFixture) sendPrompt(text string) slacksim.Message {
	return s.Say(acpChannel, acpUser, slacksim.Mention+" "+text)
}

// acpSide runs measure once a first turn has warmed everything up.
func acpSide(b *Bench, threads int, prompt func(*fakeagent.Call), measure func(acpFixture) (Figures, error)) Side {
	return Side{"postern", func() (Figures, error) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		sim := must(slacksim.Start(slacksim.Config{}))
		defer sim.Close()
		sim.AddChannel(slacksim.Channel{ID: acpChannel, Name: "bench"})
		agent := must(fakeagent.Start(fakeagent.Script{Prompt: func(c *fakeagent.Call) string {
			if c.Text() == "warm" {
				c.Say("warm")
			} else {
				prompt(c)
			}
			return ""
		}}))
		defer agent.Close()
		bridge := must(postern.Open(ctx, b.Dir(), acpchan.New(acpchan.Config{Command: agent.Command, Dir: os.TempDir()}), postern.WithEnv(sim.Env()...),
			postern.WithAccess(&gate.Access{Channels: map[string]gate.Channel{acpChannel: {AllowFrom: []string{acpUser}}}}, nil),
			postern.WithSettings(postern.Settings{MaxConcurrentSessions: threads}), postern.WithLogger(slog.New(slog.DiscardHandler))))
		defer bridge.Close()
		done := make(chan error)
		go func() { done <- bridge.Run(ctx) }()
		defer func() { cancel(); panicIfError(<-done) }()
		panicIfError(sim.WaitConnected(ctx))
		s := acpFixture{sim, ctx}
		must(sim.WaitReply(ctx, s.sendPrompt("warm"), slacksim.Containing("warm")))
		return measure(s)
	}}
}

func benchACP(b *Bench) error {
	threads := b.Size(1000)
	var together sync.WaitGroup
	err := b.Compare(fmt.Sprintf("ACP: %d threads at once", threads), "each gets its own answer", acpSide(b, threads, func(c *fakeagent.Call) {
		together.Done()
		together.Wait()
		c.Say("answer to " + c.Text())
	}, func(s acpFixture) (Figures, error) {
		together.Add(threads)
		start, asked := time.Now(), make([]slacksim.Message, threads)
		for i := range asked {
			asked[i] = s.sendPrompt(fmt.Sprint(i, "."))
		}
		for i, m := range asked {
			if _, err := s.WaitReply(s.ctx, m, slacksim.Containing(fmt.Sprint("answer to ", i, "."))); err != nil {
				return nil, err
			}
		}
		return Figures{"all answered, s": time.Since(start).Seconds()}, nil
	}))
	if err != nil {
		return err
	}

	for _, updates := range []int{b.Size(10_000), b.Size(100_000)} {
		var taken atomic.Int64
		err := b.Compare(fmt.Sprintf("ACP: %d updates in one turn, under Slack's limits", updates), "linear time", acpSide(b, 1, func(c *fakeagent.Call) {
			start := time.Now()
			for i := range updates {
				if i%10 == 0 {
					c.Say("w ")
				} else {
					c.Update("tool_call_update", fakeagent.Object{"toolCallId": fmt.Sprint(i / 100), "title": fmt.Sprint("step ", i)})
				}
			}
			_, _ = c.Request("bench/barrier", nil) // refused once all before it has been read
			taken.Store(int64(time.Since(start)))
			c.Say("end")
		}, func(s acpFixture) (Figures, error) {
			s.SetRateLimits(true)
			writes := func() int { return s.Calls("chat.postMessage") + s.Calls("chat.update") }
			start, before, m := time.Now(), writes(), s.sendPrompt("flood")
			for text := ""; (!strings.Contains(text, "end") || strings.Count(text, "w") < (updates+9)/10) && s.ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				text = ""
				for _, reply := range s.Replies(m) {
					text += reply.Body()
					for _, file := range reply.Files { // a long reply is sent as a file
						text += string(file.Data)
					}
				}
			}
			shown := time.Since(start)
			return Figures{"an update, µs": float64(taken.Load()) / 1e3 / float64(updates), "last text shown, s": shown.Seconds(), "writes to Slack": float64(writes() - before),
				"messages": float64(len(s.Replies(m)))}, s.ctx.Err()
		}))
		if err != nil {
			return err
		}
	}

	sent, seen := make(chan time.Time, 1), make(chan struct{}, 1)
	return b.Compare("ACP: from the agent's first chunk to text in Slack", "50 ms", acpSide(b, 64, func(c *fakeagent.Call) {
		sent <- time.Now()
		c.Say("The first words, ")
		<-seen
	}, func(s acpFixture) (Figures, error) {
		var delays []float64
		for range b.Size(15) {
			time.Sleep(2 * time.Second) // more often, the budget has no room for a draft
			_, err := s.WaitReply(s.ctx, s.sendPrompt("go"), slacksim.Containing("first words"))
			if seen <- (struct{}{}); err != nil {
				return nil, err
			}
			delays = append(delays, time.Since(<-sent).Seconds()*1e3)
		}
		return Figures{"median, ms": computeMedian(delays), "99th percentile, ms": computeQuantile(delays, 0.99)}, nil
	}))
}
