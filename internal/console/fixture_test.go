package console

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

// scriptedAgent runs "run COMMAND", never ends "hang COMMAND", asks a question on "ask", fails on "fail", and echoes the rest.
var scriptedAgent = postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
	switch word, rest, _ := strings.Cut(t.Text, " "); word {
	case "run", "hang":
		if err := t.Authorize(ctx, policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": rest}, Dir: "/srv/shop"}); err != nil {
			return err
		}
		if word == "hang" {
			<-ctx.Done()
			return context.Cause(ctx)
		}
		return t.Reply(ctx, "It ran.")
	case "ask":
		answer, err := t.Ask(ctx, postern.Question{Title: "Where to?", Text: rest, Fields: []postern.Field{
			{ID: "region", Label: "Region", Kind: postern.FieldSelect, Options: []postern.Choice{{Value: "eu"}, {Value: "us"}}},
			{ID: "copies", Label: "Copies", Kind: postern.FieldNumber, Optional: true}}})
		if err != nil {
			return err
		}
		data, _ := json.Marshal(answer)
		return t.Reply(ctx, "`"+string(data)+"`")
	case "spend":
		return errors.Join(t.ReportUsage(ctx, postern.Usage{InputTokens: 1500, Cost: 0.25, Currency: "USD"}), t.ReportUsage(ctx, postern.Usage{OutputTokens: 20}), t.Reply(ctx, "Spent."))
	case "fail":
		return errors.New(rest)
	}
	return t.Reply(ctx, "Heard "+t.Text)
})

// A fixture is a home whose console is served.
type fixture struct {
	*posterntest.Fixture
	dir    home.Dir
	client *http.Client
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	s := &fixture{Fixture: posterntest.NewUnlimited(t), client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	var err error
	s.dir, err = home.Find(s.Home)
	require.NoError(t, err)
	return s
}

func (s *fixture) openFixture(agent postern.Agent) *ops.Service {
	return ops.New(s.dir, s.Open(agent, postern.WithProfile(postern.Profile{Name: "test-agent"})))
}

// launchProcess stands for one process, and returns once that is connected.
func (s *fixture) launchProcess(listen endpoint.Listen) (h *ops.Service, end func()) {
	h = s.openFixture(scriptedAgent)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- Run(ctx, h, listen) }()
	end = sync.OnceFunc(func() { cancel(); require.NoError(s.T, <-done) })
	s.T.Cleanup(end)
	s.waitForState(h, ops.Connected)
	return h, end
}

func (s *fixture) waitForState(h *ops.Service, expected string) {
	s.T.Helper()
	s.WaitUntil("it is "+expected, func() bool {
		status, _ := h.Status(s.Ctx)
		return status.State == expected && (expected != ops.Stopped || !status.Running)
	})
}

func (s *fixture) getInfo() endpoint.Info {
	info, err := endpoint.Find(s.dir)
	require.NoError(s.T, err)
	return info
}

// sendRequest takes "METHOD /path", and headers as names and values.
func (s *fixture) sendRequest(token, route, body string, headers ...string) (int, string) {
	s.T.Helper()
	method, path, _ := strings.Cut(route, " ")
	r, err := http.NewRequestWithContext(s.Ctx, method, s.getInfo().URL+path, strings.NewReader(body))
	require.NoError(s.T, err)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := s.client.Do(r)
	require.NoError(s.T, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.T, err)
	return response.StatusCode, string(answer)
}

// expectStatus calls an operation as the command line does, and demands a status.
func (s *fixture) expectStatus(status int, route, body string) string {
	s.T.Helper()
	got, answer := s.sendRequest(s.getInfo().Token, strings.Replace(route, " ", " /api/v1/", 1), body)
	require.Equal(s.T, status, got, "%s: %s", route, answer)
	return answer
}

func decodeResponse[T any](s *fixture, text string) (v T) {
	s.T.Helper()
	require.NoError(s.T, json.Unmarshal([]byte(text), &v), text)
	return v
}

func getPage[T any](s *fixture, path string) T {
	s.T.Helper()
	return decodeResponse[T](s, s.expectStatus(http.StatusOK, "GET "+path, ""))
}

func (s *fixture) createCredential(name string, scope ops.Scope) string {
	return decodeResponse[ops.Issued](s, s.expectStatus(http.StatusOK, "POST credentials", `{"name":"`+name+`","scope":"`+string(scope)+`"}`)).Token
}

func (s *fixture) createLink(name string) string {
	code, err := ops.Keyring{Dir: s.dir}.Link(s.Ctx, name)
	require.NoError(s.T, err)
	return code
}
