package cli_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestPostScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/post", Setup: func(env *testscript.Env) error {
		sim, err := slacksim.Start(slacksim.Config{RateLimits: true})
		if err != nil {
			return err
		}
		env.Defer(sim.Close)
		sim.AddChannel(slacksim.Channel{ID: "C0OPS"})
		sim.AddChannel(slacksim.Channel{ID: "C0GONE", Archived: true})
		env.Vars = append(append(env.Vars, sim.Env()...), "POSTERN_HOME="+env.WorkDir+"/home")
		env.Values["sim"] = sim
		return nil
	}, Cmds: map[string]func(*testscript.TestScript, bool, []string){
		// slack prints the number of calls, and the channel's messages.
		"slack": func(ts *testscript.TestScript, _ bool, _ []string) {
			sim := ts.Value("sim").(*slacksim.Server)
			fmt.Fprintln(ts.Stdout(), "calls:", sim.Calls(""))
			for _, m := range sim.Thread("C0OPS", "") {
				fmt.Fprintln(ts.Stdout(), m.Body())
			}
		},
		// keep sets a variable to the last output.
		"keep": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
		},
		// card waits for a card in the owner's DM, and sets CODE.
		"card": func(ts *testscript.TestScript, _ bool, _ []string) {
			sim := ts.Value("sim").(*slacksim.Server)
			card, err := sim.Wait(t.Context(), sim.DM("U0OWNER"), "", slacksim.HasButton("Allow"))
			ts.Check(err)
			ts.Setenv("CODE", card.Buttons()[0].Value)
		},
	}})
}

func TestListSaysWhatElseAnApprovalCovers(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	s.WriteAccess(`"policy": [{"id": "ship", "effect": "require_approval", "ttlMs": 600000, "match": {"tool": "deploy"}}]`)
	s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		return turn.Authorize(ctx, policy.Action{Tool: "deploy"})
	}))
	s.WaitForCard(s.Ask(posterntest.Member, "go"), "Allow")
	var out strings.Builder
	root := cli.NewRootCommand()
	root.SetOut(&out)
	root.SetArgs([]string{"--home", s.Home, "approve", "list"})
	require.NoError(t, root.ExecuteContext(s.Ctx))
	assert.Contains(t, out.String(), "for 10 minutes: whatever falls under the rule ship")
}
