package archive

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/record"
)

// Lookup identifies one message. ID is its id, its archive:// citation or its Slack permalink.
type Lookup struct {
	ID string
	Page
	Audience Audience
}

func runLookup[T any](ctx context.Context, a *Archive, l *Lookup, f func(*readView, messageLocation) *T) (*T, error) {
	if err := l.normalizeLimits(); err != nil {
		return nil, err
	}
	return runRead(ctx, a, l.Audience, l.Generation, func(v *readView) (*T, error) {
		at, err := v.locateMessage(l.ID)
		if err != nil {
			return nil, err
		}
		return f(v, at), nil
	})
}

// LookupResult is one message and, if requested, a page of its observations.
type LookupResult struct {
	Generation   string        `json:"generation"`
	Message      Message       `json:"message"`
	Observations []Observation `json:"observations,omitempty"`
	NextOffset   *int          `json:"nextOffset"`
}

// Message returns a message, even a deleted one. If versions is true it adds the observations in source order.
// Only Audience{Private: true} gets the text from before an edit or a deletion. The error wraps [ErrNotFound] if the message does not
// exist for l.Audience.
func (a *Archive) Message(ctx context.Context, l Lookup, versions bool) (*LookupResult, error) {
	return runLookup(ctx, a, &l, func(v *readView, at messageLocation) *LookupResult {
		found := &LookupResult{Generation: v.Generation, Message: v.readMessage(at.doc)}
		found.Message.truncateText(singleTextLimit)
		if versions {
			found.Observations, found.NextOffset = v.readObservations(at, l.Page)
		}
		return found
	})
}

// A Thread is a page of a parent and its replies, oldest first.
type Thread struct {
	Generation      string    `json:"generation"`
	ThreadTS        string    `json:"threadTs"`
	ParentAvailable bool      `json:"parentAvailable"`
	Messages        []Message `json:"messages"`
	NextOffset      *int      `json:"nextOffset"`
}

// Thread returns a page of the thread that contains a message. Its errors are those of [Archive.Message].
func (a *Archive) Thread(ctx context.Context, l Lookup) (*Thread, error) {
	return runLookup(ctx, a, &l, func(v *readView, at messageLocation) *Thread {
		t := &Thread{Generation: v.Generation, ThreadTS: cmp.Or(at.thread, at.ts)}
		threadTime, _ := record.ParseTS(t.ThreadTS)
		const parent = `SELECT doc, time, ts FROM messages WHERE channel = ?1 AND time = ?2 AND ts = ?3`
		v.Query(parent, func(database.Row) { t.ParentAvailable = true }, at.channel, threadTime, t.ThreadTS)
		t.Messages, t.NextOffset = trimPage(l.Page, v.readMessages(parent+` UNION SELECT doc, time, ts FROM messages INDEXED BY messages_in_thread
			WHERE channel = ?1 AND thread = ?3 ORDER BY time, ts LIMIT ?4 OFFSET ?5`, at.channel, threadTime, t.ThreadTS, l.Limit+1, l.Offset))
		return t
	})
}

// MessageContext is a message and the adjacent messages of its conversation, oldest first.
type MessageContext struct {
	Generation    string    `json:"generation"`
	AnchorID      string    `json:"anchorId"`
	Messages      []Message `json:"messages"`
	HasMoreBefore bool      `json:"hasMoreBefore"`
	HasMoreAfter  bool      `json:"hasMoreAfter"`
}

// Context returns a message with up to before earlier and after later messages, including thread replies. Both
// counts must be 0 to [MaxContext]. Its other errors are those of [Archive.Message].
func (a *Archive) Context(ctx context.Context, l Lookup, before, after int) (*MessageContext, error) {
	if min(before, after) < 0 || max(before, after) > MaxContext {
		return nil, fmt.Errorf("before and after must be 0 to %d", MaxContext)
	}
	return runLookup(ctx, a, &l, func(v *readView, at messageLocation) *MessageContext {
		earlier := v.readMessages(`SELECT doc FROM messages WHERE channel = ?1 AND time <= ?2 AND (time < ?2 OR ts < ?3) ORDER BY time DESC, ts DESC LIMIT ?4`,
			at.channel, at.time, at.ts, before+1)
		later := v.readMessages(`SELECT doc FROM messages WHERE channel = ?1 AND time >= ?2 AND (time > ?2 OR ts >= ?3) ORDER BY time, ts LIMIT ?4`,
			at.channel, at.time, at.ts, after+2)
		if len(later) == 0 {
			v.Fail(database.ErrDamaged)
			return nil
		}
		s := &MessageContext{v.Generation, later[0].ID, earlier[:min(before, len(earlier))], len(earlier) > before, len(later) > after+1}
		slices.Reverse(s.Messages)
		s.Messages = append(s.Messages, later[:min(after+1, len(later))]...)
		return s
	})
}
