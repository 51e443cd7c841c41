package authz

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
)

// An authorization implements [authflow.Steps] for one call of Authorize.
type authorization struct {
	*Authorizer
	action     policy.Action
	digest, id string
	request    *approval.Request // the last one
	votes      []journal.Entry   // on request, not yet appended
}

func (a *authorization) newEntry(kind, user string, data EntryData) journal.Entry {
	redact := func(text string) string {
		text, _ = a.firewall.Redact(text)
		return format.TruncateRunes(text, audit.MaxTextRunes)
	}
	data.Name, data.Reason, data.Digest = redact(a.action.Tool), redact(data.Reason), a.digest
	if data.Action != nil {
		data.Action, _ = a.firewall.RedactJSON(data.Action)
	}
	return journal.Entry{Kind: kind, ID: redact(a.id), Channel: redact(a.action.Channel), Thread: redact(a.action.Thread), User: redact(user), Data: &data}
}

func (a *authorization) newDecisionEntry(d policy.Decision) journal.Entry {
	return a.newEntry(KindDecision, a.action.User, authflow.NewDecisionData(a.action, a.digest, d))
}

func (a *authorization) Decide(ctx context.Context) (policy.Decision, error) {
	d, err := a.config.Decider.Decide(ctx, a.action)
	if err != nil {
		err = fmt.Errorf("the decider failed: %w", err)
		_ = a.Deny(ctx, policy.Decision{Effect: policy.Deny, Reason: err.Error()}) // always ErrDenied
	}
	return d, err
}

func (a *authorization) Deny(ctx context.Context, d policy.Decision) error {
	return joinDenial(a.config.Journal.Append(context.WithoutCancel(ctx), a.newDecisionEntry(d)))
}

func joinDenial(journalErr error) error {
	if journalErr != nil {
		return fmt.Errorf("%w, and the journal failed: %w", ErrDenied, journalErr)
	}
	return ErrDenied
}

func (a *authorization) Allow(ctx context.Context, d policy.Decision) error {
	return a.config.Journal.Append(ctx, a.newDecisionEntry(d))
}

func (a *authorization) Ask(ctx context.Context, d policy.Decision) error {
	shown, err := a.redactAction(a.action)
	if err != nil {
		return err
	}
	details := authflow.FormatAction(shown)
	reason := authflow.CheckDetailsSize(details)
	if a.config.Approver == nil {
		reason = "it needs a person, and there is no approver"
	}
	if reason != "" {
		d.Effect, d.Reason = policy.Deny, reason
		return a.Deny(ctx, d)
	}
	a.request = approval.NewRequest(a.digest, a.action.User, d, time.Now())
	if err := a.config.Journal.Append(ctx, a.newDecisionEntry(d),
		a.newEntry(KindRequest, a.action.User, EntryData{Key: a.request.Code, Count: a.request.Missing(), By: a.request.EligibleApprovers(nil)})); err != nil {
		return err
	}
	askCtx, cancel := context.WithDeadline(ctx, a.request.Expires)
	defer cancel()
	votes, err := a.config.Approver.RequestApproval(askCtx, Request{Action: shown, Details: details, Digest: a.digest, Decision: d})
	if err == nil {
		a.countVotes(votes)
	}
	switch result := a.request.State(time.Now()); {
	case result == approval.Allowed:
		return nil
	case result != approval.Pending:
		return joinDenial(a.closeRequest(ctx, EntryData{Outcome: string(result), By: a.request.Voters(false)}))
	case err == nil:
		return joinDenial(a.closeRequest(ctx, EntryData{Outcome: "denied", Reason: fmt.Sprintf("%d approval(s) are missing", a.request.Missing())}))
	}
	a.Withdraw(ctx, err.Error())
	return err
}

// countVotes counts the denials first, so that the order of votes does not matter.
func (a *authorization) countVotes(votes []Vote) {
	for _, allow := range []bool{false, true} {
		for _, vote := range votes {
			if vote.Allow != allow {
				continue
			}
			voter, data := approval.Voter{ID: normalizeID(vote.Approver), Owner: true}, EntryData{Key: a.request.Code, Outcome: "deny"}
			for _, group := range vote.Groups {
				voter.Groups = append(voter.Groups, normalizeID(group))
			}
			if err := a.request.Vote(voter, allow, time.Now()); err != nil {
				data.Outcome, data.Reason = "refused", err.Error()
			} else if allow {
				data.Outcome = "allow"
			}
			a.votes = append(a.votes, a.newEntry(KindVote, voter.ID, data))
		}
	}
}

// closeRequest appends the votes and the outcome of the request together.
func (a *authorization) closeRequest(ctx context.Context, data EntryData) error {
	data.Key = a.request.Code
	entries := append(slices.Clip(a.votes), a.newEntry(KindGrant, a.action.User, data))
	a.votes = nil
	return a.config.Journal.Append(context.WithoutCancel(ctx), entries...)
}

func (a *authorization) Withdraw(ctx context.Context, reason string) {
	_ = a.closeRequest(ctx, EntryData{Outcome: "void", Reason: reason}) // nothing is performed on this approval
}

func (a *authorization) Consume(ctx context.Context) error {
	if digest, _ := a.action.Digest(); digest != a.digest {
		a.Withdraw(ctx, "its arguments changed while it waited")
		return ErrDenied
	}
	return a.closeRequest(ctx, EntryData{Outcome: "spent", By: a.request.Voters(true), Action: authflow.EncodeAction(a.action)})
}
