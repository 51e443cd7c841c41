package slacksim

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const agentViewScope = "assistant:write"

// A Session is what the agent interface shows on a thread. The zero value is a thread without one.
type Session struct {
	// Status is "processing", "active", "suspended" or "closed".
	Status           string
	Title, Initiator string
}

func (s *Server) agentsSessionsSetStatus(r *request) (any, string) {
	c, errorName := s.findWritableChannel(r.getArg("channel_id"))
	switch {
	case errorName != "":
		return nil, errorName
	case c.byTS[r.getArg("thread_ts")] == nil:
		return nil, "thread_not_found"
	case !slices.Contains([]string{"processing", "active", "suspended", "closed"}, r.getArg("status")), utf8.RuneCountInString(r.getArg("title")) > 200:
		return nil, "invalid_arguments"
	}
	key := topic{c.ID, r.getArg("thread_ts")}
	session, exists := s.sessions[key]
	if !exists {
		session = Session{Title: r.getArg("title"), Initiator: r.getArg("initiator_user_id")}
	}
	session.Status = r.getArg("status")
	s.sessions[key] = session
	return object{"ok": true, "status": session.Status, "agent_status": session.Status, "title": session.Title}, ""
}

// Session returns the session of the thread that m is in or starts.
func (s *Server) Session(m Message) Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[topic{m.Channel, m.Root()}]
}

// StopSession clicks the Stop button of m's thread as user. It returns
// [ErrNotFound] unless the session is processing, since only then does Slack show the button.
func (s *Server) StopSession(m Message, user string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[topic{m.Channel, m.Root()}].Status != "processing" {
		return fmt.Errorf("%w: the thread has no Stop button", ErrNotFound)
	}
	s.emitEvent(s.mustChannel(m.Channel), object{"type": "agent_session_stopped", "channel": m.Channel, "thread_ts": m.Root(), "user": user, "event_ts": s.newTS()}, Fault{})
	return nil
}

func (r *request) checkPlan(plan node) {
	r.checkLength("plan title", plan.Title.Text, 1, 3000)
	ids := map[string]int{}
	for _, task := range plan.Tasks {
		ids[task.TaskID]++
		r.checkRange("uses of task_id "+task.TaskID, ids[task.TaskID], 1, 1)
		r.checkLength("task_id", task.TaskID, 1, 255)
		r.checkLength("task title", task.Title.Text, 1, 3000)
		if !slices.Contains([]string{"pending", "in_progress", "complete", "error"}, task.Status) {
			r.details = append(r.details, "[ERROR] unsupported task status: "+task.Status)
		}
	}
}

// formatPlan returns a plan block's title, and a line for each task.
func formatPlan(plan node) string {
	lines := []string{plan.Title.Text}
	for _, task := range plan.Tasks {
		lines = append(lines, "["+task.Status+"] "+task.Title.Text)
	}
	return strings.Join(lines, "\n")
}
