package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/policy"
)

func init() { suites["sandbox"] = benchSandbox }

// benchSandbox times commands from the start of the agent's shell to its exit, with the policy's
// decision and its journal entry. The peer needs socat and rg on PATH.
func benchSandbox(b *Bench) error {
	ctx, userHome := context.Background(), must(filepath.Abs(b.Dir()))
	workspace, peerDir := filepath.Join(userHome, "app"), must(filepath.Abs(b.Dir()))
	env := []string{"HOME=" + userHome, "PATH=" + os.Getenv("PATH")}
	runCommand := func(argv ...string) (float64, error) {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = workspace, env
		start := time.Now()
		if output, err := cmd.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("%v: %w: %s", argv, err, output)
		}
		return time.Since(start).Seconds() * 1000, nil
	}
	source := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/dustin/go-humanize").Output())
	panicIfError(os.CopyFS(workspace, os.DirFS(strings.TrimSpace(string(source)))))
	must(runCommand("sh", "-ec", "git init -q; git add -A; echo TOKEN=1 > .env"))
	if output, err := exec.Command("npm", "install", "--prefix", peerDir, "--ignore-scripts", "--no-audit", "--no-fund", "@anthropic-ai/sandbox-runtime").CombinedOutput(); err != nil {
		return fmt.Errorf("npm install: %w: %s", err, output)
	}

	bridge := must(postern.Open(ctx, filepath.Join(userHome, "postern"), nil, postern.WithLogger(slog.New(slog.DiscardHandler)),
		postern.WithAccess(new(gate.Access), must(policy.New(policy.Starter(policy.StarterSandbox)...)))))
	defer bridge.Close()
	var scope *broker.Scope
	commands := must(broker.New(ctx, bridge, broker.Options{Env: env, Workspaces: []string{workspace}, FindScope: func(string) *broker.Scope { return scope }}))
	defer commands.Close()
	scope = commands.NewScope(broker.ScopeOptions{Context: ctx, Workspace: workspace, Authorize: bridge.Authorize, Notify: func(string) {}})
	shell, removeShell, err := broker.CreateShell()
	panicIfError(err)
	defer removeShell()
	panicIfError(commands.Listen(shell))

	newSide := func(name string, runCount int, argv ...string) Side {
		must(runCommand(argv...)) // fills the caches
		return Side{name, func() (_ Figures, err error) {
			times := make([]float64, runCount)
			for i := 0; i < runCount && err == nil; i++ {
				times[i], err = runCommand(argv...)
			}
			return Figures{"request to exit, ms": computeMedian(times)}, err
		}}
	}
	err = b.Compare("Sandbox: a confined `true`", "25x", newSide("postern", 21, shell, "-c", "true"),
		newSide("sandbox-runtime", 3, filepath.Join(peerDir, "node_modules", ".bin", "srt"), "true"))
	if err != nil {
		return err
	}
	const test = "go test -count=1 ./..."
	return b.Compare("Sandbox: a warm `go test`", "at most 1.1 times the unconfined time, which is 0.91x",
		newSide("postern", 3, shell, "-c", test), newSide("unconfined", 3, "bash", "-c", test))
}
