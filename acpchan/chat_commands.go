package acpchan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
)

const maxListed = 60

func (a *Agent) listChatCommands() []postern.Verb {
	return []postern.Verb{
		{Name: "commands", Help: "list the agent's own commands", Run: a.withSession(listCommands, false)},
		{Name: "mode", Help: "[name]: list the agent's modes, or choose one", Run: a.withSession(newSelectCommand(categoryMode), false)},
		{Name: "model", Help: "[name]: list the agent's models, or choose one", Run: a.withSession(newSelectCommand(categoryModel), false)},
		{Name: "project", Help: "[name]: list the projects, or work on one", Run: a.withSession(chooseProject, false)},
		{Name: "diff", Help: "show what this thread has changed", Run: a.showDiff},
		{Name: "undo", Help: "revert this thread's files and commits by one turn", Run: a.withSession(undoTurn, false)},
		{Name: "session", Help: "show the directory, and the command to continue in a terminal", Run: a.describeSession},
		{Name: "clear", Help: "start a new session in this thread", Admin: true, Run: a.withSession(clearSession, true)},
		{Name: "restart", Help: "restart the agent, for every thread", Admin: true, Confirm: true, Run: a.restartProcess},
	}
}

type sessionCommand func(context.Context, *session, postern.Call) (string, error)

// withSession runs command between the turns of its thread. discardInvalid is passed to acquireSession.
func (a *Agent) withSession(command sessionCommand, discardInvalid bool) func(context.Context, postern.Call) (string, error) {
	return func(ctx context.Context, c postern.Call) (string, error) {
		// The turn whose answer has just been read may still be ending.
		wait, cancel := context.WithTimeoutCause(ctx, cancelGrace, errors.New("a turn is running here; wait for it, or say !stop"))
		defer cancel()
		s, err := a.acquireSession(wait, c.Thread, discardInvalid)
		if err != nil {
			return "", err
		}
		defer s.releaseResources()
		return command(ctx, s, c)
	}
}

// openAndSave opens the session outside a turn, and stores its record.
func (s *session) openAndSave(ctx context.Context, t *postern.Thread) error {
	if err := s.ensureOpen(ctx, t); err != nil || s.record.Owner == s.owner {
		return err
	}
	s.record.Owner = s.owner
	return s.saveRecord(ctx, t)
}

func formatList(lines []string, heading, fallback string) string {
	if len(lines) == 0 {
		return fallback
	}
	if more := len(lines) - maxListed; more > 0 {
		lines = append(lines[:maxListed], fmt.Sprintf("… and %d more", more))
	}
	return heading + "\n" + strings.Join(lines, "\n")
}

// formatChoiceHeading returns the heading of a list of choices. typed is the argument that matched none, or "".
func formatChoiceHeading(command, typed string) string {
	if typed != "" {
		return "There is no such " + command + ". Say !" + command + " and one of these:"
	}
	return "Say !" + command + " and one of these:"
}

func markCurrent(line string, current bool) string {
	if current {
		return line + " (current)"
	}
	return line
}

func listCommands(ctx context.Context, s *session, c postern.Call) (string, error) {
	if err := s.openAndSave(ctx, c.Thread); err != nil {
		return "", err
	}
	var lines []string
	for _, command := range s.waitForCommands() {
		lines = append(lines, "/"+command.Name+" – "+s.agent.summarizeText(command.Description, 80))
	}
	return formatList(lines, "Say one of these, with ! in place of / if Slack takes it for its own:", "This agent has no commands."), nil
}

func newSelectCommand(category string) sessionCommand {
	return func(ctx context.Context, s *session, c postern.Call) (string, error) {
		if err := s.openAndSave(ctx, c.Thread); err != nil {
			return "", err
		}
		m := s.getSelector(category)
		id, ok := m.findItem(c.Args)
		if !ok || c.Args == "" {
			var lines []string
			for _, item := range m.items {
				lines = append(lines, markCurrent(item.Value+" – "+item.Name, item.Value == m.current))
			}
			return formatList(lines, formatChoiceHeading(category, c.Args), "This agent offers no choice of "+category+"."), nil
		}
		isAdmin := c.Admin || s.agent.isOwner(c.User)
		if category == categoryMode && !s.agent.profile.IsAskingMode(id) && !isAdmin {
			return "", fmt.Errorf("the mode %s may let the agent act without asking, so it is for an admin or an owner to choose", id)
		}
		if err := s.selectItem(ctx, category, id); err != nil {
			return "", err
		}
		if s.record.Selections == nil {
			s.record.Selections = map[string]string{}
		}
		s.record.Selections[category] = id
		if category == categoryMode {
			s.record.IsModeFromAdmin = isAdmin
		}
		return fmt.Sprintf("The %s here is now %s.", category, id), s.saveRecord(ctx, c.Thread)
	}
}

func chooseProject(ctx context.Context, s *session, c postern.Call) (string, error) {
	projects, current := s.agent.cfg.Projects, s.agent.resolveWorkingDir(c.Channel, s.record)
	if name := s.agent.cfg.findProject(c.Args); name != "" {
		if s.record.Project = name; projects[name] != current {
			s.record.Selections = nil // the mode was allowed for the previous directory
		}
		return "This thread now works on " + name + ".", s.saveRecord(ctx, c.Thread)
	}
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(projects)) {
		lines = append(lines, markCurrent(name, projects[name] == current))
	}
	return formatList(lines, formatChoiceHeading("project", c.Args), `There are no projects; list them under "acp": {"projects": …} in settings.json.`), nil
}

func clearSession(ctx context.Context, s *session, c postern.Call) (string, error) {
	s.closeSession(ctx)
	s.record = sessionRecord{Project: s.record.Project, Workspace: s.record.Workspace, WorkspaceInstance: s.record.WorkspaceInstance, ClearedAt: time.Now()}
	return "Cleared: the next message starts a new session.", s.saveRecord(ctx, c.Thread)
}
