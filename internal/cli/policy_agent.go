package cli

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/routing"
	"github.com/postern/postern/policy"
)

// An explainer returns the decisions that the home's running agent would get, without trust or activity counts.
type explainer struct {
	cmd       *cobra.Command
	policy    *policy.Policy
	approvals *approvals.Service        // nil without a home
	agents    map[string]acpchan.Config // as from loadAgentConfigs; empty if no ACP agent is known
	routes    *routing.Table            // nil unless settings.json lists "agents"
}

// An agentExplanation is an explanation whose decision includes the agent's checks.
type agentExplanation struct {
	policy.Explanation
	// Agent is the name in "agents" that was assumed.
	Agent string `json:"agent,omitempty"`
	// Program is the known ACP agent that was assumed.
	Program string `json:"program,omitempty"`
	// hasReadRule means that a rule on Read changed the decision on a command.
	hasReadRule bool
	isElevated  bool
}

func addProgramFlag(cmd *cobra.Command) {
	cmd.Flags().String("program", "", "the ACP agent's `command`, such as codex-acp (default: the one in settings.json)")
}

// newExplainer reads the policy, and the agents from settings.json or --program.
func newExplainer(cmd *cobra.Command, env *globalFlags) (*explainer, error) {
	p, _, err := loadPolicy(cmd, env)
	if err != nil {
		return nil, err
	}
	x := &explainer{cmd: cmd, policy: p}
	dir, err := env.findHome()
	if err != nil && !cmd.Flags().Changed("program") { // the rules are from --policy
		writeText(cmd.ErrOrStderr(), "Only the rules are evaluated: %s\n", err.Error())
		return x, nil
	} else if err != nil {
		return nil, err
	}
	x.approvals = approvals.New(approvals.Config{Home: dir})
	var settings postern.Settings
	if _, err := config.ReadSettings(dir.Path(home.Settings), &settings); err != nil {
		return nil, err
	}
	if err := x.loadAgents(dir, settings); err != nil {
		return nil, err
	}
	if len(x.agents) == 0 { // as under postern claude
		files := broker.ClaudeFiles
		files.ReadsInbox = true
		x.approvals.SetAgentAccess("", files.NewAccess(os.Environ(), false))
	}
	for name, cfg := range x.agents {
		isConfined, err := broker.IsEnabled(*cmp.Or(cfg.Sandbox, &settings.Sandbox), os.Getenv)
		if err != nil {
			return nil, err
		}
		x.approvals.SetAgentAccess(name, broker.KnownAgents[cfg.DetectAgent()].NewAccess(slices.Concat(os.Environ(), cfg.Env), isConfined))
	}
	return x, nil
}

// loadAgents sets x.agents and x.routes. --program replaces the command of every agent.
func (x *explainer) loadAgents(dir home.Dir, settings postern.Settings) (err error) {
	homeDir := filepath.Dir(dir.Path(home.Settings))
	if x.agents, err = acpchan.LoadAgents(homeDir); err != nil {
		return err
	}
	if x.agents != nil {
		x.routes, err = routing.NewTable(slices.Collect(maps.Keys(x.agents)), settings.DefaultAgent, settings.ChannelAgents)
	} else {
		x.agents = map[string]acpchan.Config{}
		x.agents[""], err = acpchan.LoadSettings(homeDir)
	}
	program, _ := x.cmd.Flags().GetString("program")
	byStoredName := map[string]acpchan.Config{}
	for name, cfg := range x.agents {
		if command := strings.Fields(program); len(command) > 0 {
			if cfg.Command, cfg.Name = command, program; cfg.DetectAgent() == "" {
				writeText(x.cmd.ErrOrStderr(), "--program %q is not opencode, claude, gemini or codex, so only the checks for every ACP agent apply.\n", program)
			}
		}
		if len(cfg.Command) > 0 {
			byStoredName[strings.ToLower(name)] = cfg
		}
	}
	x.agents = byStoredName
	return err
}

// explainAction explains a. Its agent defaults to the channel's, and its directory to the agent's or the current one.
func (x *explainer) explainAction(a policy.Action) (e agentExplanation, err error) {
	name := ""
	if x.routes != nil {
		a.Agent = cmp.Or(a.Agent, x.routes.ListAllowed(a.Channel, false)[0])
		if name, err = x.routes.FindName(a.Agent); err != nil {
			return e, err
		}
		a.Agent = name
	}
	cfg := x.agents[name]
	if a.Dir = cmp.Or(a.Dir, home.Expand(cfg.Dir)); !filepath.IsAbs(a.Dir) {
		if a.Dir, err = filepath.Abs(a.Dir); err != nil {
			return e, err
		}
	}
	a.Elevated = a.Elevated || x.policy.RequestsElevation(a, policy.ResolveLinks)
	e = agentExplanation{Explanation: x.policy.Explain(a, policy.ResolveLinks), Agent: name, Program: cfg.DetectAgent()}
	byRules := e.Decision
	if x.approvals != nil {
		e.Explanation = x.approvals.ExplainAgentChecks(x.cmd.Context(), x.policy, name, a, e.Explanation)
	}
	if e.Effect == policy.Deny && e.Rule == "" && byRules.Effect != policy.Deny {
		e.Reason = "whatever the rules say, " + e.Reason
	}
	e.hasReadRule = a.Tool == policy.ToolBash && e.Rule != "" && e.Rule != byRules.Rule
	e.isElevated = a.Elevated
	return e, nil
}
