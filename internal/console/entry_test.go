package console

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
)

func TestEachOperationNeedsItsScope(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	reader, contextOnly, admin, link := s.createCredential("reader", ops.Read), s.createCredential("other", ops.Context), s.createCredential("admin", ops.Admin), s.createLink("x")
	status := func(token, route string) int { got, _ := s.sendRequest(token, route, ""); return got }
	for _, op := range ops.Operations() {
		route := op.Method + " /api/v1/" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(op.Path, "x")
		for _, token := range []string{"", "postern_wrong", link} {
			assert.Equal(t, http.StatusUnauthorized, status(token, route), route)
		}
		assert.Equal(t, http.StatusForbidden, status(contextOnly, route), route)
		reads := op.Method == http.MethodGet && !regexp.MustCompile(`access|config|secrets|credentials|questions|schedules|setup`).MatchString(op.Path) || op.Path == "policy/explain"
		assert.Equal(t, !reads, status(reader, route) == http.StatusForbidden, route)
	}
	assert.Equal(t, http.StatusForbidden, status(admin, "POST /api/v1/credentials"))
	assert.Equal(t, http.StatusUnauthorized, status("", "POST /context/v1/query"))
	assert.Equal(t, http.StatusForbidden, status(reader, "POST /context/v1/query"))
	assert.Equal(t, http.StatusNotFound, status(contextOnly, "POST /context/v1/query"), "this agent provides none")

	assert.Equal(t, http.StatusOK, status(admin, "DELETE /api/v1/credentials/READER"))
	assert.Equal(t, http.StatusUnauthorized, status(reader, "GET /api/v1/status"))
}

func TestOtherHostsAndSitesAreRejected(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{PublicURL: "https://Bot.example:443/"})
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"Host", "localhost:1", 200}, {"Host", "[::1]:1", 200}, {"Host", "bot.example", 200}, {"Host", "BOT.example:443", 200},
		{"Host", "other.example", 403}, {"Host", "localhost.other.example", 403}, {"Host", "bot.example:8443", 403},
		{"Origin", s.getInfo().URL, 200}, {"Origin", "https://bot.example", 200},
		{"Origin", "http://bot.example", 403}, {"Origin", "http://127.0.0.1:1", 403}, {"Origin", "null", 403},
	} {
		for _, route := range []string{"GET /", "GET /api/v1/status", "GET /healthz"} {
			status, _ := s.sendRequest(s.getInfo().Token, route, "", c.header, c.value)
			assert.Equal(t, c.status, status, "%s with %v", route, c)
		}
	}
	status, _ := s.sendRequest("", "GET /metrics", "")
	assert.Equal(t, http.StatusUnauthorized, status, "others can reach a console that has a proxy")
	response, err := s.client.Get(s.getInfo().URL)
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Contains(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
	assert.NotContains(t, response.Header.Get("Content-Security-Policy"), "unsafe")
}

func TestALinkWorksOnceAndGuessesAreLimited(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	signIn := func(body string) int { status, _ := s.sendRequest("", "POST /session", body); return status }
	link := `{"code": "` + s.createLink("x") + `"}`
	assert.Equal(t, http.StatusOK, signIn(link))
	assert.Equal(t, http.StatusForbidden, signIn(`{"user": "root", "password": "x"}`))
	assert.Equal(t, http.StatusRequestEntityTooLarge, signIn(strings.Repeat(" ", 5000)))
	assert.Equal(t, http.StatusUnauthorized, signIn(`{"code": "`+s.createCredential("reader", ops.Read)+`"}`), "a reader gets no session")
	assert.Equal(t, http.StatusUnauthorized, signIn(link))
	s.WaitUntil("attempts are refused", func() bool { return signIn(link) == http.StatusTooManyRequests })
}

func TestFailedAttemptsAreForgivenSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a signInLimiter
		tried := 0
		guess := func(client string, password bool) {
			_ = a.tryAttempt(client, password, func() error { tried++; return ops.ErrUnknown })
		}
		for _, client := range strings.Fields("a b c d e f g h") {
			guess(client, true)
		}
		assert.Equal(t, freeAttempts, tried, "passwords count together")
		guess("a", false)
		assert.Equal(t, freeAttempts+1, tried, "and do not lock out a link")
		time.Sleep(attemptEvery + time.Second)
		guess("a", true)
		guess("a", true)
		assert.Equal(t, freeAttempts+2, tried)
	})
}

func TestBeyondLoopbackThereIsOnlyHTTPS(t *testing.T) {
	s := newFixture(t)
	listen := endpoint.Listen{Bind: "0.0.0.0"}
	_, end := s.launchProcess(listen)
	_, err := endpoint.Ready(s.Ctx, s.dir)
	require.NoError(t, err, "the command line knows the server's key")
	root, err := os.ReadFile(s.dir.Path(endpoint.Directory, endpoint.RootFile))
	require.NoError(t, err)
	plain, err := s.client.Get(strings.Replace(s.getInfo().URL, "https:", "http:", 1) + "/healthz")
	require.NoError(t, err)
	defer plain.Body.Close()
	assert.Equal(t, http.StatusBadRequest, plain.StatusCode)

	end()
	h, end := s.launchProcess(listen)
	trusted := x509.NewCertPool()
	require.True(t, trusted.AppendCertsFromPEM(root))
	s.client.Transport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: trusted}}
	_, served := s.sendRequest("", "GET /certificate/root.crt", "")
	assert.Equal(t, string(root), served, "the root outlasts a restart")
	status, _ := s.sendRequest("", "GET /", "", "Host", "other.example")
	assert.Equal(t, http.StatusForbidden, status)
	impostor := s.getInfo()
	impostor.KeyDigest = []byte("another")
	_, err = impostor.Call(s.Ctx, http.MethodGet, "/healthz", nil)
	require.ErrorContains(t, err, "another server")

	end()
	require.NoError(t, os.Rename(s.dir.Path(endpoint.Directory, endpoint.AuthorityFile), s.dir.Path("own.pem")))
	require.ErrorContains(t, Run(s.Ctx, h, listen), "restore")
	s.launchProcess(endpoint.Listen{Certificate: s.dir.Path("own.pem"), Key: s.dir.Path("own.pem")})
	_, err = endpoint.Ready(s.Ctx, s.dir)
	require.NoError(t, err)
	assert.Contains(t, s.getInfo().URL, "https://")
}
