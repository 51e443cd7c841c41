package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/policy"
)

func newPolicyCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Check, test and explain the rules for the agent's actions"}
	for _, sub := range []*cobra.Command{newPolicyCheckCommand(env), newPolicyTestCommand(env), newPolicyExplainCommand(env), newPolicyReplayCommand(env)} {
		sub.Flags().String("policy", "", "read the rules from this `file`, not from the home's access.json")
		cmd.AddCommand(sub)
	}
	cmd.AddCommand(newPolicyStarterCommand(env))
	return cmd
}

// loadPolicy reads the file in args or --policy, else the home's access.json, which may be missing. It rejects
// whatever a running Postern would.
func loadPolicy(cmd *cobra.Command, env *globalFlags, args ...string) (p *policy.Policy, name string, err error) {
	name, _ = cmd.Flags().GetString("policy")
	if len(args) > 0 {
		name = args[0]
	}
	file := name
	if name == "" {
		dir, err := env.findHome()
		if err != nil {
			return nil, "", err
		}
		name, file = home.Access, dir.Path(home.Access)
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			fmt.Fprintf(cmd.ErrOrStderr(), "There is no %s, so every action needs a person.\n", format.EscapeControls(file))
			return nil, name, nil
		}
	}
	data, err := readConfigFile(file)
	if err != nil {
		return nil, "", err
	}
	if p, err = policy.Parse(name, data); err != nil {
		return nil, "", err
	}
	if parsed, err := jsonc.Parse(name, data); err == nil && parsed.Root.Value.Kind() == '{' {
		if _, err := config.ParseRules(name, data); err != nil {
			return nil, "", err
		}
	}
	return p, name, nil
}

// readConfigFile reads at most one byte past the size limit, so that the parser rejects an oversized file.
func readConfigFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var data bytes.Buffer
	_, err = data.ReadFrom(io.LimitReader(f, jsonc.MaxBytes+1))
	return data.Bytes(), err
}

// exitIfFailed returns exit status 1 if failed is true, for a command that has already printed its result.
func exitIfFailed(failed bool) error {
	if failed {
		return cliutil.Exit(1)
	}
	return nil
}

func newPolicyCheckCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "check [FILE]",
		Short: "Find errors, and rules that are shadowed, duplicate, too broad or impossible to approve",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, name, err := loadPolicy(cmd, env, args...)
			if err != nil {
				return err
			}
			report := struct {
				OK       bool             `json:"ok"`
				Rules    int              `json:"rules"`
				Policy   string           `json:"policy"`
				Findings []policy.Finding `json:"findings"`
			}{Rules: len(p.Rules()), Policy: p.Digest(), Findings: append(p.Check(), p.CheckQuorums(countOwners(env, name))...)}
			report.OK = !slices.ContainsFunc(report.Findings, func(f policy.Finding) bool { return f.Kind != policy.Overlap })
			err = cliutil.Report(cmd, report, func(w io.Writer) {
				for _, f := range report.Findings {
					writeText(w, "%s:%d: %s: %s\n", name, f.Line, f.Kind, f.Message)
				}
				writeText(w, "%d rule(s), %d finding(s); policy %.12s\n", report.Rules, len(report.Findings), report.Policy)
			})
			if err != nil {
				return err
			}
			return exitIfFailed(!report.OK)
		},
	}
}

// countOwners returns the number of owners and approver keys in the file that loadPolicy named, or zero if it has none.
func countOwners(env *globalFlags, name string) int {
	if dir, err := env.findHome(); err == nil && name == home.Access {
		name = dir.Path(home.Access)
	}
	rules, err := config.ReadRules(name)
	if err != nil { // a bare list of rules
		return 0
	}
	return len(rules.AllowFrom) + len(rules.ApproverKeys)
}
