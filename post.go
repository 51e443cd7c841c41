package postern

import (
	"context"

	"github.com/postern/postern/internal/approvals"
)

// A Post is a message that is not a reply.
type Post struct {
	// Channel is the id of a channel in postTo.
	Channel string
	// Text is Markdown.
	Text string
	// Grants approve the post. Each is the String of an approval.Grant for its Digest.
	Grants []string
	// Ask shows a card and waits for it if the post has no grants and no rule
	// approves it. If false, such a post is denied.
	Ask bool
}

// Digest returns what a grant for the post binds: its channel and its text.
func (p Post) Digest() (string, error) { return approvals.Post(p).Action().Digest() }

// Post sends a message to a channel in postTo, if a rule, a grant or a person
// approves that exact text. It returns the message's ts once it is delivered.
//
// A denial wraps [ErrDenied] and, unless people were asked, has made no call to
// Slack. If delivery fails or ctx ends, the unsent parts are withdrawn, and the
// error says whether the post may still appear.
//
// The post counts as a side effect of the turn whose context ctx derives from or, for any
// other ctx, of every turn that is running in this process. An interrupted turn therefore never repeats it unasked.
//
// A Bridge with an agent must be running. One without an agent runs for the duration of the call.
func (b *Bridge) Post(ctx context.Context, p Post) (ts string, err error) {
	var cause approvals.Thread
	if thread := b.executor.ThreadFromContext(ctx); thread != nil {
		cause = thread
	} else if err := b.markTurns(ctx, approvals.Post(p).Action()); err != nil {
		return "", err
	}
	return b.approvals.SendPost(ctx, approvals.Post(p), cause)
}
