package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/chromium"
	"github.com/postern/postern/posterntest"
)

func TestOnTheWebPageOnlyTheOwnersClickCounts(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), posterntest.WaitTimeout)
	defer cancel()
	tab := chromium.Open(ctx, t)
	cmd := exec.CommandContext(ctx, "postern", "demo", "--web")
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	url := regexp.MustCompile(`(http://127\.0\.0\.1:\d+)/\w+/`).FindStringSubmatch(line)
	require.NotNil(t, url, line)

	answer, err := http.Get(url[1] + "/state")
	require.NoError(t, err)
	require.NoError(t, answer.Body.Close())
	assert.Equal(t, http.StatusNotFound, answer.StatusCode, "without the secret in the address")

	waitUntil := func(script string, args ...any) {
		t.Helper()
		_, err := chromedp.Run(tab, chromedp.Poll[bool](fmt.Sprintf(script, args...), chromedp.WithPollingTimeout(0)))
		require.NoError(t, err, script, args)
	}
	waitForText := func(text string) { t.Helper(); waitUntil(`document.body.innerText.includes(%q)`, text) }
	click := func(user, label string) {
		t.Helper()
		waitUntil(`(user.value = %q, (b => (b?.click(), !!b))([...document.querySelectorAll("button")].findLast(b => b.textContent === %q && b.checkVisibility())))`, user, label)
	}
	require.NoError(t, chromedp.Do(tab, chromedp.Navigate(url[0])))
	waitForText("What to try")
	click("U0MEMBER", "Ask as a stranger")
	waitForText("Postern ignored this: the sender is not in access.json.")
	click("U0MEMBER", "Delete the log")
	click("U0MEMBER", "Allow")
	waitForText("not among those")
	click("U0OWNER", "Details")
	waitUntil(`document.querySelector("dialog[open]")?.innerText.includes("rm old.log") ?? false`)
	click("U0OWNER", "Close")
	waitUntil(`!document.querySelector("dialog[open]")`)
	click("U0OWNER", "Allow")
	waitForText("I deleted old.log")

	waitUntil(`(text.value = "@postern <img src=x> hello", true)`)
	click("U0MEMBER", "Send")
	waitForText("You said: <img src=x> hello")
	waitUntil(`(text.value = "no mention", true)`)
	click("U0MEMBER", "Send")
	waitForText("Postern ignored this: it does not mention the bot.")
	for name, width := range map[string]int64{"demo": 1280, "demo-phone": 360} {
		require.NoError(t, chromedp.Do(tab, chromedp.EmulateViewport(width, 740)))
		waitUntil(`document.documentElement.scrollWidth <= innerWidth && journal.checkVisibility()`)
		if path := os.Getenv("POSTERN_SCREENSHOTS"); path != "" {
			picture, err := chromedp.Run(tab, chromedp.CaptureScreenshot())
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path+"/"+name+".png", picture, 0o600))
		}
	}

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.NoError(t, cmd.Wait())
}
