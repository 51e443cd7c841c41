package admin

import (
	"context"
	"errors"
	"strings"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/journal"
)

// AcceptJournalLoss journals that operator accepts the loss of part of the journal, and returns the lost head.
func (s *Service) AcceptJournalLoss(ctx context.Context, operator, reason string) (journal.Head, error) {
	if operator == "" {
		return journal.Head{}, errNoOperator
	}
	if strings.TrimSpace(reason) == "" {
		return journal.Head{}, errors.New("the reason is empty; say what happened to the journal")
	}
	lost, err := s.Guard.AcceptLoss(ctx, approvals.NewOperatorVoter(operator).ID, s.Txn.Journal.Sanitize(reason))
	if err == nil {
		s.Txn.Journal.Suspend(journal.ErrLost) // so that the next write reopens it
	}
	return lost, err
}

// ConfirmRestore journals that operator has checked who is admitted after a restore.
func (s *Service) ConfirmRestore(ctx context.Context, operator string) error {
	if operator == "" {
		return errNoOperator
	}
	if err := s.Reconcile(ctx); err != nil {
		return err
	}
	return s.Guard.ConfirmRestore(ctx, s.Txn, approvals.NewOperatorVoter(operator).ID, s.Rules.Current().FileDigest)
}

// applyPendingRestore precedes an operator's decision, which a later detection of the restore would undo.
func (s *Service) applyPendingRestore(ctx context.Context) error {
	if restore, err := s.Guard.FindRestore(ctx); err != nil || restore.Reason == "" || !restore.Time.IsZero() {
		return err
	}
	return s.Reconcile(ctx)
}
