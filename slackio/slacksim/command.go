package slacksim

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// RunCommand has user run a slash command, such as "/page", in a channel. It returns the text of the app's
// acknowledgement, which Slack shows to that user alone. Errors are as for [Server.Click].
func (s *Server) RunCommand(ctx context.Context, channel, user, command, text string) (string, error) {
	raw, err := s.sendInteraction(ctx, user, func() (object, error) {
		c := s.channels[channel]
		if c == nil {
			return nil, fmt.Errorf("%w: channel %s", ErrNotFound, channel)
		}
		return object{"command": command, "text": text, "channel_id": c.ID, "channel_name": cmp.Or(c.Name, "directmessage")}, nil
	})
	var ack struct{ Text string }
	_ = json.Unmarshal(raw, &ack) // an acknowledgement may be empty
	return ack.Text, err
}

// RunShortcut has user run the message shortcut with that callback id on m. Errors are as for [Server.Click].
func (s *Server) RunShortcut(ctx context.Context, m Message, user, callback string) error {
	_, err := s.sendInteraction(ctx, user, func() (object, error) {
		c := s.channels[m.Channel]
		if c == nil {
			return nil, fmt.Errorf("%w: channel %s", ErrNotFound, m.Channel)
		}
		return object{"type": "message_action", "callback_id": callback, "action_ts": s.newTS(), "message_ts": m.TS,
			"channel": object{"id": c.ID, "name": cmp.Or(c.Name, "directmessage")}, "message": s.toWireMessage(c, &m, true)}, nil
	})
	return err
}

// Select has user choose options, by label or value, in the element of m with that action id. Errors are as for [Server.Click].
func (s *Server) Select(ctx context.Context, m Message, user, actionID string, options ...string) error {
	var blocks []node
	_ = json.Unmarshal(m.Blocks, &blocks) // a message may have none
	for _, block := range blocks {
		elements := block.Elements
		if block.Accessory != nil {
			elements = []node{*block.Accessory}
		}
		if i := slices.IndexFunc(elements, func(e node) bool { return e.ActionID == actionID && e.Options != nil }); i >= 0 {
			action, err := elements[i].buildState(options)
			if err != nil {
				return err
			}
			action["action_id"], action["block_id"] = actionID, cmp.Or(block.BlockID, "auto")
			return s.sendBlockAction(ctx, m, user, action)
		}
	}
	return fmt.Errorf("%w: select %q", ErrNotFound, actionID)
}
