//go:build linux

package main

import (
	"path/filepath"
	"strings"
)

// A target is a package to mutate.
type target struct {
	dir string // relative to the repository
	// otherTests maps the directories of other packages to a pattern for their tests that count.
	otherTests map[string]string
	// skippedFunctions are not mutated.
	skippedFunctions []string
	// allowTest, if set, reports whether a test may run with a mutant of a file.
	allowTest func(fileName, testName string) bool
}

func (t target) getPath() string { return filepath.Join(repositoryDir, t.dir) }

// targets lists the packages whose mutants were reviewed: none can make a permitted test write,
// delete, signal or connect to anything but what that test created.
var targets = []target{
	// A mutant of Transport would replace the tests' round tripper with the real network.
	{dir: "gate", skippedFunctions: []string{"Transport"}},
	{dir: "policy"},
	{dir: "policy/approval"},
	{dir: "journal"},
	{dir: "lease", otherTests: map[string]string{"store/sqlite": "^TestLeases$"}},
	{dir: "outbox", otherTests: map[string]string{"store/sqlite": "^TestQueue$"}},
	// Mutants of these two functions would bypass the tests' resolver and dialer.
	{dir: "sandbox", skippedFunctions: []string{"resolveHost", "dialAddress"}, allowTest: allowSandboxTest},
	{dir: "authz"},
	{dir: "internal/txn"},
}

// allowSandboxTest keeps a mutated file system layout from being used: a mutant of a file that
// computes it runs only with the tests that inspect the command line and start no program.
func allowSandboxTest(fileName, testName string) bool {
	switch fileName {
	case "check.go", "command.go", "command_linux.go", "proxy.go":
		return true
	}
	return strings.HasPrefix(testName, "TestWrap") || strings.HasPrefix(testName, "TestSeatbelt")
}
