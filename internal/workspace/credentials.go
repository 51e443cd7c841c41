package workspace

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// An indexEntry is one line of the input of `git update-index --index-info`. The mode "0" removes the path.
type indexEntry struct{ mode, object, path string }

func isCredentialPath(path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), policy.IsCredentialName)
}

// listUntrackedCredentials returns the credential files that tree has and the HEAD of the clone of source lacks.
func (w *Workspace) listUntrackedCredentials(ctx context.Context, source Source, tree string) (entries []indexEntry, err error) {
	head, err := w.openClone(source).resolveCommit(ctx, "HEAD")
	if err != nil {
		return nil, err
	}
	output, err := w.openStoreWithObjects(source).runGit(ctx, "diff-tree", "-r", "-z", "--diff-filter=A", cmp.Or(head, emptyTrees[w.ObjectFormat]), tree)
	for record := range slices.Chunk(splitNUL(output), 2) { // ":OLD_MODE MODE OLD_OBJECT OBJECT STATUS", then the path
		if fields := strings.Fields(record[0]); isCredentialPath(record[1]) {
			entries = append(entries, indexEntry{fields[1], fields[3], record[1]})
		}
	}
	return entries, err
}

// removeCredentials returns tree without its untracked credential files, which a command could read from a commit.
func (w *Workspace) removeCredentials(ctx context.Context, source Source, tree string) (string, error) {
	entries, err := w.listUntrackedCredentials(ctx, source, tree)
	if err != nil {
		return "", err
	}
	for i := range entries {
		entries[i].mode = "0"
	}
	return w.editTree(ctx, tree, entries)
}

// keepCredentials returns tree with the untracked credential files of w.Last, which no Backup has.
func (w *Workspace) keepCredentials(ctx context.Context, tree string) (string, error) {
	entries, err := w.listUntrackedCredentials(ctx, w.Sources[0], w.Last.Tree)
	if err != nil {
		return "", err
	}
	return w.editTree(ctx, tree, entries)
}

func (w *Workspace) editTree(ctx context.Context, tree string, entries []indexEntry) (string, error) {
	if len(entries) == 0 {
		return tree, nil
	}
	var input strings.Builder
	for _, e := range entries {
		input.WriteString(e.mode + " " + e.object + "\t" + e.path + "\x00")
	}
	g := w.openBackupFiles("")
	if _, err := g.runGit(ctx, "read-tree", tree); err != nil {
		return "", err
	}
	return g.withInput(input.String()).runGitSequence(ctx, []string{"update-index", "-z", "--index-info"}, []string{"write-tree"})
}
