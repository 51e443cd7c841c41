// Package chromium starts a browser for the tests of a page.
package chromium

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
)

// Open returns a tab that can reach only this machine, and ends with the test.
// The test fails on a script's error, or a breach of the content policy.
func Open(ctx context.Context, t testing.TB, options ...chromedp.ExecAllocatorOption) context.Context {
	t.Helper()
	options = append(append(chromedp.DefaultExecAllocatorOptions[:], options...), chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.DisableGPU,
		chromedp.NoInheritEnv, chromedp.Env("PATH="+os.Getenv("PATH"), "HOME="+t.TempDir()), chromedp.StartTimeout(90*time.Second),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("hide-scrollbars", true))
	ctx, endBrowser := chromedp.NewExecAllocator(ctx, options...)
	tab, endTab := chromedp.NewContext(ctx)
	var watcher sync.WaitGroup
	t.Cleanup(func() { endTab(); endBrowser(); watcher.Wait() })
	require.NoError(t, chromedp.Do(tab, chromedp.EmulateViewport(1280, 860)))
	messages := chromedp.Console(tab)
	watcher.Go(func() {
		for m, err := range messages {
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == "error") && !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("%s:%d: %s", m.URL, m.Line+1, m.Text)
			}
		}
	})
	return tab
}
