package admin

import (
	"context"
	"fmt"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// ListHosts returns, by name, the homes that have run on the shared database.
func (s *Service) ListHosts(ctx context.Context) ([]state.Host, error) {
	return cluster.ListHosts(ctx, s.Txn.DB, s.HomeDir)
}

// ListHostProblems describes, each with its remediation, the running hosts whose
// rules differ from this one's, and the hosts that lost part of a journal.
func (s *Service) ListHostProblems(ctx context.Context) (problems []string, err error) {
	hosts, err := s.ListHosts(ctx)
	for _, host := range hosts {
		if host.Running && !host.IsLocal && host.AccessDigest != s.Rules.Current().SemanticDigest() {
			problems = append(problems, fmt.Sprintf("the %s of %s differs from this host's, so who is admitted depends on which host receives the message; give every host the same file", home.Access, host.Name))
		}
		if len(host.Lost) > 0 {
			problems = append(problems, fmt.Sprintf("the journal of %s lost line %d, so it was truncated or replaced; find out why, then run: postern store forget %q", host.Name, host.Lost[0].Line, host.Name))
		}
	}
	return problems, err
}

// ForgetHost removes a host's record, and journals the checkpoints that it held. A running host creates a new record.
func (s *Service) ForgetHost(ctx context.Context, name, operator string) error {
	if operator == "" {
		return errNoOperator
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		record, found := state.Hosts.Get(u.Tx, name)
		if !found {
			return fmt.Errorf("there is no host %q; see: postern store hosts", name)
		}
		for _, checkpoint := range append(record.Host.Lost, record.Host.Checkpoint) {
			u.Record(newConfigEntry(operator, audit.Data{Name: "host " + name, Outcome: "forgotten", Reason: checkpoint.Note}))
		}
		state.Hosts.Delete(u.Tx, name)
		return nil
	})
}

// CountStaleSockets returns how many sockets of dead or frozen processes Slack may still count as open.
func (s *Service) CountStaleSockets(ctx context.Context) (int, error) {
	return state.View(ctx, s.Txn.DB, cluster.CountStaleSockets)
}
