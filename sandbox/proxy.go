package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Proxy is an HTTP proxy for [Profile.Proxy]. It forwards plain requests and CONNECT tunnels to
// the hosts that Authorize allows, and does not intercept TLS.
type Proxy struct {
	// Authorize is called for each connection, before host is resolved, and may block. host is in
	// lower case. An error rejects the connection with status 403. A nil Authorize rejects all.
	Authorize func(ctx context.Context, host string, port int) error
	// AuthorizePrivate is called as well if the address to dial is not public: loopback, private,
	// link-local and the like. Nil rejects such addresses.
	AuthorizePrivate func(ctx context.Context, address netip.Addr, port int) error
	// Resolve returns the addresses of host. Nil means the system's resolver.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	// Dial connects to an address that has been checked. Nil means a TCP connection.
	Dial func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

const dialTimeout = 30 * time.Second

var (
	errRejected = errors.New("the sandbox's proxy rejected the connection")
	hostName    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`) })

	// reservedRanges lists the ranges that are not public although netip calls them global unicast.
	// The IPv6 ones embed an IPv4 address.
	reservedRanges = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("::/96"), netip.MustParsePrefix("64:ff9b::/32"), netip.MustParsePrefix("2002::/16"),
	}
)

// isPublic reports whether address is routed on the Internet and is not one of this host's.
func isPublic(address netip.Addr) bool {
	for _, reserved := range reservedRanges {
		if reserved.Contains(address) {
			return false
		}
	}
	local, _ := net.InterfaceAddrs() // without them, only the ranges are checked
	for _, own := range local {
		if prefix, err := netip.ParsePrefix(own.String()); err == nil && prefix.Addr() == address {
			return false
		}
	}
	return address.IsGlobalUnicast() && !address.IsPrivate()
}

// ServeHTTP serves one proxy request.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect && r.URL.Scheme != "http" {
		http.Error(w, "expected CONNECT, or an absolute http URL", http.StatusBadRequest)
		return
	}
	upstream, err := p.connectToHost(r.Context(), r.URL.Hostname(), cmp.Or(r.URL.Port(), "80"))
	if err != nil {
		http.Error(w, err.Error(), map[bool]int{true: http.StatusForbidden, false: http.StatusBadGateway}[errors.Is(err, errRejected)])
		return
	}
	defer upstream.Close()
	if r.Method == http.MethodConnect {
		serveTunnel(r.Context(), w, upstream)
		return
	}
	forwarder := httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) { request.Out.URL.RawQuery = request.In.URL.RawQuery },
		Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return upstream, nil }},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	forwarder.ServeHTTP(w, r)
}

// connectToHost authorizes host, resolves it, and dials the first permitted address that responds.
func (p *Proxy) connectToHost(ctx context.Context, host, portText string) (net.Conn, error) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	port, err := strconv.ParseUint(portText, 10, 16)
	literal, parseErr := netip.ParseAddr(host)
	if parseErr == nil {
		host = literal.Unmap().WithZone("").String()
	}
	if err != nil || port == 0 || parseErr != nil && (len(host) > 253 || !hostName().MatchString(host)) {
		return nil, fmt.Errorf("%w: invalid host %.80q or port %.20q", errRejected, host, portText)
	}
	if p.Authorize == nil || p.Authorize(ctx, host, int(port)) != nil {
		return nil, fmt.Errorf("%w: %s is not allowed", errRejected, host)
	}
	addresses := []netip.Addr{literal}
	if parseErr != nil {
		if addresses, err = p.resolveHost(ctx, host); err != nil {
			return nil, err
		}
	}
	err = fmt.Errorf("%s has no address", host)
	for _, address := range addresses {
		address = address.Unmap().WithZone("")
		if !isPublic(address) && (p.AuthorizePrivate == nil || p.AuthorizePrivate(ctx, address, int(port)) != nil) {
			err = fmt.Errorf("%w: %s is not a public address", errRejected, address)
			continue
		}
		var conn net.Conn
		if conn, err = p.dialAddress(ctx, netip.AddrPortFrom(address, uint16(port))); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (p *Proxy) resolveHost(ctx context.Context, host string) ([]netip.Addr, error) {
	if p.Resolve != nil {
		return p.Resolve(ctx, host)
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (p *Proxy) dialAddress(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	if p.Dial != nil {
		return p.Dial(ctx, address)
	}
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address.String())
}

// serveTunnel copies bytes in both directions until upstream closes or ctx ends.
func serveTunnel(ctx context.Context, w http.ResponseWriter, upstream net.Conn) {
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { upstream.Close() })()
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n") // the copies detect a closed client
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	go func() {
		_, _ = io.Copy(upstream, io.MultiReader(strings.NewReader(string(early)), client))
		if conn, ok := upstream.(interface{ CloseWrite() error }); ok {
			_ = conn.CloseWrite()
		}
	}()
	_, _ = io.Copy(client, upstream)
}
