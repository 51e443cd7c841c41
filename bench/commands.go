package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
)

func init() { suites["verbs"] = benchCommands }

// benchCommands times the command line, from the start of its process to the end.
func benchCommands(b *Bench) error {
	binary, home := goBuild(b, "..", "./cmd/postern"), b.Dir()
	sim := must(slacksim.Start(slacksim.Config{}))
	defer sim.Close()
	sim.AddChannel(slacksim.Channel{ID: "C0OPS"})
	rules := []policy.Rule{{ID: "posts", Effect: policy.AutoApprove, Match: policy.Match{Tool: policy.ToolPost}}}
	for _, m := range mixedRules(b, b.Size(100)) {
		rules = append(rules, m.ours)
	}
	access := must(json.Marshal(map[string]any{"allowFrom": []string{"U0OWNER"}, "postTo": []string{"C0OPS"}, "policy": rules}))
	panicIfError(os.WriteFile(filepath.Join(home, "access.json"), access, 0o600))

	return b.Compare(fmt.Sprintf("The command line, with %d rules", len(rules)-1), "none", Side{"postern", func() (Figures, error) {
		figures := Figures{}
		for _, verb := range []struct {
			name string
			args []string
		}{
			{"post", []string{"post", "--channel", "C0OPS", "--text", "The build is green."}},
			{"policy explain", []string{"policy", "explain", "--tool", "Bash", "--args", `{"command": "git status"}`}},
			{"policy check", []string{"policy", "check"}},
			{"access show", []string{"access", "show"}},
			{"outbox list", []string{"outbox", "list"}},
			{"journal verify", []string{"journal", "verify"}},
			{"journal show", []string{"journal", "show"}},
		} {
			times := make([]float64, 10)
			for i := range times {
				cmd := exec.Command(binary, verb.args...)
				cmd.Env = append(sim.Env(), "POSTERN_HOME="+home)
				start := time.Now()
				if out, err := cmd.CombinedOutput(); err != nil {
					return nil, fmt.Errorf("%s: %w: %s", verb.name, err, out)
				}
				times[i] = time.Since(start).Seconds() * 1000
			}
			figures[verb.name+", ms"] = computeMedian(times)
		}
		return figures, nil
	}})
}
