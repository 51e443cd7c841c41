package setup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
)

// An Agent is one that setup can offer. Claude Code's channel has no Command.
type Agent struct {
	Name    string
	Command []string
}

// Agents returns those that are on the PATH.
func Agents() (found []Agent) {
	if _, err := exec.LookPath("claude"); err == nil {
		found = append(found, Agent{Name: "Claude Code, in your terminal"})
	}
	for _, a := range []Agent{
		{"OpenCode", []string{"opencode", "acp"}},
		{"Claude Code, over ACP", []string{"claude-agent-acp"}},
		{"Gemini CLI", []string{"gemini", "--acp"}},
		{"Codex", []string{"codex-acp"}},
	} {
		if _, err := exec.LookPath(a.Command[0]); err == nil {
			found = append(found, a)
		}
	}
	return found
}

// SaveAgent names an ACP agent, its working directory, or both in settings.json. It replaces neither,
// except a directory that contains the user's home.
func SaveAgent(dir home.Dir, command []string, cwd string) (err error) {
	if len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			return fmt.Errorf("%w; install the agent first, or give its full path", err)
		}
		if command = slices.Clone(command); filepath.Base(command[0]) != command[0] {
			command[0], err = filepath.Abs(command[0])
		}
	}
	if cwd != "" && err == nil {
		if info, err := os.Stat(cwd); err != nil || !info.IsDir() {
			return fmt.Errorf("%s is not a directory, so the agent cannot work there", cwd)
		}
		cwd, err = filepath.Abs(cwd)
	}
	if err != nil {
		return err
	}
	if agents, err := acpchan.LoadAgents(dir.Path()); err != nil || agents != nil && len(command) == 0 && cwd == "" {
		return err
	} else if agents != nil {
		return fmt.Errorf(`this home has several agents; add or change one under "agents" in %s`, dir.Path(home.Settings))
	}
	var file struct {
		ACP acpchan.Config `json:"acp,omitzero"`
	}
	if file.ACP, err = acpchan.LoadSettings(dir.Path()); err != nil {
		return err
	}
	data, err := readObject(dir.Path(home.Settings))
	if err != nil {
		return err
	}
	edited, err := jsonc.Rewrite(home.Settings, data, &file, func() error {
		cfg := &file.ACP
		if len(cfg.Command) == 0 && len(command) > 0 {
			cfg.Command = command
		}
		if cfg.Dir == "" || cwd != "" && ContainsUserHome(cfg.Dir) {
			cfg.Dir = cwd
		}
		if len(command) > 0 && !slices.Equal(cfg.Command, command) || cwd != "" && cfg.Dir != cwd {
			return fmt.Errorf("this home has the agent %q already, or another working directory; change that in %s, or use another --home",
				strings.Join(cfg.Command[:min(1, len(cfg.Command))], ""), dir.Path(home.Settings))
		}
		return nil
	})
	if err != nil || edited == nil {
		return err
	}
	return writeHomeFile(dir, home.Settings, string(edited))
}
