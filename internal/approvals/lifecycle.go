package approvals

import (
	"context"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy/approval"
)

func storeApproval(u *txn.UnitOfWork, request state.ApprovalRequest) {
	if request.Outcome == state.OutcomeOpen {
		state.OpenApprovals.Set(u.Tx, request.Code, request, 0)
	} else {
		state.OpenApprovals.Delete(u.Tx, request.Code)
		state.ClosedApprovals.Set(u.Tx, request.Code, request, state.ClosedApprovalRetention)
	}
}

// saveApproval stores a request and updates its card.
func (s *Service) saveApproval(u *txn.UnitOfWork, request state.ApprovalRequest) {
	storeApproval(u, request)
	card := buildCard(&request)
	if request.Outcome == state.OutcomeOpen {
		card.Mentions = listPendingApprovers(&request, s.Rules.Cached().AllowFrom)
	}
	s.Delivery.Send(u, state.KindNotice, request.Address, request.MessageKey(), renderPart(card))
	for _, dm := range request.Copies {
		s.Delivery.Send(u, state.KindNotice, dm, request.MessageKey()+"/"+dm.User, RenderStandaloneCard(&request))
	}
}

// closeApproval stores the outcome of a request, and wakes the process that waits for it.
func (s *Service) closeApproval(u *txn.UnitOfWork, request state.ApprovalRequest, outcome, remark string) {
	request.Outcome, request.Remark = outcome, remark
	s.resumeDetached(u, &request)
	if outcome != state.OutcomeExpired && (outcome != state.OutcomeAllowed || !request.IsDetached) {
		request.SourceMessage = nil
	}
	s.saveApproval(u, request)
	u.Record(txn.NewEntry(audit.Grant, request.Address, audit.Data{Name: request.Tool, Key: request.Code, Digest: request.Digest,
		Outcome: outcome, Reason: remark, By: request.Voters(outcome != state.OutcomeDenied)}))
	u.Signal(request.Owner, state.Signal{Kind: state.SignalWake, Key: request.Code})
}

// cancelApproval closes a request that is open, or allowed and not consumed.
func (s *Service) cancelApproval(u *txn.UnitOfWork, code, reason string) {
	if request, ok := state.FindApproval(u.Tx, code); ok && !request.Consumed && (request.Outcome == state.OutcomeOpen || request.Outcome == state.OutcomeAllowed) {
		s.closeApproval(u, request, state.OutcomeCancelled, reason)
	}
}

func (s *Service) cancelApprovalNow(ctx context.Context, code, reason string) {
	s.Txn.RunOrLog(context.WithoutCancel(ctx), "cannot withdraw a card", func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		s.cancelApproval(u, code, reason)
		return nil
	})
}

// CancelForTurn cancels every unconsumed request of a turn.
func (s *Service) CancelForTurn(u *txn.UnitOfWork, turn, reason string) {
	for _, record := range state.TurnApprovals.List(u.Tx, turn+"/") {
		s.cancelApproval(u, record.Value, reason)
		state.TurnApprovals.Delete(u.Tx, record.Key)
	}
}

// CancelUndelivered cancels the open request whose card is the dead letter with that key, if there is one.
func (s *Service) CancelUndelivered(ctx context.Context, key, reason string) {
	code, ok := state.ParseApprovalKey(key)
	if !ok {
		return
	}
	s.Txn.RunOrLog(ctx, "cannot withdraw a card", func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		if request, isOpen := state.OpenApprovals.Get(u.Tx, code); isOpen && request.MessageKey() == key {
			s.closeApproval(u, request, state.OutcomeCancelled, "it could not be shown: "+reason)
		}
		return nil
	})
}

// ExpireApprovals closes the requests that have expired or lost their requester,
// and reminds the approvers of those that are due a reminder.
func (s *Service) ExpireApprovals(ctx context.Context) error {
	rules := s.Rules.Current()
	codes, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) (codes []string) {
		for _, record := range state.OpenApprovals.List(tx, "") {
			if outcome, _ := findClosingOutcome(tx, rules, &record.Value); outcome != state.OutcomeOpen || isReminderDue(&record.Value, tx.Now()) {
				codes = append(codes, record.Key)
			}
		}
		return codes
	})
	if len(codes) == 0 || err != nil {
		return err
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		for _, code := range codes {
			request, isOpen := state.OpenApprovals.Get(u.Tx, code)
			if outcome, remark := findClosingOutcome(u.Tx, rules, &request); isOpen && outcome != state.OutcomeOpen {
				s.closeApproval(u, request, outcome, remark)
			} else if isOpen && isReminderDue(&request, u.Now()) {
				request.Reminded = true
				storeApproval(u, request)
				u.OnCommit(func() { s.Tasks.Go(func(ctx context.Context) { s.sendReminders(ctx, request) }) })
			}
		}
		return nil
	})
}

func findClosingOutcome(tx *sqlstore.Tx, rules *config.Rules, request *state.ApprovalRequest) (outcome, remark string) {
	switch {
	case request.Sender != nil && !rules.IsAdmitted(*request.Sender):
		return state.OutcomeCancelled, "whoever asked is no longer allowed"
	case request.RunStartedAt == 0 && !request.IsDetached && !tx.IsAlive(request.Owner):
		return state.OutcomeCancelled, "the process that asked has ended"
	case request.State(tx.Now()) == approval.Expired:
		return state.OutcomeExpired, ""
	}
	return state.OutcomeOpen, ""
}
