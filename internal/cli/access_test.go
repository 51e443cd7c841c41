package cli_test

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestAccessScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/access", Setup: func(env *testscript.Env) error {
		env.Setenv("POSTERN_HOME", env.WorkDir+"/home")
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		return nil
	}})
}
