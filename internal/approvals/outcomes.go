package approvals

import (
	"slices"
	"sync"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/txn"
)

// unreportedActions holds, by turn, the allowed actions that have no outcome in the journal yet.
type unreportedActions struct {
	mu     sync.Mutex
	byTurn map[string][]txn.Entry // the entry to write if the turn ends first
}

func (r *Request) newOutcomeEntry(outcome string) txn.Entry {
	return txn.NewEntry(audit.Tool, r.Address, audit.Data{Name: r.Action.Tool, Outcome: outcome, Digest: r.Digest})
}

// expectOutcome makes sure that an allowed action gets an outcome entry. Outside a running turn that is "unknown", at once.
func (s *Service) expectOutcome(r *Request) {
	entry, turn := r.newOutcomeEntry(audit.OutcomeUnknown), r.getActiveTurn()
	s.unreported.mu.Lock()
	isRunning := turn != nil && turn.Context().Err() == nil
	if isRunning {
		if s.unreported.byTurn == nil {
			s.unreported.byTurn = map[string][]txn.Entry{}
		}
		s.unreported.byTurn[r.Address.Turn] = append(s.unreported.byTurn[r.Address.Turn], entry)
	}
	s.unreported.mu.Unlock()
	if !isRunning {
		s.Txn.Journal.AppendAsync(entry)
	}
}

// markReported cancels one expectation of an outcome for digest.
func (s *Service) markReported(turn, digest string) {
	s.unreported.mu.Lock()
	defer s.unreported.mu.Unlock()
	entries := s.unreported.byTurn[turn]
	if i := slices.IndexFunc(entries, func(e txn.Entry) bool { return e.Data.Digest == digest }); i >= 0 {
		s.unreported.byTurn[turn] = slices.Delete(entries, i, i+1)
	}
}

// RecordUnknownOutcomes journals the outcome "unknown" for each allowed action
// of turn that has none. Call it after the turn's context has ended.
func (s *Service) RecordUnknownOutcomes(turn string) {
	s.unreported.mu.Lock()
	entries := s.unreported.byTurn[turn]
	delete(s.unreported.byTurn, turn)
	s.unreported.mu.Unlock()
	if len(entries) > 0 {
		s.Txn.Journal.AppendAsync(entries...)
	}
}

// GetRunningTool returns the tool of turn's last allowed action that has no outcome yet, or "".
func (s *Service) GetRunningTool(turn string) string {
	s.unreported.mu.Lock()
	defer s.unreported.mu.Unlock()
	if entries := s.unreported.byTurn[turn]; len(entries) > 0 {
		return entries[len(entries)-1].Data.Name
	}
	return ""
}
