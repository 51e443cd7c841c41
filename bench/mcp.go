package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/slackio/slacksim"
)

func init() { suites["mcp"] = benchMCP }

const (
	mcpHello = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}` + "\n"
	mcpReady = `{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n"
	mcpCall  = `{"hook_event_name":"PreToolUse","cwd":"/srv/app","tool_name":"Bash","tool_use_id":"call%d","tool_input":{"command":"git status"}}`
	mcpRule  = `{"id":"r%d","effect":"auto_approve","match":{"command":[%q]}}`
)

// buildHookRules returns an access.json whose last rule allows mcpCall.
func buildHookRules(ruleCount int) []byte {
	var rules []string
	for i := range ruleCount - 1 {
		rules = append(rules, fmt.Sprintf(mcpRule, i, fmt.Sprintf("tool%d *", i)))
	}
	rules = append(rules, fmt.Sprintf(mcpRule, ruleCount, "git status"))
	return fmt.Appendf(nil, `{"allowFrom":["U0OWNER"],"policy":[%s]}`, strings.Join(rules, ","))
}

// benchMCP times the real binary, from the start of its process.
func benchMCP(b *Bench) error {
	binary := goBuild(b, "..", "./cmd/postern")
	sim := must(slacksim.Start(slacksim.Config{}))
	defer sim.Close()
	home := b.Dir()
	panicIfError(os.WriteFile(filepath.Join(home, "access.json"), buildHookRules(1), 0o600))
	postern := func(verb, session string) *exec.Cmd {
		cmd := exec.Command(binary, verb, "--home", home, "--session", session)
		cmd.Env, cmd.Stderr = append(sim.Env(), "POSTERN_LOG_LEVEL=error", "CLAUDE_PID=0"), os.Stderr
		return cmd
	}
	session := func() (took float64, stop func()) {
		cmd := postern("mcp", "bench")
		in, out, began := must(cmd.StdinPipe()), must(cmd.StdoutPipe()), time.Now()
		panicIfError(cmd.Start())
		must(io.WriteString(in, mcpHello))
		answer := must(bufio.NewReader(out).ReadString('\n'))
		took = time.Since(began).Seconds() * 1000
		if !strings.Contains(answer, "claude/channel") {
			panicIfError(errors.New("initialize was answered with " + answer))
		}
		must(io.WriteString(in, mcpReady))
		return took, func() { panicIfError(errors.Join(in.Close(), cmd.Wait())) }
	}

	if err := b.Compare("postern mcp: start to initialize answered", "50 ms", Side{"postern", func() (Figures, error) {
		times := make([]float64, b.Size(20))
		for i := range times {
			var stop func()
			times[i], stop = session()
			stop()
		}
		return Figures{"median, ms": computeMedian(times)}, nil
	}}); err != nil {
		return err
	}

	panicIfError(os.WriteFile(filepath.Join(home, "access.json"), buildHookRules(b.Size(1000)), 0o600))
	_, stop := session()
	defer stop()
	timeCommand := func(newCommand func() *exec.Cmd, expected string) func() (Figures, error) {
		return func() (Figures, error) {
			times := make([]float64, b.Size(100))
			for i := range times {
				cmd := newCommand()
				cmd.Stdin = strings.NewReader(fmt.Sprintf(mcpCall, i))
				began := time.Now()
				out, err := cmd.Output()
				times[i] = time.Since(began).Seconds() * 1000
				if err != nil || !bytes.Contains(out, []byte(expected)) {
					return nil, errors.Join(fmt.Errorf("%s printed %q", cmd.Args[1], out), err)
				}
			}
			return Figures{"median, ms": computeMedian(times), "p95, ms": computeQuantile(times, 0.95)}, nil
		}
	}
	return b.Compare("postern hook: a call that the last of 1,000 rules decides", "1.3 times the time of postern version",
		Side{"postern", timeCommand(func() *exec.Cmd { return postern("hook", "bench") }, `"allow"`)},
		Side{"postern version", timeCommand(func() *exec.Cmd { return exec.Command(binary, "version") }, "")},
		Side{"without a channel", timeCommand(func() *exec.Cmd { return postern("hook", "") }, `"allow"`)})
}
