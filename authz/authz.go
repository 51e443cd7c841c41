// Package authz authorizes an agent's actions without Slack. One call evaluates a policy, asks
// people if the policy requires that, and writes each step to a signed journal with secrets redacted.
package authz

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
)

// ErrDenied means that a rule or a person denied an action. The reason is in the journal.
// It is the same error as postern.ErrDenied.
var ErrDenied = authflow.ErrDenied

// A Decider evaluates rules, such as a [policy.Policy] or those of a policy server.
type Decider interface {
	// Decide returns the effect for action. An unknown effect denies it.
	Decide(ctx context.Context, action policy.Action) (policy.Decision, error)
}

// DeciderFunc adapts a function to [Decider].
type DeciderFunc func(ctx context.Context, action policy.Action) (policy.Decision, error)

// Decide calls f.
func (f DeciderFunc) Decide(ctx context.Context, action policy.Action) (policy.Decision, error) {
	return f(ctx, action)
}

// FromPolicy returns a Decider that evaluates p, and follows symbolic links in paths.
func FromPolicy(p *policy.Policy) Decider {
	return DeciderFunc(func(_ context.Context, action policy.Action) (policy.Decision, error) {
		return p.Decide(action, policy.ResolveLinks), nil
	})
}

// Config holds the parts of an [Authorizer].
type Config struct {
	// Decider is required.
	Decider Decider
	// Journal is required. To write to further sinks, use [JoinSinks].
	Journal Sink
	// Approver asks people. If it is nil, an action that needs approval is denied.
	Approver Approver
	// Secrets are redacted from entries and requests, as well-known token formats always are.
	Secrets []gate.Secret
}

// An Authorizer decides actions. It is safe for concurrent use.
type Authorizer struct {
	config   Config
	firewall *gate.Firewall
}

// New returns an Authorizer, or an error if cfg has no Decider or no Journal.
func New(cfg Config) (*Authorizer, error) {
	if cfg.Decider == nil || cfg.Journal == nil {
		return nil, errors.New("authz: Config.Decider and Config.Journal are required")
	}
	return &Authorizer{cfg, gate.NewFirewall(cfg.Secrets...)}, nil
}

// Authorize returns nil if action may be performed once: a rule or a quorum has allowed it, and the
// journal records that. It returns [ErrDenied] for a denial. After any error, do not act.
//
// Set action.User to the requester, for rules that name users or bar the requester from approving.
func (a *Authorizer) Authorize(ctx context.Context, action policy.Action) error {
	action.User = normalizeID(action.User)
	digest, err := authflow.ComputeDigest(action)
	if err != nil {
		return err
	}
	return authflow.Run(ctx, &authorization{Authorizer: a, action: action, digest: digest, id: cmp.Or(action.Turn, "action/"+approval.NewCode()+"/"+digest[:16])})
}

// normalizeID returns an id from outside Slack in lower case, as a policy stores it.
func normalizeID(id string) string {
	if id = strings.TrimSpace(id); strings.ContainsAny(id, "@:") {
		return strings.ToLower(id)
	}
	return id
}

// redactAction returns a copy of action that shares no memory with it and has no secrets.
func (a *Authorizer) redactAction(action policy.Action) (redacted policy.Action, err error) {
	data, err := json.Marshal(action)
	if err != nil {
		return redacted, err
	}
	data, _ = a.firewall.RedactJSON(data)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&redacted)
	return redacted, err
}
