package slackio

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"github.com/postern/postern/outbox"
)

// ErrAuth is matched by errors for a token that Slack rejects.
var ErrAuth = errors.New("the token is revoked or invalid")

// An APIError is a Web API response with ok set to false.
type APIError struct {
	// Name is Slack's name for the error, such as "not_in_channel".
	Method, Name string
	remediation  string
}

func (e *APIError) Error() string {
	return strings.TrimSuffix(e.Method+": "+e.Name+"; "+e.remediation, "; ")
}

// Is reports whether target is [ErrAuth] and e is a token error.
func (e *APIError) Is(target error) bool {
	switch e.Name {
	case "invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "not_allowed_token_type":
		return target == ErrAuth
	case "missing_scope":
		return target == ErrAuth && e.Method == openMethod
	}
	return false
}

// wrapAPIError adds method to err, and converts a Slack error response to an [APIError] with a
// remediation.
func wrapAPIError(method string, err error) error {
	if err == nil {
		return nil
	}
	apiErr, ok := errors.AsType[slack.SlackErrorResponse](err)
	if !ok {
		return fmt.Errorf("%s: %w", method, err)
	}
	e := &APIError{Method: method, Name: apiErr.Err, remediation: strings.Join(apiErr.ResponseMetadata.Messages, "; ")}
	switch {
	case e.Is(ErrAuth) && method == openMethod:
		e.remediation = "Slack does not accept SLACK_APP_TOKEN: make a new App-Level Token with connections:write at https://api.slack.com/apps"
	case e.Is(ErrAuth):
		e.remediation = "Slack does not accept SLACK_BOT_TOKEN: install the app again at https://api.slack.com/apps, and copy the new token"
	case e.Name == "missing_scope":
		e.remediation = "add the bot scope " + apiErr.Needed + ", and install the app again"
	case e.Name == "not_in_channel" || e.Name == "channel_not_found":
		e.remediation = "check the channel's id, and /invite the bot there"
	}
	return e
}

// hasErrorName reports whether err is an [APIError] with one of names.
func hasErrorName(err error, names ...string) bool {
	if e, ok := errors.AsType[*APIError](err); ok {
		for _, name := range names {
			if e.Name == name {
				return true
			}
		}
	}
	return false
}

// parseRateLimit reports whether err is a rate limit, and for how long.
func parseRateLimit(err error) (time.Duration, bool) {
	if limited, ok := errors.AsType[*slack.RateLimitedError](err); ok {
		return max(limited.RetryAfter, 100*time.Millisecond), true
	}
	status, _ := errors.AsType[slack.StatusCodeError](err)
	return time.Second, status.Code == http.StatusTooManyRequests || hasErrorName(err, "ratelimited", "rate_limited")
}

// classifyError wraps err in an [outbox.SendError] if the call had no effect. It returns err
// unchanged if the outcome is unknown.
func classifyError(err error) error {
	status, _ := errors.AsType[slack.StatusCodeError](err)
	_, isAPIError := errors.AsType[*APIError](err)
	_, classified := errors.AsType[*outbox.SendError](err)
	switch {
	case err == nil || classified:
		return err
	case errors.Is(err, ErrAuth):
		return outbox.PauseQueue(err)
	case hasErrorName(err, "internal_error", "fatal_error", "service_unavailable", "unknown_error"):
		return err
	case hasErrorName(err, "request_timeout", "message_limit_exceeded", "org_login_required", "team_added_to_org", "accesslimited",
		"update_failed", "external_channel_migrating"):
		return outbox.RetryAfter(err, 0)
	case isAPIError || status.Code == http.StatusBadRequest || status.Code == http.StatusRequestEntityTooLarge:
		return outbox.Permanent(err)
	case status.Code/100 == 4 && status.Code != http.StatusRequestTimeout && status.Code != 499, isConnectError(err):
		return outbox.RetryAfter(err, 0) // rejected by a proxy, or never connected
	}
	return err
}

func isConnectError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// IsPermanent reports whether a retry of the call that returned err would fail in the same way.
func IsPermanent(err error) bool {
	e, ok := errors.AsType[*outbox.SendError](classifyError(err))
	return ok && e.Permanent
}
