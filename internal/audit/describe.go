package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Describe returns an entry as one sentence. It may contain an agent's text, so escape it for display.
func Describe(kind, user string, data []byte) string {
	var d Data
	_ = json.Unmarshal(data, &d) // an entry of another program is shown raw, below
	sentence := formatSentence(kind, user, d)
	if sentence == "" {
		return string(data)
	}
	if reason := ExplainReason(d.Reason); reason != "" {
		sentence += " (" + reason + ")"
	}
	return strings.Join(strings.Fields(sentence), " ") + "."
}

// ExplainReason returns a clause for a gate.Reason, and any other reason as it is.
func ExplainReason(reason string) string { return cmp.Or(gateReasons[reason], reason) }

// gateReasons explains the values of gate.Reason, and the other reasons of an admission.
var gateReasons = map[string]string{
	"owner": "an owner", "member": "a member of the channel", "listed_bot": "a listed bot", "alert_source": "an alert source",
	"no_sender": "it has no sender", "external_sender": "the sender belongs to another organization",
	"shared_channel": "the channel is shared with another organization", "dm_disabled": "direct messages are off",
	"dm_not_allowed": "only owners may send direct messages", "pairing": "the sender must pair first",
	"channel_not_listed": "the channel is not in access.json", "sender_not_listed": "the sender is not in access.json",
	"bot_not_listed": "the bot is not in access.json", "no_mention": "it does not mention the bot", "muted": "the bot is muted",
	"bot_rate_limit": "the bot is over its rate limit", "circuit_breaker": "the channel's bots are over their rate limit",
	"skipped":            "it was found too late to be run, and its thread was notified",
	"included_untrusted": "a person included it as untrusted text",
}

// templates holds a sentence by kind, or by kind and outcome. See formatSentence for the placeholders.
var templates = map[string]string{
	Start: "Postern started {name}", Stop: "Postern stopped",
	Config: "{name} was {outcome}{byUser}",
	Admit:  "Admitted a message from {user}",
	Drop:   "Ignored {count} message(s) from {senders}",
	Turn:   "Gave the message to the agent, in attempt {count}",

	TurnEnd: "The turn was {outcome}", TurnEnd + " failed": "The turn failed", TurnEnd + " timed out": "The turn timed out",
	TurnEnd + " parked": "The turn was interrupted, and will run again", TurnEnd + " deleted": "The turn was skipped, since its message was deleted",
	Recover: "The interrupted turn was {outcome}{byUser}", Recover + " rerun": "The interrupted turn runs again",

	Decision:                       "{decider} decided {outcome} on {action}",
	Decision + " auto_approve":     "{decider} allowed {action}",
	Decision + " require_approval": "{decider} required approval for {action}",
	Decision + " deny":             "{decider} denied {action}",
	Card:                           "Asked for {count} approval(s) of {name}, as request {key}",
	Vote:                           "{user} voted to {outcome} request {key}{nameSuffix}", Vote + " refused": "The vote of {user} on request {key} was rejected",

	Grant: "{name} was {outcome}{by}", Grant + " spent": "The approval of {name}{by} was used",
	Grant + " expired": "The request for {name} expired", Grant + " void": "The request for {name} was withdrawn",
	Grant + " asked again": "The request for {name} was made again", Grant + " refused": "A grant for {name} was rejected",
	Trust: "{user} {outcome} trust for {name}", Trust + " given": "{user} gave trust for {name}",

	Tool: "{action} ended as: {outcome}", Tool + " completed": "{action} completed", Tool + " failed": "{action} failed",
	Tool + " ran unasked": "{action} ran without asking", Tool + " " + OutcomeUnknown: "The outcome of {action} is unknown",
	Exit: "The {level} command exited with status {exitStatus} after {durationMs} ms",

	Snapshot: "The last turn in {name} was {outcome}", Snapshot + " taken": "Took a snapshot of {name}, with {count} file(s) changed",

	Question: "A private question was {outcome}",
	Command:  "The command !{name} from {user} was {outcome}", Command + " ran": "{user} ran !{name}",
	Command + " failed": "The command !{name} from {user} failed", Command + " challenged": "{user} was asked to confirm !{name}",
	Send:     "The {name} {key} was released to Slack",
	Delivery: "The message {key} was {outcome}{byOperator}", Delivery + " dead": "The message {key} could not be delivered",
	Delivery + " uncertain": "The message {key} may have been delivered",
	Redaction:               "The firewall redacted {list}",
	Schedule:                "The job {name} was {outcome}{byUser}", Schedule + " fired": "The job {name} fired for {user}",
	Budget: "The {name} is {outcome}", Budget + " extended": "{user} extended the {name}",
	Gap:     "{user} accepted the loss of entries up to line {count}",
	Restore: "A restore was {outcome}{byUser}",
}

// formatSentence returns "" for an unknown kind.
func formatSentence(kind, user string, d Data) string {
	formatBy := func(names ...string) string {
		if list := strings.Join(names, ", "); list != "" {
			return " by " + list
		}
		return ""
	}
	var byOperator string
	if strings.HasPrefix(user, "operator:") {
		byOperator = formatBy(user)
	}
	if kind == Recover && byOperator == "" {
		user = "" // the requester, who did not decide it
	}
	if kind == Admit && d.Name != "" {
		return fmt.Sprintf("Admitted the interaction %s from %s", d.Name, user)
	}
	if kind == UsageReport {
		u, cost := cmp.Or(d.Usage, &Usage{}), "unknown"
		if u.Currency != "" {
			cost = strconv.FormatFloat(float64(u.CostNanos)/1e9, 'f', -1, 64) + " " + u.Currency
		}
		return fmt.Sprintf("The agent reported %d tokens, cost %s", u.InputTokens+u.OutputTokens+u.CacheReadTokens+u.CacheWriteTokens, cost)
	}
	var nameSuffix string
	if d.Name != "" && d.Name != user {
		nameSuffix = " (" + d.Name + ")"
	}
	values := map[string]any{
		"name": d.Name, "outcome": d.Outcome, "key": d.Key, "count": max(d.Count, 1), "user": user, "senders": cmp.Or(user, "several senders"),
		"by": formatBy(d.By...), "byUser": formatBy(user), "byOperator": byOperator, "list": strings.Join(d.By, ", "),
		"decider": describeDecider(d), "action": strings.TrimSpace(d.Name + " " + SummarizeAction(d.Action)),
		"nameSuffix": nameSuffix, "level": d.Level, "exitStatus": *cmp.Or(d.ExitStatus, new(-1)), "durationMs": d.DurationMs,
	}
	return placeholder.ReplaceAllStringFunc(cmp.Or(templates[kind+" "+d.Outcome], templates[kind]), func(name string) string {
		return fmt.Sprint(values[name[1:len(name)-1]])
	})
}

var placeholder = regexp.MustCompile(`\{\w+\}`)

func describeDecider(d Data) string {
	switch {
	case d.Rule != "":
		return fmt.Sprintf("The rule %q", d.Rule)
	case d.Outcome == "deny":
		return "Postern"
	}
	return "The default"
}

// SummarizeAction returns the arguments of a journaled action as JSON or, without any, its text.
func SummarizeAction(action json.RawMessage) string {
	var a struct {
		Args json.RawMessage
		Text string
	}
	_ = json.Unmarshal(action, &a) // an entry without an action has only its name
	return cmp.Or(string(a.Args), a.Text)
}
