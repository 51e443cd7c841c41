package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
)

// The limits of one command.
const (
	maxProcesses   = 1024
	maxOutputBytes = 64 << 20
)

// The levels that the journal records.
const (
	levelConfined = "confined"
	levelElevated = "elevated"
	levelStartup  = "startup" // an agent's own script, for which no workspace is writable
)

// The exit statuses of a command that the broker did not start, or killed.
const (
	StatusNotRun = 126
	StatusKilled = 137
)

var errTooMuchOutput = fmt.Errorf("its output exceeded %d MiB", maxOutputBytes>>20)

// A Command is a program for a [Scope] to run.
type Command struct {
	// Action is what was authorized. It decides the level.
	Action policy.Action
	// Argv is the program and its arguments. Nil means a shell with Action's command.
	Argv []string
	// Dir is the working directory. Empty means Action.Dir.
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	extraFiles   []*os.File
	usesSnapshot bool
}

// A launch is a sandbox that is ready to start.
type launch struct {
	profile   sandbox.Profile
	env       []string
	repo      repository
	protected []string
}

// prepareLaunch returns the sandbox of a confined or elevated command in s.
func (s *Scope) prepareLaunch(ctx context.Context, isElevated bool) (*launch, error) {
	b := s.broker
	p, err := b.openProject(s.Workspace)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &launch{profile: b.newProfile(append([]string{s.Workspace}, s.Roots...)...), repo: b.findRepository(p.workspace)}
	if err := b.refreshConfig(ctx, p, l.repo); err != nil {
		return nil, err
	}
	// An elevated command has a cache of its own, so that it runs nothing that a confined one cached.
	cacheOwner := p
	if s.Clone != nil {
		if cacheOwner, err = b.openProject(s.Clone.Project); err != nil {
			return nil, err
		}
		l.profile.Read, l.protected = append(l.profile.Read, s.Clone.BorrowedDirs...), s.Clone.listAgentSettings()
	}
	cacheDir := filepath.Join(cacheOwner.dir, map[bool]string{false: "cache", true: "elevated-cache"}[isElevated])
	profile := &l.profile
	profile.MaxProcesses, profile.Write, l.env = maxProcesses, append(profile.Write, cacheDir), b.buildCommandEnv(cacheDir, isElevated)
	profile.Hide = append(profile.Hide, expandAgentPaths(b.opts.Agent.SignIn, b.opts.Env)...)
	if b.shell != "" {
		profile.Hide = append(profile.Hide, filepath.Dir(b.shell))
	}
	for _, name := range agentSettings {
		if p.workspace != b.userHome {
			l.protected = append(l.protected, filepath.Join(p.workspace, name))
		}
	}
	if b.opts.Agent.IsClaude && p.workspace != b.userHome {
		_ = os.Mkdir(filepath.Join(s.getWorkingDir(p), ".claude"), 0o700) // Claude Code loads new settings while a command runs
	}
	if l.repo.root != "" {
		profile.Read, profile.Write = append(profile.Read, l.repo.root), append(profile.Write, l.repo.commonDir, l.repo.gitDir)
		l.protected = append(l.protected, l.repo.listProtectedPaths(p.config)...)
	}
	if profile.ReadOnly = slices.Clone(l.protected); p.workspace == b.userHome {
		// An empty, read-only home: what a command wrote to a temporary one would be lost silently.
		profile.Read, profile.Hide = append(profile.Read, b.userHome), append(profile.Hide, b.userHome)
	}
	if isElevated {
		b.openUserFiles(profile)
		l.env = slices.Concat(l.env, elevatedGitEnv, []string{"PATH=" + b.buildTrustedPath()})
		return l, errors.Join(os.MkdirAll(cacheDir, 0o700), b.prepareElevatedGit(ctx, p, l.repo, profile))
	}
	profile.Read, l.env = append(profile.Read, p.getIdentityPath()), append(l.env, "GIT_CONFIG_GLOBAL="+p.getIdentityPath())
	for _, entry := range p.config {
		if path := b.expandHome(entry.Value); entry.Scope == "global" && entry.Key == "core.excludesfile" && filepath.IsAbs(path) {
			profile.Read = append(profile.Read, path)
		}
	}
	if profile.Proxy = s.newProxy(); p.workspace == "/" {
		return l, nil
	}
	secrets, err := b.listSecrets(ctx, p, cmp.Or(l.repo.root, p.workspace), l.repo)
	profile.Hide = append(profile.Hide, secrets...)
	return l, err
}

// openUserFiles gives profile the host's network, and the user's home and sockets.
func (b *Broker) openUserFiles(profile *sandbox.Profile) {
	profile.HostNetwork = true
	if i := slices.Index(profile.Hide, b.userHome); i >= 0 {
		profile.Hide, profile.ReadOnly = slices.DeleteFunc(profile.Hide, func(path string) bool { return path == b.userHome }), append(profile.ReadOnly, b.userHome)
	}
	profile.Read, profile.Write = append(profile.Read, b.userHome), append(profile.Write, b.settings.Sockets...)
	if socket := getEnv(b.opts.Env, "SSH_AUTH_SOCK"); filepath.IsAbs(socket) {
		profile.Write = append(profile.Write, socket)
	}
	if os.Geteuid() != 0 { // root's files appear as nobody's, and ssh rejects those
		profile.Hide = append(profile.Hide, "/etc/ssh/ssh_config.d")
	}
}

// Run runs c and returns its exit status. The command is killed when ctx or the scope ends. Errors
// of the sandbox go to c.Stderr.
func (s *Scope) Run(ctx context.Context, c Command) (status int) {
	b, startedAt := s.broker, time.Now()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.Context, func() { cancel(context.Cause(s.Context)) })()
	if b.approvals != nil {
		level := map[bool]string{false: levelConfined, true: levelElevated}[c.Action.Elevated]
		defer func() {
			b.approvals.RecordExit(s.Address, s.Clone.Annotate(c.Action), level, status, time.Since(startedAt))
		}()
	}
	l, err := s.prepareLaunch(ctx, c.Action.Elevated)
	if s.Context.Err() != nil || ctx.Err() != nil {
		return StatusKilled
	} else if err != nil {
		s.reportOnce(c.Stderr, "not run", "A command was not run: "+err.Error())
		return StatusNotRun
	}
	line, _ := c.Action.Args["command"].(string)
	if c.Argv == nil {
		c.Argv = []string{findShell(), "-c", line}
	}
	if c.usesSnapshot {
		l.profile.Mounts = append(l.profile.Mounts, b.getSnapshotMount(false))
	}
	quarantine, output := watchProtectedPaths(l.protected), &outputMonitor{onLimit: func() { cancel(errTooMuchOutput) }}
	cmd := sandbox.Command(ctx, l.profile, c.Argv[0], c.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = cmp.Or(c.Dir, c.Action.Dir, s.Workspace), l.env, c.extraFiles
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, output.wrapWriter(c.Stdout), output.wrapWriter(c.Stderr)
	if c.Stdout == c.Stderr { // one pipe keeps the order
		cmd.Stderr = cmd.Stdout
	}
	err = cmd.Run()
	status = getExitStatus(ctx, cmd, err, c.Stderr)
	for _, path := range quarantine() {
		s.reportOnce(c.Stderr, path, "A command may not create files from which Git or an agent starts programs, so one was renamed to "+path+".")
	}
	switch {
	case errors.Is(context.Cause(ctx), errTooMuchOutput):
		s.reportOnce(c.Stderr, "limit", "The sandbox ended a command: "+errTooMuchOutput.Error()+".")
		return StatusKilled
	case errors.Is(err, sandbox.ErrTooManyProcesses):
		s.reportOnce(c.Stderr, "limit", fmt.Sprintf("The sandbox ended a command: it had more than %d processes.", maxProcesses))
	case ctx.Err() != nil:
	case c.Action.Elevated && status == 0 && l.repo.root != "":
		if branches := b.recordUpstreams(ctx, l.repo, line); branches != nil {
			fmt.Fprintf(c.Stderr, "postern: recorded the upstream of %s; ignore Git's errors about its config file\n", strings.Join(branches, ", "))
		}
	case !c.Action.Elevated && status != 0:
		if symptom := s.findConfinementSymptom(string(output.tail)); symptom != "" {
			s.reportOnce(c.Stderr, "confined", fmt.Sprintf("A command failed, probably because of the sandbox (%s). The agent can ask to run it with your credentials; "+
				"an operator can open paths with sandbox.read and sandbox.write in settings.json.", symptom))
		}
	}
	return status
}

// getExitStatus returns the status of a command that has ended with err, and writes to stderr why
// one did not start. A command that fails once ctx has ended was killed, at any stage of its start.
func getExitStatus(ctx context.Context, cmd *sandbox.Cmd, err error, stderr io.Writer) int {
	if err != nil && ctx.Err() != nil {
		return StatusKilled
	}
	if _, exited := errors.AsType[*exec.ExitError](err); cmd.ProcessState == nil && !exited {
		fmt.Fprintln(stderr, "postern: the command was not run:", err)
		return StatusNotRun
	} else if status := cmd.ProcessState.ExitCode(); status >= 0 {
		return status
	}
	return StatusKilled
}

var (
	confinementError = regexp.MustCompile(`(?i)read-only file system|permission denied|operation not permitted|resource busy|network is unreachable|` +
		`could not resolve host|temporary failure in name resolution|could not read username|cannot connect to the docker daemon|connection refused`)
	missingPath = regexp.MustCompile(`(/[^\s:'"]+)['"]?: (?i:no such file or directory)`)
)

// findConfinementSymptom returns the part of a failed command's output that points to the sandbox, or "".
func (s *Scope) findConfinementSymptom(output string) string {
	for _, match := range missingPath.FindAllStringSubmatch(output, 8) {
		// Only for the user's home, and whether or not the file exists: that is not for a command to learn.
		if secretfiles.IsWithin(match[1], s.broker.userHome) && !secretfiles.IsWithin(match[1], s.Workspace) {
			return "the user's home is hidden"
		}
	}
	return strings.ToLower(confinementError.FindString(output))
}

// An outputMonitor enforces the output limit on a command's streams, and keeps their end.
type outputMonitor struct {
	onLimit   func()
	mu        sync.Mutex
	byteCount int
	tail      []byte
}

type monitoredWriter struct {
	*outputMonitor
	destination io.Writer
}

func (m *outputMonitor) wrapWriter(w io.Writer) io.Writer { return &monitoredWriter{m, w} }

func (w *monitoredWriter) Write(p []byte) (int, error) {
	const maxTail = 4 << 10
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byteCount += len(p); w.byteCount > maxOutputBytes {
		w.onLimit()
		return 0, errTooMuchOutput
	}
	w.tail = append(w.tail, p[max(0, len(p)-maxTail):]...)
	w.tail = w.tail[max(0, len(w.tail)-maxTail):]
	return w.destination.Write(p)
}
