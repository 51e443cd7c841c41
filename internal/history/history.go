// Package history reads past messages from Slack, and passes them through the gate.
package history

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

var (
	// ErrOutOfScope means that a conversation may not be read from the asking thread.
	ErrOutOfScope = errors.New("that conversation cannot be read from this one")
	// ErrNoMessage means that the thread has no message at a ts, or none that the agent may read.
	ErrNoMessage = errors.New("this thread has no such message")
)

// Slack is the part of *slackio.Client that history uses.
type Slack interface {
	Author(ctx context.Context, user string) gate.Message
	Channel(ctx context.Context, id string) (slackio.Channel, error)
	Conversations(ctx context.Context) ([]slackio.Channel, error)
	Identify(ctx context.Context) (slackio.Identity, error)
	Members(ctx context.Context, channel string) ([]string, error)
	History(ctx context.Context, channel string, q slackio.Query) (messages []*slackio.Message, complete bool, err error)
	Lookup(ctx context.Context, channel, thread, ts string) (*slackio.Message, error)
}

// A Reader decides what an agent may read. All fields are required.
type Reader struct {
	DB       *sqlstore.DB
	Slack    Slack
	Rules    config.Source
	Firewall *gate.Firewall
}

// Content is the part of a message that the agent may read, besides its text. It is redacted.
type Content struct {
	Quotes []state.Quote
	// Files are those of the message and of its Quotes.
	Files            []slackio.File
	HiddenQuoteCount int
}

// An Entry is a message that the agent may read.
type Entry struct {
	Message *slackio.Message
	// Text and Content replace the message's own, and are redacted.
	Text string
	Content
	IsUntrusted bool
}

// FilterMessages returns the messages of channel that the agent may read, and those that are hidden
// because of their authors.
func (r *Reader) FilterMessages(ctx context.Context, channel slackio.Channel, messages []*slackio.Message) (entries []Entry, hidden []*slackio.Message, err error) {
	isMuted, isIncluded := make([]bool, len(messages)), make([]bool, len(messages))
	rules := r.Rules.Current()
	if err := r.DB.View(ctx, func(tx *sqlstore.Tx) error {
		for i, m := range messages {
			m.DM, m.Shared = channel.DM, m.Shared || channel.Shared
			if isMuted[i] = state.IsMuted(tx, m.From()); isMuted[i] || len(m.Quotes) > 0 || rules.TrustLevel(m.From()) == gate.Hidden {
				isIncluded[i], _ = state.Handled.Get(tx, state.InclusionKey(m.Channel, m.TS, m.EditTS))
			}
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	for i, m := range messages {
		sender := m.From()
		sender.Muted = isMuted[i]
		switch level := rules.TrustLevel(sender); {
		case m.Deleted, m.Self && !state.IsAgentKey(m.Key):
		case level == gate.Hidden && !isIncluded[i]:
			hidden = append(hidden, m)
		default:
			entries = append(entries, r.NewEntry(ctx, rules, m, level != gate.Trusted, isIncluded[i]))
		}
	}
	return entries, hidden, nil
}

// NewEntry redacts m, and filters the messages that it forwards. If isIncluded is set, those of
// hidden authors are kept, as untrusted.
func (r *Reader) NewEntry(ctx context.Context, rules *config.Rules, m *slackio.Message, isUntrusted, isIncluded bool) Entry {
	text, _ := r.Firewall.Redact(m.Text)
	return Entry{m, text, r.FilterContent(ctx, rules, m, isUntrusted, isIncluded), isUntrusted}
}

// FilterContent is NewEntry without the text.
func (r *Reader) FilterContent(ctx context.Context, rules *config.Rules, m *slackio.Message, isUntrusted, isIncluded bool) (c Content) {
	addFiles := func(files []slackio.File, isUntrusted bool) {
		for _, f := range files {
			if !slices.ContainsFunc(c.Files, func(other slackio.File) bool { return other.ID == f.ID && f.ID != "" }) {
				f.Transcript, _ = r.Firewall.Redact(f.Transcript)
				f.Untrusted = isUntrusted
				c.Files = append(c.Files, f)
			}
		}
	}
	addFiles(m.Files, isUntrusted)
	for _, forwarded := range m.Quotes {
		level := rules.ForwardTrustLevel(r.getAuthor(ctx, slackio.Channel{ID: m.Channel, DM: m.DM, Shared: m.Shared}, forwarded.User), forwarded.Channel)
		if level == gate.Hidden && !isIncluded {
			c.HiddenQuoteCount++
			continue
		}
		text, _ := r.Firewall.Redact(forwarded.Text)
		quote := state.Quote{User: forwarded.User, Text: text, Untrusted: isUntrusted || level != gate.Trusted}
		c.Quotes = append(c.Quotes, quote)
		addFiles(forwarded.Files, quote.Untrusted)
	}
	return c
}

func (r *Reader) getAuthor(ctx context.Context, channel slackio.Channel, user string) gate.Message {
	author := r.Slack.Author(ctx, user)
	author.Channel, author.DM, author.Shared = channel.ID, channel.DM, channel.Shared
	return author
}

// FilterQuote judges text as if user had written it in channel. If ok is false the agent must not see it.
func (r *Reader) FilterQuote(ctx context.Context, rules *config.Rules, channel slackio.Channel, user, text string) (quote state.Quote, ok bool) {
	level := rules.TrustLevel(r.getAuthor(ctx, channel, user))
	if level == gate.Hidden {
		return state.Quote{}, false
	}
	text, _ = r.Firewall.Redact(text)
	return state.Quote{User: user, Text: text, Untrusted: level == gate.Untrusted}, true
}

// maxHiddenWindow is the number of earlier messages that ListHidden examines.
const maxHiddenWindow = 50

// ListHidden returns the messages before ts in a thread that are hidden because of their authors.
func (r *Reader) ListHidden(ctx context.Context, conversation state.Address, isShared bool, ts string) ([]*slackio.Message, error) {
	if conversation.Root == "" || conversation.Root == ts {
		return nil, nil
	}
	messages, _, err := r.Slack.History(ctx, conversation.Channel, slackio.Query{Thread: conversation.Root, Latest: ts, Limit: maxHiddenWindow})
	if err != nil {
		return nil, err
	}
	_, hidden, err := r.FilterMessages(ctx, slackio.Channel{ID: conversation.Channel, DM: conversation.DM, Shared: isShared}, messages)
	return hidden, err
}

// DescribeOmissions returns one phrase for each kind of content that was omitted.
func DescribeOmissions(earlierCount, quoteCount, previewCount int) (phrases []string) {
	add := func(count int, singular, plural string) {
		if count == 1 {
			phrases = append(phrases, "1 "+singular)
		} else if count > 1 {
			phrases = append(phrases, strconv.Itoa(count)+" "+plural)
		}
	}
	add(earlierCount, "earlier message whose author is not allowed here", "earlier messages whose authors are not allowed here")
	add(quoteCount, "forwarded message whose author is not allowed here", "forwarded messages whose authors are not allowed here")
	add(previewCount, "link preview", "link previews")
	return phrases
}

// LookupMessage returns the unfiltered message at ts in a conversation, or ErrNoMessage.
func (r *Reader) LookupMessage(ctx context.Context, conversation state.Address, ts string) (*slackio.Message, error) {
	if !state.IsSlackTS(ts) {
		return nil, ErrNoMessage
	}
	if placeholder := conversation; state.IsPlaceholderRoot(conversation.Root) {
		var exists bool
		if err := r.DB.View(ctx, func(tx *sqlstore.Tx) error { conversation, exists = state.ResolveRoot(tx, placeholder); return nil }); err != nil || !exists {
			return nil, cmp.Or(err, ErrNoMessage)
		}
	}
	m, err := r.Slack.Lookup(ctx, conversation.Channel, conversation.Root, ts)
	if errors.Is(err, slackio.ErrNotFound) {
		err = ErrNoMessage
	}
	return m, err
}

// IsOwnerDM reports whether the conversation is in the first owner's DM.
func (r *Reader) IsOwnerDM(conversation state.Address) bool {
	return conversation.DM && conversation.User == r.Rules.Current().Owner()
}

// ResolveChannel returns the channel with that id if it may be read from the
// conversation, or ErrOutOfScope. It asks Slack each time, so that leaving a channel applies at once.
func (r *Reader) ResolveChannel(ctx context.Context, from state.Address, sender gate.Message, id string) (slackio.Channel, error) {
	if id == from.Channel {
		return slackio.Channel{ID: id, DM: from.DM, Shared: sender.Shared}, nil
	}
	if _, isListed := r.Rules.Current().Channel(id); !isListed || !r.IsOwnerDM(from) {
		return slackio.Channel{}, ErrOutOfScope
	}
	channel, err := r.Slack.Channel(ctx, id)
	if err != nil {
		return slackio.Channel{}, err
	}
	members, err := r.Slack.Members(ctx, id)
	if err == nil && (channel.DM || !channel.Member || !slices.Contains(members, from.User)) {
		err = ErrOutOfScope
	}
	return channel, err
}

// ListChannels returns the bot's conversations that ResolveChannel accepts.
func (r *Reader) ListChannels(ctx context.Context, from state.Address, sender gate.Message) (readable []slackio.Channel, err error) {
	channels, err := r.Slack.Conversations(ctx)
	for _, channel := range channels {
		if _, resolveErr := r.ResolveChannel(ctx, from, sender, channel.ID); resolveErr == nil {
			readable = append(readable, channel)
		} else if !errors.Is(resolveErr, ErrOutOfScope) {
			return nil, resolveErr
		}
	}
	return readable, err
}

// IsPublic reports whether Slack describes the conversation as a public channel now. It is false if Slack
// returns an error, as it does for a private channel that the bot is not in.
func (r *Reader) IsPublic(ctx context.Context, id string) bool {
	channel, err := r.Slack.Channel(ctx, id)
	return err == nil && !channel.DM && !channel.Private
}

// ListPublicMembers returns the current members of a public channel other than the bot. It returns nil for
// any other conversation, and for a channel that is shared with another organization.
func (r *Reader) ListPublicMembers(ctx context.Context, from state.Address) ([]string, error) {
	if from.DM {
		return nil, nil
	}
	channel, err := r.Slack.Channel(ctx, from.Channel)
	if err != nil || channel.DM || channel.Private || channel.Shared {
		return nil, err
	}
	identity, err := r.Slack.Identify(ctx)
	if err != nil {
		return nil, err
	}
	members, err := r.Slack.Members(ctx, from.Channel)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(members, func(id string) bool { return id == identity.User }), nil
}
