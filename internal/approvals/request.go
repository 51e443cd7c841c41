package approvals

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
)

const stateChangedRemark = "the file or the commits that it showed have changed"

// maxDMRecipients bounds the users who get one card by DM.
const maxDMRecipients = 20

// willResume reports whether the turn was interrupted so that a later run rejoins its card.
func willResume(turn Turn) bool {
	cause := context.Cause(turn.Context())
	return errors.Is(cause, background.ErrShutdown) || errors.Is(cause, lease.ErrStale)
}

// checkApprovable returns why no card can be shown, or "".
func (s *Service) checkApprovable(r *Request, d policy.Decision) (reason string) {
	if reason = authflow.CheckDetailsSize(authflow.FormatAction(r.Action)); reason != "" {
		return reason
	}
	rules := s.Rules.Current()
	approvers := approval.NewRequest("", r.Action.User, d, time.Time{}).EligibleApprovers(rules.AllowFrom)
	if len(approvers)+len(rules.ApproverKeys) == 0 || r.Address.Channel == "" && len(d.ApproveBy) == 0 && rules.Owner() == "" {
		reason = "it needs a person, and nobody may approve it; name an owner with: postern access allow USER_ID"
		s.Log.Warn("denied "+r.Action.Tool, "reason", reason)
	}
	return reason
}

// openApproverDMs returns where to show a card that has no thread: the owner's
// DM if the owner alone can allow it, and otherwise each approver's.
func (s *Service) openApproverDMs(ctx context.Context, r *Request, d policy.Decision) (dms []state.Address, err error) {
	rules := s.Rules.Current()
	trial := approval.NewRequest("", r.Action.User, d, time.Now())
	users, err := s.expandGroups(ctx, trial.EligibleApprovers(rules.AllowFrom))
	if err != nil {
		return nil, err
	}
	_ = trial.Vote(approval.Voter{ID: rules.Owner(), Owner: true}, true, time.Now()) // a rejected vote leaves Missing unchanged
	if trial.Missing() == 0 || len(users) == 0 {
		users = []string{rules.Owner()}
	}
	return s.openDMs(ctx, users, r.Address.Turn)
}

// expandGroups returns the sorted users among ids and in their user groups.
func (s *Service) expandGroups(ctx context.Context, ids []string) (users []string, err error) {
	for _, id := range ids {
		members := []string{id}
		if delivery.IsUserGroup(id) {
			if members, err = s.readGroupMembers(ctx, id); err != nil {
				return nil, err
			}
		}
		users = append(users, members...)
	}
	slices.Sort(users)
	return slices.Compact(users), nil
}

// openDMs returns the DMs of the first maxDMRecipients users. It returns an error only if none opens.
func (s *Service) openDMs(ctx context.Context, users []string, turn string) (dms []state.Address, err error) {
	for _, user := range users[:min(len(users), maxDMRecipients)] {
		channel, openErr := s.Slack.OpenDM(ctx, user)
		if openErr != nil {
			err = fmt.Errorf("cannot ask %s: %w", user, openErr)
			continue
		}
		dms = append(dms, state.Address{Channel: channel, User: user, DM: true, Turn: turn})
	}
	if len(dms) == 0 {
		return nil, err
	}
	background.LogIfError(ctx, s.Log, "a card does not reach every approver", err)
	return dms, nil
}

func (s *Service) readGroupMembers(ctx context.Context, group string) ([]string, error) {
	members, err := s.Slack.GroupMembers(ctx, group)
	if err != nil {
		return nil, fmt.Errorf("cannot read the user group %s: %w", group, err)
	}
	return members, nil
}

// openApproval stores a request and shows its card, or rejoins the card of an earlier run. It returns the code.
func (s *Service) openApproval(ctx context.Context, r *Request, d policy.Decision, preview Preview) (code string, err error) {
	draft, turn, entry := s.draftApproval(ctx, r, d, preview), r.getActiveTurn(), r.NewDecisionEntry(d)
	newCode := approval.NewCode() // outside the transaction, so that a rerun writes the same entry
	err = s.runUnit(ctx, r, func(u *txn.UnitOfWork) error {
		u.Record(entry)
		request := draft
		request.Request, request.OpenedAt = *approval.NewRequest(r.Digest, r.Action.User, d, u.Now()), u.Now()
		earlier, isFound := s.findRejoinable(u, request, getDetachedPrefix(r), func(e state.ApprovalRequest) bool { return e.IsDetached })
		if !isFound && turn != nil && turn.IsRetry() {
			earlier, isFound = s.findRejoinable(u, request, r.Address.Turn+"/", func(e state.ApprovalRequest) bool {
				return e.Digest == request.Digest && e.RunStartedAt != request.RunStartedAt
			})
		}
		if isFound {
			if code = earlier.Code; earlier.Digest != request.Digest { // only the turn differs
				earlier.Digest, earlier.Address.Turn = request.Digest, request.Address.Turn
				u.Record(txn.NewEntry(audit.Card, r.Address, audit.Data{Name: request.Tool, Key: code, Digest: request.Digest, Count: earlier.Missing()}))
			}
			if turn != nil {
				state.TurnApprovals.Set(u.Tx, r.Address.Turn+"/"+code, code, state.KeyRetention)
			}
			earlier.Owner, earlier.RunStartedAt, earlier.SourceMessage = request.Owner, request.RunStartedAt, request.SourceMessage
			earlier.IsDetached, earlier.HasTurnEnded = false, false
			s.saveApproval(u, earlier)
			return nil
		}
		if turn != nil && turn.IsRetry() {
			s.cancelSuperseded(u, request)
		}
		for _, isTaken := state.FindApproval(u.Tx, newCode); isTaken; _, isTaken = state.FindApproval(u.Tx, newCode) {
			newCode = approval.NewCode()
		}
		if request.Code, code = newCode, newCode; turn != nil {
			state.TurnApprovals.Set(u.Tx, r.Address.Turn+"/"+code, code, state.KeyRetention)
		}
		u.Record(txn.NewEntry(audit.Card, r.Address, audit.Data{Name: request.Tool, Key: code, Digest: request.Digest,
			Count: request.Missing(), By: request.EligibleApprovers(s.Rules.Cached().AllowFrom)}))
		s.saveApproval(u, request)
		return nil
	})
	return code, err
}

// findRejoinable returns an unused request under prefix in TurnApprovals that matches, and has the quorums
// and the state of request. It cancels a match whose state differs.
func (s *Service) findRejoinable(u *txn.UnitOfWork, request state.ApprovalRequest, prefix string, match func(state.ApprovalRequest) bool) (state.ApprovalRequest, bool) {
	for _, record := range state.TurnApprovals.List(u.Tx, prefix) {
		switch earlier, _ := state.FindApproval(u.Tx, record.Value); {
		case !match(earlier) || earlier.Consumed || earlier.Outcome == state.OutcomeCancelled || !u.Now().Before(earlier.Expires):
		case earlier.StateDigest != request.StateDigest:
			s.cancelApproval(u, earlier.Code, stateChangedRemark)
		case authflow.AreQuorumsEqual(earlier.Quorums, request.Quorums):
			return earlier, true
		}
	}
	return state.ApprovalRequest{}, false
}

// cancelSuperseded cancels the open requests of the earlier runs of request's turn. It keeps them if
// one of those runs asked for request's action too, since this run may then go on to rejoin them.
func (s *Service) cancelSuperseded(u *txn.UnitOfWork, request state.ApprovalRequest) {
	var openCodes []string
	for _, record := range state.TurnApprovals.List(u.Tx, request.Address.Turn+"/") {
		switch earlier, exists := state.FindApproval(u.Tx, record.Value); {
		case !exists || earlier.IsDetached || earlier.RunStartedAt == request.RunStartedAt:
		case earlier.Digest == request.Digest && earlier.Outcome != state.OutcomeOpen:
			return
		case earlier.Outcome == state.OutcomeOpen:
			openCodes = append(openCodes, earlier.Code)
		}
	}
	for _, code := range openCodes {
		s.cancelApproval(u, code, "the turn ran again, and a new card replaces this one")
	}
}

func (s *Service) waitUntilClosed(ctx context.Context, code string) (state.ApprovalRequest, error) {
	notified, unsubscribe := s.Txn.Waiters.Subscribe(code)
	defer unsubscribe()
	for stopped := s.Tasks.Stopped(); !background.IsClosed(stopped); {
		// The request outlasts an outage of the database, and so does the wait.
		request, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) *state.ApprovalRequest {
			if request, isClosed := state.ClosedApprovals.Get(tx, code); isClosed && !tx.Now().Before(request.ReasonDueAt) {
				return &request
			}
			return nil
		})
		if request != nil && err == nil {
			return *request, nil
		}
		if err := background.WaitOrPoll(ctx, notified); err != nil {
			return state.ApprovalRequest{}, err
		}
	}
	return state.ApprovalRequest{}, background.ErrShutdown
}
