package cli_test

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestDemoScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/demo"})
}
