package approvals

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

// DenialDialogTitle is the title of the dialog that asks for a reason.
const DenialDialogTitle = "Action denied"

const (
	// reasonTimeout is how long the agent's response to a denial waits for the dialog that asks for a reason.
	reasonTimeout  = 2 * time.Minute
	maxReasonRunes = 3000
	reasonField    = "reason"
)

var (
	// ErrDenied is wrapped by the error of every action that was not allowed.
	ErrDenied = authflow.ErrDenied
	// ErrExpired is wrapped, with ErrDenied, if the card expired undecided.
	ErrExpired = errors.New("its card expired without a decision")
)

// A NotApprovedError is ErrDenied for an action that needed people and was not allowed.
// Its text is for the agent, and so omits Remark.
type NotApprovedError struct {
	Outcome, Remark string
	// Reason is the redacted text of the person who denied it, or "".
	Reason string
	// IsReasonOmitted means that the gate does not admit the reason's author.
	IsReasonOmitted bool
}

func (e *NotApprovedError) Error() string {
	switch {
	case e.Reason != "":
		return ErrDenied.Error() + "; the approver's reason: " + e.Reason
	case e.IsReasonOmitted:
		return ErrDenied.Error() + "; the approver's reason is omitted, since they are not allowed to write to the agent"
	case errors.Is(e, ErrExpired):
		return ErrDenied.Error() + ": " + ErrExpired.Error()
	}
	return ErrDenied.Error()
}

// Is reports whether target is ErrDenied or, for an expired card, ErrExpired.
func (e *NotApprovedError) Is(target error) bool {
	return target == ErrDenied || target == ErrExpired && (e.Outcome == state.OutcomeExpired || e.Outcome == state.OutcomeAskedAgain)
}

// canWriteToAgent reports whether the gate admits voter where they voted, or in the request's conversation.
func canWriteToAgent(rules *config.Rules, request *state.ApprovalRequest, voter gate.Message) bool {
	inThread := voter
	inThread.Channel, inThread.DM = request.Address.Channel, request.Address.DM
	return rules.IsAdmitted(voter) || rules.IsAdmitted(inThread)
}

func (s *Service) sanitizeReason(text string) string {
	text, _ = s.Firewall.Redact(strings.TrimSpace(text))
	return format.TruncateRunes(text, maxReasonRunes)
}

// denyWithDialog denies a request, and then offers the voter a dialog for the reason.
// The denial holds whether or not the dialog opens.
func (s *Service) denyWithDialog(ctx context.Context, click *slackio.Click) error {
	request, err := s.castVote(ctx, voteRequest{code: click.Value, channel: click.Channel, sender: getClickSender(click), awaitsReason: true})
	if err != nil || request.ReasonDueAt.IsZero() {
		return err
	}
	_, err = s.Slack.OpenModal(ctx, click.Trigger, slackio.Modal{Title: DenialDialogTitle, Submit: "Continue", Callback: actionDeny, Private: request.Code,
		Fields: []slackio.Field{{ID: reasonField, Label: "Reason", Optional: true,
			Hint: "The agent is told this, or what to do instead. It waits " + format.Duration(reasonTimeout) + " for it."}}})
	if err != nil {
		s.Log.Warn("cannot ask for the reason of a denial", "error", err)
		background.LogIfError(ctx, s.Log, "cannot end the wait for a reason", s.saveReason(ctx, request.Code, click.User, ""))
	}
	return nil
}

// HandleSubmission reports whether submission is of Deny's dialog, and returns its errors by field.
func (s *Service) HandleSubmission(ctx context.Context, submission *slackio.Submission) (fieldErrors map[string]string, handled bool) {
	if submission.Callback != actionDeny {
		return nil, false
	}
	reason := s.sanitizeReason(strings.Join(submission.Values[reasonField], ""))
	if submission.Closed {
		reason = ""
	}
	if err := s.saveReason(ctx, submission.Private, submission.User, reason); err != nil && reason != "" {
		fieldErrors = map[string]string{reasonField: "The action is denied, but this reason was not passed on: " + s.Txn.Journal.Sanitize(err.Error()) + "."}
	}
	return fieldErrors, true
}

// saveReason stores the reason, which may be empty, of the user who denied a request, and ends the wait for it.
func (s *Service) saveReason(ctx context.Context, code, user, reason string) error {
	rules := s.Rules.Current()
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		request, _ := state.ClosedApprovals.Get(u.Tx, code)
		switch {
		case request.DeniedBy == nil || request.DeniedBy.User != user || !u.Now().Before(request.ReasonDueAt):
			return errors.New("the agent no longer waits for one; write it in the thread")
		case reason != "" && !canWriteToAgent(rules, &request, *request.DeniedBy):
			return errors.New("you are not allowed to write to the agent")
		}
		request.Reason, request.ReasonDueAt = reason, time.Time{}
		s.saveApproval(u, request)
		u.Signal(request.Owner, state.Signal{Kind: state.SignalWake, Key: code})
		return nil
	})
}
