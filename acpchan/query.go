package acpchan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/threadtools"
)

const (
	queryTimeout  = 18 * time.Second
	maxQueryBytes = 64 << 10
)

type operation func(threadtools.Tools, context.Context, *postern.Thread, threadtools.Request) (any, error)

var operations = map[string]operation{
	"authorize":   ignoreRequest(threadtools.Tools.GetIdentity),
	"list":        ignoreRequest(threadtools.Tools.ListConversations),
	"orientation": ignoreRequest(threadtools.Tools.GetOrientation),
	"read":        threadtools.Tools.ReadMessages,
	"search":      threadtools.Tools.SearchMessages,
}

func ignoreRequest(run func(threadtools.Tools, context.Context, *postern.Thread, struct{}) (any, error)) operation {
	return func(tools threadtools.Tools, ctx context.Context, t *postern.Thread, _ threadtools.Request) (any, error) {
		return run(tools, ctx, t, struct{}{})
	}
}

// ContextHandler returns a handler for POST /context/v1/query of the contract agent-instance.context/1. It does
// not authenticate requests, and in the mode "owner" it reads everything that the owner's DM may read, so mount it
// behind authentication. It responds with 400 to an invalid query, 403 to denied access, and 502 to a Slack
// failure.
func (a *Agent) ContextHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { a.serveQuery(w, r, "") })
}

// serveQuery handles a query. If credential is not empty, the query may use only that access token.
func (a *Agent) serveQuery(w http.ResponseWriter, r *http.Request, credential string) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		writeFailure(w, http.StatusMethodNotAllowed, errors.New("a query is a POST"))
		return
	}
	var q struct {
		threadtools.Request
		Operation string
		Access    struct{ Mode, Grant string }
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxQueryBytes)).Decode(&q); err != nil {
		writeFailure(w, http.StatusBadRequest, fmt.Errorf("the query is not a JSON object of at most %d KiB: %w", maxQueryBytes>>10, err))
		return
	}
	run := operations[q.Operation]
	if run == nil {
		writeFailure(w, http.StatusBadRequest, errors.New("the operation must be authorize, list, read, search or orientation"))
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	var t *postern.Thread
	err := errors.New(`access must be {"mode":"grant","grant":"…"} or, with the operator's credential, {"mode":"owner"}`)
	if q.Access.Mode == "owner" && credential == "" {
		t, err = a.findOwnerDM(ctx)
	} else if q.Access.Mode == "grant" && (credential == "" || credential == q.Access.Grant) {
		t, err = a.findGrantThread(q.Access.Grant)
	}
	if err != nil {
		writeFailure(w, http.StatusForbidden, err)
		return
	}
	switch result, err := run(a.threadTools, ctx, t, q.Request); {
	case errors.Is(err, postern.ErrOutOfScope) || errors.Is(err, postern.ErrUnknownThread):
		writeFailure(w, http.StatusForbidden, err)
	case errors.Is(err, threadtools.ErrNoQuery):
		writeFailure(w, http.StatusBadRequest, err)
	case err != nil:
		writeFailure(w, http.StatusBadGateway, err)
	default:
		writeJSON(w, http.StatusOK, result)
	}
}

func (a *Agent) findOwnerDM(ctx context.Context) (*postern.Thread, error) {
	if !a.started.Load() {
		return nil, errors.New("the agent has not started yet")
	}
	threads, err := a.bridge.Threads(ctx)
	if err != nil {
		return nil, err
	}
	for _, info := range threads {
		if info.DM && info.User == a.bridge.Access().Owner() {
			return a.bridge.Thread(ctx, info.Channel, info.Root)
		}
	}
	return nil, errors.New("the owner has not sent the bot a DM in the last 30 days; send one first")
}

func writeFailure(w http.ResponseWriter, status int, err error) {
	writeJSON(w, status, object{"error": err.Error()})
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	fmt.Fprintln(w, threadtools.FormatJSON(v))
}

// findGrantThread returns the thread that an access token of a, or of one of its peers, belongs to.
func (a *Agent) findGrantThread(accessToken string) (*postern.Thread, error) {
	for _, peer := range a.peers {
		if thread, err := peer.tools.Load().findThread(accessToken); err == nil {
			return thread, nil
		}
	}
	return a.tools.Load().findThread(accessToken)
}
