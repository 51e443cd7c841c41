package postern_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/slackio/slacksim"
)

func ExampleRouter() {
	slack, _ := slacksim.Start(slacksim.Config{})
	defer slack.Close()
	channel := slack.AddChannel(slacksim.Channel{ID: "C0OPS", Name: "ops"})
	slack.AddUser(slacksim.User{ID: "U0OWNER", Name: "owner"})
	home, _ := os.MkdirTemp("", "postern")
	defer os.RemoveAll(home)
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)

	router := &postern.Router{Default: "echo", Channels: map[string]postern.AgentNames{channel: {"upper", "echo"}}, Agents: map[string]postern.Agent{
		"echo":  postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return t.Reply(ctx, t.Text) }),
		"upper": postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return t.Reply(ctx, strings.ToUpper(t.Text)) }),
	}}
	bridge, _ := postern.Open(ctx, home, router, postern.WithEnv(slack.Env()...),
		postern.WithAccess(&gate.Access{Channels: map[string]gate.Channel{channel: {}}}, nil))
	defer bridge.Close()
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()
	_ = slack.WaitConnected(ctx)

	reply, _ := slack.WaitReply(ctx, slack.Say(channel, "U0OWNER", "hello"), slacksim.Containing("HELLO"))
	fmt.Println(strings.Fields(reply.Body()))
	stop()
	<-done
	// Output: [`upper` HELLO]
}
