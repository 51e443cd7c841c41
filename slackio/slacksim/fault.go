package slacksim

import (
	"net/url"
	"slices"
	"time"
)

// A Call is one Web API request. Args includes the fields of a JSON body, with objects and arrays
// as JSON text.
type Call struct {
	Method string
	Args   url.Values
}

// A Fault describes an injected failure of one call. The zero Fault injects nothing.
type Fault struct {
	// Error, Status and Hangup replace the response: with ok:false and this error name, with this
	// HTTP status, or with a closed connection. The call then has no effect unless Apply is set.
	Error  string
	Status int
	Hangup bool
	Apply  bool
	// RetryAfter goes with status 429, rounded up to seconds.
	RetryAfter time.Duration
	// ApplyAfter executes a call whose response was replaced, after this delay.
	ApplyAfter time.Duration
	// Delay postpones the response, but not the effect.
	Delay time.Duration
	// EchoAfter delays the call's events, and DropEcho loses them.
	EchoAfter time.Duration
	DropEcho  bool

	retry bool // marks the events as retries
}

func (f Fault) replacesResponse() bool { return f.Error != "" || f.Status != 0 || f.Hangup }

// Refuse returns a fault that responds with a Slack error name, such as "is_archived".
func Refuse(name string) Fault { return Fault{Error: name} }

// RateLimit returns a fault that responds with status 429 and Retry-After.
func RateLimit(retryAfter time.Duration) Fault { return Fault{Status: 429, RetryAfter: retryAfter} }

// ServerError returns a fault that responds with an HTTP status, such as 503.
func ServerError(status int) Fault { return Fault{Status: status} }

// LostAnswer returns a fault that executes the call and closes the connection without a response.
func LostAnswer() Fault { return Fault{Hangup: true, Apply: true} }

// LateEffect returns a fault that closes the connection and executes the call after d.
func LateEffect(d time.Duration) Fault { return Fault{Hangup: true, ApplyAfter: d} }

// LateEcho is f with the call's events delayed by d.
func (f Fault) LateEcho(d time.Duration) Fault { f.EchoAfter = d; return f }

// NoEcho is f with the call's events lost.
func (f Fault) NoEcho() Fault { f.DropEcho = true; return f }

type injection struct {
	fault     Fault
	remaining int
}

// Inject applies f to the next n calls of a method, after the faults already
// injected for it. A negative n means until [Server.Heal].
func (s *Server) Inject(method string, n int, f Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n != 0 {
		s.injected[method] = append(s.injected[method], injection{f, n})
	}
}

// Hook has f choose the fault of every call that has none injected. It runs
// on many goroutines, may block, and may call the server.
func (s *Server) Hook(f func(Call) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = f
}

// Heal removes the injected faults and the hook, and undoes [Server.Revoke].
func (s *Server) Heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.injected)
	s.hook, s.revoked = nil, false
}

// Revoke makes both tokens fail with token_revoked, and stops events.
func (s *Server) Revoke() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revoked = true
}

// SetScopes replaces the bot token's scopes.
func (s *Server) SetScopes(scopes ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scopes = slices.Clone(scopes)
}

// Calls returns the number of calls to method, including failed ones. An empty method counts all.
func (s *Server) Calls(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[method]
}

// selectFault takes s.mu, counts a call and picks its fault.
func (s *Server) selectFault(call Call) Fault {
	s.mu.Lock()
	s.calls[call.Method]++
	s.calls[""]++
	if list := s.injected[call.Method]; len(list) > 0 {
		defer s.mu.Unlock()
		if list[0].remaining--; list[0].remaining == 0 {
			s.injected[call.Method] = list[1:]
		}
		return list[0].fault
	}
	hook := s.hook
	s.mu.Unlock()
	if hook == nil {
		return Fault{}
	}
	return hook(call)
}

// SetRateLimits turns Slack's limits on or off: a post a second in a channel,
// and each other method's tier. Slack allows bursts of no stated size; here a
// burst is three posts, or a fifth of a minute's calls.
func (s *Server) SetRateLimits(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limited = on
}

// takeQuota consumes one call from the method's token bucket, or returns how long to wait.
func (s *Server) takeQuota(call Call, perMinute int) time.Duration {
	if !s.limited {
		return 0
	}
	key, burst := call.Method, max(3, perMinute/5)
	if key == "chat.postMessage" {
		key, burst = call.Args.Get("channel"), 3
	} else if s.cfg.FixedWindow {
		return s.takeWindowQuota(key, perMinute)
	}
	now, interval := time.Now(), time.Minute/time.Duration(perMinute)
	debt := max(0, s.buckets[key].Sub(now))
	if wait := debt - time.Duration(burst-1)*interval; wait > 0 {
		return wait
	}
	s.buckets[key] = now.Add(debt + interval)
	return 0
}

// A window counts the calls of the minute that began with the first of them.
type window struct {
	start     time.Time
	callCount int
}

func (s *Server) takeWindowQuota(method string, perMinute int) time.Duration {
	w := s.windows[method]
	if time.Since(w.start) >= time.Minute {
		w = window{start: time.Now()}
	}
	if w.callCount >= perMinute {
		return max(time.Minute-time.Since(w.start), 30*time.Second)
	}
	w.callCount++
	s.windows[method] = w
	return 0
}

// RateLimited returns the number of calls that exceeded a rate limit, without injected faults.
func (s *Server) RateLimited() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rateLimitedCount
}
