package postern

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/replies"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

const (
	// DefaultHistoryLimit is the number of messages that a [Query] without a Limit selects.
	DefaultHistoryLimit = 50
	// MaxHistoryLimit caps Query.Limit.
	MaxHistoryLimit = 1000
)

// A File is an attachment, for [Thread.Download].
type File = slackio.File

// A Channel is a conversation in Slack.
type Channel = slackio.Channel

// A Quote is a forwarded message whose author passed the gate.
type Quote struct {
	// User is the author's id, or "" if Slack gave none.
	User string `json:"user,omitempty"`
	Text string `json:"text"`
	// Untrusted marks an author whom the gate would not admit, in a channel with untrustedHistory.
	Untrusted bool `json:"untrusted,omitzero"`
}

func convertQuotes(stored []state.Quote) (quotes []Quote) {
	for _, quote := range stored {
		quotes = append(quotes, Quote(quote))
	}
	return quotes
}

// A HistoryMessage is a past message that passed the gate. Its text is redacted.
type HistoryMessage struct {
	TS string `json:"ts"`
	// Thread is the ts of its thread's root, or "" at the top level.
	Thread string    `json:"thread_ts,omitempty"`
	At     time.Time `json:"at"`
	// User is the id of the person or bot that sent it.
	User   string  `json:"user"`
	Text   string  `json:"text"`
	Quotes []Quote `json:"quotes,omitempty"`
	Files  []File  `json:"-"`
	// Omitted is as in [Turn].
	Omitted []string `json:"omitted,omitempty"`
	// Replies is the number of replies under a root.
	Replies int    `json:"replies,omitempty"`
	Link    string `json:"url,omitempty"`
	// Self marks the agent's own message.
	Self bool `json:"self,omitempty"`
	// Untrusted is as in [Quote].
	Untrusted bool `json:"untrusted,omitempty"`
}

// A Query selects history. The zero value selects the newest DefaultHistoryLimit messages of the thread itself.
type Query struct {
	// Channel, if set, is read instead of the thread. It must be one of [Thread.Channels].
	Channel string
	// Thread is the root ts to read in Channel. Empty means the top level.
	Thread string
	// Before selects the messages older than this ts. Empty means the newest.
	Before string
	// Limit is the number of messages to read, at most MaxHistoryLimit. Zero means DefaultHistoryLimit.
	Limit int
}

// A Page is the result of a [Query].
type Page struct {
	// Messages are in order, oldest first.
	Messages []HistoryMessage
	// Hidden is the number of messages omitted because the gate does not admit their authors.
	Hidden int
	// Complete reports whether there are no older messages.
	Complete bool
}

// History reads messages from Slack, and returns those that pass the gate. It
// returns [ErrOutOfScope] for a channel that the thread may not read.
func (t *Thread) History(ctx context.Context, q Query) (Page, error) {
	if q.Channel == "" {
		q.Channel, q.Thread = t.handle.Address().Channel, t.handle.Address().Root
	}
	var complete bool
	page, err := t.readMessages(ctx, q.Channel, func() (messages []*slackio.Message, err error) {
		conversation, exists, err := t.handle.ResolveAddress(ctx, state.Address{Channel: q.Channel, Root: q.Thread})
		if complete = true; !exists || err != nil {
			return nil, err
		}
		limit := min(cmp.Or(max(q.Limit, 0), DefaultHistoryLimit), MaxHistoryLimit)
		messages, complete, err = t.bridge.slack.History(ctx, q.Channel, slackio.Query{Thread: conversation.Root, Latest: q.Before, Limit: limit})
		return messages, err
	})
	page.Complete = complete && err == nil
	return page, err
}

// Message returns the thread's message at ts. It fails if there is none, or if that does not pass the gate.
func (t *Thread) Message(ctx context.Context, ts string) (HistoryMessage, error) {
	page, err := t.readMessages(ctx, t.handle.Address().Channel, func() ([]*slackio.Message, error) {
		m, err := t.bridge.history.LookupMessage(ctx, t.handle.Address(), ts)
		return []*slackio.Message{m}, err
	})
	if err != nil || len(page.Messages) == 0 {
		return HistoryMessage{}, cmp.Or(err, history.ErrNoMessage)
	}
	return page.Messages[0], nil
}

// Pins returns the channel's pinned messages that pass the gate.
func (t *Thread) Pins(ctx context.Context) ([]HistoryMessage, error) {
	channel := t.handle.Address().Channel
	page, err := t.readMessages(ctx, channel, func() ([]*slackio.Message, error) { return t.bridge.slack.Pins(ctx, channel) })
	return page.Messages, err
}

// readMessages checks that the channel may be read, calls read, and filters the result.
func (t *Thread) readMessages(ctx context.Context, channelID string, read func() ([]*slackio.Message, error)) (page Page, err error) {
	if err := t.handle.CheckUsable(); err != nil {
		return page, err
	}
	channel, err := t.bridge.history.ResolveChannel(ctx, t.handle.Address(), t.handle.Sender(), channelID)
	if err != nil {
		return page, err
	}
	messages, err := read()
	if err != nil {
		return page, err
	}
	entries, hidden, err := t.bridge.history.FilterMessages(ctx, channel, messages)
	page.Hidden = len(hidden)
	for _, entry := range entries {
		m := entry.Message
		page.Messages = append(page.Messages, HistoryMessage{TS: m.TS, Thread: m.Thread, At: state.ParseSlackTS(m.TS), User: cmp.Or(m.User, m.Bot),
			Text: entry.Text, Quotes: convertQuotes(entry.Quotes), Files: t.bridge.slack.ResolveFiles(ctx, entry.Files), Replies: m.Replies,
			Omitted: history.DescribeOmissions(0, entry.HiddenQuoteCount, m.PreviewCount),
			Link:    t.bridge.slack.Permalink(m.Channel, m.TS, m.Thread), Self: m.Self, Untrusted: entry.IsUntrusted})
	}
	return page, err
}

// Download returns the content of an attachment from a [Turn] or a
// [HistoryMessage]. The error wraps [ErrTooLarge] beyond MaxFileBytes.
func (t *Thread) Download(ctx context.Context, f File) ([]byte, error) {
	if err := t.handle.CheckUsable(); err != nil {
		return nil, err
	}
	data, err := t.bridge.slack.Download(ctx, f, MaxFileBytes)
	if errors.Is(err, slackio.ErrTooLarge) {
		err = replies.ErrFileTooLarge
	}
	return data, err
}

// Channels returns the conversations that may be read from this thread: its own
// and, in the owner's DM, the allowed channels of which both the owner and the bot are members.
func (t *Thread) Channels(ctx context.Context) ([]Channel, error) {
	if err := t.handle.CheckUsable(); err != nil {
		return nil, err
	}
	return t.bridge.history.ListChannels(ctx, t.handle.Address(), t.handle.Sender())
}

// ListPublicMembers returns the user IDs of everyone except the bot who is in this thread's channel now.
// It returns nil unless the channel is public and not shared with another organization.
func (t *Thread) ListPublicMembers(ctx context.Context) ([]string, error) {
	if err := t.handle.CheckUsable(); err != nil {
		return nil, err
	}
	return t.bridge.history.ListPublicMembers(ctx, t.handle.Address())
}

// IsPublicChannel reports whether Slack confirms that the channel with that ID is public now.
func (t *Thread) IsPublicChannel(ctx context.Context, id string) bool {
	return t.handle.CheckUsable() == nil && t.bridge.history.IsPublic(ctx, id)
}

// FilterQuote passes text from another source, such as an archive, through the
// gate as if user had written it in channel. If ok is false the agent must not see it.
func (t *Thread) FilterQuote(ctx context.Context, channel Channel, user, text string) (q Quote, ok bool) {
	quote, ok := t.bridge.history.FilterQuote(ctx, t.bridge.rules.Current(), channel, user, text)
	return Quote(quote), ok
}
