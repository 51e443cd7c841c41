package console

import (
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/bearer"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/ops"
)

const (
	freeAttempts = 5
	attemptEvery = 30 * time.Second
)

// signInLimiter limits failed sign-ins: links per client address, and passwords, which can be guessed, globally.
type signInLimiter struct {
	mu        sync.Mutex // one attempt at a time, so that only failures need count
	links     map[string]*rate.Limiter
	passwords *rate.Limiter
}

func (a *signInLimiter) tryAttempt(client string, password bool, attempt func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.links == nil || len(a.links) > 1000 {
		a.links = map[string]*rate.Limiter{}
	}
	limiter := a.links[client]
	if password {
		limiter = a.passwords
	}
	if limiter == nil {
		limiter = rate.NewLimiter(rate.Every(attemptEvery), freeAttempts)
	}
	if password {
		a.passwords = limiter
	} else {
		a.links[client] = limiter
	}
	if limiter.Tokens() < 1 {
		return ops.Fail(http.StatusTooManyRequests, "too many failed sign-ins; try again in %s", attemptEvery)
	}
	err := attempt()
	if err != nil {
		limiter.Allow()
	}
	return err
}

// takesPassword reports whether PAM is on, and this request came by HTTPS.
func (s *Server) takesPassword(r *http.Request) bool {
	return s.listen.PAM != "" && (r.TLS != nil || s.isProxied(r))
}

func (s *Server) serveSignInMethods(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, http.StatusOK, object{"password": s.takesPassword(r)})
}

func (s *Server) signIn(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r, 4<<10)
	if err != nil {
		return err
	}
	var in struct {
		Code     string `json:"code"`
		User     string `json:"user"`
		Password string `json:"password"`
	}
	if jsonc.Decode("", body, &in) != nil { // its error could quote the password
		return ops.Fail(http.StatusBadRequest, `send {"code": …}, or {"user": …, "password": …}`)
	}
	byPassword := in.Code == ""
	if byPassword && !s.takesPassword(r) {
		return ops.Fail(http.StatusForbidden, "no password is taken here; sign in with the link from: postern console")
	}
	who, how := ops.Owner(), "a password"
	client, _, _ := net.SplitHostPort(r.RemoteAddr)
	err = s.attempts.tryAttempt(client, byPassword, func() (err error) {
		if !byPassword {
			how = "a link"
			who, err = s.keys.ConsumeLink(r.Context(), in.Code)
			return err
		}
		// PAM is asked about no other account, and is not offered an empty password.
		if err = errors.New("not the owning account"); in.User == who.Name && in.Password != "" {
			err = endpoint.CheckPassword(s.listen.PAM, who.Name, in.Password)
		}
		if err != nil {
			s.home.Bridge.Logger().Warn("a sign-in by password failed", "client", client, "error", err)
			return ops.Fail(http.StatusUnauthorized, "that is not the name and password of the account that runs Postern")
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Without a journal an operator must still get in, to see why and to stop.
	if err := admin.Of(s.home.Bridge).RecordConfigChange(r.Context(), who.Name, "console", "opened with "+how); err != nil {
		s.home.Bridge.Logger().Error("a sign-in has no record in the journal", "operator", who.Name, "error", err)
	}
	token, err := s.keys.Session(r.Context(), who.Name)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, object{"token": token, "name": who.Name})
}

func (s *Server) signOut(w http.ResponseWriter, r *http.Request) error {
	if err := s.keys.SignOut(r.Context(), bearer.ParseToken(r.Header)); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, object{"ok": true})
}
