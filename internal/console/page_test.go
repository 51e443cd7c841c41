package console

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

const rules = `"policy": [
	{"id": "no-keys", "effect": "deny", "match": {"fileName": ["*.pem", ".env"]}, "reason": "keys stay on the machine"},
	{"id": "push", "effect": "require_approval", "match": {"command": ["git push *"]}, "reason": "it changes the shared branch"},
	{"id": "checks", "effect": "auto_approve", "match": {"tool": "Bash", "command": ["git status", "git diff *", "go test *"]}}]`

// journalSampleDay journals made-up turns for the last 23 hours.
func (s *fixture) journalSampleDay() {
	now, random := time.Now(), rand.New(rand.NewPCG(1, 2))
	at := now.Add(-23 * time.Hour)
	w, err := journal.Open(s.dir.Path(home.Journal), journal.Options{Now: func() time.Time { return at }})
	require.NoError(s.T, err)
	for at.Before(now.Add(-3 * time.Minute)) {
		id := fmt.Sprint(at.Unix())
		entries := []journal.Entry{{Kind: audit.Turn, ID: id}}
		for range random.IntN(6) {
			effect := []string{"deny", "require_approval", "require_approval", "auto_approve"}[min(3, random.IntN(16))]
			entries = append(entries, journal.Entry{Kind: audit.Decision, ID: id, Data: audit.Data{Name: "Bash", Outcome: effect}})
		}
		require.NoError(s.T, w.Append(s.Ctx, entries...))
		at = at.Add(time.Duration(14000*math.Exp(0.4*random.NormFloat64())) * time.Millisecond)
		end := audit.Data{Outcome: []string{"failed", "answered"}[min(1, random.IntN(50))]}
		require.NoError(s.T, w.Append(s.Ctx, journal.Entry{Kind: audit.TurnEnd, ID: id, Data: end}))
		pace := 1.25 + math.Cos((now.Sub(at).Hours()-3)*math.Pi/12)
		at = at.Add(time.Duration(float64(8*time.Minute) * (0.3 + random.Float64()) / pace))
	}
	require.NoError(s.T, w.Close())
}

func TestEveryPageFitsADeskAndAPhone(t *testing.T) {
	s := newFixture(t)
	s.AddUser(slacksim.User{ID: "U0DEV", Name: "developer"})
	s.AddUser(slacksim.User{ID: "U0ONCALL", Name: "on-call"})
	s.AddChannel(slacksim.Channel{ID: "C0SHOP", Name: "shop-dev"})
	s.WriteAccess(rules + `, "channels": {"C0OPS": {}, "C0SHOP": {}}`)
	s.journalSampleDay()
	s.launchProcess(endpoint.Listen{})
	s.expectStatus(http.StatusOK, "POST restore/confirm", "") // the database is new beside that journal
	say := func(channel, user, text string) slacksim.Message {
		return s.Say(channel, user, slacksim.Mention+" "+text)
	}
	s.WaitForReply(say("C0OPS", "U0ONCALL", "run cat deploy/tls.pem"), "keys stay")
	s.WaitForReply(say("C0SHOP", "U0DEV", "run go test ./cart/..."), "It ran.")
	push := say("C0SHOP", "U0DEV", "run git push origin fix/cart-total")
	s.WaitForCard(push, "Allow")

	b := s.openBrowser("signin/" + s.createLink("admin"))
	b.waitForText("Connected", "@postern", "git push origin fix/cart-total", "#shop-dev", "@developer", "last 24 h")
	b.checkLayout("console")
	assert.Contains(t, evaluateScript[string](b, `document.querySelector("a[target]").href`), "app_redirect?channel="+slacksim.BotUser)
	assert.Greater(t, evaluateScript[int](b, `document.querySelectorAll(".bar i").length`), 72)

	s.WaitForCard(say("C0OPS", "U0ONCALL", "ask Which region should get the release first?"), "Decline")
	s.WaitForReply(say("C0OPS", "U0ONCALL", "fail the build server refused the connection"), "!retry")
	ground := func() string {
		return evaluateScript[string](b, `getComputedStyle(document.documentElement).backgroundColor`)
	}
	light := ground()
	for _, screen := range []struct {
		name, scheme  string
		width, height int64
	}{{"desk", "light", 1280, 860}, {"dark", "dark", 1280, 860}, {"phone", "light", 360, 740}} {
		b.runActions(chromedp.EmulateViewport(screen.width, screen.height))
		b.setColorScheme(screen.scheme)
		assert.Equal(t, screen.scheme == "light", ground() == light)
		for _, page := range [][2]string{{"Approvals", "Where to?"}, {"Outbox", "build server"}, {"Activity", "Show older"}, {"Access", "Remove channel"}, {"Policy", "no-keys"},
			{"Settings", "This is"}, {"Set-up", "Done"}, {"Overview", "peak"}, {"Threads", "Asked for 1"}} {
			b.clickElement(page[0])
			b.waitForText(page[1])
			b.checkLayout(screen.name + "-" + page[0])
		}
		s.expectStatus(http.StatusOK, "POST views", fmt.Sprintf(`{"page": "threads", "channel": "C0SHOP", "thread": %q}`, push.TS))
		b.waitForText("Admitted a message from @developer", "Gave the message to the agent", "Open in Slack")
		assert.NotContains(t, b.readText(), "go test", "that was another thread")
		b.checkLayout(screen.name + "-Timeline")
	}
	b.clickElement("Theme: auto")
	b.clickElement("Theme: light")
	assert.NotEqual(t, light, ground())
}

func TestAnOperatorSettlesWhatWaits(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(rules)
	h, _ := s.launchProcess(endpoint.Listen{})
	link := "signin/" + s.createLink("night-shift")
	b := s.openBrowser(link)
	b.waitForText("Connected")
	assert.Equal(t, "#overview", evaluateScript[string](b, `location.hash`), "the code leaves the address bar")

	// An agent's words stay text, and the keyboard is enough.
	m := s.Ask(posterntest.Member, "run echo '<img src=x onerror=alert(1)>' \u202etxt")
	b.waitUntil("the title counts it, unprompted", func() bool { return evaluateScript[string](b, `document.title`) == "(1) Overview · Postern" })
	b.tabTo("Approvals")
	b.runActions(chromedp.KeyEvent("\r"))
	b.waitForText(`echo '<img src=x onerror=alert(1)>' \u{202e}txt`)
	assert.Zero(t, evaluateScript[int](b, `document.querySelectorAll("main img").length`))
	b.tabTo("Allow")
	b.runActions(chromedp.KeyEvent("\r"))
	s.WaitForReply(m, "It ran.")
	assert.Equal(t, "operator:night-shift", s.ReadJournal(audit.Vote)[0].User)

	m = s.Ask(posterntest.Member, "ask where?")
	b.typeInto("field.region", "us")
	b.typeInto("field.copies", "3")
	denied := s.Ask(posterntest.Member, "run git push origin main")
	b.clickElement("Deny") // the list changes meanwhile, and the form keeps what was typed
	s.WaitForReply(denied, "Denied")
	b.waitUntil("the card has gone", func() bool { return !strings.Contains(b.readText(), "git push") })
	b.clickElement("Answer")
	s.WaitForReply(m, `{"copies":["3"],"region":["us"]}`)

	s.Inject("chat.postMessage", 1, slacksim.Refuse("restricted_action"))
	m = s.Ask(posterntest.Member, "this")
	b.clickElement("Outbox")
	b.waitForText("Not delivered", "restricted_action", "Needs attention")
	b.clickElement("Retry")
	s.WaitForReply(m, "Heard this")

	b.clickElement("Policy")
	b.typeInto("args", "git push origin main\r")
	b.waitForText("by rule push")
	b.clickElement("How it was decided")
	b.checkLayout("explained")
	b.typeInto("args", "{oops\r")
	b.waitForText("The arguments are not JSON")

	b.clickElement("Settings")
	b.waitForText("This is")
	b.typeInto("text", `{"botRound": 3}`)
	b.clickElement("Check and save")
	b.waitForText("botRounds", "nothing was changed")
	b.typeInto("text", `{"botRounds": 3}`)
	b.clickElement("Check and save")
	b.waitForText("Saved.")
	b.typeInto("name", "model")
	b.typeInto("value", "a-long-private-value")
	b.clickElement("Store")
	b.waitForText("Remove")
	assert.FileExists(t, s.dir.Path("secrets", "model"))

	b.clickElement("Overview")
	b.waitForText("Restart the process")
	b.clickElement("Disconnect")
	b.waitForText("Disconnect the whole bot?")
	b.checkLayout("dialog")
	b.clickElement("Disconnect")
	s.waitForState(h, ops.Stopped)
	b.clickElement("Start")
	s.waitForState(h, ops.Connected)

	session := evaluateScript[string](b, `localStorage.session`)
	b.clickElement("Sign out")
	b.waitForText("postern console")
	status, _ := s.sendRequest(session, "GET /api/v1/status", "")
	assert.Equal(t, http.StatusUnauthorized, status)
	evaluateScript[string](b, `location.hash = %s`, link)
	b.waitForText("used up")
	b.checkLayout("signin")
}

func TestAnEmptyHomeIsSetUpInTheBrowser(t *testing.T) {
	s := newFixture(t)
	s.WriteFile(home.Env, "SLACK_API_URL="+s.APIURL())
	require.NoError(t, os.Remove(s.dir.Path(home.Access)))
	var err error
	s.dir, err = home.Find(s.Home)
	require.NoError(t, err)
	server, err := Start(s.openFixture(nil), endpoint.Listen{}, false)
	require.NoError(t, err)
	b := s.openBrowser("signin/" + s.createLink("operator"))
	b.waitForText("Not running", "Your member id")
	b.typeInto("name", "Helper\r")
	b.waitForText("Create it in Slack")
	assert.Contains(t, evaluateScript[string](b, `document.querySelector("a[target]").href`), "Helper")
	b.checkLayout("setup")
	b.typeInto("bot", "xoxb-wrong")
	b.typeInto("app", slacksim.AppToken+"\r")
	b.waitForText("nothing was changed")
	b.typeInto("bot", slacksim.BotToken+"\r")
	b.waitForText("Slack accepted the tokens")
	b.typeInto("user", posterntest.Owner+"\r")
	b.waitUntil("three steps are done", func() bool { return evaluateScript[int](b, `document.querySelectorAll(".step .good").length`) == 3 })
	b.clickElement("Run the checks")
	b.waitForText("Finding", "OK")
	b.checkLayout("checks")

	server.Close()
	b.waitForText("Postern does not answer")
	s.launchProcess(endpoint.Listen{})
	b.waitForText("Connected") // on the same port, with the same session
	s.WaitForReply(s.Say(s.DM(posterntest.Owner), posterntest.Owner, "hello"), "Heard hello")
	b.clickElement("Threads")
	b.clickElement("Direct message")
	b.waitForText("Admitted a message")
}
