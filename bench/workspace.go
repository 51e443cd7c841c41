package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/workspace"
)

func init() { suites["workspace"] = benchWorkspace }

// benchWorkspace times a thread's clone and a turn's snapshot, with Git in the sandbox.
func benchWorkspace(b *Bench) error {
	ctx, userHome := context.Background(), must(filepath.EvalSymlinks(must(filepath.Abs(b.Dir()))))
	project, env := filepath.Join(userHome, "app"), []string{"HOME=" + userHome, "PATH=" + os.Getenv("PATH")}
	runGit := func(dir string, args ...string) string {
		cmd := exec.Command("git", append([]string{"-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, env, os.Stderr
		return string(must(cmd.Output()))
	}
	random, fileCount := b.Rand(), b.Size(10_000)
	writeFile := func(root string, index int) {
		var text []byte
		for range 20 + random.IntN(160) {
			text = fmt.Appendf(text, "value%d := compute(%d)\n", random.IntN(100), random.Int32())
		}
		path := filepath.Join(root, fmt.Sprint("pkg", index/500), fmt.Sprint("dir", index/20), fmt.Sprint("file", index, ".go"))
		panicIfError(os.MkdirAll(filepath.Dir(path), 0o700))
		panicIfError(os.WriteFile(path, text, 0o600))
	}
	for index := range fileCount {
		writeFile(project, index)
	}
	for _, args := range [][]string{{"init", "-q"}, {"add", "-A"}, {"commit", "-qm", "Import"}, {"gc", "-q"}} {
		runGit(project, args...)
	}
	dir := must(home.Find(filepath.Join(userHome, "postern")))
	commands := must(broker.NewStandalone(ctx, dir, postern.SandboxSettings{}, broker.Options{Env: env, Workspaces: []string{project}}))
	defer commands.Close()
	manager := commands.NewWorkspaceManager(dir)
	measure := func(run func()) float64 {
		start := time.Now()
		run()
		return time.Since(start).Seconds() * 1000
	}

	var clone *workspace.Workspace
	var worktree string
	var count int
	err := b.Compare(fmt.Sprintf("Workspace: a new one, %d files", fileCount), "at most 1.2 times the peer's time, which is 0.83x",
		Side{"postern", func() (Figures, error) {
			count++
			defer func() { clone.Close() }()
			return Figures{"create, ms": measure(func() { clone = must(manager.Open(ctx, workspace.Spec{Session: fmt.Sprint(count), Project: project})) })}, nil
		}},
		Side{"git worktree add", func() (Figures, error) {
			worktree = filepath.Join(userHome, fmt.Sprint("worktree", count))
			return Figures{"create, ms": measure(func() { runGit(project, "worktree", "add", "-q", worktree) })}, nil
		}})
	if err != nil {
		return err
	}

	// Git reads a file again if it is as new as the index, so both sides start from older files.
	time.Sleep(2 * time.Second)
	runGit(worktree, "status")
	clone = must(manager.Open(ctx, workspace.Spec{Session: fmt.Sprint(count), Project: project}))
	defer clone.Close()
	const changedCount = 5
	newSide := func(name, root string, begin, end func()) Side {
		return Side{name, func() (Figures, error) {
			times := make([]float64, 7)
			for i := range times {
				begin()
				for index := range min(changedCount, fileCount) {
					writeFile(root, index)
				}
				times[i] = measure(end)
			}
			return Figures{"snapshot, ms": computeMedian(times)}, nil
		}}
	}
	return b.Compare("Workspace: a turn's snapshot, 5 files changed", "at most 3 times the peer's time, which is 0.33x",
		newSide("postern", clone.Path, func() { panicIfError(clone.BeginTurn(ctx, "turn")) }, func() {
			if changes := must(clone.EndTurn(ctx)); len(changes) != min(changedCount, fileCount) {
				panic(fmt.Sprint("the snapshot has the changes ", changes))
			}
		}),
		newSide("git status", worktree, func() {}, func() { runGit(worktree, "status", "--porcelain") }))
}
