package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/policy"
)

const noPolicy = "none"

type setupOptions struct {
	name, from, cwd, owner, policy, icon string
	botFile, appFile, configFile         string
	agent, features, channels, members   []string
	pair, noInput, manifest, selfApprove bool
}

// A setupReport is the result of a run. OK is false if ToDo is not empty.
type setupReport struct {
	OK   bool     `json:"ok"`
	Home string   `json:"home"`
	Done []string `json:"done"`
	ToDo []string `json:"toDo"`
	// Link is the URL that creates the app, if there is none yet.
	Link  string `json:"link,omitempty"`
	App   string `json:"app,omitempty"`
	Bot   string `json:"bot,omitempty"`
	Owner string `json:"owner,omitempty"`
	// Start is the command that starts the bot.
	Start string `json:"start,omitempty"`
}

func newSetupCommand(env *globalFlags) *cobra.Command {
	var o setupOptions
	long := "Create the Slack app, store its tokens, choose an agent and add the first owner.\n" +
		"It keeps the existing configuration, so it can be run again. It asks questions only on a terminal.\n\nFeatures, with * for the default ones:"
	for _, f := range setup.Features() {
		long += fmt.Sprintf("\n  %-12s%s", f.Name+map[bool]string{true: "*"}[f.Default], f.Help)
	}
	cmd := &cobra.Command{Use: "setup [flags] [-- AGENT...]", Short: "Set up the Slack app, tokens, agent and first owner", Long: long,
		Example: "  postern setup\n  postern setup --bot-token-file bot.txt --app-token-file app.txt --owner U012AB3CD -- opencode acp",
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.agent = args; len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return cliutil.Usage("the agent's command goes after --, and a token in a file")
			}
			if err := o.validateFlags(cmd); err != nil {
				return cliutil.Usage("%w", err)
			}
			if o.manifest {
				manifest, _ := setup.Manifest(o.name, o.features...) // checked above
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", manifest)
				return err
			}
			w := &wizard{setupOptions: o, cmd: cmd, env: env, setupReport: setupReport{Done: []string{}, ToDo: []string{}}}
			if !o.noInput {
				w.terminal = openTerminal(cmd)
			}
			if err := w.runSteps(cmd.Context()); err != nil {
				return err
			}
			w.OK = len(w.ToDo) == 0
			if err := cliutil.Report(cmd, w.setupReport, w.printResult); err != nil || w.OK {
				return err
			}
			return cliutil.Exit(1)
		}}
	f := cmd.Flags()
	f.StringVar(&o.name, "name", "", "the new app's `name` (default Postern)")
	f.StringSliceVar(&o.features, "features", nil, "the `features` of a new app, or those to add to an existing one")
	f.StringVar(&o.from, "from", "", "import .env and access.json from this `directory` of claude-code-slack-channel")
	f.StringVar(&o.cwd, "cwd", "", "the ACP agent's working `directory`")
	f.StringVar(&o.owner, "owner", "", "make an owner of the person with this member `id`, without pairing")
	f.BoolVar(&o.pair, "pair", false, "show a code, and make an owner of whoever sends it to the bot")
	f.StringSliceVar(&o.channels, "channel", nil, "let the owners mention the bot in the channel with this `id`")
	f.StringSliceVar(&o.members, "member", nil, "also let the person with this member `id` use the bot in each --channel")
	f.BoolVar(&o.selfApprove, "self-approve", false, "let requesters approve their own commands and edits in each --channel")
	f.StringVar(&o.policy, "policy", "", "add a starter `policy`: sandbox (the default in a new home), read-only, edit or none")
	f.StringVar(&o.icon, "icon", "", "the app's icon: a `file`, or agent for the agent's own icon")
	f.StringVar(&o.botFile, "bot-token-file", "", "read the xoxb- token from this `file`; - is standard input")
	f.StringVar(&o.appFile, "app-token-file", "", "read the xapp- token from this `file`")
	f.StringVar(&o.configFile, "config-token-file", "", "create or change the app with the configuration token in this `file`")
	f.BoolVar(&o.noInput, "no-input", false, "ask nothing, even on a terminal")
	f.BoolVar(&o.manifest, "manifest", false, "only print the app's manifest")
	return cmd
}

// validateFlags rejects invalid flags before anything is written.
func (o *setupOptions) validateFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		switch value := strings.TrimSpace(f.Value.String()); {
		case value == "" || value == "[]":
			err = fmt.Errorf("--%s is empty", f.Name)
		case strings.Contains(value, "xoxb-") || strings.Contains(value, "xapp-") || strings.Contains(value, "xoxp-"):
			err = fmt.Errorf("--%s was given a token, which others can see in a command; put it in a file, and name that", f.Name)
		}
	})
	if err != nil {
		return err
	}
	_, err = setup.Manifest(o.name, o.features...)
	clean := func(typed *string, how func(string) (string, error)) {
		value, invalid := how(*typed)
		*typed, err = value, errors.Join(err, invalid)
	}
	if o.owner != "" {
		clean(&o.owner, parseUserID)
	}
	for i := range o.channels {
		clean(&o.channels[i], parseChannelID)
	}
	for i := range o.members {
		clean(&o.members[i], parseUserID)
	}
	if o.policy != "" {
		clean(&o.policy, func(s string) (string, error) {
			return jsonc.OneOf(s, policy.StarterSandbox, policy.StarterReadOnly, policy.StarterEdit, noPolicy)
		})
	}
	switch {
	case o.icon != "" && o.configFile == "":
		return errors.New("--icon needs --config-token-file")
	case (len(o.members) > 0 || o.selfApprove) && len(o.channels) == 0:
		return errors.New("--member and --self-approve need --channel")
	case o.pair && o.owner != "":
		return errors.New("give --pair or --owner, not both")
	}
	return err
}

func (r *setupReport) printResult(w io.Writer) {
	lines := slices.Clone(r.ToDo)
	if r.OK {
		lines = append(lines, fmt.Sprintf("@%s is ready, in %s. Start it with:\n  %s", r.Bot, r.Home,
			cmp.Or(r.Start, "postern claude, or postern acp -- AGENT")))
	}
	for _, line := range lines {
		fmt.Fprintln(w, format.EscapeControls(line))
	}
}
