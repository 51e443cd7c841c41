package acpchan

import (
	"context"
	"errors"
	"fmt"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/transport"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/broker"
)

// A Report describes the agent that [Check] started.
type Report struct {
	// Name is the agent name that the home would be bound to.
	Name string `json:"name"`
	// Version is the version that the agent reports, or "".
	Version string `json:"version,omitempty"`
	// SetToAsk is true if Postern has a profile that makes this agent request permission.
	SetToAsk bool `json:"setToAsk"`
	// Restores is true if the agent can resume or load a session after a restart.
	Restores bool `json:"restores"`
	// Images is true if the agent accepts images in a prompt.
	Images bool `json:"images"`
	// Warnings lists non-fatal problems, each with its remediation. It is nil if there are none.
	Warnings []string `json:"warnings,omitempty"`
}

// Check starts the agent as b would, opens a session, and stops the agent. It sends no prompt and does not call
// Slack; b need not be running. It returns the errors of [Agent.Start], or an error if the agent requires a
// sign-in or cannot create a session.
func Check(ctx context.Context, b *postern.Bridge, cfg Config) (Report, error) {
	cfg.NoTools = true
	a := New(cfg)
	profile, err := a.Start(ctx, b)
	if err != nil {
		return Report{}, err
	}
	defer a.Close()
	p := a.process
	r := Report{Name: profile.Name, Version: p.Info.Version, SetToAsk: a.profile.Name != "", Restores: a.canRestore.Load(), Images: p.Capabilities.Prompt.Image}
	ctx, cancel := context.WithTimeoutCause(ctx, setupTimeout, errSetupTimeout)
	defer cancel()
	_, err = sendRequest[sessionResponse](ctx, p, acp.AgentMethodSessionNew, object{"cwd": a.cfg.Dir, "mcpServers": []object{}})
	if transport.NeedsSignIn(err) {
		return r, errors.New("the agent needs a sign-in; " + p.describeManualSignIn() + a.formatSandboxHint())
	} else if err != nil {
		return r, fmt.Errorf("the agent opens no session: %w", err)
	}
	if !r.SetToAsk {
		r.Warnings = append(r.Warnings, "the policy holds only where the agent asks, and Postern cannot set this one to; "+a.profile.Remediation)
	}
	if a.sandbox.enabled && !a.confinesCommands() {
		r.Warnings = append(r.Warnings, "the agent's process is confined, but Postern does not know its shell, so rules with \"sandboxed\" approve none of its commands; approve them with \"command\"")
	}
	if ids := admin.Of(b).Rules.Current().Policy.ListUnappliedReadRules(); len(ids) > 0 && broker.KnownAgents[a.profile.Name].ReadsWithCommands {
		r.Warnings = append(r.Warnings, fmt.Sprintf(`the agent reads files with commands, so the rules %q, which restrict Read, do not apply to it; name their files with "pathPrefix" or "fileName" in place of conditions on arguments`, ids))
	}
	if output := p.NonProtocolOutput(); output != "" {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the agent writes %q on standard output; that should go to standard error", output))
	}
	return r, nil
}
