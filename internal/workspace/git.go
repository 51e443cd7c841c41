package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// gitTimeout bounds one Git command, such as the checkout of a large project.
const gitTimeout = 10 * time.Minute

// A Command is a program for a [Runner].
type Command struct {
	Argv []string
	// NextArgvs lists programs that run after Argv, in order, until one fails. Only Argv may read Stdin.
	NextArgvs [][]string
	// Env holds variables in addition to PATH and HOME.
	Env []string
	Dir string
	// Read and Write list the paths that it needs.
	Read, Write []string
	// ReadsUserConfig means that it needs the user's Git configuration too.
	ReadsUserConfig bool
	Stdin           io.Reader
	Stdout, Stderr  io.Writer
}

// BuildShellArgv returns one command line that runs Argv and NextArgvs, so that they share a sandbox.
// The shell gets their words as positional parameters, and interprets none of them.
func (c Command) BuildShellArgv() []string {
	if len(c.NextArgvs) == 0 {
		return c.Argv
	}
	var script, words []string
	for _, argv := range c.listArgvs() {
		for _, word := range argv {
			words = append(words, word)
			script = append(script, fmt.Sprintf(`"${%d}"`, len(words)))
		}
		script = append(script, "&&")
	}
	return append([]string{"/bin/sh", "-c", strings.Join(script[:len(script)-1], " "), "sh"}, words...)
}

func (c Command) listArgvs() [][]string { return append([][]string{c.Argv}, c.NextArgvs...) }

// A Runner runs a Command to its end, with no network if it can.
type Runner func(context.Context, Command) error

// RunUnconfined is the Runner for a home whose sandbox is off.
func RunUnconfined(ctx context.Context, c Command) error {
	var env []string
	for _, name := range []string{"PATH", "HOME", "XDG_CONFIG_HOME", "USERPROFILE", "SystemRoot"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	for _, argv := range c.listArgvs() {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = slices.Concat(env, c.Env), c.Dir, c.Stdin, c.Stdout, c.Stderr
		cmd.WaitDelay = time.Second
		if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) { // a background process may keep the output open
			return err
		}
	}
	return nil
}

// A gitContext is a repository and the access that commands on it get.
type gitContext struct {
	run                     Runner
	gitDir, workTree, index string
	Command
}

var (
	// gitOptions turn off the programs that a repository can name.
	gitOptions = []string{"git", "-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor=false", "-c", "gc.auto=0", "-c", "core.quotePath=false"}
	// gitEnv makes messages and commits the same everywhere.
	gitEnv = []string{"LC_ALL=C", "GIT_ALLOW_PROTOCOL=", "GIT_AUTHOR_NAME=Postern", "GIT_AUTHOR_EMAIL=postern@localhost",
		"GIT_COMMITTER_NAME=Postern", "GIT_COMMITTER_EMAIL=postern@localhost"}
)

// runGit returns the standard output of a Git command without its final newline, unless g.Stdout is set.
// If the disk is full, the error wraps syscall.ENOSPC.
func (g gitContext) runGit(ctx context.Context, args ...string) (string, error) {
	return g.runGitSequence(ctx, args)
}

// runGitSequence is runGit for commands that run in one sandbox, in order, until one fails. Their outputs are concatenated.
func (g gitContext) runGitSequence(ctx context.Context, commands ...[]string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	c := g.Command
	var names []string
	var argvs [][]string
	for _, args := range commands {
		names, argvs = append(names, args[0]), append(argvs, slices.Concat(gitOptions, args))
	}
	c.Argv, c.NextArgvs, c.Env, c.Stderr = argvs[0], argvs[1:], slices.Concat(gitEnv, c.Env, []string{"GIT_DIR=" + g.gitDir}), &stderr
	if c.Dir = g.gitDir; g.workTree != "" {
		c.Dir, c.Env = g.workTree, append(c.Env, "GIT_WORK_TREE="+g.workTree)
	}
	if g.index != "" {
		c.Env = append(c.Env, "GIT_INDEX_FILE="+g.index)
	}
	if !c.ReadsUserConfig {
		c.Env = append(c.Env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	}
	if c.Stdout == nil {
		c.Stdout = &stdout
	}
	err := g.run(ctx, c)
	switch message := strings.TrimSpace(stderr.String()); {
	case err == nil:
		return strings.TrimSuffix(stdout.String(), "\n"), nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case diskFullPattern.MatchString(message):
		err = syscall.ENOSPC
	case message != "":
		err = errors.New(strings.ToValidUTF8(message[max(0, len(message)-400):], ""))
	}
	return "", fmt.Errorf("git %s: %w", strings.Join(names, ", "), err)
}

var diskFullPattern = regexp.MustCompile(`(?i)no space left on device|disk quota exceeded|out of diskspace`)

// withInput returns g with text as the standard input of one command.
func (g gitContext) withInput(text string) gitContext {
	g.Stdin = strings.NewReader(text)
	return g
}

// splitNUL returns the fields of output that is terminated by NUL bytes.
func splitNUL(output string) []string {
	return strings.FieldsFunc(output, func(r rune) bool { return r == 0 })
}

// joinLines returns each of lines between prefix and suffix.
func joinLines(prefix string, lines []string, suffix string) string {
	if len(lines) == 0 {
		return ""
	}
	return prefix + strings.Join(lines, suffix+prefix) + suffix
}

// writeCommit stores a commit, whose parents may be too many for a command line, and returns its hash.
func (g gitContext) writeCommit(ctx context.Context, tree string, parents []string, message string) (string, error) {
	var distinct []string
	isListed := map[string]bool{"": true}
	for _, parent := range parents {
		if !isListed[parent] {
			distinct, isListed[parent] = append(distinct, parent), true
		}
	}
	identity := fmt.Sprintf("Postern <postern@localhost> %d +0000", time.Now().Unix())
	text := fmt.Sprintf("tree %s\n%sauthor %s\ncommitter %[3]s\n\n%s\n", tree, joinLines("parent ", distinct, "\n"), identity, message)
	return g.withInput(text).runGit(ctx, "hash-object", "-w", "-t", "commit", "--stdin")
}

// resolveCommit returns the commit that ref names, or "" if it does not exist.
func (g gitContext) resolveCommit(ctx context.Context, ref string) (string, error) {
	return g.runGit(ctx, "rev-list", "--ignore-missing", "--max-count=1", ref, "--")
}
