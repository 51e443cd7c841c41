package slacksim

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	maxPostText    = 40_000 // characters; the rest is cut
	maxUpdateBytes = 4_000
)

type chatResponse struct {
	OK       bool         `json:"ok"`
	Channel  string       `json:"channel"`
	TS       string       `json:"ts"`
	Message  *wireMessage `json:"message,omitempty"`
	Warning  string       `json:"warning,omitempty"`
	Metadata object       `json:"response_metadata,omitempty"`
}

// parseContent validates the text, blocks and attachments of r, and returns them as a new message.
func (r *request) parseContent() (*Message, string) {
	m := &Message{User: BotUser, Thread: r.getArg("thread_ts"), Text: r.getArg("text")}
	blocks := r.getArg("blocks")
	if markdown := r.getArg("markdown_text"); markdown != "" {
		if m.Text != "" || blocks != "" {
			return nil, "markdown_text_conflict"
		}
		if utf8.RuneCountInString(markdown) > maxMarkdown {
			return nil, "msg_too_long"
		}
		m.Text, blocks = markdown, string(encodeJSON([]object{{"type": "markdown", "text": markdown}}))
	}
	if blocks != "" && blocks != "[]" {
		var list []node
		if json.Unmarshal([]byte(blocks), &list) != nil {
			return nil, "invalid_blocks_format"
		}
		if errorName := r.checkBlocks(list, maxMessageBlocks); errorName != "" {
			return nil, errorName
		}
		m.Blocks = json.RawMessage(blocks)
	}
	if list := r.getArg("attachments"); list != "" && list != "[]" {
		if json.Unmarshal([]byte(list), new([]object)) != nil {
			return nil, "invalid_attachments"
		}
		m.Attachments = json.RawMessage(list)
	}
	if m.Text == "" && m.Blocks == nil && m.Attachments == nil {
		return nil, "no_text"
	}
	if len(m.Text) > maxPostText && utf8.RuneCountInString(m.Text) > maxPostText {
		m.Text = string([]rune(m.Text)[:maxPostText])
	}
	return m, ""
}

// parseMetadata returns the metadata of r. Slack drops invalid metadata with only a warning.
func (r *request) parseMetadata(response *chatResponse) json.RawMessage {
	raw := r.getArg("metadata")
	if raw == "" {
		return nil
	}
	var data struct {
		Type    string          `json:"event_type"`
		Payload json.RawMessage `json:"event_payload"`
	}
	if json.Unmarshal([]byte(raw), &data) != nil || data.Type == "" || strings.Contains(data.Type, ".") || data.Payload == nil {
		response.Warning = "invalid_metadata_schema"
		response.Metadata = object{"warnings": []string{response.Warning}}
		return nil
	}
	return json.RawMessage(raw)
}

func (s *Server) chatPostMessage(r *request) (any, string) {
	c, errorName := s.findWritableChannel(r.getArg("channel"))
	if errorName != "" {
		return nil, errorName
	}
	m, errorName := r.parseContent()
	if errorName != "" {
		return nil, errorName
	}
	response := &chatResponse{OK: true, Channel: c.ID}
	m.Metadata = r.parseMetadata(response)
	m.Unfurls = r.isArgTrue("unfurl_links") || r.isArgTrue("unfurl_media") || !r.Args.Has("unfurl_links") || !r.Args.Has("unfurl_media")
	if m.Thread != "" && r.isArgTrue("reply_broadcast") {
		m.Subtype = "thread_broadcast"
	}
	s.publishMessage(c, m, r.fault)
	response.TS, response.Message = m.TS, s.toWireMessage(c, m, true)
	return response, ""
}

func (s *Server) chatPostEphemeral(r *request) (any, string) {
	c, errorName := s.findWritableChannel(r.getArg("channel"))
	if errorName != "" {
		return nil, errorName
	}
	if !c.member[r.getArg("user")] {
		return nil, "user_not_in_channel"
	}
	m, errorName := r.parseContent()
	if errorName != "" {
		return nil, errorName
	}
	m.Channel, m.TS, m.To = c.ID, s.newTS(), r.getArg("user")
	c.ephemerals = append(c.ephemerals, *m)
	s.notifyWatchers(Change{Kind: Whispered, Message: *m})
	return object{"ok": true, "message_ts": m.TS}, ""
}

// findTargetMessage finds the message that a call names in the argument field.
func (s *Server) findTargetMessage(r *request, field string) (*conversation, *Message, string) {
	c, errorName := s.findJoinedChannel(r.getArg("channel"))
	if errorName != "" {
		return nil, nil, errorName
	}
	m := c.byTS[r.getArg(field)]
	if m == nil || m.Subtype == "tombstone" {
		return nil, nil, "message_not_found"
	}
	return c, m, ""
}

func (s *Server) chatUpdate(r *request) (any, string) {
	c, m, errorName := s.findTargetMessage(r, "ts")
	switch {
	case errorName != "":
		return nil, errorName
	case m.User != BotUser:
		return nil, "cant_update_message"
	case len(r.getArg("text")) > maxUpdateBytes:
		return nil, "msg_too_long"
	}
	next, errorName := r.parseContent()
	if errorName != "" {
		return nil, errorName
	}
	response := &chatResponse{OK: true, Channel: c.ID, TS: m.TS}
	s.updateMessage(c, m, r.fault, func() {
		m.Text, m.EditTS, m.Edits = next.Text, s.newTS(), m.Edits+1
		// What the call leaves out is kept, but text alone replaces the blocks.
		if next.Text != "" || r.Args.Has("blocks") {
			m.Blocks = next.Blocks
		}
		if r.Args.Has("attachments") {
			m.Attachments = next.Attachments
		}
		if r.Args.Has("metadata") {
			m.Metadata = r.parseMetadata(response)
		}
	})
	response.Message = s.toWireMessage(c, m, true)
	return response, ""
}

func (s *Server) chatDelete(r *request) (any, string) {
	c, m, errorName := s.findTargetMessage(r, "ts")
	if errorName != "" {
		return nil, errorName
	}
	if m.User != BotUser {
		return nil, "cant_delete_message"
	}
	s.removeMessage(c, m, r.fault)
	return &chatResponse{OK: true, Channel: c.ID, TS: m.TS}, ""
}

func (s *Server) chatGetPermalink(r *request) (any, string) {
	c, m, errorName := s.findTargetMessage(r, "message_ts")
	if errorName != "" {
		return nil, errorName
	}
	link := s.base + "/archives/" + c.ID + "/p" + strings.Replace(m.TS, ".", "", 1)
	if m.Thread != "" {
		link += "?thread_ts=" + m.Thread + "&cid=" + c.ID
	}
	return object{"ok": true, "channel": c.ID, "permalink": link}, ""
}

var emojiName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9_+'-]+(::skin-tone-[2-6])?$`) })

func (s *Server) reactionsAdd(r *request) (any, string) {
	_, m, errorName := s.findTargetMessage(r, "timestamp")
	switch name := r.getArg("name"); {
	case errorName != "":
		return nil, errorName
	case !emojiName().MatchString(name):
		return nil, "invalid_name"
	case slices.Contains(m.Reactions, name):
		return nil, "already_reacted"
	default:
		m.Reactions = append(slices.Clip(m.Reactions), name)
	}
	s.notifyWatchers(Change{Kind: Reacted, Message: *m})
	return object{"ok": true}, ""
}

func (s *Server) reactionsRemove(r *request) (any, string) {
	_, m, errorName := s.findTargetMessage(r, "timestamp")
	if errorName != "" {
		return nil, errorName
	}
	i := slices.Index(m.Reactions, r.getArg("name"))
	if i < 0 {
		return nil, "no_reaction"
	}
	m.Reactions = slices.Concat(m.Reactions[:i], m.Reactions[i+1:])
	s.notifyWatchers(Change{Kind: Reacted, Message: *m})
	return object{"ok": true}, ""
}

func (s *Server) pinsAdd(r *request) (any, string) {
	c, m, errorName := s.findTargetMessage(r, "timestamp")
	if errorName != "" {
		return nil, errorName
	}
	if slices.Contains(c.pins, m.TS) {
		return nil, "already_pinned"
	}
	c.pins = append(c.pins, m.TS)
	return object{"ok": true}, ""
}

func (s *Server) pinsRemove(r *request) (any, string) {
	c, m, errorName := s.findTargetMessage(r, "timestamp")
	if errorName != "" {
		return nil, errorName
	}
	i := slices.Index(c.pins, m.TS)
	if i < 0 {
		return nil, "no_pin"
	}
	c.pins = slices.Delete(c.pins, i, i+1)
	return object{"ok": true}, ""
}

func (s *Server) pinsList(r *request) (any, string) {
	c, errorName := s.findJoinedChannel(r.getArg("channel"))
	if errorName != "" {
		return nil, errorName
	}
	items := []object{}
	for _, ts := range slices.Backward(c.pins) {
		items = append(items, object{"type": "message", "channel": c.ID, "message": s.toWireMessage(c, c.byTS[ts], false)})
	}
	return object{"ok": true, "items": items}, ""
}

// Pin pins m as a user would. It returns [ErrNotFound] if m does not exist.
func (s *Server) Pin(m Message) error {
	return s.withMessage(m, func(c *conversation, m *Message) {
		if !slices.Contains(c.pins, m.TS) {
			c.pins = append(c.pins, m.TS)
		}
	})
}
