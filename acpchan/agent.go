// Package acpchan puts an agent that speaks the Agent Client Protocol into Slack.
//
// [New] makes a [postern.Service] of the agent's command. One process of the
// agent carries a session for each thread. Its permission requests go through
// the policy, under the names of Claude Code's tools.
//
// A permission is only ever given once, and is journaled first. A tool that ran
// unasked is journaled as such, and stops the turn unless it is a read or a rule
// approves it. The agent gets none of Postern's secrets, and its process group
// does not outlive the bridge.
package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/acp-go-sdk"
	"golang.org/x/sync/semaphore"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan/internal/profile"
	"github.com/postern/postern/acpchan/internal/transport"
	"github.com/postern/postern/internal/threadtools"
)

// An Agent runs an ACP agent as a [postern.Service]. Create one with [New]; the zero value is not usable.
type Agent struct {
	cfg          Config
	peers        []*Agent // of NewRouter, with itself
	routedName   string   // its name in a postern.Router, or ""
	bridge       *postern.Bridge
	log          *slog.Logger
	profile      profile.Profile
	threadTools  threadtools.Tools
	env          []string
	sandbox      *agentSandbox
	policyPath   string // the file of writeAgentPolicy, or ""
	methods      map[string]methodHandler
	tools        atomic.Pointer[toolServer]
	contextTools sync.Map // a set of names
	started      atomic.Bool
	commandCtx   context.Context
	cancel       context.CancelFunc
	tasks        sync.WaitGroup

	processLock *semaphore.Weighted // guards the next four
	process     *process
	failure     error // why process is nil
	failures    int
	retryAt     time.Time

	canRestore      atomic.Bool  // its last process could restore a session
	sessionCount    atomic.Int64 // len(sessions)
	sessionsChanged chan struct{}

	mu       sync.Mutex
	sessions map[string]*session // by Thread.Session
}

var _ postern.Service = (*Agent)(nil)

// New returns an Agent for cfg. It does not validate cfg or start the program; [Agent.Start] does both.
func New(cfg Config) *Agent {
	return &Agent{cfg: cfg, processLock: semaphore.NewWeighted(1), sessionsChanged: make(chan struct{}, 1)}
}

// Start launches the agent's program. The bridge calls it. It returns an error if the Config is invalid, a
// directory or secret is missing, or the program does not complete ACP initialization within two minutes.
//
// In a [postern.Router] the program is launched by the first turn instead, and ends when it has been idle for IdleMs.
func (a *Agent) Start(ctx context.Context, b *postern.Bridge) (_ postern.Profile, err error) {
	if a.cfg, err = a.cfg.resolvePaths(); err != nil {
		return postern.Profile{}, err
	}
	a.bridge, a.log, a.profile, a.sessions = b, b.Logger(), profile.Detect(a.cfg.Command), map[string]*session{}
	if a.routedName = postern.GetAgentName(ctx); a.routedName != "" && a.profile.Name == "" {
		a.profile = profile.FindWrapped(a.cfg.Name)
	}
	a.sessionCount.Store(0)
	a.threadTools = threadtools.Tools{Firewall: b.Firewall(), Archive: a.cfg.Search, PublicChannels: a.cfg.PublicChannels}
	if a.env, err = a.buildEnvironment(); err != nil {
		return postern.Profile{}, err
	}
	a.methods = map[string]methodHandler{acp.ClientMethodSessionRequestPermission: newMethodHandler((*turn).handlePermissionRequest)}
	a.registerCallbacks()
	defer func() {
		if err != nil {
			a.closeSandbox()
		}
	}()
	if err := a.startSandbox(ctx); err != nil {
		return postern.Profile{}, err
	}
	defer func() {
		if err != nil {
			a.removeAgentPolicy()
		}
	}()
	if err := cmp.Or(a.checkOwnSettings(a.cfg.Dir), a.writeAgentPolicy()); err != nil {
		return postern.Profile{}, err
	}
	reportedName := ""
	if a.process = nil; a.routedName != "" {
		if _, err := exec.LookPath(a.cfg.Command[0]); err != nil {
			return postern.Profile{}, transport.NewStartError(a.cfg.Command[0], err)
		}
	} else if reportedName, err = a.launchFirstProcess(ctx); err != nil {
		return postern.Profile{}, err
	}
	a.commandCtx, a.cancel = context.WithCancel(context.Background())
	if a.process != nil {
		a.tasks.Go(a.process.superviseUntilExit)
	}
	if err := a.serveTools(); err != nil {
		return postern.Profile{}, errors.Join(err, a.Close())
	}
	a.tasks.Go(a.superviseSessions)
	a.tasks.Go(a.pruneIdleWorkspaces)
	a.started.Store(true)
	name := cmp.Or(a.cfg.Name, a.profile.Name, reportedName, profile.FindProgramName(a.cfg.Command))
	if names := a.listWithheldVariables(); len(names) > 0 {
		a.log.Info("the agent's process does not get these credentials; list those that it needs in inheritEnv", "agent", name, "variables", names)
	}
	a.log.Info("the agent is ready", "agent", name, "dir", a.cfg.Dir)
	return postern.Profile{Name: name, AsksFirst: a.asksFirst(), Verbs: a.listChatCommands()}, nil
}

// launchFirstProcess launches the program and returns the name that it reports. If that shows that the command wraps
// a known agent, it launches it again with that agent's profile.
func (a *Agent) launchFirstProcess(ctx context.Context) (reportedName string, err error) {
	if a.process, err = a.launchProcess(ctx); err != nil {
		return "", err
	}
	if wrapped := profile.FindWrapped(profile.Detect([]string{a.process.Info.Name}).Name); a.profile.Name == "" && wrapped.Name != "" {
		a.process.Stop()
		a.profile = wrapped
		if err := a.startSandbox(ctx); err != nil {
			return "", err
		}
		if a.process, err = a.launchProcess(ctx); err != nil {
			return "", err
		}
	}
	return a.process.Info.Name, nil
}

// Close terminates the agent's process group and the tool server. The bridge calls it after a successful Start. It
// always returns nil.
func (a *Agent) Close() error {
	a.cancel()
	_ = a.processLock.Acquire(context.Background(), 1) // cancel has interrupted any launch in progress
	if a.process != nil {
		a.process.Stop()
	}
	a.removeAgentPolicy()
	a.processLock.Release(1)
	a.closeSandbox()
	a.tools.Load().closeServer()
	a.tasks.Wait()
	return nil
}

// Serve sends t to its thread's session and streams the response to Slack. The bridge calls it. The error wraps
// [postern.ErrUnavailable] if the prompt was not sent and can be retried, and [postern.ErrInterrupted] if the agent
// exited or hung after that.
func (a *Agent) Serve(ctx context.Context, t *postern.Turn) error {
	s, err := a.acquireSession(ctx, t.Thread, false)
	if errors.Is(err, errInvalidRecord) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", postern.ErrUnavailable, err)
	}
	defer s.releaseResources()
	endPreparation := s.beginPreparation(ctx, t.Thread)
	if err := s.ensureOpen(ctx, t.Thread); err != nil {
		return err
	}
	return s.serveTurn(ctx, t, endPreparation)
}

func durationOrDefault(ms int64, fallback time.Duration) time.Duration {
	return cmp.Or(time.Duration(ms)*time.Millisecond, fallback)
}

// summarizeText returns text as one line of about n bytes. It redacts before it truncates, since the firewall cannot
// match a partial secret.
func (a *Agent) summarizeText(text string, n int) string {
	text, _ = a.bridge.Firewall().Redact(threadtools.TruncateBytes(text, n+16<<10))
	return threadtools.TruncateBytes(strings.Join(strings.Fields(text), " "), n)
}
