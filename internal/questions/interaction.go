package questions

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

// The action ids of a question's buttons. actionRespond is also its modal's callback id.
const (
	actionRespond = "postern_respond"
	actionDecline = "postern_decline"
)

const closedMessage = "This question is no longer open."

// An interaction is a click or a submission. It is encrypted between processes.
type interaction struct {
	Click      *slackio.Click      `json:"Click,omitempty"`
	Submission *slackio.Submission `json:"Submission,omitempty"`
	ReplyTo    string              `json:"ReplyTo,omitempty"` // the public key of the forwarding process
}

// HandleClick reports whether click is on a question's card, and handles it if so.
func (s *Service) HandleClick(ctx context.Context, click *slackio.Click) (handled bool) {
	if handled = click.Action == actionRespond || click.Action == actionDecline; handled {
		s.routeInteraction(ctx, click.Value, interaction{Click: click})
	}
	return handled
}

// HandleSubmission handles the submission of a question's modal, and returns its errors by field.
func (s *Service) HandleSubmission(ctx context.Context, submission *slackio.Submission) (fieldErrors map[string]string) {
	if submission.Callback != actionRespond {
		return nil
	}
	return s.routeInteraction(ctx, submission.Private, interaction{Submission: submission})
}

func (q *pendingQuestion) renderModal() slackio.Modal {
	modal := slackio.Modal{Title: cmp.Or(q.Title, "A private question"), Submit: "Send", Callback: actionRespond, Private: q.reference, Fields: q.Fields, Link: q.Link}
	if len(q.Fields) == 0 {
		modal.Submit = "Continue"
	}
	if q.Text != "" {
		modal.Text = []string{q.Text}
	}
	return modal
}

// applyInteraction runs in the process that asked. q is nil if the question is closed.
func (s *Service) applyInteraction(ctx context.Context, q *pendingQuestion, in interaction) (fieldErrors map[string]string) {
	if in.Submission != nil {
		return s.applySubmission(q, in.Submission)
	}
	s.applyClick(ctx, q, in.Click)
	return nil
}

func (s *Service) applySubmission(q *pendingQuestion, submission *slackio.Submission) (fieldErrors map[string]string) {
	if q == nil || !q.hasView(submission.View) || submission.User != q.User {
		// An error keeps the modal open. Closing it would look like success.
		for _, field := range slices.Sorted(maps.Keys(submission.Values)) {
			return map[string]string{field: closedMessage}
		}
		return nil
	}
	if submission.Closed {
		return nil // the button opens it again
	}
	return s.submitAnswer(q, attributedAnswer{Answer{Values: submission.Values}, submission.User})
}

func (q *pendingQuestion) hasView(id string) bool {
	q.viewsMu.Lock()
	defer q.viewsMu.Unlock()
	return q.views[id]
}

func (s *Service) applyClick(ctx context.Context, q *pendingQuestion, click *slackio.Click) {
	if q == nil {
		s.Delivery.RespondToClick(click, closedMessage)
		return
	}
	// Without the card's ts the other checks still apply.
	card, _ := s.Delivery.GetStatus(ctx, state.Address{Channel: q.Channel, Root: q.Root}, q.getMessageKey())
	switch {
	case click.User != q.User || click.Channel != q.Channel || cmp.Or(card.TS, click.TS) != click.TS || q.team != "" && click.Team != "" && click.Team != q.team:
		s.Delivery.RespondToClick(click, "Only the person who was asked can answer this.")
	case click.Action == actionDecline:
		s.submitAnswer(q, attributedAnswer{Answer{Declined: true}, click.User})
	default:
		// The lock is held across the call, so that a quick submission finds its view.
		q.viewsMu.Lock()
		view, err := s.Slack.OpenModal(ctx, click.Trigger, q.renderModal())
		q.views[view] = err == nil
		q.viewsMu.Unlock()
		if err != nil {
			s.Delivery.RespondToClick(click, "The question could not be opened; click again. "+err.Error())
		}
	}
}
