package acpchan_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
)

func formatChunk(session, text string) string {
	return `{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"` + session + `","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"` + text + `"}}}}` + "\n"
}

func TestBadInputFailsOneTurnAtWorst(t *testing.T) {
	release := make(chan struct{})
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		switch c.Text() {
		case "bystander":
			<-release
		case "unknown":
			c.Update("novel_update", object{"content": 7, "entries": "x"})
			c.Write("not JSON\n[1]\n{}\n{\"jsonrpc\":\"2.0\",\"id\":987654,\"result\":{}}\n{\"jsonrpc\":\"2.0\",\"method\":\"novel/note\"}\n")
			for _, method := range []string{"novel/method", "fs/read_text_file", "terminal/create"} {
				if _, err := c.Request(method, object{"path": "/", "command": "true"}); !strings.Contains(fmt.Sprint(err), "-32601") {
					return "answered " + method
				}
			}
		case "wrong session":
			c.Write(formatChunk("nobody", "astray"))
			other := *c
			other.Session = "nobody"
			c.Say(other.Permit(fakeagent.Shell("1", "ls")) + ", ")
		case "long update":
			c.Write(formatChunk(c.Session, strings.Repeat("x", 50<<20)))
		case "long request":
			c.Permit(fakeagent.Shell("1", strings.Repeat("x", 9<<20)))
		case "long response":
			return strings.Repeat("x", 9<<20)
		case "long answer":
			c.Write(formatChunk(c.Session, strings.Repeat("x", 3<<20)))
		case "flood":
			c.Write(strings.Repeat(formatChunk(c.Session, "x "), 5000))
		}
		return echoPrompt(c)
	}}).startBridge()
	bystander := s.Ask(member, "bystander")
	for _, test := range [][2]string{{"unknown", "heard unknown"}, {"wrong session", "cancelled, heard"}, {"long update", "past the limit of 32 MiB"},
		{"long request", "8 MiB"}, {"long response", "too long"}, {"long answer", "limit of 2 MiB"}, {"flood", "x heard flood"}} {
		s.WaitForReply(s.Ask(member, test[0]), test[1])
	}
	close(release)
	assert.Equal(t, "[heard bystander]", s.collectReplies(bystander, 8))
	assert.Len(t, s.fake.Calls("initialize"), 1)
}

func TestAMalformedAnswerEndsItsTurnAndShowsNoPartOfASecret(t *testing.T) {
	const key = "zq9secretvalue0123456789"
	answers := map[string]string{
		"no result": `"result":"x"`, "no error": `"error":"out of credit"`,
		"long error":  `"error":{"code":1,"message":"` + strings.Repeat("x", 285) + key + `"}`,
		"long reason": `"result":{"stopReason":"` + strings.Repeat("x", 45) + key + `"}`}
	s := newFixture(t, script{Prompt: func(c *toolCall) string {
		c.Write(`{"jsonrpc":"2.0","id":` + string(c.ID) + "," + answers[c.Text()] + "}\n")
		<-c.Gone
		return ""
	}})
	s.cfg.Env = []string{"MODEL_API_KEY=" + key}
	s.startBridge()
	for text, expected := range map[string]string{"no result": "not as ACP defines it", "no error": "out of credit", "long error": "xxx", "long reason": "xxx"} {
		assert.NotContains(t, s.WaitForReply(s.Ask(member, text), expected).Body(), key[:6])
	}
}

func TestABannerAndAFullStandardErrorDoNoHarm(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt})
	s.cfg.Command = append([]string{"sh", "-c", `echo Welcome; printf 'v1> '; head -c 3000000 /dev/zero >&2; exec "$@"`, "sh"}, s.fake.Command...)
	s.startBridge().WaitForReply(s.Ask(member, "hi"), "heard hi")
	report, err := acpchan.Check(s.Ctx, s.bridge, s.cfg)
	require.NoError(t, err)
	assert.Equal(t, "fake", report.Name)
	assert.Contains(t, fmt.Sprint(report.Warnings), `"Welcome" on standard output`)
}

func TestAnAgentThatGivesTwoThreadsOneSessionIsRejected(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt, Session: object{"sessionId": "same"}}).startBridge()
	s.WaitForReply(s.Ask(member, "one"), "heard one")
	s.WaitForReply(s.Ask(member, "two"), "could not be kept apart")
}

func TestAnAgentThatCannotStartIsExplained(t *testing.T) {
	s := newFixture(t, script{Initialize: object{"protocolVersion": 9}})
	for expected, cfg := range map[string]acpchan.Config{
		"no agent is given":                    {},
		"was not found; install it":            {Command: []string{"no-such-agent"}},
		`(exit status 7), saying "no key"`:     {Command: []string{"sh", "-c", "echo no key >&2; exit 7"}},
		`(exit status 0), saying "Usage: x"`:   {Command: []string{"echo", "Usage: x"}},
		"version 9 of ACP":                     {Command: s.fake.Command},
		"the working directory cannot be used": {Command: s.fake.Command, Dir: filepath.Join(s.cfg.Dir, "missing")},
		"is Postern's own, and is never give":  {Command: s.fake.Command, Env: []string{"SLACK_BOT_TOKEN=x"}},
	} {
		b := s.Open(nil)
		_, err := acpchan.Check(s.Ctx, b, cfg)
		assert.ErrorContains(t, err, expected)
	}
}

func TestAKeyThatIsTypedInPlaceOfItsNameIsNotPrinted(t *testing.T) {
	s := newFixture(t, script{})
	s.cfg.SecretEnv = map[string]string{"MODEL_KEY": "sk-0123456789"}
	err := s.getStartError()
	require.ErrorContains(t, err, "MODEL_KEY: secret_env takes the name of a secret")
	assert.NotContains(t, err.Error(), "0123456789")
}

func TestAChannelNamesItsProjectInAnyCase(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt})
	s.cfg.Projects, s.cfg.Channels = map[string]string{"api": t.TempDir()}, map[string]string{posterntest.Channel: "API "}
	s.startBridge().WaitForReply(s.Ask(member, "hi"), "heard hi")
	assert.Equal(t, s.cfg.Projects["api"], s.fake.Calls("session/new")[0].Params["cwd"])
}

func TestCheckExplainsASignInThatNeedsATerminal(t *testing.T) {
	s := newFixture(t, script{Initialize: object{"authMethods": []object{{"id": "t", "name": "Log in", "type": "terminal", "args": []string{"--login"}}}},
		Other: func(c *toolCall) (any, *acp.RequestError) {
			if c.Method == "session/new" {
				return nil, acp.NewAuthRequired(nil)
			}
			return nil, nil
		}}).startBridge()
	_, err := acpchan.Check(s.Ctx, s.bridge, s.cfg)
	assert.ErrorContains(t, err, "--login")
	s.WaitForReply(s.Ask(owner, "hi"), "--login")
}

func TestSettingsAreReadStrictly(t *testing.T) {
	cfg, err := acpchan.ParseSettings([]byte(`{"command": ["opencode", "acp"], "channels": {" c01ops": "/srv"}, "secret_env": {"KEY": "model"}}`))
	require.NoError(t, err)
	assert.Equal(t, acpchan.Config{Command: []string{"opencode", "acp"}, Channels: map[string]string{"C01OPS": "/srv"}, SecretEnv: map[string]string{"KEY": "model"}}, cfg)
	for settings, expected := range map[string]string{`{"comand": []}`: "command", `{"secret_env": {"KEY": "../.env"}}`: "name of a secret", `{"env": ["A"]}`: "NAME=value",
		`{"secret_env": {"a b": "x"}}`: "name of a variable", `{"projects": {"a": "/", "A": "/"}}`: "name of its own", `{"channels": {"#ops": "/"}}`: "ops",
		`{"projects": {"a": ""}}`: "needs a directory", `{"channels": {"C01OPS": " "}}`: "needs a project or a directory"} {
		_, err := acpchan.ParseSettings([]byte(settings))
		assert.ErrorContains(t, err, expected)
	}
}
