// Package approval records that users approved one exact action.
//
// A [Request] counts votes towards a quorum. A [Grant] is a signed, single-use approval. A
// [Challenge] proves that the sender of a channel message can also read that user's DMs. All are
// plain values that encode as JSON: the caller stores them and supplies the time.
package approval

import (
	"cmp"
	"crypto/rand"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/policy"
)

// Errors for a rejected vote, grant or nonce. Their text is meant to be shown to the voter.
var (
	ErrNotAllowed   = errors.New("you are not among those who may decide this")
	ErrBarred       = errors.New("whoever asked for this may not approve it")
	ErrAlreadyVoted = errors.New("you have already allowed this; it needs someone else too")
	ErrDecided      = errors.New("this has already been decided")
	ErrExpired      = errors.New("this has expired; ask again")
)

// State is the status of a [Request].
type State string

// The states. All but Pending are final.
const (
	Pending State = "pending"
	Allowed State = "allowed"
	Denied  State = "denied"
	Expired State = "expired"
)

// Request asks people to approve the action with this digest.
type Request struct {
	Digest string `json:"digest"`
	// Code is five letters that people can type, as in "yes abcde".
	Code      string `json:"code"`
	Requester string `json:"requester,omitempty"`
	// Quorums must all be met. One person's vote counts in each that names them.
	Quorums []policy.Quorum `json:"quorums"`
	Expires time.Time       `json:"expires"`
	Votes   []Vote          `json:"votes,omitempty"`
}

// Voter is a user with their roles at the time of the vote.
type Voter struct {
	ID    string `json:"id"`
	Bot   bool   `json:"bot,omitempty"`
	Owner bool   `json:"owner,omitempty"`
	// Operator holds a credential, and decides wherever an owner could.
	Operator bool `json:"operator,omitempty"`
	// Groups lists the user groups that they are in.
	Groups []string `json:"groups,omitempty"`
}

// Vote is a vote that was counted.
type Vote struct {
	Voter
	Allow bool      `json:"allow"`
	At    time.Time `json:"at"`
}

// NewRequest returns a pending request with the quorums and expiry of d. If d.Effect is Deny, the
// request can never be allowed.
func NewRequest(digest, requester string, d policy.Decision, now time.Time) *Request {
	var quorums []policy.Quorum
	if d.Effect != policy.Deny {
		quorums = d.Quorums()
	}
	return &Request{
		Digest:    digest,
		Code:      NewCode(),
		Requester: requester,
		Quorums:   quorums,
		Expires:   now.Add(cmp.Or(d.Expiry, policy.DefaultExpiry)),
	}
}

// Vote records a vote, or changes nothing and returns [ErrNotAllowed], [ErrExpired], [ErrDecided],
// [ErrBarred] or [ErrAlreadyVoted]. One denial ends the request, even from a voter who allowed it
// before or is barred from allowing it.
func (r *Request) Vote(v Voter, allow bool, now time.Time) error {
	named := slices.ContainsFunc(r.Quorums, func(q policy.Quorum) bool { return r.isEligible(q, v) })
	counts := slices.ContainsFunc(r.Quorums, func(q policy.Quorum) bool { return r.canApprove(q, v) })
	switch state := r.State(now); {
	case !named:
		return ErrNotAllowed
	case state == Expired:
		return ErrExpired
	case state != Pending:
		return ErrDecided
	case allow && !counts:
		return ErrBarred
	case allow && slices.Contains(r.Voters(true), v.ID):
		return ErrAlreadyVoted
	}
	r.Votes = append(r.Votes, Vote{Voter: v, Allow: allow, At: now})
	return nil
}

func (r *Request) isEligible(q policy.Quorum, v Voter) bool {
	if v.Bot || v.ID == "" {
		return false
	}
	if len(q.ApproveBy) == 0 {
		return v.Owner || v.Operator
	}
	return slices.ContainsFunc(q.ApproveBy, func(id string) bool {
		if id == policy.Requester {
			return v.ID == r.Requester
		}
		return id == v.ID || slices.Contains(v.Groups, id)
	})
}

func (r *Request) canApprove(q policy.Quorum, v Voter) bool {
	return r.isEligible(q, v) && (!q.BarRequester || v.ID != r.Requester)
}

// Missing returns the minimum number of additional approvals required.
func (r *Request) Missing() int {
	if len(r.Quorums) == 0 {
		return 1
	}
	maxMissing := 0
	for _, q := range r.Quorums {
		missing := max(q.Approvers, 1)
		for _, vote := range r.Votes {
			if vote.Allow && r.canApprove(q, vote.Voter) {
				missing--
			}
		}
		maxMissing = max(maxMissing, missing)
	}
	return maxMissing
}

// State returns the status of r at now. A decided request does not expire.
func (r *Request) State(now time.Time) State {
	switch {
	case len(r.Voters(false)) > 0:
		return Denied
	case r.Missing() == 0:
		return Allowed
	case !now.Before(r.Expires):
		return Expired
	}
	return Pending
}

// Voters returns the IDs of the voters whose vote equals allow.
func (r *Request) Voters(allow bool) (ids []string) {
	for _, vote := range r.Votes {
		if vote.Allow == allow {
			ids = append(ids, vote.ID)
		}
	}
	return ids
}

// EligibleApprovers returns the people and user groups to mention on the card.
func (r *Request) EligibleApprovers(owners []string) (ids []string) {
	for _, q := range r.Quorums {
		named := q.ApproveBy
		if len(named) == 0 {
			named = owners
		}
		for _, id := range named {
			if id == policy.Requester {
				id = r.Requester
			}
			if id != "" && (!q.BarRequester || id != r.Requester) && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// Recount removes from a pending request the votes of users who are no longer eligible. current
// returns a voter with their present roles.
func (r *Request) Recount(current func(Voter) Voter, now time.Time) {
	if r.State(now) != Pending {
		return
	}
	for i := range r.Votes {
		r.Votes[i].Voter = current(r.Votes[i].Voter)
	}
	r.Votes = slices.DeleteFunc(r.Votes, func(vote Vote) bool {
		return !slices.ContainsFunc(r.Quorums, func(q policy.Quorum) bool { return r.canApprove(q, vote.Voter) })
	})
}

// codeLetters leaves out l, which reads as 1 or I.
const (
	codeLetters = "abcdefghijkmnopqrstuvwxyz"
	codeLength  = 5
)

// NewCode returns a random code. It names a request and is no secret.
func NewCode() string {
	code := make([]byte, 0, codeLength)
	for len(code) < codeLength {
		if c := rand.Text()[0] | 0x20; strings.IndexByte(codeLetters, c) >= 0 {
			code = append(code, c)
		}
	}
	return string(code)
}

// ParseAnswer reads a typed vote: y, yes, n or no, then a code, in any case,
// and nothing else.
func ParseAnswer(text string) (code string, allow, ok bool) {
	if len(text) > 64 {
		return "", false, false
	}
	// Users copy the answer with its backticks, and phone keyboards add a period.
	words := strings.Fields(strings.ToLower(strings.ReplaceAll(strings.TrimSuffix(strings.TrimSpace(text), "."), "`", "")))
	if len(words) != 2 || len(words[1]) != codeLength || strings.Trim(words[1], codeLetters) != "" {
		return "", false, false
	}
	switch words[0] {
	case "y", "yes":
		return words[1], true, true
	case "n", "no":
		return words[1], false, true
	}
	return "", false, false
}

var denialPattern = regexp.MustCompile("^\\s*`?(?i:no?)\\s+`?([a-zA-Z]{5})`?[.,:;]?(?:\\s+|$)")

// ParseDenial reads a typed denial: n or no, then a code, in any case, and then a reason, which may be empty.
func ParseDenial(text string) (code, reason string, ok bool) {
	match := denialPattern.FindStringSubmatch(text)
	if match == nil || strings.Trim(strings.ToLower(match[1]), codeLetters) != "" {
		return "", "", false
	}
	return strings.ToLower(match[1]), strings.TrimSpace(text[len(match[0]):]), true
}
