// Command oncall is a bot that runs a model's tool loop. It has the slash command /oncall and the button
// Acknowledge. With the rules in policy.json, a restart needs two people. MODEL_URL is an OpenAI-compatible endpoint.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
)

const maxToolCalls = 8

const acknowledgeButton = `{"type": "actions", "elements": [
  {"type": "button", "action_id": "acknowledge", "text": {"type": "plain_text", "text": "Acknowledge"}}]}`

type bot struct {
	// askModel returns the next tool call or, if it has no Tool, the answer in its Text.
	askModel func(ctx context.Context, transcript []string) (policy.Action, error)
	runTool  func(*postern.Turn, policy.Action) (result string, err error)
}

func (b *bot) Serve(ctx context.Context, t *postern.Turn) error { return b.runToolLoop(ctx, t, t.Text) }

func (b *bot) runToolLoop(ctx context.Context, t *postern.Turn, request string) error {
	transcript := []string{request}
	for range maxToolCalls {
		call, err := b.askModel(ctx, transcript)
		if err != nil {
			return err
		}
		if call.Tool == "" {
			blocks, _ := json.Marshal([]any{map[string]string{"type": "markdown", "text": call.Text}, json.RawMessage(acknowledgeButton)})
			_, err := t.Send(ctx, postern.Message{Text: call.Text, Blocks: blocks})
			return err
		}
		result := "denied"
		if err = t.Authorize(ctx, call); err == nil {
			result, err = b.runTool(t, call)
		}
		if err != nil && !errors.Is(err, postern.ErrDenied) {
			return err
		}
		transcript = append(transcript, call.Tool+": "+result)
	}
	return t.Reply(ctx, "I found no answer within my limit of tool calls.")
}

func (b *bot) listOptions() []postern.Option {
	return []postern.Option{postern.WithProfile(postern.Profile{AsksFirst: true}), postern.WithHandlers(
		postern.Handler{Command: "/oncall", Description: "Investigate an incident", Serve: func(ctx context.Context, t *postern.Turn) error {
			return b.runToolLoop(ctx, t, t.Interaction.Value)
		}},
		postern.Handler{Action: "acknowledge", Serve: func(ctx context.Context, t *postern.Turn) error {
			return t.Reply(ctx, "Acknowledged by "+t.User+".")
		}})}
}

func main() {
	if err := runBot(); err != nil {
		log.Fatal(err)
	}
}

func runBot() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	b := &bot{askModel: newModelClient(os.Getenv("MODEL_URL"), os.Getenv("MODEL_NAME")),
		runTool: func(_ *postern.Turn, call policy.Action) (string, error) {
			return "done (this example only pretends to " + call.Tool + ")", nil
		}}
	bridge, err := postern.Open(ctx, "", b, b.listOptions()...)
	if err != nil {
		return err
	}
	defer bridge.Close()
	return bridge.Run(ctx)
}
