// Package audit defines the entry kinds of Postern's journal and their data. The entries of one
// message, from its admission to its reply, share the ID "CHANNEL:TS".
package audit

import "encoding/json"

// The kinds of entry. Each carries a Data.
const (
	Start       = "start"    // a process began; Name is the front end
	Stop        = "stop"     // it shut down cleanly
	Config      = "config"   // Name (a file or setting) was loaded, changed or rejected; Digest
	Admit       = "admit"    // a message passed the gate; Digest is its text's
	Drop        = "drop"     // Count messages did not; Reason
	Turn        = "turn"     // a message is given to the agent; Digest, Count is the attempt
	TurnEnd     = "turn.end" // Outcome, Reason
	Recover     = "recover"  // an interrupted turn; Outcome is "rerun" or "quarantined"
	Decision    = "decision" // the policy evaluated Action; Outcome is the effect
	Card        = "card"     // approval was requested for the action with Digest; Key is the code
	Vote        = "vote"     // User allowed or denied the card with Key, or the vote was rejected
	Grant       = "grant"    // an approval ended: Outcome; By
	Trust       = "trust"    // a temporary rule was given or revoked
	Tool        = "tool"     // how the action with Digest ended, or that it ran without authorization
	Exit        = "exit"     // the command with Digest ended in the sandbox; Level, ExitStatus, DurationMs
	Snapshot    = "snapshot" // the workspace Name has the Git tree Digest; Outcome is "taken", "rolled back" or "undone"; Count files changed
	Question    = "question" // a private question was asked or closed; never its content
	Command     = "verb"     // User ran the chat command Name, or was denied
	Send        = "send"     // the message with Key is released to Slack; Digest
	Delivery    = "delivery" // Outcome is "delivered", "uncertain", "dead", "retried" or "dropped"
	Redaction   = "withheld" // the firewall redacted the secrets in By
	Schedule    = "schedule" // the job Name was added, fired, paused and so on: Outcome, Reason; Digest is its prompt's
	UsageReport = "usage"    // the agent reported Usage
	Budget      = "budget"   // the budget Name is "nearly used" or "used up", or User had it "extended"; Reason has the amounts
	Gap         = "gap"      // User accepted the loss of lines up to line Count, whose SHA-256 was Digest; Reason
	Restore     = "restore"  // Outcome is "detected", with Reason and the Count of quarantined items, or "confirmed" by User
)

// Kinds lists them all.
var Kinds = []string{Start, Stop, Config, Admit, Drop, Turn, TurnEnd, Recover, Decision, Card, Vote, Grant, Trust, Tool, Exit, Snapshot, Question, Command, Send, Delivery, Redaction, Schedule, UsageReport, Budget, Gap, Restore}

// MaxAction is the maximum size in bytes of a journaled action. For a larger one the journal keeps
// the tool and the digest, and marks it partial.
const MaxAction = 64 << 10

// MaxTextRunes bounds an entry's name and reason.
const MaxTextRunes = 2000

// Data is the body of an entry. Each kind uses some of the fields. They are declared in the
// journal's canonical order, which avoids sorting each entry.
type Data struct {
	Action            json.RawMessage `json:"action,omitempty"` // a policy.Action, redacted
	Agent             string          `json:"agent,omitempty"`  // the name, in a home with several
	By                []string        `json:"by,omitempty"`
	Count             int             `json:"count,omitzero"`
	Digest            string          `json:"digest,omitempty"`
	DurationMs        int64           `json:"durationMs,omitzero"`
	ExitStatus        *int            `json:"exitStatus,omitempty"`
	Key               string          `json:"key,omitempty"`
	Level             string          `json:"level,omitempty"` // "confined", "elevated" or "startup"
	Name              string          `json:"name,omitempty"`
	Outcome           string          `json:"outcome,omitempty"`
	Policy            string          `json:"policy,omitempty"`           // the digest of the policy that decided
	ReadsWithCommands bool            `json:"readsWithCommands,omitzero"` // the rules on Read were applied to the action
	Reason            string          `json:"reason,omitempty"`
	Rule              string          `json:"rule,omitempty"`
	Rules             string          `json:"rules,omitempty"`    // part number Count of an access.json
	Schedule          string          `json:"schedule,omitempty"` // the job that began the turn
	Tier              string          `json:"tier,omitempty"`
	Usage             *Usage          `json:"usage,omitempty"`
}

// Usage is one report of an agent. Its cost is unknown if Currency is empty.
type Usage struct {
	CacheReadTokens  int64  `json:"cacheReadTokens,omitzero"`
	CacheWriteTokens int64  `json:"cacheWriteTokens,omitzero"`
	ContextLimit     int64  `json:"contextLimit,omitzero"`
	ContextTokens    int64  `json:"contextTokens,omitzero"`
	CostNanos        int64  `json:"costNanos,omitzero"` // in billionths of Currency
	Currency         string `json:"currency,omitempty"`
	InputTokens      int64  `json:"inputTokens,omitzero"`
	OutputTokens     int64  `json:"outputTokens,omitzero"`
}
