package slackio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"github.com/slack-go/slack"
)

const (
	callTimeout      = 30 * time.Second
	maxResponseBytes = 64 << 20
)

// errForeignHost is returned for a request that would send a token to another host.
var errForeignHost = errors.New("the address is neither the Slack API nor Slack's file host")

// A transport is the HTTP client under slack-go. Every request holds a token,
// so each one, redirects too, must go to the API's host or the file host.
type transport struct {
	api    *url.URL
	next   http.RoundTripper
	client http.Client
}

func newTransport(apiURL string, client *http.Client) (*transport, error) {
	api, err := url.Parse(cmp.Or(strings.TrimSpace(apiURL), slack.APIURL))
	if err != nil || api.Host == "" || api.Scheme != "https" && api.Scheme != "http" || api.RawQuery != "" || api.Fragment != "" {
		return nil, fmt.Errorf("SLACK_API_URL is not an address such as %s; correct or unset it", slack.APIURL)
	}
	if host := api.Hostname(); api.Scheme == "http" && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("SLACK_API_URL would send the tokens to %s unencrypted; use https, or a loopback address", host)
	}
	if api.Path == "" || api.Path == "/" {
		api.Path = "/api/"
	}
	api.Path = strings.TrimSuffix(api.Path, "/") + "/"
	t := &transport{api: api}
	if client != nil {
		t.client, t.next = *client, cmp.Or(client.Transport, http.DefaultTransport)
	} else {
		t.next = &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: callTimeout},
			MaxIdleConnsPerHost: 512, IdleConnTimeout: 45 * time.Second,
			TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: 2 * callTimeout,
		}
	}
	t.client.Transport = t
	return t, nil
}

func (t *transport) onAPIHost(u *url.URL) bool {
	return u.Scheme == t.api.Scheme && strings.EqualFold(u.Host, t.api.Host)
}

func onFileHost(u *url.URL) bool {
	switch strings.ToLower(u.Host) {
	case "files.slack.com", "files-origin.slack.com", "files.slack-gov.com":
		return u.Scheme == "https"
	}
	return false
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !t.onAPIHost(req.URL) && !onFileHost(req.URL) {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, errForeignHost
	}
	return t.next.RoundTrip(req)
}

// An apiResponse is the response of a message method. The transport decodes it instead of
// slack-go, whose types omit the sender's organisation and fail a whole page on one unexpected
// block.
type apiResponse struct {
	OK       bool          `json:"ok"`
	Error    string        `json:"error"`
	TS       string        `json:"ts"`
	Messages []wireMessage `json:"messages"`
	HasMore  bool          `json:"has_more"`
	Metadata struct {
		Cursor string `json:"next_cursor"`
	} `json:"response_metadata"`
}

type apiResponseKey struct{}

func (a *apiResponse) attachTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, apiResponseKey{}, a)
}

// Do implements slack-go's HTTP client interface.
func (t *transport) Do(req *http.Request) (*http.Response, error) {
	resp, err := t.client.Do(req)
	a, requested := req.Context().Value(apiResponseKey{}).(*apiResponse)
	if err != nil || !requested || resp.StatusCode != http.StatusOK {
		return resp, hideURL(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	if err != nil {
		return nil, err
	}
	if !unmarshalLenient(body, a) || !a.OK && a.Error == "" {
		return nil, errors.New("the response is not a Slack API response")
	}
	rest := `{"ok":true}`
	if !a.OK {
		rest = string(body)
	}
	replaced := *resp
	replaced.Body = io.NopCloser(strings.NewReader(rest))
	return &replaced, nil
}

// unmarshalLenient ignores type mismatches, since Slack uses several types for some fields and one
// mismatch must not lose a message.
func unmarshalLenient(data []byte, v any) bool {
	err := json.Unmarshal(data, v)
	_, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	return err == nil || mistyped
}

// encodeJSON encodes a value that is known to be encodable.
func encodeJSON(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}
