package approvals

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

// The action ids of a card's buttons. An agent's blocks cannot use the prefix "postern".
const (
	actionAllow    = "postern_allow"
	actionDeny     = "postern_deny"
	actionDetails  = "postern_details"
	actionTrust    = "postern_trust"
	actionAskAgain = "postern_again"
)

// draftApproval collects what a card shows. All of it is redacted.
func (s *Service) draftApproval(ctx context.Context, r *Request, d policy.Decision, preview Preview) state.ApprovalRequest {
	action, sanitize := r.Action, s.Txn.Journal.Sanitize
	request := state.ApprovalRequest{Address: r.Address, Copies: r.copies, Tool: format.TruncateRunes(sanitize(action.Tool), 100),
		Trust: s.offerTrust(r, d), Owner: s.Txn.OwnerID()}
	request.ActionDetails, _ = s.Firewall.Redact(preview.Details)
	request.Subject, request.StateDigest = sanitize(preview.Subject), preview.StateDigest
	addField := func(label, value string) {
		if value != "" {
			request.Fields = append(request.Fields, slackio.CardField{Label: label, Value: sanitize(value)})
		}
	}
	for _, field := range preview.Fields {
		addField(field.Label, field.Value)
	}
	if action.User != "" {
		addField("Asked for by", s.getUserName(ctx, action.User)+" ("+action.User+")")
	}
	addField("Agent", action.Agent)
	addField("Scheduled job", action.Schedule)
	if action.Tool == policy.ToolPost {
		channel, _ := s.Slack.Channel(ctx, action.Channel) // the id suffices
		addField("To", strings.TrimSpace(action.Channel+" "+channel.Name))
	}
	addField("Directory", describeDir(action))
	addField("Rule", d.Rule)
	addField("Why", d.Reason)
	if action.Elevated {
		addField("Elevated", "Allow runs this command once with your credentials: it can read your home, and use your SSH agent and the network")
	} else if action.Sandboxed {
		addField("Sandbox", "it runs confined, without your credentials")
	} else if action.Tool == policy.ToolBash && s.getAgentAccess(action.Agent).Confined {
		addField("Sandbox", "it runs with the agent's own access: the network, the agent's API keys, and the files of all its projects and threads")
	}
	if action.Partial {
		addField("Caution", "the agent sent only a part of the arguments, so this shows only a part")
	}
	if r.thread != nil {
		request.Sender = new(r.thread.Sender())
	}
	if turn := r.getActiveTurn(); turn != nil {
		request.RunStartedAt, request.SourceMessage = turn.StartedAt().UnixNano(), state.Encode(turn.SourceMessage())
	}
	return request
}

// describeDir returns the working directory of action, or its position in the project if it is in a private clone.
func describeDir(action policy.Action) string {
	relative, err := filepath.Rel(action.Clone, action.Dir)
	if action.Clone == "" || err != nil || !filepath.IsLocal(relative) {
		return action.Dir
	}
	return filepath.Join(filepath.Base(action.Project), relative) + ", in this thread's clone"
}

func (s *Service) getUserName(ctx context.Context, user string) string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return s.Slack.UserName(ctx, user)
}

// FormatTrustField returns the field of a card that describes the trust that it offers.
func FormatTrustField(trust *state.Trust) slackio.CardField {
	label := "Trust here allows"
	if trust.Rules == nil {
		label = "Allow also covers"
	}
	return slackio.CardField{Label: label, Value: fmt.Sprintf("in this thread, for %s: %s", format.Duration(trust.Duration()), trust.Description)}
}

func getSubject(request *state.ApprovalRequest) string { return cmp.Or(request.Subject, request.Tool) }

// buildCard returns request's card without mentions. A closed request has one line.
func buildCard(request *state.ApprovalRequest) slackio.Card {
	newButton := func(label, action, style string) slackio.Button {
		return slackio.Button{Label: label, Action: action, Value: request.Code, Style: style}
	}
	details := newButton("Details", actionDetails, "")
	if request.Outcome == state.OutcomeExpired && request.SourceMessage != nil {
		details = newButton("Ask again", actionAskAgain, "")
	}
	if request.Outcome != state.OutcomeOpen {
		return slackio.Card{IsCompact: true, Title: formatOutcomeLine(request), Buttons: []slackio.Button{details}}
	}
	card := slackio.Card{Title: "Approval needed: " + getSubject(request), Fields: slices.Clone(request.Fields), Code: request.ActionDetails,
		Note:    fmt.Sprintf("Or type: yes %[1]s, or no %[1]s and a reason. Open for %s.", request.Code, format.Duration(request.Expires.Sub(request.OpenedAt))),
		Buttons: []slackio.Button{newButton("Allow", actionAllow, "primary"), newButton("Deny", actionDeny, "danger"), details}}
	if approvers := request.Voters(true); len(approvers) > 0 {
		card.Fields = append(card.Fields, slackio.CardField{Label: "Allowed by", Value: formatVoters(request, approvers)})
	}
	if request.Missing() > 1 || len(request.Votes) > 0 {
		card.Fields = append(card.Fields, slackio.CardField{Label: "Approvals still needed", Value: strconv.Itoa(request.Missing())})
	}
	if trust := request.Trust; trust != nil {
		if card.Fields = append(card.Fields, FormatTrustField(trust)); trust.Rules != nil {
			card.Buttons = append(card.Buttons, newButton("Trust here", actionTrust, ""))
		}
	}
	return card
}

// formatOutcomeLine returns the text of a closed request's card.
func formatOutcomeLine(request *state.ApprovalRequest) string {
	parts := []string{"Expired: " + getSubject(request), request.Remark}
	switch request.Outcome {
	case state.OutcomeAllowed:
		parts = []string{getSubject(request), "Allowed by: " + formatVoters(request, request.Voters(true)), request.Remark}
	case state.OutcomeDenied:
		parts = []string{getSubject(request), "Denied by: " + formatVoters(request, request.Voters(false)),
			format.TruncateRunes(strings.Join(strings.Fields(request.Reason), " "), maxSubjectRunes)}
	case state.OutcomeCancelled:
		parts[0] = "Withdrawn: " + getSubject(request)
	}
	return strings.TrimSuffix(strings.Join(parts, " · "), " · ")
}

func renderPart(card slackio.Card) slackio.Part {
	text, blocks, isTruncated := card.Render()
	if isTruncated {
		card.Fields = slices.Insert(card.Fields, 0, slackio.CardField{Label: "Caution", Value: "this card is truncated; Details shows all of it"})
		text, blocks, _ = card.Render()
	}
	return slackio.Part{Text: text, Blocks: blocks}
}

// formatVoters shows each voter's id beside the name, since a user can choose any name.
func formatVoters(request *state.ApprovalRequest, ids []string) string {
	labels := slices.Clone(ids)
	for i, id := range ids {
		if name := cmp.Or(request.VoterNames[id], id); name != id {
			labels[i] = name + " (" + id + ")"
		}
	}
	return strings.Join(labels, ", ")
}

func renderDetails(request *state.ApprovalRequest) slackio.Modal {
	modal := slackio.Modal{Title: "Details", Callback: actionDetails, Text: []string{"Tool: " + request.Tool}}
	for _, field := range request.Fields {
		modal.Text = append(modal.Text, field.Label+": "+field.Value)
	}
	if request.Trust != nil {
		modal.Text = append(modal.Text, "Trust on offer: "+request.Trust.Description)
	}
	if request.Outcome != state.OutcomeOpen {
		modal.Text = append(modal.Text, formatOutcomeLine(request))
	}
	modal.Text = append(modal.Text, cmp.Or(request.ActionDetails, "No arguments."), "Digest: "+request.Digest)
	return modal
}
