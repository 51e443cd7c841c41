package approvals

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

// reminderDelay is when approvers are reminded, unless half of the card's lifetime is shorter.
const reminderDelay = 15 * time.Minute

func isReminderDue(request *state.ApprovalRequest, now time.Time) bool {
	return !request.Reminded && now.After(request.OpenedAt.Add(min(reminderDelay, request.Expires.Sub(request.OpenedAt)/2)))
}

// listPendingApprovers returns the users and user groups who can decide and have not voted.
func listPendingApprovers(request *state.ApprovalRequest, owners []string) []string {
	return slices.DeleteFunc(request.EligibleApprovers(owners), func(id string) bool { return slices.Contains(request.Voters(true), id) })
}

// ListPendingUsers returns the users whose approval of request would count, with the members of its user groups.
func (s *Service) ListPendingUsers(ctx context.Context, request *state.ApprovalRequest) ([]string, error) {
	users, err := s.expandGroups(ctx, request.EligibleApprovers(s.Rules.Current().AllowFrom))
	isBarred := !slices.ContainsFunc(request.Quorums, func(q policy.Quorum) bool { return !q.BarRequester })
	return slices.DeleteFunc(users, func(id string) bool {
		return slices.Contains(request.Voters(true), id) || isBarred && id == request.Requester
	}), err
}

// RenderStandaloneCard returns request's card for a view outside its thread, such as a DM. It says where the request came from.
func RenderStandaloneCard(request *state.ApprovalRequest) slackio.Part {
	card := buildCard(request)
	if !request.Address.DM {
		card.Channel = request.Address.Channel
	}
	return renderPart(card)
}

// sendReminders gives each pending approver a copy of the card by DM, which then changes with the card.
func (s *Service) sendReminders(ctx context.Context, due state.ApprovalRequest) {
	users, err := s.ListPendingUsers(ctx, &due)
	background.LogIfError(ctx, s.Log, "cannot remind approvers", err)
	dms, err := s.openDMs(ctx, users, due.Address.Turn)
	background.LogIfError(ctx, s.Log, "cannot remind approvers", err)
	s.Txn.RunOrLog(ctx, "cannot remind approvers", func(u *txn.UnitOfWork) error {
		request, isOpen := state.OpenApprovals.Get(u.Tx, due.Code)
		if !isOpen {
			return nil
		}
		for _, dm := range dms {
			if slices.ContainsFunc(request.Addresses(), func(a state.Address) bool { return a.Channel == dm.Channel }) {
				s.Delivery.Notify(u, dm, "remind/"+request.MessageKey()+"/"+dm.Channel, "%s %s still needs a decision, for another %s.",
					delivery.FormatMentions(dm.User), getSubject(&request), format.Duration(request.Expires.Sub(u.Now())))
			} else {
				request.Copies = append(request.Copies, dm)
			}
		}
		s.saveApproval(u, request)
		return nil
	})
}
