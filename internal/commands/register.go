package commands

import (
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// AddBuiltin adds a command that needs only the store. run returns plain text to post. Call it before the first Parse.
func (s *Service) AddBuiltin(name, help string, run func(*txn.UnitOfWork, state.CommandCall) string) {
	s.builtins = append(s.builtins, builtin{Command: Command{Name: name, Help: help}, run: run})
}
