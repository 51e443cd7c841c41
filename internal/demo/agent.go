package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/coder/acp-go-sdk"
)

// The files of the demo's project.
const (
	logFile   = "old.log"
	notesFile = "notes.txt"
)

// agent is a small ACP agent without a model. It acts on a few words, and asks first.
type agent struct {
	conn  *acp.Connection
	ready chan struct{}
	dirs  sync.Map // by session
}

// ServeAgent speaks ACP until in ends.
func ServeAgent(in io.Reader, out io.Writer) {
	a := &agent{ready: make(chan struct{})}
	a.conn = acp.NewConnection(a.handleRequest, out, in)
	close(a.ready)
	<-a.conn.Done()
}

type object = map[string]any

func (a *agent) handleRequest(ctx context.Context, method string, params json.RawMessage) (any, *acp.RequestError) {
	<-a.ready
	var request struct {
		Cwd, SessionID string
		Prompt         []struct{ Text string }
	}
	if err := json.Unmarshal(params, &request); err != nil {
		return nil, acp.NewInvalidParams(err.Error())
	}
	switch method {
	case acp.AgentMethodInitialize:
		return object{"protocolVersion": acp.ProtocolVersionNumber, "agentInfo": object{"name": "postern-demo", "version": "1"}}, nil
	case acp.AgentMethodSessionNew:
		session := rand.Text()
		a.dirs.Store(session, request.Cwd)
		return object{"sessionId": session}, nil
	case acp.AgentMethodSessionCancel:
		return nil, nil
	case acp.AgentMethodSessionPrompt:
		if len(request.Prompt) == 0 {
			return nil, acp.NewInvalidParams("an empty prompt")
		}
		answer, err := a.respondToPrompt(ctx, request.SessionID, request.Prompt[len(request.Prompt)-1].Text)
		if err == nil {
			err = a.sendUpdate(ctx, request.SessionID, object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": answer}})
		}
		if err != nil {
			return nil, acp.NewInternalError(err.Error())
		}
		return object{"stopReason": acp.StopReasonEndTurn}, nil
	}
	return nil, acp.NewMethodNotFound(method)
}

func (a *agent) respondToPrompt(ctx context.Context, session, text string) (string, error) {
	directory, _ := a.dirs.Load(session)
	dir, _ := directory.(string)
	switch lower := strings.ToLower(text); {
	case strings.Contains(lower, "the approver's reason: "):
		_, reason, _ := strings.Cut(text, "reason: ")
		reason, _, _ = strings.Cut(reason, "\n")
		return "Understood: " + reason, nil
	case strings.Contains(lower, "typo"):
		return a.fixTypo(ctx, session, dir)
	case strings.Contains(lower, "files"):
		return a.runTool(ctx, session, "ls", func() (string, error) {
			files, err := os.ReadDir(dir)
			var names []string
			for _, file := range files {
				if !strings.HasPrefix(file.Name(), ".") {
					names = append(names, file.Name())
				}
			}
			return "The project holds: " + strings.Join(names, ", "), err
		})
	case strings.Contains(lower, "delete"):
		return a.runTool(ctx, session, "rm "+logFile, func() (string, error) {
			return "I deleted " + logFile + ".", os.RemoveAll(filepath.Join(dir, logFile))
		})
	case strings.Contains(lower, "notes"):
		return a.runTool(ctx, session, "cat "+notesFile, func() (string, error) {
			notes, err := os.ReadFile(filepath.Join(dir, notesFile))
			return "The notes say: " + string(notes), err
		})
	}
	return "I can fix the typo, list the files, delete the log, or show the notes. You said: " + text, nil
}

// runTool asks for a command, and if that is allowed does what the command would.
func (a *agent) runTool(ctx context.Context, session, command string, do func() (string, error)) (string, error) {
	return a.requestTool(ctx, session, object{"toolCallId": rand.Text(), "title": command, "kind": "execute", "rawInput": object{"command": command}}, do)
}

// requestTool asks for permission for call, and runs do if it is given.
func (a *agent) requestTool(ctx context.Context, session string, call object, do func() (string, error)) (string, error) {
	decision, err := acp.SendRequest[struct{ Outcome struct{ OptionID string } }](a.conn, ctx, acp.ClientMethodSessionRequestPermission, object{
		"sessionId": session, "toolCall": call,
		"options": []object{{"optionId": "yes", "name": "Allow", "kind": "allow_once"}, {"optionId": "no", "name": "Deny", "kind": "reject_once"}}})
	answer, status := fmt.Sprintf("I was not allowed to run `%s`.", call["title"]), "failed"
	if decision.Outcome.OptionID == "" { // the prompt was cancelled
		answer = ""
	}
	if err == nil && decision.Outcome.OptionID == "yes" {
		if answer, err = do(); err == nil {
			status = "completed"
		}
	}
	return answer, errors.Join(err, a.sendUpdate(ctx, session, object{"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status}))
}

func (a *agent) sendUpdate(ctx context.Context, session string, update object) error {
	return a.conn.SendNotification(ctx, acp.ClientMethodSessionUpdate, object{"sessionId": session, "update": update})
}
