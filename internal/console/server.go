// Package console serves a home's operations over HTTP: the API, its OpenAPI
// document, health and metrics, and the pages of the console.
package console

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
)

// A Server is the one that serves a home's API.
type Server struct {
	home     *ops.Service
	listen   endpoint.Listen
	keys     ops.Keyring
	public   string // the origin of the proxy, or ""
	identity *identity
	attempts signInLimiter
	http     *http.Server
	release  func()
	end      context.CancelFunc
	serving  sync.WaitGroup
	info     endpoint.Info
}

// errKeptPort marks a failure to listen on the automatically chosen port.
var errKeptPort = errors.New("the console waits for its port")

// Start serves the API until Close. If another process does, it returns nil.
func Start(h *ops.Service, listen endpoint.Listen, stopped bool) (_ *Server, err error) {
	s := &Server{home: h, listen: listen, keys: ops.Keyring{Dir: h.Dir}}
	if listen.PublicURL != "" {
		u, _ := url.Parse(listen.PublicURL) // it has been validated
		s.public = "https://" + strings.TrimSuffix(strings.ToLower(u.Host), ":443")
	}
	secure := listen.Secure()
	if err := listen.CheckPAM(); err != nil {
		return nil, err
	}
	if s.release, err = endpoint.Claim(h.Dir); s.release == nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.release()
		}
	}()
	if secure {
		if s.identity, err = newIdentity(h, listen); err != nil {
			return nil, err
		}
	}
	listener, err := s.openListener()
	if err != nil {
		return nil, err
	}
	s.initInfo(listener.Addr().(*net.TCPAddr).Port, stopped)
	if err := endpoint.Publish(h.Dir, s.info); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	h.Bridge.Firewall().Add(gate.Secret{Name: "the console's token", Value: s.info.Token})
	if secure {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: s.identity.getCertificate})
	}
	baseCtx, end := context.WithCancel(context.Background())
	s.end = end
	s.http = &http.Server{Handler: s.newHandler(), BaseContext: func(net.Listener) context.Context { return baseCtx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(h.Bridge.Logger().Handler(), slog.LevelDebug)}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			h.Bridge.Logger().Error("the console has stopped", "error", err)
		}
	})
	return s, nil
}

func (s *Server) openListener() (listener net.Listener, err error) {
	if s.listen.Port != 0 {
		return s.listen.Open(s.listen.Port)
	}
	last, err := endpoint.Last(s.home.Dir)
	if err != nil {
		return nil, err
	}
	if last.Port != 0 {
		if listener, err = s.listen.Open(last.Port); err != nil && s.listen.Bind == "" {
			err = fmt.Errorf("%w: %w", errKeptPort, err)
		}
		return listener, err
	}
	// These are below the ephemeral port range.
	for range 20 {
		if listener, err = s.listen.Open(20000 + rand.IntN(12000)); err == nil {
			break
		}
	}
	return listener, err
}

func (s *Server) initInfo(port int, stopped bool) {
	addr, scheme := s.listen.Addr(), "http://"
	if addr.IsUnspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	s.info = endpoint.Info{Port: port, Token: ops.NewToken(), Stopped: stopped}
	name := addr.String()
	if s.identity != nil {
		scheme, s.info.KeyDigest = "https://", s.identity.keyDigest
		if s.listen.Addr().IsUnspecified() || s.listen.Certificate != "" {
			name = cmp.Or(s.identity.name, name)
		}
	}
	s.info.URL = scheme + net.JoinHostPort(addr.String(), strconv.Itoa(port))
	s.info.PublicURL = cmp.Or(s.public, scheme+net.JoinHostPort(name, strconv.Itoa(port)))
}

// URL returns the console's address for a browser.
func (s *Server) URL() string { return s.info.PublicURL }

// publishStopped tells the home's other processes to stop or start too.
func (s *Server) publishStopped(stopped bool) {
	info := s.info
	info.Stopped = stopped
	if err := endpoint.Publish(s.home.Dir, info); err != nil {
		s.home.Bridge.Logger().Error("the home's other processes cannot be told", "error", err)
	}
}

// Close ends the requests in progress, and lets another process take over.
func (s *Server) Close() {
	s.end()
	grace, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.http.Shutdown(grace) != nil {
		_ = s.http.Close() // the shutdown timeout has elapsed
	}
	s.serving.Wait()
	s.release()
}
