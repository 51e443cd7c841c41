package postern

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/replies"
	"github.com/postern/postern/slackio"
)

const (
	// MaxTextBytes is the size limit of a reply's text and blocks together.
	MaxTextBytes = delivery.MaxTextBytes
	// MaxFileBytes is the size limit of an upload or a download.
	MaxFileBytes = replies.MaxFileBytes

	maxPinBytes = 8 << 10
)

// A Message is a reply with blocks or files. At least one field must be set.
type Message struct {
	// Text is Markdown. With Blocks it appears only in notifications.
	Text string
	// Blocks is a JSON array of Block Kit blocks.
	Blocks json.RawMessage
	// Paths are files under Settings.SendableRoots. With Uploads there may be ten.
	Paths []string
	// Uploads are files in memory.
	Uploads []Upload
	// Final says that the message completes the turn's answer. A crash before the agent returns then
	// neither repeats nor quarantines the turn.
	Final bool
}

// An Upload is a file to share. Its Name and Data must not be empty.
type Upload = slackio.Upload

// Sent describes a message that is stored, and will be delivered once.
type Sent struct {
	// Keys identify its parts, in order, for [Thread.Delivery].
	Keys []string
	// Redacted names the secrets that were replaced by placeholders.
	Redacted []string
}

// Reply answers in the thread with Markdown, and returns once the answer is
// durable. Mentions stay text, and secrets become placeholders. A text of
// more than five messages becomes its first message and a file.
//
// Its errors are those of [Thread.Send].
func (t *Thread) Reply(ctx context.Context, markdown string) error {
	_, err := t.Send(ctx, Message{Text: markdown})
	return err
}

// Upload shares a file in the thread. Its errors are those of [Thread.Send].
func (t *Thread) Upload(ctx context.Context, name string, data []byte) error {
	_, err := t.Send(ctx, Message{Uploads: []Upload{{Name: name, Data: data}}})
	return err
}

// Send is [Thread.Reply] with blocks and files. After an error no part is sent,
// so the call may be repeated. The error wraps [ErrTooLarge] beyond a size
// limit, [ErrDenied] if a rule denies the reply, and gate.ErrSecret or
// gate.ErrNotSendable for a file that may not be shared.
func (t *Thread) Send(ctx context.Context, m Message) (Sent, error) {
	if err := t.handle.CheckUsable(); err != nil {
		return Sent{}, err
	}
	keys, redacted, err := t.bridge.replies.Send(ctx, t.handle, replies.Message(m))
	if err != nil {
		return Sent{}, err
	}
	return Sent{keys, redacted}, nil
}

// RedactedNames returns the names of the secrets that were redacted from this Thread's replies.
func (t *Thread) RedactedNames() []string { return t.handle.RedactedNames() }

// Notify posts plain text on behalf of the front end, not the agent. It may
// overtake replies that are delayed, and works after the turn is cancelled.
func (t *Thread) Notify(ctx context.Context, text string) error {
	return t.bridge.replies.Notify(ctx, t.handle, text)
}

// React adds an emoji, by a name such as "thumbsup", to the message at ts. It
// fails if the thread has no such message.
func (t *Thread) React(ctx context.Context, ts, emoji string) error {
	if err := t.handle.CheckUsable(); err != nil {
		return err
	}
	return t.bridge.replies.React(ctx, t.handle, ts, emoji)
}

// Edit replaces the text of the agent's own reply at ts. The error wraps
// [ErrTooLarge] if markdown does not fit in one message.
func (t *Thread) Edit(ctx context.Context, ts, markdown string) error {
	if err := t.handle.CheckUsable(); err != nil {
		return err
	}
	return t.bridge.replies.Edit(ctx, t.handle, ts, markdown)
}

// Pin posts 1 byte to 8 KiB of plain text at the top level of the thread's
// channel, and pins it in place of the previous such message. It authorizes an action with the tool "pin".
func (t *Thread) Pin(ctx context.Context, text string) error {
	if text == "" || len(text) > maxPinBytes {
		return fmt.Errorf("the text is empty or %w: a pinned text has at most %d KiB", ErrTooLarge, maxPinBytes>>10)
	}
	if err := t.handle.CheckUsable(); err != nil {
		return err
	}
	return t.bridge.replies.Pin(ctx, t.handle, text)
}

// A Stream is a reply that grows in place. Writes never wait for Slack or the
// disk: drafts appear as Slack's rate limits allow, and under load the text is
// posted once, when the stream is closed.
type Stream struct{ stream *replies.Stream }

// Stream starts a Markdown reply that is written in pieces. Close it to make the
// whole text durable; the end of the turn does that too.
func (t *Thread) Stream(ctx context.Context) *Stream {
	return &Stream{t.bridge.replies.NewStream(ctx, t.handle)}
}

// StreamUnprompted is [Thread.Stream] for text that the agent writes after its turn has ended. The message counts
// towards the limit on turns without a person. Over that limit it notifies the thread and returns an error.
func (t *Thread) StreamUnprompted(ctx context.Context) (*Stream, error) {
	if err := t.handle.CountUnpromptedMessage(ctx); err != nil {
		return nil, err
	}
	return t.Stream(ctx), nil
}

// Write appends p. It fails after Close, and with [ErrTooLarge] beyond MaxTextBytes.
func (s *Stream) Write(p []byte) (int, error) { return s.stream.WriteString(string(p)) }

// WriteString is Write for a string.
func (s *Stream) WriteString(piece string) (int, error) { return s.stream.WriteString(piece) }

// SetFooter makes Close show one line of plain text below the reply, with a button that has that label. A click runs
// command, such as "!status", as if the person had typed it. If the stream has no text, the footer is a message of its own.
func (s *Stream) SetFooter(text, label, command string) { s.stream.SetFooter(text, label, command) }

// Close returns once the whole text is durable. Its errors are those of
// [Thread.Send], and a second call returns the same.
func (s *Stream) Close() error { return s.stream.Close() }

// CloseFinal is Close for the text that completes the turn's answer; see Message.Final.
// A stream that is open when the agent returns nil is closed this way.
func (s *Stream) CloseFinal() error { return s.stream.CloseFinal() }

// A Task is a step of a plan, or a tool call, for [Turn.Progress].
type Task = slackio.Task

// A TaskStatus is the state of a [Task].
type TaskStatus = slackio.TaskStatus

// The values of Task.Status. Empty means TaskPending.
const (
	TaskPending    = slackio.TaskPending
	TaskInProgress = slackio.TaskInProgress
	TaskComplete   = slackio.TaskComplete
	TaskError      = slackio.TaskError
)

// Progress shows a short Markdown status for the turn, in one message that each
// call replaces. If the app has Slack's agent interface, the last 30 tasks are
// shown as a plan instead. Progress does not block, and does nothing after the turn has ended.
//
// The message is posted only while Slack's rate limits have room for it.
// Otherwise the plan is shown with the next reply at which every task has finished.
func (t *Turn) Progress(markdown string, tasks ...Task) {
	if run := t.handle.ActiveRun(); run != nil {
		t.bridge.replies.GetProgress(run).Set(markdown, tasks)
	}
}

// A DeliveryState says whether a part has reached Slack.
type DeliveryState string

// The states of a [Delivery].
const (
	DeliveryDelivered DeliveryState = "delivered"
	DeliveryPending   DeliveryState = "pending"
	// DeliveryUncertain means that Slack's response was lost, and the part may or may not be shown.
	DeliveryUncertain DeliveryState = "uncertain"
	DeliveryFailed    DeliveryState = "failed"
)

// A Delivery is the status of one part of a message.
type Delivery struct {
	Key   string        `json:"key"`
	State DeliveryState `json:"state"`
	// TS is the part's timestamp in Slack. It is empty until the part is delivered.
	TS string `json:"ts,omitempty"`
	// Reason is why the last attempt failed, if it did.
	Reason string `json:"reason,omitempty"`
}

// Delivery returns the status of the part with that key, after waiting up to
// timeout for it to be delivered or to fail. It fails for a key of another thread.
func (t *Thread) Delivery(ctx context.Context, key string, timeout time.Duration) (Delivery, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status, err := t.bridge.delivery.WaitForStatus(ctx, t.handle.Address(), key)
	return convertDelivery(status), err
}

// Deliveries returns the status of each reply of the thread's latest turn or, if that has none yet, of the turn before.
func (t *Thread) Deliveries(ctx context.Context) (deliveries []Delivery, err error) {
	statuses, err := t.bridge.delivery.ListLatestStatuses(ctx, t.handle.Address())
	for _, status := range statuses {
		deliveries = append(deliveries, convertDelivery(status))
	}
	return deliveries, err
}

func convertDelivery(s delivery.Status) Delivery {
	return Delivery{s.Key, DeliveryState(s.State), s.TS, s.Reason}
}
