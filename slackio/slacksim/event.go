package slacksim

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

type object = map[string]any

// wireMessage is a message, or an event about one, as Slack writes it.
type wireMessage struct {
	Type        string          `json:"type"`
	Subtype     string          `json:"subtype,omitempty"`
	Hidden      bool            `json:"hidden,omitempty"`
	Channel     string          `json:"channel,omitempty"`
	ChannelType string          `json:"channel_type,omitempty"`
	TS          string          `json:"ts"`
	EventTS     string          `json:"event_ts,omitempty"`
	ThreadTS    string          `json:"thread_ts,omitempty"`
	DeletedTS   string          `json:"deleted_ts,omitempty"`
	User        string          `json:"user,omitempty"`
	Team        string          `json:"team,omitempty"`
	UserTeam    string          `json:"user_team,omitempty"`
	BotID       string          `json:"bot_id,omitempty"`
	AppID       string          `json:"app_id,omitempty"`
	Text        string          `json:"text"`
	Blocks      json.RawMessage `json:"blocks,omitempty"`
	Attachments json.RawMessage `json:"attachments,omitempty"`
	Metadata    json.RawMessage `json:"metadata,omitempty"`
	Files       []object        `json:"files,omitempty"`
	Reactions   []object        `json:"reactions,omitempty"`
	Edited      object          `json:"edited,omitempty"`
	ReplyCount  int             `json:"reply_count,omitempty"`
	LatestReply string          `json:"latest_reply,omitempty"`
	Message     *wireMessage    `json:"message,omitempty"`
	Previous    *wireMessage    `json:"previous_message,omitempty"`
}

func (s *Server) toWireMessage(c *conversation, m *Message, metadata bool) *wireMessage {
	w := &wireMessage{
		Type: "message", Subtype: m.Subtype, TS: m.TS, ThreadTS: m.Thread, User: m.User,
		Text: m.Text, Blocks: m.Blocks, Attachments: m.Attachments,
	}
	if u := s.users[m.User]; u != nil {
		w.Team, w.BotID, w.AppID = u.Team, u.Bot, u.App
		if c.Shared || u.Team != TeamID {
			w.UserTeam = u.Team
		}
		if u.Webhook {
			w.User, w.Subtype = "", "bot_message"
		}
	}
	if m.viaApp != "" {
		w.BotID, w.AppID = "B"+m.viaApp, m.viaApp
	}
	if metadata {
		w.Metadata = m.Metadata
	}
	for _, f := range m.Files {
		// Slack leaves the team out of a file share.
		file := f.toWire()
		if c.Shared {
			file = object{"id": f.ID, "mode": "file_access", "file_access": "check_file_info"}
		}
		w.Files, w.Team = append(w.Files, file), ""
	}
	for _, name := range m.Reactions {
		w.Reactions = append(w.Reactions, object{"name": name, "count": 1, "users": []string{BotUser}})
	}
	if m.EditTS != "" {
		w.Edited = object{"user": m.User, "ts": m.EditTS}
	}
	if replies := c.replies[m.TS]; len(replies) > 0 {
		w.ThreadTS, w.ReplyCount, w.LatestReply = m.TS, len(replies), replies[len(replies)-1].TS
	}
	return w
}

// emitMessageEvents sends a new message's events: one mention makes two.
func (s *Server) emitMessageEvents(c *conversation, m *Message, f Fault) {
	w := s.toWireMessage(c, m, true)
	w.Channel, w.EventTS = c.ID, m.TS
	if s.hasHistoryScope(c) && !m.isInvitation {
		w.ChannelType, _ = c.getType()
		messageFault := f
		messageFault.EchoAfter += m.eventDelay
		s.emitEvent(c, w, messageFault)
	}
	mentioned := strings.Contains(m.Text, Mention) || bytes.Contains(m.Blocks, []byte(BotUser))
	if mentioned && m.User != BotUser && c.DMUser == "" && slices.Contains(s.scopes, "app_mentions:read") {
		w.Type, w.ChannelType, w.Files = "app_mention", "", nil
		s.emitEvent(c, w, f)
	}
}

func (s *Server) hasHistoryScope(c *conversation) bool {
	_, scope := c.getType()
	return slices.Contains(s.scopes, scope+":history")
}

// emitHidden sends an event about an earlier message.
func (s *Server) emitHidden(c *conversation, w *wireMessage, f Fault) {
	if s.hasHistoryScope(c) {
		w.Type, w.Hidden, w.Channel, w.TS = "message", true, c.ID, s.newTS()
		w.ChannelType, _ = c.getType()
		w.EventTS = w.TS
		s.emitEvent(c, w, f)
	}
}

type authorization struct {
	Enterprise string `json:"enterprise_id,omitempty"`
	Team       string `json:"team_id"`
	User       string `json:"user_id"`
	IsBot      bool   `json:"is_bot"`
}

// emitEvent wraps an event and sends it, if the bot is in the channel.
func (s *Server) emitEvent(c *conversation, event any, f Fault) {
	if !c.member[BotUser] || f.DropEcho || s.revoked {
		return
	}
	payload := encodeJSON(struct {
		Type           string           `json:"type"`
		Team           string           `json:"team_id"`
		Enterprise     string           `json:"enterprise_id,omitempty"`
		App            string           `json:"api_app_id"`
		Event          any              `json:"event"`
		ID             string           `json:"event_id"`
		Time           int64            `json:"event_time"`
		Authorizations [1]authorization `json:"authorizations"`
		Shared         bool             `json:"is_ext_shared_channel"`
	}{
		"event_callback", TeamID, s.cfg.Enterprise, AppID, event, s.newID("Ev"), s.now().Unix(),
		[1]authorization{{s.cfg.Enterprise, TeamID, BotUser, true}}, c.Shared,
	})
	e := &envelope{kind: "events_api", payload: payload}
	if f.retry {
		e.attempt = 1
	}
	if f.EchoAfter > 0 {
		s.scheduleAfter(f.EchoAfter, func() { s.deliverEnvelope(e) })
		return
	}
	s.deliverEnvelope(e)
}

// encodeJSON marshals one of this package's own values, which cannot fail.
func encodeJSON(v any) []byte {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}
