package slackio

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/outbox"
)

var errRateLimited = errors.New("waiting for Slack's rate limit")

// schedulerHandle keeps the embedded field unexported.
type schedulerHandle = ratelimit.Handle

// tryCall runs call if the scheduler admits it, and never sleeps. A rate limit is returned as
// [outbox.RetryAfter]; the caller keeps its position if it returns with the same callerID.
func (c *Client) tryCall(ctx context.Context, method, channel, callerID string, call func() error) error {
	scheduler, request := ratelimit.Of(c), ratelimit.Call{Method: method, Channel: channel, ID: callerID, Priority: ratelimit.GetPriority(ctx)}
	if wait := scheduler.Acquire(ctx, request); wait > 0 {
		return outbox.RetryAfter(wrapAPIError(method, errRateLimited), wait)
	}
	err := wrapAPIError(method, call())
	if err == nil {
		return nil
	}
	if wait, limited := parseRateLimit(err); limited {
		scheduler.ReportRateLimit(ctx, request, wait)
		return outbox.RetryAfter(err, max(wait, scheduler.Acquire(ctx, request)))
	}
	return err
}

// callForResult runs call, and retries after rate limits until ctx is done.
func callForResult[T any](ctx context.Context, c *Client, method string, call func(context.Context) (T, error)) (result T, err error) {
	for callerID := rand.Text(); ; {
		err = c.tryCall(ctx, method, "", callerID, func() (err error) {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			result, err = call(ctx)
			return err
		})
		sendErr, limited := errors.AsType[*outbox.SendError](err)
		if !limited {
			return result, err
		}
		if err := sleepContext(ctx, sendErr.After); err != nil {
			ratelimit.Of(c).Release(ctx, ratelimit.Call{Method: method, ID: callerID})
			return result, errors.Join(sendErr.Err, err)
		}
	}
}

// callMethod is callForResult for a call without a result. It ignores the API errors in
// ignoredNames.
func (c *Client) callMethod(ctx context.Context, method string, call func(context.Context) error, ignoredNames ...string) error {
	_, err := callForResult(ctx, c, method, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	if hasErrorName(err, ignoredNames...) {
		return nil
	}
	return err
}

func sleepContext(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
