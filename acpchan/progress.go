package acpchan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/threadtools"
)

const (
	maxShownCalls   = 5
	maxShownSteps   = 8
	maxFailureLines = 8
	renderDelay     = 250 * time.Millisecond
)

// A progressView renders the plan and the latest tool calls as one message. Callers hold the turn's mutex.
type progressView struct {
	plan             []planEntry
	calls            []*toolCall
	earlierCallCount int
	rendered         bool
	failure          postern.Task // the latest failed command, with its last lines
	thought          []byte
	timer            *time.Timer // set while a redraw is due
}

var statusSymbols = map[string]string{"completed": "✓", "failed": "✗", "in_progress": "▸"}

var taskStatuses = map[string]postern.TaskStatus{"completed": postern.TaskComplete, "failed": postern.TaskError, "in_progress": postern.TaskInProgress}

func (b *progressView) addCall(c *toolCall) {
	if b.calls = append(b.calls, c); len(b.calls) > maxShownCalls {
		b.calls, b.earlierCallCount = b.calls[1:], b.earlierCallCount+1
	}
	b.thought = nil
}

// failureLine matches the report of a test or a build whose exit status a pipe has hidden.
var failureLine = regexp.MustCompile(`(?m)^(FAIL|FAILED|panic:|fatal:|error:)(\s|$)`)

// recordFailure keeps the last lines of c's output, if u ends c and c is a command that has run and failed.
func (b *progressView) recordFailure(t *turn, c *toolCall, u *toolUpdate, contents []toolContent) {
	if c.kind != "execute" || c.denied || u.Status != "completed" && u.Status != "failed" {
		return
	}
	var result struct{ Metadata struct{ Exit int } }
	_ = json.Unmarshal(u.Output, &result) // only OpenCode reports a status there
	var output string
	for _, item := range contents {
		output += item.Content.Text + "\n"
	}
	if u.Status != "failed" && result.Metadata.Exit == 0 && (!bytes.Contains(c.input, []byte("|")) || !failureLine.MatchString(output)) {
		return
	}
	output, _ = t.agent.bridge.Firewall().Redact(output) // before truncation, which could split a secret
	lines := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" || strings.HasPrefix(line, "```") })
	lines = lines[max(len(lines)-maxFailureLines, 0):]
	for i := range lines {
		lines[i] = format.TruncateRunes(lines[i], 120)
	}
	b.failure = postern.Task{Title: t.agent.summarizeText(c.title, 120), Status: postern.TaskError, Output: strings.Join(lines, "\n")}
}

// appendThought keeps the start of a thought, since truncating the front could split a secret.
func (b *progressView) appendThought(t *turn, text string) {
	if len(b.thought) < 8<<10 {
		b.thought = append(b.thought, threadtools.TruncateBytes(text, 8<<10)...)
		b.markChanged(t)
	}
}

func (b *progressView) markChanged(t *turn) {
	if b.timer == nil {
		b.timer = time.AfterFunc(renderDelay, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			b.flushSteps(t)
		})
	}
	if !b.rendered { // render immediately, so that it appears above later messages
		b.rendered = true
		b.flushSteps(t)
	}
}

// flushSteps renders a pending change.
func (b *progressView) flushSteps(t *turn) {
	if b.timer == nil {
		return
	}
	b.timer.Stop()
	b.timer = nil
	var lines []string
	var tasks []postern.Task
	line := func(status, text string) {
		title := t.agent.summarizeText(text, 120)
		lines = append(lines, cmp.Or(statusSymbols[status], "○")+" "+escapeMarkdown(title))
		tasks = append(tasks, postern.Task{Title: title, Status: taskStatuses[status]})
	}
	done := 0
	for len(b.plan)-done > maxShownSteps && b.plan[done].Status == "completed" {
		done++
	}
	if done > 0 {
		lines = append(lines, fmt.Sprintf("✓ %d earlier steps", done))
	}
	for i, step := range b.plan[done:] {
		if i == maxShownSteps {
			lines = append(lines, fmt.Sprintf("○ %d more steps", len(b.plan)-done-i))
			break
		}
		line(step.Status, step.Content)
	}
	if len(lines) > 0 && len(b.calls) > 0 {
		lines = append(lines, "")
	}
	if b.earlierCallCount > 0 {
		lines = append(lines, fmt.Sprintf("… %d earlier tool calls", b.earlierCallCount))
	}
	for _, c := range b.calls {
		line(c.status, cmp.Or(c.title, c.name, c.kind, "a tool"))
	}
	// The last word may be the beginning of a secret.
	if end := strings.LastIndexAny(string(b.thought), " \n."); end > 0 {
		thought := t.agent.summarizeText(string(b.thought[:end+1]), 600)
		lines, tasks = append(lines, "💭 "+escapeMarkdown(thought)), append(tasks, postern.Task{Title: "💭 " + thought, Status: postern.TaskInProgress})
	}
	if b.failure.Output != "" {
		lines = append(lines, "", "✗ "+escapeMarkdown(b.failure.Title), "```", strings.ReplaceAll(b.failure.Output, "```", "'''"), "```")
		tasks = append(tasks, b.failure)
	}
	if len(lines) > 0 {
		t.Progress(strings.Join(lines, "\n"), tasks...)
	}
}

// escapeMarkdown keeps text from being parsed as Markdown.
func escapeMarkdown(text string) string {
	if !strings.ContainsAny(text, "\\`*_[]<>~|&") {
		return text
	}
	return "`" + strings.TrimSpace(strings.ReplaceAll(text, "`", "'")) + "`"
}
