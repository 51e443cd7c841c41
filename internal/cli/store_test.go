package cli_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/slackio/slacksim"
)

func TestStoreScripts(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	slack, err := slacksim.Start(slacksim.Config{RateLimits: true})
	require.NoError(t, err)
	t.Cleanup(slack.Close)
	slack.AddChannel(slacksim.Channel{ID: "C0OPS"})
	machine, err := os.Hostname()
	require.NoError(t, err)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/store",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// keep NAME puts the last output in a variable.
			"keep": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
			// entry HOME KIND ID journals an entry.
			"entry": func(ts *testscript.TestScript, _ bool, args []string) {
				w, err := journal.Open(ts.MkAbs(args[0]+"/journal.jsonl"), journal.Options{})
				ts.Check(err)
				ts.Check(w.Append(context.Background(), journal.Entry{Kind: args[1], ID: args[2]}))
				ts.Check(w.Close())
			},
		},
		Setup: func(env *testscript.Env) error {
			url, err := server.Fresh()
			env.Vars = append(append(env.Vars, slack.Env()...), "GORACE=atexit_sleep_ms=0", "MACHINE="+machine, "POSTERN_HOME="+env.WorkDir+"/a",
				"URL="+url, "WRONG="+strings.Replace(url, pgtest.Password, "sesame", 1))
			return err
		},
	})
}
