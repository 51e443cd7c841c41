package slacksim_test

import (
	"fmt"
	"log"

	"github.com/slack-go/slack"

	"github.com/postern/postern/slackio/slacksim"
)

func Example() {
	sim, err := slacksim.Start(slacksim.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer sim.Close()
	ops := sim.AddChannel(slacksim.Channel{Name: "ops"})
	question := sim.Say(ops, "U1", "is it up?")

	// A bot that retries after a lost response posts twice.
	sim.Inject("chat.postMessage", 1, slacksim.LostAnswer())
	bot := slack.New(slacksim.BotToken, slack.OptionAPIURL(sim.APIURL()))
	for range 3 {
		if _, _, err := bot.PostMessage(ops, slack.MsgOptionText("yes", false), slack.MsgOptionTS(question.TS)); err == nil {
			break
		}
	}
	for _, m := range sim.Replies(question) {
		fmt.Println(m.Body())
	}
	// Output:
	// yes
	// yes
}
