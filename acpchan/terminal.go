package acpchan

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/threadtools"
	"github.com/postern/postern/policy"
)

const (
	maxTerminals      = 16
	maxTerminalOutput = 1 << 20
)

// A terminal is one isolated command. It ends with its turn at the latest.
type terminal struct {
	stop      context.CancelFunc
	onRelease func()
	done      chan struct{}
	exit      object

	mu        sync.Mutex
	limit     int
	text      []byte
	truncated bool
}

type terminalRequest struct {
	Command, Cwd    string
	Args            []string
	Env             []struct{ Name, Value string }
	OutputByteLimit *int
}

// formatLine returns the shell command line that is both authorized and run.
func (r terminalRequest) formatLine() (string, error) {
	line := r.Command // without arguments, agents send a whole line
	if len(r.Args) > 0 {
		words := []any{r.Command}
		for _, arg := range r.Args {
			words = append(words, arg)
		}
		line = formatCommandLine(words)
	}
	var exports string
	for _, v := range r.Env {
		value := formatCommandLine([]any{v.Value})
		if !variableName.MatchString(v.Name) || value == "" {
			return "", fmt.Errorf("the variable %q cannot be set", threadtools.TruncateBytes(v.Name, 60))
		}
		exports += "export " + v.Name + "=" + value + "; "
	}
	if strings.TrimSpace(line) == "" {
		return "", errors.New("the command is empty or cannot be quoted")
	}
	return exports + line, nil
}

func (t *turn) createTerminal(ctx context.Context, req terminalRequest) (any, error) {
	dir := cmp.Or(req.Cwd, t.dir)
	line, err := req.formatLine()
	if _, _, outside := t.findRoot(dir); err != nil || outside != nil {
		return nil, cmp.Or(err, outside)
	}
	id, term := rand.Text(), &terminal{done: make(chan struct{}), limit: maxTerminalOutput}
	if req.OutputByteLimit != nil {
		term.limit = min(max(*req.OutputByteLimit, 0), maxTerminalOutput)
	}
	term.onRelease = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.terminals, id)
	}
	t.mu.Lock()
	full := len(t.terminals) >= maxTerminals
	if !full {
		t.terminals[id] = term
	}
	t.mu.Unlock()
	if full {
		return nil, fmt.Errorf("a turn may have %d terminals; release one", maxTerminals)
	}
	action := policy.Action{Tool: policy.ToolBash, Args: object{"command": line}, Dir: filepath.Clean(dir)}
	if t.agent.sandbox.enabled {
		action = t.scope.SetLevel(action)
	}
	if err := t.authorizeCallback(ctx, action, func(a policy.Action) bool { return a.Args["command"] == line || a.Args["command"] == req.Command }); err != nil {
		term.onRelease()
		return nil, err
	}
	var commandCtx context.Context
	commandCtx, term.stop = context.WithTimeout(t.ctx, durationOrDefault(t.agent.cfg.TerminalTimeoutMs, DefaultTerminalTimeout))
	t.tasks.Go(func() {
		defer close(term.done)
		defer term.stop()
		status := t.scope.Run(commandCtx, broker.Command{Action: action, Stdout: term, Stderr: term})
		if term.exit = (object{"exitCode": status}); status == broker.StatusKilled {
			term.exit = object{"signal": "SIGKILL"}
		}
		if errors.Is(commandCtx.Err(), context.DeadlineExceeded) {
			fmt.Fprint(term, "\n[ended at the time limit]\n")
		}
		t.Report(action, formatOutcome(status == 0))
	})
	return object{"terminalId": id}, nil
}

func newTerminalHandler(serve func(*terminal, context.Context) (any, error)) methodHandler {
	return newMethodHandler(func(t *turn, ctx context.Context, req struct{ TerminalID string }) (any, error) {
		t.mu.Lock()
		term := t.terminals[req.TerminalID]
		t.mu.Unlock()
		if term == nil {
			return nil, errors.New("this turn has no such terminal")
		}
		return serve(term, ctx)
	})
}

// Write keeps the end of the output.
func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	if term.text = append(term.text, p...); len(term.text) > term.limit {
		term.text, term.truncated = term.text[len(term.text)-term.limit:], true
	}
	return len(p), nil
}

func (term *terminal) getOutput(context.Context) (any, error) {
	result := object{}
	select {
	case <-term.done:
		result["exitStatus"] = term.exit
	default:
	}
	term.mu.Lock()
	defer term.mu.Unlock()
	result["output"], result["truncated"] = strings.ToValidUTF8(string(term.text), ""), term.truncated
	return result, nil
}

func (term *terminal) waitForExit(ctx context.Context) (any, error) {
	select {
	case <-term.done:
		return term.exit, nil
	case <-ctx.Done():
		return nil, errTurnEnded
	}
}

func (term *terminal) killProcess(context.Context) (any, error) {
	term.stop()
	<-term.done
	return object{}, nil
}

func (term *terminal) releaseResources(ctx context.Context) (any, error) {
	defer term.onRelease()
	return term.killProcess(ctx)
}
