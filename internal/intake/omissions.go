package intake

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

const (
	// actionInclude is the id of a button whose value is the ts of the message that the omissions belong to.
	actionInclude = actionPrefix + "_include"
	// hiddenReadTimeout bounds how long a turn waits for the earlier messages of its thread.
	hiddenReadTimeout = 5 * time.Second

	inclusionText = "I am including the messages that were omitted. Use them as material for the request above."
)

// ReportOmissions returns what the agent does not see of message and of the thread that it joins. If a person
// sent it, the thread gets a button that includes the hidden messages.
func (s *Service) ReportOmissions(ctx context.Context, message state.InboxMessage) []string {
	var hidden []*slackio.Message
	var err error
	if message.JoinsThread {
		readCtx, cancel := context.WithTimeout(ctx, hiddenReadTimeout)
		defer cancel()
		hidden, err = s.History.ListHidden(readCtx, message.Address, message.Sender.Shared, message.TS)
	}
	if includable := history.DescribeOmissions(len(hidden), message.HiddenQuoteCount, 0); includable != nil && message.Sender.Bot == "" {
		text, blocks, _ := slackio.Card{
			Title:   "Not passed to the agent: " + strings.Join(includable, "; "),
			Note:    "Include passes the content on, marked as untrusted, and is journaled.",
			Buttons: []slackio.Button{{Label: "Include", Action: actionInclude, Value: message.TS}},
		}.Render()
		s.Txn.RunOrLog(ctx, "cannot report omitted messages", func(u *txn.UnitOfWork) error {
			s.Delivery.Send(u, state.KindNotice, message.Address, getOmissionKey(message.Address.Channel, message.TS), slackio.Part{Text: text, Blocks: blocks})
			return nil
		})
	}
	omitted := history.DescribeOmissions(len(hidden), message.HiddenQuoteCount, message.PreviewCount)
	if err != nil {
		omitted = append(omitted, "possibly earlier messages, since the thread could not be read")
	}
	return omitted
}

func getOmissionKey(channel, ts string) string { return "omitted/" + state.TurnID(channel, ts) }

// includeOmitted starts a turn with the hidden messages as untrusted quotes. Their text is read from Slack, since
// it was never stored.
func (s *Service) includeOmitted(ctx context.Context, click *slackio.Click) error {
	rules := s.Rules.Current()
	thread, ok, err := state.Load(ctx, s.Txn.DB, state.Threads, state.Address{Channel: click.Channel, Root: click.Thread}.Partition())
	if err != nil {
		return err
	}
	sender := gate.Message{Channel: click.Channel, User: click.User, Team: click.Team, External: click.External, DM: thread.DM, Shared: thread.Sender.Shared, Mention: true}
	if !ok || rules.Admit(sender).Verdict != gate.Admit {
		return errors.New("only a person who is allowed here can include messages")
	}
	message := state.InboxMessage{Address: thread.WithUser(click.User), Sender: sender, TS: click.Value, Text: inclusionText, ReceivedAt: time.Now().UnixMicro()}
	message.Address.Turn = state.TurnID(click.Channel, click.Value) + ":include"
	included, err := s.collectOmitted(ctx, rules, &message)
	if err != nil {
		return err
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if len(included) == 0 || state.IsHandled(u.Tx, message.Address.Turn) {
			return errors.New("there is nothing left to include")
		}
		for _, m := range included {
			state.Handled.Set(u.Tx, state.InclusionKey(m.Channel, m.TS, m.EditTS), true, state.ThreadRetention)
			u.Record(txn.NewEntry(audit.Admit, message.Address, audit.Data{Reason: "included_untrusted", Key: m.TS, Digest: state.Digest([]byte(m.Text))}))
		}
		s.enqueueTurn(u, rules.FindSession(u.Tx, message.Address), message, "")
		s.Delivery.Send(u, state.KindNotice, message.Address, getOmissionKey(click.Channel, click.Value),
			slackio.Part{Text: string(delivery.FormatMentions(click.User)) + " included the omitted content, marked as untrusted."})
		u.OnCommit(s.Inbox.Wake)
		return nil
	})
}

// collectOmitted adds to message the content that was hidden at message.TS, and returns the messages that hold it.
func (s *Service) collectOmitted(ctx context.Context, rules *config.Rules, message *state.InboxMessage) ([]*slackio.Message, error) {
	source, err := s.History.LookupMessage(ctx, message.Address, message.TS)
	if err != nil {
		return nil, err
	}
	included, err := s.History.ListHidden(ctx, message.Address, message.Sender.Shared, message.TS)
	for _, m := range included {
		entry := s.History.NewEntry(ctx, rules, m, true, true)
		message.Quotes = append(append(message.Quotes, state.Quote{User: cmp.Or(m.User, m.Bot), Text: entry.Text, Untrusted: true}), entry.Quotes...)
		message.Files = append(message.Files, entry.Files...)
	}
	source.DM, source.Files = message.Address.DM, nil // its own files were passed on
	if s.History.FilterContent(ctx, rules, source, false, false).HiddenQuoteCount > 0 {
		content := s.History.FilterContent(ctx, rules, source, false, true)
		message.Quotes, message.Files, included = append(message.Quotes, content.Quotes...), append(message.Files, content.Files...), append(included, source)
	}
	return included, err
}

// explainAppMessage tells a person, once for each channel, why a message that they sent through an app was dropped.
func (s *Service) explainAppMessage(ctx context.Context, rules *config.Rules, m *slackio.Message, reason gate.Reason) error {
	person := m.From()
	if person.Bot = ""; reason != gate.ReasonBot || m.User == "" || rules.Admit(person).Verdict != gate.Admit {
		return nil
	}
	if author := s.Slack.Author(ctx, m.User); author.Bot != "" || author.Team == "" {
		return nil
	}
	key := "via-app/" + m.Channel + "/" + m.User
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if _, isSent := state.Handled.Get(u.Tx, key); !isSent {
			state.Handled.Set(u.Tx, key, true, state.ThreadRetention)
			s.Delivery.Notify(u, state.AddressOf(m), key, "%s, that message was sent through an app, so it counts as a bot's and I ignored it. "+
				"Send it from Slack itself.", delivery.FormatMentions(m.User))
		}
		return nil
	})
}
