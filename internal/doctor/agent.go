package doctor

import (
	"cmp"
	"context"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/claudecode"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/mcpchan"
)

func (e *checker) checkAgent(ctx context.Context) {
	if e.b != nil && !e.checkSandbox(ctx) {
		return
	}
	agents, err := loadAgentConfigs(e.dir.Path())
	if e.b != nil && err == nil {
		agents, err = ListAgentConfigs(e.b)
	}
	switch only, isSingle := agents[""]; {
	case err != nil:
		e.addResult("agent", "", err)
	case e.b == nil:
		e.addCheck("agent", Fail, "not tried, since the home does not open", "mend what postern doctor --target home reports")
	case isSingle && len(only.Command) == 0:
		e.checkClaude(ctx)
	default:
		for _, name := range slices.Sorted(maps.Keys(agents)) {
			e.checkACPAgent(ctx, name, agents[name])
		}
	}
}

// checkACPAgent starts one agent. Its name is empty if it is the only one.
func (e *checker) checkACPAgent(ctx context.Context, name string, cfg acpchan.Config) {
	label := strings.TrimSpace("agent " + name)
	var report acpchan.Report
	err := withTrialBridge(ctx, e.b, e.b.Settings(), func(trial *postern.Bridge) (err error) {
		report, err = acpchan.Check(ctx, trial, cfg)
		if err != nil {
			return redactError(trial, err)
		}
		for i, warning := range report.Warnings {
			report.Warnings[i], _ = trial.Firewall().Redact(warning)
		}
		return nil
	})
	if err != nil { // its further lines are the agent's own
		e.addFormatted(label, Fail, "%v", err)
		return
	}
	if last := e.findLastAgent(ctx); name == "" && last != "" && last != report.Name {
		e.addFormatted(label, Fail, "this home belongs to the agent %q, and refuses %q; put that one back in settings.json, or give this one another --home", last, report.Name)
		return
	}
	e.addResult(label, strings.TrimSpace(report.Name+" "+report.Version)+" starts and opens a session", nil)
	for _, warning := range report.Warnings {
		e.addFormatted(label, Warn, "%s", warning)
	}
}

// checkSandbox runs the self-test, and reports whether an agent can be started.
func (e *checker) checkSandbox(ctx context.Context) bool {
	enabled, err := setup.CheckSandbox(ctx, e.dir)
	if err == nil && !enabled {
		e.addCheck("sandbox", Warn, "it is off, so an approved command can read Postern's home", `set "sandbox": {"mode": "on"} in settings.json`)
		return true
	}
	return e.addResult("sandbox", "a confined command cannot read the home", err)
}

// findLastAgent names the agent that last ran here, which is the only one that may.
func (e *checker) findLastAgent(ctx context.Context) string {
	for r, err := range journal.Read(ctx, e.dir.Path(home.Journal), journal.Query{Kinds: []string{audit.Start}, Backward: true}) {
		var d audit.Data
		if err != nil || r.Decode(&d) != nil || d.Name != "" { // the home's checks report a broken journal
			return d.Name
		}
	}
	return ""
}

func (e *checker) checkClaude(ctx context.Context) {
	settings, err := mcpchan.ReadSettings(e.b)
	if err != nil {
		e.addResult("agent", "", err)
		return
	}
	var installation claudecode.Installation
	path, err := exec.LookPath(home.Expand(settings.Command[0]))
	if err == nil {
		installation, err = claudecode.Inspect(ctx, append([]string{path}, settings.Command[1:]...), e.b.Environ())
	}
	switch problem := cmp.Or(installation.Unsafe, installation.ChannelsOff); {
	case problem != nil && slices.Contains([]string{"", "claude-code"}, e.findLastAgent(ctx)):
		e.addFormatted("agent", Fail, "%v", problem)
	case problem != nil || installation.Warning != nil: // another agent uses this home, or the problem is not certain
		e.addFormatted("agent", Warn, "%v", cmp.Or(problem, installation.Warning))
	case err == nil:
		e.addResult("agent", "Claude Code "+installation.Version+" is at "+path+", and tells you itself if it needs a sign-in", nil)
	case len(e.b.Settings().Claude) > 0:
		e.addCheck("agent", Fail, err.Error(), `install Claude Code, or correct "claude" in settings.json`)
	default:
		e.addCheck("agent", Warn, "settings.json names no agent to try, and Claude Code is not installed", "run: postern setup -- AGENT...")
	}
}
