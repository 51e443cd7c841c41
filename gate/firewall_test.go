package gate_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/gate"
)

const secret = "tr0ub4dor/&horse+9"

func newFirewall() *gate.Firewall {
	return gate.NewFirewall(gate.Secret{Name: "DB", Value: secret, Hosts: []string{"db.test", "*.db.test"}})
}

func ExampleFirewall_Stream() {
	stream := gate.NewFirewall(gate.Secret{Name: "DB", Value: "correct-horse"}).Stream()
	fmt.Println(stream.Push("It is correct-")+stream.Push("horse.")+stream.Flush(), stream.RedactedNames())
	// Output: It is [redacted:DB]. [DB]
}

func redactInChunks(f *gate.Firewall, text string, size func() int) string {
	var out strings.Builder
	stream := f.Stream()
	for text != "" {
		n := min(size(), len(text))
		out.WriteString(stream.Push(text[:n]))
		text = text[n:]
	}
	return out.String() + stream.Flush()
}

var encoders = []func(string) string{
	func(s string) string { return s },
	strings.ToUpper,
	url.QueryEscape,
	url.PathEscape,
	func(s string) string { return s[:4] + "\r\n  " + s[4:] },
	func(s string) string { return strings.Join(strings.Split(s, ""), "\x00") },
	func(s string) string { return hex.EncodeToString([]byte(s)) },
	func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) },
	func(s string) string { return base64.URLEncoding.EncodeToString([]byte("a" + s + "b")) },
	func(s string) string { return url.QueryEscape(base64.StdEncoding.EncodeToString([]byte("ab" + s))) },
	func(s string) string { quoted, _ := json.Marshal(s); return string(quoted) },
}

func TestNoDeclaredSecretSurvivesAnyChunking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[!-~]{4}[ -~]{0,8}[!-~]{4,30}`).Draw(t, "secret")
		f := gate.NewFirewall(gate.Secret{Name: "S", Value: value})
		noise := rapid.StringMatching(`([a-z %é]|%4|xoxb-|xoxe.|xwfp%2|sk-|-----BEGIN ){0,8}`)
		for _, encode := range encoders {
			text := noise.Draw(t, "before") + encode(value) + noise.Draw(t, "after")
			whole, redactedNames := f.Redact(text)
			require.NotEmpty(t, redactedNames, text)
			require.NotContains(t, whole, encode(value))
			require.Equal(t, whole, redactInChunks(f, text, func() int { return rapid.IntRange(1, 9).Draw(t, "size") }))
		}
	})
}

func FuzzAStreamAgreesWithTheWhole(f *testing.F) {
	f.Add("a "+url.QueryEscape(secret)+" é", uint8(1))
	f.Add(pem+" sk-"+strings.Repeat("a", 40), uint8(6))
	secretFirewall := newFirewall()
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		whole, _ := secretFirewall.Redact(text)
		assert.NotContains(t, whole, secret)
		assert.Equal(t, whole, redactInChunks(secretFirewall, text, func() int { return int(size) + 1 }))
	})
}

var pem = "-----BEGIN " + "PRIVATE KEY-----\n" + strings.Repeat(strings.Repeat("Ab1+", 16)+"\n", 8) + "-----END PRIVATE KEY-----"

func TestTokenPatternsAreRedactedAndProseIsNot(t *testing.T) {
	var none *gate.Firewall
	run := strings.Repeat("1aB", 12)
	for token, name := range map[string]string{
		"xoxb-" + run: "slack-token", "xapp-" + run: "slack-token", "ghp_" + run: "github-token", "AKIA" + run[:16]: "aws-key",
		"xwfp-" + run: "slack-token", "xoxb%2D12%2d" + run: "slack-token", "xoxe.xoxp-" + run: "slack-token",
		"sk-ant-" + run: "anthropic-key", pem: "private-key", pem[:200+22]: "private-key",
	} {
		assert.Equal(t, "(="+"[redacted:"+name+"])", redactInChunks(none, "(="+token+")", func() int { return 1 }))
	}
	for _, prose := range []string{"xoxb-your-token-goes-here", "task-" + run, "ghp_short", "100% é", "-----BEGIN CERTIFICATE-----\n" + run + run, pem[:28]} {
		clean, redactedNames := none.Redact(prose)
		assert.Equal(t, prose, clean)
		assert.Empty(t, redactedNames)
	}
}

func TestPlaceholderNeverContainsASecret(t *testing.T) {
	f := gate.NewFirewall(gate.Secret{Name: "hunter2", Value: "hunter2"}, gate.Secret{Name: "empty", Value: " "})
	clean, _ := f.Redact("a hunter2 b")
	assert.Equal(t, "a […] b", clean)
	assert.Equal(t, "[redacted:DB]", fmt.Sprint(gate.Secret{Name: "DB", Value: secret}))
}

func TestJSONIsRedactedAndStaysJSON(t *testing.T) {
	for text, expected := range map[string]string{
		`{"a": [1.0, "\u0074` + secret[1:] + `\n"], "` + secret + `": "\""}`: `{"a": [1.0, "[redacted:DB]\n"], "[redacted:DB]": "\""}`,

		`{"a":  "b"}`: `{"a":  "b"}`,
		`{` + secret:  `{[redacted:DB]`,
	} {
		clean, _ := newFirewall().RedactJSON([]byte(text))
		assert.Equal(t, expected, string(clean))
	}
	clean, redactedNames := gate.NewFirewall(gate.Secret{Name: "PIN", Value: "8642097531"}).RedactJSON([]byte(`{"pin": -8642097531e0, "n": 12}`))
	assert.JSONEq(t, `{"pin": "-[redacted:PIN]e0", "n": 12}`, string(clean))
	assert.Equal(t, []string{"PIN"}, redactedNames)
}

func TestFileWithASecretIsRejected(t *testing.T) {
	f := newFirewall()
	require.NoError(t, f.CheckFile("a", []byte("b")))
	require.ErrorIs(t, f.CheckFile("a", []byte("\xff"+secret)), gate.ErrSecret)
	err := f.CheckFile(secret, nil)
	require.ErrorIs(t, err, gate.ErrSecret)
	assert.NotContains(t, err.Error(), secret)
}

func TestLogsHoldNoSecretEvenOneDeclaredLater(t *testing.T) {
	var out bytes.Buffer
	f := gate.NewFirewall()
	log := slog.New(f.Handler(slog.NewTextHandler(&out, nil))).With("early", secret).WithGroup("g")
	f.Add(gate.Secret{Name: "DB", Value: secret}, gate.Secret{Name: "PIN", Value: "8642097531"})
	log.Info(secret, secret, 1, "err", errors.New(secret), "bytes", []byte(secret), slog.Group("in", "p", &struct{ P *string }{new(secret)}), "pin", 8642097531)
	assert.Equal(t, 7, strings.Count(out.String(), "[redacted:"), out.String())
	assert.NotContains(t, out.String(), "horse")
}

// echoTransport answers with the request's body, and opens no connection.
type echoTransport struct{}

func (echoTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: r.Body}, nil
}

func TestASecretGoesOnlyToItsOwnHosts(t *testing.T) {
	transport := newFirewall().Transport(echoTransport{})
	for host, allowed := range map[string]bool{"db.test": true, "a.DB.test:8": true, "db.test.other.test": false, "xdb.test": false, "db.test@other.test": false} {
		for _, place := range []func(*http.Request){
			func(r *http.Request) { r.SetBasicAuth("me", secret) },
			func(r *http.Request) { r.URL.RawQuery = url.Values{"k": {secret}}.Encode() },
			func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader("body" + secret)) },
		} {
			r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+host, strings.NewReader("body"))
			require.NoError(t, err)
			place(r)
			response, err := transport.RoundTrip(r)
			if !allowed {
				require.ErrorIs(t, err, gate.ErrSecret, host)
				continue
			}
			require.NoError(t, err)
			body, _ := io.ReadAll(response.Body)
			require.NoError(t, response.Body.Close())
			assert.Contains(t, string(body), "body")
		}
	}
}

func TestEnvironDropsHostSecretsAndDeclaresAgentCredentials(t *testing.T) {
	f := newFirewall()
	own := []string{"MODEL_API_KEY=agents-own-key", "DB_URL=pg://me:long-password@h", "DB_PASS=another-one", "KEY_FILE=/etc/a.key", "EDITOR=some-editor"}
	for range 2 {
		assert.Equal(t, own, f.Environ(append([]string{"SLACK_BOT_TOKEN=x", "postern_home=y", "COPY=a" + secret}, own...)))
	}
	_, redactedNames := f.Redact(strings.Join(own, " "))
	assert.Equal(t, []string{"MODEL_API_KEY", "DB_URL", "DB_PASS"}, redactedNames)
}

// A scan that began anew at each prefix would take minutes on this.
func TestARunOfTokenPrefixesDoesNotStallAScanForDeclaredSecrets(t *testing.T) {
	assert.Len(t, newFirewall().Environ([]string{"A=" + strings.Repeat("xoxb-1", 200_000)}), 1)
}

func TestRedactionAtItsLimits(t *testing.T) {
	f := gate.NewFirewall(gate.Secret{Name: "A", Value: "correct horse"}, gate.Secret{Name: "B", Value: "ab%zz-staple"})
	token := "sk-" + strings.Repeat("1aB", 16)
	for text, expected := range map[string]string{
		"correcthorse": "[redacted:A]",
		"correct" + strings.Repeat(" ", 32) + "horse": "[redacted:A]",
		"correct" + strings.Repeat(" ", 33) + "horse": "",
		"%63orrecthorse": "[redacted:A]",
		"%61b%zz-staple": "[redacted:B]",
		"0" + token:      "",
		"9" + token:      "",
		"z" + token:      "",
	} {
		clean, _ := f.Redact(text)
		assert.Equal(t, cmp.Or(expected, text), clean)
	}
	_, redactedNames := f.Redact("correct horse, correct horse")
	assert.Equal(t, []string{"A"}, redactedNames)
}

func TestLogKeepsGroupsAndValuesWithoutSecrets(t *testing.T) {
	var out bytes.Buffer
	slog.New(newFirewall().Handler(slog.NewJSONHandler(&out, nil))).WithGroup("g").Info("m", "count", 1, "list", []int{2})
	assert.Contains(t, out.String(), `"g":{"count":1,"list":[2]}`)
}

func TestRedeclaredSecretGainsHostsAndIsNoLongerAgentOwned(t *testing.T) {
	f := gate.NewFirewall(gate.Secret{Name: "A", Value: secret, AgentOwned: true}, gate.Secret{Name: "B", Value: secret, Hosts: []string{"db.test:8"}})
	assert.Empty(t, f.Environ([]string{"KEY=" + secret}))
	for host, expected := range map[string]error{"db.test:8": nil, "db.test:9": gate.ErrSecret} {
		r := &http.Request{URL: &url.URL{Host: host}, Header: http.Header{"Key": {secret}}}
		_, err := f.Transport(echoTransport{}).RoundTrip(r) //nolint:bodyclose // the response has no body
		assert.ErrorIs(t, err, expected, host)
	}
}

func TestEnvironDeclaresCredentialsOfAtLeastEightBytes(t *testing.T) {
	f, env := gate.NewFirewall(), []string{"A_KEY=1234567", "B_KEY=abcdefgh", "FORMAT=%zz"}
	assert.Equal(t, env, f.Environ(env))
	_, redactedNames := f.Redact(strings.Join(env, " "))
	assert.Equal(t, []string{"B_KEY"}, redactedNames)
	assert.Equal(t, env, (*gate.Firewall)(nil).Environ(env))
}
