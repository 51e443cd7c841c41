package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/journal"
)

// OutcomeUnknown is the outcome of an allowed action whose end nobody reported.
const OutcomeUnknown = "unknown"

// maxOpenAge exceeds the life of a card. An older action gets no further entry.
const maxOpenAge = 48 * time.Hour

// ActionKinds are the kinds of entry that ListActions needs.
var ActionKinds = []string{Decision, Card, Vote, Grant, Tool, Exit, TurnEnd, Restore}

// An ActionRecord is all that the journal says of one action.
type ActionRecord struct {
	Seq       uint64          `json:"seq"` // of its first entry
	Time      time.Time       `json:"time"`
	Turn      string          `json:"turn"`
	Channel   string          `json:"channel"`
	Requester Person          `json:"requester"`
	Tool      string          `json:"tool"`
	Action    json.RawMessage `json:"action,omitempty"`
	Digest    string          `json:"digest"`
	Rule      string          `json:"rule"`
	Policy    string          `json:"policy"`
	// Decision is "allowed", "denied", "expired", "withdrawn", "open", "not asked", or "unknown" if it was open at a restore.
	Decision string `json:"decision"`
	// DecidedBy is empty if a rule decided.
	DecidedBy []Person `json:"decidedBy"`
	Reason    string   `json:"reason"`
	// Outcome is empty while the request is open.
	Outcome string `json:"outcome"`

	code       string // of its card
	voterNames map[string]string
}

// A Person is a Slack id or "operator:NAME", with the display name if that is known.
type Person struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

const (
	decisionAllowed = "allowed"
	decisionOpen    = "open"
	outcomeNotRun   = "not run"
)

// ListActions joins records, oldest first, into actions. It yields each action
// when it ends, and so holds only the unfinished ones in memory. An error ends the sequence.
func ListActions(records iter.Seq2[journal.Record, error]) iter.Seq2[*ActionRecord, error] {
	return func(yield func(*ActionRecord, error) bool) {
		j := &actionJoiner{byDigest: map[string][]*ActionRecord{}, byTurn: map[string][]*ActionRecord{}}
		yieldEnded := func() bool {
			for _, action := range j.ended {
				if !yield(action, nil) {
					return false
				}
			}
			j.ended = j.ended[:0]
			return true
		}
		var sweptAt time.Time
		for record, err := range records {
			if err == nil {
				err = j.addRecord(record)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if record.Time.Sub(sweptAt) > time.Hour {
				sweptAt = record.Time
				j.endMatching(func(a *ActionRecord) bool { return record.Time.Sub(a.Time) > maxOpenAge })
			}
			if !yieldEnded() {
				return
			}
		}
		j.endMatching(func(*ActionRecord) bool { return true })
		yieldEnded()
	}
}

// An actionJoiner indexes the unfinished actions.
type actionJoiner struct {
	byDigest, byTurn map[string][]*ActionRecord
	ended            []*ActionRecord
	data             Data // of the current record; a local variable would be allocated for each
}

func (j *actionJoiner) addRecord(r journal.Record) error {
	if r.Kind == TurnEnd && len(j.byTurn[r.ID]) == 0 {
		return nil
	}
	j.data = Data{}
	d := &j.data
	if err := r.Decode(d); err != nil {
		return fmt.Errorf("line %d: %w", r.Seq, err)
	}
	findAction := func(match func(*ActionRecord) bool) *ActionRecord {
		if i := slices.IndexFunc(j.byDigest[d.Digest], match); i >= 0 {
			return j.byDigest[d.Digest][i]
		}
		return nil
	}
	switch r.Kind {
	case Decision:
		j.beginAction(r, d)
	case Card, Vote, Grant:
		// A card takes the action that has none yet. A signed grant has no code.
		if a := findAction(func(a *ActionRecord) bool {
			return r.Kind == Card && a.code == "" && a.Decision == decisionOpen && a.Turn == r.ID ||
				r.Kind != Card && a.code == d.Key && (d.Key != "" || a.Turn == r.ID || d.Outcome == "refused")
		}); a != nil {
			j.applyApproval(a, r, d)
		} else if a := findAction(func(a *ActionRecord) bool { return a.code == "" && a.Decision == decisionOpen }); a != nil && r.Kind == Grant {
			a.code = d.Key // its card is in another host's journal, or before the first record
			j.applyApproval(a, r, d)
		} else if r.Kind == Grant && d.Outcome == "spent" && d.Action != nil {
			a := j.beginAction(r, d) // its decision entry is lost, or before the first record
			a.code, a.Rule = d.Key, "(unknown)"
			j.applyApproval(a, r, d)
		}
	case Restore:
		if d.Outcome == "detected" {
			j.endMatching(func(a *ActionRecord) bool {
				if a.Decision == decisionOpen && a.code != "" { // it may have been approved and run since the backup
					a.Decision, a.Outcome = OutcomeUnknown, OutcomeUnknown
				}
				return a.Decision == OutcomeUnknown
			})
		}
	case Tool, Exit:
		switch a := findAction(func(a *ActionRecord) bool { return a.Decision == decisionAllowed && (a.Turn == r.ID || r.Kind == Exit) }); {
		case d.Action != nil:
			j.beginAction(r, d)
		case a == nil:
		case r.Kind == Exit:
			a.Outcome = fmt.Sprint("exit status ", *cmp.Or(d.ExitStatus, new(-1)))
		default:
			if a.Outcome == "" {
				a.Outcome = d.Outcome
			} else if d.Outcome != OutcomeUnknown {
				a.Outcome = d.Outcome + ", " + a.Outcome
			}
			j.endAction(a)
		}
	case TurnEnd:
		for _, a := range slices.Clone(j.byTurn[r.ID]) {
			if d.Outcome != "parked" { // a later run rejoins a parked turn's card
				j.endAction(a)
			}
		}
	}
	return nil
}

func (j *actionJoiner) beginAction(r journal.Record, d *Data) *ActionRecord {
	a := &ActionRecord{Seq: r.Seq, Time: r.Time, Turn: r.ID, Channel: r.Channel, Requester: Person{ID: r.User}, Tool: d.Name,
		Action: d.Action, Digest: d.Digest, Rule: d.Rule, Policy: d.Policy, Reason: d.Reason, Decision: decisionOpen}
	switch {
	case r.Kind == Tool:
		a.Decision, a.Outcome = "not asked", d.Outcome
	case d.Outcome == "deny":
		a.Decision, a.Outcome = "denied", outcomeNotRun
	case d.Outcome == "auto_approve":
		a.Decision = decisionAllowed
	case r.User != "":
		// A card that goes by DM is journaled under its recipient.
		var origin struct{ Channel, User string }
		if json.Unmarshal(d.Action, &origin) == nil {
			a.Channel, a.Requester.ID = origin.Channel, origin.User
		}
	}
	if a.Outcome != "" {
		j.ended = append(j.ended, a)
		return a
	}
	j.byDigest[a.Digest], j.byTurn[a.Turn] = append(j.byDigest[a.Digest], a), append(j.byTurn[a.Turn], a)
	return a
}

func (j *actionJoiner) applyApproval(a *ActionRecord, r journal.Record, d *Data) {
	switch r.Kind {
	case Card:
		a.code, a.voterNames = d.Key, map[string]string{}
		return
	case Vote:
		if a.voterNames != nil && d.Name != r.User && d.Name != a.Tool { // the votes of package authz have the tool as their name
			a.voterNames[r.User] = d.Name
		}
		return
	}
	if len(d.By) > 0 {
		a.DecidedBy = nil
	}
	for _, id := range d.By {
		a.DecidedBy = append(a.DecidedBy, Person{id, a.voterNames[id]})
	}
	if d.Outcome == decisionAllowed || d.Outcome == "spent" {
		a.Decision = decisionAllowed
		return
	}
	a.Decision = cmp.Or(map[string]string{"void": "withdrawn", "refused": "denied"}[d.Outcome], d.Outcome)
	a.Reason, a.Outcome = cmp.Or(d.Reason, a.Reason), outcomeNotRun
	j.endAction(a)
}

func (j *actionJoiner) endAction(a *ActionRecord) {
	removeFrom := func(index map[string][]*ActionRecord, key string) {
		if rest := slices.DeleteFunc(index[key], func(other *ActionRecord) bool { return other == a }); len(rest) > 0 {
			index[key] = rest
		} else {
			delete(index, key)
		}
	}
	removeFrom(j.byDigest, a.Digest)
	removeFrom(j.byTurn, a.Turn)
	if a.Decision == decisionAllowed {
		a.Outcome = cmp.Or(a.Outcome, OutcomeUnknown)
	}
	if a.Decision != decisionOpen || a.code != "" { // otherwise it rejoined the card of an earlier decision
		j.ended = append(j.ended, a)
	}
}

func (j *actionJoiner) endMatching(match func(*ActionRecord) bool) {
	open := slices.Concat(slices.Collect(maps.Values(j.byDigest))...)
	slices.SortFunc(open, func(a, b *ActionRecord) int { return cmp.Compare(a.Seq, b.Seq) })
	for _, a := range open {
		if match(a) {
			j.endAction(a)
		}
	}
}
