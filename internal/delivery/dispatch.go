package delivery

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// newSendEntry describes a claimed message. checkBeforeSend rejects one that does not decode.
func newSendEntry(claim *outbox.Claim) txn.Entry {
	m, _ := state.DecodeOutboxMessage(claim.Body)
	return txn.NewEntry(audit.Send, m.Address, audit.Data{Name: string(m.Kind), Key: claim.Key, Digest: state.Digest(m.Payload)})
}

// checkBeforeSend verifies, before each attempt, that a message may still go to
// its destination, and journals the attempt.
func (s *Service) checkBeforeSend(ctx context.Context, claim *outbox.Claim) error {
	m, err := state.VerifyOutboxMessage(s.MACKey, claim.Key, claim.Body)
	var part slackio.Part
	switch rules := s.Rules.Current(); {
	case err != nil:
	case m.Kind == state.KindReply && !rules.CanReply(m.Address.Channel, m.Address.User, m.Address.DM):
		err = errors.New("the conversation is no longer allowed")
	case m.Kind == state.KindPost && !s.CanPost(rules, m.Address.Channel):
		err = errors.New("the channel is no longer in postTo")
	case !claim.ClaimedOnEnqueue:
		if part, err = slackio.DecodePart(m.Payload); err == nil {
			err = s.checkForSecrets(part)
		}
	}
	if err != nil {
		return outbox.Permanent(err)
	}
	if state.IsPlaceholderRoot(m.Address.Root) {
		if _, err := resolvePlaceholderRoot(ctx, s.Txn.DB, m.Address); err != nil {
			return err
		}
	}
	if !claim.ClaimedOnEnqueue {
		if err := s.prepayAttempt(ctx, claim, m.Kind, part); err != nil {
			return err
		}
	}
	if m.Kind != state.KindNotice && claim.Receipt == "" && s.RepliesPerHour > 0 && state.GetSidePartition(claim.Lane) != state.SideReactions {
		var wait time.Duration
		if err := s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error { wait = state.TakeQuota(tx, "replies", s.RepliesPerHour); return nil }); err != nil {
			return err
		} else if wait > 0 {
			return outbox.RetryAfter(errors.New("over repliesPerHour"), wait)
		}
	}
	if claim.ClaimedOnEnqueue {
		return nil // journaled with the claim
	}
	return s.Txn.Journal.Append(ctx, newSendEntry(claim))
}

// checkForSecrets finds the secrets that were declared while a message was queued.
func (s *Service) checkForSecrets(part slackio.Part) error {
	if part.File != nil {
		return s.Firewall.CheckFile(part.File.Name, part.File.Data)
	}
	texts := []string{part.Markdown, part.Text}
	for _, task := range part.Tasks {
		texts = append(texts, task.Title, task.Output)
	}
	if part.Session != nil {
		texts = append(texts, part.Session.Title)
	}
	_, inText := s.Firewall.Redact(strings.Join(texts, "\n"))
	if _, inBlocks := s.Firewall.RedactJSON(part.Blocks); len(inText)+len(inBlocks) > 0 {
		return fmt.Errorf("it holds the secret %s", strings.Join(append(inText, inBlocks...), ", "))
	}
	return nil
}

// handleOutcome journals how an attempt ended, and reports a dead letter.
func (s *Service) handleOutcome(claim *outbox.Claim, stored outbox.Item) {
	outcome := string(stored.State)
	switch stored.State {
	case outbox.Done:
		outcome = StateDelivered
	case outbox.Dead, outbox.Uncertain:
		s.Log.Error("a message is "+outcome+"; see: postern outbox list", "key", claim.Key, "reason", stored.Reason)
	default:
		s.Log.Debug("a message will be retried", "key", claim.Key, "reason", stored.Reason)
		return
	}
	m, _ := state.DecodeOutboxMessage(claim.Body) // one that does not decode is dead, and has no address
	to := m.Address
	s.Txn.Journal.AppendAsync(txn.NewEntry(audit.Delivery, to, audit.Data{Key: claim.Key, Outcome: outcome, Reason: stored.Reason, Name: stored.Receipt}))
	s.Txn.Waiters.Notify(claim.Key)
	if stored.State != outbox.Dead {
		return
	}
	s.Tasks.Go(func(ctx context.Context) {
		if stored.Receipt == "" && s.OnDeadLetter != nil {
			s.OnDeadLetter(ctx, claim.Key, stored.Reason)
		}
		if m.Kind == state.KindReply && state.GetSidePartition(claim.Lane) == "" && s.Rules.Current().CanReply(to.Channel, to.User, to.DM) {
			s.NotifyNow(ctx, to, state.FailureNoticeKey(to.Turn), "A part of the reply could not be sent: %s", stored.Reason)
		}
	})
}

// deleteDuplicate deletes the copy at ts, which appeared after its message was sent again.
func (s *Service) deleteDuplicate(stored outbox.Item, ts string) {
	if !state.IsSlackTS(ts) {
		return
	}
	to := state.ParsePartition(stored.Lane)
	s.Txn.RunOrLog(context.Background(), "cannot delete a duplicate message", func(u *txn.UnitOfWork) error {
		s.Send(u, state.KindNotice, to, "copy/"+to.Channel+":"+ts, slackio.Part{Delete: true, Target: ts})
		return nil
	})
}

// slackSender passes the payloads of stored messages to Slack.
type slackSender struct {
	slack outbox.Sender
	db    *sqlstore.DB
}

func (s slackSender) Send(ctx context.Context, d *outbox.Delivery) (string, error) {
	return s.callWithPayload(ctx, d, s.slack.Send)
}

func (s slackSender) Find(ctx context.Context, d *outbox.Delivery) (string, error) {
	return s.callWithPayload(ctx, d, s.slack.Find)
}

func (s slackSender) callWithPayload(ctx context.Context, d *outbox.Delivery, call func(context.Context, *outbox.Delivery) (string, error)) (string, error) {
	m, err := state.DecodeOutboxMessage(d.Body)
	if err != nil {
		return "", outbox.Permanent(err)
	}
	stripped := *d
	if stripped.Body, err = replacePlaceholderRoot(ctx, s.db, m); err != nil {
		return "", err
	}
	return call(ratelimit.WithPriority(ctx, getPriority(m.Kind, d.Key)), &stripped)
}
