package slacksim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// ErrNotFound is wrapped by the error for an unknown message, button, modal or field.
var ErrNotFound = errors.New("slacksim: not found")

// A Message is a snapshot of one message. Its slices are shared: do not write
// to them.
type Message struct {
	// Thread is the root's ts on a reply, and empty on a top-level message.
	Channel, TS, Thread string
	User, Subtype       string
	// Text is the text field as on the wire; [Message.Body] is what people see.
	Text                          string
	Blocks, Attachments, Metadata json.RawMessage
	Files                         []File
	// Reactions are the names of the bot's reactions.
	Reactions []string
	// EditTS is the time of the last edit, and Edits their number.
	EditTS string
	Edits  int
	// To is the only user who sees an ephemeral message.
	To string
	// Unfurls reports that the bot left link or media unfurling on.
	Unfurls bool

	viaApp       string
	eventDelay   time.Duration
	isInvitation bool
}

// Root returns the ts of the thread that m is in or would start.
func (m Message) Root() string { return cmp.Or(m.Thread, m.TS) }

// FromBot reports whether the app under test sent m.
func (m Message) FromBot() bool { return m.User == BotUser && m.Subtype != "channel_join" }

// An Option adds to what [Server.Say] sends.
type Option func(*Message)

// InThread makes the message a reply.
func InThread(root string) Option { return func(m *Message) { m.Thread = root } }

// Broadcast sends a reply to the channel too.
func Broadcast() Option { return func(m *Message) { m.Subtype = "thread_broadcast" } }

// WithBlocks sets the blocks, a JSON array.
func WithBlocks(blocks string) Option { return func(m *Message) { m.Blocks = mustJSON(blocks) } }

// WithAttachments sets the attachments, a JSON array.
func WithAttachments(list string) Option { return func(m *Message) { m.Attachments = mustJSON(list) } }

// WithMetadata sets the metadata, a JSON object.
func WithMetadata(data string) Option { return func(m *Message) { m.Metadata = mustJSON(data) } }

// WithFile attaches a file.
func WithFile(name string, data []byte) Option {
	return func(m *Message) {
		m.Subtype = "file_share"
		m.Files = append(m.Files, File{Name: name, Data: data})
	}
}

// WithVoiceClip attaches an audio file that Slack has transcribed.
func WithVoiceClip(transcript string) Option {
	return func(m *Message) {
		WithFile("audio_message.m4a", []byte("\x00\x00\x00\x18ftypM4A "))(m)
		m.Files[len(m.Files)-1].Transcript = transcript
	}
}

// ViaApp sends a person's message through an app, which gives it both user and bot_id.
func ViaApp(appID string) Option { return func(m *Message) { m.viaApp = appID } }

// WithEventDelay delays the message event, so that a mention's app_mention event, which has no files, arrives first.
func WithEventDelay(delay time.Duration) Option { return func(m *Message) { m.eventDelay = delay } }

// AsInvitation makes a mention invite the bot to the channel. It then arrives only as app_mention, before
// member_joined_channel.
func AsInvitation() Option { return func(m *Message) { m.isInvitation = true } }

// Forwarding attaches another message, as Slack's "Forward message" does.
func Forwarding(other Message) Option {
	return func(m *Message) {
		files := []object{}
		for _, f := range other.Files {
			files = append(files, f.toWire())
		}
		m.Attachments = encodeJSON([]object{{
			"is_share": true, "is_msg_unfurl": true, "author_id": other.User, "channel_id": other.Channel,
			"ts": other.TS, "text": other.Text, "fallback": other.Text, "files": files,
		}})
	}
}

func mustJSON(text string) json.RawMessage {
	if !json.Valid([]byte(text)) {
		panic("slacksim: not JSON: " + text)
	}
	return json.RawMessage(text)
}

// Say posts text to channel as user. Mentions and links in Slack's notation, such as <@U1> and
// <https://a.example|label>, are kept; any other &, < or > is escaped, as Slack does for typed
// text.
func (s *Server) Say(channel, user, text string, opts ...Option) Message {
	m := &Message{User: user, Text: escapeTyped(text)}
	for _, opt := range opts {
		opt(m)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustChannel(channel)
	c.addMember(s.getOrAddUser(user).ID)
	for i, f := range m.Files {
		u := s.addFile(f.Name, f.Data)
		u.Transcript = f.Transcript
		m.Files[i] = u.File
	}
	if m.isInvitation {
		c.addMember(BotUser)
		defer s.announceBotJoin(c, user)
	}
	s.publishMessage(c, m, Fault{})
	return *m
}

// Reply posts text to the thread of m as user.
func (s *Server) Reply(m Message, user, text string, opts ...Option) Message {
	return s.Say(m.Channel, user, text, append([]Option{InThread(m.Root())}, opts...)...)
}

var typedPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`<(?:[@#!]|https?://|mailto:)[^<>\n]+>|[&<>]`)
})

func escapeTyped(text string) string {
	if !strings.ContainsAny(strings.TrimPrefix(text, Mention), "&<>") {
		return text
	}
	return typedPattern().ReplaceAllStringFunc(text, func(found string) string {
		switch found {
		case "<":
			return "&lt;"
		case ">":
			return "&gt;"
		}
		return strings.ReplaceAll(found, "&", "&amp;")
	})
}

// Edit changes the text of m as its author. It returns [ErrNotFound] if m does not exist.
func (s *Server) Edit(m Message, text string) error {
	return s.withMessage(m, func(c *conversation, m *Message) {
		s.updateMessage(c, m, Fault{}, func() { m.Text, m.Blocks, m.EditTS, m.Edits = escapeTyped(text), nil, s.newTS(), m.Edits+1 })
	})
}

// Unfurl adds a link preview to m, which sends message_changed without marking m as edited.
func (s *Server) Unfurl(m Message, url, title string) error {
	return s.withMessage(m, func(c *conversation, m *Message) {
		s.updateMessage(c, m, Fault{}, func() {
			m.Attachments = encodeJSON([]object{{"from_url": url, "original_url": url, "title": title, "title_link": url, "fallback": title}})
		})
	})
}

// Delete deletes m as its author, or returns [ErrNotFound]. A root with replies leaves a
// tombstone.
func (s *Server) Delete(m Message) error {
	return s.withMessage(m, func(c *conversation, m *Message) { s.removeMessage(c, m, Fault{}) })
}

// Resend sends m's events again, marked as retries, although they were acked.
func (s *Server) Resend(m Message) error {
	return s.withMessage(m, func(c *conversation, m *Message) { s.emitMessageEvents(c, m, Fault{retry: true}) })
}

// withMessage takes s.mu and calls f on the stored form of m.
func (s *Server) withMessage(m Message, f func(*conversation, *Message)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.channels[m.Channel]
	if c == nil || c.byTS[m.TS] == nil {
		return fmt.Errorf("%w: message %s in %s", ErrNotFound, m.TS, m.Channel)
	}
	f(c, c.byTS[m.TS])
	return nil
}

// publishMessage stores a new message, notifies watchers and sends its events.
func (s *Server) publishMessage(c *conversation, m *Message, f Fault) {
	m.Channel, m.TS = c.ID, s.newTS()
	// Slack posts to the channel when thread_ts names no message.
	if parent := c.byTS[m.Thread]; parent != nil {
		m.Thread = parent.Root()
		c.replies[m.Thread] = append(c.replies[m.Thread], m)
	} else {
		m.Thread = ""
	}
	if m.Thread == "" || m.Subtype == "thread_broadcast" {
		c.top = append(c.top, m)
	}
	c.byTS[m.TS] = m
	s.notifyWatchers(Change{Kind: Posted, Message: *m})
	s.emitMessageEvents(c, m, f)
}

func (s *Server) updateMessage(c *conversation, m *Message, f Fault, apply func()) {
	before := s.toWireMessage(c, m, true)
	apply()
	s.notifyWatchers(Change{Kind: Updated, Message: *m})
	after := s.toWireMessage(c, m, true)
	s.emitHidden(c, &wireMessage{Subtype: "message_changed", Message: after, Previous: before}, f)
}

func (s *Server) removeMessage(c *conversation, m *Message, f Fault) {
	before := s.toWireMessage(c, m, true)
	s.notifyWatchers(Change{Kind: Deleted, Message: *m})
	c.pins = slices.DeleteFunc(c.pins, func(ts string) bool { return ts == m.TS })
	if len(c.replies[m.TS]) > 0 {
		*m = Message{Channel: c.ID, TS: m.TS, User: "USLACKBOT", Subtype: "tombstone", Text: "This message was deleted."}
		s.emitHidden(c, &wireMessage{Subtype: "message_changed", Message: s.toWireMessage(c, m, true), Previous: before}, f)
		return
	}
	delete(c.byTS, m.TS)
	c.top = deleteByTS(c.top, m.TS)
	if m.Thread != "" {
		c.replies[m.Thread] = deleteByTS(c.replies[m.Thread], m.TS)
	}
	s.emitHidden(c, &wireMessage{Subtype: "message_deleted", DeletedTS: m.TS, Previous: before}, f)
}

// searchByTS finds ts in a list that is in order.
func searchByTS(list []*Message, ts string) (int, bool) {
	return slices.BinarySearchFunc(list, ts, func(m *Message, ts string) int { return cmp.Compare(m.TS, ts) })
}

func deleteByTS(list []*Message, ts string) []*Message {
	if i, ok := searchByTS(list, ts); ok {
		return slices.Delete(list, i, i+1)
	}
	return list
}
