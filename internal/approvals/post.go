package approvals

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
)

// A Post is a message that the agent or a program starts.
type Post struct {
	Channel, Text string
	// Grants are the strings of approval.Grant values for the post's digest.
	Grants []string
	// Ask shows a card if the post has no grants and requires approval.
	Ask bool
}

// Action returns what the policy decides, and what a grant binds.
func (p Post) Action() policy.Action {
	return policy.Action{Tool: policy.ToolPost, Channel: p.Channel, Text: p.Text}
}

// SendPost authorizes a post, sends it and returns the ts of its first part.
// thread, if not nil, is the conversation whose turn causes the post.
func (s *Service) SendPost(ctx context.Context, post Post, thread Thread) (ts string, err error) {
	rules := s.Rules.Current()
	parts, redacted, err := s.Delivery.RenderText(post.Channel, post.Text, nil)
	if err == nil && len(parts) == 0 {
		err = delivery.ErrNoText
	}
	if err != nil {
		return "", err
	}
	to := state.Address{Channel: post.Channel, Turn: state.NewUniqueKey("post")}
	r, err := NewRequest(post.Action(), state.Address{Turn: to.Turn}, thread)
	if err != nil {
		return "", err
	}
	if thread != nil {
		r.Address.Turn = thread.Address().Turn
	}
	grants, err := s.checkPost(ctx, rules, r, post)
	if err != nil {
		return "", err
	}
	release, err := s.AcquireRun(ctx, post.Ask && grants == nil)
	if err != nil {
		return "", err
	}
	defer release()
	if grants == nil {
		if err := s.authorizeRequest(ctx, r); err != nil {
			if notApproved, ok := errors.AsType[*NotApprovedError](err); ok {
				err = fmt.Errorf("%w: its card is %s", err, strings.TrimSuffix(notApproved.Outcome+": "+notApproved.Remark, ": "))
			}
			return "", err
		}
	}

	defer func() {
		outcome := "completed"
		if err != nil {
			outcome = "failed"
		}
		s.Txn.Journal.AppendAsync(r.newOutcomeEntry(outcome))
	}()

	keys, approverKeys := make([]string, len(parts)), s.Rules.Current().ApproverKeys
	err = s.CommitAllowed(ctx, r, func(u *txn.UnitOfWork) error {
		for _, grant := range grants {
			// AcquireRun may have applied a restore since checkGrants.
			if err := cmp.Or(checkGrantAgainstRestore(u.Tx, grant), grant.Redeem(ctx, state.TokenConsumer{Tx: u.Tx}, approverKeys, r.Digest, u.Now())); err != nil {
				return fmt.Errorf("%w: %w", ErrDenied, err)
			}
		}
		for i, part := range parts {
			keys[i] = fmt.Sprint(to.Turn, "/", i)
			s.Delivery.Send(u, state.KindPost, to, keys[i], part)
		}
		if len(redacted) > 0 {
			u.Record(txn.NewEntry(audit.Redaction, to, audit.Data{By: redacted}))
		}
		return nil
	})
	if errors.Is(err, ErrDenied) {
		s.Txn.Journal.AppendAsync(txn.NewEntry(audit.Grant, to, audit.Data{Name: policy.ToolPost, Digest: r.Digest, Outcome: "refused", Reason: err.Error()}))
	}
	if err != nil {
		return "", err
	}
	return s.Delivery.WaitOrWithdraw(ctx, to, keys)
}

// checkPost makes every check that needs no call to Slack. It journals and
// returns the grants to consume, or returns nil if a rule or a card decides.
func (s *Service) checkPost(ctx context.Context, rules *config.Rules, r *Request, post Post) (grants []approval.Grant, err error) {
	d, err := s.Decide(ctx, r)
	if err != nil {
		return nil, err
	}
	var signers []string
	switch {
	case !s.Delivery.CanPost(rules, post.Channel):
		err = fmt.Errorf(`the channel %q is not listed; add it to "postTo" in access.json`, post.Channel)
	case d.Effect == policy.Deny:
		err = fmt.Errorf("the rule %q denies it", d.Rule)
	case len(post.Grants) > 0:
		grants, signers, err = s.checkGrants(ctx, r, d, post.Grants)
	case d.Effect == policy.RequireApproval && !post.Ask:
		err = errors.New("it needs a grant; make one with: postern approve")
	default:
		return nil, nil
	}
	if err != nil {
		d = OverrideWithDeny(d, err.Error())
	}
	entry := r.NewDecisionEntry(d)
	entry.Address.Channel = post.Channel
	if err != nil {
		s.Txn.RunOrLog(ctx, "cannot record a denial", func(u *txn.UnitOfWork) error { u.AllowJournalFailure(); u.Record(entry); return nil })
		return nil, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return grants, s.Txn.Journal.Append(ctx, entry,
		txn.NewEntry(audit.Grant, entry.Address, audit.Data{Name: policy.ToolPost, Digest: r.Digest, Outcome: "allowed", By: signers}))
}

// checkGrants returns the grants that the decision's quorums need, without consuming them.
func (s *Service) checkGrants(ctx context.Context, r *Request, d policy.Decision, texts []string) (grants []approval.Grant, signers []string, err error) {
	approverKeys := s.Rules.Current().ApproverKeys
	err = s.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error {
		grants = nil
		request := approval.NewRequest(r.Digest, "", d, tx.Now())
		for _, text := range texts {
			grant, err := approval.ParseGrant(text)
			if err == nil {
				err = grant.Redeem(ctx, state.TokenConsumer{Tx: tx, DryRun: true}, approverKeys, r.Digest, tx.Now())
			}
			if err == nil {
				err = checkGrantAgainstRestore(tx, grant)
			}
			if err != nil {
				return err
			}
			// A second grant of one signer, or one beyond the quorum, stays unused.
			if d.Effect == policy.AutoApprove && grants == nil || request.Vote(NewOperatorVoter(grant.Signer), true, tx.Now()) == nil {
				grants, signers = append(grants, grant), request.Voters(true)
			}
		}
		if d.Effect != policy.AutoApprove && request.State(tx.Now()) != approval.Allowed {
			return fmt.Errorf("the policy asks for %d more approval(s) than these grants give", request.Missing())
		}
		return nil
	})
	return grants, signers, err
}

// checkGrantAgainstRestore rejects a grant whose use, or whose signer's removal, a restore may have erased.
func checkGrantAgainstRestore(tx *sqlstore.Tx, grant approval.Grant) error {
	switch restore, _ := state.Restores.Get(tx, ""); {
	case grant.IssuedAt().Before(restore.Time):
		return errors.New("the grant was issued before Postern was restored, and may have been used; sign a new one")
	case restore.NeedsConfirmation():
		return errors.New("no grant is accepted until the restore is confirmed; see: postern restore status")
	}
	return nil
}
