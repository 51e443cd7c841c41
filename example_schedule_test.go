package postern_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/slackio/slacksim"
)

func ExampleBridge_Schedules() {
	slack, _ := slacksim.Start(slacksim.Config{})
	defer slack.Close()
	channel := slack.AddChannel(slacksim.Channel{ID: "C0OPS", Name: "ops"})
	slack.AddUser(slacksim.User{ID: "U0OWNER", Name: "owner"})
	home, _ := os.MkdirTemp("", "postern")
	defer os.RemoveAll(home)
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)

	bridge, _ := postern.Open(ctx, home, postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if t.Firing == nil {
			return nil
		}
		return t.Reply(ctx, t.Firing.Job+": 2 builds failed") // without a reply, nothing is posted
	}), postern.WithEnv(slack.Env()...), postern.WithAccess(&gate.Access{PostTo: []string{channel}, Channels: map[string]gate.Channel{channel: {}}}, nil))
	defer bridge.Close()
	_, _ = bridge.Schedules().Add(ctx, postern.Job{Name: "triage", Prompt: "List the failed builds",
		Cron: "0 9 * * mon-fri", Zone: "Europe/Berlin", Channel: channel, User: "U0OWNER"})
	_ = bridge.Schedules().Run(ctx, "triage") // now, instead of at nine
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()

	header, _ := slack.Wait(ctx, channel, "", slacksim.Containing("triage"))
	report, _ := slack.WaitReply(ctx, header, slacksim.Containing("failed"))
	fmt.Println(report.Body())
	stop()
	<-done
	// Output: triage: 2 builds failed
}
