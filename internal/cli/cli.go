// Package cli implements the postern command, with one file per subcommand.
// The archive's commands are in archivecmd, so that postern-archive links none of this.
package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
)

// Main runs the postern command, and returns its exit status.
func Main() int { return cliutil.Run(newRootCommand()) }

func newRootCommand() *cobra.Command {
	env := new(globalFlags)
	root := &cobra.Command{Use: "postern", Short: "Put an AI agent into Slack behind a gate, a policy and a signed journal"}
	root.PersistentFlags().StringVar(&env.home, "home", "", "the home `directory` (default $POSTERN_HOME, else postern in your configuration directory)")
	root.PersistentFlags().Bool("json", false, "report as JSON")
	for _, newCommand := range []func(*globalFlags) *cobra.Command{
		newDemoCommand, newDemoAgentCommand, newSetupCommand,
		newACPCommand, newClaudeCommand, newMCPCommand, newHookCommand, newProxyCommand,
		newAccessCommand, newPolicyCommand, newSandboxCommand, newWorkspaceCommand, newJournalCommand, newOutboxCommand, newPostCommand, newScheduleCommand, newUsageCommand, newApproveCommand, newStoreCommand,
		newDoctorCommand, newServiceCommand, newBackupCommand, newRestoreCommand, newUpdateCommand, newVersionCommand,
		newStatusCommand, newStartCommand, newStopCommand, newConsoleCommand, newConfigCommand, newSecretCommand, newCredentialCommand, newAPICommand,
	} {
		root.AddCommand(newCommand(env))
	}
	return root
}

// writeText is fmt.Fprintf with terminal control characters escaped.
func writeText(w io.Writer, template string, args ...any) {
	fmt.Fprint(w, format.EscapeControls(fmt.Sprintf(template, args...)))
}
