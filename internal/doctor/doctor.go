// Package doctor diagnoses a home, and gives a remediation for each problem.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/setup"
)

// The states of a check. Only Fail means that something does not work.
const (
	OK   = "ok"
	Warn = "warn"
	Fail = "fail"
)

// Targets are what [Run] can look at.
var Targets = []string{"all", "home", "slack", "agent"}

// A Check is one finding. Its text holds no secret.
type Check struct {
	Target      string `json:"target"`
	Name        string `json:"name"`
	State       string `json:"state"`
	Detail      string `json:"detail"`
	Remediation string `json:"cure,omitempty"`
}

// Healthy reports whether no check failed.
func Healthy(checks []Check) bool {
	return !slices.ContainsFunc(checks, func(c Check) bool { return c.State == Fail })
}

// Run checks one of [Targets]. It posts nothing to Slack, and sends the agent no prompt.
func Run(ctx context.Context, dir home.Dir, b *postern.Bridge, target string) []Check {
	return (&checker{dir: dir, b: b, firewall: b.Firewall()}).runChecks(ctx, target)
}

// Unopened is [Run] for a home that does not open, for that reason.
func Unopened(ctx context.Context, dir home.Dir, reason error, target string) []Check {
	e := &checker{dir: dir, firewall: setup.Firewall(dir)}
	e.runChecks(ctx, target)
	if !slices.ContainsFunc(e.checks, func(c Check) bool {
		return c.State == Fail && (c.Name == "folder" || c.Target == "home" && strings.Contains(reason.Error(), c.Detail))
	}) {
		e.target = "home"
		e.addResult("opening", "", reason)
	}
	return e.checks
}

func (e *checker) runChecks(ctx context.Context, target string) []Check {
	e.target = "home"
	if target == "" {
		target = "all"
	}
	target, err := jsonc.OneOf(target, Targets...)
	if err != nil {
		e.addResult("target", "", err)
		return e.checks
	}
	if e.dir, err = home.Find(e.dir.Path()); err != nil { // a running process has read .env long ago
		e.addResult(home.Env, "", err)
		return e.checks
	}
	for i, examine := range []func(context.Context){e.checkHome, e.checkSlack, e.checkAgent} {
		if e.target = Targets[i+1]; target == "all" || target == e.target {
			examine(ctx)
		}
	}
	return e.checks
}

type checker struct {
	dir      home.Dir
	b        *postern.Bridge // nil if the home does not open
	firewall *gate.Firewall
	target   string
	checks   []Check
}

func (e *checker) addCheck(name, state, detail, remediation string) {
	detail, _ = e.firewall.Redact(detail)
	remediation, _ = e.firewall.Redact(remediation)
	e.checks = append(e.checks, Check{e.target, name, state, detail, remediation})
}

// addFormatted adds a finding in the form of an error message: cause, semicolon, remediation.
func (e *checker) addFormatted(name, state, format string, args ...any) {
	detail, remediation, _ := strings.Cut(fmt.Sprintf(format, args...), "; ")
	e.addCheck(name, state, detail, remediation)
}

// addResult adds a failure for each line of err or, if that is nil, a success.
func (e *checker) addResult(name, good string, err error) (ok bool) {
	if err == nil {
		e.addCheck(name, OK, good, "")
		return true
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		e.addFormatted(name, Fail, "%s", line)
	}
	return false
}
