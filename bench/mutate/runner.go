//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A test is a top-level test or example in an instrumented binary.
type test struct {
	name, binary, dir string
	duration          time.Duration   // without a mutant
	reachedIDs        map[string]bool // of mutants
}

// buildTests compiles the tests of t with the overlay in scratchDir, and runs each without a
// mutant. It returns them quickest first.
func buildTests(ctx context.Context, t target, scratchDir string) ([]test, error) {
	patterns := map[string]string{t.dir: "^(Test|Example|Fuzz)"}
	maps.Copy(patterns, t.otherTests)
	var tests []test
	for dir, pattern := range patterns {
		binary, dir := filepath.Join(scratchDir, filepath.Base(dir)+".test"), filepath.Join(repositoryDir, dir)
		build := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-overlay", filepath.Join(scratchDir, "overlay.json"), "-o", binary)
		build.Dir, build.Stderr = dir, os.Stderr
		if err := build.Run(); err != nil {
			return nil, fmt.Errorf("compile the tests in %s: %w", dir, err)
		}
		names, err := exec.CommandContext(ctx, binary, "-test.list", pattern).Output()
		if err != nil {
			return nil, fmt.Errorf("list the tests in %s: %w", dir, err)
		}
		for name := range strings.FieldsSeq(string(names)) {
			traced := test{name: name, binary: binary, dir: dir}
			if err := traced.recordTrace(ctx, filepath.Join(scratchDir, "trace")); err != nil {
				return nil, fmt.Errorf("%s without a mutant: %w", name, err)
			}
			tests = append(tests, traced)
		}
	}
	slices.SortFunc(tests, func(a, b test) int { return cmp.Compare(a.duration, b.duration) })
	return tests, nil
}

// recordTrace sets the test's duration and reachedIDs.
func (t *test) recordTrace(ctx context.Context, tracePath string) error {
	if err := os.WriteFile(tracePath, nil, 0o600); err != nil {
		return err
	}
	start := time.Now()
	if err := t.runProcess(ctx, 5*time.Minute, "MUTANT_TRACE="+tracePath); err != nil {
		return err
	}
	t.duration, t.reachedIDs = time.Since(start), map[string]bool{}
	trace, err := os.ReadFile(tracePath)
	for id := range strings.FieldsSeq(string(trace)) {
		t.reachedIDs[id] = true
	}
	return err
}

// runMutant returns "killed", "timeout" or "survived". A timeout counts only if the test then
// passes in a third of that time without the mutant, so that a loaded machine kills nothing.
func (t *test) runMutant(ctx context.Context, id string) (string, error) {
	for timeout := time.Second + 4*t.duration; ; timeout *= 2 {
		var exitError *exec.ExitError
		switch err := t.runProcess(ctx, timeout, "MUTANT_ID="+id); {
		case errors.As(err, &exitError):
			return "killed", nil
		case !errors.Is(err, context.DeadlineExceeded):
			return "survived", err
		}
		if err := t.runProcess(ctx, timeout/3, "MUTANT_ID="); !errors.Is(err, context.DeadlineExceeded) {
			return "timeout", err
		}
	}
}

// runProcess runs the test in its own process group and temporary directory, with limits on memory
// and file size. variable is added to its environment.
func (t *test) runProcess(ctx context.Context, timeout time.Duration, variable string) error {
	tempDir, err := os.MkdirTemp(filepath.Dir(t.binary), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tempDir)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "prlimit", "--data=2000000000", "--fsize=200000000", "--core=0", t.binary, "-test.failfast", "-test.run", "^"+t.name+"$")
	cmd.Dir = tempDir // where a mutant's relative paths lead, unless the test may need its testdata
	if _, err := os.Stat(filepath.Join(t.dir, "testdata")); err == nil {
		cmd.Dir = t.dir
	}
	cmd.Env = append(os.Environ(), variable, "TMPDIR="+tempDir, "RAPID_SEED=1", "RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=1ns")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err = cmd.Run()
	return cmp.Or(ctx.Err(), err)
}
