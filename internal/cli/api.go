package cli

import (
	"encoding/json"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/console"
)

func newAPICommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "api METHOD PATH [--body-file FILE]", Short: "Call any operation of the API, and print its JSON", Args: cobra.ExactArgs(2),
		Example: "  postern api GET descriptor\n  postern api GET 'activity?limit=10'\n  postern api POST views --body-file view.json"}
	file := cmd.Flags().String("body-file", "", "the `file` that holds the JSON body, or - for standard input")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var body string
		if *file != "" {
			if body, err = readTextInput(cmd, *file, console.MaxBody); err != nil {
				return err
			}
		}
		path := strings.TrimPrefix(strings.TrimLeft(args[1], "/"), "api/v1/")
		response, err := sendOperation(cmd, env, strings.ToUpper(args[0]), path, []byte(body))
		if err != nil {
			return err
		}
		if err := cmd.Flags().Set("json", "true"); err != nil {
			return err
		}
		return cliutil.Report(cmd, json.RawMessage(response), nil)
	}
	return cmd
}
