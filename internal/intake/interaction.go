package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	// formCallback identifies the form of one of the program's handlers.
	formCallback = actionPrefix + "_handler"
	// interactionTimeout bounds the work before an acknowledgement, for which Slack waits three seconds.
	interactionTimeout = 2500 * time.Millisecond
)

// An interactionRequest is an interaction and where it occurred. While its form is open, it is kept in the modal's private metadata.
type interactionRequest struct {
	Interaction state.Interaction `json:"interaction"`
	Channel     string            `json:"channel"`
	Root        string            `json:"root,omitempty"`

	user string
	// id is equal for each delivery of one interaction. It is the trigger id, or the view id of a submission.
	id           string
	isSubmission bool
	target       *slackio.Message // of a shortcut, unless it must be read again
}

// parseInteraction returns nil unless event is for one of the program's handlers.
func (s *Service) parseInteraction(appID string, event slackio.Event) *interactionRequest {
	var r interactionRequest
	var app string
	switch e := event.(type) {
	case *slackio.Click:
		r, app = interactionRequest{Interaction: state.Interaction{Handler: "action:" + e.Action, Value: e.Value, Selected: e.Selected, MessageTS: e.TS},
			Channel: e.Channel, Root: e.Thread, user: e.User, id: e.Trigger}, e.App
	case *slackio.SlashCommand:
		r, app = interactionRequest{Interaction: state.Interaction{Handler: "command:" + strings.ToLower(e.Command), Value: e.Text}, Channel: e.Channel, user: e.User, id: e.Trigger}, e.App
	case *slackio.Shortcut:
		r, app = interactionRequest{Interaction: state.Interaction{Handler: "shortcut:" + e.Callback, MessageTS: e.Message.TS},
			Channel: e.Message.Channel, Root: e.Message.Thread, user: e.User, id: e.Trigger, target: e.Message}, e.App
	case *slackio.Submission:
		if e.Callback != formCallback || json.Unmarshal([]byte(e.Private), &r) != nil {
			return nil
		}
		r.Interaction.Fields, r.user, r.id, r.isSubmission, app = e.Values, e.User, e.View, true, e.App
	default:
		return nil
	}
	if _, isRegistered := s.Handlers[r.Interaction.Handler]; !isRegistered || r.id == "" || appID != "" && app != "" && app != appID {
		return nil
	}
	if r.Root == "" && !slackio.IsDM(r.Channel) {
		r.Root = r.Interaction.MessageTS
	}
	return &r
}

// handleInteraction returns the payload of the acknowledgement. Slack never resends an interaction, so a failure is shown to its user.
func (s *Service) handleInteraction(ctx context.Context, event slackio.Event, r *interactionRequest) (ack any) {
	if submission, ok := event.(*slackio.Submission); ok && submission.Closed {
		return nil
	}
	err := s.admitInteraction(ctx, r)
	if err == nil {
		return nil
	}
	text := "Nothing changed: " + s.Txn.Journal.Sanitize(err.Error()) + "."
	switch event := event.(type) {
	case *slackio.SlashCommand:
		return map[string]any{"text": slackio.Escape(text)}
	case *slackio.Click:
		s.Delivery.RespondToClick(event, text)
	default:
		if fields := slices.Sorted(maps.Keys(r.Interaction.Fields)); len(fields) > 0 {
			return slackio.FieldErrors(map[string]string{fields[0]: text}) // the form stays open, with what was typed
		}
		s.Delivery.PostEphemeral(state.Address{Channel: r.Channel, Root: r.Root, User: r.user}, text)
	}
	return nil
}

// checkInteraction evaluates the gate as for a mention by the same user in the same conversation, which it returns.
func (s *Service) checkInteraction(ctx context.Context, rules *config.Rules, r *interactionRequest) (*slackio.Message, gate.Decision, error) {
	m := &slackio.Message{Channel: r.Channel, Thread: r.Root, User: r.user, DM: slackio.IsDM(r.Channel), Mention: true}
	d := rules.Admit(m.From())
	if d.Verdict == gate.Admit {
		channel, err := s.Slack.Channel(ctx, r.Channel)
		if err != nil || m.DM && channel.User != r.user {
			return nil, d, errors.New("the bot cannot read this conversation")
		}
		author := s.Slack.Author(ctx, r.user)
		m.Bot, m.Team, m.External, m.Shared = author.Bot, author.Team, author.External, channel.Shared
		d = rules.Admit(m.From())
	}
	if d.Verdict != gate.Admit {
		m.TS = r.id
		s.countDrop(m, d.Reason, nil)
		return nil, d, errors.New("you are not allowed to use this here")
	}
	return m, d, nil
}

// admitInteraction opens the handler's form, or stores a turn for it.
func (s *Service) admitInteraction(ctx context.Context, r *interactionRequest) error {
	lookupCtx, cancel := context.WithTimeout(ctx, interactionTimeout)
	defer cancel()
	rules := s.Rules.Current()
	m, d, err := s.checkInteraction(lookupCtx, rules, r)
	if err != nil {
		return err
	}
	if buildForm := s.Handlers[r.Interaction.Handler]; buildForm != nil && !r.isSubmission {
		form := buildForm(r.Interaction)
		form.Callback, form.Private, form.Submit = formCallback, string(state.Encode(r)), cmp.Or(form.Submit, "Submit")
		_, err := s.Slack.OpenModal(lookupCtx, r.id, form)
		return err
	}
	if strings.HasPrefix(r.Interaction.Handler, "shortcut:") {
		if r.target == nil {
			root := r.Root
			if root == r.Interaction.MessageTS {
				root = ""
			}
			if r.target, err = s.Slack.Lookup(lookupCtx, r.Channel, root, r.Interaction.MessageTS); err != nil {
				return fmt.Errorf("the message cannot be read: %w", err)
			}
		}
		// The gate judges its author, as if it had been forwarded.
		m.Quotes = []slackio.Quote{{User: r.target.User, Text: r.target.Text, Channel: r.Channel, Files: r.target.Files}}
	}
	message := s.newInboxMessage(lookupCtx, rules, m)
	message.Interaction, message.Address.Turn = &r.Interaction, state.TurnID(r.Channel, "interaction."+state.Digest([]byte(r.id))[:20])
	m.Mention = false // an interaction does not engage the thread
	return s.Txn.RunAndClaim(ctx, s.Inbox, func(u *txn.UnitOfWork, owner string) (*outbox.Claim, error) {
		if state.IsHandled(u.Tx, message.Address.Turn) {
			return nil, nil
		}
		thread, _ := state.Threads.Get(u.Tx, message.Address.Partition())
		session := rules.FindSession(u.Tx, message.Address)
		thread.RecordMessage(u.Tx, m, session)
		thread.Address, thread.Sender = message.Address, message.Sender
		thread.Save(u.Tx)
		u.RecordAdmission(txn.NewEntry(audit.Admit, message.Address, audit.Data{Name: r.Interaction.Handler, Reason: string(d.Reason), Digest: state.Digest(state.Encode(r.Interaction))}))
		return s.enqueueTurn(u, session, message, owner), nil
	})
}
