package executor

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
)

// maxInspectedItems bounds the items that ListProblems reads.
const maxInspectedItems = 1000

// ListProblems describes why messages wait for an agent, if any do.
func (e *Executor) ListProblems(tx *sqlstore.Tx) []string {
	isSilent := map[string]bool{} // the attempts of this process in which the agent has done nothing yet
	for _, r := range e.ListRuns() {
		isSilent[r.ID()] = !r.HasReplied() && !r.IsWaiting() && !r.mayHaveSideEffects.Load()
	}
	waitingCount, reason := 0, ""
	for _, item := range tx.Queue(state.InboxQueue).List(maxInspectedItems) {
		if (item.State == outbox.Pending || isSilent[item.Key]) && strings.HasPrefix(item.Reason, ErrUnavailable.Error()) {
			waitingCount, reason = waitingCount+1, item.Reason
		}
	}
	if waitingCount == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d message(s) wait, since %s; see: postern doctor --target agent", waitingCount, reason)}
}
