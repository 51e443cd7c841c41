package apphome

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/schedule"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	// maxRows bounds each section, so that a tab stays within Slack's 100 blocks.
	maxRows = 10
	// maxInspectedRows bounds the turns and jobs that one tab reads.
	maxInspectedRows = 10_000
	maxExcerptRunes  = 100
)

// A tab is one rendering of a user's Home tab.
type tab struct {
	*Service
	user     string
	isMember map[string]bool // by channel
	parts    []json.RawMessage
}

func (t *tab) addCard(card slackio.Card) {
	_, blocks, _ := card.Render() // a row needs no mark of its truncation beyond the ellipsis
	t.parts = append(t.parts, blocks)
}

// addSection adds a heading and up to maxRows rows, each through addRow.
func addSection[T any](t *tab, title string, rows []T, addRow func(T)) {
	heading := slackio.Card{Title: title}
	if len(rows) == 0 {
		heading.Note = "None."
	} else if len(rows) > maxRows {
		heading.Note = fmt.Sprintf("The first %d of %d.", maxRows, len(rows))
	}
	t.addCard(heading)
	for _, row := range rows[:min(len(rows), maxRows)] {
		addRow(row)
	}
}

func (t *tab) renderSections(ctx context.Context, notice string) error {
	rules, sender := t.Rules.Current(), t.Slack.Author(ctx, t.user)
	inDM := sender
	inDM.DM = true
	isAdmitted := rules.IsAdmitted(inDM)
	for sender.Channel = range rules.Channels {
		isAdmitted = isAdmitted || rules.IsAdmitted(sender)
	}
	if !isAdmitted || rules.IsSuspended(t.GetRestore(), t.user) {
		advice := "Ask whoever runs it to admit you. Your Slack id is " + t.user + "."
		if rules.Admit(inDM).Verdict == gate.Pair {
			advice = "Send it a direct message to get a pairing code, and give that code to whoever runs it."
		}
		t.addCard(slackio.Card{Title: "You do not have access to this app", Note: advice})
		return nil
	}
	if notice != "" {
		t.addCard(slackio.Card{Title: notice})
	}
	for _, addRows := range []func(context.Context) error{t.addApprovals, t.addTurns, t.addJobs, t.addUsage} {
		if err := addRows(ctx); err != nil {
			return err
		}
	}
	t.addCard(slackio.Card{Buttons: []slackio.Button{{Label: "Refresh", Action: actionRefresh}}})
	return nil
}

// canRead reports whether the conversation is the user's DM, or a channel that Slack now lists them in.
func (t *tab) canRead(ctx context.Context, conversation state.Address) bool {
	if conversation.DM {
		return conversation.User == t.user
	}
	if _, isKnown := t.isMember[conversation.Channel]; !isKnown {
		members, _ := t.Slack.Members(ctx, conversation.Channel) // after an error the channel is omitted
		t.isMember[conversation.Channel] = slices.Contains(members, t.user)
	}
	return t.isMember[conversation.Channel]
}

func (t *tab) addApprovals(ctx context.Context) error {
	records, err := state.View(ctx, t.Txn.DB, func(tx *sqlstore.Tx) []sqlstore.Record[state.ApprovalRequest] {
		return state.OpenApprovals.List(tx, "")
	})
	var toDecide, requested []*state.ApprovalRequest
	for i := range records {
		request := &records[i].Value
		users, _ := t.Approvals.ListPendingUsers(ctx, request) // a user group that cannot be read is omitted
		canDecide := slices.Contains(users, t.user)
		switch {
		case !canDecide && request.Requester != t.user, !slices.ContainsFunc(request.Addresses(), func(a state.Address) bool { return t.canRead(ctx, a) }):
		case canDecide:
			toDecide = append(toDecide, request)
		default:
			requested = append(requested, request)
		}
	}
	slices.SortFunc(toDecide, func(a, b *state.ApprovalRequest) int { return a.OpenedAt.Compare(b.OpenedAt) })
	addSection(t, "Waiting for your decision", toDecide, func(request *state.ApprovalRequest) {
		t.parts = append(t.parts, approvals.RenderStandaloneCard(request).Blocks)
	})
	if len(requested) > 0 {
		addSection(t, "Your requests, waiting for others", requested, func(request *state.ApprovalRequest) {
			t.addCard(slackio.Card{Channel: getChannelLink(request.Address), Code: cmp.Or(request.Subject, request.Tool)})
		})
	}
	return err
}

func getChannelLink(conversation state.Address) string {
	if conversation.DM {
		return ""
	}
	return conversation.Channel
}

func (t *tab) addTurns(ctx context.Context) error {
	running, err := state.View(ctx, t.Txn.DB, func(tx *sqlstore.Tx) (running []state.InboxMessage) {
		inbox := tx.Queue(state.InboxQueue)
		for _, listed := range inbox.List(maxInspectedRows) {
			if listed.State != outbox.Active {
				continue
			}
			item, _ := inbox.Get(listed.Key)
			if message, err := state.DecodeInboxMessage(item.Body); err == nil && message.Address.User == t.user {
				if _, isStopped := state.Handled.Get(tx, state.StopKey(item.Key)); !isStopped {
					running = append(running, message)
				}
			}
		}
		return running
	})
	running = slices.DeleteFunc(running, func(m state.InboxMessage) bool { return !t.canRead(ctx, m.Address) })
	addSection(t, "Your running turns", running, func(m state.InboxMessage) {
		excerpt := format.TruncateRunes(strings.Join(strings.Fields(t.Txn.Journal.Sanitize(m.Text)), " "), maxExcerptRunes)
		t.addCard(slackio.Card{Channel: getChannelLink(m.Address), Code: cmp.Or(excerpt, "(no text)"),
			Buttons: []slackio.Button{{Label: "Stop", Action: actionStop, Value: m.Address.Turn, Style: "danger"}}})
	})
	return err
}

func (t *tab) addJobs(ctx context.Context) error {
	jobs, err := t.Schedules.List(ctx, schedule.Query{Scope: t.user, Limit: maxInspectedRows})
	jobs = slices.DeleteFunc(jobs, func(job state.Job) bool { return !t.canRead(ctx, state.Address{Channel: job.Channel}) })
	addSection(t, "Your scheduled jobs", jobs, func(job state.Job) {
		times := strings.ReplaceAll(schedule.DescribeTimes(job), "`", "")
		t.addCard(slackio.Card{Channel: job.Channel, Fields: []slackio.CardField{{Label: job.Name, Value: times + ", " + schedule.DescribeState(job)}}})
	})
	return err
}

func (t *tab) addUsage(ctx context.Context) error {
	text, err := state.View(ctx, t.Txn.DB, func(tx *sqlstore.Tx) string { return t.Usage.DescribeUser(tx, t.user) })
	t.addCard(slackio.Card{Title: "Your usage", Note: text})
	return err
}
