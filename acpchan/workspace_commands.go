package acpchan

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/workspace"
)

// maxInlineDiffBytes is the longest diff that is posted as a message and not as a file.
const maxInlineDiffBytes = 2800

// resumeCommands holds, by profile name, the command that continues a session in a terminal.
var resumeCommands = map[string][]any{"opencode": {"opencode", "--session"}, "claude": {"claude", "--resume"}, "gemini": {"gemini", "--resume"}, "codex": {"codex", "resume"}}

// loadRecord returns a thread's record without waiting for its turn.
func loadRecord(ctx context.Context, t *postern.Thread) (sessionRecord, error) {
	text, err := t.Recall(ctx, recordKey)
	if err != nil {
		return sessionRecord{}, err
	}
	return decodeRecord(text)
}

// showDiff posts the thread's whole change. With the arguments of a turn's button, it posts that turn's,
// and with those of a rollback's notice, what was rolled back.
func (a *Agent) showDiff(ctx context.Context, c postern.Call) (string, error) {
	record, err := loadRecord(ctx, c.Thread)
	if err != nil {
		return "", err
	}
	id, turnID, _ := strings.Cut(c.Args, " ")
	if spec, _ := a.findWorkspace(c.Thread, record); id == "" && spec.Project == "" {
		return "This thread's directory is not in a Git repository, so it has no diff.", nil
	} else if id == "" {
		id = spec.ID()
	} else if turnID == "" {
		return "", errors.New("it takes no argument")
	}
	conversation, err := state.View(ctx, admin.Of(a.bridge).Txn.DB, func(tx *sqlstore.Tx) state.Address {
		return state.FindPlaceholderAddress(tx, state.Address{Channel: c.Channel, Root: c.Root})
	})
	if err != nil {
		return "", err
	}
	r, err := a.sandbox.workspaces.Find(id)
	if errors.Is(err, workspace.ErrNotFound) && c.Args == "" && record.Workspace != id {
		return "This thread has changed no files.", nil
	} else if err == nil && !r.BelongsTo(conversation.Partition()) {
		err = workspace.ErrNotFound
	}
	if err != nil {
		return "", err
	}
	diff, err := a.sandbox.workspaces.Diff(ctx, r, turnID)
	if err != nil {
		return "", err
	} else if len(diff.Files) == 0 {
		return "This thread has changed no files.", nil
	}
	heading := escapeMarkdown(a.summarizeText(formatChanges(diff.Files), 1000))
	if diff.Omitted != nil {
		heading += "\nNot shown, since they may hold credentials: " + escapeMarkdown(a.summarizeText(strings.Join(diff.Omitted, ", "), 500))
	}
	text, _ := a.bridge.Firewall().Redact(strings.ToValidUTF8(diff.Text, "\uFFFD"))
	message := postern.Message{Text: heading}
	if len(text) > maxInlineDiffBytes || strings.Contains(text, "```") {
		message.Uploads = []postern.Upload{{Name: "changes.diff", Data: []byte(text)}}
	} else if text != "" {
		message.Text += "\n```diff\n" + text + "```"
	}
	_, err = c.Send(ctx, message)
	return "", err
}

func undoTurn(ctx context.Context, s *session, c postern.Call) (string, error) {
	const nothingToUndo = "There is no turn to undo."
	if c.Args != "" {
		return "", errors.New("it takes no argument, and reverts one turn each time")
	} else if spec, _ := s.agent.findWorkspace(c.Thread, s.record); spec.InPlace {
		return "", workspace.ErrInPlace
	} else if _, err := s.agent.sandbox.workspaces.Find(spec.ID()); errors.Is(err, workspace.ErrNotFound) {
		return nothingToUndo, nil
	} else if _, err := s.openWorkspace(ctx, c.Thread); err != nil {
		return "", err
	}
	var backupBranch string
	changes, err := s.clone.Undo(ctx, func(tree, branch string) error {
		backupBranch = branch
		return s.agent.recordSnapshot(ctx, c.Thread, "", audit.Data{Name: s.clone.Path, Outcome: "undone", Digest: tree})
	})
	if errors.Is(err, workspace.ErrNoTurn) {
		return nothingToUndo, nil
	} else if err != nil {
		return "", err
	}
	response := "The files and commits are back to before the last turn that changed them. What was pushed stays pushed."
	if backupBranch != "" {
		response += " Later manual edits are reverted too, and kept on the clone's branch `" + backupBranch + "`."
	}
	if len(changes) > 0 {
		response += "\n" + formatChanges(changes)
	}
	s.record.WorkspaceNote = "A person has undone work of yours, so read files again before you rely on them. " + response
	return response, s.saveRecord(ctx, c.Thread)
}

// describeSession returns the thread's directory, and the command that continues its session there.
func (a *Agent) describeSession(ctx context.Context, c postern.Call) (string, error) {
	record, err := loadRecord(ctx, c.Thread)
	if err != nil {
		return "", err
	}
	dir, kind := a.resolveWorkingDir(c.Channel, record), "which other threads share"
	if spec, subdir := a.findWorkspace(c.Thread, record); !spec.InPlace {
		r, err := a.sandbox.workspaces.Find(spec.ID())
		if errors.Is(err, workspace.ErrNotFound) {
			return "This thread has no workspace on this host. Its next message creates one.", nil
		} else if err != nil {
			return "", err
		} else if r.State == workspace.StatePruned {
			return "This thread's workspace was removed while it was idle. Its next message restores it.", nil
		}
		dir, kind = filepath.Join(r.Path, subdir), "a private clone of "+r.Project
	}
	command := formatCommandLine([]any{"cd", dir})
	if resume := resumeCommands[a.profile.Name]; resume != nil && record.HasPrompted && record.Dir == dir {
		command += " && " + formatCommandLine(append(resume[:len(resume):len(resume)], record.ID))
	}
	return fmt.Sprintf("This thread works in %s, %s. To continue in a terminal on Postern's host:\n%s", dir, kind, command), nil
}
