package replies

import (
	"strings"

	"github.com/postern/postern/internal/executor"
)

// NothingToReport is the last line of a reply that a job's run does not post.
const NothingToReport = "NOTHING_TO_REPORT"

// isEmptyReport reports whether text, written in thread, must not be posted. A model often
// narrates its steps first, and adds Markdown or a period.
func isEmptyReport(thread *executor.Thread, text string) bool {
	if !thread.IsFiring() {
		return false
	}
	text = strings.TrimRight(text, " \t\r\n`")
	return strings.Trim(text[strings.LastIndexByte(text, '\n')+1:], " \t*`.") == NothingToReport
}
