package cli

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/mcpchan"
)

func newHookCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "hook", Short: "Authorize one Claude Code tool call with the policy", Args: cobra.NoArgs,
		Long: "Reads a Claude Code hook event on standard input, and prints the decision.\nAny failure exits with status 2, which blocks the call."}
	session := addSessionFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", mcpchan.DefaultHookTimeout, "block the call after this long; keep it below the hook's timeout in Claude Code")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP) // exiting on a signal would let the call proceed
		hook := mcpchan.Hook{Session: *session, Timeout: *timeout, Home: func() (string, error) { dir, err := env.findHome(); return dir.Path(), err }}
		if *session == "" { // a session that is named must have its channel
			hook.Alone = func(ctx context.Context, decide func(*postern.Bridge) error) error {
				cmd.SetContext(ctx)
				return withBridge(cmd, env, decide)
			}
		}
		if err := hook.Run(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout()); err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "postern: the call is blocked:", format.EscapeControls(err.Error()))
			return cliutil.Exit(2)
		}
		return nil
	}
	return cmd
}
