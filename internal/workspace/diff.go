package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// MaxDiffBytes is the size limit of a diff.
const MaxDiffBytes = 16 << 20

var errDiffTooLarge = fmt.Errorf("the diff exceeds %d MiB; read it in the workspace", MaxDiffBytes>>20)

// A FileChange counts the lines that changed in one file. Both counts are zero for a binary file.
type FileChange struct {
	Path           string
	Added, Removed int
}

func (w *Workspace) listChanges(ctx context.Context, from, to string) (changes []FileChange, err error) {
	if from == to {
		return nil, nil
	}
	output, err := w.openStore().runGit(ctx, "diff-tree", "-r", "--numstat", "-z", from, to)
	return parseNumstat(output), err
}

// parseNumstat parses the output of a Git diff command with --numstat and -z.
func parseNumstat(output string) (changes []FileChange) {
	for _, line := range splitNUL(output) {
		fields := strings.SplitN(line, "\t", 3)
		change := FileChange{Path: fields[len(fields)-1]}
		change.Added, _ = strconv.Atoi(fields[0])   // "-" for a binary file
		change.Removed, _ = strconv.Atoi(fields[1]) // likewise
		changes = append(changes, change)
	}
	return changes
}

// A Diff is a change between two snapshots.
type Diff struct {
	Files []FileChange
	// Text is a unified diff of Files, except those in Omitted, whose names suggest credentials.
	Text    string
	Omitted []string
}

// Diff returns the change that the turn with turnID made in r, even if it was rolled back, or, if turnID is
// empty, the thread's whole change until now. For the branch of a Backup as turnID, it returns what that
// rollback reverted. It needs no lock, so it works while a turn runs.
func (m *Manager) Diff(ctx context.Context, r Record, turnID string) (d Diff, err error) {
	w, from, to := &Workspace{manager: m, Record: r}, r.BaseTree, r.Last.Tree
	if !isDir(w.getStoreDir()) { // it was pruned, so the project has its trees
		if err := w.initStore(); err != nil {
			return d, err
		}
	}
	switch backup := r.findBackup(turnID); {
	case backup != nil:
		from, to = backup.BeforeTree, backup.AfterTree
	case turnID != "":
		turns := filterChangedRuns(r.Turns, turnID)
		if len(turns) == 0 {
			turns = filterChangedRuns(r.RolledBack, turnID)
			turns = turns[max(0, len(turns)-1):]
		}
		if len(turns) == 0 {
			return d, ErrNoTurn
		}
		from, to = turns[0].Before.Tree, turns[len(turns)-1].After.Tree
	case r.State == StateActive && isDir(w.Path) && (!r.InPlace || !r.GetLastTurn().HasEnded()):
		index := w.getIndexPath() + "-" + rand.Text()
		defer os.Remove(index)
		if err = copyIndex(w.getIndexPath(), index); err == nil {
			to, _, err = w.writeWorkTree(ctx, index, "")
		}
	}
	if err == nil {
		d.Files, err = w.listChanges(ctx, from, to)
	}
	if err != nil || len(d.Files) == 0 {
		return d, err
	}
	for _, file := range d.Files {
		if isCredentialPath(file.Path) {
			d.Omitted = append(d.Omitted, file.Path)
		}
	}
	g, output := w.openStore(), new(limitedBuffer)
	g.Stdout = output
	_, err = g.runGit(ctx, slices.Concat([]string{"diff-tree", "-r", "-p", "--find-renames", from, to, "--"}, splitNUL(joinLines(":(exclude,literal)", d.Omitted, "\x00")))...)
	d.Text = output.text.String()
	return d, cmp.Or(output.err, err)
}

// A limitedBuffer fails beyond MaxDiffBytes.
type limitedBuffer struct {
	text strings.Builder
	err  error
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > MaxDiffBytes {
		b.err = errDiffTooLarge
		return 0, b.err
	}
	return b.text.Write(p)
}
