package state

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// An InboxMessage is the body of an item in the inbox: an admitted message.
type InboxMessage struct {
	Address Address        `json:"At"`
	Sender  gate.Message   `json:"From"`
	TS      string         `json:"TS,omitempty"` // empty for a follow-up or an interaction
	Text    string         `json:"Text,omitempty"`
	Quotes  []Quote        `json:"Quotes,omitempty"`
	Files   []slackio.File `json:"Files,omitempty"`
	// Interaction is set if one of the program's handlers serves the turn.
	Interaction *Interaction `json:"Interaction,omitempty"`
	// Firing is set if the message is the run of a scheduled job.
	Firing *Firing `json:"Firing,omitempty"`
	// HiddenQuoteCount and PreviewCount count the forwarded messages and link previews that were omitted.
	HiddenQuoteCount int `json:"HiddenQuotes,omitzero"`
	PreviewCount     int `json:"Previews,omitzero"`
	// JoinsThread says that it is the first admitted message of a thread that has earlier messages.
	JoinsThread bool `json:"Joins,omitzero"`

	ReceivedAt  int64 `json:"Read"`            // in Unix microseconds
	FromCatchUp bool  `json:"Missed,omitzero"` // a scan found it, after all earlier messages
	IsAlert     bool  `json:"Alert,omitzero"`
	HasBatch    bool  `json:"Batch,omitzero"` // BatchedAlerts holds more text for this turn
	IsDeleted   bool  `json:"Deleted,omitzero"`
	// PendingAction names the action that an earlier turn on this message ended without.
	PendingAction string `json:"PendingAction,omitempty"`
	// Dispatched says that the agent has received an earlier version of the message.
	Dispatched bool `json:"Reached,omitzero"`
	// AuthorizedActions are those of an earlier turn on this message.
	AuthorizedActions []AuthorizedAction `json:"Done,omitempty"`
}

// IsFollowUp reports whether the agent scheduled the message itself.
func (m *InboxMessage) IsFollowUp() bool {
	return m.TS == "" && m.Interaction == nil && m.Firing == nil
}

// An Interaction is a use of a button, a select, a slash command or a message shortcut.
type Interaction struct {
	// Handler is "action:", "command:" or "shortcut:", and then the id.
	Handler   string              `json:"handler"`
	Value     string              `json:"value,omitempty"`
	Selected  []string            `json:"selected,omitempty"`
	Fields    map[string][]string `json:"fields,omitempty"`
	MessageTS string              `json:"messageTs,omitempty"`
}

// A Quote is a forwarded message that passed the gate.
type Quote struct {
	User      string `json:"user,omitempty"`
	Text      string `json:"text"`
	Untrusted bool   `json:"untrusted,omitzero"`
}

// DecodeInboxMessage decodes the body of an item that is not done.
func DecodeInboxMessage(body []byte) (message InboxMessage, err error) {
	if err = json.Unmarshal(body, &message); err == nil && message.Address.Channel == "" {
		err = errors.New("it has no channel")
	}
	if err != nil {
		return InboxMessage{}, fmt.Errorf("cannot decode the stored message: %w", err)
	}
	return message, nil
}

// An AuthorizedAction lets later runs recognize an action that a turn was allowed.
type AuthorizedAction struct {
	Fingerprint string `json:"Print"`
	Summary     string `json:"What"`
	// IsSafeToRerun means that the action is no side effect of its turn, and is not stored.
	IsSafeToRerun bool `json:"-"`
}

// MaxAuthorizedActions bounds a TurnCheckpoint. At the limit, every action of a later run counts as a repeat.
const MaxAuthorizedActions = 200

// A TurnCheckpoint is what a turn stores for its later runs, as the note of its item.
type TurnCheckpoint struct {
	HasSideEffects    bool               `json:"Marked,omitzero"` // some action was allowed
	AuthorizedActions []AuthorizedAction `json:"Done,omitempty"`
	RunCount          int                `json:"Runs,omitzero"`     // of runs that have ended
	Revision          int                `json:"Revision,omitzero"` // of the message, when the last run ended
	// KeyGeneration grows when replies are deleted, since their keys cannot be used again.
	KeyGeneration int `json:"Edition,omitzero"`
	// AnsweredRevision is the revision of the message whose whole answer is stored, or zero.
	AnsweredRevision int `json:"Answered,omitzero"`
	// Steered are the later messages that have joined the turn.
	Steered []SteeredMessage `json:"Steered,omitempty"`
	// WasInterrupted means that the latest run that ended was interrupted, or found that the run before it was.
	WasInterrupted bool `json:"Interrupted,omitzero"`
	// Undispatched is set while the latest claim is known not to have reached the agent.
	Undispatched *UndispatchedClaim `json:"Undispatched,omitempty"`
}

// An UndispatchedClaim holds the CutOff and Attempts of an outbox.Claim.
type UndispatchedClaim struct {
	IsInterrupted bool `json:"interrupted"`
	Attempts      int  `json:"attempts"`
	// PreparationCount counts the consecutive claims that began to prepare the agent's workspace and session.
	PreparationCount int `json:"preparations,omitzero"`
}

// A SteeredMessage is a message that was passed to a running turn, and got no turn of its own.
type SteeredMessage struct {
	Turn string `json:"turn"`
	Text string `json:"text"`
}

// DecodeTurnCheckpoint decodes an item's note. An empty note is a turn that has not run.
func DecodeTurnCheckpoint(note string) (checkpoint TurnCheckpoint, err error) {
	if note == "" {
		return checkpoint, nil
	}
	if err := json.Unmarshal([]byte(note), &checkpoint); err != nil {
		return TurnCheckpoint{}, fmt.Errorf("cannot decode the turn's stored checkpoint: %w", err)
	}
	return checkpoint, nil
}

// AddAction records that action was allowed, and reports whether that changed
// the checkpoint. The zero action stands for one that is safe to repeat.
func (c *TurnCheckpoint) AddAction(action AuthorizedAction) (changed bool) {
	changed, c.HasSideEffects = !c.HasSideEffects, true
	if action == (AuthorizedAction{}) || len(c.AuthorizedActions) >= MaxAuthorizedActions || slices.Contains(c.AuthorizedActions, action) {
		return changed
	}
	c.AuthorizedActions = append(slices.Clip(c.AuthorizedActions), action)
	return true
}

// IsHandled reports whether the message with that turn id was queued or otherwise handled.
func IsHandled(tx *sqlstore.Tx, turn string) bool {
	if _, queued := tx.Queue(InboxQueue).Get(turn); queued {
		return true
	}
	_, handled := Handled.Get(tx, turn)
	return handled
}

// FindPartitionHead returns the active item, else the first pending one, else the zero item.
func FindPartitionHead(items []outbox.Item) (head outbox.Item) {
	for _, item := range items {
		if item.State == outbox.Active || item.State == outbox.Pending && head.Key == "" {
			head = item
		}
	}
	return head
}
