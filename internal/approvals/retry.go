package approvals

import (
	"context"
	"errors"
	"strings"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// ErrStillOpen, as the cause of an authorization's context, leaves its card open.
// A later request for the same action by the same user in the same conversation rejoins that card.
var ErrStillOpen = errors.New("nobody has decided yet")

// detachApproval keeps the request with that code for a later request for r's action.
func (s *Service) detachApproval(ctx context.Context, r *Request, code string) {
	s.Txn.RunOrLog(context.WithoutCancel(ctx), "cannot keep a card open", func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		if request, ok := state.FindApproval(u.Tx, code); ok {
			request.IsDetached = true
			storeApproval(u, request)
			state.TurnApprovals.Set(u.Tx, getDetachedPrefix(r)+code, code, state.KeyRetention)
		}
		return nil
	})
}

// getDetachedPrefix returns the prefix in TurnApprovals of the detached requests for r's action.
func getDetachedPrefix(r *Request) string {
	action := r.Action
	action.Turn = ""
	digest, _ := action.Digest() // NewRequest has checked it
	return "detached/" + digest + "/"
}

// enqueueRetry starts a turn in which the agent requests request's action again.
func (s *Service) enqueueRetry(u *txn.UnitOfWork, request *state.ApprovalRequest) error {
	message, err := state.DecodeInboxMessage(request.SourceMessage)
	if err != nil {
		return err
	}
	originalTurn, _, _ := strings.Cut(message.Address.Turn, "+")
	message.Address.Turn, message.PendingAction = originalTurn+"+"+request.Code, getSubject(request)
	u.Inbox().Put("", outbox.Message{Lane: s.Rules.Cached().FindSession(u.Tx, message.Address), Key: message.Address.Turn, Body: state.Encode(message)})
	u.OnCommit(s.WakeInbox)
	return nil
}

// askAgain starts a new turn for the message behind an expired request.
func (s *Service) askAgain(ctx context.Context, click *slackio.Click) error {
	if _, err := s.loadForParticipant(ctx, click); err != nil {
		return err
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		request, _ := state.ClosedApprovals.Get(u.Tx, click.Value)
		if request.SourceMessage == nil || request.Outcome != state.OutcomeExpired {
			return errors.New("this has been asked again already")
		}
		err := s.enqueueRetry(u, &request)
		s.closeApproval(u, request, state.OutcomeAskedAgain, "Asked again by "+click.User+".")
		return err
	})
}

// EndAnsweredTurn keeps the detached requests of the turn at address, and tells its user if the turn
// ended with an action that nobody decided. It reports whether every request of the turn was allowed.
func (s *Service) EndAnsweredTurn(u *txn.UnitOfWork, address state.Address) (isComplete bool) {
	var undecided *state.ApprovalRequest
	isComplete = true
	for _, record := range state.TurnApprovals.List(u.Tx, address.Turn+"/") {
		request, ok := state.FindApproval(u.Tx, record.Value)
		if !ok || request.Outcome == state.OutcomeCancelled || request.Outcome == state.OutcomeAllowed && request.Consumed {
			continue
		}
		isComplete = false
		if request.IsDetached && (request.Outcome == state.OutcomeOpen || request.Outcome == state.OutcomeAllowed) {
			request.HasTurnEnded = true
			storeApproval(u, request)
			state.TurnApprovals.Delete(u.Tx, record.Key)
			s.resumeDetached(u, &request)
		}
		if request.Outcome == state.OutcomeExpired || request.Outcome == state.OutcomeOpen && request.IsDetached {
			undecided = &request
		}
	}
	if undecided == nil {
		return isComplete
	}
	card := slackio.Card{IsCompact: true, Title: "Not finished: " + getSubject(undecided) + " still waits for approval."}
	if undecided.Outcome == state.OutcomeExpired {
		card.Title, card.Buttons = "Not finished: nobody approved "+getSubject(undecided)+" in time.", []slackio.Button{{Label: "Ask again", Action: actionAskAgain, Value: undecided.Code}}
	}
	card.Mentions = []string{address.User}
	s.Delivery.SendAfterReplies(u, address, "undecided/"+undecided.MessageKey(), renderPart(card))
	return false
}

// resumeDetached starts a turn to use the approval of a request whose own turn has ended.
func (s *Service) resumeDetached(u *txn.UnitOfWork, request *state.ApprovalRequest) {
	if request.HasTurnEnded && request.Outcome == state.OutcomeAllowed {
		_ = s.enqueueRetry(u, request) // without a source message, the user repeats the request
	}
}
