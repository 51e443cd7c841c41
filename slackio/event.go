package slackio

import (
	"cmp"
	"strings"

	"github.com/postern/postern/gate"
)

// An Event is a [*Connected], [*Message], [*Click], [*SlashCommand], [*Shortcut], [*Submission], [*HomeOpened] or [*Joined].
type Event interface {
	// partitionKey is equal for events that must be handled in order.
	partitionKey() string
}

// IsDM reports whether channel is the id of a direct message.
func IsDM(channel string) bool { return strings.HasPrefix(channel, "D") }

// Connected reports that a socket has opened. Slack does not deliver events from the time when
// none was open: read those with [Client.History].
type Connected struct {
	// Sockets is how many the app has open, in every process.
	Sockets int
}

// A Message is a posted, edited or deleted message. Channel and TS identify it: a mention is
// delivered twice, and any event may be redelivered.
type Message struct {
	// Thread is the root's ts on a reply, and empty at the top level.
	Channel, TS, Thread string
	// Bot and App are set when an app sent it; then User may be empty.
	User, Bot, App, Team string

	DM bool
	// OpensThread means that a top-level message of a DM is answered in a thread, as the agent
	// interface requires.
	OpensThread bool
	// Mention means that it mentions our bot, and Self that our bot sent it.
	Mention, Self bool
	// External means that the sender is of another organisation, or may be.
	// Shared means that the channel is shared with one.
	External, Shared bool
	// Edited means that this event reports an edit. Deleted means that it
	// reports a deletion or, in history, that only the thread is left.
	Edited, Deleted bool
	// EditTS is when it was last edited, if ever.
	EditTS string
	// AddsMention means that this event reports an edit, and that the previous version did not mention our bot.
	AddsMention bool

	// Text is all that the sender wrote, in readable form, without a leading
	// mention of our bot. It holds no link previews and no Quotes.
	Text string
	// Typed is what a person typed outside quotes and code, without the leading
	// mention. It is empty for a bot.
	Typed  string
	Quotes []Quote
	Files  []File
	// PreviewCount is the number of link previews, whose text is by third parties and is omitted.
	PreviewCount int

	// Key is the outbox key, on our own messages only.
	Key string
	// Replies and LatestReply describe a root's thread.
	Replies     int
	LatestReply string
}

// Root returns the ts of the thread that m is in or would start.
func (m *Message) Root() string { return cmp.Or(m.Thread, m.TS) }

// A Quote is a forwarded or unfurled Slack message. User is empty if Slack reported no author.
type Quote struct {
	User, Text string
	// Channel is where it was posted, or "" if Slack did not report that.
	Channel string
	Files   []File
}

// A File is an attachment, for [Client.Download]. Type is its MIME type.
type File struct {
	ID   string `json:"ID"`
	Name string `json:"Name"`
	Type string `json:"Type"`
	URL  string `json:"URL"`
	Size int64  `json:"Size"`
	// Transcript is Slack's transcript of a voice or video clip. It ends in "…" if Slack sent only its start.
	Transcript string `json:"Transcript,omitempty"`
	// Unavailable is the reason why the file cannot be downloaded, such as "deleted", or "".
	Unavailable string `json:"Unavailable,omitempty"`
	// Untrusted marks a file of an author whom the gate does not admit.
	Untrusted bool `json:"Untrusted,omitzero"`
}

// A Click is a click on a button of the message TS, or a choice in one of its selects.
type Click struct {
	User    string `json:"User"`
	Team    string `json:"Team"`
	App     string `json:"App"`
	Channel string `json:"Channel"`
	Thread  string `json:"Thread"`
	TS      string `json:"TS"`
	Action  string `json:"Action"`
	Value   string `json:"Value"`
	// Trigger is the trigger ID for [Client.OpenModal]. It is valid once, for three seconds.
	Trigger  string `json:"Trigger"`
	External bool   `json:"External"`
	// InHome reports that the button is in the Home tab. Channel and TS are then empty.
	InHome bool `json:"InHome,omitzero"`
	// Selected holds the values that are chosen in a select, a picker or a group of checkboxes.
	Selected []string `json:"Selected,omitempty"`
}

// A SlashCommand is a use of Command, such as "/page", in Channel.
type SlashCommand struct{ User, App, Channel, Command, Text, Trigger string }

// A Shortcut is a use of the message shortcut with the id Callback on Message.
type Shortcut struct {
	User, App, Callback, Trigger string
	Message                      *Message
}

// A Submission is a modal that was submitted or Closed.
type Submission struct {
	User     string `json:"User"`
	Team     string `json:"Team"`
	App      string `json:"App"`
	View     string `json:"View"`
	Callback string `json:"Callback"`
	Private  string `json:"Private"`
	Closed   bool   `json:"Closed"`
	// Values holds the fields that were filled in, by [Field.ID].
	Values map[string][]string `json:"Values"`
}

// Joined reports that the bot has joined Channel. Inviter is empty if nobody invited it.
type Joined struct{ Channel, Inviter string }

func (*Connected) partitionKey() string      { return "" }
func (c *Click) partitionKey() string        { return "click" + c.Channel + c.TS }
func (c *SlashCommand) partitionKey() string { return "command" + c.Channel + c.User }
func (s *Shortcut) partitionKey() string     { return s.Trigger }
func (s *Submission) partitionKey() string   { return s.View }
func (j *Joined) partitionKey() string       { return j.Channel }

func (m *Message) partitionKey() string {
	if m.DM { // a DM is one conversation, threaded or not
		return m.Channel
	}
	return m.Channel + m.Root()
}

// From returns the metadata of m that the gate evaluates.
func (m *Message) From() gate.Message {
	return gate.Message{Channel: m.Channel, User: m.User, Bot: m.Bot, App: m.App, Team: m.Team,
		DM: m.DM, Mention: m.Mention, Self: m.Self, External: m.External, Shared: m.Shared}
}
