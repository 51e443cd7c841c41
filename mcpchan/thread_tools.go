package mcpchan

import (
	"cmp"
	"context"
	"fmt"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/threadtools"
)

type fetchArgs struct {
	Channel string `json:"channel"`
	Limit   int    `json:"limit,omitempty" jsonschema:"20 by default, and at most 100"`
	Thread  string `json:"thread_ts,omitempty" jsonschema:"without it, the top level of the channel"`
}

func (c *Channel) fetchMessages(ctx context.Context, in fetchArgs) (_ any, err error) {
	var t *postern.Thread
	q := postern.Query{Limit: min(cmp.Or(max(in.Limit, 0), 20), 100)}
	if in.Thread == "" {
		t, err = c.findAnyThread(ctx, in.Channel)
		q.Channel = in.Channel
	} else {
		t, err = c.findThread(ctx, in.Channel, in.Thread)
	}
	if err != nil {
		return nil, err
	}
	page, err := t.History(ctx, q)
	type message struct {
		postern.HistoryMessage
		Attachments []string               `json:"attachments,omitempty"`
		Files       []threadtools.FileInfo `json:"files,omitempty"`
	}
	messages := []message{}
	for _, m := range page.Messages {
		messages = append(messages, message{m, describeFiles(m.Files), threadtools.DescribeFiles(m.Files)})
	}
	return map[string]any{"messages": messages, "hidden_by_access_rules": page.Hidden, "has_older": !page.Complete}, err
}

type threadArgs struct {
	Chat   string `json:"chat_id"`
	Thread string `json:"thread_ts,omitempty" jsonschema:"the message's thread_ts, whenever it has one"`
}

func (c *Channel) getDeliveryStatus(ctx context.Context, in threadArgs) (any, error) {
	t, err := c.findThread(ctx, in.Chat, in.Thread)
	if err != nil {
		return nil, err
	}
	return c.threadTools.GetDeliveryStatus(ctx, t, struct{}{})
}

type archiveSearchArgs struct {
	threadArgs
	Query        string `json:"query" jsonschema:"the text to search for"`
	Conversation string `json:"conversation_id,omitempty" jsonschema:"a channel's id; without it, all that may be read from this thread"`
	Limit        int    `json:"limit,omitempty" jsonschema:"how many messages, at most 200"`
}

func (c *Channel) searchArchive(ctx context.Context, in archiveSearchArgs) (any, error) {
	t, err := c.findCallerThread(ctx, in.threadArgs)
	if err != nil {
		return nil, err
	}
	return c.threadTools.SearchArchive(ctx, t, threadtools.Request{Query: in.Query, Conversation: in.Conversation, Limit: in.Limit})
}

type followUpArgs struct {
	threadArgs
	threadtools.FollowUpRequest
}

func (c *Channel) scheduleFollowUp(ctx context.Context, in followUpArgs) (any, error) {
	t, err := c.findCallerThread(ctx, in.threadArgs)
	if err != nil {
		return nil, err
	}
	return c.threadTools.ScheduleFollowUp(ctx, t, in.FollowUpRequest)
}

type scheduleArgs struct {
	threadArgs
	threadtools.ScheduleRequest
}

func (c *Channel) addJob(ctx context.Context, in scheduleArgs) (any, error) {
	t, err := c.findCallerThread(ctx, in.threadArgs)
	if err != nil {
		return nil, err
	}
	return c.threadTools.AddJob(ctx, t, in.ScheduleRequest)
}

// findCallerThread is findThread for tools that use the rights of the thread's user. One session serves
// all threads, so it fails unless that thread and user are the only possible cause of the call.
func (c *Channel) findCallerThread(ctx context.Context, in threadArgs) (*postern.Thread, error) {
	t, err := c.findThread(ctx, in.Chat, in.Thread)
	if err == nil && !c.activity.isOnlyThread(t) {
		return nil, fmt.Errorf("%w; this tool works only while the session is handling messages from that thread and user alone", postern.ErrDenied)
	}
	return t, err
}
