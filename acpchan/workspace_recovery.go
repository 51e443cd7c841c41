package acpchan

import (
	"context"
	"fmt"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/threadtools"
)

// findRun returns the active run that ctx derives from, or nil.
func (a *Agent) findRun(ctx context.Context) *executor.Run {
	if thread := admin.Of(a.bridge).Executor.ThreadFromContext(ctx); thread != nil {
		return thread.ActiveRun()
	}
	return nil
}

func (a *Agent) asksFirst() bool { return a.profile.AsksFirst || a.cfg.AsksFirst }

// isRerunnable reports whether the turn of ctx runs again by itself if it is interrupted now.
func (a *Agent) isRerunnable(ctx context.Context) bool {
	run := a.findRun(ctx)
	return run != nil && a.asksFirst() && !run.HasSideEffects()
}

// beginPreparation is [executor.Run.BeginPreparation] if t has a clone. Other threads are ready too soon to need it.
func (s *session) beginPreparation(ctx context.Context, t *postern.Thread) (end func() error) {
	if spec, _ := s.agent.findWorkspace(t, s.record); !spec.InPlace {
		if run := s.agent.findRun(ctx); run != nil {
			return run.BeginPreparation()
		}
	}
	return func() error { return nil }
}

// addWorkspaceNote adds note to the next prompt, once.
func (s *session) addWorkspaceNote(note string) {
	if !strings.Contains(s.record.WorkspaceNote, note) {
		s.record.WorkspaceNote = strings.TrimSpace(s.record.WorkspaceNote + "\n" + note)
	}
}

// rollBackInterruptedTurn reverts the clone's last turn if that was interrupted, may run again, and had no effect
// outside the clone. It does so for another message's turn too, since message's changes would prevent it later.
func (s *session) rollBackInterruptedTurn(ctx context.Context, message *postern.Turn) error {
	w, last, run := s.clone, s.clone.GetLastTurn(), s.agent.findRun(ctx)
	if last.ID == "" || last.ID == message.ID && !message.IsRetry || run == nil || !s.agent.asksFirst() {
		return nil
	}
	status, err := run.GetTurnStatus(ctx, last.ID)
	if err != nil {
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
	} else if !status.IsRerunnable || last.HasEnded() && !status.WasInterrupted {
		return nil
	}
	// The notices are stored first, so that no crash leaves a rollback unreported.
	_, err = w.RollBack(ctx, func(tree, backupBranch string) error {
		err := s.agent.recordSnapshot(ctx, message.Thread, last.ID, audit.Data{Name: w.Path, Outcome: "rolled back", Digest: tree})
		if err != nil || backupBranch == "" {
			return err
		}
		s.addWorkspaceNote("The files and commits of an interrupted turn were rolled back, so read files again before you rely on them.")
		if err := s.saveRecord(ctx, message.Thread); err != nil {
			return err
		}
		return message.Notify(ctx, fmt.Sprintf("Everything that changed in this thread's clone since the interrupted turn began is rolled back, including any manual edits, "+
			"so that the turn can run again from the start. The files and commits are kept on the clone's branch `%s`; `!diff %s %[1]s` shows the changes.", backupBranch, w.ID))
	})
	if err != nil {
		return explainWorkspaceError(ctx, "the interrupted turn cannot be rolled back", err)
	}
	return nil
}

// reportEarlierRuns returns what the agent must be told about the changes of earlier runs on message, or "".
// If some were not reverted, it tells the thread too.
func (s *session) reportEarlierRuns(ctx context.Context, message *postern.Turn) (note string, err error) {
	if !message.IsRetry {
		return "", nil
	}
	changes, hasChanges, err := s.clone.ListKeptChanges(ctx, message.ID)
	switch {
	case err != nil:
		return "", err
	case hasChanges:
		summary := "only commits or branches"
		if len(changes) > 0 {
			summary = s.agent.summarizeText(formatChanges(changes), 1000)
		}
		_ = message.Notify(ctx, "The changes of an earlier run on that message are still in the workspace ("+summary+"). The agent is told to continue from them.") // the turn does not depend on it
		return "The changes of an earlier run on this message are still in the clone: " + threadtools.FormatJSON(summary) +
			". Check the files and `git log` first, and do only what is missing.", nil
	case s.clone.WasRolledBack(message.ID):
		return "The files and commits of the earlier run on this message were rolled back, so do that work again.", nil
	}
	return "", nil
}
