package slackio

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/slack-go/slack"
)

// AgentViewScope is the bot scope of an app that has Slack's agent interface.
const AgentViewScope = "assistant:write"

const (
	setStatusMethod = "agents.sessions.setStatus"
	maxTitleRunes   = 200
)

// The values of [Session.Status].
const (
	SessionProcessing = slack.AgentSessionStatusProcessing
	SessionSuspended  = slack.AgentSessionStatusSuspended
	SessionActive     = slack.AgentSessionStatusActive
)

// A Session is the status that the agent interface shows on a thread.
type Session struct {
	Status string `json:"status"`
	// Title and Initiator, a user's id, apply only to the thread's first status.
	Title     string `json:"title,omitempty"`
	Initiator string `json:"initiator,omitempty"`
}

// A TaskStatus is the state of a [Task].
type TaskStatus string

// The states of a Task.
const (
	TaskPending    TaskStatus = "pending"
	TaskInProgress TaskStatus = "in_progress"
	TaskComplete   TaskStatus = "complete"
	TaskError      TaskStatus = "error"
)

// A Task is a step of a plan, or a tool call. Title is one line of plain text.
type Task struct {
	Title  string     `json:"title"`
	Status TaskStatus `json:"status"`
	// Output is plain text to show under the title, such as the last lines of a command.
	Output string `json:"output,omitempty"`
}

// HasScope reports whether the bot token has scope. It is true if Slack did not list the scopes.
func (c *Client) HasScope(scope string) bool {
	scopes := c.identity.Load().Scopes
	return scopes == nil || slices.Contains(scopes, scope)
}

// HasAgentView reports whether the app has the agent interface, in which each
// top-level message of a DM is the root of a thread.
func (c *Client) HasAgentView() bool {
	return slices.Contains(c.identity.Load().Scopes, AgentViewScope)
}

// CanShowSessions reports whether the app has the agent interface, and Slack has not rejected a session status.
func (c *Client) CanShowSessions() bool { return c.HasAgentView() && !c.sessionsRejected.Load() }

// CanShowTasks reports whether the app has the agent interface, and Slack has not rejected a plan block.
func (c *Client) CanShowTasks() bool { return c.HasAgentView() && !c.tasksRejected.Load() }

// sendSession sets a thread's status. A status is optional, so a rejection is not an error.
func (c *Client) sendSession(ctx context.Context, key string, p Part) error {
	err := c.tryCall(ctx, setStatusMethod, "", key, func() error {
		_, err := c.api.SetAgentSessionStatusContext(ctx, slack.AgentSessionSetStatusParameters{ChannelID: p.Channel, ThreadTS: p.Thread,
			Status: p.Session.Status, Title: truncateLabel(p.Session.Title, maxTitleRunes), InitiatorUserID: p.Session.Initiator})
		return err
	})
	if !IsPermanent(err) {
		return err
	}
	isAboutThread := hasErrorName(err, "channel_not_found", "not_in_channel", "thread_not_found", "message_not_found", "is_archived")
	if !isAboutThread && !c.sessionsRejected.Swap(true) {
		c.log.Warn("Slack rejects session statuses; using reactions instead", "err", err)
	}
	return nil
}

func newPlanBlock(tasks []Task) slack.Block {
	plan, doneCount := slack.NewPlanBlock(""), 0
	for i, task := range tasks {
		plan.Tasks = append(plan.Tasks, *slack.NewTaskCardBlock(strconv.Itoa(i), truncateLabel(task.Title, maxTitleRunes)).WithStatus(slack.TaskCardStatus(task.Status)))
		if output, _ := splitAtLength(revealHidden(task.Output, true), maxSection, false); output != "" {
			plan.Tasks[i].Output = slack.NewRichTextBlock("", slack.NewRichTextSection(slack.NewRichTextSectionTextElement(output, nil)))
		}
		if task.Status == TaskComplete {
			doneCount++
		}
	}
	plan.Title = fmt.Sprintf("%d of %d steps complete", doneCount, len(tasks))
	return plan
}

// decodeSessionStop converts Slack's Stop button to the message "!stop" from the user who clicked it.
func (c *Client) decodeSessionStop(w *wireMessage, shared bool) Event {
	if w.Channel == "" || w.Thread == "" || w.User == "" {
		return nil
	}
	// The event has no team, so the user is external until users.info shows otherwise.
	return &Message{Channel: w.Channel, Thread: w.Thread, TS: cmp.Or(w.EventTS, formatTS(c.Now())), User: w.User, DM: IsDM(w.Channel),
		Mention: true, Shared: shared, External: shared, Text: "!stop", Typed: "!stop"}
}

func formatTS(t time.Time) string { return fmt.Sprintf("%d.%06d", t.Unix(), t.Nanosecond()/1000) }
