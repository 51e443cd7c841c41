package mcpchan

import (
	"slices"
	"strings"
)

const (
	maxAgents = 1000
	// toolSendMessage gives a subagent further instructions.
	toolSendMessage = "SendMessage"
)

// A backgroundTask is an element of background_tasks in a Stop event. A subagent's ID is its agent_id.
type backgroundTask struct {
	ID   string `json:"id"`
	Type string `json:"type"`
}

// A subagent records the turns that were open when it started.
type subagent struct {
	only       *turn // set if nothing else can be its cause
	candidates []*turn
}

// findSubagent returns the subagent with that id. If it is new, it is attributed to the open turns. The caller holds w.mu.
func (w *sessionActivity) findSubagent(id string) *subagent {
	if w.agents[id] == nil {
		if w.agents == nil || len(w.agents) >= maxAgents {
			w.agents = map[string]*subagent{}
		}
		w.agents[id] = &subagent{w.findOnlyTurn(), slices.Clone(w.turns)}
	}
	return w.agents[id]
}

// shareSubagents ends the exclusive attribution of the subagents that sender, which may be nil, did not start.
func (w *sessionActivity) shareSubagents(sender *turn) {
	w.updateActivity(func() {
		for _, agent := range w.agents {
			if agent.only != sender {
				agent.only = nil
			}
		}
	})
}

// recordBackgroundTasks marks the turns whose subagents are still running. A shell or a monitor may run
// indefinitely, and keeps no turn open.
func (w *sessionActivity) recordBackgroundTasks(tasks []backgroundTask) {
	w.updateActivity(func() {
		for _, t := range w.turns {
			t.hasSubagents = false
		}
		for _, task := range tasks {
			if task.Type == "subagent" || task.Type == "workflow" {
				for _, t := range w.findSubagent(task.ID).candidates {
					t.hasSubagents = true
				}
			}
		}
	})
}

// isTaskNotification reports whether Claude Code generated prompt because a background task of an open turn ended.
// The caller holds w.mu.
func (w *sessionActivity) isTaskNotification(prompt string) bool {
	if !strings.HasPrefix(strings.TrimSpace(prompt), "<task-notification>") {
		return false
	}
	_, rest, _ := strings.Cut(prompt, "<task-id>")
	id, _, _ := strings.Cut(rest, "</task-id>")
	agent := w.agents[id]
	return agent != nil && agent.only != nil && agent.only.isOpen()
}
