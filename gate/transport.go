package gate

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Transport returns a round tripper that fails with [ErrSecret] if a request's URL, headers or
// body contain a declared secret whose Hosts do not include the request's host. Each redirect is
// checked too. A nil next means [http.DefaultTransport].
func (f *Firewall) Transport(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return &transport{firewall: f, next: next}
}

type transport struct {
	firewall *Firewall
	next     http.RoundTripper
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	var sent bytes.Buffer
	if r.Body != nil && r.Body != http.NoBody {
		_, err := sent.ReadFrom(r.Body)
		_ = r.Body.Close()
		if err != nil {
			return nil, fmt.Errorf("read the request's body: %w", err)
		}
		r = r.WithContext(r.Context())
		r.Body = io.NopCloser(bytes.NewReader(sent.Bytes()))
	}
	sent.WriteString("|" + r.URL.String() + "|" + r.Host)
	for name, values := range r.Header {
		sent.WriteString("|" + name + "|" + strings.Join(values, "|"))
	}
	isForbidden := func(f *secretEncoding) bool { return f.secret != nil && !f.secret.allowsHost(r.URL) }
	if found := t.firewall.getScanner().findNext(sent.String(), 0, false, true, isForbidden); found.encoding != nil {
		host, _ := t.firewall.Redact(r.URL.Host)
		return nil, fmt.Errorf("the request %w (%s) that may not go to %s", ErrSecret, found.encoding.name, host)
	}
	return t.next.RoundTrip(r)
}

// CloseIdleConnections forwards [http.Client.CloseIdleConnections] to next.
func (t *transport) CloseIdleConnections() {
	if next, ok := t.next.(interface{ CloseIdleConnections() }); ok {
		next.CloseIdleConnections()
	}
}

func (s *Secret) allowsHost(u *url.URL) bool {
	name := strings.ToLower(u.Hostname())
	return slices.ContainsFunc(s.Hosts, func(host string) bool {
		host = strings.ToLower(host)
		if domain, ok := strings.CutPrefix(host, "*."); ok {
			return strings.HasSuffix(name, "."+domain)
		}
		return host == name || host == strings.ToLower(u.Host)
	})
}
