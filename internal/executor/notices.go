package executor

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/txn"
)

const (
	// A turn posts noticeBurst notices at once, and then one for each noticeInterval.
	// The rest are summarized after its answer.
	noticeBurst    = 3
	noticeInterval = 30 * time.Second
	// maxSummaryLines bounds the distinct notices that a summary lists.
	maxSummaryLines     = 10
	maxSummaryLineRunes = 120
	// maxTrackedNotices bounds the keys that a turn remembers. Beyond it a repeated notice is counted again.
	maxTrackedNotices = 10_000
)

// A noticeCoalescer limits the denials and notices of one run.
type noticeCoalescer struct {
	mu           sync.Mutex
	limiter      *rate.Limiter
	isPosted     map[string]bool // by key
	summaryLines []string
	omittedCount int
}

// AdmitNotice reports whether the notice with that key may be posted now.
// Otherwise its redacted text goes into the summary at the end of the turn.
// The result is the same for each call with one key.
func (t *Thread) AdmitNotice(key, text string) bool {
	r := t.ActiveRun()
	if r == nil {
		return true
	}
	c := &r.notices
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.limiter == nil {
		c.limiter, c.isPosted = rate.NewLimiter(rate.Every(noticeInterval), noticeBurst), map[string]bool{}
	}
	isPosted, isKnown := c.isPosted[key]
	if isKnown {
		return isPosted
	}
	if isPosted = c.limiter.Allow(); len(c.isPosted) < maxTrackedNotices {
		c.isPosted[key] = isPosted
	}
	if !isPosted {
		r.needsCleanup.Store(true)
		if c.omittedCount++; len(c.summaryLines) < maxSummaryLines {
			c.summaryLines = append(c.summaryLines, format.TruncateRunes(strings.Join(strings.Fields(t.executor.Txn.Journal.Sanitize(text)), " "), maxSummaryLineRunes))
		}
	}
	return isPosted
}

// postNoticeSummary posts the notices that AdmitNotice delayed, after the run's replies.
func (e *Executor) postNoticeSummary(u *txn.UnitOfWork, r *Run) {
	c := &r.notices
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.omittedCount == 0 {
		return
	}
	lines := strings.Join(c.summaryLines, "\n")
	if unlisted := c.omittedCount - len(c.summaryLines); unlisted > 0 {
		lines += fmt.Sprintf("\n… and %d more. The journal has every decision.", unlisted)
	}
	e.Delivery.NotifyAfterReplies(u, r.thread.address, fmt.Sprint("summary/", r.ID(), "/", r.checkpoint.RunCount), "%d more notice(s) in this turn:\n%s", c.omittedCount, lines)
}
