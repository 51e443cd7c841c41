package console

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/internal/update"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestAnswersFitTheOpenAPIDocument(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	m := s.Ask(posterntest.Member, "run make")
	s.WaitForCard(m, "Allow")
	s.WaitForCard(s.Ask(posterntest.Member, "ask where?"), "Decline")
	s.WaitForReply(s.Ask(posterntest.Member, "fail now"), "!retry")
	s.createCredential("reader", ops.Read)
	document := getPage[struct {
		Paths map[string]map[string]struct {
			Responses map[string]struct {
				Content map[string]struct{ Schema *jsonschema.Schema }
			}
		}
	}](s, "openapi.json")
	for _, op := range ops.Operations() {
		schema, err := document.Paths["/"+op.Path][strings.ToLower(op.Method)].Responses["200"].Content["application/json"].Schema.Resolve(nil)
		require.NoError(t, err, op.Path)
		if op.Method == http.MethodGet {
			path := strings.NewReplacer("{channel}", m.Channel, "{ts}", m.TS, "names", "names?ids=C0OPS").Replace(op.Path)
			assert.NoError(t, schema.Validate(getPage[any](s, path)), path)
		}
	}
	assert.Equal(t, map[string]string{"C0OPS": "ops", "U0OWNER": "u0owner"}, getPage[map[string]string](s, "names?ids=C0OPS,U0OWNER,C0NONE,what"))
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	for _, c := range []struct {
		status            int
		route, body, says string
	}{
		{404, "GET nothing", "", "descriptor"},
		{405, "GET stop", "", "takes POST"},
		{400, "GET activity?limt=3", "", "limit"},
		{400, "GET activity?limit=5000", "", "1000"},
		{400, "GET threads/C0OPS/yesterday", "", "timestamp"},
		{400, "GET names?ids=" + strings.Repeat(",", 50), "", "at most 50"},
		{400, "POST views", `{"page": "nowhere"}`, "overview"},
		{400, "POST views", `{`, "the request"},
		{413, "POST views", strings.Repeat(" ", MaxBody+1), "KiB"},
		{400, "POST approvals/abcde/decision", `{}`, "allow"},
		{404, "POST approvals/abcde/decision", `{"action": "allow"}`, "no such request"},
		{404, "POST questions/x/decision", `{"action": "decline"}`, "no such question"},
		{409, "POST outbox/retry", `{"key": "x"}`, "outbox list"},
		{400, "POST posts", `{"channel": "C0OPS"}`, "text"},
		{403, "POST posts", `{"channel": "C0OPS", "text": "hi"}`, "postTo"},
		{400, "POST policy/explain", `{}`, "tool"},
		{400, "POST checks", `{"target": "moon"}`, "slack"},
		{400, "PUT secrets/.env", `{"value": "x"}`, "letters"},
		{400, "PUT secrets/a%5Cb", `{"value": "x"}`, "letters"},
		{400, "PUT secrets/key", `{"value": " "}`, "1 byte"},
		{404, "DELETE secrets/key", "", "no secret"},
		{400, "PUT setup/tokens", `{}`, "bot token"},
		{409, "PUT setup/owner", `{"user": "U0STRANGER"}`, "has an owner"},
		{400, "POST setup/manifest", `{"features": ["wings"]}`, "wings"},
		{400, "POST credentials", `{"name": "x", "scope": "local"}`, "admin"},
		{404, "DELETE credentials/nobody", "", "credential list"},
	} {
		assert.Contains(t, s.expectStatus(c.status, c.route, c.body), c.says, c.route)
	}
}

func TestAnOperatorCountsOnceAndSeesAllThatIsAllowed(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "two", "effect": "require_approval", "approvers": 2, "ttlMs": 600000, "match": {"tool": "Bash"}}]`)
	s.launchProcess(endpoint.Listen{})
	m := s.Ask(posterntest.Member, "run make deploy")
	code := s.WaitForCard(m, "Allow").Buttons()[0].Value
	assert.Contains(t, s.expectStatus(http.StatusOK, "GET approvals", ""), `{"label":"Allow also covers","value":"in this thread, for 10 minutes`)
	allow := func(token string) {
		s.sendRequest(token, "POST /api/v1/approvals/"+code+"/decision", `{"action": "allow"}`)
	}
	first := s.createCredential("first", ops.Admin)
	allow(first)
	allow(first)
	assert.Contains(t, s.expectStatus(http.StatusOK, "GET approvals", ""), `"allowedBy":["operator:first"],"missing":1`)
	allow(s.createCredential("second", ops.Admin))
	s.WaitForReply(m, "It ran.")
	assert.ElementsMatch(t, []string{"operator:first", "operator:second"}, s.ReadJournal(audit.Grant)[0].By)
}

func TestAnAnswerIsHeldToItsForm(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	m := s.Ask(posterntest.Member, "ask where?")
	s.WaitForCard(m, "Decline")
	route := "POST questions/" + getPage[[]struct{ ID string }](s, "questions")[0].ID + "/decision"
	for content, says := range map[string]string{
		`{}`: "Region needs a value", `{"region": "mars"}`: "Region cannot", `{"region": ["eu", "us"]}`: "one value",
		`{"region": "eu", "copies": "NaN"}`: "Copies cannot", `{"region": "eu", "colour": "red"}`: "no field",
	} {
		assert.Contains(t, s.expectStatus(http.StatusBadRequest, route, `{"action": "accept", "content": `+content+`}`), says)
	}
	s.expectStatus(http.StatusOK, route, `{"action": "accept", "content": {"region": "eu", "copies": 10000000}}`)
	s.WaitForReply(m, `{"copies":["10000000"],"region":["eu"]}`)
	assert.Equal(t, "operator:"+ops.Owner().Name, s.ReadJournal(audit.Question)[1].User)
}

func TestOfWritesToOneRevisionOneWins(t *testing.T) {
	s := newFixture(t)
	s.WriteFile(home.Settings, "// mine\n{}")
	s.launchProcess(endpoint.Listen{})
	before := getPage[ops.Config](s, "config")
	var won atomic.Value
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			next := ops.Config{Revision: before.Revision, Text: fmt.Sprintf(`{"botRounds": %d} // kept`, i+1)}
			body, _ := json.Marshal(next)
			if status, _ := s.sendRequest(s.getInfo().Token, "PUT /api/v1/config", string(body)); status == http.StatusOK {
				assert.Nil(t, won.Swap(next.Text))
			} else {
				assert.Equal(t, http.StatusConflict, status)
			}
		})
	}
	writers.Wait()
	after := getPage[ops.Config](s, "config")
	assert.Equal(t, won.Load(), after.Text)
	assert.True(t, getPage[ops.Status](s, "status").RestartNeeded)

	for text, says := range map[string]string{
		`{"console": {"prot": 1}}`:                                    "port",
		`{"acp": {"comand": []}}`:                                     "command",
		`{"console": {"publicUrl": "http://a.example"}}`:              "https://",
		`{"console": {"certificate": "lost.pem", "key": "lost.key"}}`: "put it back",
		`{"console": {"pam": "login"}}`:                               "pam",
		fmt.Sprintf(`{"console": {"port": %d}}`, holdPort(t, 0).port): "cannot use port",
	} {
		body, _ := json.Marshal(ops.Config{Revision: after.Revision, Text: text})
		assert.Contains(t, s.expectStatus(http.StatusBadRequest, "PUT config", string(body)), says)
	}
	assert.Equal(t, after, getPage[ops.Config](s, "config"))
}

func TestASecretGoesInAndNeverComesOut(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	const value = "a-long-private-value"
	s.expectStatus(http.StatusOK, "PUT secrets/model", `{"value": "`+value+`\n"}`)
	stored, err := os.ReadFile(s.dir.Path("secrets", "model"))
	require.NoError(t, err)
	assert.Equal(t, value, string(stored))
	token := s.createCredential("reader", ops.Read)
	seen := s.expectStatus(http.StatusBadRequest, "PUT secrets/model", `{"value": `+value+`}`) + s.expectStatus(http.StatusBadRequest, "PUT secrets/model", `"`+value+`"`) +
		s.expectStatus(http.StatusBadRequest, "PUT setup/tokens", `{"bot": ["`+value+`"]}`)
	for _, path := range []string{"secrets", "credentials", "activity", "status", "setup", "config"} {
		seen += s.expectStatus(http.StatusOK, "GET "+path, "")
	}
	for _, file := range []string{home.Journal, "console/credentials.json"} {
		data, err := os.ReadFile(s.dir.Path(file))
		require.NoError(t, err)
		seen += string(data)
	}
	for _, secret := range []string{value, token, slacksim.BotToken, s.getInfo().Token} {
		assert.NotContains(t, seen, secret)
	}
}

func TestAnUpdateIsOfferedOnlyIfSigned(t *testing.T) {
	s := newFixture(t)
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	sums := []byte(fmt.Sprintf("%064d  postern_9.9.9_%s_%s\n", 0, runtime.GOOS, runtime.GOARCH))
	releases := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(map[bool][]byte{false: sums, true: ed25519.Sign(private, sums)}[strings.HasSuffix(r.URL.Path, ".sig")])
	}))
	defer releases.Close()
	s.WriteFile(home.Env, strings.Join(append(s.Env(), update.URLVariable+"="+releases.URL), "\n"))
	s.WriteFile(update.KeyFile, journal.FormatPublicKey(public))
	s.dir, err = home.Find(s.Home)
	require.NoError(t, err)
	s.launchProcess(endpoint.Listen{})
	assert.Contains(t, s.expectStatus(http.StatusOK, "POST updates/check", ""), `"latest":"v9.9.9"`)

	other, _, _ := ed25519.GenerateKey(nil)
	s.WriteFile(update.KeyFile, journal.FormatPublicKey(other))
	assert.Contains(t, s.expectStatus(http.StatusBadGateway, "POST updates/check", ""), "not signed")
	assert.Contains(t, s.expectStatus(http.StatusConflict, "POST updates", ""), "not signed")
}

func TestMetricsOutlastALostJournal(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	s.WaitForReply(s.Ask(posterntest.Member, "hello"), "Heard")
	readMetrics := func() string { _, text := s.sendRequest("", "GET /metrics", ""); return text }
	assert.Contains(t, readMetrics(), "postern_healthy 1")
	require.NoError(t, os.Remove(s.dir.Path(home.Journal)))
	assert.Contains(t, readMetrics(), "postern_healthy 0")
	s.expectStatus(http.StatusOK, "POST journal/accept-loss", `{"reason": "deleted"}`)
	s.WaitUntil("it is healthy", func() bool { return strings.Contains(readMetrics(), "postern_healthy 1") })
}

func TestMetricsCountWhatHappened(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(rules)
	s.launchProcess(endpoint.Listen{})
	s.WaitForReply(s.Ask(posterntest.Member, "run git status"), "It ran.")
	s.WaitForReply(s.Ask(posterntest.Member, "fail now"), "!retry")
	var metrics string
	s.WaitUntil("both turns are counted", func() bool {
		_, metrics = s.sendRequest("", "GET /metrics", "")
		return strings.Contains(metrics, "\npostern_turns_total 2\n") && strings.Contains(metrics, `postern_inbox_messages{state="dead"} 1`)
	})
	for _, line := range []string{"postern_connected 1", "postern_turns_failed_total 1", `postern_decisions_total{effect="auto_approve"} 1`, "postern_turn_duration_seconds_count 2"} {
		assert.Contains(t, metrics, "\n"+line+"\n")
	}
	for line := range strings.Lines(metrics) {
		assert.Regexp(t, `^(# (HELP|TYPE) postern_\w+ .+|postern_\w+(\{\w+="[^"]*"\})? [-+.e\d]+)\n$`, line)
	}
}
