package acpchan

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/postern/postern/acpchan/internal/profile"
	"github.com/postern/postern/internal/bearer"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern"
)

const (
	serverName = profile.ToolServerName
	// accessTokenTTL is how long an access token stays valid after its thread's last turn.
	accessTokenTTL = 30 * time.Minute
	grantMeta      = "io.github.bkrabach.conversation"

	kindAccessToken, kindKey = "grant", "key"
	keyArgument              = "conversation_key"
)

var errInvalidToken = errors.New("the grant is unknown or has expired")

// A toolServer serves the context tools on loopback. Each session has its own access token (a "grant" on the
// wire), of which only a hash is kept. A nil toolServer serves nothing.
type toolServer struct {
	url    string
	relay  []string
	server *http.Server
	// sharedToken authenticates an agent that uses one connection for all its sessions. It grants no access by itself:
	// each call identifies its session by a key from the prompt.
	sharedToken string

	mu       sync.Mutex
	sessions map[digest]*session
	issued   map[*session][]digest
}

type digest = [sha256.Size]byte

func hashToken(kind, token string) digest { return sha256.Sum256([]byte(kind + " " + token)) }

func (a *Agent) serveTools() error {
	if a.cfg.NoTools {
		return nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf(`cannot serve the context tools: %w; "noTools" turns them off`, err)
	}
	ts := &toolServer{url: "http://" + listener.Addr().String(), relay: a.cfg.Relay, sessions: map[digest]*session{}, issued: map[*session][]digest{}}
	if a.profile.SharesTools {
		ts.sharedToken = rand.Text()
	}
	tools := a.newMCPServer()
	mux := http.NewServeMux()
	mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}))
	mux.HandleFunc("/context/v1/query", func(w http.ResponseWriter, r *http.Request) { a.serveQuery(w, r, bearer.ParseToken(r.Header)) })
	ts.server = &http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := bearer.ParseToken(r.Header); ts.findSession(kindAccessToken, token) == nil && (token == "" || hashToken(kindAccessToken, token) != hashToken(kindAccessToken, ts.sharedToken)) {
			writeFailure(w, http.StatusUnauthorized, errInvalidToken)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxQueryBytes)
		mux.ServeHTTP(w, r)
	})}
	a.tools.Store(ts)
	a.tasks.Go(func() { _ = ts.server.Serve(listener) }) // it ends with close
	return nil
}

func (ts *toolServer) closeServer() {
	if ts != nil {
		_ = ts.server.Close()
	}
}

// registerSession issues the session's credentials, adds its access token to meta, and returns its MCP server
// list.
func (ts *toolServer) registerSession(s *session, p *process, team string, meta object) []object {
	if ts == nil {
		return []object{}
	}
	ts.revokeCredentials(s)
	accessToken := rand.Text()
	ts.addCredential(s, hashToken(kindAccessToken, accessToken))
	meta[grantMeta] = object{"provider_id": "slack:" + team, "grant": accessToken}
	if ts.sharedToken != "" {
		accessToken, s.key = ts.sharedToken, rand.Text()
		ts.addCredential(s, hashToken(kindKey, s.key))
	}
	switch {
	case p.Capabilities.MCP.HTTP:
		return []object{{"type": "http", "name": serverName, "url": ts.url + "/mcp", "headers": []object{{"name": "Authorization", "value": "Bearer " + accessToken}}}}
	case len(ts.relay) > 0:
		return []object{{"name": serverName, "command": ts.relay[0], "args": ts.relay[1:],
			"env": []object{{"name": relayURL, "value": ts.url + "/mcp"}, {"name": relayGrant, "value": accessToken}}}}
	}
	return []object{}
}

func (ts *toolServer) addCredential(s *session, h digest) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.sessions[h], ts.issued[s] = s, append(ts.issued[s], h)
}

func (ts *toolServer) revokeCredentials(s *session) {
	if ts == nil {
		return
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, h := range ts.issued[s] {
		delete(ts.sessions, h)
	}
	delete(ts.issued, s)
}

func (ts *toolServer) findSession(kind, token string) *session {
	if ts == nil {
		return nil
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.sessions[hashToken(kind, token)]
}

// findThread returns the thread that an access token belongs to.
func (ts *toolServer) findThread(accessToken string) (*postern.Thread, error) {
	s := ts.findSession(kindAccessToken, accessToken)
	if s == nil {
		return nil, errInvalidToken
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.turn.Load() == nil && time.Since(s.lastUsed) > accessTokenTTL {
		return nil, errInvalidToken
	}
	return s.thread, nil
}

// findCallerTurn returns the running turn that a tool call comes from.
func (ts *toolServer) findCallerTurn(req *mcp.CallToolRequest) (*turn, error) {
	s := ts.findSession(kindAccessToken, bearer.ParseToken(req.Extra.Header))
	if ts.sharedToken != "" {
		var args object
		_ = json.Unmarshal(req.Params.Arguments, &args) // they have met the schema
		key, _ := args[keyArgument].(string)
		if s = ts.findSession(kindKey, key); s == nil {
			return nil, errors.New(keyArgument + " must be the one in the latest message")
		}
	}
	if s != nil {
		if t := s.turn.Load(); t != nil {
			return t, nil
		}
	}
	return nil, errors.New("no turn is running in this conversation")
}

// openWithSharedTools opens a session of an agent that shares its MCP servers. Only the first session in dir lists
// them, since listing them again interrupts calls in progress.
func (p *process) openWithSharedTools(ctx context.Context, dir string, open func(first bool) error) error {
	if err := p.sharedToolsLock.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	if p.sharedToolDirs[dir] {
		p.sharedToolsLock.Release(1)
		return open(false)
	}
	defer p.sharedToolsLock.Release(1)
	err := open(true)
	p.sharedToolDirs[dir] = err == nil
	return err
}
