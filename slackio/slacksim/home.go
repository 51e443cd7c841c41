package slacksim

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
)

// OpenHome has user open the app's Home tab.
func (s *Server) OpenHome(user string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dm := s.getOrAddDM(user)
	s.emitEvent(s.mustChannel(dm), object{"type": "app_home_opened", "user": user, "channel": dm, "tab": "home", "event_ts": s.newTS()}, Fault{})
}

// HomeTab returns the blocks that the app last published for user, as a Message with no channel. Its Blocks are nil if there are none.
func (s *Server) HomeTab(user string) Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Message{To: user, Blocks: s.homeTabs[user]}
}

// ClickHome is [Server.Click] for the first button with this label in a result of [Server.HomeTab].
func (s *Server) ClickHome(ctx context.Context, tab Message, label string) error {
	b, ok := tab.findButton(label)
	if !ok {
		return fmt.Errorf("%w: button %q among %v", ErrNotFound, label, tab.Buttons())
	}
	_, err := s.sendInteraction(ctx, tab.To, func() (object, error) {
		id := "V" + tab.To
		return object{"type": "block_actions", "container": object{"type": "view", "view_id": id}, "view": object{"id": id, "type": "home", "blocks": tab.Blocks},
			"actions": []object{{"type": "button", "action_id": b.Action, "block_id": cmp.Or(b.Block, "auto"), "value": b.Value, "action_ts": s.newTS()}}}, nil
	})
	return err
}

func (s *Server) viewsPublish(r *request) (any, string) {
	var view struct {
		Type   string
		Blocks json.RawMessage
	}
	user := r.getArg("user_id")
	if json.Unmarshal([]byte(r.getArg("view")), &view) != nil || view.Type != "home" || user == "" || r.checkBlocks(parseBlocks(view.Blocks), maxModalBlocks) != "" {
		return nil, "invalid_arguments"
	}
	s.homeTabs[user] = view.Blocks
	return object{"ok": true, "view": object{"id": "V" + user, "type": "home", "team_id": TeamID, "app_id": AppID, "bot_id": BotID}}, ""
}
