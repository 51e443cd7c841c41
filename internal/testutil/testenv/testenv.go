// Package testenv finds the outside programs and data that some tests need.
// Where one is absent the test is skipped, unless POSTERN_TEST_ALL is set, as
// it is in CI: then it fails.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Root returns the root of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Program returns the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	requireOrSkip(t, err, "install "+name)
	return path
}

// NodeModules returns the node_modules directory that holds the package, for
// NODE_PATH. Its programs are in .bin.
func NodeModules(t testing.TB, pkg string) string {
	t.Helper()
	Program(t, "node")
	dir := filepath.Join(Root(), ".ci", "node", "node_modules")
	_, err := os.Stat(filepath.Join(dir, pkg, "package.json"))
	requireOrSkip(t, err, "run npm install in .ci/node")
	return dir
}

// Data returns the path of a file that others wrote, kept beside the checkout.
func Data(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(), "..", "shared", "data", name)
	_, err := os.Stat(path)
	requireOrSkip(t, err, "put the outside data beside the checkout")
	return path
}

func requireOrSkip(t testing.TB, err error, remediation string) {
	t.Helper()
	switch {
	case err == nil:
	case os.Getenv("POSTERN_TEST_ALL") != "":
		t.Fatalf("%v; %s", err, remediation)
	default:
		t.Skipf("%v; %s", err, remediation)
	}
}
