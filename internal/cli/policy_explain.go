package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/policy"
)

func newPolicyExplainCommand(env *globalFlags) *cobra.Command {
	var a policy.Action
	var args string
	cmd := &cobra.Command{
		Use:     "explain --tool NAME [--args JSON]",
		Short:   "Show what the policy decides on one action, and why",
		Example: `  postern policy explain --tool Bash --args '{"command": "go test ./... | tail"}'`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := jsonc.Decode("--args", []byte(args), &a.Args); err != nil {
				return cliutil.Usage("%w", err)
			}
			if err := normalizeAction(&a); err != nil {
				return cliutil.Usage("%w", err)
			}
			x, err := newExplainer(cmd, env)
			if err != nil {
				return err
			}
			e, err := x.explainAction(a)
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, e, func(w io.Writer) {
				if a.Sandboxed && e.isElevated {
					writeText(w, "elevated: if allowed, it runs with the user's credentials\n")
				}
				printExplanation(w, e)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&a.Tool, "tool", "", "the tool's `name`, such as Bash or Edit")
	flags.StringVar(&args, "args", "{}", "its arguments, as a `JSON` object")
	flags.StringVar(&a.Channel, "channel", "", "the channel's `id`")
	flags.StringVar(&a.Thread, "thread", "", "the thread's `timestamp`")
	flags.StringVar(&a.User, "user", "", "the requester's `id`")
	flags.StringVar(&a.Agent, "agent", "", "the agent's name, in lower case (default: the channel's agent in settings.json)")
	flags.StringVar(&a.Schedule, "schedule", "", "the name of the scheduled job, in lower case")
	flags.StringVar(&a.Actor, "actor", "", "claude_process (the default) or session_owner")
	flags.StringVar(&a.Dir, "dir", "", "the working `directory` (default: the agent's cwd in settings.json, or the current one)")
	flags.BoolVar(&a.Partial, "partial", false, "the arguments are truncated")
	flags.BoolVar(&a.Sandboxed, "sandboxed", false, "the command runs in the sandbox")
	addProgramFlag(cmd)
	return cmd
}

// normalizeAction validates a typed action, so that a typo in an ID does not look like a rule that fails to match.
func normalizeAction(a *policy.Action) (err error) {
	if a.Tool = strings.TrimSpace(a.Tool); a.Tool == "" {
		return fmt.Errorf("name the tool, such as %s", policy.ToolBash)
	}
	if a.Channel != "" {
		a.Channel, err = jsonc.ID(jsonc.Channel, a.Channel)
	}
	if a.User != "" && err == nil {
		a.User, err = jsonc.ID(jsonc.User, a.User)
	}
	if a.Actor != "" && err == nil {
		a.Actor, err = jsonc.OneOf(a.Actor, policy.ActorAgent, policy.ActorPerson)
	}
	return err
}

func printExplanation(w io.Writer, e agentExplanation) {
	writeText(w, "%s: %s\n", formatDecision(e.Decision), e.Reason)
	if e.Effect == policy.RequireApproval {
		for _, q := range e.Quorums() {
			barred := ""
			if q.BarRequester {
				barred = ", not the requester"
			}
			writeText(w, "needs %d of %s%s, within %s\n", q.Approvers, cmp.Or(strings.Join(q.ApproveBy, ", "), "the owners"), barred, e.Expiry)
		}
	}
	if e.Remember > 0 {
		writeText(w, "an approval covers this rule in the thread for %s\n", e.Remember)
	}
	if e.hasReadRule {
		writeText(w, "that rule is on Read, and applies because the command can read its files\n")
	}
	if e.Agent != "" {
		writeText(w, "agent: %s\n", e.Agent)
	}
	if e.Program != "" {
		writeText(w, "program: %s\n", e.Program)
	}
	for _, part := range e.Parts {
		writeText(w, "\n%s\n", part.What)
		for _, t := range part.Tried {
			writeText(w, "  %-5s  %s (line %d, %s)", t.Result, t.Rule, t.Line, t.Effect)
			if t.Field != "" {
				writeText(w, ": %s", t.Field)
			}
			writeText(w, "\n")
		}
		if n := len(part.Tried); n == 0 || part.Tried[n-1].Result != "yes" {
			writeText(w, "  no rule matches\n")
		}
	}
}

func formatDecision(d policy.Decision) string {
	if d.Rule == "" {
		return string(d.Effect)
	}
	return fmt.Sprintf("%s by rule %q (tier %s, line %d)", d.Effect, d.Rule, d.Tier, d.Line)
}
