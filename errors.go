package postern

import (
	"errors"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/questions"
)

// The causes with which a turn's context ends. The turn's Thread then returns them from writes.
var (
	// ErrStopped means that a user typed !stop.
	ErrStopped = executor.ErrStopped
	// ErrEdited means that the message was edited or deleted, or that its sender is no longer allowed.
	ErrEdited = executor.ErrEdited
	// ErrTimeout means that the turn exceeded Settings.TurnTimeoutMs.
	ErrTimeout = executor.ErrTimeout
	// ErrShutdown means that [Bridge.Run] is returning, or has returned.
	ErrShutdown = background.ErrShutdown
)

var (
	// ErrDenied means that a rule or a person denied an action. A rule's reason goes to the thread and the
	// journal, not to the agent; for a person's, see [DenialReason]. A turn that returns it has ended normally.
	ErrDenied = approvals.ErrDenied
	// ErrApprovalExpired, in an error that also wraps [ErrDenied], means that the action's card expired undecided.
	ErrApprovalExpired = approvals.ErrExpired
	// ErrUnavailable, wrapped in the error of [Agent.Serve], says that the message
	// never reached the agent. It stays in the inbox and is tried again.
	ErrUnavailable = executor.ErrUnavailable
	// ErrInterrupted, wrapped in the error of [Agent.Serve], says that the agent crashed or hung.
	// The turn is then treated as after a crash of the bridge, for at most three runs.
	ErrInterrupted = executor.ErrInterrupted
	// ErrUnknownThread means that no message of a thread was ever admitted, or
	// that its conversation is no longer allowed.
	ErrUnknownThread = executor.ErrUnknownThread
	// ErrTooLarge means that a text or file exceeds the limit that the wrapping error states.
	ErrTooLarge = delivery.ErrTooLarge
	// ErrOutOfScope means that a conversation is not among [Thread.Channels].
	ErrOutOfScope = history.ErrOutOfScope
	// ErrUnanswered means that a [Question] timed out, or that the access rules changed while it was open.
	ErrUnanswered = questions.ErrUnanswered
)

// DenialReason returns what the person who denied an action wrote, or "" if err is no such denial
// or they wrote nothing. The text has passed the gate and is redacted. err's own text includes it.
func DenialReason(err error) string {
	if denial, ok := errors.AsType[*approvals.NotApprovedError](err); ok {
		return denial.Reason
	}
	return ""
}
