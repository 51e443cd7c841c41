package acpchan

import (
	"context"
	"fmt"
	"time"
)

const (
	// methodSteer is an extension that passes a message to a running prompt.
	methodSteer = "_session/steering"
	// outcomeIdle makes the agent refuse a message while no prompt runs, instead of starting one.
	outcomeIdle     = "promptRequired"
	steerTimeout    = 10 * time.Second
	steerRetryDelay = 200 * time.Millisecond
)

// startSteering passes the requester's later messages to the running prompt, if the agent supports that.
func (s *session) startSteering(t *turn) (stop func()) {
	p, id := s.process, s.id
	if !p.Meta.Steering.Supported {
		return func() {}
	}
	promptCtx, cancel := context.WithCancel(t.ctx)
	stopSteering := t.Steer(func(ctx context.Context, text string) error {
		t.closeStream() // so that the response appears below the message
		params := object{"sessionId": id, "_meta": object{"steering": object{"idleBehavior": outcomeIdle}},
			"prompt": s.agent.endPrompt([]block{textBlock("[Slack] The same person adds this while you work:\n"), textBlock(text)})}
		ctx, cancel := context.WithTimeout(ctx, steerTimeout)
		defer cancel()
		for {
			answer, err := sendRequest[struct {
				Outcome string `json:"outcome"`
			}](ctx, p, methodSteer, params)
			if err != nil || answer.Outcome == "injected" {
				return err
			} else if answer.Outcome != outcomeIdle {
				return fmt.Errorf("the outcome of steering is %.40q", answer.Outcome)
			}
			select { // the agent has not started the prompt yet, or has just ended it
			case <-promptCtx.Done():
				return context.Cause(promptCtx)
			case <-time.After(steerRetryDelay):
			}
		}
	})
	return func() { cancel(); stopSteering() }
}
