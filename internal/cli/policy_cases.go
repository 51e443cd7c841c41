package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/policy"
)

// policyCase is an action with the decision that its author expects.
type policyCase struct {
	Name string `json:"name"`
	policy.Action
	Effect policy.Effect `json:"effect" oneof:"auto_approve deny require_approval"`
	Rule   string        `json:"rule" jsonc:"filled"`
	Line   int           `json:"-" jsonc:"line"`
}

// Validate is called by the decoder.
func (c *policyCase) Validate() error {
	if c.Effect == "" {
		return errors.New(`a case needs the "effect" that it expects: auto_approve, deny or require_approval`)
	}
	return normalizeAction(&c.Action)
}

type caseFailure struct {
	Name           string          `json:"name"`
	Line           int             `json:"line"`
	ExpectedEffect policy.Effect   `json:"wantEffect"`
	ExpectedRule   string          `json:"wantRule,omitempty"`
	Got            policy.Decision `json:"got"`
}

func newPolicyTestCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "test FILE",
		Short:   "Run a list of cases against the policy",
		Example: `  [{"name": "no force push", "tool": "Bash", "args": {"command": "git push -f"}, "effect": "deny"}]`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			x, err := newExplainer(cmd, env)
			if err != nil {
				return err
			}
			cases, err := readCases(args[0])
			if err != nil {
				return err
			}
			report := struct {
				Cases    int           `json:"cases"`
				Failures []caseFailure `json:"failures"`
			}{len(cases), []caseFailure{}}
			for _, c := range cases {
				got, err := x.explainAction(c.Action)
				if err != nil {
					return fmt.Errorf("%s:%d: %w", args[0], c.Line, err)
				}
				if got.Effect != c.Effect || c.Rule != "" && c.Rule != got.Rule {
					report.Failures = append(report.Failures, caseFailure{cmp.Or(c.Name, c.Tool), c.Line, c.Effect, c.Rule, got.Decision})
				}
			}
			err = cliutil.Report(cmd, report, func(w io.Writer) {
				for _, f := range report.Failures {
					expected := string(f.ExpectedEffect)
					if f.ExpectedRule != "" {
						expected += fmt.Sprintf(" by rule %q", f.ExpectedRule)
					}
					writeText(w, "%s:%d: %s: want %s, got %s\n", args[0], f.Line, f.Name, expected, formatDecision(f.Got))
				}
				writeText(w, "%d passed, %d failed\n", len(cases)-len(report.Failures), len(report.Failures))
			})
			return cmp.Or(err, exitIfFailed(len(report.Failures) > 0))
		},
	}
	addProgramFlag(cmd)
	return cmd
}

func readCases(name string) (cases []policyCase, err error) {
	data, err := readConfigFile(name)
	if err != nil {
		return nil, err
	}
	if err := jsonc.Decode(name, data, &cases); err != nil {
		return nil, err
	}
	if len(cases) == 0 {
		return nil, fmt.Errorf("%s holds no cases", name)
	}
	return cases, nil
}
