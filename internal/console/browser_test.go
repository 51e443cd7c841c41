package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/chromium"
	"github.com/postern/postern/posterntest"
)

// A browser is Chromium, which can reach only this machine.
type browser struct {
	t   testing.TB
	ctx context.Context
}

// openBrowser opens the console.
func (s *fixture) openBrowser(fragment string, options ...chromedp.ExecAllocatorOption) *browser {
	b := &browser{s.T, chromium.Open(s.Ctx, s.T, options...)}
	b.runActions(chromedp.Navigate(s.getInfo().URL + "/#" + fragment))
	return b
}

func (b *browser) runActions(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// evaluateScript runs JavaScript, in which each %s is a string.
func evaluateScript[T any](b *browser, script string, args ...any) T {
	b.t.Helper()
	for i := range args {
		args[i], _ = json.Marshal(args[i])
	}
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(script, args...)))
	require.NoError(b.t, err, script)
	return v
}

// readText also refreshes the page, so that tests need not wait for its timer.
func (b *browser) readText() string {
	return evaluateScript[string](b, `document.dispatchEvent(new Event("visibilitychange")), document.body.innerText`)
}

func (b *browser) waitUntil(what string, condition func() bool) {
	b.t.Helper()
	for began := time.Now(); !condition(); time.Sleep(40 * time.Millisecond) {
		if time.Since(began) > posterntest.WaitTimeout/2 {
			b.t.Fatalf("waiting for %q in:\n%s", what, b.readText())
		}
	}
}

func (b *browser) waitForText(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.waitUntil(text, func() bool { return strings.Contains(b.readText(), text) })
	}
}

// clickElement uses the mouse on the last control with that label, once nothing covers it.
// It clicks again if the page moved or replaced the control before the click arrived.
func (b *browser) clickElement(label string) {
	b.t.Helper()
	b.waitUntil(label, func() bool {
		at := evaluateScript[[]float64](b, `(() => {
			const isMatch = (n) => n?.firstChild?.textContent === %s, controls = "a, button, summary";
			const node = [...document.querySelectorAll(controls)].findLast((n) => isMatch(n) && n.checkVisibility());
			window.isClickPending = true;
			window.clickListener?.abort();
			window.clickListener = new AbortController();
			addEventListener("click", (e) => { if (isMatch(e.target.closest(controls))) isClickPending = false; }, {capture: true, signal: clickListener.signal});
			if (!node || node.closest("[aria-busy=true]")) return [];
			node.scrollIntoView({block: "center"});
			const box = node.getBoundingClientRect(), at = [box.x + box.width / 2, box.y + box.height / 2];
			return node.contains(document.elementFromPoint(...at)) ? at : [];
		})()`, label)
		if len(at) != 2 {
			return false
		}
		b.runActions(chromedp.MouseClickXY(at[0], at[1]))
		return evaluateScript[bool](b, `!window.isClickPending`)
	})
}

// typeInto replaces what a field holds, by typing.
func (b *browser) typeInto(name, text string) {
	b.t.Helper()
	b.waitUntil(name, func() bool {
		return evaluateScript[bool](b, `((node) => (node?.focus(), node?.select?.(), node === document.activeElement))(document.getElementsByName(%s)[0])`, name)
	})
	b.runActions(chromedp.KeyEvent(text))
}

// tabTo moves the focus with the keyboard alone.
func (b *browser) tabTo(label string) {
	b.t.Helper()
	b.waitUntil(label, func() bool {
		b.runActions(chromedp.KeyEvent("\t"))
		return evaluateScript[bool](b, `document.activeElement.firstChild?.textContent === %s`, label)
	})
}

func (b *browser) setColorScheme(name string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}})
	require.NoError(b.t, err)
}

// checkLayout checks the page's layout and labels. With POSTERN_SCREENSHOTS, it saves a screenshot in that
// directory.
func (b *browser) checkLayout(name string) {
	b.t.Helper()
	assert.True(b.t, evaluateScript[bool](b, `document.documentElement.scrollWidth <= document.documentElement.clientWidth`), "%s scrolls sideways", name)
	assert.Empty(b.t, evaluateScript[[]string](b, `[...document.querySelectorAll("input, select, textarea")].filter((n) => !n.labels.length && !n.ariaLabel).map((n) => n.name)`), "fields of %s have no label", name)
	assert.NotRegexp(b.t, `undefined|NaN|\bnull\b|\[object`, b.readText(), name)
	if dir := os.Getenv("POSTERN_SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o600))
	}
}
