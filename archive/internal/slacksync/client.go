package slacksync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/archive/internal/export"
)

const (
	defaultAPIURL     = "https://slack.com/api/"
	requestTimeout    = time.Minute
	maxResponseBytes  = 64 << 20
	maxAttempts       = 5 // for network and server errors; rate limit waits are not counted
	defaultRetryAfter = 30 * time.Second
)

// Client calls Slack's Web API. It keeps each message's JSON as Slack sent it, which an SDK's types do not.
type Client struct {
	token  string
	apiURL *url.URL
	http   http.Client
	logger *slog.Logger
}

// NewClient returns an error unless token is a bot token and apiURL is empty, https, or http on loopback.
func NewClient(token, apiURL string, httpClient *http.Client, logger *slog.Logger) (*Client, error) {
	token = strings.TrimSpace(token)
	if !strings.HasPrefix(strings.TrimPrefix(token, "xoxe."), "xoxb-") || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("SLACK_BOT_TOKEN is missing or invalid: expected a bot token, which starts with xoxb-")
	}
	u, err := url.Parse(cmp.Or(strings.TrimSpace(apiURL), defaultAPIURL))
	if err != nil || u.Host == "" || u.RawQuery != "" ||
		u.Scheme != "https" && (u.Scheme != "http" || u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()) {
		return nil, fmt.Errorf("invalid SLACK_API_URL: expected an https URL such as %s, or http on loopback", defaultAPIURL)
	}
	if strings.Trim(u.Path, "/") == "" {
		u.Path = "/api/"
	}
	c := &Client{token, u, *cmp.Or(httpClient, http.DefaultClient), logger}
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// response has the members that Job uses, of every method.
type response struct {
	OK       bool             `json:"ok"`
	Error    string           `json:"error"`
	Needed   string           `json:"needed"`
	TeamID   string           `json:"team_id"`
	OrgID    string           `json:"enterprise_id"`
	Channels []jsontext.Value `json:"channels"`
	Members  []jsontext.Value `json:"members"`
	Messages []jsontext.Value `json:"messages"`
	HasMore  bool             `json:"has_more"`
	Limited  bool             `json:"is_limited"` // the workspace's plan hides older messages
	Metadata struct {
		NextCursor string `json:"next_cursor"`
	} `json:"response_metadata"`

	body []byte
}

func parseResponse(body []byte) (*response, error) {
	r := &response{body: body}
	if json.Unmarshal(body, r, export.Lenient) != nil {
		return nil, errors.New("the response is not Slack's JSON")
	}
	return r, nil
}

// apiError is a response with "ok": false.
type apiError struct{ method, code, neededScope string }

func (e *apiError) Error() string {
	switch e.code {
	case "missing_scope":
		return fmt.Sprintf("%s: missing_scope; add the scope %s to the Slack app, and install it again", e.method, e.neededScope)
	case "invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive":
		return fmt.Sprintf("%s: %s; check SLACK_BOT_TOKEN", e.method, e.code)
	}
	return e.method + ": " + e.code
}

func hasErrorCode(err error, codes ...string) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && slices.Contains(codes, e.code)
}

// callMethod waits for as long as each Retry-After header requires, and retries transient errors with backoff.
func (c *Client) callMethod(ctx context.Context, method string, args url.Values) (*response, error) {
	for attempt := 1; ; {
		r, delay, err := c.sendRequest(ctx, method, args)
		_, isAPIError := errors.AsType[*apiError](err)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case delay > 0:
			c.logger.Info("waiting for Slack's rate limit", "method", method, "delay", delay)
		case err == nil || isAPIError && !hasErrorCode(err, "internal_error", "fatal_error", "service_unavailable", "request_timeout"):
			return r, err
		case attempt == maxAttempts:
			return nil, fmt.Errorf("%s failed %d times: %w", method, attempt, err)
		default:
			delay = time.Second << (attempt - 1)
			attempt++
			c.logger.Warn("retrying a Slack request", "method", method, "delay", delay, "error", err)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Client) sendRequest(ctx context.Context, method string, args url.Values) (r *response, retryAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.apiURL.JoinPath(method).String(), strings.NewReader(args.Encode()))
	if err != nil {
		return nil, 0, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	received, err := c.http.Do(request)
	if err != nil {
		return nil, 0, err
	}
	defer received.Body.Close()
	retryAfter = defaultRetryAfter
	if seconds, err := strconv.ParseUint(received.Header.Get("Retry-After"), 10, 16); err == nil {
		retryAfter = time.Duration(max(seconds, 1)) * time.Second
	}
	if received.StatusCode == http.StatusTooManyRequests {
		return nil, retryAfter, nil
	} else if received.StatusCode != http.StatusOK {
		return nil, 0, fmt.Errorf("HTTP status %d", received.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(received.Body, maxResponseBytes))
	if err == nil {
		r, err = parseResponse(body)
	}
	switch {
	case err != nil || r.OK:
		return r, 0, err
	case r.Error == "ratelimited":
		return nil, retryAfter, nil
	}
	return nil, 0, &apiError{method, r.Error, r.Needed}
}

// fetchPages calls visit for each page that fetch returns for method.
func fetchPages(ctx context.Context, fetch func(context.Context, string, url.Values) (*response, error), method string, args url.Values, visit func(*response) error) error {
	for {
		r, err := fetch(ctx, method, args)
		if err == nil {
			err = visit(r)
		}
		if err != nil {
			return err
		}
		switch cursor := r.Metadata.NextCursor; {
		case cursor == "" && !r.HasMore:
			return nil
		case cursor == "" || cursor == args.Get("cursor"): // an incomplete list must not imply deletions
			return fmt.Errorf("%s: the response has more pages but no new cursor", method)
		default:
			args.Set("cursor", cursor)
		}
	}
}
