package state

import (
	"fmt"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/slackio"
)

// The values of ApprovalRequest.Outcome.
const (
	OutcomeOpen       = ""
	OutcomeAllowed    = string(approval.Allowed)
	OutcomeDenied     = string(approval.Denied)
	OutcomeExpired    = string(approval.Expired)
	OutcomeCancelled  = "void"
	OutcomeAskedAgain = "asked again"
)

// An ApprovalRequest is a request with all that its card shows.
type ApprovalRequest struct {
	approval.Request
	Address       Address       `json:"At"`
	Copies        []Address     `json:"Copies,omitempty"` // further DMs that show the card
	Sender        *gate.Message `json:"From,omitempty"`   // of the message that caused it
	SourceMessage []byte        `json:"Source,omitempty"` // an encoded InboxMessage, for "Ask again"
	OpenedAt      time.Time     `json:"Opened"`

	Tool          string              `json:"Tool"`
	ActionDetails string              `json:"Substance"`
	Fields        []slackio.CardField `json:"Facts"`
	Trust         *Trust              `json:"Trust,omitempty"` // that the card offers

	VoterNames map[string]string `json:"Names,omitempty"` // by id

	Owner        string `json:"Owner"`        // the process that waits for it
	RunStartedAt int64  `json:"Run,omitzero"` // in Unix nanoseconds; zero if no turn waits
	Reminded     bool   `json:"Reminded,omitzero"`
	Outcome      string `json:"Outcome,omitempty"`
	Remark       string `json:"Remark,omitempty"`
	Consumed     bool   `json:"Spent,omitzero"`

	Subject      string `json:"Subject,omitempty"` // the tool, with the file or the command
	StateDigest  string `json:"State,omitempty"`   // of the files or commits that the card shows
	IsDetached   bool   `json:"Detached,omitzero"` // nobody waits, and a retried call rejoins it
	HasTurnEnded bool   `json:"TurnEnded,omitzero"`

	DeniedBy        *gate.Message `json:"DeniedBy,omitempty"` // who may still give a reason
	Reason          string        `json:"Reason,omitempty"`   // of a denial, for the agent
	IsReasonOmitted bool          `json:"ReasonOmitted,omitzero"`
	ReasonDueAt     time.Time     `json:"ReasonDue,omitzero"` // until when the agent waits for Reason
}

// MessageKey returns the key of the card in the outbox.
func (r *ApprovalRequest) MessageKey() string {
	return fmt.Sprint(approvalPrefix, r.Code, "/", r.OpenedAt.UnixMicro())
}

// Addresses returns every conversation that shows the card.
func (r *ApprovalRequest) Addresses() []Address { return append([]Address{r.Address}, r.Copies...) }

// FindApproval returns the open or closed request with that code.
func FindApproval(tx *sqlstore.Tx, code string) (ApprovalRequest, bool) {
	if request, ok := OpenApprovals.Get(tx, code); ok {
		return request, true
	}
	return ClosedApprovals.Get(tx, code)
}

// A Trust approves later actions in one thread for a time: those that Rules
// match or, without Rules, those for which the rule RuleID requires approval.
type Trust struct {
	RuleID       string    `json:"ID"`
	Description  string    `json:"Description"`
	Rules        []byte    `json:"Rules,omitempty"`  // in the form of access.json
	PolicyDigest string    `json:"Policy,omitempty"` // of the policy that holds RuleID
	DurationMs   int64     `json:"ForMs"`
	GrantedBy    string    `json:"By,omitempty"`
	ExpiresAt    time.Time `json:"Until,omitzero"`
}

// Duration returns how long the trust lasts once it is granted.
func (t *Trust) Duration() time.Duration { return time.Duration(t.DurationMs) * time.Millisecond }
