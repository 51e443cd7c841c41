package delivery

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// maxNoticeArgumentRunes bounds each string in a notice.
const maxNoticeArgumentRunes = 1500

// Markup is Postern's own text in Slack's notation. Notify does not escape it.
type Markup string

// IsUserGroup reports whether id is that of a Slack user group.
func IsUserGroup(id string) bool { return strings.HasPrefix(id, "S") }

// FormatMentions returns markup that notifies users and user groups.
func FormatMentions(ids ...string) Markup {
	mentions := make([]string, len(ids))
	for i, id := range ids {
		if mentions[i] = "<@" + id + ">"; IsUserGroup(id) {
			mentions[i] = "<!subteam^" + id + ">"
		} else if strings.ContainsAny(id, "@:") {
			mentions[i] = id // from outside Slack
		}
	}
	return Markup(strings.Join(mentions, " "))
}

// Notify sends a message of Postern's own, once for each key. template is in
// Slack's notation. Arguments that are strings or errors are redacted and escaped.
func (s *Service) Notify(u *txn.UnitOfWork, to state.Address, key, template string, args ...any) {
	s.enqueueMessage(u, to, s.newNotice(to, key, template, args))
}

// NotifyAfterReplies is Notify for a notice that must not overtake a delayed reply.
func (s *Service) NotifyAfterReplies(u *txn.UnitOfWork, to state.Address, key, template string, args ...any) {
	m := s.newNotice(to, key, template, args)
	m.Urgent = false
	s.enqueueMessage(u, to, m)
}

// FormatNotice returns the text that Notify would send.
func (s *Service) FormatNotice(template string, args ...any) string {
	escaped := slices.Clone(args)
	for i, arg := range escaped {
		switch arg.(type) {
		case string, error:
			text, _ := s.Firewall.Redact(fmt.Sprint(arg))
			escaped[i] = slackio.Escape(format.TruncateRunes(text, maxNoticeArgumentRunes))
		}
	}
	return fmt.Sprintf(template, escaped...)
}

// SendAfterReplies is NotifyAfterReplies for a part that is redacted already.
func (s *Service) SendAfterReplies(u *txn.UnitOfWork, to state.Address, key string, part slackio.Part) {
	m := s.newOutboxMessage(state.KindNotice, to, key, part)
	m.Urgent = false
	u.Enqueue(m)
}

func (s *Service) newNotice(to state.Address, key, template string, args []any) outbox.Message {
	m := s.newOutboxMessage(state.KindNotice, to, key, slackio.Part{Text: s.FormatNotice(template, args...)})
	m.Replace = false
	return m
}

// NotifyNow is Notify in a unit of work of its own. It logs a failure.
func (s *Service) NotifyNow(ctx context.Context, to state.Address, key, template string, args ...any) {
	s.Txn.RunOrLog(ctx, "cannot notify the thread", func(u *txn.UnitOfWork) error {
		s.Notify(u, to, key, template, args...)
		return nil
	})
}

// PostEphemeral shows text to the address's user alone. It does not wait, and is not stored or retried.
func (s *Service) PostEphemeral(to state.Address, text string) {
	text, _ = s.Firewall.Redact(text)
	s.Tasks.Go(func(ctx context.Context) {
		background.LogIfError(ctx, s.Log, "cannot post an ephemeral message", s.Slack.PostEphemeral(ctx, to.Channel, to.Root, to.User, text))
	})
}

// RespondToClick shows text to the user who clicked.
func (s *Service) RespondToClick(click *slackio.Click, text string) {
	s.PostEphemeral(state.Address{Channel: click.Channel, Root: click.Thread, User: click.User}, text)
}

// PublishCheckpoint posts a signed checkpoint of the journal to channel, unless
// the named host did so within interval. Slack then holds proof of the journal's length.
func (s *Service) PublishCheckpoint(ctx context.Context, host, channel string, interval time.Duration) error {
	key := "checkpoint/" + host
	if _, isRecent, err := state.Load(ctx, s.Txn.DB, state.Handled, key); isRecent || err != nil {
		return err
	}
	note, err := s.Txn.Journal.Checkpoint()
	if err != nil {
		return err
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if _, isRecent := state.Handled.Get(u.Tx, key); !isRecent {
			state.Handled.Set(u.Tx, key, true, interval)
			s.Notify(u, state.Address{Channel: channel}, "checkpoint/"+state.Digest(note), "Journal checkpoint:\n```\n%s```", string(note))
		}
		return nil
	})
}
