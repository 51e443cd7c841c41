package mcpchan

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/jsonc"
)

// Settings are the "claude" section of settings.json.
type Settings struct {
	// Command is the program and arguments that start Claude Code. The default is DefaultCommand.
	Command []string `json:"command,omitempty" jsonc:"filled"`
	// Server is this MCP server's name in Claude Code: letters, digits, - and _. The default is DefaultServer.
	Server string `json:"server,omitempty" jsonc:"filled"`
	// SilenceMs is how long a turn may go without session activity, in milliseconds. The default is
	// DefaultSilenceTimeout.
	SilenceMs int64 `json:"silenceMs,omitempty" range:"100 86400000"`
	// Archive is the path of the archive that the postern command opens to set Options.Search. Empty means none.
	Archive string `json:"archive,omitempty"`
}

// Defaults of [Settings].
const (
	DefaultCommand        = "claude"        // for Command
	DefaultServer         = "postern"       // for Server
	DefaultSilenceTimeout = 5 * time.Minute // for SilenceMs
)

// serverName matches the names that Claude Code keeps as they are in the names of tools.
var serverName = regexp.MustCompile(`^[\w-]+$`)

// ReadSettings returns b's "claude" section with defaults applied. It returns an error for an unknown key or an
// invalid value.
func ReadSettings(b *postern.Bridge) (s Settings, err error) {
	s = Settings{Server: DefaultServer, SilenceMs: DefaultSilenceTimeout.Milliseconds()}
	if section := b.Settings().Claude; len(section) > 0 {
		err = jsonc.Decode("", section, &s)
	}
	if fault, ok := errors.AsType[*jsonc.Error](err); ok { // its position is relative to the section, not the file
		err = fault.Err
	}
	if err == nil && !serverName.MatchString(s.Server) {
		err = fmt.Errorf("the server %q may have letters, digits, - and _ only", s.Server)
	}
	if err != nil {
		return s, fmt.Errorf(`the "claude" section of settings.json: %w`, err)
	}
	if len(s.Command) == 0 {
		s.Command = []string{DefaultCommand}
	}
	return s, nil
}
