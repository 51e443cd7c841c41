package threadtools

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/history"
)

const (
	// maxPageBytes keeps a response, with its envelope, within the contract's 256 KiB.
	maxPageBytes = 200 << 10
	searchWindow = 500
	// maxSearchedThreads bounds the Slack calls of one channel search.
	maxSearchedThreads = 10
)

// A Request selects the messages that a tool reads.
type Request struct {
	Conversation string `json:"conversation_id,omitempty" jsonschema:"a channel's id from slack_context_list; without it, this conversation"`
	Thread       string `json:"thread_id,omitempty" jsonschema:"a thread in that channel; without it, the channel's top level"`
	Before       string `json:"before,omitempty" jsonschema:"a message's id; only older messages are returned"`
	Limit        int    `json:"limit,omitempty" jsonschema:"how many messages, at most 200"`
	Query        string `json:"query,omitempty" jsonschema:"the text to search for"`
}

// maxArchiveTextBytes bounds the text of an archive search result, and of each of its quotes.
const maxArchiveTextBytes = 800

type contextMessage struct {
	ID           string          `json:"id"`
	Conversation string          `json:"conversation_id,omitempty"`
	Thread       string          `json:"thread_id,omitempty"`
	Text         string          `json:"text"`
	Actor        string          `json:"actor"`
	At           time.Time       `json:"at,omitzero"`
	URL          string          `json:"url,omitempty"`
	Replies      int             `json:"replies,omitempty"`
	Untrusted    bool            `json:"untrusted,omitempty"`
	Partial      bool            `json:"partial_match,omitempty"`
	Quotes       []postern.Quote `json:"quotes,omitempty"`
	Files        []FileInfo      `json:"files,omitempty"`
	Omitted      []string        `json:"omitted,omitempty"`
}

func newContextMessage(m postern.HistoryMessage, maxTextBytes int) contextMessage {
	quotes := slices.Clone(m.Quotes)
	for i := range quotes {
		quotes[i].Text = TruncateBytes(quotes[i].Text, maxTextBytes)
	}
	return contextMessage{ID: m.TS, Thread: m.Thread, Text: TruncateBytes(m.Text, maxTextBytes), Actor: m.User, At: m.At, URL: m.Link, Replies: m.Replies,
		Untrusted: m.Untrusted, Quotes: quotes, Files: DescribeFiles(m.Files), Omitted: m.Omitted}
}

type contextPage struct {
	Conversation string           `json:"conversation_id"`
	Thread       string           `json:"thread_id,omitempty"`
	Messages     []contextMessage `json:"messages"`
	// Complete is true if no older message was omitted. Hidden counts the messages that the gate filtered out.
	Complete bool      `json:"complete"`
	Hidden   int       `json:"hidden"`
	Observed time.Time `json:"observed_at"`
}

func (req Request) clampLimit() int { return min(cmp.Or(max(req.Limit, 0), 50), 200) }

func scanHistory(ctx context.Context, t *postern.Thread, req Request, window, limit int, keep func(postern.HistoryMessage) bool) (*contextPage, error) {
	if req.Conversation == "" {
		req.Conversation, req.Thread = t.Channel, cmp.Or(req.Thread, t.Root)
	}
	page, err := t.History(ctx, postern.Query{Channel: req.Conversation, Thread: req.Thread, Before: req.Before, Limit: window})
	if err != nil {
		return nil, err
	}
	if req.Query != "" && req.Thread == "" {
		addReplies(ctx, t, req, &page)
	}
	out := &contextPage{req.Conversation, req.Thread, []contextMessage{}, page.Complete, page.Hidden, time.Now().UTC()}
	remainingBytes := maxPageBytes
	for _, message := range slices.Backward(page.Messages) {
		if !keep(message) {
			continue
		}
		m := newContextMessage(message, 16<<10)
		if remainingBytes -= len(FormatJSON(m)); remainingBytes < 0 || len(out.Messages) == limit {
			out.Complete = false
			break
		}
		out.Messages = append(out.Messages, m)
	}
	slices.Reverse(out.Messages)
	return out, nil
}

// addReplies adds to a page of top-level messages the replies of its newest threads. It clears page.Complete if
// any reply may be missing.
func addReplies(ctx context.Context, t *postern.Thread, req Request, page *postern.Page) {
	page.Complete = page.Complete && page.Hidden == 0 // a hidden message may have replies
	roots := slices.DeleteFunc(slices.Clone(page.Messages), func(m postern.HistoryMessage) bool { return m.Replies == 0 })
	if len(roots) > maxSearchedThreads {
		roots, page.Complete = roots[len(roots)-maxSearchedThreads:], false
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, root := range slices.Backward(roots) {
		thread, _ := t.History(ctx, postern.Query{Channel: req.Conversation, Thread: root.TS, Before: req.Before, Limit: searchWindow}) // an error leaves Complete false
		page.Messages, page.Hidden, page.Complete = append(page.Messages, thread.Messages...), page.Hidden+thread.Hidden, page.Complete && thread.Complete
	}
	slices.SortStableFunc(page.Messages, func(a, b postern.HistoryMessage) int { return a.At.Compare(b.At) })
	page.Messages = slices.CompactFunc(page.Messages, func(a, b postern.HistoryMessage) bool { return a.TS == b.TS })
}

func keepAll(postern.HistoryMessage) bool { return true }

// ReadMessages returns the newest messages of the thread or channel that req selects.
func (Tools) ReadMessages(ctx context.Context, t *postern.Thread, req Request) (any, error) {
	req.Query = ""
	return scanHistory(ctx, t, req, req.clampLimit(), req.clampLimit(), keepAll)
}

// ErrNoQuery is returned by a search with a blank query.
var ErrNoQuery = errors.New("a search needs a query")

// SearchMessages returns those of the newest 500 messages that contain req.Query, ignoring case, in their
// text, quotes, file names or transcripts. In a channel it also searches the replies of the newest threads.
func (Tools) SearchMessages(ctx context.Context, t *postern.Thread, req Request) (any, error) {
	query := strings.ToLower(strings.TrimSpace(req.Query))
	if query == "" {
		return nil, ErrNoQuery
	}
	return scanHistory(ctx, t, req, searchWindow, req.clampLimit(), func(message postern.HistoryMessage) bool {
		contains := func(text string) bool { return strings.Contains(strings.ToLower(text), query) }
		return contains(message.Text) || slices.ContainsFunc(message.Quotes, func(q postern.Quote) bool { return contains(q.Text) }) ||
			slices.ContainsFunc(message.Files, func(f postern.File) bool { return contains(f.Name) || contains(f.Transcript) })
	})
}

func formatSurface(dm bool) string {
	if dm {
		return "dm"
	}
	return "channel"
}

// ListConversations returns the conversations that t may read.
func (Tools) ListConversations(ctx context.Context, t *postern.Thread, _ struct{}) (any, error) {
	channels, err := t.Channels(ctx)
	items := []object{}
	for _, c := range channels[:min(len(channels), 1000)] {
		items = append(items, object{"id": c.ID, "conversation_id": c.ID, "label": cmp.Or(c.Name, c.ID), "surface": formatSurface(c.DM)})
	}
	return object{"items": items, "complete": len(items) == len(channels)}, err
}

// GetIdentity returns the user and conversation that t reads as.
func (Tools) GetIdentity(ctx context.Context, t *postern.Thread, _ struct{}) (any, error) {
	_, err := t.Channels(ctx) // it fails if the thread is no longer allowed
	identity := object{"owner": t.IsOwnerDM(), "conversation_id": t.Channel, "actor_id": t.User}
	if t.Root != "" {
		identity["thread_id"] = t.Root
	}
	return identity, err
}

// GetOrientation returns t's parent message and the recent threads of its channel.
func (Tools) GetOrientation(ctx context.Context, t *postern.Thread, _ struct{}) (any, error) {
	threads, err := scanHistory(ctx, t, Request{Conversation: t.Channel}, 100, 20, func(message postern.HistoryMessage) bool { return message.Replies > 0 })
	if err != nil {
		return nil, err
	}
	for i := range threads.Messages {
		threads.Messages[i].Text = TruncateBytes(threads.Messages[i].Text, 200)
	}
	out := object{"conversation_id": t.Channel, "surface": formatSurface(t.DM), "url": t.Link(), "threads": threads.Messages,
		"complete": threads.Complete, "observed_at": threads.Observed}
	if t.Root != "" {
		out["thread_id"] = t.Root
		if parent, err := t.Message(ctx, t.Root); err == nil { // the gate may hide it
			out["parent"] = newContextMessage(parent, 2000)
		}
	}
	return out, nil
}

// SearchArchive searches the channels that t may read and, from a public channel, the other public channels
// that all its members may read. It returns only messages whose authors the gate admits.
func (tools Tools) SearchArchive(ctx context.Context, t *postern.Thread, req Request) (any, error) {
	if strings.TrimSpace(req.Query) == "" {
		return nil, ErrNoQuery
	}
	channels, err := t.Channels(ctx)
	if err != nil {
		return nil, err
	}
	// scope maps each channel to search to the channel whose gate settings judge its authors.
	scope := map[string]postern.Channel{}
	for _, c := range channels {
		scope[c.ID] = c
	}
	others, err := tools.listPublicChannels(ctx, t)
	if err != nil {
		return nil, err
	}
	unconfirmed := map[string]bool{} // public in the archive, which may be outdated
	for _, id := range others {
		if _, exists := scope[id]; !exists {
			scope[id], unconfirmed[id] = postern.Channel{ID: t.Channel}, true
		}
	}
	maps.DeleteFunc(scope, func(id string, _ postern.Channel) bool { return req.Conversation != "" && id != req.Conversation })
	var found []ArchiveMessage
	for isConfirmed := false; !isConfirmed; { // search again without the channels that are no longer public
		if len(scope) == 0 {
			return nil, postern.ErrOutOfScope
		}
		if found, err = tools.Archive(ctx, req.Query, slices.Sorted(maps.Keys(scope)), req.clampLimit()); err != nil {
			return nil, err
		}
		isConfirmed = true
		for _, f := range found {
			if unconfirmed[f.Channel] && !t.IsPublicChannel(ctx, f.Channel) {
				delete(scope, f.Channel)
				isConfirmed = false
			}
			delete(unconfirmed, f.Channel)
		}
	}
	out := &contextPage{Conversation: cmp.Or(req.Conversation, t.Channel), Messages: []contextMessage{}, Complete: len(found) < req.clampLimit(), Observed: time.Now().UTC()}
	for _, f := range found {
		if channel, isInScope := scope[f.Channel]; !isInScope {
			continue
		} else if message, ok := t.FilterQuote(ctx, channel, f.User, f.Text); !ok {
			out.Hidden++
		} else {
			result := contextMessage{ID: f.TS, Conversation: f.Channel, Text: TruncateBytes(message.Text, maxArchiveTextBytes), Actor: f.User, URL: f.Link, Untrusted: message.Untrusted, Partial: f.Partial}
			for _, forwarded := range f.Quotes {
				if quote, ok := t.FilterQuote(ctx, channel, forwarded.User, forwarded.Text); ok {
					quote.Text, quote.Untrusted = TruncateBytes(quote.Text, maxArchiveTextBytes), quote.Untrusted || message.Untrusted || forwarded.Untrusted
					result.Quotes = append(result.Quotes, quote)
				}
			}
			result.Omitted = history.DescribeOmissions(0, len(f.Quotes)-len(result.Quotes), f.PreviewCount)
			out.Messages = append(out.Messages, result)
		}
	}
	return out, nil
}

func (tools Tools) listPublicChannels(ctx context.Context, t *postern.Thread) ([]string, error) {
	if tools.PublicChannels == nil {
		return nil, nil
	}
	members, err := t.ListPublicMembers(ctx)
	if err != nil || len(members) == 0 {
		return nil, err
	}
	return tools.PublicChannels(ctx, members)
}
