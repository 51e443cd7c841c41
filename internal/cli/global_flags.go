package cli

import (
	"github.com/postern/postern/internal/home"
)

// globalFlags holds the flags that every command has.
type globalFlags struct{ home string }

// findHome returns the home that the user chose. It may not exist yet.
func (e *globalFlags) findHome() (home.Dir, error) { return home.Find(e.home) }
