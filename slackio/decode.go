package slackio

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackevents"
	"github.com/slack-go/slack/socketmode"

	"github.com/postern/postern/internal/slacktext"
)

// A frame is one message on a socket.
type frame struct {
	Type    string  `json:"type"`
	ID      string  `json:"envelope_id"`
	Sockets int     `json:"num_connections"`
	Reason  string  `json:"reason"`
	Payload payload `json:"payload"`
}

// A payload is an Events API callback or an interaction.
type payload struct {
	Type   string      `json:"type"`
	App    string      `json:"api_app_id"`
	Shared bool        `json:"is_ext_shared_channel"`
	Event  wireMessage `json:"event"`

	// These four are set for a slash command.
	Command   string `json:"command"`
	Text      string `json:"text"`
	UserID    string `json:"user_id"`
	ChannelID string `json:"channel_id"`

	Trigger string `json:"trigger_id"`
	User    struct {
		ID   string `json:"id"`
		Team string `json:"team_id"`
	} `json:"user"`
	Team      struct{ ID string } `json:"team"`
	Channel   struct{ ID string } `json:"channel"`
	Container struct {
		TS      string `json:"message_ts"`
		Thread  string `json:"thread_ts"`
		Channel string `json:"channel_id"`
	} `json:"container"`
	Message  wireMessage    `json:"message"`
	Callback string         `json:"callback_id"`
	Actions  []elementState `json:"actions"`
	View     struct {
		ID       string `json:"id"`
		Type     string `json:"type"`
		Callback string `json:"callback_id"`
		Private  string `json:"private_metadata"`
		State    struct {
			Values map[string]map[string]elementState `json:"values"`
		} `json:"state"`
	} `json:"view"`
}

// A elementState is the state of a button or an input.
type elementState struct {
	Action  string                   `json:"action_id"`
	Value   string                   `json:"value"`
	Option  struct{ Value string }   `json:"selected_option"`
	Options []struct{ Value string } `json:"selected_options"`

	User          string   `json:"selected_user"`
	Channel       string   `json:"selected_channel"`
	Conversation  string   `json:"selected_conversation"`
	Date          string   `json:"selected_date"`
	Time          string   `json:"selected_time"`
	Users         []string `json:"selected_users"`
	Channels      []string `json:"selected_channels"`
	Conversations []string `json:"selected_conversations"`
}

func (e *elementState) listSelected() (values []string) {
	if value := cmp.Or(e.Option.Value, e.User, e.Channel, e.Conversation, e.Date, e.Time); value != "" {
		values = append(values, value)
	}
	for _, option := range e.Options {
		values = append(values, option.Value)
	}
	return slices.Concat(values, e.Users, e.Channels, e.Conversations)
}

type wireMessage struct {
	slacktext.Message
	Type        string              `json:"type"`
	Subtype     string              `json:"subtype"`
	Channel     string              `json:"channel"`
	ChannelType string              `json:"channel_type"`
	TS          string              `json:"ts"`
	Thread      string              `json:"thread_ts"`
	DeletedTS   string              `json:"deleted_ts"`
	EventTS     string              `json:"event_ts"`
	User        string              `json:"user"`
	Tab         string              `json:"tab"`
	Inviter     string              `json:"inviter"`
	App         string              `json:"app_id"`
	Team        string              `json:"team"`
	UserTeam    string              `json:"user_team"`
	Edited      struct{ TS string } `json:"edited"`
	Replies     int                 `json:"reply_count"`
	LatestReply string              `json:"latest_reply"`
	Current     *wireMessage        `json:"message"`
	Previous    *wireMessage        `json:"previous_message"`
	BotProfile  struct {
		App string `json:"app_id"`
	} `json:"bot_profile"`
	Metadata struct {
		Type    string               `json:"event_type"`
		Payload struct{ Key string } `json:"event_payload"`
	} `json:"metadata"`
}

// Decode converts a slack-go value to an Event: a [socketmode.Event], a
// [slackevents.EventsAPIEvent], a [slack.InteractionCallback], a [slack.SlashCommand], a pointer to one, or the JSON of an
// envelope or a payload. It returns false for any other value and for unsupported events. If the
// event does not show whether the sender is external, Decode calls users.info with a timeout of
// two seconds.
func (c *Client) Decode(v any) (Event, bool) {
	event := c.decodeEvent(v)
	if event == nil {
		return nil, false
	}
	if err := c.resolveExternal(context.Background(), event); err != nil {
		c.log.Warn("users.info failed; treating the sender as external", "err", err)
	}
	return event, true
}

func (c *Client) decodeEvent(v any) Event {
	switch v := v.(type) {
	case socketmode.Event:
		return c.decodeEvent(&v)
	case slackevents.EventsAPIEvent:
		return c.decodeEvent(v.Data)
	case slack.InteractionCallback:
		return c.decodeEvent(&v)
	case *socketmode.Event:
		if v != nil && v.Request != nil {
			return c.decodeEvent(encodeJSON(v.Request))
		} else if v != nil {
			return c.decodeEvent(v.Data)
		}
	case *slackevents.EventsAPIEvent:
		if v != nil {
			return c.decodeEvent(v.Data)
		}
	case *slackevents.EventsAPICallbackEvent, *slack.InteractionCallback, slack.SlashCommand, *slack.SlashCommand:
		return c.decodeEvent(encodeJSON(v))
	case json.RawMessage:
		return c.decodeEvent([]byte(v))
	case string:
		return c.decodeEvent([]byte(v))
	case []byte:
		var f frame
		if !unmarshalLenient(v, &f) {
			return nil
		}
		if f.Payload.Type == "" {
			unmarshalLenient(v, &f.Payload)
		}
		return c.decodeFrame(&f)
	}
	return nil
}

// decodeFrame returns the event in f, or nil if its type is not handled.
func (c *Client) decodeFrame(f *frame) Event {
	p := &f.Payload
	team := cmp.Or(p.User.Team, p.Team.ID)
	switch {
	case f.Type == "hello":
		return &Connected{Sockets: f.Sockets}
	case p.Event.Type == "message" || p.Event.Type == "app_mention":
		if m := c.decodeMessageEvent(&p.Event, p.Shared); m != nil && m.Channel != "" && m.TS != "" {
			return m
		}
	case p.Event.Type == "agent_session_stopped":
		return c.decodeSessionStop(&p.Event, p.Shared)
	case p.Event.Type == "app_home_opened" && p.Event.Tab == "home":
		return &HomeOpened{User: p.Event.User}
	case p.Event.Type == "member_joined_channel" && p.Event.User == c.identity.Load().User:
		return &Joined{Channel: p.Event.Channel, Inviter: p.Event.Inviter}
	case p.Type == "block_actions" && len(p.Actions) > 0 && p.Actions[0].Action != linkAction:
		click := &Click{
			User: p.User.ID, Team: team, App: p.App, Trigger: p.Trigger, External: c.isExternalTeam(team), InHome: p.View.Type == "home",
			Channel: cmp.Or(p.Container.Channel, p.Channel.ID), TS: cmp.Or(p.Container.TS, p.Message.TS),
			Action: p.Actions[0].Action, Value: cmp.Or(p.Actions[0].Value, p.Actions[0].Option.Value), Selected: p.Actions[0].listSelected(),
		}
		click.Thread = normalizeThread(click.TS, cmp.Or(p.Container.Thread, p.Message.Thread))
		return click
	case p.Command != "":
		return &SlashCommand{User: p.UserID, App: p.App, Channel: p.ChannelID, Command: p.Command, Text: p.Text, Trigger: p.Trigger}
	case p.Type == "message_action":
		if m := c.decodeMessage(&p.Message, p.Channel.ID, false); m != nil {
			return &Shortcut{User: p.User.ID, App: p.App, Callback: p.Callback, Trigger: p.Trigger, Message: m}
		}
	case p.Type == "view_submission" || p.Type == "view_closed":
		return &Submission{
			User: p.User.ID, Team: team, App: p.App, View: p.View.ID, Callback: p.View.Callback,
			Private: p.View.Private, Closed: p.Type == "view_closed", Values: collectFieldValues(p.View.State.Values),
		}
	}
	return nil
}

func collectFieldValues(state map[string]map[string]elementState) map[string][]string {
	all := map[string][]string{}
	for field, controls := range state {
		for _, c := range controls {
			if c.Value != "" {
				all[field] = append(all[field], c.Value)
			}
			if selected := c.listSelected(); len(selected) > 0 {
				all[field] = append(all[field], selected...)
			}
		}
	}
	return all
}

// normalizeThread returns thread, or "" for a root, to which Slack gives its own ts as thread_ts.
func normalizeThread(ts, thread string) string {
	if thread == ts {
		return ""
	}
	return thread
}

func (c *Client) decodeMessageEvent(w *wireMessage, shared bool) *Message {
	read := func(inner *wireMessage) *Message {
		m := c.decodeMessage(inner, w.Channel, shared)
		if m != nil && w.ChannelType != "" {
			m.DM = w.ChannelType == "im"
		}
		return m
	}
	deleted := func(ts string) *Message {
		m := read(cmp.Or(w.Previous, &wireMessage{}))
		if m != nil {
			m.TS, m.Deleted, m.Mention = ts, true, false
			m.Text, m.Typed, m.Quotes, m.Files, m.PreviewCount = "", "", nil, nil, 0
		}
		return m
	}
	switch {
	case w.Subtype == "message_deleted":
		return deleted(w.DeletedTS)
	case w.Subtype != "message_changed":
		m := read(w)
		if m != nil && w.Type == "app_mention" {
			// Slack also sends this event for an id in code, which is no mention.
			botUser := c.identity.Load().User
			m.Mention = m.Mention || botUser == "" || !strings.Contains(w.Text+string(w.Blocks), botUser)
			m.Edited = m.EditTS != "" // an edit can add the mention
		}
		return m
	case w.Current == nil:
		return nil
	case w.Current.Subtype == "tombstone":
		return deleted(w.Current.TS)
	}
	m := read(w.Current)
	if m == nil || w.Previous == nil && m.EditTS == "" {
		return nil
	}
	if w.Previous != nil {
		old := read(w.Previous)
		sameFile := func(a, b File) bool { return a.ID == b.ID }
		if old != nil && old.Text == m.Text && old.Mention == m.Mention && slices.EqualFunc(old.Files, m.Files, sameFile) {
			return nil
		}
		m.AddsMention = m.Mention && old != nil && !old.Mention
	}
	m.Edited, m.EditTS = true, cmp.Or(m.EditTS, w.TS)
	return m
}

// isContentSubtype is false for Slack's system messages, such as joins and topic changes.
func isContentSubtype(subtype string) bool {
	switch subtype {
	case "", "file_share", "thread_broadcast", "bot_message", "me_message", "tombstone":
		return true
	}
	return false
}

// decodeMessage converts w, or returns nil for a system message.
func (c *Client) decodeMessage(w *wireMessage, channel string, shared bool) *Message {
	if !isContentSubtype(w.Subtype) {
		return nil
	}
	id := c.identity.Load()
	m := &Message{
		Channel: channel, TS: w.TS, Thread: normalizeThread(w.TS, w.Thread), DM: IsDM(channel), Shared: shared,
		User: w.User, Bot: w.BotID, App: cmp.Or(w.App, w.BotProfile.App), Team: cmp.Or(w.UserTeam, w.Team),
		Self:   w.User != "" && w.User == id.User || w.BotID != "" && w.BotID == id.Bot,
		EditTS: w.Edited.TS, Replies: w.Replies, LatestReply: w.LatestReply, Deleted: w.Subtype == "tombstone",
	}
	m.OpensThread = m.DM && m.Thread == "" && !m.Self && c.HasAgentView()
	if m.Deleted {
		return m
	}
	if c.isExternalTeam(w.Team) && !c.isExternalTeam(m.Team) {
		m.Team = w.Team
	}
	if !m.Self && (c.isExternalTeam(m.Team) || m.Team == "" && shared) {
		// In a Grid organisation, every member of a channel that is not shared is internal.
		m.External = shared || id.Enterprise == ""
	}
	if m.Self && w.Metadata.Type == metadataType {
		m.Key = w.Metadata.Payload.Key
	}
	m.setContent(&w.Message, id.User)
	return m
}
