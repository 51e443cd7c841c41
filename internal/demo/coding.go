package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The demo's coding task.
const (
	sourceFile = "greet.go"
	sourceText = "package greet\n\n// Greet returns a greeting for name.\nfunc Greet(name string) string {\n\treturn \"Helo, \" + name\n}\n"
	typo, fix  = `"Helo, "`, `"Hello, "`
)

// runGit runs Git in dir without the user's configuration, and returns its output.
func runGit(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=Postern demo", "GIT_AUTHOR_EMAIL=demo@example.com", "GIT_COMMITTER_NAME=Postern demo", "GIT_COMMITTER_EMAIL=demo@example.com"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

// initRepository commits the files of project, and gives it the remote origin beside it.
func initRepository(ctx context.Context, project string) error {
	origin := filepath.Join(filepath.Dir(project), "origin.git")
	for _, args := range [][]string{{"init", "--bare", origin}, {"init", "--initial-branch=main"}, {"add", "--all"}, {"commit", "--message=Import"},
		{"remote", "add", "origin", origin}, {"push", "origin", "main"}} {
		if _, err := runGit(ctx, project, args...); err != nil {
			return err
		}
	}
	return nil
}

// fixTypo edits, commits and pushes, and asks before each step.
func (a *agent) fixTypo(ctx context.Context, session, dir string) (answer string, err error) {
	path := filepath.Join(dir, sourceFile)
	before, err := os.ReadFile(path)
	if err != nil || !strings.Contains(string(before), typo) {
		return "I found no typo here.", nil
	}
	isDone := false
	edit := object{"toolCallId": rand.Text(), "title": "Edit " + sourceFile, "kind": "edit", "rawInput": object{"file_path": path, "old_string": typo, "new_string": fix}}
	answer, err = a.requestTool(ctx, session, edit, func() (string, error) {
		isDone = true
		return "", os.WriteFile(path, []byte(strings.Replace(string(before), typo, fix, 1)), 0o600)
	})
	for _, step := range []struct {
		line string
		args []string
	}{{"git commit -am 'Fix the greeting'", []string{"commit", "-am", "Fix the greeting"}}, {"git push origin HEAD", []string{"push", "origin", "HEAD"}}} {
		if !isDone || err != nil {
			return answer, err
		}
		isDone = false
		answer, err = a.runTool(ctx, session, step.line, func() (string, error) {
			_, err := runGit(ctx, dir, step.args...)
			isDone = true
			return "I fixed the typo, and pushed the commit to this thread's branch.", err
		})
	}
	return answer, err
}
