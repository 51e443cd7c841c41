package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/mcpchan"
	"github.com/postern/postern/store"
)

// ListAgentConfigs returns the ACP agents that b runs, with the command line's overrides, or else those of its settings.json.
// The only agent of a home has the empty name, and perhaps no command.
func ListAgentConfigs(b *postern.Bridge) (map[string]acpchan.Config, error) {
	agent, _ := admin.Of(b).GetAgent()
	if configured, ok := agent.(interface {
		GetConfigs() map[string]acpchan.Config
	}); ok {
		return configured.GetConfigs(), nil
	}
	return loadAgentConfigs(b.Home())
}

func loadAgentConfigs(homeDir string) (map[string]acpchan.Config, error) {
	if agents, err := acpchan.LoadAgents(homeDir); err != nil || agents != nil {
		return agents, err
	}
	cfg, err := acpchan.LoadSettings(homeDir)
	return map[string]acpchan.Config{"": cfg}, err
}

// withTrialBridge runs try on a second bridge of b's home. An agent that starts
// there changes neither the firewall nor the guards of the agent that b runs.
func withTrialBridge(ctx context.Context, b *postern.Bridge, settings postern.Settings, try func(*postern.Bridge) error) error {
	opts := []postern.Option{postern.WithLogger(b.Logger()), postern.WithSettings(settings)}
	if b.Getenv("POSTERN_DATABASE_URL") != "" {
		opts = append(opts, postern.WithStore((*store.DB)(admin.Of(b).Txn.DB)))
	}
	trial, err := postern.Open(ctx, b.Home(), nil, opts...)
	if err != nil {
		return err
	}
	return errors.Join(try(trial), trial.Close())
}

// redactError removes the secrets of secret_env, which only the trial's firewall knows.
func redactError(trial *postern.Bridge, err error) error {
	text, _ := trial.Firewall().Redact(err.Error())
	return errors.New(text)
}

// TrySettings returns why the agent would not start on b's home with the
// settings.json in text. It launches the agent only if its command differs from that in the saved file.
func TrySettings(ctx context.Context, b *postern.Bridge, text []byte) error {
	var settings postern.Settings
	file, err := config.ParseSettings(home.Settings, text, &settings)
	if err != nil {
		return err
	}
	agents, err := acpchan.ParseAgents(home.Settings, text)
	if agents == nil && err == nil {
		agents = map[string]acpchan.Config{}
		agents[""], err = acpchan.ParseSettings(settings.ACP)
	}
	if err != nil {
		return err
	}
	var claude mcpchan.Settings
	if section := file.Root.Find("/claude"); section != nil {
		if err := file.Decode(section, &claude); err != nil {
			return err
		}
	}
	saved, _ := loadAgentConfigs(b.Home()) // an invalid file names no command
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		cfg := agents[name]
		err := cmp.Or(cfg.CheckFiles(b.Home()), tryArchive(cfg.Archive))
		if err == nil && len(cfg.Command) > 0 && !slices.Equal(cfg.Command, saved[name].Command) {
			err = tryAgent(ctx, b, settings, name, cfg)
		}
		if err != nil && name != "" {
			return fmt.Errorf("the agent %q: %w", name, err)
		} else if err != nil {
			return err
		}
	}
	return tryArchive(claude.Archive)
}

func tryArchive(path string) error {
	if path == "" {
		return nil
	}
	opened, err := archive.Open(home.Expand(path), archive.Options{})
	if err != nil {
		return fmt.Errorf(`the "archive" cannot be opened: %w`, err)
	}
	return opened.Close()
}

// tryAgent starts and stops the agent with that name, and checks that the home is not bound to another.
func tryAgent(ctx context.Context, b *postern.Bridge, settings postern.Settings, name string, cfg acpchan.Config) error {
	bound, err := state.View(ctx, admin.Of(b).Txn.DB, func(tx *sqlstore.Tx) string {
		if name != "" {
			binding, _ := state.AgentBindings.Get(tx, strings.ToLower(name))
			return binding.Program
		}
		binding, _ := state.HomeBindings.Get(tx, state.HomeBindingKey)
		return binding.Agent
	})
	if err != nil {
		return err
	}
	return withTrialBridge(ctx, b, settings, func(trial *postern.Bridge) error {
		cfg.NoTools = true
		agent := acpchan.New(cfg)
		profile, err := agent.Start(ctx, trial)
		if err != nil {
			return redactError(trial, err)
		}
		// A router does not launch its agents to learn their names.
		if bound != "" && bound != profile.Name && (name == "" || !strings.Contains(strings.Join(cfg.Command, " "), bound)) {
			err = fmt.Errorf("this home belongs to the agent %q, not %q; give that one another --home, or another name in \"agents\"", bound, profile.Name)
		}
		return errors.Join(err, agent.Close())
	})
}
