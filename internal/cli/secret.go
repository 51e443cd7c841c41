package cli

import (
	"net/http"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/ops"
)

func newSecretCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "secret NAME (--file FILE | --remove)", Short: "Store a secret for the agent's secret_env, or one of Slack's tokens",
		Long:    "Store a secret in the home's secrets directory, for the agent's secret_env.\nSLACK_BOT_TOKEN and SLACK_APP_TOKEN go to .env, once Slack has accepted them.",
		Example: "  postern secret openai --file key.txt\n  pass show openai | postern secret openai --file -"}
	file := cmd.Flags().String("file", "", "the `file` that holds the value, or - for standard input")
	remove := cmd.Flags().Bool("remove", false, "remove it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || *remove == (*file != "") {
			return cliutil.Usage("give a name, and --file or --remove; a value is never an argument")
		}
		if err := ops.CheckName(args[0]); err != nil {
			return cliutil.Usage("%w", err)
		}
		if *remove {
			return callOperation(cmd, env, http.MethodDelete, "secrets/"+args[0], nil, printMessage("Removed %s.", args[0]))
		}
		value, err := readTextInput(cmd, *file, ops.MaxSecretBytes)
		if err != nil {
			return err
		}
		return callOperation(cmd, env, http.MethodPut, "secrets/"+args[0], map[string]string{"value": value}, printMessage("Stored %s. It applies when a process next starts.", args[0]))
	}
	return cmd
}
