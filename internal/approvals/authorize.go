package approvals

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
)

// readOnlyTools are safe to repeat.
var readOnlyTools = []string{policy.ToolRead, "Grep", "Glob", "LS"}

// AuthorizeInThread returns nil if thread's agent may perform action once, and an error that wraps ErrDenied for a denial.
func (s *Service) AuthorizeInThread(ctx context.Context, thread Thread, action policy.Action) error {
	r, err := newThreadRequest(action, thread)
	if err != nil {
		return err
	}
	return s.Authorize(ctx, r)
}

// AuthorizeForThreads authorizes an action that any of the conversations, or
// none, may have caused. A rule that restricts it in one of them applies; a rule
// that approves it only there does not. Its card goes by DM.
func (s *Service) AuthorizeForThreads(ctx context.Context, action policy.Action, conversations []state.Address) error {
	p := s.Rules.Current().Policy
	strictest := BindAction(action, state.Address{})
	highestRank := rankStrictness(p.Decide(strictest, policy.ResolveLinks))
	var candidates []policy.Action
	for _, conversation := range conversations {
		conversation.Turn = "" // so that no thread's trust applies
		bound := BindAction(action, conversation)
		candidates = append(candidates, bound)
		if rank := rankStrictness(p.Decide(bound, policy.ResolveLinks)); rank > highestRank {
			strictest, highestRank = bound, rank
		}
	}
	r, err := newDetachedRequest(strictest)
	if err != nil {
		return err
	}
	if len(candidates) > 0 {
		r.candidates = append(candidates, BindAction(action, state.Address{}))
	}
	return s.Authorize(ctx, r)
}

// mergeCandidateDecisions returns d with the restrictions of p's rules on each of r.candidates.
func (r *Request) mergeCandidateDecisions(p *policy.Policy, d policy.Decision) policy.Decision {
	for _, candidate := range r.candidates {
		candidate.ActivityMet = map[string]bool{} // only r.Action is counted
		for _, rule := range p.ListActivityRules(candidate) {
			candidate.ActivityMet[rule.ID] = r.Action.ActivityMet[rule.ID]
		}
		if other := p.Decide(candidate, policy.ResolveLinks); other.Matched {
			d = policy.MergeDecisions(d, other)
		}
	}
	return d
}

// rankStrictness orders decisions: approved, left to an owner, left to a rule's approvers, denied.
func rankStrictness(d policy.Decision) (rank int) {
	switch d.Effect {
	case policy.AutoApprove:
		return 0
	case policy.Deny:
		return math.MaxInt
	}
	for _, quorum := range d.Quorums() {
		rank += 2 * max(quorum.Approvers, 1)
		if quorum.BarRequester || len(quorum.ApproveBy) > 0 {
			rank++
		}
	}
	return max(rank, 1)
}

// IsRestricted reports whether a rule denies, or requires approval for, an
// action that is allowed by default, such as a reply.
func (s *Service) IsRestricted(thread Thread, action policy.Action) bool {
	d := s.Rules.Cached().Policy.Decide(BindAction(action, thread.Address()), policy.ResolveLinks)
	return d.Matched && d.Effect != policy.AutoApprove
}

// GetEffect returns the policy's effect for action, without trust. It allows and records nothing.
func (s *Service) GetEffect(thread Thread, action policy.Action) policy.Effect {
	p, action := s.Rules.Current().Policy, BindAction(action, thread.Address())
	return s.getAgentAccess(action.Agent).applyReadRules(p, action, p.Decide(action, policy.ResolveLinks)).Effect
}

// Authorize decides a request, waits for people if it needs them, and journals the result.
func (s *Service) Authorize(ctx context.Context, r *Request) error {
	err := s.authorizeRequest(ctx, r)
	if err == nil {
		s.expectOutcome(r)
	}
	return err
}

// authorizeRequest is Authorize for a caller that journals the outcome itself.
func (s *Service) authorizeRequest(ctx context.Context, r *Request) error {
	if turn := r.getActiveTurn(); turn != nil {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(turn.Context(), func() { cancel(context.Cause(turn.Context())) })()
	}
	steps := &authorization{Service: s, request: r}
	defer steps.releaseResources()
	return authflow.Run(ctx, steps)
}

// Decide evaluates the policy and the thread's trust. It journals nothing.
func (s *Service) Decide(ctx context.Context, r *Request) (d policy.Decision, err error) {
	rules := s.Rules.Current()
	s.BeforeDecision(rules)
	if err := s.CountRequest(ctx, rules.Policy, &r.Action); err != nil {
		return d, err
	}
	d = rules.Policy.Decide(r.Action, policy.ResolveLinks)
	if !d.Matched && r.Action.ActivityMet != nil && (r.Action.Tool == policy.ToolReply || r.Action.Tool == policy.ToolUpload) {
		return policy.Decision{Effect: policy.AutoApprove, Policy: d.Policy, Reason: "it is allowed by default"}, nil
	}
	if !d.Matched && d.Effect == policy.RequireApproval && !r.Action.Elevated && s.DecideUnmatched != nil {
		if d, err = s.DecideUnmatched(ctx, r.Action); err != nil {
			return d, fmt.Errorf("the decider failed: %w", err)
		}
		if d.Matched = true; d.Effect != policy.AutoApprove && d.Effect != policy.RequireApproval {
			d.Effect = policy.Deny
		}
	} else if d.Effect == policy.RequireApproval && r.Action.Turn != "" {
		if d, err = s.applyTrust(ctx, rules, r, d); err != nil {
			return d, err
		}
	}
	d = s.ApplyAgentChecks(ctx, rules.Policy, r.Action.Agent, r.Action, r.mergeCandidateDecisions(rules.Policy, d))
	r.readsWithCommands = r.Action.Tool == policy.ToolBash && s.getAgentAccess(r.Action.Agent).ReadsWithCommands
	if turn := r.getActiveTurn(); turn != nil && d.Effect == policy.AutoApprove && !isSafeToRepeat(r.Action) && turn.MayRepeat(computeFingerprint(r.Action)) {
		d = policy.Decision{Effect: policy.RequireApproval, Matched: true, Policy: d.Policy, Reason: "an earlier run on this message may have done this already"}
	}
	return d, nil
}

// OverrideWithDeny returns Postern's own denial in place of d. It names d's rule only if that denies too.
func OverrideWithDeny(d policy.Decision, reason string) policy.Decision {
	if d.Effect != policy.Deny {
		d = policy.Decision{Effect: policy.Deny, Policy: d.Policy}
	}
	d.Reason = reason
	return d
}

// RecordDenial journals that a front end denies action for a reason of its own, and returns ErrDenied.
func (s *Service) RecordDenial(ctx context.Context, action policy.Action, reason string) error {
	r, err := newDetachedRequest(BindAction(action, state.Address{}))
	if err != nil {
		return err
	}
	return s.denyRequest(ctx, r, policy.Decision{Effect: policy.Deny, Reason: reason})
}

// denyRequest returns ErrDenied, even if the denial cannot be recorded.
func (s *Service) denyRequest(ctx context.Context, r *Request, d policy.Decision) error {
	summary, entry := s.summarizeAction(r.Action), r.NewDecisionEntry(d)
	if r.Action.Text != "" {
		summary = r.Action.Tool // or the notice would show the denied text
	}
	key, text := "denied/"+r.Address.Turn+"/"+r.Digest[:16], fmt.Sprintf("Denied by %s: %s\n%s", cmp.Or(d.Rule, "Postern"), d.Reason, summary)
	s.Txn.RunOrLog(context.WithoutCancel(ctx), "cannot record a denial", func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		u.Record(entry)
		if r.thread != nil && r.Address.Channel != "" {
			s.notifyThread(u, r, key, text)
		}
		return nil
	})
	if d.Reason == ErrFileMention.Error() {
		return fmt.Errorf("%w: %w", ErrDenied, ErrFileMention)
	}
	return ErrDenied
}

// CommitAllowed commits fn, and marks the request's turn as having a side effect.
func (s *Service) CommitAllowed(ctx context.Context, r *Request, fn func(*txn.UnitOfWork) error) error {
	turn := r.getActiveTurn()
	if turn == nil {
		return s.runUnit(ctx, r, fn)
	}
	action := s.newAuthorizedAction(r.Action)
	return s.runUnit(ctx, r, func(u *txn.UnitOfWork) error {
		if err := fn(u); err != nil {
			return err
		}
		return turn.MarkSideEffect(u, action)
	})
}

// MarkSideEffect stores that turn may have caused action.
func (s *Service) MarkSideEffect(ctx context.Context, turn Turn, action policy.Action) error {
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error { return turn.MarkSideEffect(u, s.newAuthorizedAction(action)) })
}

func isReadOnly(action policy.Action) bool { return slices.Contains(readOnlyTools, action.Tool) }

func isSafeToRepeat(action policy.Action) bool {
	return action.ReadOnly || action.Revertible || isReadOnly(action)
}

// computeFingerprint identifies an action across the runs and turns of one message.
func computeFingerprint(action policy.Action) string {
	action.Turn = ""
	digest, _ := action.Digest() // NewRequest has checked it
	return digest[:min(len(digest), 16)]
}

func (s *Service) newAuthorizedAction(action policy.Action) state.AuthorizedAction {
	if isSafeToRepeat(action) {
		return state.AuthorizedAction{IsSafeToRerun: action.ReadOnly || action.Revertible}
	}
	return state.AuthorizedAction{Fingerprint: computeFingerprint(action), Summary: format.TruncateRunes(s.summarizeAction(action), 80)}
}

// summarizeAction returns one redacted line.
func (s *Service) summarizeAction(action policy.Action) string {
	text, _ := s.Firewall.Redact(action.Tool + " " + authflow.FormatAction(action))
	return format.TruncateRunes(strings.Join(strings.Fields(format.TruncateRunes(text, 1000)), " "), 300)
}

// postAuditNotice posts a receipt if the channel's "audit" setting asks for one, and reports whether it did.
func (s *Service) postAuditNotice(u *txn.UnitOfWork, r *Request, how string) bool {
	channel, _ := s.Rules.Cached().Channel(r.Address.Channel)
	if channel.Audit != "compact" && channel.Audit != "full" {
		return false
	}
	text := fmt.Sprintf("Receipt: %s, %s", r.Action.Tool, how)
	if channel.Audit == "full" {
		text = fmt.Sprintf("Receipt: %s, %s\nturn %s, digest %s", s.summarizeAction(r.Action), how, r.Address.Turn, r.Digest[:16])
	}
	r.receiptKey = cmp.Or(r.receiptKey, state.NewUniqueKey("receipt"))
	s.notifyThread(u, r, r.receiptKey, text)
	return true
}

// notifyThread posts plain text about a request, unless its turn has posted too many notices.
func (s *Service) notifyThread(u *txn.UnitOfWork, r *Request, key, text string) {
	if r.thread == nil || r.thread.AdmitNotice(key, text) {
		s.Delivery.Notify(u, r.Address, key, "%s", text)
	}
}

// RecordOutcome journals how an authorized action ended.
func (s *Service) RecordOutcome(thread Thread, action policy.Action, outcome string) {
	digest, _ := BindAction(action, thread.Address()).Digest() // an action without one was never authorized
	s.markReported(thread.Address().Turn, digest)
	s.Txn.Journal.AppendAsync(txn.NewEntry(audit.Tool, thread.Address(), audit.Data{Name: action.Tool, Outcome: s.Txn.Journal.Sanitize(outcome), Digest: digest}))
}

// RecordUnauthorized journals an action that the agent performed without asking,
// and marks the turn. Its error wraps ErrDenied if no rule would have approved the action.
func (s *Service) RecordUnauthorized(ctx context.Context, thread Thread, action policy.Action) error {
	r, err := newThreadRequest(action, thread)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	d, err := s.Decide(ctx, r)
	if err != nil {
		return err
	}
	turn, performed, entry := r.getActiveTurn(), s.newAuthorizedAction(r.Action), r.NewDecisionEntry(d)
	entry.Kind, entry.Data.Outcome, entry.Data.Reason = audit.Tool, "ran unasked", "the policy says "+string(d.Effect)
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		if u.Record(entry); turn == nil {
			return nil
		}
		return turn.MarkSideEffect(u, performed)
	})
	if err == nil && d.Effect != policy.AutoApprove {
		err = fmt.Errorf("%s ran without asking: %w", action.Tool, ErrDenied)
	}
	return cmp.Or(err, s.Txn.Journal.Err())
}
