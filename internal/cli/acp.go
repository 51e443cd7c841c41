package cli

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/cli/cliutil"
)

func newACPCommand(env *globalFlags) *cobra.Command {
	var dir string
	var relay bool
	cmd := &cobra.Command{
		Use:   "acp [flags] [-- AGENT...]",
		Short: "Serve an ACP agent in Slack",
		Long: `Serve an agent that speaks the Agent Client Protocol, with a session for each thread.
Without AGENT, the command is "acp": {"command": [...]} in settings.json,
or "agents" there names several.`,
		Example: "  postern acp -- opencode acp\n  postern acp --cwd ~/src/app -- claude-agent-acp",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if relay {
				return acpchan.Relay(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			}
			agent := new(deferredAgent)
			b, err := openBridge(cmd, env, agent)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, b.Close()) }()
			if agent.configs, err = loadAgentConfigs(b.Home(), dir, args); err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			for name, cfg := range agent.configs {
				cfg.Relay = []string{self, "acp", "--relay"}
				if cfg.Archive != "" {
					a, err := openArchive(cfg.Archive)
					if err != nil {
						return err
					}
					defer a.Close()
					cfg.Search, cfg.PublicChannels = newArchiveSearch(a), a.ListPublicChannels
				}
				agent.configs[name] = cfg
			}
			if only, ok := agent.configs[""]; ok {
				agent.Service = acpchan.New(only)
			} else {
				agent.Service = acpchan.NewRouter(agent.configs)
			}
			return runBridge(cmd.Context(), cmd, b)
		},
	}
	cmd.Flags().SetInterspersed(false) // what follows the agent's program is the agent's
	cmd.Flags().StringVar(&dir, "cwd", "", "the agent's working `directory` (default: the current one)")
	cmd.Flags().BoolVar(&relay, "relay", false, "serve the context tools on standard input and output")
	cmd.Flags().Lookup("relay").Hidden = true
	addServeFlags(cmd)
	return cmd
}

// loadAgentConfigs returns the agents of settings.json by name or, under the empty name, the only one. dir and command are from the command line.
func loadAgentConfigs(homeDir, dir string, command []string) (map[string]acpchan.Config, error) {
	agents, err := acpchan.LoadAgents(homeDir)
	if err == nil && agents != nil && (dir != "" || len(command) > 0) {
		err = cliutil.Usage(`settings.json lists "agents", each with its own command and cwd; run postern acp without AGENT and --cwd`)
	}
	if err != nil || agents != nil {
		return agents, err
	}
	cfg, err := acpchan.LoadSettings(homeDir)
	if cfg.Dir = cmp.Or(dir, cfg.Dir); len(command) > 0 {
		cfg.Command = command
	} else if len(cfg.Command) == 0 && err == nil {
		err = cliutil.Usage("name the agent, as in: postern acp -- opencode acp")
	}
	return map[string]acpchan.Config{"": cfg}, err
}

// deferredAgent is filled in once the bridge has read the settings.
type deferredAgent struct {
	postern.Service
	configs map[string]acpchan.Config
}

// GetConfigs is for doctor.ListAgentConfigs.
func (a deferredAgent) GetConfigs() map[string]acpchan.Config { return a.configs }

// ContextHandler is for the console's /context/v1/query.
func (a deferredAgent) ContextHandler() http.Handler {
	var agent postern.Agent = a.Service
	if router, ok := agent.(*postern.Router); ok {
		agent = router.Agents[slices.Min(slices.Collect(maps.Keys(router.Agents)))]
	}
	return agent.(*acpchan.Agent).ContextHandler()
}
