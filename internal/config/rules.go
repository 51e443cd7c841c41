// Package config is the only loader of access.json and settings.json.
package config

import (
	"cmp"
	jsonv1 "encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/slackio"
)

// Rules is one valid version of access.json. It is immutable.
type Rules struct {
	*gate.Access
	// Policy may be nil, which requires approval for every action.
	Policy       *policy.Policy
	ApproverKeys approval.Keys
	// FileDigest is empty unless the rules came from a file.
	FileDigest string

	semanticDigest func() string
}

// A Source provides the rules in force.
type Source interface {
	// Current reloads the rules if their file has changed. It may block, so it
	// must not be called in a transaction.
	Current() *Rules
	// Cached returns what Current last returned, without blocking.
	Cached() *Rules
}

// NewRules validates rules that were built in code. A nil access admits nobody.
func NewRules(access *gate.Access, p *policy.Policy) (*Rules, error) {
	r := &Rules{Access: cmp.Or(access, new(gate.Access)), Policy: p}
	r.semanticDigest = sync.OnceValue(r.computeSemanticDigest)
	var err error
	r.ApproverKeys, err = approval.ParseKeys(r.Access.ApproverKeys)
	return r, err
}

// ParseRules parses the content of an access.json. Errors begin with name.
func ParseRules(name string, data []byte) (*Rules, error) {
	access, err := gate.Parse(name, data)
	if err != nil {
		return nil, err
	}
	p, err := policy.Parse(name, data)
	if err != nil {
		return nil, err
	}
	r, err := NewRules(access, p)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r.FileDigest = state.Digest(data)
	return r, nil
}

// ReadRules reads an access.json. A missing file admits nobody.
func ReadRules(path string) (*Rules, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return NewRules(nil, nil)
	}
	if err != nil {
		return nil, err
	}
	return ParseRules(path, data)
}

// SemanticDigest covers what the rules mean. Comments, layout and pairing codes do not change it.
func (r *Rules) SemanticDigest() string { return r.semanticDigest() }

func (r *Rules) computeSemanticDigest() string {
	access := *r.Access
	access.Version, access.Pending, access.Policy = 0, nil, nil
	data, _ := json.Marshal(&access, json.Deterministic(true)) // it holds only strings, numbers and booleans
	return state.Digest(append(data, r.Policy.Digest()...))
}

// IsAdmitted reports whether the sender of an admitted message would still be admitted.
func (r *Rules) IsAdmitted(sender gate.Message) bool {
	sender.Mention = true
	return r.Admit(sender).Verdict == gate.Admit
}

// IsSuspended reports whether user must wait for the confirmation of restore,
// since these rules may be older than that user's removal. Only the first owner need not.
func (r *Rules) IsSuspended(restore state.Restore, user string) bool {
	return restore.NeedsConfirmation() && (user == "" || user != r.Owner())
}

// IsExternalUser reports whether sender belongs to another organization and is not listed.
func (r *Rules) IsExternalUser(sender gate.Message) bool {
	return r.Admit(sender).Reason == gate.ReasonExternal
}

// CanRunAdminCommands reports whether the address's user may run every command there.
func (r *Rules) CanRunAdminCommands(a state.Address) bool {
	return a.DM && r.IsOwner(a.User) || r.IsAdmin(a.Channel, a.User)
}

// SessionOf returns the inbox partition for the messages of the address's user.
func (r *Rules) SessionOf(a state.Address) string {
	if channel, _ := r.Channel(a.Channel); channel.PerUserSessions && !a.DM {
		return a.Partition() + ":" + a.User
	}
	return a.Partition()
}

// FindSession is SessionOf for a thread that the run of a job may have opened, whose session then continues.
func (r *Rules) FindSession(tx *sqlstore.Tx, a state.Address) string {
	return r.SessionOf(state.FindPlaceholderAddress(tx, a))
}

// IsEngaged reports whether a user who is still allowed mentioned the bot in thread before m.
func (r *Rules) IsEngaged(thread state.Thread, m *slackio.Message) bool {
	for user, ts := range thread.FirstMention {
		if ts <= m.TS && r.IsMember(m.Channel, user) {
			return true
		}
	}
	return false
}

// Encode returns the rules as an access.json, without comments and pairing codes.
func (r *Rules) Encode() []byte {
	access := *r.Access
	access.Pending, access.Policy = nil, nil
	// Both hold only what JSON can represent.
	if rules := r.Policy.Rules(); len(rules) > 0 {
		access.Policy, _ = jsonv1.Marshal(rules)
	}
	data, _ := jsonv1.Marshal(&access)
	return data
}
