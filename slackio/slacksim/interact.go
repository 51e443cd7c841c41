package slacksim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrNoAck is returned when the app does not acknowledge a click or a submission in time. Slack
// shows the user an error and does not redeliver it.
var ErrNoAck = errors.New("slacksim: the app did not acknowledge the interaction")

type trigger struct {
	user    string
	expires time.Time
	used    bool
}

// A View is a snapshot of a modal.
type View struct {
	ID, User                 string
	Title, Callback, Private string
	// Body is the text of the blocks, as in [Message.Body].
	Body   string
	Inputs []Input
	// Raw is the view as the app sent it.
	Raw json.RawMessage

	blocks        []node
	hash          string
	notifyOnClose bool
}

// An Input is one field of a modal.
type Input struct {
	// Type is the element's, such as "plain_text_input".
	Block, Label, Type string
	Optional           bool
	// Options are the labels to choose from.
	Options []string
}

// Click clicks the button of m with this label as user, and waits for the acknowledgement. It uses
// m as given, so an old snapshot simulates a stale screen. It returns [ErrNotFound], [ErrNoAck],
// [ErrClosed] or ctx.Err().
func (s *Server) Click(ctx context.Context, m Message, user, label string) error {
	b, ok := m.findButton(label)
	if !ok {
		return fmt.Errorf("%w: button %q among %v", ErrNotFound, label, m.Buttons())
	}
	return s.sendBlockAction(ctx, m, user, object{"type": "button", "action_id": b.Action, "block_id": cmp.Or(b.Block, "auto"), "value": b.Value,
		"text": object{"type": "plain_text", "text": b.Label}})
}

func (s *Server) sendBlockAction(ctx context.Context, m Message, user string, action object) error {
	_, err := s.sendInteraction(ctx, user, func() (object, error) {
		action["action_ts"] = s.newTS()
		c := s.channels[m.Channel]
		if c == nil {
			return nil, fmt.Errorf("%w: channel %s", ErrNotFound, m.Channel)
		}
		c.addMember(user)
		container := object{"type": "message", "message_ts": m.TS, "channel_id": c.ID, "is_ephemeral": m.To != ""}
		if m.Thread != "" {
			container["thread_ts"] = m.Thread
		}
		payload := object{
			"type": "block_actions", "container": container, "channel": object{"id": c.ID, "name": cmp.Or(c.Name, "directmessage")},
			"actions": []object{action},
		}
		if m.To == "" {
			payload["message"] = s.toWireMessage(c, &m, true)
		}
		return payload, nil
	})
	return err
}

// sendInteraction takes s.mu, sends the payload that build makes and waits for its ack.
func (s *Server) sendInteraction(ctx context.Context, user string, build func() (object, error)) (json.RawMessage, error) {
	e := &envelope{kind: "interactive", ackPayload: make(chan json.RawMessage, 1)}
	s.mu.Lock()
	u := s.getOrAddUser(user)
	payload, err := build()
	if err == nil {
		id := s.newID("trigger.")
		s.triggers[id] = trigger{user: user, expires: time.Now().Add(s.cfg.TriggerTTL)}
		payload["trigger_id"], payload["api_app_id"] = id, AppID
		if _, isCommand := payload["command"]; isCommand {
			e.kind = "slash_commands"
			payload["user_id"], payload["user_name"], payload["team_id"], payload["team_domain"] = u.ID, u.Name, TeamID, "simulated"
		} else {
			payload["user"] = object{"id": u.ID, "username": u.Name, "name": u.Name, "team_id": u.Team}
			payload["team"] = object{"id": TeamID, "domain": "simulated"}
		}
		if s.cfg.Enterprise != "" {
			payload["enterprise"] = object{"id": s.cfg.Enterprise}
		}
		e.payload = encodeJSON(payload)
		if !s.deliverEnvelope(e) {
			err = fmt.Errorf("%w: no socket is open", ErrNoAck)
		}
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	select {
	case response, ok := <-e.ackPayload:
		if !ok {
			return nil, ErrNoAck
		}
		return response, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.done:
		return nil, ErrClosed
	}
}

func (s *Server) viewsOpen(r *request) (any, string) {
	t, ok := s.triggers[r.getArg("trigger_id")]
	switch {
	case !ok:
		return nil, "invalid_trigger_id"
	case t.used:
		return nil, "exchanged_trigger_id"
	case time.Now().After(t.expires):
		return nil, "expired_trigger_id"
	}
	response, errorName := s.showView(r, s.newID("V"), t.user)
	if errorName == "" {
		t.used = true
		s.triggers[r.getArg("trigger_id")] = t
	}
	return response, errorName
}

func (s *Server) viewsUpdate(r *request) (any, string) {
	v := s.views[r.getArg("view_id")]
	if v == nil {
		return nil, "not_found"
	}
	if hash := r.getArg("hash"); hash != "" && hash != v.hash {
		return nil, "hash_conflict"
	}
	return s.showView(r, v.ID, v.User)
}

// showView checks the call's view and puts it on a user's screen.
func (s *Server) showView(r *request, id, user string) (any, string) {
	var sent struct {
		Type                 string
		Title, Submit, Close label
		Blocks               []node
		Callback             string `json:"callback_id"`
		Private              string `json:"private_metadata"`
		NotifyOnClose        bool   `json:"notify_on_close"`
	}
	if json.Unmarshal([]byte(r.getArg("view")), &sent) != nil || sent.Type != "modal" {
		return nil, "invalid_arguments"
	}
	v := &View{
		ID: id, User: user, Title: sent.Title.Text, Callback: sent.Callback, Private: sent.Private, Body: renderBody(sent.Blocks),
		Raw: json.RawMessage(r.getArg("view")), blocks: sent.Blocks, hash: s.newTS(), notifyOnClose: sent.NotifyOnClose,
	}
	for _, b := range sent.Blocks {
		if b.Type == "input" && b.Element != nil {
			in := Input{Block: b.BlockID, Label: b.Label.Text, Type: b.Element.Type, Optional: b.Optional}
			for _, o := range b.Element.Options {
				in.Options = append(in.Options, o.Text.Text)
			}
			v.Inputs = append(v.Inputs, in)
		}
	}
	r.checkLength("title", v.Title, 1, 24)
	r.checkLength("submit", sent.Submit.Text, min(1, len(v.Inputs)), 24)
	r.checkLength("close", sent.Close.Text, 0, 24)
	r.checkLength("callback_id", v.Callback, 0, 255)
	r.checkLength("private_metadata", v.Private, 0, 3000)
	if r.checkBlocks(sent.Blocks, maxModalBlocks) != "" {
		return nil, "invalid_arguments"
	}
	s.views[id], s.openViewByUser[user] = v, id
	s.notifyWatchers(Change{Kind: Modal, View: *v})
	return object{"ok": true, "view": v.toWire(object{})}, ""
}

func (v *View) toWire(values object) object {
	var w object
	_ = json.Unmarshal(v.Raw, &w)
	w["id"], w["team_id"], w["app_id"], w["bot_id"], w["hash"] = v.ID, TeamID, AppID, BotID, v.hash
	w["state"] = object{"values": values}
	return w
}

// View returns the modal that a user has open.
func (s *Server) View(user string) (View, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.views[s.openViewByUser[user]]; v != nil {
		return *v, true
	}
	return View{}, false
}

// WaitView waits until user has a modal open. Its error wraps ctx.Err() or [ErrClosed].
func (s *Server) WaitView(ctx context.Context, user string) (View, error) {
	q := s.addWatcher(topic{}, func() []Change {
		if v := s.views[s.openViewByUser[user]]; v != nil {
			return []Change{{Kind: Modal, View: *v}}
		}
		return nil
	})
	found, err := s.waitForChange(ctx, topic{}, q, func(c Change) bool { return c.Kind == Modal && c.View.User == user })
	if err != nil {
		return View{}, fmt.Errorf("slacksim: no modal opened for %s: %w", user, err)
	}
	return found.View, nil
}

// Submit fills in v and submits it. Fields are identified by label or block ID, and options by
// label or value; an omitted field keeps its initial value. It returns the app's validation errors
// by block ID; if there are none, the modal has closed. Other errors are as for [Server.Click].
func (s *Server) Submit(ctx context.Context, v View, fields map[string][]string) (map[string]string, error) {
	values, err := v.buildState(fields)
	if err != nil {
		return nil, err
	}
	raw, err := s.sendInteraction(ctx, v.User, func() (object, error) {
		if s.views[v.ID] == nil {
			return nil, fmt.Errorf("%w: modal %s is closed", ErrNotFound, v.ID)
		}
		return object{"type": "view_submission", "view": v.toWire(values)}, nil
	})
	if err != nil {
		return nil, err
	}
	var ack struct {
		Action string `json:"response_action"`
		Errors map[string]string
		View   json.RawMessage
	}
	_ = json.Unmarshal(raw, &ack)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch ack.Action {
	case "errors":
		return ack.Errors, nil
	case "update", "push":
		r := &request{Call: Call{Args: map[string][]string{"view": {string(ack.View)}}}}
		if _, errorName := s.showView(r, v.ID, v.User); errorName != "" {
			return nil, fmt.Errorf("slacksim: the ack's view is invalid: %s %v", errorName, r.details)
		}
	default:
		delete(s.views, v.ID)
	}
	return map[string]string{}, nil
}

// Dismiss has the user close a modal without submitting it.
func (s *Server) Dismiss(ctx context.Context, v View) error {
	s.mu.Lock()
	delete(s.views, v.ID)
	s.mu.Unlock()
	if !v.notifyOnClose {
		return nil
	}
	_, err := s.sendInteraction(ctx, v.User, func() (object, error) {
		return object{"type": "view_closed", "view": v.toWire(object{}), "is_cleared": false}, nil
	})
	return err
}

// buildState returns the state of v for fields, rejecting input that Slack's client would not
// send.
func (v *View) buildState(fields map[string][]string) (object, error) {
	for name := range fields {
		if !slices.ContainsFunc(v.Inputs, func(in Input) bool { return in.Block == name || in.Label == name }) {
			return nil, fmt.Errorf("%w: field %q among %v", ErrNotFound, name, v.Inputs)
		}
	}
	values := object{}
	for _, b := range v.blocks {
		if b.Type != "input" || b.Element == nil {
			continue
		}
		given, ok := fields[b.BlockID]
		if !ok {
			given, ok = fields[b.Label.Text]
		}
		if !ok {
			given = b.Element.getInitialValues()
		}
		if len(given) == 0 && !b.Optional {
			return nil, fmt.Errorf("slacksim: field %q is required", b.Label.Text)
		}
		state, err := b.Element.buildState(given)
		if err != nil {
			return nil, err
		}
		values[b.BlockID] = object{b.Element.ActionID: state}
	}
	return values, nil
}

func (n *node) getInitialValues() (values []string) {
	if n.InitialValue != "" {
		values = append(values, n.InitialValue)
	}
	if n.InitialOption != nil {
		values = append(values, n.InitialOption.Value)
	}
	for _, o := range n.InitialOptions {
		values = append(values, o.Value)
	}
	return values
}

func (n *node) buildState(given []string) (object, error) {
	field, chosen := "value", []any{}
	for _, name := range given {
		if n.Options == nil {
			chosen = append(chosen, name)
			continue
		}
		i := slices.IndexFunc(n.Options, func(o node) bool { return o.Text.Text == name })
		if i < 0 {
			i = slices.IndexFunc(n.Options, func(o node) bool { return o.Value == name })
		}
		if i < 0 {
			return nil, fmt.Errorf("%w: option %q", ErrNotFound, name)
		}
		chosen = append(chosen, object{"value": n.Options[i].Value, "text": object{"type": "plain_text", "text": n.Options[i].Text.Text}})
	}
	switch n.Type {
	case "multi_static_select", "checkboxes":
		return object{"type": n.Type, "selected_options": chosen}, nil
	case "static_select", "radio_buttons":
		field = "selected_option"
	}
	return object{"type": n.Type, field: append(chosen, nil)[0]}, nil
}
