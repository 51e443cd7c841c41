package console

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func (s *fixture) readFile(name string) string {
	data, err := os.ReadFile(s.dir.Path(name))
	require.NoError(s.T, err)
	return string(data)
}

func (b *browser) waitForNoText(text string) {
	b.t.Helper()
	b.waitUntil("no "+text, func() bool { return !strings.Contains(b.readText(), text) })
}

func TestAnOperatorEditsAccessAndSettings(t *testing.T) {
	s := newFixture(t)
	const original = `// kept comment
{
  "channels": {"C0OPS": {}},
  "allowFrom": ["U0OWNER"],
  "policy": [{"id": "status", "effect": "auto_approve", "priority": 7, "match": {"command": ["git status"]}}]
}`
	s.WriteFile(home.Access, original)
	s.launchProcess(endpoint.Listen{})
	s.WaitForReply(s.Ask(posterntest.Member, "run git status"), "It ran.")
	b := s.openBrowser("signin/" + s.createLink("admin"))
	b.clickElement("Policy")
	b.waitForText("priority")
	b.typeInto("args", "git status\r")
	b.waitForText("by rule status")
	b.typeInto("args", "rm")
	assert.NotContains(t, b.readText(), "by rule status")

	b.clickElement("Edit the rules")
	b.waitForText("Remove everywhere")
	s.Inject("users.info", 1, slacksim.Refuse("user_not_found"))
	b.typeInto("user", "U0MISTYPED\r")
	b.waitForText("Slack gave no name for U0MISTYPED")
	b.clickElement("Save")
	b.waitForText("Saved.", "U0MISTYPED")
	b.checkLayout("access")
	b.clickElement("Remove everywhere")
	b.clickElement("Save")
	s.WaitUntil("the owner is removed", func() bool { return !strings.Contains(s.readFile(home.Access), "U0MISTYPED") })
	assert.Contains(t, s.readFile(home.Access), "// kept comment")
	b.waitForNoText("U0MISTYPED")

	b.typeInto("text", `{"allowFrom": ["U0OWNER"], "policy": [{"id": "no", "effect": "deny", "match": {"tool": "Bash"}}]}`)
	b.clickElement("Check and save")
	b.waitForText("1 of 1 decision in the last week would change", "git status")
	b.checkLayout("access-check")
	s.WriteFile(home.Access, original+"\n// changed elsewhere\n")
	b.clickElement("Save")
	b.waitForText("access.json has changed since")
	assert.Contains(t, s.readFile(home.Access), "changed elsewhere")
	b.clickElement("Settings")
	b.clickElement("Cancel")
	assert.Contains(t, evaluateScript[string](b, `location.hash + document.querySelector("textarea").value`), `#access{"allowFrom"`)
	b.clickElement("Settings")
	b.clickElement("Discard")

	b.clickElement("The keys")
	b.waitForText("secret_env")
	for text, expected := range map[string]string{`"cwd": "/absent"`: "working directory cannot be used", `"secret_env": {"KEY": "absent"}`: "secret for KEY",
		`"projects": {"shop": "/absent"}`: "project shop", `"archive": "/absent"`: `"archive" cannot be opened`} {
		b.typeInto("text", "{\r\"acp\": {"+text+"}\r}")
		b.clickElement("Check and save")
		b.waitForText(expected, "nothing was changed")
	}
	assert.Equal(t, "1\n2\n3", evaluateScript[string](b, `document.querySelector(".lines pre").textContent`))
	b.typeInto("name", "key")
	b.typeInto("value", "first line\rsecond line")
	b.checkLayout("settings")
	b.clickElement("Store")
	b.waitForText("Stored.")
	assert.Equal(t, "first line\nsecond line", s.readFile("secrets/key"))

	s.expectStatus(http.StatusBadRequest, "PUT access", `{"text": "{oops"}`)
	draft := s.expectStatus(http.StatusOK, "POST access/edit", `{"text": "{}", "change": "add", "channel": "C0NEW"}`)
	assert.NotContains(t, s.expectStatus(http.StatusOK, "POST access/edit", strings.Replace(draft, "{", `{"change": "remove", "channel": "C0NEW", `, 1)), "C0NEW")
}

func TestAnOperatorStopsATurnAndRepairsTheHome(t *testing.T) {
	s := newFixture(t)
	s.AddUser(slacksim.User{ID: posterntest.Member, Name: "developer"})
	s.WriteAccess(rules)
	s.launchProcess(endpoint.Listen{})
	b := s.openBrowser("signin/" + s.createLink("admin"))
	running := s.Ask(posterntest.Member, "hang go test ./...")
	b.waitForText("Running turns", "@developer", "Using Bash")
	waiting := s.Ask(posterntest.Owner, "run git push origin main")
	b.waitForText("Bash awaits approval", "Deny") // the card comes from a separate request
	b.checkLayout("turns")
	b.runActions(chromedp.EmulateViewport(360, 740))
	assert.Less(t, evaluateScript[float64](b, `document.querySelector(".ask").offsetTop`), evaluateScript[float64](b, `document.querySelector(".figures").offsetTop`))
	b.checkLayout("turns-phone")
	b.clickElement("Deny")
	s.WaitForReply(waiting, "Denied")
	b.waitForNoText("awaits approval")
	b.waitUntil("one turn is listed", func() bool {
		b.readText()
		return evaluateScript[int](b, `document.querySelectorAll(".age").length`) == 1
	})
	b.clickElement("Stop turn")
	b.waitForText("Stop this turn?")
	b.clickElement("Stop turn")
	s.WaitForReply(running, "Stopped.")
	s.expectStatus(http.StatusConflict, "POST turns/stop", `{"id": "absent"}`)

	b.clickElement("Activity")
	b.waitForText("git push")
	position := evaluateScript[float64](b, `scrollTo(0, 300), scrollY`)
	require.Positive(t, position)
	evaluateScript[bool](b, `document.querySelector(".where a").click(), true`)
	b.waitForText("not what was said")
	evaluateScript[bool](b, `history.back(), true`)
	b.waitForText("as it happens")
	assert.InDelta(t, position, evaluateScript[float64](b, `scrollY`), 1)
	b.runActions(chromedp.EmulateViewport(1280, 860))
	b.typeInto("text", "GO TEST\r")
	b.waitForNoText("git push")
	b.waitForText("go test")
	b.clickElement("Threads")
	b.waitForText("Stopped", "Answered")
	b.checkLayout("threads")
	b.typeInto("user", "@developer\r")
	b.waitForNoText("Answered")
	b.waitForText("Stopped")
	hourAgo := time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)
	assert.Empty(t, getPage[ops.Events](s, "activity?until="+hourAgo).Events)
	assert.NotEmpty(t, getPage[ops.Events](s, "activity?since="+hourAgo).Events)
	s.expectStatus(http.StatusBadRequest, "GET activity?since=yesterday", "")

	// The reply, the notice of its failure, and the first retry all fail.
	s.Inject("chat.postMessage", -1, slacksim.Refuse("restricted_action"))
	failing := s.Ask(posterntest.Member, "this")
	b.clickElement("Overview")
	b.clickElement("Open the outbox")
	b.waitForText("The agent's reply to @developer", "Heard this", "1 attempt ", "Postern's notice to @developer")
	retryReply := func() {
		evaluateScript[bool](b, `[...document.querySelectorAll("article")].find((n) => n.querySelector("pre")).querySelector("button").click(), true`)
	}
	countDead := func() int { return getPage[ops.Status](s, "status").Outbox["dead"] }
	s.WaitUntil("both are dead", func() bool { return countDead() == 2 })
	retryReply()
	b.waitForText("The retry failed too", "2 attempts")
	b.checkLayout("outbox")
	_, listed := s.sendRequest(s.createCredential("reader", ops.Read), "GET /api/v1/outbox", "")
	assert.NotContains(t, listed, "Heard this")
	s.Heal()
	retryReply()
	b.waitForText("Nothing waits to be sent.")
	assert.Equal(t, []string{"Heard this"}, posterntest.Bodies(s.Replies(failing)))

	require.NoError(t, os.Remove(s.dir.Path(home.Journal)))
	status, _ := s.sendRequest("", "GET /readyz", "")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	b.clickElement("Overview")
	b.waitForText("part of the journal is lost")
	b.checkLayout("lost")
	b.typeInto("reason", "deleted by mistake\r")
	b.clickElement("Accept")
	b.waitForNoText("part of the journal is lost")
	assert.Equal(t, "operator:admin", s.ReadJournal(audit.Gap)[0].User)

	s.WriteFile(continuity.BackupMarkFile, "")
	b.clickElement("Confirm who is admitted")
	b.clickElement("These are correct")
	b.waitForText("Confirmed.", "Connected")

	// A request that gets no response ends at its timeout, shortened here.
	evaluateScript[bool](b, `AbortSignal.timeout = ((timeout) => () => timeout(50))(AbortSignal.timeout.bind(AbortSignal)),
		window.fetch = (_, {signal}) => new Promise((_, reject) => (signal.onabort = reject)), true`)
	b.waitForText("Out of date", "does not answer")
}
