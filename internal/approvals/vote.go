package approvals

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/slackio"
)

// lookupTimeout bounds a read of names or groups from Slack while a click waits for its acknowledgement.
const lookupTimeout = 2 * time.Second

// ErrNotFound means that no request has the code, or none that is still retained.
var ErrNotFound = errors.New("there is no such request, or it is over a day old")

// A voteRequest is a click, a typed answer or an operator's decision.
type voteRequest struct {
	code         string
	channel      string // that must show the card; empty for any
	sender       gate.Message
	isOperator   bool
	allow        bool
	trust        bool
	reason       string // of a denial
	awaitsReason bool   // the voter gets a dialog for the reason
}

// HandleClick handles a click on a card. Its error is for the user who clicked.
func (s *Service) HandleClick(ctx context.Context, click *slackio.Click) error {
	switch click.Action {
	case actionDetails:
		return s.showDetails(ctx, click)
	case actionAskAgain:
		return s.askAgain(ctx, click)
	case actionDeny:
		return s.denyWithDialog(ctx, click)
	case actionAllow, actionTrust:
		_, err := s.castVote(ctx, voteRequest{code: click.Value, channel: click.Channel, sender: getClickSender(click), allow: true, trust: click.Action == actionTrust})
		return err
	}
	return nil
}

func getClickSender(click *slackio.Click) gate.Message {
	return gate.Message{Channel: click.Channel, User: click.User, Team: click.Team, External: click.External, DM: slackio.IsDM(click.Channel)}
}

// VoteAsOperator votes as the named operator, who counts wherever an owner would.
func (s *Service) VoteAsOperator(ctx context.Context, code, operatorName string, allow bool) error {
	_, err := s.castVote(ctx, voteRequest{code: code, sender: gate.Message{User: NewOperatorVoter(operatorName).ID}, isOperator: true, allow: allow})
	return err
}

// HandleTypedVote treats "yes CODE" or "no CODE [REASON]" as a vote if a card in the
// message's channel has the code. Unless isLive, the vote is not counted, and needsNotice
// reports whether its sender is admitted or may be one of the request's approvers.
func (s *Service) HandleTypedVote(ctx context.Context, m *slackio.Message, isLive bool) (isVote, needsNotice bool, err error) {
	code, allow, ok := approval.ParseAnswer(m.Typed)
	var reason string
	if !ok {
		code, reason, ok = approval.ParseDenial(m.Typed)
	}
	if !ok {
		return false, false, nil
	}
	// Text also holds the reason's code spans and quotations, which Typed omits.
	if textCode, wholeReason, _ := approval.ParseDenial(m.Text); textCode == code && !allow {
		reason = wholeReason
	}
	channel := m.Channel
	if m.DM && s.Rules.Current().IsOwner(m.User) {
		channel = "" // an owner may answer any card from their DM
	}
	request, err := s.loadApproval(ctx, code, channel)
	if errors.Is(err, ErrNotFound) {
		return false, false, nil
	} else if err != nil {
		return true, false, err
	}
	key := state.TurnID(m.Channel, m.TS)
	if _, isHandled, err := state.Load(ctx, s.Txn.DB, state.Handled, key); isHandled || err != nil {
		return true, false, err
	}
	if !isLive {
		isParticipant, lookupErr := s.isParticipant(ctx, request, m.From())
		return true, m.Bot == "" && (isParticipant || lookupErr != nil || s.Rules.Current().IsAdmitted(m.From())), nil
	}
	voter := state.Address{Channel: m.Channel, Root: m.Thread, User: m.User}
	if request, err := s.castVote(ctx, voteRequest{code: code, channel: channel, sender: m.From(), allow: allow, reason: s.sanitizeReason(reason)}); err != nil {
		s.Delivery.PostEphemeral(voter, "Nothing changed: "+err.Error()+".")
	} else if request.IsReasonOmitted {
		s.Delivery.PostEphemeral(voter, "The action is denied. Your reason was not passed on, since you are not allowed to write to the agent.")
	}
	return true, false, s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error { state.Handled.Set(tx, key, true, state.KeyRetention); return nil })
}

// loadApproval returns the request with that code, if channel is empty or shows its card.
func (s *Service) loadApproval(ctx context.Context, code, channel string) (state.ApprovalRequest, error) {
	request, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) state.ApprovalRequest { r, _ := state.FindApproval(tx, code); return r })
	isShown := channel == "" || slices.ContainsFunc(request.Addresses(), func(a state.Address) bool { return a.Channel == channel })
	if err == nil && (request.Code == "" || !isShown) {
		err = ErrNotFound
	}
	return request, err
}

// resolveVoterRoles reads the request's user groups from Slack, and returns a function that sets a voter's current roles.
func (s *Service) resolveVoterRoles(ctx context.Context, request state.ApprovalRequest) (withRoles func(approval.Voter) approval.Voter, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	rules, groups := s.Rules.Current(), map[string][]string{}
	for _, id := range request.EligibleApprovers(nil) {
		if delivery.IsUserGroup(id) && !s.IsOffline {
			if groups[id], err = s.readGroupMembers(ctx, id); err != nil {
				return nil, err
			}
		}
	}
	return func(voter approval.Voter) approval.Voter {
		voter.Owner, voter.Groups = rules.IsOwner(voter.ID), nil
		for _, id := range slices.Sorted(maps.Keys(groups)) {
			if slices.Contains(groups[id], voter.ID) {
				voter.Groups = append(voter.Groups, id)
			}
		}
		return voter
	}, nil
}

// castVote counts a vote, and returns the request with it. After an error, which is for the voter to read, the request is unchanged.
func (s *Service) castVote(ctx context.Context, vote voteRequest) (state.ApprovalRequest, error) {
	request, err := s.loadApproval(ctx, vote.code, vote.channel)
	if err != nil {
		return request, err
	}
	withRoles, err := s.resolveVoterRoles(ctx, request)
	if err != nil {
		return request, err
	}
	rules, user, name := s.Rules.Current(), vote.sender.User, vote.sender.User
	if !vote.isOperator {
		name = s.Txn.Journal.Sanitize(s.getUserName(ctx, user))
	}
	var rejection error
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		request, _ = state.FindApproval(u.Tx, vote.code)
		request.Recount(withRoles, u.Now())
		switch {
		case rules.IsExternalUser(vote.sender):
			rejection = approval.ErrNotAllowed
		case request.Outcome == state.OutcomeCancelled:
			rejection = errors.New("this was withdrawn, since " + request.Remark)
		case request.Outcome == state.OutcomeOpen && request.Sender != nil && !rules.IsAdmitted(*request.Sender):
			rejection = errors.New("whoever asked for this is no longer allowed")
		default:
			rejection = request.Vote(withRoles(approval.Voter{ID: user, Bot: vote.sender.Bot != "", Operator: vote.isOperator}), vote.allow, u.Now())
		}
		if rejection != nil || !vote.allow {
			u.AllowJournalFailure()
		}
		if rejection == nil {
			if !canWriteToAgent(rules, &request, vote.sender) {
				request.IsReasonOmitted = vote.reason != ""
			} else if request.Reason = vote.reason; vote.awaitsReason {
				request.DeniedBy, request.ReasonDueAt = &vote.sender, u.Now().Add(reasonTimeout)
			}
			s.saveVote(u, request, vote, name)
		} else if key := "refused/" + request.MessageKey() + "/" + user; !state.IsHandled(u.Tx, key) {
			// One entry for each user and card, however often they click.
			state.Handled.Set(u.Tx, key, true, state.ClosedApprovalRetention)
			u.Record(txn.NewEntry(audit.Vote, request.Address.WithUser(user), audit.Data{Key: request.Code, Digest: request.Digest, Outcome: "refused", Reason: rejection.Error()}))
		}
		return nil
	})
	return request, errors.Join(err, rejection)
}

// saveVote stores a request that has just accepted vote, and closes it if it is decided.
func (s *Service) saveVote(u *txn.UnitOfWork, request state.ApprovalRequest, vote voteRequest, voterName string) {
	user, outcome := vote.sender.User, "deny"
	if vote.allow {
		outcome = "allow"
	}
	u.Record(txn.NewEntry(audit.Vote, request.Address.WithUser(user), audit.Data{Key: request.Code, Digest: request.Digest, Outcome: outcome, Name: voterName}))
	if request.VoterNames == nil {
		request.VoterNames = map[string]string{}
	}
	request.VoterNames[user] = voterName
	result, remark := request.State(u.Now()), ""
	if result == approval.Pending {
		s.saveApproval(u, request)
		return
	}
	if trust := request.Trust; result == approval.Allowed && trust != nil && (vote.trust || trust.Rules == nil) {
		grantTrust(u, request.Address, *trust, user)
		remark = fmt.Sprintf("Trusted in this thread for %s: %s. !untrust revokes that.", format.Duration(trust.Duration()), trust.Description)
	}
	s.closeApproval(u, request, string(result), remark)
}

// loadForParticipant returns the clicked request if the user is its requester or can decide it.
func (s *Service) loadForParticipant(ctx context.Context, click *slackio.Click) (state.ApprovalRequest, error) {
	request, err := s.loadApproval(ctx, click.Value, click.Channel)
	if err != nil {
		return request, err
	}
	isParticipant, err := s.isParticipant(ctx, request, getClickSender(click))
	if err == nil && !isParticipant {
		err = errors.New("only whoever asked for this, and those who decide it, may use that button")
	}
	return request, err
}

// isParticipant reports whether sender is the requester or can decide the request. Its error is that of reading a user group.
func (s *Service) isParticipant(ctx context.Context, request state.ApprovalRequest, sender gate.Message) (bool, error) {
	if s.Rules.Current().IsExternalUser(sender) {
		return false, nil
	}
	withRoles, err := s.resolveVoterRoles(ctx, request)
	if err != nil {
		return false, err
	}
	trial := request.Request
	trial.Votes = nil
	canDecide := !errors.Is(trial.Vote(withRoles(approval.Voter{ID: sender.User}), false, request.OpenedAt), approval.ErrNotAllowed)
	return canDecide || sender.User == request.Requester, nil
}

func (s *Service) showDetails(ctx context.Context, click *slackio.Click) error {
	request, err := s.loadForParticipant(ctx, click)
	if err == nil {
		_, err = s.Slack.OpenModal(ctx, click.Trigger, renderDetails(&request))
	}
	return err
}
