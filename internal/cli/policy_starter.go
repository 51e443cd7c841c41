package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/policy"
)

func newPolicyStarterCommand(env *globalFlags) *cobra.Command {
	var install bool
	cmd := &cobra.Command{
		Use:   "starter sandbox|read-only|edit",
		Short: "Print a starter policy, or add it to access.json",
		Long: `Print a starter policy, or add it to access.json after the rules that are there.

  sandbox    approves every confined command, and the file tools in the working directory
  read-only  approves reading and searching in the working directory
  edit       also approves changing the files there that are not hidden`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := jsonc.OneOf(args[0], policy.StarterSandbox, policy.StarterReadOnly, policy.StarterEdit)
			if err != nil {
				return cliutil.Usage("%w", err)
			}
			if !install {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(policy.Starter(name))
			}
			file, err := openAccessForEdit(env)
			if err != nil {
				return err
			}
			added, err := installRules(file, policy.Starter(name))
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, map[string][]string{"added": added}, func(w io.Writer) {
				writeText(w, "Added %d rule(s) to %s.\n", len(added), file)
			})
		},
	}
	cmd.Flags().BoolVar(&install, "install", false, "add the rules to the home's access.json")
	return cmd
}

// installRules appends to the file's policy those rules whose ids it lacks, and
// returns their ids.
func installRules(file gate.AccessFile, rules []policy.Rule) (added []string, err error) {
	added = []string{}
	err = file.Update(func(a *gate.Access) error {
		if a.Policy == nil {
			a.Policy = []byte("[]")
		}
		// The whole file is parsed, so that an error names its line.
		var present []policy.Rule
		if data, err := readConfigFile(string(file)); err == nil {
			p, err := policy.Parse(home.Access, data)
			if err != nil {
				return err
			}
			present = p.Rules()
		}
		list := bytes.TrimSuffix(a.Policy, []byte("]"))
		for _, r := range rules {
			if slices.ContainsFunc(present, func(p policy.Rule) bool { return p.ID == r.ID }) {
				continue
			}
			text, err := json.Marshal(r)
			if err != nil {
				return err
			}
			if len(list) > len("[") {
				list = append(list, ',')
			}
			list, added = append(list, text...), append(added, r.ID)
		}
		a.Policy = append(list, ']')
		return nil
	})
	return added, err
}
