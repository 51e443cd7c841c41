package intake

import (
	"context"
	"strings"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

// actionPrefix begins the ids of Postern's buttons and modals. An agent's blocks cannot use it.
const actionPrefix = "postern"

// HandleEvent handles an event for the Slack app appID, which may be empty if
// unknown. handled is false for an event that belongs to the embedding program.
// Unless there is an error the event may be acknowledged, with ack as the payload.
func (s *Service) HandleEvent(ctx context.Context, appID string, event slackio.Event) (ack any, handled bool, err error) {
	isOwn := func(id, app string) bool {
		return strings.HasPrefix(id, actionPrefix) && (appID == "" || app == "" || app == appID)
	}
	if request := s.parseInteraction(appID, event); request != nil {
		return s.handleInteraction(ctx, event, request), true, nil
	}
	switch event := event.(type) {
	case *slackio.Connected:
		s.Gap.ReportGap()
	case *slackio.Message:
		defer s.Peers.TrackEvent(state.AddressOf(event).Partition())()
		if handled, err = s.handleMessage(ctx, event, nil); err != nil {
			s.Gap.ReportGap() // Slack gives up after three retries
		}
	case *slackio.Joined:
		if err = s.optInChannel(ctx, event); err == nil {
			err = s.handleInvitation(ctx, event.Channel)
		}
	case *slackio.HomeOpened:
		if handled = s.Home != nil; handled {
			s.Home.Publish(event.User, "")
		}
	case *slackio.Click:
		if event.InHome {
			if handled = s.Home != nil && isOwn(event.Action, event.App); handled {
				s.Home.HandleClick(ctx, event)
			}
			break
		}
		// Slack never resends a click, so its failure is shown to the user.
		if handled = isOwn(event.Action, event.App); handled && s.Rules.Current().IsSuspended(s.GetRestore(), event.User) {
			s.Delivery.RespondToClick(event, "Nothing changed: Postern was restored, and its owner has not confirmed who is admitted.")
		} else if handled && !s.Questions.HandleClick(ctx, event) {
			handleClick := s.Approvals.HandleClick
			switch event.Action {
			case actionInclude:
				handleClick = s.includeOmitted
			case ActionCommand:
				handleClick = s.runClickedCommand
			}
			if err := handleClick(ctx, event); err != nil {
				s.Delivery.RespondToClick(event, "Nothing changed: "+err.Error()+".")
			}
		}
	case *slackio.Submission:
		if handled = isOwn(event.Callback, event.App); handled {
			fieldErrors, isDenial := s.Approvals.HandleSubmission(ctx, event)
			if !isDenial {
				fieldErrors = s.Questions.HandleSubmission(ctx, event)
			}
			ack = slackio.FieldErrors(fieldErrors)
		}
	}
	return ack, handled, err
}

// optInChannel lists a channel whose name matches a pattern, when an owner invites the bot.
func (s *Service) optInChannel(ctx context.Context, event *slackio.Joined) error {
	rules := s.Rules.Current()
	if _, isListed := rules.Channel(event.Channel); isListed || len(rules.ChannelPatterns) == 0 || !rules.IsOwner(event.Inviter) || s.Rules.IsStatic() ||
		rules.IsSuspended(s.GetRestore(), event.Inviter) {
		return nil
	}
	channel, err := s.Slack.Channel(ctx, event.Channel)
	if err != nil {
		return err
	}
	settings, ok := rules.OptIn(channel.Name, event.Inviter)
	if !ok {
		return nil
	}
	address := state.Address{Channel: event.Channel, User: event.Inviter}
	if err := s.Txn.Journal.Append(ctx, txn.NewEntry(audit.Config, address, audit.Data{Name: "channels." + event.Channel, Outcome: "opted in by pattern"})); err != nil {
		return err
	}
	return gate.AccessFile(s.Rules.Path()).AddChannel(event.Channel, settings)
}
