package acpchan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern"
)

var (
	// commandStart matches the start of a command. Slack intercepts a leading "/", so "!" is accepted too.
	commandStart = regexp.MustCompile(`^[/!]\S+`)
	// An agent pastes a command's arguments into a template, in which it reads each
	// @file and runs each !`line` without asking. So they may be plain words only.
	unsafeArgumentChar = regexp.MustCompile(`[^\p{L}\p{M}\p{N} .,:/_+=#%?~^'"’-]`)
)

// waitForCommands returns the agent's commands, waiting up to a second after the session opened for their
// announcement.
func (s *session) waitForCommands() []command {
	for ; ; time.Sleep(10 * time.Millisecond) {
		s.mu.Lock()
		commands := s.commands
		s.mu.Unlock()
		if commands != nil || time.Since(s.openedAt) > time.Second {
			return commands
		}
	}
}

// parseAgentCommand returns the agent command in t, or "" if there is none. It returns an error for unsafe
// arguments.
func (s *session) parseAgentCommand(t *postern.Turn) (string, error) {
	text := strings.TrimSpace(t.Text)
	start := commandStart.FindString(text)
	if t.FromBot || t.Scheduled || t.Firing != nil || len(t.Files) > 0 || start == "" ||
		!slices.ContainsFunc(s.waitForCommands(), func(c command) bool { return c.Name == start[1:] }) {
		return "", nil
	}
	if mark := unsafeArgumentChar.FindString(text[len(start):]); mark != "" {
		return "", fmt.Errorf("its arguments hold %q, which could make the agent read a file or run a program without asking; "+
			"use plain words, or ask in an ordinary message", mark)
	}
	return "/" + text[1:], nil
}
