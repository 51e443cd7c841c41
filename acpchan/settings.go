package acpchan

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
)

// ParseSettings decodes the "acp" section of settings.json. An empty section yields the zero Config. It returns an
// error for an unknown key or an invalid value.
func ParseSettings(section json.RawMessage) (cfg Config, err error) {
	if len(section) > 0 {
		err = jsonc.Decode(`the "acp" section of settings.json`, section, &cfg)
	}
	return cfg, err
}

// LoadSettings is like [ParseSettings], but reads the file in homeDir, so that errors have line numbers. A missing
// file yields the zero Config.
func LoadSettings(homeDir string) (Config, error) {
	file, err := config.ReadSettings(filepath.Join(homeDir, home.Settings), new(postern.Settings))
	if err != nil {
		return Config{}, err
	}
	var cfg Config
	if section := file.Root.Find("/acp"); section != nil {
		err = file.Decode(section, &cfg)
	}
	return cfg, err
}

// LoadAgents returns the "agents" section of the settings.json in homeDir, by name, or nil if there is none.
// Its errors are those of [ParseAgents].
func LoadAgents(homeDir string) (map[string]Config, error) {
	path := filepath.Join(homeDir, home.Settings)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return ParseAgents(path, data)
}

// ParseAgents returns the "agents" section of a whole settings.json, or nil if there is none. fileName is for error
// messages. It returns an error for an unknown key, an agent without a command, an unknown name in "defaultAgent" or
// "channelAgents", or an "acp" section beside it.
func ParseAgents(fileName string, data []byte) (agents map[string]Config, err error) {
	var settings postern.Settings
	file, err := config.ParseSettings(fileName, data, &settings)
	if err != nil {
		return nil, err
	}
	section := file.Root.Find("/agents")
	if section == nil {
		return nil, nil
	}
	if err := file.Decode(section, &agents); err != nil {
		return nil, err
	}
	if single := file.Root.Find("/acp"); single != nil {
		return nil, file.Errorf(single.StartOffset, `"acp" and "agents" exclude each other; move this section into "agents", under a name`)
	}
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		if len(agents[name].Command) == 0 {
			return nil, file.Errorf(section.StartOffset, `the agent %q needs a "command"`, name)
		}
	}
	if err := NewRouter(agents).Validate(settings); err != nil {
		return nil, file.Errorf(section.StartOffset, "%v", err)
	}
	return agents, nil
}

// NewRouter returns a router with an [Agent] for each entry of agents. Others may be added to it.
// The [Agent.ContextHandler] of each accepts the grants of all.
func NewRouter(agents map[string]Config) *postern.Router {
	router := &postern.Router{Agents: map[string]postern.Agent{}}
	peers := make([]*Agent, 0, len(agents))
	for name, cfg := range agents {
		peers = append(peers, New(cfg))
		router.Agents[name] = peers[len(peers)-1]
	}
	for _, a := range peers {
		a.peers = peers
	}
	return router
}
