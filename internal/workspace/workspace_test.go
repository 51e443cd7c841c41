package workspace_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/internal/workspace"
)

const (
	addSubmodule = `git init -q -b main ../lib; (cd ../lib; echo l > l.txt; git add -A; git commit -qm Lib); git submodule -q add "$PWD/../lib" deps/lib; git commit -qm Submodule`
	// doWork leaves a stash, a commit on another branch, and staged, unstaged and untracked changes.
	doWork = `echo stashed > a.txt; git stash -q; git checkout -qb topic; echo c > c.txt; git add c.txt; git commit -qm Second
		echo staged > a.txt; git add a.txt; echo unstaged >> a.txt; rm -r src; echo file > src; echo new > 'new file'`
)

func TestACloneIsPrivateAndHasTheProjectsRemotes(t *testing.T) {
	f := newFixture(t, commitFiles+`; git config core.sshCommand program; git tag -am Tag v1; echo uncommitted > a.txt`)
	first := f.openWorkspace()
	f.spec.Agent = "other"
	second := f.openWorkspace()
	assert.Equal(t, workspace.OriginCreated, first.Origin)
	assert.Equal(t, "a\n"+first.GetBranch()+"\nv1", f.runShell(first.Path, `cat a.txt; git branch --show-current; git status --short; git describe; git config core.sshCommand || :`))

	f.runShell(first.Path, `echo b > a.txt; git commit -qam Change; git push -q origin HEAD`)
	assert.Equal(t, "Change", f.runShell(f.spec.Project, `git -C ../origin.git log -1 --format=%s `+first.GetBranch()))
	assert.Equal(t, "a\nFirst", f.runShell(second.Path, `cat a.txt; git log --all --format=%s`))
	assert.Equal(t, "uncommitted\nmain", f.runShell(f.spec.Project, `cat a.txt; git branch --format='%(refname:short)'`))
	records, err := f.List()
	require.NoError(t, err)
	assert.Len(t, records, 2)
}

func TestBorrowedCommitsSurviveTheProjectsGarbageCollection(t *testing.T) {
	f := newFixture(t, commitFiles+`; git checkout -qb old; git commit -q --allow-empty -m Old; git checkout -q main; git commit -q --allow-empty -m Second`)
	w := f.openWorkspace()
	f.runShell(f.spec.Project, `git branch -qD old; git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now`)
	assert.Equal(t, "Second\nOld", f.runShell(w.Path, `git fsck --no-dangling; git log -1 --format=%s; git log -1 --format=%s old`))
}

// Each kind of project goes through a turn, an undo, a prune and a deletion.
func TestWorkSurvivesInEveryKindOfProject(t *testing.T) {
	for name, c := range map[string]struct{ project, subdir, work string }{
		"plain":     {project: commitFiles, work: doWork},
		"empty":     {project: ":", work: `echo a > a.txt; git add -A; git commit -qm First; echo b > b.txt`},
		"unborn":    {project: ":", work: `echo a > a.txt`},
		"sha256":    {project: `rm -rf .git; git init -q -b main --object-format=sha256; export GIT_DEFAULT_HASH=sha256; ` + commitFiles, work: doWork},
		"submodule": {project: commitFiles + "; " + addSubmodule, work: `cd deps/lib; echo m > l.txt; git commit -qam Change; echo n > n.txt`},
		"worktree":  {project: commitFiles + `; git worktree add -q linked`, subdir: "linked", work: doWork},
		"shallow":   {project: commitFiles + `; git commit -q --allow-empty -m Second; git clone -q --depth 1 "file://$PWD" shallow`, subdir: "shallow", work: doWork},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.project)
			f.spec.Project = filepath.Join(f.spec.Project, c.subdir)
			w := f.openWorkspace()
			before := f.describeState(w.Path)
			assert.Empty(t, f.runShell(w.Path, "git status --porcelain"))
			assert.Empty(t, f.runTurn(w, "read", "git status"))
			assert.NotEmpty(t, f.runTurn(w, "work", c.work))
			after := f.describeState(w.Path)
			w.Close()

			require.Len(t, f.pruneAll(), 1)
			assert.NoDirExists(t, w.Path)
			f.runShell(f.spec.Project, `git gc -q --prune=now; git fsck --no-dangling`)
			w = f.openWorkspace()
			assert.Equal(t, workspace.OriginRestored, w.Origin)
			assert.Equal(t, after, f.describeState(w.Path))
			w.Close()

			for _, deleted := range []string{f.Home.GetWorkspaceRoot(), filepath.Join(w.Path, ".git")} {
				require.NoError(t, os.RemoveAll(deleted))
				w = f.openWorkspace()
				assert.Equal(t, workspace.OriginRecovered, w.Origin)
				assert.Equal(t, after, f.describeState(w.Path))
				w.Close()
			}

			w = f.openWorkspace()
			_, err := w.Undo(f.ctx, acceptRevert)
			require.NoError(t, err)
			assert.Equal(t, before, f.describeState(w.Path))
			_, err = w.Undo(f.ctx, acceptRevert)
			assert.ErrorIs(t, err, workspace.ErrNoTurn)
		})
	}
}

func TestPruneSavesOnlyWorkThatIsNotPushed(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "1", `echo b > a.txt; git commit -qam Pushed; git push -q origin HEAD`)
	assert.Empty(t, f.pruneAll(), "it is open")
	w.Close()
	assert.Empty(t, f.pruneAll()[0].SavedRef)
	assert.Empty(t, f.pruneAll())

	w = f.openWorkspace()
	w.Close()
	f.runShell(w.Path, `git checkout -qb side; git commit -q --allow-empty -m Side; git checkout -q -; echo by-hand > a.txt`)
	saved := f.pruneAll()[0].SavedRef
	assert.Equal(t, "by-hand", f.runShell(f.spec.Project, "git show "+saved+":a.txt"))
	assert.Contains(t, f.runShell(f.spec.Project, "git log --format=%s "+saved), "Side")

	r, err := f.Find(w.ID)
	require.NoError(t, err)
	diff, err := f.Diff(f.ctx, r, "")
	require.NoError(t, err)
	assert.Contains(t, diff.Text, "-a\n+by-hand\n")
}

func TestPruneKeepsACloneWhoseNestedRepositoryHasUnpushedCommits(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "1", `git clone -q --bare . ../remote.git; git clone -q ../remote.git nested; git init -q empty
		git -C nested -c user.name=Tester -c user.email=tester@example.com commit -q --allow-empty -m Unpushed`)
	w.Close()
	pruned, err := f.Prune(f.ctx, func(workspace.Record) bool { return true })
	require.ErrorContains(t, err, "nested has unpushed commits")
	assert.Empty(t, pruned)

	f.runShell(w.Path, `git -C nested push -q origin HEAD`)
	assert.Len(t, f.pruneAll(), 1)
}

func TestAnOldRecordWithoutSavedWorkIsRemoved(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	w.Close()
	f.pruneAll()
	f.runShell(f.Home.Path(home.Workspaces), fmt.Sprintf(`sed 's/"usedAt":"..../"usedAt":"2001/' %s.json > new; mv new %[1]s.json`, w.ID))
	f.pruneAll()
	assert.Empty(t, f.runShell(f.spec.Project, "git for-each-ref refs/postern"))
	_, err := f.Find(w.ID)
	assert.ErrorIs(t, err, workspace.ErrNotFound)
}

func TestRollBackRevertsAnOpenTurnAndItsLocks(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "1", `echo one > a.txt`)
	f.runShell(w.Path, `echo by-hand > hand.txt; echo ignored > build.log`)
	before := f.describeState(w.Path)
	require.NoError(t, w.BeginTurn(f.ctx, "2"))
	f.runShell(w.Path, doWork+`; touch .git/index.lock; mkdir nested; git -C nested init -q; echo n > nested/n.txt`)
	w.Close()

	w = f.openWorkspace()
	assert.False(t, w.GetLastTurn().HasEnded())
	errJournal := errors.New("the journal failed")
	_, err := w.RollBack(f.ctx, func(_, _ string) error { return errJournal })
	require.ErrorIs(t, err, errJournal)
	assert.FileExists(t, filepath.Join(w.Path, "c.txt"))
	_, err = w.RollBack(f.ctx, acceptRevert)
	require.NoError(t, err)
	assert.Equal(t, before, strings.Replace(f.describeState(w.Path), "\n?? nested/", "", 1), "a nested .git directory stays")
	assert.FileExists(t, filepath.Join(w.Path, "build.log"))
	assert.NoFileExists(t, filepath.Join(w.Path, ".git", "index.lock"))
}

func TestATurnsChangesAreListedAsKeptOrRolledBack(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "kept", `echo one >> a.txt`)
	f.runTurn(w, "other", `echo other > c.txt`)
	f.runTurn(w, "kept", `echo two >> a.txt`)
	for id, script := range map[string]string{"reverted": `echo reverted > a.txt`, "unchanged": `touch .git/index.lock`} {
		require.NoError(t, w.BeginTurn(f.ctx, id))
		f.runShell(w.Path, script)
		_, err := w.RollBack(f.ctx, acceptRevert)
		require.NoError(t, err)
		assert.Equal(t, id == "reverted", w.WasRolledBack(id))
		assert.NoFileExists(t, filepath.Join(w.Path, ".git", "index.lock"))
		_, hasChanges, err := w.ListKeptChanges(f.ctx, id)
		require.NoError(t, err)
		assert.False(t, hasChanges)
	}
	changes, hasChanges, err := w.ListKeptChanges(f.ctx, "kept")
	require.NoError(t, err)
	assert.True(t, hasChanges)
	assert.Equal(t, []workspace.FileChange{{Path: "a.txt", Added: 2}}, changes)

	w.Close()
	f.runShell(w.Path, `echo by-hand > a.txt`)
	diff, err := f.Diff(f.ctx, f.pruneAll()[0], "reverted")
	require.NoError(t, err)
	assert.Contains(t, diff.Text, "+reverted\n")
}

func TestIncludedFilesAreCopiedAndNeverSnapshotted(t *testing.T) {
	f := newFixture(t, commitFiles+`; mkdir config; echo secret > config/local.yml; ln -s local.yml config/link; echo changed > a.txt`)
	f.spec.Include = []string{"config", "*.txt", "missing"}
	w := f.openWorkspace()
	assert.Equal(t, "secret\na", f.runShell(w.Path, `cat config/link a.txt; git status --short`))
	assert.Equal(t, []string{".gitignore"}, f.runTurn(w, "1", `echo '!local.yml' >> .gitignore; echo other > config/local.yml`))
	for _, pattern := range []string{"../x", "/etc/passwd", "[", "", "."} {
		assert.Error(t, workspace.ValidateInclude(pattern), pattern)
	}
}

func TestDiffShowsATurnOrTheThread(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runSetup(w, `echo generated > setup.txt`)
	f.runTurn(w, "1", `echo one > a.txt; git commit -qam One`)
	f.runTurn(w, "2", `echo two > src/b.txt; echo TOKEN=secret > .env`)
	f.runShell(w.Path, `echo three > c.txt`)

	turn, err := f.Diff(f.ctx, w.Record, "1")
	require.NoError(t, err)
	assert.Equal(t, []workspace.FileChange{{Path: "a.txt", Added: 1, Removed: 1}}, turn.Files)
	thread, err := f.Diff(f.ctx, w.Record, "")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)\+one.*\+three.*\+two`, thread.Text)
	assert.NotRegexp(t, "secret|generated", thread.Text)
	assert.Equal(t, []string{".env"}, thread.Omitted)
	_, err = f.Diff(f.ctx, w.Record, "3")
	require.ErrorIs(t, err, workspace.ErrNoTurn)

	require.NoError(t, os.WriteFile(filepath.Join(w.Path, "large.txt"), []byte(strings.Repeat(strings.Repeat("x", 1023)+"\n", workspace.MaxDiffBytes>>10)), 0o600))
	_, err = f.Diff(f.ctx, w.Record, "")
	assert.ErrorContains(t, err, "exceeds 16 MiB")
}

func TestAProjectInPlaceIsSnapshottedAndNeverChanged(t *testing.T) {
	f := newFixture(t, commitFiles+"; "+addSubmodule+`; echo earlier > src/b.txt`)
	f.spec.InPlace = true
	w := f.openWorkspace()
	assert.Equal(t, []string{"a.txt", "deps/lib/l.txt"}, f.runTurn(w, "1", `echo b > a.txt; echo m > deps/lib/l.txt`))
	after := f.describeState(f.spec.Project)
	_, err := w.Undo(f.ctx, acceptRevert)
	require.ErrorIs(t, err, workspace.ErrInPlace)
	w.Close()
	assert.Empty(t, f.pruneAll())
	assert.Equal(t, after, f.describeState(f.spec.Project))
	assert.NotContains(t, after, "refs/postern")
}

// The disk is full for each Git command in turn, from the creation of a workspace to its restoration.
func TestAFullDiskLosesNoWork(t *testing.T) {
	f := newFixture(t, commitFiles)
	var remainingCount atomic.Int64
	f.Run = func(ctx context.Context, c workspace.Command) error {
		if remainingCount.Add(-1) < 0 {
			fmt.Fprintln(c.Stderr, "fatal: No space left on device")
			return errors.New("exit status 128")
		}
		return workspace.RunUnconfined(ctx, c)
	}
	retry := func(step func() error) {
		for limit := int64(0); ; limit++ {
			remainingCount.Store(limit)
			err := step()
			if remainingCount.Store(1000); err == nil {
				require.Positive(t, limit)
				return
			}
			require.ErrorIs(t, err, syscall.ENOSPC)
		}
	}
	var w *workspace.Workspace
	open := func() (err error) { w, err = f.Open(f.ctx, f.spec); return err }
	retry(open)
	require.NoError(t, w.BeginTurn(f.ctx, "1"))
	f.runShell(w.Path, doWork)
	expected := f.describeState(w.Path)
	retry(func() error { _, err := w.EndTurn(f.ctx); return err })
	w.Close()
	retry(func() error { _, err := f.Prune(f.ctx, func(workspace.Record) bool { return true }); return err })
	retry(open)
	defer w.Close()
	assert.Equal(t, expected, f.describeState(w.Path))
}

func TestADirectoryWithoutARecordIsMovedToBackup(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "1", `echo work > a.txt`)
	w.Close()
	require.NoError(t, os.RemoveAll(f.Home.Path()))
	again := f.openWorkspace()
	assert.NotEqual(t, w.Instance, again.Instance)
	assert.Equal(t, "work", f.runShell(again.OrphanPath, "cat a.txt"))
}

func TestBadStateGetsAClearError(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	require.NoError(t, w.BeginTurn(f.ctx, "1"))
	require.NoError(t, os.RemoveAll(w.Path))
	_, err := w.EndTurn(f.ctx)
	require.ErrorIs(t, err, workspace.ErrDeleted)
	w.Close()

	require.NoError(t, os.WriteFile(f.Home.Path(home.Workspaces, w.ID+".json"), []byte("{}"), 0o600))
	_, err = f.Open(f.ctx, f.spec)
	require.ErrorContains(t, err, "cannot read the workspace record")
	_, err = f.Find("../settings")
	require.ErrorIs(t, err, workspace.ErrNotFound)

	f.Home, err = home.Find(filepath.Join(f.spec.Project, "home"))
	require.NoError(t, err)
	_, err = f.Open(f.ctx, f.spec)
	assert.ErrorContains(t, err, "inside the project or Postern's home; set POSTERN_WORKSPACES")
}

func TestALeaseHasOneHolder(t *testing.T) {
	f := newFixture(t, ":")
	var holders []string
	release, err := f.AcquireLease(f.ctx, "/a", "first", nil)
	require.NoError(t, err)
	releaseOther, err := f.AcquireLease(f.ctx, "/b", "other", nil)
	require.NoError(t, err)
	defer releaseOther()
	ctx, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = f.AcquireLease(ctx, "/a", "second", func(holder string) { holders = append(holders, holder) })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	releaseThird, err := f.AcquireLease(f.ctx, "/a", "third", func(holder string) { holders = append(holders, holder); release() })
	require.NoError(t, err)
	releaseThird()
	assert.Equal(t, slices.Repeat([]string{"first"}, 2), holders)
}

func TestAKilledTurnLeavesNoLockForTheNext(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	require.NoError(t, w.BeginTurn(f.ctx, "killed"))
	f.runShell(w.Path, `echo kept > a.txt; touch .git/index.lock`)
	assert.Empty(t, f.runTurn(w, "next", `git commit -qam Kept`))
	assert.True(t, w.Turns[0].Changed)
}

func TestAnUntrackedWorkingDirectoryIsCreatedInsideTheClone(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	require.NoError(t, w.MakeDir("new/dir"))
	assert.DirExists(t, filepath.Join(w.Path, "new", "dir"))
	require.NoError(t, os.Symlink(f.spec.Project, filepath.Join(w.Path, "link")))
	assert.Error(t, w.MakeDir("link/dir"))
}

func TestARecordBelongsOnlyToItsThread(t *testing.T) {
	r := workspace.Record{ID: "id", Session: "C1:1.000001:U1@coder"}
	for thread, expected := range map[string]bool{"id": true, r.Session: true, "C1:1.000001": true, "1.000001": true, "C1:1.00000": false, "C2:1.000001": false, "": false} {
		assert.Equal(t, expected, r.BelongsTo(thread), thread)
	}
}

func TestAnInterruptedUndoIsCompleted(t *testing.T) {
	f := newFixture(t, commitFiles)
	var isFailing atomic.Bool
	f.Run = func(ctx context.Context, c workspace.Command) error {
		if isFailing.Load() && slices.Contains(c.Argv, "read-tree") && filepath.Base(c.Dir) == ".git" {
			return errors.New("killed")
		}
		return workspace.RunUnconfined(ctx, c)
	}
	w := f.openWorkspace()
	before := f.describeState(w.Path)
	f.runTurn(w, "1", doWork)
	isFailing.Store(true)
	_, err := w.Undo(f.ctx, acceptRevert)
	require.ErrorContains(t, err, "killed")
	w.Close()
	isFailing.Store(false)
	assert.Equal(t, before, f.describeState(f.openWorkspace().Path))
}

func TestAWorkspaceWhoseProjectIsGoneIsKept(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	f.runTurn(w, "1", `echo work > a.txt`)
	w.Close()
	require.NoError(t, os.RemoveAll(f.spec.Project))
	_, err := f.Prune(f.ctx, func(workspace.Record) bool { return true })
	require.ErrorContains(t, err, "is kept")
	assert.Equal(t, "work", f.runShell(w.Path, "cat a.txt"))
	f.spec.Session = "other"
	_, err = f.Open(f.ctx, f.spec)
	assert.ErrorContains(t, err, "not the root of a Git work tree")
}

func TestIncludeAndSubmoduleErrorsNameTheirCause(t *testing.T) {
	f := newFixture(t, commitFiles+"; "+addSubmodule+"; mkfifo pipe")
	f.spec.Include = []string{"pipe"}
	_, err := f.Open(f.ctx, f.spec)
	require.ErrorContains(t, err, "cannot include pipe")
	_, err = f.Open(f.ctx, f.spec)
	require.ErrorContains(t, err, "cannot include pipe", "the copy is tried again")

	f.runShell(f.spec.Project, `git update-index --cacheinfo "160000,$(git rev-parse HEAD),deps/lib"; git commit -qm Unfetched`)
	f.spec.Session = "other"
	_, err = f.Open(f.ctx, f.spec)
	assert.ErrorContains(t, err, "git submodule update")
}

func TestPruneKeepsIgnoredFilesThatAreNotReproducible(t *testing.T) {
	f := newFixture(t, `mkdir -p .git/info; printf 'out/\ndeps/\n' > .git/info/exclude; `+commitFiles+`; echo old > same.yml; echo old > edited.yml`)
	f.spec.Include = []string{"*.yml"}
	const setup = `mkdir -p deps; for name in same edited; do test -e deps/$name || echo installed > deps/$name; done`
	w := f.openWorkspace()
	f.runSetup(w, setup)
	f.runTurn(w, "1", `mkdir out; echo report > out/report.md; ln -s report.md out/link; git init -q out/repo; echo nested > out/repo/n.txt
		echo patched > deps/edited; echo edited > edited.yml`)
	isRemoved, err := w.RemoveIfUnchanged(f.ctx)
	require.NoError(t, err)
	require.False(t, isRemoved)
	f.runShell(f.spec.Project, `echo new > same.yml`)

	for range 2 { // a restored file is not mistaken for one of setup
		w.Close()
		require.Len(t, f.pruneAll(), 1)
		assert.NoDirExists(t, w.Path)
		require.NotEmpty(t, w.FindIgnoredDir())
		assert.Equal(t, "./deps/edited\n./edited.yml\n./out/link\n./out/repo/n.txt\n./out/report.md", f.runShell(w.FindIgnoredDir(), `find . -name .git -prune -o ! -type d -print | sort`))
		f.runShell(f.Home.Path(home.Workspaces), fmt.Sprintf(`sed 's/"usedAt":"..../"usedAt":"2001/' %s.json > new; mv new %[1]s.json`, w.ID))
		f.pruneAll()

		w = f.openWorkspace()
		f.runSetup(w, setup)
		assert.Equal(t, "report\nnested\npatched\ninstalled\nedited\nnew", f.runShell(w.Path, `cat out/link out/repo/n.txt deps/edited deps/same edited.yml same.yml; git status --short`))
		assert.Empty(t, w.FindIgnoredDir())
	}
}

func TestASnapshotOfChangedFilesStartsTwoSandboxes(t *testing.T) {
	f := newFixture(t, commitFiles)
	w := f.openWorkspace()
	require.NoError(t, w.BeginTurn(f.ctx, "1"))
	f.runShell(w.Path, `echo changed > a.txt; printf '\0' > 'new file'`)
	var sandboxCount atomic.Int32
	f.Run = func(ctx context.Context, c workspace.Command) error {
		sandboxCount.Add(1)
		return workspace.RunUnconfined(ctx, c)
	}
	changes, err := w.EndTurn(f.ctx)
	require.NoError(t, err)
	assert.Equal(t, []workspace.FileChange{{Path: "a.txt", Added: 1, Removed: 1}, {Path: "new file"}}, changes)
	assert.EqualValues(t, 2, sandboxCount.Load())
}

func TestASequenceKeepsItsArgumentsAndStopsAtAFailure(t *testing.T) {
	testenv.Program(t, "sh")
	words := []string{"a b", "", "$HOME", "`pwd`", "*", `'"`, "&&", "\n", "9", "10"}
	sequence := workspace.Command{Argv: []string{"cat"}, NextArgvs: [][]string{append([]string{"printf", "%s,"}, words...), {"false"}, {"echo", "unexpected"}}}
	for _, c := range []workspace.Command{sequence, {Argv: sequence.BuildShellArgv()}} {
		var output strings.Builder
		c.Stdin, c.Stdout = strings.NewReader("input,"), &output
		require.ErrorContains(t, workspace.RunUnconfined(t.Context(), c), "exit status 1")
		assert.Equal(t, "input,"+strings.Join(words, ",")+",", output.String())
	}
}
