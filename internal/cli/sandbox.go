package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/policy"
)

func newSandboxCommand(env *globalFlags) *cobra.Command {
	var dir string
	run := &cobra.Command{Use: "run [--cwd DIR] -- COMMAND...", Short: "Run a command as an agent's confined command would run", Args: cobra.MinimumNArgs(1),
		Long:    "Run a command as an agent's confined command would run, and exit with its status.\nIt reaches only the hosts that a rule approves: nobody is asked, and nothing is journaled.",
		Example: "  postern sandbox run -- go test ./...",
		RunE:    func(cmd *cobra.Command, args []string) error { return runConfined(cmd, env, dir, args) }}
	run.Flags().SetInterspersed(false)
	run.Flags().StringVar(&dir, "cwd", "", "the `directory` that the command can write (default: the current one)")
	check := &cobra.Command{Use: "check", Short: "Run the sandbox's self-test, unless the sandbox is off", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := env.findHome()
			if err != nil {
				return err
			}
			enabled, err := setup.CheckSandbox(cmd.Context(), dir)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), map[bool]string{true: "The sandbox works.", false: "The sandbox is off."}[enabled])
			}
			return err
		}}
	cmd := &cobra.Command{Use: "sandbox", Short: "Test the sandbox, or run a command in it"}
	cmd.AddCommand(run, check)
	return cmd
}

func runConfined(cmd *cobra.Command, env *globalFlags, workspace string, argv []string) error {
	workspace, err := filepath.Abs(workspace)
	if info, statErr := os.Stat(workspace); err != nil || statErr != nil || !info.IsDir() {
		return cliutil.Usage("--cwd %s is not a directory", workspace)
	}
	dir, err := env.findHome()
	if err != nil {
		return err
	}
	settings, settingsErr := setup.ReadSandboxSettings(dir)
	_, rules, rulesErr := setup.Rules(dir)
	if err := errors.Join(settingsErr, rulesErr); err != nil {
		return err
	}
	b, err := broker.NewStandalone(cmd.Context(), dir, settings, broker.Options{Env: setup.Firewall(dir).Environ(os.Environ()), Workspaces: []string{workspace}})
	if err != nil {
		return err
	}
	defer b.Close()
	scope := b.NewScope(broker.ScopeOptions{Context: cmd.Context(), Workspace: workspace, Notify: func(string) {},
		Authorize: func(_ context.Context, a policy.Action) error {
			if rules.Decide(a, policy.ResolveLinks).Effect == policy.AutoApprove {
				return nil
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: no rule approves a connection to %v, port %v\n", a.Args["host"], a.Args["port"])
			return errors.New("not approved")
		}})
	if status := scope.Run(cmd.Context(), broker.Command{Argv: argv, Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}); status != 0 {
		return cliutil.Exit(status)
	}
	return nil
}
