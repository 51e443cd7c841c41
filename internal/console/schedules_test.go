package console

import (
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestJobIsAddedInTheConsoleAndItsUsageIsShown(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"postTo": ["` + posterntest.Channel + `"]`)
	s.launchProcess(endpoint.Listen{})
	b := s.openBrowser("signin/" + s.createLink("admin"))
	b.waitForText("Connected")
	b.clickElement("Schedules")
	b.waitForText("No job is scheduled.")
	for name, text := range map[string]string{"name": "nightly", "prompt": "spend <b>now</b>", "cron": "0 9 29 2 *", "channel": posterntest.Channel, "user": posterntest.Member} {
		b.typeInto(name, text)
	}
	b.clickElement("Add job")
	b.waitForText("spend <b>now</b>", "Next run")
	b.clickElement("Pause")
	b.waitForText("Paused by operator:")
	s.expectStatus(http.StatusOK, "POST schedules/nightly/run", "")
	s.expectStatus(http.StatusNotFound, "DELETE schedules/other", "")
	header, _ := s.Wait(s.Ctx, posterntest.Channel, "", slacksim.Containing("nightly"))
	s.WaitForReply(header, "Spent.")
	for name, width := range map[string]int64{"desk": 1280, "phone": 360} {
		b.runActions(chromedp.EmulateViewport(width, 860))
		b.clickElement("Usage")
		b.clickElement("By schedule")
		b.waitForText("nightly", "1,520", "0.25 USD + unknown for 20 tokens")
		b.checkLayout(name + "-Usage")
		b.clickElement("Schedules")
		b.waitForText("Resume")
		b.checkLayout(name + "-Schedules")
	}
}

func TestMetricsNameUsersOnlyToACredential(t *testing.T) {
	s := newFixture(t)
	s.launchProcess(endpoint.Listen{})
	s.WaitForReply(s.Ask(posterntest.Member, "spend"), "Spent.")
	_, anonymous := s.sendRequest("", "GET /metrics", "")
	assert.Contains(t, anonymous, `postern_usage_tokens_total{by="total",id=""} 1520`)
	assert.NotContains(t, anonymous, posterntest.Member)
	_, authenticated := s.sendRequest(s.createCredential("scraper", ops.Read), "GET /metrics", "")
	assert.Contains(t, authenticated, `postern_usage_cost_total{by="user",id="U0MEMBER",currency="USD"} 0.25`)
	assert.Contains(t, s.expectStatus(http.StatusBadRequest, "GET usage?since=soon", ""), "soon")
	assert.Contains(t, s.expectStatus(http.StatusBadRequest, "GET usage?by=channel&id=general", ""), "general")
}
