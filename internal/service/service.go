// Package service keeps a home's agent running under the user's own account: as
// a systemd user unit, a launchd agent or a Windows scheduled task.
package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
)

// The service's files in a home.
const (
	Record  = "service.json"
	LogFile = "service.log" // where the system keeps no log
)

// ErrNotInstalled means that the home has no service.
var ErrNotInstalled = errors.New("this home has no service; add one with: postern service install")

// A Service is the one service of a home.
type Service struct {
	Version int `json:"version"`
	// System is a GOOS.
	System string `json:"system"`
	Label  string `json:"label"`
	Home   string `json:"home"`
	// Program and Args run in Dir, with Path as their PATH.
	Program string   `json:"program"`
	Args    []string `json:"args"`
	Dir     string   `json:"dir"`
	Path    string   `json:"path"`
	// File is what the system reads.
	File string `json:"file"`
}

// A plan is what one system needs: a file, and commands for each step.
type plan struct {
	file                         string
	text                         []byte
	install, start, stop, remove [][]string
	// state prints something that holds running, if the service is.
	state   []string
	running string
}

func (s *Service) buildPlan() (plan, error) {
	switch s.System {
	case "linux":
		return s.planSystemd()
	case "darwin":
		return s.planLaunchd()
	case "windows":
		return s.planScheduledTask()
	}
	return plan{}, fmt.Errorf("no service manager of %s is known; run postern acp under one yourself", s.System)
}

// Name is the service's name in the system.
func (s *Service) Name() string {
	words := regexp.MustCompile(`[a-z0-9]+`).FindAllString(strings.ToLower(s.Label), -1)
	return strings.Join(append([]string{"postern"}, words...), "-")
}

// Self returns the running program's file, with links followed.
func Self() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

const maxLabel = 64

// Install registers s, to start at each sign-in. It replaces nothing.
func Install(ctx context.Context, dir home.Dir, s *Service) error {
	if present, err := Find(dir); err == nil {
		return fmt.Errorf("this home has the service %s already; to change it, first run: postern service uninstall", present.Name())
	} else if !errors.Is(err, ErrNotInstalled) {
		return err
	}
	s.Version, s.Home, s.Label = 1, dir.Path(), strings.TrimSpace(s.Label)
	if len(s.Label) > maxLabel || s.Label != "" && s.Name() == "postern" {
		return fmt.Errorf("the label needs a letter from a to z or a digit, and has at most %d bytes", maxLabel)
	}
	for _, text := range append([]string{s.Label, s.Home, s.Program, s.Dir, s.Path}, s.Args...) {
		if strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%q holds a control character, which a service's file cannot", text)
		}
	}
	p, err := s.buildPlan()
	if err != nil {
		return err
	}
	s.File = p.file
	if err := os.MkdirAll(filepath.Dir(s.File), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(s.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, for another home; give this one another --label or, if that home is gone, remove the file", s.File)
	} else if err != nil {
		return err
	}
	_, err = f.Write(p.text)
	record, _ := json.MarshalIndent(s, "", "  ")
	if err = errors.Join(err, f.Close()); err == nil {
		err = endpoint.Write(dir.Path(Record), record)
	}
	if err == nil {
		err = runCommands(ctx, p.install...)
	}
	if err != nil {
		return errors.Join(err, s.removeRecord())
	}
	return nil
}

// Find returns the home's service, or [ErrNotInstalled].
func Find(dir home.Dir) (*Service, error) {
	data, err := os.ReadFile(dir.Path(Record))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotInstalled
	} else if err != nil {
		return nil, err
	}
	s := new(Service)
	if json.Unmarshal(data, s) != nil || s.Version != 1 {
		return nil, fmt.Errorf("%s is damaged or from a newer release; remove it and the service by hand", dir.Path(Record))
	}
	was, _ := os.Stat(s.Home)
	if now, _ := os.Stat(dir.Path()); !os.SameFile(was, now) {
		return nil, fmt.Errorf("the service in %s is that of %s; if this home is a copy, remove that file", dir.Path(Record), s.Home)
	}
	return s, nil
}

// Running asks the system.
func (s *Service) Running(ctx context.Context) bool {
	p, err := s.buildPlan()
	if err != nil {
		return false
	}
	out, _ := exec.CommandContext(ctx, p.state[0], p.state[1:]...).Output() // each fails for a stopped service
	return bytes.Contains(out, []byte(p.running))
}

// Start starts the service, unless it runs.
func (s *Service) Start(ctx context.Context) error {
	p, err := s.buildPlan()
	if err != nil || s.Running(ctx) {
		return err
	}
	_ = runCommands(ctx, p.stop...) // launchd does not load again a job that is waiting to be retried
	return runCommands(ctx, p.start...)
}

// Stop stops the service until Start or the next sign-in.
func (s *Service) Stop(ctx context.Context) error {
	p, err := s.buildPlan()
	if err != nil {
		return err
	}
	if err := runCommands(ctx, p.stop...); err != nil && s.Running(ctx) {
		return err
	}
	return nil
}

// Restart stops and starts the service.
func (s *Service) Restart(ctx context.Context) error {
	if err := s.Stop(ctx); err != nil {
		return err
	}
	return s.Start(ctx)
}

// Uninstall stops and removes the service. The home stays.
func (s *Service) Uninstall(ctx context.Context) error {
	p, err := s.buildPlan()
	if err == nil {
		err = s.Stop(ctx)
	}
	if _, absent := os.Stat(s.File); err == nil && absent == nil {
		err = runCommands(ctx, p.remove...)
	}
	if err != nil {
		return err
	}
	return s.removeRecord()
}

func (s *Service) removeRecord() error {
	for _, path := range []string{s.File, filepath.Join(s.Home, Record)} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Logs writes the last lines of the service's log and, with follow, all further ones until ctx ends.
func (s *Service) Logs(ctx context.Context, w io.Writer, lines int, follow bool) error {
	n, log := fmt.Sprint(lines), filepath.Join(s.Home, LogFile)
	command, flag := []string{"journalctl", "--user-unit", s.Name() + ".service", "--no-pager", "--output=cat", "--lines", n}, "--follow"
	switch s.System {
	case "darwin":
		command, flag = []string{"tail", "-n", n}, "-F"
	case "windows":
		command, flag = []string{"powershell", "-NoProfile", "-Command", "Get-Content -LiteralPath $env:POSTERN_LOG -Tail " + n}, "-Wait"
	}
	if follow {
		command = append(command, flag)
	}
	if s.System == "darwin" {
		command = append(command, log)
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = w, w, append(os.Environ(), "POSTERN_LOG="+log)
	if err := cmd.Run(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s: %w", command[0], err)
	}
	return nil
}

// StartDetached starts a command that survives a restart of the home's service.
func StartDetached(ctx context.Context, dir home.Dir, program string, args ...string) error {
	if s, err := Find(dir); err == nil && s.System == "linux" { // systemd ends all that a unit started
		command := []string{"systemd-run", "--user", "--collect", "--quiet", "--setenv=PATH=" + os.Getenv("PATH"), "--", program}
		for _, arg := range args {
			command = append(command, strings.ReplaceAll(arg, "$", "$$"))
		}
		return runCommands(ctx, command)
	}
	cmd := exec.Command(program, args...)
	cmd.SysProcAttr = newDetachedAttr()
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // it reports for itself
	return nil
}

func runCommands(ctx context.Context, commands ...[]string) error {
	for _, c := range commands {
		if out, err := exec.CommandContext(ctx, c[0], c[1:]...).CombinedOutput(); err != nil {
			output := cmp.Or(strings.TrimSpace(string(out)), err.Error())
			if strings.Contains(output, "connect to") {
				output += "; sign in as this user directly, not through su or sudo, on a machine that runs systemd"
			}
			return fmt.Errorf("%s: %s", strings.Join(c[:min(3, len(c))], " "), output)
		}
	}
	return nil
}
