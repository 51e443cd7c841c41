package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestOperationsScripts(t *testing.T) {
	t.Parallel()
	find := func(ts *testscript.TestScript) home.Dir {
		dir, err := home.Find(ts.Getenv("POSTERN_HOME"))
		ts.Check(err)
		return dir
	}
	testscript.Run(t, testscript.Params{Dir: "testdata/operations", Setup: func(env *testscript.Env) error {
		sim, err := slacksim.Start(slacksim.Config{RateLimits: true})
		if err != nil {
			return err
		}
		env.Defer(sim.Close)
		sim.AddChannel(slacksim.Channel{ID: "C0OPS", Name: "ops", Members: []string{"U0OWNER"}})
		busy, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		env.Defer(func() { _ = busy.Close() })
		env.Vars = append(append(env.Vars, sim.Env()...), "POSTERN_HOME="+env.WorkDir+"/home", fmt.Sprint("BUSY=", busy.Addr().(*net.TCPAddr).Port))
		env.Values["sim"] = sim
		return nil
	}, Cmds: map[string]func(*testscript.TestScript, bool, []string){
		// until runs postern until its output holds the first argument.
		"until": func(ts *testscript.TestScript, _ bool, args []string) {
			for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
				if _ = ts.Exec("postern", args[1:]...); strings.Contains(ts.ReadFile("stdout"), args[0]) {
					return
				} else if time.Since(began) > posterntest.WaitTimeout {
					ts.Fatalf("%q never came", args[0])
				}
			}
		},
		// served waits for the API, and sets URL.
		"served": func(ts *testscript.TestScript, _ bool, _ []string) {
			for began := time.Now(); time.Since(began) < posterntest.WaitTimeout; time.Sleep(10 * time.Millisecond) {
				if info, err := endpoint.Find(find(ts)); err == nil {
					ts.Setenv("URL", info.URL)
					return
				}
			}
			ts.Fatalf("nothing serves the API")
		},
		// dm has the owner say something, and waits for an answer that holds the second argument.
		"dm": func(ts *testscript.TestScript, _ bool, args []string) {
			sim := ts.Value("sim").(*slacksim.Server)
			m := sim.Say(sim.DM("U0OWNER"), "U0OWNER", args[0])
			ctx, cancel := context.WithTimeout(t.Context(), posterntest.WaitTimeout)
			defer cancel()
			_, err := sim.Wait(ctx, m.Channel, "", func(r slacksim.Message) bool {
				return r.FromBot() && r.TS > m.TS && strings.Contains(r.Body(), args[1])
			})
			ts.Check(err)
		},
		// keep sets a variable to the last output.
		"keep": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
		},
		// http takes a token, a method, a path and a body, and prints the status and the answer.
		"http": func(ts *testscript.TestScript, _ bool, args []string) {
			r, err := http.NewRequest(args[1], ts.Getenv("URL")+args[2], strings.NewReader(strings.Join(args[3:], "")))
			ts.Check(err)
			r.Header.Set("Authorization", "Bearer "+args[0])
			r.Close = true
			response, err := http.DefaultClient.Do(r)
			ts.Check(err)
			defer response.Body.Close()
			fmt.Fprint(ts.Stdout(), response.StatusCode, " ")
			_, err = io.Copy(ts.Stdout(), response.Body)
			ts.Check(err)
		},
	}})
}

func TestClaudeCodesChannelServesTheAPIAndPrintsOnlyMCP(t *testing.T) {
	t.Parallel()
	s := posterntest.New(t)
	dir, err := home.Find(s.Home)
	require.NoError(t, err)
	postern := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(s.Ctx, "postern", append(args, "--home", s.Home)...)
		cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, t.Output()
		return cmd
	}
	cmd := postern("mcp")
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	out := bufio.NewReader(pipe)
	fmt.Fprintln(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	line, _ := out.ReadString('\n')
	assert.Contains(t, line, `"claude/channel"`)
	fmt.Fprintln(in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	s.WaitUntil("it is ready", func() bool { _, err := endpoint.Ready(s.Ctx, dir); return err == nil })

	require.NoError(t, postern("stop").Run())
	require.NoError(t, postern("start").Run())
	s.WaitUntil("it is ready again", func() bool { _, err := endpoint.Ready(s.Ctx, dir); return err == nil })
	s.Ask(posterntest.Member, "after the start")
	line, _ = out.ReadString('\n')
	assert.Contains(t, line, "after the start")

	require.NoError(t, in.Close())
	rest, _ := io.ReadAll(out)
	assert.Empty(t, string(rest))
	assert.NoError(t, cmd.Wait())
}
