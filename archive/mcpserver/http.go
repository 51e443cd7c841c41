package mcpserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/bearer"
)

const (
	maxRequestBytes = 64 << 10
	shutdownTimeout = 30 * time.Second
)

// HTTPOptions configure authentication and audiences. The zero value serves public channels without a token,
// on loopback only.
type HTTPOptions struct {
	// Tokens maps each bearer token to its audience. If it is empty, every
	// client reads as Audience.
	Tokens   map[string]archive.Audience
	Audience archive.Audience
	// AllowedHosts are exact Host values, with the port if clients send it. With
	// none, a request to a loopback address must name a loopback host.
	AllowedHosts []string
	// AllowedOrigins are the browser origins that may call. Any other is
	// rejected, except the server's own loopback address.
	AllowedOrigins []string
	// AllowUnauthenticated lets [Serve] listen beyond loopback with no token.
	AllowUnauthenticated bool
}

// Handler serves /mcp, /healthz and /readyz. It trusts no forwarding header.
func Handler(a *archive.Archive, opts HTTPOptions) http.Handler {
	endpoints := map[archive.Audience]http.Handler{}
	endpoint := func(audience archive.Audience) http.Handler {
		if endpoints[audience] == nil {
			server := New(a, audience)
			endpoints[audience] = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
				Stateless: true, JSONResponse: true, MaxRequestBodyBytes: maxRequestBytes, PropagateRequestCancellation: true,
				DisableLocalhostProtection: len(opts.AllowedHosts) > 0,
			})
		}
		return endpoints[audience]
	}
	byToken := map[[sha256.Size]byte]http.Handler{} // keyed by digest, so that lookup time does not depend on the token
	for token, audience := range opts.Tokens {
		byToken[sha256.Sum256([]byte(token))] = endpoint(audience)
	}
	mux := http.NewServeMux()
	if len(byToken) == 0 {
		mux.Handle("/mcp", endpoint(opts.Audience))
	} else {
		mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
			token := bearer.ParseToken(r.Header)
			if h := byToken[sha256.Sum256([]byte(token))]; h != nil && token != "" {
				h.ServeHTTP(w, r)
				return
			}
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the token as Authorization: Bearer TOKEN", http.StatusUnauthorized)
		})
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeProbeResponse(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) { writeProbeResponse(w, a.Ready(r.Context())) })
	return opts.checkHostAndOrigin(mux)
}

func writeProbeResponse(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	status := "ok"
	if err != nil {
		status = "unavailable"
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, `{"status":"`+status+`"}`+"\n") // fails only if the client disconnected
}

// checkHostAndOrigin applies the host and origin allowlists.
func (o HTTPOptions) checkHostAndOrigin(next http.Handler) http.Handler {
	listed := func(list []string, value string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(strings.TrimSuffix(item, "/"), value) })
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Cache-Control", "no-store")
		if len(o.AllowedHosts) > 0 && !listed(o.AllowedHosts, r.Host) {
			http.Error(w, "this Host is not in MCP_ALLOWED_HOSTS", http.StatusForbidden)
			return
		}
		if origins := r.Header.Values("Origin"); len(origins) > 0 {
			if len(origins) > 1 || !listed(o.AllowedOrigins, origins[0]) && !isOwnLoopbackOrigin(origins[0], r.Host) {
				http.Error(w, "this Origin is not in MCP_ALLOWED_ORIGINS", http.StatusForbidden)
				return
			}
			h.Set("Access-Control-Allow-Origin", origins[0])
			h.Set("Vary", "Origin")
			if r.Method == http.MethodOptions {
				h.Set("Access-Control-Allow-Methods", http.MethodPost)
				h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
				w.WriteHeader(http.StatusNoContent)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// isOwnLoopbackOrigin reports whether origin is this server's loopback address. MCP's conformance suite
// requires that origin to be accepted; no web page has it, because this server serves none.
func isOwnLoopbackOrigin(origin, host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return origin == "http://"+host && (name == "localhost" || net.ParseIP(name).IsLoopback())
}

// ErrExposed is returned for a non-loopback address when there is no token and AllowUnauthenticated is false.
var ErrExposed = errors.New("refusing to listen beyond loopback with no token")

func (o HTTPOptions) checkAddress(address net.Addr) error {
	if tcp, ok := address.(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && len(o.Tokens) == 0 && !o.AllowUnauthenticated {
		return ErrExposed
	}
	return nil
}

// Listen listens on a TCP address. It returns [ErrExposed] if [Serve] would reject the address.
func Listen(address string, opts HTTPOptions) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err == nil {
		err = opts.checkAddress(resolved)
	}
	if err != nil {
		return nil, err
	}
	return net.Listen("tcp", resolved.String())
}

// Serve serves [Handler] on l until ctx is done, then waits up to 30 seconds for running requests. It closes
// l, and may return [ErrExposed].
func Serve(ctx context.Context, l net.Listener, a *archive.Archive, opts HTTPOptions) error {
	if err := opts.checkAddress(l.Addr()); err != nil {
		return errors.Join(err, l.Close())
	}
	server := &http.Server{Handler: Handler(a, opts), MaxHeaderBytes: maxRequestBytes,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: shutdownTimeout, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(l) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	err := server.Shutdown(drain)
	if <-ended; err != nil {
		return errors.Join(err, server.Close())
	}
	return nil
}
