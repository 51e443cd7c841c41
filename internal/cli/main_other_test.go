//go:build !linux

package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern/postern/internal/cli"
	"github.com/postern/postern/internal/testutil/fakeagent"
)

func runTests(m *testing.M) {
	if filepath.Base(os.Args[0]) != "postern" { // postern may get the agent's command as its arguments
		fakeagent.Main()
	}
	testscript.Main(m, map[string]func(){"postern": func() { os.Exit(cli.Main()) }})
}
