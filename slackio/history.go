package slackio

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/slack-go/slack"
)

const (
	pageSize = 200
	// maxPageSize is the largest limit that conversations.history accepts.
	maxPageSize = 999
	// maxHistory bounds the messages that one read holds.
	maxHistory = 20_000
)

// ErrNotFound is returned by [Client.Lookup] for a message that was deleted or never existed.
var ErrNotFound = errors.New("no such message")

// A Query selects messages for [Client.History]. The zero value selects all top-level messages.
type Query struct {
	// Thread selects a root and its replies. Without it, top-level messages are read.
	Thread string
	// Oldest and Latest are exclusive bounds on the timestamp. Empty means unbounded.
	Oldest, Latest string
	// Limit is the maximum number of messages; the newest are kept. Zero means 20,000.
	Limit int
	// MinCount, if not zero, requests the top level in pages of 999 messages, and ends the read at the first
	// page that brings the count to MinCount. All of that page is kept. It does not apply to a Thread.
	MinCount int

	inclusive bool
}

func (q Query) getMethod() string {
	if q.Thread != "" {
		return "conversations.replies"
	}
	return "conversations.history"
}

// includesTS applies the bounds, which Slack does not apply to a thread's root.
func (q Query) includesTS(ts string) bool {
	if q.inclusive && (ts == q.Oldest || ts == q.Latest) {
		return true
	}
	return (q.Oldest == "" || isEarlier(q.Oldest, ts)) && (q.Latest == "" || isEarlier(ts, q.Latest))
}

func isEarlier(a, b string) bool { return compareTS(a, b) < 0 }

// compareTS orders timestamps exactly, which floats do not.
func compareTS(a, b string) int {
	aSeconds, aRest, _ := strings.Cut(a, ".")
	bSeconds, bRest, _ := strings.Cut(b, ".")
	return cmp.Or(cmp.Compare(len(aSeconds), len(bSeconds)), cmp.Compare(aSeconds, bSeconds),
		cmp.Compare(strings.TrimRight(aRest, "0"), strings.TrimRight(bRest, "0")))
}

func (c *Client) fetchPage(ctx context.Context, channel string, q Query, cursor string) (*apiResponse, error) {
	a := new(apiResponse)
	var typed apiResponse
	var messages []slack.Message
	var err error
	if q.Thread != "" {
		messages, typed.HasMore, typed.Metadata.Cursor, err = c.api.GetConversationRepliesContext(a.attachTo(ctx), &slack.GetConversationRepliesParameters{
			ChannelID: channel, Timestamp: q.Thread, Cursor: cursor, Oldest: q.Oldest, Latest: q.Latest,
			Inclusive: q.inclusive, Limit: pageSize, IncludeAllMetadata: true,
		})
	} else {
		limit := pageSize
		if q.MinCount > 0 {
			limit = maxPageSize
		}
		var resp *slack.GetConversationHistoryResponse
		resp, err = c.api.GetConversationHistoryContext(a.attachTo(ctx), &slack.GetConversationHistoryParameters{
			ChannelID: channel, Cursor: cursor, Oldest: q.Oldest, Latest: q.Latest,
			Inclusive: q.inclusive, Limit: limit, IncludeAllMetadata: true,
		})
		if err == nil {
			messages, typed.HasMore, typed.Metadata.Cursor = resp.Messages, resp.HasMore, resp.ResponseMetaData.NextCursor
		}
	}
	if err != nil || a.OK {
		return a, err
	}
	// With [Wrap] the raw response is unavailable, so convert the messages that slack-go decoded.
	unmarshalLenient(encodeJSON(messages), &typed.Messages)
	return &typed, nil
}

// History returns the messages that match q, oldest first. It follows cursors and retries after
// rate limits. complete is false if q.Limit, q.MinCount or the maximum of 20,000 excluded a message.
func (c *Client) History(ctx context.Context, channel string, q Query) (messages []*Message, complete bool, err error) {
	limit := maxHistory
	if q.Limit > 0 {
		limit = min(q.Limit, limit)
	}
	var found []wireMessage
	seen, dropped := map[string]bool{}, false
	for cursor := ""; ; {
		page, err := callForResult(ctx, c, q.getMethod(), func(ctx context.Context) (*apiResponse, error) { return c.fetchPage(ctx, channel, q, cursor) })
		if err != nil {
			return nil, false, err
		}
		for _, w := range page.Messages {
			if !seen[w.TS] && q.includesTS(w.TS) && isContentSubtype(w.Subtype) {
				seen[w.TS], found = true, append(found, w)
			}
		}
		next := page.Metadata.Cursor
		complete = next == "" && !page.HasMore
		// History comes newest first and can stop early; a thread cannot.
		if next == "" || next == cursor || q.Thread == "" && len(found) >= min(limit, cmp.Or(q.MinCount, limit)) {
			break
		}
		if cursor = next; len(found) > limit {
			found, dropped = found[len(found)-limit:], true
		}
	}
	slices.SortFunc(found, func(a, b wireMessage) int { return compareTS(a.TS, b.TS) })
	complete = complete && !dropped && len(found) <= limit
	messages, err = c.decodeHistory(ctx, channel, found[max(0, len(found)-limit):])
	return messages, complete && err == nil, err
}

// decodeHistory converts messages from history to the form that their events would have.
func (c *Client) decodeHistory(ctx context.Context, channel string, found []wireMessage) ([]*Message, error) {
	if len(found) == 0 {
		return nil, nil
	}
	shared, err := c.isShared(ctx, channel, found)
	if err != nil {
		return nil, err
	}
	var messages []*Message
	for i := range found {
		if m := c.decodeMessage(&found[i], channel, shared); m != nil {
			if err := c.resolveExternal(ctx, m); err != nil {
				return nil, err
			}
			messages = append(messages, m)
		}
	}
	return messages, nil
}

// isShared reports whether channel is shared, which an event includes but history does not.
func (c *Client) isShared(ctx context.Context, channel string, found []wireMessage) (bool, error) {
	if shared, ok := c.shared.getValue(channel); ok {
		return shared, nil
	}
	info, err := c.Channel(ctx, channel)
	if !IsPermanent(err) {
		return info.Shared, err
	}
	// Without the scope for conversations.info, infer it from user_team, which Slack adds in
	// shared channels. With [Wrap] that field is lost, so assume that the channel is shared.
	return c.transport == nil || slices.ContainsFunc(found, func(w wireMessage) bool { return w.UserTeam != "" || c.isExternalTeam(w.Team) }), nil
}

// Lookup returns one message as it is now, or [ErrNotFound]. Thread is its
// [Message.Thread].
func (c *Client) Lookup(ctx context.Context, channel, thread, ts string) (*Message, error) {
	found, complete, err := c.History(ctx, channel, Query{Thread: thread, Oldest: ts, Latest: ts, inclusive: true})
	switch {
	case len(found) > 0 && !found[0].Deleted:
		return found[0], nil
	case complete || hasErrorName(err, "thread_not_found"):
		return nil, ErrNotFound
	}
	return nil, cmp.Or(err, errors.New("the message could not be read back"))
}
