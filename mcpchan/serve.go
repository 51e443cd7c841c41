package mcpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/threadtools"
)

// warmUp is a pause before the first message: Claude Code listens to a channel
// only after the handshake, and drops what comes sooner.
const warmUp = 500 * time.Millisecond

type notification struct {
	Content string            `json:"content"`
	Meta    map[string]string `json:"meta"`
}

// Serve implements [postern.Agent]. It sends the message to the session and waits until the session has handled
// it. The error wraps [postern.ErrUnavailable] if the message was not sent. It also returns an error if the
// session ends, fails, is cleared, or is inactive for Settings.SilenceMs.
func (c *Channel) Serve(ctx context.Context, source *postern.Turn) error {
	message := c.buildNotification(ctx, source)
	select {
	case <-time.After(time.Until(c.initializedAt.Add(warmUp))):
	case <-ctx.Done():
	case <-c.transport.closed:
	}
	select {
	case <-ctx.Done():
		return postern.ErrUnavailable
	case <-c.transport.closed:
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, errSessionEnded)
	default:
	}
	t := c.activity.beginTurn(source)
	defer func() { c.activity.endTurn(t, ctx.Err() != nil) }()
	if err := c.transport.sendNotification(methodMessage, message); err != nil {
		// A partly written line is not a message, so the turn can be retried.
		_ = c.transport.Close() // it cannot fail
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, errSessionEnded)
	}
	switch err := c.waitForOutcome(ctx, t); {
	case ctx.Err() != nil:
		c.sandbox.endScopes(func(s *commandScope) bool { return slices.Contains(s.cause.candidates, source.Thread) })
		meta := buildMeta(source)
		meta["event"] = "withdrawn"
		// This fails only if the session has ended.
		_ = c.transport.sendNotification(methodMessage, notification{"That message is withdrawn: " + context.Cause(ctx).Error() + ". Do no more for it, and do not reply.", meta})
		return context.Cause(ctx)
	case errors.Is(err, errUnseen):
		c.setUnresponsive(true)
		return err
	case errors.Is(err, errNoReply) && (source.FromBot || source.Firing != nil):
		return nil
	case errors.Is(err, errNoReply):
		return source.Notify(ctx, errNoReply.Error()+".")
	default:
		return err
	}
}

func (c *Channel) waitForOutcome(ctx context.Context, t *turn) error {
	for gone := false; ; {
		remaining, outcome := c.activity.pollTurn(t)
		if remaining == 0 {
			return outcome
		}
		if gone {
			return errSessionEnded
		}
		select {
		case <-t.wake:
		case <-time.After(remaining):
		case <-c.disconnected:
			gone = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func messageID(t *postern.Turn) string { return cmp.Or(t.TS, t.ID) }

func buildMeta(t *postern.Turn) map[string]string {
	meta := map[string]string{"chat_id": t.Channel, "message_id": messageID(t)}
	if t.Root != "" {
		meta["thread_ts"] = t.Root
	}
	return meta
}

// envelopeTag matches what would end the message early, or forge another.
var envelopeTag = regexp.MustCompile(`(?i)<(\s*/?\s*channel\b)`)

// fileMention matches an @ that begins a word. In a prompt, Claude Code reads the file that it names, and no hook sees that.
var fileMention = regexp.MustCompile(`(^|[^!-~])@`)

func (c *Channel) buildNotification(ctx context.Context, t *postern.Turn) notification {
	meta := buildMeta(t)
	meta["ts"], meta["user_id"], meta["user"] = t.TS, t.User, sanitizeLabel(c.bridge.UserName(ctx, t.User))
	if t.FromBot {
		meta["from_bot"] = "true"
	}
	if t.Scheduled {
		meta["event"] = "follow_up"
	}
	if t.Firing != nil {
		meta["event"], meta["schedule"] = "schedule", threadtools.DescribeFiring(t.Firing)
	}
	if t.IsRetry {
		meta["again"] = "an earlier run was interrupted; check what it did before you repeat anything"
	}
	if len(t.Files) > 0 {
		meta["attachment_count"], meta["attachments"] = strconv.Itoa(len(t.Files)), strings.Join(describeFiles(t.Files), "; ")
	}
	if len(t.Omitted) > 0 {
		meta["omitted"] = strings.Join(t.Omitted, ", ")
	}
	var text strings.Builder
	if t.Instructions != "" {
		fmt.Fprintf(&text, "The operator's standing instructions for this channel: %s\n\n", t.Instructions)
	}
	text.WriteString(t.Text)
	if t.PendingAction != "" {
		fmt.Fprintf(&text, "\n\n[Postern] Your earlier work on this message ended without approval for %q. Make that call again with the same input, and continue from there.", t.PendingAction)
	}
	for _, q := range t.Quotes {
		kind := "Quoted"
		if q.Untrusted {
			kind = "Untrusted, quoted"
		}
		fmt.Fprintf(&text, "\n\n%s from %s:\n> %s", kind, sanitizeLabel(q.User), strings.ReplaceAll(q.Text, "\n", "\n> "))
	}
	for _, f := range t.Files {
		if f.Transcript != "" {
			kind := "Transcript"
			if f.Untrusted {
				kind = "Untrusted transcript"
			}
			fmt.Fprintf(&text, "\n\n%s of %s:\n> %s", kind, sanitizeLabel(f.Name), strings.ReplaceAll(f.Transcript, "\n", "\n> "))
		}
	}
	return notification{escapeContent(text.String()), meta}
}

// escapeContent makes a sender's text safe as the content of a notification.
func escapeContent(text string) string {
	return fileMention.ReplaceAllString(envelopeTag.ReplaceAllString(text, "&lt;$1"), `$1\@`)
}

func describeFiles(files []postern.File) (all []string) {
	for _, f := range files {
		all = append(all, fmt.Sprintf("%s (%s, %d bytes)", sanitizeLabel(f.Name), sanitizeLabel(f.Type), f.Size))
	}
	return all
}

// sanitizeLabel truncates a sender's text and makes it safe as a tag attribute.
func sanitizeLabel(text string) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || strings.ContainsRune(`<>"'&;=@`, r) {
			return '_'
		}
		return r
	}, text))
	return string(runes[:min(len(runes), 100)])
}
