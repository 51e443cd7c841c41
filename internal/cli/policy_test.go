package cli_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/journal"
)

func TestPolicyScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/policy",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"decided": appendDecision},
		Setup: func(env *testscript.Env) error {
			env.Setenv("POSTERN_HOME", env.WorkDir+"/home")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
	})
}

// appendDecision journals a decision: decided EFFECT RULE ACTION.
func appendDecision(ts *testscript.TestScript, _ bool, args []string) {
	w, err := journal.Open(ts.MkAbs("home/journal.jsonl"), journal.Options{})
	ts.Check(err)
	data := audit.Data{Outcome: args[0], Rule: args[1], Action: json.RawMessage(args[2])}
	ts.Check(w.Append(context.Background(), journal.Entry{Kind: audit.Decision, Data: data}))
	ts.Check(w.Close())
}
