package console

import (
	"crypto/subtle"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/bearer"
	"github.com/postern/postern/internal/ops"
)

// MaxBody bounds a request. The longest post fits.
const MaxBody = 2 * postern.MaxTextBytes

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed page
var pages embed.FS

func (s *Server) newHandler() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.writeError(w, serve(w, r)) })
	}
	route("/api/v1/", s.serveAPI)
	route("GET /api/v1/openapi.json", serveOpenAPI)
	route("/context/v1/query", s.serveContext)
	route("GET /session", s.serveSignInMethods)
	route("POST /session", s.signIn)
	route("DELETE /session", s.signOut)
	route("GET /healthz", func(w http.ResponseWriter, _ *http.Request) error {
		return writeJSON(w, http.StatusOK, object{"ok": true})
	})
	route("GET /readyz", s.serveReady)
	route("GET /metrics", s.serveMetrics)
	route("GET /certificate/root.crt", s.serveRootCertificate)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, pages, "page/index.html") })
	mux.HandleFunc("GET /page/{file}", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".js") { // Windows's registry may say otherwise
			w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
		}
		http.ServeFileFS(w, r, pages, "page/"+r.PathValue("file"))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Minute))
		}
		if err := s.checkOrigin(r); err != nil {
			s.writeError(w, err)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// checkOrigin rejects an unknown Host header (DNS rebinding) and cross-origin requests.
func (s *Server) checkOrigin(r *http.Request) error {
	host := strings.ToLower(r.Host)
	name := (&url.URL{Host: host}).Hostname()
	addr, err := netip.ParseAddr(name)
	isKnownHost := name == "localhost" || addr.IsLoopback() || s.isProxied(r) ||
		s.identity != nil && (err == nil || s.identity.names.VerifyHostname(name) == nil)
	if !isKnownHost {
		return ops.Fail(http.StatusForbidden, "the console does not answer to that host name; name a proxy with --public-url")
	}
	own := "http://" + host
	if r.TLS != nil {
		own = "https://" + host
	}
	if origin := strings.ToLower(r.Header.Get("Origin")); origin != "" && origin != own && origin != s.public {
		return ops.Fail(http.StatusForbidden, "requests from other sites are refused")
	}
	return nil
}

func (s *Server) isProxied(r *http.Request) bool {
	return s.public == "https://"+strings.TrimSuffix(strings.ToLower(r.Host), ":443")
}

// authenticateRequest checks the credential. There is no cookie: a browser would send it to
// every other port of this host.
func (s *Server) authenticateRequest(r *http.Request) (ops.Caller, error) {
	switch token := bearer.ParseToken(r.Header); {
	case token == "":
		return ops.Caller{}, ops.Fail(http.StatusUnauthorized, "send a credential as Authorization: Bearer TOKEN; make one with: postern credential create")
	case subtle.ConstantTimeCompare([]byte(token), []byte(s.info.Token)) == 1:
		return ops.Owner(), nil
	default:
		return s.keys.Check(token)
	}
}

func (s *Server) requireScope(r *http.Request, need ops.Scope) error {
	who, err := s.authenticateRequest(r)
	if err != nil {
		return err
	}
	return who.May(need)
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, ops.Fail(http.StatusRequestEntityTooLarge, "the request is over %d KiB", limit>>10)
	} else if err != nil {
		return nil, ops.Fail(http.StatusBadRequest, "the request was interrupted: %w", err)
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // an operation may wait for a person
	return body, nil
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) error {
	who, err := s.authenticateRequest(r)
	if err != nil {
		return err
	}
	body, err := readBody(w, r, MaxBody)
	if err != nil {
		return err
	}
	target := url.URL{Path: strings.TrimPrefix(r.URL.Path, "/api/v1/"), RawQuery: r.URL.RawQuery}
	result, err := s.home.Do(r.Context(), who, r.Method, &target, body)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, result)
}

func (s *Server) serveContext(w http.ResponseWriter, r *http.Request) error {
	if err := s.requireScope(r, ops.Context); err != nil {
		return err
	}
	agent, _ := admin.Of(s.home.Bridge).GetAgent()
	provider, ok := agent.(interface{ ContextHandler() http.Handler })
	if !ok {
		return ops.Fail(http.StatusNotFound, "only postern acp provides context")
	}
	if status, err := s.home.Bridge.Status(r.Context()); err != nil || !status.Running {
		return ops.Fail(http.StatusServiceUnavailable, "the connection is not running")
	}
	provider.ContextHandler().ServeHTTP(w, r)
	return nil
}

func (s *Server) serveRootCertificate(w http.ResponseWriter, _ *http.Request) error {
	if s.identity == nil || s.identity.root == nil {
		return ops.Fail(http.StatusNotFound, "this console uses no private CA")
	}
	w.Header().Set("Content-Type", "application/x-x509-ca-cert")
	_, _ = w.Write(s.identity.root) // the client may have gone
	return nil
}

type object = map[string]any

func writeJSON(w http.ResponseWriter, status int, v any) error {
	data, err := json.Marshal(v)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(append(data, '\n')) // the client may have gone
	}
	return err
}

func (s *Server) writeError(w http.ResponseWriter, err error) {
	if err == nil {
		return
	}
	status := ops.StatusOf(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	text, _ := s.home.Bridge.Firewall().Redact(err.Error())
	_ = writeJSON(w, status, object{"error": text}) // text always encodes
}
