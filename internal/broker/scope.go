package broker

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// maxHosts bounds the hosts, and so the cards, of one Scope.
const maxHosts = 64

// ScopeOptions tie commands to a turn. All but Roots, Clone and Address are required.
type ScopeOptions struct {
	// Context kills the commands when it ends.
	Context context.Context
	// Workspace is the directory that the commands can write, and Roots lists further ones.
	Workspace string
	Roots     []string
	// Clone is set if Workspace is the root of a private clone.
	Clone *Clone
	// Address is the conversation, for the policy and the journal.
	Address state.Address
	// Authorize decides on connections, and on commands that no action announced.
	Authorize func(context.Context, policy.Action) error
	// Notify tells the thread about a failure.
	Notify func(text string)
}

// A Scope runs the commands of one turn.
type Scope struct {
	ScopeOptions
	broker *Broker

	mu       sync.Mutex
	hosts    map[string]*hostDecision
	reported map[string]bool
}

// A hostDecision is the result of one Network action, which holds for the rest of the turn.
type hostDecision struct {
	done chan struct{}
	err  error
}

// NewScope returns a Scope, or nil if b is nil.
func (b *Broker) NewScope(opts ScopeOptions) *Scope {
	if b == nil {
		return nil
	}
	if opts.Clone != nil {
		b.clones.Store(opts.Workspace, opts.Clone)
	}
	return &Scope{ScopeOptions: opts, broker: b, hosts: map[string]*hostDecision{}, reported: map[string]bool{}}
}

// SetLevel returns action with Sandboxed and Elevated set, if it is a complete shell command.
// Call it only for a command that will reach the broker. A nil Scope changes nothing.
func (s *Scope) SetLevel(action policy.Action) policy.Action {
	if line, _ := action.Args["command"].(string); s != nil && action.Tool == policy.ToolBash && !action.Partial && line != "" {
		action = s.Clone.Annotate(action)
		action.Sandboxed = true
		action.Elevated = s.broker.approvals != nil && s.broker.approvals.RequestsElevation(s.Address, action)
	}
	return action
}

// reportOnce writes text to a command's stderr, and tells the thread the first time for key.
func (s *Scope) reportOnce(stderr io.Writer, key, text string) {
	fmt.Fprintln(stderr, "postern:", text)
	s.mu.Lock()
	isFirst := !s.reported[key]
	s.reported[key] = true
	s.mu.Unlock()
	if isFirst && s.Context.Err() == nil {
		s.Notify(text)
	}
}

func (s *Scope) newProxy() *sandbox.Proxy {
	proxy := s.broker.proxy
	proxy.Authorize = func(ctx context.Context, host string, port int) error {
		return s.authorizeHost(ctx, host, port, false)
	}
	proxy.AuthorizePrivate = func(ctx context.Context, address netip.Addr, port int) error {
		return s.authorizeHost(ctx, address.String(), port, true)
	}
	return &proxy
}

// authorizeHost waits for the turn's one decision on host and port. The request outlives ctx, so
// that a client that times out and retries finds the same card.
func (s *Scope) authorizeHost(ctx context.Context, host string, port int, isPrivate bool) error {
	action := policy.Action{Tool: policy.ToolNetwork, Args: map[string]any{"host": host, "port": port}}
	// The policy knows the common private ranges, so those need no second decision.
	if address, _ := netip.ParseAddr(host); isPrivate && address.IsGlobalUnicast() && !address.IsPrivate() {
		action.Args["private"] = true
	}
	key := fmt.Sprint(action.Args)
	s.mu.Lock()
	decision := s.hosts[key]
	if decision == nil && len(s.hosts) < maxHosts {
		decision = &hostDecision{done: make(chan struct{})}
		s.hosts[key] = decision
		s.broker.tasks.Go(func() {
			defer close(decision.done)
			decision.err = s.Authorize(s.Context, action)
		})
	}
	s.mu.Unlock()
	if decision == nil {
		s.reportOnce(io.Discard, "hosts", fmt.Sprintf("Commands have asked for more than %d hosts in this turn, so further ones are denied.", maxHosts))
		return fmt.Errorf("more than %d hosts", maxHosts)
	}
	select {
	case <-decision.done:
		return decision.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Contains reports whether dir, which has no symbolic links, is in s's workspace.
func (s *Scope) Contains(dir string) bool { return secretfiles.IsWithin(dir, resolvePath(s.Workspace)) }
