package acpchan

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/acp-go-sdk"
	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/acpchan/internal/transport"
)

// setupTimeout allows for a launcher that downloads the agent first.
const setupTimeout = 2 * time.Minute

var errSetupTimeout = errors.New("the agent gave no answer in two minutes")

// A process is one run of the agent's program, with all its sessions.
type process struct {
	*transport.Process
	initializeResponse
	agent        *Agent
	startedAt    time.Time
	openRequests atomic.Int32 // to the agent

	sharedToolsLock *semaphore.Weighted
	sharedToolDirs  map[string]bool // the directories for which the context tools are registered

	mu            sync.Mutex
	sessions      map[string]*session   // by the agent's id
	opening       int                   // new sessions whose id is not known yet
	earlyCommands map[string][]command  // commands announced for those sessions
	requesters    map[string]*requester // by JSON-RPC request ID
	markers       map[string]*requester // by marker, until the request ID is known
	userCount     int                   // of the turns and commands that hold it
	releasedAt    time.Time
	isRetired     bool // it takes no new work
}

// launchProcess starts the agent's program, and returns once it has completed ACP initialization.
func (a *Agent) launchProcess(ctx context.Context) (_ *process, err error) {
	p := &process{agent: a, startedAt: time.Now(), sessions: map[string]*session{}, earlyCommands: map[string][]command{},
		requesters: map[string]*requester{}, markers: map[string]*requester{}, sharedToolsLock: semaphore.NewWeighted(1), sharedToolDirs: map[string]bool{}}
	command, env, err := a.buildCommand()
	if err != nil {
		return nil, err
	}
	p.Process, err = transport.Start(transport.Config{
		Command: command, Dir: a.cfg.Dir, Env: env, Logger: a.log, Summarize: a.summarizeText,
		OnRequest: p.handleRequest, OnUpdate: p.handleUpdate, OnWrite: p.recordRequestID,
		OnOversized: func(sessionID string, err error) {
			if t := p.findTurn(sessionID); t != nil {
				t.abort(err)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	if err := p.sendInitialize(ctx); err != nil {
		p.Stop()
		return nil, err
	}
	a.canRestore.Store(p.Capabilities.Load || p.Capabilities.Session.Resume != nil)
	return p, nil
}

// sendRequest calls the agent. If ctx holds a requester, that receives the agent's questions about the request.
func sendRequest[T any](ctx context.Context, p *process, method string, params object) (T, error) {
	if who, ok := ctx.Value(requesterKey{}).(*requester); ok {
		defer p.markRequest(params, who)()
	}
	p.openRequests.Add(1)
	defer p.openRequests.Add(-1)
	return transport.Request[T](ctx, p.Process, method, params)
}

func (p *process) sendInitialize(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, setupTimeout, errSetupTimeout)
	defer cancel()
	cfg := p.agent.cfg
	p.initializeResponse, err = sendRequest[initializeResponse](ctx, p, acp.AgentMethodInitialize, object{
		"protocolVersion": acp.ProtocolVersionNumber,
		"clientInfo":      object{"name": "postern", "version": "1"},
		"clientCapabilities": object{
			"fs":          object{"readTextFile": cfg.Files, "writeTextFile": cfg.Files},
			"terminal":    cfg.Terminals,
			"auth":        object{"terminal": true}, // so that such a method can be explained
			"elicitation": object{"form": object{}, "url": object{}},
		}})
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, errSetupTimeout):
		err = fmt.Errorf("%w%s", err, p.FormatLastOutput())
		fallthrough
	case err != nil:
		return fmt.Errorf("%s did not start as an ACP agent: %w; run it by hand, and check that its arguments select ACP, as in `opencode acp`%s", cfg.Command[0], err, p.agent.formatSandboxHint())
	case p.Protocol != acp.ProtocolVersionNumber:
		return fmt.Errorf("the agent speaks version %d of ACP, and Postern version %d; update the older one", p.Protocol, acp.ProtocolVersionNumber)
	}
	return nil
}

func (p *process) findSession(id string) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sessions[id]
}

// findTurn returns the running turn of a session, or nil.
func (p *process) findTurn(sessionID string) *turn {
	if s := p.findSession(sessionID); s != nil {
		return s.turn.Load()
	}
	return nil
}
