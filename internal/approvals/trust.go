package approvals

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
)

// offerTrust returns what a card can grant besides the one approval, or nil.
func (s *Service) offerTrust(r *Request, d policy.Decision) *state.Trust {
	if r.Action.Turn == "" {
		return nil
	}
	if d.Remember > 0 {
		return &state.Trust{RuleID: d.Rule, Description: "whatever falls under the rule " + d.Rule, PolicyDigest: d.Policy, DurationMs: d.Remember.Milliseconds()}
	}
	rule, description, ok := policy.Trust(r.Action)
	encoded, err := json.Marshal([]policy.Rule{rule})
	if _, redacted := s.Firewall.RedactJSON(encoded); d.Matched || !ok || err != nil || len(redacted) > 0 {
		return nil
	}
	return &state.Trust{RuleID: rule.ID, Description: description, Rules: encoded, DurationMs: s.TrustDuration.Milliseconds()}
}

func grantTrust(u *txn.UnitOfWork, conversation state.Address, trust state.Trust, grantedBy string) {
	trust.GrantedBy, trust.ExpiresAt = grantedBy, u.Now().Add(trust.Duration())
	state.Trusts.Set(u.Tx, conversation.Partition()+"/"+trust.RuleID, trust, trust.Duration())
	u.Record(txn.NewEntry(audit.Trust, conversation.WithUser(grantedBy),
		audit.Data{Outcome: "given", Name: trust.Description, Rule: trust.RuleID, Reason: "for " + format.Duration(trust.Duration())}))
}

// ListTrusts returns the unexpired trusts of a conversation.
func ListTrusts(tx *sqlstore.Tx, conversation state.Address) []sqlstore.Record[state.Trust] {
	trusts := state.Trusts.List(tx, conversation.Partition()+"/")
	if placeholder := state.FindPlaceholderAddress(tx, conversation); placeholder != conversation {
		trusts = append(trusts, state.Trusts.List(tx, placeholder.Partition()+"/")...)
	}
	return trusts
}

// applyTrust decides again, with the thread's trusts, on an action that requires approval.
func (s *Service) applyTrust(ctx context.Context, rules *config.Rules, r *Request, d policy.Decision) (policy.Decision, error) {
	records, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []sqlstore.Record[state.Trust] { return ListTrusts(tx, r.Address) })
	if err != nil {
		return d, err
	}
	var temporary []policy.Rule
	for _, record := range records {
		switch trust := record.Value; {
		case trust.Rules == nil && d.Remember > 0 && trust.RuleID == d.Rule && trust.PolicyDigest == d.Policy:
			d.Effect, d.Trusted, d.Reason = policy.AutoApprove, true, "approved earlier in this thread by "+trust.GrantedBy
			return d, nil
		case trust.Rules != nil && rules.IsOwner(trust.GrantedBy):
			parsed, err := policy.Parse("stored trust", trust.Rules)
			if err != nil {
				return d, fmt.Errorf("%w; revoke it with !untrust", err)
			}
			temporary = append(temporary, parsed.Rules()...)
		}
	}
	if len(temporary) > 0 {
		d = rules.Policy.Decide(r.Action, policy.ResolveLinks, temporary...)
	}
	return d, nil
}
