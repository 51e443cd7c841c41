package postern_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
)

// A deploy bot, on the simulated Slack. Errors are left out for brevity.
func Example() {
	slack, _ := slacksim.Start(slacksim.Config{})
	defer slack.Close()
	home, _ := os.MkdirTemp("", "postern")
	defer os.RemoveAll(home)
	ctx, stop := context.WithCancel(context.Background())

	bridge, _ := postern.Open(ctx, home, postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if err := t.Authorize(ctx, policy.Action{Tool: "deploy", Args: map[string]any{"version": t.Text}}); err != nil {
			return err // refused by a rule or a person; the thread has been told
		}
		return t.Reply(ctx, "Deployed **"+t.Text+"**.")
	}), postern.WithEnv(slack.Env()...), postern.WithAccess(&gate.Access{AllowFrom: []string{"U0OWNER"}}, nil))
	defer bridge.Close()
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()

	_ = slack.WaitConnected(ctx)
	dm := slack.DM("U0OWNER")
	slack.Say(dm, "U0OWNER", "v42")
	card, _ := slack.Wait(ctx, dm, "", slacksim.HasButton("Allow"))
	_ = slack.Click(ctx, card, "U0OWNER", "Allow")
	answer, _ := slack.Wait(ctx, dm, "", slacksim.Containing("Deployed"))
	stop()
	fmt.Println(answer.Body(), <-done)
	// Output: Deployed **v42**. <nil>
}

// runExample runs a bridge with agent while script acts in the owner's DM, and prints the last message that has lastText.
func runExample(agent postern.AgentFunc, script func(context.Context, *slacksim.Server, string, *postern.Bridge), lastText string, opts ...postern.Option) {
	slack, _ := slacksim.Start(slacksim.Config{})
	defer slack.Close()
	home, _ := os.MkdirTemp("", "postern")
	defer os.RemoveAll(home)
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	dm := slack.DM("U0OWNER")
	rules, _ := policy.New(policy.Rule{ID: "posts", Effect: policy.AutoApprove, Match: policy.Match{Tool: policy.ToolPost}})
	bridge, _ := postern.Open(ctx, home, agent, append(opts, postern.WithEnv(slack.Env()...),
		postern.WithAccess(&gate.Access{AllowFrom: []string{"U0OWNER"}, PostTo: []string{dm}}, rules))...)
	defer bridge.Close()
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()
	_ = slack.WaitConnected(ctx)
	script(ctx, slack, dm, bridge)
	answer, _ := slack.Wait(ctx, dm, "", func(m slacksim.Message) bool { return m.FromBot() && strings.Contains(m.Body(), lastText) })
	fmt.Println(answer.Body())
	stop()
	<-done
}

// sendTexts returns a script in which the owner sends each of texts.
func sendTexts(texts ...string) func(context.Context, *slacksim.Server, string, *postern.Bridge) {
	return func(_ context.Context, slack *slacksim.Server, dm string, _ *postern.Bridge) {
		for _, text := range texts {
			slack.Say(dm, "U0OWNER", text)
		}
	}
}

func ExampleThread_Stream() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		stream := t.Stream(ctx)
		for _, word := range []string{"One ", "word ", "at ", "a ", "time."} {
			_, _ = stream.WriteString(word)
		}
		return stream.Close()
	}, sendTexts("count"), "time.")
	// Output: One word at a time.
}

func ExampleThread_Remember() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		if earlier, _ := t.Recall(ctx, "last"); earlier != "" {
			return t.Reply(ctx, "Earlier you said "+earlier)
		}
		return t.Remember(ctx, "last", t.Text)
	}, sendTexts("blue", "green"), "Earlier")
	// Output: Earlier you said blue
}

func ExampleThread_FollowUp() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		if t.Scheduled {
			return t.Reply(ctx, "Reminder: "+t.Text)
		}
		return t.FollowUp(ctx, time.Second, "check the build")
	}, sendTexts("remind me"), "Reminder")
	// Output: Reminder: check the build
}

func ExampleThread_History() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		page, err := t.History(ctx, postern.Query{})
		if err != nil {
			return err
		}
		return t.Reply(ctx, "The first message is "+page.Messages[0].Text)
	}, sendTexts("hello"), "first")
	// Output: The first message is hello
}

func ExampleThread_Download() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		data, err := t.Download(ctx, t.Files[0])
		if err != nil {
			return err
		}
		return t.Reply(ctx, fmt.Sprintf("It has %d bytes.", len(data)))
	}, func(_ context.Context, slack *slacksim.Server, dm string, _ *postern.Bridge) {
		slack.Say(dm, "U0OWNER", "how large?", slacksim.WithFile("log.txt", []byte("12345")))
	}, "bytes")
	// Output: It has 5 bytes.
}

func ExampleThread_Ask() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		answer, err := t.Ask(ctx, postern.Question{Text: "Which region?", Fields: []postern.Field{{ID: "region"}}})
		if err != nil {
			return err
		}
		return t.Reply(ctx, "Deploying to "+answer.Values["region"][0])
	}, func(ctx context.Context, slack *slacksim.Server, dm string, _ *postern.Bridge) {
		slack.Say(dm, "U0OWNER", "deploy")
		prompt, _ := slack.Wait(ctx, dm, "", func(m slacksim.Message) bool { return len(m.Buttons()) > 0 })
		_ = slack.Click(ctx, prompt, "U0OWNER", prompt.Buttons()[0].Label)
		modal, _ := slack.WaitView(ctx, "U0OWNER")
		_, _ = slack.Submit(ctx, modal, map[string][]string{"region": {"eu-west"}})
	}, "Deploying")
	// Output: Deploying to eu-west
}

func ExampleBridge_Post() {
	runExample(replyWithText, func(ctx context.Context, _ *slacksim.Server, channel string, bridge *postern.Bridge) {
		_, _ = bridge.Post(ctx, postern.Post{Channel: channel, Text: "The nightly build passed."})
	}, "nightly")
	// Output: The nightly build passed.
}

func replyWithText(ctx context.Context, t *postern.Turn) error {
	return t.Reply(ctx, "You said "+t.Text)
}

func ExampleVerb() {
	ping := postern.Verb{Name: "ping", Help: "check that I run", Run: func(context.Context, postern.Call) (string, error) { return "pong", nil }}
	runExample(replyWithText, sendTexts("!ping"), "pong", postern.WithProfile(postern.Profile{Verbs: []postern.Verb{ping}}))
	// Output: pong
}

func ExampleWithSecrets() {
	runExample(replyWithText, sendTexts("correct-horse-battery"), "You said", postern.WithSecrets(gate.Secret{Name: "password", Value: "correct-horse-battery"}))
	// Output: You said [redacted:password]
}

func ExampleHandler() {
	page := postern.Handler{Command: "/page", Serve: func(ctx context.Context, t *postern.Turn) error {
		return t.Reply(ctx, "Paged: "+t.Interaction.Value)
	}}
	runExample(replyWithText, func(ctx context.Context, slack *slacksim.Server, dm string, _ *postern.Bridge) {
		_, _ = slack.RunCommand(ctx, dm, "U0OWNER", "/page", "the api is down")
	}, "Paged", postern.WithHandlers(page))
	// Output: Paged: the api is down
}

func ExampleThread_ReportUsage() {
	runExample(func(ctx context.Context, t *postern.Turn) error {
		if err := t.ReportUsage(ctx, postern.Usage{InputTokens: 1200, OutputTokens: 300, Cost: 0.25, Currency: "USD"}); err != nil {
			return err
		}
		return t.Reply(ctx, "Done.")
	}, func(ctx context.Context, slack *slacksim.Server, dm string, bridge *postern.Bridge) {
		slack.Say(dm, "U0OWNER", "summarize")
		_, _ = slack.Wait(ctx, dm, "", slacksim.Containing("Done."))
		report, _ := bridge.Usage(ctx, postern.UsageQuery{By: "user"})
		fmt.Println(report.Rows[0].ID, report.Rows[0].Tokens, report.Rows[0].FormatCost())
	}, "Done.", postern.WithSettings(postern.Settings{Budgets: []postern.Budget{{By: "user", Period: "day", Cost: 5}}}))
	// Output:
	// U0OWNER 1500 0.25 USD
	// Done.
}
