package slackio

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"github.com/postern/postern/outbox"
)

const (
	// metadataType has no period, or Slack would drop the metadata.
	metadataType = "postern_part"
	// findMargin is how far before an unconfirmed attempt Find starts reading, to allow for clock
	// drift.
	findMargin = 5 * time.Minute
)

var _ outbox.Sender = (*Client)(nil)

// Send executes the [Part] in d.Body: it posts a message, or updates the one that d.Receipt
// identifies. The receipt of a message is its ts. Send never sleeps and never retries. An error
// that is not an [outbox.SendError] means that the outcome is unknown.
func (c *Client) Send(ctx context.Context, d *outbox.Delivery) (receipt string, err error) {
	p, err := DecodePart(d.Body)
	if err != nil {
		return "", outbox.Permanent(err)
	}
	if err := ctx.Err(); err != nil {
		return "", outbox.RetryAfter(err, 0)
	}
	ts := cmp.Or(p.Target, d.Receipt)
	switch {
	case p.File != nil:
		ts, err = c.sendFile(ctx, d, p)
	case p.Session != nil:
		ts, err = p.Thread, c.sendSession(ctx, d.Key, p)
	case p.Reaction != "":
		err = c.sendReaction(ctx, d.Key, p)
	case p.Delete && ts == "": // it was never posted
	case p.Delete:
		err = c.tryCall(ctx, p.Method(ts), "", d.Key, func() error { return c.deleteMessage(ctx, p.Channel, ts) })
		if hasErrorName(err, "message_not_found") {
			err = nil
		}
	default:
		ts, err = c.sendMessage(ctx, d.Key, p, ts)
	}
	if err != nil {
		return "", classifyError(err)
	}
	return ts, nil
}

func (c *Client) sendReaction(ctx context.Context, key string, p Part) error {
	call := c.api.AddReactionContext
	if p.Remove {
		call = c.api.RemoveReactionContext
	}
	err := c.tryCall(ctx, p.Method(""), "", key, func() error {
		return call(ctx, strings.Trim(p.Reaction, ":"), slack.NewRefToMessage(p.Channel, p.Target))
	})
	if hasErrorName(err, "already_reacted", "no_reaction", "message_not_found") {
		return nil
	}
	return err
}

func (c *Client) deleteMessage(ctx context.Context, channel, ts string) error {
	_, _, err := c.api.DeleteMessageContext(ctx, channel, ts)
	return err
}

// sendMessage posts p or, given a ts, updates that message.
func (c *Client) sendMessage(ctx context.Context, key string, p Part, ts string) (string, error) {
	text := p.Text
	var blocks []slack.Block
	var err error
	if p.Markdown != "" {
		text, blocks = formatFallbackText(p.Markdown), []slack.Block{slack.NewMarkdownBlock("", p.Markdown)}
	} else if blocks, err = parseRawBlocks(p.Blocks); err != nil {
		return "", outbox.Permanent(err)
	}
	if p.Footer != nil {
		blocks = append(blocks, p.Footer.buildBlocks()...)
	}
	if len(blocks) > 0 {
		text = truncateEscaped(text, maxText)
	}
	if len(p.Tasks) > 0 && c.CanShowTasks() {
		withPlan := []slack.Block{newPlanBlock(p.Tasks)}
		if !p.OnlyTasks {
			withPlan = append(withPlan, blocks...)
		}
		if receipt, err := c.postOrUpdate(ctx, key, p, ts, text, withPlan); !hasErrorName(err, "invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long") {
			return receipt, err
		} else if p.OnlyTasks && !c.tasksRejected.Swap(true) {
			c.log.Warn("Slack rejects plan blocks; using Markdown instead", "err", err)
		}
	}
	receipt, err := c.postOrUpdate(ctx, key, p, ts, text, blocks)
	if p.Markdown != "" && hasErrorName(err, "invalid_blocks", "msg_blocks_too_long") && text == formatFallbackText(p.Markdown) {
		// Slack's limits on expanded Markdown are unspecified, so fall back to plain text.
		return c.postOrUpdate(ctx, key, p, ts, text, nil)
	}
	return receipt, err
}

func (c *Client) postOrUpdate(ctx context.Context, key string, p Part, ts, text string, blocks []slack.Block) (string, error) {
	options := append(make([]slack.MsgOption, 0, 8), slack.MsgOptionText(text, false), slack.MsgOptionParse(false),
		slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl())
	if len(blocks) > 0 || ts != "" { // an empty list clears the old blocks
		options = append(options, slack.MsgOptionBlocks(blocks...))
	}
	if p.Target == "" {
		options = append(options, slack.MsgOptionMetadata(slack.SlackMetadata{EventType: metadataType, EventPayload: map[string]any{"key": key}}))
	}
	if ts != "" {
		options = append(options, slack.MsgOptionUpdate(ts))
	} else if p.Thread != "" {
		options = append(options, slack.MsgOptionTS(p.Thread))
	}
	err := c.tryCall(ctx, p.Method(ts), p.Channel, key, func() error {
		var a apiResponse
		_, posted, _, err := c.api.SendMessageContext(a.attachTo(ctx), p.Channel, options...)
		if ts = cmp.Or(ts, a.TS, posted); err == nil && ts == "" {
			return errors.New("the response has no ts")
		}
		return err
	})
	return ts, err
}

// A rawBlock passes through slack-go as it is.
type rawBlock struct{ json.RawMessage }

func (rawBlock) BlockType() slack.MessageBlockType { return "" }
func (rawBlock) ID() string                        { return "" }

func parseRawBlocks(list json.RawMessage) ([]slack.Block, error) {
	if len(list) == 0 {
		return nil, nil
	}
	var raws []json.RawMessage
	if err := json.Unmarshal(list, &raws); err != nil {
		return nil, fmt.Errorf("the blocks are not a JSON array: %w", err)
	}
	blocks := make([]slack.Block, len(raws))
	for i, raw := range raws {
		blocks[i] = rawBlock{raw}
	}
	return blocks, nil
}

// Find searches the channel or thread for the message with d.Key and returns its receipt. It
// returns "" and nil only after a complete read, or for an idempotent part.
func (c *Client) Find(ctx context.Context, d *outbox.Delivery) (receipt string, err error) {
	p, err := DecodePart(d.Body)
	switch {
	case err != nil:
		return "", err
	case p.File != nil:
		receipt, err = c.findUpload(ctx, d, p)
	case p.Target == "" && p.Reaction == "" && p.Session == nil:
		receipt, err = c.findPost(ctx, d, p.Channel, p.Thread)
		if hasErrorName(err, "thread_not_found") { // Slack posts to the channel when the root is gone
			receipt, err = c.findPost(ctx, d, p.Channel, "")
		}
	}
	if errors.Is(err, ErrAuth) {
		return "", outbox.PauseQueue(err)
	}
	return receipt, err
}

func (c *Client) findPost(ctx context.Context, d *outbox.Delivery, channel, thread string) (first string, err error) {
	if c.identity.Load().User == "" {
		return "", errors.New("slackio: call Identify before Find")
	}
	q := Query{Thread: thread}
	if !d.Tried.IsZero() {
		q.Oldest = strconv.FormatInt(d.Tried.Add(time.Duration(c.skew.Load())-findMargin).Unix(), 10)
	}
	for cursor := ""; ; {
		var page *apiResponse
		err := c.tryCall(ctx, q.getMethod(), "", d.Key, func() (err error) {
			page, err = c.fetchPage(ctx, channel, q, cursor)
			return err
		})
		if err != nil {
			return "", err
		}
		for i := range page.Messages {
			if m := c.decodeMessage(&page.Messages[i], channel, false); m != nil && m.Key == d.Key && (first == "" || isEarlier(m.TS, first)) {
				first = m.TS
			}
		}
		switch next := page.Metadata.Cursor; {
		case first != "" || next == "" && !page.HasMore:
			return first, nil
		case next == "" || next == cursor:
			return "", errors.New(q.getMethod() + ": the response has has_more set but no new next_cursor")
		default:
			cursor = next
		}
	}
}
