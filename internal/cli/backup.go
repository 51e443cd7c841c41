package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/backup"
	"github.com/postern/postern/internal/cli/cliutil"
)

func newBackupCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "backup DIRECTORY", Short: "Copy the home, even while it runs, to a new directory", Args: cobra.ExactArgs(1),
		Long: "Copy the home, even while it runs, to a new directory. The copy holds the tokens and keys.\n" +
			"It is itself a home: to restore it, stop Postern and move it into the home's place."}
	filesOnly := cmd.Flags().Bool("files-only", false, "copy a home whose state is in PostgreSQL, without that state")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		result, err := backup.Make(cmd.Context(), dir, args[0], *filesOnly)
		if err != nil {
			return err
		}
		result.State = result.State && !*filesOnly
		return cliutil.Report(cmd, result, func(w io.Writer) {
			writeText(w, "Copied %d file(s) to %s; its %d journal entries verify. It holds your tokens, so keep it private.\n", result.Files, result.Path, result.Entries)
			if *filesOnly {
				writeText(w, "The state in PostgreSQL is not in it.\n")
			}
			if result.Held > 0 {
				writeText(w, "%d turn(s) and message(s) were under way. After a restore they wait for you in: postern outbox list\n", result.Held)
			}
			for _, link := range result.Skipped {
				writeText(w, "Left out the link %s.\n", link)
			}
		})
	}
	return cmd
}
