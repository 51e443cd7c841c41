package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
)

// stuckAfter is how long a message may wait before that is a fault.
const stuckAfter = 5 * time.Minute

func (e *checker) checkHome(ctx context.Context) {
	probe, err := os.CreateTemp(e.dir.Path(), ".doctor-")
	if errors.Is(err, fs.ErrNotExist) {
		e.addCheck("folder", Fail, e.dir.Path()+" does not exist", "run: postern setup")
		return
	} else if err != nil {
		e.addFormatted("folder", Fail, "the home cannot be written: %v; make it writable, or choose another with --home", err)
	} else {
		e.addResult("folder", e.dir.Path(), errors.Join(probe.Close(), os.Remove(probe.Name())))
	}
	if runtime.GOOS != "windows" {
		e.addResult("file modes", "private", e.checkFileModes())
	}
	for _, name := range []string{setup.BotToken, setup.AppToken} {
		if saved := e.dir.Vars()[name]; saved != "" && saved != e.dir.Getenv(name) {
			e.addCheck(home.Env, Warn, name+" in the environment hides another in .env", "unset it, unless that is meant")
		}
	}
	e.checkSettings()
	e.checkRules()
	if _, err := os.Stat(e.dir.Path(home.PublicKey)); err == nil {
		report, err := journal.Verify(ctx, e.dir.Path(home.Journal), journal.VerifyOptions{})
		if err != nil {
			e.addCheck("journal", Fail, err.Error(), "keep the files as they are, and see: postern journal verify")
		} else {
			e.addResult("journal", fmt.Sprintf("%d entries verify", report.Entries), nil)
		}
	}
	if e.b != nil {
		e.addResult("outbox", "nothing is stuck", e.checkOutbox(ctx))
		e.checkCatchUp(ctx)
		e.checkHosts(ctx)
		e.checkStatus(ctx)
	}
	e.checkService(ctx)
}

// checkSettings finds what would keep a process from starting, or its console from being served.
func (e *checker) checkSettings() {
	listen, err := setup.ReadSettings(e.dir)
	if !e.addResult(home.Settings, "nothing is wrong in it", err) || listen.Off {
		return
	}
	last, err := endpoint.Last(e.dir)
	if err == nil {
		err = listen.Try(e.dir)
	}
	if err == nil && listen.Port == 0 {
		listen.Port = last.Port
		if err = listen.Try(e.dir); err != nil && listen.Bind == "" { // the agent runs without it
			e.addFormatted("console", Warn, "%v", err)
			return
		}
	}
	e.addResult("console", "it can be served", err)
}

// checkStatus adds the problems of Bridge.Status that no other check has reported.
func (e *checker) checkStatus(ctx context.Context) {
	status, err := e.b.Status(ctx)
	for _, problem := range status.Problems {
		if !slices.ContainsFunc(e.checks, func(c Check) bool { return c.State == Fail && strings.HasPrefix(problem, c.Detail) }) {
			err = errors.Join(err, errors.New(problem))
		}
	}
	if err != nil {
		e.addResult("status", "", err)
	}
}

// checkCatchUp adds a check only for a problem that a scan has recorded.
func (e *checker) checkCatchUp(ctx context.Context) {
	problems, _ := state.View(ctx, admin.Of(e.b).Txn.DB, intake.ListProblems) // the database has a check of its own
	for _, problem := range problems {
		e.addResult("catch-up", "", errors.New(problem))
	}
}

func (e *checker) checkHosts(ctx context.Context) {
	if e.dir.Getenv("POSTERN_DATABASE_URL") == "" {
		return
	}
	problems, err := admin.Of(e.b).ListHostProblems(ctx)
	for _, problem := range problems {
		err = errors.Join(err, errors.New(problem))
	}
	e.addResult("hosts", "all that run on the shared database have these rules", err)
}

func (e *checker) checkService(ctx context.Context) {
	s, err := service.Find(e.dir)
	switch {
	case errors.Is(err, service.ErrNotInstalled):
	case err != nil:
		e.addResult("service", "", err)
	case !s.Running(ctx):
		e.addCheck("service", Warn, s.Name()+" is installed but not running", "see postern service logs, then run: postern service start")
	default:
		e.addResult("service", s.Name()+" is running", nil)
	}
}

func (e *checker) checkFileModes() error {
	paths := []string{e.dir.Path(), e.dir.Path(home.Env), e.dir.Path(home.JournalKey)}
	secrets, _ := os.ReadDir(e.dir.Path("secrets")) // most homes have none
	for _, secret := range secrets {
		paths = append(paths, filepath.Join(e.dir.Path("secrets"), secret.Name()))
	}
	var errs []error
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
			errs = append(errs, fmt.Errorf("%s is open to other users; run: chmod go-rwx %q", path, path))
		}
	}
	return errors.Join(errs...)
}

func (e *checker) checkRules() {
	access, p, err := setup.Rules(e.dir)
	switch {
	case err != nil:
		e.addResult(home.Access, "", err)
		return
	case len(access.AllowFrom)+len(access.Channels) == 0:
		e.addCheck(home.Access, Fail, "nobody is allowed in", "run postern setup, or: postern access allow USER_ID")
	case len(access.AllowFrom) == 0:
		e.addCheck(home.Access, Warn, "there is no owner to approve anything", "run: postern access allow USER_ID")
	default:
		e.addResult(home.Access, fmt.Sprintf("%d owner(s), %d channel(s), %d rule(s)", len(access.AllowFrom), len(access.Channels), len(p.Rules())), nil)
	}
	for _, f := range p.Check() {
		e.addCheck("policy", Warn, fmt.Sprintf("%s:%d: %s", home.Access, f.Line, f.Message), "see: postern policy check")
	}
}

func (e *checker) checkOutbox(ctx context.Context) error {
	items, err := admin.Of(e.b).ListOutbox(ctx)
	stuck, reason := 0, "nothing is sending it"
	for _, item := range items {
		if item.State == outbox.Dead || item.State == outbox.Uncertain || time.Since(item.Changed) > stuckAfter {
			if stuck++; item.Reason != "" {
				reason = item.Reason
			}
		}
	}
	if stuck > 0 {
		return fmt.Errorf("%d message(s) are not delivered: %s; see: postern outbox list", stuck, reason)
	}
	return err
}
