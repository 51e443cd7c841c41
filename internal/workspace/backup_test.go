package workspace_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/workspace"
)

// rollBackScript runs script in a turn that does not end, rolls that back, and returns the branch of the backup.
func (f *fixture) rollBackScript(w *workspace.Workspace, script string) (branch string) {
	f.t.Helper()
	require.NoError(f.t, w.BeginTurn(f.ctx, "interrupted"))
	f.runShell(w.Path, script)
	_, err := w.RollBack(f.ctx, func(_, backupBranch string) error { branch = backupBranch; return nil })
	require.NoError(f.t, err)
	return branch
}

func TestABackupSurvivesRollbacksUndoAndPrune(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "first", "echo first >> a.txt; git commit -qam Earlier")
	assert.Empty(t, f.rollBackScript(w, "git status"))
	branch := f.rollBackScript(w, `git switch -qc side; git commit -q --allow-empty -m Side; git switch -q -
		echo mine > operator.txt; git add -A; git commit -qm Operator; printf 'a\0b' > binary`)
	later := f.rollBackScript(w, "echo later > later.txt")
	assertKept := func() {
		t.Helper()
		assert.Equal(t, "Earlier\nFirst\nOperator\nSide\na0b\nlater", f.runShell(w.Path, "git fsck --no-dangling --no-progress; git status --short; git log --format=%s "+
			branch+"^@ | sort; git show "+branch+`:binary | tr '\0' 0; echo; git show `+later+":later.txt"))
		diff, err := f.Diff(f.ctx, w.Record, branch)
		require.NoError(t, err)
		assert.Equal(t, []workspace.FileChange{{Path: "binary"}, {Path: "operator.txt", Added: 1}}, diff.Files)
	}
	assertKept()
	w.Close()
	require.Len(t, f.pruneAll(), 1)
	f.runShell(f.spec.Project, "git gc -q --prune=now")
	w = f.openWorkspace()
	assertKept()
	_, err := w.Undo(f.ctx, acceptRevert)
	require.NoError(t, err)
	assertKept()
	isRemoved, err := w.RemoveIfUnchanged(f.ctx)
	require.NoError(t, err)
	assert.False(t, isRemoved)
}

func TestABackupKeepsTheCommitsOfASubmodule(t *testing.T) {
	f := newFixture(t, commitFiles+`; git submodule -q add -b main "$PWD/../origin.git" lib/sub; git commit -qm Submodule`)
	w := f.openWorkspace()
	branch := f.rollBackScript(w, "cd lib/sub; git commit -q --allow-empty -m Operator")
	assert.Equal(t, "First\nOperator\na", f.runShell(w.Path, "cd lib/sub; git log --format=%s; git log -1 --format=%s "+branch+"^; git show "+branch+":a.txt"))
}

func TestARollbackKeepsUntrackedCredentialsInTheCloneAndOutOfTheBackup(t *testing.T) {
	f := newFixture(t, commitFiles+`; echo tracked > test.key; git add -f test.key; git commit -qm Key; git submodule -q add -b main "$PWD/../origin.git" sub; git commit -qm Submodule`)
	w := f.openWorkspace()
	f.runTurn(w, "first", "echo old > old.key")
	branch := f.rollBackScript(w, "echo changed > test.key; echo new > new.key; echo nested > sub/nested.key; echo b > b.txt")
	assert.Equal(t, "old\nnew\nnested\ntracked", f.runShell(w.Path, "cat old.key new.key sub/nested.key test.key; test ! -e b.txt"))
	assert.Equal(t, "test.key\nchanged\nb", f.runShell(w.Path, "{ git ls-tree -r --name-only "+branch+"; git -C sub ls-tree -r --name-only "+branch+
		"; } | grep key; git show "+branch+":test.key "+branch+":b.txt"))
}
