package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/sandbox"
)

// newProxy returns a proxy that allows every host but denied.test, resolves each to address, and
// connects to server whatever it dials. It appends each step to events.
func newProxy(server *httptest.Server, address string, events chan<- string) *sandbox.Proxy {
	return &sandbox.Proxy{
		Authorize: func(_ context.Context, host string, port int) error {
			if events <- fmt.Sprint("authorize ", host, " ", port); host == "denied.test" {
				return errors.New("no")
			}
			return nil
		},
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			events <- "resolve " + host
			parsed, err := netip.ParseAddr(address)
			return []netip.Addr{parsed}, err
		},
		Dial: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
			events <- "dial " + address.String()
			return net.Dial("tcp", server.Listener.Addr().String())
		},
	}
}

func TestProxyAuthorizesThenResolvesThenChecksTheAddress(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "served "+r.URL.RequestURI()) })
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer plain.Close()
	defer secure.Close()
	const resolved = "authorize a.test 80, resolve a.test"
	for _, c := range []struct {
		url, address, events, response string
		allowPrivate                   bool
	}{
		{"http://A.test./x?a;b", "203.0.113.1", resolved + ", dial 203.0.113.1:80", "served /x?a;b", false},
		{"https://example.com/x", "203.0.113.1", "authorize example.com 443, resolve example.com, dial 203.0.113.1:443", "served /x", false},
		{"http://denied.test", "", "authorize denied.test 80", "denied.test is not allowed", false},
		{"https://denied.test", "", "authorize denied.test 443", "Forbidden", false},
		{"http://a.test", "unresolvable", resolved, "unable to parse", false},
		{"http://a.test", "127.0.0.1", resolved, "not a public address", false},
		{"http://a.test", "::ffff:10.0.0.1", resolved, "not a public address", false},
		{"http://a.test", "fe80::1", resolved, "not a public address", false},
		{"http://a.test", "100.64.0.1", resolved, "not a public address", false},
		{"http://a.test", "10.0.0.1", resolved + ", dial 10.0.0.1:80", "served /", true},
		{"http://[::ffff:127.0.0.1]:81", "", "authorize 127.0.0.1 81", "not a public address", false},
		{"http://a*b.test", "", "", "invalid host", false},
		{"ftp://a.test", "", "", "unsupported protocol", false},
	} {
		events := make(chan string, 9)
		proxy := newProxy(map[bool]*httptest.Server{false: plain, true: secure}[strings.HasPrefix(c.url, "https")], c.address, events)
		if c.allowPrivate {
			proxy.AuthorizePrivate = func(context.Context, netip.Addr, int) error { return nil }
		}
		front := httptest.NewServer(proxy)
		transport := secure.Client().Transport.(*http.Transport).Clone()
		transport.DisableKeepAlives, transport.Proxy = true, func(*http.Request) (*url.URL, error) { return url.Parse(front.URL) }
		response, err := (&http.Client{Transport: transport}).Get(c.url)
		actual := fmt.Sprint(err)
		if err == nil {
			body, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			actual = string(body)
		}
		front.Close()
		assert.Contains(t, actual, c.response, c.url)
		var steps []string
		for len(events) > 0 {
			steps = append(steps, <-events)
		}
		assert.Equal(t, c.events, strings.Join(steps, ", "), c.url)
	}
}

func TestProxyReportsEachFailureWithItsStatus(t *testing.T) {
	longestHost := strings.Repeat("a.", 126) + "a"
	var dialed []string
	proxy := &sandbox.Proxy{
		Authorize: func(context.Context, string, int) error { return nil },
		Resolve: func(context.Context, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")}, nil
		},
		// The first address is unreachable, and the second closes the connection.
		Dial: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
			if dialed = append(dialed, address.String()); len(dialed) == 1 {
				return nil, assert.AnError
			}
			conn, peer := net.Pipe()
			return conn, peer.Close()
		},
	}
	for _, c := range []struct {
		method, target    string
		status, dialCount int
	}{
		{http.MethodGet, "/path", http.StatusBadRequest, 0},
		{http.MethodGet, "http://a.test:0", http.StatusForbidden, 0},
		{http.MethodGet, "http://a.test:65536", http.StatusForbidden, 0},
		{http.MethodGet, "http://a" + longestHost, http.StatusForbidden, 0},
		{http.MethodGet, "http://" + longestHost, http.StatusBadGateway, 2},
		{http.MethodConnect, "a.test:443", http.StatusInternalServerError, 2}, // a recorder cannot be hijacked
	} {
		response := httptest.NewRecorder()
		dialed = nil
		proxy.ServeHTTP(response, httptest.NewRequest(c.method, c.target, nil))
		assert.Equal(t, c.status, response.Code, c.target)
		assert.Len(t, dialed, c.dialCount, c.target)
	}
}

func TestTunnelForwardsAHalfClose(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		_, _ = io.WriteString(w, "end of input")
	}))
	defer server.Close()
	front := httptest.NewServer(newProxy(server, "203.0.113.1", make(chan string, 3)))
	defer front.Close()
	conn, err := net.Dial("tcp", front.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "CONNECT a.test:80 HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	_, err = io.ReadFull(conn, make([]byte, len("HTTP/1.1 200")))
	require.NoError(t, err)
	_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	response, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Contains(t, string(response), "end of input")
}
